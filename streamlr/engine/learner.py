"""Runs the kernel on a registry's buffers, and does what it cannot: allocate, and build Events."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from streamlr.core.records.columns import Floats
from streamlr.core.records.events import Event
from streamlr.core.records.features import reorder_features
from streamlr.core.records.observations import NO_TIMES, UNIT_WEIGHT, Batch
from streamlr.core.records.validity import is_unix_seconds
from streamlr.engine import ordering
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.events.collection import collect_events
from streamlr.engine.kernel import held, learning, single, validation
from streamlr.engine.registry import BufferRegistry, Ints
from streamlr.errors import InputError

type Statuses = NDArray[np.int8]

NO_SPLITS = np.empty(0, np.int64)
NO_SCORES = np.empty((0, 0))
_NO_STATUSES = np.empty(0, np.int8)


class Learner(BufferRegistry):
    """Learns batches, whose observations may have different keys."""

    _statuses = _NO_STATUSES
    """The kernel's status code for each observation of the last `learn`, if it skipped any."""

    def learn(self, batch: Batch, key: str = "", scores: Floats = NO_SCORES) -> list[Event]:
        """Learn each observation of `batch` under its key, or else `key`. Return the events.

        For a batch of one key, the two rows of `scores` get each error and its standard deviation.
        """
        self._statuses = _NO_STATUSES
        if not len(batch.y):
            return []
        batch, statuses = self.conform_batch(batch), np.zeros(len(batch.y), np.int8)
        indexes = self.get_indexes(batch.keys.names if batch.keys else [key])
        if batch.keys and len(indexes) > 1:
            indexes = indexes[batch.keys.codes]
        if len(indexes) == 1:
            raised = self.run_kernel(
                indexes, NO_SPLITS, to_kernel_batch(batch), statuses, 0, scores
            )
        else:
            raised = self._learn_by_key(indexes, batch, statuses)
        return [event for _, event in raised] if raised else []

    def learn_single(self, key: str, values: Floats, batch: Batch) -> list[Event]:
        """Learn the `batch` of a SingleObservation, a view of its `values`, under a known `key`."""
        buffer = self._buffers[index := self._indexes[key]]
        if buffer.header.x_is_time and self.takes_pairs and not len(batch.t):
            return self.learn(batch._replace(x=batch.x[:, 0]), key)  # which takes x as its time
        progress = single.learn_observation.call(buffer.address, values, len(batch.t))
        if progress == single.FINISHED:
            return []
        statuses = np.zeros(1, np.int8)
        raised = self.run_kernel(np.array([index]), NO_SPLITS, batch, statuses, progress=progress)
        return [event for _, event in raised]

    def _learn_by_key(
        self, indexes: Ints, batch: Batch, statuses: Statuses
    ) -> list[tuple[int, Event]]:
        """Sort `batch` by the regression `indexes`, learn it, and undo the sort in the results."""
        order = np.argsort(indexes.astype(np.min_scalar_type(len(self._keys))), kind="stable")
        indexes, batch = indexes[order], to_kernel_batch(batch.take(order))
        splits = np.flatnonzero(indexes[1:] != indexes[:-1]) + 1
        raised = self.run_kernel(indexes[np.append(0, splits)], splits, batch, statuses)
        if len(self._statuses):
            statuses[order] = statuses.copy()
        return sorted(raised, key=lambda item: order[item[0]])

    def run_kernel(
        self,
        indexes: Ints,
        splits: Ints,
        batch: Batch,
        statuses: Statuses,
        mode: int = 0,
        scores: Floats = NO_SCORES,
        progress: tuple[int, int, int, int] | None = None,
    ) -> list[tuple[int, Event]]:
        """Split `batch` at `splits`, and learn part i in the regression `indexes[i]`.

        `batch` must be as `to_kernel_batch` returns it. A skipped observation gets its status in
        `statuses`. Return each event with the index of the observation that raised it.
        `progress` is the result of a first call of the kernel, if that has been made already.
        """
        raised: list[tuple[int, Event]] = []
        part = done = 0
        mode |= batch.x_is_time | learning.ARRIVAL_TIMES * batch.has_arrival_times
        while True:  # the kernel returns whenever it needs Python, and resumes at `part` and `done`
            part, done, rejected, weightless = progress or learning.learn_observations.call(
                self._addresses, indexes, splits,
                batch.x, batch.y, batch.w, batch.t, batch.low, mode,
                statuses, scores, part, done,
            )  # fmt: skip
            progress = None
            if rejected or weightless:
                self.rejected += rejected
                self.weightless += weightless
                self._statuses = statuses
            if part == len(indexes):
                return raised
            index = int(indexes[part])
            buffer = self._buffers[index]
            header = buffer.header
            if header.alarms:
                raised += ((done - 1, event) for event in self._collect_events(index))
            elif header.held.request == held.NEEDS_DECISION:
                buffer, releases = ordering.resolve_arrival(buffer)
                self._set_buffer(index, buffer)
                self._pending_indexes.add(index)
                raised += ((done - 1, event) for event in self._learn_released(index, releases))
            elif header.held.request == held.NEEDS_CAPACITY:
                header.held.request = 0
                self._set_buffer(index, buffer.copy(held=buffer.size.held + 1))
            else:
                stop = int(splits[part]) if part < len(splits) else len(batch.y)
                self._set_buffer(index, buffer.copy_grown(stop - done, len(batch.low) > 0))

    def _collect_events(self, index: int) -> list[Event]:
        """Return the events of the regression at `index`, unless it is learning a backfill."""
        buffer = self._buffers[index]
        header = buffer.header
        if -math.inf < header.clock.now <= header.clock.monitored_until:
            header.alarms = 0
            return []
        return collect_events(buffer, self._settings, self._keys[index] or None)

    def _learn_released(self, index: int, releases: list[ordering.Release]) -> list[Event]:
        """Learn the observations that `engine.ordering` had held, and has sorted by time."""
        raised = []
        for batch, starts_era in releases:
            mode = learning.RELEASED | learning.NEW_ERA * starts_era
            raised += self.run_kernel(np.array([index]), NO_SPLITS, batch, _NO_STATUSES, mode)
        return [event for _, event in raised]

    def read_buffer(self, key: str) -> RegressionBuffer:
        """Return the buffer of `key` for a query: a copy, if it has pending observations."""
        buffer, index = self.get_buffer(key), self._indexes.get(key, -1)
        if index not in self._pending_indexes:
            return buffer
        if (present := ordering.get_present(buffer)) <= buffer.header.clock.now:
            self._pending_indexes.remove(index)
            return buffer
        self._set_buffer(index, copy := buffer.copy())
        copy.header.clock.monitored_until = present
        self._learn_released(index, ordering.release_rows(copy, present))
        copy = self._buffers[index]
        self._set_buffer(index, buffer)
        return copy

    @contextmanager
    def _read_addresses(self, indexes: Ints) -> Iterator[Ints]:
        """Yield the addresses of the buffers that `read_buffer` gives for `indexes`."""
        addresses = self._addresses[indexes]
        is_pending = np.isin(indexes, list(self._pending_indexes))
        buffers = [self.read_buffer(self._keys[index]) for index in indexes[is_pending]]
        addresses[is_pending] = [buffer.address for buffer in buffers]
        yield addresses

    def conform_batch(self, batch: Batch) -> Batch:
        """Return `batch` with its columns in the model's order. The model adopts missing names."""
        if self.needs_times and not len(batch.t):
            raise InputError("a window or half-life of time needs each observation's time, t")
        if not self._settings.features and batch.x.size > len(batch.y) and not self._has_data():
            features = batch.features or [f"x{j + 1}" for j in range(batch.x.shape[1])]
            self.settings = self._settings.changed(features=features)
        batch = reorder_features(batch, self._settings)
        has_no_times = batch.has_arrival_times or not len(batch.t)
        if has_no_times and batch.x.size == len(batch.y) and self._has_dates():
            x = np.ravel(batch.x)  # any other x is rejected, and must not be blamed on its time
            t = np.where(is_unix_seconds(x), x, batch.t if len(batch.t) else 0.0)
            batch = batch._replace(t=t, has_arrival_times=False)
        if batch.x_name and not self._settings.x_name:
            self.settings = self._settings.changed(x_name=batch.x_name)
        if batch.y_name and not self._settings.y_name:
            self.settings = self._settings.changed(y_name=batch.y_name)
        return batch

    def find_skipped(self) -> Ints:
        """Return the indexes of the rejected and weightless observations of the last `learn`."""
        return np.flatnonzero(self._statuses)

    def find_rejections(self, limit: int) -> list[tuple[int, str]]:
        """Return the index and invalid field of the last `limit` rejections of the last `learn`."""
        fields = *(self._settings.features or ["x"] * self._settings.term_count), "y", "w", "t"
        columns = self._statuses - validation.REJECTED
        return [(i, fields[columns[i]]) for i in np.flatnonzero(columns >= 0)[-limit:].tolist()]


def to_kernel_batch(batch: Batch) -> Batch:
    """Return `batch` with a 2-D x and contiguous y, w and t, since the kernel checks no types."""
    x = np.asarray(batch.x, np.float64).reshape(len(batch.y), -1)
    y = np.ascontiguousarray(batch.y, np.float64)
    w = batch.w if batch.w is UNIT_WEIGHT else np.ascontiguousarray(batch.w, np.float64)
    t = batch.t if batch.t is NO_TIMES else np.ascontiguousarray(batch.t, np.float64)
    return Batch(
        x, y, w, t, batch.x_is_time, low=batch.low, has_arrival_times=batch.has_arrival_times
    )
