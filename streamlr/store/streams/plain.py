"""Decoding of plain entries. An unparsable value becomes NaN, which the engine rejects."""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import SchemaValidator, core_schema

from streamlr.core.dates import parse_date
from streamlr.core.records.columns import MAX_EXACT_INTEGER, Floats, get_rounding_error
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import NO_LOW, UNIT_WEIGHT, Batch
from streamlr.core.records.times import MIN_UNIX_TIME, to_unix_seconds
from streamlr.store.schema.definition import Source
from streamlr.store.streams.entries import Columns, Entry, Run, get_arrival_times, parse_id_times
from streamlr.store.streams.json_fields import add_json_fields

ENTRY_TIME = b"@time"

_parse_floats = SchemaValidator(  # three times as fast as `float` on 17 digits
    core_schema.list_schema(
        core_schema.with_default_schema(
            core_schema.float_schema(), default=math.nan, on_error="default"
        )
    )
).validate_python


class FieldNames(NamedTuple):
    """The fields of a plain entry that hold each value of an observation."""

    x: tuple[bytes, ...]
    y: bytes
    w: bytes | None
    t: bytes | None
    key: bytes | None
    features: tuple[str, ...] | None
    all_required: bool
    """Whether an entry must have `w` and `t` too."""
    paths: tuple[bytes, ...]
    """The names with a dot, which may be paths into a field that holds JSON."""


@lru_cache
def get_field_names(
    features: tuple[str, ...] | None, key_field: str | None, source: Source | None
) -> FieldNames:
    """Return the field names in `source`, or in the model's input stream if that is None."""
    x = tuple(name.encode() for name in features or [source.x_field if source else "x"])
    key = key_field.encode() if key_field else None
    y = source.y_field.encode() if source else b"y"
    if source:
        w, t = (n.encode() if n else None for n in (source.weight_field, source.time_field))
    else:
        w, t = (None if name in (*x, key) else name for name in (b"w", b"t"))
    paths = tuple({name for name in (*x, y, w, t, key) if name and b"." in name})
    return FieldNames(x, y, w, t, key, features, source is not None, paths)


def decode_plain_run(run: Run, fields: FieldNames) -> Iterator[tuple[list[Entry], Batch]]:
    """Decode the entries of `run`, which hold their values under the names in `fields`.

    Yield entries with their observations: all at once, unless x mixes dates and numbers, or only
    some have a time.
    """
    entries, columns = run.entries, run.columns
    if paths := [path for path in fields.paths if path not in (columns or ())]:
        entries, columns = [add_json_fields(entry, paths) for entry in entries], None
    names = [*fields.x, fields.y, fields.w, fields.t, fields.key]
    return _decode_columns(entries, columns or _gather_columns(entries, names), fields)


def _decode_columns(
    entries: list[Entry], columns: Columns, fields: FieldNames
) -> Iterator[tuple[list[Entry], Batch]]:
    names = (*fields.x, fields.y)
    numbers: list[float] = []
    for name in names:
        numbers += _parse_column(entries, columns, name)
    values = _to_array(numbers, (len(names), len(entries)))
    x, x_is_time = values[:-1].T if fields.features else values[0], fields.x == (ENTRY_TIME,)
    low = NO_LOW
    if not math.hypot(*numbers) < MAX_EXACT_INTEGER:  # some value is large, or is not a number
        low = _get_rounding_errors(values, columns, names)
        is_date = _fill_in_dates(x, () if fields.features else columns.get(fields.x[0], ()))
        if np.diff(is_date).any():
            yield from _decode_by_kind(entries, columns, fields, is_date)
            return
        x_is_time |= bool(is_date[0])
    time_cells = columns.get(fields.t, ()) if fields.t else ()
    time_count = len(time_cells) - time_cells.count(None)
    if not (fields.all_required or x_is_time) and 0 < time_count < len(entries):
        has_time = np.array([cell is not None for cell in time_cells])
        yield from _decode_by_kind(entries, columns, fields, has_time)
        return

    def parse_optional(name: bytes, default: Floats) -> Floats:
        column = _to_array(_parse_column(entries, columns, name), len(entries))
        if name == fields.t:
            _fill_in_dates(column, columns.get(name, ()))
        if fields.all_required or None not in columns[name]:
            return column
        return np.where([cell is None for cell in columns[name]], default, column)

    w, t = UNIT_WEIGHT, x if x_is_time else get_arrival_times(entries)
    if fields.w and (fields.all_required or fields.w in columns):
        w = parse_optional(fields.w, w)
    has_times = bool(fields.t and (fields.all_required or time_count))
    if fields.t and has_times:
        t = to_unix_seconds(parse_optional(fields.t, t))
        if fields.x == (fields.t,) and (t >= MIN_UNIX_TIME).any():
            x_is_time, values[0] = True, t
    keys = _factorize_keys(columns.get(fields.key, [b""])) if fields.key else None
    yield entries, Batch(
        x, values[-1], w, t, x_is_time, fields.features, low=low, keys=keys,
        has_arrival_times=not (has_times or x_is_time),
    )  # fmt: skip


def _decode_by_kind(
    entries: list[Entry], columns: Columns, fields: FieldNames, kinds: NDArray[np.bool_]
) -> Iterator[tuple[list[Entry], Batch]]:
    """Decode each run of `entries` that have the same value in `kinds`."""
    changes = np.flatnonzero(np.diff(kinds)) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(entries)]):
        part = {name: cells[start:stop] for name, cells in columns.items()}
        yield from _decode_columns(entries[start:stop], part, fields)


def _fill_in_dates(values: Floats, cells: Sequence[bytes | None]) -> NDArray[np.bool_]:
    """Replace each NaN in `values` whose cell is a date by its Unix time. Return where."""
    is_date = np.zeros(len(values), bool)
    for row in np.flatnonzero(np.isnan(values)).tolist() if cells else ():
        if (seconds := parse_date((cells[row] or b"").decode(errors="replace"))) is not None:
            values[row], is_date[row] = seconds, True
    return is_date


def get_field_values(entry: Entry, name: bytes) -> list[bytes]:
    """Return each value that `entry` has for the field `name`."""
    names, values = entry[1][::2], entry[1][1::2]
    return [value for field, value in zip(names, values, strict=True) if field == name]


def _gather_columns(entries: list[Entry], names: list[bytes | None]) -> Columns:
    """Return the columns `names`. A cell is None if absent, and empty if given twice."""
    rows = []
    for entry in entries:
        items = iter(entry[1])
        rows.append(row := dict(zip(items, items, strict=True)))
        if 2 * len(row) < len(entry[1]):
            row |= {name: b"" for name in names if name and len(get_field_values(entry, name)) > 1}
    columns = {name: [row.get(name) for row in rows] for name in names if name}
    return {name: cells for name, cells in columns.items() if cells.count(None) < len(cells)}


def _parse_column(entries: list[Entry], columns: Columns, name: bytes) -> list[float]:
    if name == ENTRY_TIME:
        return parse_id_times(entries).tolist()  # type: ignore[no-any-return]
    return _parse_floats(columns[name]) if name in columns else [math.nan] * len(entries)


def _to_array(numbers: list[float], shape: int | tuple[int, int]) -> Floats:
    """Convert `numbers` to an array of `shape`, twice as fast as `np.array`."""
    array = np.empty(shape)
    struct.pack_into(f"{len(numbers)}d", array.data, 0, *numbers)
    return array


def _factorize_keys(cells: Sequence[bytes | None]) -> Keys:
    indexes = dict(zip(dict.fromkeys(cells), count()))
    names = [cell.decode("utf-8", "backslashreplace") if cell else "" for cell in indexes]
    return Keys(names, np.fromiter(map(indexes.__getitem__, cells), np.int64, len(cells)))


def _get_rounding_errors(values: Floats, columns: Columns, names: Sequence[bytes]) -> Floats:
    """Return what rounding to `values` removed from the integers in `columns`."""
    is_large = np.abs(values) >= MAX_EXACT_INTEGER
    if not is_large.any():
        return NO_LOW
    low = np.zeros(values.shape[::-1])
    for index, name in enumerate(names):
        if cells := columns.get(name):
            rows = np.flatnonzero(is_large[index]).tolist()
            low[rows, index] = [get_rounding_error(cells[row]) for row in rows]
    return low
