"""Records each observation's error from the default prediction, made before it was learned.

That prediction is the forecast while it is active, and otherwise `current` as of its last refit.
"""

import math

from streamlr.core.records.validity import MAX_MAGNITUDE
from streamlr.core.stats.curves import LOG_Y_INDEXES
from streamlr.core.stats.jittable import clip_magnitude, fast_add, fast_min
from streamlr.core.stats.segments import FORGOTTEN, MISSED
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats
from streamlr.engine.forecast import forecaster, levels
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ranges, regions, ring, window
from streamlr.engine.layout import ADJUSTMENT, BLOCK_SIZE, CURRENT_FIT, ERROR, MIN_RING_SIZE, T
from streamlr.engine.scoring import anomalies

INTERVAL_Z = 1.959964  # half the width of a 95% interval, in standard deviations
VARIANCE_MEMORY = 512.0  # observations
MAX_SUMMARIZED = 1000  # errors in a State
MAX_REFIT_INTERVAL = 32_768  # observations; a refit costs a pass over the segments


@compiled
def get_errors(header: Struct, start: int, count: int) -> Floats:
    lo = start % BLOCK_SIZE
    return ring.get_block(header, start)[header.size.p + ERROR, lo : lo + count]


@compiled
def has_prediction(header: Struct, position: int) -> bool:
    """Return whether enough observations precede `position` for their line to mean anything."""
    return bool(position - header.sequence_start >= header.size.p + 3)


@compiled
def record_errors(header: Struct, start: int, count: int) -> None:
    """Store the errors from `current` of `count` points of one block, with no adjustment."""
    errors, bound = get_errors(header, start, count), MAX_MAGNITUDE * has_prediction(header, start)
    ring.compute_residuals(errors, regions.get_stats(header, CURRENT_FIT), header, start)
    for i in range(count):
        errors[i] = clip_magnitude(errors[i], bound)
    ring.fill_array(ring.get_adjustments(header, start, count), 0.0)


@compiled
def _get_variance(header: Struct) -> float:
    """Return the variance of an error for a weight of 1, widened as Student's t is."""
    state = header.scoring
    return float(
        state.variance * state.mean_weight * (1 + 3 / state.count) if state.count else math.inf
    )


@compiled
def score_points(header: Struct, start: int, stop: int) -> int:
    """Score recorded errors from `start` toward `stop`, and return where it has stopped.

    Scoring that changes any state stops at once if it raises an alarm. Otherwise nothing has
    changed that scoring the same points again would not overwrite.
    """
    if header.forecaster.is_awake or start < header.scoring.episode_end:
        while start < stop and not header.alarms:
            _score_point(header, start)
            start += 1
        return start
    errors, w = (
        get_errors(header, start, stop - start),
        ring.get_weights(header, start, stop - start),
    )
    flags = regions.get_point_flags(header, regions.get_slot(header, start))[start % BLOCK_SIZE :]
    variance, count = _get_variance(header), len(errors)
    for i in range(len(errors)):
        squares = errors[i] * errors[i] * w[i]
        flags[i] = flags[i] & ~MISSED | MISSED * (squares > INTERVAL_Z**2 * variance)
        count = min(count, i if squares > anomalies.EXTREME_Z**2 * variance else len(errors))
    if header.scores:
        for i in range(count):
            _write_score(header, start + i, errors[i], math.sqrt(variance / w[i]))
    if not count:
        _score_point(header, start)
    return start + max(count, 1)


@compiled
def _score_point(header: Struct, position: int) -> None:
    block, i, p = ring.get_block(header, position), position % BLOCK_SIZE, header.size.p
    error, w = block[p + ERROR, i], ring.get_weights(header, position, 1)[0]
    sd = math.sqrt(_get_variance(header) / w)
    if header.forecaster.is_awake and has_prediction(header, position):
        forecast = forecaster.learn_point(header, position, w / header.scoring.mean_weight, error)
        if header.forecaster.is_active:
            error, sd = clip_magnitude(forecast[0], MAX_MAGNITUDE), forecast[1]
            block[p + ERROR, i] = error
        if header.forecaster.is_adjusting:
            block[p + ADJUSTMENT, i], header.adjusted_until = forecast[2], position + 1
    flags = regions.get_point_flags(header, regions.get_slot(header, position))
    flags[i] = flags[i] & ~MISSED | MISSED * (abs(error) > INTERVAL_Z * sd)
    if header.scores:
        _write_score(header, position, error, sd)
    if position < header.scoring.episode_end or abs(error) > anomalies.EXTREME_Z * sd:
        anomalies.check_error(header, position, error, sd)


@compiled
def _write_score(header: Struct, position: int, error: float, sd: float) -> None:
    """Leave a point's score in the scratch, for a caller that asks for each."""
    scores = regions.get_scratch(header).scores
    scores[0, position % BLOCK_SIZE], scores[1, position % BLOCK_SIZE] = error, sd


@compiled
def update_variance(header: Struct) -> None:
    """Add the errors since the last call, which must lie in one block, to their variance."""
    state, count = header.scoring, header.n - header.scoring.measured
    errors, w = (
        get_errors(header, state.measured, count),
        ring.get_weights(header, state.measured, count),
    )
    limit = levels.MAX_ERROR_SD**2 * _get_variance(header) or math.inf
    weight = squares = 0.0
    for i in range(count):
        weight, squares = (
            fast_add(weight, w[i]),
            fast_add(squares, fast_min(errors[i] ** 2 * w[i], limit)),
        )
    has_errors, state.measured = has_prediction(header, state.measured), header.n
    state.count += count * has_errors
    rate = min(count / min(state.count, VARIANCE_MEMORY), 1.0) if has_errors else 1.0
    variance = state.variance * state.mean_weight
    state.mean_weight += rate * (weight / count - state.mean_weight)
    state.variance = (variance + rate * (squares / count - variance)) / state.mean_weight


@compiled
def refit_current(header: Struct) -> None:
    """Update CURRENT_FIT, and schedule the next update by the age of its level."""
    line, n = regions.get_stats(header, CURRENT_FIT), header.n
    window.summarize_current(line, header)
    ranges.solve_line(line, header)
    age = n - max(header.outlier_filter.since, header.sequence_start)
    interval = age // 8 if n < MIN_RING_SIZE else age // 2
    if header.settings.windowed:
        interval = min(interval, header.next_sample - n)
    header.scoring.next_refit = n + min(max(interval, 1), MAX_REFIT_INTERVAL)


@compiled
def restart_scoring(header: Struct) -> None:
    """Forget the errors so far."""
    state = header.scoring
    state.count, state.measured, state.episode_end, state.run_length = 0.0, header.n, 0, 0
    state.variance, state.mean_weight = 0.0, state.mean_weight or 1.0
    ring.fill_array(state.precedents.sizes[:], 0.0)
    refit_current(header)


@compiled
def summarize_errors(out: Struct, header: Struct) -> None:
    """Fill in the statistics of the errors in the window, or of its newest thousand."""
    settings, p = header.settings, header.size.p
    count = int(min(header.scoring.count + header.n - header.scoring.measured, MAX_SUMMARIZED))
    start = header.n - (
        count if settings.timed or settings.decaying else min(count, int(settings.span))
    )
    start, is_log = max(start, header.sequence_start + p + 3), settings.curve in LOG_Y_INDEXES
    since = (
        header.clock.now - settings.span if settings.timed and not settings.decaying else -math.inf
    )
    n = missed = total = sizes = squares = y_total = y_squares = 0.0
    center = ring.get_block(header, header.n - 1)[p, (header.n - 1) % BLOCK_SIZE] if count else 0.0
    while start < header.n:
        block, (lo, hi) = ring.get_block(header, start), ring.get_block_range(start, header.n)
        flags = regions.get_point_flags(header, regions.get_slot(header, start))[lo:hi]
        y, errors, times = block[p, lo:hi], block[p + ERROR, lo:hi], block[p + T, lo:hi]
        if is_log:
            y, errors = _to_user_units(header, y, errors)
        offset = math.exp(center) if is_log else center
        for i in range(len(y)):
            share = 1.0 * ((flags[i] & FORGOTTEN == 0) & (times[i] >= since))
            error, deviation = share * errors[i], share * (y[i] - offset)
            n, missed = fast_add(n, share), fast_add(missed, share * (flags[i] >= MISSED))
            total, sizes = fast_add(total, error), fast_add(sizes, abs(error))
            squares = fast_add(squares, error * error)
            y_total, y_squares = fast_add(y_total, deviation), fast_add(y_squares, deviation**2)
        start += hi - lo
    out.n, out.coverage = n, 1 - missed / n
    out.mae, out.rmse, out.bias = sizes / n, math.sqrt(squares / n), total / n
    out.r2 = 1 - squares / (y_squares - y_total * (y_total / n))


@compiled
def _to_user_units(header: Struct, y: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Return the values and errors whose logarithms are `y` and have `errors`, in the scratch."""
    out = regions.get_scratch(header).scores
    for i in range(len(y)):
        out[0, i] = math.exp(y[i])
        out[1, i] = clip_magnitude(out[0, i] - math.exp(y[i] - errors[i]), MAX_MAGNITUDE)
    return out[0, : len(y)], out[1, : len(y)]
