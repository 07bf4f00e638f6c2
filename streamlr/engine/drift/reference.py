"""The reference: the regime's line, and a model of its residuals that new ones are tested against.

A young regime is calibrated again each time that it has grown by some fraction. A mature one keeps
its model of the residuals, and only refines its line.
"""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.jittable import clip_magnitude, dot_product, fast_add
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import WEIGHT, Floats, N, merge_statistics
from streamlr.engine.drift import cusum, residuals
from streamlr.engine.drift.layout import GROUP_SIZE, NEVER
from streamlr.engine.drift.residuals import TINY
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE, NEW_SIDE, REFERENCE_FIT

MATURE_AGE = 800  # observations
# Calibrating often finds a change in a young regime sooner, and costs more. So the growth between
# calibrations rises from the least to the most over a stream's first observations.
MIN_GROWTH, MAX_GROWTH, LONG_STREAM = 0.1, 2.0, 4096
STALE_FRACTION = 0.85  # of the reference's variance; a typical one below it calls for a calibration
MAX_SCORES = 32_768  # in the tests' moments. With 4,096, skewed noise alarms twice as often.


@compiled
def start_regime(header: Struct, start: int) -> None:
    """Take the observations from `start` on as a new regime."""
    monitor, due = header.monitor, max(start + 8 + 4 * header.size.p, header.n + 1)
    monitor.start, monitor.is_armed, monitor.next_calibration = start, 0, due + -due % GROUP_SIZE


@compiled
def is_mature(header: Struct) -> bool:
    return bool(header.monitor.next_calibration == NEVER)


@compiled
def is_trending(header: Struct) -> bool:
    """Return whether x or the residuals move slowly, so that a line can lean into a change."""
    return bool(header.monitor.correlation > 0.5 or ring.find_time_feature(header) >= 0)


@compiled
def get_variance(header: Struct) -> float:
    """Return the variance of the residuals, for a weight of 1."""
    return float(header.monitor.scale**2 / header.monitor.weight_unit)


@compiled
def calibrate_reference(header: Struct) -> None:
    """Estimate the reference from the regime's observations, and schedule the next calibration."""
    monitor, line, n = header.monitor, regions.get_stats(header, REFERENCE_FIT), header.n
    start, age = ring.get_oldest(header, monitor.start), n - monitor.start
    residuals.fit_range(line, header, start, n, get_variance(header) * monitor.is_armed)
    _model_residuals(header, start)
    cusum.calibrate_tests(header, start, not monitor.is_armed or age >= MATURE_AGE)
    growth = max(
        min(MAX_GROWTH * n / LONG_STREAM, MAX_GROWTH), MIN_GROWTH if is_trending(header) else 0.6
    )
    step = max(min(int(age * growth), MATURE_AGE + GROUP_SIZE - age) // GROUP_SIZE, 1) * GROUP_SIZE
    monitor.next_calibration = NEVER if age >= MATURE_AGE else n + step
    monitor.is_armed, monitor.tested, monitor.absorbed, monitor.calm_at = 1, n, n, monitor.start


@compiled
def refine_reference(header: Struct) -> None:
    """Refine a mature reference at the end of a block, unless that might hide a change.

    After a minor change the line may still be moving, and following it spares a second event.
    Residuals from profiles shrink as those are learned, so their model is estimated again.
    """
    monitor, line = header.monitor, regions.get_stats(header, REFERENCE_FIT)
    is_calm = cusum.get_progress(header) < (0.8 if monitor.minor_count else 0.5)
    if monitor.is_adjusted and monitor.typical_variance < STALE_FRACTION * get_variance(header):
        calibrate_reference(header)
    elif is_calm:
        start = max(header.n - BLOCK_SIZE, monitor.absorbed)
        if monitor.score_count * header.size.p < MAX_SCORES:
            start = max(ring.get_oldest(header, 0) + BLOCK_SIZE, monitor.absorbed)
            cusum.refine_tests(header, start)
        new = regions.get_scratch_stats(header, NEW_SIDE)
        residuals.fit_range(new, header, start, header.n, get_variance(header))
        merge_statistics(line, new)
        solution.solve_slopes(line)
    monitor.absorbed = header.n


@compiled
def _model_residuals(header: Struct, start: int) -> None:
    monitor, line = header.monitor, regions.get_stats(header, REFERENCE_FIT)
    out, count = regions.get_scratch(header).monitor, header.n - start
    errors, white, heights = out.error[:count], out.white_error[:count], out.height[:count]
    monitor.weight_unit = line[N] / line[WEIGHT] if line[WEIGHT] else 1.0
    residuals.gather_residuals(header, line, monitor.weight_unit, start, header.n)
    monitor.scale = residuals.get_robust_scale(errors)
    inverse_scale = 1 / (monitor.scale + TINY)
    for i in range(count):
        errors[i] = clip_magnitude(errors[i] * inverse_scale, cusum.MAX_LAGGED_SD)
    phi = residuals.get_autocorrelation(errors)
    monitor.correlation = min(phi + (2 + 4 * phi) / count, 0.99)  # less the bias of a fitted trend
    residuals.whiten(white, errors, monitor.correlation)
    has_slope = solution.get_explained_variance(line) * count > 25 * solution.get_mse(line)
    monitor.scale_slope = _fit_scale_slope(heights, white) if has_slope else 0.0
    for i in range(count):
        white[i] /= cusum.get_relative_scale(monitor.scale_slope, heights[i])
    monitor.innovation_scale = residuals.get_robust_scale(white) or 1.0
    monitor.scale *= math.sqrt(count / max(count - 1 - solution.get_rank(line), 1))


@compiled
def _fit_scale_slope(heights: Floats, errors: Floats) -> float:
    """Return the slope of |error| on the height over the mean |error|, if it is 4 SE from 0."""
    count, height, size, product = len(errors), 0.0, 0.0, 0.0
    for i in range(count):
        height, size = fast_add(height, heights[i]), fast_add(size, abs(errors[i]))
        product = fast_add(product, heights[i] * abs(errors[i]))
    covariance = product - height * size / count
    height_squares = dot_product(heights, heights) - height * height / count
    size_squares = dot_product(errors, errors) - size * size / count
    if covariance * covariance * (count + 16) <= 16 * height_squares * size_squares + 1e-9:
        return 0.0
    return covariance / height_squares / (size / count)
