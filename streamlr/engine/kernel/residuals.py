"""Collects the residuals of a range, for the diagnostics in `core.stats.intervals`."""

import math

from streamlr.core.stats import intervals, solution
from streamlr.core.stats.estimates import Estimates, compute_estimates
from streamlr.core.stats.intervals import (
    CELL_COUNT,
    CORRELATED,
    HETEROSCEDASTIC,
    VARIANCE_SHIFT,
    Cells,
)
from streamlr.core.stats.jittable import clip_magnitude, dot_product
from streamlr.core.stats.segments import INNER_CHANGE, LEVEL_SHIFT, LINE_CHANGES, NOISE_CHANGE
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    FACTOR,
    LOW,
    MEAN,
    SLOPES,
    WEIGHT,
    N,
    SufficientStatistics,
    copy_statistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ranges, regions, ring
from streamlr.engine.layout import BLOCK_SIZE, LEVEL, MIN_RING_SIZE

MSE_TOLERANCE = 1e-28  # an MSE below this fraction of y's mean square is rounding error
MAX_STANDARDIZED = 1e50  # keeps the fourth power of a standardized value finite
FREQUENT_CHANGES = 3  # after this many line changes, a forecast allows for more


@compiled
def widen_for_residuals(
    estimates: Estimates,
    stats: SufficientStatistics,
    header: Struct,
    start: int,
    mask: int,
    is_weighted: bool,
) -> None:
    """Widen `estimates`, those of the solved `stats`, for the residuals from `start` on.

    If the window `is_weighted`, the residuals are those of an unweighted refit.
    """
    line, stop, newest = estimates, estimates.last, regions.get_scratch(header).newest
    if is_weighted:
        line = _refit_range(stats, header, start, stop, mask)
    cells, count = _collect_cells(line, stats, header, start, stop, mask)
    if count >= intervals.MIN_POINTS:
        errors = newest[header.size.p, :count]
        estimates.evidence = CORRELATED * intervals.is_correlated(errors)
        intervals.fit_noise_scale(estimates, newest, count)
        if ranges.find_last_flag(header, start + 1, stop, NOISE_CHANGE) >= 0:
            estimates.evidence |= VARIANCE_SHIFT
        if estimates.evidence & (HETEROSCEDASTIC | VARIANCE_SHIFT):
            rms_error = math.sqrt(dot_product(errors, errors) / count)
            estimates.noise = rms_error * math.sqrt(line.mse / estimates.mse)
        if estimates.evidence & HETEROSCEDASTIC:
            _convert_noise_scale(estimates, line, header)
    if len(cells) >= intervals.MIN_CELLS:
        rho = intervals.estimate_correlation(cells)
        is_persistent = header.size.p == 1 and rho > intervals.WALK_CORRELATION
        if is_persistent and intervals.is_time_like(cells):
            intervals.fit_random_walk(estimates, line, cells)
        if intervals.are_clustered(cells, line.n):
            estimates.evidence |= CORRELATED
        rho = rho if estimates.evidence & CORRELATED else 0.0
        intervals.inflate_variances(estimates, line, cells, rho)


@compiled
def widen_for_changes(
    estimates: Estimates, stats: SufficientStatistics, header: Struct, start: int
) -> None:
    """Widen `estimates` if x is time-like and the line changed since `start`. Overwrite `stats`."""
    stop = estimates.last
    change_count = _count_changes(header, start, stop) if header.size.p == 1 else 0
    if not change_count:
        return
    past = _refit_range(stats, header, start, stop, ranges.INLIERS_ONLY)
    cells, _ = _collect_cells(past, stats, header, start, stop, ranges.INLIERS_ONLY)
    if len(cells) >= intervals.MIN_CELLS and intervals.is_time_like(cells):
        if change_count >= FREQUENT_CHANGES:
            intervals.fit_random_walk(estimates, past, cells)
            intervals.widen_for_reversion(estimates, past)
        intervals.inflate_variances(past, past, cells, intervals.estimate_correlation(cells))
        intervals.widen_for_slow_noise(estimates, past)


@compiled
def _refit_range(
    stats: SufficientStatistics, header: Struct, start: int, stop: int, mask: int
) -> Estimates:
    line = regions.get_scratch(header).refit
    ranges.summarize_range(stats, header, start, stop, mask)
    compute_estimates(line, stats, header.settings.intercept)
    return line


@compiled
def _convert_noise_scale(estimates: Estimates, line: Estimates, header: Struct) -> None:
    """Convert the noise scale from the standardized x of `line` to that of `estimates`."""
    term, source = estimates.terms[estimates.scale_column], line.terms[estimates.scale_column]
    if not (term.sd_x > 0 and source.sd_x > 0):
        estimates.evidence &= ~HETEROSCEDASTIC
        return
    estimates.scale_slope *= term.sd_x / source.sd_x
    estimates.scale_abs_slope *= term.sd_x / source.sd_x
    shift = (source.mean_x - term.mean_x) * header.settings.intercept
    estimates.scale_center = (shift + estimates.scale_center * source.sd_x) / term.sd_x


@compiled
def _count_changes(header: Struct, start: int, stop: int) -> int:
    count = 0
    while count < FREQUENT_CHANGES:
        position = ranges.find_last_flag(header, start + 1, stop, LINE_CHANGES | INNER_CHANGE)
        if position < 0:
            break
        count, stop = count + 1, ranges.snap_back(header, min(position, stop - 1))
    return count


@compiled
def _collect_cells(
    estimates: Estimates,
    line: SufficientStatistics,
    header: Struct,
    start: int,
    stop: int,
    mask: int,
) -> tuple[Cells, int]:
    """Return the cells of a range's residuals, and the point count in `scratch.newest`."""
    cells = regions.get_scratch(header).cells
    level = regions.get_scratch_stats(header, LEVEL)
    p = header.size.p
    too_few = min(estimates.n, estimates.dof + 2) < intervals.MIN_POINTS
    if too_few or not estimates.mse > MSE_TOLERANCE * (estimates.explained + estimates.mean_y**2):
        return cells[:0], 0
    for cell in cells:
        cell.weight = cell.error = 0.0
        for j in range(p):
            cell.z[j] = cell.z2[j] = cell.score[j] = 0.0

    noise_since = max(ranges.find_last_flag(header, start, stop, NOISE_CHANGE), header.ring_start)
    count, end, length = 0, stop, stop - start
    while end > start:  # level by level, newest first
        first = max(ranges.find_last_flag(header, start, end, mask & LEVEL_SHIFT), start)
        copy_statistics(level, line)
        if end < stop:
            ranges.summarize_range(level, header, first, end, ranges.INLIERS_ONLY)
            for j in range(p):
                level[SLOPES, j] = line[SLOPES, j]
        position = first
        while position < end:
            index = (position - start) * CELL_COUNT // length
            cell_end = start + ((index + 1) * length + CELL_COUNT - 1) // CELL_COUNT
            part, part_end = ranges.summarize_part(header, position, min(cell_end, end), mask)
            middle = min((position + part_end - 1) // 2, stop - 1)
            _add_part(cells[(middle - start) * CELL_COUNT // length], estimates, part, level)
            position = part_end
        position = max(first, noise_since, end - MIN_RING_SIZE + count)
        while position < end:
            part_end, is_included = ranges.find_run(header, position, end, mask)
            if is_included:
                _add_points(estimates, line, header, position, part_end - position, count)
                count += part_end - position
            position = part_end
        end = first

    used_count = 0
    for i in range(CELL_COUNT):
        if used_count < i:
            cells[used_count] = cells[i]
        used_count += cells[i].weight > 0
    return cells[:used_count], count


@compiled
def _add_part(
    cell: Struct, estimates: Estimates, part: SufficientStatistics, level: SufficientStatistics
) -> None:
    p, terms = part.shape[1] - 1, estimates.terms
    if not part[N]:
        return
    weight, inverse_rms = part[WEIGHT] / estimates.weight, 1 / math.sqrt(estimates.mse)
    error = solution.get_mean_residual(part, level) * inverse_rms
    cell.weight += weight
    cell.error += weight * error
    for j in range(p):
        # The covariance of each x with the residual within the part, one factor row at a time.
        slope_gap = part[FACTOR + j, p] - level[SLOPES, j]
        for k in range(j + 1, p):
            slope_gap -= part[FACTOR + j, k] * level[SLOPES, k]
        covariance = weight * part[FACTOR + j, j] * slope_gap * inverse_rms
        for k in range(j, p):
            if terms[k].sd_x > 0:
                coefficient = part[FACTOR + j, k] if k > j else 1.0
                cell.score[k] += covariance * coefficient / terms[k].sd_x
        sd = terms[j].sd_x
        if sd > 0:
            z = ((part[MEAN, j] - level[MEAN, j]) + (part[LOW, j] - level[LOW, j])) / sd
            cell.z[j] += weight * z
            cell.z2[j] += weight * (z * z + solution.get_covariance(part, j, j) / sd / sd)
            cell.score[j] += weight * z * error


@compiled
def _add_points(
    estimates: Estimates,
    line: SufficientStatistics,
    header: Struct,
    start: int,
    count: int,
    offset: int,
) -> None:
    """Write the standardized x and residuals of points of one block to `scratch.newest`."""
    p = header.size.p
    newest = regions.get_scratch(header).newest
    block = ring.get_block(header, start)
    errors, w = newest[p, offset : offset + count], ring.get_weights(header, start, count)
    inverse_rms, inverse_weight = 1 / math.sqrt(estimates.mse), estimates.n / estimates.weight
    ring.compute_residuals(errors, regions.get_scratch_stats(header, LEVEL), header, start)
    for i in range(count):
        error = errors[i] * inverse_rms * math.sqrt(w[i] * inverse_weight)
        errors[i] = clip_magnitude(error, MAX_STANDARDIZED)
    for j in range(p):
        z, x, mean = newest[j, offset:], block[j, start % BLOCK_SIZE :], line[MEAN, j]
        inverse_sd = 1 / estimates.terms[j].sd_x if estimates.terms[j].sd_x > 0 else 0.0
        for i in range(count):
            z[i] = clip_magnitude((x[i] - mean) * inverse_sd, MAX_STANDARDIZED)
