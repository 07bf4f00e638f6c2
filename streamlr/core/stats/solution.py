"""The least-squares line of sufficient statistics, and residuals from it.

>>> from streamlr.core.stats.sufficient_statistics import compute_statistics
>>> line = compute_statistics([[1, 2, 3], [5, 7, 9]])
>>> solve_slopes(line)
>>> print(line[SLOPES, 0], get_intercept(line), get_r2(line))
2.0 3.0 1.0

The slopes follow from U by back-substitution. Redundant features are detected as in A. J. Miller,
"Algorithm AS 274: least squares routines to supplement those of Gentleman", 1992.
"""

import math

from streamlr.core.stats.jittable import fast_max, fast_min, jittable
from streamlr.core.stats.sufficient_statistics import (
    FACTOR,
    LOW,
    MEAN,
    SLOPES,
    Floats,
    SufficientStatistics,
    drop_feature,
)

# A feature is redundant if the earlier ones leave this fraction of its variance,.
RANK_TOLERANCE = 1e-24
MEAN_TOLERANCE = 1e-30  # or this fraction of its squared mean
ROUNDING = 4e-15  # a residual this small beside the values is arithmetic, not noise


@jittable
def solve_slopes(stats: SufficientStatistics) -> None:
    """Fill in `stats[SLOPES]`. A constant or redundant feature is dropped, with slope 0."""
    p = stats.shape[1] - 1
    for j in range(1, p):
        variance = get_covariance(stats, j, j)
        rounding_error = fast_min(MEAN_TOLERANCE * stats[MEAN, j] * stats[MEAN, j], 1e-6 * variance)
        if 0 < stats[FACTOR + j, j] <= fast_max(RANK_TOLERANCE * variance, rounding_error):
            drop_feature(stats, j)
    stats[SLOPES, p] = 0.0
    for j in range(p - 1, -1, -1):
        slope = stats[FACTOR + j, p]
        for k in range(j + 1, p):
            slope -= stats[FACTOR + j, k] * stats[SLOPES, k]
        stats[SLOPES, j] = slope if has_slope(stats, j) else 0.0


@jittable
def has_slope(stats: SufficientStatistics, j: int) -> bool:
    return bool(stats[FACTOR + j, j] > 0)


@jittable
def get_rank(stats: SufficientStatistics) -> int:
    """Return the number of features that have a slope."""
    total = 0
    for j in range(stats.shape[1] - 1):
        total += has_slope(stats, j)
    return total


@jittable
def get_covariance(stats: SufficientStatistics, j: int, k: int) -> float:
    """Return the covariance of columns `j` ≤ `k`."""
    total = stats[FACTOR + j, j] * (stats[FACTOR + j, k] if k > j else 1.0)
    for i in range(j):
        total += stats[FACTOR + i, i] * stats[FACTOR + i, j] * stats[FACTOR + i, k]
    return float(total)


@jittable
def get_mse(stats: SufficientStatistics) -> float:
    return float(stats[len(stats) - 1, stats.shape[1] - 1])


@jittable
def get_explained_variance(stats: SufficientStatistics) -> float:
    """Return the variance of y that the line explains."""
    p, total = stats.shape[1] - 1, 0.0
    for j in range(p):
        total += stats[FACTOR + j, j] * stats[FACTOR + j, p] * stats[FACTOR + j, p]
    return total


@jittable
def get_sd_y(stats: SufficientStatistics) -> float:
    return math.sqrt(get_explained_variance(stats) + get_mse(stats))


@jittable
def get_r2(stats: SufficientStatistics) -> float:
    """Return R², or NaN if y or every x is constant."""
    signal = get_explained_variance(stats)
    total = signal + get_mse(stats)
    return signal / total if get_rank(stats) and total > 0 else math.nan


@jittable
def get_intercept(stats: SufficientStatistics) -> float:
    """Return the intercept of solved `stats`, or NaN if every x is constant."""
    p = stats.shape[1] - 1
    high, low = stats[MEAN, p], stats[LOW, p]
    for j in range(p):
        high, low = high - stats[SLOPES, j] * stats[MEAN, j], low - stats[SLOPES, j] * stats[LOW, j]
    return float(high + low) + 0.0 if get_rank(stats) else math.nan


@jittable
def compute_residuals(out: Floats, line: SufficientStatistics, columns: Floats, start: int) -> None:
    """Fill `out` with the residuals from the solved `line` of `columns`, from `start` on."""
    p, stop = line.shape[1] - 1, start + len(out)
    y, mean_y, low_y = columns[p, start:stop], line[MEAN, p], line[LOW, p]
    for j in range(p):
        x, mean, low, slope = columns[j, start:stop], line[MEAN, j], line[LOW, j], line[SLOPES, j]
        for i in range(len(out)):
            out[i] = (out[i] if j else y[i] - mean_y - low_y) - slope * (x[i] - mean - low)


@jittable
def get_mean_residual(stats: SufficientStatistics, line: SufficientStatistics) -> float:
    """Return the mean residual of the observations in `stats` from the solved `line`."""
    p, total = stats.shape[1] - 1, 0.0
    for j in range(p + 1):
        distance = (stats[MEAN, j] - line[MEAN, j]) + (stats[LOW, j] - line[LOW, j])
        total += distance if j == p else -line[SLOPES, j] * distance
    return total


@jittable
def whiten_deviations(values: Floats, stats: SufficientStatistics) -> float:
    """Decorrelate the x deviations in `values` in place. Return the squared Mahalanobis norm."""
    total = 0.0
    for j in range(stats.shape[1] - 1):
        for k in range(j + 1, stats.shape[1] - 1):
            values[k] -= values[j] * stats[FACTOR + j, k]
        if has_slope(stats, j):
            total += values[j] / stats[FACTOR + j, j] * values[j]
    return total


@jittable
def get_rounding_error(stats: SufficientStatistics) -> float:
    """Return the residual that arithmetic alone can leave near the middle of a solved line."""
    p = stats.shape[1] - 1
    magnitude = abs(stats[MEAN, p])
    for j in range(p):
        magnitude += abs(stats[SLOPES, j] * stats[MEAN, j])
    return float(ROUNDING * magnitude)
