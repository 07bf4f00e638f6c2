"""Loading of a model as of its last commit. Importing this module imports numba."""

import json
import struct
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from streamlr.core.records.events import Event
from streamlr.engine.group import RegressionGroup
from streamlr.engine.storage.checkpoint import FORMAT, read_format
from streamlr.errors import DamagedError
from streamlr.store.checkpoint import journal
from streamlr.store.checkpoint.regressions import SavedInfo, read_regressions
from streamlr.store.checkpoint.replay import Replay
from streamlr.store.schema.definition import Definition
from streamlr.store.schema.keys import RedisKeys, get_redis_keys
from streamlr.store.schema.progress import Progress
from streamlr.store.streams.entries import Entry
from streamlr.transport.operation import (
    RedisOperation,
    execute_commands,
    read_snapshot,
    run_computation,
)
from streamlr.transport.protocol import check_replies
lazy from streamlr.engine.storage.published import adopt_published_events
lazy from streamlr.store.checkpoint import format1

# The value of the field `head`. It has the layout of format 1, whose workers then stop.
FORMAT_HEADER = struct.pack("<8sIQ", b"streamlr", FORMAT, 0)
PARTIAL_FIELD = "partial"  # exists between the first and the last script of a large commit
_METADATA_FIELDS = ("head", "ledger", "token", "settings", "source", "start", "gone", PARTIAL_FIELD)


@dataclass
class StoredModel:
    """A model as of its last commit."""

    group: RegressionGroup
    definition: Definition
    progress: Progress
    token: bytes
    obsolete_fields: list[bytes]
    """Checkpoint fields that are no longer part of the model, but have not been deleted yet."""
    format: int | None
    """None before the first commit."""
    is_partial: bool
    """Whether the journal and the keys' statistics may hold a part of a later commit."""
    saved: dict[str, SavedInfo] = field(default_factory=dict)
    dirty_since: dict[str, int] = field(default_factory=dict)
    """For each regression that the journal changes, the first version to do so. Oldest first."""
    entry_costs: list[tuple[int, int]] = field(default_factory=list)
    """The version and the cost of each journal entry."""
    unpublished_events: list[Event] = field(default_factory=list)
    """Changes in the journal of an earlier format that its release had not reported."""

    @property
    def is_outdated(self) -> bool:
        """Whether the checkpoint has an earlier format."""
        return (self.format or FORMAT) < FORMAT


def load_model(model: str, key: str | None = None) -> RedisOperation[StoredModel | None]:
    """Load `model`, with only `key` if that is given. Return None if the model does not exist.

    A worker may commit concurrently.
    """
    keys = get_redis_keys(model)
    while (stored := (yield from open_checkpoint(keys))) is not None:
        if stored.format == 1:
            if (yield from format1.load_group(keys, stored)):
                return stored
        elif stored.format is None or (yield from _load_group(keys, stored, key)):
            return stored
    return None


def open_checkpoint(keys: RedisKeys) -> RedisOperation[StoredModel | None]:
    """Return the model at `keys` without its regressions, or None if it does not exist."""
    if (metadata := (yield from _read_metadata(keys))) is None:
        return None
    definition = Definition.load(metadata.get("settings"), metadata.get("source"))
    is_committed = "head" in metadata or "ledger" in metadata
    format_number = read_format(metadata.get("head", b"")) if is_committed else None
    progress, token = _load_progress(metadata), metadata.get("token", b"")
    # A commit lists the fields that it deletes, by epoch, in case it is torn before it does so.
    listed = json.loads(metadata.get("gone", b"{}")).get(progress.epoch, [])
    group, obsolete = RegressionGroup(definition.settings), [name.encode() for name in listed]
    is_partial = PARTIAL_FIELD in metadata
    stored = StoredModel(group, definition, progress, token, obsolete, format_number, is_partial)
    if stored.is_outdated:
        # Only this release can replay the journal from now on, so start from saved regressions.
        progress.flush_version = progress.version
    return stored


def read_journal(keys: RedisKeys, stored: StoredModel) -> RedisOperation[list[Entry]]:
    progress = stored.progress
    return journal.read_entries(keys.journal, progress.contents.journal_start, progress.version)


def check_unchanged(
    keys: RedisKeys, stored: StoredModel, entry_count: int
) -> RedisOperation[bool | None]:
    """Return whether `stored` is the last commit, given that its journal had `entry_count` entries.

    Return None if what has been read since `open_checkpoint` may be inconsistent.
    """
    latest = (yield from _read_metadata(keys)) or {}
    has_committed = latest.get("token", b"") != stored.token
    has_gap = entry_count != stored.progress.contents.journal_entries
    if _load_progress(latest).epoch != stored.progress.epoch or (has_gap and has_committed):
        return None
    if has_gap:
        raise DamagedError("the checkpoint is damaged: a part of its journal is missing")
    return not has_committed


def check_complete(stored: StoredModel, sum_of_versions: int) -> None:
    """Raise DamagedError unless `sum_of_versions` is that of all the regressions of `stored`."""
    if sum_of_versions != stored.progress.contents.sum_of_versions:
        raise DamagedError("the checkpoint is damaged: a regression is missing or out of date")


def _load_group(keys: RedisKeys, stored: StoredModel, key: str | None) -> RedisOperation[bool]:
    """Load the regressions into `stored`. Return False if a concurrent commit requires a retry.

    The journal is read first, and a regression that is saved in between needs none of it. Each
    regression is therefore as of some commit, and none is older than the metadata.
    """
    settings, only_keys = stored.definition.settings, None if key is None else [key]
    entries = yield from read_journal(keys, stored)
    saved = yield from read_regressions(keys.checkpoint, only_keys, set(stored.obsolete_fields))
    if (is_unchanged := (yield from check_unchanged(keys, stored, len(entries)))) is None:
        return False
    if is_unchanged and (key is None or not settings.key_field):
        check_complete(stored, sum(each.info.version for each in saved))

    stored.saved = {each.key: each.info for each in saved}
    replay = Replay(settings, saved, entries, key)
    del saved, entries  # so that each item is freed once it has been replayed
    while (yield from run_computation(replay.run_time_slice)):
        pass
    stored.group, stored.dirty_since = replay.group, replay.dirty_since
    stored.entry_costs = replay.entry_costs
    if stored.is_outdated:
        yield from _reconcile_events(keys, stored, replay.events)
    return True


def _reconcile_events(
    keys: RedisKeys, stored: StoredModel, replayed: list[Event]
) -> RedisOperation[None]:
    """Make `stored` agree with its log of events, where the `replayed` events differ from it."""
    (entries,) = yield from execute_commands(keys.events, ("XRANGE", keys.events, "-", "+"))
    published = [Event.model_validate_json(fields[1], extra="ignore") for _, fields in entries]
    events_by_key = defaultdict[str, tuple[list[Event], list[Event]]](lambda: ([], []))
    for side, events in enumerate((published, replayed)):
        for event in events:
            events_by_key[event.key or ""][side].append(event)
    for key in filter(stored.dirty_since.__contains__, events_by_key):
        buffer = stored.group.get_buffer(key)
        stored.unpublished_events += adopt_published_events(buffer, *events_by_key[key])


def _read_metadata(keys: RedisKeys) -> RedisOperation[dict[str, bytes] | None]:
    """Read the small fields of the checkpoint, or return None if the model does not exist."""
    values, exists, has_state = yield from read_snapshot(
        (keys.checkpoint, keys.input_stream, keys.state),
        ("HMGET", keys.checkpoint, *_METADATA_FIELDS),
        ("EXISTS", keys.checkpoint, keys.input_stream),
        ("EXISTS", keys.state),
    )
    check_replies([values], keys.checkpoint)
    metadata = {k: v for k, v in zip(_METADATA_FIELDS, values, strict=True) if v is not None}
    if has_state and not ("head" in metadata or "ledger" in metadata):
        raise DamagedError("the checkpoint is missing")
    return metadata if exists else None


def _load_progress(metadata: Mapping[str, bytes]) -> Progress:
    progress = Progress.load(metadata.get("ledger", b"" if "head" in metadata else None))
    progress.source = progress.source or Progress.load(metadata.get("start")).source
    return progress
