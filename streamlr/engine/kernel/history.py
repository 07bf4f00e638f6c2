"""A bounded history of the recent fit, sampled by count so that batching cannot change it."""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import LIVE_MSE, SLOPES, SufficientStatistics
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import (
    BLOCK_SIZE,
    MAX_SAMPLES,
    SAMPLE_INTERCEPT,
    SAMPLE_LIVE_R2,
    SAMPLE_N,
    SAMPLE_R2,
    SAMPLE_SLOPES,
    SAMPLE_TIME,
)

RESOLUTION = 128  # initially, the spacing of samples is at most their age divided by this
MIN_LIVE_POINTS = 32  # the first points have no prediction error, which would inflate live_r2


@compiled
def get_sample_interval(n: int, window_count: int, p: int) -> int:
    """Return the distance to the next sample, which is short for a small `n` or window.

    Samples cost more with more features `p`, so they are rarer. Their windows still overlap.
    """
    limit = min(window_count + window_count // 32, 2 * BLOCK_SIZE * min(p, 4))
    limit = max(limit, min(window_count // 4, 4096), 4)
    interval = _floor_power_of_two(min(n // 8, limit))
    if interval < BLOCK_SIZE and interval + interval // 2 <= limit <= n // 8:
        interval += interval // 2
    return interval - n % interval


@compiled
def record_sample(header: Struct, fit: SufficientStatistics) -> None:
    if header.sample_count == MAX_SAMPLES:
        _compact_history(header)
    sample = regions.get_history(header)[header.sample_count]
    sample[SAMPLE_N] = header.n
    sample[SAMPLE_TIME] = min(ring.get_times(header, header.n - 1, 1)[0], header.clock.now)
    sample[SAMPLE_INTERCEPT], sample[SAMPLE_R2] = solution.get_intercept(fit), solution.get_r2(fit)
    sample[SAMPLE_LIVE_R2] = get_live_r2(fit, header.n)
    for j in range(header.size.p):
        sample[SAMPLE_SLOPES + j] = fit[SLOPES, j] if solution.has_slope(fit, j) else math.nan
    header.sample_count += 1


@compiled
def get_live_r2(fit: SufficientStatistics, n: int) -> float:
    if n < MIN_LIVE_POINTS or not solution.get_rank(fit):
        return math.nan
    return float(1 - fit[LIVE_MSE] / (solution.get_explained_variance(fit) + solution.get_mse(fit)))


@compiled
def _compact_history(header: Struct) -> None:
    """Free a quarter of the history. The remaining samples are spaced in proportion to age."""
    samples = regions.get_history(header)
    while header.sample_count > MAX_SAMPLES * 3 // 4:
        resolution = max(int(RESOLUTION * 0.75**header.coarseness), 1)
        kept_count, last_slot, spacing = 0, -1, _floor_power_of_two(header.n // resolution)
        for i in range(header.sample_count):
            n = int(samples[i, SAMPLE_N])
            while spacing > 1 and spacing * resolution > header.n - n:
                spacing //= 2
            slot = (n - 1) & -spacing
            kept_count += slot != last_slot
            for column in range(samples.shape[1] if kept_count <= i else 0):
                samples[kept_count - 1, column] = samples[i, column]
            last_slot = slot
        header.sample_count = kept_count
        header.coarseness += kept_count > MAX_SAMPLES * 3 // 4


@compiled
def _floor_power_of_two(limit: int) -> int:
    """Return the largest power of two up to `limit`, and at least 1."""
    for shift in (1, 2, 4, 8, 16, 32):
        limit |= limit >> shift
    return max(limit - (limit >> 1), 1)
