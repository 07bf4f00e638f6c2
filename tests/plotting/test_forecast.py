"""The figures of forecasts, curves, anomalies and baselines."""

import numpy as np
import pytest

from streamlr import Regression
from streamlr.cli.sample import FileSample
from streamlr.core.records.conversion import to_batch
from tests.plotting.datasets import (
    generate_growing_cycle,
    generate_line,
    generate_two_features,
    get_daily_cycle,
)
from tests.plotting.views import get_traces, get_view, learn_in_batches


def list_figure_keys(view):
    return [figure["key"] for figure in view["figures"]]


def test_plain_line_has_no_additional_figure():
    model = Regression()
    model.learn(*generate_line(2, 500))
    view = get_view(model)
    assert list_figure_keys(view) == ["fit", "residuals", "r2", "slope"]
    expected = ["95% prediction band", "Observations", "Current line", "Gradient line"]
    assert list(get_traces(view, "fit")) == expected
    assert f"MAE {model.state.errors.mae:.3g}" in view["footnote"]


def test_forecast_and_band_extend_beyond_newest_time():
    model, (times, y) = Regression(), generate_growing_cycle()
    model.learn(times, y)
    view = get_view(model)
    forecast, band = (get_traces(view, "fit")[name] for name in ("Forecast", "95% prediction band"))
    future = np.array(forecast["x"], "datetime64[h]")
    assert (future[0], future[48]) == (times[-1], times[-1] + np.timedelta64(48, "h"))
    assert forecast["y"] == pytest.approx(get_daily_cycle(future), abs=3)
    assert band["y"][: len(future)] == pytest.approx(model.predict(future).upper)
    assert np.std(get_traces(view, "residuals")["Residuals"]["y"][-200:]) < 1.5


def test_file_report_shows_forecast_and_whole_file():
    times, y = generate_growing_cycle(400, growth=0)
    model, sample, events = learn_in_batches(times, y, 5000)
    view = get_view(model, events, sample=sample)
    assert get_traces(view, "forecast")["Observations"]["y"][-100:] == y[-100:].tolist()
    assert np.datetime64(get_traces(view, "fit")["Observations"]["x"][0]) < times[10]


def test_forecast_is_curve_over_other_x():
    model, (x, noise) = Regression(), generate_line(0, 2000)
    model.learn(x, (x - 3) ** 2 + noise - 5)
    forecast = get_traces(get_view(model), "fit")["Forecast"]
    assert forecast["y"] == pytest.approx((np.array(forecast["x"]) - 3) ** 2, abs=2.5)


CURVES = {
    "quadratic": lambda x: 3 + (x - 4) ** 2,
    "cubic": lambda x: 200 + (x - 4) ** 3,
    "log": lambda x: 3 + 2 * np.log(x),
    "exponential": lambda x: 3 * np.exp(x / 2),
    "power": lambda x: 3 * x**1.5,
}


def learn_curve(curve):
    model, x = Regression(curve=curve), 1 + generate_line(0, 300)[0]
    model.learn(x, CURVES[curve](x) + np.random.default_rng(1).normal(0, 1e-6, 300))
    return model


def assert_follows_curve(trace, curve):
    assert len(trace["x"]) > 20
    assert trace["y"] == pytest.approx(CURVES[curve](np.array(trace["x"])), rel=1e-4)


@pytest.mark.parametrize("curve", CURVES)
def test_curve_is_drawn_in_users_units(curve):
    traces = get_traces(get_view(learn_curve(curve)), "fit")
    assert_follows_curve(traces["Observations"], curve)
    assert_follows_curve(traces["Current line"], curve)


@pytest.mark.parametrize("curve", ["cubic", "log"])
def test_baseline_of_curve_is_drawn_in_users_units(curve):
    model = learn_curve(curve)
    model.set_baseline(until=200)
    view = get_view(model)
    assert_follows_curve(get_traces(view, "fit")["Baseline"], curve)
    totals = get_traces(view, "baseline")["Cumulative difference"]["y"]
    assert totals == pytest.approx([0] * 100, abs=1e-3)


def test_sample_omits_rows_outside_domain_of_curve():
    model, sample, batch = (
        Regression(curve="log"),
        FileSample(),
        to_batch([1, -1, 2, 4], [0, 9, 1, 2]),
    )
    model.learn_batch(batch)
    sample.add(model, batch)
    assert get_traces(get_view(model, sample=sample), "fit")["Observations"]["x"] == [1, 2, 4]


@pytest.mark.parametrize("learn", [Regression.learn, Regression.rolling])
def test_plot_marks_anomaly(learn):
    model, (x, y) = Regression(y_name="ms"), generate_line(2, 300)
    y[250:252] = 1e6
    learn(model, x, y)
    data = model.plot().data
    view = get_view(model, data.events)
    assert get_traces(view, "fit")["Anomalies"]["x"] == [x[251]]
    assert view["cards"][2]["value"] == "Stable, with anomalies"
    assert view["events"]["items"][0]["text"].startswith("ms was 1,000,000")


@pytest.mark.parametrize("n", [400, 3000])
def test_cumulative_difference_is_exact(n):
    model, (x, y) = Regression(), generate_two_features(n)
    y, weights = y - 10 * (np.arange(n) >= n - 200), np.tile([1, 3], n // 2)
    model.learn({name: x[name][:100] for name in x}, y[:100], weights[:100])
    model.set_baseline(slopes={"heat": 2, "level": -3}, intercept=10)
    model.learn({name: x[name][100:] for name in x}, y[100:], weights[100:])
    view = get_view(model)
    expected = np.cumsum(weights * (y - 2 * x["heat"] + 3 * x["level"] - 10))[-1000:]
    totals = get_traces(view, "baseline")["Cumulative difference"]["y"]
    assert totals == pytest.approx(expected, abs=1e-6)
    assert view["cards"][2]["value"].startswith("Drifted: −")
