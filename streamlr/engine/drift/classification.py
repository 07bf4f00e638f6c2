"""Decides what changed, and whether that is major: whether the old line no longer serves.

A change is measured from two lines. TYPICAL_FIT covers the last thousand observations across minor
changes, so its residuals are the stream's typical noise and wander. REPORTED_FIT is that line as it
was before any minor change, so that small moves add up.
"""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import MEAN, N, SufficientStatistics, copy_statistics
from streamlr.engine.drift import residuals
from streamlr.engine.drift.layout import LEVEL, MAX_SCAN, NOISE, SLOPE
from streamlr.engine.drift.residuals import Move, compare_lines, get_sd_at, get_unit_variance
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE, REPORTED_FIT, TYPICAL_FIT

MINOR, UNDECIDED, MAJOR = range(3)
MAJOR_SD = (
    1.8  # typical standard deviations by which the line may move: less pages people for wander
)
SEASONAL_MAJOR_SD = 1.25  # the same around cycles, whose residuals hold the profiles' own errors
# A profile's error as a fraction of the cycles' standard deviation: at first, and at least.
FIRST_PROFILE_ERROR, MIN_PROFILE_ERROR = 3.0, 0.12
YOUNG_CYCLES = 10  # until then the profiles move, and small changes do not add up
MAJOR_SLOPE_FRACTION = 0.4  # of itself, by which a clear slope may change
MAJOR_NOISE_FACTOR = 3.0
CERTAIN_SE = 5.0  # standard errors that make a move a change, with no other evidence


@compiled
def choose_cause(header: Struct, likeliest: int, move: Move, count: float) -> int:
    """Return the scan's `likeliest` cause, unless the `move` of `count` points plainly differs."""
    is_noisier = move.noise > MAJOR_NOISE_FACTOR * header.monitor.scale
    if is_noisier and move.size * math.sqrt(count) < (CERTAIN_SE - 1) * move.noise:
        return NOISE
    if likeliest == NOISE and abs(move.gap) <= 1.5 * math.hypot(move.noise, move.turn):
        return NOISE
    is_step = 5 * move.turn <= abs(move.gap) and ring.find_time_feature(header) < 0
    return SLOPE if likeliest == SLOPE and not is_step else LEVEL


@compiled
def has_tolerance(header: Struct) -> bool:
    return not math.isnan(header.settings.tolerance)


@compiled
def is_seasonal(header: Struct) -> bool:
    """Return whether the monitor sees y with its cycles subtracted."""
    return bool(header.monitor.is_adjusted and header.forecaster.has_cycles)


@compiled
def get_limit(header: Struct, height: float, sd: float) -> float:
    """Return how far a line may move where it has this `height` and noise `sd`."""
    if not has_tolerance(header):
        return (SEASONAL_MAJOR_SD if is_seasonal(header) else MAJOR_SD) * sd
    return float(
        header.settings.tolerance * (abs(height) if header.settings.tolerance_is_fraction else 1)
    )


@compiled
def get_inflation(header: Struct) -> float:
    """Return the factor by which correlation inflates the variance of a mean."""
    phi = max(header.monitor.correlation, 0.0)
    return float((1 + phi) / (1 - phi))


@compiled
def get_typical_sd(header: Struct, new: SufficientStatistics) -> float:
    sd = get_sd_at(new, header.monitor.typical_variance) + solution.get_rounding_error(new)
    return max(sd, get_profile_error(header))


@compiled
def get_profile_error(header: Struct) -> float:
    """Return how far the profiles may be from the true cycles, however little noise there is."""
    if not is_seasonal(header):
        return 0.0
    cycle_count = header.forecaster.count / header.forecaster.period_length
    fraction = max(FIRST_PROFILE_ERROR / (1 + cycle_count), MIN_PROFILE_ERROR)
    return float(fraction * math.sqrt(header.forecaster.profile_variance))


@compiled
def _get_line_se(
    header: Struct, new: SufficientStatistics, line: SufficientStatistics, move: Move
) -> float:
    """Return the standard error of `line` at `new`. Wander counts only beyond the x it has seen."""
    beyond = max(move.leverage - header.size.p, 0.0)
    fraction = (1 + move.leverage + (get_inflation(header) - 1) * beyond) / line[N]
    return get_typical_sd(header, new) * math.sqrt(fraction)


@compiled
def rate_move(header: Struct, new: SufficientStatistics, index: int) -> int:
    """Return the severity of the move to the line of `new`, from TYPICAL_FIT or REPORTED_FIT."""
    line, wander = regions.get_stats(header, index), math.sqrt(get_inflation(header))
    move, sd = compare_lines(new, line), get_typical_sd(header, new)
    limit = get_limit(header, new[MEAN, header.size.p] - move.gap, sd)
    excess = move.size - 2 * _get_line_se(header, new, line, move) - limit
    se = max(move.noise, sd) / math.sqrt(new[N])
    # The learned limit allows for wander. The user's does not, so there the margin must.
    if header.settings.tolerance == 0 or excess > se * (
        2 * wander if has_tolerance(header) else 1.5
    ):
        return MAJOR
    signal = solution.get_explained_variance(line)
    allowed_turn = MAJOR_SLOPE_FRACTION * math.sqrt(signal * move.spread / header.size.p)
    if (
        not has_tolerance(header)
        and signal > sd * sd
        and move.turn - allowed_turn > 2 * wander * se
    ):
        return MAJOR
    return UNDECIDED if excess > -2 * se else MINOR


@compiled
def is_major_noise(header: Struct, new: SufficientStatistics, old: SufficientStatistics) -> bool:
    sd, noise = get_typical_sd(header, new), get_sd_at(new, get_unit_variance(new))
    noise = max(noise, get_profile_error(header))
    before, se = get_sd_at(new, get_unit_variance(old)), noise / math.sqrt(new[N])
    if has_tolerance(header):
        return abs(noise - before) - se > get_limit(header, new[MEAN, header.size.p], sd)
    return noise - se > MAJOR_NOISE_FACTOR * sd or MAJOR_NOISE_FACTOR * (noise + se) < min(
        before, sd
    )


@compiled
def is_gross(header: Struct, new: SufficientStatistics) -> bool:
    """Return whether the move to `new` from either line is major, and too large for chance."""
    fraction = min((get_inflation(header) + 3 * header.size.p) / new[N], 1.0)
    for index in TYPICAL_FIT, REPORTED_FIT:
        line = regions.get_stats(header, index)
        move = compare_lines(new, line)
        se = max(get_typical_sd(header, new), move.noise) * math.sqrt(fraction)
        se = math.hypot(se, _get_line_se(header, new, line, move))
        if move.size > CERTAIN_SE * se and rate_move(header, new, index) == MAJOR:
            return True
    return False


@compiled
def update_typical_if_due(header: Struct) -> None:
    """Update TYPICAL_FIT now and then. It lags, so that it holds little of a change to come."""
    monitor, age = header.monitor, header.n - header.monitor.typical_start
    if header.n >= monitor.next_typical_update and header.n > monitor.burst_until:
        update_typical(header, header.n - min(age // 4, BLOCK_SIZE))
        monitor.next_typical_update = header.n + min(age // 2, MAX_SCAN // 2 * header.size.p)


@compiled
def update_typical(header: Struct, stop: int) -> None:
    """Fit TYPICAL_FIT to the observations before `stop`, if there are enough."""
    monitor, line = header.monitor, regions.get_stats(header, TYPICAL_FIT)
    start, is_known = ring.get_oldest(header, monitor.typical_start), monitor.typical_variance >= 0
    if stop - start < (4 * header.size.p + 28 if is_known else 4):
        return
    residuals.fit_range(line, header, start, stop, math.inf)
    # A short range has not shown its wander yet, so what was typical before still counts.
    variance, fraction = (
        get_unit_variance(line),
        min((stop - monitor.typical_start) / MAX_SCAN, 1.0),
    )
    earlier = monitor.earlier_variance if monitor.earlier_variance >= 0 else variance
    monitor.typical_variance = earlier + fraction * (variance - earlier)
    reported = regions.get_stats(header, REPORTED_FIT)
    forecaster = header.forecaster
    is_learning = is_seasonal(header) and forecaster.count < YOUNG_CYCLES * forecaster.period_length
    if not (is_known and monitor.minor_count) or 4 * reported[N] < line[N] or is_learning:
        copy_statistics(reported, line)


@compiled
def reset_typical(header: Struct, start: int, line: SufficientStatistics) -> None:
    """Measure later changes from `line`, which holds from the position `start` on."""
    monitor = header.monitor
    monitor.typical_start, monitor.next_typical_update, monitor.minor_count = start, header.n, 0
    monitor.earlier_variance = monitor.typical_variance
    for index in TYPICAL_FIT, REPORTED_FIT:
        copy_statistics(regions.get_stats(header, index), line)
