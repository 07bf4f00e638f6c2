"""The default prediction for one x, without a State."""

import math

from numba import types

from streamlr.core.records.validity import is_unix_seconds, is_value
from streamlr.core.stats.segments import LEVEL_SHIFT
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    LOW,
    MEAN,
    SLOPES,
    Floats,
    N,
    copy_statistics,
    merge_statistics,
    pool_statistics,
)
from streamlr.engine.forecast import forecaster
from streamlr.engine.jit.compiler import FLOATS, compiled, entry_point
from streamlr.engine.kernel import late, ranges, regions
from streamlr.engine.layout import BLOCK_SIZE, RECENT

# A cache holds the statistics of the earlier levels of `current`, those of its last level, and then
# the count and the revision that they are for.
EARLIER_LEVELS, LAST_LEVEL, CACHE_KEY = range(3)


@entry_point(types.int64, FLOATS, types.float64[:, :, ::1])
def predict_point(address: int, x: Floats, cache: Floats) -> float:
    """Return the default prediction at the terms `x`. `cache` must last between calls.

    It is NaN without observations, and if x is invalid, or no Unix time for a model over time.
    """
    header = regions.view_regression(address)
    if not (is_unix_seconds(x[0]) if header.x_is_time else is_value(x[0])):
        return math.nan
    p, line = header.size.p, regions.get_scratch_stats(header, RECENT)
    if header.forecaster.is_active:
        terms = regions.get_scratch(header).decays[:p]
        for j in range(p):
            terms[j] = x[j]
        return forecaster.predict_point(header, terms)
    if header.settings.windowed or header.held.total:
        late.summarize_current(line, header)
    else:
        _update_cache(header, cache)
        copy_statistics(line, cache[EARLIER_LEVELS])
        pool_statistics(line, cache[LAST_LEVEL])
    ranges.solve_line(line, header)
    y = line[LOW, p]
    for j in range(p):
        y += line[SLOPES, j] * (x[j] - line[MEAN, j] - line[LOW, j])
    return float(line[MEAN, p] + y if line[N] else math.nan)


@compiled
def _update_cache(header: Struct, cache: Floats) -> None:
    """Add the newest points to `cache`, or fill it again if a flag has changed or a block ended."""
    key, revision = cache[CACHE_KEY, 0], header.revision + header.late
    start = int(key[0])
    if key[1] != revision or not header.n - header.n % BLOCK_SIZE < start <= header.n:
        first = ranges.find_current_start(header, 0, header.n)
        shift = max(ranges.find_last_flag(header, first, header.n, LEVEL_SHIFT), first)
        ranges.summarize_range(cache[EARLIER_LEVELS], header, first, shift, ranges.POOLED)
        ranges.summarize_range(cache[LAST_LEVEL], header, shift, header.n, ranges.INLIERS_ONLY)
    elif start < header.n:
        merge_statistics(
            cache[LAST_LEVEL], ranges.summarize_part(header, start, header.n, ranges.ALL)[0]
        )
    key[0], key[1] = header.n, revision
