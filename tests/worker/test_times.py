"""The service treats own times, arrival times and late rows as a Regression does."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from streamlr import Regression
from streamlr.store.models.views import load_group
from streamlr.transport.executor import RedisExecutor
from tests.series import DAY, HOUR, START, generate_daily_cycle, generate_faster_growth, to_dates
from tests.worker.measure import (
    add_plain_entries,
    assert_matches_regression,
    drain_backlog,
    get_input_stream,
)

STREAM = get_input_stream("m")
X = np.random.default_rng(1).uniform(0, 10, 24 * 28)


@pytest.fixture
def target(server):
    return server.url


def add_entries(server, **columns):
    pipeline = server.redis.pipeline(transaction=False)
    for row in zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True):
        pipeline.xadd(STREAM, {k: v for k, v in zip(columns, row, strict=True) if v is not None})
    pipeline.execute()


@pytest.mark.parametrize(("seasonality", "periods"), [("auto", []), ("1d", [DAY])])
@pytest.mark.parametrize("is_packed", [False, True])
def test_arrival_times_have_only_the_given_cycles(server, client, is_packed, seasonality, periods):
    client.create("m", seasonality=seasonality)
    (t, cycle), model = generate_daily_cycle(), Regression()
    y, ids = 2 * X + cycle, [f"{each * 1000:.0f}-0" for each in t]
    for rows in np.array_split(np.arange(len(t)), 8):  # each worker replays the journal
        if is_packed:
            for row in rows:
                server.redis.xadd(
                    STREAM, {"xs": X[row].tobytes(), "ys": y[row].tobytes()}, ids[row]
                )
        else:
            add_plain_entries(server.redis, STREAM, X[rows], y[rows], [ids[row] for row in rows])
        drain_backlog(server.url)
    assert [season.period for season in client.state("m").seasonality] == periods
    if seasonality == "auto":
        model.learn(X, y)
        assert client.predict("m", 5).y == model.predict(5).y
        assert client.state("m").errors == model.state.errors


def test_own_times_have_cycles_to_the_bit_across_restarts(server, client):
    (t, cycle), model = generate_daily_cycle(), Regression()
    for rows in np.array_split(np.arange(len(t)), 8):
        add_entries(server, x=X[rows], y=(2 * X + cycle)[rows], t=t[rows])
        drain_backlog(server.url)
    model.learn(X, 2 * X + cycle, t=t)
    assert_matches_regression(client, "m", model)
    noon = t[-1] + 13 * HOUR
    assert client.predict("m", 5, t=noon) == model.predict(5, t=noon)
    assert client.predict("m", 5, t=noon).y == pytest.approx(80, abs=2)


def test_entries_with_and_without_times_do_not_depend_on_batching(server, client):
    x, y, ids = X[:40], 2 * X[:40] + np.cos(X[:40]), START + np.arange(40)
    for name, step in ("whole", 40), ("single", 1):
        for row, arrival in enumerate(ids):
            fields = {"x": float(x[row]), "y": float(y[row])} | (
                {"t": arrival.item()} if row < 39 else {}
            )
            server.redis.xadd(get_input_stream(name), fields, f"{arrival * 1000:.0f}-0")
            if (row + 1) % step == 0 and row > 36:
                drain_backlog(server.url)
    executor = RedisExecutor(server.url)
    whole, single = (executor.run(load_group(name)).dump("") for name in ("whole", "single"))
    assert whole == single


def test_producer_sends_no_time_for_a_row_without_one(client):
    with client.producer("m", interval=60) as producer:
        for t in START, None, None, START + 1:
            producer.add(1, 2, t=t)
        assert [batch.t.tolist() for batch in producer.unsent] == [[START], [], [START + 1]]


@pytest.mark.parametrize("live_count", [3, 120])
def test_backfill_by_xadd_equals_a_regression_across_restarts(server, client, live_count):
    (t, y), model = generate_faster_growth(), Regression()
    order = np.roll(np.arange(len(t)), live_count)
    for rows in np.array_split(order, 7):
        add_entries(server, x=to_dates(t[rows]), y=y[rows])
        drain_backlog(server.url)
    for row in order:
        model.learn(to_dates(t[[row]]), y[[row]])
    assert_matches_regression(client, "m", model)
    state = client.state("m")
    assert (state.n, state.late, state.newest_at) == (480, 480 - live_count, t[-1])
    assert client.predict("m", "2023-12-05").y == pytest.approx(55, abs=0.2)
    assert client.between("m", "2023-11-16", "2023-11-16T23:00").n == 24


@pytest.mark.parametrize("time_field", ["ts", "dates"])
def test_packed_entry_is_learned_in_time_order(server, client, time_field):
    (t, y), model = generate_faster_growth(), Regression()
    order = np.random.default_rng(0).permutation(len(t))
    t, y = t[order], np.where(np.arange(len(t)) == 7, np.nan, y[order])
    fields = {"xs": t.tobytes(), "ys": y.tobytes()}
    server.redis.xadd(STREAM, fields | {time_field: t.tobytes() if time_field == "ts" else 1})
    drain_backlog(server.url)
    model.learn(t if time_field == "ts" else to_dates(t), y, t=t)
    assert_matches_regression(client, "m", model)
    assert client.state("m").late == 0
    assert [(r.index, float(r.x)) for r in client.rejected("m")] == [(7, t[7])]


def test_replay_holds_rows_that_were_in_the_future_on_arrival(server, client, monkeypatch):
    now, model = time.time(), Regression()
    t = now + np.arange(-50, 0) + 3 * DAY * (np.arange(50) >= 45)
    client.push("m", X[:50], X[:50], t=t)
    model.learn(X[:50], X[:50], t=t)
    drain_backlog(server.url)
    monkeypatch.setattr(
        "streamlr.engine.ordering.time", SimpleNamespace(time=lambda: now + 9 * DAY)
    )
    replayed = RedisExecutor(server.url).run(load_group("m"))
    assert replayed.get_buffer("").header.n == 45
    assert replayed.get_state("") == model.state


def test_missing_time_does_not_hide_disorder(client, worker):
    assert client.push("m", [1, 2, 3], [1, 2, 3], t=[START + 1, None, START], wait=True).late == 0


def test_keyed_model_totals_the_late_rows_of_its_keys(server, client):
    for key, late_count in ("a", 2), ("b", 3), ("c", 0):
        client.push("m", X[:50], X[:50], t=START + np.arange(50), key=key)
        client.push("m", X[:late_count], X[:late_count], t=START, key=key)
        drain_backlog(server.url)
    assert client.state("m").late == 5


def test_value_outside_the_domain_of_the_curve_is_rejected_with_that_reason(client, worker):
    client.create("m", curve="exponential")
    assert client.push("m", [1, 2, 3], [2, 0, 8], wait=True).n == 2
    assert client.rejected("m")[0].reason == "y is outside the domain of the curve 'exponential'"
