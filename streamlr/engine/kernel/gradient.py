"""Stochastic gradient descent on y = level + Σ slope·(x − center), one step per observation.

The default step is in standardized x, and implicit, so it never overshoots the observation. Toulis
and Airoldi, "Asymptotic and finite-sample properties of estimators based on stochastic gradients",
2017.

>>> from streamlr import Regression
>>> model = Regression(learning_rate=0.01)
>>> _ = model.learn(2, 10)
>>> model.state.sgd.slope, model.state.sgd.intercept
(0.4, 0.2)
"""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    FACTOR,
    LOW,
    MEAN,
    SLOPES,
    WEIGHT,
    Floats,
    N,
    SufficientStatistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ranges, regions, ring
from streamlr.engine.layout import BLOCK_SIZE, CENTER, SCALE, SLOPE, TOTAL, UNKNOWN_SCALE

STEP_DECAY_LIMIT = 5000  # the step size decays as 1/n down to 1/this, so the line keeps adapting
MULTI_FEATURE_STEP = 4.0  # the step multiplier for several features, which converge more slowly
DIVERGENCE_FACTOR = 100  # a line has diverged when its error is this many times a constant's
MIN_POINTS = 32  # after a change, before the coordinates are updated


@compiled
def take_steps(header: Struct, start: int, stop: int) -> None:
    """Take a step for each inlier from `start` to `stop`, which lie in one block."""
    while start < stop:
        end, is_included = ranges.find_run(header, start, stop, ranges.INLIERS_ONLY)
        block, lo = ring.get_block(header, start), start % BLOCK_SIZE
        w = ring.get_weights(header, start, end - start)
        if is_included and header.size.p == 1:
            _step_one_feature(header, block[0, lo:], block[1, lo:], w)
        elif is_included:
            _step_many_features(header, block, lo, w)
        start = end


@compiled
def _compute_gain(rate: float, step_size: float, squares: float) -> float:
    """Return the fraction of the error that the level moves by. A slope's is z·scale times that.

    `rate` (a fixed learning rate, or 0) and `step_size` (the default) include the weight.
    """
    return 2 * rate if rate else step_size / (1 + step_size * squares)


@compiled
def _step_one_feature(header: Struct, x: Floats, y: Floats, w: Floats) -> None:
    """Take the steps for one x, with a short dependency chain between iterations.

    Each error is computed from the line before the last step, and then corrected for that step.
    `last` carries this state between calls, so the result does not depend on batching.
    """
    line, last, scratch = (header.gradient, header.gradient.last, regions.get_scratch(header))
    center, scale = (regions.get_vector(header, CENTER)[0], regions.get_vector(header, SCALE)[0])
    rate = header.settings.learning_rate
    step_size = line.step
    has_intercept = float(header.settings.intercept)
    level_gains, slope_gains = scratch.weights, scratch.decays
    for i in range(len(w)):
        z = (x[i] - center) * scale
        gain = _compute_gain(rate * w[i], step_size * w[i], has_intercept + z * z)
        level_gains[i], slope_gains[i] = gain * has_intercept, gain * z * scale if gain else 0.0

    level, slope, error = line.level, regions.get_vector(header, SLOPE)[0], last.error
    level_gain, slope_gain = last.level_gain, last.slope_gain
    if error:
        level, slope = last.level, last.slope
    for i in range(len(w)):
        dx = x[i] - center
        earlier_error = (y[i] - level) - slope * dx
        level, slope = level + level_gain * error, slope + slope_gain * error
        error = earlier_error - (level_gain + slope_gain * dx) * error
        level_gain, slope_gain = level_gains[i], slope_gains[i]
    last.level, last.slope, last.error = level, slope, error
    last.level_gain, last.slope_gain = level_gain, slope_gain
    line.level = level + level_gain * error
    regions.get_vector(header, SLOPE)[0] = slope + slope_gain * error


@compiled
def _step_many_features(header: Struct, block: Floats, lo: int, w: Floats) -> None:
    """Take the steps for several features. A slope is updated in the next point's pass."""
    p, scratch = header.size.p, regions.get_scratch(header)
    centers, scales = regions.get_vector(header, CENTER), regions.get_vector(header, SCALE)
    slopes, slope_gains = regions.get_vector(header, SLOPE), scratch.vector[:p]
    gains = scratch.weights[: len(w)]
    rate = header.settings.learning_rate
    step_size = header.gradient.step
    has_intercept = float(header.settings.intercept)
    ring.fill_array(gains, has_intercept)
    for j in range(p):
        x, center, scale = block[j, lo:], centers[j], scales[j]
        for i in range(len(w)):
            gains[i] += ((x[i] - center) * scale) ** 2
    for i in range(len(w)):
        gains[i] = _compute_gain(rate * w[i], step_size * w[i], gains[i])

    ring.fill_array(slope_gains, 0.0)
    level, y, error = header.gradient.level, block[p, lo:], 0.0
    for i in range(len(w)):
        gain, last_error, error = gains[i], error, y[i] - level
        for j in range(p):
            dx = block[j, lo + i] - centers[j]
            slopes[j] = slope = slopes[j] + slope_gains[j] * last_error
            slope_gains[j] = gain * dx * scales[j] * scales[j]
            error -= slope * dx
        level += gain * has_intercept * error
    header.gradient.level = level
    for j in range(p):
        slopes[j] += slope_gains[j] * error


@compiled
def update_coordinates(header: Struct, restart: bool) -> None:
    """Re-express the gradient line in the center and scale of the `current` fit.

    With `restart`, or if it is too far off to recover, reset it to that fit.
    """
    line, exact, p = (header.gradient, regions.get_scratch_stats(header, TOTAL), header.size.p)
    line.due = header.n + min(header.n // 32, 32_768) * min(p, 4)  # more features cost more
    has_fixed_rate = header.settings.learning_rate > 0
    if has_fixed_rate and not restart:
        return
    start = ranges.find_current_start(header, 0, header.n)
    ranges.summarize_range(exact, header, start, header.n, ranges.POOLED)
    too_few = exact[N] < (MIN_POINTS + p if start else 1)
    if too_few and not restart:
        line.due = min(line.due, header.n + MIN_POINTS)
        return
    ranges.solve_line(exact, header)
    centers, slopes = regions.get_vector(header, CENTER), regions.get_vector(header, SLOPE)
    line.last.error = 0.0
    if restart or _needs_restart(header, exact):
        line.level = exact[MEAN, p]
        for j in range(p):
            centers[j], slopes[j] = exact[MEAN, j], exact[SLOPES, j]
    for j in range(p):
        center, sd = exact[MEAN, j], math.sqrt(solution.get_covariance(exact, j, j))
        if has_fixed_rate:
            center, sd = 0.0, 1.0
        line.level += slopes[j] * (center - centers[j])
        centers[j] = center
        regions.get_vector(header, SCALE)[j] = 1 / sd if sd > 0 else UNKNOWN_SCALE

    if exact[N]:
        multiplier = 1.0 if p == 1 else MULTI_FEATURE_STEP
        line.step = multiplier * max(1 / header.n, 1 / STEP_DECAY_LIMIT) * exact[N] / exact[WEIGHT]


@compiled
def follow_change(header: Struct) -> None:
    """Reset the line to `current` for a while after that has moved, unless its rate is fixed."""
    line = header.gradient
    if line.changed_at and not header.settings.learning_rate:
        update_coordinates(header, True)
        line.changed_at *= header.n - header.outlier_filter.since < BLOCK_SIZE


@compiled
def _needs_restart(header: Struct, exact: SufficientStatistics) -> bool:
    """Return whether the line is far from `exact`, or a feature has varied for the first time."""
    for j in range(header.size.p if header.n > MIN_POINTS else 0):
        if regions.get_vector(header, SCALE)[j] == UNKNOWN_SCALE and solution.has_slope(exact, j):
            return True
    return bool(exact[N] >= MIN_POINTS and _is_far(header, exact, solution.get_sd_y(exact)))


@compiled
def replay_steps(header: Struct) -> None:
    """Recompute the line after the outliers have changed: with a fixed rate, from 0."""
    if header.settings.learning_rate:
        header.gradient.level = header.gradient.last.error = 0.0
        ring.fill_array(regions.get_vector(header, SLOPE), 0.0)
        take_steps(header, header.ring_start, header.n)
    else:
        update_coordinates(header, True)


@compiled
def _is_far(header: Struct, exact: SufficientStatistics, scale: float) -> bool:
    """Return whether the line's RMS distance from the solved `exact` is far beyond `scale`."""
    p = header.size.p
    centers = regions.get_vector(header, CENTER)
    slopes = regions.get_vector(header, SLOPE)
    gap, total = header.gradient.level - exact[MEAN, p] - exact[LOW, p], 0.0
    for j in range(p):
        gap += slopes[j] * (exact[MEAN, j] - centers[j])
        slope_gap = slopes[j] - exact[SLOPES, j]
        for k in range(j + 1, p):
            slope_gap += exact[FACTOR + j, k] * (slopes[k] - exact[SLOPES, k])
        total = math.hypot(total, math.sqrt(exact[FACTOR + j, j]) * slope_gap)
    return not math.hypot(total, gap) <= DIVERGENCE_FACTOR * scale


@compiled
def has_diverged(header: Struct, exact: SufficientStatistics) -> bool:
    """Return whether the line of a fixed learning rate predicts far worse than y = 0."""
    rms_y = math.hypot(exact[MEAN, header.size.p], solution.get_sd_y(exact))
    return bool(header.settings.learning_rate and _is_far(header, exact, rms_y))
