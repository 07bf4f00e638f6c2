"""Writing an archive to Redis as a model, atomically and without a worker.

The regressions go to staging keys, a chunk at a time, and one commit then renames those. A model's
partitions are committed first, and belong to it from its own commit on.
"""

import json
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from streamlr.core.records.results import State
from streamlr.core.records.settings import DEFAULT_KEY_FIELD, Settings
from streamlr.engine.group import RegressionGroup
from streamlr.errors import (
    ConflictError,
    DamagedError,
    InputError,
    ServerError,
    StreamlrError,
    UnavailableError,
)
from streamlr.store.checkpoint.archive import ArchiveReader, load_regressions
from streamlr.store.checkpoint.commit import ANY, EMPTY_STREAM, Commit
from streamlr.store.checkpoint.key_statistics import KeyStatistics
from streamlr.store.checkpoint.loader import FORMAT_HEADER
from streamlr.store.checkpoint.partitions import merge_states
from streamlr.store.checkpoint.regressions import encode_regression, get_regression_field
from streamlr.store.models import catalog
from streamlr.store.models.definition import delete_partitions, find_all_partitions
from streamlr.store.schema.keys import get_model_name, get_redis_keys
from streamlr.store.schema.partitions import PARTITIONS_FIELD, generate_partition_names, hash_keys
from streamlr.store.schema.progress import Progress, Routing, StaleError, generate_token
from streamlr.transport.operation import (
    RedisOperation,
    execute_commands,
    execute_unchecked,
    gather_operations,
    retry_with_backoff,
    run_computation,
)
from streamlr.transport.protocol import Command

STAGING_TTL = 600  # seconds after which the data of an interrupted restore is deleted
_STAGED_KEYS = "checkpoint", "key_statistics", "table", "names"  # fields of RedisKeys


def restore_model(
    model: str, archive: ArchiveReader, partitions: int | None, overwrite: bool, timeout: float
) -> RedisOperation[None]:
    """Store `archive` as `model` exactly once, retrying each write for `timeout` seconds.

    `partitions` replaces the archive's setting. `overwrite` deletes the model's data and backlog,
    but keeps its source.
    """
    settings, key = _get_settings(archive, partitions), get_redis_keys(model).checkpoint
    command = ("HMGET", key, "token", "ledger", "source", "start")
    (stored,) = yield from execute_unchecked(key, command)
    token, progress, source, start = stored if isinstance(stored, list) else [None] * 4
    conflict = ConflictError(f"{model!r} holds data, and would be overwritten")
    if progress and not overwrite:
        raise conflict
    root = StagedModel(model, settings, timeout)
    try:
        root.progress.source = Progress.load(progress or start).source
    except DamagedError:
        root.progress.source = Progress.load(start).source
    fields = ["source", source, "start", start or Progress().dump()] if source else []

    replaced = yield from find_all_partitions(model)
    names = generate_partition_names(model, settings.partitions) if settings.partitions > 1 else []
    parts = [StagedModel(name, settings, timeout) for name in names]
    try:
        yield from gather_operations(each.begin() for each in (root, *parts))
        yield from _stage_chunks(archive, parts or [root])
        commits = [part.build_commit() for part in parts]
        if parts:
            root.progress.routing = Routing(has_rows=bool(archive.lengths))
            fields += PARTITIONS_FIELD, json.dumps(names)
        commit = root.build_commit(*fields)
        if parts:
            commit.state = merge_states(commit.state, (State.load(c.state) for c in commits))
        yield from gather_operations(map(StagedModel.execute_commit, parts, commits, strict=True))
        conditions = () if overwrite else (token or b"", EMPTY_STREAM)
        yield from root.execute_commit(commit, *conditions)
    except UnavailableError:
        raise  # the commit may have been applied
    except StreamlrError as error:
        with suppress(ServerError):
            yield from gather_operations(each.discard() for each in (root, *parts))
            yield from delete_partitions(names, timeout)
        raise conflict if isinstance(error, StaleError) else error from None
    yield from delete_partitions(replaced, timeout)


def _get_settings(archive: ArchiveReader, partitions: int | None) -> Settings:
    settings = archive.settings
    if any(archive.lengths) and not settings.key_field:  # one key was exported without its model
        settings = settings.changed(key_field=DEFAULT_KEY_FIELD)
    if partitions is not None:
        settings = settings.changed(partitions=partitions)
    if settings.partitions > 1 and "" in archive.lengths:
        raise InputError(f"partitions is {settings.partitions}, but the export has no keys")
    return settings


def _stage_chunks(archive: ArchiveReader, targets: list[StagedModel]) -> RedisOperation[None]:
    chunks = archive.read_chunks()

    def build_next_writes() -> list[RedisOperation[None]] | None:
        if (chunk := next(chunks, None)) is None:
            return None
        by_target = defaultdict[StagedModel, dict[str, bytes]](dict)
        for key, index in zip(chunk, hash_keys(chunk, len(targets)), strict=True):
            by_target[targets[index]][key] = chunk[key]
        return [target.write(target.add_regressions(own)) for target, own in by_target.items()]

    while (writes := (yield from run_computation(build_next_writes))) is not None:
        yield from gather_operations(writes)


class StagedModel:
    """Version 1 of a model or a partition, in keys that expire unless they are committed."""

    def __init__(self, name: str, settings: Settings, timeout: float) -> None:
        self._name, self._settings, self._timeout = name, settings, timeout
        self._keys, suffix = get_redis_keys(name), b":" + generate_token()
        self._staged = {field: getattr(self._keys, field) + suffix for field in _STAGED_KEYS}
        self._checkpoint = self._staged["checkpoint"]
        self._statistics, self._time = KeyStatistics(), time.time()
        self.progress = Progress(version=1, learned_at=self._time)
        self.progress.renew_epoch()
        # The State needs the largest regression, and the counts of those in the other groups.
        self._largest_group, self._largest_count = RegressionGroup(settings), -1
        self._rejected = self._weightless = 0

    def begin(self) -> RedisOperation[None]:
        key = self._checkpoint
        fields = "head", FORMAT_HEADER, "restored_from", key
        yield from self._execute(("HSET", key, *fields), ("EXPIRE", key, STAGING_TTL))

    def add_regressions(self, checkpoints: dict[str, bytes]) -> list[Command]:
        """Validate `checkpoints`, which are by key, and return the commands that stage them."""
        group = load_regressions(self._settings, checkpoints)
        writes, fields = Commit(self._keys._replace(**self._staged)), list[bytes]()
        for key in group:
            fields += get_regression_field(key), encode_regression(group, key, version=1)
        writes.add_chunked("HSET", self._checkpoint, fields)
        self.progress.contents.sum_of_versions += len(group)
        statistics = group.get_main_statistics(group.get_indexes(list(group)))
        if (largest_count := int(statistics["learned"].max())) > self._largest_count:
            self._largest_group, self._largest_count = group, largest_count
        self._rejected += group.rejected
        self._weightless += group.weightless
        if self._settings.key_field:
            self.progress.totals.forgotten += int(statistics["forgotten"].sum())
            self._statistics.mark_updated(group)
            while self._statistics.pending_count:
                self._statistics.write(writes, group, self.progress.version, self._time)
        return writes.get_commands()

    def write(self, commands: list[Command]) -> RedisOperation[None]:
        renewals = (("EXPIRE", key, STAGING_TTL) for key in self._staged.values())
        read_head = "HEXISTS", self._checkpoint, "head"
        if not (yield from self._execute(*commands, *renewals, read_head))[-1]:
            raise ServerError(f"the import has stalled for more than {STAGING_TTL} s")

    def build_commit(self, *fields: Any) -> Commit:
        """Build the commit that replaces the model with the staged keys and checkpoint `fields`."""
        keys, progress, group = self._keys, self.progress, self._largest_group
        commit = Commit(keys)
        commit.is_durable = True
        commit.add("RENAME", self._checkpoint, keys.checkpoint)
        commit.add("PERSIST", keys.checkpoint)
        for key in keys.stored:
            if key != keys.checkpoint:
                commit.add("UNLINK", key)
        for field in _STAGED_KEYS[1:] if self._settings.key_field and len(group) else ():
            commit.add("RENAME", self._staged[field], getattr(keys, field))
            commit.add("PERSIST", getattr(keys, field))
        fields += "ledger", progress.dump(), "settings", self._settings.model_dump_json()
        commit.add("HSET", keys.checkpoint, "token", generate_token(), *fields)
        rejected, weightless = self._rejected - group.rejected, self._weightless - group.weightless
        totals = replace(progress.totals, rejected=rejected, weightless=weightless)
        model, progress = get_model_name(self._name), replace(progress, totals=totals)
        commit.state = self._statistics.render_state(model, group, progress, self._time)
        return commit

    def execute_commit(
        self, commit: Commit, token: bytes | str = ANY, marker: str = ANY
    ) -> RedisOperation[None]:
        try:
            yield from retry_with_backoff(partial(commit.execute, token, marker), self._timeout)
        except UnavailableError:
            raise
        except StaleError, ServerError:
            # The commit consumes the staging key, so a retry fails after a successful attempt.
            get_origin = "HGET", self._keys.checkpoint, "restored_from"
            if (yield from execute_unchecked(self._checkpoint, get_origin)) != [self._checkpoint]:
                raise
        yield from retry_with_backoff(partial(catalog.update_index, self._name), self._timeout)

    def discard(self) -> RedisOperation[None]:
        yield from execute_unchecked(self._checkpoint, ("UNLINK", *self._staged.values()))

    def _execute(self, *commands: Command) -> RedisOperation[list[Any]]:
        execute = partial(execute_commands, self._checkpoint, *commands)
        return retry_with_backoff(execute, self._timeout)
