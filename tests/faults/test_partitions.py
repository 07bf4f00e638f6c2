"""A model with partitions counts each observation once, whatever interrupts its forwarding."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from streamlr import Client, Regression
from tests.faults.proxy import COMMIT
from tests.faults.topologies import Cluster
from tests.servers import run_worker_process, run_worker_thread, suspend_process, wait_until
from tests.worker.measure import assert_matches_regression, drain_backlog, get_input_stream
from tests.worker.test_partitions import KEYS, list_partitions, make_keyed_rows

pytestmark = pytest.mark.usefixtures("short_intervals")

FORWARD = b"equal or smaller"  # a pattern that only a call of forward.lua matches
ROWS = make_keyed_rows(600)


def push_rows(client, start, stop):
    client.push("split", **{name: column[start:stop] for name, column in ROWS.items()})


def assert_one_pass_by_key(client):
    state = client.wait("split", grace=30)
    assert (state.n, state.rejected, state.lost) == (len(ROWS["y"]), 0, 0)
    event_count = 0
    for index, key in enumerate(KEYS):
        model = Regression(**state.settings.model_dump())
        event_count += len(model.learn(**{n: ROWS[n][index :: len(KEYS)] for n in ("x", "y", "t")}))
        assert_matches_regression(client, f"split.{key}", model)
    assert len(client.events("split")) == state.drift.events == event_count > 0


@pytest.mark.parametrize("action", ["drop request", "drop reply"])
@pytest.mark.parametrize("pattern", [COMMIT, FORWARD])
def test_lost_request_or_reply_changes_no_result(client, proxy, pattern, action):
    client.create("split", partitions=3)
    push_rows(client, 0, 3000)
    interception = proxy.intercept_request(pattern, action)
    with run_worker_thread(proxy.url):
        interception.wait()
        push_rows(client, 3000, None)
        assert_one_pass_by_key(client)


@pytest.mark.parametrize("resets", [False, True])
def test_delayed_forwarding_has_no_effect_after_a_takeover(server, client, proxy, resets):
    client.create("split", partitions=3)
    push_rows(client, 0, 3000)
    interception = proxy.intercept_request(FORWARD, "hold")
    with run_worker_process(proxy.url) as suspended:
        assert interception.triggered.wait(120)
        with suspend_process(suspended):
            if resets:
                client.reset("split")
            push_rows(client, 0 if resets else 3000, 5000)
            drain_backlog(server.url)
            interception.release()
        push_rows(client, 5000, None)
        assert_one_pass_by_key(client)
    assert len(server.redis.keys("streamlr:{split/*:in")) == 3


def test_partitions_survive_a_killed_worker_and_slot_migrations(tmp_path):
    short_lease = "import streamlr.store.models.workers as w; w.LEASE_SECONDS = 2"
    with (
        Cluster(tmp_path) as cluster,
        Client(cluster.url) as client,
        run_worker_process(cluster.url, setup=short_lease) as victim,
        run_worker_thread(cluster.url),
        ThreadPoolExecutor() as pool,
    ):
        wait_until(lambda: len(client.workers()) == 2, timeout=120)
        client.create("split", partitions=6)
        push_rows(client, 0, 1000)
        root = cluster.get_node("split").redis
        for x, y, t, key in list(zip(*ROWS.values(), strict=True))[1000:1200]:
            fields = {"x": float(x), "y": float(y), "t": float(t), "key": key}
            root.xadd(get_input_stream("split"), fields)
        client.wait("split")
        partitions = list_partitions(root)
        assert list(map(cluster.get_node, partitions)) == [n for n in cluster.nodes for _ in "ab"]
        wait_until(lambda: sorted(worker.models for worker in client.workers()) == [3, 4])

        starts = range(1200, len(ROWS["y"]), 50)
        pushing = pool.submit(lambda: [push_rows(client, start, start + 50) for start in starts])
        for name in partitions[0], "split", partitions[-1]:
            source = cluster.get_node(name)
            target = next(node for node in cluster.nodes if node is not source)
            list(cluster.migrate(name, source, target))
            if name == "split":
                victim.kill()
        pushing.result()
        assert_one_pass_by_key(client)

        client.restore("copy", client.export("split"))
        assert [info.slope for info in client.keys("copy")] == [
            info.slope for info in client.keys("split")
        ]
        client.delete("split")
        assert [key for node in cluster.nodes for key in node.redis.keys("*{split*")] == []
