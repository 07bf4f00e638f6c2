"""Sufficient statistics of any range of positions, from the ring and the older segments."""

from streamlr.core.stats import segments, solution
from streamlr.core.stats.segments import (
    FORGOTTEN,
    INLIER_PART,
    INNER_CHANGE,
    LEVEL_SHIFT,
    LINE_CHANGES,
    OUTLIER,
    OUTLIER_PART,
    PROTECTED_BOUNDARIES,
    SLOPE_CHANGE,
)
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    N,
    SufficientStatistics,
    center_on_origin,
    clear_statistics,
    copy_statistics,
    merge_statistics,
    pool_statistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE, PART, SUBTOTAL

# Values of `mask`. FORGOTTEN and OUTLIER exclude the flagged points, and LEVEL_SHIFT starts a new
# level at each.
ALL = FORGOTTEN
INLIERS_ONLY = FORGOTTEN | OUTLIER
POOLED = FORGOTTEN | OUTLIER | LEVEL_SHIFT


@compiled
def _find_segment(header: Struct, position: int) -> int:
    starts = regions.get_segment_starts(header)
    return segments.find_segment(starts, header.segment_count, position)


@compiled
def summarize_part(
    header: Struct, start: int, stop: int, mask: int
) -> tuple[SufficientStatistics, int]:
    """Return the statistics of the first part of a range, and where that part ends.

    A part is one segment, or a run in one block with no flag of `mask` inside. The result is
    read-only, and valid until the next call.
    """
    stats = regions.get_scratch_stats(header, PART)
    if start < header.ring_start:
        index = _find_segment(header, start)
        pair = regions.get_segment_stats(header)[index]
        end = regions.get_segment_starts(header)[index + 1]
        if mask & OUTLIER or not pair[OUTLIER_PART][N]:
            return pair[INLIER_PART], end
        copy_statistics(stats, pair[INLIER_PART])
        merge_statistics(stats, pair[OUTLIER_PART])
        return stats, end

    end, is_included = find_run(header, start, stop, mask)
    if not is_included:
        clear_statistics(stats)
    elif end - start == BLOCK_SIZE and end <= header.n:
        stats = ring.get_block_stats(header, start)
    else:
        ring.summarize_points(stats, header, start, ring.get_weights(header, start, end - start))
    return stats, end


@compiled
def find_run(header: Struct, start: int, stop: int, mask: int) -> tuple[int, bool]:
    """Return the end of the first run of a range in the ring, and whether `mask` includes it."""
    slot, (lo, hi) = regions.get_slot(header, start), ring.get_block_range(start, stop)
    if not regions.get_block_flags(header)[slot] & mask:
        return start + hi - lo, True
    flags, end = regions.get_point_flags(header, slot), lo + 1
    is_included = not flags[lo] & mask & INLIERS_ONLY
    while is_included and end < hi and not flags[end] & mask:
        end += 1
    return start + end - lo, is_included


@compiled
def get_flags(header: Struct, position: int) -> int:
    """Return the flags of the point at `position`, or of the segment that contains it."""
    if position >= header.ring_start:
        return ring.get_flags(header, position)
    return int(regions.get_segment_flags(header)[_find_segment(header, position)])


@compiled
def summarize_range(
    stats: SufficientStatistics, header: Struct, start: int, stop: int, mask: int
) -> None:
    """Set `stats` to the statistics of the positions from `start` to `stop`."""
    level = regions.get_scratch_stats(header, SUBTOTAL)
    clear_statistics(stats)
    clear_statistics(level)
    while start < stop:
        if mask & LEVEL_SHIFT and get_flags(header, start) & LEVEL_SHIFT:
            pool_statistics(stats, level)
            clear_statistics(level)
        part, start = summarize_part(header, start, stop, mask)
        merge_statistics(level, part)
    pool_statistics(stats, level)


@compiled
def solve_line(stats: SufficientStatistics, header: Struct) -> None:
    """Solve `stats`, through the origin if the regression has no intercept."""
    if not header.settings.intercept:
        center_on_origin(stats)
    solution.solve_slopes(stats)


@compiled
def find_last_flag(header: Struct, start: int, stop: int, mask: int) -> int:
    """Return the last position from `start` to `stop` with a flag in `mask`, or −1.

    For a segment that is its start, or its end if it has an INNER_CHANGE.
    """
    while stop > max(start, header.ring_start):
        slot, first = regions.get_slot(header, stop - 1), (stop - 1) // BLOCK_SIZE * BLOCK_SIZE
        if regions.get_block_flags(header)[slot] & mask:
            flags = regions.get_point_flags(header, slot)
            for position in range(stop - 1, max(first, start) - 1, -1):
                if flags[position - first] & mask:
                    return position
        stop = first
    if start < header.ring_start:
        starts, flags = (regions.get_segment_starts(header), regions.get_segment_flags(header))
        for i in range(header.segment_count - 1, -1, -1):
            if starts[i] < stop and starts[i + 1] > start and flags[i] & mask:
                if flags[i] & mask & INNER_CHANGE:
                    return int(min(starts[i + 1], header.ring_start))
                is_in_range = starts[i] >= start or flags[i] & mask & INLIERS_ONLY
                return int(starts[i]) if is_in_range else -1
    return -1


@compiled
def is_homogeneous(header: Struct, start: int) -> bool:
    """Return whether there is no outlier and no line change from `start` on."""
    return find_last_flag(header, start, header.n, OUTLIER | LINE_CHANGES | INNER_CHANGE) < 0


@compiled
def find_current_start(header: Struct, start: int, stop: int) -> int:
    """Return where `current` starts: at the last slope change, or the oldest protected shift."""
    mask = INNER_CHANGE | (SLOPE_CHANGE if header.settings.intercept else LINE_CHANGES)
    start = max(start, find_last_flag(header, start, stop, mask))
    for _ in range(PROTECTED_BOUNDARIES):
        stop = find_last_flag(header, start, stop, LEVEL_SHIFT)
        if stop < 0:
            return start
    return stop


@compiled
def find_level_end(header: Struct, start: int) -> int:
    """Return the first level shift after `start`, or `header.n` if there is none."""
    stop, shift = header.n, find_last_flag(header, start + 1, header.n, LEVEL_SHIFT)
    while shift >= 0:
        stop, shift = shift, find_last_flag(header, start + 1, shift, LEVEL_SHIFT)
    return int(stop)


@compiled
def snap_forward(header: Struct, position: int) -> int:
    """Return the first position from `position` on at which a range can start."""
    if position >= header.ring_start:
        return position
    starts = regions.get_segment_starts(header)
    index = _find_segment(header, position)
    return position if starts[index] == position else int(min(starts[index + 1], header.ring_start))


@compiled
def snap_back(header: Struct, position: int) -> int:
    """Return the last position up to `position` at which a range can start."""
    if position >= header.ring_start:
        return position
    return int(regions.get_segment_starts(header)[_find_segment(header, position)])
