"""What each commit publishes: the main statistics of each key, and the model's State."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress, filterfalse, islice
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from streamlr.core.records.events import Drift, Status
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import State
from streamlr.engine.group import RegressionGroup
from streamlr.errors import DamagedError
from streamlr.store.checkpoint import table
from streamlr.store.checkpoint.commit import Commit
from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.schema.progress import Progress
from streamlr.store.schema.requests import KEYED_MODEL_REASON
from streamlr.transport.operation import RedisOperation, execute_commands

MAX_KEYS_PER_WRITE = 500  # more would block Redis and the worker's other models for longer
MAX_GAP = 16  # unchanged records that are rewritten between changed ones, to save a command

_STATUSES: tuple[Status, ...] = get_args(Status)
_STATUS_NAMES = np.array([status.encode() for status in _STATUSES], object)


class KeyStatistics:
    """Keeps a model's table and its public hash `:keys` consistent with its RegressionGroup."""

    @classmethod
    def load(cls, model: str, group: RegressionGroup, is_partial: bool) -> RedisOperation[Self]:
        """Load the table of `model`. If it does not match `group`, the next commit rebuilds it.

        If the last commit `is_partial`, the table may be ahead of `group`, and is corrected.
        """
        if not (is_partial or (group.settings.key_field and len(group))):
            return cls()
        key = get_redis_keys(model).key_statistics
        (published_count,) = yield from execute_commands(key, ("HLEN", key))
        self, is_current = cls(), False
        with suppress(DamagedError):
            stored = yield from table.read_table(model)
            is_complete = published_count == len(stored.keys)
            if is_complete and is_partial:
                self = cls(stored)
                self.mark_removed(list(filterfalse(group.__contains__, stored.keys)))
            elif is_current := is_complete and set(stored.keys) == set(group):
                self = cls(stored)
                self._record_late_counts(group, [group.get_buffer(k).header.late for k in group])
        if group.settings.key_field and (self._needs_rewrite or not is_current):
            self.mark_changed(group)
        return self

    def __init__(self, stored: table.Table = table.EMPTY_TABLE) -> None:
        self._indexes = {key: index for index, key in enumerate(stored.keys)}
        self._records = stored.records.copy()  # it may have unused capacity
        self._names_size = len(table.encode_keys(stored.keys))
        self._needs_rewrite = stored.is_outdated
        self._updated: dict[str, None] = {}  # ordered, since keys tend to arrive in table order
        self._changed: dict[str, None] = {}
        self._removed: set[str] = set()
        self._obsolete: dict[str, None] = {}  # removed from the table, but not yet from the hash
        self._late_counts: dict[str, int] = {}  # empty until a key has one

    @property
    def pending_count(self) -> int:
        """At least the number of keys that remain to be written."""
        return len(self._updated) + len(self._changed) + len(self._removed) + len(self._obsolete)

    def mark_updated(self, keys: Iterable[str]) -> None:
        """Record that `keys` have received observations, which renews their `updated_at`."""
        self._updated.update(dict.fromkeys(keys))

    def mark_changed(self, keys: Iterable[str]) -> None:
        """Record that the fits of `keys` have changed without new observations."""
        self._changed.update(dict.fromkeys(keys))

    def mark_removed(self, keys: list[str]) -> None:
        for key in keys:
            self._updated.pop(key, None)
            self._changed.pop(key, None)
            self._late_counts.pop(key, None)
        self._removed.update(keys)

    def find_idle_keys(self, since: float) -> list[str]:
        """Return the keys that have received nothing after the Unix time `since`."""
        idle = compress(self._indexes, (self._records["updated_at"] <= since).tolist())
        return [key for key in idle if key not in self._updated and key not in self._removed]

    def write(self, commit: Commit, group: RegressionGroup, version: int, now: float) -> None:
        """Add to `commit` the statistics from `group` of up to MAX_KEYS_PER_WRITE marked keys."""
        if self._removed or self._needs_rewrite:
            self._compact_table(commit)
        obsolete = _pop_keys(self._obsolete, MAX_KEYS_PER_WRITE)
        commit.add_chunked("HDEL", commit.keys.key_statistics, obsolete)
        updated = _pop_keys(self._updated, MAX_KEYS_PER_WRITE - len(obsolete))
        for key in updated if self._changed else ():
            self._changed.pop(key, None)
        changed = _pop_keys(self._changed, MAX_KEYS_PER_WRITE - len(obsolete) - len(updated))
        if keys := updated + changed:
            indexes = self._assign_indexes(commit, keys, group.settings.width)
            records = self._records.take(indexes)
            statistics = group.get_main_statistics(group.get_indexes(keys))
            for column in statistics.keys() & set(records.dtype.names or ()):
                records[column] = statistics[column]
            records["version"] = version
            self._record_late_counts(keys, statistics["late"].tolist())
            records["updated_at"][: len(updated)] = now
            records["updated_at"][records["updated_at"] == 0] = now
            self._records.put(indexes, records)

            for start, stop in _merge_into_ranges(indexes):
                offset, data = start * records.itemsize, self._records[start:stop].tobytes()
                commit.add("SETRANGE", commit.keys.table, offset, data)
            fields: list[Any] = [None] * (2 * len(keys))
            fields[::2] = map(str.encode, keys)
            fields[1::2] = _render_records(records, group.settings.features)
            commit.add_chunked("HSET", commit.keys.key_statistics, fields)

    def render_state(
        self, model: str, group: RegressionGroup, progress: Progress, now: float
    ) -> bytes:
        """Return the State of `model` as JSON. That of a keyed model holds totals over its keys."""
        totals = progress.totals
        envelope: dict[str, Any] = {
            "model": model, "version": progress.version, "updated_at": now, "lost": progress.lost,
            "notice": progress.notice,
        }  # fmt: skip
        if not group.settings.key_field:
            return group.render_state_json("", rejected=totals.rejected, **envelope)
        records = self._records[: len(self._indexes)]
        largest_index = int(records["learned"].argmax()) if len(records) else 0
        largest = group.get_state(next(islice(self._indexes, largest_index, None), ""))
        newest_at = float(np.fmax.reduce(records["newest_at"], initial=-np.inf))
        status = _STATUSES[records["status"].max(initial=0)]
        fit = Fit(n=int(records["learned"].sum()), undefined=KEYED_MODEL_REASON)
        state = State(
            n=fit.n, undefined=fit.undefined, current=fit, recent=fit, settings=group.settings,
            drift=Drift(status=status, events=totals.events, major_events=totals.major_events),
            key_count=len(records), forgotten=totals.forgotten, x_is_time=largest.x_is_time,
            rejected=totals.rejected + group.rejected, late=sum(self._late_counts.values()),
            weightless=totals.weightless + group.weightless,
            newest_at=newest_at if newest_at > -np.inf else None, **envelope,
        )  # fmt: skip
        return state.model_dump_json().encode()

    def _record_late_counts(self, keys: Iterable[str], counts: list[int]) -> None:
        if self._late_counts or any(counts):
            self._late_counts.update(zip(keys, counts, strict=True))

    def _compact_table(self, commit: Commit) -> None:
        remaining = [key for key in self._indexes if key not in self._removed]
        self._records = self._records[[self._indexes[key] for key in remaining]]
        self._indexes = {key: index for index, key in enumerate(remaining)}
        self._obsolete, self._removed = dict.fromkeys(self._removed), set()
        commit.add("SET", commit.keys.names, names := table.encode_keys(remaining))
        commit.add("SET", commit.keys.table, self._records.tobytes())
        self._names_size, self._needs_rewrite = len(names), False

    def _assign_indexes(self, commit: Commit, keys: list[str], width: int) -> NDArray[np.int64]:
        """Return the table indexes of `keys`, appending those that are new."""
        indexes, count = self._indexes, len(self._indexes)
        if new_keys := list(filterfalse(indexes.__contains__, keys)):
            indexes.update(zip(new_keys, range(count, count + len(new_keys)), strict=True))
            if len(indexes) > len(self._records):
                grown = np.zeros(2 * len(indexes), table.get_record_dtype(width))
                if count:
                    grown[:count] = self._records[:count]
                self._records = grown
            if not count:
                for key in commit.keys.table, commit.keys.names, commit.keys.key_statistics:
                    commit.add("UNLINK", key)
            names = table.encode_keys(new_keys)
            commit.add("SETRANGE", commit.keys.names, self._names_size, names)
            self._names_size += len(names)
        return np.fromiter(map(indexes.__getitem__, keys), np.int64, len(keys))


def _pop_keys(pending: dict[str, None], max_count: int) -> list[str]:
    keys = list(islice(pending, max_count))
    if len(keys) == len(pending):
        pending.clear()
    else:
        for key in keys:
            del pending[key]
    return keys


def _merge_into_ranges(indexes: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    ordered = np.sort(indexes)
    breaks = np.flatnonzero(np.diff(ordered) > MAX_GAP)
    starts, lasts = ordered[np.append(0, breaks + 1)], ordered[np.append(breaks, -1)]
    return zip(starts.tolist(), (lasts + 1).tolist(), strict=True)


def _render_records(records: NDArray[Any], features: tuple[str, ...] | None) -> list[bytes]:
    """Return a JSON object for each of `records`. Formatting by column is several times faster."""

    def format_column(column: NDArray[Any]) -> list[bytes]:
        repeats = len(column) if (column == column[0]).all() else 1  # the version is constant
        numbers = column[: len(column) // repeats].tolist()
        return to_json(numbers, inf_nan_mode="null")[1:-1].split(b",") * repeats

    slope, slopes = b'"slope":%b', [records["slope"]]
    if features:
        items = (to_json(name).replace(b"%", b"%%") + b":%b" for name in features)
        slope, slopes = b'"slope":null,"slopes":{%b}' % b",".join(items), list(records["slope"].T)
    template = (
        b'{"n":%b,' + slope + b',"intercept":%b,"r2":%b,"newest_at":%b,"updated_at":%b,'
        b'"version":%b,"status":"%b"}'
    )
    others = (records[name] for name in ("intercept", "r2", "newest_at", "updated_at", "version"))
    columns = map(format_column, (records["n"], *slopes, *others))
    return [template % row for row in zip(*columns, _STATUS_NAMES[records["status"]], strict=True)]
