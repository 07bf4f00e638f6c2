"""The flags by which the drift monitor tells the `current` fit what has changed."""

from streamlr.core.stats.segments import (
    CHANGES,
    INNER_CHANGE,
    LINE_CHANGES,
    OUTLIER,
    SLOPE_CHANGE,
    SPLIT,
    find_segment,
)
from streamlr.core.stats.structs import Struct
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import outlier_filter, regions, ring
from streamlr.engine.kernel.ranges import find_last_flag


@compiled
def flag_change(header: Struct, position: int, flag: int) -> None:
    """Set `flag` (LEVEL_SHIFT, SLOPE_CHANGE or NOISE_CHANGE) at `position`, in the ring."""
    earliest = max(position - 2, header.ring_start)
    while position > earliest and ring.get_flags(header, position - 1) & OUTLIER:
        position -= 1  # a large change begins with apparent outliers, which get retested
    ring.set_flags(header, position, ring.get_flags(header, position) & ~CHANGES | flag)
    if flag & LINE_CHANGES and position < header.n:
        header.clock.changed_time = min(ring.get_time(header, position), header.clock.now)
    header.outlier_filter.since = position
    header.outlier_filter.run = 0
    header.outlier_filter.new_peak = 0.0
    _mark_lines_stale(header)


@compiled
def replace_flag(header: Struct, position: int, flag: int) -> None:
    """Replace the change flag at `position`, in the ring or at the start of a segment."""
    if position >= header.ring_start:
        ring.set_flags(header, position, ring.get_flags(header, position) & ~CHANGES | flag)
    else:
        index = find_segment(regions.get_segment_starts(header), header.segment_count, position)
        regions.get_segment_flags(header)[index] &= ~CHANGES
        regions.get_segment_flags(header)[index] |= flag
    _mark_lines_stale(header)


@compiled
def _mark_lines_stale(header: Struct) -> None:
    """Have each line that follows `current` refitted."""
    header.outlier_filter.limit, header.scoring.next_refit = 0.0, header.n
    header.gradient.changed_at = header.n
    header.revision += 1


@compiled
def ignore_changes(header: Struct, start: int, stop: int) -> None:
    """Let `current` span the line changes from `start` to `stop`. They remain segment splits."""
    position = find_last_flag(header, max(start, header.ring_start), stop, LINE_CHANGES)
    while position >= 0:
        ring.set_flags(header, position, ring.get_flags(header, position) & ~LINE_CHANGES | SPLIT)
        position = find_last_flag(header, max(start, header.ring_start), position, LINE_CHANGES)
    starts, flags = regions.get_segment_starts(header), regions.get_segment_flags(header)
    for i in range(header.segment_count):
        if start <= starts[i] < stop and flags[i] & LINE_CHANGES:
            flags[i] = flags[i] & ~LINE_CHANGES | SPLIT
        if start <= starts[i] and starts[i + 1] <= stop:
            flags[i] &= ~INNER_CHANGE
    _mark_lines_stale(header)


@compiled
def exclude_burst(header: Struct, start: int, stop: int) -> None:
    """Flag the ring's points from `start` to `stop` as outliers, with no change around them."""
    ignore_changes(header, max(start - 2, header.ring_start), min(stop + 1, header.n))
    for position in range(start, stop):
        outlier_filter.flag_outlier(header, position)
    header.outlier_filter.since = stop
    header.outlier_filter.run = 0
    header.outlier_filter.peak = 0.0
    header.outlier_filter.new_peak = 0.0


@compiled
def start_era(header: Struct) -> None:
    """Make the observations from `header.n` on unrelated to all before them."""
    header.sequence_start = header.n
    ring.set_flags(header, header.n, SLOPE_CHANGE)
    header.outlier_filter.since, header.outlier_filter.run = header.n, 0
    header.outlier_filter.peak, header.next_sample = 0.0, header.n + 1
    _mark_lines_stale(header)
