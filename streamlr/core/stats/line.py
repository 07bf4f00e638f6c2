"""The line that a query is evaluated on, and its prediction band. x may be floats or arrays."""

from collections.abc import Sequence
from operator import mul, sub
from typing import Any, NamedTuple, get_args

import numpy as np

from streamlr.core.formatting.basis import describe_basis, describe_range
from streamlr.core.records.fit import Fit, Margins
from streamlr.core.records.results import State
from streamlr.core.records.settings import FitName
from streamlr.core.stats.fit import get_t_quantile
from streamlr.core.stats.intervals import MIN_NOISE_SCALE
from streamlr.errors import InputError, NoFitError

_FIT_NAMES = get_args(FitName)


class Line(NamedTuple):
    """A fitted line in centered form: y = height + Σ slope·(x − center)."""

    name: Any
    fit: Fit
    height: float
    centers: list[float]
    slopes: list[float]
    ranges: list[tuple[Any, Any]]
    margins: Margins | None
    level: float

    def evaluate(self, x: Sequence[Any]) -> Any:
        y = self.height
        for j, value in enumerate(x):
            y = y + self.slopes[j] * (value - self.centers[j])
        return y

    def is_extrapolation(self, x: Sequence[Any]) -> Any:
        outside = False
        for j, (minimum, maximum) in enumerate(self.ranges):
            outside = outside | (x[j] < minimum) | (x[j] > maximum)
        return outside

    def whiten_x(self, x: Sequence[Any]) -> list[Any]:
        """Return terms whose squares sum to the slopes' contribution to the variance at `x`."""
        assert self.margins
        deviations = list(map(sub, x, self.centers, strict=False))
        return [sum(map(mul, row, deviations, strict=False)) for row in self.margins.slope_factor]

    def get_band(self, x: Sequence[Any]) -> tuple[Any, Any]:
        """Return the confidence band's squared half-width at `x`, and the noise's half-width."""
        margins, fit, parts = self.margins, self.fit, self.whiten_x(x)
        assert margins
        variance = margins.level_se * margins.level_se + sum(map(mul, parts, parts, strict=False))
        if margins.random_walk:
            diffusion, drift_variance = margins.random_walk
            horizon = _clip_below(x[0] - fit.max_x, 0)
            variance = variance + horizon * (diffusion + horizon * drift_variance)
        noise = get_t_quantile(fit.dof, self.level) * (fit.noise_sd or 0.0)
        if scale := margins.noise_scale:
            d = x[scale.column] - scale.center
            multiple = scale.base + scale.slope * d + scale.abs_slope * abs(d)
            noise = noise * _clip_below(multiple, MIN_NOISE_SCALE)
        return get_t_quantile(margins.dof, self.level) ** 2 * variance, noise

    def describe_fit(self) -> dict[str, Any]:
        """Return the fields that `Prediction` and `Inverse` have in common."""
        basis = describe_range(self.fit) if self.name == "between" else describe_basis(self.fit)
        widened = self.fit.widened if self.margins else None
        return {"level": self.level, "fit": self.name, "basis": basis, "widened": widened}


def select_line(state: State, fit: FitName | Fit | None, level: float) -> Line:
    """Return the line of `fit`: a name, None for the default, or a Fit from `between`."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    name: Any = fit or state.settings.default_fit
    if name in _FIT_NAMES:
        fit = state.fit(name)
    elif isinstance(fit, Fit):
        name = "between"
    else:
        raise InputError(f"fit must be forecast, current, all, recent or sgd, not {fit!r}")
    if fit.terms:
        terms = fit.terms.values()
        centers, slopes = [term.mean or 0.0 for term in terms], [term.slope for term in terms]
        ranges = [(term.min, term.max) for term in terms]
    else:
        centers, slopes, ranges = [fit.mean_x or 0.0], [fit.slope], [(fit.min_x, fit.max_x)]
    height, margins, reason = fit.center_y, fit.margins, fit.undefined
    if name == "sgd":
        height, margins = state.sgd.intercept, None
        slopes = list(state.sgd.slopes.values()) if state.sgd.slopes else [state.sgd.slope]
        reason = "the learning rate diverged" if state.sgd.diverged else reason
    if height is None or slopes.count(None) == len(slopes):
        subject = "that range" if name == "between" else f"the {name!r} fit"
        raise NoFitError(f"{subject} has no line: {reason}")
    if fit.through_origin:
        height = 0.0
    if fit.through_origin or name == "sgd":
        centers = [0.0] * len(centers)
    return Line(name, fit, height, centers, [b or 0.0 for b in slopes], ranges, margins, level)


def _clip_below(values: Any, minimum: float) -> Any:
    return max(values, minimum) if type(values) is float else np.maximum(values, minimum)
