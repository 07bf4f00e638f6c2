"""A model that `fit` and `plot` train in their own process, without a server."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np

from streamlr.cli.percent import resolve_percent
from streamlr.cli.terminal import warn_if_compiling
from streamlr.core.records.events import Event
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import Batch, concatenate_batches
from streamlr.core.records.settings import Settings
from streamlr.core.records.times import sort_by_time
from streamlr.core.stats.descent import Descent
from streamlr.errors import InputError
lazy from streamlr.engine.group import RegressionGroup
lazy from streamlr.regression import Regression

_MAX_EVENTS_PER_KEY = 1000  # as many as a model in Redis retains
_MAX_DEFERRED_ROWS_PER_KEY = 400  # which take about as much memory as its regression would
_SHARD_SIZE = 1000  # keys


class LocalModel:
    """A regression for each key of a file. A file without keys has the single key "".

    A few rows take far less memory than a regression. So rows with keys are deferred while each key
    has few, and `iter_shards` then needs regressions for only some keys at a time.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._changes = settings
        validated = Settings.of(**settings)
        warn_if_compiling()
        self._group = RegressionGroup(validated)
        self.keys: dict[str, int] = {}
        """The index of each key that `learn` has received, in order of appearance."""
        self._deferred: list[Batch] = []
        self._deferred_codes: list[np.ndarray] = []
        self._deferred_row_count = 0
        self.events = defaultdict[str, deque[Event]](lambda: deque(maxlen=_MAX_EVENTS_PER_KEY))

    @property
    def group(self) -> RegressionGroup:
        """The regressions, once they have learned all deferred rows."""
        if self._deferred:
            self._learn_now(self._pop_deferred())
        return self._group

    def __getitem__(self, key: str) -> Regression:
        return Regression.from_group(self.group, key)

    def check_times(self, batch: Batch) -> None:
        """Raise InputError if the settings need times and `batch` has none."""
        if self._group.needs_times and not len(batch.t):
            raise InputError("a window or half-life of time needs --time COL, or dates as x")

    def learn(self, batch: Batch) -> None:
        self.check_times(batch)
        if batch.percent and not self.keys:
            changes = resolve_percent(self._changes, self._group.get_state(""), batch.percent)
            self._group.settings = Settings.of(**changes)
        batch, keys = sort_by_time(batch), self.keys
        if not batch.keys:
            keys[""] = 0
            self._learn_now(batch)
            return
        indexes = np.array([keys.setdefault(name, len(keys)) for name in batch.keys.names])
        self._deferred.append(batch._replace(keys=None))
        self._deferred_codes.append(indexes.astype(np.int32)[batch.keys.codes])
        self._deferred_row_count += len(batch.y)
        if self._deferred_row_count > _MAX_DEFERRED_ROWS_PER_KEY * len(keys):
            self._learn_now(self._pop_deferred())

    def _learn_now(self, batch: Batch) -> None:
        for event in self._group.learn(batch):
            self.events[event.key or ""].append(event)

    def _pop_deferred(self) -> Batch:
        keys = Keys(list(self.keys), np.concatenate(self._deferred_codes))
        batch = concatenate_batches(self._deferred)._replace(keys=keys)
        self._deferred, self._deferred_codes, self._deferred_row_count = [], [], 0
        return batch

    def iter_shards(self) -> Iterator[list[str]]:
        """Yield all keys, in shards. Each one's regressions are deleted before the next."""
        names = list(self.keys)
        if not self._deferred:
            yield names
            return
        rows = self._pop_deferred()
        assert rows.keys
        shard_indexes, codes = divmod(rows.keys.codes, _SHARD_SIZE)
        ends = np.cumsum(np.bincount(shard_indexes, minlength=len(names) // _SHARD_SIZE + 1))
        selections = np.split(np.argsort(shard_indexes, kind="stable"), ends[:-1])
        shards = map(list, batched(names, _SHARD_SIZE, strict=False))
        for shard, selection in zip(shards, selections, strict=False):
            self._group.get_indexes(shard)  # which adds them
            self._learn_now(rows.take(selection)._replace(keys=Keys(shard, codes[selection])))
            yield shard
            for key in shard:
                self._group.remove(key)

    def descend(self, key: str, epochs: int | None) -> Descent | None:
        """Run `epochs` of batch gradient descent for `key`, or return None without `epochs`."""
        if epochs is None:
            return None
        state = self[key].state
        if state.slope is None and all(slope is None for slope in (state.slopes or {}).values()):
            subject = repr(key) if key else "the data"
            raise InputError(f"{subject} has no line to descend to: {state.undefined}")
        return self[key].descend(state.settings.learning_rate, epochs)
