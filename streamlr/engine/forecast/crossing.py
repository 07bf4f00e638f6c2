"""When the cycles of a time series first reach a threshold, for the table of keys.

`core.stats.inference` answers the same from a State, which is too slow to build for every key.
"""

import math

import numpy as np

from streamlr.core.stats.structs import Struct
from streamlr.engine.forecast import forecaster, levels, profiles
from streamlr.engine.forecast.layout import HORIZON_COUNT, RECENT_CYCLE
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE

MAX_SAMPLES = 1008  # of the longest cycle: every 10 minutes of a week


@compiled
def find_peak_time(header: Struct, threshold: float, start_y: float, has_trend: bool) -> float:
    """Return when the forecast first reaches `threshold`, or NaN without cycles or if never.

    The series has come from `start_y`. Unless it `has_trend`, only the next cycle counts.
    """
    state, period = header.forecaster, _get_longest_period(header)
    if math.isnan(threshold) or not (state.is_active and state.time_column == 0 and period):
        return math.nan
    x, model = regions.get_scratch(header).decays[:1], regions.get_models(header)[0]
    x[0] = newest = float(ring.get_block(header, header.n - 1)[0, (header.n - 1) % BLOCK_SIZE])
    now = forecaster.predict_point(header, x)
    if min(start_y, now) <= threshold <= max(start_y, now):
        return newest

    height, weight = levels.combine_experts(header, HORIZON_COUNT - 1)
    slope = weight * levels.get_slopes(model, 1, 0)[0]
    side, amplitude = math.copysign(1.0, threshold - now), forecaster.get_amplitude(state)
    count, earliest = int(min(period / state.gap, MAX_SAMPLES)), math.inf
    for i in range(1, count + 1):
        time = newest + period * i / count
        _, cycles, recent, _ = profiles.locate_point(header, time, time)
        trend = height + slope * (time - levels.get_anchor(model, 1)[0])
        shortfall = side * (threshold - trend - (cycles + recent) * amplitude)
        if shortfall <= 0:
            return time
        if has_trend and side * slope > 0:  # this phase gets there after whole cycles
            earliest = min(earliest, time + period * np.ceil(shortfall / abs(slope * period)))
    return earliest if earliest < math.inf else math.nan


@compiled
def _get_longest_period(header: Struct) -> float:
    period = 0.0
    for index in range(RECENT_CYCLE, profiles.count_profiles(header)):
        profile = header.forecaster.profiles[index]
        period = max(period, profile.period * (profile.weight > 0))
    return period
