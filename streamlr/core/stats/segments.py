"""A regression's past as segments: disjoint sufficient statistics that are merged as they age.

Segment i covers the positions from `starts[i]` up to `starts[i + 1]`. It has separate statistics
for its inliers and its outliers, and the flags below. Lengths grow in proportion to age, as in the
exponential histogram of Datar, Gionis, Indyk and Motwani, "Maintaining stream statistics over
sliding windows", 2002.

>>> import numpy as np
>>> find_segment(np.array([0, 512, 640, 768]), 3, 700)
2
"""

from typing import Any

from numpy.typing import NDArray

from streamlr.core.stats.jittable import jittable
from streamlr.core.stats.sufficient_statistics import UNTIL, N, copy_statistics, merge_statistics

type Ints = NDArray[Any]

# Flags of an observation or a segment. Their values are stored.
OUTLIER = 1  # excluded from `current`
FORGOTTEN = 2
LEVEL_SHIFT = 4  # the level changed just before this position
SLOPE_CHANGE = 8  # the slope changed
NOISE_CHANGE = 16  # the noise changed
SPLIT = 32  # another boundary to preserve, such as that of a burst of outliers
INNER_CHANGE = 64  # the level or the slope changed somewhere inside this segment

MISSED = 128  # the observation lay outside its 95% prediction interval
LINE_CHANGES = LEVEL_SHIFT | SLOPE_CHANGE
CHANGES = LINE_CHANGES | NOISE_CHANGE
BOUNDARIES = CHANGES | SPLIT
INLIER_PART, OUTLIER_PART = 0, 1  # indexes of a segment's two statistics

MAX_SEGMENTS = 256
RESOLUTION = 8.0  # a segment's length is at most its age divided by this
# Compaction keeps this many of the newest line changes, and as many other boundaries.
PROTECTED_BOUNDARIES = 32


@jittable
def find_segment(starts: Ints, count: int, position: int) -> int:
    """Return the index of the segment that contains `position`, among the first `count`."""
    lo, hi = 0, count
    while hi - lo > 1:
        middle = (lo + hi) // 2
        lo, hi = (middle, hi) if starts[middle] <= position else (lo, middle)
    return lo


@jittable
def compact_segments(
    starts: Ints,
    flags: Ints,
    stats: Any,
    count: int,
    n: int,
    now: float,
    resolution: float,
    fixed_start: int,
) -> int:
    """Merge adjacent segments that are short for their age, by count and by time.

    Return the new segment count. `n` is the observation count and `now` the newest time. A
    segment that begins at the position `fixed_start` still does afterwards.
    """
    oldest_change = _find_oldest_protected(flags, count, LINE_CHANGES)
    oldest_boundary = _find_oldest_protected(flags, count, NOISE_CHANGE | SPLIT)
    last = 0
    for i in range(1, count):
        mask = LINE_CHANGES * (i >= oldest_change) | (NOISE_CHANGE | SPLIT) * (i >= oldest_boundary)
        is_short = (starts[i + 1] - starts[last]) * resolution <= n - starts[i + 1]
        if is_short and last and stats[i, INLIER_PART][N] and stats[last - 1, INLIER_PART][N]:
            until = stats[i, INLIER_PART][UNTIL]
            duration = until - stats[last - 1, INLIER_PART][UNTIL]
            is_short = not duration * resolution > 1.5 * (now - until)
        if is_short and not flags[i] & mask and starts[i] != fixed_start:
            flags[last] |= flags[i] & ~BOUNDARIES
            flags[last] |= INNER_CHANGE if flags[i] & LINE_CHANGES else 0
            for part in range(2):
                merge_statistics(stats[last, part], stats[i, part])
            continue
        last += 1
        if last < i:
            starts[last], flags[last] = starts[i], flags[i]
            for part in range(2):
                if stats[last, part][N] or stats[i, part][N]:
                    copy_statistics(stats[last, part], stats[i, part])
    starts[last + 1] = starts[count]
    return last + 1


@jittable
def _find_oldest_protected(flags: Ints, count: int, mask: int) -> int:
    seen = 0
    while count > 0 and seen < PROTECTED_BOUNDARIES:
        count -= 1
        seen += flags[count] & mask != 0
    return count
