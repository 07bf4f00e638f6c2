"""A model in a worker's memory, with all its changes since the last commit."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from itertools import filterfalse
from typing import Any

import numpy as np

from streamlr.core.records.columns import Indexes
from streamlr.core.records.events import Event
from streamlr.core.records.features import find_feature_mismatch
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import DEFAULT_KEY_FIELD, DEFAULT_MAX_KEYS, MAX_KEY_LENGTH
from streamlr.core.records.validity import get_valid_mask
from streamlr.store.checkpoint.commit import Commit
from streamlr.store.checkpoint.key_statistics import MAX_KEYS_PER_WRITE, KeyStatistics
from streamlr.store.checkpoint.loader import FORMAT_HEADER, PARTIAL_FIELD, StoredModel
from streamlr.store.checkpoint.replay import filter_by_key
from streamlr.store.checkpoint.saver import Saver
from streamlr.store.schema.keys import MAX_LOG_LENGTH, get_model_name, is_partition
from streamlr.store.schema.requests import Command
from streamlr.store.streams.rejections import Origin, Rejection
from streamlr.worker.slices import FIRST_SLICE_KEYS, learn_in_slices

type RejectedRow = tuple[int, str, str]  # a Rejection's row, field and message


class ModelTransaction:
    """Learns, rejects and removes, and builds the writes that store the result. It does no I/O."""

    max_unsliced_keys = FIRST_SLICE_KEYS

    def __init__(self, model: str, stored: StoredModel, statistics: KeyStatistics) -> None:
        self.model, self._is_partition = get_model_name(model), is_partition(model)
        self.group, self.progress = stored.group, stored.progress
        self.saver, self.statistics = Saver(stored), statistics
        self.events: deque[Event] = deque(maxlen=MAX_LOG_LENGTH)
        self.rejections: deque[Rejection] = deque(maxlen=MAX_LOG_LENGTH)
        self.row_count = 0
        self._has_learned, self._is_partial = False, stored.is_partial
        is_current = self.progress.epoch and not stored.is_outdated  # or else it needs a new `head`
        self._stored_settings = self.group.settings if is_current else None
        self._record_events(stored.unpublished_events)
        statistics.mark_changed(event.key for event in stored.unpublished_events if event.key)

    @property
    def has_work(self) -> bool:
        """Whether it has something to store, even without further input."""
        return (
            self._is_partial or self.saver.has_work(self.group) or self.statistics.pending_count > 0
        )

    @property
    def is_too_large(self) -> bool:
        """Whether `write_part` must reduce what remains before `write` can take it."""
        has_many_keys = self.statistics.pending_count > MAX_KEYS_PER_WRITE
        return has_many_keys or self.saver.has_large_journal_write

    @property
    def is_empty(self) -> bool:
        """Whether the model has no regression, so that any setting may change."""
        return not len(self.group)

    def learn_batch(self, batch: Batch, origin: Origin) -> Iterator[None]:
        """Learn `batch`, which was decoded from `origin`, and record the rows that are rejected.

        It yields after each slice of keys, so that the caller can turn to other models.
        """
        row_count, group = len(batch.y), self.group
        if not row_count:
            return
        if batch.keys and not group.settings.key_field and self.is_empty:
            group.settings = group.settings.changed(key_field=DEFAULT_KEY_FIELD)
        if message := self._check_shape(batch):
            self._count_rows(row_count, excluded=row_count)
            rows = range(row_count if origin.fields else 1)[-MAX_LOG_LENGTH:]
            rejected = [(row, "", message) for row in rows]
        elif batch.keys and len(batch.keys.names) > self.max_unsliced_keys:
            rejected = yield from self._learn_slices(batch)
        else:
            rejected = self._learn_slice(batch)
        if rejected and self._is_partition:  # its model has logged invalid values, as received
            is_valid = get_valid_mask(batch)
            rejected = [each for each in rejected if is_valid[each[0]]]
        if rejected:
            batch = batch._replace(features=batch.features or group.settings.features)
            curve = group.settings.curve
            self.rejections += (Rejection(origin, batch, *each, curve) for each in rejected)

    def delegate_command(self, command: Command) -> bool:
        """Leave `command` to the model's partitions if it has any, and return whether it did."""
        return False

    def reject_entry(self, origin: Origin, row_count: int, message: str) -> None:
        """Count the undecodable entry in `origin` as `row_count` rejected observations."""
        self.rejections.append(Rejection(origin, None, 0, message=message))
        self._count_rows(row_count, excluded=row_count)

    def check_new_key(self, key: str, key_count: int) -> str | None:
        """Return why a model with `key_count` keys cannot add `key`, or None if it can."""
        settings = self.group.settings
        if not key:
            return f"{settings.key_field} is missing"
        if len(key) > MAX_KEY_LENGTH:
            return f"{settings.key_field} is longer than {MAX_KEY_LENGTH} characters"
        if key_count >= (settings.max_keys or DEFAULT_MAX_KEYS):
            return f"the model has {key_count:,} keys already, and max_keys allows no more"
        return None

    def remove_keys(self, keys: list[str]) -> None:
        """Delete `keys`. Their counts stay in the model's totals."""
        if not keys:
            return
        group, totals = self.group, self.progress.totals
        rejected, weightless = group.rejected, group.weightless
        totals.forgotten += int(group.get_main_statistics(group.get_indexes(keys))["learned"].sum())
        for key in keys:
            group.remove(key)
        totals.rejected += rejected - group.rejected
        totals.weightless += weightless - group.weightless
        self.progress.renew_epoch()
        self.statistics.mark_removed(keys)
        self.saver.record_removal(keys)

    def write_part(self, commit: Commit) -> None:
        """Add to `commit` some writes of the next version that take effect only with `write`.

        If that version is never completed, the next worker sees PARTIAL_FIELD and overwrites them.
        """
        commit.add("HSET", commit.keys.checkpoint, PARTIAL_FIELD, 1)
        self._is_partial = True
        if self.saver.has_large_journal_write:
            self.saver.write_journal(commit)
        else:
            self.statistics.write(commit, self.group, self.progress.version + 1, time.time())

    def write(self, commit: Commit, fields: list[Any]) -> None:
        """Add to `commit` the writes of the model's next version, with the checkpoint `fields`."""
        keys, group, progress, now = commit.keys, self.group, self.progress, time.time()
        progress.version += 1
        if self._has_learned:
            progress.learned_at = now
        if self.rejections:
            progress.last_reason = self.rejections[-1].reason
        fields += "read_extra", progress.pushed_extra
        if group.settings is not self._stored_settings:
            self._stored_settings = group.settings
            progress.renew_epoch()
            fields += "head", FORMAT_HEADER, "settings", group.settings.model_dump_json()

        if self.statistics.pending_count:
            self.statistics.write(commit, group, progress.version, now)
        for event in self.events:
            commit.append_to_log(keys.events, "event", event.model_dump_json())
        for rejection in self.rejections:
            commit.append_to_log(keys.rejected, *rejection.to_log_fields())
        self.saver.write(commit, fields)
        if self._is_partial:
            commit.add("HDEL", keys.checkpoint, PARTIAL_FIELD)
            self._is_partial = False
        if progress.input_stream.marker:
            commit.trim_stream(keys.input_stream, progress.input_stream.position)
        commit.state = self.statistics.render_state(self.model, group, progress, now)

    def clear(self) -> None:
        """Begin the next transaction, after a commit."""
        self.events.clear()
        self.rejections.clear()
        self.row_count, self._has_learned = 0, False

    def _learn_slices(self, batch: Batch) -> Generator[None, None, list[RejectedRow]]:
        rejected: list[RejectedRow] = []

        def learn(part: Batch, rows: Indexes) -> None:
            for index, field, message in self._learn_slice(part):
                rejected.append((int(rows[index]), field, message))

        yield from learn_in_slices(batch, learn)
        return sorted(rejected)[-MAX_LOG_LENGTH:]

    def _learn_slice(self, batch: Batch) -> list[RejectedRow]:
        """Learn `batch` without yielding, except for the rows of keys that cannot be added."""
        if batch.keys and (excluded := self._find_excluded_keys(batch.keys)):
            return self._learn_other_keys(batch, excluded)
        return self._learn_rows(batch)

    def _check_shape(self, batch: Batch) -> str | None:
        """Return why no row of `batch` can be learned, or None if its columns match the model."""
        settings = self.group.settings
        if settings.key_field and not batch.keys:
            return f"{settings.key_field} is missing"
        if batch.keys and not settings.key_field:
            return "it has a key, but the model has learned without keys"
        if batch.x.ndim == 2 and not settings.features and self.is_empty:
            return None  # an empty model adopts the features of its first batch
        return find_feature_mismatch(batch, settings)

    def _find_excluded_keys(self, keys: Keys) -> dict[str, str]:
        """Return those of `keys` that get no regression, with the reason. Earlier rows go first."""
        group, (names, codes) = self.group, keys
        if all(map(group.__contains__, names)):
            return {}
        used = dict.fromkeys(names[code] for code in dict.fromkeys(codes.tolist()))
        excluded, key_count = {key: "" for key in names if key not in used}, len(group)
        for key in filterfalse(group.__contains__, used):
            if message := self.check_new_key(key, key_count):
                excluded[key] = message
            else:
                key_count += 1
        return excluded

    def _learn_other_keys(self, batch: Batch, excluded: dict[str, str]) -> list[RejectedRow]:
        """Reject the rows of `batch` whose key is in `excluded`, and learn the others."""
        assert batch.keys
        names, codes = batch.keys.names, np.broadcast_to(batch.keys.codes, len(batch.y))
        is_excluded = np.array([name in excluded for name in names])[codes]
        excluded_rows, other_rows = np.flatnonzero(is_excluded), np.flatnonzero(~is_excluded)
        self._count_rows(len(excluded_rows), excluded=len(excluded_rows))
        last_rows = excluded_rows[-MAX_LOG_LENGTH:].tolist()
        rejected = [(row, "", excluded[names[codes[row]]]) for row in last_rows]
        if others := filter_by_key(batch, lambda key: key not in excluded):
            invalid = self._learn_rows(others)
            rejected += ((int(other_rows[row]), field, "") for row, field, _ in invalid)
        return sorted(rejected)

    def _learn_rows(self, batch: Batch) -> list[RejectedRow]:
        """Pass `batch` to the engine, and return the last rows that it has rejected."""
        group, previously_rejected = self.group, self.group.rejected
        if events := group.learn(batch):
            self._record_events(events)
        self.saver.record_batch(batch)
        if batch.keys:
            self.statistics.mark_updated(batch.keys.names)
        invalid_count = group.rejected - previously_rejected
        self._count_rows(len(batch.y), invalid=invalid_count)
        invalid = group.find_rejections(MAX_LOG_LENGTH) if invalid_count else ()
        return [(row, field, "") for row, field in invalid]

    def _record_events(self, events: list[Event]) -> None:
        self.events += events
        self._count_anomalies(events)
        if self.group.settings.key_field:
            self.progress.totals.events += len(events)
            self.progress.totals.major_events += sum(event.major for event in events)

    def _count_anomalies(self, events: list[Event]) -> None:
        anomalies = [event for event in events if event.kind == "anomaly"]
        self.progress.totals.anomalies += len(anomalies)
        self.progress.totals.major_anomalies += sum(event.major for event in anomalies)

    def _count_rows(self, row_count: int, excluded: int = 0, invalid: int = 0) -> None:
        """Count rows, of which `excluded` reached no regression and the engine found `invalid`."""
        self.row_count += row_count
        self.progress.totals.rejected += excluded
        if excluded + invalid == row_count:
            self.progress.rejected_since += row_count
        else:
            self.progress.rejected_since, self._has_learned = 0, True
