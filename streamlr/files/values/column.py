"""Parse the cells of one column as numbers or dates."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from streamlr.core.dates import infer_date_format
from streamlr.core.records.columns import Column
from streamlr.core.records.times import MIN_UNIX_TIME, to_unix_seconds
from streamlr.errors import InputError
from streamlr.files.cells import Cells, has_large_values, quote_cell
from streamlr.files.layout import Layout, accepts_dates, get_flag, is_x
from streamlr.files.selection import Selection, normalize_name
from streamlr.files.values import dates
from streamlr.files.values.ambiguity import DECIMAL_POINT, AmbiguityResolver, Parser
from streamlr.files.values.numbers import (
    DECIMAL_MARK_PATTERN,
    compute_rounding_errors,
    parse_numbers,
)
from streamlr.files.values.units import UnitChecker

MISSING_MARKERS = {"na", "n/a", "#n/a", "nan", "null", "none", "-"}
RECENT_UNIX_SECONDS = 1e9, 2.5e9  # the years 2001 to 2049
_SAMPLE_CELL_COUNT = 1000
_TIME_NAMES = {"time", "timestamp", "ts", "date", "datetime", "epoch"}


class ColumnParser:
    """Parses the column of one role chunk by chunk, and remembers its format."""

    def __init__(
        self, role: str, layout: Layout, look_ahead: Callable[[], Iterator[Cells]]
    ) -> None:
        self._role, self._layout = role, layout
        parsers = _get_number_parsers(layout)
        self._resolver = AmbiguityResolver(role, parsers, DECIMAL_MARK_PATTERN, look_ahead)
        self._missing_values = self._parse_markers(layout.missing).drop_nulls()
        self.units = UnitChecker(role)
        self._is_unix_time: bool | None = None
        self.is_time: bool | None = None
        """Whether the cells are dates, or None until one has been parsed."""

    def parse(self, cells: Cells) -> pl.Series:
        """Return this column of `cells` as floats, with null where there is no usable value."""
        column, layout = cells.frame[self._role], self._layout
        if column.dtype.is_temporal():
            if not accepts_dates(self._role):
                raise InputError(f"{get_flag(self._role)} needs numbers, but its column has dates")
            self.is_time = True
            times = dates.localize_times(column, layout.timezone) if layout.timezone else column
            return dates.to_timestamps(times)
        # Parquet may hold 19580329 as an integer, which --date-format parses as text.
        has_format = accepts_dates(self._role) and layout.date_format and self.is_time is not False
        if column.dtype.is_numeric() and not has_format:
            self.is_time = False
            values = column if column.dtype.is_float() else column.cast(pl.Float64)
        else:
            values = self._parse_text(cells)
        if len(self._missing_values) and not self.is_time:
            markers = self._missing_values.cast(values.dtype).to_list()
            values = values.set(values.is_in(markers), None)
        values = values.cast(pl.Float64)
        # A sum detects NaN much faster than `fill_nan` passes over a column without any.
        return values.fill_nan(None) if math.isnan(values.sum()) else values

    def needs_text(self, cells: Cells) -> bool:
        """Return whether the CSV reader parsed this column of `cells` with unproven assumptions."""
        dtype = cells.frame[self._role].dtype
        if dtype == pl.String:
            return False
        if self.is_time is not False:
            return True
        if dtype.is_integer():
            return False
        if flags := self._resolver.resolved_flags:
            return flags != [DECIMAL_POINT]
        return cells.separator != ","  # between commas, a decimal comma would be quoted

    def check_units(self, cells: Cells, values: pl.Series, is_usable: pl.Series | None) -> None:
        """Raise InputError if the units of `values`, or the skipped `cells`, would bias the fit."""
        column = cells.frame[self._role]
        if self.is_time is not False:
            return
        self.units.check_single_unit(cells, values, is_usable)
        if column.dtype == pl.String and values.has_nulls():
            is_skipped = values.is_null() & cells.frame["error"].is_null()
            if self._layout.missing:
                is_skipped &= ~self._is_missing_marker(column)
            for role in "x", "y":  # a title has only one of them
                is_skipped &= cells.frame[role].is_not_null()
            self.units.check_skipped(cells, is_skipped)

    def to_column(self, cells: Cells, values: pl.Series) -> Column:
        """Convert the `values` of the usable `cells`. A numeric x may become a Unix time."""
        floats = values.to_numpy(writable=True)
        if self.is_time or not len(floats):
            return Column(floats, bool(self.is_time))
        if self._is_unix_time is None:
            self._is_unix_time = is_x(self._role) and self._has_unix_times(cells.selection, values)
        if self._is_unix_time:
            return Column(to_unix_seconds(floats), True)
        column = cells.frame[self._role]
        if column.dtype.is_float() or not has_large_values(values):
            return Column(floats)
        errors = compute_rounding_errors(column, values)
        return Column(floats, False, errors.to_numpy() if (errors != 0).any() else None)

    def explain_null(self, cell: object) -> str:
        """Return why `parse` gave null for `cell`."""
        text, layout = "" if cell is None else str(cell).strip(), self._layout
        if not text:
            return "is blank"
        if text.casefold() in MISSING_MARKERS or self._is_missing_marker(pl.Series([text]))[0]:
            return f"is missing ({quote_cell(text)})"
        if self.is_time:
            expected = f"a unique time in {layout.timezone}" if layout.timezone else "a date"
        elif not accepts_dates(self._role) and infer_date_format(text):
            return f"is a date, which only --x and --time take: {quote_cell(text)}"
        elif layout.decimal and self._parse_markers([text.replace(".", ",")]).count():
            expected = f"a number with --decimal {layout.decimal!r}"
        elif self.is_time is None and accepts_dates(self._role):
            expected = "a number or a date (see --date-format)"
        elif re.fullmatch(r"\d+:\d\d", text):
            return f"may be minutes or hours, expected h:mm:ss: {quote_cell(text)}"
        else:
            expected = "a number"
        return f"is not {expected}: {quote_cell(text)}"

    def _has_unix_times(self, selection: Selection, values: pl.Series) -> bool:
        """Return whether the column is also --time, or has a time's name and recent seconds.

        A name alone never rescales a column, so a wrong guess from it changes no statistic.
        """
        if selection.columns[self._role] == selection.columns.get("time"):
            return (values >= MIN_UNIX_TIME).sum() > len(values) / 2
        has_time_name = normalize_name(selection.names[self._role]) in _TIME_NAMES
        return has_time_name and values.is_between(*RECENT_UNIX_SECONDS).all()

    def _is_missing_marker(self, text: pl.Series) -> pl.Series:
        """Return which cells of `text` equal a --missing marker, as text or as a number."""
        has_value = self._parse_markers(text).is_in(self._missing_values.to_list())
        return text.str.strip_chars().is_in(self._layout.missing) | has_value.fill_null(False)

    def _parse_markers(self, cells: Sequence[str] | pl.Series) -> pl.Series:
        text = pl.Series(cells, dtype=pl.String)
        return parse_numbers(text, self._layout.decimal or ".").fill_null(parse_numbers(text, ","))

    def _parse_text(self, cells: Cells) -> pl.Series:
        text = cells.frame[self._role].cast(pl.String)
        if self._layout.missing:
            text = text.set(text.str.strip_chars().is_in(self._layout.missing), None)
        if self.is_time is None:
            self.is_time = accepts_dates(self._role) and self._has_dates(text)
            if self.is_time is None:
                return text.cast(pl.Float64, strict=False)
            if self.is_time:
                self._resolver.parsers = _get_date_parsers(self._layout)
                self._resolver.ambiguous_pattern = dates.DAY_ORDER_PATTERN
        values = self._resolver.parse(replace(cells, frame=cells.frame.with_columns(text)))
        return values if self.is_time else self.units.drop_stray_units(text, values)

    def _has_dates(self, text: pl.Series) -> bool | None:
        """Return whether `text` has dates rather than numbers, or None if it has neither."""
        sample = text.filter(text.str.contains(r"\d"))
        sample = sample.gather_every(len(sample) // _SAMPLE_CELL_COUNT + 1)
        date_count = max(p(sample).count() for p in _get_date_parsers(self._layout).values())
        # With --date-format, every date may also be a number, so a few bad dates must not decide.
        if 2 * date_count > len(sample):
            return True
        number_count = max(p(sample).count() for p in _get_number_parsers(self._layout).values())
        return 2 * date_count > number_count if date_count or number_count else None


def _get_number_parsers(layout: Layout) -> dict[str, Parser]:
    marks = layout.decimal or ".,"
    return {f"--decimal {mark}": partial(parse_numbers, decimal=mark) for mark in marks}


def _get_date_parsers(layout: Layout) -> dict[str, Parser]:
    date_format, timezone = layout.date_format, layout.timezone
    if date_format:
        return {"--date-format": lambda t: dates.parse_formatted_dates(t, date_format, timezone)}
    return {
        flag: partial(dates.parse_dates, day_first=day_first, timezone=timezone)
        for flag, day_first in (("--day-first", True), ("--no-day-first", False))
        if layout.day_first in (None, day_first)
    }
