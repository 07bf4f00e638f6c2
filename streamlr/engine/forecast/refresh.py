"""The forecaster's periodic work: it decides whether it is in use, and adapts to the stream.

The forecast is *active* while its squared errors are clearly smaller than those of `current`, by a
test in the manner of Diebold and Mariano ("Comparing predictive accuracy", 1995). While it is not,
a long stream's forecaster sleeps, and only samples the stream in case that has changed.
"""

import math

from streamlr.core.records.validity import is_unix_seconds
from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    MAX,
    MEAN,
    MIN,
    SLOPES,
    N,
    SufficientStatistics,
)
from streamlr.engine.forecast import levels, profiles
from streamlr.engine.forecast.forecaster import read_x
from streamlr.engine.forecast.layout import (
    CURVE,
    EXPERT_COUNT,
    HORIZON_COUNT,
    RATE_COUNT,
    X_VARIANCE,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE, CURRENT_FIT, LIVE_FIT, REFERENCE_FIT, T

ACTIVE_Z, PROMISING_Z = 4.0, 1.5  # of the gain over `current`: to be used, and to stay awake
MIN_EXPLAINED = 0.4  # times the residual variance, for the monitor to use the profiles
REFRESH_INTERVAL = 32  # observations
AWAKE_COUNT, MAX_AWAKE_COUNT = 1024, 32_768  # at first, and at most for the sake of three cycles
# A sleeping forecaster learns one block in so many observations: at first, and in a long stream.
MIN_SLEEP_CYCLE, MAX_SLEEP_CYCLE = 128 * BLOCK_SIZE, 512 * BLOCK_SIZE
DEFAULT_PERIOD_LENGTH = 100.0  # observations, for the memories of a model without cycles
TREND_ADVANTAGE = 1.5  # in far errors, for the profiles to be learned around the trend
MIN_REFERENCE_FRACTION = 0.2  # of the observations of `current`, for the monitor's slope to be used
MIN_TREND_CYCLES = 3.0  # that a slope must rest on, for the profiles to be learned around it
TREND_T, MAX_TREND_RATIO = 5.0, 20.0  # the t at which a trend's odds double; a cap on (t/that)²


@compiled
def get_next_refresh(header: Struct) -> int:
    """Return the count at which `refresh_state` is next due, unless a block ends first."""
    interval = (
        min(max(header.n // 16 * 4, 4), REFRESH_INTERVAL) if header.n < 128 else REFRESH_INTERVAL
    )
    interval = interval if header.forecaster.is_awake else BLOCK_SIZE
    return int(header.n + interval - header.n % interval)


@compiled
def refresh_state(header: Struct) -> None:
    """Decide whether to be active and awake, and adapt to the stream's times and slopes."""
    forecaster, n = header.forecaster, header.n
    z = forecaster.gain / math.sqrt(forecaster.gain_squares + 1)
    explained = forecaster.profile_variance / (forecaster.residual_variance + levels.TINY)
    # `current` can follow a cycle of steps nearly as well, but only one observation ahead.
    change = header.monitor.change
    is_cyclic = forecaster.has_cycles and not change.is_major
    is_cyclic &= n - forecaster.period_length < change.detected_at > 2 * forecaster.period_length
    is_better = z > (PROMISING_Z if forecaster.is_active else ACTIVE_Z) or (
        is_cyclic and explained > 1
    )
    forecaster.is_active = is_better and header.settings.intercept > 0 and not _is_exact(header)
    forecaster.is_adjusting = forecaster.is_active and explained > MIN_EXPLAINED / (
        1 + 3 * forecaster.is_adjusting
    )
    is_always_awake = forecaster.is_active or z > PROMISING_Z or n < forecaster.awake_until
    sleep_cycle = MIN_SLEEP_CYCLE if n < 4 * MAX_SLEEP_CYCLE else MAX_SLEEP_CYCLE
    forecaster.is_awake = is_always_awake or n % sleep_cycle < BLOCK_SIZE
    if not forecaster.is_awake or not n:
        return
    offset, model = profiles.center_profiles(header), regions.get_models(header)[0]
    for k in range(EXPERT_COUNT):
        model[k] += offset
    _find_axes(header, 1.0 if is_always_awake else BLOCK_SIZE / sleep_cycle)
    _update_slopes(header)
    levels.move_anchor(header, read_x(header, n - 1))


@compiled
def _is_exact(header: Struct) -> bool:
    """Return whether the errors of `current` are only rounding."""
    rounding = 1e-12 * regions.get_stats(header, CURRENT_FIT)[MEAN, header.size.p]
    return bool(header.forecaster.current_variance <= rounding**2)


@compiled
def _find_axes(header: Struct, duty: float) -> None:
    """Find what horizons and cycles are measured in, and enable the profiles that suit that."""
    forecaster, p, n = header.forecaster, header.size.p, header.n
    forecaster.is_time_series = p == 1 and (
        header.x_is_time > 0 or ring.find_time_feature(header) == 0
    )
    has_times = forecaster.has_own_times or header.settings.has_given_periods
    forecaster.time_column = (
        p + T if has_times and ring.get_time(header, n - 1) > ring.NO_TIME else -1
    )
    if forecaster.is_time_series and (
        header.x_is_time or is_unix_seconds(read_x(header, n - 1)[0])
    ):
        forecaster.time_column = 0
    axis = 0 if forecaster.is_time_series else forecaster.time_column
    forecaster.gap = (ring.measure_gap(header, axis) or forecaster.gap) if axis >= 0 else 0.0
    gap = ring.measure_gap(header, forecaster.time_column) if forecaster.time_column >= 0 else 0.0
    if gap and not forecaster.needs_profiles:
        forecaster.needs_profiles = 1  # the buffer makes room before the next observation
    elif gap or forecaster.time_column < 0:
        had_cycles = forecaster.has_cycles
        length = profiles.enable_cycles(header, gap, duty)
        forecaster.has_cycles, forecaster.period_length = (
            length > 0,
            length or DEFAULT_PERIOD_LENGTH,
        )
        profiles.fill_gaps(header, gap)
        if length and not had_cycles:
            stay_awake(header, n)
    line = regions.get_stats(header, CURRENT_FIT)
    has_curve = p == 1 and not forecaster.is_time_series and forecaster.count >= levels.MIN_COUNT
    if has_curve:
        profiles.cover_x_range(header, line[MIN, 0], line[MAX, 0])
    for index in CURVE, X_VARIANCE:
        forecaster.profiles[index].share = has_curve and forecaster.high_x > forecaster.low_x


@compiled
def stay_awake(header: Struct, position: int) -> None:
    """Stay awake for three cycles from `position`, if the stream can have any."""
    forecaster = header.forecaster
    if forecaster.has_cycles:
        count = int(min(3 * forecaster.period_length, MAX_AWAKE_COUNT))
        forecaster.awake_until = max(forecaster.awake_until, position + count)


@compiled
def _update_slopes(header: Struct) -> None:
    """Give the two halves of the experts their slopes, and choose the profiles' base level."""
    forecaster, slopes = header.forecaster, regions.get_scratch(header).vector
    line, reference = (
        regions.get_stats(header, CURRENT_FIT),
        regions.get_stats(header, REFERENCE_FIT),
    )
    is_adjusted = header.monitor.is_adjusted and header.monitor.is_armed
    if is_adjusted and reference[N] > MIN_REFERENCE_FRACTION * line[N]:
        line = reference  # the same line, without the tilt that part of a cycle gives it
    support, min_support = max(line[N], 1.0), 0.0
    if forecaster.is_time_series and forecaster.gap:
        support = 1 + math.sqrt(12 * solution.get_covariance(line, 0, 0)) / forecaster.gap
        min_support = MIN_TREND_CYCLES * forecaster.period_length
    for j in range(header.size.p):
        slopes[j] = regions.get_stats(header, LIVE_FIT)[SLOPES, j] * (not forecaster.is_time_series)
    levels.set_slopes(header, 1, slopes)
    # Within a few cycles a trend cannot be told from them, so the last known one is kept.
    is_known = support >= min_support or not (header.monitor.is_adjusted and forecaster.has_cycles)
    is_known = is_known or levels.is_climbing(header)
    if is_known or forecaster.slope_support < min_support:
        for j in range(header.size.p):
            slopes[j] = line[SLOPES, j] * is_known
        levels.set_slopes(header, 0, slopes)
        forecaster.slope_support = support
        _weigh_trend(header, line, is_known)
    losses = forecaster.horizons[levels.count_horizons(header) - 1].losses
    index = levels.BASE_RATE_INDEX
    has_trend = forecaster.is_time_series and forecaster.slope_support >= min_support
    has_trend &= losses[index] * TREND_ADVANTAGE < losses[index + RATE_COUNT]
    has_trend |= levels.is_climbing(header)  # or the profiles would learn a part of the trend
    forecaster.base_expert = index if has_trend else index + RATE_COUNT


@compiled
def _weigh_trend(header: Struct, line: SufficientStatistics, is_known: bool) -> None:
    """Set the variance of the slope of `line`, allowing for correlation, and the odds for it."""
    forecaster, phi = header.forecaster, max(header.monitor.correlation, 0.0)
    forecaster.trend_odds = forecaster.slope_variance = 0.0
    if forecaster.is_time_series and solution.has_slope(line, 0):
        variance = solution.get_mse(line) * (1 + phi) / (1 - phi) / line[N]
        forecaster.slope_variance = variance / solution.get_covariance(line, 0, 0)
        squared_t = line[SLOPES, 0] ** 2 / (forecaster.slope_variance + levels.TINY)
        forecaster.trend_odds = is_known * min(squared_t / TREND_T**2, MAX_TREND_RATIO) ** 3


@compiled
def follow_change(header: Struct, new: SufficientStatistics) -> None:
    """Restart the experts that follow `current`, from the statistics `new` since its change."""
    p = header.size.p
    _update_slopes(header)
    levels.restart_levels(header, RATE_COUNT, new[MEAN, :p], new[MEAN, p], new[N])
    header.forecaster.count_since_change = int(new[N])


@compiled
def follow_return(header: Struct, new: SufficientStatistics) -> None:
    """Restart all experts from the statistics `new` since a burst, which has misled them."""
    follow_change(header, new)
    p = header.size.p
    levels.restart_levels(header, EXPERT_COUNT, new[MEAN, :p], new[MEAN, p], 0.0)


@compiled
def restart_forecaster(header: Struct) -> None:
    """Forget the levels and their errors, but not the profiles."""
    forecaster = header.forecaster
    forecaster.count = forecaster.count_since_change = 0
    forecaster.is_active = forecaster.is_adjusting = 0
    forecaster.gain = forecaster.gain_squares = forecaster.current_variance = 0.0
    forecaster.amplitude_covariance, forecaster.time_column = 0.0, -1
    forecaster.is_awake, forecaster.awake_until = 1, header.n + AWAKE_COUNT
    forecaster.period_length = forecaster.period_length or DEFAULT_PERIOD_LENGTH
    for j in range(HORIZON_COUNT):
        forecaster.horizons[j].count = 0.0
