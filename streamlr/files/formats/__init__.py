"""Detect a source's format from its content, and split the source into cells."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from streamlr.errors import InputError
from streamlr.files.cells import Cells
from streamlr.files.formats.blocks import MAX_LINE_LENGTH, Block, is_stream, read_blocks
from streamlr.files.formats.delimited import read_delimited
from streamlr.files.formats.frames import read_parquet
from streamlr.files.formats.json import is_json, read_json
from streamlr.files.formats.workbook import read_workbook
from streamlr.files.layout import Layout

_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx and .ods; .xls


def open_table(source: Path | None, layout: Layout) -> Iterator[Cells]:
    """Return the chunks of cells that `layout` selects from `source`, or from standard input."""
    signature = b""
    if source and not is_stream(source):
        with source.open("rb") as file:
            signature = file.read(4)
    if source and signature in _WORKBOOK_SIGNATURES:
        return read_workbook(source, layout)
    if layout.sheet is not None:
        raise InputError("--sheet needs a workbook, given by name")
    if source and signature == _PARQUET_SIGNATURE:
        return read_parquet(source, layout)
    return _open_text(read_blocks(source, layout.encoding), layout)


def _open_text(blocks: Iterator[Block], layout: Layout) -> Iterator[Cells]:
    """Choose between JSON and delimited text from the first of `blocks` that is not blank."""
    empty_lines = ""
    for block in blocks:
        if block.text and not block.text.isspace():
            first = block._replace(text=empty_lines + block.text)
            if is_json(block.text):
                return read_json(first, blocks, layout)
            return read_delimited(chain([first], blocks), layout)
        empty_lines += "\n" * block.text.count("\n")
        if len(empty_lines) > MAX_LINE_LENGTH:
            raise InputError(f"the input begins with more than {MAX_LINE_LENGTH:,} empty lines")
    return iter(())
