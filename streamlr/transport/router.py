"""Routing of requests to nodes, confirmation of replication, and conversion of errors."""

import re
import time
from typing import cast

import redis

from streamlr.errors import ServerError, UnavailableError
from streamlr.transport import protocol, urls
from streamlr.transport.operation import Outcome, RedisOperation, Request, Sleep, execute_unchecked
from streamlr.transport.protocol import CONNECTION_ERRORS, Replies
from streamlr.transport.topology import Topology, discover_topology, has_promoted_replica
from streamlr.transport.urls import Endpoint, Node

# Seconds for which one of several nodes is skipped after a timeout. A higher value delays the
# other nodes less often, and notices a recovery later.
QUARANTINE_SECONDS = 10

# WAIT cannot distinguish a slow replica from a dead one, so it is short and followed by polling.
WAIT_TIMEOUT_MS = 100
REPLICATION_TIMEOUT = 5.0  # seconds, for a replica that is alive but lagging
REPLICATION_POLL_INTERVAL = 0.02  # seconds
MAX_REPLICA_LAG = 1  # seconds since a replica's last acknowledgement; it sends one every second
REPLICA_COUNT_TTL = 1.0  # seconds


class Router:
    """Caches the topology. It performs no I/O itself, and threads may share it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._seed = endpoint, Node()
        self._topology: Topology | None = None
        self._expires_at = 0.0
        self._quarantined_until: dict[Node, float] = {}
        self._replica_counts: dict[Node, tuple[int, float]] = {}  # each with its expiry time
        self._has_connected = False  # if not, a wrong address is more likely than an outage

    @property
    def cached_topology(self) -> Topology | None:
        return self._topology if time.monotonic() < self._expires_at else None

    def get_topology(self) -> RedisOperation[Topology]:
        """Return the cached topology, or discover it if that has expired."""
        if topology := self.cached_topology:
            return topology
        previous = self._topology
        topology = yield from self._prepare(discover_topology(self.endpoint, self._seed, previous))
        if topology.identity and previous and topology.identity != previous.identity:
            self.record_disconnect(self._seed)
            topology = topology._replace(slots=[self._seed])
        self._topology, self._expires_at = topology, time.monotonic() + topology.ttl
        self._has_connected = True
        return topology

    def invalidate_topology(self) -> None:
        self._expires_at = 0.0

    def record_disconnect(self, node: Node) -> None:
        """Record that the address of `node` may now lead to another server, as after a failover."""
        self.invalidate_topology()
        if node == self._seed:
            self._replica_counts.pop(node, None)
            self._seed = Node(generation=node.generation + 1)

    def check_quarantine(self, node: Node) -> None:
        """Raise UnavailableError if `node` has timed out recently."""
        if self._quarantined_until and time.monotonic() < self._quarantined_until.get(node, 0):
            raise self.convert_error(node, ConnectionError("a node does not respond"))

    def route_request(self, request: Request) -> Request | None:
        """Return `request` with a node as its target, and with a WAIT if it needs one.

        Return None if the cached topology or replica count has expired: use `refresh_route` then.
        """
        node, now = request.target, time.monotonic()
        if isinstance(node, bytes):
            if now >= self._expires_at or not self._topology:
                return None
            node = self._topology.get_node(node)
        replica_count = 0
        if request.durable:
            replica_count, expires_at = self._replica_counts.get(node, (0, 0))
            if now >= expires_at:
                return None
        return _build_routed_request(request, node, replica_count)

    def refresh_route(self, request: Request) -> RedisOperation[Request]:
        """Route `request`, whose target is a key, after reading what `route_request` lacked."""
        node = (yield from self.get_topology()).get_node(cast(bytes, request.target))
        offsets = (yield from self._prepare(self._read_offsets(node)))[1] if request.durable else ()
        return _build_routed_request(request, node, len(offsets))

    def needs_confirmation(self, request: Request, routed: Request) -> bool:
        """Return whether `request`, which was sent as `routed`, is a write that has replicas."""
        if not (request.durable and self._topology):
            return False
        return routed.commands is not request.commands or self._topology.replica_count > 0

    def confirm_replication(
        self, request: Request, routed: Request, outcome: Outcome
    ) -> RedisOperation[Outcome]:
        """Return the `outcome` of a durable `request` once no planned failover can undo it.

        `routed` is the request as it was sent. The reply to its WAIT is removed.
        """
        if isinstance(outcome, Exception) or len(outcome) < len(routed.commands):
            return outcome  # a connection error, or the guard has failed
        assert self._topology
        expected = acknowledged = 0  # replicas
        if len(outcome) > len(request.commands) and isinstance(reply := outcome.pop(), int):
            expected, acknowledged = routed.commands[-1][1], reply
        if acknowledged >= max(expected, self._topology.replica_count):
            return outcome
        # A replica is slow, down or being promoted. Only a fresh topology shows a promotion.
        node, location = cast(Node, routed.target), self.endpoint.location
        try:
            if acknowledged < expected and (yield from self._wait_for_replicas(node)) < expected:
                # With min-replicas-to-write, a primary that is being replaced rejects the retry.
                raise UnavailableError(f"Redis at {location} has lost a replica")
            self.invalidate_topology()
            topology = yield from self.get_topology()
            if topology.is_failing_over or topology.get_node(cast(bytes, request.target)) != node:
                raise UnavailableError(f"Redis at {location} is failing over")
        except ServerError as error:
            error.outcome_unknown = True
            return error
        return outcome

    def get_outcome(self, node: Node, replies: Replies) -> Outcome:
        """Return `replies` from `node`, or an UnavailableError if one is a transient error."""
        if error := protocol.find_transient_error(replies):
            return self.convert_error(node, error, not isinstance(replies[0], Exception))
        return replies

    def convert_error(
        self, node: Node, error: Exception, outcome_unknown: bool = False
    ) -> Exception:
        """Convert `error` from `node` to a streamlr error. An outage invalidates the topology."""
        if not isinstance(error, redis.RedisError | OSError):
            return error
        if not (isinstance(error, CONNECTION_ERRORS) or protocol.find_transient_error([error])):
            return protocol.convert_error_reply(error)
        self.record_disconnect(node)
        self._has_connected |= isinstance(error, redis.BusyLoadingError)
        has_peers = node.is_sentinel or (self._topology and self._topology.is_cluster)
        if isinstance(error, redis.TimeoutError | TimeoutError) and node.host and has_peers:
            self._quarantined_until[node] = time.monotonic() + QUARANTINE_SECONDS
        converted = self._describe_outage(error)
        converted.outcome_unknown = outcome_unknown
        return converted

    def _describe_outage(self, error: Exception) -> ServerError:
        location = self.endpoint.location
        is_default = location == urls.DEFAULT_URL and not self._has_connected
        if isinstance(error, redis.AuthenticationError):
            hint = "; set STREAMLR_TOKEN to the token of `streamlr up`" * is_default
            return ServerError(f"Redis at {location} refused the user name or password{hint}")
        if isinstance(error, redis.ResponseError):
            return UnavailableError(f"Redis at {location} is failing over or moving keys: {error}")
        reason = str(error).rstrip(".") or "Timeout waiting for a reply"  # asyncio's has no message
        hint = "; start it with `streamlr up`, or set STREAMLR_REDIS_URL to another server"
        return UnavailableError(f"cannot reach Redis at {location}: {reason}{hint * is_default}")

    def _prepare[T](self, operation: RedisOperation[T]) -> RedisOperation[T]:
        """Run `operation` ahead of a request. If it fails, that request was certainly not sent."""
        try:
            return (yield from operation)
        except ServerError as error:
            error.outcome_unknown = False
            raise

    def _read_offsets(self, primary: Node) -> RedisOperation[tuple[int, list[int]]]:
        """Return the replication offset of `primary`, and those of its live replicas.

        A primary that denies INFO is assumed to have no replicas.
        """
        (info,) = yield from execute_unchecked(primary, ("INFO", "replication"))
        primary_offset = re.search(r"master_repl_offset:(\d+)", str(info))
        online = re.findall(r"state=online,offset=(\d+),lag=(\d+)", str(info))
        offsets = [int(offset) for offset, lag in online if int(lag) <= MAX_REPLICA_LAG]
        is_cluster = primary_offset and self._topology and self._topology.is_cluster
        if is_cluster and (yield from has_promoted_replica(self.endpoint, primary, len(offsets))):
            self.invalidate_topology()
            raise UnavailableError(f"Redis at {self.endpoint.location} is failing over")
        self._replica_counts[primary] = len(offsets), time.monotonic() + REPLICA_COUNT_TTL
        return int(primary_offset[1]) if primary_offset else 0, offsets

    def _wait_for_replicas(self, primary: Node) -> RedisOperation[int]:
        """Wait until each live replica has all writes of `primary`. Return how many are alive."""
        deadline = time.monotonic() + REPLICATION_TIMEOUT
        written, offsets = yield from self._read_offsets(primary)
        while min(offsets, default=written) < written and time.monotonic() < deadline:
            yield Sleep(REPLICATION_POLL_INTERVAL)
            _, offsets = yield from self._read_offsets(primary)
        return len(offsets)


def _build_routed_request(request: Request, node: Node, replica_count: int) -> Request:
    _, commands, block_timeout, durable, guard = request
    if replica_count:
        commands = [*commands, ("WAIT", replica_count, WAIT_TIMEOUT_MS)]
    return Request(node, commands, block_timeout, durable, guard)
