"""A server that restarts, reaches maxmemory or may evict keys."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import redis

from streamlr import Client, Worker
from streamlr.errors import BacklogError, ServerError
from streamlr.store.models.health import find_unsafe_eviction
from streamlr.transport.urls import Node
from tests.servers import find_free_port, run_worker_thread, wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)


def test_learning_survives_restarts_and_script_flushes(server, client, worker):
    x, y = make_drifting_stream()
    for start, corrupt in enumerate([server.restart, server.redis.script_flush] * 2):
        client.push("m", x[start * 1500 :][:1500], y[start * 1500 :][:1500])
        corrupt()
    assert_one_pass(client, "m", x, y)


@pytest.mark.usefixtures("short_intervals")
def test_long_outage_is_logged_once_and_survived(server, client, caplog, monkeypatch):
    monkeypatch.setattr("streamlr.worker.loop.OUTAGE_TIMEOUT", 0.5)
    x, y = make_drifting_stream()
    with run_worker_thread(server.url) as worker, ThreadPoolExecutor() as pool:
        client.push("m", x[:3000], y[:3000], wait=True)
        server.kill()
        pushing = pool.submit(client.push, "m", x[3000:], y[3000:])
        wait_until(lambda: worker._outage.duration > 1)
        server.start()
        pushing.result()
        assert_one_pass(client, "m", x, y)
        wait_until(lambda: "Redis is back" in caplog.text)
    assert caplog.text.count("will keep trying") == 1


def test_drain_raises_after_the_outage_timeout(server, client, proxy, monkeypatch):
    monkeypatch.setattr("streamlr.worker.loop.OUTAGE_TIMEOUT", 0.5)
    client.push("m", 1, 1)
    interception = proxy.intercept_request(b"XTRIM", "hold")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(drain_backlog, proxy.url)
        interception.wait()
        server.kill()
        interception.release()
        with pytest.raises(ServerError, match="cannot reach"):
            draining.result()


def test_worker_continues_after_flushall(db, client, worker):
    client.push("m", [5, 6], [1, 1], wait=True)
    db.flushall()
    client.push("m", [1, 2], [3, 4])
    assert_one_pass(client, "m", [1, 2], [3, 4])


def test_server_at_maxmemory_can_be_drained_and_queried(server, db, client):
    x, y = make_drifting_stream(400_000)
    y[0] = np.nan
    client.push("m", x[1000:], y[1000:])
    add_plain_entries(db, get_input_stream("plain"), x[:1000], y[:1000])
    db.config_set("maxmemory", 1)
    with pytest.raises(redis.OutOfMemoryError):
        db.xadd(get_input_stream("m"), {"x": 1, "y": 1})
    with pytest.raises(BacklogError, match="maxmemory"):
        Client(server.url, timeout=0).push("m", 1, 1)
    assert [info.backlog for info in client.models()] == [399_000, 1000]

    with run_worker_thread(server.url):
        assert_one_pass(client, "m", x[1000:], y[1000:])
        assert_one_pass(client, "plain", x[:1000], y[:1000])
        assert client.workers()
        client.acknowledge("pager", client.unread_events("pager")[0])
        client.reset("m")
        client.delete("plain")
    assert [(info.name, info.state.n) for info in client.models()] == [("m", 0)]


def test_push_larger_than_maxmemory_is_delivered(db, client, worker):
    db.config_set("appendonly", "no")
    db.config_set("maxmemory", db.info()["used_memory"] + 8_000_000)
    x, y = make_drifting_stream(2_000_000)
    client.push("m", x, y)
    assert_one_pass(client, "m", x, y)


@pytest.mark.parametrize("denied", ["-debug", "-info", "-config"])
def test_worker_rejects_an_unsafe_eviction_policy(server, db, denied):
    db.config_set("maxmemory-policy", "allkeys-lru")
    db.execute_command("ACL", "SETUSER", "default", denied)
    with pytest.raises(ServerError, match="maxmemory-policy allkeys-lru"):
        Worker(server.url).run(drain=True)


@pytest.mark.parametrize("policy", ["optimistic-volatile", "allkeys-lrm", "eviction"])
def test_unknown_eviction_policy_is_unsafe(policy):
    operation = find_unsafe_eviction()
    next(operation)
    operation.send([Node()])
    with pytest.raises(StopIteration, match=f"maxmemory-policy {policy},"):
        operation.send([redis.ResponseError("no INFO"), [b"maxmemory-policy", policy.encode()]])


def test_worker_runs_without_info_config_client_and_memory(server, db, client):
    db.config_set("maxmemory-policy", "volatile-lru")
    db.execute_command("ACL", "SETUSER", "default", "-info", "-config", "-client", "-memory")
    x, y = make_drifting_stream()
    add_plain_entries(db, get_input_stream("m"), x[:5000], y[:5000])
    with run_worker_thread(server.url):
        client.wait("m")
        client.push("m", x[5000:], y[5000:])
        assert_one_pass(client, "m", x, y)


def test_push_waits_for_the_backlog_and_then_raises(server, client):
    x, y = make_drifting_stream(200_000)
    with pytest.raises(BacklogError, match="131,072 observations are already waiting") as error:
        Client(server.url, timeout=0.05, max_backlog=100_000).push("m", x, y)
    sent = error.value.sent
    assert (sent, error.value.unsure, client.info("m").backlog) == (131_072, 0, 131_072)
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(Client(server.url, max_backlog=100_000).push, "m", x[sent:], y[sent:])
        with run_worker_thread(server.url):
            pushing.result()
            assert_one_pass(client, "m", x, y)


def test_storage_is_bounded_and_delete_leaves_no_key(server, db, client, monkeypatch):
    monkeypatch.setattr("streamlr.store.streams.append.MAX_RECEIPTS", 5)
    monkeypatch.setattr("streamlr.store.checkpoint.commit.MAX_LOG_LENGTH", 100)
    client.create("m", window=10, min_r2=0.5)
    x, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    y = np.where(np.arange(len(x)) // 200 % 2, x, noise)
    y[::100] = np.inf
    sizes = []
    for number in range(6):
        client.push("m", x, y, idempotency_key=str(number))
        drain_backlog(server.url)
        sizes.append(sum(db.memory_usage(key, samples=0) for key in db.keys("*")))
    state = client.state("m")
    assert min(state.rejected, state.drift.events) > 200
    assert len(client.events("m")) == len(client.rejected("m")) == 100
    assert db.zcard("streamlr:{m}:receipts") == 2 * 5  # each has a checksum
    assert sizes[-1] < 1.2 * sizes[1]
    client.acknowledge("pager", client.unread_events("pager")[0])
    client.delete("m")
    assert db.keys() == []


@pytest.mark.parametrize("user", ["push", "producer", "query", "worker"])
def test_first_request_waits_for_a_restarting_server(server, client, proxy, user):
    def add_one():
        with Client(proxy.url).producer("m") as producer:
            producer.add(2, 2)

    calls = {
        "push": lambda: Client(proxy.url).push("m", 2, 2),
        "producer": add_one,
        "query": lambda: Client(proxy.url).info("m"),
        "worker": lambda: drain_backlog(proxy.url),
    }
    client.push("m", 1, 1)
    proxy.port = find_free_port()
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(calls[user])
        wait_until(lambda: calling.done() or proxy.connection_count > 2)
        proxy.port = server.port
        calling.result()
    assert client.info("m").backlog == {"query": 1, "worker": 0}.get(user, 2)


def test_long_retry_logs_one_warning(caplog, monkeypatch):
    monkeypatch.setattr("streamlr.transport.operation.WARNING_DELAY", 0)
    with pytest.raises(ServerError, match="cannot reach"):
        Client(f"redis://127.0.0.1:{find_free_port()}", timeout=0.1).push("m", 1, 1)
    assert caplog.text.count("retrying for up to 0.1 s") == 1
