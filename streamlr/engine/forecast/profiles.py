"""Profiles: piecewise linear functions of the time within a period, or of x.

Each is smoothed exponentially, as the seasonal indexes of Winters ("Forecasting sales by
exponentially weighted moving averages", 1960), on the residual that the others leave (backfitting).
It counts in a forecast with the coefficient of that residual on its own earlier predictions, so one
that has only learned noise has no weight.
"""

import math

import numpy as np

from streamlr.core.stats.forecast import MIN_VARIANCE_FACTOR
from streamlr.core.stats.jittable import clip_magnitude, dot_product, sum_values
from streamlr.core.stats.structs import Struct
from streamlr.engine.drift.layout import MAX_BURST
from streamlr.engine.forecast.layout import (
    CURVE,
    CYCLE,
    CYCLE_DETAIL,
    KNOT_COUNTS,
    LONG_CYCLES,
    RECENT_CYCLE,
    TIME_VARIANCE,
    X_VARIANCE,
)
from streamlr.engine.forecast.levels import FADING
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring

SIZES = np.array(KNOT_COUNTS)
OFFSETS = np.cumsum([0, *KNOT_COUNTS])
# For each profile: the rate at which one visit to a knot updates it, which trades following a
# changing shape against averaging noise, and the visits that its initial value counts for.
RATES = np.array([0.01, 0.005, 0.05, 0.6, 0.05, 0.03, 0.15, 0.15])
PRIOR_VISITS = np.array([1.0, 20.0, 8.0, 1.0, 0.5, 3.0, 1.6, 1.6])
MAX_RESIDUAL = 3.0  # mean residuals; larger ones are clipped, once two periods have been seen
GROSS_RESIDUAL = 50.0  # mean residuals; larger ones are ignored just after a major change
SCALE_PERIODS, WEIGHT_PERIODS = 3.0, 28.0  # the memory of a residual's scale, and of a weight
MIN_VISITS = 0.01  # a knot with fewer has only met rounding errors
MAX_WEIGHT = 1.3  # above 1, since smoothing shrinks a profile
MIN_WEIGHT = 0.2  # a profile with less is left out of the forecast and the State


@compiled
def is_variance(index: int) -> bool:
    return index in (X_VARIANCE, TIME_VARIANCE)


@compiled
def count_profiles(header: Struct) -> int:
    """Return how many profiles the regression has room for."""
    periods = header.size.periods
    return int(LONG_CYCLES + periods - 1 if periods else TIME_VARIANCE)


@compiled
def locate_point(header: Struct, x: float, time: float) -> tuple[float, float, float, float]:
    """Evaluate each profile at `x` and `time`.

    Return the weighted values of the curve, of the cycles and of the recent cycle, and the factor
    for the variance of the error.
    """
    forecaster, knots = header.forecaster, regions.get_knots(header)
    curve = cycles = recent = 0.0
    factor = 1.0
    for index in range(count_profiles(header)):
        profile, size = forecaster.profiles[index], SIZES[index]
        if not profile.share:
            continue
        if profile.period:
            phase = time / profile.period
            offset = (phase - np.floor(phase)) * size
        else:
            offset = (x - forecaster.low_x) / (forecaster.high_x - forecaster.low_x) * (size - 1)
            offset = min(max(offset, 0.0), size - 1.0)
        left = min(int(offset), size - 1)
        profile.left = OFFSETS[index] + left
        profile.right = profile.left + 1 if left + 1 < size else OFFSETS[index]
        profile.fraction = offset - left
        start = knots[0, profile.left]
        profile.value = start + profile.fraction * (knots[0, profile.right] - start)
        if is_variance(index):
            factor *= max(1 + profile.value, MIN_VARIANCE_FACTOR)
        elif index == CURVE:
            curve = profile.weight * profile.value
        elif index == RECENT_CYCLE:
            recent = profile.weight * profile.value
        else:
            cycles += profile.weight * profile.value
    return curve, cycles, recent, factor


@compiled
def _move_knots(header: Struct, index: int, step: float, weight: float) -> None:
    """Move the two knots around the located point by their share of `step`."""
    profile, knots = header.forecaster.profiles[index], regions.get_knots(header)
    visit = profile.share * weight
    for knot, part in (profile.left, 1 - profile.fraction), (profile.right, profile.fraction):
        knots[1, knot] += part * visit
        rate = max(RATES[index], 1 / (knots[1, knot] + PRIOR_VISITS[index]))
        knots[0, knot] += rate * part * visit * step


@compiled
def may_be_burst(header: Struct) -> bool:
    """Return whether the last large change is recent enough to prove a burst."""
    return bool(header.monitor.burst_until and header.forecaster.count_since_change < MAX_BURST)


@compiled
def update_profiles(header: Struct, residual: float, squared_z: float, weight: float) -> None:
    """Learn from the located point, whose relative weight is `weight`.

    `residual` is from the base level and all profiles but the recent cycle. `squared_z` is the
    forecast's squared standardized error.
    """
    forecaster = header.forecaster
    length = forecaster.period_length
    scale_rate = max(1 / forecaster.count, 1 / (SCALE_PERIODS * length))
    weight_rate = max(FADING / (forecaster.count + FADING), 1 / (WEIGHT_PERIODS * length))
    is_settled = forecaster.count > 2 * length
    for index in range(count_profiles(header)):
        profile = forecaster.profiles[index]
        if not profile.share:
            continue
        if is_variance(index):
            factor = max(1 + profile.value, MIN_VARIANCE_FACTOR)
            _move_knots(header, index, factor * (squared_z - 1), weight)
            continue
        if index >= LONG_CYCLES and forecaster.profiles[CYCLE].share and not is_settled:
            continue  # it would learn the shortest cycle, and unlearn that slowly
        value = profile.value
        step = residual - (value if index == RECENT_CYCLE else (1 - profile.weight) * value)
        is_robust = is_settled and profile.error_scale > 1e-9 * abs(step)
        if is_robust and abs(step) > GROSS_RESIDUAL * profile.error_scale and may_be_burst(header):
            continue
        bound = MAX_RESIDUAL * profile.error_scale if is_robust else math.inf
        profile.error_scale += scale_rate * (min(abs(step), 4 * bound) - profile.error_scale)
        step = clip_magnitude(step, bound)
        profile.covariance += weight_rate * (value * (value + step) - profile.covariance)
        profile.variance += weight_rate * (value * value - profile.variance)
        _move_knots(header, index, step, weight)


@compiled
def update_weights(header: Struct) -> None:
    for index in range(count_profiles(header)):
        profile = header.forecaster.profiles[index]
        weight = min(profile.covariance / profile.variance, MAX_WEIGHT) if profile.variance else 0.0
        profile.weight = weight if weight >= MIN_WEIGHT and profile.share else 0.0


@compiled
def center_profiles(header: Struct) -> float:
    """Give each profile a mean of 0 over its visits. Return what the forecast has lost by it."""
    knots, total = regions.get_knots(header), 0.0
    for index in range(count_profiles(header)):
        profile = header.forecaster.profiles[index]
        if not profile.share or index == RECENT_CYCLE:
            continue
        values = knots[0, OFFSETS[index] : OFFSETS[index + 1]]
        visits = knots[1, OFFSETS[index] : OFFSETS[index + 1]]
        mean = dot_product(values, visits) / (sum_values(visits) + 1e-300)
        for i in range(len(values)):
            values[i] -= mean * (visits[i] > 0)
        total += profile.weight * mean
    return total


@compiled
def fill_gaps(header: Struct, gap: float) -> None:
    """Interpolate the knots that regular times, `gap` seconds apart, always skip."""
    knots = regions.get_knots(header)
    for index in range(TIME_VARIANCE, count_profiles(header)):
        profile, size, offset = header.forecaster.profiles[index], SIZES[index], OFFSETS[index]
        if not profile.share or gap * size < 1.5 * profile.period:
            continue
        values, visits, left = knots[0, offset:], knots[1, offset:], -1
        max_distance = 2 * gap * size / profile.period
        for right in range(2 * size):  # twice, to close the circle
            if visits[_wrap_index(right, size)] > MIN_VISITS:
                if 0 <= left > right - max_distance:
                    start = values[_wrap_index(left, size)]
                    slope = (values[_wrap_index(right, size)] - start) / (right - left)
                    for i in range(left + 1, right):
                        values[_wrap_index(i, size)] = start + slope * (i - left)
                if right >= size:
                    break
                left = right


@compiled
def _wrap_index(index: int, size: int) -> int:
    return index - size if index >= size else index


@compiled
def enable_cycles(header: Struct, gap: float, duty: float) -> float:
    """Use each cycle that times `gap` seconds apart can show, if a `duty` share of them is learned.

    Return the number of observations in the shortest such cycle, or 0 if there is none.
    """
    length, periods = 0.0, header.settings.periods
    for index in range(TIME_VARIANCE, count_profiles(header)):
        profile = header.forecaster.profiles[index]
        profile.period = periods[max(index - CYCLE_DETAIL, 0)]
        knot_gap = profile.period / SIZES[index]
        max_gap = profile.period / (SIZES[CYCLE] + 1 if index == CYCLE_DETAIL else 2)
        profile.share = min(gap / knot_gap / duty, 1.0) if 0 < gap <= max_gap else 0.0
        if profile.share and not length:
            length = profile.period / gap
    return length


@compiled
def cover_x_range(header: Struct, low: float, high: float) -> None:
    """Resample the profiles of x, if that is needed for them to reach from `low` to `high`."""
    forecaster, knots = header.forecaster, regions.get_knots(header)
    old_low, width = forecaster.low_x, forecaster.high_x - forecaster.low_x
    if width:
        low, high = min(low, old_low), max(high, forecaster.high_x)
    if not (high - low) * (1 - 0.5 / SIZES[CURVE]) > width or math.isinf(high - low):
        return
    forecaster.low_x, forecaster.high_x = low, high
    old, last = regions.get_scratch(header).errors, SIZES[CURVE] - 1
    for index in CURVE, X_VARIANCE:
        for row in range(2 if width else 0):
            values = knots[row, OFFSETS[index] : OFFSETS[index + 1]]
            ring.copy_column(old[: len(values)], values, 0)
            for i in range(len(values)):
                offset = (low + (high - low) * i / last - old_low) / width * last
                nearest = min(max(offset, 0.0), float(last))
                left = min(int(nearest), last - 1)
                value = old[left] + (nearest - left) * (old[left + 1] - old[left])
                values[i] = value / (1 + abs(offset - nearest)) ** (2 * row)  # few visits outside
