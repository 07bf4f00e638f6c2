"""Windows and half-lives, and their settings."""

from datetime import timedelta

import numpy as np
import pytest
import statsmodels.api as sm

from streamlr import Regression, Settings
from streamlr.errors import InputError
from tests.exact import fit_exactly


def generate_line(n, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return x, 3 * x + noise


@pytest.mark.parametrize("window", [2, 127, 128, 1000, 1024, 100_000])
def test_the_window_is_exactly_the_last_observations(window):
    x, y = generate_line(2 * window + 1500)
    model, done = Regression(window=window), 0
    for stop in window + 1, 2 * window + 1279, len(x):
        model.learn(x[done:stop], y[done:stop])
        truth, done = fit_exactly(x[stop - window : stop], y[stop - window : stop]), stop
        assert model.state.recent.n == window
        assert model.state.recent.slope == pytest.approx(float(truth.slope), 1e-13)


def test_outlier_outside_the_window_has_no_effect():
    model = Regression(window=3)
    model.learn([1, 2, 3, 4], [1e12, 5, 7, 12])
    recent = model.state.recent
    assert (recent.slope, recent.intercept, recent.r2) == pytest.approx((3.5, -2.5, 49 / 52), 1e-15)


@pytest.mark.parametrize("lateness", [0, 3000])
@pytest.mark.parametrize("gap", [0.5, 5, 7, 60, 500])
@pytest.mark.parametrize("end", [1.8e9, 3000])
def test_time_window_is_exact_to_a_hundredth_of_its_length(gap, lateness, end):
    x, y = generate_line(20_000)
    rng, model = np.random.default_rng(1), Regression(window="2h")
    t = rng.exponential(gap, len(x)).cumsum() - rng.exponential(lateness, len(x))
    t += end - t.max()
    model.learn(x, y, t=t)
    n = model.state.recent.n
    assert (t > end - 0.99 * 7200).sum() <= n <= (t > end - 7200).sum()
    newest = np.argsort(t)[-n:]
    truth = fit_exactly(x[newest], y[newest])
    assert model.state.recent.slope == pytest.approx(float(truth.slope), 1e-12)


def test_a_late_observation_joins_the_window_only_if_its_time_is_in_it():
    model = Regression(window="100s")
    model.learn(*generate_line(300), t=np.arange(300))
    model.learn([1, 1], [3, 3], t=[250, 150])
    assert (model.state.n, model.state.recent.n, model.state.newest_at) == (302, 101, 299)


@pytest.mark.parametrize("half_life", [40, "90s"])
def test_a_half_life_is_weighted_least_squares(half_life):
    x, y = generate_line(1000)
    rng = np.random.default_rng(1)
    w, t = rng.uniform(1, 2, 1000), 1.8e9 + np.arange(1000) + rng.normal(0, 5, 1000)
    age = (999 - t.argsort().argsort()) / 40 if half_life == 40 else (t.max() - t) / 90
    model = Regression(half_life=half_life)
    model.learn(x, y, w, t)
    expected_fit, actual = sm.WLS(y, sm.add_constant(x), w * 0.5**age).fit(), model.state.recent
    assert (actual.intercept, actual.slope, actual.r2) == pytest.approx(
        (*expected_fit.params, expected_fit.rsquared), 1e-10
    )


@pytest.mark.parametrize("half_life", [1, 10, "10s"])
def test_x_that_becomes_constant_ends_with_no_slope(half_life):
    model, (x, y) = Regression(half_life=half_life), generate_line(30_000)
    x[200:] = 0.5
    y = y - 3 * generate_line(30_000)[0] + 3 * x
    model.learn(x, y, t=np.arange(len(x)))
    assert model.state.recent.undefined == "x constant"
    assert all(abs(sample.slope or 0) < 100 for sample in model.history()[20:])
    model.learn(x[:200], y[:200], t=len(x) + np.arange(200))
    assert model.state.recent.slope is not None


def test_time_must_be_given_and_be_a_unix_time():
    model = Regression(window="1h")
    with pytest.raises(InputError, match="time"):
        model.learn(1.0, 2.0)
    model.learn([1, 2], [1, 2], t=[1.8e9, 1.8e25])
    assert (model.state.n, model.state.rejected) == (1, 1)


@pytest.mark.parametrize("span", ["90m", "1.5H", "1h30m", "90 min", timedelta(minutes=90)])
def test_duration_formats_are_equivalent(span):
    assert Settings.of(window=span).span == 5400


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"window": 1}, "window"),
        ({"window": 100_001}, "100,000"),
        ({"window": "6 parsecs"}, "unit"),
        ({"window": 2.5}, "whole number"),
        ({"window": 10, "half_life": 10}, "not both"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"min_r2": 2}, "min_r2"),
        ({"widow": 5}, "no such setting"),
    ],
)
def test_invalid_settings_raise(settings, cause):
    with pytest.raises(InputError, match=cause):
        Regression(**settings)


@pytest.mark.parametrize(
    ("settings", "changes", "expected"),
    [
        ({"window": 50}, {"half_life": None}, {"window": 50}),
        ({"half_life": 50}, {"window": None}, {"half_life": 50}),
        ({}, {"half_life": None}, {}),
        ({"half_life": 50}, {"half_life": None}, {}),
        ({"window": 50}, {"window": None}, {}),
        ({"window": 50}, {"half_life": 9}, {"half_life": 9}),
        ({"half_life": 9}, {"window": 50, "half_life": None}, {"window": 50}),
    ],
)
def test_none_resets_only_the_span_that_it_is_given_for(settings, changes, expected):
    assert Settings(**settings).changed(**changes) == Settings(**expected)
