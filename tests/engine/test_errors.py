"""Progressive errors: `State.errors`, the scores of `rolling`, and `predict_one`."""

import math
from datetime import UTC, datetime

import numpy as np
import pytest
from scipy import stats

from streamlr import Regression
from streamlr.errors import InputError
from tests.engine.helpers import learn_model

HOUR = 3600.0


def generate_stream(kind, n, seed=0):
    """Return x, y and t."""
    rng = np.random.default_rng(seed)
    x, noise, t = rng.uniform(1, 10, n), rng.normal(size=n), 1.8e9 + HOUR * np.arange(n)
    cycle = 10 * np.sin(np.arange(n) / 24 * math.tau)
    match kind:
        case "features":
            x = rng.normal(size=(n, 3))
            return x, x @ [1, -2, 3] + noise, None
        case "changes":
            y = np.where(np.arange(n) < n // 3, 2, 4) * x + 30 * (np.arange(n) > n // 2) + noise
            y[50::170] += 500
            return x, y, None
        case "walk":
            return x, 2 * x + noise.cumsum(), None
        case "cycle":
            return x, 2 * x + cycle + noise, t
        case "series":
            return t, 100 + np.arange(n) / 50 + cycle + noise, None
    return x, 20 + 2 * x + noise, None


KINDS = "line", "features", "changes", "walk", "cycle", "series"
SCORES = "expected", "lower", "upper", "z_score"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "window"), [(200, 1000), (3000, 1000), (3000, 50)])
def test_errors_summarize_the_newest_scores(kind, n, window):
    x, y, t = generate_stream(kind, n)
    model = Regression(window=window)
    rolling, errors = model.rolling(x, y, t=t), model.state.errors
    assert errors.n == min(window, np.isfinite(rolling.expected).sum())
    y, expected, lower, upper = (
        values[-errors.n :] for values in (y, rolling.expected, rolling.lower, rolling.upper)
    )
    error = y - expected
    assert (errors.mae, errors.rmse, errors.bias, errors.r2) == pytest.approx(
        (
            abs(error).mean(),
            np.sqrt(np.mean(error**2)),
            error.mean(),
            1 - np.mean(error**2) / y.var(),
        )
    )
    assert errors.coverage == pytest.approx(1 - np.mean((y < lower) | (y > upper)))


def test_errors_of_a_curve_are_in_the_units_of_y():
    x, y, _ = generate_stream("line", 1500)
    y, model = np.exp(y / 10), Regression(curve="exponential")
    error = (y - model.rolling(x, y).expected)[-1000:]
    assert model.state.errors.mae == pytest.approx(abs(error).mean())


def test_errors_are_undefined_until_there_is_a_prediction():
    assert Regression().state.errors.model_dump(exclude_none=True) == {"n": 0}
    assert learn_model([1, 2], [3, 5]).state.errors.model_dump(exclude_none=True) == {"n": 0}
    rolling = Regression().rolling([1, 2, 3], [30, 50, 90])
    assert np.isnan([getattr(rolling, name) for name in SCORES]).all()


def test_errors_of_a_constant_y_are_zero_with_no_r2():
    model = Regression()
    rolling = model.rolling(np.arange(100) % 7, np.full(100, 5.0))
    assert (model.state.errors.rmse, model.state.errors.r2) == (0, None)
    assert (rolling.z_score[10:] == 0).all()


@pytest.mark.parametrize("kind", ["line", "features", "walk", "cycle", "series"])
def test_z_scores_are_standard_normal_and_intervals_cover(kind):
    x, y, t = generate_stream(kind, 6000)
    rolling = Regression().rolling(x, y, t=t)
    z, is_covered = rolling.z_score[1000:], ((rolling.lower <= y) & (y <= rolling.upper))[1000:]
    assert stats.kstest(z, "norm").statistic < 0.04
    assert 0.93 < is_covered.mean() < 0.97
    assert (is_covered == (abs(z) <= stats.norm.ppf(0.975))).all()


def test_intervals_cover_in_the_first_observations():
    results = []
    for seed in range(300):
        x, y, _ = generate_stream("line", 30, seed)
        z = Regression().rolling(x, y).z_score
        results.append(abs(z[np.isfinite(z)]) < 1.96)
    assert 0.92 < np.concatenate(results).mean() < 0.98


def test_z_scores_allow_for_weights():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=5000), rng.choice([1.0, 100.0], 5000)
    z = Regression().rolling(x, 2 * x + rng.normal(size=5000) / np.sqrt(w), w).z_score
    assert [z[500:][w[500:] == weight].std() for weight in (1, 100)] == pytest.approx([1, 1], 0.06)


@pytest.mark.parametrize("kind", KINDS)
def test_prediction_does_not_depend_on_its_own_observation(kind):
    x, y, t = generate_stream(kind, 700)
    original = Regression().rolling(x, y, t=t)
    y[-1] += 1e4
    changed = Regression().rolling(x, y, t=t)
    for name in "expected", "lower", "upper":
        np.testing.assert_allclose(getattr(changed, name), getattr(original, name))
    assert changed.z_score[-1] > 100


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [{}, {"half_life": 100}])
def test_scores_do_not_depend_on_batching_or_export(kind, settings):
    x, y, t = generate_stream(kind, 600)
    whole, model, parts = Regression(**settings).rolling(x, y, t=t), Regression(**settings), []
    for rows in np.split(np.arange(600), [1, 130, 131, 400]):
        parts.append(model.rolling(x[rows], y[rows], t=None if t is None else t[rows]))
        model = Regression.from_bytes(model.to_bytes())
    for name in SCORES:
        actual = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(actual, getattr(whole, name))


@pytest.mark.parametrize("settings", [{}, {"half_life": 100}])
def test_skipped_rows_have_no_scores_and_shuffled_rows_keep_theirs(settings):
    x, y, t = generate_stream("cycle", 300)
    y[100], w = math.nan, (np.arange(300) != 200) * 1.0
    ordered, order = Regression(**settings).rolling(x, y, w, t), np.arange(300)[::-1]
    assert (np.flatnonzero(np.isnan(ordered.z_score[10:])) + 10).tolist() == [100, 200]
    shuffled = Regression(**settings).rolling(x[order], y[order], w[order], t[order])
    np.testing.assert_array_equal(shuffled.z_score, ordered.z_score[order])


def test_rolling_of_no_rows_is_empty():
    for settings in {}, {"half_life": 10}:
        assert Regression(**settings).rolling([], []).z_score.shape == (0,)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings",
    [{}, {"window": 60}, {"half_life": 40}, {"intercept": False}, {"default_fit": "all"}],
)
def test_predict_one_equals_predict(kind, settings):
    x, y, t = generate_stream(kind, 420)
    rows = [dict(zip("abc", row, strict=True)) for row in x.tolist()] if x.ndim > 1 else x.tolist()
    model = Regression(**settings)
    for i, row in enumerate(rows):
        actual = model.predict_one(row)
        if i > 3 and i % 3:
            assert actual == pytest.approx(model.predict(row).y, rel=1e-9), i
        model.learn(row, y[i], t=None if t is None else t[i])


def test_predict_one_follows_late_and_forgotten_observations_and_settings():
    x, y, _ = generate_stream("line", 300)
    t = 1.8e9 + np.arange(300)
    model = learn_model(x, y, t=t)
    for change in (
        lambda: model.forget(until=100),
        lambda: setattr(model, "settings", model.settings.changed(window=20)),
        lambda: setattr(model, "settings", model.settings.changed(window=None)),
        lambda: model.learn(x[:5], y[:5] + 2, t=t[200:205]),
    ):
        model.predict_one(5.0)
        change()
        assert model.predict_one(5.0) == pytest.approx(model.predict(5.0).y, rel=1e-12)


@pytest.mark.parametrize("x", [3.0, 3, {"a": 3.0}, {"a": 3.0, "b": 1.0}, [3.0, 1.0]])
def test_predict_one_is_nan_and_then_the_mean_until_there_is_a_line(x):
    model, batch = Regression(), [x] if isinstance(x, list) else x
    assert math.isnan(model.predict_one(x))
    model.learn(batch, [10.0] if isinstance(x, list) else 10.0)
    model.learn(batch, [20.0] if isinstance(x, list) else 20.0)
    assert model.predict_one(x) == 15


def test_predict_one_accepts_a_date():
    dates = np.datetime64("2027-01-01") + np.arange(10)
    model = learn_model(dates, np.arange(10))
    assert model.predict_one(datetime(2027, 1, 21, tzinfo=UTC)) == pytest.approx(20)
    with pytest.raises(InputError):
        model.predict(20.0)
    with pytest.raises(InputError):
        model.predict_one(20.0)


@pytest.mark.parametrize("x", [math.nan, math.inf, "many", None, [1.0, 2.0], {"a": 1.0, "b": 2.0}])
def test_predict_one_raises_for_an_invalid_x(x):
    with pytest.raises(InputError):
        learn_model([1, 2, 3], [5, 7, 9]).predict_one(x)
