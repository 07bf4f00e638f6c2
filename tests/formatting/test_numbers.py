"""Formatting keeps the digits that a number's margin requires."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlr.core.formatting.numbers import (
    format_interval,
    format_precise,
    format_r2,
    format_with_margin,
    typeset_minus_signs,
)


def parse_float(text):
    return float(text.replace(",", ""))


magnitudes = st.builds(lambda m, e: m * 10.0**e, st.floats(1, 10), st.integers(-30, 30))
values = st.builds(lambda magnitude, sign: magnitude * sign, magnitudes, st.sampled_from([1, -1]))
relative_margins = st.floats(-12, 2).map(lambda power: 10**power)


@given(values, relative_margins)
def test_rounding_error_is_small_relative_to_margin(value, relative_margin):
    margin = abs(value) * relative_margin
    assert abs(parse_float(format_precise(value, margin)) - value) <= 0.06 * margin
    actual, actual_margin = map(parse_float, format_with_margin(value, margin).split(" ± "))
    assert abs(actual - value) <= 0.06 * margin
    assert actual_margin == pytest.approx(margin, rel=0.06)


@given(values, relative_margins)
def test_interval_keeps_its_width(value, relative_margin):
    margin = abs(value) * relative_margin
    lower, upper = map(parse_float, format_interval((value - margin, value + margin)).split(" to "))
    assert upper - lower == pytest.approx(2 * margin, rel=0.07)


@given(st.floats(-16, 0).map(lambda power: 1 - 10**power))
def test_r2_below_1_is_not_rounded_to_1(value):
    assert parse_float(format_r2(value)) < 1
    assert parse_float(format_r2(value)) == pytest.approx(value, abs=0.001)


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [
        (1.000000012, 4e-10, "1.000000012"),
        (1.79e18 + 2048, 20, "1,790,000,000,000,002,048"),
        (1798984805.25, 0.5, "1,798,984,805.25"),
        (2 + 4e-16, 1e-16, "2"),
        (0.0999999999999999, 0, "0.1"),
        (1704326400.0, 0, "1,704,326,400"),
        (-0.0, 1, "0"),
        (1e30, 1e29, "1e+30"),
        (float("inf"), 1, "inf"),
        (None, None, "–"),
    ],
)
def test_format_precise(value, margin, text):
    assert format_precise(value, margin) == text


def test_large_values_share_one_notation():
    assert format_with_margin(2.405e10, 514_706_286) == "2.405e+10 ± 5.1e+08"
    assert format_with_margin(5e8, 3.2e9) == "5e+08 ± 3.2e+09"
    assert format_interval((9.5e8, 1.25e9)) == "9.5e+08 to 1.25e+09"


def test_only_minus_signs_are_typeset():
    assert typeset_minus_signs("web-1 = -2e-09 on 2027-01-03") == "web-1 = −2e-09 on 2027-01-03"
