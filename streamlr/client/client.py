"""The two clients. They inherit most methods, which `operation.py` makes blocking or async."""

from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any, Literal, Self, overload

from streamlr.client.baselines import BaselineMethods
from streamlr.client.lifecycle import ModelLifecycle
from streamlr.client.listing import ListQueries
from streamlr.client.monitoring import Monitoring, follow_events, read_event_log, watch_state
from streamlr.client.operation import AsyncBase, BlockingBase
from streamlr.client.pushes import PushMethods
from streamlr.client.queries import ModelQueries
from streamlr.core.records.events import Event
from streamlr.core.records.results import State
from streamlr.transport.executor import RedisExecutor
from streamlr.transport.urls import Target
lazy from streamlr.client.buffer import ProducerBuffer
lazy from streamlr.client.producer import AsyncProducer, Producer
lazy from streamlr.transport.async_executor import AsyncRedisExecutor

MAX_BACKLOG = 10_000_000


class Client(
    PushMethods,
    ModelQueries,
    ListQueries,
    ModelLifecycle,
    BaselineMethods,
    Monitoring,
    BlockingBase,
):
    """Pushes observations to models and queries their fits. Threads may share one.

    Wherever a method takes a `model`, MODEL.KEY names one of its keys. Any method can raise
    `ServerError` if Redis fails, `UnknownModelError` if it needs a model or key that does not
    exist, and `DamagedError` if the stored model cannot be read.

    Args:
        url: A Redis URL or a redis-py client. The default is STREAMLR_REDIS_URL.
        timeout: Seconds for which a push retries through an outage or a full backlog.
        max_backlog: The number of unlearned observations at which a push waits.

    Raises:
        InputError: An argument is not valid.

    Examples:
        The examples of all methods use this client and these two models, with a worker running.

        >>> client = Client()
        >>> client.push("study", [1, 2, 3, 4, 5], [52, 57, 65, 70, 76], wait=True).n
        5
        >>> load, delay = [1, 1, 2, 2, 3, 3], [12, 54, 14, 58, 16, 62]
        >>> client.push("latency", load, delay, key=["web-1", "web-2"] * 3, wait=True).key_count
        2
    """

    def __init__(
        self, url: Target = None, timeout: float = 30, max_backlog: int = MAX_BACKLOG
    ) -> None:
        super().__init__(timeout, max_backlog)
        self._executor = RedisExecutor(url)

    def producer(self, model: str, size: int = 16_384, interval: float = 0.05) -> Producer:
        """Create a buffer that takes one observation at a time and pushes them in batches.

        Args:
            model: The model or key to push to.
            size: The number of buffered observations at which it pushes, up to 65,536.
            interval: Seconds between pushes.

        Returns:
            A Producer, which is a context manager.

        Raises:
            InputError: `model`, `size` or `interval` is not valid.

        Examples:
            >>> with client.producer("study") as producer:
            ...     producer.add(6, 83)
            >>> client.wait("study").n
            6
        """
        return Producer(self._executor, ProducerBuffer(self._sender, model, size, interval))

    def watch(self, model: str, idle: float | None = None) -> Iterator[State]:
        """Iterate over the current State and the one after each commit.

        Args:
            model: The model or key.
            idle: Seconds without a commit after which the State is yielded again.

        Returns:
            An endless iterator, which continues through outages of up to `timeout`.

        Raises:
            UnavailableError: An outage has lasted longer than `timeout`.

        Examples:
            >>> next(client.watch("study")).n
            5
        """
        executor = self._executor
        return executor.iterate(watch_state(model, idle, self._timeout, executor.database))

    @overload
    def events(self, model: str, follow: Literal[False] = False) -> list[Event]: ...
    @overload
    def events(self, model: str, follow: Literal[True]) -> Iterator[Event]: ...
    @overload
    def events(self, model: str, follow: bool) -> list[Event] | Iterator[Event]: ...

    def events(self, model: str, follow: bool = False) -> list[Event] | Iterator[Event]:
        """Return the last 1,000 events.

        Args:
            model: The model or key.
            follow: Return an endless iterator that continues with new events.

        Returns:
            The events, oldest first.

        Raises:
            UnavailableError: With `follow`, an outage has lasted longer than `timeout`.

        Examples:
            >>> client.events("study")
            []
        """
        if follow:
            return self._executor.iterate(follow_events(model, self._timeout))
        return self._executor.run(self._retry_query(read_event_log, model))

    def close(self) -> None:
        """Close the idle connections. The client opens new ones if it is used again.

        Examples:
            >>> client.close()
        """
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(
    PushMethods, ModelQueries, ListQueries, ModelLifecycle, BaselineMethods, Monitoring, AsyncBase
):
    """`Client` for asyncio, with the same arguments and methods. Tasks may share one.

    Await its methods, and iterate with `async for`. A cancelled push is counted once or not at all.

    Examples:
        >>> import asyncio
        >>> async def get_slope():
        ...     async with AsyncClient() as client:
        ...         return (await client.state("study")).slope
        >>> round(asyncio.run(get_slope()), 1)
        6.1
    """

    def __init__(
        self, url: Target = None, timeout: float = 30, max_backlog: int = MAX_BACKLOG
    ) -> None:
        super().__init__(timeout, max_backlog)
        self._executor = AsyncRedisExecutor(url)

    def producer(self, model: str, size: int = 16_384, interval: float = 0.05) -> AsyncProducer:
        """Create an AsyncProducer. The arguments are those of `Client.producer`."""
        return AsyncProducer(self._executor, ProducerBuffer(self._sender, model, size, interval))

    def watch(self, model: str, idle: float | None = None) -> AsyncIterator[State]:
        """Return an async iterator of States. The arguments are those of `Client.watch`."""
        executor = self._executor
        return executor.iterate(watch_state(model, idle, self._timeout, executor.database))

    @overload
    def events(
        self, model: str, follow: Literal[False] = False
    ) -> Coroutine[Any, Any, list[Event]]: ...
    @overload
    def events(self, model: str, follow: Literal[True]) -> AsyncIterator[Event]: ...

    def events(
        self, model: str, follow: bool = False
    ) -> Coroutine[Any, Any, list[Event]] | AsyncIterator[Event]:
        """Return the last 1,000 events, or with `follow` an async iterator. See `Client.events`."""
        if follow:
            return self._executor.iterate(follow_events(model, self._timeout))
        return self._executor.run(self._retry_query(read_event_log, model))

    async def close(self) -> None:
        """Finish the pushes whose tasks were cancelled, and close the idle connections."""
        await self._executor.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
