"""The asyncio implementation of connections and of the executor."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Any

import redis

from streamlr.errors import StreamlrError
from streamlr.transport.connections import Connection, ConnectionPool, RoundTrip
from streamlr.transport.executor import Executor
from streamlr.transport.operation import (
    Compute,
    Outcome,
    RedisOperation,
    Request,
    Shield,
    Sleep,
    log,
)
from streamlr.transport.protocol import Command, Replies, pack_commands

MAX_ROUND_TRIPS = 64  # concurrent ones per node, not counting blocking reads
REPLIES_PER_TIMEOUT = 100  # a timer for each reply would cost more than reading it


class AsyncConnection(Connection):
    """An asyncio connection to a node."""

    is_async = True

    async def connect(self) -> None:
        async with asyncio.timeout(self.timeout):
            await self.raw.connect()

    async def has_unread_data(self) -> bool:
        return bool(await self.raw.can_read())

    async def send(self, commands: Sequence[Command]) -> None:
        """Buffer `commands`. `receive` writes them, so that one timer covers the round trip."""
        self._unsent = pack_commands(commands)

    async def receive(self, count: int, block_timeout: float = 0) -> Replies:
        seconds = self.timeout and self.timeout + block_timeout
        chunks, self._unsent = self._unsent, []
        replies: Replies = []
        async with asyncio.timeout(seconds) as timeout:
            await self.raw.send_packed_command(chunks, check_health=False)
            while len(replies) < count:
                try:
                    replies.append(await self.raw.read_response())
                except redis.ResponseError as error:
                    replies.append(error.with_traceback(None))
                if seconds and len(replies) % REPLIES_PER_TIMEOUT == 0:
                    timeout.reschedule(asyncio.get_running_loop().time() + seconds)
        return replies

    async def read_message(self, timeout: float) -> Any:
        return await self.raw.read_response(timeout=timeout)

    async def close(self) -> None:
        await self.raw.disconnect(nowait=True)


class AsyncRedisExecutor(Executor):
    """Runs operations for the tasks of one event loop. Cancelling a task abandons its operation."""

    connection_class = AsyncConnection
    _loop: asyncio.AbstractEventLoop | None = None

    async def run[T](self, operation: RedisOperation[T], subscriber: RoundTrip | None = None) -> T:
        """Run `operation` and return its result."""
        self._bind_to_running_loop()
        try:
            return await self._run(operation, subscriber)
        except StreamlrError as error:
            raise error.with_traceback(None) from None

    async def iterate(self, operation: RedisOperation[Any]) -> AsyncGenerator[Any]:
        """Yield the values that the endless `operation` emits. It may subscribe to a channel."""
        self._bind_to_running_loop()
        subscriber = RoundTrip(self.pool)
        try:
            while True:
                yield await self.run(operation, subscriber)
        finally:
            await subscriber.finish(may_reuse=False)

    async def close(self) -> None:
        """Wait for the shielded operations of cancelled tasks, then close the idle connections."""
        self._bind_to_running_loop()
        if self._orphaned_tasks:
            await asyncio.wait(self._orphaned_tasks)
        await self.pool.close_idle()

    def _bind_to_running_loop(self) -> None:
        """Replace the state that belongs to another event loop."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self.pool = loop, ConnectionPool(self.router, AsyncConnection)
            self._semaphores: dict[Any, asyncio.Semaphore] = defaultdict(
                lambda: asyncio.Semaphore(MAX_ROUND_TRIPS)
            )
            self._orphaned_tasks: set[asyncio.Task[Any]] = set()

    async def _perform_local_step(self, step: Sleep | Compute | Shield) -> Any:
        match step:
            case Sleep(seconds):
                return await asyncio.sleep(seconds)
            case Compute(function):
                return await asyncio.to_thread(function)
        task = asyncio.create_task(self.run(step.operation))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._orphaned_tasks.add(task)
            task.add_done_callback(self._discard_orphaned_task)
            raise

    def _discard_orphaned_task(self, task: asyncio.Task[Any]) -> None:
        self._orphaned_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.warning("a cancelled call could not be completed: %s", error)

    async def _make_round_trip(self, requests: Sequence[Request]) -> list[Outcome]:
        if requests[0].block_timeout:
            return await super()._make_round_trip(requests)
        async with self._semaphores[requests[0].target[:2]]:  # by host and port
            return await super()._make_round_trip(requests)

    async def _make_round_trips(self, batches: Iterable[list[Request]]) -> list[list[Outcome]]:
        trips = list(map(self._make_round_trip, batches))
        return [await trips[0]] if len(trips) == 1 else await asyncio.gather(*trips)
