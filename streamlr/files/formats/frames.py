"""Read the cells of a polars frame: a Parquet file or a JSON array."""

import os
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from streamlr.errors import InputError
from streamlr.files.cells import Cells, make_line_numbers
from streamlr.files.layout import Layout, get_flag
from streamlr.files.selection import SAMPLE_ROW_COUNT, select_columns

_CHUNK_ROW_COUNT = 1 << 19
_TEXT_TYPES = pl.String, pl.Categorical, pl.Enum, pl.Decimal, pl.Boolean, pl.Time, pl.Null


def read_parquet(path: Path, layout: Layout) -> Iterator[Cells]:
    """Read the Parquet file at `path`, with its zoned times in UTC."""
    # Without this, polars panics at a column whose time zone is an offset such as +05:30.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    table = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
    zoned_times = pl.selectors.datetime(time_zone="*")
    return read_frame(table.with_columns(zoned_times.dt.convert_time_zone("UTC")), layout)


def read_frame(table: pl.LazyFrame, layout: Layout, *, is_stream: bool = False) -> Iterator[Cells]:
    """Read `table` in chunks. Numbers and dates keep their types, and other cells become text."""
    schema = table.collect_schema()
    names, types = schema.names(), schema.dtypes()
    is_typed = [t.is_integer() or t.is_float() or t in (pl.Date, pl.Datetime) for t in types]
    is_readable = [is_typed[i] or dtype in _TEXT_TYPES for i, dtype in enumerate(types)]
    as_text = [
        (pl.nth(i).cast(pl.String).fill_null("") if is_readable[i] else pl.lit("")).alias(name)
        for i, name in enumerate(names)
    ]
    sample = table.head(SAMPLE_ROW_COUNT).with_columns(as_text).collect().rows()
    selection = select_columns(layout, names, sample)
    columns = selection.build_expressions(pl.nth)
    for role, i in selection.columns.items():
        if not is_readable[i]:
            raise InputError(f"{get_flag(role)} cannot use column {names[i]!r} of type {types[i]}")
        if role == "by" or not is_typed[i]:
            columns[role] = columns[role].cast(pl.String)
    total = table.select(pl.len()).collect().item()
    # Slices are collected on demand, so a slow consumer never has the whole file in memory.
    for start in range(0, total, _CHUNK_ROW_COUNT):
        frame = table.slice(start, _CHUNK_ROW_COUNT).select(**columns).collect()
        lines = make_line_numbers(start + 1, len(frame))
        frame = frame.with_columns(lines, error=pl.lit(None, pl.String))
        yield Cells(frame, selection, start + len(frame), None if is_stream else total)
