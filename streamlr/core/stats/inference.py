"""Prediction and inverse prediction from a published State.

Each formula takes a float or an array alike.

>>> from streamlr import Regression
>>> model = Regression()
>>> _ = model.learn([1, 2, 3, 4], [5, 7, 9, 12])
>>> round(predict(model.state, 5).y, 2), round(invert(model.state, 14).x, 2)
(14.0, 5.0)
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlr.core.formatting.basis import describe_basis, describe_forecast
from streamlr.core.formatting.numbers import format_number
from streamlr.core.formatting.times import format_date, to_datetime
from streamlr.core.records.answers import Inverse as Inverse
from streamlr.core.records.answers import Prediction as Prediction
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import State
from streamlr.core.records.settings import DEGREES, FitName
from streamlr.core.stats import arguments, fieller
from streamlr.core.stats.crossing import MAX_WINDOWS, find_first_crossing, is_just_above
from streamlr.core.stats.curves import LOG_Y_CURVES, to_user_x
from streamlr.core.stats.fit import get_t_quantile
from streamlr.core.stats.line import Line, select_line
from streamlr.core.stats.predictor import FORECAST_DOF, Predictor
from streamlr.errors import InputError, NoFitError


def _select_predictor(state: State, fit: FitName | Fit | None, level: float) -> Predictor:
    line = select_line(state, fit, level)
    return Predictor(state, line, state.forecast if line.name == "forecast" else None)


def predict(
    state: State, x: Any, fit: FitName | Fit | None = None, level: float = 0.95, t: Any = None
) -> Prediction:
    """Return y at `x` and the time `t`. `x` is a number, a date, many, or features by name."""
    predictor, features = _select_predictor(state, fit, level), state.settings.features
    line = predictor.line
    values = (
        arguments.parse_features(x, line.fit)
        if features
        else [arguments.parse_single_x(x, state, line.fit)]
    )
    band = predictor.evaluate(values, None if t is None else arguments.parse_times(t, values))
    if not arguments.is_all_finite(band.y if band.upper is None else band.upper):
        raise InputError("x is so far from the data that the answer is too large for a float")
    x_values = dict(zip(features, values, strict=True)) if features else values[0]
    extrapolated = line.is_extrapolation(predictor.to_terms(values))
    return Prediction(
        x=x_values, extrapolated=extrapolated, **band._asdict(), **_describe(predictor)
    )


def _describe(predictor: Predictor) -> dict[str, Any]:
    """Return the fields that `Prediction` and `Inverse` have in common."""
    fields = predictor.line.describe_fit()
    if predictor.forecast:
        fields |= {"basis": describe_forecast(predictor.state), "widened": None}
    return fields


def invert(
    state: State,
    y: Any,
    fit: FitName | Fit | None = None,
    level: float = 0.95,
    given: Mapping[str, Any] | None = None,
) -> Inverse:
    """Return the x at which the prediction reaches `y`, within those whose interval holds `y`."""
    predictor, y = _select_predictor(state, fit, level), arguments.parse_numbers(y, "y")[0]
    line, settings = predictor.line, state.settings
    if settings.curve in LOG_Y_CURVES and np.any(y <= 0):
        raise InputError(f"y must be above 0 with the curve {settings.curve!r}")
    j, feature, values = arguments.select_unknown_feature(given, line, settings.features)
    is_forecast = state.x_is_time and line.name == "forecast"
    solve = _search_inverse if predictor.forecast or settings.curve in DEGREES else _solve_inverse
    try:
        x, lower, upper = solve(predictor, y, j, values)
    except NoFitError:
        if not (is_forecast and _has_reached(predictor, y).all()):
            raise
        x = lower = upper = y * math.nan
    if is_forecast:
        is_reached, newest = np.isnan(x) & _has_reached(predictor, y), _get_x_range(predictor, 0)[1]
        x, lower, upper = (np.where(is_reached, newest, value) for value in (x, lower, upper))
    result = {"x": _to_result(x), "lower": _to_result(lower), "upper": _to_result(upper)}
    if state.x_is_time and np.ndim(x) == 0:
        dates = {"date": "x", "earliest": "lower", "latest": "upper"}
        result |= {name: to_datetime(result[end]) for name, end in dates.items()}
    values[j] = x
    extrapolated = line.is_extrapolation(predictor.to_terms(values))
    extrapolated = extrapolated if np.ndim(extrapolated) else bool(extrapolated)
    return Inverse(
        y=y, feature=feature, extrapolated=extrapolated, **result, **_describe(predictor)
    )


def find_threshold_time(state: State, threshold: float) -> float:
    """Return when the forecast of a time series is first at or past `threshold`, or NaN if never.

    It differs from `invert` if a cycle has carried y across `threshold`: that gives the time of the
    return, and this that of the newest observation. It also omits the slow search for an interval.
    """
    predictor = _select_predictor(state, "forecast", 0.95)
    if not predictor.forecast and state.settings.curve not in DEGREES:
        return float(invert(state, threshold, "forecast").x)
    first, newest = _get_x_range(predictor, 0)
    start, now = (
        Predictor(state, predictor.line, None).evaluate_y([first]),
        predictor.evaluate_y([newest]),
    )
    if min(start, now) <= threshold <= max(start, now):
        return newest
    x = _search_crossing(predictor, threshold, 0, [newest], needs_interval=False)[0]
    return newest if math.isnan(x) and _has_reached(predictor, threshold) else x


def _get_x_range(predictor: Predictor, j: int) -> tuple[float, float]:
    low, high = (to_user_x(end, predictor.state.settings.curve) for end in predictor.line.ranges[j])
    return low, high


def _solve_inverse(predictor: Predictor, y: Any, j: int, values: list[Any]) -> tuple[Any, ...]:
    """Return the feature `j` at which a straight line reaches `y`, and Fieller's interval."""
    state, line, curve = predictor.state, predictor.line, predictor.state.settings.curve
    _check_slope(line, j, (state.settings.features or [state.settings.x_name or "x"])[j])
    height = np.log(y) if curve in LOG_Y_CURVES else y
    x = values[j] = line.centers[j] + (height - line.evaluate(values)) / line.slopes[j]
    if not arguments.is_all_finite(to_user_x(x, curve)):
        raise InputError("y is so far from the data that the answer is too large for a float")
    ends: tuple[Any, ...] = (
        x,
        *(fieller.compute_interval(line, values, j) if line.margins else (x * math.nan,) * 2),
    )
    if state.x_is_time:
        # A forecast must lie after the newest observation, unless the fit is of a past range.
        is_past = x < line.ranges[0][line.name != "between"]
        if np.ndim(x) == 0 and is_past:
            direction = "falling" if line.slopes[0] < 0 else "rising"
            raise NoFitError(
                f"{state.settings.y_name or 'y'} is {direction} and moving away from "
                f"{format_number(y)}, which its line passed on {format_date(to_user_x(x, curve))} "
                f"({describe_basis(line.fit)})"
            )
        ends = tuple(np.where(is_past, math.nan, end) for end in ends)
    return tuple(to_user_x(end, curve) for end in ends)


def _search_inverse(predictor: Predictor, y: Any, j: int, values: list[Any]) -> tuple[Any, ...]:
    """Return where a forecast or a polynomial first reaches `y`, and where its bounds do."""
    results = np.array([_search_crossing(predictor, target, j, values) for target in np.ravel(y)])
    if np.ndim(y):
        return tuple(results.T)
    if math.isnan(results[0, 0]):
        name = predictor.state.settings.y_name or "y"
        raise NoFitError(
            f"{name} is not predicted to reach {format_number(y)} ({_describe(predictor)['basis']})"
        )
    return tuple(results[0])


@np.errstate(all="ignore")
def _search_crossing(
    predictor: Predictor, y: float, j: int, values: list[Any], needs_interval: bool = True
) -> list[float]:
    """Search forward from the present if x is a time, and otherwise across the range of x."""
    (low, high), forecast = _get_x_range(predictor, j), predictor.forecast

    def evaluate(x: Any, field: str = "y") -> Any:
        point = [*values[:j], x, *values[j + 1 :]]
        if field == "y":
            return predictor.evaluate_y(point)
        return getattr(predictor.evaluate(point), field)

    is_forward = predictor.state.x_is_time and predictor.line.name != "between"
    periods = [season.period for season in predictor.state.seasonality if forecast and is_forward]
    start, span = (high if is_forward else low), max(periods, default=high - low)
    point_count = int(min(288 * span / min(periods, default=span), 4032))
    side = math.copysign(1, y - evaluate(start))
    if not is_forward and side * (evaluate(high) - evaluate(low)) < 0:
        span *= 1 if (side * (evaluate(np.linspace(low, high)) - y) >= 0).any() else -1

    def search(field: str, window_count: int = MAX_WINDOWS) -> float:
        return find_first_crossing(
            lambda x: side * (evaluate(x, field) - y), start, span, point_count, window_count
        )

    # Without a significant slope, only the next cycles are evidence of a crossing.
    is_level = is_forward and not _has_trend(predictor)
    x = search("y", 1 + len(periods) if is_level else MAX_WINDOWS)
    if math.isnan(x) or not needs_interval or evaluate(start, "lower") is None:
        return [x, math.nan, math.nan]
    ends = [search(field) for field in ("upper", "lower")[:: int(side)]]
    return [x, *ends[:: 1 if span > 0 else -1]]


def _has_trend(predictor: Predictor) -> bool:
    """Return whether the slope is significant, or the curve a polynomial."""
    line, forecast = predictor.line, predictor.forecast
    if forecast and forecast.slope_sd is not None:  # the line takes cycles for noise
        margin = get_t_quantile(FORECAST_DOF, line.level) * forecast.slope_sd
        if abs(forecast.horizons[-1].slopes[0]) > margin:
            return True
    return bool(line.fit.terms) or not line.margins or (line.fit.p_value or 0) < 1 - line.level


def _has_reached(predictor: Predictor, y: Any) -> Any:
    """Return whether a time series that does not approach `y` is at or past it now.

    It is if it has come from the other side. One that is just above `y` counts as past it too,
    since a limit is most often an upper one.
    """
    state, (first, newest) = predictor.state, _get_x_range(predictor, 0)
    now = predictor.evaluate_y([newest])
    start = Predictor(state, predictor.line, None).evaluate_y([first])
    overall = _select_predictor(state, "all", predictor.line.level)
    lowest = min(start, overall.evaluate_y([_get_x_range(overall, 0)[0]]))
    has_risen = (y <= now) & ((lowest <= y) | is_just_above(now, y))
    return np.asarray(has_risen | ((now <= y) & (y <= start) & _has_trend(predictor)))


def _check_slope(line: Line, j: int, name: str) -> None:
    """Raise NoFitError unless the slope of feature `j` is significant."""
    term = list(line.fit.terms.values())[j] if line.fit.terms else line.fit
    if not line.slopes[j] or (line.margins and (term.p_value or 0) >= 1 - line.level):
        subject = f"the slope of {name}" if line.fit.terms else "the slope"
        raise NoFitError(
            f"{subject} can't be told from 0 at the {line.level * 100:g}% level, "
            f"so no {name} can be given ({describe_basis(line.fit)})"
        )


def _to_result(value: Any) -> Any:
    """Return an array unchanged, and a scalar as a float, or as None for NaN."""
    if isinstance(value, np.ndarray) and value.ndim:
        return value
    return None if math.isnan(value) else float(value)
