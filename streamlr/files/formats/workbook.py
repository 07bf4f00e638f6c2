"""Read the cells of a sheet, whose header is found as in delimited text."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import polars as pl
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from streamlr.errors import InputError
from streamlr.files.cells import Cells, make_line_numbers
from streamlr.files.formats.delimited import build_row_expressions
from streamlr.files.formats.header import COMMENT_PATTERN, find_comments, find_header
from streamlr.files.layout import Layout
from streamlr.files.selection import SAMPLE_ROW_COUNT, select_columns


def read_workbook(path: Path, layout: Layout) -> Iterator[Cells]:
    """Read `layout.sheet`, or the first visible sheet, of the workbook at `path` as one chunk."""
    rows = _read_rows(path, layout.sheet)
    if not rows:
        return
    first_rows = rows[:SAMPLE_ROW_COUNT]
    header = find_header(first_rows, find_comments([" ".join(row) for row in first_rows]), layout)
    try:
        selection = select_columns(layout, header.names, header.sample)
    except InputError as error:
        error.add_note("--sheet chooses another sheet")
        raise
    schema = {str(index): pl.String for index in range(len(header.names))}
    table = pl.DataFrame(rows[header.line_count :], schema, orient="row")
    is_empty = pl.all_horizontal(pl.col(pl.String).str.strip_chars() == "")
    frame = (
        table.with_columns(make_line_numbers(header.line_count + 1, len(table)))
        .filter(~is_empty, ~pl.col("0").str.contains(COMMENT_PATTERN))
        .select("line", **build_row_expressions(selection))
    )
    yield Cells(frame, selection, len(rows), len(rows))


def _read_rows(path: Path, sheet: str | None) -> list[list[str]]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            visible = (
                s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            )
            name = _find_sheet(sheet or next(visible, "1"), book.sheet_names)
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
    except CalamineError as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    return [list(map(_format_cell, row)) for row in rows]


def _find_sheet(requested: str, names: list[str]) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    sheets = by_number | {name.casefold(): name for name in names}
    if requested.casefold() not in sheets:
        raise InputError(f"--sheet {requested!r} is not a sheet: there are {', '.join(names)}")
    return sheets[requested.casefold()]


def _format_cell(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())
