"""Adds a feature to a regression. It was 0 so far, so the statistics only gain zeros."""

import math

import numpy as np

from streamlr.core.stats.sufficient_statistics import FACTOR, MEAN
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.kernel import mutation
from streamlr.engine.layout import LOWS, SAMPLE_SLOPES, STORED_HEADER

_STATISTICS_REGIONS = "stats", "block_stats", "segment_stats", "pane_stats", "cells"
_UNCHANGED_REGIONS = "flags", "block_flags", "segment_starts", "segment_flags", "pane_numbers"


def widen_buffer(buffer: RegressionBuffer) -> RegressionBuffer:
    """Return a copy of `buffer` with one more feature, whose forecaster and monitor start anew."""
    size, p, settings = buffer.size, buffer.size.p, buffer.header.settings
    wide = RegressionBuffer(size._replace(p=p + 1, periods=0), settings.blocks)
    wide.data[STORED_HEADER] = buffer.data[STORED_HEADER]
    wide.header.x_is_time = wide.header.date_balance = wide.header.large_date_count = 0
    old, new = buffer.get_region, wide.get_region
    for name in _UNCHANGED_REGIONS:
        new(name)[:] = old(name)
    for name in _STATISTICS_REGIONS:
        new(name)[:] = np.insert(np.insert(old(name), p, 0, axis=-1), FACTOR + p, 0, axis=-2)
        new(name)[..., :MEAN, :] = 0  # the scalars keep their columns
        new(name)[..., :MEAN, :2] = old(name)[..., :MEAN, :2]
    for name in "points", "held_rows":
        new(name)[:] = np.insert(old(name), [p, 2 * p + LOWS][: 1 + size.lows], 0, axis=-2)
    new("outlier_log")[:] = np.insert(old("outlier_log"), 2 + p, 0, axis=1)
    new("history")[:] = np.insert(old("history"), SAMPLE_SLOPES + p, math.nan, axis=1)
    initial = RegressionBuffer.create_empty(1, settings).get_region("vectors")
    new("vectors")[:] = np.hstack([old("vectors"), initial])
    if wide.header.n:
        mutation.rebuild_parts(wide, mutation.RING | mutation.GRADIENT | mutation.MONITOR)
    return wide
