"""Converts a checkpoint of format 1 to the current format.

Format 1 has one set of statistics for all observations, which becomes one segment. That segment
overlaps the ring until the ring's points have been evicted. A new monitor starts from the ring,
with the old one's floor and status.
"""

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlr.core.checksum import verify_checksum
from streamlr.core.records.settings import Settings
from streamlr.core.records.times import MIN_UNIX_TIME
from streamlr.core.stats import segments, solution
from streamlr.core.stats.sufficient_statistics import (
    FACTOR,
    FIRST,
    LAST,
    LIVE_MSE,
    LOW,
    MAX,
    MEAN,
    MIN,
    N_SQUARED,
    SINCE,
    UNTIL,
    WEIGHT,
    N,
    SufficientStatistics,
    get_statistics_shape,
    merge_statistics,
)
from streamlr.engine import layout
from streamlr.engine.buffer import RegressionBuffer, pack_settings
from streamlr.engine.layout import BLOCK_SIZE
from streamlr.engine.storage import checkpoint
from streamlr.errors import DamagedError

# The magic bytes, the format, and the sum of the other parts' CRCs.
_PREFIX = struct.Struct("<8sIQ")
_STATISTICS = "f8", 12
_PARTS = "points", "history", "panes"
_PAGE_SIZE = 64  # samples in one part
OUTLIER_MSE_RATIO = 100  # an old MSE this many times the ring's is taken to contain an outlier

_HEADER = np.dtype([
    ("n", "i8"), ("time", "f8"), ("rejected", "i8"), ("weightless", "i8"), ("events", "i8"),
    ("x_is_time", "i8"), ("unused", "i8", 2), ("next_sample", "i8"), ("samples", "i8"),
    ("compactions", "i8"), ("later", *_STATISTICS), ("earlier", *_STATISTICS),
    ("live", *_STATISTICS),
    ("window_settings", "i8", 3), ("oldest_time", "f8"), ("newest_time", "f8"),
    ("decayed", *_STATISTICS), ("decayed_clock", "f8"), ("decay_squares", "f8"), ("last_x", "f8"),
    ("moved_clock", "f8"),
    ("rate", "f8"), ("center", "f8"), ("level", "f8"), ("slope", "f8"), ("var_x", "f8"),
    ("step", "f8"),
    ("monitor", "i8", 90), ("changed_at", "i8"), ("changed_since", "i8"),
    ("changed_cause", "i8"), ("rest_of_monitor", "i8", 2),
    ("min_r2", "f8"), ("learned", "f8"), ("baseline", "f8"), ("low", "i8"), ("low_cause", "i8"),
    ("typical_at", "i8"), ("next_window", "i8"), ("held", *_STATISTICS), ("usual", *_STATISTICS),
    ("compared", *_STATISTICS), ("windows", "f8"), ("mean", "f8"), ("variance", "f8"),
])  # fmt: skip
_BLOCK = np.dtype([("columns", "f8", (5, BLOCK_SIZE)), ("stats", *_STATISTICS)])
_PANE = np.dtype([("number", "f8"), ("stats", *_STATISTICS)])
_SAMPLE = np.dtype([("n", "i8"), ("values", "f8", 5)])  # time, slope, intercept, r2, live_r2
_FLOOR_FIELDS = (  # of _HEAD, which are copied to the fields of the same name in `drift.FLOOR`
    "learned", "baseline", "low", "low_cause", "typical_at", "next_window", "windows", "mean",
    "variance",
)  # fmt: skip
_CHANGE_FLAGS = (
    segments.LEVEL_SHIFT,
    segments.SLOPE_CHANGE,
    segments.NOISE_CHANGE,
    0,
)  # for each `changed_cause`


def upgrade_checkpoint(parts: Mapping[str, bytes]) -> tuple[Settings, bytes]:
    """Return the settings and a current checkpoint, given the `parts` of a format 1 checkpoint."""
    checkpoint.read_format(parts.get("head", b""))
    try:
        settings, buffer = _read_parts(parts)
    except (ValueError, IndexError, struct.error) as error:
        raise DamagedError(f"the checkpoint is damaged: {str(error).splitlines()[0]}") from None
    return settings, checkpoint.dump_buffer(buffer, has_learners=False)


def _read_parts(parts: Mapping[str, bytes]) -> tuple[Settings, RegressionBuffer]:
    crc_sum = _PREFIX.unpack_from(parts["head"])[2]
    body = verify_checksum(parts["head"])[_PREFIX.size :]
    old, settings = np.frombuffer(body, _HEADER, 1)[0], Settings.load(body[_HEADER.itemsize :])
    others = {name: read_part for name, read_part in parts.items() if name.startswith(_PARTS)}
    if sum(int.from_bytes(read_part[-4:], "little") for read_part in others.values()) != crc_sum:
        raise ValueError("its parts are from different saves")

    def read_part(name: str, dtype: Any) -> Any:
        return np.frombuffer(verify_checksum(others.get(name, b"")), dtype)

    n = int(old["n"])
    if not 0 <= n < 2**53:
        raise ValueError("its counters contradict each other")
    packed_settings = pack_settings(settings)
    buffer = RegressionBuffer.create_empty(1, packed_settings)
    buffer = buffer.copy(observations=n, segments=segments.MAX_SEGMENTS, samples=layout.MAX_SAMPLES)
    header, blocks = buffer.header, buffer.header.settings.blocks
    for name in "n", "rejected", "weightless", "events", "x_is_time":
        setattr(header, name, old[name])
    if not n:
        return settings, buffer
    header.ring_start = max(n // BLOCK_SIZE + 1 - blocks, 0) * BLOCK_SIZE
    header.next_sample, header.sample_count = old["next_sample"], old["samples"]

    timed = old["newest_time"] > -math.inf
    for index, slot in enumerate(buffer.get_slots()):
        (block,) = read_part(f"points{slot}", _BLOCK)
        start = header.ring_start + index * BLOCK_SIZE
        columns = buffer.get_region("points")[slot]
        columns[: len(block["columns"])] = block["columns"][:, : buffer.size.depth]
        times = columns[1 + layout.T]
        times[:] = times if timed else -math.inf
        buffer.get_region("block_stats")[slot, 0] = _convert_statistics(
            block["stats"], start, times
        )
    page_count = -(-old["samples"] // _PAGE_SIZE)
    pages = [read_part(f"history{page}", _SAMPLE) for page in range(page_count)]
    samples = np.concatenate(pages)[: old["samples"]]
    table = np.column_stack([samples["n"], samples["values"][:, [0, 2, 3, 4, 1]]])
    buffer.get_region("history")[: len(table)] = table

    x = buffer.get_points()[0]
    header.date_balance = n if old["x_is_time"] else -(np.abs(x) < MIN_UNIX_TIME).sum()
    header.large_date_count = (x >= MIN_UNIX_TIME).sum() if old["x_is_time"] else 0

    _convert_clock(buffer, old)
    _convert_lines(buffer, old)
    _convert_segments(buffer, old)
    if header.ring_start and buffer.size.panes:
        _convert_panes(buffer, read_part("panes", _PANE))
    _convert_floor(buffer, old)
    return settings, buffer


def _convert_statistics(old: Any, start: int, times: Any) -> SufficientStatistics:
    n, weight, mean_x, low_x, mean_y, low_y, var_x, slope, mse, live_mse, min_x, max_x = old
    stats = np.zeros(get_statistics_shape(1))
    if weight:
        stats[N] = stats[N_SQUARED] = n
        stats[WEIGHT], stats[LIVE_MSE] = weight, live_mse
        stats[FIRST] = start + 1
        stats[LAST] = start + n
        stats[SINCE] = min(times)
        stats[UNTIL] = max(times)
        stats[MEAN], stats[LOW] = (mean_x, mean_y), (low_x, low_y)
        stats[MIN], stats[MAX] = (min_x, mean_y), (max_x, mean_y)
        stats[FACTOR:] = (var_x, slope), (0, mse)
    return stats


def _convert_clock(buffer: RegressionBuffer, old: Any) -> None:
    """Set the clock, ignoring an isolated time far ahead that format 1 took for the present."""
    clock, times = buffer.header.clock, np.sort(buffer.get_points()[1 + layout.T])
    if old["newest_time"] > -math.inf:
        second_newest = times[-2:][0]
        max_gap = 20 * max(second_newest - times[len(times) // 10], 86_400)
        is_isolated = old["newest_time"] - second_newest > max_gap
        clock.now = second_newest if is_isolated else old["newest_time"]
        clock.oldest = old["oldest_time"]


def _convert_lines(buffer: RegressionBuffer, old: Any) -> None:
    header, stats, vectors = buffer.header, buffer.get_region("stats"), buffer.get_region("vectors")
    times = old["oldest_time"], header.clock.now
    stats[layout.LIVE_FIT] = _convert_statistics(old["live"], 0, times)
    solution.solve_slopes(stats[layout.LIVE_FIT])
    if header.settings.decaying and old["decayed"][0]:
        decayed = stats[layout.DECAYED]
        decayed[:] = _convert_statistics(old["decayed"], 0, times)
        decayed[N_SQUARED] = old["decay_squares"]
        decayed[LAST] = header.n - header.n % BLOCK_SIZE
        decayed[UNTIL] = min(old["decayed_clock"], times[1]) if header.settings.timed else times[1]
    header.gradient.level, header.gradient.step = old["level"], old["step"]
    scale = 1.0 if old["rate"] else old["var_x"] ** -0.5 if old["var_x"] else layout.UNKNOWN_SCALE
    vectors[:, 0] = old["center"], old["slope"], scale, old["moved_clock"]


def _convert_segments(buffer: RegressionBuffer, old: Any) -> None:
    """Create the one segment of evicted observations, and flag the last change."""
    header, flags = buffer.header, buffer.get_flags()
    changed = int(old["changed_since"]) - 1 if old["changed_at"] else -1
    if changed >= header.ring_start:
        flags[changed - header.ring_start] = _CHANGE_FLAGS[old["changed_cause"]]
        buffer.set_flags(flags)
    # The outlier filter retests the points from this position on.
    header.outlier_filter.since = max(changed, header.n - BLOCK_SIZE + 1, 0)
    if not header.ring_start:
        return
    summarized_count = header.n - header.n % BLOCK_SIZE
    times = buffer.get_points()[1 + layout.T]
    until = min(times[: summarized_count - header.ring_start].max(), header.clock.now)
    span = old["oldest_time"] if until > -math.inf else until, until
    past = buffer.get_region("segment_stats")[0, segments.INLIER_PART]
    past[:] = _convert_statistics(old["earlier"], 0, span)
    merge_statistics(past, _convert_statistics(old["later"], old["earlier"][0], span))
    buffer.get_region("segment_starts")[1], header.segment_count = summarized_count, 1
    newest = buffer.get_region("block_stats")[buffer.get_slots()[:8], 0, -1, -1]
    if changed >= 0 or solution.get_mse(past) > OUTLIER_MSE_RATIO * np.median(newest) > 0:
        buffer.get_region("segment_flags")[0] = segments.INNER_CHANGE


def _convert_panes(buffer: RegressionBuffer, panes: Any) -> None:
    header, width = buffer.header, buffer.header.settings.span / layout.PANE_COUNT
    buffer.get_region("pane_numbers")[:] = panes["number"]
    for stats, pane in zip(buffer.get_region("pane_stats"), panes, strict=True):
        stats[:] = _convert_statistics(
            pane["stats"], 0, (pane["number"] + np.array([0, 1])) * width
        )
        # Format 1 did not store a pane's observation numbers, so assume that times were in order.
        later_count = panes["stats"][panes["number"] >= pane["number"], 0].sum()
        stats[FIRST] = max(header.ring_start - later_count, 0) + 1
        stats[LAST] = header.ring_start


def _convert_floor(buffer: RegressionBuffer, old: Any) -> None:
    header, stats = buffer.header, buffer.get_region("stats")
    for name in _FLOOR_FIELDS:
        setattr(header.floor, name, old[name])
    for name, index in ("usual", layout.TYPICAL_WINDOW), ("compared", layout.HELD_WINDOW):
        stats[index] = _convert_statistics(old[name], 0, [-math.inf])
        solution.solve_slopes(stats[index])
    duration = int(np.clip(old["live"][0], 100, 1000))
    header.drifted_until = old["changed_at"] and old["changed_at"] + duration
