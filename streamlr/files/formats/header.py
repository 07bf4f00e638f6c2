"""Find the column names and the first data row among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from itertools import islice

from streamlr.core.dates import infer_date_format
from streamlr.errors import InputError
from streamlr.files.layout import Layout
from streamlr.files.selection import Sample, normalize_name
from streamlr.files.values.numbers import SYMBOLS, WORD_UNIT

MAX_COLUMNS = 10_000
COMMENT_PATTERN = r"^\s*#(?:\s|$)"
TOTAL_PATTERN = r"(?i)^\s*(?:grand |sub)?totals?:?\s*$"
_DIGITS = r"[.,]?\d+([.,]\d+|[\s'\u2019]\d{3})*\.?(e[-+]?\d+)?"
_NUMBER = re.compile(rf"(?i)[-+−('\s{SYMBOLS}]*({_DIGITS}|inf)[-)\s{SYMBOLS}]*")
_NUMBER_WITH_UNIT = re.compile(rf"(?i)'?[-+−]?{_DIGITS}\s*{WORD_UNIT}")
_DIGIT_GROUPS = re.compile(r"\d+([-/:. T]\d+){2,}")  # such as a date that needs --date-format
_COLUMN_FORMAT = re.compile(r"\d+[A-Za-z]")  # a width and a type, such as 14n in an RDB file


@dataclass(frozen=True)
class Header:
    """The column names of a table, and where its data starts."""

    names: list[str]
    """A column without a name has its number, or "" if it is also empty."""
    names_index: int | None
    """The index of the line of names, if there is one."""
    line_count: int
    """The number of lines before the data."""
    has_data: bool
    """Whether any of the lines has two values."""
    sample: Sample


def find_header(
    rows: list[list[str]], comments: AbstractSet[int], layout: Layout, *, is_aligned: bool = False
) -> Header:
    """Find the header in the first `rows`, of which `comments` indexes those that begin with #.

    `is_aligned` is true if whitespace separates the cells.
    """
    finder = _HeaderFinder(rows, comments, is_aligned)
    index = finder.find_names(layout)
    if index is None:
        cells, line_count = [""] * finder.width, finder.find_first_value()
    else:
        cells = rows[index]
        if is_aligned and len(cells) == finder.width + 1 and cells[0].endswith(":"):
            cells = cells[1:]  # a label, as in "Data: y x"
        line_count = index + 1 + "".join(cells).count("\n")
        next_row = rows[line_count] if line_count < finder.data_start else []
        if next_row and all(map(_COLUMN_FORMAT.fullmatch, next_row)):
            line_count += 1
    if len(cells) > MAX_COLUMNS:
        raise InputError(f"the table has {len(cells):,} columns; the limit is {MAX_COLUMNS:,}")
    sample = [rows[i] for i in finder.counts if i >= line_count and len(rows[i]) == len(cells)]
    names = [
        cell.strip() or (str(i + 1) if any(row[i].strip() for row in sample) else "")
        for i, cell in enumerate(cells)
    ]
    return Header(names, index, line_count, 2 in finder.counts.values(), sample)


class _HeaderFinder:
    def __init__(self, rows: list[list[str]], comments: AbstractSet[int], is_aligned: bool) -> None:
        self._rows, self._comments, self._is_aligned = rows, comments, is_aligned
        indexes = [i for i in range(len(rows)) if i not in comments]
        self.counts = {i: count_values(rows[i]) for i in indexes}
        """The number of values, up to 2, in each row that is not a comment."""
        if 2 not in self.counts.values():
            self.counts = {i: count_values(rows[i], allow_units=True) for i in indexes}
        max_count = max(self.counts.values(), default=0)
        data = [i for i, count in self.counts.items() if count and count == max_count]
        widths = Counter(len(rows[i]) for i in data or range(len(rows)))
        self.width = widths.most_common(1)[0][0]
        self.data_start = next((i for i in data if len(rows[i]) == self.width), len(rows))
        """The index of the first row that is certainly data."""

    def find_names(self, layout: Layout) -> int | None:
        indexes = self._find_requested_names(layout), self._find_words(), self._find_in_comment()
        return next((index for index in indexes if index is not None), None)

    def find_first_value(self) -> int:
        """Return the index of the first row with a value, even a mistyped or a typed one."""
        for index, count in self.counts.items():
            if count or count_values(re.split(r"[\s,;|]+", " ".join(self._rows[index]))) == 2:
                return index
        return len(self._rows)

    def _find_requested_names(self, layout: Layout) -> int | None:
        """Find the row that has every column name in `layout`, or else x and y."""
        requested = set(map(normalize_name, layout.columns.values()))
        names = {n for n in requested if not (n.isdecimal() and int(n) <= self.width)} or {"x", "y"}
        # A cell further down may equal a name such as 2024 by chance.
        rows = self._rows[: self.data_start + 1] if all(map(is_value, names)) else self._rows
        matches = [i for i, row in enumerate(rows) if names <= set(map(normalize_name, row))]
        # A comment or a title may use the same words, but is seldom as wide as the table.
        full_width = [i for i in matches if i <= self.data_start and len(rows[i]) == self.width]
        return full_width[-1] if full_width else next(iter(matches), None)

    def _find_words(self) -> int | None:
        """Find the fullest of the last consecutive rows of words: not group names or units."""
        name_counts: dict[int, int] = {}
        for index, value_count in self.counts.items():
            row = self._rows[index]
            fits = len(row) == self.width or (len(row) > self.width and not self._is_aligned)
            name_count = len({cell.strip() for cell in row} - {""})
            if index < self.data_start and name_count and fits and not value_count:
                name_counts = name_counts if index - 1 in name_counts else {}
                name_counts[index] = name_count
        ranks = {i: (len(self._rows[i]) == self.width, count) for i, count in name_counts.items()}
        return max(ranks, key=ranks.__getitem__, default=None)

    def _find_in_comment(self) -> int | None:
        """Find names in the last comment above the data, as numpy and gnuplot write them."""
        for index in sorted(self._comments, reverse=True):
            row = self._rows[index]
            if index < self.data_start and any(map(str.isalpha, "".join(row))):
                return index if len(row) == self.width and not count_values(row) else None
        return None


def find_comments(lines: list[str]) -> set[int]:
    """Return the indexes of the `lines` that begin with #, unless they are data: #1, #2, ..."""
    indexes = {i for i, line in enumerate(lines) if re.match(r"\s*#(?!N/A)", line)}
    if any(re.match(r"\s*[^#\s].*\d", line) for line in lines):
        return indexes
    return {i for i in indexes if not re.match(r"\s*#\w.*\d", lines[i])}


def is_value(cell: str) -> bool:
    """Return whether `cell` looks like a number or a date."""
    cell = cell.strip()
    return bool(_NUMBER.fullmatch(cell) or _DIGIT_GROUPS.fullmatch(cell) or infer_date_format(cell))


def count_values(row: list[str], *, allow_units: bool = False) -> int:
    """Count the numbers and dates in `row`, up to the two that make an observation.

    A number with a unit counts only with `allow_units`, because a column may be named 10Y.
    """
    values = (
        c for c in row if is_value(c) or (allow_units and _NUMBER_WITH_UNIT.fullmatch(c.strip()))
    )
    return len(list(islice(values, 2)))
