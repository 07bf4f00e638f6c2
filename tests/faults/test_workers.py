"""Workers that are killed, suspended, started and stopped."""

import gc
import time
from contextlib import ExitStack

import psutil
import pytest

from streamlr.engine.group import RegressionGroup
from tests.faults.proxy import COMMIT
from tests.servers import run_worker_process, run_worker_thread, suspend_process, wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)

NAMES = [f"m{i}" for i in range(20)]


def get_model_counts(client):
    return [worker.models for worker in client.workers()]


def push_all(client, x, y):
    for name in NAMES:
        client.push(name, x, y)


@pytest.mark.usefixtures("short_intervals")
def test_another_worker_takes_over_from_a_killed_one(server, client):
    x, y = make_drifting_stream()
    short_lease = "import streamlr.store.models.workers as w; w.LEASE_SECONDS = 2"
    with run_worker_process(server.url, setup=short_lease) as victim, run_worker_thread(server.url):
        wait_until(lambda: len(client.workers()) == 2, timeout=120)
        push_all(client, x[:2000], y[:2000])
        wait_until(lambda: all(get_model_counts(client)))
        push_all(client, x[2000:4500], y[2000:4500])
        victim.kill()
        push_all(client, x[4500:], y[4500:])
        for name in NAMES:
            assert_one_pass(client, name, x, y)


def test_suspended_worker_cannot_commit_after_a_takeover(server, client, proxy):
    x, y = make_drifting_stream()
    client.push("m", x[:4500], y[:4500])
    interception = proxy.intercept_request(COMMIT, "hold")
    with run_worker_process(proxy.url) as suspended:
        assert interception.triggered.wait(120)
        with suspend_process(suspended):
            client.push("m", x[4500:5000], y[4500:5000])
            drain_backlog(server.url)
            interception.release()
        client.push("m", x[5000:], y[5000:])
        assert_one_pass(client, "m", x, y)

        suspended.terminate()
        assert suspended.wait(30) == 0
        assert client.workers() == []


def test_two_workers_on_one_model_count_once(server, db, client, monkeypatch):
    monkeypatch.setattr("streamlr.worker.membership.WorkerMembership.is_owner", lambda *_: True)
    x, y = make_drifting_stream()
    with run_worker_thread(server.url), run_worker_thread(server.url):
        wait_until(lambda: len(client.workers()) == 2)
        for start in range(0, len(x), 20):
            client.push("m", x[start : start + 10], y[start : start + 10])
            add_plain_entries(
                db, get_input_stream("m"), x[start + 10 : start + 20], y[start + 10 : start + 20]
            )
        assert_one_pass(client, "m", x, y)


@pytest.mark.usefixtures("short_intervals")
def test_models_are_rebalanced_when_workers_join_and_leave(server, client):
    x, y = make_drifting_stream(300)
    thresholds = gc.get_threshold()
    push_all(client, x[:100], y[:100])
    with ExitStack() as first:
        first.enter_context(run_worker_thread(server.url))
        wait_until(lambda: get_model_counts(client) == [20])
        with run_worker_thread(server.url):
            push_all(client, x[100:200], y[100:200])
            wait_until(
                lambda: len(now := get_model_counts(client)) == 2 and sum(now) == 20 and all(now)
            )
            first.close()
            push_all(client, x[200:], y[200:])
            for name in NAMES:
                assert_one_pass(client, name, x, y)
    assert gc.get_threshold() == thresholds


def test_busy_model_does_not_starve_another(db, client, proxy, monkeypatch):
    monkeypatch.setattr("streamlr.worker.processor.MAX_COMMIT_ENTRIES", 12_000)
    fill = "for i = 1, 36000 do redis.call('XADD', KEYS[1], '*', 'x', i, 'y', i) end"
    db.eval(fill, 1, get_input_stream("busy"))
    interception = proxy.intercept_request(COMMIT, "hold")
    with run_worker_thread(proxy.url):
        interception.wait()
        client.push("quiet", 1, 1)
        interception.release()
        assert client.wait("quiet").updated_at < client.wait("busy").updated_at


@pytest.mark.usefixtures("short_intervals")
def test_internal_error_stops_only_one_model(db, client, worker, monkeypatch):
    def learn(group, batch, learn=RegressionGroup.learn):
        if group.settings.window == 13:
            raise OSError("unlucky")
        return learn(group, batch)

    x, y = make_drifting_stream(3000)
    with monkeypatch.context() as patch:
        patch.setattr(RegressionGroup, "learn", learn)
        client.create("m", window=13)
        with db.pipeline() as pipeline:
            for a, b in zip(x.tolist(), y.tolist(), strict=True):
                pipeline.xadd(get_input_stream("m"), {"x": a, "y": b})
            pipeline.execute()
        assert "unlucky" in wait_until(lambda: client.info("m").trouble)
        assert client.push("other", 1, 1, wait=True).n == 1
    wait_until(lambda: not client.info("m").trouble)
    assert_one_pass(client, "m", x, y)


@pytest.mark.usefixtures("short_intervals")
def test_lease_is_renewed_during_a_long_step(db, client, worker, monkeypatch):
    def learn(group, batch, learn=RegressionGroup.learn):
        leases = db.hvals("streamlr:workers")
        wait_until(lambda: db.hvals("streamlr:workers") != leases)
        return learn(group, batch)

    monkeypatch.setattr(RegressionGroup, "learn", learn)
    assert client.push("m", 1, 1, wait=True).n == 1


@pytest.mark.usefixtures("short_intervals")
def test_idle_worker_sends_only_heartbeats(db, client, proxy):
    push_all(client, 1, 1)
    db.hset("streamlr:{stray}:checkpoint", "field", 1)
    db.sadd("streamlr:models", b"\xff", "a/b")

    def count_requests_per_heartbeat():
        before, (lease,) = proxy.request_count, db.hvals("streamlr:workers")
        wait_until(lambda: db.hvals("streamlr:workers") != [lease])
        return proxy.request_count - before

    with run_worker_thread(proxy.url):
        wait_until(lambda: get_model_counts(client) == [21])
        wait_until(lambda: count_requests_per_heartbeat() <= 3)


@pytest.mark.parametrize("tracking", ["+client", "-client"])
@pytest.mark.usefixtures("unrelated_keys")
def test_scan_finds_models_created_by_xadd(server, db, client, tracking, caplog):
    db.execute_command("ACL", "SETUSER", "default", tracking)
    db.xadd(get_input_stream("before"), {"x": 1, "y": 1})
    with run_worker_thread(server.url):
        assert client.wait("before", grace=30).n == 1
        for name in "after", "before":
            db.xadd(get_input_stream(name), {"x": 2, "y": 2})
        assert [client.wait(name).n for name in ("after", "before")] == [1, 2]
    assert [info.name for info in client.models()] == ["after", "before"]
    assert caplog.text.count("polling") == (tracking == "-client")


def test_worker_memory_is_independent_of_the_backlog(server, db, client):
    """200 MB in large entries follow more small entries than one page holds."""
    client.push("warm", *make_drifting_stream())
    with run_worker_process(server.url) as process:
        client.wait("warm", grace=120)
        worker = psutil.Process(process.pid)
        before = peak = worker.memory_info().rss
        with suspend_process(process):
            db.config_set("appendonly", "no")
            fill = "for i = 1, 5000 do redis.call('XADD', KEYS[1], '*', 'x', i, 'y', i) end"
            db.eval(fill, 1, get_input_stream("m"))
            x, y = (values.tobytes() for values in make_drifting_stream(65_536))
            for _ in range(200):
                db.xadd(get_input_stream("m"), {"xs": x, "ys": y})
        deadline = time.monotonic() + 120
        while db.xlen(get_input_stream("m")) and time.monotonic() < deadline:
            peak = max(peak, worker.memory_info().rss)
            time.sleep(0.002)
    assert client.state("m").n == 5000 + 200 * 65_536
    assert peak - before < 100e6


def test_commit_size_is_independent_of_the_window(client, proxy):
    client.create("m", window=100_000)
    with run_worker_thread(proxy.url):
        client.push("m", *make_drifting_stream(150_000), wait=True)
        before = proxy.request_bytes
        for _ in range(10):
            client.push("m", 1, 1, wait=True)
        assert proxy.request_bytes - before < 10 * 20_000
