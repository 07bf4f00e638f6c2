"""A dedicated blocking connection whose replies are awaited with a selector."""

from selectors import EVENT_READ, BaseSelector
from typing import Any

from redis import RedisError

from streamlr.transport.connections import run_blocking
from streamlr.transport.executor import RedisExecutor
from streamlr.transport.protocol import Command, Replies, check_replies, pack_commands
from streamlr.transport.urls import Node


class Listener:
    """It is the `data` of its selector key. After a failure, it can only be closed."""

    def __init__(self, executor: RedisExecutor, node: Node, selector: BaseSelector) -> None:
        self.node, self._router, self._selector = node, executor.router, selector
        self._connection = run_blocking(executor.pool.acquire(node))
        self._raw = self._connection.raw
        self._descriptor: int | None = None

    def execute(self, *commands: Command) -> Replies:
        """Execute `commands` and return their replies. An error closes the listener."""
        try:
            run_blocking(self._connection.send(commands))
            replies = run_blocking(self._connection.receive(len(commands)))
            if isinstance(outcome := self._router.get_outcome(self.node, replies), Exception):
                raise outcome
            return check_replies(outcome)
        except Exception as error:
            self.close()
            raise self._router.convert_error(self.node, error) from None

    def register(self) -> None:
        """Add the socket to the selector. redis-py has no public accessor for it."""
        self._descriptor = self._selector.register(self._raw._sock, EVENT_READ, self).fd

    def send(self, command: Command) -> bool:
        """Send `command` without reading its reply, and return whether that succeeded."""
        try:
            self._raw.send_packed_command(pack_commands([command]), check_health=False)
        except RedisError, OSError:
            return False
        return True

    def receive(self, max_count: int, is_readable: bool = False) -> list[Any] | None:
        """Return up to `max_count` replies that have arrived, or None after an error.

        `is_readable` means that the selector has just reported the first reply.
        """
        try:
            replies = [self._raw.read_response()] if is_readable else []
            while len(replies) < max_count and self._raw.can_read():
                replies.append(self._raw.read_response())
        except RedisError, OSError:
            return None
        return replies

    def close(self) -> None:
        if self._descriptor is not None:
            self._selector.unregister(self._descriptor)
        self._raw.disconnect()
