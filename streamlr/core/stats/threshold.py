"""The present y of a time series, and the time left until it reaches its `threshold` setting."""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlr.core.records.columns import Floats
from streamlr.core.records.results import State
from streamlr.core.records.settings import DEGREES, Settings
from streamlr.core.stats import curves
from streamlr.core.stats.crossing import MIN_SLOPE_IN_SE, is_just_above
from streamlr.errors import InputError, NoFitError
lazy from streamlr.core.stats import inference  # a table of keys need not wait for scipy


def get_present_value(state: State) -> float | None:
    """Return the forecast of `state` for this moment, or None unless it has one against time."""
    try:
        return inference.predict(state, time.time(), "forecast").y if _is_series(state) else None
    except InputError, NoFitError:
        return None


def get_time_to_threshold(state: State) -> float | None:
    """Return the seconds until the forecast of `state` reaches its threshold, peaks included.

    Return 0 if it is there already, and None if it is not predicted to get there.
    """
    if (threshold := state.settings.threshold) is None or not _is_series(state):
        return None
    try:
        reached_at = inference.find_threshold_time(state, threshold)
    except InputError, NoFitError:
        return None
    return None if math.isnan(reached_at) else max(reached_at - time.time(), 0)


def project_key_lines(state: State, records: NDArray[Any]) -> tuple[Floats, Floats]:
    """Return both of the above for each key in `records`, with NaN for None.

    `state` is that of the keys' model. Both are of the `current` line, unless its cycles get there.
    """
    settings, now = state.settings, time.time()
    missing = np.full(len(records), np.nan)
    if not _is_series(state) or settings.curve in DEGREES:
        return missing, missing
    with np.errstate(all="ignore"):
        values = _evaluate_lines(records, now, settings)
        if settings.threshold is None:
            return values, missing
        line_times, peak_times = _find_crossing_times(records, settings), records["peak_at"]
        return values, np.maximum(np.where(np.isnan(peak_times), line_times, peak_times) - now, 0)


@np.errstate(all="ignore")
def get_line_threshold(settings: Settings) -> float:
    """Return the threshold of `settings` in the units of a line, or NaN if there is none."""
    if settings.threshold is None:
        return math.nan
    is_log = settings.curve in curves.LOG_Y_CURVES
    return float(np.log(settings.threshold)) if is_log else settings.threshold


def _is_series(state: State) -> bool:
    return state.x_is_time and not state.settings.features


def _evaluate_lines(records: NDArray[Any], times: Any, settings: Settings) -> Floats:
    (term,) = curves.to_terms(times, settings.curve, None)
    return np.asarray(
        curves.to_user_y(records["intercept"] + records["slope"] * term, settings.curve)
    )


def _find_crossing_times(records: NDArray[Any], settings: Settings) -> Floats:
    """Return when each line reaches the threshold, or -inf if it rests at or just above it."""
    threshold = settings.threshold or 0.0
    crossing = (get_line_threshold(settings) - records["intercept"]) / records["slope"]
    has_trend = np.abs(records["slope"]) > MIN_SLOPE_IN_SE * np.nan_to_num(records["slope_se"])
    is_approached = has_trend & (crossing >= records["min_x"])
    newest = _evaluate_lines(records, records["newest_at"], settings)
    has_risen = has_trend & (records["slope"] > 0)
    is_past = (newest >= threshold) & (has_risen | is_just_above(newest, threshold))
    otherwise = np.where(is_past, -np.inf, np.nan)
    return np.where(is_approached, curves.to_user_x(crossing, settings.curve), otherwise)
