"""The closed-form fit, against exact fractions and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from streamlr import Regression
from streamlr.errors import InputError
from tests.engine.helpers import learn_model
from tests.exact import count_correct_digits, fit_exactly, generate_hard_streams


def learn_state(*columns, **settings):
    return learn_model(*columns, **settings).state


@pytest.mark.parametrize("n", [50, 1234, 70_000])
@pytest.mark.parametrize("name", generate_hard_streams(np.random.default_rng(0), 9))
def test_slope_and_r2_have_thirteen_correct_digits(name, n):
    x, y = generate_hard_streams(np.random.default_rng(n), n)[name]
    state = learn_state(x, y)
    for fit, truth in (state, fit_exactly(x, y)), (state.recent, fit_exactly(x[-1000:], y[-1000:])):
        assert count_correct_digits(fit.slope, truth.slope) >= 13
        assert count_correct_digits(fit.r2, truth.r2) >= 13


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_every_statistic_equals_statsmodels(intercept, weighted):
    data = sm.datasets.engel.load_pandas().data
    x, y = data.income.to_numpy(), data.foodexp.to_numpy()
    w = 1000 / x if weighted else np.ones(len(x))
    expected_fit = sm.WLS(y, sm.add_constant(x) if intercept else x, weights=w).fit()
    actual = learn_state(x, y, w, intercept=intercept, intervals="textbook")

    sst = expected_fit.centered_tss if intercept else expected_fit.uncentered_tss
    assert (actual.slope, actual.slope_se, *actual.slope_ci, actual.p_value) == approx(
        (
            expected_fit.params[-1],
            expected_fit.bse[-1],
            *expected_fit.conf_int()[-1],
            expected_fit.pvalues[-1],
        ),
        1e-10,
        0,
    )
    assert (actual.r2, actual.sse, actual.sst, actual.mse, actual.residual_sd**2) == approx(
        (
            expected_fit.rsquared,
            expected_fit.ssr,
            sst,
            expected_fit.ssr / len(x),
            expected_fit.mse_resid,
        ),
        1e-12,
    )
    expected = (
        (expected_fit.params[0], expected_fit.bse[0], *expected_fit.conf_int()[0])
        if intercept
        else (0,) * 4
    )
    assert (actual.intercept, actual.intercept_se, *actual.intercept_ci) == approx(expected, 1e-11)


SMALL = {
    "Unix seconds": (
        [1800000000, 1800000001, 1800000002], [4, 7, 10], (3, -5399999996, 1, None),
    ),
    "Unix milliseconds": (
        1800000000000 + 25 * np.arange(5), [2, 3, 4, 5, 7], (0.048, -86399999998.2, 36 / 37, None),
    ),
    "nearly equal y": (
        [0, 1], [2.71828, 2.7182800000000014],
        (1.3322676295501878e-15, 2.71828, 1, "too few points for an error estimate"),
    ),
    "very large": (
        [1e100, 2e100, 4e100], [3e100, 5e100, 6e100], (13 / 14, 2.5e100, 169 / 196, None),
    ),
    "very small": (
        [1e-100, 2e-100, 4e-100], [3e-100, 5e-100, 6e-100], (13 / 14, 2.5e-100, 169 / 196, None),
    ),
    "constant x": ([0.3] * 300, range(300), (None, None, None, "x constant")),
    "constant y": (range(300), [0.1] * 300, (0, 0.1, None, "y constant")),
    "one point": ([3], [8], (None, None, None, "too few points")),
    "no point": ([], [], (None, None, None, "too few points")),
}  # fmt: skip


@pytest.mark.parametrize(("x", "y", "expected"), SMALL.values(), ids=SMALL)
def test_degenerate_and_extreme_inputs(x, y, expected):
    state = learn_state(x, y)
    *statistics, undefined = expected
    assert [state.slope, state.intercept, state.r2] == [
        v and approx(v, 1e-14, 0) for v in statistics
    ]
    assert state.undefined == undefined


def test_two_points_have_no_error_estimate():
    state = learn_state([0, 2], [1, 5])
    assert (state.slope, state.intercept, state.r2, state.slope_se) == (2, 1, 1, None)


def test_through_the_origin_r2_is_uncentred():
    state = learn_state([1, 2, 3], [20, 21, 23], intercept=False)
    assert (state.slope, state.intercept, state.r2) == approx((131 / 14, 0, 0.8947340980187696))


def test_invalid_values_are_rejected_individually():
    state = learn_state([1, 2, 3, "inf", 4, 5, 1e200, None], [3, "nan", 9, 1, 12, "abc", 1, 1])
    assert (state.slope, state.r2, state.n, state.rejected) == (3, 1, 3, 5)
    assert state.intercept == approx(0, abs=1e-15)


def test_scalars_of_any_type_are_learned_or_rejected():
    model = Regression()
    for x, w in (1, None), (np.float32(2), 2), ("3", None), (10**400, None), (None, 1), (4, -1):
        model.learn(x, 1.0, w)
    assert (model.state.n, model.state.weight, model.state.rejected) == (3, 4, 3)


def test_masked_values_are_rejected():
    assert learn_state(np.ma.array([1, 2, 99], mask=[0, 0, 1]), [1, 2, 3]).rejected == 1


def test_zero_weight_is_skipped_and_negative_weight_is_rejected():
    state = learn_state([1, 2, 3, 4, 5, 6], [2, 4, 6, 9, 900, 900], [1, 1, 2, 1, 0, -1])
    assert (state.slope, state.intercept, state.r2) == approx((59 / 26, -0.5, 0.9844457013574661))
    assert (state.n, state.weightless, state.rejected) == (4, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2], [1]), "y has 1"),
        (([1, 2], [1, 2], [1]), "w has 1"),
        (([1, 2], [[1, 2], [3, 4]]), "one column"),
        (([[1], [2, 3]], [1, 2]), "flat sequence"),
    ],
)
def test_wrong_shapes_change_nothing(arguments, cause):
    model = Regression()
    with pytest.raises(InputError, match=cause):
        model.learn(*arguments)
    assert model.state.n == 0


extremes = st.floats() | st.sampled_from([0, 1, 1e150, -1e150, 1e-150, 5e-324])


@given(
    st.lists(st.tuples(extremes, extremes, extremes), min_size=1, max_size=12),
    st.sampled_from([{}, {"intercept": False}, {"half_life": 3}, {"learning_rate": 1}]),
    st.integers(1, 40),
)
def test_any_floats_are_counted_and_never_publish_nan(rows, settings, repeats):
    model = Regression(**settings)
    events = model.learn(*zip(*rows * repeats, strict=True))
    state = model.state
    assert state.n + state.rejected + state.weightless == len(rows) * repeats
    assert state.r2 is None or 0 <= state.r2 <= 1
    assert state.slope is not None or state.undefined
    for record in state, *events, *model.history():
        assert type(record).model_validate_json(record.model_dump_json()) == record
