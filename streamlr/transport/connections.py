"""Connections, their pool, and the round trips made on them.

Blocking and asyncio code share these classes, so the methods are coroutines. Those of a blocking
connection never suspend, and `run_blocking` runs them without an event loop.
"""

import os
import socket
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, cast

import redis
import redis.asyncio
lazy import fakeredis

from streamlr.transport.operation import Outcome, Request
from streamlr.transport.protocol import CONNECTION_ERRORS, Command, Replies, pack_commands
from streamlr.transport.router import Router
from streamlr.transport.urls import Endpoint, Node

# Replies must stay RESP2 bytes, and only an operation knows whether it is safe to send twice.
_FIXED_OPTIONS = {"protocol": 2, "decode_responses": False, "health_check_interval": 0}
_RETRY_OPTIONS = ("retry", "retry_on_error", "retry_on_timeout")


def run_blocking[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine`, which must not suspend, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking connection has suspended")


class _AliasedSSLConnection(redis.SSLConnection):
    """Connects to `host`, and verifies the certificate against `tls_hostname`."""

    tls_hostname: str

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> Any:
        host, self.host = self.host, self.tls_hostname
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = host


class _AsyncAliasedSSLConnection(redis.asyncio.SSLConnection):
    tls_hostname: str

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self.tls_hostname}


class Connection:
    """A blocking connection to a node. `raw` is the redis-py connection."""

    is_async = False

    def __init__(self, endpoint: Endpoint, node: Node) -> None:
        raw_class, options = (node.is_sentinel and endpoint.sentinel_config) or endpoint.config
        self.node, self.timeout = node, options.get("socket_timeout")
        options = {k: v for k, v in options.items() if k not in _RETRY_OPTIONS} | _FIXED_OPTIONS
        if node.host:
            options |= {"host": node.host, "port": node.port}
        if self.is_async:
            options["socket_timeout"] = None  # redis-py's timeout can swallow a cancellation
        if node.tls_hostname:
            raw_class = _AsyncAliasedSSLConnection if self.is_async else _AliasedSSLConnection
        if issubclass(raw_class, redis.asyncio.connection.AbstractConnection) != self.is_async:
            raw_class = _get_counterpart(raw_class, self.is_async)
            options = {k: v for k, v in options.items() if "ocsp" not in k and k != "client_class"}
        self.raw: Any = raw_class(**options)
        self.raw.tls_hostname = node.tls_hostname

    async def connect(self) -> None:
        self.raw.connect()

    async def has_unread_data(self) -> bool:
        return bool(self.raw.can_read())

    async def send(self, commands: Sequence[Command]) -> None:
        self.raw.send_packed_command(pack_commands(commands), check_health=False)

    async def receive(self, count: int, block_timeout: float = 0) -> Replies:
        """Read `count` replies, each of which may be delayed by `block_timeout` seconds."""
        replies = []
        for _ in range(count):
            if block_timeout:
                self.raw.can_read(block_timeout)
            try:
                replies.append(self.raw.read_response())
            except redis.ResponseError as error:
                replies.append(error.with_traceback(None))
        return replies

    async def read_message(self, timeout: float) -> Any:
        """Read a Pub/Sub message, or return None after `timeout` seconds."""
        return self.raw.read_response() if self.raw.can_read(timeout) else None

    async def close(self) -> None:
        self.raw.disconnect()


def _get_counterpart(raw_class: type[Any], is_async: bool) -> Any:
    """Return the asyncio equivalent of `raw_class` if `is_async`, and else the blocking one."""
    if raw_class.__module__.startswith("fakeredis"):
        return fakeredis.FakeAsyncRedisConnection if is_async else fakeredis.FakeRedisConnection
    old, new = (redis, redis.asyncio) if is_async else (redis.asyncio, redis)
    names = "SSLConnection", "UnixDomainSocketConnection", "Connection"
    return next(getattr(new, name) for name in names if issubclass(raw_class, getattr(old, name)))


class ConnectionPool:
    """Idle connections by address. It needs no lock: each update is one list or dict operation."""

    def __init__(self, router: Router, connection_class: type[Connection]) -> None:
        self.router, self._connection_class = router, connection_class
        self._idle: dict[tuple[Any, ...], list[Connection]] = {}  # by Node without its generation
        self._pid = os.getpid()

    async def acquire(self, node: Node) -> Connection:
        """Return an open connection to the server that is now at the address of `node`."""
        self.router.check_quarantine(node)
        if self._pid != os.getpid():  # after a fork, the idle connections belong to the parent
            self._idle, self._pid = {}, os.getpid()
        try:
            connection = self._idle[node[:-1]].pop()
        except LookupError:
            return await self._connect(node)
        if connection.node == node:
            try:
                if not await connection.has_unread_data():
                    return connection
            except CONNECTION_ERRORS:
                self.router.record_disconnect(node)
        await connection.close()
        return await self._connect(node)

    def release(self, connection: Connection) -> None:
        self._idle.setdefault(connection.node[:-1], []).append(connection)

    async def close_idle(self, node: Node | None = None) -> None:
        """Close the idle connections to `node`, or to all nodes."""
        for address in [node[:-1]] if node else list(self._idle):
            for connection in self._idle.pop(address, ()):
                await connection.close()

    async def _connect(self, node: Node) -> Connection:
        connection = self._connection_class(self.router.endpoint, node)
        try:
            await connection.connect()
        except Exception as error:
            await connection.close()
            raise self.router.convert_error(node, error) from None
        return connection


class RoundTrip:
    """Routed requests in flight on one connection. Nothing is ever sent twice.

    A connection error is not raised: it becomes the outcome of each request that is still unread.
    """

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self.connection: Connection | None = None

    async def send(self, requests: Sequence[Request]) -> None:
        """Acquire a connection to the common target of `requests`, and send them."""
        self._node: Node = requests[0].target  # type: ignore[assignment]
        self._unread_count = len(requests)
        self._early_outcome: Outcome | None = None
        commands = requests[0].commands
        if len(requests) > 1:
            commands = [command for request in requests for command in request.commands]
        try:
            self.connection = connection = await self._pool.acquire(self._node)
            if guard := requests[0].guard:
                await connection.send(guard)
                if failures := [r for r in await connection.receive(len(guard)) if r != b"OK"]:
                    await connection.send([("UNWATCH",)])
                    await connection.receive(1)
                    self._early_outcome = self._pool.router.get_outcome(self._node, failures[:1])
                    self._unread_count = 0
                    return
            await connection.send(commands)
        except Exception as error:
            await self._fail(error)

    async def receive(self, requests: Sequence[Request]) -> list[Outcome]:
        """Read the outcomes of `requests`, which are the next of those that were sent."""
        if self._early_outcome or not self.connection:
            return [cast(Outcome, self._early_outcome)] * len(requests)
        count, block_timeout = 0, 0.0
        for request in requests:
            count += len(request.commands)
            block_timeout += request.block_timeout
        try:
            replies = await self.connection.receive(count, block_timeout)
        except Exception as error:
            return [await self._fail(error)] * len(requests)
        self._unread_count -= len(requests)
        outcomes, end = [], 0
        for request in requests:
            start, end = end, end + len(request.commands)
            outcomes.append(self._pool.router.get_outcome(self._node, replies[start:end]))
        return outcomes

    async def finish(self, may_reuse: bool = True) -> None:
        """Return the connection to the pool if `may_reuse` and no reply is unread, or close it."""
        connection, self.connection = self.connection, None
        if connection and may_reuse and not self._unread_count:
            self._pool.release(connection)
        elif connection:
            await connection.close()

    async def _fail(self, error: Exception) -> Exception:
        self._early_outcome = error = self._pool.router.convert_error(self._node, error, True)
        await self.finish(may_reuse=False)
        await self._pool.close_idle(self._node)  # they are probably broken too
        return error
