"""Detect a second table under the first.

A break is an empty line, a comment or a title. Below the first rows, a second table begins at:

- column names below a break;
- column names that differ from those of the first table;
- a row below a break, if x or the first column has only risen so far and starts again there.

The table's own names directly below a row are not a second table, because concatenated logs have
them.
"""

from collections.abc import Collection

import polars as pl

from streamlr.files.cells import Cells
from streamlr.files.values.column import MISSING_MARKERS

_MIN_ROW_COUNT = 5  # below fewer rows, words are probably a bad row, and a restart is chance
_STARTS_WITH_LETTER = r"^\p{L}"


class SecondTableDetector:
    """Inspects the chunks of one file in order. Cells in `missing` are not names or titles."""

    def __init__(self, missing: Collection[str]) -> None:
        self._markers = [*MISSING_MARKERS, *(marker.casefold() for marker in missing)]
        self._row_count = 0
        self._previous_line, self._is_below_title = 0, False
        self._start: int | None = None
        self._first_label: str | None = None
        self._x_restart, self._label_restart = _RestartDetector(), _RestartDetector()

    def find_start(self, cells: Cells, values: pl.DataFrame) -> int | None:
        """Return the line on which a second table begins, once `values` has one of its rows."""
        lines = cells.frame["line"]
        is_row = values["x"].is_not_null() | values["y"].is_not_null()
        restarts = self._find_restarts(cells, values["x"])
        if restarts or not is_row.all():
            self._start = self._start or self._search_chunk(cells, is_row, restarts)
        else:
            self._is_below_title = False
        self._row_count += int(is_row.sum())
        self._previous_line = lines[-1]
        if self._start and len(values.filter(lines >= self._start).drop_nulls()):
            return self._start
        return None

    def _find_restarts(self, cells: Cells, x: pl.Series) -> list[int]:
        """Return the lines on which `x` or the first column starts again, as each key may."""
        if "by" in cells.selection.names:
            return []
        lines = cells.frame["line"]
        restarts = self._x_restart.find_restart(lines, x)
        if "label" in cells.frame and x.count():
            if self._first_label is None:
                self._first_label = cells.frame["label"][x.is_not_null().arg_true()[0]] or ""
            has_changed = (cells.frame["label"] != self._first_label).cast(pl.Float64)
            restarts += self._label_restart.find_restart(lines, has_changed.set(x.is_null(), None))
        return restarts

    def _search_chunk(self, cells: Cells, is_row: pl.Series, restarts: list[int]) -> int | None:
        lines, y_name = cells.frame["line"], cells.selection.names["y"]
        # Patterns are slow, so only the other lines and the restarts are examined.
        frame = cells.frame.select(
            pl.col("line", "x", "y"),
            label=pl.col("label") if "label" in cells.frame else pl.col("x"),
            previous_line=lines.shift(fill_value=self._previous_line),
            row_count=is_row.cum_sum() + self._row_count,
            is_row=is_row,
        ).filter(~is_row | lines.is_in(restarts))
        text = pl.col("x", "y", "label").cast(pl.String).str.strip_chars().fill_null("")
        frame = frame.with_columns(text)

        line, x, y, label = map(pl.col, ("line", "x", "y", "label"))
        has_word = self._is_word(x) | ((x == "") & label.str.contains(_STARTS_WITH_LETTER))
        titles = frame.filter(~pl.col("is_row"), has_word, y == "")["line"].to_list()
        titles += [self._previous_line] * self._is_below_title
        self._is_below_title = lines[-1] in titles
        is_below_break = (line - pl.col("previous_line") > 1) | (line - 1).is_in(titles)
        is_names = ~pl.col("is_row") & (self._is_word(x) | (x == "")) & self._is_word(y) & (x != y)
        is_other_names = pl.all_horizontal(
            is_names & (y != y_name) & (pl.col("row_count") >= _MIN_ROW_COUNT),
            pl.col("x", "y").str.contains(_STARTS_WITH_LETTER),
            ~label.str.contains(r"^\d"),
            not y_name.isdecimal(),
        )
        is_start = (is_below_break & (is_names | line.is_in(restarts))) | is_other_names
        return next(iter(frame.filter(pl.col("row_count") > 0, is_start)["line"]), None)

    def _is_word(self, cell: pl.Expr) -> pl.Expr:
        return cell.str.contains(r"\p{L}") & ~cell.str.to_lowercase().is_in(self._markers)


class _RestartDetector:
    """Tracks a column until it first decreases."""

    def __init__(self) -> None:
        self._history: pl.Series | None = pl.Series(dtype=pl.Float64)  # first values, and the last

    def find_restart(self, lines: pl.Series, column: pl.Series) -> list[int]:
        """Return the line of the first decrease, if `column` goes back to its first value."""
        if self._history is None:
            return []
        offset, values = len(self._history), pl.concat([self._history, column.drop_nulls()])
        if values.is_sorted():
            history = pl.concat([values.head(_MIN_ROW_COUNT), values.tail(1)])
            self._history = history.head(len(values))
            return []
        self._history, index = None, (values.diff() < 0).arg_true()[0]
        if index < _MIN_ROW_COUNT or not values[index] <= values[0] < values[index - 1]:
            return []
        return [lines.filter(column.is_not_null())[index - offset]]
