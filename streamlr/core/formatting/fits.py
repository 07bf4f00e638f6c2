"""Describe a fit in words, with the names of the model's columns."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from streamlr.core.formatting import numbers
from streamlr.core.formatting.basis import describe_basis, describe_range, describe_window
from streamlr.core.formatting.numbers import (
    Interval,
    format_count,
    format_number,
    format_precise,
    format_with_margin,
    get_margin,
)
from streamlr.core.formatting.times import choose_time_unit, format_date

if TYPE_CHECKING:
    from streamlr.core.records.fit import Fit, Term
    from streamlr.core.records.results import State
    from streamlr.core.records.scores import Baseline
    from streamlr.core.records.settings import FitName

_ROUNDING_FRACTION = 1e-24  # of the total sum of squares: a perfect fit leaves less than this
_MAX_EXPONENT = 709  # above which exp overflows
_MAX_SPAN_IN_SD = 5  # of x: evenly spaced dates span 3.5, and a few stray ones make it far more


class HasSlopes(Protocol):
    """A KeyInfo, a Sample of the history, or a GradientLine."""

    @property
    def slope(self) -> float | None: ...
    @property
    def slopes(self) -> Mapping[str, float | None] | None: ...


class FitFormatter(NamedTuple):
    """Formats one fit of a model. Each sentence starts in lower case and has no full stop."""

    state: State
    fit: Fit
    name: str
    """`forecast` (whose Fit is `current`), `current`, `all` or `recent`; or `range` or `pooled`."""

    @classmethod
    def from_state(cls, state: State, name: FitName | None = None) -> Self:
        """Select the fit `name` of `state`, or its default. `sgd` selects `current`."""
        name = name or state.settings.default_fit
        name = "current" if name == "sgd" else name
        return cls(state, state.fit(name), name)

    @property
    def x_name(self) -> str:
        return self.state.settings.x_name or ("time" if self.x_is_time else "x")

    @property
    def y_name(self) -> str:
        return self.state.settings.y_name or "y"

    @property
    def x_is_time(self) -> bool:
        """Whether the model has a single x, which is a time."""
        return self.state.x_is_time and not self.state.settings.features

    @property
    def y_term(self) -> str:
        """What the fitted line gives: y, or its logarithm."""
        is_log = self.state.settings.curve in ("exponential", "power")
        return f"ln({self.y_name})" if is_log else self.y_name

    @property
    def x_term(self) -> str:
        """What the fitted line's first slope multiplies: x, or its logarithm."""
        is_log = self.state.settings.curve in ("log", "power")
        return f"ln({self.x_name})" if is_log else self.x_name

    @property
    def has_time_slope(self) -> bool:
        """Whether the fit has one slope, which is a rate per second."""
        return self.x_is_time and self.state.settings.curve in ("linear", "exponential")

    @property
    def has_line(self) -> bool:
        return self.fit.slope is not None or bool(self._get_defined_terms())

    @property
    def has_intercept(self) -> bool:
        """Whether to show the intercept: against time it is y in 1970, and each key has its own."""
        return self.state.settings.intercept and not self.x_is_time and self.name != "pooled"

    @property
    def terms(self) -> dict[str | None, Fit | Term]:
        """The record that holds each feature's slope. The key None stands for a single x."""
        terms = self.fit.terms or {}
        names = self.state.settings.term_names or [None]
        return {name: terms.get(name or "", self.fit) for name in names}

    @property
    def slope_unit(self) -> tuple[str, int]:
        """The name and size of the unit of x in which slopes are given, for all fits alike."""
        return self._time_unit if self.has_time_slope else (f"{self._x_step} of {self.x_term}", 1)

    @property
    def _x_step(self) -> str:
        is_percent = "x" in self.state.settings.percent_columns and self.x_term == self.x_name
        return "100%" if is_percent else "unit"

    @property
    def is_percent_line(self) -> bool:
        """Whether the fitted line gives a percentage, and not its logarithm."""
        return "y" in self.state.settings.percent_columns and self.y_term == self.y_name

    @property
    def _time_unit(self) -> tuple[str, int]:
        if self.state.terms:  # a polynomial
            return choose_time_unit((self.state.until or 0) - (self.state.since or 0))
        if self.state.sd_x is None:  # a model with keys
            return choose_time_unit(_get_x_span(self.fit))
        has_stray_dates = _get_x_span(self.state) > _MAX_SPAN_IN_SD * self.state.sd_x
        return choose_time_unit(_get_x_span(self.state.current if has_stray_dates else self.state))

    @property
    def basis(self) -> str:
        """A description of the observations that the fit covers."""
        settings, observations = self.state.settings, format_count(self.fit.n, "observation")
        match self.name:
            case "all":
                return f"all {observations}"
            case "recent" if settings.half_life:
                return f"recent observations ({describe_window(settings)})"
            case "recent" if settings.timed:
                return f"the {describe_window(settings)}, {observations}"
            case "recent":
                return f"the last {observations}"
            case "range":
                return describe_range(self.fit)
            case "pooled":
                return f"{observations}, each key at its own level"
        return describe_basis(self.fit)

    def format_x(self, value: float | None, margin: float | None = 0) -> str:
        """Format `value` as an x, precisely enough to resolve `margin`. A time becomes a date."""
        return (
            format_date(value, margin) if self.x_is_time else self.format_value("x", value, margin)
        )

    def format_value(
        self, column: str, value: float | None, margin: float | None = None, digits: int = 6
    ) -> str:
        """Format `value` in the unit of `column`: `y`, `x` or `x.FEATURE`."""
        if value is None or column not in self.state.settings.percent_columns:
            return format_precise(value, margin, digits)
        return f"{format_precise(100 * value, margin and 100 * margin, digits)}%"

    def format_bounds(self, column: str, bounds: Interval | None) -> str:
        """Format the interval `bounds` in the unit of `column`."""
        if bounds is None or column not in self.state.settings.percent_columns:
            return numbers.format_interval(bounds)
        return (
            numbers.format_interval((100 * bounds[0], 100 * bounds[1])).replace(" to", "% to") + "%"
        )

    def scale_slope(self, line: Fit | Term) -> tuple[float | None, Interval | None]:
        """Return the slope of `line` and its interval, per `slope_unit`."""
        return scale_term(line, self.slope_unit[1])

    def get_slopes(self, line: HasSlopes) -> list[float | None]:
        """Return the slopes of `line` per `slope_unit`, in the order of `terms`."""
        if features := self.state.settings.term_names:
            return [(line.slopes or {}).get(name) for name in features]
        return [line.slope and line.slope * self.slope_unit[1]]

    def get_slope_margins(self) -> list[float | None]:
        return [get_margin(self.scale_slope(term)[1]) for term in self.terms.values()]

    def get_slope_labels(self) -> list[str]:
        return list(map(self.get_slope_label, self.terms))

    def get_slope_label(self, feature: str | None = None) -> str:
        """Return the table heading for the slope of `feature`."""
        if feature is not None:
            return f"slope of {feature}"
        label = "slope" if self.y_term == self.y_name else f"slope of {self.y_term}"
        return f"{label} per {self.slope_unit[0]}" if self.has_time_slope else label

    def format_slope(self, digits: int = 4) -> str:
        """Format the slope, such as `3.04 per day`, or each feature's slope after its name."""
        if terms := self._get_defined_terms():
            return ", ".join(
                f"{name} {self._format_term(term, digits)}" for name, term in terms.items()
            )
        unit_suffix = f" per {self.slope_unit[0]}" if self.has_time_slope and self.has_line else ""
        if unit_suffix and self.is_percent_line:
            slope, bounds = self.scale_slope(self.fit)
            return self.format_value("y", slope, get_margin(bounds), digits) + unit_suffix
        return self._format_term(self.fit, digits) + unit_suffix

    def format_equation(self, digits: int = 6) -> str:
        """Format the equation, such as `reading = 1.02 × reference − 0.4`, or why there is none."""
        fit = self.fit
        if not self.has_line:
            return f"no line: {self.explain_undefined()}"
        is_series = self.x_is_time and self.x_term == self.x_name
        if is_series and not fit.through_origin and self.name != "pooled":
            return self._format_time_equation(digits)
        terms: dict[str, Fit | Term] = {**self._get_defined_terms()} or {self.x_term: fit}
        parts = [
            self._format_term(term, digits) + self._format_multiplier(name)
            for name, term in terms.items()
        ]
        if self.name == "pooled":
            parts.append("each key's own level")
        elif fit.intercept:
            parts.append(format_precise(fit.intercept, get_margin(fit.intercept_ci), digits))
        return f"{self.y_term} = {_join_signed(parts)}"

    def format_baseline(self, baseline: Baseline) -> str:
        """Format the equation of the frozen line of `baseline`, such as `actual = 1 × forecast`."""
        if baseline.fit:
            return self._replace(fit=baseline.fit, name="range").format_equation()
        slopes = baseline.slopes or {self.x_term: (baseline.slope or 0) * self.slope_unit[1]}
        parts = [format_number(b) + self._format_multiplier(name) for name, b in slopes.items()]
        parts += [format_number(baseline.intercept)] if baseline.intercept else []
        return f"{self.y_term} = {_join_signed(parts)}"

    def describe_trend(self) -> str:
        """Describe the slope of a single x. Only a significant slope is given a direction."""
        unit, (slope, bounds) = self.slope_unit[0], self.scale_slope(self.fit)
        if slope is None:
            return self.format_equation() if self.has_line else self.explain_undefined()
        margin = get_margin(bounds)
        if not slope and not margin:
            return f"{self.y_name} does not move with {self.x_name}"
        unit = f"per {unit}"
        if self.is_percent_line:
            slope, margin, unit = 100 * slope, margin and 100 * margin, f"percentage points {unit}"
        if margin is not None and margin >= abs(slope):
            estimate = f"{format_with_margin(slope, margin)} {unit}"
            return f"{self.y_term} has no clear trend: its slope is {estimate}"
        verb = "rises" if slope > 0 else "falls"
        return f"{self.y_term} {verb} by {format_with_margin(abs(slope), margin)} {unit}"

    def describe_quality(self) -> str:
        """Explain the fit's R² and residual standard deviation."""
        fit = self.fit
        if fit.r2 is None:
            return self.explain_undefined()
        if not fit.dof:
            return "a line fits so few points exactly, so this says nothing yet"
        percentage = f"{fit.r2:z.0%}" if fit.r2 <= 0.99 or self.format_r2() == "1" else "over 99%"
        text = f"the line explains {percentage} of the variation in {self.y_term}"
        if fit.through_origin:
            text += " about 0"
        error = format_number(fit.noise_sd, 3)
        if self.is_percent_line:
            error = self.format_value("y", fit.noise_sd, digits=3)
        return f"{text}; the typical error is {error}" if fit.noise_sd else text

    def format_r2(self, decimals: int = 3) -> str:
        return format_fit_r2(self.fit, decimals)

    def explain_undefined(self) -> str:
        """Explain why the fit has no slope or no R²."""
        subject = "every observation" + " that it covers" * (self.fit.n < self.state.n)
        reasons = {
            "x constant": f"{subject} has the same {self.x_name}",
            "y constant": f"{subject} has the same {self.y_name}, so there is nothing to explain",
        }
        return reasons.get(self.fit.undefined or "", self.fit.undefined or "")

    def list_caveats(self) -> list[str]:
        return list_fit_caveats(self.fit)

    def insert_column_names(self, message: str) -> str:
        """Replace the words x and y in `message` by their names, except within quotes or names."""
        names = {self.x_name, self.y_name, *(self.state.settings.features or ())}
        replacements = {"x": self.x_name, "y": self.y_name} | {name: name for name in names}
        literals = map(re.escape, sorted(names - {"x", "y"}, key=len, reverse=True))
        pattern = "|".join([r"\B'[^']*'", *literals, r"\b[xy]\b"])
        return re.sub(pattern, lambda match: replacements.get(match[0], match[0]), message)

    def _get_defined_terms(self) -> dict[str, Term]:
        terms = self.fit.terms or {}
        return {name: term for name, term in terms.items() if term.slope is not None}

    def _format_term(self, line: Fit | Term, digits: int) -> str:
        slope, bounds = self.scale_slope(line)
        return format_precise(slope, get_margin(bounds), digits)

    def _format_time_equation(self, digits: int) -> str:
        """Format the latest y and the rate of change, since the intercept is y in 1970."""
        fit, (unit, seconds) = self.fit, self._time_unit
        time, latest, slope = self._evaluate_newest()
        margin, rate = fit.noise_sd or None, self.format_slope(digits).removeprefix("-")
        if fit.terms:
            rate = f"{self.format_value('y', abs(slope) * seconds, digits=4)} per {unit}"
        elif self.y_term != self.y_name:
            with suppress(OverflowError):
                rate = f"{format_number(abs(math.expm1(slope * seconds)) * 100, 4)}% per {unit}"
            latest, margin = math.exp(min(latest, _MAX_EXPONENT)), None
        trend = f"{'falling' if slope < 0 else 'rising'} {rate}" if slope else "flat"
        y_text = self.format_value("y", latest, margin, digits)
        return f"{self.y_name} = {y_text} at {format_date(time)}, {trend}"

    def _evaluate_newest(self) -> tuple[float, float, float]:
        """Return the largest x of a line or a polynomial, with its value and derivative there."""
        fit, y = self.fit, self.fit.center_y or 0
        if not fit.terms:
            x, slope = fit.max_x or 0, fit.slope or 0
            return x, y + slope * (x - (fit.mean_x or 0)), slope
        x, slope = next(iter(fit.terms.values())).max or 0, 0.0
        for power, term in enumerate(fit.terms.values(), 1):
            base = x if power == 1 else x - (self.state.x_origin or 0)
            y += (term.slope or 0) * (base**power - (term.mean or 0))
            slope += (term.slope or 0) * power * base ** (power - 1)
        return x, y, slope

    def _format_multiplier(self, term_name: str) -> str:
        """Format what follows the slope of `term_name` in an equation."""
        if self.has_time_slope:
            return f" per {self.slope_unit[0]}"
        if (origin := self.state.x_origin) and term_name[:-1] == f"{self.x_name}^":
            difference = _join_signed([self.x_name, format_precise(-origin, 0)])
            return f" × ({difference})^{term_name[-1]}"
        return f" × {term_name}"


def _join_signed(parts: list[str]) -> str:
    """Join the terms `parts` of a sum, with a minus sign before each negative one."""
    signed = (f"− {part[1:]}" if part.startswith("-") else f"+ {part}" for part in parts[1:])
    return " ".join([parts[0], *signed])


def describe_widening(reason: str | None) -> str | None:
    """Describe intervals that were widened for `reason`, or return None without one."""
    return reason and f"intervals are widened for {reason}"


def _get_x_span(fit: Fit) -> float:
    return (fit.max_x or 0) - (fit.min_x or 0)


def scale_term(term: Fit | Term, unit_size: int) -> tuple[float | None, Interval | None]:
    """Return the slope of `term` and its interval, per `unit_size` units of x."""
    slope, bounds = term.slope and term.slope * unit_size, term.slope_ci
    return slope, bounds and (bounds[0] * unit_size, bounds[1] * unit_size)


def format_fit_r2(fit: Fit, decimals: int) -> str:
    """Format the R² of `fit`, as `1 − 1e-20` if a float cannot distinguish it from 1."""
    if fit.r2 == 1 and fit.sse and fit.sst and fit.sse / fit.sst > _ROUNDING_FRACTION:
        return f"1 − {fit.sse / fit.sst:.1g}"
    return numbers.format_r2(fit.r2, decimals)


def list_fit_caveats(fit: Fit) -> list[str]:
    """List the reasons to read the slopes of `fit` and their intervals with caution."""
    caveats = [describe_widening(fit.widened), fit.remark]
    undefined = {name: term for name, term in (fit.terms or {}).items() if term.slope is None}
    if len(undefined) < len(fit.terms or ()):
        caveats += (f"{name} has no slope: {term.undefined}" for name, term in undefined.items())
    return [caveat for caveat in caveats if caveat]
