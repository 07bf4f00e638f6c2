"""Converts the arguments of `learn` and `push` to a Batch."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from math import hypot
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np

from streamlr.core.dates import timestamp
from streamlr.core.records.columns import (
    MAX_EXACT_INTEGER,
    Column,
    Features,
    Floats,
    get_column_name,
    is_float_vector,
    is_scalar,
    materialize_table,
    read_column,
    read_x,
)
from streamlr.core.records.keys import factorize_keys
from streamlr.core.records.observations import NO_LOW, NO_TIMES, UNIT_WEIGHT, Batch
from streamlr.core.records.settings import MAX_FEATURES
from streamlr.core.records.times import MAX_UNIX_TIME, to_unix_seconds
from streamlr.core.records.validity import is_value, is_weight
from streamlr.errors import InputError

_NUMBER_TYPES = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})
_MAX_EXACT = float(MAX_EXACT_INTEGER)  # comparing a float with a large int is slow


class SingleObservation:
    """A reusable Batch of one observation, since allocating arrays costs more than learning it."""

    def __init__(self) -> None:
        values = np.zeros(3 + MAX_FEATURES)
        self.values, self.x = values[None], values[3:]
        self.y_w_t_x = values.data.cast("B").cast("d")
        """The same memory as `values`, in which assignment is faster."""
        x, (y, w, t) = values[None, 3:], values[:3, None]
        self.untimed, self._timed = Batch(x, y, w), Batch(x, y, w, t)
        self._names: Sequence[str | None] = ()

    def fill(self, x: Any, y: Any, w: Any, t: Any, names: Sequence[str | None]) -> Batch | None:
        """Return the Batch if all values are plain numbers, with an x for each of `names`.

        Its x has MAX_FEATURES columns, of which the kernel reads only the model's.
        """
        if not (type(y) in _NUMBER_TYPES and abs(y) < _MAX_EXACT and self.fill_x(x, names)):
            return None
        if w is not None and not (type(w) in _NUMBER_TYPES and abs(w) < _MAX_EXACT):
            return None
        if t is not None and not (type(t) in _NUMBER_TYPES and abs(t) < MAX_UNIX_TIME):
            return None
        out = self.y_w_t_x
        out[0], out[1], out[2] = y, 1.0 if w is None else w, t or 0.0
        return self.untimed if t is None else self._timed

    def fill_x(self, x: Any, names: Sequence[str | None]) -> bool:
        """Fill `self.x`, and return True, if `x` has a plain number for each of `names`."""
        if len(names) == 1:
            if type(x) is dict and len(x) == 1:
                x = x.get(names[0])
            if not (type(x) in _NUMBER_TYPES and abs(x) < _MAX_EXACT):
                return False
            self.y_w_t_x[3] = x
            return True
        if type(x) is not dict or len(x) != len(names):
            return False
        if names is not self._names:
            self._names, self._get_values = names, itemgetter(*names)
            self._pack_values = partial(Struct(f"{len(names)}d").pack_into, self.x.data, 0)
        try:
            values = self._get_values(x)
            if not (_NUMBER_TYPES.issuperset(map(type, values)) and hypot(*values) < _MAX_EXACT):
                return False
        except KeyError, OverflowError:
            return False
        self._pack_values(*values)
        return True


def to_batch(
    x: Any, y: Any, w: Any = None, t: Any = None, key: Any = None, *, allow_text: bool = False
) -> Batch:
    """Convert numbers, dates, sequences, arrays, Series, or a table as `x`, to a Batch.

    A value that is not a number becomes NaN. A column with only text raises InputError, unless
    `allow_text`.

    >>> to_batch({"load": [1, 2], "heat": [20, 21]}, [5, 7]).features
    ('load', 'heat')
    """
    if hasattr(x, "iloc") and x.ndim == 1 and is_scalar(y) and x.index.dtype.kind == "O":
        x = dict(x.items())  # one row of a DataFrame
    if _is_exact_number(y) and (single := _convert_single(x, y, w, t, key)):
        return single
    if w is t is key is None and is_float_vector(x) and is_float_vector(y) and len(x) == len(y):
        return Batch(x, y)
    x, y, w, t, key = _align_indexes({"x": x, "y": y, "w": w, "t": t, "key": key})
    xs, ys = read_x(x, allow_text), read_column(y, "y", allow_text)
    ws = None if w is None else read_column(w, "w", allow_text).values
    ts = None if t is None else read_column(t, "t", allow_text).values
    _check_length(xs.values, "y", ys.values)
    for name, argument, values in ("w", w, ws), ("t", t, ts):
        if not is_scalar(argument):
            _check_length(xs.values, name, values)
    if ts is None and xs.times is None:
        ts = _get_index_times(x, y)
    return attach_keys(build_batch(xs, ys, ws, ts, get_column_name(y)), key)


def attach_keys(observations: Batch, key: Any) -> Batch:
    """Return `observations` with `key`, which is one key, a column of keys, or None."""
    if key is None:
        return observations
    keys = factorize_keys(key)
    if not is_scalar(key):
        _check_length(observations.x, "key", keys.codes)
    return observations._replace(keys=keys)


def _check_length(x: Floats, name: str, values: Any) -> None:
    if len(values) != len(x):
        raise InputError(f"x has {len(x):,} values but {name} has {len(values):,}")


def build_batch(
    x: Features, y: Column, w: Floats | None, t: Floats | None, y_name: str | None
) -> Batch:
    """Combine parsed columns. Dates in `x` are also the times, unless `t` is given."""
    is_single_x = x.values.ndim == 1
    low = NO_LOW
    if x.low is not None or y.low is not None:
        x_low = np.zeros(x.values.shape) if x.low is None else x.low
        low = np.column_stack([x_low, np.zeros(len(y.values)) if y.low is None else y.low])
    if t is None:
        t = NO_TIMES if x.times is None else x.times
    batch = Batch(
        x.values,
        y.values,
        UNIT_WEIGHT if w is None else w,
        to_unix_seconds(t),
        features=None if is_single_x else x.names,
        x_name=x.names[0] if is_single_x and x.names else None,
        y_name=y_name,
        low=low,
    )
    if is_single_x and x.times is not None:
        # A rejected date is no evidence that x is a time.
        is_valid = is_value(x.values) & is_value(y.values) & is_weight(batch.w)
        return batch._replace(x_is_time=bool(is_valid.any()))
    return batch


def _is_exact_number(value: Any) -> bool:
    """Return whether `value` is a number that converts to a float exactly."""
    return isinstance(value, float) or (type(value) is int and abs(value) < MAX_EXACT_INTEGER)


def _is_exact_row(x: Any) -> bool:
    """Return whether `x` is a dict of several features, each an exact number."""
    return (
        type(x) is dict
        and 1 < len(x) <= MAX_FEATURES
        and all(type(name) is str and _is_exact_number(value) for name, value in x.items())
    )


def _convert_single(x: Any, y: float, w: Any, t: Any, key: Any) -> Batch | None:
    """Convert one observation of plain values, the most common call. Else return None."""
    x_is_time = type(x) is datetime and w is None and bool(is_value(y))
    if x_is_time:
        x = timestamp(x)
    if t is None and x_is_time:
        t = x
    elif type(t) is datetime:
        t = timestamp(t)
    if _is_exact_number(x):
        xs, features = np.array([x], float), None
    elif _is_exact_row(x):
        xs, features = np.array([[*x.values()]], float), tuple(x)
    else:
        return None
    if not (w is None or _is_exact_number(w)) or not (key is None or type(key) is str):
        return None
    if not (t is None or (_is_exact_number(t) and t < MAX_UNIX_TIME)):
        return None
    return Batch(
        xs,
        np.array([y], float),
        UNIT_WEIGHT if w is None else np.array([w], float),
        NO_TIMES if t is None else np.array([t], float),
        x_is_time,
        features,
        keys=None if key is None else factorize_keys(key),
    )


def _get_index_times(*arguments: Any) -> Floats | None:
    """Return the times in the first of `arguments` that has a pandas DatetimeIndex, if any."""
    for values in arguments:
        if hasattr(values, "iloc") and values.index.dtype.kind == "M":
            return read_column(values.index, "the index").values
    return None


def _align_indexes(arguments: dict[str, Any]) -> list[Any]:
    """Reindex every pandas object in `arguments` to the first one's index.

    Lazy and Arrow objects are materialized.
    """
    index, first_name = None, ""

    def align(name: str, values: Any) -> Any:
        nonlocal index, first_name
        if isinstance(values, Mapping):
            return {feature: align(str(feature), part) for feature, part in values.items()}
        if not hasattr(values, "iloc"):
            return materialize_table(values)
        if index is None:
            index, first_name = values.index, name
        if values.index.equals(index):
            return values
        is_unique = index.is_unique and values.index.is_unique
        if is_unique and len(index) == len(values) and index.isin(values.index).all():
            return values.reindex(index)
        raise InputError(
            f"the indexes of {first_name} and {name} differ: keep the rows that both have with "
            '.align(..., join="inner"), or pair them by position with .to_numpy()'
        )

    return [align(name, values) for name, values in arguments.items()]
