"""Requests and replies that are dropped, delayed or reordered."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from streamlr import Client, Regression
from streamlr.errors import BacklogError, ConflictError, UnavailableError
from tests.faults.proxy import COMMIT, DELETE, INSPECT, PUSH, READ
from tests.servers import run_worker_thread, wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)


@pytest.mark.parametrize(
    ("pattern", "action"), [(COMMIT, "drop reply"), (COMMIT, "drop request"), (READ, "drop reply")]
)
@pytest.mark.usefixtures("short_intervals")
def test_worker_counts_once_after_a_dropped_message(db, client, proxy, pattern, action):
    x, y = make_drifting_stream(5000)
    y[::250] = np.nan
    add_plain_entries(db, get_input_stream("m"), x, y)
    interception = proxy.intercept_request(pattern, action)
    drain_backlog(proxy.url)
    interception.wait()
    assert_one_pass(client, "m", x, y)
    assert len(client.rejected("m")) == 20


@pytest.mark.usefixtures("short_intervals")
def test_delayed_commit_after_its_retry_has_no_effect(client, proxy):
    x, y = make_drifting_stream()
    client.push("m", x[:5000], y[:5000])
    interception = proxy.intercept_request(COMMIT, "delay")
    drain_backlog(proxy.url)
    client.push("m", x[5000:], y[5000:])
    drain_backlog(proxy.url)
    interception.release()
    assert_one_pass(client, "m", x, y)


@pytest.mark.parametrize("action", ["drop reply", "drop request", "delay"])
def test_retried_push_adds_no_duplicates(server, client, proxy, action):
    x, y = make_drifting_stream(70_000)
    interception = proxy.intercept_request(PUSH, action)
    Client(proxy.url).push("m", x, y)
    interception.release()
    drain_backlog(server.url)
    assert_one_pass(client, "m", x, y)
    assert server.redis.zcard("streamlr:{m}:attempts") == 1  # for the unknown outcome


def test_delayed_push_that_overtakes_its_retry_counts_once(server, client, proxy):
    first, second = proxy.intercept_request(PUSH, "delay"), proxy.intercept_request(PUSH, "hold")
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(Client(proxy.url).push, "m", [1, 2], [3, 4])
        second.wait()
        first.release()
        second.release()
        pushing.result()
    assert client.info("m").backlog == 2


def test_failed_push_reports_sent_and_unsure_counts(client, proxy):
    proxy.intercept_request(PUSH, "hold").released.set()
    proxy.intercept_request(PUSH, "drop reply")
    with pytest.raises(UnavailableError, match="65,536 observations went in, and perhaps") as error:
        Client(proxy.url, timeout=0).push("m", *make_drifting_stream(70_000))
    assert (error.value.sent, error.value.unsure) == (65_536, 4464)
    assert client.info("m").backlog == 70_000


def test_outage_during_wait_reports_the_push_as_sent(proxy):
    proxy.intercept_request(b"\nMGET", "drop reply")
    with pytest.raises(UnavailableError, match="; 2 observations went in") as error:
        Client(proxy.url, timeout=0).push("m", [1, 2], [3, 4], wait=True)
    assert error.value.sent == 2


DELETIONS = {
    "delete": (lambda client: client.delete("m"), DELETE, None),
    "delete_models": (lambda client: client.delete_models("m"), DELETE, ["m"]),
    "reset": (lambda client: client.reset("m", window=50), DELETE, None),
    "restore": (lambda c: c.restore("m", Regression().to_bytes(), overwrite=True), b"RENAME", None),
}


@pytest.mark.parametrize("method", DELETIONS)
@pytest.mark.parametrize("action", ["drop reply", "delay"])
def test_retried_deletion_keeps_what_was_pushed_in_between(db, client, proxy, method, action):
    call, pattern, expected = DELETIONS[method]
    client.push("m", [7, 8, 9], [1, 1, 1])
    first, retry = (
        proxy.intercept_request(pattern, action),
        proxy.intercept_request(pattern, "hold"),
    )
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(call, Client(proxy.url))
        retry.wait()
        earlier, later = (first, retry) if action == "drop reply" else (retry, first)
        earlier.release()
        client.push("m", [1, 2], [3, 4])
        later.release()
        assert calling.result() == expected
    assert db.smembers("streamlr:models") == {b"m"}
    drain_backlog(proxy.url)
    state = assert_one_pass(client, "m", [1, 2], [3, 4])
    assert state.settings.window == (50 if method == "reset" else 1000)


def test_delete_succeeds_after_dropped_replies(db, client, proxy):
    client.create("m")
    proxy.intercept_request(b"\r\nprepare\r\n", "drop reply")
    proxy.intercept_request(DELETE, "drop reply")
    Client(proxy.url).delete("m")
    assert db.keys() == []


def test_restore_succeeds_after_dropped_reply(client, proxy):
    regression = Regression()
    regression.learn([1, 2], [3, 4])
    proxy.intercept_request(b"RENAME", "drop reply")
    Client(proxy.url).restore("m", regression.to_bytes())
    assert client.state("m").n == 2


def test_producer_delivers_through_dropped_replies(server, client, proxy):
    x, y = make_drifting_stream()
    for action in ["drop reply", "drop request"] * 3:
        proxy.intercept_request(PUSH, action)
    with Client(proxy.url).producer("m", size=500) as producer:
        for a, b in zip(x, y, strict=True):
            producer.add(a, b)
    drain_backlog(server.url)
    assert_one_pass(client, "m", x, y)


def test_producer_raises_and_delivers_unsent_rows_later(server, client):
    producer = Client(server.url, timeout=0.1).producer("m", size=2, interval=60)
    server.kill()
    producer.add(1, 1)
    producer.add(2, 4)
    for attempt in lambda: producer.add(9, 9), producer.flush, producer.close:
        with pytest.raises(UnavailableError, match="2 observations are not sent"):
            attempt()
    assert [batch.y.tolist() for batch in producer.unsent] == [[1, 4]]
    server.start()
    producer.flush()
    drain_backlog(server.url)
    assert_one_pass(client, "m", [1, 2], [1, 4])


def test_background_failure_is_raised_by_the_next_add(server):
    client = Client(server.url, timeout=0, max_backlog=1)
    client.push("m", 0, 0)
    producer, taken = client.producer("m", interval=0.01), []
    with pytest.raises(BacklogError):
        wait_until(lambda: taken.append(producer.add(1.0, 1.0)))
    with pytest.raises(BacklogError):
        producer.close()
    assert sum(len(batch.x) for batch in producer.unsent) == len(taken)


def test_threads_share_a_producer(client, worker):
    with client.producer("m", size=100, interval=0.001) as producer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: [producer.add(float(i), k) for i in range(5000)], range(4)))
    state = client.wait("m")
    assert (state.n, state.mean_x, state.mean_y) == pytest.approx((20_000, 2499.5, 1.5))


@pytest.mark.usefixtures("short_intervals")
def test_worker_recovers_from_half_open_connections(client, proxy):
    with run_worker_thread(proxy.url + "?socket_timeout=0.5"):
        client.push("first", 1, 1, wait=True)
        proxy.blackhole_connections()
        client.push("second", 1, 1)
        assert client.wait("second", grace=30).n == 1


def test_connections_closed_by_the_server_are_not_leaked(server, db):
    with Client(server.url, timeout=0) as client:
        for _ in range(20):
            client.push("m", 1, 1)
            db.client_kill_filter(_type="normal", skipme=True)
        sockets = len(psutil.Process().net_connections())
        for _ in range(20):
            client.push("m", 1, 1)
            db.client_kill_filter(_type="normal", skipme=True)
        assert len(psutil.Process().net_connections()) <= sockets


def test_watch_continues_after_a_disconnect(client, proxy, worker):
    client.create("m")
    states, events = Client(proxy.url).watch("m"), Client(proxy.url).events("m", follow=True)
    assert next(states).n == 0
    proxy.close_connections()
    client.push("m", *make_drifting_stream(), wait=True)
    assert next(states).n == 6000
    assert next(events) == client.events("m")[0]
    client.reset("m")
    client.push("m", 1, 1, wait=True)
    assert next(states).n == 1


@pytest.mark.parametrize("pattern", [INSPECT, READ, COMMIT])
@pytest.mark.parametrize("created_by", ["create", "xadd"])
@pytest.mark.parametrize("action", ["reset", "delete", "delete and push"])
def test_reset_and_delete_fence_a_concurrent_worker(db, client, proxy, pattern, created_by, action):
    x, y = make_drifting_stream(20)
    if created_by == "create":
        client.create("m")
    add_plain_entries(db, get_input_stream("m"), x[:10], y[:10], range(1, 11))
    interception = proxy.intercept_request(pattern, "hold")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(drain_backlog, proxy.url)
        interception.wait()
        getattr(client, action.split()[0])("m")
        if action != "delete":
            add_plain_entries(
                db, get_input_stream("m"), x[10:], y[10:], range(1, 11)
            )  # to the same position
        interception.release()
        draining.result()
    if action == "delete":
        assert db.keys() == []
    else:
        assert_one_pass(client, "m", x[10:], y[10:])


def test_restore_without_overwrite_detects_a_concurrent_push(client, proxy):
    interception = proxy.intercept_request(b"RENAME", "hold")
    with ThreadPoolExecutor() as pool:
        restoring = pool.submit(Client(proxy.url).restore, "m", Regression().to_bytes())
        interception.wait()
        client.push("m", [1, 2], [3, 4])
        interception.release()
        with pytest.raises(ConflictError):
            restoring.result()
    assert client.info("m").backlog == 2


def test_settings_change_fences_the_first_commit(client, proxy):
    x, y = make_drifting_stream()
    client.push("m", x, y)
    interception = proxy.intercept_request(COMMIT, "hold")
    with run_worker_thread(proxy.url):
        interception.wait()
        client.create("m", window=50)
        interception.release()
        assert assert_one_pass(client, "m", x, y).recent.n == 50


def test_entries_trimmed_during_a_pass_are_counted_as_lost(db, client, proxy, monkeypatch):
    monkeypatch.setattr("streamlr.store.streams.reader.MAX_PAGE_ENTRIES", 1024)
    x, y = make_drifting_stream(5000)
    add_plain_entries(db, get_input_stream("m"), x, y, range(1, 5001))
    interception = proxy.intercept_request(rb"\(1024-0", "hold")
    with run_worker_thread(proxy.url):
        interception.wait()
        db.xtrim(get_input_stream("m"), 1000, approximate=False)
        interception.release()
        remaining = np.r_[:1024, 4000:5000]
        assert_one_pass(client, "m", x[remaining], y[remaining], lost=2976)
