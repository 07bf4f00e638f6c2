"""Producers, for code that has one observation at a time."""

import asyncio
import os
import signal
import threading
from contextlib import suppress
from multiprocessing import parent_process
from multiprocessing.util import Finalize
from typing import Any, Self
from weakref import WeakSet

from streamlr.client.buffer import NUMBER_TYPES, ProducerBuffer, copy_x
from streamlr.core.records.observations import Batch
from streamlr.errors import StreamlrError
from streamlr.transport.async_executor import AsyncRedisExecutor
from streamlr.transport.executor import RedisExecutor

_FLUSHERS: WeakSet[_Flusher] = WeakSet()
_TIMER_TASKS: set[asyncio.Task[None]] = set()  # an event loop holds only weak references to tasks


class Producer:
    """Buffers observations, and pushes them by size, by time, and when it is closed or dropped.

    `Client.producer` creates one. Nothing is dropped: what cannot be delivered stays in `unsent`
    and is retried first, while `add`, `flush` and `close` raise. Threads may share a Producer, and
    in a forked child it starts empty.

    Examples:
        >>> with client.producer("latency") as producer:
        ...     producer.add(4, 18, key="web-1")
        >>> client.wait("latency.web-1").n
        4
    """

    def __init__(self, executor: RedisExecutor, buffer: ProducerBuffer) -> None:
        self._buffer, self._flusher = buffer, _Flusher(executor, buffer)

    def __repr__(self) -> str:
        return f"<Producer for {self._buffer.model!r}>"

    def __del__(self) -> None:
        self._flusher.release()

    def add(self, x: Any, y: Any, w: Any = None, t: Any = None, key: Any = None) -> None:
        """Add one observation. If this raises, the observation was not added.

        Args:
            x: A number or a date, or several features as a dict or a sequence.
            y: A number.
            w: The weight. The default is 1.
            t: The time. The default is the time of arrival.
            key: The key, for a model with keys.

        Raises:
            InputError: The producer is closed, `x` is not valid, or an earlier observation did
                not match the model.
            DeliveryError: Earlier observations could not be delivered, and are in `unsent`.

        Examples:
            >>> with client.producer("study") as producer:
            ...     producer.add(6, 83, w=2)
            >>> client.wait("study").weight
            7.0
        """
        buffer = self._buffer
        if len(buffer.values) >= buffer.capacity:
            buffer.check_open()
            self.flush()
        buffer.values.extend((x if type(x) in NUMBER_TYPES else copy_x(x), y, w, t, key))

    def flush(self) -> None:
        """Send all that has been added.

        Raises:
            InputError: An observation did not match the model, and will be counted as rejected.
            DeliveryError: Some observations could not be delivered, and are in `unsent`.

        Examples:
            >>> with client.producer("study") as producer:
            ...     producer.add(6, 83)
            ...     producer.flush()
            ...     client.wait("study").n
            6
        """
        self._flusher.flush()

    @property
    def unsent(self) -> list[Batch]:
        """The observations that have been added but not delivered, oldest first."""
        with self._flusher.lock:
            return self._buffer.unsent

    def close(self) -> None:
        """Accept no more observations, and `flush`.

        Raises:
            DeliveryError: Some observations could not be delivered, and are in `unsent`.

        Examples:
            >>> producer = client.producer("study")
            >>> producer.add(6, 83)
            >>> producer.close()
            >>> producer.unsent
            []
        """
        self._flusher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Flusher:
    """Sends a Producer's buffer. It outlives the Producer until the buffer has been delivered."""

    def __init__(self, executor: RedisExecutor, buffer: ProducerBuffer) -> None:
        self._executor, self._buffer = executor, buffer
        self.reset_process_state()
        _FLUSHERS.add(self)

    def reset_process_state(self) -> None:
        self._buffer.clear()
        self.lock, self._stopped = threading.RLock(), threading.Event()
        self._timer: threading.Thread | None = None

    def flush(self) -> None:
        with self.lock:
            if not (self._timer or self._buffer.is_closed):
                # Unlike atexit's hooks, this also runs when a multiprocessing child exits.
                self._exit_hook = Finalize(None, self.close, exitpriority=0)
                self._timer = threading.Thread(target=self._send_periodically, daemon=True)
                self._timer.start()
                _install_sigterm_handler()
            self._executor.run(self._buffer.flush())

    def close(self) -> None:
        with self.lock:
            self._buffer.close()
            self._stopped.set()
            if self._timer:
                self._exit_hook.cancel()
            self.flush()

    def send_if_open(self) -> bool:
        """Try to send the buffer, unless it is closed. Return whether that succeeded."""
        with self.lock, suppress(StreamlrError):  # the owner's next call raises it
            if not self._buffer.is_closed:
                self._executor.run(self._buffer.send())
                return True
        return False

    def release(self) -> None:
        """Close, once the Producer is unreachable. If sending fails, the timer keeps trying.

        A process can be killed as soon as a task has returned, as by `multiprocessing.Pool`.
        """
        if self._timer not in (None, threading.current_thread()) and self.send_if_open():
            self.close()

    def _send_periodically(self) -> None:
        while not self._stopped.wait(self._buffer.interval):
            self.send_if_open()


def _install_sigterm_handler() -> None:
    """In a multiprocessing child, which its parent ends with SIGTERM, send all buffers first."""

    def handle_sigterm(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=send_and_terminate).start()  # the main thread may be sending

    def send_and_terminate() -> None:
        for flusher in list(_FLUSHERS):
            flusher.send_if_open()
        signal.raise_signal(signal.SIGTERM)

    if parent_process() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(ValueError):  # only the main thread can install a handler
            signal.signal(signal.SIGTERM, handle_sigterm)


class AsyncProducer:
    """A `Producer` for the tasks of one event loop, with the same methods as coroutines.

    `add` waits only while the buffer is full or after a failed delivery. Cancelling a call loses
    nothing that had been added, and sends nothing twice.
    """

    def __init__(self, executor: AsyncRedisExecutor, buffer: ProducerBuffer) -> None:
        self._executor, self._buffer = executor, buffer
        self._lock = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"<AsyncProducer for {self._buffer.model!r}>"

    async def add(self, x: Any, y: Any, w: Any = None, t: Any = None, key: Any = None) -> None:
        """Add one observation. See `Producer.add`."""
        buffer = self._buffer
        while len(buffer.values) >= buffer.capacity:
            buffer.check_open()
            await self.flush()
        buffer.values.extend((x if type(x) in NUMBER_TYPES else copy_x(x), y, w, t, key))

    async def flush(self) -> None:
        """Send all that has been added. See `Producer.flush`."""
        if not (self._timer or self._buffer.is_closed):
            self._timer = asyncio.create_task(self._send_periodically())
            self._timer.add_done_callback(_TIMER_TASKS.discard)
            _TIMER_TASKS.add(self._timer)
            await asyncio.sleep(0)  # a task that is cancelled before it starts skips its `finally`
        async with self._lock:
            await self._executor.run(self._buffer.flush())

    @property
    def unsent(self) -> list[Batch]:
        """The observations that have been added but not delivered, oldest first."""
        return self._buffer.unsent

    async def close(self) -> None:
        """Accept no more observations, and `flush`."""
        self._buffer.close()
        if self._timer:
            self._timer.cancel()
        await self.flush()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send_periodically(self) -> None:
        try:
            while True:
                await asyncio.sleep(self._buffer.interval)
                with suppress(StreamlrError):  # the owner's next call raises it
                    async with self._lock:
                        await self._executor.run(self._buffer.send())
        finally:
            if not self._buffer.is_closed:  # the event loop is shutting down
                self._buffer.close()
                await self.flush()


def _reset_after_fork() -> None:
    """Empty each producer in a child: the parent sends what it held, and has its timer thread."""
    for flusher in _FLUSHERS:
        flusher.reset_process_state()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
