"""The kinds of stream entry, and the times in their ids."""

import time
from collections.abc import Container, Sequence
from enum import Enum, auto
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamlr.core.records.columns import Floats
from streamlr.store.schema.requests import COMMAND_FIELD

type Entry = list[Any]  # its id, and a list that alternates field names and values
type Columns = dict[bytes, Sequence[bytes | None]]  # for each field, its value in each entry

# An id in this range of seconds, the years 1973 to 2286, is interpreted as a time.
_MIN_ID_TIME, _MAX_ID_TIME = 1e8, 1e10


class EntryKind(Enum):
    PLAIN = auto()
    PACKED = auto()
    COMMAND = auto()


class Run(NamedTuple):
    """Consecutive plain entries, or one entry of another kind."""

    kind: EntryKind
    entries: list[Entry]
    columns: Columns | None = None
    """Set if all entries are plain and have the same distinct fields in the same order."""


def split_into_runs(entries: list[Entry], all_plain: bool) -> list[Run]:
    """Split `entries` into runs that can each be decoded at once. A source is `all_plain`."""
    columns = _transpose_entries(entries)
    if all_plain or (columns and _get_kind(columns) is EntryKind.PLAIN):
        return [Run(EntryKind.PLAIN, entries, columns)]
    runs = []
    for kind, group in groupby(entries, lambda entry: _get_kind(entry[1][::2])):
        if kind is EntryKind.PLAIN:
            plain = list(group)
            runs.append(Run(kind, plain, _transpose_entries(plain)))
        else:
            runs += (Run(kind, [entry]) for entry in group)
    return runs


def _get_kind(names: Container[bytes]) -> EntryKind:
    if b"x" in names and b"y" in names:
        return EntryKind.PLAIN
    if b"xs" in names or b"ys" in names:
        return EntryKind.PACKED
    return EntryKind.COMMAND if COMMAND_FIELD in names else EntryKind.PLAIN


def _transpose_entries(entries: list[Entry]) -> Columns | None:
    transposed = zip(*map(itemgetter(1), entries), strict=True)
    columns: Columns = {}
    try:
        for names in transposed:
            if names.count(names[0]) < len(entries) or names[0] in columns:
                return None
            columns[names[0]] = next(transposed)
    except ValueError:  # the entries differ in length
        return None
    return columns


def parse_id_times(entries: list[Entry]) -> Floats:
    """Return the millisecond part of the id of each of `entries`, in seconds."""
    numbers = b" ".join(map(itemgetter(0), entries)).replace(b"-", b" ")
    return np.fromstring(numbers, np.uint64, sep=" ")[::2] / 1000


def get_arrival_times(entries: list[Entry]) -> Floats:
    """Return the times in the ids of `entries`, or one for all. An id that is no time gives now."""
    first = int(entries[0][0].partition(b"-")[0]) / 1000
    last = int(entries[-1][0].partition(b"-")[0]) / 1000
    if first == last:  # ids increase, so all have this time
        return np.array([first if _MIN_ID_TIME <= first < _MAX_ID_TIME else time.time()])
    times = parse_id_times(entries)
    times[(times < _MIN_ID_TIME) | (times >= _MAX_ID_TIME)] = time.time()
    return times
