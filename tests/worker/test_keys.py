"""A regression for each key of one stream."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from streamlr import Client, Regression
from streamlr.errors import UnknownModelError
from tests.servers import run_worker_thread, wait_until
from tests.worker.measure import (
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)

KEY_STATISTICS = "streamlr:{m}:keys"
HOSTS = ["web-1", "a.b", "A/B {c}", "Zürich", "50% load"]


def add_entries(db, stream, *entries):
    with db.pipeline(transaction=False) as pipeline:
        for fields in entries:
            pipeline.xadd(stream, fields)
        pipeline.execute()


def make_entry(host, x=1, y=1):
    return {"x": x, "y": y, "host": host}


def get_counts(client):
    state = client.state("m")
    return state.key_count, state.n, state.rejected


@pytest.mark.parametrize("stream", [get_input_stream("m"), "metrics"])
def test_each_key_is_bit_identical_to_its_own_regression(db, client, stream):
    x, y = make_drifting_stream(1500)
    hosts = np.random.default_rng(1).choice(HOSTS, len(x))
    y[7] = math.nan
    client.create("m", source=None if stream == get_input_stream("m") else stream, key_field="host")
    entries = list(map(make_entry, hosts.tolist(), x.tolist(), y.tolist(), strict=False))
    for start in range(0, len(x), 500):
        add_entries(db, stream, *entries[start : start + 500])
        drain_backlog(db)

    assert get_counts(client) == (5, 1499, 1)
    assert [reject.key for reject in client.rejected("m")] == [hosts[7]]
    assert {event.key for event in client.events("m")} == set(HOSTS)
    for host in HOSTS:
        state = assert_one_pass(client, f"m.{host}", x[hosts == host], y[hosts == host])
        statistics = json.loads(db.hget(KEY_STATISTICS, host))
        expected = state.current.model_dump(include={"n", "slope", "intercept", "r2"})
        assert statistics == statistics | expected | {"status": state.drift.status}


def test_key_views_are_current_once_a_push_is_learned(client, worker):
    model = Regression()
    for step in range(1, 6):
        model.learn(step, step * step, t=step)
        client.push("m", [step, 0], [step * step, 0], t=step, key=["a", "b"], wait=True)
        assert client.state("m.a").slope == model.state.slope
        assert client.points("m.a") == model.points()
        assert client.history("m.a") == model.history()


@pytest.mark.parametrize("running", [True, False])
def test_reading_a_key_does_not_import_numba(server, running):
    program = (
        "import sys, streamlr; client = streamlr.Client(sys.argv[1]); client.history('m.a');"
        "print(client.state('m.a').slope, 'numba' in sys.modules)"
    )

    def read():
        command = [sys.executable, "-c", program, server.url]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    with Client(server.url) as client, run_worker_thread(server.url):
        client.push("m", [1, 2, 3], [2, 4, 6], key="a", wait=True)
        printed = running and read()
    assert (printed or read()) == "2.0 False\n"


def test_entries_without_a_valid_key_are_rejected(server):
    db, client = server.redis, Client(server.url)
    client.create("m", key_field="host")
    add_entries(
        db,
        get_input_stream("m"),
        make_entry("a"),
        {"x": 1, "y": 2},
        make_entry(""),
        make_entry("k" * 257),
        make_entry("a", 2),
    )
    add_entries(db, get_input_stream("m"), {"xs": bytes(16), "ys": bytes(16)})
    drain_backlog(server.url)
    assert get_counts(client) == (1, 2, 5)
    assert [reject.reason for reject in client.rejected("m")] == [
        "host is missing",
        "host is missing",
        "host is longer than 256 characters",
        "host is missing",
    ]
    assert db.hkeys(KEY_STATISTICS) == [b"a"]


def test_packed_entries_accept_each_encoding_of_keys(db, client):
    x = np.arange(4.0)
    arrays = {"xs": x.tobytes(), "ys": (x * [1, 2, 1, 2]).tobytes()}
    client.create("m", key_field="host")
    add_entries(
        db,
        get_input_stream("m"),
        arrays | {"keys": '["a", "unused", "b"]', "ks": np.array([0, 2, 0, 2], "<u4").tobytes()},
        arrays | {"host": "c"},
        arrays | {"keys": '["a"]', "ks": np.array([0, 0, 0, 1], "<u4").tobytes()},
        arrays | {"keys": "a"},
    )
    drain_backlog(db)
    assert get_counts(client) == (3, 8, 8)
    assert [client.state(f"m.{key}").slope for key in "ab"] == [1, 2]
    assert [reject.reason for reject in client.rejected("m")] == [
        "malformed packed entry: ks points beyond the end of keys",
        "malformed packed entry: keys is not a JSON array of strings",
    ]


def test_keys_are_rejected_by_a_model_that_has_learned_without_keys(db, client):
    add_entries(
        db,
        get_input_stream("m"),
        make_entry("a"),
        {"xs": bytes(16), "ys": bytes(16), "keys": '["a"]'},
    )
    drain_backlog(db)
    assert get_counts(client) == (None, 1, 2)
    assert "has learned without keys" in client.rejected("m")[0].reason


def test_keys_beyond_max_keys_are_rejected(db, client):
    client.create("m", key_field="host", max_keys=3)
    add_entries(db, get_input_stream("m"), *(make_entry(host) for host in "cabdeadc"))
    drain_backlog(db)
    assert get_counts(client) == (3, 5, 3)
    assert sorted(db.hkeys(KEY_STATISTICS)) == [b"a", b"b", b"c"]
    assert [reject.key for reject in client.rejected("m")] == ["d", "e", "d"]
    assert "max_keys" in client.rejected("m")[0].reason

    client.create("m", max_keys=4)
    add_entries(db, get_input_stream("m"), make_entry("e"), make_entry("d"))
    drain_backlog(db)
    assert get_counts(client) == (4, 6, 4)


def test_idle_key_expires_and_can_be_recreated(db, client, worker, monkeypatch):
    monkeypatch.setattr("streamlr.worker.loop.HEARTBEAT_INTERVAL", 0.2)
    client.create("m", key_field="host", key_expiry="300ms")
    client.push("m", [1, 2], [1, 2], key="idle", wait=True)

    def is_expired():
        client.push("m", 1, 1, key="busy", wait=True)
        return not db.hexists(KEY_STATISTICS, "idle")

    wait_until(is_expired)
    assert client.state("m").forgotten >= 2
    with pytest.raises(UnknownModelError, match="idle"):
        client.state("m.idle")
    wait_until(lambda: client.state("m").key_count == 0)  # with no push to wake the worker
    client.create("m", key_expiry=None)
    assert client.push("m.idle", 5, 5, wait=True).n == 1


def test_key_with_50_observations_uses_under_10_kb(server):
    db, count = server.redis, 500
    x, y = make_drifting_stream(50 * count)
    before = db.info("memory")["used_memory"]
    with Client(server.url) as client:
        client.push("m", x, y, key=[f"host-{i % count}" for i in range(len(x))])
    drain_backlog(server.url)
    assert db.info("memory")["used_memory"] - before < 10_000 * count


def test_totals_report_x_is_time(db, client):
    client.push("m", np.array(["2027-01-01", "2027-01-02"], "M8[s]"), [1, 2], key="disk")
    drain_backlog(db)
    client.restore("copy", client.export("m"))
    assert [client.state(name).x_is_time for name in ("m", "copy")] == [True, True]


@pytest.mark.parametrize("part", ["keys", "table", "names"])
def test_deleted_key_statistics_are_rebuilt(db, client, part):
    client.push("m", [1, 2, 1, 2], [1, 2, 2, 4], key=list("aabb"))
    drain_backlog(db)
    db.delete(f"streamlr:{{m}}:{part}")
    drain_backlog(db)
    assert [(key.key, key.slope) for key in client.keys("m")] == [("a", 1), ("b", 2)]
    assert json.loads(db.hget(KEY_STATISTICS, "b"))["slope"] == 2


def test_control_characters_are_escaped_in_the_log(db, client, caplog):
    caplog.set_level("INFO")
    client.push("m", *make_drifting_stream(), key="a\nERROR \x1b[2J\u2028 50%s")
    add_entries(
        db,
        get_input_stream("m"),
        {"xs": bytes(16), "ys": bytes(8), "keys": '["a"]', "features": '["b\\nc", "d"]'},
    )
    drain_backlog(db)
    assert all(message.isprintable() for message in caplog.messages)
    assert r"m.a\nERROR \x1b[2J\u2028 50%s: major drift" in caplog.text
    assert r"received b\nc, d" in caplog.text
