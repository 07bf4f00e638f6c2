"""Compares the observations of a Fit with a frozen line. The Fit's moments make that exact."""

import math

import numpy as np

from streamlr.core.records.fit import Fit
from streamlr.core.records.scores import Baseline
from streamlr.core.stats.fit import CONFIDENCE_LEVEL, finite_or_none, get_t_quantile
from streamlr.core.stats.moments import get_x_moments
from streamlr.errors import NoFitError

_LINE_FIELDS = "slope", "slopes", "intercept", "fit"


@np.errstate(over="ignore", invalid="ignore")
def compare_with_baseline(baseline: Baseline | None, fit: Fit) -> Baseline:
    """Return the line of `baseline`, with the observations of `fit` against it."""
    if baseline is None:
        raise NoFitError("the model has no baseline: set one first")
    line = {name: getattr(baseline, name) for name in _LINE_FIELDS}
    if not fit.n or fit.mean_y is None or fit.sst is None:
        return Baseline(**line)
    own_slopes, means, covariance = get_x_moments(fit)
    slopes = np.array(list(baseline.slopes.values()) if baseline.slopes else [baseline.slope])
    expected = _evaluate_line(baseline, slopes, means)
    bias, variance = fit.mean_y - expected, fit.sst / fit.weight
    own_mse = variance if fit.sse is None else fit.sse / fit.weight
    slope_difference = own_slopes - slopes
    mse = own_mse + slope_difference @ covariance @ slope_difference
    if fit.through_origin:  # its moments are about 0
        mse += baseline.intercept * (baseline.intercept - 2 * (bias + baseline.intercept))
        variance -= fit.mean_y**2
    else:
        mse += bias * bias
    total, margin = bias * fit.weight, _get_bias_margin(baseline, fit, means) * fit.weight
    statistics = {
        "bias": bias,
        "rmse": math.sqrt(max(mse, 0)),
        "r2": 1 - mse / variance if variance > 0 else math.nan,
        "total_difference": total,
        "relative_difference": bias / expected if expected else math.nan,
    }
    fields = line | {name: finite_or_none(float(value)) for name, value in statistics.items()}
    interval = (total - margin, total + margin) if math.isfinite(total + margin) else None
    return Baseline(**fields, n=fit.n, first=fit.first, last=fit.last, total_difference_ci=interval)


def _evaluate_line(baseline: Baseline, slopes: np.ndarray, x: np.ndarray) -> float:
    """Return the line's y at `x`. A fitted line is taken from its center, for precision."""
    if baseline.fit and baseline.fit.center_y is not None:
        return float(baseline.fit.center_y + slopes @ (x - get_x_moments(baseline.fit)[1]))
    return float(baseline.intercept + slopes @ x)


def _get_bias_margin(baseline: Baseline, fit: Fit, means: np.ndarray) -> float:
    """Return the margin of the mean difference: from the noise of `fit`, and from the line."""
    if fit.margins:
        dof = fit.margins.dof
        level_se = fit.margins.level_se or (fit.noise_sd or 0) / math.sqrt(fit.n)
    elif fit.sse is None and fit.sst is not None and fit.n > 1:  # x is constant
        dof, level_se = fit.n - 1, math.sqrt(fit.sst / fit.weight / (fit.n - 1))
    else:
        return math.nan
    margin = get_t_quantile(dof, CONFIDENCE_LEVEL) * level_se
    if not (baseline.fit and (margins := baseline.fit.margins)):
        return margin
    offsets = means - get_x_moments(baseline.fit)[1] * (not baseline.fit.through_origin)
    parts = [np.dot(row, offsets[: len(row)]) for row in margins.slope_factor]
    return math.hypot(
        margin, get_t_quantile(margins.dof, CONFIDENCE_LEVEL) * math.hypot(margins.level_se, *parts)
    )
