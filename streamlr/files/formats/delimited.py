"""Split CSV, TSV and whitespace-separated text into cells."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import polars as pl

from streamlr.files.cells import Cells, has_large_values, is_blank, make_line_numbers
from streamlr.files.formats.blocks import Block, require_complete_lines
from streamlr.files.formats.dialect import Dialect, infer_dialect
from streamlr.files.formats.header import TOTAL_PATTERN
from streamlr.files.layout import Layout
from streamlr.files.selection import SAMPLE_ROW_COUNT, Selection, select_columns

_LEADING_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n){0,2000}")
_SAMPLE_CELL_COUNT = 1000

type _ColumnTypes = dict[int, type[pl.DataType]]  # by index, the columns that are not text


def read_delimited(blocks: Iterator[Block], layout: Layout) -> Iterator[Cells]:
    """Split `blocks`, of which the first is not blank. The header is read up to the first row."""
    blocks, text = require_complete_lines(blocks), ""
    for block in blocks:
        if block.text:
            text += block.text
            comments = _LEADING_COMMENTS.match(text)
            max_lines = SAMPLE_ROW_COUNT + (comments[0].count("\n") if comments else 0)
            lines = text.split("\n", max_lines)[:-1]
            dialect, header = infer_dialect(lines, layout, is_stream=block.total is None)
            if header.has_data or len(lines) == max_lines:
                break
    first = block._replace(text=text.split("\n", header.line_count)[-1])
    selection = select_columns(layout, header.names, header.sample)
    splitter = _Splitter(dialect, selection, len(header.names))
    return splitter.iter_cells(_append_empty_block(chain([first], blocks)), header.line_count + 1)


def build_row_expressions(selection: Selection) -> dict[str, pl.Expr]:
    """Return the columns of `Cells`, except `line`, for a table whose columns are named "0", ..."""
    expressions = selection.build_expressions(lambda index: pl.col(str(index)))
    if 0 in selection.columns.values():
        return expressions | {"error": pl.lit(None)}
    is_total = pl.col("0").str.contains(TOTAL_PATTERN)
    error = pl.when(is_total).then(pl.lit("it is a total"))
    return expressions | {"label": pl.col("0"), "error": error}


class _NormalizedBlock(NamedTuple):
    """A block of strict CSV, with one line for each row."""

    block: Block
    first_line: int
    invalid_rows: list[int]


class _Splitter:
    def __init__(self, dialect: Dialect, selection: Selection, width: int) -> None:
        self._dialect, self._selection, self._width = dialect, selection, width

    def iter_cells(self, blocks: Iterator[Block], line: int) -> Iterator[Cells]:
        """Split `blocks`, which start at `line`.

        A column that held plain numbers in the previous block is parsed as numbers, which is much
        faster than parsing text.
        """
        types: _ColumnTypes = {}
        pending = ""  # lines whose quote is still open
        for block in blocks:
            text, invalid_rows, pending = self._dialect.normalize(
                pending + block.text, is_final=not block.text
            )
            normalized = _NormalizedBlock(block._replace(text=text), line, invalid_rows)
            frame = self._split_as_numbers(text, types) if types else None
            if frame is None:
                frame = self._split_rows(text, {})
                types = self._infer_types(frame)
                yield self._build_cells(frame, normalized)
            else:
                reread = partial(self._reread_as_text, normalized)
                yield replace(self._build_cells(frame, normalized), reread_as_text=reread)
            line += len(frame)

    def _reread_as_text(self, normalized: _NormalizedBlock) -> Cells:
        return self._build_cells(self._split_rows(normalized.block.text, {}), normalized)

    def _split_as_numbers(self, text: str, types: _ColumnTypes) -> pl.DataFrame | None:
        try:
            frame = self._split_rows(text, types)
        except pl.exceptions.ComputeError:
            return None
        is_rounded = any(column.dtype.is_float() and has_large_values(column) for column in frame)
        return None if is_rounded else frame

    def _infer_types(self, frame: pl.DataFrame) -> _ColumnTypes:
        columns = self._selection.columns
        types = {index: _infer_number_type(frame[role]) for role, index in columns.items()}
        return {i: dtype for i, dtype in types.items() if dtype and i != columns.get("by")}

    def _split_rows(self, text: str, types: _ColumnTypes) -> pl.DataFrame:
        """Return the selected cells and the error of each line in `text`."""
        width, columns = self._width, build_row_expressions(self._selection)
        if self._dialect.is_padded and "by" in columns:
            columns["by"] = columns["by"].str.strip_chars()
        if self._dialect.separator == " ":  # an empty cell is invisible, and shifts the others
            is_short = pl.col("0").is_not_null() & pl.col(str(width - 1)).is_null()
            reason = pl.lit(f"it has fewer than {width} cells")
            columns["error"] = pl.when(is_short).then(reason).otherwise(columns["error"])
        query = self._scan_csv(text, types).select(str(width), **columns)
        frame = query.collect(engine="in-memory")
        # With an extra cell, as from an unquoted 1,234, the others may have shifted.
        extra = frame.drop_in_place(str(width))
        if extra.count():
            indexes = (~is_blank(extra)).arg_true()
            return _set_error(frame, indexes, f"it has more than {width} cells")
        return frame

    def _build_cells(self, frame: pl.DataFrame, normalized: _NormalizedBlock) -> Cells:
        """Add line numbers to `frame`, and drop its empty rows."""
        block, first_line, invalid_rows = normalized
        frame = frame.hstack([make_line_numbers(first_line, len(frame))])
        if invalid_rows:
            frame = _set_error(frame, invalid_rows, "its quotes are unbalanced")
        if _has_blanks(frame["y"]) and _has_blanks(frame["x"]):
            table = self._scan_csv(block.text, {}).collect()
            is_empty = table.select(pl.all_horizontal(map(is_blank, table))).to_series()
            frame = frame.filter(~is_empty | pl.col("error").is_not_null())
        return Cells(frame, self._selection, block.position, block.total, self._dialect.separator)

    def _scan_csv(self, text: str, types: _ColumnTypes) -> pl.LazyFrame:
        """Scan the table's columns and one extra column, named by index."""
        return pl.scan_csv(
            text.encode(),
            has_header=False,
            separator=self._dialect.separator,
            schema={str(index): types.get(index, pl.String) for index in range(self._width + 1)},
            truncate_ragged_lines=True,
            extra_columns="ignore",
            missing_columns="insert",
            raise_if_empty=False,
        )


def _append_empty_block(blocks: Iterator[Block]) -> Iterator[Block]:
    """End `blocks` as an idle stream does, which stops the wait for a closing quote."""
    for block in blocks:
        yield block
    yield block._replace(text="")


def _set_error(frame: pl.DataFrame, indexes: pl.Series | list[int], reason: str) -> pl.DataFrame:
    return frame.with_columns(frame["error"].cast(pl.String).scatter(indexes, reason))


def _infer_number_type(column: pl.Series) -> type[pl.DataType] | None:
    step = len(column) // _SAMPLE_CELL_COUNT + 1
    sample = column.gather_every(step).drop_nulls().str.strip_chars()
    types = (t for t in (pl.Int64, pl.Float64) if not sample.cast(t, strict=False).has_nulls())
    return next(types, None)


def _has_blanks(column: pl.Series) -> bool:
    return column.has_nulls() or (column.dtype == pl.String and is_blank(column).any())
