"""Single observations, collected into batches and kept until they are delivered."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from itertools import chain, pairwise
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from streamlr.client.sender import IncompleteError, MismatchError, Sender
from streamlr.core.records.columns import MAX_NAME_LENGTH, Floats, is_scalar, read_scalar
from streamlr.core.records.conversion import to_batch
from streamlr.core.records.keys import format_key
from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import MAX_FEATURES
from streamlr.core.records.times import to_unix_seconds
from streamlr.errors import InputError, StreamlrError
from streamlr.store.models.catalog import check_name
from streamlr.store.streams.append import Append
from streamlr.store.streams.packed import MAX_PACKED_ROWS, split_batch
from streamlr.transport.operation import RedisOperation, run_computation

# x, y, w, t and key share one list, so that one atomic `extend` adds a row without a lock.
VALUES_PER_ROW = 5
NUMBER_TYPES = frozenset({float, int, np.float64, np.int64})  # an x of these needs no copy
_DATE_TYPES = date, np.datetime64, str  # an x of these may be a date


class ProducerBuffer:
    """The state of a producer. Any thread may extend `values`, but only one at a time may send."""

    def __init__(self, sender: Sender, model: str, size: int, interval: float) -> None:
        check_name(model)
        are_numbers = isinstance(size, Real) and isinstance(interval, Real)
        if not (are_numbers and 1 <= size <= MAX_PACKED_ROWS and interval > 0):
            expected = f"size must be 1 to {MAX_PACKED_ROWS:,} and interval above 0"
            raise InputError(f"{expected}, not {size!r} and {interval!r}")
        self._sender, self.model, self._size, self.interval = sender, model, size, interval
        self.is_closed = False
        self.clear()

    def clear(self) -> None:
        self.values: list[Any] = []
        self.capacity = 0
        """The length of `values` at which `add` must flush first. At 0, it always does."""
        self._appends: deque[Append] = deque()
        self._mismatch: MismatchError | None = None

    def check_open(self) -> None:
        if self.is_closed:
            raise InputError("the producer is closed")

    def close(self) -> None:
        self.is_closed, self.capacity = True, 0

    @property
    def unsent(self) -> list[Batch]:
        converted = [append.batch for append in self._appends if not append.is_stored]
        return converted + _convert_values(self.values[:])

    def flush(self) -> RedisOperation[None]:
        """Send all that has been added, and raise a mismatch that has not been reported yet."""
        yield from self.send()
        mismatch, self._mismatch = self._mismatch, None
        self.capacity = 0 if self.is_closed else self._size * VALUES_PER_ROW
        if mismatch:
            raise mismatch

    def send(self) -> RedisOperation[None]:
        """Send all that has been added. After an error or a cancellation, the next call resumes."""
        if values := self.values[:]:
            batches = yield from run_computation(_convert_values, values)
            self._appends += (Append(part) for batch in batches for _, part in split_batch(batch))
            del self.values[: len(values)]
        try:
            while self._appends:
                mismatches: list[MismatchError] = []  # one such row must not block the others
                yield from self._sender.deliver(self.model, [self._appends[0]], mismatches)
                self._appends.popleft()
                # A row that only lacks a value is bad data, which the worker counts as rejected.
                if mismatches and not isinstance(mismatches[-1], IncompleteError):
                    self._mismatch, self.capacity = mismatches[-1], 0
        except StreamlrError as error:
            self.capacity = 0
            error.unsent = sum(len(batch.y) for batch in self.unsent)
            raise


def copy_x(x: Any) -> Any:
    """Return the `x` of one observation as a scalar, or as a new dict or tuple."""
    if hasattr(x, "items"):  # a dict, or a row of a DataFrame
        x = {str(name): value for name, value in x.items()}
        if invalid := [name for name in x if not 1 <= len(name) <= MAX_NAME_LENGTH]:
            raise InputError(
                f"a feature's name has 1 to {MAX_NAME_LENGTH} characters: {invalid[0][:40]!r}"
            )
    elif is_scalar(x):
        return x
    else:
        x = tuple(x)
    if not 1 <= len(x) <= MAX_FEATURES:
        raise InputError(f"x must have 1 to {MAX_FEATURES} values, not {len(x):,}")
    return x


def _convert_values(values: list[Any]) -> list[Batch]:
    columns = [values[i::VALUES_PER_ROW] for i in range(VALUES_PER_ROW)]
    bounds = [*_find_run_starts(columns[0], *columns[-2:]), len(columns[0])]
    return [_convert_run(*(column[a:b] for column in columns)) for a, b in pairwise(bounds)]


def _find_run_starts(xs: list[Any], ts: list[Any], keys: list[Any]) -> Iterator[int]:
    """Yield the start of each run of rows with one shape, so that a bad row affects no others."""
    x_types, *optional_types = (set(map(type, column)) for column in (xs, ts, keys))
    is_date = {x_type: issubclass(x_type, _DATE_TYPES) for x_type in x_types}
    has_uniform_x = x_types.isdisjoint({dict, tuple}) and len(set(is_date.values())) == 1
    if has_uniform_x and all(NoneType not in each or len(each) == 1 for each in optional_types):
        yield 0
        return
    previous_shape: tuple[Any, ...] | None = None
    for index, (x, t, key) in enumerate(zip(xs, ts, keys, strict=True)):
        columns = x.keys() if type(x) is dict else len(x) if type(x) is tuple else None
        if (shape := (columns, is_date[type(x)], t is None, key is None)) != previous_shape:
            previous_shape = shape
            yield index


def _convert_run(xs: list[Any], ys: list[Any], ws: list[Any], ts: list[Any], keys: Any) -> Batch:
    x: Any
    if isinstance(xs[0], Mapping):
        x = {name: _to_array([row[name] for row in xs]) for name in xs[0]}
    elif isinstance(xs[0], tuple):
        x = _to_array(list(chain.from_iterable(xs))).reshape(len(xs), -1)
    else:
        x = _to_array(xs)
    keys = None if keys[0] is None else [k if type(k) is str else format_key(k) for k in keys]
    batch = to_batch(x, _to_array(ys), key=keys, allow_text=True)
    t = to_unix_seconds(_convert_optional(ts, batch.t))
    return batch._replace(w=_convert_optional(ws, batch.w), t=t)


def _to_array(values: list[Any]) -> Any:
    """Return an array with one cell for each of `values`, so that a bad one affects no other."""
    types = set(map(type, values))
    if types <= {float, np.float64}:
        return np.array(values, float)
    if types <= {int, np.int64}:
        with suppress(OverflowError):
            return np.array(values, np.int64)
    return np.fromiter(values, object)


def _convert_optional(values: list[Any], if_all_none: Floats) -> Floats:
    """Convert weights or times, of which only a weight may be None among other `values`."""
    types = set(map(type, values))
    if types == {NoneType}:
        return if_all_none
    if types <= {float, np.float64}:
        return np.array(values, float)
    return np.array([1.0 if value is None else read_scalar(value)[0] for value in values])
