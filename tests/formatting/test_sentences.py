"""Sentences say only what is true of a fit."""

import numpy as np
import pytest

from streamlr import Regression
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.status import describe_status

X = np.arange(200.0)
NOISE = np.random.default_rng(0).normal(size=200)


def create_formatter(x, y, w=None, fit=None, **settings):
    model = Regression(**settings)
    model.learn(x, y, w)
    return FitFormatter.from_state(model.state, fit)


@pytest.mark.parametrize(
    ("y", "settings", "equation"),
    [
        (2 * X - 1, {}, "y = 2 × x − 1"),
        (1 - 2 * X, {"x_name": "load", "y_name": "ms"}, "ms = -2 × load + 1"),
        (2 * X, {"intercept": False}, "y = 2 × x"),
    ],
)
def test_equation(y, settings, equation):
    assert create_formatter(X, y, **settings).format_equation() == equation


def test_time_slope_has_unit_and_no_intercept():
    hours = np.datetime64("2027-01-01T00") + np.arange(97).astype("m8[h]")
    formatter = create_formatter(hours, 50 - np.arange(97) / 8)
    assert formatter.format_equation() == "y = 38 at 2027-01-05, falling 3 per day"
    assert (formatter.format_slope(), formatter.has_intercept) == ("-3 per day", False)


def test_stray_date_does_not_set_slope_unit():
    hours = np.datetime64("2027-01-01T00") + np.arange(200).astype("m8[h]")
    hours[100] = np.datetime64("1970-01-02")
    assert create_formatter(hours, X + NOISE).slope_unit[0] == "day"


@pytest.mark.parametrize(
    ("names", "message", "expected"),
    [
        (("load", "ms"), "y is beyond max_x; x isn't 'x'", "ms is beyond max_x; load isn't 'x'"),
        (("w x h", "ms"), "w x h: x is too large", "w x h: w x h is too large"),
        (("y", "z"), "no y can be given", "no y can be given"),
        ((None, None), "x is not y", "x is not y"),
    ],
)
def test_messages_use_column_names(names, message, expected):
    formatter = create_formatter(X, X, x_name=names[0], y_name=names[1])
    assert formatter.insert_column_names(message) == expected


def test_insignificant_slope_has_no_direction():
    assert "no clear trend" in create_formatter(X, NOISE).describe_trend()
    assert create_formatter(X, NOISE - X).describe_trend().startswith("y falls by 1.00")
    assert create_formatter(X, 0 * X).describe_trend() == "y does not move with x"


def test_typical_error_is_invariant_to_weight_scale():
    unweighted, weighted = (
        create_formatter(X, X + NOISE),
        create_formatter(X, X + NOISE, np.full(200, 1 / 200)),
    )
    assert unweighted.describe_quality() == weighted.describe_quality()
    residuals = NOISE - np.polyval(np.polyfit(X, NOISE, 1), X)
    assert unweighted.describe_quality().endswith(
        f"the typical error is {residuals.std(ddof=2):.3g}"
    )


def test_constant_x_message_is_limited_to_window():
    x = np.minimum(X, 150)
    formatter = create_formatter(x, x + NOISE, fit="recent", window=20)
    assert formatter.format_equation() == "no line: every observation that it covers has the same x"


def test_undefined_feature_is_named_and_omitted_from_equation():
    formatter = create_formatter({"a": X, "stuck": 0 * X + 7, "b": NOISE}, 2 * X - 3 * NOISE + 1)
    assert formatter.format_equation() == "y = 2 × a − 3 × b + 1"
    assert any(caveat.startswith("stuck has no slope") for caveat in formatter.list_caveats())


def test_model_with_only_rejects_is_not_warming_up():
    assert describe_status(create_formatter([1, 2], [np.nan, np.nan]).state) == (
        "all rejected",
        "bad",
    )


def test_notebook_html_escapes_names():
    state = create_formatter({"<b>": X, "b": NOISE}, X + NOISE).state
    for page in state._repr_html_(), state.current._repr_html_():
        assert "slope of &lt;b&gt;" in page
        assert "<b>" not in page


DATES = np.datetime64("2024-01-01") + np.arange(11)


@pytest.mark.parametrize(
    ("curve", "x", "y", "equation"),
    [
        ("log", X + 1, 2 * np.log(X + 1) + 3, "y = 2 × ln(x) + 3"),
        ("exponential", X, np.exp(X / 10 - 1), "ln(y) = 0.1 × x − 1"),
        ("power", X + 1, np.e * (X + 1) ** 2, "ln(y) = 2 × ln(x) + 1"),
        ("quadratic", X[:6] + 5, 3 * X[:6] ** 2 + 2 * X[:6], "y = 2 × x + 3 × (x − 5)^2 − 10"),
        ("exponential", DATES, 1.5 ** X[:11], "y = 57.665 at 2024-01-11, rising 50% per day"),
        ("quadratic", DATES, -(X[:11] ** 2), "y = -100 at 2024-01-11, falling 20 per day"),
    ],
)
def test_equation_of_a_curve_names_its_terms(curve, x, y, equation):
    assert create_formatter(x, y, curve=curve).format_equation() == equation
