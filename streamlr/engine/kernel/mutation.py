"""Updates a regression's derived state after a change of settings or a `forget`."""

import ctypes
from operator import attrgetter

from numba import types

from streamlr.core.stats.segments import FORGOTTEN, MAX_SEGMENTS
from streamlr.core.stats.structs import Struct
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.drift import monitor
from streamlr.engine.forecast import refresh
from streamlr.engine.forecast.layout import TIME_VARIANCE, count_knots
from streamlr.engine.jit.compiler import compiled, entry_point
from streamlr.engine.kernel import eviction, gradient, ranges, regions, ring, window
from streamlr.engine.layout import BLOCK_SIZE
from streamlr.engine.scoring import baseline, errors

# The parts that can be rebuilt, in this order: the window's statistics from the RING and from the
# SEGMENTS, the MONITOR, the LIVE_ERRORS of the ring's points, the GRADIENT line, and the status
# against a new BASELINE.
RING, SEGMENTS, LIVE_ERRORS, GRADIENT, MONITOR, BASELINE = 1, 2, 4, 8, 16, 32

_get_window = attrgetter("span", "timed", "decaying")


@entry_point(types.int64, types.int64, types.int64)
def rebuild_regression(address: int, blocks: int, parts: int) -> None:
    """Shorten the ring to `blocks` blocks, and then rebuild `parts`."""
    header = regions.view_regression(address)
    while header.n - header.ring_start > blocks * BLOCK_SIZE:
        eviction.evict_block(header)
    if parts & RING:
        window.rebuild_window(header, parts & SEGMENTS != 0)
        window.refit_recent(header)
        header.outlier_filter.limit = 0.0
    if parts & MONITOR:
        restart_learners(header)
    if parts & LIVE_ERRORS:
        _recompute_live_errors(header)
    if parts & GRADIENT:
        gradient.update_coordinates(header, True)
    if parts & BASELINE and header.n:
        baseline.check_initial_departure(header)


@compiled
def restart_learners(header: Struct) -> None:
    """Restart what learns from the errors: scoring, the forecaster's levels and the monitor."""
    errors.restart_scoring(header)
    refresh.restart_forecaster(header)
    monitor.restart_monitor(header)


@compiled
def _recompute_live_errors(header: Struct) -> None:
    """Recompute the errors that were taken from a line that included forgotten points."""
    oldest, n = header.ring_start, header.n
    first = max(ranges.find_last_flag(header, oldest, n, FORGOTTEN), oldest)
    for start in range(first - first % BLOCK_SIZE, n, BLOCK_SIZE):
        errors.record_errors(header, start, min(BLOCK_SIZE, n - start))
        if start + BLOCK_SIZE <= n:
            ring.summarize_block(header, start)
    window.rebuild_window(header, False)


def rebuild_parts(buffer: RegressionBuffer, parts: int) -> None:
    """Rebuild `parts`, a union of the flags above."""
    rebuild_regression(buffer.address, buffer.header.settings.blocks, parts)


def apply_settings(buffer: RegressionBuffer, settings: Struct) -> RegressionBuffer:
    """Return `buffer`, or a resized copy, with `settings` applied to its stored data."""
    old_settings = buffer.header.settings
    parts = GRADIENT if old_settings.learning_rate != settings.learning_rate else 0
    if old_settings.periods[:] != settings.periods[:]:
        for profile in buffer.header.forecaster.profiles[TIME_VARIANCE:]:
            ctypes.memset(ctypes.addressof(profile), 0, ctypes.sizeof(profile))
        buffer.get_region("knots")[:, count_knots(0) :] = 0
        buffer.header.forecaster.has_cycles = 0
        old_settings.period_count = settings.period_count
        buffer = buffer.copy()
    if _get_window(old_settings) != _get_window(settings):
        buffer, parts = _resize_ring(buffer, settings), parts | RING | SEGMENTS
    else:
        buffer.header.settings = settings
    rebuild_parts(buffer, parts)
    return buffer


def _resize_ring(buffer: RegressionBuffer, settings: Struct) -> RegressionBuffer:
    """Return a copy of `buffer` whose ring has the length that `settings` require."""
    header = buffer.header
    count = max(header.n, buffer.size.depth)
    if header.n - header.ring_start > settings.blocks * BLOCK_SIZE:
        buffer = buffer.copy(observations=count, segments=MAX_SEGMENTS)
        rebuild_regression(buffer.address, settings.blocks, 0)
    return buffer.copy(settings, observations=count, segments=buffer.header.segment_count)
