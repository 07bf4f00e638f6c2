"""Prediction and inverse prediction."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm

from streamlr import Regression
from streamlr.errors import InputError, NoFitError

ENGEL = sm.datasets.engel.load_pandas().data


def learn_engel(w=None, **settings):
    model = Regression(**settings)
    model.learn(ENGEL.income, ENGEL.foodexp, w)
    return model


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
@pytest.mark.parametrize("intercept", [True, False])
def test_intervals_equal_statsmodels(level, intercept):
    design = sm.add_constant if intercept else lambda x: x[:, None]
    w, new = 1000 / ENGEL.income.to_numpy(), np.array([100.0, 900, 9000])
    expected_fit = sm.WLS(ENGEL.foodexp.to_numpy(), design(ENGEL.income.to_numpy()), w).fit()
    frame = expected_fit.get_prediction(design(new), weights=w.mean()).summary_frame(1 - level)
    actual = learn_engel(w, intercept=intercept, intervals="textbook").predict(new, level=level)
    np.testing.assert_allclose(
        np.transpose([actual.y, actual.mean_lower, actual.mean_upper, actual.lower, actual.upper]),
        frame.drop(columns="mean_se"),
        1e-10,
    )
    assert actual.extrapolated.tolist() == [True, False, True]


def test_the_default_fit_is_the_forecast_unless_another_was_chosen():
    assert learn_engel().predict(1).fit == learn_engel(half_life=9).predict(1).fit == "forecast"
    assert learn_engel(default_fit="all").predict(1).fit == "all"
    assert learn_engel().predict(1, fit="sgd").lower is None


def test_unix_time_as_x_predicts_to_the_last_digits():
    model = Regression()
    model.learn(1.8e9 + np.array([0, 1, 3]), [4, 7, 13])
    assert model.predict(1.8e9 + 2).y == pytest.approx(10, 1e-14)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("intervals", ["auto", "textbook"])
def test_the_inverse_interval_ends_where_the_prediction_band_meets_y(intercept, intervals):
    model = learn_engel(intercept=intercept, intervals=intervals)
    inverse = model.invert(1500, level=0.9)
    prediction = model.predict([inverse.lower, inverse.x, inverse.upper], level=0.9)
    assert (prediction.upper[0], prediction.y[1], prediction.lower[2]) == pytest.approx(
        [1500] * 3, 1e-12
    )


@pytest.mark.parametrize("y", [[1, 2, 1, 2], [1, 1, 1, 1]])
def test_no_inverse_without_a_clear_slope(y):
    model = Regression()
    model.learn([1, 2, 3, 4], y)
    with pytest.raises(NoFitError, match="can't be told from 0"):
        model.invert(5)


DAYS = pd.date_range("2027-01-01", periods=3, tz="UTC")


@pytest.mark.parametrize(
    "days",
    [
        DAYS,
        pd.Series(DAYS.tz_convert("Asia/Tokyo")),
        pl.Series(DAYS.to_pydatetime().tolist()),
        pl.Series([date(2027, 1, d) for d in (1, 2, 3)]),
        DAYS.to_pydatetime().tolist(),
        np.array(["2027-01-01", "2027-01-02", "2027-01-03"], "datetime64[D]"),
        ["2027-01-01", "2027-01-02T00:00Z", "2027-01-03T01:00+01:00"],
    ],
)
def test_dates_as_x(days):
    model = Regression(window="1w")
    model.learn(days, [10, 20, 30])
    assert model.predict("2027-01-05").y == pytest.approx(50)
    assert model.invert(100).date == datetime(2027, 1, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    "arguments", [{"x": "soon"}, {"x": np.nan}, {"x": 1, "level": 95}, {"x": 1, "fit": "best"}]
)
def test_invalid_predict_arguments_raise(arguments):
    with pytest.raises(InputError, match=f"{list(arguments)[-1]} must be"):
        learn_engel().predict(**arguments)


def test_unknown_fit_name_raises():
    with pytest.raises(InputError, match="not 'latest'"):
        learn_engel().state.fit("latest")


def test_html_repr_shows_the_fit_and_escapes_text():
    state = learn_engel().state.model_copy(update={"model": "<b>"})
    assert "&lt;b&gt;" in state._repr_html_()
    assert "0.485178" in learn_engel()._repr_html_()


def test_vectorized_invert_equals_scalar_invert():
    model, ys = learn_engel(), [300, 800, 1500]
    combined = model.invert(ys)
    for field in "x", "lower", "upper":
        individual = [getattr(model.invert(y), field) for y in ys]
        assert getattr(combined, field) == pytest.approx(individual)


def test_invert_raises_if_the_trend_moves_away_from_y():
    model = Regression(y_name="used")
    model.learn(DAYS, [30, 20, 10])
    with pytest.raises(NoFitError, match="used is falling and moving away from 100"):
        model.invert(100)
    assert model.invert(0).date == datetime(2027, 1, 4, tzinfo=UTC)
    assert np.isnan(model.invert([100, 0]).x).tolist() == [True, False]


def test_date_for_a_number_raises_and_the_reverse():
    dated = Regression()
    dated.learn(DAYS, [10, 20, 30])
    for number in 2030, 1.8e12:
        with pytest.raises(InputError, match="is a time"):
            dated.predict(number)
    assert dated.predict(DAYS[0].timestamp()).y == pytest.approx(10)
    with pytest.raises(InputError, match="is not a time"):
        learn_engel().predict("2027-01-05")


def test_prediction_describes_its_basis():
    model = Regression()
    model.learn(DAYS, [10, 20, 31])
    assert model.predict("2027-01-05").basis == "since 1 Jan, 3 observations"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (lambda model: model.predict(1, level="95%"), "level must be between 0 and 1"),
        (lambda model: model.descend(epochs="many"), "epochs must be a whole number"),
        (lambda model: model.descend("fast"), "learning_rate must be a number"),
    ],
)
def test_text_for_a_numeric_argument_raises(query, cause):
    model = Regression()
    model.learn([1, 2, 3], [5, 7, 10])
    with pytest.raises(InputError, match=cause):
        query(model)
