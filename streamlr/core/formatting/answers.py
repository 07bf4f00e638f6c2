"""Format the results of `predict` and `invert` as sentences."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from streamlr.core.formatting.fits import FitFormatter, describe_widening
from streamlr.core.formatting.numbers import (
    DASH,
    Interval,
    format_percent,
    get_margin,
)
from streamlr.core.formatting.times import format_age, to_datetime

if TYPE_CHECKING:
    from streamlr.core.records.answers import Inverse, Prediction

EXTRAPOLATION_NOTE = "outside the range seen"


def get_display_bounds(lower: float | None, upper: float | None) -> Interval | None:
    """Return `lower` and `upper`, widened to show the rounding of integers beyond 2⁵³."""
    if lower is None or upper is None:
        return None
    spacing = math.ulp(upper)
    return (lower - spacing, upper + spacing) if lower == upper and spacing > 1 else (lower, upper)


def describe_prediction(formatter: FitFormatter, result: Prediction) -> tuple[str, str]:
    """Return `result` and its interval, such as `ms = 230.1` and `95% interval: 206 to 254`."""
    bounds = get_display_bounds(result.lower, result.upper)
    y = formatter.format_value("y", result.y, get_margin(bounds))
    return f"{formatter.y_name} = {y}", _label_interval(
        result.level, formatter.format_bounds("y", bounds)
    )


def describe_inverse(formatter: FitFormatter, result: Inverse) -> tuple[str, str]:
    """Return text like `used reaches 100 on Friday 2027-01-15 (in 11 days)`, and its interval."""
    bounds = get_display_bounds(result.lower, result.upper)
    margin, date = get_margin(bounds), to_datetime(result.x)
    if formatter.x_is_time and result.lower == result.x == formatter.state.newest_at:
        y_text = formatter.format_value("y", result.y, 0)
        headline = f"{formatter.y_name} has already reached {y_text}"
        return headline, f"as of {formatter.format_x(result.x)}"
    if formatter.x_is_time and date:
        date = to_datetime(round(result.x)) or date
        relative_time = format_age((datetime.now(UTC) - date).total_seconds())
        location = f"on {date:%A} {formatter.format_x(result.x, margin)} ({relative_time})"
        interval = " to ".join(formatter.format_x(x, margin) for x in bounds or ()) or DASH
    else:
        column = f"x.{result.feature}" if result.feature else "x"
        x_text = formatter.format_value(column, result.x, margin)
        location = f"at {result.feature or formatter.x_name} = {x_text}"
        interval = formatter.format_bounds(column, bounds)
    if (result.lower is None) != (result.upper is None):  # one end is never reached
        word, end = ("from", result.lower) if result.upper is None else ("up to", result.upper)
        interval = f"{word} {formatter.format_x(end, abs(end - result.x))}, with no other limit"
    headline = f"{formatter.y_name} reaches {formatter.format_value('y', result.y, 0)} {location}"
    return headline, _label_interval(result.level, interval)


def _label_interval(level: float, interval: str) -> str:
    return f"{format_percent(level)} interval: {interval}"


def list_cautions(result: Prediction | Inverse) -> list[str]:
    """List the reasons why `result` is less reliable than usual."""
    cautions = result.extrapolated and EXTRAPOLATION_NOTE, describe_widening(result.widened)
    return [caution for caution in cautions if caution]
