"""Infer the dialect of delimited text, and normalize the text to strict CSV."""

import csv
import re
from dataclasses import dataclass

import polars as pl

from streamlr.files.formats.blocks import join_lines, split_lines
from streamlr.files.formats.header import (
    COMMENT_PATTERN,
    Header,
    count_values,
    find_comments,
    find_header,
    is_value,
)
from streamlr.files.layout import Layout

_MAX_LINES_PER_ROW = 100
_TYPED_PAIR = r"^\s*([-+.\deE]+)(?:\s*,\s*|\s+)([-+.\deE]+)\s*$"
_DECIMAL_COMMA_PAIR = re.compile(r"\d,\d+\s+[-+\d]|\d\s+[-+]?\d+,\d")


@dataclass(frozen=True)
class Dialect:
    """How the cells of a text table are separated."""

    separator: str
    """A space stands for any run of spaces and tabs."""
    has_typed_pairs: bool
    """Whether rows may be pairs as people type them, some with a comma and some with a space."""
    is_padded: bool
    """Whether a space follows each separator."""

    def normalize(self, text: str, *, is_final: bool) -> tuple[str, list[int], str]:
        """Convert `text` to strict CSV with the same line numbers.

        Also return the indexes of rows with invalid quotes and, unless `is_final`, the lines at
        the end whose quote is still open.
        """
        separator = self.separator
        has_spaces = separator == " " or (self.has_typed_pairs and " " in text)
        if not has_spaces and "#" not in text and _has_valid_quotes(text, separator):
            return text, [], ""
        lines = original = split_lines(text)
        if self.has_typed_pairs:
            lines = lines.str.replace(_TYPED_PAIR, f"${{1}}{separator}${{2}}")
        if separator == " ":
            lines = lines.str.strip_chars().str.replace_all(r"[ \t]{2,}|\t", " ")
        lines, invalid_rows = _repair_quotes(lines, separator, is_final=is_final)
        lines = lines.set(lines.str.contains(COMMENT_PATTERN), "")
        return join_lines(lines), invalid_rows, join_lines(original[len(lines) :])


def infer_dialect(lines: list[str], layout: Layout, *, is_stream: bool) -> tuple[Dialect, Header]:
    """Infer the dialect and the header from the first `lines`, which may hold only one row."""
    comments = find_comments(lines)
    content = [line for index, line in enumerate(lines) if index not in comments]
    separator = layout.separator or _infer_separator(content or lines, layout.date_format)
    rows = [
        _split_line(line.lstrip().lstrip("#") if index in comments else line, separator)
        for index, line in enumerate(_repair_quotes(pl.Series(lines), separator, is_final=True)[0])
    ]
    header = find_header(rows, comments, layout, is_aligned=separator == " ")
    has_typed_pairs = (
        (is_stream or header.names_index is None)
        and len(header.names) == 2
        and separator in ", "
        and layout.decimal != ","
        and not any(map(_DECIMAL_COMMA_PAIR.search, lines[header.line_count :]))
    )
    index = header.line_count if header.names_index is None else header.names_index
    first_line = lines[min(index, len(lines) - 1)]
    is_padded = first_line.count(separator + " ") == first_line.count(separator)
    return Dialect(separator, has_typed_pairs, is_padded), header


def _infer_separator(lines: list[str], date_format: str | None) -> str:
    """Return the first candidate that gives nearly the most rows of values."""
    candidates = _list_separators(lines, date_format)
    tables = {char: [_split_line(line, char) for line in lines] for char in candidates}
    for min_count in 2, 1, 0:  # of values in a row
        scores = {
            char: sum(len(r) > 1 and count_values(r, allow_units=True) >= min_count for r in rows)
            for char, rows in tables.items()
        }
        if best_score := max(scores.values()):
            return next(char for char in candidates if scores[char] > best_score / 2)
    return ","


def _list_separators(lines: list[str], date_format: str | None) -> str:
    """List candidates by preference. Commas and spaces also occur in values, so they come last."""
    last = next((line for line in reversed(lines) if line.strip()), "")
    has_joined_cells = any(re.search("[,;|]", word) and not is_value(word) for word in last.split())
    if re.search("[,;|\t]", last) and (has_joined_cells or " " in (date_format or "")):
        return "\t;|,"  # the spaces are inside a date: 06/10/26 1:00 PM,21.0
    has_spaces = all(" " in line.strip() for line in lines if "," in line)
    if has_spaces and all(map(is_value, last.split())):
        return "\t;| ,"  # the commas are inside numbers: 1,5 2,5
    return "\t;|, "


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(r"[^\S\n]+", " ", line.strip())
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _build_row_pattern(separator: str) -> str:
    escaped = rf"\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{escaped}]*)'
    return f"{cell}(?:{escaped}{cell})*"


def _has_valid_quotes(text: str, separator: str) -> bool:
    pattern = rf"^(?:{_build_row_pattern(separator)}\n)*$"
    return '"' not in text or pl.Series([text]).str.contains(pattern).all()


def _repair_quotes(
    lines: pl.Series, separator: str, *, is_final: bool
) -> tuple[pl.Series, list[int]]:
    """Rewrite `lines` that have stray quotes or quoted line breaks, and list the irreparable.

    A row that spans lines moves to its first line and leaves the others empty, which preserves
    line numbers. Unless `is_final`, the result ends before a row whose quote is still open.
    """
    irregular = (~lines.str.contains(f"^{_build_row_pattern(separator)}$")).arg_true()
    if irregular.is_empty():
        return lines, []
    texts: list[str] = lines.to_list()
    invalid_rows, end = [], 0
    for start in irregular:
        if start < end:
            continue
        window = texts[start : start + _MAX_LINES_PER_ROW]
        source = (line + "\n" for line in window)
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = ['"' + cell.replace('"', '""') + '"' for cell in next(reader)]
        except csv.Error as error:
            if "end of data" in str(error) and len(window) < _MAX_LINES_PER_ROW and not is_final:
                del texts[start:]
                break
            texts[start] = ""
            invalid_rows.append(start)
        else:
            end = start + reader.line_num
            texts[start:end] = [separator.join(cells)] + [""] * (reader.line_num - 1)
    return pl.Series(texts, dtype=pl.String), invalid_rows
