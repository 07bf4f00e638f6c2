"""`RiverRegressor`, against river's checks, its linear model and numpy."""

import math
import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, datasets, evaluate, linear_model, metrics, preprocessing

from streamlr.adapters import RiverRegressor
from streamlr.errors import InputError


@pytest.mark.parametrize(
    "check", list(checks.yield_checks(RiverRegressor())), ids=lambda check: check.__name__
)
def test_estimator_check_passes(check):
    check(RiverRegressor())


def measure_mae(dataset, model):
    rows = [
        ({name: v.timestamp() if isinstance(v, datetime) else v for name, v in x.items()}, y)
        for x, y in dataset
    ]
    return evaluate.progressive_val_score(rows, model, metrics.MAE()).get()


@pytest.mark.parametrize(
    "name", ["TrumpApproval", "ChickWeights", "SP500Stocks", "AirlinePassengers", "WaterFlow"]
)
def test_progressive_mae_is_below_that_of_the_linear_model_in_rivers_manual(name):
    dataset = getattr(datasets, name)()
    peer = preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1)
    assert measure_mae(dataset, RiverRegressor()) < measure_mae(dataset, peer)


def test_features_that_emerge_and_disappear_count_as_zero():
    rng, model = np.random.default_rng(0), RiverRegressor(default_fit="all")
    x = rng.normal(size=(3000, 4)) * (np.arange(3000)[:, None] >= [2, 10, 1500, 2500])
    x[2800:, 0] = 0
    y = 5 + x @ [1, 2, 3, 4] + rng.normal(size=3000)
    for row, target in zip(x.tolist(), y.tolist(), strict=True):
        features = {j: value for j, value in enumerate(row) if value}
        assert math.isfinite(model.predict_one(features))
        model.learn_one(features, target)
    expected = np.linalg.lstsq(np.c_[x, np.ones(3000)], y)[0]
    state = model.regression.state
    assert [*state.slopes.values(), state.intercept] == pytest.approx(expected, rel=1e-9)
    assert model.predict_one({1: 2.0, "unknown": 9}) == pytest.approx(expected @ [0, 2, 0, 0, 1])


def test_pipeline_with_an_encoder_learns_each_category_and_pickles():
    rng, levels = np.random.default_rng(0), {"a": 0, "b": 10, "c": -5}
    encoder = compose.Select("site") | preprocessing.OneHotEncoder()
    model = (encoder + compose.Select("load")) | RiverRegressor()
    for site, load, noise in zip(
        rng.choice([*levels], 300).tolist(), *rng.normal(size=(2, 300)), strict=True
    ):
        model.learn_one({"site": site, "load": load}, levels[site] + 2 * load + noise / 10)
    copy = pickle.loads(pickle.dumps(model))
    for site, level in levels.items():
        x = {"site": site, "load": 1.0}
        assert model.predict_one(x) == pytest.approx(level + 2, abs=0.1)
        assert copy.predict_one(x) == pytest.approx(model.predict_one(x), rel=1e-12)


def test_first_predictions_are_zero_and_then_the_mean():
    model = RiverRegressor()
    assert model.predict_one({"a": 1, "b": True}) == 0
    model.learn_one({"a": 1, "b": True}, 7)
    assert model.predict_one({"a": 5, "b": False}) == model.predict_one({}) == 7


@pytest.mark.parametrize("missing", [None, math.nan, pd.NA, "N/A"])
@pytest.mark.parametrize("others", [{}, {"b": 1.0}])
def test_missing_value_is_rejected_when_learned_and_imputed_when_predicted(missing, others):
    model = RiverRegressor()
    for a, y in (missing, 0), (1, 5), (2, 7), (3, 9):
        model.learn_one({"a": a, **others}, y)
    assert model.regression.state.rejected == 1
    assert model.predict_one({"a": missing, **others}) == pytest.approx(7)


def test_dates_are_features():
    model = RiverRegressor()
    for day in range(1, 20):
        model.predict_one({"day": datetime(2027, 1, day)})
        model.learn_one({"day": datetime(2027, 1, day)}, 2 * day)
    assert model.predict_one({"day": datetime(2027, 1, 25)}) == pytest.approx(50)


def test_too_many_features_raise_and_change_nothing():
    model = RiverRegressor()
    model.learn_one({"a": 1.0}, 1)
    with pytest.raises(InputError, match="41 features"):
        model.learn_one(dict.fromkeys(range(40), 1.0), 1)
    assert (model.regression.state.n, model.regression.settings.features) == (1, None)


def test_unencoded_category_raises_and_changes_nothing():
    model = RiverRegressor()
    with pytest.raises(InputError, match=r"site must hold numbers or dates.*'north'"):
        model.learn_one({"load": 1.0, "site": "north"}, 5)
    for load, y in ("1", 5), ("2", 7):
        model.learn_one({"load": load}, y)
    assert (model.regression.state.rejected, model.regression.settings.features) == (0, None)
    assert model.predict_one({"load": 3}) == pytest.approx(9)
