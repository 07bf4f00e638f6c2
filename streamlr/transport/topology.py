"""Discovery of the primary nodes of a standalone server, a Cluster or a Sentinel group."""

import math
import random
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from streamlr.errors import ServerError, UnavailableError
from streamlr.transport.operation import Pipeline, RedisOperation, Request, execute_unchecked
from streamlr.transport.protocol import check_replies, pairs_to_dict
from streamlr.transport.urls import Endpoint, Node

# A primary does not report that it has been replaced, so a topology expires after these seconds.
SENTINEL_TTL = 1.0
STANDALONE_TTL = 2.0


class Topology(NamedTuple):
    """The mapping from keys to nodes."""

    slots: Sequence[Node]
    """The primary of each Cluster slot, or the only primary."""
    ttl: float = math.inf
    """Seconds for which it is valid, unless a request fails."""
    identity: tuple[Any, ...] = ()
    """The role and run id of a standalone server, as far as it reports them."""
    sentinels: Sequence[Node] = ()
    replica_count: int = 0
    """The replicas that the Sentinels know, including those that are down."""
    is_failing_over: bool = False

    @property
    def primaries(self) -> list[Node]:
        return list(dict.fromkeys(self.slots))

    @property
    def is_cluster(self) -> bool:
        return len(self.slots) > 1

    def get_node(self, key: bytes) -> Node:
        return self.slots[key_slot(key) if len(self.slots) > 1 else 0]


def discover_topology(
    endpoint: Endpoint, seed: Node, previous: Topology | None
) -> RedisOperation[Topology]:
    """Query the Sentinels of `endpoint`, a Cluster node of `previous`, or else `seed`."""
    if endpoint.sentinels:
        return (yield from _discover_master(endpoint, previous))
    # The order is random, so that a node with a stale view of the Cluster is not always chosen.
    members = [node for node in previous.primaries if node.host] if previous else []
    for member in random.sample(members, len(members)):
        with suppress(UnavailableError):
            return (yield from _discover_cluster(endpoint, member))
    hello, info = yield from execute_unchecked(seed, ("HELLO", 2), ("INFO", "server"))
    fields = {} if isinstance(hello, Exception) else pairs_to_dict(hello)
    if fields.get(b"server") == b"redis" and int(fields[b"version"].split(b".")[0]) < 7:
        raise ServerError(f"streamlr needs Redis 7 or Valkey; {endpoint.location} is older")
    if fields.get(b"mode") == b"cluster":
        return (yield from _discover_cluster(endpoint, seed))
    identity = fields.get(b"role"), *re.findall(r"run_id:(\w+)", str(info))
    return Topology([seed], STANDALONE_TTL, identity)


def _discover_cluster(endpoint: Endpoint, member: Node) -> RedisOperation[Topology]:
    (ranges,) = check_replies((yield from execute_unchecked(member, ("CLUSTER", "SLOTS"))))
    seed_host = endpoint.config.options.get("host", "localhost")
    owners = {}
    for first, last, (host, port, *_), *_ in ranges:
        address = (host or b"").decode() or member.host or seed_host, port
        owners[first, last] = Node(*(endpoint.address_remap or tuple)(address))
    hostname = member.tls_hostname
    if not member.host:
        hostname = yield from _find_tls_hostname(endpoint, set(owners.values()), seed_host)
    slots = [member] * REDIS_CLUSTER_HASH_SLOTS
    for (first, last), node in owners.items():
        slots[first : last + 1] = [node._replace(tls_hostname=hostname)] * (last + 1 - first)
    return Topology(slots)


def has_promoted_replica(
    endpoint: Endpoint, primary: Node, connected_count: int
) -> RedisOperation[bool]:
    """Return whether a replica has replaced the Cluster node `primary` without its knowledge.

    Such a replica disconnects first. They are asked only if `primary` knows of more than
    `connected_count`, and one that cannot be reached counts as down.
    """
    (table,) = yield from execute_unchecked(primary, ("CLUSTER", "NODES"))
    own_id = "".join(re.findall(r"(\w{40}) \S+ myself", str(table)))
    addresses = re.findall(rf"(\S+):(\d+)@\S+ slave(?:,nofailover)? {own_id} ", str(table))
    if len(addresses) <= connected_count:
        return False
    remap = endpoint.address_remap or tuple
    replicas = (Node(*remap((host, int(port)))) for host, port in addresses)
    nodes = [replica._replace(tls_hostname=primary.tls_hostname) for replica in replicas]
    outcomes = yield Pipeline([Request(node, [("HELLO", 2)]) for node in nodes])
    replies = (outcome[0] for outcome in outcomes if isinstance(outcome, list))
    return any(isinstance(reply, list) and b"master" in reply for reply in replies)


def _find_tls_hostname(
    endpoint: Endpoint, nodes: set[Node], seed_host: str
) -> RedisOperation[str | None]:
    """Return `seed_host` if `nodes` are announced by IP addresses that their certificate lacks."""
    if "SSL" not in endpoint.config.connection_class.__name__:
        return None
    outcomes = yield Pipeline([Request(node, [("PING",)]) for node in nodes])
    return seed_host if any("IP address mismatch" in str(each) for each in outcomes) else None


class _SentinelReport(NamedTuple):
    """The state of a master according to one Sentinel."""

    epoch: int
    master: Node
    replica_count: int
    is_promoting: bool
    peers: list[Node]


def _discover_master(endpoint: Endpoint, previous: Topology | None) -> RedisOperation[Topology]:
    """Query every Sentinel, since at first only the leader of a failover knows of it."""
    known = list(dict.fromkeys([*endpoint.sentinels, *(previous.sentinels if previous else ())]))
    outcomes = yield _query_sentinels(endpoint.service_name, known)
    peers = {peer for report in _parse_reports(outcomes) for peer in report.peers}
    outcomes += yield _query_sentinels(endpoint.service_name, peers.difference(known))
    if not (reports := _parse_reports(outcomes)):
        if previous:
            return previous._replace(is_failing_over=False)  # the master works without Sentinels
        for outcome in outcomes:
            if isinstance(outcome, list):
                check_replies(outcome)
        raise outcomes[0]
    newest = max(reports, key=lambda report: report.epoch)
    hostname = (previous and previous.slots[0].tls_hostname) or (
        yield from _find_tls_hostname(endpoint, {newest.master}, known[0].host or "")
    )
    return Topology(
        [newest.master._replace(tls_hostname=hostname)],
        SENTINEL_TTL,
        sentinels=list(peers),
        replica_count=max(report.replica_count for report in reports),
        is_failing_over=any(each.is_promoting and each.epoch == newest.epoch for each in reports),
    )


def _query_sentinels(service_name: str, sentinels: Iterable[Node]) -> Pipeline:
    subcommands = "MASTER", "GET-MASTER-ADDR-BY-NAME", "SENTINELS"
    commands = [("SENTINEL", subcommand, service_name) for subcommand in subcommands]
    return Pipeline([Request(sentinel, commands) for sentinel in sentinels])


def _parse_reports(outcomes: list[Any]) -> list[_SentinelReport]:
    return [
        _parse_report(*outcome)
        for outcome in outcomes
        if isinstance(outcome, list) and all(isinstance(reply, list) for reply in outcome)
    ]


def _parse_report(master: list[Any], address: list[bytes], peers: list[Any]) -> _SentinelReport:
    fields = pairs_to_dict(master)
    # `address` changes as soon as the replica is promoted, and `master` when the failover ends.
    is_promoted = address != [fields[b"ip"], fields[b"port"]]
    return _SentinelReport(
        epoch=int(fields[b"config-epoch"]),
        master=Node(address[0].decode(), int(address[1])),
        replica_count=int(fields[b"num-slaves"]),
        is_promoting=b"failover_in_progress" in fields[b"flags"] and not is_promoted,
        peers=[
            Node(peer[b"ip"].decode(), int(peer[b"port"]), is_sentinel=True)
            for peer in map(pairs_to_dict, peers)
            if b"s_down" not in peer[b"flags"]
        ],
    )
