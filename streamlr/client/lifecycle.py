"""Creating, changing and deleting models and keys."""

import io
from collections.abc import Iterable
from contextlib import suppress
from itertools import batched
from typing import IO, Any

from streamlr.client.operation import ClientBase, client_method
from streamlr.client.pushes import DEFAULT_GRACE, run_command, wait_for_result, wait_until_learned
from streamlr.client.queries import load_regression, parse_range
from streamlr.core.records.fit import Fit
from streamlr.core.records.settings import Settings
from streamlr.errors import ConflictError, InputError, NotLearnedError
from streamlr.store.models import catalog, definition
from streamlr.store.models.info import read_state
from streamlr.store.models.workers import list_workers
from streamlr.store.schema.definition import Source
from streamlr.store.schema.keys import Address
from streamlr.store.schema.requests import Command, sum_key_fits
from streamlr.transport.operation import RedisOperation, gather_operations, run_computation
lazy from streamlr.core.records.keys import format_key
lazy from streamlr.engine.group import RegressionGroup
lazy from streamlr.store.checkpoint.archive import ArchiveReader, load_regressions
lazy from streamlr.store.checkpoint.scan import scan_model
lazy from streamlr.store.checkpoint.table import read_table
lazy from streamlr.store.models.restore import restore_model

MAX_FORGOTTEN_KEYS = 200  # per command; more would delay the worker's other models


class ModelLifecycle(ClientBase):
    """The methods that change a model other than by pushing to it."""

    @client_method
    def create(
        self, /, model: str, source: str | Source | None = None, **settings: Any
    ) -> RedisOperation[None]:
        """Create a model, or change its settings after its current backlog.

        Args:
            model: The model.
            source: The key of an existing stream to learn from, which is only read.
            **settings: The fields of `Settings` to set. With `source`, also `x_field` (one name
                or a list), `y_field`, `weight_field`, `time_field` and `start` ("beginning" or
                "now").

        Raises:
            InputError: A setting is not valid.
            ConflictError: The model holds data that the change would invalidate, or it would get
                keys while a model named MODEL.KEY exists.

        Examples:
            >>> client.create("study", window=3)
            >>> client.state("study").recent.n
            3
        """
        source, settings = _split_source_options(source, settings)
        address = yield from self._retry_query(catalog.resolve_name, model)
        if address.key is not None:
            yield from self._check_shared_settings(address, source, settings)
            return
        if settings.get("key_field"):
            yield from self._retry_query(catalog.check_can_gain_keys, model)
        command = yield from self._retry_query(definition.define_model, model, settings, source)
        if command and (yield from self._retry_query(list_workers)):
            with suppress(NotLearnedError):  # the command is valid, and stays queued
                yield from wait_for_result(model, command, self._timeout)

    @client_method
    def reset(
        self, /, model: str, source: str | Source | None = None, **settings: Any
    ) -> RedisOperation[None]:
        """Delete all that a model or key has learned, and its backlog. It keeps its settings.

        Args:
            model: The model or key.
            source: A new source, as in `create`.
            **settings: Settings to change, as in `create`. Any of a model's may change.

        Raises:
            InputError: A setting is not valid, or is given for one key.

        Examples:
            >>> client.reset("study", intercept=False)
            >>> client.state("study").n
            0
        """
        source, settings = _split_source_options(source, settings)
        address = yield from self._retry_query(catalog.find_address, model)
        if address.key is None:
            yield from definition.reset_model(model, settings, source, self._query_timeout)
        else:
            shared = yield from self._check_shared_settings(address, source, settings)
            group = yield from run_computation(lambda: RegressionGroup(shared))  # imports numba
            yield from self._replace_key(address, group)

    @client_method
    def delete(self, model: str) -> RedisOperation[None]:
        """Delete a model, or one key.

        Args:
            model: The model or key.

        Examples:
            >>> client.delete("latency.web-1")
            >>> client.state("latency").key_count
            1
        """
        model, key = yield from self._retry_query(catalog.find_address, model)
        if key is None:
            yield from definition.delete_model(model, self._query_timeout)
        else:
            yield from run_command(model, Command(action="remove", keys=[key]), self._timeout)

    @client_method
    def delete_keys(self, model: str, keys: Iterable[str] | None = None) -> RedisOperation[int]:
        """Delete keys of a model. The model and its settings remain.

        Args:
            model: A model with keys.
            keys: The keys to delete. The default is all.

        Returns:
            How many of them existed.

        Raises:
            InputError: The model has no keys.
            NotLearnedError: No worker is learning the model.

        Examples:
            >>> client.delete_keys("latency", ["web-1", "web-9"])
            1
        """
        model = yield from self._retry_query(catalog.find_model, model)
        if not (yield from self._retry_query(catalog.is_keyed, model)):
            raise InputError(f"{model!r} has no keys: reset it to empty it")
        if isinstance(keys, str | bytes | int):
            keys = [keys]
        selected = None if keys is None else [format_key(key) for key in keys]
        yield from wait_until_learned(model, DEFAULT_GRACE, self._timeout)
        existing = set((yield from self._retry_query(read_table, model)).keys)
        yield from run_command(model, Command(action="remove", keys=selected), self._timeout)
        return len(existing if selected is None else existing.intersection(selected))

    @client_method
    def delete_models(self, prefix: str) -> RedisOperation[list[str]]:
        """Delete the models whose names begin with `prefix`.

        Args:
            prefix: A string that is not empty.

        Returns:
            The names of the deleted models.

        Raises:
            InputError: `prefix` is empty, or not a string.

        Examples:
            >>> client.delete_models("stu")
            ['study']
        """
        if not isinstance(prefix, str):
            raise InputError(f"the prefix must be text, not {prefix!r}")
        if not prefix:
            raise InputError("an empty prefix would delete every model")
        names = yield from self._retry_query(catalog.list_models, prefix)
        stored = yield from self._retry_query(catalog.filter_stored, names)
        yield from gather_operations(definition.delete_model(n, self._query_timeout) for n in names)
        return stored

    @client_method
    def forget(
        self, model: str, since: Any = None, until: Any = None, *, dry_run: bool = False
    ) -> RedisOperation[Fit]:
        """Remove a range of observations from every fit, after the current backlog is learned.

        Args:
            model: The model or key. For all keys of a model, the range must be one of time.
            since: The first observation to remove, as in `between`.
            until: The last one.
            dry_run: Only report what would be removed of all that has been learned so far.

        Returns:
            The Fit of the removed observations. For all keys, only `n`, `since` and `until`.

        Raises:
            InputError: Neither end is given, or the range cannot be removed on its own.
            NotLearnedError: No worker has executed the request. It stays queued.

        Examples:
            >>> client.forget("study", since=4).n
            2
        """
        address = yield from self._retry_query(catalog.find_address, model)
        if address.key is None and (yield from self._retry_query(catalog.is_keyed, model)):
            return (yield from self._forget_in_all_keys(model, *parse_range(since, until), dry_run))
        if dry_run:
            regression = yield from self._retry_query(load_regression, model)
            return regression.forget(since, until, dry_run=True)
        since, until = parse_range(since, until)
        command = Command(action="forget", key=address.key or "", since=since, until=until)
        return (yield from run_command(address.model, command, self._timeout)).fit or Fit(n=0)

    @client_method
    def restore(
        self,
        model: str,
        data: bytes | IO[bytes],
        *,
        overwrite: bool = False,
        partitions: int | None = None,
    ) -> RedisOperation[None]:
        """Create a model or a key from an export. The first call imports the engine.

        Args:
            model: The model or key.
            data: The bytes from `export` or `Regression.to_bytes`, or a seekable binary file that
                holds them, which is read a few keys at a time.
            overwrite: Replace a model or key that holds data.
            partitions: The new model's number of partitions. The default is that of the export.

        Raises:
            ConflictError: It holds data, or a key's model has other features.
            DamagedError: `data` is not a valid export.

        Examples:
            >>> client.restore("study-copy", client.export("study"))
            >>> client.state("study-copy").n
            5
        """
        file = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
        if not hasattr(file, "seek") or isinstance(file, io.TextIOBase):
            kind = type(data).__name__
            raise InputError(f"data must be the bytes of an export or a binary file, not a {kind}")
        address = yield from self._retry_query(catalog.resolve_name, model)
        archive = yield from run_computation(lambda: ArchiveReader(file))  # imports numba
        if address.key is None:
            yield from restore_model(model, archive, partitions, overwrite, self._query_timeout)
            return
        if partitions is not None:
            raise InputError(f"{model!r} is one key, so it cannot have partitions")
        if (key_count := len(archive.lengths)) > 1:
            raise InputError(f"{model!r} is one key, but the export holds {key_count:,}")
        (checkpoints,) = archive.read_chunks()
        group = yield from run_computation(load_regressions, archive.settings, checkpoints)
        if not overwrite and (yield from self._retry_query(catalog.is_stored, address)):
            raise ConflictError(f"{model!r} holds data: overwrite it, or choose another name")
        # A regression holds its slopes by position, so even the order of the features must match.
        features = (yield from self._retry_query(read_state, address.model)).settings.features
        if features != group.settings.features:
            both = features, group.settings.features
            expected, actual = (", ".join(names or ["one x"]) for names in both)
            raise ConflictError(
                f"{address.model!r} takes {expected}, in that order, but the export has {actual}"
            )
        yield from self._replace_key(address, group)

    def _forget_in_all_keys(
        self, model: str, since: float | None, until: float | None, dry_run: bool
    ) -> RedisOperation[Fit]:
        if isinstance(since, int) or isinstance(until, int) or since is until is None:
            raise InputError(
                f"{model!r} has a line for each key: give since or until as dates, or name one "
                f"key, as in {model}.KEY"
            )
        if dry_run:
            sums: list[Fit] = []

            def add_sum(group: RegressionGroup) -> None:
                fits = (group.forget_range(key, since, until, dry_run=True) for key in group)
                sums.append(sum_key_fits(fits))

            timeout = self._query_timeout  # the lazy import loads numba
            yield from (yield from run_computation(lambda: scan_model(model, add_sum, timeout)))
            return sum_key_fits(sums)
        yield from wait_until_learned(model, DEFAULT_GRACE, self._timeout)
        table, removed = (yield from self._retry_query(read_table, model)), []
        for keys in batched(table.keys, MAX_FORGOTTEN_KEYS, strict=False):
            command = Command(action="forget", keys=list(keys), since=since, until=until)
            removed.append((yield from run_command(model, command, self._timeout)).fit or Fit(n=0))
        return sum_key_fits(removed)

    def _check_shared_settings(
        self, address: Address, source: Source | None, changes: dict[str, Any]
    ) -> RedisOperation[Settings]:
        """Return the settings of the model of the key at `address`, which `changes` must match."""
        shared = (yield from self._retry_query(read_state, address.model)).settings
        if source or shared.changed(**changes) != shared:
            raise InputError(
                f"{address.name!r} is one key, and all share the settings of {address.model!r}"
            )
        return shared

    def _replace_key(self, address: Address, group: RegressionGroup) -> RedisOperation[None]:
        """Replace the key at `address` with the only regression in `group`, or an empty one."""
        only_key = next(iter(group), "")
        group.get_indexes([only_key])
        command = Command(action="restore", key=address.key or "", data=group.dump(only_key))
        yield from run_command(address.model, command, self._timeout)


def _split_source_options(
    source: str | Source | None, keywords: dict[str, Any]
) -> tuple[Source | None, dict[str, Any]]:
    """Return the Source that `source` and `keywords` describe, and the remaining settings."""
    fields = {name: value for name, value in keywords.items() if name in Source.model_fields}
    settings = {name: value for name, value in keywords.items() if name not in fields}
    if isinstance(x_fields := fields.get("x_field"), list | tuple) and x_fields:
        fields["x_field"] = x_fields[0] if len(x_fields) == 1 else "x"
        settings["features"] = x_fields
    if not isinstance(source, str | Source | None) or source == "":
        raise InputError(f"source is the key of a stream, not {source!r}: give settings by name")
    if isinstance(source, str):
        return Source.of(**fields | {"key": source}), settings
    if fields:
        raise InputError(f"{min(fields)} describes a source: give the stream's key as `source`")
    return source, settings
