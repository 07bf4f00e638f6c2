"""Converts a regression's buffer to the public records: State, Fit, Sample and Points."""

from ctypes import addressof
from typing import Any, get_args

import numpy as np

from streamlr.core.records.events import Status
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import Points, Sample
from streamlr.core.records.scores import Errors
from streamlr.core.records.settings import DEGREES, Settings
from streamlr.core.stats.curves import LOG_Y_CURVES, to_user_x, to_user_y
from streamlr.core.stats.fit import Fields, FitStatistics, build_fit_fields, finite_or_none
from streamlr.core.stats.segments import FORGOTTEN, OUTLIER
from streamlr.core.stats.structs import Struct, to_ctype
from streamlr.core.stats.sufficient_statistics import SufficientStatistics
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.forecast.record import build_forecast_fields
from streamlr.engine.kernel import queries
from streamlr.engine.kernel.queries import OVERALL_FIT
from streamlr.engine.layout import ERROR, SLOPE, T, W

STATUSES = get_args(Status)
MAX_LISTED_OUTLIERS = 5
MAX_LISTED_POINTS = 1000

_ComputedState = to_ctype(queries.STATE)
_ERROR_FIELDS = tuple(Errors.model_fields)
_DEFAULT_ENVELOPE = {"model": None, "version": 0, "updated_at": None, "lost": 0, "notice": None}


def to_fit(buffer: RegressionBuffer, stats: SufficientStatistics, settings: Settings) -> Fit:
    """Return the Fit of `stats`, which has the terms of `buffer`, with textbook intervals."""
    statistics = FitStatistics()
    queries.compute_fit.call(buffer.address, stats, addressof(statistics))
    return Fit.model_validate(build_fit_fields(statistics, settings))


def get_stored_fit(buffer: RegressionBuffer, index: int, settings: Settings) -> Fit:
    """Return the Fit of the statistics at `index` in the region `stats` of `buffer`."""
    return to_fit(buffer, buffer.get_region("stats")[index], settings)


def build_state_fields(buffer: RegressionBuffer, settings: Settings, envelope: Fields) -> Fields:
    """Return every field of the State. `envelope` has those that only the service knows."""
    header, computed = buffer.header, _ComputedState()
    queries.read_state.call(buffer.address, addressof(computed))
    fit_indexes = {OVERALL_FIT, computed.recent, computed.current}
    fits = {i: build_fit_fields(computed.fits[i], settings) for i in fit_indexes}
    overall, recent, errors = fits[OVERALL_FIT], fits[computed.recent], computed.errors

    drift = {
        "status": STATUSES[computed.status],
        "r2": recent["r2"],
        "live_r2": finite_or_none(computed.live_r2),
        "baseline_r2": finite_or_none(header.floor.baseline),
        "floor_r2": finite_or_none(computed.floor_r2),
        "r2_low": bool(header.floor.low),
        "events": header.events,
        "major_events": header.major_events,
    }
    fields = {
        **overall,
        **_DEFAULT_ENVELOPE,
        "settings": settings,
        **envelope,
        "newest_at": finite_or_none(header.clock.now),
        "x_is_time": bool(header.x_is_time),
        "current": fits[computed.current],
        "recent": recent,
        "sgd": _build_gradient_line(buffer, computed, overall, settings),
        "drift": drift,
        "set_aside": header.set_aside,
        "wild": _list_outliers(buffer, settings) if header.set_aside else (),
        "rejected": header.rejected + envelope.get("rejected", 0),
        "weightless": header.weightless,
        "forgotten": header.forgotten,
        "late": header.late,
        "errors": {name: finite_or_none(getattr(errors, name)) for name in _ERROR_FIELDS},
        "baseline": None,
        "seasonality": (),
    }
    if header.forecaster.is_active:
        fields |= build_forecast_fields(buffer, settings.curve)
    if settings.curve in DEGREES:
        fields["x_origin"] = header.x_origin
    return fields


def _build_gradient_line(
    buffer: RegressionBuffer, computed: Struct, overall: Fields, settings: Settings
) -> Fields:
    line: Fields = {"slope": None, "intercept": None, "diverged": computed.diverged}
    has_line = overall["n"] if settings.learning_rate else overall["intercept"] is not None
    if has_line and not computed.diverged:
        slopes = list(map(finite_or_none, buffer.get_region("vectors")[SLOPE].tolist()))
        line |= _build_slope_fields(slopes, settings)
        line["intercept"] = finite_or_none(computed.sgd_intercept)
    return line


def _list_outliers(buffer: RegressionBuffer, settings: Settings) -> list[Fields]:
    logged = sorted(entry for entry in buffer.get_region("outlier_log").tolist() if entry[0])
    return [
        {
            "number": int(number),
            "time": finite_or_none(time),
            "x": _label_by_feature([to_user_x(value, settings.curve) for value in x], settings),
            "y": to_user_y(y, settings.curve),
        }
        for number, time, *x, y in logged[-MAX_LISTED_OUTLIERS:]
    ]


def to_history(buffer: RegressionBuffer, settings: Settings) -> list[Sample]:
    samples = []
    for row in buffer.get_region("history")[: buffer.header.sample_count].tolist():
        n, time, intercept, r2, live_r2, *slopes = map(finite_or_none, row)
        fields = {"n": n, "time": time, "intercept": intercept, "r2": r2, "live_r2": live_r2}
        samples.append(Sample(**fields, **_build_slope_fields(slopes, settings)))
    return samples


def to_points(buffer: RegressionBuffer, settings: Settings) -> Points:
    flags, p = buffer.get_flags(), buffer.size.p
    indexes = np.flatnonzero(flags & FORGOTTEN == 0)[-MAX_LISTED_POINTS:]
    table = buffer.get_points()[:, indexes]
    predicted = to_user_y(table[p] - table[p + ERROR], settings.curve)
    table[0], table[p] = to_user_x(table[0], settings.curve), to_user_y(table[p], settings.curve)
    if settings.curve in LOG_Y_CURVES:
        table[p + ERROR] = table[p] - predicted
    columns = table.tolist()
    return Points(
        x=_label_by_feature(columns[:p], settings),
        y=columns[p],
        number=(indexes + buffer.header.ring_start + 1).tolist(),
        weight=columns[p + W],
        time=list(map(finite_or_none, columns[p + T])),
        error=columns[p + ERROR],
        wild=(flags[indexes] & OUTLIER != 0).tolist(),
    )


def _label_by_feature(values: list[Any], settings: Settings) -> Any:
    """Return `values` by feature name, or the only value for a model with one x."""
    return dict(zip(settings.features, values, strict=True)) if settings.features else values[0]


def _build_slope_fields(slopes: list[float | None], settings: Settings) -> Fields:
    if names := settings.term_names:
        return {"slope": None, "slopes": dict(zip(names, slopes, strict=True))}
    return {"slope": slopes[0]}
