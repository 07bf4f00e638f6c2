"""The buffers of regressions with common settings, by key and by index."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streamlr.core.records.settings import Settings
from streamlr.engine.buffer import RegressionBuffer, pack_settings
from streamlr.engine.kernel import mutation
from streamlr.errors import ConflictError
lazy from streamlr.engine.widening import widen_buffer

type Ints = NDArray[np.int64]


class BufferRegistry:
    """Holds a buffer for each key, and applies each change of settings to all of them."""

    def __init__(self, settings: Settings) -> None:
        self._indexes: dict[str, int] = {}
        self._keys: list[str] = []
        self._buffers: list[RegressionBuffer] = []
        self._free_indexes: list[int] = []
        self._pending_indexes: set[int] = set()
        """Of the regressions that may have held observations that a query must learn first."""
        self._addresses = np.zeros(1, np.int64)
        self.rejected = self.weightless = 0
        """The totals over all regressions."""
        self._store_settings(settings)
        self._empty = RegressionBuffer.create_empty(settings.term_count, self._packed_settings)
        """Shared by all regressions without data. It has no capacity, so it never changes."""

    def _store_settings(self, settings: Settings) -> None:
        self._settings, self._packed_settings = settings, pack_settings(settings)
        self._settings_dict = settings.model_dump()
        self.has_plain_forecast = settings.curve == "linear" and settings.default_fit == "forecast"
        """Whether `predict_point` gives the model's default prediction."""
        self.takes_pairs = not (settings.timed or settings.features)
        """Whether one x and a y make an observation."""
        self._cache_key: str | None = None
        """The key whose statistics `predict_point` has cached."""
        self.needs_times, self.x_names = settings.timed, settings.features or (settings.x_name,)

    @property
    def settings(self) -> Settings:
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        if not settings.learns_like(self._settings) and self._has_data():
            raise ConflictError(
                "the intercept, features and curve cannot change on a model with data"
            )
        self._store_settings(settings)
        if not self._has_current_settings(self._empty):
            self._empty = RegressionBuffer.create_empty(settings.term_count, self._packed_settings)
            for index in self._indexes.values():
                self._set_buffer(index, self._apply_settings(self._buffers[index]))

    def add_feature(self, name: str) -> None:
        """Add the feature `name` to each regression, as if it had been 0 so far."""
        features = [*(feature or "x" for feature in self.x_names), name]
        self._store_settings(self._settings.changed(features=features, x_name=None))
        self._empty = RegressionBuffer.create_empty(len(features), self._packed_settings)
        for index in self._indexes.values():
            self._set_buffer(index, widen_buffer(self._buffers[index]))

    def _has_current_settings(self, buffer: RegressionBuffer) -> bool:
        is_equal = bytes(buffer.header.settings) == bytes(self._packed_settings)
        return is_equal and buffer.size.p == self._settings.term_count

    def _apply_settings(self, buffer: RegressionBuffer) -> RegressionBuffer:
        if buffer.header.n:
            return mutation.apply_settings(buffer, self._packed_settings)
        replacement = RegressionBuffer.create_empty(
            self._settings.term_count, self._packed_settings
        )
        replacement.header.rejected = buffer.header.rejected
        replacement.header.weightless = buffer.header.weightless
        if buffer.size.p == replacement.size.p:
            replacement.copy_baseline(buffer)
        return replacement

    def _has_data(self) -> bool:
        return any(self._buffers[index].header.n for index in self._indexes.values())

    def _has_dates(self) -> bool:
        """Return whether x is a time, so that a plain number is a Unix time."""
        index = next(iter(self._indexes.values()), None)
        return index is not None and bool(self._buffers[index].header.x_is_time)

    def __len__(self) -> int:
        return len(self._indexes)

    def __iter__(self) -> Iterator[str]:
        return iter(self._indexes)

    def __contains__(self, key: object) -> bool:
        return key in self._indexes

    def get_buffer(self, key: str) -> RegressionBuffer:
        """Return the buffer of `key`, or an empty one for an unknown key."""
        return self._buffers[self._indexes[key]] if key in self._indexes else self._empty

    def get_indexes(self, keys: Sequence[str]) -> Ints:
        """Return the index of each of `keys`, valid until its removal. Unknown keys are added."""
        indexes = self._indexes
        return np.array([indexes[k] if k in indexes else self._add_key(k) for k in keys], np.int64)

    def _add_key(self, key: str) -> int:
        if not self._free_indexes:
            self._free_indexes.append(len(self._keys))
            self._keys.append(key)
            self._buffers.append(self._empty)
            if len(self._keys) > len(self._addresses):
                self._addresses = np.resize(self._addresses, 2 * len(self._keys))
        index = self._indexes[key] = self._free_indexes.pop()
        self._keys[index] = key
        self._set_buffer(index, self._empty)
        return index

    def _set_buffer(self, index: int, buffer: RegressionBuffer) -> None:
        self._buffers[index], self._addresses[index] = buffer, buffer.address

    def remove(self, key: str) -> None:
        """Delete the regression of `key`."""
        self._add_to_totals(self.get_buffer(key), -1)
        index = self._indexes.pop(key)
        self._set_buffer(index, self._empty)
        self._free_indexes.append(index)
        self._pending_indexes.discard(index)

    def _add_to_totals(self, buffer: RegressionBuffer, sign: int) -> None:
        header = buffer.header
        self.rejected += sign * header.rejected
        self.weightless += sign * header.weightless
