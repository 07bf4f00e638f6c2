"""The unparsed cells that every file format produces."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import polars as pl

from streamlr.core.records.columns import MAX_EXACT_INTEGER
from streamlr.files.selection import Selection


@dataclass(frozen=True)
class Cells:
    """The selected columns of consecutive rows."""

    frame: pl.DataFrame
    """A column for each role, `line`, and `error`: why the whole row is unusable, or null.
    Delimited text and workbooks also have `label`: their first column, if it has no role."""
    selection: Selection
    position: int
    total: int | None
    separator: str | None = None
    reread_as_text: Callable[[], Cells] | None = None
    """Set if columns of delimited text were already parsed as numbers."""

    def filter(self, mask: pl.Series) -> Cells:
        return replace(self, frame=self.frame.filter(mask), reread_as_text=None)

    def as_text(self) -> Cells:
        return self.reread_as_text() if self.reread_as_text else self

    def describe_first(self, role: str, mask: pl.Series) -> str:
        """Return the line number and text of the first cell of `role` where `mask` is true."""
        line, cell = self.frame.select("line", role).row(mask.arg_true()[0])
        return f"line {line:,}: {quote_cell(cell)}"


def make_line_numbers(first: int, count: int) -> pl.Series:
    return pl.int_range(first, first + count, eager=True).alias("line")


def is_blank(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.is_null()
    return column.fill_null("").str.strip_chars() == ""


def has_large_values(values: pl.Series) -> bool:
    """Return whether any of the floats in `values` may be a rounded integer."""
    lowest, highest = cast("tuple[float, float]", (values.min() or 0, values.max() or 0))
    return max(-lowest, highest) >= MAX_EXACT_INTEGER


def quote_cell(cell: object) -> str:
    """Format `cell` for a message: truncated, and on one line."""
    text = str(cell).strip()
    return repr(text if len(text) <= 40 else text[:40] + "...")
