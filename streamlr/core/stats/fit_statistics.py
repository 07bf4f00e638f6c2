"""Computes the statistics of a Fit from estimates, as statsmodels' WLS defines them.

This is all the arithmetic except Student's t, so that Python only has to name the results.
"""

import math

from streamlr.core.records.settings import MAX_FEATURES
from streamlr.core.stats.estimates import MIN_DOF, Estimates
from streamlr.core.stats.intervals import HETEROSCEDASTIC, RANDOM_WALK
from streamlr.core.stats.jittable import jittable
from streamlr.core.stats.structs import Struct, define_struct, float_array

DEFINED, TOO_FEW, X_CONSTANT, Y_CONSTANT, NO_ERROR_ESTIMATE, TOO_LARGE = range(6)

LINE = define_struct(
    n="i8", steps="i8", dof="f8", weight="f8", since="f8", until="f8", mean_y="f8", sst="f8",
    intercept="f8", center_y="f8", sse="f8", mse="f8", r2="f8",
    adjusted_r2="f8", residual_sd="f8", noise_sd="f8", intercept_se="f8",
)  # fmt: skip
"""Published under these names as fields of a Fit. An undefined one is not finite."""
DETAILS = define_struct(  # the inputs of the other fields, with robust standard errors
    undefined="i8",
    first="i8",
    level_first="i8",
    last="i8",
    evidence="i8",
    dof="f8",  # with the next, NaN where there is no error estimate
    intercept_se="f8",
    level_se="f8",  # not finite if any part of the margins is not
)
TERM = define_struct(
    slope="f8", slope_se="f8", robust_se="f8", mean_x="f8", sd_x="f8", min_x="f8", max_x="f8",
    vif="f8",
)  # fmt: skip
FIT_STATISTICS = define_struct(
    line=LINE,
    details=DETAILS,
    noise_scale=define_struct(column="i8", center="f8", base="f8", slope="f8", abs_slope="f8"),
    random_walk=float_array(2),
    terms=(TERM, MAX_FEATURES),
    correlations=float_array(MAX_FEATURES, MAX_FEATURES),
    slope_factor=float_array(MAX_FEATURES, MAX_FEATURES),
)


@jittable
def fill_fit_statistics(out: Struct, estimates: Estimates, intercept: int) -> None:
    """Fill `out`, a struct of FIT_STATISTICS, from `estimates`."""
    line, details = out.line, out.details
    line.n = round(estimates.n)
    line.steps = estimates.steps
    line.dof = estimates.dof
    line.weight = estimates.weight
    line.since = estimates.since if estimates.first else math.nan
    line.until = estimates.until if estimates.first else math.nan
    line.mean_y = estimates.mean_y
    line.sst = (estimates.explained + estimates.mse) * estimates.weight
    details.first = estimates.first
    details.level_first = estimates.level_first
    details.last = estimates.last
    details.evidence = estimates.evidence

    has_line, slope_sum = False, 0.0
    for j in range(estimates.p):
        term, source = out.terms[j], estimates.terms[j]
        term.slope, term.slope_se, term.vif = source.slope, source.slope_se, source.vif
        term.robust_se = source.slope_se * math.sqrt(source.inflation)
        term.mean_x = source.mean_x
        term.sd_x = source.sd_x
        term.min_x = source.min_x
        term.max_x = source.max_x
        for k in range(estimates.p):
            out.correlations[j, k] = estimates.correlations[j, k]
        if source.vif:
            has_line, slope_sum = True, slope_sum + source.slope

    # NaN propagates from these two to each statistic that needs a line or degrees of freedom.
    one_or_nan = 1.0 if has_line else math.nan
    dof = one_or_nan * estimates.dof if estimates.dof >= MIN_DOF else math.nan
    mse = estimates.mse if estimates.dof else 0.0  # with no degrees of freedom, the fit is exact
    line.intercept = one_or_nan * estimates.intercept
    line.center_y = one_or_nan * estimates.center_y
    line.r2 = one_or_nan * estimates.r2
    line.sse = one_or_nan * mse * estimates.weight
    line.mse = one_or_nan * mse * (estimates.weight / (estimates.n or 1))
    _fill_uncertainty(out, estimates, dof, intercept)

    if not has_line:
        details.undefined = TOO_FEW if intercept and estimates.n < 1.5 else X_CONSTANT
    elif estimates.explained + estimates.mse == 0:
        details.undefined = Y_CONSTANT
    elif estimates.dof < MIN_DOF:
        details.undefined = NO_ERROR_ESTIMATE
    else:
        total = line.intercept + line.center_y + line.sse + line.mse + line.r2 + slope_sum
        details.undefined = DEFINED if math.isfinite(total) else TOO_LARGE


@jittable
def _fill_uncertainty(out: Struct, estimates: Estimates, dof: float, intercept: int) -> None:
    line, details = out.line, out.details
    mean_se = math.sqrt(estimates.mse / dof)
    noise_sd = mean_se * math.sqrt(estimates.n)
    level_se = mean_se * math.sqrt(estimates.weight / (estimates.level_weight or 1)) * intercept
    line.adjusted_r2 = 1 - (1 - estimates.r2) * (estimates.n - intercept - estimates.steps) / dof
    line.residual_sd = mean_se * math.sqrt(estimates.weight)
    line.noise_sd = noise_sd * estimates.noise
    line.intercept_se = math.hypot(level_se, mean_se * estimates.origin)

    inflation = 1.0
    for j in range(estimates.p):
        inflation = max(inflation, estimates.terms[j].inflation)
    robust_mean_se = mean_se * math.sqrt(inflation)
    # At any correlation, the level is known at least as well as from one observation.
    details.level_se = min(level_se * math.sqrt(estimates.level_inflation), max(noise_sd, level_se))
    details.intercept_se = math.hypot(details.level_se, robust_mean_se * estimates.origin)
    details.dof = estimates.robust_dof if math.isfinite(dof) else math.nan
    _fill_margins(out, estimates, robust_mean_se, intercept)


@jittable
def _fill_margins(out: Struct, estimates: Estimates, mean_se: float, intercept: int) -> None:
    factor, total = out.slope_factor, estimates.diffusion + estimates.drift_variance
    for j in range(estimates.p):
        for k in range(j + 1):
            factor[j, k] = mean_se * estimates.factor[j, k] / (estimates.terms[k].sd_x or 1)
            total += factor[j, k]
    if not math.isfinite(total):
        out.details.level_se = math.nan
    if estimates.evidence & HETEROSCEDASTIC:
        scale, x = out.noise_scale, estimates.terms[estimates.scale_column]
        scale.column, scale.base = estimates.scale_column, estimates.scale_base
        scale.center = x.mean_x * intercept + estimates.scale_center * x.sd_x
        scale.slope = estimates.scale_slope / x.sd_x
        scale.abs_slope = estimates.scale_abs_slope / x.sd_x
    if estimates.evidence & RANDOM_WALK:
        # Beyond the data, the slope's variance already accounts for part of this.
        variance, end = factor[0, 0] ** 2, estimates.terms[0].max_x - estimates.terms[0].mean_x
        out.random_walk[0] = max(estimates.diffusion - 2 * variance * end, 0)
        out.random_walk[1] = max(estimates.drift_variance - variance, 0)
