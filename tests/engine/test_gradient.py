"""Stochastic and batch gradient descent, against reference loops over the data."""

import numpy as np
import pytest

from streamlr import Regression
from streamlr.errors import NoFitError

HOURS, SCORES = np.array([1.0, 2, 3, 4, 5, 6]), np.array([52.0, 55, 61, 70, 72, 81])


def test_fixed_rate_matches_a_reference_loop():
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    m = c = 0.0
    for a, b in zip(x, y, strict=True):
        error = b - (m * a + c)
        m, c = m + 2 * 0.01 * error * a, c + 2 * 0.01 * error
    model = Regression(learning_rate=0.01)
    model.learn(x, y)
    assert (model.state.sgd.slope, model.state.sgd.intercept) == pytest.approx((m, c), 1e-12)


def test_two_steps_match_a_worked_example():
    model = Regression(learning_rate=0.1)
    model.learn([1, 2], [3, 5])
    assert (model.state.sgd.slope, model.state.sgd.intercept) == pytest.approx((1.88, 1.24))


@pytest.mark.parametrize("n", [4, 60, 1000])
def test_divergence_is_reported_and_does_not_affect_the_exact_fit(n):
    x = 1000 * np.arange(1, n + 1)
    model = Regression(learning_rate=0.1)
    model.learn(x, 2 * x + 1)
    assert (model.state.sgd.diverged, model.state.sgd.slope) == (True, None)
    assert model.state.slope == pytest.approx(2, 1e-15)
    with pytest.raises(NoFitError, match="diverged"):
        model.predict(1, fit="sgd")


X = {
    "normal": lambda rng, n: rng.normal(size=n),
    "tiny": lambda rng, n: 1e-90 * rng.normal(size=n),
    "huge and offset": lambda rng, n: 1e90 * rng.normal(1000, size=n),
    "Unix time": lambda rng, n: 1.8e9 + np.arange(n) / 1000,
    "falling": lambda rng, n: -(np.arange(n) ** 2.0),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "random walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "constant at first": lambda rng, n: rng.normal(size=n) * (np.arange(n) > 1000),
    "first far away": lambda rng, n: rng.normal(size=n) + 1e6 * (np.arange(n) == 0),
    "steps": lambda rng, n: np.arange(n) // 700,
}


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", X)
def test_default_rate_converges_in_any_units(kind, intercept):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = X[kind](rng, 5000)
        y = 1e5 * (
            3 * (x - intercept * x.mean()) / x.std() + 40 * intercept + rng.normal(size=5000)
        )
        model = Regression(intercept=intercept)
        model.learn(x, y, w=rng.uniform(1, 3, 5000) * 1e6 if seed % 2 else None)
        assert model.state.sgd.slope == pytest.approx(model.state.slope, 0.05, 0)


def test_descent_matches_a_loop_over_the_data():
    m = c = 0.0
    losses = []
    for _ in range(300):
        errors = SCORES - (m * HOURS + c)
        m, c = m + 0.01 * 2 * (HOURS * errors).mean(), c + 0.01 * 2 * errors.mean()
        losses.append(((SCORES - (m * HOURS + c)) ** 2).mean())
    model = Regression()
    model.learn(HOURS, SCORES)
    descent = model.descend(0.01, 300)
    assert (descent.slope, descent.intercept) == pytest.approx((m, c), 1e-11)
    assert descent.mse[1:] == pytest.approx(losses, 1e-11)


@pytest.mark.parametrize("intercept", [True, False])
def test_descent_reports_the_largest_convergent_rate(intercept):
    model = Regression(intercept=intercept)
    model.learn(HOURS, SCORES)
    diverged = model.descend(1.0)
    assert (diverged.diverged, diverged.slope) == (True, None)
    below, above = (model.descend(diverged.max_learning_rate * k, 5000) for k in (0.99, 1.01))
    assert (below.slope, below.mse[-1]) == pytest.approx((model.state.slope, model.state.mse))
    assert above.mse[-1] > above.mse[0]
