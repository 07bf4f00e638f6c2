"""The setting `curve`, against numpy, scipy and statsmodels."""

import math
import re

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import brentq

from streamlr import Regression
from streamlr.errors import ConflictError, InputError, NoFitError
from tests.engine.helpers import learn_model
from tests.series import generate_faster_growth

TRUTHS = {
    "quadratic": lambda x: 5 + 2 * x + 0.5 * x**2,
    "cubic": lambda x: 5 + 2 * x - 0.3 * x**2 + 0.1 * x**3,
    "log": lambda x: 5 + 8 * np.log(x),
    "exponential": lambda x: 5 * np.exp(0.3 * x),
    "power": lambda x: 5 * x**1.5,
}
DEGREES = {"quadratic": 2, "cubic": 3}
LOG_X, LOG_Y = ("log", "power"), ("exponential", "power")
QUERIES = np.array([1.5, 4.0, 9.0])

each_curve = pytest.mark.parametrize("curve", TRUTHS)


def generate_curve(curve, n=300):
    rng = np.random.default_rng(1)
    x, noise = rng.uniform(1, 10, n), rng.normal(size=n)
    return x, TRUTHS[curve](x) * np.exp(noise / 20) if curve in LOG_Y else TRUTHS[curve](x) + noise


def build_design(curve, x):
    return np.vander(np.log(x) if curve in LOG_X else x, DEGREES.get(curve, 1) + 1)


def fit_oracle(curve, x, y, w=1.0):
    return sm.WLS(np.log(y) if curve in LOG_Y else y, build_design(curve, x), w).fit()


def to_user_y(curve, values):
    return np.exp(values) if curve in LOG_Y else values


def predict_oracle(curve, oracle, x):
    return to_user_y(curve, oracle.predict(build_design(curve, np.atleast_1d(x))))


@each_curve
@pytest.mark.parametrize("n", [8, 3000])
def test_predictions_and_intervals_equal_statsmodels(curve, n):
    x, y = generate_curve(curve, n)
    model, oracle = learn_model(x, y, curve=curve), fit_oracle(curve, x, y)
    frame = oracle.get_prediction(build_design(curve, QUERIES)).summary_frame()
    columns = ["mean", "obs_ci_lower", "obs_ci_upper", "mean_ci_lower", "mean_ci_upper"]
    result = model.predict(QUERIES)
    actual = [result.y, result.lower, result.upper, result.mean_lower, result.mean_upper]
    np.testing.assert_allclose(actual, to_user_y(curve, frame[columns].to_numpy().T), rtol=1e-8)
    assert model.state.r2 == pytest.approx(oracle.rsquared)
    assert [model.predict_one(value) for value in QUERIES] == pytest.approx(result.y)


@each_curve
def test_weighted_range_equals_statsmodels(curve):
    x, y = generate_curve(curve)
    w = np.random.default_rng(2).uniform(0.5, 2, len(x))
    model = learn_model(x, y, w, curve=curve)
    expected = predict_oracle(curve, fit_oracle(curve, x[100:200], y[100:200], w[100:200]), QUERIES)
    assert model.predict(QUERIES, model.between(101, 200)).y == pytest.approx(expected)


@each_curve
def test_inverse_is_the_root_of_the_oracle(curve):
    x, y = generate_curve(curve)
    model, oracle = learn_model(x, y, curve=curve), fit_oracle(curve, x, y)
    for target in TRUTHS[curve](np.array([6.0, 12.0])):
        expected = brentq(lambda v, t=target: predict_oracle(curve, oracle, v)[0] - t, 1, 20)
        result = model.invert(target)
        assert result.x == pytest.approx(expected, rel=1e-6)
        assert result.lower < result.x < result.upper
        assert result.extrapolated == (expected > 10)
        assert model.predict(result.lower).upper == pytest.approx(target, rel=1e-6)


def test_inverse_beyond_the_vertex_of_a_parabola_raises():
    x = np.random.default_rng(0).uniform(-3, 3, 200)
    with pytest.raises(NoFitError, match="not predicted to reach"):
        learn_model(x, 10 - x**2, curve="quadratic").invert(11)


@pytest.mark.parametrize("curve", DEGREES)
def test_polynomial_in_unix_time_keeps_its_precision(curve):
    days = np.arange(200.0)
    y = TRUTHS[curve](days)
    model = learn_model(1.8e9 + 86_400 * days, y, curve=curve)
    assert model.predict(1.8e9 + 86_400 * 250).y == pytest.approx(TRUTHS[curve](250), rel=1e-9)


def test_exponential_growth_over_dates_is_inverted_to_a_date():
    dates = np.datetime64("2027-01-01") + np.arange(60)
    model = learn_model(dates, 100 * 2 ** (np.arange(60) / 10), curve="exponential")
    assert model.invert(100 * 2**10.05).date.date().isoformat() == "2027-04-11"


@pytest.mark.parametrize(
    ("curve", "pattern"),
    [
        ("quadratic", r"slope of x (rose|changed) .*per day"),
        ("log", r"slope (rose|changed) .*per unit of ln\(time\)"),
        ("power", r"in ln\(y\), slope (rose|changed) .*per unit of ln\(time\)"),
        ("exponential", r"in ln\(y\), slope (rose|changed) .*per day"),
    ],
)
def test_event_message_gives_the_slope_in_the_units_of_the_line(curve, pattern):
    t, y = generate_faster_growth()
    events = Regression(curve=curve).learn(t.astype("datetime64[s]"), to_user_y(curve, y / 10))
    assert re.match(pattern, next(event.message for event in events if event.cause == "slope"))


@each_curve
def test_values_outside_the_domain_are_rejected(curve):
    x, y = generate_curve(curve)
    model = learn_model([math.nan, 0, -1, 2, 2, *x], [9, 9, 9, 0, -1, *y], curve=curve)
    assert model.state.rejected == 1 + 2 * (curve in LOG_X) + 2 * (curve in LOG_Y)
    assert model.state.n + model.state.rejected == len(x) + 5


@pytest.mark.parametrize("curve", LOG_X)
@pytest.mark.parametrize("x", [0, -1.0])
def test_query_outside_the_domain_raises(curve, x):
    model = learn_model(*generate_curve(curve), curve=curve)
    for predict in model.predict, model.predict_one:
        with pytest.raises(InputError, match="above 0"):
            predict(x)


@each_curve
def test_batching_and_export_do_not_change_the_state(curve):
    x, y = generate_curve(curve)
    model = learn_model(x[:100], y[:100], curve=curve)
    model = Regression.from_bytes(model.to_bytes())
    for pair in zip(x[100:].tolist(), y[100:].tolist(), strict=True):
        model.learn(*pair)
    assert model.state == learn_model(x, y, curve=curve).state


@each_curve
def test_late_and_forgotten_observations_give_the_exact_fit(curve):
    x, y = generate_curve(curve)
    t = 1.8e9 + np.arange(len(x))
    model = learn_model(x[20:], y[20:], t=t[20:], curve=curve)
    model.learn(x[10:20], y[10:20], t=t[10:20])
    model.forget(since=t[250])
    expected = predict_oracle(curve, fit_oracle(curve, x[10:250], y[10:250]), QUERIES)
    assert model.predict(QUERIES, "all").y == pytest.approx(expected)


@each_curve
def test_points_and_rolling_are_in_the_units_of_the_input(curve):
    x, y = generate_curve(curve, 60)
    x[0] = math.nan
    model = Regression(curve=curve, window=20)
    rolling, points = model.rolling(x, y), model.points()
    np.testing.assert_allclose([points.x, points.y], [x[1:], y[1:]])
    expected = predict_oracle(curve, fit_oracle(curve, x[-21:-1], y[-21:-1]), x[-1])[0]
    assert rolling.predicted[-1] == pytest.approx(expected)
    assert rolling.error[-1] == pytest.approx(y[-1] - expected)
    assert rolling.r2[-1] == pytest.approx(fit_oracle(curve, x[-20:], y[-20:]).rsquared)
    assert all(len(column) == len(x) for column in rolling.by_column().values())


@each_curve
def test_every_report_renders(curve):
    x, y = generate_curve(curve)
    y[200] *= 1000
    model = learn_model(x, y, curve=curve)
    assert [(point.x, point.y) for point in model.state.wild] == [pytest.approx((x[200], y[200]))]
    assert "Regression" in repr(model)
    assert model._repr_html_()
    assert model.plot()._repr_html_()
    assert model.history()[-1].r2 is not None
    assert model.predict(4, "sgd").y == pytest.approx(TRUTHS[curve](4), rel=0.2)


@pytest.mark.parametrize("curve", DEGREES)
def test_polynomial_without_an_intercept_passes_through_the_origin(curve):
    x, y = generate_curve(curve)
    oracle = sm.OLS(y, build_design(curve, x)[:, :-1]).fit()
    model = learn_model(x, y, curve=curve, intercept=False)
    queries = np.array([0, *QUERIES])
    expected = oracle.predict(build_design(curve, queries)[:, :-1])
    assert model.predict(queries, "all").y == pytest.approx(expected, abs=1e-8)


def test_curve_is_fixed_once_there_is_data_and_needs_one_x():
    model = learn_model([1, 2, 3], [1, 4, 9])
    with pytest.raises(ConflictError, match="curve"):
        model.settings = model.settings.changed(curve="quadratic")
    with pytest.raises(InputError, match="one x"):
        Regression(curve="log").learn({"a": [1, 2], "b": [3, 4]}, [5, 6])


def test_power_of_x_that_overflows_is_rejected():
    model = Regression(curve="cubic")
    model.learn(np.arange(10), np.arange(10) ** 3)
    with pytest.raises(InputError, match="too large for a float"):
        model.predict(1e200)
