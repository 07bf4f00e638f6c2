"""Several features, against exact fractions and statsmodels."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx  # noqa: PT013

from streamlr.errors import InputError
from tests.engine.helpers import learn_model
from tests.exact import compute_exact_slopes, count_correct_digits

NAMES = ["reading", "temperature", "humidity"]


def generate_frame(n=500, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal([1400, 20, 50], [300, 5, 10], (n, 3)), columns=NAMES)
    return x, pd.Series(x @ [0.1, -2, 0.5] + 7 + rng.normal(size=n), name="reference")


@pytest.mark.parametrize(("p", "n"), [(2, 20_000), (8, 3000), (32, 1500)])
def test_slopes_have_thirteen_correct_digits_with_a_unix_time_feature(p, n):
    rng = np.random.default_rng(p)
    x = rng.normal(size=(n, p))
    y = x.sum(axis=1) + rng.normal(size=n)
    x[:, 1] = 1.8e9 + x[:, 1] + np.arange(n) / n
    slopes = learn_model(x, y).state.slopes.values()
    assert min(map(count_correct_digits, slopes, compute_exact_slopes(x, y), strict=False)) >= 13


def test_longley_matches_certified_values():
    data = sm.datasets.longley.load_pandas()
    state = learn_model(data.exog, data.endog).state
    exact_slopes = compute_exact_slopes(data.exog.to_numpy(), data.endog)
    assert min(map(count_correct_digits, state.slopes.values(), exact_slopes, strict=False)) >= 11
    assert count_correct_digits(state.intercept, Fraction("-3482258.63459582")) >= 11
    assert "nearly collinear" in state.remark


@pytest.mark.parametrize("intercept", [True, False])
def test_every_statistic_equals_statsmodels(intercept):
    (x, y), w = generate_frame(), np.random.default_rng(1).uniform(1, 3, 500)
    design = (lambda x: x.assign(const=1)) if intercept else (lambda x: x)
    expected_fit, new = sm.WLS(y, design(x), w).fit(), generate_frame(4, seed=2)[0]
    model = learn_model(x, y, w, intercept=intercept, intervals="textbook")
    state, bounds = model.state, expected_fit.conf_int()
    for name, term in state.terms.items():
        assert (term.slope, term.slope_se, *term.slope_ci, term.p_value) == approx(
            (
                expected_fit.params[name],
                expected_fit.bse[name],
                *bounds.loc[name],
                expected_fit.pvalues[name],
            ),
            1e-9,
        )
    assert (state.r2, state.adjusted_r2) == approx(
        (expected_fit.rsquared, expected_fit.rsquared_adj), 1e-12
    )
    if intercept:
        assert (state.intercept_se, *state.intercept_ci) == approx(
            (expected_fit.bse["const"], *bounds.loc["const"]), 1e-9
        )
    expected = expected_fit.get_prediction(design(new), weights=w.mean()).summary_frame()
    actual = model.predict(new[NAMES[::-1]])
    np.testing.assert_allclose(
        np.transpose([actual.y, actual.mean_lower, actual.mean_upper, actual.lower, actual.upper]),
        expected.drop(columns="mean_se"),
        1e-9,
    )


def test_features_are_matched_by_name_in_any_container():
    x, y = generate_frame(40)
    model = learn_model(x[:10], y[:10])
    model.learn(pl.DataFrame(dict(x[10:20][NAMES[::-1]].to_dict("list"))), y[10:20].to_numpy())
    model.learn(x[20:30].to_numpy(), y[20:30])
    for i in range(30, 40):
        model.learn({name: x[name][i] for name in sorted(NAMES)}, y[i])
    assert model.state == learn_model(x, y).state
    assert (model.settings.features, model.settings.y_name) == (tuple(NAMES), "reference")


def test_other_features_raise_and_a_missing_value_rejects_one_row():
    x, y = generate_frame(20)
    model = learn_model(x, y)
    for other in x.rename(columns={"humidity": "wind"}), x[NAMES[:2]], x.reading:
        with pytest.raises(InputError, match="has the features reading, temperature, humidity"):
            model.learn(other, y)
    model.learn(x.assign(humidity=[None, *x.humidity[1:]]), y)
    assert (model.state.n, model.state.rejected) == (39, 1)
    with pytest.raises(InputError, match="humidity is missing"):
        model.predict({"reading": 1, "temperature": 2})


def test_single_dict_is_validated_like_a_batch():
    x, y = generate_frame(20)
    model, valid_row = learn_model(x, y), {"reading": 1400.0, "temperature": 20, "humidity": 50.0}
    for other in {"reading": 1.0, "temperature": 2.0, "wind": 3.0}, valid_row | {"wind": 3.0}, 1.0:
        with pytest.raises(InputError, match="has the features reading, temperature, humidity"):
            model.learn(other, 132.0)
    for bad in None, np.nan, np.inf, 1e200:
        model.learn(valid_row | {"humidity": bad}, 132.0)
    model.learn(valid_row, 132.0)
    assert (model.state.n, model.state.rejected) == (21, 4)


def test_constant_or_redundant_feature_has_no_slope_and_no_effect():
    x, y = generate_frame(3000)
    more = x.assign(unit=1.0, fahrenheit=x.temperature * 1.8 + 32)
    more = more[["unit", "temperature", "fahrenheit", "reading", "humidity"]]
    state, plain = learn_model(more, y).state.current, learn_model(x, y).state.current
    assert state.terms["unit"].undefined == "it is constant"
    assert "follows from" in state.terms["fahrenheit"].undefined
    assert (state.slopes["unit"], state.slopes["fahrenheit"], state.dof) == (None, None, plain.dof)
    for name in NAMES:
        assert state.terms[name].slope_ci == approx(plain.terms[name].slope_ci, 1e-9)


def test_invert_solves_for_one_feature_given_the_rest():
    model, given = learn_model(*generate_frame()), {"humidity": 40, "reading": 1500}
    inverse = model.invert(130, given=given)
    at = [
        model.predict(given | {"temperature": v}) for v in (inverse.lower, inverse.x, inverse.upper)
    ]
    assert (inverse.feature, at[0].lower, at[1].y, at[2].upper) == (
        "temperature",
        *[approx(130)] * 3,
    )


@pytest.mark.parametrize("settings", [{"window": 200}, {"window": "200s"}, {"half_life": 70}])
def test_window_equals_weighted_least_squares(settings):
    (x, y), age = generate_frame(3000), np.arange(3000)[::-1]
    w = 0.5 ** (age / 70) if "half_life" in settings else age < 200
    recent = learn_model(x, y, None, np.arange(3000.0), **settings).state.recent
    expected_fit = sm.WLS(y, sm.add_constant(x), 1.0 * w).fit()
    assert recent.slopes == approx(expected_fit.params[NAMES].to_dict(), 1e-9)


def test_outlier_in_one_feature_is_excluded():
    x, y = generate_frame(2000)
    x.loc[700, "humidity"] = 1e12
    state = learn_model(x, y).state
    assert (state.set_aside, state.wild[0].x["humidity"]) == (1, 1e12)
    assert list(state.current.slopes.values()) == approx([0.1, -2, 0.5], 0.02)


def test_the_gradient_line_converges_in_any_units():
    x, y = generate_frame(20_000)
    x["humidity"] += 3 * x.temperature
    state = learn_model(x * [1e-30, 1, 1e30], y).state
    assert state.sgd.slopes == approx(state.slopes, 0.02)


def test_fixed_rate_sgd_and_batch_descent_match_reference_loops():
    x, y = (np.array(v) for v in generate_frame(300))
    design = np.column_stack([x := x / x.mean(axis=0), np.ones(300)])
    online, batched = np.zeros((2, 4))
    for row, value in zip(design, y, strict=True):
        online += 2 * 0.01 * (value - row @ online) * row
        batched += 2 * 0.01 * (y - design @ batched) @ design / 300
    model = learn_model(x, y, learning_rate=0.01)
    sgd, descent = model.state.sgd, model.descend(0.01, 300)
    assert [*sgd.slopes.values(), sgd.intercept] == approx(online, 1e-10)
    assert [*descent.slope.values(), descent.intercept] == approx(batched, 1e-10)
    assert descent.mse[-1] == approx(np.mean((y - design @ batched) ** 2), 1e-10)


def test_json_of_a_model_with_one_x_has_no_feature_fields():
    x, y = generate_frame()
    model = learn_model(x[["reading"]], y)
    published = model.state, model.predict(1), model.invert(1), *model.history(), model.points()
    assert not any("feature" in record.model_dump_json() for record in published)
    assert model.settings.x_name == "reading"


def test_query_must_give_dates_and_numbers_as_they_were_learned():
    x, y = generate_frame(50)
    model = learn_model(x.assign(when=pd.date_range("2027-01-01", periods=50)), y)
    valid_row = {"reading": 1400, "temperature": 20, "humidity": 50, "when": "2027-01-05"}
    assert model.predict(valid_row).y == approx(132, abs=1)
    for wrong, cause in ({"reading": "2027-01-05"}, "is not a time"), ({"when": 2030}, "is a time"):
        with pytest.raises(InputError, match=cause):
            model.predict(valid_row | wrong)
