"""Read a file or standard input, and report progress and skipped rows on standard error."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

lazy from rich.console import Console
lazy from rich.progress import Progress

from streamlr.cli.terminal import print_notice
from streamlr.core.formatting.numbers import format_count
from streamlr.core.records import validity
from streamlr.core.records.observations import Batch
from streamlr.core.records.times import to_unix_seconds
from streamlr.errors import InputError
from streamlr.files import Layout, Rows, read
from streamlr.files.formats.blocks import is_stream
from streamlr.files.rows import concatenate_rows
from streamlr.files.values.column import RECENT_UNIX_SECONDS

_MAX_REPORTED_ROWS = 5  # of the skipped ones, and of the rejected ones
_FIELD_LABELS = {"w": "the weight", "t": "the time"}
# Smaller chunks of keyed rows would save memory, but the engine has a cost per key and chunk.
_KEYED_CHUNK_ROWS = 1_000_000
_MAX_PREFETCHED_VALUES = 9_000_000  # about as many as are parsed while the engine loads


class Input:
    """The usable rows of `file`, or of standard input for "-". It is an error if there are none.

    A file is parsed on a separate thread, which starts when the context is entered. A row is
    reported if a model with `settings` would reject it.
    """

    def __init__(self, file: str, layout: Layout, settings: dict[str, Any]) -> None:
        self._curve = settings.get("curve", "linear")
        self._source, self._layout = None if file == "-" else Path(file), layout
        self.title = self._source.name if self._source else "standard input"
        self.is_stream = is_stream(self._source)
        self._is_interactive = self._source is None and sys.stdin.isatty()
        self._row_count = self._skipped_count = self._rejected_count = 0
        self._has_valid_row = False
        self._padded_key: str | None = None
        self.notices: list[str] = []
        """The messages about the rows that have been printed."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            chunks = stack.enter_context(closing(read(self._source, self._layout)))
            self._chunks = (
                chunks if self.is_stream else stack.enter_context(_prefetch_chunks(chunks))
            )
            is_visible = sys.stderr.isatty() and not self._is_interactive
            self._update_progress = stack.enter_context(_show_progress(is_visible))
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def iter_chunks(self, min_rows: int = _KEYED_CHUNK_ROWS) -> Iterator[Rows]:
        """Yield nonempty chunks. Those of a file with keys start at `min_rows` rows, and double."""
        pending: list[Rows] = []
        for rows in self._iter_reported():
            pending.append(rows)
            # A pipe may go idle at any time, so its rows are never held back.
            if self.is_stream or not rows.batch.keys or sum(map(len, pending)) >= min_rows:
                yield self._merge_chunks(pending)
                pending, min_rows = [], min(2 * min_rows, _KEYED_CHUNK_ROWS)
        if pending:
            yield self._merge_chunks(pending)

    def _iter_reported(self) -> Iterator[Rows]:
        if self._is_interactive:
            print_notice(("Type x and y, one pair per line. Ctrl-D ends the input.", "quiet"))
        for rows in self._chunks:
            if rows.is_reordered:
                self._notify(
                    "the rows are not in time order, and are learned oldest first", "quiet"
                )
            if len(rows) and not self._row_count and _resembles_unix_times(rows.batch):
                column = rows.batch.x_name or "COL"
                self._notify(f"x looks like Unix times: give --time {column!r} for dates", "quiet")
            remaining = max(_MAX_REPORTED_ROWS - self._skipped_count, 0)
            for skipped in rows.first_skipped[: None if self._is_interactive else remaining]:
                self._notify(f"skipped line {skipped.line:,}: {skipped.reason}")
            self._row_count += len(rows)
            self._skipped_count += rows.skipped
            description = format_count(self._row_count, "row") if self._row_count else "reading"
            self._update_progress(
                completed=rows.position, total=rows.total, description=description
            )
            if len(rows):
                self._report_invalid(rows)
                yield rows
        total = self._row_count + self._skipped_count
        if self._skipped_count > 1:
            self._notify(f"skipped {self._skipped_count:,} of {total:,} rows")
        if not self._has_valid_row:
            problem = "has no usable row" if total else "holds no observations"
            raise InputError(f"{self._source or self.title} {problem}")

    def _report_invalid(self, rows: Rows) -> None:
        """Print the line numbers of invalid `rows`. The model will reject and count them."""
        batch, limit = rows.batch, max(_MAX_REPORTED_ROWS - self._rejected_count, 0)
        for index, field in validity.find_invalid(batch, limit, self._curve):
            self._rejected_count += 1
            value = validity.get_invalid_value(batch, index, field)
            problem = validity.describe_invalid(field, value, curve=self._curve)
            label = _FIELD_LABELS.get(field, field)
            self._notify(f"rejected line {rows.lines[index]:,}: {label} {problem}")
        if not self._has_valid_row:
            is_valid = validity.get_valid_mask(batch, self._curve)
            self._has_valid_row = bool((is_valid & (batch.w > 0)).any())

    def _merge_chunks(self, chunks: list[Rows]) -> Rows:
        """Concatenate `chunks`, and report the first key with leading or trailing spaces."""
        rows = concatenate_rows(chunks)
        if rows.batch.keys and not self._padded_key:
            self._padded_key = next((k for k in rows.batch.keys.names if k != k.strip()), None)
            if self._padded_key:
                self._notify(f"the spaces around {self._padded_key!r} make it a separate key")
        return rows

    def _notify(self, text: str, style: str = "warn") -> None:
        self.notices.append(text)
        print_notice((text, style))


def _resembles_unix_times(batch: Batch) -> bool:
    if len(batch.t) or batch.x.ndim > 1:
        return False
    seconds, (lowest, highest) = to_unix_seconds(batch.x[:1000]), RECENT_UNIX_SECONDS
    return bool(lowest <= seconds.min() and seconds.max() <= highest)


@contextmanager
def _prefetch_chunks(chunks: Iterator[Rows]) -> Iterator[Iterator[Rows]]:
    """Read `chunks` on a thread while the caller is busy, up to _MAX_PREFETCHED_VALUES."""
    is_caller_waiting = threading.Event()

    def fetch_chunks() -> list[Rows]:
        fetched, size = [], 0
        for rows in chunks:
            fetched.append(rows)
            size += rows.x.size + rows.y.size + rows.lines.size + rows.skipped
            if is_caller_waiting.is_set() or size >= _MAX_PREFETCHED_VALUES:
                break
        return fetched

    def iter_fetched(future: Future[list[Rows]]) -> Iterator[Rows]:
        while True:
            is_caller_waiting.set()
            if not (fetched := future.result()):
                return
            is_caller_waiting.clear()
            future = pool.submit(fetch_chunks)
            yield from fetched

    with ThreadPoolExecutor(1) as pool:
        try:
            yield iter_fetched(pool.submit(fetch_chunks))
        finally:
            is_caller_waiting.set()


@contextmanager
def _show_progress(is_visible: bool) -> Iterator[Callable[..., None]]:
    if not is_visible:  # which avoids importing rich.progress
        yield lambda **_: None
        return
    with Progress(console=Console(stderr=True), transient=True) as bar:
        yield partial(bar.update, bar.add_task("reading", total=None))
