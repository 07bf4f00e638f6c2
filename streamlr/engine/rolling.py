"""The fit of the window after every observation.

A count window slides without subtraction, as a queue made of two stacks: each window is a suffix
of the older points merged with a prefix of the newer ones (Tangwongsan, Hirzel and Schneider,
"Low-latency sliding-window aggregation in worst-case constant time", 2017). Other windows are read
from the regression after each observation.

>>> from streamlr import Regression
>>> Regression(window=2).rolling([1, 2, 3, 4], [1, 2, 4, 7]).slope
array([nan,  1.,  2.,  3.])
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numba import types

from streamlr.core.records.columns import Indexes
from streamlr.core.records.events import Event
from streamlr.core.records.observations import NO_LOW, Batch
from streamlr.core.records.settings import DEGREES
from streamlr.core.records.validity import get_valid_mask
from streamlr.core.stats import solution
from streamlr.core.stats.curves import LOG_Y_CURVES, to_terms, to_user_y
from streamlr.core.stats.segments import FORGOTTEN
from streamlr.core.stats.sufficient_statistics import (
    LOW,
    MEAN,
    N_SQUARED,
    SLOPES,
    WEIGHT,
    Floats,
    N,
    SufficientStatistics,
    center_on_origin,
    clear_statistics,
    copy_statistics,
    get_statistics_shape,
    merge_statistics,
)
from streamlr.engine.group import RegressionGroup
from streamlr.engine.jit.compiler import FLOATS, OUTPUT, TABLE, compiled, entry_point
from streamlr.engine.kernel import late, ranges, regions, window
from streamlr.engine.layout import LEVEL, LOWS, RECENT, W
from streamlr.engine.learner import NO_SPLITS
from streamlr.engine.scoring.errors import INTERVAL_Z

STACK_BYTES = 32 << 20

_INTERCEPT, _R2, _ERROR, _SLOPES = range(4)  # the rows of the result
_COLUMNS = "intercept", "r2", "predicted", "error", "expected", "lower", "upper", "z_score"


class Rolling(NamedTuple):
    """One value for each observation, or NaN if it is undefined or the observation was skipped."""

    slope: Floats
    """Of shape (n, p) with several features."""
    intercept: Floats
    r2: Floats
    predicted: Floats
    """The y that the window's fit predicted before this observation was learned."""
    error: Floats
    events: list[Event]
    features: tuple[str, ...] | None
    expected: Floats
    """The default prediction before this observation was learned, which the rest are about."""
    lower: Floats
    """With `upper`, its 95% prediction interval."""
    upper: Floats
    z_score: Floats
    """Its error, in standard deviations."""

    def by_column(self) -> dict[str, Floats]:
        """Return the values as a table's columns, with one slope column for each feature."""
        slopes = [f"slope_{name}" for name in self.features or ()] or ["slope"]
        columns = dict(zip(slopes, np.atleast_2d(self.slope.T), strict=True))
        return columns | {name: getattr(self, name) for name in _COLUMNS}

    def take(self, rows: Indexes) -> Self:
        return self._replace(**{name: getattr(self, name)[rows] for name in ("slope", *_COLUMNS)})


def learn_rolling(group: RegressionGroup, key: str, batch: Batch) -> Rolling:
    """Learn the conformed `batch` under `key`, and return the window's fit after each row."""
    header, size = group.get_buffer(key).header, group.settings.window
    scores, curve = np.full((2, len(batch.y)), math.nan), group.settings.curve
    is_in_sequence = not (header.held.total or (batch.t < header.clock.now).any())
    has_window_rows = isinstance(size, int) and header.ring_start <= max(header.n - size, 0)
    if is_in_sequence and has_window_rows and isinstance(size, int) and curve == "linear":
        out, events = _roll_by_count(group, key, batch, size, scores)
    else:
        out, events = _roll_stepwise(group, key, batch, scores)
    features, (forecast_error, sd) = group.settings.features, scores
    slope = out[_SLOPES:].T if features else out[_SLOPES]
    with np.errstate(all="ignore"):
        y = np.log(batch.y) if curve in LOG_Y_CURVES else batch.y
        forecast_error[np.isinf(sd) & (forecast_error == 0)] = math.nan  # no prediction yet
        sd[np.isinf(sd)] = math.nan
        predicted, center = to_user_y(y - out[_ERROR], curve), y - forecast_error
        error = batch.y - predicted if curve in LOG_Y_CURVES else out[_ERROR]
        ends = center, center - INTERVAL_Z * sd, center + INTERVAL_Z * sd
        expected, lower, upper = (to_user_y(end, curve) for end in ends)
        z_score = np.where(forecast_error == 0, 0 * sd, forecast_error / sd)
    fits = slope, out[_INTERCEPT], out[_R2], predicted, error
    return Rolling(*fits, events, features, expected, lower, upper, z_score)


def _roll_by_count(
    group: RegressionGroup, key: str, batch: Batch, size: int, scores: Floats
) -> tuple[Floats, list[Event]]:
    buffer, p, count = group.get_buffer(key), group.settings.width, len(batch.y)
    previous = buffer.get_points()[:, -size:]
    previous[p + W] *= buffer.get_flags()[-size:] & FORGOTTEN == 0
    events, skipped = group.learn(batch, key, scores), group.find_skipped()
    if len(skipped):
        learned = np.delete(np.arange(count), skipped)
        batch = batch.take(learned)
    out = np.empty((_SLOPES + p, len(batch.y)))
    shape = get_statistics_shape(p)
    stack = np.zeros((min(size, STACK_BYTES // (8 * math.prod(shape))) + 3, *shape))
    _slide_window(*_join_points(previous, batch, p, size), group.settings.intercept, stack, out)
    if len(skipped):
        out, learned_out = np.full((len(out), count), math.nan), out
        out[:, learned] = learned_out
    return out, events


def _join_points(previous: Floats, batch: Batch, p: int, size: int) -> tuple[Floats, ...]:
    """Return the values, lows and weights of the `previous` ring columns, and then of `batch`.

    `previous` is padded to a full window of `size` with points of weight 0.
    """
    count, old = len(batch.y), slice(size - previous.shape[1], size)
    table, w = np.zeros((size + count, p + 1)), np.zeros(size + count)
    table[old], w[old] = previous[: p + 1].T, previous[p + W]
    table[size:, :p], table[size:, p], w[size:] = batch.x.reshape(count, p), batch.y, batch.w
    previous_low = previous[p + LOWS :]
    low = np.zeros(table.shape) if len(previous_low) or len(batch.low) else NO_LOW
    if len(previous_low):
        low[old] = previous_low.T
    if len(batch.low):
        low[size:] = batch.low
    return table, low, w


@entry_point(TABLE, TABLE, FLOATS, types.int64, types.float64[:, :, ::1], OUTPUT)
def _slide_window(
    table: Floats, low: Floats, w: Floats, intercept: int, stack: Any, out: Floats
) -> None:
    """Fill `out` for the last points of `table`, which follow one full window."""
    count, size = out.shape[1], len(w) - out.shape[1]
    point, prefix, line, suffixes = stack[0], stack[1], stack[2], stack[3:]
    for first in range(0, count + 1, len(suffixes)):
        # Window i holds the points from i up to i + size.
        last = min(first + len(suffixes), count + 1) - 1
        clear_statistics(line)
        for i in range(first + size - 1, first - 1, -1):
            _load_point(point, table, low, w, i)
            merge_statistics(line, point)
            if i <= last:
                copy_statistics(suffixes[i - first], line)
        clear_statistics(prefix)
        for i in range(first, last + 1):
            window = suffixes[i - first]
            merge_statistics(window, prefix)
            if not intercept:
                center_on_origin(window)
            solution.solve_slopes(window)
            if i:
                _write_fit(out, i - 1, window)
            if i < count:
                _load_point(point, table, low, w, i + size)
                out[_ERROR, i] = _get_error(point, window)
                merge_statistics(prefix, point)


@compiled
def _load_point(point: SufficientStatistics, table: Floats, low: Floats, w: Floats, i: int) -> None:
    point[N], point[N_SQUARED], point[WEIGHT] = 1, 1, w[i]
    for j in range(table.shape[1]):
        point[MEAN, j], point[LOW, j] = table[i, j], low[i, j] if len(low) else 0.0


@compiled
def _get_error(point: SufficientStatistics, line: SufficientStatistics) -> float:
    return solution.get_mean_residual(point, line) if solution.get_rank(line) else math.nan


@compiled
def _write_fit(out: Floats, i: int, line: SufficientStatistics) -> None:
    out[_INTERCEPT, i], out[_R2, i] = solution.get_intercept(line), solution.get_r2(line)
    for j in range(line.shape[1] - 1):
        out[_SLOPES + j, i] = line[SLOPES, j] if solution.has_slope(line, j) else math.nan


def _transform_batch(group: RegressionGroup, key: str, batch: Batch) -> Floats:
    """Return the table of the terms and y of `batch`, as the window's line has them."""
    curve, header = group.settings.curve, group.get_buffer(key).header
    with np.errstate(all="ignore"):
        origin = header.x_origin
        if curve in DEGREES and group.settings.intercept and not header.n:
            origin = next(iter(batch.x[get_valid_mask(batch)]), 0.0)
        terms = [batch.x] if curve == "linear" else to_terms(batch.x, curve, origin)
        return np.column_stack([*terms, np.log(batch.y) if curve in LOG_Y_CURVES else batch.y])


def _roll_stepwise(
    group: RegressionGroup, key: str, batch: Batch, scores: Floats
) -> tuple[Floats, list[Event]]:
    count, indexes = len(batch.y), group.get_indexes([key])
    x, table = batch.x.reshape(count, group.settings.width), _transform_batch(group, key, batch)
    y, w, t = (np.ascontiguousarray(np.broadcast_to(v, count if len(v) else 0)) for v in batch[1:4])
    out, statuses = np.empty((_SLOPES + group.settings.term_count, count)), np.zeros(count, np.int8)
    raised: list[tuple[int, Event]] = []
    score = np.full((2, 1), math.nan)
    for i in range(count + 1):
        buffer = group.read_buffer(key)
        _read_window(buffer.address, table, batch.low, w, i, out)
        if i < count:
            row = slice(i, i + 1)
            single = Batch(x[row], y[row], w[row], t[row], batch.x_is_time, low=batch.low[row])
            raised += group.run_kernel(indexes, NO_SPLITS, single, statuses[row], 0, score)
            scores[:, i], score[:] = score[:, 0], math.nan
    out[:, statuses != 0] = math.nan
    return out, [event for _, event in raised]


@entry_point(types.int64, TABLE, TABLE, FLOATS, types.int64, OUTPUT)
def _read_window(address: int, table: Floats, low: Floats, w: Floats, i: int, out: Floats) -> None:
    """Write the window's fit as that after point `i` − 1, and the error of point `i` from it."""
    header = regions.view_regression(address)
    line = regions.get_scratch_stats(header, RECENT)
    point = regions.get_scratch_stats(header, LEVEL)
    window.summarize_recent(line, header)
    late.add_to_recent(line, header)
    ranges.solve_line(line, header)
    if i:
        _write_fit(out, i - 1, line)
    if i < len(table):
        _load_point(point, table, low, w, i)
        out[_ERROR, i] = _get_error(point, line)
