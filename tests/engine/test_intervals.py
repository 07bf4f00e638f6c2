"""The coverage and width of intervals. `benchmarks/intervals.py` has the full measurements."""

import numpy as np
import pytest
import statsmodels.api as sm

from benchmarks.intervals import KINDS, measure_coverage
from streamlr import Regression


@pytest.mark.parametrize("n", [1000, 6000])
@pytest.mark.parametrize("kind", KINDS)
def test_slope_interval_has_nominal_coverage_and_bounded_width(kind, n):
    coverage, width = measure_coverage(kind, n, range(100))
    assert coverage >= KINDS[kind][0]
    assert width <= 2.5


@pytest.mark.parametrize("n", [6, 40, 3000])
def test_intervals_are_textbook_for_independent_errors(n):
    widened = 0
    for seed in range(50):
        x, noise = np.random.default_rng(seed).normal(size=(2, n))
        model = Regression()
        model.learn(x, x + noise)
        widened += bool(model.state.widened)
        if not model.state.widened:
            expected_fit = sm.OLS(x + noise, sm.add_constant(x)).fit().conf_int()[1]
            assert model.state.slope_ci == pytest.approx(expected_fit, 1e-10)
    assert widened <= 2


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("correlation 0.9, slow x", "correlated errors"), ("noise growing with x", "varies with x")],
)
def test_widened_interval_has_a_reason_and_the_same_standard_error(kind, reason):
    x, noise = KINDS[kind][1](np.random.default_rng(0), 2000)
    auto, textbook = Regression(default_fit="all"), Regression(intervals="textbook")
    for model in auto, textbook:
        model.learn(x, 3 * x + noise)
    assert reason in auto.predict(1).widened
    assert textbook.state.widened is None
    assert auto.state.slope_se == textbook.state.slope_se
    assert np.ptp(auto.state.slope_ci) > np.ptp(textbook.state.slope_ci)


def test_prediction_interval_follows_heteroscedastic_noise():
    rng, model = np.random.default_rng(0), Regression()
    x = rng.uniform(1, 10, 5000)
    model.learn(x, 3 * x + x * rng.normal(size=5000))
    for at in 2, 9:
        prediction = model.predict(at)
        assert (prediction.upper - prediction.y) / at == pytest.approx(1.96, 0.15)


@pytest.mark.parametrize("kind", ["independent errors", "noise growing with x"])
def test_scaling_all_weights_changes_no_interval(kind):
    rng = np.random.default_rng(0)
    (x, noise), w = KINDS[kind][1](rng, 500), rng.uniform(1, 2, 500)
    bounds = []
    for unit in 1, 1 / 200, 1e9:
        model = Regression()
        model.learn(x, 3 * x + noise, unit * w)
        bounds.append((model.predict(4).lower, model.predict(4).mean_upper, model.invert(9).upper))
    assert bounds[1:] == [pytest.approx(bounds[0], 1e-9)] * 2


def test_cumulative_sum_is_forecast_as_a_random_walk():
    coverage, widths = [], []
    for seed in range(60):
        total = np.random.default_rng(seed).exponential(size=3000).cumsum()
        model = Regression()
        model.learn(np.arange(2400), total[:2400])
        prediction = model.predict(2999)
        coverage.append(prediction.lower < total[-1] < prediction.upper)
        widths.append((prediction.upper - prediction.y) / (1.96 * (600 + 600**2 / 2400) ** 0.5))
    assert np.mean(coverage) >= 0.85
    assert np.median(widths) <= 2


@pytest.mark.parametrize("intercept", [True, False])
def test_intervals_are_not_widened_below_twelve_points(intercept):
    model = Regression(intercept=intercept)
    model.learn(np.arange(60, 71), 70 + np.arange(60, 71) + np.arange(11) ** 2 / 10)
    assert model.state.widened is None
