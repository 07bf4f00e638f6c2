"""Cumulative sums (Page, "Continuous inspection schemes", 1954), which raise the alarm.

Each residual is whitened, scaled and clipped into an innovation. That gives a score for the level
(itself), for the noise (its square) and for each slope (itself times the feature). A sum grows by
the log-likelihood ratio of a shift in its score, shift·score − ψ(shift), and never falls below 0.

ψ is the score's cumulant generating function. Taking it from the stream's own moments keeps false
alarms as rare under skewed or heavy-tailed noise as under Gaussian. Where batch means show that
scores cluster, the ratio is discounted.
"""

import math

import numpy as np

from streamlr.core.stats.jittable import (
    clip_magnitude,
    dot_product,
    fast_add,
    fast_max,
    sum_values,
)
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats
from streamlr.engine.drift import residuals
from streamlr.engine.drift.layout import GROUP_SIZE, NEVER, SHIFT_COUNT
from streamlr.engine.drift.residuals import HUGE, TINY
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE, REFERENCE_FIT

LEVEL_TEST, NOISE_TEST, SLOPE_TESTS = range(3)
THRESHOLD = 13.6  # one more makes false alarms e times rarer, and delays 7% longer
YOUNG_THRESHOLD = 8.0  # in a young regime an alarm only brings the next scan forward
MAX_INNOVATION = 3.5  # more finds a gross change sooner, and trusts spikes more
MAX_LAGGED_SD = 5.0  # a larger residual predicts no more of the next, or a step would hide itself
# For the level, the noise and a slope: the shifts looked for, in the score's standard deviations.
SHIFTS = np.array([[0.45, -0.45, 1.1, -1.1], [0.22, 0.55, -0.35, -0.9], [0.45, -0.45, 1.1, -1.1]])
BATCH_SIZES = 16, BLOCK_SIZE


@compiled
def update_sums(header: Struct, start: int, stop: int) -> int:
    """Add whole groups of one block. Return the count at which a sum has crossed, or else 0."""
    tests, out, group_count = (
        regions.get_tests(header),
        regions.get_scratch(header).monitor,
        (stop - start) // GROUP_SIZE,
    )
    _compute_innovations(header, start, stop)
    for k in range(len(tests)):
        factor = _get_regressor(header, k, start, stop)
        _sum_group_products(out.group_scores[k][:group_count], out.innovation[:], factor)
        information = out.group_information[k][:group_count]
        if k >= SLOPE_TESTS:
            _sum_group_products(information, factor, factor)
        else:
            ring.fill_array(information, GROUP_SIZE)
    threshold = _get_threshold(header)
    for group in range(group_count):
        has_crossed = False
        for k in range(len(tests)):
            test = tests[k]
            score, amount = out.group_scores[k, group], out.group_information[k, group]
            for shift in range(SHIFT_COUNT):
                ratio = test.gain[shift] * score - test.allowance[shift] * amount
                test.cusum[shift] = total = fast_max(test.cusum[shift] + ratio, 0.0)
                has_crossed |= total > threshold
        if has_crossed:
            return start + (group + 1) * GROUP_SIZE
    return 0


@compiled
def _sum_group_products(totals: Floats, a: Floats, b: Floats) -> None:
    for group in range(len(totals)):
        i = GROUP_SIZE * group
        totals[group] = (
            a[i] * b[i] + a[i + 1] * b[i + 1] + a[i + 2] * b[i + 2] + a[i + 3] * b[i + 3]
        )


@compiled
def _get_threshold(header: Struct) -> float:
    """Return the threshold, with Bonferroni's correction for the number of features."""
    if header.n < header.monitor.muted_until:
        return math.inf
    threshold = THRESHOLD if header.monitor.next_calibration == NEVER else YOUNG_THRESHOLD
    return threshold + math.log((header.size.p + 2) / 3) if header.size.p > 1 else threshold


@compiled
def get_progress(header: Struct) -> float:
    """Return the highest sum, as a fraction of the threshold."""
    highest = 0.0
    for test in regions.get_tests(header):
        for shift in range(SHIFT_COUNT):
            highest = fast_max(highest, test.cusum[shift])
    return highest / _get_threshold(header)


@compiled
def lower_sums(header: Struct) -> None:
    """Leave the sums about half of the threshold, after an alarm that was not confirmed."""
    limit = 0.55 * _get_threshold(header)
    for test in regions.get_tests(header):
        for shift in range(SHIFT_COUNT):
            test.cusum[shift] = min(test.cusum[shift], limit)


@compiled
def get_relative_scale(scale_slope: float, height: float) -> float:
    """Return the residuals' scale where the line has the standardized `height`, over the mean."""
    return fast_max(1 + scale_slope * height, 0.3)


@compiled
def _compute_innovations(header: Struct, start: int, stop: int) -> None:
    """Fill the scratch's `innovation`. The point before `start` must be in the ring."""
    monitor, out = header.monitor, regions.get_scratch(header).monitor
    line = regions.get_stats(header, REFERENCE_FIT)
    residuals.gather_residuals(header, line, monitor.weight_unit, start - 1, stop)
    inverse_scale, inverse_innovation = 1 / (monitor.scale + TINY), 1 / monitor.innovation_scale
    phi, scale_slope = monitor.correlation, monitor.scale_slope
    for i in range(stop - start):
        predicted = phi * clip_magnitude(out.error[i] * inverse_scale, MAX_LAGGED_SD)
        white = (
            clip_magnitude(out.error[i + 1] * inverse_scale, HUGE) - predicted
        ) * inverse_innovation
        if scale_slope:
            white /= get_relative_scale(scale_slope, out.height[i + 1])
        out.innovation[i] = clip_magnitude(white, MAX_INNOVATION)


@compiled
def _get_regressor(header: Struct, k: int, start: int, stop: int) -> Floats:
    """Return what each innovation is multiplied by to give its score in test `k`."""
    out, count = regions.get_scratch(header).monitor, stop - start
    factor: Floats = out.innovation[:count] if k == NOISE_TEST else out.regressor[:count]
    if k == LEVEL_TEST:
        ring.fill_array(factor, 1.0)
    elif k >= SLOPE_TESTS:
        line = regions.get_stats(header, REFERENCE_FIT)
        residuals.gather_feature(header, line, k - SLOPE_TESTS, start - 1, stop)
        phi, inverse_scale = header.monitor.correlation, 1 / regions.get_tests(header)[k].x_scale
        for i in range(count):
            out.regressor[i] = clip_magnitude((out.z[i + 1] - phi * out.z[i]) * inverse_scale, 3.0)
    return factor


@compiled
def calibrate_tests(header: Struct, start: int, resets_sums: bool) -> None:
    """Tune the tests to the observations since `start`, whose residuals the scratch must hold."""
    monitor, tests, out = (
        header.monitor,
        regions.get_tests(header),
        regions.get_scratch(header).monitor,
    )
    count, line = header.n - start, regions.get_stats(header, REFERENCE_FIT)
    monitor.score_count = 0.0
    ring.fill_array(monitor.batch_counts[:], 0.0)
    for k in range(len(tests)):
        _clear_test(tests[k], resets_sums)
        if k >= SLOPE_TESTS:
            residuals.gather_feature(header, line, k - SLOPE_TESTS, start, header.n)
            residuals.whiten(out.white_z, out.z[:count], monitor.correlation)
            tests[k].x_scale = residuals.get_clipped_rms(out.white_z[1:count], 5.0) or 1.0
    refine_tests(header, start + 1)


@compiled
def _clear_test(test: Struct, resets_sums: bool) -> None:
    test.information = 0.0
    for sums in test.powers[:], test.batch_sums[:], test.batch_squares[:]:
        ring.fill_array(sums, 0.0)
    if resets_sums:
        ring.fill_array(test.cusum[:], 0.0)


@compiled
def refine_tests(header: Struct, start: int) -> None:
    """Add the scores from `start` on to the moments, and tune the tests to them."""
    monitor, tests, out = (
        header.monitor,
        regions.get_tests(header),
        regions.get_scratch(header).monitor,
    )
    count = header.n - start
    monitor.score_count += count
    for scale, size in enumerate(BATCH_SIZES):
        monitor.batch_counts[scale] += count // size
    _compute_innovations(header, start, header.n)
    for k in range(len(tests)):
        test, factor = tests[k], _get_regressor(header, k, start, header.n)
        first = second = third = fourth = 0.0
        for i in range(count):
            score = out.score[i] = out.innovation[i] * factor[i]
            square = score * score
            first, second = fast_add(first, score), fast_add(second, square)
            third, fourth = fast_add(third, square * score), fast_add(fourth, square * square)
        test.information += dot_product(factor, factor)
        for power, total in enumerate((first, second, third, fourth)):
            test.powers[power] += total
        for scale, size in enumerate(BATCH_SIZES):
            for batch in range(count // size):
                total = sum_values(out.score[batch * size : (batch + 1) * size])
                test.batch_sums[scale] += total
                test.batch_squares[scale] += total * total
        _tune_test(header, k)


@compiled
def _tune_test(header: Struct, k: int) -> None:
    tests, count = regions.get_tests(header), header.monitor.score_count
    test, kind = tests[k], min(k, SLOPE_TESTS)
    mean, variance, k3, k4 = _get_cumulants(test, count)
    discount = _measure_clustering(header.monitor, test, variance)
    if kind == SLOPE_TESTS:  # for each unit of z²; given z, the score has the residual's shape
        information = max(test.information / count, 0.01)
        mean, variance = mean / information, variance / information
        _, _, k3, k4 = _get_cumulants(tests[LEVEL_TEST], count)
        k3, k4 = 2 * abs(k3), 3 * k4
    # A variance from few scores may be too low, and a line without noise must need several too.
    variance = max(variance, 1.5 if kind == NOISE_TEST else 0.5) * (1 + min(45 / count, 0.2))
    for shift in range(SHIFT_COUNT):
        size = SHIFTS[kind, shift] / math.sqrt(variance)
        skew = abs(size) * k3 if kind == SLOPE_TESTS else size * k3
        shape = variance + skew / 3 + size * size * max(k4, 0.0) / 12
        psi = size * size / 2 * max(shape, (0.7 if kind == NOISE_TEST else 1.0) * variance)
        test.gain[shift], test.allowance[shift] = size / discount, (size * mean + psi) / discount


@compiled
def _get_cumulants(test: Struct, count: float) -> tuple[float, float, float, float]:
    mean = test.powers[0] / count
    variance = test.powers[1] / count - mean * mean
    k3 = test.powers[2] / count - mean * (3 * variance + mean * mean)
    k4 = test.powers[3] / count - mean * (4 * k3 + mean * (6 * variance + mean * mean))
    return mean, variance, k3, k4 - 3 * variance * variance


@compiled
def _measure_clustering(monitor: Struct, test: Struct, variance: float) -> float:
    """Return how much more sums of scores vary than independent scores would, beyond chance."""
    excess = 0.0
    for scale, size in enumerate(BATCH_SIZES):
        count = monitor.batch_counts[scale]
        if count >= 2 and variance > 0:
            squares = test.batch_squares[scale] - test.batch_sums[scale] ** 2 / count
            excess = max(
                excess, squares / (count - 1) / (size * variance) - 1 - 2 * math.sqrt(2 / count)
            )
    return 1 + 4 * excess  # a batch shows only the part of the clustering that fits inside it
