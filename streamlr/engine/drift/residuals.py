"""Residuals of the ring's adjusted y from a line, and statistics that lone spikes cannot move."""

import math
from typing import NamedTuple

from streamlr.core.stats import solution
from streamlr.core.stats.jittable import clip_magnitude, dot_product, fast_add, fast_max, fast_min
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    FACTOR,
    MEAN,
    SLOPES,
    WEIGHT,
    Floats,
    N,
    SufficientStatistics,
    clear_statistics,
    merge_statistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ranges, regions, ring
from streamlr.engine.layout import PART

TINY = 1e-300  # keeps a divisor from 0
HUGE = 1e50  # stands for infinity, and can be squared
SPIKE_SD = 3.0  # a larger residual counts only as far as two of its neighbours bear it out


@compiled
def gather_residuals(
    header: Struct, line: SufficientStatistics, unit: float, start: int, stop: int
) -> None:
    """Fill the scratch's `error`, `root` and `height`, with the weights multiplied by `unit`."""
    p, out, first = header.size.p, regions.get_scratch(header).monitor, start
    rounding, mean = solution.get_rounding_error(line), line[MEAN, p]
    inverse_height = 1 / (math.sqrt(solution.get_explained_variance(line)) + TINY)
    while start < stop:
        lo, hi = ring.get_block_range(start, stop)
        y, w = ring.get_block(header, start)[p, lo:hi], ring.get_weights(header, start, hi - lo)
        adjustments, offset = ring.get_adjustments(header, start, hi - lo), start - first
        errors, roots, heights = (
            out.error[offset : offset + hi - lo],
            out.root[offset:],
            out.height[offset:],
        )
        _compute_roots(roots, w, unit)
        ring.compute_residuals(errors, line, header, start)
        for i in range(len(y)):
            error = errors[i] - adjustments[i]
            heights[i] = clip_magnitude((y[i] - mean - errors[i]) * inverse_height, 3.0)
            errors[i] = (
                roots[i] * error if abs(error) > rounding + solution.ROUNDING * abs(y[i]) else 0.0
            )
        start += hi - lo


@compiled
def _compute_roots(roots: Floats, w: Floats, unit: float) -> None:
    """Fill `roots` with √(`w`·`unit`). Weights are usually equal, and a root is slow."""
    root, equal_count = math.sqrt(w[0] * unit), 0
    for i in range(len(w)):
        roots[i] = root
        equal_count += w[i] == w[0]
    for i in range(len(w) if equal_count < len(w) else 0):
        roots[i] = math.sqrt(w[i] * unit)


@compiled
def gather_feature(
    header: Struct, line: SufficientStatistics, j: int, start: int, stop: int
) -> None:
    """After `gather_residuals`, fill the scratch's `z` with feature `j`, standardized."""
    out, first = regions.get_scratch(header).monitor, start
    mean, inverse_sd = line[MEAN, j], 1 / (math.sqrt(solution.get_covariance(line, j, j)) + TINY)
    while start < stop:
        lo, hi = ring.get_block_range(start, stop)
        x, z, roots = (
            ring.get_block(header, start)[j, lo:hi],
            out.z[start - first :],
            out.root[start - first :],
        )
        for i in range(len(x)):
            z[i] = roots[i] * clip_magnitude((x[i] - mean) * inverse_sd, HUGE)
        start += hi - lo


@compiled
def fit_range(
    stats: SufficientStatistics, header: Struct, start: int, stop: int, variance: float
) -> None:
    """Set `stats` to the solved fit of a range, by iteratively reweighted least squares.

    Spikes are looked for only if the residuals exceed the `variance` expected for a weight of 1.
    """
    out = regions.get_scratch(header).monitor
    errors, shares = out.error[: stop - start], out.share[: stop - start]
    if start < header.adjusted_until:
        ring.fill_array(shares, 1.0)
        _fit_with_shares(stats, header, start, shares)
    else:
        ranges.summarize_range(stats, header, start, stop, ranges.INLIERS_ONLY)
        solution.solve_slopes(stats)
    for _ in range(8):  # each about squares the weight that is left to a spike
        if not get_unit_variance(stats) > 1.3 * variance:
            return
        gather_residuals(header, stats, stats[N] / stats[WEIGHT], start, stop)
        winsorize(errors, get_robust_scale(errors), shares)
        if get_clipped_rms(errors, math.inf) ** 2 > 0.8 * solution.get_mse(stats):
            return
        _fit_with_shares(stats, header, start, shares)


@compiled
def _fit_with_shares(
    stats: SufficientStatistics, header: Struct, start: int, shares: Floats
) -> None:
    """Fit the adjusted y from `start` on, each weight times the square of its share in `shares`."""
    part, saved_y = regions.get_scratch_stats(header, PART), regions.get_scratch(header).errors
    clear_statistics(stats)
    while len(shares):
        lo, hi = ring.get_block_range(start, start + len(shares))
        y, w = (
            ring.get_block(header, start)[header.size.p, lo:hi],
            ring.get_weights(header, start, hi - lo),
        )
        flags = regions.get_point_flags(header, regions.get_slot(header, start))[lo:]
        adjustments = ring.get_adjustments(header, start, hi - lo)
        for i in range(len(y)):
            shares[i] = 0.0 if flags[i] & ranges.INLIERS_ONLY else w[i] * shares[i] * shares[i]
            saved_y[i], y[i] = y[i], y[i] - adjustments[i]
        ring.summarize_points(part, header, start, shares[: len(y)])
        for i in range(len(y)):
            y[i] = saved_y[i]
        merge_statistics(stats, part)
        start, shares = start + len(y), shares[len(y) :]
    solution.solve_slopes(stats)


@compiled
def winsorize(errors: Floats, sd: float, shares: Floats) -> None:
    """Cut lone spikes in `errors` down, and leave in `shares` the fraction of each that remains."""
    bound = SPIKE_SD * sd
    ring.fill_array(shares[: len(errors)], 1.0)
    for i in range(len(errors)):
        if abs(errors[i]) > bound:
            first = second = neighbour = 0.0  # the three largest nearby
            for k in range(max(i - 3, 0), min(i + 4, len(errors))):
                size = abs(errors[k])
                neighbour = fast_max(neighbour, fast_min(second, size))
                first, second = fast_max(first, size), fast_max(second, fast_min(first, size))
            shares[i] = fast_min(fast_max(bound, 2 * neighbour) / abs(errors[i]), 1.0)
    for i in range(len(errors)):
        errors[i] *= shares[i]


@compiled
def get_robust_scale(errors: Floats) -> float:
    """Return the RMS of `errors` less what one or two add. A median would be 0 for rare counts."""
    bound = get_third_largest(errors)
    return get_clipped_rms(errors, fast_min(bound, 4 * get_clipped_rms(errors, bound)))


@compiled
def get_third_largest(values: Floats) -> float:
    """Return the third largest magnitude, in passes that are vectorized."""
    bound = math.inf
    for _ in range(3):
        count, largest_below = 0, 0.0
        for i in range(len(values)):
            count += abs(values[i]) >= bound
            largest_below = fast_max(
                largest_below, abs(values[i]) if abs(values[i]) < bound else 0.0
            )
        if count >= 3:
            break
        bound = largest_below
    return bound


@compiled
def get_clipped_rms(values: Floats, bound: float) -> float:
    squares = 0.0
    for i in range(len(values)):
        squares = fast_add(squares, clip_magnitude(values[i], bound) ** 2)
    return math.sqrt(squares / len(values))


@compiled
def get_autocorrelation(values: Floats) -> float:
    later, earlier = values[1:], values[: len(values) - 1]
    squares = (dot_product(later, later) + dot_product(earlier, earlier)) / 2
    return fast_min(fast_max(dot_product(later, earlier) / (squares + TINY), -0.9), 0.995)


@compiled
def whiten(out: Floats, values: Floats, phi: float) -> None:
    """Subtract from each value what the one before predicts (Prais and Winsten, 1954)."""
    out[0] = values[0] * math.sqrt(1 - phi * phi)
    rest, later = out[1:], values[1:]
    for i in range(len(later)):
        rest[i] = later[i] - phi * values[i]


class Move(NamedTuple):
    """How far the line of some observations lies from another line, in y's units."""

    gap: float
    """At the observations' mean."""
    turn: float
    """The RMS that different slopes add to that, less chance."""
    size: float
    noise: float
    """The standard deviation about the observations' own line."""
    leverage: float
    """The mean square of the observations' x, standardized by the other line."""
    spread: float
    """Their variance of x over the other line's. Both are summed over the features."""


@compiled
def compare_lines(new: SufficientStatistics, line: SufficientStatistics) -> Move:
    """Return the move from the solved `line` to the solved `new`."""
    p = new.shape[1] - 1
    turn = distance = spread = 0.0
    for j in range(p):
        difference = new[FACTOR + j, p] - line[SLOPES, j]
        for k in range(j + 1, p):
            difference -= new[FACTOR + j, k] * line[SLOPES, k]
        turn += new[FACTOR + j, j] * difference * difference
        variance, offset = solution.get_covariance(line, j, j), new[MEAN, j] - line[MEAN, j]
        if variance > 0:
            distance += offset * offset / variance
            spread += solution.get_covariance(new, j, j) / variance
        elif offset or solution.get_covariance(new, j, j):
            distance = HUGE  # the line has no slope for an x that has never varied
    noise = get_sd_at(new, get_unit_variance(new))
    turn = math.sqrt(fast_max(turn - solution.get_rank(new) * noise * noise / new[N], 0.0))
    gap = solution.get_mean_residual(new, line)
    return Move(gap, turn, math.hypot(gap, turn), noise, distance + spread, spread)


@compiled
def get_unit_variance(stats: SufficientStatistics) -> float:
    """Return an unbiased estimate of the residual variance, for a weight of 1."""
    dof = fast_max(stats[N] - 1 - solution.get_rank(stats), 1.0)
    return float(solution.get_mse(stats) * stats[WEIGHT] / dof)


@compiled
def get_sd_at(stats: SufficientStatistics, variance: float) -> float:
    """Convert the `variance` for a weight of 1 to the sd at the mean weight of `stats`."""
    return math.sqrt(variance * stats[N] / (stats[WEIGHT] + TINY))
