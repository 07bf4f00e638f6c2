"""Cluster and Sentinel, discovered from a URL or a redis-py client."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import redis

from streamlr import AsyncClient, Client
from streamlr.errors import ServerError, UnavailableError
from tests.faults.proxy import PUSH, Proxy
from tests.faults.topologies import (
    Cluster,
    SentinelGroup,
    create_certificate,
    send_command,
    wait_for_replica,
)
from tests.servers import find_free_port, run_worker_thread, suspend_process, wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)

NAMES = [f"m{i}" for i in range(9)]
X, Y = make_drifting_stream()


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        assert {cluster.get_node(name) for name in NAMES} == set(cluster.nodes)
        yield cluster


def push_all(client, rows, names=NAMES):
    for name in names:
        client.push(name, X[rows], Y[rows])


def test_models_on_every_node_survive_a_slot_migration(cluster):
    client, source = Client(cluster.url), cluster.get_node("m0")
    target = next(node for node in cluster.nodes if node is not source)
    for name in NAMES:
        add_plain_entries(cluster.get_node(name).redis, get_input_stream(name), X[:1000], Y[:1000])
    drain_backlog(cluster.url)
    add_plain_entries(source.redis, "{m0}ticks", X, Y)
    client.create("reader", source="{m0}ticks")
    assert cluster.get_node("reader") is not source

    with (
        run_worker_thread(cluster.url),
        run_worker_thread(target.url),
        ThreadPoolExecutor() as pool,
    ):
        rows = [slice(start, start + 50) for start in range(1000, 6000, 50)]
        pushing = pool.submit(lambda: [push_all(client, part, ["m0"]) for part in rows])
        for _ in cluster.migrate("m0", source, target):
            push_all(client, slice(0, 10), ["bystander"])
            assert client.wait("bystander").n
        pushing.result()
        push_all(client, slice(1000, None), NAMES[1:])
        for name in [*NAMES, "reader"]:
            assert_one_pass(client, name, X, Y)
        assert target.redis.exists("streamlr:{m0}:state")

    assert [info.name for info in client.models()] == ["bystander", *NAMES, "reader"]
    client.reset("m0")
    for info in client.models():
        client.delete(info.name)
    assert [key for node in cluster.nodes for key in node.redis.keys("*")] == [b"{m0}ticks"]


def test_models_survive_an_unplanned_cluster_failover(cluster):
    victim = cluster.get_node("streamlr:workers")
    replica, client = cluster.add_replica(victim), Client(victim.url, timeout=60)
    wait_for_replica(victim, replica)
    with run_worker_thread(victim.url):
        push_all(client, slice(4500))
        victim.kill()
        push_all(client, slice(4500, None))
        for name in NAMES:
            assert_one_pass(client, name, X, Y)
    assert send_command(replica, "ROLE")[0] == b"master"


@pytest.mark.parametrize("failure_mode", ["killed", "frozen"])
def test_dead_node_blocks_only_its_own_models(cluster, failure_mode, caplog):
    victim = cluster.get_node("streamlr:workers")
    url = next(node.url for node in cluster.nodes if node is not victim) + "?socket_timeout=1"
    client, unaffected = (
        Client(url),
        [name for name in NAMES if cluster.get_node(name) is not victim],
    )
    with run_worker_thread(url), ExitStack() as stack:
        push_all(client, slice(1000), [name for name in NAMES if name != unaffected[0]])
        client.wait(unaffected[1])
        victim.kill() if failure_mode == "killed" else stack.enter_context(
            suspend_process(victim.process)
        )
        wait_until(lambda: "will keep trying" in caplog.text)
        push_all(client, slice(1000), unaffected[:1])
        for start in range(1000, 6000, 100):
            push_all(client, slice(start, start + 100), unaffected)
            client.wait(unaffected[0], grace=30)
        for name in unaffected:
            assert_one_pass(client, name, X, Y)


def test_models_survive_an_unplanned_sentinel_failover(tmp_path, caplog):
    with SentinelGroup(tmp_path) as group:
        primary, (replica,), (sentinel,) = group.primary, group.replicas, group.sentinels
        hosts = f"127.0.0.1:{find_free_port()},127.0.0.1:{sentinel.port}"
        url = f"redis+sentinel://{hosts}/main/2?sentinel_password=watch%2Fword"
        with Client(url, timeout=60) as client, run_worker_thread(url):
            client.push("m", X[:4500], Y[:4500])
            states = client.watch("m")
            next(states)
            primary.kill()
            client.push("m", X[4500:], Y[4500:])
            assert_one_pass(client, "m", X, Y)
            assert any(state.n == 6000 for state in states)
        assert "db2" in replica.redis.info("keyspace")
    assert "word" not in caplog.text


def test_sentinel_errors_name_their_cause(tmp_path):
    with SentinelGroup(tmp_path) as group:
        with pytest.raises(ServerError, match="No such master"):
            Client(group.url.replace("/main", "/other")).models()
        with pytest.raises(ServerError, match="refused the user name or password"):
            Client(group.url + "x").models()


def push_through_both_clients(target):
    async def push():
        async with AsyncClient(target) as client:
            await asyncio.gather(*(client.push(name, X[:10], Y[:10]) for name in NAMES))

    asyncio.run(push())
    with Client(target) as client:
        push_all(client, slice(10, 20))
        drain_backlog(target)
        for name in NAMES:
            assert_one_pass(client, name, X[:20], Y[:20])
            client.delete(name)


def test_cluster_can_be_given_as_a_redis_py_client(cluster):
    with redis.RedisCluster.from_url(cluster.url, decode_responses=True) as cluster_client:
        push_through_both_clients(cluster_client)
    push_through_both_clients(redis.asyncio.RedisCluster.from_url(cluster.url))


def test_sentinel_master_can_be_given_as_a_redis_py_client(tmp_path):
    with SentinelGroup(tmp_path) as group:
        addresses = [("127.0.0.1", group.sentinels[0].port)]
        for module in redis, redis.asyncio:
            sentinel = module.Sentinel(addresses, sentinel_kwargs={"password": "watch/word"})
            push_through_both_clients(sentinel.master_for("main", db=3))
        push_through_both_clients(group.url.replace("redis+", "valkey+"))


@pytest.mark.parametrize("names", ["DNS:localhost", "DNS:localhost,IP:127.0.0.1"])
def test_tls_cluster_may_announce_ip_addresses(tmp_path, names):
    files = create_certificate(tmp_path, names)
    with Cluster(tmp_path, tls=files) as cluster:
        port = cluster.nodes[0].redis.config_get("tls-port")["tls-port"]
        push_through_both_clients(f"rediss://localhost:{port}?ssl_ca_certs={files[0]}")
        if "IP" not in names:
            with pytest.raises(UnavailableError, match="certificate verify failed"):
                Client(f"rediss://127.0.0.1:{port}?ssl_ca_certs={files[0]}", timeout=0).models()


def test_address_remap_of_a_cluster_client_is_applied(cluster):
    with ExitStack() as stack:
        proxies = {node.port: stack.enter_context(Proxy(node.port)) for node in cluster.nodes}

        def remap(address):
            return address[0], urlsplit(proxies[address[1]].url).port

        for module in redis, redis.asyncio:
            target = module.RedisCluster.from_url(cluster.url, address_remap=remap)
            interceptions = [
                proxy.intercept_request(PUSH, "drop reply") for proxy in proxies.values()
            ]
            push_through_both_clients(target)
            assert all(interception.triggered.is_set() for interception in interceptions)
