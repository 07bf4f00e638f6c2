"""Forecasts, curves, baselines and late rows over HTTP."""

import numpy as np
import pytest

from tests.series import DAY, generate_daily_cycle, generate_faster_growth, to_dates

X = np.random.default_rng(1).uniform(1, 10, 24 * 28)


def push(http, **body):
    response = http.post("/models/m/observations?wait=true", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def test_prediction_follows_the_cycle_at_t(http, worker):
    http.put("/models/m", json={"seasonality": ["1d"]})
    t, cycle = generate_daily_cycle()
    state = push(http, x=X.tolist(), y=(2 * X + cycle).tolist(), t=t.tolist())
    assert state["seasonality"] == [{"period": DAY, "amplitude": pytest.approx(20, abs=2)}]
    result = http.get("/models/m/predict?x=5&t=2023-12-13T12:00&t=2023-12-14").json()
    assert (result["fit"], result["y"]) == ("forecast", pytest.approx([80, 40], abs=2))
    assert http.get("/models/m/predict?x=5&fit=current").json()["y"] == pytest.approx(60, abs=3)
    assert http.get("/models/m/predict?x=5&t=noonish").status_code == 422


@pytest.mark.parametrize("query", ["t=4&a=1", "x.t=4&a=1&t=2030-01-01"])
def test_feature_may_be_named_t(http, worker, query):
    push(http, x={"t": [1, 2, 3, 5], "a": [0, 1, 0, 2]}, y=[2, 5, 6, 12])
    assert http.get(f"/models/m/predict?{query}").json()["y"] == pytest.approx(9)


def test_curve_is_queried_in_the_users_units(http, worker):
    http.put("/models/m", json={"curve": "exponential"})
    push(http, x=[1, 2, 3], y=[2, 4, 8])
    assert http.get("/models/m/predict?x=5").json()["y"] == pytest.approx(32)
    assert http.get("/models/m/invert?y=64").json()["x"] == pytest.approx(6)
    assert "curve are fixed" in http.put("/models/m", json={"curve": "log"}).text


def test_baseline_is_set_compared_and_cleared(http, worker):
    x = {"a": [1, 2, 3, 5, 4, 7], "b": [0, 1, 0, 2, 1, 1]}
    push(http, x=x, y=[1, 4, 3, 9, 9, 12], key="web-1")
    path = "/models/m.web-1/baseline"
    assert http.put(f"{path}?slope=a=1&slope=b=2&intercept=0").json()["bias"] == pytest.approx(1)
    assert http.get(f"{path}?since=5").json()["bias"] == pytest.approx(3)
    frozen = http.put(f"{path}?until=4").json()
    assert (frozen["n"], frozen["total_difference"]) == (2, pytest.approx(6))
    assert http.get(path).json() == frozen == http.get("/models/m.web-1").json()["baseline"]
    assert "a slope for a, b" in http.put(f"{path}?slope=1").text
    assert http.delete(path).status_code == 204
    assert "no baseline" in http.get(path).text


def test_backfill_is_answered_in_time_order_and_forgotten_in_all_keys(http, worker):
    t, y = generate_faster_growth()
    for rows in np.r_[477:480], np.arange(477)[::-1]:
        for key in "ab":
            state = push(http, x=to_dates(t[rows]), y=y[rows].tolist(), key=key)
    assert (state["n"], state["late"], state["newest_at"]) == (960, 954, t[-1])
    assert http.get("/models/m.a/predict?x=2023-12-05").json()["y"] == pytest.approx(55, abs=0.2)
    day = "since=2023-11-16&until=2023-11-16T23:00"
    assert http.get(f"/models/m.b/between?{day}").json()["n"] == 24
    assert http.post(f"/models/m/forget?{day}").json()["n"] == 48
    assert http.get("/models/m").json()["n"] == 912
