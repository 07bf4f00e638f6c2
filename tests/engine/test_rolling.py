"""`Regression.rolling`: the window's fit after every observation."""

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.regression.rolling import RollingOLS

from streamlr import Regression
from tests.exact import count_correct_digits, fit_exactly


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_rolling_equals_statsmodels_across_calls(p, intercept):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, p))
    y, design = x.sum(axis=1) + rng.normal(size=700), sm.add_constant(x, False) if intercept else x
    expected_fit, model = (
        RollingOLS(y, design, 60).fit(),
        Regression(window=60, intercept=intercept),
    )
    parts = [model.rolling(x[rows], y[rows]) for rows in np.split(np.arange(700), [1, 45, 400])]
    slope, _, r2, predicted, error = (np.concatenate([part[i] for part in parts]) for i in range(5))
    np.testing.assert_allclose(slope.reshape(700, p)[59:], expected_fit.params[59:, :p], 1e-9)
    np.testing.assert_allclose(r2[59:], expected_fit.rsquared[59:], 1e-9)
    np.testing.assert_allclose(
        predicted[60:], (design[60:] * expected_fit.params[59:-1]).sum(axis=1), 1e-8
    )
    np.testing.assert_allclose((predicted + error)[60:], y[60:])
    assert model.state.n == 700


@pytest.mark.parametrize("settings", [{"window": 30}, {"window": "40s"}, {"half_life": 10}])
def test_each_row_equals_the_recent_fit_after_that_observation(settings):
    rng = np.random.default_rng(1)
    x, y, w, t = *rng.normal(size=(2, 300)), rng.choice([0, 1, 2], 300), np.arange(300.0)
    y[[0, 100]] = np.nan
    model, stepwise = Regression(**settings), Regression(**settings)
    rolled = model.rolling(x, y, w, t)
    for i in range(300):
        stepwise.learn(x[i], y[i], w[i], t[i])
        recent = stepwise.state.recent
        if w[i] and y[i] == y[i] and recent.slope is not None:
            actual = rolled.slope[i], rolled.intercept[i], rolled.r2[i]
            assert actual == pytest.approx((recent.slope, recent.intercept, recent.r2), 1e-9)
        else:
            assert np.isnan(rolled.slope[i])
    assert model.state == stepwise.state


def test_unix_time_and_an_expired_outlier_cost_no_digits():
    x = 1.8e9 + np.arange(5000) / 1000
    y = 5 * (x - 1.8e9) + np.random.default_rng(0).normal(0, 0.01, 5000)
    y[3000] = 1e15
    rolled = Regression(window=500).rolling(x, y)
    for i in 499, 2999, 3500, 4999:
        assert (
            count_correct_digits(
                rolled.slope[i], fit_exactly(x[i - 499 : i + 1], y[i - 499 : i + 1]).slope
            )
            >= 13
        )


def test_descending_times_are_learned_in_time_order():
    x, y, t = *np.random.default_rng(0).normal(size=(2, 50)), np.arange(50)
    forwards = Regression(window=10).rolling(x, y, t=t).by_column()
    backwards = Regression(window=10).rolling(x[::-1], y[::-1], t=t[::-1]).by_column()
    for name, values in forwards.items():
        np.testing.assert_array_equal(backwards[name], values[::-1])
