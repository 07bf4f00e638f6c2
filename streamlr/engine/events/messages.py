"""An event's sentence. It gives each number with its margin, and omits what is not known."""

import math

from streamlr.core.formatting.numbers import (
    format_count,
    format_distinct,
    format_number,
    format_r2,
    format_with_margin,
    get_margin,
)
from streamlr.core.formatting.times import choose_time_unit, format_short_date
from streamlr.core.records.events import Cause
from streamlr.core.records.fit import Fit, Term
from streamlr.core.records.settings import LOG_X_CURVES, LOG_Y_CURVES, Settings
from streamlr.core.stats.structs import Struct
from streamlr.engine.drift.layout import LEVEL, SLOPE

# A change is detected when chance has made it look large, so its margins must be this much wider.
SELECTION_FACTOR = 1.3


def describe_observation(number: int, time: float | None) -> str:
    """Return words such as "observation 145 (3 Jan 14:00 UTC)"."""
    date = "" if time is None or not math.isfinite(time) else f" ({format_short_date(time)})"
    return f"observation {number:,}{date}"


def describe_change(
    change: Struct,
    before: Fit,
    after: Fit,
    feature: str | None,
    x_is_time: bool,
    settings: Settings,
) -> str:
    """Return the sentence for `change`, from the line `before` to the line `after`.

    Its numbers are those of the line, so it names any logarithm that the curve in `settings` takes.
    """
    where = describe_observation(change.position + 1, change.time)
    if change.is_return:
        burst = format_count(change.position + 1 - (before.first or 0), "observation")
        return f"the line is back near {where}, after a burst of {burst}"
    if change.cause == LEVEL:
        size, margin = abs(change.gap), 2 * SELECTION_FACTOR * change.gap_se
        direction = "rose" if change.gap > 0 else "fell"
        what = (
            f"level {direction} by {_format_estimate(size, margin)}"
            if margin < size
            else "level shifted"
        )
    elif change.cause == SLOPE:
        unit = _choose_slope_unit(change, before, after, x_is_time, settings)
        what = _describe_slope(change, before, after, feature, *unit)
    else:
        what = _describe_noise(change, before, after)
    if settings.curve in LOG_Y_CURVES:
        what = f"in ln({settings.y_name or 'y'}), {what}"
    if change.is_cumulative:
        return f"{what} in all since the last major event; most recently near {where}"
    return f"{what} near {where}"


def _choose_slope_unit(
    change: Struct, before: Fit, after: Fit, x_is_time: bool, settings: Settings
) -> tuple[str, int]:
    """Return the suffix of a slope, such as " per day", and the factor that converts it to that."""
    if settings.curve in LOG_X_CURVES:
        return f" per unit of ln({settings.x_name or ('time' if x_is_time else 'x')})", 1
    if not x_is_time or settings.features:
        return "", 1
    start, stop, power = before.min_x, after.max_x, 1
    if before.terms and after.terms:  # a polynomial
        name, power = next(iter(after.terms)), change.feature + 1
        start, stop = before.terms[name].min, after.terms[name].max
    unit, seconds = choose_time_unit((stop or 0) - (start or 0))
    return f" per {unit}" + f"^{power}" * (power > 1), seconds**power


def _describe_slope(
    change: Struct, before: Fit, after: Fit, feature: str | None, suffix: str, scale: int
) -> str:
    name = f"slope of {feature}" if feature else "slope"
    old, new = (fit.terms[feature] if fit.terms and feature else fit for fit in (before, after))
    old_margin, margin = (
        _get_slope_margin(line) * math.sqrt(change.inflation) for line in (old, new)
    )
    if old.slope is None or not math.isfinite(old_margin):
        return f"{name} changed"
    old_text = _format_estimate(old.slope * scale, old_margin * scale)
    if new.slope is None or not abs(new.slope - old.slope) > margin * SELECTION_FACTOR:
        return f"{name} changed (it was {old_text}{suffix})"
    new_text = _format_estimate(new.slope * scale, margin * SELECTION_FACTOR * scale)
    verb = "rose" if new.slope > old.slope else "fell"
    return f"{name} {verb} from {old_text} to {new_text}{suffix}"


def _get_slope_margin(line: Fit | Term) -> float:
    margin = get_margin(line.slope_ci)
    return math.inf if margin is None else margin


def _describe_noise(change: Struct, before: Fit, after: Fit) -> str:
    old, new = before.residual_sd, after.residual_sd
    if old is None or new is None or min(before.dof, after.dof) < 4:
        return "the points scatter more" if change.size > (old or 0) else "noise changed"
    margin = SELECTION_FACTOR * new * math.sqrt(2 / after.dof)
    if abs(new - old) <= margin:
        return f"noise (sd) changed (it was {format_number(old, 3)})"
    direction = "rose" if new > old else "fell"
    return f"noise (sd) {direction} from {format_number(old, 3)} to {_format_estimate(new, margin)}"


def describe_low_r2(before: Fit, after: Fit, floor: float, cause: Cause | None, where: str) -> str:
    """Return the sentence for an R² that has fallen below `floor`, for this `cause`."""
    r2, limit = format_distinct(after.r2, floor, digits=2)
    is_noisier = (after.residual_sd or 0) > (before.residual_sd or 0)
    reasons = {
        "slope": ": the slope changed",
        "level": ": the level shifted",
        "noise": ": the points scatter more" if is_noisier else "",
        "x_spread": ": the range of x narrowed, with no clear change of slope",
    }
    reason = reasons.get(cause or "", "")
    return f"the window's R² fell to {r2}, below its floor of {limit}, at {where}{reason}"


def describe_recovered_r2(after: Fit, where: str) -> str:
    """Return the sentence for an R² that is above its floor again."""
    return f"the window's R² recovered to {format_r2(after.r2, 2)} at {where}"


def _format_estimate(value: float, margin: float) -> str:
    """Format `value` with its `margin`, unless that is only rounding."""
    is_exact = margin <= 1e-8 * abs(value)
    return format_number(value) if is_exact else format_with_margin(value, margin)
