"""Queries on one key as MODEL.KEY, and on all keys of a model."""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from streamlr import Regression
from streamlr.errors import ConflictError, InputError, UnknownModelError
from tests.client.conftest import generate_line, generate_slope_changes
from tests.series import DAY, generate_daily_cycle
from tests.servers import run_worker_thread, wait_until

SPECIAL_KEYS = ["Zürich", "A/B", "50% load", "web.example.com", "{x}", "a\nb", " ", "键" * 256]


def generate_hosts(slopes, n=40, seed=0):
    """Return interleaved rows of hosts with these `slopes`, each with its own intercept."""
    rng = np.random.default_rng(seed)
    host = np.tile(np.arange(len(slopes)), n)
    x = rng.uniform(0, 10, len(host))
    y = np.asarray(slopes)[host] * x + 7 * host + rng.normal(0, 0.2, len(host))
    return pd.DataFrame({"host": [f"host-{i:03}" for i in host], "x": x, "y": y})


def push_hosts(client, frame):
    return client.push("m", frame["x"], frame["y"], key=frame["host"], wait=True)


@pytest.mark.parametrize("key", SPECIAL_KEYS, ids=lambda key: ascii(key[:15]))
def test_key_can_be_any_string(client_with_worker, key):
    client_with_worker.push("m", *generate_line(5), key="other")
    client_with_worker.push("m", *generate_line(2), key=key, wait=True)
    name = f"m.{key}"
    assert client_with_worker.state(name).slope == pytest.approx(2, abs=0.05)
    assert client_with_worker.push(name, 1, 2, wait=True).n == 101
    assert (key, name) in [
        (info.key, info.name) for info in client_with_worker.keys("m", search=key)
    ]
    client_with_worker.delete(name)
    assert [info.key for info in client_with_worker.keys("m")] == ["other"]


def test_key_queries_match_a_regression_of_its_rows(client, worker):
    x, y = generate_slope_changes(1)
    t = 1.8e9 + np.arange(len(x))
    reference = Regression()
    events = reference.learn(x, y, t=t)
    client.push("m", *generate_slope_changes(2, seed=9), key="b")
    client.push("m", [1, "bad"], [2, 3], key=["b", "b"])
    client.push("m", x, y, t=t, key="a", wait=True)

    assert client.state("m.a").current == reference.state.current
    assert client.predict("m.a", 3) == reference.predict(3)
    assert client.invert("m.a", 3) == reference.invert(3)
    assert client.descend("m.a") == reference.descend()
    assert client.history("m.a") == reference.history()
    assert client.points("m.a") == reference.points()
    assert client.between("m.a", 1, 500) == reference.between(1, 500)
    assert [event.at for event in client.events("m.a")] == [event.at for event in events] != []
    assert next(client.events("m.a", follow=True)).key == "a"
    assert (client.rejected("m.a"), len(client.rejected("m.b"))) == ([], 1)
    info = client.info("m.a")
    assert (info.name, info.model, info.key, info.state.n) == ("m.a", "m", "a", 2000)
    assert client.info("m").key_count == 2
    assert [info.state.n for info in client.infos(["m.b", "m"])] == [3001, 5001]


def test_key_states_are_the_same_without_a_worker(redis_backed_client, server):
    names = [f"m.host-{i:03}" for i in reversed(range(20))]
    with run_worker_thread(server.url):
        push_hosts(redis_backed_client, generate_hosts(range(20)))
    one_by_one = [redis_backed_client.state(name) for name in names]
    assert [info.state for info in redis_backed_client.infos(names)] == one_by_one
    with pytest.raises(UnknownModelError, match="no key 'x'"):
        redis_backed_client.infos([*names, "m.x"])
    with run_worker_thread(server.url):
        wait_until(redis_backed_client.workers)
        assert [info.state for info in redis_backed_client.infos(names[:3])] == one_by_one[:3]


def test_watch_yields_only_updates_of_its_key(client_with_worker):
    client_with_worker.push("m", *generate_line(2), key="a", wait=True)
    states = client_with_worker.watch("m.a")
    assert next(states).n == 100
    client_with_worker.push("m", 1, 2, key="b", wait=True)
    client_with_worker.push("m", 1, 2, key="a")
    assert next(states).n == 101


def test_model_name_takes_precedence_over_key_name(client_with_worker):
    client_with_worker.push("m.own", *generate_line(1, 10), wait=True)
    client_with_worker.push("m.eu", *generate_line(1, 20), key="a", wait=True)
    client_with_worker.push("m", *generate_line(1, 30), key="eu.b", wait=True)
    assert [client_with_worker.state(name).n for name in ("m.own", "m.eu.a", "m.eu.b")] == [
        10,
        20,
        30,
    ]


def test_invalid_uses_of_keys_raise(client_with_worker):
    client_with_worker.push("m", *generate_line(2), key="a", wait=True)
    with pytest.raises(UnknownModelError, match="no key 'b'"):
        client_with_worker.state("m.b")
    for impossible in "\udcff", "x" * 257:
        with pytest.raises(InputError):
            client_with_worker.state(f"m.{impossible}")
    for query in (
        client_with_worker.history,
        client_with_worker.points,
        client_with_worker.between,
        client_with_worker.forget,
    ):
        with pytest.raises(InputError, match=r"m\.KEY"):
            query("m")
    with pytest.raises(InputError, match="share the settings of 'm'"):
        client_with_worker.create("m.a", window=10)
    with pytest.raises(InputError, match="key"):
        client_with_worker.push("m.a", 1, 2, key="b")
    with pytest.raises(InputError, match="name its model"):
        client_with_worker.keys("m.a")


def test_keys_are_sorted_filtered_and_paged(client_with_worker):
    push_hosts(client_with_worker, generate_hosts([3, 1, 4, 2]))
    client_with_worker.push("m", 1, 2, key="Zürich", wait=True)

    def list_keys(**selection):
        return [info.key[-3:] for info in client_with_worker.keys("m", **selection)]

    assert list_keys() == ["ich", "000", "001", "002", "003"]
    assert list_keys(sort="-slope") == ["002", "000", "003", "001", "ich"]
    assert list_keys(sort="slope", offset=1, limit=2) == ["003", "000"]
    assert list_keys(where=["slope>1.5", "r2>=0.9"], prefix="host") == ["000", "002", "003"]
    assert list_keys(search="zurich") == list_keys(where="n<2") == ["ich"]
    assert client_with_worker.keys("m", search="HOST", limit=1).total == 4
    frame = pd.DataFrame(client_with_worker.keys("m")).set_index("key")
    assert frame.loc["host-002", "slope"] == client_with_worker.state("m.host-002").current.slope


def test_keys_are_sorted_by_the_slope_of_a_feature(client_with_worker):
    a, b = generate_line(0)[0], generate_line(0, seed=1)[0]
    for key, slope in ("up", 1), ("down", -1):
        client_with_worker.push("m", {"a": a, "b": b}, 2 * a + slope * b, key=key, wait=True)
    down, up = client_with_worker.keys("m", sort="slope:b")
    assert (down.key, up.slopes) == ("down", pytest.approx({"a": 2, "b": 1}))
    assert pd.DataFrame([down, up])["slope_b"].tolist() == pytest.approx([-1, 1])
    with pytest.raises(InputError, match="a, b"):
        client_with_worker.keys("m", sort="slope")


def test_outliers_and_spread_describe_the_slopes(client_with_worker):
    slopes = np.random.default_rng(1).normal(0.3, 0.02, 200)
    slopes[[17, 90]] = 0.9, -0.5
    push_hosts(client_with_worker, generate_hosts(slopes))
    client_with_worker.push("m", [1, 1.01, 1.02], [0, 3, 1], key="too young to tell", wait=True)
    low, high = client_with_worker.outliers("m")
    assert (low.key, high.key) == ("host-090", "host-017")
    assert low.score < -10 < 10 < high.score
    spread = client_with_worker.spread("m")
    assert spread.count == sum(spread.counts) == sum(spread.statuses.values()) == 201
    assert spread.median == pytest.approx(0.3, abs=0.01)
    assert 0 < spread.edges[0] < spread.edges[-1] < 0.6


def test_pooled_fit_matches_fixed_effects_ols(client_with_worker):
    frame = generate_hosts([0.3] * 6)
    push_hosts(client_with_worker, frame)
    oracle = smf.ols("y ~ x + C(host)", frame).fit()
    pooled = client_with_worker.pooled("m")
    assert (pooled.slope, pooled.slope_se) == pytest.approx((oracle.params["x"], oracle.bse["x"]))


def test_reset_and_delete_keys(client_with_worker):
    client_with_worker.create("m", window=20, key_field="host")
    push_hosts(client_with_worker, generate_hosts([1, 2, 3]))
    client_with_worker.reset("m.host-001")
    assert [info.n for info in client_with_worker.keys("m")] == [40, 0, 40]
    assert client_with_worker.delete_keys("m", []) == 0
    assert client_with_worker.delete_keys("m", ["host-000", "no such key"]) == 1
    assert client_with_worker.delete_keys("m") == 2
    assert (client_with_worker.keys("m"), client_with_worker.state("m").settings.window) == ([], 20)
    assert push_hosts(client_with_worker, generate_hosts([1])).n == 40


def test_name_clash_between_model_and_key_raises_conflict(client_with_worker):
    before = client_with_worker.push("m.a", *generate_line(2), wait=True)
    with pytest.raises(ConflictError, match=r"the model 'm\.a' exists"):
        client_with_worker.create("m", key_field="host")
    with pytest.raises(ConflictError, match=r"the model 'm\.a' exists"):
        client_with_worker.push("m", [1, 2], [1, 2], key=["b", "a"])
    assert [(info.name, info.state) for info in client_with_worker.models()] == [("m.a", before)]

    exported = client_with_worker.export("m.a")
    client_with_worker.delete("m.a")
    client_with_worker.create("m", key_field="host")
    client_with_worker.restore("m.a", exported)
    assert client_with_worker.push("m", 1, 2, key="a", wait=True).n == 101


def test_model_created_by_xadd_beside_a_key_is_reported_as_split(client_with_worker, server):
    client_with_worker.push("m", 1, 1, key="a", wait=True)
    server.redis.xadd("streamlr:{m.a}:in", {"x": 1, "y": 2})
    assert client_with_worker.info("m.a").problem == "split"


def test_key_accepts_only_the_settings_of_its_model(client_with_worker):
    client_with_worker.create("m", key_field="host", window=50)
    client_with_worker.create("m.a", window=50)
    client_with_worker.push("m.a", *generate_line(2), wait=True)
    client_with_worker.reset("m.a", window=50)
    with pytest.raises(InputError, match="all share the settings"):
        client_with_worker.create("m.a", window=60)
    assert (client_with_worker.state("m.a").n, client_with_worker.state("m").settings.window) == (
        0,
        50,
    )


def test_forget_by_time_covers_all_keys_across_restarts(server, redis_backed_client, monkeypatch):
    monkeypatch.setattr("streamlr.client.lifecycle.MAX_FORGOTTEN_KEYS", 2)
    client, t = redis_backed_client, 1.7e9 + np.arange(100)
    (x, y), keys = generate_line(2), np.arange(100) % 5
    y[40:60] *= 1000
    client.push("m", x, y, t=t, key=keys)
    client.push("m", 1, 2, t=t[0], key="idle")
    with run_worker_thread(server.url):
        client.wait("m")
        planned = client.forget("m", t[40], t[59], dry_run=True)
        assert (planned.n, planned.since, planned.until) == (20, t[40], t[59])
        assert client.state("m").n == 101
        assert client.forget("m", t[40], t[59]) == planned
        with pytest.raises(InputError, match="give since or until as dates"):
            client.forget("m", since=3)
    assert (client.state("m").n, client.state("m").forgotten) == (81, 20)
    for key in range(5):  # `between` replays the journal
        rows = (keys == key) & (np.abs(np.arange(100) - 49.5) > 10)
        assert client.between(f"m.{key}").slope == pytest.approx(np.polyfit(x[rows], y[rows], 1)[0])


def test_keys_with_a_polynomial_have_no_pooled_fit(client_with_worker):
    client_with_worker.create("m", curve="quadratic")
    client_with_worker.push("m", [1, 2, 3, 4], [1, 4, 9, 16], key="a", wait=True)
    assert "cannot be pooled" in client_with_worker.pooled("m").undefined
    assert client_with_worker.predict("m.a", 5).y == pytest.approx(25)


def test_listing_keys_does_not_import_scipy(client_with_worker, server):
    client_with_worker.push("m", [1, 2], [3, 5], key="a", wait=True)
    code = (
        f"import sys, streamlr; keys = streamlr.Client({server.url!r}).keys('m');"
        "assert keys[0].slope == 2 and 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("growth_per_day", [0.2, 1.0, -0.5])
def test_time_to_threshold_of_a_key_includes_its_peaks(client, worker, growth_per_day):
    t, y = generate_daily_cycle()
    t += (time.time() - t[-1]) // DAY * DAY
    y += growth_per_day * (t - t[-1]) / DAY
    threshold = 80 if growth_per_day > 0 else 20  # 10 beyond the present peaks or troughs
    client.create("m", threshold=threshold)
    client.push("m", t.astype("datetime64[s]"), y, key="a", wait=True)
    reached_at = time.time() + client.keys("m")[0].time_to_threshold
    assert reached_at == pytest.approx(client.invert("m.a", threshold).x, abs=DAY)
    assert (reached_at - t[-1]) / DAY == pytest.approx(10 / abs(growth_per_day), rel=0.3)
