"""Features, large integers and times, in entries that any language can write."""

import json
import time

import numpy as np
import pytest

from streamlr import Regression
from tests.servers import wait_until
from tests.worker.measure import (
    assert_matches_regression,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
)

NAMES = ["load", "t", "queue depth"]  # here `t` is a temperature
X = np.random.default_rng(0).normal(size=(200, 3))
Y = X @ [1, 2, 3] + np.random.default_rng(1).normal(size=200)
COLUMNS = dict(zip(NAMES, X.T, strict=True))


@pytest.mark.parametrize("stream", [get_input_stream("m"), "metrics"])
def test_feature_fields_are_read_in_any_order(db, client, stream):
    client.create("m", source=None if stream == get_input_stream("m") else stream, features=NAMES)
    for number, row in enumerate(np.column_stack([X, Y]).tolist()):
        fields = list(zip([*NAMES, "y"], row, strict=True))
        db.xadd(stream, dict(fields[::-1] if number % 3 else fields))
    db.xadd(stream, {"load": 1, "t": 2, "y": 3})
    db.xadd(stream, {"load": 1, "t": "hot", "queue depth": 2, "y": 3})
    drain_backlog(db)
    assert [(reject.x, reject.reason) for reject in client.rejected("m")] == [
        ("1, 2, ", "queue depth is missing"),
        ("1, hot, 2", "t is not a number"),
    ]
    columns = {name: [*values, np.nan, np.nan] for name, values in COLUMNS.items()}
    assert_one_pass(client, "m", columns, [*Y, 3, 3])


def test_packed_features_are_matched_by_name(db, client):
    def add(order, rows):
        names, xs = json.dumps([NAMES[i] for i in order]), X[rows][:, order].T.tobytes()
        db.xadd(get_input_stream("m"), {"features": names, "xs": xs, "ys": Y[rows].tobytes()})

    add([0, 1, 2], slice(100))
    drain_backlog(db)
    add([2, 0, 1], slice(100, 200))
    drain_backlog(db)
    assert_one_pass(client, "m", COLUMNS, Y)

    add([0, 1], slice(10))
    add([0, 0, 1], slice(5))
    drain_backlog(db)
    assert (client.state("m").n, client.state("m").rejected) == (200, 15)
    assert [reject.reason for reject in client.rejected("m")] == [
        "the model has the features load, t, queue depth, but received load, t",
        "malformed packed entry: a feature is given twice",
    ]


def test_invalid_value_in_an_unnamed_column_gets_the_feature_name(db, client):
    client.create("m", features=NAMES)
    client.push("m", np.array([[1, 2, 3], [1, np.inf, 3], [1, 2, np.nan]]), [1, 2, 3])
    drain_backlog(db)
    reasons = [reject.reason for reject in client.rejected("m")]
    assert reasons == ["t is infinite", "queue depth is not a number"]


def test_key_statistics_include_the_slope_of_each_feature(db, client):
    client.push("m", COLUMNS, Y, key="a")
    drain_backlog(db)
    statistics = json.loads(db.hget("streamlr:{m}:keys", "a"))
    assert statistics["slopes"] == client.state("m.a").current.slopes


def test_integers_beyond_float_precision_keep_their_digits(db, client):
    x = 1_800_000_000_000_000_000 + 37 * np.arange(50)
    y = 2 * x + np.arange(50) % 3
    for part in slice(20), slice(20, 50):
        for a, b in zip(x[part].tolist(), y[part].tolist(), strict=True):
            db.xadd(get_input_stream("m"), {"x": a, "y": b})
        drain_backlog(db)
    exact = np.polyfit(x - x[0], y - 2 * x[0], 1)[0]
    assert client.state("m").slope == pytest.approx(exact, rel=1e-12)
    model = Regression()
    model.learn(x, y)
    assert_matches_regression(client, "m", model, timed=False)


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_time_unit_is_inferred(db, client, unit):
    db.xadd(get_input_stream("m"), {"x": 1, "y": 1, "t": 1_800_000_000 * unit})
    drain_backlog(db)
    assert client.state("m").newest_at == 1_800_000_000


@pytest.mark.parametrize("first_id", [1, 1_800_000_000, 1_800_000_000 * 10**9])
def test_custom_entry_ids_are_not_used_as_times(db, client, worker, first_id):
    client.create("m", window="200ms")
    for number in range(10):
        db.xadd(get_input_stream("m"), {"x": number, "y": number}, first_id + number)
    seen = client.wait("m").newest_at
    assert time.time() - 30 < seen <= time.time()

    wait_until(lambda: time.time() > seen + 0.3)
    with db.pipeline() as pipeline:
        for number in range(10, 18):
            pipeline.xadd(get_input_stream("m"), {"x": number, "y": number}, first_id + number)
        pipeline.execute()
    assert client.wait("m").recent.n <= 8
