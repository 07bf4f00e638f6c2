"""Mergeable sufficient statistics for least squares.

They hold the means of the columns [x…, y] and their covariance as UᵀDU, with D diagonal and U unit
upper triangular. The last entry of D is the mean squared error, and with one x, U holds the slope.
Observations are never subtracted, so no entry of D can become negative.

>>> a, b = compute_statistics([[1, 2], [5, 7]]), compute_statistics([[3, 4], [9, 11]])
>>> merge_statistics(a, b)
>>> print(a[N], a[MEAN], a[FACTOR, 1])
4.0 [2.5 8. ] 2.0

Columns are summarized by modified Gram-Schmidt, and statistics are merged by the rotations of W. M.
Gentleman, "Least squares computations by Givens transformations without square roots", 1973, or
by reflections. A function that modifies statistics takes them as its first argument.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlr.core.stats.jittable import (
    MATRIX_WIDTH,
    allocate_matrix,
    dot_product,
    fast_add,
    fast_max,
    fast_min,
    jittable,
    jittable_inline,
    sum_values,
)

type Floats = NDArray[np.float64]
type SufficientStatistics = NDArray[Any]
"""An array of `get_statistics_shape(p)`, indexed as below. Variances are per unit of weight."""

# Scalars. An observation adds its decay factor to N, and that factor's square to N_SQUARED.
N, N_SQUARED = (0, 0), (0, 1)
WEIGHT, LIVE_MSE = (1, 0), (1, 1)  # LIVE_MSE: of the predictions made before learning
FIRST, LAST = (2, 0), (2, 1)  # observation numbers, from 1
SINCE, UNTIL = (3, 0), (3, 1)  # times; −∞ for none
# After `pool_statistics`: the count of level shifts, and the last level's weight.
STEPS, LEVEL_WEIGHT = (4, 0), (4, 1)

# Rows, with one value for each column.
MEAN, LOW = 5, 6  # LOW is the rounding error of MEAN: Unix times need the extra digits
MIN, MAX = 7, 8
SLOPES = 9  # after `solve_slopes`; until then, scratch space for the row being rotated in
FACTOR = 10  # the first of the rows of U, which have D on their diagonal

MIN_WEIGHT = 1e-290  # the reciprocal of a smaller total weight may overflow
MAX_ROTATED_COLUMNS = 6  # wider factors are merged faster by reflections


def get_statistics_shape(p: int) -> tuple[int, int]:
    return FACTOR + p + 1, p + 1


def compute_statistics(columns: Any, weights: Any = None) -> SufficientStatistics:
    """Return the sufficient statistics of `columns` [x…, y]."""
    table = np.array(columns, np.float64)
    count, total = table.shape[1], np.zeros(get_statistics_shape(len(table) - 1))
    w = np.ones(count) if weights is None else np.array(weights, np.float64)
    summarize_columns(total, table, table[:0], 0, w, np.empty((len(table) + 2, count)))
    return total


@jittable
def clear_statistics(stats: SufficientStatistics) -> None:
    values = stats.flat
    for i in range(stats.size):
        values[i] = 0.0


@jittable
def copy_statistics(stats: SufficientStatistics, source: SufficientStatistics) -> None:
    target, values = stats.flat, source.flat
    for i in range(stats.size):
        target[i] = values[i]


@jittable
def summarize_columns(
    stats: SufficientStatistics, columns: Floats, lows: Floats, start: int, w: Floats, work: Floats
) -> None:
    """Set `stats` to the statistics of `len(w)` points of `columns`, from index `start`.

    `lows` has each value's rounding error, or no rows. `work` is scratch space with one more row
    than `stats` has columns.
    """
    q, count = stats.shape[1], len(w)
    clear_statistics(stats)
    weight = sum_values(w)
    if weight < MIN_WEIGHT:
        return
    stats[N] = stats[N_SQUARED] = count
    stats[WEIGHT], inverse_weight = weight, 1 / weight
    for j in range(q):
        values, centered = columns[j, start : start + count], work[j, :count]
        first = minimum = maximum = values[0]
        offset = correction = 0.0
        for i in range(count):
            offset = fast_add(offset, w[i] * inverse_weight * (values[i] - first))
            minimum, maximum = fast_min(minimum, values[i]), fast_max(maximum, values[i])
        mean = first + offset
        for i in range(count):
            centered[i] = values[i] - mean
            correction = fast_add(correction, w[i] * inverse_weight * centered[i])
        if len(lows):
            low = lows[j, start : start + count]
            for i in range(count):
                centered[i] += low[i] - low[0]
                correction = fast_add(correction, w[i] * inverse_weight * (low[i] - low[0]))
            stats[LOW, j] = low[0]
        stats[MEAN, j] = mean
        stats[MIN, j] = minimum
        stats[MAX, j] = maximum
        stats[SLOPES, j] = correction
        stats[LOW, j] += correction

    weighted = work[q, :count]
    for j in range(q):
        pivot, correction, variance = work[j, :count], stats[SLOPES, j], 0.0
        for i in range(count):
            pivot[i] -= correction
            weighted[i] = w[i] * inverse_weight * pivot[i]
            variance = fast_add(variance, weighted[i] * pivot[i])
        factor = stats[FACTOR + j]
        factor[j] = variance
        if j == q - 1 or not variance > 0:
            continue
        for k in range(j + 1, q):
            factor[k] = dot_product(weighted, work[k, :count]) / variance
        for k in range(j + 1, q):
            later, slope = work[k, :count], factor[k]
            for i in range(count):
                later[i] -= slope * pivot[i]
        # One step of iterative refinement, with the residual of y.
        factor[q - 1] += dot_product(weighted, work[q - 1, :count]) / variance


@jittable
def merge_statistics(stats: SufficientStatistics, other: SufficientStatistics) -> None:
    """Add the observations of `other` to `stats`."""
    _combine_statistics(stats, other, False)


@jittable
def pool_statistics(stats: SufficientStatistics, other: SufficientStatistics) -> None:
    """Add `other` to `stats` with a common slope but separate levels. Keep the level of `other`."""
    _combine_statistics(stats, other, True)


@jittable
def _combine_statistics(
    stats: SufficientStatistics, other: SufficientStatistics, pooled: bool
) -> None:
    if other[WEIGHT] < MIN_WEIGHT:
        return
    if stats[WEIGHT] < MIN_WEIGHT:
        copy_statistics(stats, other)
    # A constant column count lets the compiler unroll the loops.
    elif stats.shape[1] == other.shape[1] == 2:
        _add_statistics(stats, other, pooled, 2)
    else:
        _add_statistics(stats, other, pooled, stats.shape[1])


@jittable_inline
def _add_statistics(
    stats: SufficientStatistics, other: SufficientStatistics, pooled: bool, q: int
) -> None:
    weight = stats[WEIGHT] + other[WEIGHT]
    fraction, other_fraction = stats[WEIGHT] / weight, other[WEIGHT] / weight
    stats[WEIGHT] = weight
    stats[LIVE_MSE] = fraction * stats[LIVE_MSE] + other_fraction * other[LIVE_MSE]
    stats[N], stats[N_SQUARED] = stats[N] + other[N], stats[N_SQUARED] + other[N_SQUARED]
    stats[FIRST] = fast_min(stats[FIRST], other[FIRST])
    stats[LAST] = fast_max(stats[LAST], other[LAST])
    stats[SINCE] = fast_min(stats[SINCE], other[SINCE])
    stats[UNTIL] = fast_max(stats[UNTIL], other[UNTIL])
    stats[STEPS] += other[STEPS] + pooled
    stats[LEVEL_WEIGHT] = (other[LEVEL_WEIGHT] or other[WEIGHT]) if pooled else 0.0
    has_variance = False  # false if `other` is a single point
    for j in range(q):
        has_variance |= other[FACTOR + j, j] > 0
        stats[MIN, j] = fast_min(stats[MIN, j], other[MIN, j])
        stats[MAX, j] = fast_max(stats[MAX, j], other[MAX, j])
        stats[FACTOR + j, j] *= fraction
    for j in range(q):
        gap = (other[MEAN, j] - stats[MEAN, j]) + (other[LOW, j] - stats[LOW, j])
        stats[SLOPES, j] = gap
        if pooled:
            mean, low = other[MEAN, j], other[LOW, j]
        elif fraction >= other_fraction:
            mean, low = _two_sum(stats[MEAN, j], stats[LOW, j] + other_fraction * gap)
        else:
            mean, low = _two_sum(other[MEAN, j], other[LOW, j] - fraction * gap)
        stats[MEAN, j], stats[LOW, j] = mean, low
    _add_row(stats, 0, 0.0 if pooled else fraction * other_fraction, q)
    if has_variance and q > MAX_ROTATED_COLUMNS:
        _add_factor(stats, other, other_fraction)
    elif has_variance:
        for j in range(q):
            for k in range(j, q):
                stats[SLOPES, k] = other[FACTOR + j, k] if k > j else 1.0
            _add_row(stats, j, other_fraction * other[FACTOR + j, j], q)


@jittable_inline
def _add_row(stats: SufficientStatistics, first: int, weight: float, q: int) -> None:
    """Add the weighted outer product of the row in SLOPES, from column `first` on, by rotations."""
    row = stats[SLOPES]
    for j in range(first, q):
        factor, x = stats[FACTOR + j], row[j]
        variance = factor[j] + weight * x * x
        if weight == 0 or x == 0 or variance == 0:
            continue
        retained, gain = factor[j] / variance, weight * x / variance
        factor[j], weight = variance, weight * retained
        # Of two equivalent updates, use the one with the smaller rounding error.
        scale, pivot = (1.0, x) if retained > 0.5 else (retained, 0.0)
        for k in range(j + 1, q):
            slope, value = factor[k], row[k]
            factor[k], row[k] = scale * slope + gain * (value - pivot * slope), value - x * slope


@jittable
def _add_factor(stats: SufficientStatistics, other: SufficientStatistics, fraction: float) -> None:
    """Add `fraction` of the factor of `other`, by one Householder reflection for each column.

    Its rows are padded to a constant length, so that a row of sums stays in registers.
    """
    q = stats.shape[1]
    rows, weights = allocate_matrix(q), allocate_matrix(1)[0]
    sums, mirror = allocate_matrix(1)[0], allocate_matrix(1)[0]
    clear_statistics(rows)
    for j in range(q):
        rows[j, j], weights[j] = 1.0, fraction * other[FACTOR + j, j]
        for k in range(j + 1, q):
            rows[j, k] = other[FACTOR + j, k]
    for j in range(q):
        factor, added = stats[FACTOR + j], 0.0
        for i in range(j + 1):
            added = fast_add(added, weights[i] * rows[i, j] * rows[i, j])
        if not added:
            continue
        retained = factor[j] / (factor[j] + added)
        factor[j] += added
        for k in range(MATRIX_WIDTH):
            sums[k] = mirror[k] = 0.0
        for i in range(j + 1):
            gain = weights[i] * rows[i, j] / factor[j]
            for k in range(MATRIX_WIDTH):
                sums[k] += gain * rows[i, k]
        share = 1 / (1 + math.sqrt(retained))
        for k in range(j + 1, q):
            slope = retained * factor[k] + sums[k]
            factor[k], mirror[k] = slope, factor[k] + share * (slope - factor[k])
        for i in range(j + 1):
            x = rows[i, j]
            for k in range(MATRIX_WIDTH):
                rows[i, k] -= x * mirror[k]


@jittable
def _two_sum(a: float, b: float) -> tuple[float, float]:
    """Return `a` + `b`, and the exact rounding error of that sum (Knuth's TwoSum)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@jittable
def scale_statistics(stats: SufficientStatistics, decay: float) -> None:
    """Multiply the count and weight of `stats` by `decay`. The line and variances stay the same."""
    stats[N] *= decay
    stats[N_SQUARED] *= decay * decay
    stats[WEIGHT] *= decay
    stats[LEVEL_WEIGHT] *= decay


@jittable
def get_effective_count(stats: SufficientStatistics) -> float:
    """Return the effective sample size, (Σ decay)² / Σ decay² (Kish)."""
    return float(stats[N] / stats[N_SQUARED] * stats[N]) if stats[N_SQUARED] > 0 else 0.0


@jittable
def center_on_origin(stats: SufficientStatistics) -> None:
    """Take the moments of `stats` about 0 instead of the means, for a line with no intercept."""
    for j in range(stats.shape[1]):
        stats[SLOPES, j] = stats[MEAN, j] + stats[LOW, j]
        stats[MEAN, j] = stats[LOW, j] = 0.0
    _add_row(stats, 0, 1.0, stats.shape[1])


@jittable
def drop_feature(stats: SufficientStatistics, j: int) -> None:
    """Remove feature `j` from the fit. The variance that it explained goes to later columns."""
    weight, stats[FACTOR + j, j] = stats[FACTOR + j, j], 0.0
    for k in range(j + 1, stats.shape[1]):
        stats[SLOPES, k], stats[FACTOR + j, k] = stats[FACTOR + j, k], 0.0
    _add_row(stats, j + 1, weight, stats.shape[1])
