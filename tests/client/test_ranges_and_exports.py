"""Ranges of past observations, changes of settings, and exports."""

from datetime import UTC, datetime

import numpy as np
import pytest

from streamlr import Client, Regression
from streamlr.errors import ConflictError, DamagedError, InputError, NotLearnedError
from tests.client.conftest import generate_line, generate_slope_changes
from tests.servers import run_worker_thread

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


def generate_hourly_times(n):
    return NEW_YEAR + 3600.0 * np.arange(n)


def test_between_accepts_numbers_and_dates(client, worker):
    x, y = generate_line(2, 96, noise=1)
    client.push("m", x, y, t=generate_hourly_times(96), wait=True)
    by_number = client.between("m", 25, 48)
    assert (by_number.n, by_number.first, by_number.last) == (24, 25, 48)
    expected_fit = np.polyfit(x[24:48], y[24:48], 1)
    assert (by_number.slope, by_number.intercept) == pytest.approx(expected_fit)
    assert client.between("m", "2027-01-02", datetime(2027, 1, 2, 23, 30)) == by_number
    prediction = client.predict("m", 4, since=25, until=48)
    assert prediction.y == pytest.approx(np.polyval(expected_fit, 4))
    assert client.predict("m", 4, by_number) == prediction
    assert client.invert("m", prediction.y, since=25, until=48).x == pytest.approx(4)
    with pytest.raises(InputError, match="not both"):
        client.predict("m", 4, "all", since=25)


def test_forget_removes_rows_in_the_wrong_unit(client, worker):
    x, y = generate_line(134, 200)
    client.push("m", x, y)
    client.push("m", 1000 * x[:12], y[:12], wait=True)
    preview = client.forget("m", since=201, dry_run=True)
    assert (preview.n, client.state("m").n) == (12, 212)
    assert client.forget("m", since=201) == preview
    state = client.state("m")
    assert (state.n, state.forgotten) == (200, 12)
    assert state.slope == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-12)


def test_queued_forget_keeps_its_stream_position(server):
    with Client(server.url, timeout=0.05) as client:
        client.push("m", *generate_line(9, 10))
        with pytest.raises(NotLearnedError, match="command to forget stays queued"):
            client.forget("m", since=1)
        client.push("m", *generate_line(2, 30))
    with run_worker_thread(server.url), Client(server.url) as client:
        state = client.wait("m")
    assert (state.n, state.forgotten, state.lost) == (30, 10, 0)


@pytest.mark.parametrize(
    "change", [{"window": 50}, {"half_life": "6h"}, {"learning_rate": 0.001}, {"tolerance": "5%"}]
)
def test_settings_change_is_bit_identical_to_a_regression(client_with_worker, change):
    (x, y), t = generate_line(2, 600, noise=1), generate_hourly_times(600)
    reference = Regression()
    reference.learn(x[:300], y[:300], t=t[:300])
    reference.settings = reference.settings.changed(**change)
    reference.learn(x[300:], y[300:], t=t[300:])

    client_with_worker.push("m", x[:300], y[:300], t=t[:300], wait=True)
    client_with_worker.create("m", **change)
    assert client_with_worker.state("m").settings == reference.settings
    client_with_worker.push("m", x[300:], y[300:], t=t[300:], wait=True)
    assert client_with_worker.export("m") == reference.to_bytes()


def test_queued_settings_changes_apply_in_order(redis_backed_client, server):
    with run_worker_thread(server.url):
        redis_backed_client.push("m", *generate_line(2), wait=True)
    redis_backed_client.create("m", window=10, min_r2=0.5)
    redis_backed_client.create("m", window=1000)
    with run_worker_thread(server.url):
        settings = redis_backed_client.wait("m").settings
    assert (settings.window, settings.min_r2) == (1000, 0.5)


def test_repeated_create_commits_nothing(client_with_worker):
    client_with_worker.create("m", window=10)
    before = client_with_worker.push("m", *generate_line(2), wait=True)
    client_with_worker.create("m", window=10)
    assert client_with_worker.wait("m") == before


@pytest.mark.parametrize(
    ("change", "message"),
    [({"intercept": False}, "intercept"), ({"key_field": "host"}, "gain keys")],
)
def test_fixed_settings_raise_conflict(client_with_worker, change, message):
    client_with_worker.push("m", *generate_line(2), wait=True)
    with pytest.raises(ConflictError, match=message):
        client_with_worker.create("m", **change)


def test_restored_regression_continues_bit_identically(client, worker):
    (x, y), t = generate_slope_changes(2), generate_hourly_times(3000)
    reference = Regression(window=200)
    reference.learn(x[:1500], y[:1500], t=t[:1500])
    client.restore("m", reference.to_bytes())
    assert client.state("m").current == reference.state.current
    reference.learn(x[1500:], y[1500:], t=t[1500:])
    client.push("m", x[1500:], y[1500:], t=t[1500:], wait=True)
    assert Regression.from_bytes(client.export("m")).state == reference.state


def test_keys_are_exported_with_their_model_or_alone(client_with_worker):
    for key, slope in ("a", 1), ("b/c", 2):
        client_with_worker.push("m", *generate_line(slope), key=key, wait=True)
    client_with_worker.restore("copy", client_with_worker.export("m"))
    assert [(info.key, info.slope) for info in client_with_worker.keys("copy")] == [
        (info.key, info.slope) for info in client_with_worker.keys("m")
    ]
    one = client_with_worker.export("m.b/c")
    client_with_worker.restore("plain", one)
    client_with_worker.restore("copy.d", one)
    lines = [client_with_worker.state(name).current for name in ("m.b/c", "plain", "copy.d")]
    assert lines == [Regression.from_bytes(one).state.current] * 3
    assert client_with_worker.push("plain", 1, 2, wait=True).n == 101
    with pytest.raises(InputError, match="holds 2"):
        client_with_worker.restore("copy.e", client_with_worker.export("m"))


@pytest.mark.parametrize("name", ["plain", "keyed.a"])
def test_restore_needs_overwrite_and_a_valid_export(client_with_worker, name):
    client_with_worker.create("keyed", key_field="host")
    before = client_with_worker.push(name, *generate_line(2), wait=True)
    other = Regression()
    other.learn(*generate_line(5, 30))
    data = other.to_bytes()
    with pytest.raises(ConflictError):
        client_with_worker.restore(name, data)
    middle = len(data) // 2
    for damaged in (
        b"",
        b"x,y\n1,2\n",
        data[:middle],
        data[:middle] + b"\xff" * 64 + data[middle + 64 :],
    ):
        with pytest.raises(DamagedError):
            client_with_worker.restore(name, damaged, overwrite=True)
    assert client_with_worker.state(name) == before
    client_with_worker.restore(name, data, overwrite=True)
    assert client_with_worker.state(name).current == other.state.current


@pytest.mark.parametrize("names", ["ba", "pq"])
def test_restore_of_a_key_with_other_features_raises_conflict(client_with_worker, names):
    columns = np.random.default_rng(0).normal(size=(2, 20))
    client_with_worker.push(
        "m", dict(zip("ab", columns, strict=True)), columns[0], key="one", wait=True
    )
    other = Regression()
    other.learn(dict(zip(names, columns, strict=True)), columns[0])
    with pytest.raises(ConflictError, match="takes a, b, in that order"):
        client_with_worker.restore("m.two", other.to_bytes())


@pytest.mark.parametrize("settings", [{"key_field": "host"}, {"features": ["a", "b"]}])
def test_settings_that_would_reject_a_queued_push_raise_conflict(redis_backed_client, settings):
    redis_backed_client.push("m", *generate_line(2))
    with pytest.raises(ConflictError, match="holds data"):
        redis_backed_client.create("m", **settings)


def test_settings_apply_to_a_push_that_is_not_learned_yet(redis_backed_client, server):
    redis_backed_client.push("m", *generate_line(2))
    redis_backed_client.create("m", learning_rate=0.001, intercept=False)
    reference = Regression(learning_rate=0.001, intercept=False)
    reference.learn(*generate_line(2))
    with run_worker_thread(server.url):
        assert redis_backed_client.wait("m").sgd == reference.state.sgd


def test_restored_model_accepts_a_source(client_with_worker, server):
    client_with_worker.push("m", *generate_line(2), wait=True)
    client_with_worker.restore("copy", client_with_worker.export("m"))
    server.redis.xadd("readings", {"x": 0, "y": 0})
    client_with_worker.create("copy", source="readings", start="now")
    server.redis.xadd("readings", {"x": 1, "y": 2})
    assert client_with_worker.wait("copy").n == 101


def test_invert_accepts_arrays_and_given_features(client_with_worker):
    a, b = generate_line(0)[0], generate_line(0, seed=1)[0]
    client_with_worker.push(
        "m", {"a": a, "b": b}, 2 * a + 3 * b + generate_line(0, noise=1e-6)[1], wait=True
    )
    answer = client_with_worker.invert("m", [5, 7], given={"b": 1})
    assert (answer.feature, answer.x.tolist()) == ("a", pytest.approx([1, 2], abs=1e-4))
