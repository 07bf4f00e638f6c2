"""The unit and the order of observation times."""

import numpy as np

from streamlr.core.records.columns import Floats, Indexes
from streamlr.core.records.observations import Batch

MAX_UNIX_TIME = 253_402_300_800.0  # the year 10000; a larger time is in a finer unit, or invalid
MIN_UNIX_TIME = 1e8  # 1973; a smaller number is not taken for a Unix time
_LAST_FINE_TIME = 1e10  # the year 2286: a time in a finer unit lies between 1978 and this


def to_unix_seconds(times: Floats) -> Floats:
    """Convert Unix `times` in seconds, milliseconds, microseconds or nanoseconds to seconds.

    Each value's magnitude determines its unit, so the result does not depend on batching.

    >>> to_unix_seconds(np.array([1.8e9, 1.8e12, 1.8e15, 1.8e18])).tolist()
    [1800000000.0, 1800000000.0, 1800000000.0, 1800000000.0]
    """
    if not len(times) or times.max() < MAX_UNIX_TIME:
        return times
    seconds = times.copy()
    for per_second in 1e3, 1e6, 1e9:
        in_unit = (times >= MAX_UNIX_TIME * per_second / 1e3) & (
            times < _LAST_FINE_TIME * per_second
        )
        np.divide(times, per_second, out=seconds, where=in_unit)
    return seconds


def get_time_order(batch: Batch) -> Indexes | None:
    """Return the indexes that sort `batch` stably by time, or None if it is in order."""
    times = batch.t
    if len(times) < 2 or (times[1:] >= times[:-1]).all():
        return None
    known = times[~np.isnan(times)]  # a missing time is no disorder, but must not hide one
    return np.argsort(times, kind="stable") if (known[1:] < known[:-1]).any() else None


def sort_by_time(batch: Batch) -> Batch:
    """Return `batch` in time order."""
    order = get_time_order(batch)
    return batch if order is None else batch.take(order)
