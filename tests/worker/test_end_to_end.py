"""Push, learn, publish, query: on fakeredis and on a real server."""

import json
import re
import shlex
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamlr import Client, Regression, Worker
from streamlr.errors import (
    ConflictError,
    InputError,
    NotLearnedError,
    UnavailableError,
    UnknownModelError,
)
from tests.servers import find_free_port, run_worker_thread, wait_until
from tests.worker.measure import assert_one_pass, make_drifting_stream


def test_xadd_creates_a_model(db, client, worker):
    for x in range(5):
        db.xadd("streamlr:{study}:in", {"y": 10 * x + 1, "note": "ignored", "x": x})
    state = client.wait("study")
    assert (state.n, state.slope, state.intercept, state.r2) == pytest.approx((5, 10, 1, 1))
    assert json.loads(db.get("streamlr:{study}:state"))["slope"] == 10
    assert db.xlen("streamlr:{study}:in") == 0


def test_plain_and_packed_entries_are_bit_identical_to_one_pass(db, client):
    x, y = make_drifting_stream()
    for start in range(0, len(x), 1000):
        client.push("m", x[start : start + 900], y[start : start + 900])
        for i in range(start + 900, start + 1000):
            fields = {"x": float(x[i]), "y": float(y[i])}
            db.xadd("streamlr:{m}:in", dict(reversed(fields.items())) if i % 3 else fields)
        Worker(db).run(drain=True)

    assert_one_pass(client, "m", x, y)
    assert client.events("m")
    assert client.points("m").y == y[-1000:].tolist()


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, pl.Series, iter])
def test_push_accepts_any_container(client, worker, kind):
    state = client.push("m", kind([1, 2, 3]), kind([3.0, 5.0, 7.0]), wait=True)
    assert (state.n, state.slope) == (3, 2)
    assert client.predict("m", 10).y == 21
    assert client.invert("m", 21).x == 10


def test_push_of_several_entries_keeps_weights_and_times(client, worker):
    x, y = make_drifting_stream(150_000)
    w, t = np.random.default_rng(1).uniform(1, 2, len(x)), 1.8e9 + np.arange(len(x))
    client.create("m", window="1h")
    model = Regression(window="1h")
    model.learn(x, y, w, t)
    state = client.push("m", x, y, w, t, wait=True)
    assert (state.recent, state.slope, state.newest_at) == (
        model.state.recent,
        model.state.slope,
        t[-1],
    )


def test_dates_as_x_set_x_is_time(client, worker):
    days = pd.date_range("2027-01-01", periods=4)
    assert client.push("disk", days, [10, 20, 30, 40], wait=True).x_is_time
    full = client.invert("disk", 100).date.replace(tzinfo=None)
    assert abs((full - datetime(2027, 1, 10)).total_seconds()) < 1e-3


def test_each_commit_is_published(db, client, worker):
    client.create("m")
    states = client.watch("m")
    assert next(states).n == 0
    for n in (1, 2):
        client.push("m", n, n)
        assert next(states).n == n


def test_events_can_be_followed_and_acknowledged(client, worker):
    client.create("m")
    following = client.events("m", follow=True)
    client.push("m", *make_drifting_stream(), wait=True)
    assert next(following) == client.events("m")[0]
    first, *rest = client.unread_events("pager")
    client.acknowledge("pager", first)
    assert client.unread_events("pager") == rest
    assert client.unread_events("another") == [first, *rest]


def test_producer_flushes_by_size_by_time_and_on_close(client, worker):
    with client.producer("size", size=10, interval=60) as producer:
        for i in range(25):
            producer.add(i, 2.0 * i)
        assert client.wait("size").n == 20
    assert client.wait("size").n == 25
    with pytest.raises(InputError, match="closed"):
        producer.add(1, 1)

    with client.producer("time") as producer:
        producer.add(1.0, 1.0)
        producer.add([1, 2], "two")
        producer.add(2.0, 3.0, w=2)
        wait_until(lambda: client.state("time").n == 2, errors=UnknownModelError)
    assert (client.state("time").rejected, client.state("time").weight) == (1, 3)


def test_repeated_idempotency_key_counts_once(client, worker):
    for _ in range(3):
        state = client.push("m", [1, 2], [3, 4], idempotency_key="order-7", wait=True)
    assert state.n == 2


def test_data_is_queued_without_a_worker(client):
    client.push("m", [1, 2, 3], [1, 2, 3])
    with pytest.raises(NotLearnedError, match="3 observations are queued"):
        client.wait("m", grace=0)
    assert (client.info("m").backlog, client.state("m").n) == (3, 0)


def test_settings_can_change_with_data_except_intercept(client, worker):
    client.create("m", window=500)
    before = client.push("m", *make_drifting_stream(600), wait=True)
    client.create("m", min_r2=0.5)
    wait_until(lambda: client.state("m").settings.min_r2 == 0.5)
    assert client.state("m").recent == before.recent
    with pytest.raises(ConflictError, match="reset"):
        client.create("m", intercept=False)


def test_reset_keeps_settings_and_delete_leaves_no_key(db, client):
    client.create("m", window=50)
    client.push("m", *make_drifting_stream(), idempotency_key="k")
    client.push("m", np.nan, 1)
    Worker(db).run(drain=True)
    client.reset("m")
    assert (client.state("m").n, client.state("m").settings.window) == (0, 50)
    assert client.events("m") == client.rejected("m") == client.history("m") == []

    client.push("m", *make_drifting_stream(), idempotency_key="k")
    Worker(db).run(drain=True)
    assert client.state("m").n == 6000
    client.delete("m")
    assert db.keys() == client.models() == []


@pytest.mark.parametrize("name", ["température 温度", "a*[b]?:c", "x" * 128])
def test_model_name_can_be_any_printable_string(client, worker, name):
    client.push(name, [1, 2], [1, 2], wait=True)
    assert [info.name for info in client.models()] == [name]


@pytest.mark.parametrize("name", ["", "a/b", "a{b", "a\nb", "x" * 129])
def test_invalid_model_name_raises(client, name):
    with pytest.raises(InputError, match="name"):
        client.push(name, 1, 1)


@pytest.mark.parametrize("method", ["state", "events", "history", "rejected", "reset", "delete"])
def test_unknown_model_raises(client, method):
    with pytest.raises(UnknownModelError, match="nobody"):
        getattr(client, method)("nobody")


def test_unreachable_server_raises_without_the_password():
    with pytest.raises(UnavailableError, match="cannot reach Redis at redis:") as error:
        Client(f"redis://me:hunter2@127.0.0.1:{find_free_port()}", timeout=0).push("m", 1, 1)
    assert "hunter2" not in str(error.value)


def test_shell_examples_in_the_docs_work(server):
    page = (Path(__file__).parents[2] / "docs" / "redis.md").read_text()
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        program, *arguments = shlex.split(line)
        if program == "streamlr":
            command = [sys.executable, "-m", program, *arguments, "--redis", server.url]
            subprocess.run(command, check=True)
        else:
            Worker(server.url).run(drain=True)
            reply = server.redis.execute_command(*arguments[2:])
    client = Client(server.url)
    assert (client.state("trip").slope, client.state("co").n) == (10.5, 1)
    assert json.loads(reply)["slope"] == pytest.approx(52.5)


def test_steady_stream_is_read_by_the_blocking_read(server):
    db, (x, y) = server.redis, make_drifting_stream(100)
    with run_worker_thread(server.url), Client(server.url) as client:
        client.push("m", x[0], y[0], wait=True)
        db.config_resetstat()
        for pair in zip(x[1:].tolist(), y[1:].tolist(), strict=True):
            db.xadd("streamlr:{m}:in", dict(zip("xy", pair, strict=True)))
            wait_until(lambda: not db.xlen("streamlr:{m}:in"))
        assert (
            db.info("commandstats").get("cmdstat_multi", {"calls": 0})["calls"] < 50
        )  # each pass begins with one
        assert_one_pass(client, "m", x, y)
