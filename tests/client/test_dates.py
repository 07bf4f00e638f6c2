"""A regression on dates accepts Unix seconds as x, and rejects other numbers."""

import numpy as np
import pandas as pd
import pytest

from streamlr import Regression
from tests.worker.measure import get_input_stream

DAYS = pd.date_range("2027-01-01", periods=5)
SECONDS = np.array([day.timestamp() for day in DAYS])
PER_DAY = pytest.approx(1 / 86_400)
REASON = "x is neither a date nor Unix seconds, where the model has learned dates"


def test_date_model_rejects_only_numbers_that_are_not_unix_seconds(client_with_worker, server):
    client_with_worker.push("m", DAYS[:2], [0, 1])
    client_with_worker.push(
        "m", [7, SECONDS[2], 2030, 1000 * SECONDS[3], 5], [9, 2, 9, 9, 9], w=[1, 1, 1, 1, 0]
    )
    with client_with_worker.producer("m") as producer:
        producer.add(3, 9)
        producer.add(SECONDS[3], 3)
    server.redis.xadd(get_input_stream("m"), {"x": 1, "y": 9})
    server.redis.xadd(get_input_stream("m"), {"x": int(SECONDS[4]), "y": 4})
    state = client_with_worker.wait("m")
    assert (state.n, state.rejected, state.weightless) == (5, 5, 1)
    assert (state.slope, state.x_is_time) == (PER_DAY, True)
    assert [reject.reason for reject in client_with_worker.rejected("m")] == [REASON] * 5


def test_each_key_decides_whether_its_x_is_a_time(client_with_worker):
    client_with_worker.push("m", DAYS, range(5), key="dates")
    client_with_worker.push(
        "m", [1, 2, 3], [1, 2, 3], key=["numbers", "dates", "numbers"], wait=True
    )
    assert (client_with_worker.state("m.dates").slope, client_with_worker.state("m.numbers").n) == (
        PER_DAY,
        2,
    )
    assert [(reject.key, reject.reason) for reject in client_with_worker.rejected("m")] == [
        ("dates", REASON)
    ]


def test_x_is_time_of_a_keyed_model_follows_its_largest_key(client_with_worker):
    client_with_worker.push("m", [1, 2, 3], [1, 2, 3], key="a")
    assert not client_with_worker.push("m", DAYS[:2], [1, 2], key=["a", "b"], wait=True).x_is_time
    client_with_worker.delete("m.a")
    assert client_with_worker.state("m").x_is_time


@pytest.mark.parametrize("window", [3, "3d"])
def test_deserialized_date_regression_still_rejects_other_numbers(window):
    model = Regression(window=window)
    model.learn(DAYS[:3], range(3))
    model = Regression.from_bytes(model.to_bytes())
    rolling = model.rolling([1, SECONDS[3], 2], [9, 3, 9], t=SECONDS[3])
    assert (np.isnan(rolling.slope).tolist(), rolling.slope[1]) == ([True, False, True], PER_DAY)
    assert (model.state.n, model.state.rejected, model.state.slope) == (4, 2, PER_DAY)


def test_date_regression_near_1970_accepts_small_unix_times():
    model = Regression()
    model.learn(["1969-12-30", "1969-12-31", "1970-01-01"], [0, 1, 2])
    model.learn(86_400, 3)
    assert (model.state.n, model.state.slope) == (4, PER_DAY)


def test_producer_keeps_numbers_that_are_mixed_with_dates(client_with_worker):
    with client_with_worker.producer("m", interval=60) as producer:
        for y, day in enumerate(DAYS[:4]):
            producer.add(day, y, key="dated")
        producer.add(SECONDS[4], 4, key="dated")
        producer.add(1, 1, key="plain")
    assert client_with_worker.wait("m").rejected == 0
    assert (client_with_worker.state("m.dated").n, client_with_worker.state("m.dated").slope) == (
        5,
        PER_DAY,
    )
