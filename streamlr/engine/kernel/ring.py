"""The ring buffer of the newest observations, in blocks: their values, flags and statistics."""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.jittable import fast_add, fast_max, fast_min
from streamlr.core.stats.segments import MISSED
from streamlr.core.stats.structs import CACHE_LINE, Struct
from streamlr.core.stats.sufficient_statistics import (
    FIRST,
    LAST,
    LIVE_MSE,
    SINCE,
    SLOPES,
    UNTIL,
    WEIGHT,
    Floats,
    SufficientStatistics,
    summarize_columns,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.jit.intrinsics import prefetch_address
from streamlr.engine.kernel import regions
from streamlr.engine.layout import (
    ADJUSTMENT,
    BLOCK_SIZE,
    ERROR,
    LOWS,
    MIN_RING_SIZE,
    T,
    W,
)

NO_TIME = -math.inf
MAX_PREFETCH_BYTES = 8192


@compiled
def get_block_range(start: int, stop: int) -> tuple[int, int]:
    """Return the indexes of the positions from `start` to `stop`, within the block of `start`."""
    lo = start % BLOCK_SIZE
    return lo, min(BLOCK_SIZE, lo + stop - start)


@compiled
def get_block(header: Struct, position: int) -> Floats:
    return regions.get_points(header, regions.get_slot(header, position))


@compiled
def write_points(
    block: Floats, lo: int, count: int, p: int,
    x: Floats, y: Floats, w: Floats, t: Floats, low: Floats, start: int,
) -> None:  # fmt: skip
    """Copy `count` observations from index `start` to the columns of `block`, at index `lo`."""
    hi = lo + count
    for j in range(p):
        out, values = block[j, lo:hi], x[start:, min(j, x.shape[1] - 1)]  # a polynomial has one x
        if values.strides[0] == 8:
            copy_column(out, regions.as_contiguous(values), 0)
        else:
            for i in range(count):
                out[i] = values[i]
    if x.strides[0] != 8:
        prefetch_range(x.ctypes.data + (start + count) * x.strides[0], count * x.strides[0])
    copy_column(block[p, lo:hi], y, start)
    copy_column(block[p + W, lo:hi], w, start)
    if len(t):
        copy_column(block[p + T, lo:hi], t, start)
    else:
        fill_array(block[p + T, lo:hi], NO_TIME)
    for j in range(len(block) - p - LOWS):
        for i in range(count):
            block[p + LOWS + j, lo + i] = low[start + i, j] if len(low) else 0.0


@compiled
def copy_column(out: Floats, values: Floats, start: int) -> None:
    """Fill `out` from `values[start:]`. A single value is broadcast."""
    if len(values) == 1:
        fill_array(out, values[0])
        return
    values = values[start:]
    for i in range(len(out)):
        out[i] = values[i]
    prefetch_range(values.ctypes.data + out.nbytes, out.nbytes)


@compiled
def prefetch_range(address: int, length: int) -> None:
    """Start loading `length` bytes from `address`, which are needed after the present work."""
    for offset in range(0, min(length, MAX_PREFETCH_BYTES), CACHE_LINE):
        prefetch_address(address + offset)


@compiled
def fill_array(out: Floats, value: float) -> None:
    for i in range(len(out)):
        out[i] = value


@compiled
def get_flags(header: Struct, position: int) -> int:
    slot = regions.get_slot(header, position)
    return int(regions.get_point_flags(header, slot)[position % BLOCK_SIZE])


@compiled
def set_flags(header: Struct, position: int, flags: int) -> None:
    slot = regions.get_slot(header, position)
    point_flags, union = regions.get_point_flags(header, slot), 0
    header.revision += point_flags[position % BLOCK_SIZE] != flags
    point_flags[position % BLOCK_SIZE] = flags
    for i in range(len(point_flags)):
        union |= point_flags[i]
    regions.get_block_flags(header)[slot] = union & ~MISSED


@compiled
def summarize_points(stats: SufficientStatistics, header: Struct, start: int, w: Floats) -> None:
    """Set `stats` to the statistics of points of one block from `start`, with weights `w`."""
    summarize_block_part(stats, header, get_block(header, start), start % BLOCK_SIZE, w)
    if stats[WEIGHT]:
        stats[FIRST], stats[LAST] = start + 1, start + len(w)


@compiled
def summarize_block_part(
    stats: SufficientStatistics, header: Struct, block: Floats, lo: int, w: Floats
) -> None:
    """Set `stats`, except for its numbers, from `len(w)` points of `block` from index `lo`."""
    p = header.size.p
    summarize_columns(stats, block, block[p + LOWS :], lo, w, regions.get_scratch(header).work)
    if not stats[WEIGHT]:
        return
    t, errors = block[p + T, lo : lo + len(w)], block[p + ERROR, lo : lo + len(w)]
    since, until, squares, inverse_weight = t[0], t[0], 0.0, 1 / stats[WEIGHT]
    for i in range(len(w)):
        since, until = fast_min(since, t[i]), fast_max(until, t[i])
        squares = fast_add(squares, w[i] * inverse_weight * errors[i] * errors[i])
    stats[SINCE], stats[UNTIL], stats[LIVE_MSE] = since, until, squares


@compiled
def get_block_stats(header: Struct, position: int) -> SufficientStatistics:
    """Return the statistics of the full block that contains `position`."""
    return regions.get_block_stats(header, regions.get_slot(header, position))


@compiled
def summarize_block(header: Struct, start: int) -> None:
    """Compute and store the statistics of the full block at `start`."""
    w = get_weights(header, start, BLOCK_SIZE)
    summarize_points(get_block_stats(header, start), header, start, w)


@compiled
def get_weights(header: Struct, start: int, count: int) -> Floats:
    lo = start % BLOCK_SIZE
    return get_block(header, start)[header.size.p + W, lo : lo + count]


@compiled
def get_adjustments(header: Struct, start: int, count: int) -> Floats:
    lo = start % BLOCK_SIZE
    return get_block(header, start)[header.size.p + ADJUSTMENT, lo : lo + count]


@compiled
def get_times(header: Struct, start: int, count: int) -> Floats:
    lo = start % BLOCK_SIZE
    return get_block(header, start)[header.size.p + T, lo : lo + count]


@compiled
def get_time(header: Struct, position: int) -> float:
    return float(get_block(header, position)[header.size.p + T, position % BLOCK_SIZE])


@compiled
def compute_residuals(out: Floats, line: SufficientStatistics, header: Struct, start: int) -> None:
    """Fill `out` with the residuals from the solved `line`, of points of one block from `start`."""
    p, block, lo = header.size.p, get_block(header, start), start % BLOCK_SIZE
    solution.compute_residuals(out, line, block, lo)
    for j in range(len(block) - p - LOWS):
        low, slope = block[p + LOWS + j, lo:], line[SLOPES, j] if j < p else -1.0
        for i in range(len(out)):
            out[i] -= slope * low[i]


@compiled
def get_oldest(header: Struct, position: int) -> int:
    """Return `position`, or the oldest position that the monitor can examine if that is later."""
    return int(max(position, header.ring_start, header.sequence_start, header.n - MIN_RING_SIZE))


@compiled
def find_time_feature(header: Struct) -> int:
    """Return the first feature that has kept rising, as a time does, or −1.

    It is read at nine positions, which a shuffled x passes once in 9! tries.
    """
    oldest = get_oldest(header, 0)
    for j in range(header.size.p):
        rise_count, previous = 0, -math.inf
        while rise_count < 9:
            position = oldest + (header.n - 1 - oldest) * rise_count // 8
            x = get_block(header, position)[j, position % BLOCK_SIZE]
            if not x > previous:
                break
            rise_count, previous = rise_count + 1, x
        if rise_count == 9:
            return j
    return -1


@compiled
def measure_gap(header: Struct, column: int) -> float:
    """Return the typical rise of `column` between points, or 0 if it has none.

    It is the median over three spans, which are long because times may repeat.
    """
    span, last = min((header.n - 1 - get_oldest(header, 0)) // 3, 16), header.n - 1
    if span < 1:
        return 0.0
    a = get_block(header, last)[column, last % BLOCK_SIZE]
    b = get_block(header, last - span)[column, (last - span) % BLOCK_SIZE]
    c = get_block(header, last - 2 * span)[column, (last - 2 * span) % BLOCK_SIZE]
    d = get_block(header, last - 3 * span)[column, (last - 3 * span) % BLOCK_SIZE]
    median = max(min(a - b, b - c), min(max(a - b, b - c), c - d))
    return float(median / span if 0 < median < math.inf else 0.0)
