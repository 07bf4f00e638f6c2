"""The compiled entry points that read regressions without modifying them."""

import math
from typing import Any

from numba import types

from streamlr.core.stats.crossing import MIN_SLOPE_IN_SE
from streamlr.core.stats.estimates import compute_estimates, use_textbook_intervals
from streamlr.core.stats.fit_statistics import FIT_STATISTICS, fill_fit_statistics
from streamlr.core.stats.segments import LEVEL_SHIFT, Ints
from streamlr.core.stats.structs import Struct, define_struct
from streamlr.core.stats.sufficient_statistics import (
    Floats,
    SufficientStatistics,
    clear_statistics,
    copy_statistics,
    merge_statistics,
    pool_statistics,
)
from streamlr.engine.drift import floor
from streamlr.engine.forecast import crossing, forecaster, levels
from streamlr.engine.jit.compiler import INTS, OUTPUT, compiled, entry_point, struct_array
from streamlr.engine.kernel import (
    gradient,
    held,
    history,
    late,
    ranges,
    regions,
    residuals,
    ring,
    window,
)
from streamlr.engine.layout import BLOCK_SIZE, CENTER, RECENT, SLOPE, TOTAL
from streamlr.engine.scoring import errors

OVERALL_FIT, RECENT_FIT, CURRENT_FIT = range(3)  # the fits that `read_state` fills
WARM_UP_COUNT = 64  # observations
DECAY_RANGE_FACTOR = 2  # a decayed fit's residuals are examined over this many effective counts

STATE = define_struct(
    fits=(FIT_STATISTICS, 3),
    recent="i8",  # with the next, an index into `fits`. Identical fits share an index.
    current="i8",
    status="i8", live_r2="f8", floor_r2="f8", diverged="?", sgd_intercept="f8",
    errors=define_struct(n="i8", mae="f8", rmse="f8", bias="f8", r2="f8", coverage="f8"),
)  # fmt: skip
MAIN_STATISTICS = define_struct(
    n="i8", intercept="f8", r2="f8", status="i8", newest_at="f8", min_x="f8",
    learned="i8", rejected="i8", weightless="i8", forgotten="i8", late="i8", peak_at="f8",
)  # fmt: skip
_view_state, _view_fit = map(regions.define_struct_view, (STATE, FIT_STATISTICS))


@entry_point(types.int64, types.int64)
def read_state(address: int, state_address: int) -> None:
    """Fill the STATE at `state_address` for the regression at `address`."""
    header, out = regions.view_regression(address), _view_state(state_address)
    stats, settings, fits = regions.get_scratch_stats(header, RECENT), header.settings, out.fits
    is_weighted = settings.timed > 0 or settings.decaying > 0

    if is_weighted or header.n + header.held.total > settings.span:
        ranges.summarize_range(stats, header, 0, header.n, ranges.ALL)
        late.add_to_overall(stats, header)
        _fill_fit(fits[OVERALL_FIT], stats, header, ranges.ALL, False, header.n)
        out.recent = RECENT_FIT
    else:
        out.recent = OVERALL_FIT
    window.summarize_recent(stats, header)
    live = regions.get_scratch_stats(header, TOTAL)
    copy_statistics(live, stats)
    ranges.solve_line(live, header)
    if out.recent == OVERALL_FIT:
        late.add_to_overall(stats, header)
    late.add_to_recent(stats, header)
    out.live_r2 = history.get_live_r2(live, header.n)
    _fill_fit(fits[out.recent], stats, header, ranges.ALL, is_weighted, header.n)

    if ranges.is_homogeneous(header, 0) and not header.held.total:
        out.current = out.recent if settings.windowed else OVERALL_FIT
    else:
        out.current, window_start = CURRENT_FIT, late.summarize_current(stats, header)
        is_weighted &= settings.windowed > 0
        _fill_fit(fits[CURRENT_FIT], stats, header, ranges.POOLED, is_weighted, window_start)

    if settings.learning_rate:
        ranges.summarize_range(stats, header, 0, header.n, ranges.INLIERS_ONLY)
        ranges.solve_line(stats, header)
    out.diverged = gradient.has_diverged(header, stats)
    out.sgd_intercept = header.gradient.level * settings.intercept
    slopes, centers = regions.get_vector(header, SLOPE), regions.get_vector(header, CENTER)
    for j in range(header.size.p):
        out.sgd_intercept -= slopes[j] * centers[j]
    out.status = _get_status(header)
    out.floor_r2 = floor.get_floor(header)
    errors.summarize_errors(out.errors, header)


@compiled
def _get_status(header: Struct) -> int:
    """Return an index into the values of Status."""
    if header.baseline.departed_at or (
        header.n < header.drifted_until and not header.baseline.is_set
    ):
        return 2
    return int(header.n >= WARM_UP_COUNT)


@compiled
def _fill_fit(
    out: Struct,
    stats: SufficientStatistics,
    header: Struct,
    mask: int,
    is_weighted: bool,
    window_start: int,
) -> None:
    """Fit `stats`, and widen the intervals for its residuals and changes since `window_start`."""
    estimates = regions.get_scratch(header).estimates
    compute_estimates(estimates, stats, header.settings.intercept)
    estimates.since = min(estimates.since, header.clock.now)
    estimates.until = min(estimates.until, header.clock.now)
    start, stop = estimates.first - 1, estimates.last
    if estimates.n and estimates.steps:
        estimates.level_first = ranges.find_last_flag(header, start, stop, LEVEL_SHIFT) + 1
    if is_weighted and header.settings.decaying:
        start = max(start, stop - int(DECAY_RANGE_FACTOR * estimates.n))
    is_weighted |= header.held.total > 0  # the residuals are those of the sequence alone
    if estimates.r2 >= 0 and stop and not header.settings.textbook:
        start = ranges.snap_back(header, start)
        residuals.widen_for_residuals(estimates, stats, header, start, mask, is_weighted)
        residuals.widen_for_changes(
            estimates, stats, header, max(window_start, header.sequence_start)
        )
    if not estimates.evidence:
        use_textbook_intervals(estimates)
    fill_fit_statistics(out, estimates, header.settings.intercept)
    if not stop:  # it has only held observations, which have no numbers
        out.details.first = 0


@entry_point(INTS, types.float64, struct_array(MAIN_STATISTICS), OUTPUT, OUTPUT)
def read_main_statistics(
    addresses: Ints, threshold: float, results: Any, slopes: Floats, slope_ses: Floats
) -> None:
    """Fill in the main statistics of the `current` fit of each regression in `addresses`.

    `peak_at` is when its cycles reach `threshold`, which is in the line's units, or NaN.
    """
    for i in range(len(addresses)):
        header, out = regions.view_regression(addresses[i]), results[i]
        stats = regions.get_scratch_stats(header, RECENT)
        estimates = regions.get_scratch(header).estimates
        late.summarize_current(stats, header)
        compute_estimates(estimates, stats, header.settings.intercept)
        out.n = round(estimates.n)
        out.intercept = estimates.intercept
        out.r2 = estimates.r2
        out.status = _get_status(header)
        out.newest_at = header.clock.now if header.clock.now > -math.inf else math.nan
        out.min_x = estimates.terms[0].min_x if estimates.n else math.nan
        out.learned = header.n + header.held.total - header.forgotten
        out.forgotten, out.late = header.forgotten, header.late
        out.rejected, out.weightless = header.rejected, header.weightless
        for j in range(header.size.p):
            slopes[i, j], slope_ses[i, j] = estimates.terms[j].slope, estimates.terms[j].slope_se
        x = estimates.terms[0]
        start_y = estimates.center_y + x.slope * (x.min_x - x.mean_x)
        has_trend = abs(x.slope) > MIN_SLOPE_IN_SE * x.slope_se
        out.peak_at = crossing.find_peak_time(header, threshold, start_y, has_trend)


@entry_point(INTS, OUTPUT, OUTPUT)
def pool_current(
    addresses: Ints, within: SufficientStatistics, combined: SufficientStatistics
) -> None:
    """Add each `current` fit to `within`, at its own level, and to `combined`, at a common one."""
    for address in addresses:
        header = regions.view_regression(address)
        stats = regions.get_scratch_stats(header, RECENT)
        late.summarize_current(stats, header)
        if header.settings.intercept:
            pool_statistics(within, stats)
        else:
            merge_statistics(within, stats)
        merge_statistics(combined, stats)


@entry_point(types.int64, INTS, INTS, INTS, OUTPUT, types.int64)
def fit_ranges(
    address: int,
    starts: Ints,
    stops: Ints,
    held_parts: Ints,
    total: SufficientStatistics,
    fit_address: int,
) -> None:
    """Fit the union of the position ranges from `starts` to `stops`, and of `held_parts`."""
    header = regions.view_regression(address)
    stats = regions.get_scratch_stats(header, TOTAL)
    clear_statistics(total)
    for i in range(len(starts)):
        ranges.summarize_range(stats, header, starts[i], stops[i], ranges.ALL)
        merge_statistics(total, stats)
    for index in held_parts:
        merge_statistics(total, held.get_part(header, index))
    solved = regions.get_scratch_stats(header, RECENT)
    copy_statistics(solved, total)
    ranges.solve_line(total, header)
    _fill_fit(_view_fit(fit_address), solved, header, ranges.ALL, len(starts) > 1, header.n)


@entry_point(types.int64, OUTPUT, types.int64)
def compute_fit(address: int, stats: SufficientStatistics, fit_address: int) -> None:
    """Fit `stats`, of the regression at `address`, with textbook intervals."""
    header = regions.view_regression(address)
    solved, estimates = (
        regions.get_scratch_stats(header, RECENT),
        regions.get_scratch(header).estimates,
    )
    copy_statistics(solved, stats)
    compute_estimates(estimates, solved, header.settings.intercept)
    fill_fit_statistics(_view_fit(fit_address), estimates, header.settings.intercept)


@entry_point(types.int64, OUTPUT)
def read_forecast(address: int, table: Floats) -> tuple[int, float, float, float]:
    """Fill a row of `table` for each scored horizon: its height, slope weight and sd.

    Return their count, the cycles' amplitude, and the Forecast's `newest` and `next_time`.
    """
    header = regions.view_regression(address)
    state, count = header.forecaster, levels.count_horizons(header)
    for j in range(count):
        table[j, 0], table[j, 1] = levels.combine_experts(header, j)
        table[j, 2] = math.sqrt(state.horizons[j].variance)
    newest = ring.get_block(header, header.n - 1)[0, (header.n - 1) % BLOCK_SIZE]
    next_time = forecaster.get_next_time(header) if state.time_column > 0 else math.nan
    return (
        count,
        forecaster.get_amplitude(state),
        newest if state.is_time_series else header.clock.now,
        next_time,
    )


ENTRY_POINTS = (
    read_forecast,
    read_state,
    read_main_statistics,
    pool_current,
    fit_ranges,
    compute_fit,
)
