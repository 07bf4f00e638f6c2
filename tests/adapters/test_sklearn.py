"""`SklearnRegressor`, against scikit-learn's checks and its LinearRegression."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamlr.adapters import SklearnRegressor

X, Y = load_diabetes(return_X_y=True, scaled=False)
WEIGHTS = np.random.default_rng(0).uniform(0, 2, len(Y))


def assert_same_line(actual, expected, x=X):
    np.testing.assert_allclose(actual.coef_, expected.coef_, rtol=1e-7)
    assert actual.intercept_ == pytest.approx(expected.intercept_)
    np.testing.assert_allclose(actual.predict(x), expected.predict(x), rtol=1e-7)


def generate_slope_change():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    return x[:, None], np.where(np.arange(3000) < 1000, 1, 5) * x + noise


@parametrize_with_checks([SklearnRegressor()])
def test_estimator_check_passes(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("feature_count", [1, 10])
def test_weighted_fit_equals_linear_regression(feature_count, fit_intercept):
    x = X[:, :feature_count]
    expected = LinearRegression(fit_intercept=fit_intercept).fit(x, Y, WEIGHTS)
    assert_same_line(SklearnRegressor(fit_intercept=fit_intercept).fit(x, Y, WEIGHTS), expected, x)


def test_partial_fit_equals_fit_across_pickling():
    model = SklearnRegressor().partial_fit(X[:1], Y[:1])
    assert model.predict(X[:2]).tolist() == [Y[0], Y[0]]
    for rows in np.split(np.arange(1, len(Y)), [1, 3, 10, 200]):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], Y[rows])))
        assert np.isfinite(model.predict(X)).all()
    assert model.predict(X).tolist() == SklearnRegressor().fit(X, Y).predict(X).tolist()


def test_window_and_half_life_weight_the_newest_rows():
    assert_same_line(
        SklearnRegressor(window=100).fit(X, Y), LinearRegression().fit(X[-100:], Y[-100:])
    )
    expected = LinearRegression().fit(X, Y, 2 ** (np.arange(len(Y)) / 100))
    assert_same_line(SklearnRegressor(half_life=100).fit(X, Y), expected)


def test_pipeline_scores_as_with_linear_regression():
    actual, expected = (
        cross_val_score(make_pipeline(PolynomialFeatures(2), model), X[:, 2:5], Y)
        for model in (SklearnRegressor(), LinearRegression())
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_pipeline_accepts_the_sparse_output_of_an_encoder():
    categories = X[:, :1] // 10
    actual, expected = (
        make_pipeline(encoder, model).fit(categories, Y).predict(categories)
        for encoder, model in (
            (OneHotEncoder(), SklearnRegressor()),
            (OneHotEncoder(sparse_output=False), LinearRegression()),
        )
    )
    np.testing.assert_allclose(actual, expected)


def test_grid_search_prefers_current_after_a_change():
    grid = {"default_fit": ["all", "current"]}
    search = GridSearchCV(SklearnRegressor(), grid, cv=TimeSeriesSplit(3))
    assert search.fit(*generate_slope_change()).best_estimator_.coef_ == pytest.approx([5], abs=0.1)


def test_column_names_become_the_features():
    frame, y = load_diabetes(return_X_y=True, as_frame=True)
    assert list(SklearnRegressor().fit(frame, y).regression_.state.slopes) == list(frame.columns)


@pytest.mark.parametrize(
    ("parameters", "x", "weights", "message"),
    [
        ({}, np.ones((2, 33)), None, "32"),
        ({}, csr_array((2, 10**12)), None, "limit is 32"),
        ({}, [[1], [1e200]], None, "within"),
        ({}, [[1], [2]], [1, -1], "negative"),
        ({"window": 1}, [[1], [2]], None, "window"),
        ({"default_fit": "forecast"}, [[1], [2]], None, "default_fit"),
    ],
)
def test_invalid_input_raises(parameters, x, weights, message):
    with pytest.raises(ValueError, match=message):
        SklearnRegressor(**parameters).fit(x, [1, 2], weights)


def test_package_imports_neither_library():
    program = "import sys, streamlr.adapters; sys.exit(bool({'sklearn', 'river'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
