"""Converts a user's containers of numbers or dates to numpy arrays."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl
lazy import pyarrow as pa

from streamlr.core.dates import parse_date, timestamp
from streamlr.core.records.settings import MAX_FEATURES
from streamlr.errors import InputError

type Floats = NDArray[np.float64]
type Indexes = NDArray[np.integer[Any]]

MAX_EXACT_INTEGER = 2**53  # a float64 represents every integer up to this exactly
MAX_NAME_LENGTH = 256
NULL_MARKERS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})  # in lower case
_FLOAT = np.dtype(np.float64)
_SCALAR_TYPES = float, int, str, bytes, type(None)
_PLAIN_TYPES = frozenset({*_SCALAR_TYPES, list, tuple, np.ndarray})


class Column(NamedTuple):
    """Numbers, or dates as Unix seconds, with NaN for any other value."""

    values: Floats
    is_time: bool = False
    low: Floats | None = None
    """The rounding errors of integers beyond 2⁵³, if there are any."""


class Features(NamedTuple):
    """One x, with `values` of shape (n,), or several, of shape (n, p)."""

    values: Floats
    names: tuple[str, ...] | None = None
    times: Floats | None = None
    """The first column that holds dates."""
    low: Floats | None = None

    @classmethod
    def of(cls, columns: list[Column], names: tuple[str, ...] | None) -> Features:
        times = next((column.values for column in columns if column.is_time), None)
        if len(columns) == 1:
            return cls(columns[0].values, names, times, columns[0].low)
        # Column-major order avoids a transposition.
        values = np.array([column.values for column in columns]).T
        if all(column.low is None for column in columns):
            return cls(values, names, times)
        lows = [np.zeros(len(values)) if c.low is None else c.low for c in columns]
        return cls(values, names, times, np.column_stack(lows))


def materialize_table(values: Any) -> Any:
    """Return a lazy or Arrow table, column or scalar as an eager one. Others pass unchanged."""
    cls = type(values)
    if cls in _PLAIN_TYPES:
        return values
    if hasattr(cls, "as_py"):
        return values.as_py()
    if hasattr(cls, "collect"):
        return values.collect()
    is_arrow = hasattr(cls, "__arrow_c_stream__") or hasattr(cls, "__arrow_c_array__")
    if not is_arrow or cls.__module__.startswith("polars") or hasattr(cls, "iloc"):
        return values
    series = pl.Series(_cast_to_utc(values) if cls.__module__.startswith("pyarrow") else values)
    return series.struct.unnest() if series.dtype == pl.Struct else series


def _cast_to_utc(values: Any) -> Any:
    """Relabel the timestamps in a pyarrow object, since polars rejects zones such as +05:30."""

    def convert_type(dtype: Any) -> Any:
        return pa.timestamp(dtype.unit, "UTC") if getattr(dtype, "tz", None) else dtype

    if not hasattr(values, "schema"):
        return values.cast(convert_type(values.type))
    return values.cast(pa.schema([(f.name, convert_type(f.type)) for f in values.schema]))


def read_x(x: Any, allow_text: bool = False) -> Features:
    """Read `x`: one column, a DataFrame, a dict of columns or scalars, a list of dicts, or rows."""
    if (named := _get_named_columns(x)) is not None:
        return _read_named_columns(named, allow_text)
    array = _to_array(x, "x")
    if array.ndim != 2 or array.shape[1] == 1:
        column = read_column(x if hasattr(x, "dtype") else array, "x", allow_text)
        return Features.of([column], (name,) if (name := get_column_name(x)) else None)
    _check_width(array.shape[1])
    if type(array) is np.ndarray and array.dtype == np.float64 and array.flags.forc:
        return Features(np.require(array, requirements="A"))
    array = np.asarray(array) if isinstance(array, np.matrix) else array
    return Features.of([read_column(values, "x", allow_text) for values in array.T], None)


def _get_named_columns(x: Any) -> list[tuple[Any, Any]] | None:
    """Return each feature's name and values, or None if `x` has no names."""
    if isinstance(x, Mapping):
        return list(x.items())
    if isinstance(x, list | tuple) and x and isinstance(x[0], Mapping):
        rows = [row if isinstance(row, Mapping) else {} for row in x]
        names = dict.fromkeys(name for row in rows for name in row)
        _check_width(len(names))
        return [(name, [row.get(name) for row in rows]) for name in names]
    if isinstance(x, np.ndarray):
        return [(name, x[name]) for name in x.dtype.names] if x.dtype.names else None
    if hasattr(type(x), "columns"):
        return list(x.items()) if hasattr(x, "iloc") else [(name, x[name]) for name in x.columns]
    return None


def _read_named_columns(named: list[tuple[Any, Any]], allow_text: bool) -> Features:
    _check_width(len(named))
    names = tuple(str(name) for name, _ in named)
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"x has more than one column named {duplicates[0]!r}")
    columns = [read_column(values, str(name), allow_text) for name, values in named]
    size = max(len(column.values) for column in columns)
    for i, (name, values) in enumerate(named):
        if len(columns[i].values) == size:
            continue
        if not is_scalar(values):
            length = len(columns[i].values)
            raise InputError(f"x has {size:,} values but its column {name!r} has {length:,}")
        columns[i] = read_column([values] * size, str(name), allow_text)
    return Features.of(columns, names)


def _check_width(width: int) -> None:
    if not 1 <= width <= MAX_FEATURES:
        raise InputError(f"x must have 1 to {MAX_FEATURES} columns, not {width:,}")


def get_column_name(values: Any) -> str | None:
    """Return the name of a Series, or of a DataFrame's only column."""
    if hasattr(type(values), "columns"):
        name = next(iter(values.columns), None)
    else:
        name = getattr(values, "name", None)
    return name[:MAX_NAME_LENGTH] or None if isinstance(name, str) else None


def is_scalar(values: Any) -> bool:
    """Return whether `values` is a single value, as opposed to a column."""
    return isinstance(values, _SCALAR_TYPES) or not np.iterable(values)


def is_float_vector(values: Any) -> bool:
    """Return whether `values` is a contiguous float64 vector, which needs no conversion."""
    if type(values) is not np.ndarray or values.ndim != 1 or values.dtype != _FLOAT:
        return False
    flags = values.flags
    return flags.c_contiguous and flags.aligned


def read_column(values: Any, name: str, allow_text: bool = False) -> Column:
    """Read a scalar, a sequence, an array or a Series. Error messages call it `name`.

    Unless `allow_text`, a column that has text but no number or date raises InputError.
    """
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "fiuM":
        return _convert_array(values)
    array = _to_array(values, name)
    if array.ndim > 2 or array.size != len(array):
        raise InputError(f"{name} must be one column of numbers, not of shape {array.shape}")
    cells = np.asarray(array).ravel()
    column = _convert_array(cells)
    if cells.dtype.kind in "OSTU" and len(cells) > 1 and not allow_text:
        _check_not_text(cells, column.values, name)
    if (missing := getattr(array, "mask", None)) is not None:
        return column._replace(values=np.where(np.ravel(missing), np.nan, column.values))
    return column


def _check_not_text(cells: NDArray[Any], values: Floats, name: str) -> None:
    """Raise InputError if no cell gave a value, and one is text other than a null marker."""
    for cell in cells.tolist() if np.isnan(values).all() else ():
        text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
        if isinstance(text, str) and text.strip().lower() not in NULL_MARKERS:
            raise InputError(f"{name} must hold numbers or dates, but has only text: {text[:40]!r}")


def _to_array(values: Any, name: str) -> NDArray[Any]:
    """Return `values` as an array of any dtype, without losing digits or dates."""
    if isinstance(values, np.ndarray):
        return np.atleast_1d(values)
    if isinstance(values, Mapping | set | frozenset):  # it has no defined order of values
        raise InputError(f"{name} must be a sequence of numbers, not a {type(values).__name__}")
    dtype = getattr(values, "dtype", "")
    if isinstance(dtype, np.dtype) and hasattr(values, "to_numpy"):
        return np.array(values.to_numpy(), copy=None, ndmin=1)
    if str(dtype).startswith("period["):
        return np.asarray(values.array.to_timestamp())
    if getattr(dtype, "tz", None):
        # The default is an object for each date.
        return np.asarray(values.to_numpy("datetime64[ns]"))
    is_convertible = hasattr(values, "__array__") and "Int128" not in str(dtype)
    if not (is_convertible or is_scalar(values) or isinstance(values, list | tuple)):
        values = list(values)
    is_list = isinstance(values, list | tuple)
    if is_list and values and isinstance(values[0], str | date):
        return np.fromiter(values, object, len(values))
    try:
        array: NDArray[Any] = np.atleast_1d(values)
    except ValueError:
        raise InputError(f"{name} must be a number or a flat sequence of numbers") from None
    # numpy converts numbers to text if one item is text, and ints to floats if one is null.
    may_be_integers = is_list or "int" in str(dtype).lower()
    rounded = (
        may_be_integers and array.dtype.kind == "f" and (np.abs(array) >= MAX_EXACT_INTEGER).any()
    )
    if rounded or array.dtype.kind == "U":
        return np.array([values] if is_scalar(values) else list(values), object)
    return array


def _convert_array(array: NDArray[Any]) -> Column:
    if is_float_vector(array):
        return Column(array)
    if array.dtype.kind in "fb":
        return Column(np.require(array, np.float64, ["C", "A"]))
    if array.dtype.kind in "iu":
        values, low = split_integers(array)
        return Column(values, False, low)
    if array.dtype.kind in "Mm":
        second = np.timedelta64(1, "s")
        spans = array - np.datetime64(0, "s") if array.dtype.kind == "M" else array
        # Nanoseconds since 1970 do not fit a float: convert seconds and their fraction apart.
        with np.errstate(invalid="ignore"):
            return Column(spans // second + spans % second / second, array.dtype.kind == "M")
    cells = array.tolist()
    return _convert_dates(cells) or _convert_cells(cells)


def _convert_dates(cells: list[Any]) -> Column | None:
    """Convert `cells` quickly if they are all datetimes or all ISO dates. Else return None."""
    cell_types = set(map(type, cells))
    if cell_types == {datetime}:
        return Column(np.fromiter(map(timestamp, cells), float), True)
    if cell_types == {str} and all(cell[4:5] == "-" for cell in cells):  # 20270131 is a number
        with suppress(ValueError):
            return _convert_dates(list(map(datetime.fromisoformat, cells)))
    return None


def _convert_cells(cells: list[Any]) -> Column:
    """Convert `cells` as dates or as numbers, by majority. The minority become NaN."""
    parsed = [read_scalar(cell) for cell in cells]
    parsed_count = sum(not math.isnan(value) for value, _ in parsed)
    is_time = sum(is_date for _, is_date in parsed) > parsed_count / 2
    values = np.array([value if is_date == is_time else math.nan for value, is_date in parsed])
    low = np.zeros(len(values))
    for i in np.flatnonzero(np.abs(values) >= MAX_EXACT_INTEGER):
        low[i] = get_rounding_error(cells[i])
    return Column(values, is_time, low if low.any() else None)


def read_scalar(value: Any) -> tuple[float, bool]:
    """Return `value` as a float (NaN if it is not a number), and whether it was a date."""
    if type(value) is datetime:
        return timestamp(value), True
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, timedelta | np.timedelta64):
        value = value / np.timedelta64(1, "s")
    with suppress(TypeError, ValueError, OverflowError):
        return float(value), False
    time = parse_date(str(value)) if isinstance(value, str | date) else None
    return (math.nan, False) if time is None else (time, True)


def split_integers(integers: Indexes) -> tuple[Floats, Floats | None]:
    """Return the nearest floats to `integers`, and their rounding errors if there are any.

    >>> split_integers(np.array([2**53 + 1]))[1].tolist()
    [1.0]
    """
    values = integers.astype(np.float64)
    if not len(values) or -MAX_EXACT_INTEGER < values.min() <= values.max() < MAX_EXACT_INTEGER:
        return values, None
    last_bits = integers % 4096  # without them, any 64-bit integer is exact as a float
    low = ((integers - last_bits).astype(np.float64) - values) + last_bits
    return values, low if low.any() else None


def get_rounding_error(value: Any) -> float:
    """Return `value` − `float(value)` for an integer or its text, and 0 for anything else."""
    try:
        return float(int(value) - int(float(value)))
    except TypeError, ValueError, OverflowError:
        return 0.0
