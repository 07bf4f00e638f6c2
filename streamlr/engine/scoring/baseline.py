"""Watches whether the newest observations depart from a frozen line."""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import MEAN, N, SufficientStatistics
from streamlr.engine.drift import classification
from streamlr.engine.drift.residuals import compare_lines, get_sd_at, get_unit_variance
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ranges, regions
from streamlr.engine.layout import BASELINE_ALARM, BASELINE_FIT, CURRENT_FIT, NEW_SIDE

CHECK_INTERVAL = 8  # observations
MOVE_COUNT, R2_COUNT = 32, 128  # the newest observations that judge a move, and noise or R²
MIN_COUNT = 12
UNREPORTED = -1  # as `departed_at`: the next check raises the alarm


@compiled
def fit_newest(header: Struct, count: int) -> SufficientStatistics:
    """Return the solved fit of at most `count` of the newest observations since the baseline."""
    stats = regions.get_scratch_stats(header, NEW_SIDE)
    start = max(header.n - count, header.baseline.start, header.ring_start)
    ranges.summarize_range(stats, header, start, header.n, ranges.INLIERS_ONLY)
    solution.solve_slopes(stats)
    return stats


@compiled
def check_departure(header: Struct) -> None:
    """Raise an alarm if the newest observations have departed from the baseline, or returned.

    Returning takes a clear margin on the other side of each limit, so that chance does not flap.
    """
    state, line = header.baseline, regions.get_stats(header, BASELINE_FIT)
    new = fit_newest(header, MOVE_COUNT)
    if new[N] < MIN_COUNT + header.size.p:
        return
    move, side = compare_lines(new, line), -1.0 if state.departed_at > 0 else 1.0
    # A given line has no noise of its own, and few correlated points underestimate the stream's.
    typical = line if state.is_fitted else regions.get_stats(header, CURRENT_FIT)
    sd = get_sd_at(new, get_unit_variance(typical))
    limit = classification.get_limit(header, new[MEAN, header.size.p] - move.gap, sd)
    limit = (limit or 2 * sd / math.sqrt(new[N])) + solution.get_rounding_error(new)
    variance_share = min(classification.get_inflation(header) / new[N], 1.0)
    margin = 2 * max(move.noise, sd) * math.sqrt(variance_share)
    has_moved = move.size > (limit + margin if side > 0 else max(limit - 3 * margin, limit / 2))
    noise_limit = max(classification.MAJOR_NOISE_FACTOR * sd * (1 + side / 4), limit)
    if state.is_fitted and move.noise > noise_limit and not has_moved:
        has_moved = compare_lines(fit_newest(header, R2_COUNT), line).noise > noise_limit
    is_r2_low = header.settings.min_r2 >= 0 and _is_r2_low(header, side)
    state.departed_at = max(state.departed_at, 0)
    if (has_moved or is_r2_low) != (state.departed_at > 0):
        state.departed_at = 0 if state.departed_at else header.n
        state.is_r2_low = is_r2_low and not has_moved
        header.alarms |= BASELINE_ALARM


@compiled
def check_initial_departure(header: Struct) -> None:
    """Set the status for a new baseline, and leave any event to the next check."""
    check_departure(header)
    header.baseline.departed_at = UNREPORTED if header.baseline.departed_at else 0
    header.alarms = 0


@compiled
def _is_r2_low(header: Struct, side: float) -> bool:
    new = fit_newest(header, R2_COUNT)
    move = compare_lines(new, regions.get_stats(header, BASELINE_FIT))
    unexplained = (move.size**2 + move.noise**2) / solution.get_sd_y(new) ** 2
    margin = 2 / math.sqrt(new[N])  # about the standard error of its logarithm
    return bool(
        unexplained > (1 - header.settings.min_r2) * math.exp(margin if side > 0 else -margin)
    )
