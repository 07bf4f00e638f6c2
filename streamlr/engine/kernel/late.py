"""Adds the held observations to the fits that their times belong to."""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    FIRST,
    SINCE,
    STEPS,
    UNTIL,
    WEIGHT,
    N,
    SufficientStatistics,
    clear_statistics,
    copy_statistics,
    merge_statistics,
    pool_statistics,
    scale_statistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import held, ranges, regions, window
from streamlr.engine.layout import HELD_LINE, TOTAL

MAX_RESIDUAL_SD = 8.0  # a part that is further from its line is left out of `current`


@compiled
def add_to_overall(stats: SufficientStatistics, header: Struct) -> None:
    """Merge every held observation into `stats`."""
    for index in range(held.count_parts(header)):
        merge_statistics(stats, held.get_part(header, index))


@compiled
def add_to_recent(stats: SufficientStatistics, header: Struct) -> None:
    """Merge the held observations that lie in a time window into its `stats`."""
    for index in range(held.count_parts(header) if header.settings.timed else 0):
        merge_statistics(stats, _apply_window(header, held.get_part(header, index)))


@compiled
def _apply_window(header: Struct, part: SufficientStatistics) -> SufficientStatistics:
    midpoint = window.get_midpoint(header, part)
    scale_statistics(part, window.get_window_weight(header, midpoint, header.clock.now))
    return part


@compiled
def summarize_current(stats: SufficientStatistics, header: Struct) -> int:
    """Do as `window.summarize_current`, with each held observation at the level of its time."""
    window_start, settings = window.summarize_current(stats, header), header.settings
    is_timed = settings.windowed > 0 and settings.timed > 0
    has_full_window = settings.windowed and (settings.decaying or header.n >= settings.span)
    if not (header.held.total and stats[N]) or (has_full_window and not is_timed):
        return window_start
    level = regions.get_scratch_stats(header, TOTAL)
    has_one_level, start = not stats[STEPS], ranges.snap_back(header, int(stats[FIRST]) - 1)
    starts_at_window = is_timed and ranges.find_current_start(header, 0, header.n) < max(start, 1)
    copy_statistics(level, stats)
    clear_statistics(stats)
    while start < header.n:
        stop = header.n if has_one_level else ranges.find_level_end(header, start)
        if not has_one_level and is_timed:
            window.summarize_weighted(level, header, start, stop, ranges.INLIERS_ONLY)
        elif not has_one_level:
            ranges.summarize_range(level, header, start, stop, ranges.INLIERS_ONLY)
        _add_to_level(level, header, -math.inf if starts_at_window else level[SINCE], is_timed)
        pool_statistics(stats, level)
        start, starts_at_window = stop, False
    return window_start


@compiled
def _add_to_level(
    level: SufficientStatistics, header: Struct, since: float, is_timed: bool
) -> None:
    """Merge into `level` the parts from the time `since` to its end that are no outliers."""
    if not level[WEIGHT]:
        return
    line = regions.get_scratch_stats(header, HELD_LINE)
    copy_statistics(line, level)
    ranges.solve_line(line, header)
    variance = solution.get_mse(line) + solution.get_explained_variance(line) / line[N] ** 2
    for index in range(held.count_parts(header)):
        part = held.get_part(header, index)
        squares = solution.get_mean_residual(part, line) ** 2 + solution.get_mse(part)
        is_inlier = squares <= MAX_RESIDUAL_SD**2 * variance
        if is_inlier and since <= part[SINCE] / 2 + part[UNTIL] / 2 <= line[UNTIL]:
            merge_statistics(level, _apply_window(header, part) if is_timed else part)
