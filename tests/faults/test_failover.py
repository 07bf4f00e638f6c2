"""A push that has returned survives a planned failover."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from streamlr import Client
from tests.faults.proxy import Proxy
from tests.faults.topologies import (
    FAST_SYNC_OPTIONS,
    Cluster,
    SentinelGroup,
    is_primary,
    send_command,
    wait_for_replica,
)
from tests.servers import RedisServer, run_worker_thread, suspend_process, wait_until
from tests.worker.measure import add_plain_entries, assert_one_pass, get_input_stream

SIZES = {"small": 3, "large": 5000}  # added by a script, and by a transaction
PONG_PACKET_TYPE = 1  # on the Cluster bus, with which a replica announces its promotion


def generate_rows(start, stop):
    x = np.arange(start, stop, dtype=float)
    return x % 97, x % 97 + x % 5


@contextmanager
def push_continuously(url):
    """Push to two models before, during and after the block, then verify their States."""
    stop, sent = threading.Event(), dict.fromkeys(SIZES, 0)

    def push(name):
        while not stop.wait(0.01):
            client.push(f"m-{name}", *generate_rows(sent[name], sent[name] + SIZES[name]))
            sent[name] += SIZES[name]

    def wait_for_more_pushes():
        target_counts = {name: sent[name] + 20 * SIZES[name] for name in SIZES}
        wait_until(
            lambda: (
                any(p.done() for p in futures) or all(sent[n] >= target_counts[n] for n in SIZES)
            )
        )

    with Client(url, timeout=60) as client, run_worker_thread(url), ThreadPoolExecutor() as pool:
        futures = [pool.submit(push, name) for name in SIZES]
        try:
            wait_for_more_pushes()
            yield
            wait_for_more_pushes()
        finally:
            stop.set()
        for name, future in zip(SIZES, futures, strict=True):
            future.result()
            client.wait(f"m-{name}", grace=30)
            assert_one_pass(client, f"m-{name}", *generate_rows(0, sent[name]))


@pytest.mark.parametrize(("replicas", "sentinels"), [(1, 1), (2, 3)])
def test_pushes_survive_a_sentinel_failover(tmp_path, replicas, sentinels):
    """With three Sentinels, the URL does not name the one that leads it."""
    with SentinelGroup(tmp_path, replicas, sentinels) as group, push_continuously(group.url):
        promoted = group.fail_over()
        added = promoted.redis.xinfo_stream(get_input_stream("m-small"))["entries-added"]
        wait_until(
            lambda: (
                promoted.redis.xinfo_stream(get_input_stream("m-small"))["entries-added"] > added
            )
        )


def test_settings_and_deletions_survive_a_sentinel_failover(tmp_path):
    with SentinelGroup(tmp_path) as group, Client(group.url) as client:
        client.create("old")
        promoted = group.fail_over()
        client.create("new", window=50)
        client.delete("old")
        assert [(m.name, m.state.settings.window) for m in Client(promoted.url).models()] == [
            ("new", 50)
        ]


@pytest.mark.parametrize("mode", [(), ("FORCE",), ("TAKEOVER",)])
def test_pushes_survive_a_cluster_failover(tmp_path, mode):
    with Cluster(tmp_path) as cluster:
        owners = {cluster.get_node(f"m-{name}") for name in SIZES}
        replicas = {primary: cluster.add_replica(primary) for primary in owners}
        for primary, replica in replicas.items():
            wait_for_replica(primary, replica)
        with push_continuously(cluster.url):
            for primary, replica in replicas.items():
                send_command(replica, "CLUSTER", "FAILOVER", *mode)
                wait_until(lambda primary=primary: not is_primary(primary))


def test_pushes_survive_a_takeover_that_the_old_primary_learns_of_late(tmp_path):
    """The promoted replica disconnects, and the old primary accepts writes until a PING arrives."""
    with Cluster(tmp_path) as cluster:
        primary = cluster.get_node("m-small")
        wait_for_replica(primary, replica := cluster.add_replica(primary))
        with push_continuously(cluster.url):
            for node in cluster.nodes:
                send_command(node, "DEBUG", "DROP-CLUSTER-PACKET-FILTER", PONG_PACKET_TYPE)
            send_command(replica, "CLUSTER", "FAILOVER", "TAKEOVER")
            wait_until(lambda: not is_primary(primary))
            for node in cluster.nodes:
                send_command(node, "DEBUG", "DROP-CLUSTER-PACKET-FILTER", -1)


def test_pushes_continue_without_a_cluster_replica(tmp_path):
    with Cluster(tmp_path) as cluster, Client(cluster.url) as client:
        primary = cluster.get_node("m")
        wait_for_replica(primary, replica := cluster.add_replica(primary))
        client.push("m", 0, 0)
        replica.kill()
        client.push("m", 1, 1)
        assert client.info("m").backlog == 2


@pytest.fixture
def pair(tmp_path):
    with RedisServer(tmp_path / "primary", *FAST_SYNC_OPTIONS) as primary:
        follow = "--replicaof", "127.0.0.1", primary.port
        with RedisServer(tmp_path / "replica", *follow) as replica:
            wait_for_replica(primary, replica)
            yield primary, replica


def test_pushes_survive_a_failover_behind_one_address(pair):
    """The address moves, but the connections that were open stay on the demoted server."""
    primary, replica = pair
    with Proxy(primary.port) as address, push_continuously(address.url):
        send_command(primary, "FAILOVER")
        wait_until(lambda: is_primary(replica))
        address.port = replica.port
        send_command(primary, "REPLICAOF", "127.0.0.1", primary.port)  # it replicates nothing


def test_pushes_survive_a_promotion_with_min_replicas_to_write(pair):
    primary, replica = pair
    primary.redis.config_set("min-replicas-to-write", 1)
    with Proxy(primary.port) as address, push_continuously(address.url):
        send_command(replica, "REPLICAOF", "NO", "ONE")
        wait_until(lambda: "errorstat_NOREPLICAS" in primary.redis.info("errorstats"))
        address.port = replica.port


def test_entry_from_the_old_primary_is_not_committed_on_the_new_one(pair):
    """The worker's blocking read stays on the old primary, and its other connection moves."""
    primary, replica = pair
    x, y = generate_rows(0, 3)
    stream = get_input_stream("m")
    with Proxy(primary.port) as address, run_worker_thread(address.url):
        add_plain_entries(primary.redis, stream, x[:1], y[:1])
        wait_until(lambda: any(c["cmd"] == "xread" for c in primary.redis.client_list()))
        wait_for_replica(primary, replica)
        send_command(replica, "REPLICAOF", "NO", "ONE")
        address.port = replica.port
        for each in primary.redis.client_list("normal"):
            if each["cmd"] != "xread":
                primary.redis.client_kill_filter(each["id"], skipme=True)
        add_plain_entries(primary.redis, stream, x[1:2], y[1:2])  # it is never replicated
        wait_until(lambda: replica.redis.client_list("pubsub"))
        add_plain_entries(replica.redis, stream, x[1:], y[1:])
        assert_one_pass(Client(replica.url), "m", x, y)


@pytest.mark.parametrize("size", SIZES.values())
def test_push_is_replicated_when_it_returns(pair, size):
    primary, replica = pair
    with Client(primary.url) as client:
        for count in range(1, 21):
            client.push("m", *generate_rows(0, size))
            assert replica.redis.xlen(get_input_stream("m")) == count
    assert primary.redis.info("commandstats")["cmdstat_wait"]["calls"] == 20


@pytest.mark.parametrize("failure_mode", ["killed", "frozen"])
def test_pushes_stop_waiting_for_a_dead_replica(tmp_path, failure_mode):
    with SentinelGroup(tmp_path) as group, Client(group.url) as client:
        client.push("m", 0, 0)
        with suspend_process(group.replicas[0].process):
            if failure_mode == "killed":
                group.replicas[0].kill()
            for _ in range(50):
                client.push("m", 1, 1)
        assert group.primary.redis.info("commandstats")["cmdstat_wait"]["calls"] <= 3
        assert client.info("m").backlog == 51


def test_pushes_continue_without_sentinels(tmp_path):
    with SentinelGroup(tmp_path) as group, Client(group.url) as client:
        client.push("m", 0, 0)
        group.sentinels[0].kill()
        group.replicas[0].kill()
        client.push("m", 1, 1)
        assert client.info("m").backlog == 2
