"""Freezes a line as a regression's baseline, and compares observations with it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlr.core.records.fit import Fit
from streamlr.core.records.scores import Baseline
from streamlr.core.records.settings import DEGREES, Settings
from streamlr.core.records.validity import is_value
from streamlr.core.stats import solution
from streamlr.core.stats.baseline import compare_with_baseline
from streamlr.core.stats.bounds import parse_bound
from streamlr.core.stats.sufficient_statistics import (
    FACTOR,
    MEAN,
    N_SQUARED,
    SLOPES,
    WEIGHT,
    Floats,
    N,
)
from streamlr.engine import range_queries
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.kernel import mutation
from streamlr.engine.layout import BASELINE_FIT
from streamlr.engine.scoring.baseline import MOVE_COUNT
from streamlr.engine.state import get_stored_fit
from streamlr.errors import InputError, NoFitError


def freeze_range(buffer: RegressionBuffer, since: Any, until: Any, settings: Settings) -> None:
    """Make the fit from `since` to `until` the baseline, for the observations after it."""
    selection = range_queries.select_range(buffer, since, until, outward=False)
    fit, stats = range_queries.fit_selection(buffer, selection, settings)
    if not fit.margins:
        raise NoFitError(f"that range has no line to freeze: {fit.undefined}")
    start = (fit.last or 0) if until is not None else buffer.header.n
    _store_baseline(buffer, stats, start)
    textbook = get_stored_fit(buffer, BASELINE_FIT, settings).margins
    state = buffer.header.baseline
    assert textbook
    state.is_fitted, state.dof, state.level_se = 1, fit.margins.dof, fit.margins.level_se
    widened, plain = (math.hypot(*margins.slope_factor[-1]) for margins in (fit.margins, textbook))
    state.slope_factor = widened / plain if plain else 1.0
    mutation.rebuild_parts(buffer, mutation.BASELINE)


def parse_line(slopes: Any, intercept: Any, settings: Settings) -> Floats:
    """Return `slopes`, one number or a mapping by name, and then `intercept`, as an array."""
    if settings.curve in DEGREES:
        raise InputError(f"the baseline of a {settings.curve} curve must be the fit of a range")
    names, ordered = settings.features or (settings.x_name or "x",), slopes
    if isinstance(slopes, Mapping):
        ordered = [slopes[name] for name in names] if slopes.keys() == set(names) else []
    try:
        values = np.array([*np.ravel(ordered), intercept or 0.0], float)
    except TypeError, ValueError, OverflowError:
        values = np.empty(0)
    if len(values) != len(names) + 1 or not is_value(values).all():
        raise InputError(
            f"a baseline needs a finite intercept, and a slope for {', '.join(names)}, "
            f"but received {intercept!r} and {slopes!r}"
        )
    return values


def freeze_line(buffer: RegressionBuffer, values: Floats, since: Any, settings: Settings) -> None:
    """Make `values`, from `parse_line`, the baseline of the observations from `since` on."""
    stats, p = np.zeros_like(buffer.get_region("stats")[BASELINE_FIT]), buffer.size.p
    stats[N] = stats[N_SQUARED] = stats[WEIGHT] = 1
    stats[FACTOR:-1, :p], stats[FACTOR:-1, p], stats[MEAN, p] = np.eye(p), values[:p], values[p]
    solution.solve_slopes(stats)
    start = 0
    if since is not None:
        bound, next_number = parse_bound(since, "since"), buffer.header.n + 1
        if bound and bound[0] == "number" and bound[1] > next_number:
            raise InputError(f"since is {since!r}, but the next observation is {next_number:,}")
        first = range_queries.fit_range(buffer, since, None, settings).first
        start = first - 1 if first else buffer.header.n
    _store_baseline(buffer, stats, start)
    mutation.rebuild_parts(buffer, mutation.BASELINE)


def _store_baseline(buffer: RegressionBuffer, stats: Any, start: int) -> None:
    clear_baseline(buffer)
    buffer.get_region("stats")[BASELINE_FIT] = stats
    buffer.header.baseline.is_set, buffer.header.baseline.start = 1, start


def clear_baseline(buffer: RegressionBuffer) -> None:
    """Remove the baseline of `buffer`, if it has one."""
    buffer.header.baseline = type(buffer.header.baseline)()
    buffer.header.revision += 1


def compare_after_baseline(buffer: RegressionBuffer, settings: Settings) -> Baseline:
    """Return the baseline, with the observations that have come after it."""
    start = buffer.header.baseline.start
    fit = range_queries.fit_range(buffer, start + 1, None, settings)
    return compare_with_baseline(_read_line(buffer, settings), fit)


def compare_newest(buffer: RegressionBuffer, settings: Settings) -> tuple[Fit, Baseline]:
    """Return the fit of the observations that a departure is judged by, and their comparison."""
    header = buffer.header
    start = int(max(header.n - MOVE_COUNT, header.baseline.start))
    fit = range_queries.fit_range(buffer, start + 1, None, settings)
    return fit, compare_with_baseline(_read_line(buffer, settings), fit)


def _read_line(buffer: RegressionBuffer, settings: Settings) -> Baseline:
    state, stats, fit = buffer.header.baseline, buffer.get_region("stats")[BASELINE_FIT], None
    slopes, names = stats[SLOPES, :-1].tolist(), settings.term_names
    if state.is_fitted and (fit := get_stored_fit(buffer, BASELINE_FIT, settings)).margins:
        rows = [[value * state.slope_factor for value in row] for row in fit.margins.slope_factor]
        widened = {
            "dof": state.dof,
            "level_se": state.level_se,
            "slope_factor": rows,
        }
        fit = fit.model_copy(update={"margins": fit.margins.model_validate(widened)})
    line = {"slopes": dict(zip(names, slopes, strict=True))} if names else {"slope": slopes[0]}
    return Baseline(**line, intercept=solution.get_intercept(stats), fit=fit)
