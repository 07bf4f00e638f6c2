"""Converts the sections of format 2 that have changed since. Fields are copied by name."""

import struct
from functools import partial

import numpy as np

from streamlr.core.records.settings import Settings
from streamlr.core.stats.structs import Struct, define_struct
from streamlr.engine import layout
from streamlr.engine.buffer import RegressionBuffer, pack_settings

_HEAD = define_struct(
    settings=define_struct(
        intercept="i8", span="f8", timed="i8", decaying="i8", windowed="i8", blocks="i8",
        learning_rate="f8", min_r2="f8", tolerance="f8", tolerance_is_fraction="i8", textbook="i8",
    ),
    n="i8", ring_start="i8", segment_count="i8", next_compaction="i8", next_sample="i8",
    sample_count="i8", coarseness="i8", rejected="i8", weightless="i8", forgotten="i8",
    set_aside="i8", events="i8", x_is_time="i8", date_balance="i8", large_date_count="i8",
    clock=define_struct(now="f8", oldest="f8", max_gap="f8", unused=("i8", 5)),
    outlier_filter=define_struct(
        limit="f8", peak="f8", new_peak="f8", run="i8", min_error="f8", since="i8", logged="i8"
    ),
    gradient=define_struct(
        level="f8", step="f8", due="i8", stepped="i8",
        last=define_struct(level="f8", slope="f8", level_gain="f8", slope_gain="f8", error="f8"),
    ),
)  # fmt: skip


# The start of the section `monitor`. Its seven statistics follow, the last two being the floor's.
_MONITOR = define_struct(
    layout="u8", unused=("i8", 14), major_at="i8", drifted_for="i8", major_events="i8",
    rest=("i8", 51),
    floor=define_struct(
        learned="f8", baseline="f8", low="i8", low_cause="i8", time="f8", typical_at="i8",
        next_window="i8", holding="i8", windows="f8", mean="f8", variance="f8",
    ),
)  # fmt: skip
_MONITOR_LAYOUT = 0x213BF874
_POINTS = struct.Struct("<qq")  # the column count and the point count


def upgrade_head(head: bytes, monitor: bytes | None, p: int) -> bytes:
    """Return the section `head` in the present format, with the floor and status of `monitor`."""
    settings = pack_settings(Settings())
    buffer = RegressionBuffer.create_empty(p, settings)
    header, stats = buffer.header, buffer.get_region("stats")[: layout.CURRENT_FIT]
    _copy_fields(header, np.frombuffer(head, _HEAD, 1)[0])
    rest = _HEAD.itemsize + stats[: layout.TYPICAL_WINDOW].nbytes
    stats[: layout.TYPICAL_WINDOW].flat = np.frombuffer(head[_HEAD.itemsize : rest])
    if monitor and (old := np.frombuffer(monitor, _MONITOR, 1)[0])["layout"] == _MONITOR_LAYOUT:
        _copy_fields(header, old)
        header.drifted_until = old["major_at"] and old["major_at"] + old["drifted_for"]
        windows = stats[layout.TYPICAL_WINDOW : layout.BASELINE_FIT]
        windows.flat = np.frombuffer(
            monitor, "<f8", windows.size, _MONITOR.itemsize + 5 * stats[0].nbytes
        )
    return buffer.data[layout.STORED_HEADER].tobytes() + stats.tobytes() + head[rest:]


def upgrade_points(points: bytes, p: int) -> bytes:
    """Return the section `points` with the column ADJUSTMENT, which is 0."""
    width, count = _POINTS.unpack_from(points)
    offset = _POINTS.size + 8 * count * (p + layout.ADJUSTMENT)
    column = bytes(8 * min(max(count, 0), len(points)))
    return _POINTS.pack(width + 1, count) + points[_POINTS.size : offset] + column + points[offset:]


def _copy_fields(new: Struct, old: np.void) -> None:
    """Copy each field of `old` that `new` has too, at any depth."""
    for name in filter(partial(hasattr, new), old.dtype.names or ()):
        if old.dtype[name].names:
            _copy_fields(getattr(new, name), old[name])
        else:
            setattr(new, name, old[name])
