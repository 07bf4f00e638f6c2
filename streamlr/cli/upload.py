"""Send a file's rows to a model, and track which lines have been delivered."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamlr.cli.percent import resolve_percent
from streamlr.cli.terminal import print_notice
from streamlr.client import Client
from streamlr.core.records.columns import Indexes
from streamlr.core.records.observations import Batch
from streamlr.core.records.results import State
from streamlr.core.records.settings import Settings
from streamlr.core.records.times import MIN_UNIX_TIME, get_time_order
from streamlr.core.records.validity import is_unix_seconds
from streamlr.errors import DeliveryError, InputError, NotLearnedError, UnknownModelError
from streamlr.files import Rows

_NO_WORKER = "No worker is running, so the data is queued. Start one with `streamlr worker`."


class Upload:
    """One run of `push`, which applies `settings` to `model` before it sends the first row."""

    def __init__(
        self, client: Client, model: str, settings: dict[str, Any], idempotency_key: str | None
    ) -> None:
        self._client, self._model = client, model
        self._settings, self.idempotency_key = settings, idempotency_key
        self._has_warned = False
        self._delivered = self._unknown = ""  # descriptions of rows
        self._last_line = 0  # of the chunks that have been delivered whole
        self.initial_state = State(n=0, settings=Settings())
        self.row_count = 0
        self.keys: dict[str, None] = {}
        """The keys that have been sent, as an ordered set."""

    def send_chunks(self, chunks: Iterator[Rows], *, is_stream: bool) -> None:
        for index, rows in enumerate(chunks):
            if index == 0:
                self._prepare_model(rows.batch, is_stream)
            elif index == 1 and not self._client.workers():  # a pipe may never end
                self._warn_no_worker()
            if rows.batch.keys:
                self.keys |= dict.fromkeys(rows.batch.keys.names)
            with _defer_interrupt():  # so that the outcome of every line is known
                self._send_rows(rows)

    def wait_until_learned(self) -> State | None:
        """Return the State once every row is learned, or None if the rows stay queued."""
        try:
            return self._client.wait(self._model, grace=1)
        except NotLearnedError as error:
            if self._client.workers():
                print_notice((str(error), "warn"))
            else:
                self._warn_no_worker()
            return None

    def describe_progress(self) -> str:
        """Return exactly which lines are in Redis."""
        suffix = f"; {self._unknown} may have" if self._unknown else ""
        return f"{self._delivered or 'nothing'} went in{suffix}"

    def _prepare_model(self, first: Batch, is_stream: bool) -> None:
        """Check that the `first` batch suits the model, and apply the settings."""
        try:
            state = self.initial_state = self._client.state(self._model)
        except UnknownModelError:
            state = self.initial_state
        if state.settings.changed(**self._settings).timed and not len(first.t) and not is_stream:
            raise InputError(
                "a window or half-life of time needs --time COL, or dates as x; "
                "to give every row the present time, send the file on standard input"
            )
        has_dates = state.x_is_time and abs(state.newest_at or 0) >= MIN_UNIX_TIME
        if has_dates and not first.x_is_time and not is_unix_seconds(first.x).any():
            raise InputError(
                f"the x of {self._model!r} is a time, but these rows hold plain numbers: choose "
                "the dates with --x, or push to another model"
            )
        if changes := resolve_percent(self._settings, state, first.percent):
            self._client.create(self._model, **changes)

    def _send_rows(self, rows: Rows) -> None:
        self._record_progress(rows, 0, len(rows))  # in case of a second Ctrl-C
        try:
            self._client.push(self._model, rows.batch, idempotency_key=self.idempotency_key)
        except DeliveryError as error:
            self._record_progress(rows, error.sent, error.unsure)
            error.sent = error.unsure = 0  # these count within the chunk, which would mislead
            raise
        except Exception:
            self._record_progress(rows, 0, 0)
            raise
        self._record_progress(rows, len(rows), 0)
        self.row_count += len(rows)
        self._last_line = rows.lines[-1]

    def _record_progress(self, rows: Rows, delivered: int, unknown: int) -> None:
        """Record that the oldest `delivered` of `rows` are in Redis, and `unknown` more may be."""
        if rows.is_reordered:
            self._delivered = f"the oldest {delivered:,} of its rows" if delivered else ""
            self._unknown = f"the next {unknown:,}" if unknown else ""
            return
        is_whole = len(rows) in (delivered, unknown)
        order = None if is_whole else get_time_order(rows.batch)  # in which the client sends them
        indexes = np.arange(len(rows)) if order is None else order
        sent, unsure = indexes[:delivered], indexes[delivered : delivered + unknown]
        is_prefix = sent.max(initial=-1) == delivered - 1
        last_line = rows.lines[delivered - 1] if delivered and is_prefix else self._last_line
        parts = [f"lines 1 to {last_line:,}"] if last_line else []
        parts += [] if is_prefix else [_describe_lines(rows, sent, "oldest")]
        self._delivered = " and ".join(parts)
        self._unknown = _describe_lines(rows, unsure, "next oldest") if unknown else ""

    def _warn_no_worker(self) -> None:
        if not self._has_warned:
            print_notice((_NO_WORKER, "warn"))
        self._has_warned = True


def _describe_lines(rows: Rows, indexes: Indexes, rank: str) -> str:
    """Describe the lines of `rows` at `indexes`, by their `rank` in time unless they are a run."""
    first, last = indexes.min(), indexes.max()
    if last - first + 1 == len(indexes):
        return f"lines {rows.lines[first]:,} to {rows.lines[last]:,}"
    return f"the {len(indexes):,} {rank} rows of lines {rows.lines[0]:,} to {rows.lines[-1]:,}"


@contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Defer one Ctrl-C to the end of the block. A second one takes effect immediately."""
    is_interrupted = False

    def handle_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        if is_interrupted:
            raise KeyboardInterrupt
        is_interrupted = True
        print_notice(("Finishing the current rows. Ctrl-C again stops at once.", "quiet"))

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if is_interrupted:
        raise KeyboardInterrupt
