"""Converts a struct of FIT_STATISTICS to the fields of a `Fit`."""

from functools import cache, lru_cache
from itertools import compress
from math import isfinite
from operator import attrgetter
from typing import Any

from scipy.special.cython_special import stdtr, stdtrit

from streamlr.core.records.base import get_defaults
from streamlr.core.records.fit import Fit, Term
from streamlr.core.records.settings import Settings
from streamlr.core.stats import fit_statistics, intervals
from streamlr.core.stats.fit_statistics import FIT_STATISTICS
from streamlr.core.stats.structs import Struct, to_ctype

type Fields = dict[str, Any]

FitStatistics = to_ctype(FIT_STATISTICS)

CONFIDENCE_LEVEL = 0.95  # of the intervals in a Fit
COLLINEAR_VIF = 100  # the variance inflation factor above which a slope is reported as collinear

_FIT_DEFAULTS, _TERM_DEFAULTS = get_defaults(Fit), get_defaults(Term)
_LINE_FIELDS = FIT_STATISTICS["line"].names or ()
_read_line = attrgetter(*_LINE_FIELDS)
_SCALE_FIELDS = FIT_STATISTICS["noise_scale"].names or ()
_UNDEFINED_REASONS = {
    fit_statistics.DEFINED: None,
    fit_statistics.TOO_FEW: "too few points",
    fit_statistics.X_CONSTANT: "x constant",
    fit_statistics.Y_CONSTANT: "y constant",
    fit_statistics.NO_ERROR_ESTIMATE: "too few points for an error estimate",
    fit_statistics.TOO_LARGE: "too large for a float",
}
_EVIDENCE_NAMES = {
    intervals.CORRELATED: "correlated errors",
    intervals.HETEROSCEDASTIC: "noise that varies with x",
    intervals.VARIANCE_SHIFT: "noise that has changed",
    intervals.RANDOM_WALK: "a line that wanders",
}


def finite_or_none(value: float) -> float | None:
    return value if isfinite(value) else None


@lru_cache(maxsize=2048)
def get_t_quantile(dof: float, level: float) -> float:
    """Return the half-width, in standard errors, of a two-sided interval at `level`."""
    return -float(stdtrit(float(dof), (1 - level) / 2))


def build_fit_fields(statistics: Struct, settings: Settings) -> Fields:
    """Return every field of the Fit of `statistics`, a struct of FIT_STATISTICS."""
    fit, line, details = _FIT_DEFAULTS.copy(), _read_line(statistics.line), statistics.details
    fit.update(compress(zip(_LINE_FIELDS, line, strict=True), map(isfinite, line)))
    fit["through_origin"] = not settings.intercept
    fit["undefined"] = _UNDEFINED_REASONS[details.undefined]
    if not fit["n"]:
        reason = _UNDEFINED_REASONS[fit_statistics.TOO_FEW]
        return fit | {"mean_y": None, "sst": None, "undefined": reason}
    if details.first:
        fit["first"], fit["last"] = details.first, details.last
        fit["level_first"] = details.level_first
    if names := settings.term_names or ():
        fit |= _build_term_fields(names, statistics)
    if not settings.features:
        x = statistics.terms[0]
        fit["mean_x"], fit["sd_x"], fit["min_x"], fit["max_x"] = x.mean_x, x.sd_x, x.min_x, x.max_x
        _add_slope(fit, x, details.dof)
    if isfinite(details.dof):
        fit["intercept_ci"] = _compute_interval(fit["intercept"], details.intercept_se, details.dof)
        fit["widened"] = _describe_evidence(details.evidence)
    if isfinite(details.level_se):
        rows = [statistics.slope_factor[j][: j + 1] for j in range(len(names) or 1)]
        fit["margins"] = {"dof": details.dof, "level_se": details.level_se, "slope_factor": rows}
        if details.evidence & intervals.HETEROSCEDASTIC:
            scale = statistics.noise_scale
            fit["margins"]["noise_scale"] = {name: getattr(scale, name) for name in _SCALE_FIELDS}
        if details.evidence & intervals.RANDOM_WALK:
            fit["margins"]["random_walk"] = statistics.random_walk[:]
    return fit


def _build_term_fields(names: tuple[str, ...], statistics: Struct) -> Fields:
    p, dof, term_fields = len(names), statistics.line.dof, {}
    terms = dict(zip(names, statistics.terms, strict=False))
    for (name, x), correlations in zip(terms.items(), statistics.correlations, strict=False):
        moments = {"mean": x.mean_x, "sd": x.sd_x, "min": x.min_x, "max": x.max_x}
        reason = _explain_missing_slope(x, dof)
        term_fields[name] = (
            _TERM_DEFAULTS | moments | {"correlations": correlations[:p], "undefined": reason}
        )
        _add_slope(term_fields[name], x, statistics.details.dof)
    fit: Fields = {
        "terms": term_fields,
        "slopes": {name: term["slope"] for name, term in term_fields.items()},
    }
    collinear = [name for name, x in terms.items() if x.vif > COLLINEAR_VIF]
    if len(collinear) > 1 and dof > p:
        listed = _join_words(collinear)
        fit["remark"] = f"{listed} are nearly collinear, so their slopes are hard to tell apart"
    return fit


def _explain_missing_slope(x: Struct, dof: float) -> str | None:
    if x.vif:
        return None
    if dof == 0:
        return "too few points"
    return "it follows from the features before it" if x.sd_x else "it is constant"


def _add_slope(fit: Fields, x: Struct, dof: float) -> None:
    fit["slope"], fit["slope_se"] = finite_or_none(x.slope), finite_or_none(x.slope_se)
    fit["slope_ci"] = _compute_interval(fit["slope"], x.robust_se, dof)
    if x.robust_se:
        fit["p_value"] = finite_or_none(2 * stdtr(dof, -abs(x.slope) / x.robust_se))
    elif x.slope:
        fit["p_value"] = 0.0


@cache
def _describe_evidence(evidence: int) -> str | None:
    reasons = [reason for kind, reason in _EVIDENCE_NAMES.items() if evidence & kind]
    return _join_words(reasons) if reasons else None


def _join_words(items: list[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _compute_interval(value: float | None, se: float, dof: float) -> tuple[float, float] | None:
    if value is None or not isfinite(se):
        return None
    half_width = get_t_quantile(dof, CONFIDENCE_LEVEL) * se
    return (value - half_width, value + half_width) if isfinite(abs(value) + half_width) else None
