"""The contents and destination of a push: keys, features, names and large integers."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from streamlr import Client, Regression
from streamlr.errors import ConflictError, InputError
from tests.faults.proxy import Proxy
from tests.worker.measure import drain_backlog, get_input_stream

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(300, 3)), columns=["load", "heat", "wind"])
Y = FRAME @ [1.0, 2.0, 3.0] + RNG.normal(size=300)
SLOPES = dict(zip(FRAME, np.linalg.lstsq(FRAME.assign(one=1), Y)[0], strict=False))
SPECIAL_KEYS = ["web-1", "50% load", "A/B", "{x}", "Zürich", 'a "b"\n', "a.b"]


def test_features_are_matched_by_name_in_every_container(client, worker):
    client.push("m", FRAME[:100], Y[:100])
    client.push("m", FRAME[100:150][["wind", "load", "heat"]], Y[100:150])
    client.push("m", FRAME[150:200].to_numpy(), Y[150:200].to_numpy())
    client.push("m", dict(FRAME.iloc[200]), Y[200])
    with client.producer("m") as producer:
        row = {}
        for i in range(201, 300):
            row.update(FRAME.iloc[i, ::-1])  # one dict for all rows
            producer.add(row if i % 10 else FRAME.iloc[i].to_numpy(), Y[i])
    state = client.wait("m")
    assert (state.n, state.slopes) == (300, pytest.approx(SLOPES))


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"x": {"a": 1, "b": 2}}, {"x": {"a": 1, "c": 2}}, "a, b, but received a, c"),
        ({"x": {"a": 1, "b": 2}}, {"x": {"a": 1}}, "a, b, but received a"),
        ({"x": {"a": 1, "b": 2}}, {"x": 1}, "a, b, but received one x"),
        ({"x": {"a": 1, "b": 2}}, {"x": [[1, 2, 3]]}, "a, b, but received 3 columns"),
        ({"x": 1}, {"x": {"a": 1, "b": 2}}, "one x, but received a, b"),
        ({"x": 1}, {"x": 1, "key": "k"}, "holds data without keys"),
        ({"x": 1, "key": "k"}, {"x": 1}, "has keys: give a key"),
    ],
)
def test_push_with_another_shape_raises_and_adds_nothing(
    redis_backed_client, server, learned, first, second, message
):
    redis_backed_client.push("m", y=1, **first)
    if learned:
        drain_backlog(server.url)
    for client in redis_backed_client, Client(server.url):
        with pytest.raises(InputError, match=message):
            client.push("m", y=1, **second)
    drain_backlog(server.url)
    assert (redis_backed_client.state("m").n, redis_backed_client.state("m").rejected) == (1, 0)


def test_cached_destination_is_refreshed_after_the_model_is_recreated(redis_backed_client, server):
    other = Client(server.url)
    redis_backed_client.push("m", 1, 1)
    other.delete("m")
    other.push("m", {"a": 1, "b": 2}, 3)
    with pytest.raises(InputError, match="has the features a, b"):
        redis_backed_client.push("m", 1, 1)
    other.delete("m")
    redis_backed_client.push("m", {"c": 1, "d": 2}, 3)
    assert redis_backed_client.state("m").settings.features == ("c", "d")


def test_first_of_two_concurrent_pushes_sets_the_features(redis_backed_client, server):
    with Proxy(server.port) as proxy, Client(proxy.url) as slow, ThreadPoolExecutor() as pool:
        interception = proxy.intercept_request(b'"features"', "hold")
        pushing = pool.submit(slow.push, "m", {"a": 1, "b": 2}, 1)
        interception.wait()
        redis_backed_client.push("m", 1, 1)
        interception.release()
        with pytest.raises(InputError, match="has one x"):
            pushing.result()
    assert (
        redis_backed_client.info("m").backlog,
        redis_backed_client.state("m").settings.features,
    ) == (1, None)


def test_producer_counts_mismatched_rows_as_rejected_and_delivers_the_rest(client, worker):
    producer = client.producer("m", interval=60)
    for x in {"a": 1, "b": 2}, {"a": 2}, {"b": 1, "a": 5}:
        producer.add(x, 1)
    producer.flush()
    for x in {"a": 1, "c": 2}, {"a": 3, "b": 3}:
        producer.add(x, 1)
    with pytest.raises(InputError, match="a, b, but received a, c"):
        producer.close()
    state = client.wait("m")
    assert (state.n, state.rejected, producer.unsent) == (3, 2, [])


def test_each_key_receives_its_rows_in_order(client, worker):
    x, y = RNG.normal(size=(2, 70_000))
    keys = RNG.choice(SPECIAL_KEYS, len(x))
    client.push("m", x[:69_000], y[:69_000], key=keys[:69_000])
    with client.producer("m") as producer:
        for i in range(69_000, 69_900):
            producer.add(x[i], y[i], key=keys[i])
    for i in range(69_900, 70_000):
        client.push(f"m.{keys[i]}", x[i], y[i])
    assert client.wait("m").key_count == len(SPECIAL_KEYS)
    for key in SPECIAL_KEYS:
        reference = Regression()
        reference.learn(x[keys == key], y[keys == key])
        assert client.state(f"m.{key}").slope == reference.state.slope


def test_invalid_key_rejects_only_its_row(client, worker):
    keys = ["a", None, "", "k" * 100_000, "\udc80", 7, 7.0]
    client.push("m", range(7), range(7), key=keys)
    with client.producer("m") as producer:
        for key in keys:
            producer.add(1, 1, key=key)
    state = client.wait("m")
    assert (state.n, state.rejected, client.state("m.7").n) == (8, 6, 4)


def test_key_name_accepts_a_producer_but_no_second_key(client, worker):
    client.create("m", key_field="host")
    with client.producer("m.a") as producer:
        producer.add(1, 1)
    with pytest.raises(InputError, match="give no `key`"):
        client.push("m.a", 1, 1, key="b")
    assert (client.wait("m").key_count, client.state("m.a").n) == (1, 1)


def test_each_key_name_has_its_own_idempotency_keys(client, worker):
    client.create("m", key_field="host")
    for name in "m.a", "m.b", "m.a":
        client.push(name, 1, 1, idempotency_key="monday")
    assert (client.wait("m").n, client.state("m.b").n) == (2, 1)


def test_names_times_and_large_integers_are_preserved(client, worker):
    ticks = pd.Series(2**60 + np.arange(100), name="ticks")
    state = client.push("m", ticks, (2 * ticks).rename("tocks"), w=2, t=1.8e12, wait=True)
    assert (state.settings.x_name, state.settings.y_name) == ("ticks", "tocks")
    assert (state.slope, state.weight, state.newest_at) == (pytest.approx(2), 200, 1.8e9)
    with client.producer("produced") as producer:
        for tick in ticks.tolist():
            producer.add(tick, 2 * tick, t=datetime(2027, 1, 1, tzinfo=UTC))
    assert client.wait("produced").slope == pytest.approx(2)


def test_wide_rows_are_split_into_entries_of_two_megabytes(redis_backed_client, server):
    redis_backed_client.push("m", np.ones((20_000, 32)), np.ones(20_000))
    sizes = [
        sum(map(len, fields.values())) for _, fields in server.redis.xrange(get_input_stream("m"))
    ]
    assert len(sizes) == 3
    assert max(sizes) <= 2 << 20


def test_steady_single_pushes_take_one_request_and_leave_one_receipt(redis_backed_client, server):
    redis_backed_client.push("cpu.load", 0, 0)
    assert not server.redis.exists("streamlr:{cpu.load}:attempts")
    for _ in range(20):
        redis_backed_client.push("cpu.load", 1, 1)
    server.redis.config_resetstat()
    for _ in range(50):
        redis_backed_client.push("cpu.load", 1, 1)
    calls = server.redis.info("commandstats")
    assert calls["cmdstat_eval"]["calls"] == 50
    assert not {"cmdstat_multi", "cmdstat_sadd"} & calls.keys()
    assert server.redis.zcard("streamlr:{cpu.load}:attempts") == 1


def test_date_for_a_numeric_regression_is_rejected(client, worker):
    client.push("m", [1, 2, 3], [5, 7, 9], key="numbers")
    state = client.push("m", ["2027-01-01"] * 2, [1, 1], key=["numbers", "dates"], wait=True)
    assert (state.n, state.rejected, client.state("m.numbers").slope) == (4, 1, pytest.approx(2))
    (reject,) = client.rejected("m")
    assert (reject.key, reject.reason.startswith("x is a date")) == ("numbers", True)


def test_several_source_fields_become_features(redis_backed_client, server):
    for a, b in (1, 1), (2, 5), (3, 2), (4, 4):
        server.redis.xadd("metrics", {"a": a, "b": b, "y": 2 * a + 3 * b})
    redis_backed_client.create("both", source="metrics", x_field=["a", "b"])
    redis_backed_client.create("one", source="metrics", x_field=["a"])
    drain_backlog(server.url)
    assert redis_backed_client.state("both").slopes == pytest.approx({"a": 2, "b": 3})
    assert redis_backed_client.state("one").slope == pytest.approx(3.8)


def test_field_that_is_both_x_and_time_makes_x_a_time(redis_backed_client, server):
    for hour in range(3):
        server.redis.xadd("metrics", {"ms": (1704067200 + 3600 * hour) * 1000, "y": hour})
    redis_backed_client.create("m", source="metrics", x_field="ms", time_field="ms")
    drain_backlog(server.url)
    assert redis_backed_client.predict("m", "2024-01-02").y == pytest.approx(24)


@pytest.mark.parametrize("size", [3, 5000, 70_000], ids=["script", "transaction", "two entries"])
def test_idempotency_key_with_other_data_raises_conflict(redis_backed_client, size):
    x = np.arange(float(size))
    redis_backed_client.push("m", x, x, idempotency_key="monday")
    changed_last = np.append(x[:-1], -1)
    for arguments in (x, changed_last), (x[:-1], x[:-1]), (x, x, x), (x, x, None, x):
        with pytest.raises(ConflictError, match="idempotency_key was already used"):
            redis_backed_client.push("m", *arguments, idempotency_key="monday")
    redis_backed_client.push("m", pd.Series(x, name="load"), x.tolist(), idempotency_key="monday")
    assert redis_backed_client.info("m").backlog == size


def test_push_of_another_named_x_is_never_learned(redis_backed_client, server):
    client = redis_backed_client
    load, temperature = (pd.Series([1.0, 2.0], name=name) for name in ("load", "temperature"))
    client.push("m", load, [1, 2])
    client.push("m", temperature, [9, 9])  # the model has no name for x until a worker commits
    drain_backlog(server.url)
    assert (client.state("m").n, client.state("m").rejected) == (2, 2)
    with pytest.raises(InputError, match="named load, but received temperature"):
        client.push("m", temperature, [9, 9])


def test_renaming_x_does_not_reject_a_queued_push(redis_backed_client, server):
    client = redis_backed_client
    client.push("m", pd.Series([1.0, 2.0], name="load"), [1, 2])
    client.create("m", x_name="cpu")
    client.push("m", pd.Series([3.0], name="cpu"), [3])
    drain_backlog(server.url)
    assert (client.state("m").n, client.state("m").settings.x_name) == (3, "cpu")
