"""Split a file or a stream into blocks of complete lines."""

import codecs
import gzip
import io
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from streamlr.core.heap import keep_freed_memory
from streamlr.errors import InputError

BLOCK_BYTES = 4 << 20  # larger blocks keep polars' threads busier, and take more memory
MAX_LINE_LENGTH = 2 << 20
_STREAM_BLOCK_BYTES = 2 << 20
_STREAM_BLOCK_SECONDS = 0.1
_PIPE_READ_BYTES = 1 << 16

type _RawBlock = tuple[bytes, int, int | None]  # a Block before decoding


class Block(NamedTuple):
    """Lines that each end in a line feed. An idle stream yields empty blocks."""

    text: str
    position: int
    total: int | None


def split_lines(text: str) -> pl.Series:
    return pl.Series([text]).str.split("\n").explode().head(-1)


def join_lines(lines: pl.Series) -> str:
    return str((lines + "\n").str.join().item())


def is_stream(source: Path | None) -> bool:
    """Return whether `source` can be read only once, and may block."""
    return source is None or not source.is_file()


def read_blocks(source: Path | None, encoding: str | None) -> Iterator[Block]:
    """Decode `source` with universal newlines. A line over MAX_LINE_LENGTH spans blocks."""
    keep_freed_memory()
    raw_blocks = _read_file(source) if source and not is_stream(source) else _read_stream(source)
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding or "utf-8-sig")(), translate=True
    )
    partial_line, position, total = "", 0, None
    try:
        for data, position, total in raw_blocks:
            text = partial_line + decoder.decode(data)
            end = text.rfind("\n") + 1
            if len(text) - end > MAX_LINE_LENGTH:
                end = len(text)
            text, partial_line = text[:end], text[end:]
            yield Block(text, position, total)
        if last_line := partial_line + decoder.decode(b"", final=True):
            yield Block(last_line.removesuffix("\n") + "\n", position, total)
    except UnicodeError:
        raise InputError(
            f"the input is not {encoding or 'UTF-8'} text: save it as CSV in UTF-8, "
            "give --encoding (such as cp1252 or utf-16), or give a workbook or Parquet by name"
        ) from None


def require_complete_lines(blocks: Iterator[Block]) -> Iterator[Block]:
    """Yield `blocks`, and raise InputError at one that ends inside a line."""
    for block in blocks:
        if block.text and not block.text.endswith("\n"):
            raise InputError(f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        yield block


def _read_file(path: Path) -> Iterator[_RawBlock]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        content = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
        while data := content.read(BLOCK_BYTES):
            yield data, file.tell(), size


def _read_stream(path: Path | None) -> Iterator[_RawBlock]:
    """End each block at a size or a deadline, so that a slow pipe has a low latency."""
    reads: queue.Queue[bytes | OSError] = queue.Queue(_STREAM_BLOCK_BYTES // _PIPE_READ_BYTES)
    # Unbuffered, because a thread that is blocked on a buffered file aborts the interpreter's exit.
    stream = io.FileIO(path or os.dup(sys.stdin.fileno()))
    threading.Thread(target=_copy_to_queue, args=(stream, reads), daemon=True).start()
    position, is_eof = 0, False
    while not is_eof:
        buffer = bytearray()
        deadline = time.monotonic() + _STREAM_BLOCK_SECONDS
        while not is_eof and len(buffer) <= _STREAM_BLOCK_BYTES - _PIPE_READ_BYTES:
            try:
                data = reads.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                break
            if isinstance(data, OSError):
                raise data
            buffer += data
            is_eof = not data
        position += len(buffer)
        yield bytes(buffer), position, None


def _copy_to_queue(stream: io.FileIO, reads: queue.Queue[bytes | OSError]) -> None:
    try:
        with stream:
            while data := os.read(stream.fileno(), _PIPE_READ_BYTES):
                reads.put(data)
        reads.put(b"")
    except OSError as error:
        reads.put(error)
