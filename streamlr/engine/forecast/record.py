"""Converts the forecaster's state to the fields of a Forecast, and of its Seasons."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from streamlr.core.records.settings import Curve
from streamlr.core.stats.curves import LOG_Y_CURVES
from streamlr.core.stats.fit import Fields, finite_or_none
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.forecast.layout import (
    CURVE,
    EXPERT_COUNT,
    HORIZON_COUNT,
    KNOT_COUNTS,
    TIME_VARIANCE,
    X_VARIANCE,
)
from streamlr.engine.kernel import queries

MAX_STATIONARY_CORRELATION = 0.9  # above it the level may wander, and the slope is less certain
_KNOT_RANGES = [slice(*ends) for ends in pairwise(accumulate(KNOT_COUNTS, initial=0))]
_PHASES = np.linspace(0, 1, max(KNOT_COUNTS), endpoint=False)


def build_forecast_fields(buffer: RegressionBuffer, curve: Curve) -> Fields:
    """Return the State's fields `forecast` and `seasonality` for an active forecaster."""
    state, table = buffer.header.forecaster, np.empty((HORIZON_COUNT, 3))
    count, amplitude, newest, next_time = queries.read_forecast.call(buffer.address, table)
    if not np.isfinite(table[:count]).all():  # the errors' squares have overflowed
        return {}
    anchor, current, steady = buffer.get_region("models")[0, EXPERT_COUNT:].reshape(3, -1)
    horizons = [
        {"height": height, "slopes": (steady + weight * (current - steady)).tolist(), "sd": sd}
        for height, weight, sd in table[:count].tolist()
    ]
    knots, profiles, cycles = buffer.get_region("knots")[0], [], dict[float, Any]()
    for index, profile in enumerate(state.profiles):
        period, share, weight = profile.period, profile.share, profile.weight
        is_variance = index in (X_VARIANCE, TIME_VARIANCE)
        if not share or not (weight or is_variance):
            continue
        values = knots[_KNOT_RANGES[index]] * (
            1 if is_variance else weight * (1 if index == CURVE else amplitude)
        )
        profiles.append(
            {"period": period or None, "values": values.tolist(), "is_variance": is_variance}
        )
        if period and not is_variance:
            offsets = np.arange(len(values) + 1) / len(values)
            cycles[period] = cycles.get(period, 0) + np.interp(
                _PHASES, offsets, np.r_[values, values[0]]
            )
    weight = table[count - 1, 1]  # an undecided one adds the doubt whether there is a trend
    slope_variance = state.slope_variance + weight * (1 - weight) * current[0] ** 2
    is_stationary = buffer.header.monitor.correlation < MAX_STATIONARY_CORRELATION
    has_trend = cycles and state.is_time_series and is_stationary
    forecast = {
        "slope_sd": finite_or_none(float(slope_variance) ** 0.5) if has_trend else None,
        "anchor": anchor.tolist(), "horizons": horizons, "profiles": profiles,
        "x_range": (state.low_x, state.high_x),
        "is_time_series": bool(state.is_time_series), "gap": state.gap,
        "newest": finite_or_none(newest), "next_time": finite_or_none(next_time),
    }  # fmt: skip
    scale = float(np.exp(horizons[0]["height"])) if curve in LOG_Y_CURVES else 1.0
    seasons = [
        {"period": p, "amplitude": float(np.ptp(v)) / 2 * scale} for p, v in sorted(cycles.items())
    ]
    return {"forecast": forecast, "seasonality": seasons}
