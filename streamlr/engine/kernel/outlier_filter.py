"""Excludes isolated outliers that would dominate the `current` fit.

A point is tested by its deleted residual t and its leverage h against the fit of the newest other
points (Cook and Weisberg, "Residuals and Influence in Regression", 1982). That needs a refit, so
only candidates are tested: points far from the last such fit. A run of outliers is a change.

>>> from streamlr import Regression
>>> x, y = list(range(50)), [2 * i + i % 2 for i in range(50)]
>>> y[30] = 9999
>>> model = Regression()
>>> _ = model.learn(x, y)
>>> model.state.set_aside, round(model.state.current.slope, 1), round(model.state.slope, 1)
(1, 2.0, 7.3)
"""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.segments import FORGOTTEN, OUTLIER, SPLIT
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    LEVEL_WEIGHT,
    LOW,
    MEAN,
    STEPS,
    WEIGHT,
    N,
    SufficientStatistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import gradient, ranges, regions, ring
from streamlr.engine.layout import (
    BLOCK_SIZE,
    FILTER_FIT,
    MIN_RING_SIZE,
    OUTLIER_LOG_SIZE,
    RETEST,
    T,
)

CANDIDATE_SD = 8.0  # a point with a larger residual is a candidate
OUTLIER_T = 25.0  # above this t, one residual outweighs several hundred others
HIGH_LEVERAGE, HIGH_LEVERAGE_T = 4.0, 5.0  # above this h and t, a point determines the slope
EXTREME_LEVERAGE = 100.0  # above this h, a point with a typical y flattens the line
CONSTANT_X_LEVERAGE = 1e8  # h along a feature that has never varied
PEAK_FACTOR = 4.0  # an outlier exceeds the largest inlier this many times, which keeps heavy tails
PEAK_DECAY = 0.98  # per block
CHANGE_RUN = 3  # this many consecutive outliers are accepted as a change,
MAX_BURST = 16  # unless the old line returns within this many points
MAX_RETEST_AGE = BLOCK_SIZE  # points are retested until this many have followed the last change


@compiled
def filter_points(header: Struct, count: int) -> int:
    """Return how many of the next `count` points to learn at once. A candidate is tested alone."""
    errors = regions.get_scratch(header).errors[:count]
    w = ring.get_weights(header, header.n, count)
    ring.compute_residuals(errors, regions.get_stats(header, FILTER_FIT), header, header.n)
    limit, inlier_count = header.outlier_filter.limit**2, 0
    for i in range(count):
        inlier_count += errors[i] * errors[i] * w[i] < limit
    if inlier_count == count:
        return count
    inlier_count = 0
    while errors[inlier_count] * errors[inlier_count] * w[inlier_count] < limit:
        inlier_count += 1
    if not inlier_count and header.n >= header.size.p + 2:
        _test_next_point(header)
    return max(inlier_count, 1)


@compiled
def _test_next_point(header: Struct) -> None:
    """Test the point at `header.n`, and update the current run of outliers."""
    state, line = header.outlier_filter, regions.get_stats(header, FILTER_FIT)
    stop = header.n - state.run
    start = max(stop - MIN_RING_SIZE, header.ring_start, header.sequence_start)
    first = ranges.find_current_start(header, start, stop)
    ranges.summarize_range(line, header, first, stop, ranges.POOLED)
    if line[N] - line[STEPS] < header.size.p + 8:
        ranges.summarize_range(line, header, start, stop, ranges.INLIERS_ONLY)
    ranges.solve_line(line, header)
    is_outlier, error, sd = _test_point(header, line, header.n, max(state.peak, state.new_peak))
    if is_outlier:
        state.min_error = min(state.min_error, error) if state.run else error
        state.run, state.limit = state.run + 1, 0.0
        if state.run < CHANGE_RUN:
            flag_outlier(header, header.n)
        elif state.run == CHANGE_RUN:
            _accept_run(header, stop)
        if state.run < MAX_BURST:
            return
    elif state.run and error > max(state.min_error / 20, CANDIDATE_SD / 2 * sd):
        _accept_run(header, stop)  # the old line has not returned
    elif state.run >= CHANGE_RUN:
        for position in range(stop, header.n):
            flag_outlier(header, position)
        header.gradient.due = header.n
    if not state.run and error > CANDIDATE_SD * sd:
        state.new_peak = max(state.new_peak, error)
    state.run = 0
    state.limit = max(CANDIDATE_SD * sd, 1.5 * max(state.peak, state.new_peak), 1e-150)


@compiled
def _test_point(
    header: Struct, line: SufficientStatistics, position: int, peak: float
) -> tuple[bool, float, float]:
    """Test a point that is not in `line`. Return (is outlier, weighted residual, noise sd)."""
    p, block, i = header.size.p, ring.get_block(header, position), position % BLOCK_SIZE
    dof = line[N] - line[STEPS] - solution.get_rank(line) - header.settings.intercept
    if dof < 1:
        return False, 0.0, 0.0
    tail_factor = 1 + 200 / dof**3  # approximates the heavier tails of Student's t
    w, deviations = (ring.get_weights(header, position, 1)[0], regions.get_scratch(header).vector)
    ring.compute_residuals(deviations[:1], line, header, position)
    error = abs(deviations[0]) * math.sqrt(w)
    for j in range(p + 1):
        deviations[j] = block[j, i] - line[MEAN, j] - line[LOW, j]
    sd_y = solution.get_sd_y(line)
    is_typical_y = abs(deviations[p]) < CANDIDATE_SD * sd_y
    leverage = solution.whiten_deviations(deviations, line) * w / line[WEIGHT]
    is_remote = leverage > EXTREME_LEVERAGE * tail_factor**2 and is_typical_y
    leverage += header.settings.intercept * w / (line[LEVEL_WEIGHT] or line[WEIGHT])
    for j in range(p):
        differs = abs(deviations[j]) > 1e-6 * math.sqrt(solution.get_covariance(line, j, j))
        leverage += CONSTANT_X_LEVERAGE if differs and not solution.has_slope(line, j) else 0.0

    # Noiseless or constant data has a residual sd of 0, so the scale of y sets a minimum.
    min_sd = sd_y / (2 * line[N]) if sd_y else 0.4 * abs(line[MEAN, p])
    sd = max(math.sqrt(solution.get_mse(line) * line[N] / dof), min_sd)
    sd *= math.sqrt(line[WEIGHT] / line[N])
    if not sd > 0:
        return False, error, 0.0
    t = error / (sd * math.sqrt((1 + leverage) * tail_factor))
    is_extreme = not t <= (HIGH_LEVERAGE_T if leverage > HIGH_LEVERAGE else OUTLIER_T)
    return is_remote or (is_extreme and error > PEAK_FACTOR * peak), error, sd


@compiled
def flag_outlier(header: Struct, position: int) -> None:
    """Flag and log the point at `position` as an outlier."""
    flags = ring.get_flags(header, position)
    if flags & (OUTLIER | FORGOTTEN):
        return
    ring.set_flags(header, position, flags | OUTLIER)
    header.set_aside += 1
    entry = regions.get_outlier_log(header)[header.outlier_filter.logged % OUTLIER_LOG_SIZE]
    block = ring.get_block(header, position)
    entry[0], entry[1] = position + 1, block[header.size.p + T, position % BLOCK_SIZE]
    for j in range(header.size.p + 1):
        entry[2 + j] = block[j, position % BLOCK_SIZE]
    header.outlier_filter.logged += 1


@compiled
def _unflag_outlier(header: Struct, position: int) -> None:
    flags = ring.get_flags(header, position)
    if flags & OUTLIER:
        ring.set_flags(header, position, flags & ~OUTLIER)
        header.set_aside -= 1
        for entry in regions.get_outlier_log(header):
            entry[0] = 0 if entry[0] == position + 1 else entry[0]


@compiled
def _accept_run(header: Struct, start: int) -> None:
    """Unflag the outliers from `start` on, which were the beginning of a change."""
    for position in range(start, header.n):
        if ring.get_flags(header, position) & OUTLIER:
            _unflag_outlier(header, position)
            gradient.take_steps(header, position, position + 1)
    ring.set_flags(header, start, ring.get_flags(header, start) | SPLIT)
    header.outlier_filter.since = start


@compiled
def get_next_retest(header: Struct) -> int:
    """Return the next count at which `update_filter` has work, apart from block ends."""
    age = header.n - header.outlier_filter.since
    if age < header.size.p + 8:
        return int(header.n + 1)
    if age >= MAX_RETEST_AGE:
        return 2**62
    return int(header.outlier_filter.since + (1 << math.frexp(float(age))[1]))


@compiled
def update_filter(header: Struct) -> None:
    """Decay the peak residual, and retest the first points after a change as more arrive."""
    state, p = header.outlier_filter, header.size.p
    if header.n % BLOCK_SIZE == 0:
        state.peak, state.new_peak = max(state.peak * PEAK_DECAY, state.new_peak), 0.0
        state.limit *= header.n % (2 * MIN_RING_SIZE * min(p, 4)) != 0  # periodically force a refit
    age = header.n - state.since
    if p + 3 <= age <= MAX_RETEST_AGE and (age <= p + 8 or age & (age - 1) == 0) and not state.run:
        state.limit = 0.0
        if _retest_points(header, max(state.since, header.ring_start)):
            state.peak, state.new_peak = 0.0, 0.0
            header.gradient.due = header.scoring.next_refit = header.n
            if not state.since:
                gradient.replay_steps(header)


@compiled
def _retest_points(header: Struct, start: int) -> bool:
    """Test each point from `start` on against the others. Return whether any flag changed."""
    line, changed = regions.get_scratch_stats(header, RETEST), False
    _fit_inliers(line, header, start)
    for flagged in range(start, header.n if header.set_aside else 0):
        if ring.get_flags(header, flagged) & OUTLIER:
            is_outlier, _, sd = _test_point(header, line, flagged, 0.0)
            if sd and not is_outlier:
                _unflag_outlier(header, flagged)
                changed = True
    for _ in range(CHANGE_RUN):
        if changed:
            _fit_inliers(line, header, start)
        position = _find_most_influential(header, line, start)
        if position < 0:
            break
        flags = ring.get_flags(header, position)
        ring.set_flags(header, position, flags | OUTLIER)
        _fit_inliers(line, header, start)
        ring.set_flags(header, position, flags)
        if not _test_point(header, line, position, 0.0)[0]:
            break
        flag_outlier(header, position)
        changed = True
    return changed


@compiled
def _fit_inliers(line: SufficientStatistics, header: Struct, start: int) -> None:
    ranges.summarize_range(line, header, start, header.n, ranges.INLIERS_ONLY)
    ranges.solve_line(line, header)


@compiled
def _find_most_influential(header: Struct, line: SufficientStatistics, start: int) -> int:
    """Return the position that has most of the SSE or of a feature's variance, or −1."""
    max_fraction, position, p = 0.5, -1, header.size.p
    mse = solution.get_mse(line)
    while start < header.n:
        end, is_included = ranges.find_run(header, start, header.n, ranges.INLIERS_ONLY)
        fractions = regions.get_scratch(header).errors[: end - start if is_included else 0]
        block, w = (ring.get_block(header, start), ring.get_weights(header, start, len(fractions)))
        ring.compute_residuals(fractions, line, header, start)
        for i in range(len(fractions)):
            fractions[i] = fractions[i] ** 2 / mse if mse > 0 else 0.0
        for j in range(p):
            x, variance = block[j, start % BLOCK_SIZE :], solution.get_covariance(line, j, j)
            for i in range(len(fractions) if variance > 0 else 0):
                fractions[i] += (x[i] - line[MEAN, j]) ** 2 / variance
        for i in range(len(fractions)):
            if fractions[i] * w[i] / line[WEIGHT] > max_fraction:
                max_fraction, position = fractions[i] * w[i] / line[WEIGHT], start + i
        start = end
    return position
