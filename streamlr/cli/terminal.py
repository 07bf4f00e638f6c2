"""All output. Text is escaped here, so no value can inject a control sequence or a formula."""

import csv
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

import typer
from pydantic_core import to_json
from rich.cells import cell_len

lazy from streamlr.engine.jit.cache import is_compiled

type Cell = str | tuple[str, str]
"""Text, or text and its style: `bold`, `accent` for a result, or a `Severity`."""
type Line = Sequence[Cell]

_STYLES: dict[str, dict[str, Any]] = {
    "bold": {"bold": True},
    "accent": {"fg": "cyan"},
    "good": {"fg": "green"},
    "warn": {"fg": "yellow"},
    "bad": {"fg": "red"},
    "quiet": {"dim": True},
}
# Spreadsheets may trim spaces and quotes, and in many locales they split a CSV line at semicolons.
_FORMULA_START = r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])"""


def escape_controls(text: str) -> str:
    """Replace each unprintable character in `text` with its escape sequence."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_formulas(value: Any) -> Any:
    """Insert an apostrophe wherever a spreadsheet could start a formula in the text `value`."""
    if not isinstance(value, str):
        return value
    return escape_controls(re.sub(_FORMULA_START, r"\1'", value))


def render_line(line: Line, *, is_styled: bool) -> str:
    """Join the cells of `line` with spaces, and with ANSI codes if `is_styled`."""
    if not is_styled:
        return escape_controls(" ".join(map(_get_text, line))).rstrip()
    return " ".join(map(_render_styled, line)).rstrip()


def _get_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell[0]


def _render_styled(cell: Cell) -> str:
    text = escape_controls(_get_text(cell))
    if isinstance(cell, str) or not text.strip():
        return text
    return typer.style(text, **_STYLES[cell[1]])


def format_table(header: Sequence[str], rows: Iterable[Line]) -> list[Line]:
    """Align `rows` under `header`: to the left where a heading starts with `<`, else right.

    rich's tables take 0.3 ms per row, which is seconds for the keys of one file.
    """
    headings = [(heading.removeprefix("<"), "quiet") for heading in header]
    columns = [
        _align_cells(cells, is_left=header[index].startswith("<"), prefix=" " if index else "")
        for index, cells in enumerate(zip(headings, *rows, strict=True))
    ]
    return list(zip(*columns, strict=True))


def _align_cells(cells: Sequence[Cell], *, is_left: bool, prefix: str) -> Iterator[Cell]:
    texts = [escape_controls(_get_text(cell)) for cell in cells]
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    max_width = max(widths)
    for cell, text, width in zip(cells, texts, widths, strict=True):
        padding = " " * (max_width - width)
        padded = prefix + (text + padding if is_left else padding + text)
        yield padded if isinstance(cell, str) else (padded, cell[1])


def join_fields(fields: Iterable[Cell]) -> Line:
    """Join `fields` into one line, separated by dots."""
    return [cell for field in fields for cell in (("·", "quiet"), field)][1:]


def join_paragraphs(*paragraphs: Sequence[Line]) -> list[Line]:
    """Join the nonempty `paragraphs`, separated by empty lines."""
    return [line for paragraph in paragraphs if paragraph for line in ([], *paragraph)][1:]


def print_line(*cells: Cell) -> None:
    print_lines([cells])


def print_notice(*cells: Cell) -> None:
    """Print `cells` to standard error, as a line that is not part of the result."""
    print_lines([cells], sys.stderr)


def print_lines(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    is_styled = stream.isatty() and not os.environ.get("NO_COLOR")
    typer.echo("\n".join(render_line(line, is_styled=is_styled) for line in lines), stream)


def print_json(value: Any, *, one_line: bool = False) -> None:
    indent = 2 if sys.stdout.isatty() and not one_line else None
    typer.echo(to_json(value, indent=indent, ensure_ascii=True).decode())


def print_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(escape_formulas, row) for row in [header, *rows])
    sys.stdout.flush()


def require_confirmation(question: str, yes: bool) -> None:
    """Abort unless `yes` is set or the user confirms `question`. End of input means no."""
    if not yes:
        typer.confirm(escape_controls(question), abort=True, err=True)


def warn_if_compiling() -> None:
    """Explain the delay if loading the engine is about to compile it."""
    if not is_compiled():
        message = "Compiling the engine for this machine, once. It can take a minute."
        print_notice((message, "quiet"))
