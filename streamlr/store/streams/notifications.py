"""Three ways to detect new stream entries: client tracking, a blocking read, and polling."""

import time
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import batched
from selectors import BaseSelector
from typing import NamedTuple

from redis.crc import key_slot

from streamlr.errors import ServerError, UnavailableError
from streamlr.store.schema.keys import PREFIX, get_redis_keys
from streamlr.store.streams.entries import Entry
from streamlr.store.streams.info import parse_entry_id
from streamlr.transport.executor import RedisExecutor
from streamlr.transport.listener import Listener
from streamlr.transport.operation import Request, get_primaries
from streamlr.transport.protocol import Command
from streamlr.transport.urls import Node

MAX_MESSAGES = 1000  # per read, so that a flood of notifications cannot starve learning
MAX_MISSED_PINGS = 3  # a connection can die without being closed
BLOCK_TIMEOUT_MS = 1000  # after which the blocking read can move to another stream
MAX_PREFETCHED = 8  # entries, any of which may be large
MAX_POLLED_KEYS = 100  # per command; each stream may reply with an entry of 2 MB


class KeyChangeListener:
    """Receives the name of each model key that is written to, from every primary.

    It uses client tracking in broadcast mode. Unlike a blocking XREAD, that costs the same for
    10,000 models as for one, spans Cluster slots, and reports models that do not exist yet.
    """

    def __init__(self, executor: RedisExecutor, selector: BaseSelector) -> None:
        self._executor, self._selector = executor, selector
        self._listeners: dict[Node, Listener] = {}
        self._missed_pings: dict[Node, int] = {}
        self.buffered_nodes: set[Node] = set()
        """The nodes with messages in a buffer, which the selector cannot report."""
        self.is_active = False
        """Whether every node is connected. If not, the caller must poll."""
        self.denial: str | None = None
        """The error with which a reachable node denied client tracking."""

    def check_connections(self) -> bool:
        """Ping each node and reconnect as needed. Return whether notifications were missed."""
        nodes = set(self._executor.run(get_primaries()))
        for node, listener in [*self._listeners.items()]:
            self._missed_pings[node] += 1
            is_healthy = node in nodes and self._missed_pings[node] <= MAX_MISSED_PINGS
            if not (is_healthy and listener.send(("PING",))):
                self._disconnect(node)
        connected_count = len(self._listeners)
        for node in nodes - self._listeners.keys():
            try:
                with suppress(UnavailableError):
                    self._connect(node)
            except ServerError as error:
                self.denial = str(error)
        self.is_active = len(self._listeners) == len(nodes)
        return len(self._listeners) > connected_count

    def read_changed_keys(self, readable: Container[Listener]) -> set[bytes]:
        """Return the Redis keys that the `readable` listeners report as written to."""
        keys: set[bytes] = set()
        buffered, self.buffered_nodes = self.buffered_nodes, set()
        for node, listener in [*self._listeners.items()]:
            if listener not in readable and node not in buffered:
                continue
            self._missed_pings[node] = 0
            messages = listener.receive(MAX_MESSAGES)
            if messages is None:
                self._disconnect(node)
                continue
            if len(messages) == MAX_MESSAGES:
                self.buffered_nodes.add(node)
            for message in messages:
                if message[0] == b"message":  # not a pong
                    keys.update(message[2] or ())
        return keys

    def close(self) -> None:
        for node in [*self._listeners]:
            self._disconnect(node)

    def _connect(self, node: Node) -> None:
        listener = Listener(self._executor, node, self._selector)
        (client_id,) = listener.execute(("CLIENT", "ID"))
        track = ("CLIENT", "TRACKING", "ON", "REDIRECT", client_id, "BCAST", "PREFIX", PREFIX)
        listener.execute(("PING",), track, ("SUBSCRIBE", "__redis__:invalidate"))
        listener.register()
        self._listeners[node], self._missed_pings[node] = listener, 0

    def _disconnect(self, node: Node) -> None:
        self._listeners.pop(node).close()
        self._executor.router.invalidate_topology()
        self.is_active = False


class Prefetched(NamedTuple):
    """The result of a blocking read."""

    model: str
    after_id: str
    entries: list[Entry]
    """Empty if the read timed out or failed."""


class Prefetcher:
    """A blocking XREAD on one input stream, which saves the round trip after a notification."""

    def __init__(self, executor: RedisExecutor, selector: BaseSelector) -> None:
        self._executor, self._selector = executor, selector
        self.listener: Listener | None = None
        self.model: str | None = None
        """The model whose stream is being read."""
        self._after_id, self._started_at = "", 0.0

    def start(self, model: str, after_id: str) -> None:
        """Start reading the entries of `model` after `after_id`, unless a read is in progress."""
        if self.model:
            return
        executor, stream = self._executor, get_redis_keys(model).input_stream
        try:
            topology = executor.router.cached_topology or executor.run(
                executor.router.get_topology()
            )
            if not self.listener or self.listener.node != topology.get_node(stream):
                self.close()
                self.listener = Listener(executor, topology.get_node(stream), self._selector)
                self.listener.register()
        except ServerError:
            return
        options = "COUNT", MAX_PREFETCHED, "BLOCK", BLOCK_TIMEOUT_MS
        if self.listener.send(("XREAD", *options, "STREAMS", stream, after_id)):
            self.model, self._after_id, self._started_at = model, after_id, time.monotonic()
        else:
            self.close()

    def receive(self) -> Prefetched | None:
        """Return the result of the read in progress, if any. `listener` must be readable."""
        model, self.model = self.model, None
        replies = self.listener.receive(1, is_readable=True) if self.listener else None
        if replies is None:
            self.close()
        entries = replies[0][0][1] if replies and replies[0] else []
        return Prefetched(model, self._after_id, entries) if model else None

    @property
    def is_overdue(self) -> bool:
        """Whether the connection appears to have died without being closed."""
        elapsed_ms = 1000 * (time.monotonic() - self._started_at)
        return bool(self.model) and elapsed_ms > 3 * BLOCK_TIMEOUT_MS

    def close(self) -> None:
        if self.listener:
            self.listener.close()
        self.listener = self.model = None


class PollTarget(NamedTuple):
    """A Redis key to poll for a model."""

    model: str
    key: bytes
    after_id: str | None
    """For a stream, the id after which an entry is new. None polls for the key's deletion."""


class Poller:
    """Checks many keys with few commands, where client tracking is not available."""

    def __init__(self, executor: RedisExecutor) -> None:
        self._executor = executor
        self._group_by_slot = False  # set once a Cluster has rejected a cross-slot command
        self.command_count = 0
        """Of the last poll."""

    def poll(self, targets: Sequence[PollTarget]) -> set[str]:
        """Return the models whose `targets` may have changed."""
        compatible = defaultdict(list)
        for target in targets:
            slot = self._group_by_slot and key_slot(target.key)
            compatible[target.after_id is None, slot].append(target)
        groups = [
            group
            for each in compatible.values()
            for group in batched(each, MAX_POLLED_KEYS, strict=False)
        ]
        requests = {i: Request(g[0].key, [_build_poll_command(g)]) for i, g in enumerate(groups)}
        self.command_count = len(requests)
        models: set[str] = set()
        for index, outcome in self._executor.send_requests(requests):
            reply, group = outcome if isinstance(outcome, Exception) else outcome[0], groups[index]
            self._group_by_slot |= isinstance(reply, Exception) and "same slot" in str(reply)
            if isinstance(reply, list):
                changed = {key for key, _ in reply}
                models.update(target.model for target in group if target.key in changed)
            elif reply not in (None, len(group)):  # an error or a deleted key: check them all
                models.update(target.model for target in group)
        return models


def _build_poll_command(targets: Sequence[PollTarget]) -> Command:
    if targets[0].after_id is None:
        return ("EXISTS", *(target.key for target in targets))
    # If several models share a source, the lowest position stands for all.
    ids: dict[bytes, str] = {}
    for _, key, after_id in targets:
        ids[key] = min(ids.get(key, str(after_id)), str(after_id), key=parse_entry_id)
    return ("XREAD", "COUNT", 1, "STREAMS", *ids, *ids.values())
