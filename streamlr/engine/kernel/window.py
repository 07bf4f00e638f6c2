"""The window of the `recent` fit: a count or a duration, with a hard edge or a half-life.

A count window is a range of the ring. Evicted observations are kept in panes for a time window, and
in one set of decayed statistics for a half-life.

>>> from streamlr import Regression
>>> model = Regression(window=3)
>>> _ = model.learn([1, 2, 3, 4, 5], [9, 0, 3, 4, 5])
>>> model.state.recent.first, model.state.recent.slope
(3, 1.0)

Panes are those of Li, Maier, Tufte, Papadimos and Tucker, "No pane, no gain", 2005.
"""

import math

import numpy as np

from streamlr.core.stats.jittable import dot_product, sum_values
from streamlr.core.stats.segments import LEVEL_SHIFT
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    FIRST,
    LAST,
    MAX,
    MIN,
    N_SQUARED,
    SINCE,
    UNTIL,
    Floats,
    N,
    SufficientStatistics,
    clear_statistics,
    copy_statistics,
    drop_feature,
    merge_statistics,
    pool_statistics,
    scale_statistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ranges, regions, ring
from streamlr.engine.kernel.ranges import ALL, POOLED
from streamlr.engine.layout import (
    BLOCK_SIZE,
    CHANGED_AT,
    DECAYED,
    LIVE_FIT,
    PANE_COUNT,
    PART,
    RUN,
    SUBTOTAL,
)

MAX_HALF_LIVES = 30  # after this many, an observation's weight is below 1e-9


@compiled
def summarize_recent(stats: SufficientStatistics, header: Struct) -> None:
    """Set `stats` to the statistics of the window."""
    if header.settings.decaying:
        _summarize_decayed(stats, header)
    elif header.settings.timed:
        clear_statistics(stats)
        numbers = regions.get_pane_numbers(header)
        newest = _get_pane_number(header, header.clock.now)
        for pane in range(len(numbers)):
            if newest - PANE_COUNT < numbers[pane] <= newest:
                merge_statistics(stats, regions.get_pane_stats(header, pane))
        for start in range(header.ring_start, header.n, BLOCK_SIZE):
            if start + BLOCK_SIZE > header.n or not _has_expired(header, start):
                stop = min(start + BLOCK_SIZE, header.n)
                _merge_points(stats, header, start, stop, ALL, header.clock.now)
    else:
        start = ranges.snap_forward(header, max(header.n - int(header.settings.span), 0))
        ranges.summarize_range(stats, header, start, header.n, ALL)


@compiled
def refit_recent(header: Struct) -> SufficientStatistics:
    """Store the solved statistics of the window as LIVE_FIT, and return them."""
    live = regions.get_stats(header, LIVE_FIT)
    summarize_recent(live, header)
    ranges.solve_line(live, header)
    return live


@compiled
def summarize_current(stats: SufficientStatistics, header: Struct) -> int:
    """Set `stats` to the statistics of the `current` fit. Return where the window starts."""
    settings, start = header.settings, 0
    if settings.windowed:
        summarize_recent(stats, header)
        start = ranges.snap_forward(header, int(stats[FIRST]) - 1) if stats[N] else header.n
        oldest = 0 if settings.decaying else ranges.snap_back(header, max(int(stats[FIRST]) - 1, 0))
        if ranges.is_homogeneous(header, oldest):
            return start
    first = ranges.find_current_start(header, start, header.n)
    if settings.windowed and (settings.timed or settings.decaying):
        summarize_weighted(stats, header, first, header.n, POOLED)
        _drop_constant_features(stats, header)
    else:
        ranges.summarize_range(stats, header, first, header.n, POOLED)
    return start


@compiled
def is_full(header: Struct) -> bool:
    """Return whether the window has stopped growing."""
    elapsed = header.clock.now - header.clock.oldest if header.settings.timed else float(header.n)
    return bool(elapsed >= header.settings.span * (3 if header.settings.decaying else 1))


@compiled
def _get_now(header: Struct) -> float:
    return float(header.clock.now if header.settings.timed else header.n)


@compiled
def _get_pane_number(header: Struct, t: float) -> float:
    return float(np.floor(t / (header.settings.span / PANE_COUNT)))


@compiled
def _has_expired(header: Struct, start: int) -> bool:
    """Return whether the full block at `start` is older than the time window."""
    block_stats = ring.get_block_stats(header, start)
    return bool(block_stats[UNTIL] < header.clock.now - header.settings.span)


@compiled
def get_window_weight(header: Struct, then: float, now: float) -> float:
    """Return the weight, at `now`, of an observation at the time or count `then`."""
    if then > now:
        return 0.0
    if not header.settings.decaying:
        is_inside = _get_pane_number(header, then) > _get_pane_number(header, now) - PANE_COUNT
        return 1.0 if is_inside else 0.0
    half_lives = (now - then) / header.settings.span
    return math.exp(-math.log(2) * half_lives) if half_lives < 2 * MAX_HALF_LIVES else 0.0


@compiled
def _merge_points(
    stats: SufficientStatistics, header: Struct, start: int, stop: int, mask: int, now: float
) -> None:
    """Merge points of one block into `stats`, each with its window weight."""
    scratch = regions.get_scratch(header)
    run = regions.get_scratch_stats(header, RUN)
    timed = header.settings.timed
    slot = regions.get_slot(header, start)
    if stop - start == BLOCK_SIZE and not header.settings.decaying:
        block = ring.get_block_stats(header, start)
        is_inside = block[UNTIL] <= now and get_window_weight(header, block[SINCE], now) != 0
        if is_inside and not regions.get_block_flags(header)[slot] & mask:
            merge_statistics(stats, block)
            return
    t = ring.get_times(header, start, stop - start)
    w = ring.get_weights(header, start, stop - start)
    decays, weights = scratch.decays[: len(t)], scratch.weights[: len(t)]
    flags = regions.get_point_flags(header, slot)[start % BLOCK_SIZE :]
    if header.settings.decaying:
        for i in range(len(t)):
            decays[i] = get_window_weight(header, t[i] if timed else start + i + 1.0, now)
    else:  # `get_window_weight` in a form that can be vectorized
        width = header.settings.span / PANE_COUNT
        oldest = _get_pane_number(header, now) - PANE_COUNT + 1
        for i in range(len(t)):
            decays[i] = (t[i] <= now) & (t[i] / width >= oldest)
    for i in range(len(t)):
        decays[i] = 0.0 if flags[i] & mask & ranges.INLIERS_ONLY else decays[i]
        weights[i] = w[i] * decays[i]
    lo = _find_first(decays, 0, True)
    while lo < len(t):
        hi = _find_first(decays, lo, False)
        ring.summarize_points(run, header, start + lo, weights[lo:hi])
        run[N] = sum_values(decays[lo:hi])
        run[N_SQUARED] = dot_product(decays[lo:hi], decays[lo:hi])
        merge_statistics(stats, run)
        lo = _find_first(decays, hi, True)


@compiled
def _find_first(decays: Floats, start: int, positive: bool) -> int:
    """Return the first index from `start` where `decays > 0` equals `positive`, or the length."""
    index = len(decays)
    for i in range(len(decays)):  # with no early exit, the loop is vectorized
        index = min(index, i if (i >= start) & ((decays[i] > 0) == positive) else len(decays))
    return index


@compiled
def summarize_weighted(
    stats: SufficientStatistics, header: Struct, start: int, stop: int, mask: int
) -> None:
    """Summarize a range with window weights. A segment gets the weight of its midpoint."""
    level = regions.get_scratch_stats(header, SUBTOTAL)
    decayed = regions.get_scratch_stats(header, RUN)
    clear_statistics(stats)
    clear_statistics(level)
    while start < stop:
        if mask & LEVEL_SHIFT and ranges.get_flags(header, start) & LEVEL_SHIFT:
            pool_statistics(stats, level)
            clear_statistics(level)
        if start < header.ring_start:
            segment, end = ranges.summarize_part(header, start, stop, mask)
            copy_statistics(decayed, segment)
            weight = get_window_weight(header, get_midpoint(header, segment), _get_now(header))
            scale_statistics(decayed, weight)
            merge_statistics(level, decayed)
        else:
            end, _ = ranges.find_run(header, start, stop, mask)
            _merge_points(level, header, start, end, mask, _get_now(header))
        start = end
    pool_statistics(stats, level)


@compiled
def get_midpoint(header: Struct, stats: SufficientStatistics) -> float:
    total = stats[SINCE] + stats[UNTIL] if header.settings.timed else stats[FIRST] + stats[LAST]
    return float(total / 2)


# Decayed statistics are decayed up to their own UNTIL or LAST.


@compiled
def _get_decayed_block(header: Struct, start: int) -> SufficientStatistics:
    return regions.get_decayed_stats(header, regions.get_slot(header, start))


@compiled
def _summarize_decayed_block(
    stats: SufficientStatistics, header: Struct, start: int, stop: int
) -> None:
    clear_statistics(stats)
    now = header.clock.now if header.settings.timed else float(stop)
    _merge_points(stats, header, start, stop, ALL, now)
    stats[UNTIL], stats[LAST] = header.clock.now, stop


@compiled
def _merge_decayed(
    stats: SufficientStatistics, header: Struct, later: SufficientStatistics
) -> None:
    clock = UNTIL if header.settings.timed else LAST
    scale_statistics(stats, get_window_weight(header, stats[clock], later[clock]))
    merge_statistics(stats, later)
    stats[UNTIL], stats[LAST] = later[UNTIL], later[LAST]


@compiled
def _summarize_decayed(stats: SufficientStatistics, header: Struct) -> None:
    copy_statistics(stats, regions.get_stats(header, DECAYED))
    filled = header.n - header.n % BLOCK_SIZE
    for start in range(max(header.ring_start, int(stats[LAST])), filled, BLOCK_SIZE):
        _merge_decayed(stats, header, _get_decayed_block(header, start))
    if header.n > filled:
        newest = regions.get_scratch_stats(header, PART)
        _summarize_decayed_block(newest, header, filled, header.n)
        _merge_decayed(stats, header, newest)
    _drop_constant_features(stats, header)


@compiled
def _drop_constant_features(stats: SufficientStatistics, header: Struct) -> None:
    """Drop each feature that has been constant for MAX_HALF_LIVES."""
    changed_at, filled = (regions.get_vector(header, CHANGED_AT), header.n - header.n % BLOCK_SIZE)
    for j in range(header.size.p if header.settings.decaying and filled else 0):
        age = _get_now(header) - changed_at[j]
        if age > MAX_HALF_LIVES * header.settings.span and not _has_changed(header, j, filled):
            drop_feature(stats, j)


@compiled
def _has_changed(header: Struct, j: int, start: int) -> bool:
    """Return whether feature `j` has varied since just before the block at `start`."""
    if start == header.n:
        return False
    before = ring.get_block(header, start - 1)[j, BLOCK_SIZE - 1]
    for value in ring.get_block(header, start)[j, : header.n - start]:  # noqa: SIM110
        if value != before:
            return True
    return False


@compiled
def add_full_block(header: Struct, start: int) -> None:
    """Update the decayed statistics for the block at `start`, which has just filled."""
    if header.settings.decaying:
        _summarize_decayed_block(_get_decayed_block(header, start), header, start, header.n)
        block = ring.get_block_stats(header, start)
        for j in range(header.size.p):
            if not start or block[MIN, j] < block[MAX, j] or _has_changed(header, j, start):
                regions.get_vector(header, CHANGED_AT)[j] = _get_now(header)


@compiled
def add_evicted_block(header: Struct) -> None:
    """Add the block that is being evicted to the decayed statistics or the panes."""
    start, stop = header.ring_start, header.ring_start + BLOCK_SIZE
    if header.settings.decaying and start >= regions.get_stats(header, DECAYED)[LAST]:
        _merge_decayed(
            regions.get_stats(header, DECAYED), header, _get_decayed_block(header, start)
        )
    if header.settings.decaying or not header.settings.timed or _has_expired(header, start):
        return
    block, t = ring.get_block_stats(header, start), ring.get_times(header, start, BLOCK_SIZE)
    is_one_pane = _get_pane_number(header, block[SINCE]) == _get_pane_number(header, block[UNTIL])
    while start < stop:
        first, end = t[start % BLOCK_SIZE], stop if is_one_pane else start + 1
        number = _get_pane_number(header, first)
        while end < stop and _get_pane_number(header, t[end % BLOCK_SIZE]) == number:
            end += 1
        part, start = ranges.summarize_part(header, start, end, ALL)
        _add_to_pane(header, part, first)


@compiled
def _add_to_pane(header: Struct, stats: SufficientStatistics, t: float) -> None:
    if get_window_weight(header, t, header.clock.now):
        number, numbers = _get_pane_number(header, t), regions.get_pane_numbers(header)
        pane = int(number) % PANE_COUNT
        if numbers[pane] != number:
            clear_statistics(regions.get_pane_stats(header, pane))
        merge_statistics(regions.get_pane_stats(header, pane), stats)
        numbers[pane] = number


@compiled
def rebuild_window(header: Struct, from_segments: bool) -> None:
    """Rebuild the window's statistics from the ring and, if `from_segments`, from the segments."""
    decayed = regions.get_stats(header, DECAYED)
    evicted_count = regions.get_segment_starts(header)[header.segment_count]
    if from_segments:
        ring.fill_array(regions.get_vector(header, CHANGED_AT), _get_now(header))
        ring.fill_array(regions.get_pane_numbers(header), -math.inf)
        clear_statistics(decayed)
        if header.settings.decaying and evicted_count:
            summarize_weighted(decayed, header, 0, header.ring_start, ALL)
            if not header.settings.timed:  # decayed up to its own count, not to the present one
                half_lives = (header.n - evicted_count) / header.settings.span
                scale_statistics(decayed, 2 ** min(half_lives, 2.0 * MAX_HALF_LIVES))
            decayed[UNTIL], decayed[LAST] = header.clock.now, evicted_count
        elif header.settings.timed:
            position = 0
            while position < header.ring_start:
                segment, position = ranges.summarize_part(header, position, header.ring_start, ALL)
                if position <= header.ring_start:
                    _add_to_pane(header, segment, get_midpoint(header, segment))
    if header.settings.decaying:
        for start in range(header.ring_start, header.n - BLOCK_SIZE + 1, BLOCK_SIZE):
            block = _get_decayed_block(header, start)
            _summarize_decayed_block(block, header, start, start + BLOCK_SIZE)
