"""Least-squares estimates from sufficient statistics, in a struct that compiled code can fill.

>>> from streamlr.core.stats.sufficient_statistics import compute_statistics
>>> import numpy as np
>>> (e,) = np.recarray(1, ESTIMATES)
>>> compute_estimates(e, compute_statistics([[1, 2, 3], [5, 7, 9]]), intercept=True)
>>> print(e.terms[0].slope, e.intercept, e.dof)
2.0 3.0 1.0

Standard errors come from the inverse of the triangular factor, as in A. J. Miller, "Algorithm AS
274: least squares routines to supplement those of Gentleman", 1992.
"""

import math

from streamlr.core.records.settings import MAX_FEATURES
from streamlr.core.stats import solution
from streamlr.core.stats.jittable import jittable
from streamlr.core.stats.structs import Struct, define_struct, float_array
from streamlr.core.stats.sufficient_statistics import (
    FACTOR,
    FIRST,
    LAST,
    LEVEL_WEIGHT,
    LOW,
    MAX,
    MEAN,
    MIN,
    SINCE,
    SLOPES,
    STEPS,
    UNTIL,
    WEIGHT,
    N,
    SufficientStatistics,
    center_on_origin,
    get_effective_count,
)

MIN_DOF = 0.5  # for an error estimate; decayed observations count as fractions


_TERM = define_struct(
    slope="f8",  # NaN for none
    slope_se="f8",
    mean_x="f8",
    sd_x="f8",
    min_x="f8",
    max_x="f8",
    vif="f8",  # the variance inflation factor, or 0 for a feature that has no slope
    inflation="f8",  # the variance of the slope, as a multiple of the textbook's
)

ESTIMATES = define_struct(
    p="i8",
    n="f8",
    weight="f8",
    level_weight="f8",  # of the observations at the last level
    steps="f8",
    dof="f8",
    first="i8",
    level_first="i8",
    last="i8",
    since="f8",
    until="f8",
    mse="f8",
    explained="f8",
    r2="f8",
    intercept="f8",
    mean_y="f8",
    center_y="f8",
    origin="f8",  # the Mahalanobis distance of x = 0 from the means
    # The results of the residual diagnostics in `intervals`.
    evidence="i8",
    robust_dof="f8",
    level_inflation="f8",  # the variance of the level, as a multiple of the textbook's
    noise="f8",  # the RMS of the newest residuals, as a multiple of the overall RMS
    scale_column="i8",  # with the next four, a NoiseScale in that feature's standard deviations
    scale_center="f8",
    scale_base="f8",
    scale_slope="f8",
    scale_abs_slope="f8",
    diffusion="f8",  # with the next, of the random walk that a forecast allows for
    drift_variance="f8",
    terms=(_TERM, MAX_FEATURES),
    correlations=float_array(MAX_FEATURES, MAX_FEATURES),
    factor=float_array(
        MAX_FEATURES, MAX_FEATURES
    ),  # lower triangular F; FᵀF inverts `correlations`
)
type Estimates = Struct


@jittable
def compute_estimates(estimates: Estimates, stats: SufficientStatistics, intercept: int) -> None:
    """Fill `estimates` with the textbook least-squares results. This solves `stats` in place."""
    estimates.p = p = stats.shape[1] - 1
    estimates.mean_y = stats[MEAN, p] + stats[LOW, p]
    for j in range(p):
        term = estimates.terms[j]
        term.mean_x = stats[MEAN, j] + stats[LOW, j]
        term.min_x, term.max_x = stats[MIN, j], stats[MAX, j]
    if not intercept:
        center_on_origin(stats)
    _compute_correlations(estimates, stats)
    solution.solve_slopes(stats)

    estimates.n = get_effective_count(stats)
    estimates.weight = stats[WEIGHT]
    estimates.steps = stats[STEPS]
    estimates.level_weight = stats[LEVEL_WEIGHT] or estimates.weight
    if stats[N]:  # scale decayed weights to the effective sample size
        estimates.weight *= estimates.n / stats[N]
        estimates.level_weight *= estimates.n / stats[N]
    estimates.dof = max(
        estimates.n - max(solution.get_rank(stats), 1) - intercept - estimates.steps, 0.0
    )
    estimates.first = estimates.level_first = int(stats[FIRST])
    estimates.last, estimates.since, estimates.until = int(stats[LAST]), stats[SINCE], stats[UNTIL]
    estimates.mse = solution.get_mse(stats)
    estimates.explained = solution.get_explained_variance(stats)
    estimates.r2 = solution.get_r2(stats)
    estimates.intercept = solution.get_intercept(stats)
    _invert_factor(estimates, stats)

    center_offset = stats[LOW, p]
    for j in range(p):
        term = estimates.terms[j]
        center_offset += stats[SLOPES, j] * (term.mean_x - stats[MEAN, j] - stats[LOW, j])
        term.slope = term.slope_se = math.nan
        if term.vif:
            term.slope = stats[SLOPES, j]
        if term.vif and estimates.dof >= MIN_DOF:
            term.slope_se = math.sqrt(estimates.mse / estimates.dof * term.vif) / term.sd_x
    estimates.center_y = stats[MEAN, p] + center_offset
    estimates.evidence, estimates.noise = 0, 1.0
    use_textbook_intervals(estimates)


@jittable
def use_textbook_intervals(estimates: Estimates) -> None:
    """Reset the interval corrections in `estimates`."""
    estimates.robust_dof = estimates.dof
    estimates.level_inflation = 1.0
    estimates.diffusion = 0.0
    estimates.drift_variance = 0.0
    for j in range(estimates.p):
        estimates.terms[j].inflation = 1.0


@jittable
def _compute_correlations(estimates: Estimates, stats: SufficientStatistics) -> None:
    terms, correlations = estimates.terms, estimates.correlations
    for j in range(stats.shape[1] - 1):
        terms[j].sd_x = sd = math.sqrt(solution.get_covariance(stats, j, j))
        for k in range(j + 1):
            both_vary = sd and terms[k].sd_x
            r = solution.get_covariance(stats, k, j) / sd / terms[k].sd_x if both_vary else 0.0
            correlations[j, k] = correlations[k, j] = r


@jittable
def _invert_factor(estimates: Estimates, stats: SufficientStatistics) -> None:
    """Fill in `estimates.factor`, and the variance inflation factors that follow from it."""
    p, terms, factor = stats.shape[1] - 1, estimates.terms, estimates.factor
    for j in range(p):  # first the inverse of Uᵀ
        for k in range(j + 1):
            factor[j, k] = j == k
        for i in range(j):
            for k in range(i + 1):
                factor[j, k] -= stats[FACTOR + i, j] * factor[i, k]
    estimates.origin = 0.0
    for j in range(p):
        inverse_sd = 1 / math.sqrt(stats[FACTOR + j, j]) if solution.has_slope(stats, j) else 0.0
        terms[j].vif = distance = 0.0
        for k in range(j + 1):
            distance += factor[j, k] * inverse_sd * stats[MEAN, k]
            factor[j, k] *= inverse_sd * terms[k].sd_x
            terms[k].vif += factor[j, k] * factor[j, k]
        estimates.origin = math.hypot(estimates.origin, distance)
