"""The decorators that turn one RedisOperation into a blocking method and an asyncio method."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Coroutine
from functools import cached_property, partial, wraps
from numbers import Real
from typing import Any, Concatenate, get_args, overload

from streamlr.errors import InputError
from streamlr.transport.executor import Executor, RedisExecutor
from streamlr.transport.operation import RedisOperation, retry_with_backoff
lazy from streamlr.client.sender import Sender
lazy from streamlr.transport.async_executor import AsyncRedisExecutor

QUERY_TIMEOUT = 2.0  # seconds: enough for a reconnection, and short enough for interactive use


class ClientBase:
    """The state and the retry policies that all of a client's methods share."""

    _executor: Executor

    def __init__(self, timeout: float, max_backlog: int) -> None:
        for name, value in ("timeout", timeout), ("max_backlog", max_backlog):
            if not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(f"{name} must be a number from 0 up, not {value!r}")
        self._timeout, self._max_backlog = float(timeout), max_backlog
        self._query_timeout = min(QUERY_TIMEOUT, self._timeout)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of Redis at {self._executor.location}>"

    @cached_property
    def _sender(self) -> Sender:
        return Sender(self._timeout, self._max_backlog)

    def _retry_query[**P, T](
        self, function: Callable[P, RedisOperation[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> RedisOperation[T]:
        """Retry the operation `function(*args, **kwargs)` through an outage of QUERY_TIMEOUT."""
        return retry_with_backoff(partial(function, *args, **kwargs), self._query_timeout)


class BlockingBase(ClientBase):
    _executor: RedisExecutor


class AsyncBase(ClientBase):
    _executor: AsyncRedisExecutor


class client_method[**P, T]:  # noqa: N801, as with `property`
    """Exposes an operation as a plain method of `BlockingBase` and a coroutine of `AsyncBase`."""

    def __init__(self, function: Callable[Concatenate[Any, P], RedisOperation[T]]) -> None:
        def call_blocking(client: BlockingBase, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return client._executor.run(function(client, *args, **kwargs))

        async def call_async(client: AsyncBase, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await client._executor.run(function(client, *args, **kwargs))

        original = inspect.unwrap(function)
        _adapt_signature(original)
        self._blocking: Any = wraps(original)(call_blocking)
        self._async: Any = wraps(original)(call_async)
        self.__doc__, self.__module__ = original.__doc__, original.__module__  # for doctest

    @overload
    def __get__(self, client: BlockingBase, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: AsyncBase, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...

    def __get__(self, client: ClientBase | None, owner: type) -> Any:
        method = self._async if issubclass(owner, AsyncBase) else self._blocking
        return method.__get__(client, owner)


def query_method[**P, T](
    function: Callable[Concatenate[Any, P], RedisOperation[T]],
) -> client_method[P, T]:
    """Make a `client_method` of `function`, which is idempotent and is retried after an outage."""

    @wraps(function)
    def retry(client: ClientBase, /, *args: P.args, **kwargs: P.kwargs) -> RedisOperation[T]:
        return client._retry_query(function, client, *args, **kwargs)

    return client_method(retry)


def _adapt_signature(function: Any) -> None:
    """Make `help` show that `function` returns a T, not a `RedisOperation[T]`."""
    function.__qualname__ = function.__name__  # so that a TypeError names no internal class
    annotate = function.__annotate__

    def annotate_result(format: Format) -> dict[str, Any]:
        """Evaluate the annotations only on demand, since that resolves lazy imports."""
        if format != Format.VALUE:
            raise NotImplementedError
        annotations: dict[str, Any] = annotate(format)
        return annotations | {"return": get_args(annotations["return"])[0]}

    function.__annotate__ = annotate_result
