"""Residual diagnostics, and the widening of textbook intervals that they call for.

A range of observations is divided into consecutive cells. The slope's variance is the block
jackknife over them (Künsch, "The jackknife and the bootstrap for general stationary observations",
1989), which allows for any dependence within a cell, plus an AR(1) term for the cells' mean
residuals (as in Andrews and Monahan, 1992). Residuals are in units of their root mean square, and z
is standardized x.

>>> import numpy as np
>>> is_correlated(np.sin(np.arange(100) / 5)), is_correlated(np.sin(np.arange(100) ** 2))
(True, False)
"""

import math
from typing import Any

from numpy.typing import NDArray

from streamlr.core.records.settings import MAX_FEATURES
from streamlr.core.stats.estimates import Estimates
from streamlr.core.stats.jittable import fast_add, fast_max, fast_min, jittable, sum_values
from streamlr.core.stats.structs import Struct, define_struct, float_array
from streamlr.core.stats.sufficient_statistics import Floats

CELL_COUNT = 32  # more cells would miss slow noise, and fewer would make the widths erratic
MIN_POINTS = 12  # the tests have no power below this
MIN_CELLS = 5

CORRELATED, HETEROSCEDASTIC, VARIANCE_SHIFT, RANDOM_WALK = 1, 2, 4, 8  # flags in `evidence`

# Critical values. Each test has a false positive rate of about 0.003.
CORRELATION_Z = 2.75
GLEJSER_CHI2 = 12.5
EXCESS_Z = 3.5
MAX_RELATIVE_SIZE = 3.0  # of a residual in Glejser's test; more lets a heavy tail raise its rate

MAX_CORRELATION = 0.95  # between cells: it keeps a random walk's interval finite
MAX_LEVERAGE = 0.8  # of a cell, so that no single cell dominates the jackknife
MIN_ROBUST_DOF = 3.0
MIN_NOISE_SCALE = 0.25  # the noise at any x is at least this fraction of the overall noise
SLOW_NOISE_FACTOR = 3.0  # slow noise multiplies the residual variance by at most this
WALK_CORRELATION = 0.6  # cells with a higher correlation are forecast as a random walk
WALK_SPANS = 8  # the walk's variance is estimated from increments over this many subranges

CELL = define_struct(
    weight="f8",
    error="f8",
    z=float_array(MAX_FEATURES),
    z2=float_array(MAX_FEATURES),
    score=float_array(MAX_FEATURES),
)
"""Sums of 1, the residual e, z, z² and z·e, with weights that sum to 1 over the range."""
type Cells = NDArray[Any]


@jittable
def is_correlated(errors: Floats) -> bool:
    """Return whether `errors` have a significant positive autocorrelation at lag 1."""
    products = squares = 0.0
    later = errors[1:]
    for i in range(len(later)):
        products = fast_add(products, errors[i] * later[i])
        squares = fast_add(squares, later[i] * later[i])
    return bool(products * math.sqrt(len(errors)) > CORRELATION_Z * squares)


@jittable
def fit_noise_scale(estimates: Estimates, newest: Floats, count: int) -> None:
    """Test whether the noise varies with x and, if so, fit its scale along the best feature.

    Several features are also tested together, as the fitted y and as the root of the leverage.
    `newest` has a row for each z, one of residuals and three spare rows, each with `count` values.
    """
    p = estimates.p
    errors, sizes = newest[p, :count], newest[p + 1, :count]
    _compute_sizes(sizes, errors)
    best, best_column = 0.0, 0
    for j in range(p):
        statistic = _regress_sizes(estimates, newest[j, :count], sizes)
        if statistic > best:
            best, best_column = statistic, j
    test_count = p + 2 if p > 1 and best else p
    if test_count > p:
        combined, part = newest[p + 2, :count], newest[p + 3, :count]
        _compute_fitted(combined, estimates, newest)
        best = max(best, _regress_sizes(estimates, combined, sizes))
        _compute_distances(combined, part, estimates, newest)
        best = max(best, _regress_sizes(estimates, combined, sizes))
    if best > GLEJSER_CHI2 + 2 * math.log(test_count):
        estimates.evidence |= HETEROSCEDASTIC
        estimates.scale_column, z = best_column, newest[best_column, :count]
        for i in range(count):
            sizes[i] = abs(errors[i])
        _regress_sizes(estimates, z, sizes)
        _normalize_noise_scale(estimates, errors, z, MIN_NOISE_SCALE * sum_values(sizes) / count)


@jittable
def _compute_sizes(sizes: Floats, errors: Floats) -> None:
    """Fill `sizes` with the absolute `errors`, adjusted so that skewed noise passes the test.

    They are clipped, and the effect of the fit's own error is subtracted, as in Im, "Robustifying
    Glejser test of heteroskedasticity", 2000.
    """
    limit = signs = 0.0
    for i in range(len(errors)):
        limit = fast_add(limit, abs(errors[i]))
    limit *= MAX_RELATIVE_SIZE / len(errors)
    for i in range(len(errors)):
        signs = fast_add(signs, math.copysign(1.0 * (abs(errors[i]) < limit), errors[i]))
    mean_sign = signs / len(errors)
    for i in range(len(errors)):
        sizes[i] = fast_min(abs(errors[i]), limit) - mean_sign * errors[i]


@jittable
def _compute_fitted(out: Floats, estimates: Estimates, newest: Floats) -> None:
    """Fill `out` with the fitted y of the points in `newest`, in units of the residuals."""
    for j in range(estimates.p):
        term, z = estimates.terms[j], newest[j]
        slope = term.slope * term.sd_x / math.sqrt(estimates.mse) if term.vif else 0.0
        for i in range(len(out)):
            out[i] = (out[i] if j else 0.0) + slope * z[i]


@jittable
def _compute_distances(out: Floats, work: Floats, estimates: Estimates, newest: Floats) -> None:
    """Fill `out` with the Mahalanobis distance of each point in `newest` from the mean x."""
    for j in range(estimates.p):
        for k in range(j + 1):
            factor, z = estimates.factor[j, k], newest[k]
            for i in range(len(out)):
                work[i] = (work[i] if k else 0.0) + factor * z[i]
        for i in range(len(out)):
            out[i] = (out[i] if j else 0.0) + work[i] * work[i]
    for i in range(len(out)):
        out[i] = math.sqrt(out[i])


@jittable
def _regress_sizes(estimates: Estimates, z: Floats, sizes: Floats) -> float:
    """Regress `sizes` on `z` and |z| (Glejser, 1969) as the noise scale. Return the χ², n·R²."""
    count = len(z)
    center = sum_values(z) / count
    # Sums and cross products of z, a = |z| and the size s.
    zz = a = za = s = ss = zs = sa = 0.0
    for i in range(count):
        d, size = z[i] - center, sizes[i]
        zz, a, za = fast_add(zz, d * d), fast_add(a, abs(d)), fast_add(za, d * abs(d))
        s, ss = fast_add(s, size), fast_add(ss, size * size)
        zs, sa = fast_add(zs, d * size), fast_add(sa, abs(d) * size)
    total = ss - s * s / count
    if not (zz > 0 and total > 1e-9 * ss):
        estimates.scale_base, estimates.scale_slope, estimates.scale_abs_slope = s / count, 0.0, 0.0
        return 0.0
    # Orthogonalize |z| against z. If x has only two values, nothing remains.
    abs_variance = zz - a * a / count - za * za / zz
    abs_covariance = sa - a * s / count - za * zs / zz
    abs_slope = abs_covariance / abs_variance if abs_variance > 1e-9 * zz else 0.0
    estimates.scale_center, estimates.scale_base = center, (s - abs_slope * a) / count
    estimates.scale_slope, estimates.scale_abs_slope = (zs - abs_slope * za) / zz, abs_slope
    return float(count * (zs * zs / zz + abs_slope * abs_covariance) / total)


@jittable
def _normalize_noise_scale(
    estimates: Estimates, errors: Floats, z: Floats, min_size: float
) -> None:
    """Convert the scale from mean absolute residuals to multiples of the overall sd."""
    standardized = squares = 0.0
    for i in range(len(z)):
        d = z[i] - estimates.scale_center
        size = estimates.scale_base + estimates.scale_slope * d + estimates.scale_abs_slope * abs(d)
        size = fast_max(size, min_size)
        standardized = fast_add(standardized, errors[i] * errors[i] / (size * size))
        squares = fast_add(squares, errors[i] * errors[i])
    factor = math.sqrt(standardized / squares)
    estimates.scale_base *= factor
    estimates.scale_slope *= factor
    estimates.scale_abs_slope *= factor


@jittable
def _get_mean_error(cell: Struct) -> float:
    return float(cell.error / cell.weight)


@jittable
def _get_mean_z(cell: Struct) -> float:
    return float(cell.z[0] / cell.weight)


@jittable
def estimate_correlation(cells: Cells) -> float:
    """Return the lag-1 correlation of the cells' mean residuals, corrected for the fit's bias."""
    products, squares = 0.0, _get_mean_error(cells[0]) ** 2
    for g in range(1, len(cells)):
        products += _get_mean_error(cells[g - 1]) * _get_mean_error(cells[g])
        squares += _get_mean_error(cells[g]) ** 2
    observed = products / squares if squares > 0 else 0.0
    return min(max(observed + (2 + 4 * observed) / len(cells), 0.0), MAX_CORRELATION)


@jittable
def _to_influence(sums: Floats, line: Estimates) -> None:
    """Multiply `sums` by FᵀF in place, which gives a cell's influence on each slope."""
    p, factor = line.p, line.factor
    for j in range(p - 1, -1, -1):
        whitened = 0.0
        for k in range(j + 1):
            whitened += factor[j, k] * sums[k]
        sums[j] = whitened
    for k in range(p):
        influence = 0.0
        for j in range(k, p):
            influence += factor[j, k] * sums[j]
        sums[k] = influence


@jittable
def _estimate_variance(cells: Cells, j: int, rho: float) -> tuple[float, float]:
    """Return the variance of slope `j` (the level if −1) and its degrees of freedom."""
    jackknife = fourth_powers = noise = diagonal = off_diagonal = carried = 0.0
    for cell in cells:
        influence, score, leverage = cell.weight, cell.error, cell.weight
        if j >= 0:
            influence, score, leverage = cell.z[j], cell.score[j], leverage + cell.z2[j]
        square = (score / (1 - min(leverage, MAX_LEVERAGE))) ** 2
        jackknife, fourth_powers = jackknife + square, fourth_powers + square * square
        noise += _get_mean_error(cell) ** 2 / len(cells)
        diagonal = diagonal + influence * influence
        off_diagonal = off_diagonal + 2 * influence * carried
        carried = rho * (carried + influence)
    # The fit absorbs part of the slow noise, so the cells underestimate it.
    bias_correction = 1 / (1 - min(4 * rho / (1 - rho) / len(cells), 0.7))
    variance = jackknife + noise * max(bias_correction * (diagonal + off_diagonal) - diagonal, 0.0)
    if not fourth_powers > 0:
        return 0.0, float(len(cells))
    dof = min(3 * jackknife * jackknife / fourth_powers, len(cells) - 2.0)  # Satterthwaite
    return variance, max(dof * jackknife / variance, MIN_ROBUST_DOF)


@jittable
def are_clustered(cells: Cells, n: float) -> bool:
    """Return whether the mean residuals of `cells`, of `n` points in all, vary significantly."""
    between = 0.0
    for cell in cells:
        between += cell.error * _get_mean_error(cell) * n / len(cells)
    return between > 1 + EXCESS_Z * math.sqrt(2 / len(cells))


@jittable
def inflate_variances(estimates: Estimates, line: Estimates, cells: Cells, rho: float) -> None:
    """Set each variance in `estimates` as a multiple of the textbook's. This overwrites `cells`.

    `cells` hold the residuals from `line`, and `rho` is the correlation of their means.
    """
    for cell in cells:
        _to_influence(cell.z, line)
        _to_influence(cell.score, line)
    estimates.level_inflation = max(_estimate_variance(cells, -1, rho)[0] * line.dof, 1.0)
    estimates.robust_dof = min(len(cells) - 2.0, line.dof)
    for j in range(line.p):
        if line.terms[j].vif:
            variance, dof = _estimate_variance(cells, j, rho)
            estimates.terms[j].inflation = max(variance * line.dof / line.terms[j].vif, 1.0)
            estimates.robust_dof = min(estimates.robust_dof, dof)


@jittable
def is_time_like(cells: Cells) -> bool:
    """Return whether x increases from cell to cell, by much more than it varies within one."""
    between = within = 0.0
    for g in range(len(cells)):
        if g and _get_mean_z(cells[g]) <= _get_mean_z(cells[g - 1]):
            return False
        square = cells[g].z[0] * _get_mean_z(cells[g])
        between, within = between + square, within + cells[g].z2[0] - square
    return within < 0.1 * between


@jittable
def fit_random_walk(estimates: Estimates, line: Estimates, cells: Cells) -> None:
    """Fit a random walk with drift to `cells`, which hold the residuals from `line`."""
    lag, total, x = max(len(cells) // WALK_SPANS, 1), 0.0, line.terms[0]
    for g in range(lag, len(cells)):
        increment = _get_mean_error(cells[g]) - _get_mean_error(cells[g - lag])
        total += increment * increment / (_get_mean_z(cells[g]) - _get_mean_z(cells[g - lag]))
    estimates.diffusion = total / (len(cells) - lag) * line.mse / x.sd_x
    estimates.drift_variance = estimates.diffusion / (x.max_x - x.min_x)
    estimates.evidence |= RANDOM_WALK


@jittable
def widen_for_reversion(estimates: Estimates, past: Estimates) -> None:
    """Widen forecasts for a slope that may revert toward that of the `past` fit."""
    estimates.drift_variance += _get_half_slope_change(estimates, past) ** 2
    estimates.robust_dof = WALK_SPANS - 1


@jittable
def widen_for_slow_noise(estimates: Estimates, past: Estimates) -> None:
    """Widen the slope's interval toward the `past` slope, if the changes may be slow noise."""
    if past.mse < SLOW_NOISE_FACTOR * estimates.mse * estimates.n / estimates.dof:
        term, past_term = estimates.terms[0], past.terms[0]
        variance = past_term.slope_se**2 * past_term.inflation
        variance += 1.2 * _get_half_slope_change(estimates, past) ** 2
        term.inflation = max(term.inflation, variance / term.slope_se**2)
        estimates.evidence |= CORRELATED


@jittable
def _get_half_slope_change(estimates: Estimates, past: Estimates) -> float:
    return float(estimates.terms[0].slope - past.terms[0].slope) / 2
