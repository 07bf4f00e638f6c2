"""Parses the arguments of `predict` and `invert` into floats or arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamlr.core.records.columns import is_scalar, materialize_table, read_column, read_x
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import State
from streamlr.core.records.times import MAX_UNIX_TIME, MIN_UNIX_TIME, to_unix_seconds
from streamlr.core.stats.curves import LOG_X_CURVES, to_user_x
from streamlr.core.stats.line import Line
from streamlr.errors import InputError


def parse_single_x(x: Any, state: State, fit: Fit) -> Any:
    """Return the value or values in `x`, for a model with one x."""
    name = state.settings.x_name or "x"
    if type(x) is not float and isinstance(x, Mapping):
        if list(x) not in ([name], ["x"]):
            raise InputError(f"this model has one x, {name}, but received {', '.join(x)}")
        (x,) = x.values()
    values, is_date = parse_numbers(x, "x")
    curve = state.settings.curve
    low, high = (to_user_x(end, curve) for end in (fit.min_x, fit.max_x))
    _check_date_or_number(values, is_date, name, state.x_is_time, low, high)
    if curve in LOG_X_CURVES and np.any(values <= 0):
        raise InputError(f"{name} must be above 0 with the curve {curve!r}")
    return values


def parse_times(t: Any, x: list[Any]) -> Any:
    """Return `t` as Unix seconds: one time, or one for each of the values `x`."""
    times = parse_numbers(t, "t")[0]
    counts = {len(values) for values in (*x, times) if np.ndim(values)}
    if len(counts) > 1:
        raise InputError(f"t has {len(times):,} values, but x has another number")
    return to_unix_seconds(np.array(times, ndmin=1)).reshape(np.shape(times))[()]


def parse_features(x: Any, fit: Fit) -> list[Any]:
    """Return each feature's value or values in `x`, in the order of the terms of `fit`."""
    terms = fit.terms or {}
    values_by_name = _get_values_by_name(x, list(terms))
    problems = [f"{name} is not one of them" for name in values_by_name if name not in terms]
    problems += [f"{name} is missing" for name in terms if name not in values_by_name]
    if problems:
        raise InputError(f"give a value for each of {', '.join(terms)}: {problems[0]}")
    columns = []
    for name, term in terms.items():
        values, is_date = parse_numbers(values_by_name[name], name)
        # The State does not record which features were dates, so infer it from their ranges.
        minimum, maximum = term.min or 0.0, term.max or 0.0
        supplied_times = MIN_UNIX_TIME < minimum <= (fit.until or 0) <= maximum
        may_be_time = max(-minimum, maximum) > MIN_UNIX_TIME
        is_time = may_be_time if is_date else supplied_times
        _check_date_or_number(values, is_date, name, is_time, minimum, maximum)
        columns.append(values)
    if len({len(values) for values in columns if np.ndim(values)}) > 1:
        raise InputError("the features must all have the same number of values")
    return columns


def _get_values_by_name(x: Any, names: list[str]) -> Mapping[str, Any]:
    x = materialize_table(x)
    if isinstance(x, Mapping):
        return x
    if hasattr(x, "iloc") and x.ndim == 1:  # one row of a DataFrame
        return {str(name): value for name, value in x.items() if str(name) in names}
    if hasattr(type(x), "columns"):  # it may hold other columns too
        return {str(name): x[name] for name in x.columns if str(name) in names}
    parsed = read_x(x)
    if parsed.names:
        return dict(zip(parsed.names, np.atleast_2d(parsed.values.T), strict=True))
    if parsed.values.shape[-1] != len(names):
        return {}
    return dict(zip(names, parsed.values.T, strict=True))


def select_unknown_feature(
    given: Mapping[str, Any] | None, line: Line, features: Sequence[str] | None
) -> tuple[int, str | None, list[Any]]:
    """Select the one feature that is not in `given`.

    Return its index, its name, and the values of all features, with that one at its center.
    """
    names, given = list(features or ()), given or {}
    if not names:
        if given:
            raise InputError("this model has one x, so `given` must be empty")
        return 0, None, [line.centers[0]]
    missing = [name for name in names if name not in given]
    if len(missing) != 1 or len(given) != len(names) - 1:
        raise InputError(f"give all of {', '.join(names)} but the one to solve for")
    j = names.index(missing[0])
    values = parse_features({**given, missing[0]: line.ranges[j][0]}, line.fit)
    values[j] = line.centers[j]
    return j, missing[0], values


def _check_date_or_number(
    values: Any, is_date: bool, name: str, is_time: bool, minimum: Any, maximum: Any
) -> None:
    """Raise InputError for a date where numbers were learned, or the reverse."""
    if is_date and not is_time:
        raise InputError(
            f"{name} is not a time in this model: give a number, or push {name} as dates"
        )
    if is_time and not is_date:
        magnitude = abs(values)
        is_too_small = (magnitude < MIN_UNIX_TIME) & (magnitude * 10 < abs(maximum))
        is_implausible = is_too_small | (magnitude >= MAX_UNIX_TIME)
        if np.any(is_implausible & ((values < minimum) | (values > maximum))):
            raise InputError(
                f"{name} is a time in this model: give a date such as 2027-01-31T18:00, "
                "or Unix seconds"
            )


def parse_numbers(argument: Any, name: str) -> tuple[Any, bool]:
    """Return the `argument` called `name` as a float or an array, and whether it held dates."""
    values, is_date = argument, False
    if type(argument) is int and abs(argument) < MAX_UNIX_TIME:
        values = float(argument)
    elif type(argument) is not float:
        argument = materialize_table(argument)
        floats, is_date, _ = read_column(argument, name)
        values = float(floats[0]) if is_scalar(argument) else floats
    if not is_all_finite(values):
        raise InputError(f"{name} must be a finite number, or a date such as 2027-01-31T18:00")
    return values, is_date


def is_all_finite(values: Any) -> bool:
    return math.isfinite(values) if isinstance(values, float) else bool(np.isfinite(values).all())
