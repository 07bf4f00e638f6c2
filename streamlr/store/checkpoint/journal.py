"""The changes to a model since its regressions were saved. A replay reproduces the same bits.

The journal is a stream, and the last field of each entry is a checksum. An entry's id holds the
version of its commit, the time of that attempt, and its index in the commit. The time is needed
because Redis can replay a part of a torn commit in addition to the commit that replaced it.
"""

import json
import time
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple
from zlib import crc32

from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import Settings
from streamlr.errors import DamagedError
from streamlr.store.streams.entries import Entry
from streamlr.store.streams.packed import pack_batch, unpack_entry
from streamlr.transport.operation import RedisOperation, execute_commands

PAGE_SIZE = 64  # entries per read
_MAX_ENTRIES_PER_COMMIT = 1_000_000

# The replay cost of an entry, in bytes of observations.
ENTRY_COST = 256  # fixed, since replaying many small entries is slow
KEY_COST = 16  # per key name
CHANGE_COST = 1024  # per regression, which a change of settings or a RangeRemoval rebuilds


class KeyRemoval(NamedTuple):
    keys: list[str]


class RangeRemoval(NamedTuple):
    """A `forget` of the observations of `keys` between two Unix times."""

    keys: list[str]
    since: float | None
    until: float | None


class SettingsChange(NamedTuple):
    before: Settings
    after: Settings


type Change = Batch | KeyRemoval | RangeRemoval | SettingsChange


def estimate_cost(change: Change, regression_count: int) -> int:
    """Estimate the cost of replaying `change` on `regression_count` regressions, in bytes."""
    if isinstance(change, Batch):
        x, y, w, t, keys = *change[:4], change.keys
        key_cost = 4 * len(y) + KEY_COST * len(keys.names) if keys else 0
        return ENTRY_COST + x.nbytes + y.nbytes + w.nbytes + t.nbytes + change.low.nbytes + key_cost
    if isinstance(change, KeyRemoval):
        return ENTRY_COST + KEY_COST * len(change.keys)
    if isinstance(change, RangeRemoval):
        return ENTRY_COST + CHANGE_COST * len(change.keys)
    return ENTRY_COST + CHANGE_COST * regression_count


def generate_entry_ids(version: int) -> Iterator[bytes]:
    """Return the ids for the entries of one attempt to commit `version`."""
    first_number = time.time_ns() // 1_000_000 * _MAX_ENTRIES_PER_COMMIT
    return (b"%d-%d" % (version, number) for number in count(first_number))


def encode_change(change: Change) -> list[Any]:
    fields: list[Any]
    if isinstance(change, Batch):
        fields = pack_batch(change)
    elif isinstance(change, KeyRemoval):
        fields = [b"removed", json.dumps(change.keys).encode()]
    elif isinstance(change, RangeRemoval):
        fields = [b"forgotten", json.dumps(change).encode()]
    else:
        before, after = (settings.model_dump_json().encode() for settings in change)
        fields = [b"before", before, b"after", after]
    return [*fields, b"crc", b"%d" % crc32(b"".join(fields))]


def decode_change(entry: Entry) -> Change:
    fields = entry[1]
    if fields[-1] != b"%d" % crc32(b"".join(fields[:-2])):
        raise DamagedError("the checkpoint is damaged: its journal fails a checksum")
    if fields[0] == b"removed":
        return KeyRemoval(json.loads(fields[1]))
    if fields[0] == b"forgotten":
        return RangeRemoval(*json.loads(fields[1]))
    if fields[0] == b"before":
        return SettingsChange(Settings.load(fields[1]), Settings.load(fields[3]))
    return unpack_entry(entry, from_client=True)


def find_initial_settings(entries: list[Entry]) -> Settings | None:
    """Return the settings before the first change of settings in `entries`, if there is one."""
    changes = (decode_change(entry) for entry in entries if entry[1][0] == b"before")
    return next((change.before for change in changes if isinstance(change, SettingsChange)), None)


def get_version(entry: Entry) -> int:
    return int(entry[0].partition(b"-")[0])


def get_commit_time(entry: Entry) -> float:
    return _get_attempt(entry) / 1000


def read_entries(key: bytes, first_version: int, last_version: int) -> RedisOperation[list[Entry]]:
    """Read the entries of the last attempt at each version in the range from the journal `key`."""
    entries: list[Entry] = []
    start = b"%d" % first_version
    while True:
        command = ("XRANGE", key, start, last_version, "COUNT", PAGE_SIZE)
        (page,) = yield from execute_commands(key, command)
        entries += page
        if len(page) < PAGE_SIZE:
            break
        start = b"(" + page[-1][0]
    last_attempts = {get_version(entry): _get_attempt(entry) for entry in entries}
    return [entry for entry in entries if _get_attempt(entry) == last_attempts[get_version(entry)]]


def _get_attempt(entry: Entry) -> int:
    return int(entry[0].partition(b"-")[2]) // _MAX_ENTRIES_PER_COMMIT
