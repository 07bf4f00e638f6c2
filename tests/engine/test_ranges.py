"""Fitting and forgetting a range of past observations, and changing a model's settings."""

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx  # noqa: PT013

from streamlr import Regression
from streamlr.errors import ConflictError, InputError
from tests.exact import count_correct_digits, fit_exactly

N = 50_000
X, NOISE = np.random.default_rng(0).normal(size=(2, N))
Y, T = 3 * X + NOISE, 1.8e9 + 60.0 * np.arange(N)


def learn_timed(x=X, y=Y, **settings):
    model = Regression(**settings)
    model.learn(x, y, t=T[: len(y)])
    return model


def fit_slope(rows, y=Y, w=1.0):
    return sm.WLS(y[rows], sm.add_constant(X[rows]), w).fit().params[1]


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize(
    ("first", "last"),
    [(1, N), (N - 500, N - 100), (100, 20_000), (30_000, 31_000), (45_000, N - 7)],
)
def test_between_is_exact_within_boundaries_near_those_requested(first, last, by_time):
    fit = learn_timed().between(*((T[first - 1], T[last - 1]) if by_time else (first, last)))
    rows = slice(fit.first - 1, fit.last)
    assert count_correct_digits(fit.slope, fit_exactly(X[rows], Y[rows]).slope) >= 13
    assert (fit.n, fit.since, fit.until) == (len(X[rows]), T[rows][0], T[rows][-1])
    for requested, actual in (first, fit.first), (last, fit.last):
        assert abs(actual - requested) <= (0 if N - requested < 1000 else (N - requested) / 10)


def test_predict_accepts_the_fit_of_a_range():
    model = learn_timed(y=Y + X * (np.arange(N) >= 40_000))
    assert model.predict(10, model.between(until=30_000)).y == approx(30, abs=0.2)
    assert model.predict(10).y == approx(40, abs=0.3)
    assert model.between(N + 1).n == 0


def test_invalid_ranges_raise():
    untimed = Regression()
    untimed.learn(X[:9], Y[:9])
    for since, until, cause in (
        (5, 2, "after"),
        ("soon", None, "date"),
        ("2027-01-01", None, "no times"),
    ):
        with pytest.raises(InputError, match=cause):
            untimed.between(since, until)
    with pytest.raises(InputError, match="reset"):
        untimed.forget()


@pytest.mark.parametrize(
    "settings", [{}, {"window": "10h"}, {"half_life": 300}, {"half_life": "5h"}]
)
def test_forgetting_points_in_the_ring_is_exact_in_every_fit(settings):
    y = Y.copy()
    y[N - 300 : N - 288] *= 1000
    model = learn_timed(y=y, **settings)
    before = model.state
    assert (model.forget(N - 299, N - 288, dry_run=True).n, model.state) == (12, before)
    forgotten, state = model.forget(N - 299, N - 288), model.state
    remaining, age = np.r_[: N - 300, N - 288 : N], np.arange(N)[::-1]
    assert (forgotten.first, forgotten.last, state.n, state.forgotten) == (
        N - 299,
        N - 288,
        N - 12,
        12,
    )
    assert (state.slope, state.set_aside) == (approx(fit_slope(remaining), 1e-12), 0)
    decays = 0.5 ** (age / 300) if "half_life" in settings else age < N - state.recent.first + 1
    assert state.recent.slope == approx(fit_slope(remaining, w=1.0 * decays[remaining]), 1e-9)
    assert state.current.slope == (state.recent if settings else state).slope
    assert state.sgd.slope == approx(3, abs=0.2)
    assert max(map(abs, model.points().y)) < 20
    assert state.drift.live_r2 == approx(0.9, abs=0.03)
    assert model.forget(N - 299, N - 288).n == 0


@pytest.mark.parametrize("length", [1, 12, 200])
def test_old_burst_of_outliers_can_be_forgotten_exactly(length):
    x = X.copy()
    x[5000 : 5000 + length] = 1000 * (3 + abs(x[5000 : 5000 + length]))
    model = learn_timed(x)
    forgotten = model.forget(5001, 5000 + length)
    assert forgotten.n == length
    assert model.state.slope == approx(fit_slope(np.r_[:5000, 5000 + length : N]), 1e-12)
    assert model.state.current.n == N - length


def test_old_range_is_forgotten_by_whole_segments():
    model = learn_timed(X[:40_000], Y[:40_000])
    forgotten = model.forget(10_000, 12_000)
    assert 7000 < forgotten.first <= 10_000 < 12_000 <= forgotten.last < 16_000
    copy = Regression.from_bytes(model.to_bytes())
    for regression in model, copy:
        regression.learn(X[40_000:], Y[40_000:], t=T[40_000:])
    assert (model.state, model.state.n + model.state.forgotten) == (copy.state, N)
    assert model.state.slope == approx(
        fit_slope(np.r_[: forgotten.first - 1, forgotten.last : N]), 1e-12
    )


SPANS = [
    {"window": 200},
    {"window": 9000},
    {"window": "5h"},
    {"window": "5d"},
    {"half_life": 50},
    {"half_life": "2d"},
]


@pytest.mark.parametrize("old", [{}, *SPANS[1::2]])
@pytest.mark.parametrize("new", SPANS)
def test_window_can_change_on_a_model_with_data(old, new):
    model, reference = (
        learn_timed(X[:30_000], Y[:30_000], **old),
        learn_timed(X[:30_000], Y[:30_000], **new),
    )
    model.settings = model.settings.changed(**new)
    assert model.state.slope == approx(reference.state.slope, 1e-13)
    assert model.state.recent.n == approx(reference.state.recent.n, 0.13)
    assert model.state.recent.slope == approx(reference.state.recent.slope, abs=0.01)
    model = Regression.from_bytes(model.to_bytes())
    for regression in model, reference:
        regression.learn(X[30_000:], Y[30_000:], t=T[30_000:])
    assert model.state.recent.slope == approx(reference.state.recent.slope, 1e-4)


def test_learning_rate_can_change_but_intercept_cannot():
    model = learn_timed(100 * X[:2000], Y[:2000], learning_rate=0.1)
    assert model.state.sgd.diverged
    model.settings = model.settings.changed(learning_rate=1e-6)
    model.learn(100 * X[2000:3000], Y[2000:3000])
    assert model.state.sgd.slope == approx(0.03, 0.1)
    with pytest.raises(ConflictError, match="intercept"):
        model.settings = model.settings.changed(intercept=False)


def test_number_mistaken_for_a_time_raises_and_the_reverse():
    model = learn_timed(X[:2000], Y[:2000])
    for bounds in {"since": 1990.0}, {"until": int(T[5])}, {"until": int(1000 * T[5])}:
        with pytest.raises(InputError, match="observation"):
            model.forget(**bounds)
    assert (model.state.n, model.between(since=1000 * T[1990]).n) == (2000, 10)


def test_cached_state_is_invalidated_by_every_kind_of_change():
    model = Regression()
    model.learn([1, 2, 3, 4], [2, 4, 6, 9])
    assert model.state.n == 4
    model.learn(5, float("nan"))
    assert model.state.rejected == 1
    model.forget(since=4)
    assert model.state.slope == 2
    model.settings = model.settings.changed(y_name="ms")
    assert model.state.settings.y_name == "ms"
    model.settings = model.settings.changed(window=2)
    assert model.state.recent.n == 1
