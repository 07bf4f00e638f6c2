"""Evicts the oldest block from the ring, and appends its statistics to the segments."""

import math

from streamlr.core.stats import segments
from streamlr.core.stats.segments import (
    BOUNDARIES,
    INLIER_PART,
    INNER_CHANGE,
    LINE_CHANGES,
    MAX_SEGMENTS,
    MISSED,
    OUTLIER,
    OUTLIER_PART,
    SPLIT,
)
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    SINCE,
    UNTIL,
    N,
    SufficientStatistics,
    clear_statistics,
    copy_statistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ranges, regions, ring, window
from streamlr.engine.layout import BLOCK_SIZE

COMPACTION_INTERVAL = 32  # segments


@compiled
def is_ring_full(header: Struct) -> bool:
    return bool(header.n - header.ring_start == header.settings.blocks * BLOCK_SIZE)


@compiled
def count_required_segments(header: Struct) -> int:
    """Return an upper bound on the segment count after the next eviction."""
    slot, count = regions.get_slot(header, header.ring_start), header.segment_count + 2
    if regions.get_block_flags(header)[slot]:
        flags = regions.get_point_flags(header, slot)
        for i in range(BLOCK_SIZE):
            count += 2 * (flags[i] & ~MISSED != 0)  # its own segment, and the one after it
    return int(min(count, MAX_SEGMENTS))


@compiled
def evict_block(header: Struct) -> None:
    """Convert the oldest block of the ring to segments, and free its slot."""
    window.add_evicted_block(header)
    slot = regions.get_slot(header, header.ring_start)
    start = header.ring_start
    stop = header.ring_start + BLOCK_SIZE
    # The single segment of format 1 overlaps the ring.
    if start < regions.get_segment_starts(header)[header.segment_count]:
        if regions.get_block_flags(header)[slot] & (LINE_CHANGES | OUTLIER):
            regions.get_segment_flags(header)[header.segment_count - 1] |= INNER_CHANGE
        start = stop
    while start < stop:
        flags = ring.get_flags(header, start)
        end, _ = ranges.find_run(header, start, stop, ranges.INLIERS_ONLY | BOUNDARIES)
        end = header.baseline.start if start < header.baseline.start < end else end
        flags |= SPLIT if start and start == header.baseline.start else 0
        part, _ = ranges.summarize_part(header, start, end, ranges.ALL)
        _append_segment(header, part, flags, end)
        start = end
    if regions.get_block_flags(header)[slot]:
        regions.get_block_flags(header)[slot] = 0
        for i in range(BLOCK_SIZE):
            regions.get_point_flags(header, slot)[i] = 0
    header.ring_start = stop


@compiled
def _append_segment(header: Struct, part: SufficientStatistics, flags: int, end: int) -> None:
    starts = regions.get_segment_starts(header)
    segment_flags = regions.get_segment_flags(header)
    count = header.segment_count
    if count and not part[N] and not flags & BOUNDARIES:
        starts[count] = end
        return
    pair, is_outlier = regions.get_segment_stats(header)[count], flags & OUTLIER != 0
    clear_statistics(pair[INLIER_PART if is_outlier else OUTLIER_PART])
    target = pair[OUTLIER_PART if is_outlier else INLIER_PART]
    copy_statistics(target, part)
    target[SINCE] = min(target[SINCE], header.clock.now)
    target[UNTIL] = min(target[UNTIL], header.clock.now)
    follows_single = count and starts[count] - starts[count - 1] == 1
    follows_outlier = follows_single and segment_flags[count - 1] & OUTLIER
    segment_flags[count] = flags & (BOUNDARIES | OUTLIER)
    segment_flags[count] |= SPLIT if is_outlier or follows_outlier else 0
    starts[count + 1], header.segment_count = end, count + 1
    if header.segment_count >= header.next_compaction:
        _compact_segments(header)


@compiled
def _compact_segments(header: Struct) -> None:
    starts = regions.get_segment_starts(header)
    flags = regions.get_segment_flags(header)
    stats = regions.get_segment_stats(header)
    # Arrival times must not affect the merge order, or the results would not be reproducible.
    now = header.clock.now if header.x_is_time or header.settings.timed else math.inf
    resolution = segments.RESOLUTION
    while True:
        header.segment_count = segments.compact_segments(
            starts,
            flags,
            stats,
            header.segment_count,
            header.n,
            now,
            resolution,
            header.baseline.start,
        )
        header.next_compaction = header.segment_count + COMPACTION_INTERVAL
        if header.next_compaction <= MAX_SEGMENTS:
            return
        resolution = resolution * 0.75 if resolution > 0.01 else 0.0
