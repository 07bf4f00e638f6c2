"""Evaluates a published Forecast. x and t may be floats or arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamlr.core.records.forecast import Forecast, Profile
from streamlr.core.stats.jittable import jittable

MIN_VARIANCE_FACTOR = 0.05


@jittable
def get_horizon_index(lead: Any) -> Any:
    """Return the fractional horizon for a `lead`, in observations. Any up to 1 is horizon 0."""
    return np.log2(lead + abs(lead - 1)) / 2


def get_lead(forecast: Forecast, x: Sequence[Any], t: Any) -> Any:
    """Return how many observations ahead of the newest `x` and `t` are."""
    position = x[0] if forecast.is_time_series else t
    if position is None or forecast.newest is None or not forecast.gap:
        return 1.0
    return np.maximum((position - forecast.newest) / forecast.gap, 1.0)


def evaluate_forecast(forecast: Forecast, x: Sequence[Any], t: Any) -> Any:
    """Return y at the terms `x` and the time `t`."""
    index, horizons = get_horizon_index(get_lead(forecast, x, t)), forecast.horizons
    indexes = range(len(horizons))
    y = np.interp(index, indexes, [horizon.height for horizon in horizons])
    for j, (value, anchor) in enumerate(zip(x, forecast.anchor, strict=True)):
        y = y + np.interp(index, indexes, [horizon.slopes[j] for horizon in horizons]) * (
            value - anchor
        )
    return sum(_evaluate_profiles(forecast, x, t, is_variance=False), y)


def evaluate_variances(forecast: Forecast, x: Sequence[Any], t: Any) -> tuple[Any, Any]:
    """Return the variance of the error at the terms `x` and the time `t`, and that of the noise.

    Beyond the last horizon, the first keeps growing at its last rate.
    """
    index, horizons = get_horizon_index(get_lead(forecast, x, t)), forecast.horizons
    indexes = range(len(horizons))
    variances = np.maximum.accumulate([horizon.sd**2 for horizon in horizons])
    growth = min(variances[-1] / variances[-2:][0], 4.0) if variances[0] else 1.0
    variance = np.interp(index, indexes, variances) * growth ** np.maximum(index - indexes[-1], 0)
    factor = 1.0
    for value in _evaluate_profiles(forecast, x, t, is_variance=True):
        factor = factor * np.maximum(1 + value, MIN_VARIANCE_FACTOR)
    return variance * factor, variances[0] * factor


def _evaluate_profiles(
    forecast: Forecast, x: Sequence[Any], t: Any, is_variance: bool
) -> Iterator[Any]:
    time = x[0] if forecast.next_time is None else forecast.next_time if t is None else t
    for profile in forecast.profiles:
        if profile.is_variance == is_variance:
            yield _evaluate_profile(profile, time if profile.period else x[0], forecast.x_range)


def _evaluate_profile(profile: Profile, position: Any, x_range: tuple[float, float]) -> Any:
    """Return the value of `profile` at `position`, which is a time if it has a period."""
    count = len(profile.values)
    if not profile.period:
        return np.interp(position, np.linspace(*x_range, count), profile.values)
    cycles = position / profile.period
    offset = (cycles - np.floor(cycles)) * count  # several times faster than `% 1`
    return np.interp(offset, np.arange(count + 1), [*profile.values, profile.values[0]])
