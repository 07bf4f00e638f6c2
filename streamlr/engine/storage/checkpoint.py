"""Serializes a regression as named sections, each with its observation count and a CRC-32.

| Section | Holds |
|---|---|
| `head` | the format, the settings in force, the counters, and the fits kept between calls |
| `points` | the ring's columns and flags |
| `blocks` | the statistics of its full blocks |
| `segments`, `panes`, `history` | as they are in memory |
| `held` | the observations that are out of sequence: their rows, and then their cells |
| `monitor` | the state of scoring and of the drift monitor |
| `forecast` | the forecaster's |

The last two begin with a number for their layout. If that is another release's, both start anew.

Each body is a Zstandard frame, except in format 2. A section with another name is ignored.
"""

import io
import struct
from collections.abc import Mapping
from compression import zstd
from typing import Any

import numpy as np

from streamlr.core.checksum import append_checksum, verify_checksum
from streamlr.core.records.settings import MAX_FEATURES, MAX_PERIODS, MAX_WINDOW
from streamlr.core.stats.segments import MAX_SEGMENTS
from streamlr.engine import layout
from streamlr.engine.buffer import Capacity, Header, RegressionBuffer
from streamlr.engine.drift.layout import GROUP_SIZE
from streamlr.engine.forecast.layout import CYCLE, EXPERT_COUNT, count_knots
from streamlr.engine.kernel import mutation
from streamlr.engine.layout import (
    BLOCK_SIZE,
    CURRENT_FIT,
    MAX_CELLS,
    MAX_HELD,
    MAX_SAMPLES,
    OFFSETS,
    STORED_HEADER,
)
from streamlr.errors import DamagedError
lazy from streamlr.engine.storage import format2

FORMAT = 3

type Sections = Mapping[str, bytes]

_PREFIX = struct.Struct("<8sIHH")  # the magic bytes, the format, p, and whether there are lows
_MAGIC = b"streamlr"
_ENTRY = struct.Struct("<BQ")  # the lengths of a section's name and of the section
_COUNT = struct.Struct("<q")
_POINTS = struct.Struct("<qq")  # the column count and the point count

_MONITOR = slice(OFFSETS["adjusted_until"], OFFSETS["forecaster"])
_FORECASTER = slice(OFFSETS["forecaster"], OFFSETS["alarms"])
_LEARNER_SECTIONS = "monitor", "forecast"
# Change this with the order, type or meaning of a field in those sections.
_LEARNERS_LAYOUT = (3).to_bytes(8, "little")

_COMPRESSOR = zstd.ZstdCompressor(level=-1)  # level 1 saves 3% more, in 1.5 times as long
# A frame is padded if it would expand more, so that a small file cannot claim much memory.
MAX_EXPANSION = 32


def _compress_body(body: bytes) -> bytes:
    frame = _COMPRESSOR.compress(body, _COMPRESSOR.FLUSH_FRAME)
    return frame.ljust(len(body) // MAX_EXPANSION + 1, b"\0")


def _decompress_body(frame: bytes) -> bytes:
    decompressor = zstd.ZstdDecompressor()
    body = decompressor.decompress(frame, MAX_EXPANSION * len(frame))
    if not decompressor.eof:
        raise ValueError(f"a section is truncated, or expands more than {MAX_EXPANSION} times")
    return body


def _build_corruption_error(reason: object) -> DamagedError:
    return DamagedError(f"the checkpoint is damaged: {reason}")


def join_sections(sections: Sections) -> bytes:
    """Concatenate `sections`, each prefixed with its name and length."""
    return b"".join(
        _ENTRY.pack(len(name), len(section)) + name.encode() + section
        for name, section in sections.items()
    )


def split_sections(data: bytes) -> dict[str, bytes]:
    """Return the sections in `data` by name: the inverse of `join_sections`."""
    sections, offset = {}, 0
    while offset + _ENTRY.size <= len(data):
        name_length, length = _ENTRY.unpack_from(data, offset)
        start = offset + _ENTRY.size + name_length
        name = data[offset + _ENTRY.size : start].decode(errors="replace")
        sections[name], offset = data[start : start + length], start + length
    if offset != len(data):
        raise _build_corruption_error(f"it has {len(data)} bytes, expected {offset}")
    return sections


def _get_section_views(buffer: RegressionBuffer) -> dict[str, list[Any]]:
    """Return the sections that are plain views of `buffer`."""
    header, stats, region = buffer.header, buffer.get_region("stats"), buffer.get_region
    count = header.segment_count
    period_count = buffer.size.periods * bool(header.forecaster.profiles[CYCLE].period)
    views = {
        "head": [
            buffer.data[STORED_HEADER],
            stats[:CURRENT_FIT],
            region("vectors"),
            region("outlier_log"),
        ],
        "monitor": [buffer.data[_MONITOR], stats[CURRENT_FIT:], region("tests")],
        "forecast": [
            buffer.data[_FORECASTER],
            region("models"),
            region("centers"),
            *region("knots")[:, : count_knots(period_count)],
        ],
        "history": [region("history")[: header.sample_count]],
    }
    if count:
        starts, flags = region("segment_starts"), region("segment_flags")
        views["segments"] = [starts[: count + 1], flags[:count], region("segment_stats")[:count]]
    if header.ring_start and buffer.size.panes:
        views["panes"] = [region("pane_numbers"), region("pane_stats")]
    if header.held.total:
        views["held"] = [*buffer.get_held_rows(), buffer.get_cells()]
    return views


def _get_full_block_index(buffer: RegressionBuffer) -> tuple[Any, slice]:
    header = buffer.header
    slots = buffer.get_slots()[: buffer.point_count // BLOCK_SIZE]
    return slots, slice(2 if header.settings.decaying else 1)


def dump_buffer(buffer: RegressionBuffer, has_learners: bool = True) -> bytes:
    """Return the checkpoint of `buffer`. Unless it `has_learners`, they will start anew."""
    views, columns, n = _get_section_views(buffer), buffer.get_points(), buffer.header.n
    for name in _LEARNER_SECTIONS:
        views[name] = [_LEARNERS_LAYOUT, *views[name]] if has_learners else []
    views["points"] = [_POINTS.pack(*columns.shape), columns.tobytes(), buffer.get_flags()]
    if n >= BLOCK_SIZE:
        block_stats = buffer.get_region("block_stats")[_get_full_block_index(buffer)]
        views["blocks"] = [block_stats.tobytes()]
    count = _COUNT.pack(n)
    sections = {name: _compress_body(b"".join(parts)) + count for name, parts in views.items()}
    sections["head"] = _PREFIX.pack(_MAGIC, FORMAT, *buffer.size[:2]) + sections["head"]
    return join_sections({name: append_checksum(section) for name, section in sections.items()})


def read_format(header: bytes) -> int:
    """Return the format version in the section `header`, if this release can read it."""
    if len(header) < _PREFIX.size or not header.startswith(_MAGIC):
        raise _build_corruption_error("its section 'head' is missing or invalid")
    version: int = _PREFIX.unpack_from(header)[1]
    check_format(version)
    return version


def check_format(version: int) -> None:
    """Raise DamagedError if `version` is newer than this release reads."""
    if version > FORMAT:
        raise DamagedError(
            f"the checkpoint has format {version} and this streamlr reads {FORMAT}: upgrade it"
        )


def load_buffer(data: bytes) -> RegressionBuffer:
    """Return the buffer in the checkpoint `data`."""
    sections = split_sections(data)
    version = read_format(sections.get("head", b""))
    try:
        return _load_sections(sections, version)
    except (ValueError, struct.error, zstd.ZstdError) as error:
        raise _build_corruption_error(str(error).splitlines()[0]) from None


def _load_sections(sections: Sections, version: int) -> RegressionBuffer:
    count = verify_checksum(sections["head"])[-_COUNT.size :]

    def read_body(name: str) -> bytes:
        section = verify_checksum(sections.get(name, b""))
        if not section.endswith(count):
            raise ValueError("its sections are from different saves")
        body = section[_PREFIX.size if name == "head" else 0 : -_COUNT.size]
        return body if version == 2 else _decompress_body(body)

    _, _, p, lows = _PREFIX.unpack_from(sections["head"])
    stored = read_body("head")
    points = read_body("points")
    learners = {name: read_body(name) for name in _LEARNER_SECTIONS if name in sections}
    if version == 2:
        stored, points = (
            format2.upgrade_head(stored, learners.get("monitor"), p),
            format2.upgrade_points(points, p),
        )
    has_learners = [body[:8] for body in learners.values()] == [_LEARNERS_LAYOUT] * 2
    header_bytes = np.zeros(layout.HEADER.itemsize, np.uint8)
    header_bytes[STORED_HEADER] = np.frombuffer(
        stored, np.uint8, STORED_HEADER.stop - STORED_HEADER.start
    )
    if has_learners:
        header_bytes[_FORECASTER] = np.frombuffer(
            learners["forecast"], np.uint8, _FORECASTER.stop - _FORECASTER.start, 8
        )
    header = Header.from_buffer(header_bytes)
    _check_counters(header, p)
    n, segment_count = header.n, header.segment_count
    held = MAX_HELD if header.held.cell_count else header.held.row_count
    has_cycles = bool(header.forecaster.needs_profiles)
    required = Capacity(n, segment_count, header.sample_count, held, bool(lows), has_cycles)
    buffer = RegressionBuffer.allocate(p, header.settings, required)
    for part in STORED_HEADER, _FORECASTER:
        buffer.data[part] = header_bytes[part]
    for name, views in _get_section_views(buffer).items():
        if name not in _LEARNER_SECTIONS:
            _fill_views(name, views, stored if name == "head" else read_body(name))
        elif has_learners:
            _fill_views(name, views, learners[name][len(_LEARNERS_LAYOUT) :])
    _load_ring(buffer, points, read_body("blocks") if n >= BLOCK_SIZE else b"")
    starts = buffer.get_region("segment_starts")
    if starts[0] or any(starts[1:] <= starts[:-1]) or not header.ring_start <= starts[-1] <= n:
        raise ValueError("its segments contradict each other")
    if not has_learners and n:
        mutation.rebuild_parts(buffer, mutation.MONITOR)
    _check_learners(buffer.header, p)
    return buffer


def _load_ring(buffer: RegressionBuffer, points: bytes, blocks: bytes) -> None:
    width, count = _POINTS.unpack_from(points)
    expected = buffer.get_region("points").shape[1], buffer.point_count
    if (width, count) != expected:
        raise ValueError(f"section 'points' has shape {width, count}, expected {expected}")
    columns = np.frombuffer(points, "<f8", width * count, _POINTS.size)
    buffer.set_points(columns.reshape(width, count))
    buffer.set_flags(np.frombuffer(points, np.uint8, count, _POINTS.size + columns.nbytes))
    if blocks:
        stats, index = buffer.get_region("block_stats"), _get_full_block_index(buffer)
        stats[index] = np.frombuffer(blocks).reshape(stats[index].shape)


def _fill_views(name: str, views: list[Any], data: bytes) -> None:
    if len(data) != (size := sum(view.nbytes for view in views)):
        raise ValueError(f"section {name!r} has {len(data)} bytes, expected {size}")
    source = io.BytesIO(data)
    for view in views:
        source.readinto(view)


def _check_counters(header: Any, p: int) -> None:
    """Check the counters that compiled code uses as indexes, since it has no bounds checks."""
    n, kept, blocks = header.n, header.ring_start, header.settings.blocks
    outlier_filter = header.outlier_filter
    conditions = (
        1 <= p <= MAX_FEATURES,
        layout.MIN_RING_SIZE // BLOCK_SIZE < blocks <= MAX_WINDOW // BLOCK_SIZE + 2,
        0 <= kept <= n < 2**53 and kept % BLOCK_SIZE == 0 and n - kept <= blocks * BLOCK_SIZE,
        n - kept >= min(n, layout.MIN_RING_SIZE),
        header.next_sample > n or n == 0,
        0 <= header.coarseness < 64,
        0 <= header.sample_count <= min(MAX_SAMPLES, 24 + n // 4),
        0 <= header.segment_count < header.next_compaction <= MAX_SEGMENTS,
        0 <= outlier_filter.since <= n and 0 <= outlier_filter.run <= min(n, BLOCK_SIZE),
        header.settings.span > 0,
        0 <= header.held.row_count < MAX_HELD,
        0 <= header.held.cell_count < MAX_CELLS,
        0 <= header.sequence_start <= n and 0 <= header.baseline.start <= n,
        0 <= header.settings.period_count <= MAX_PERIODS,
        0 <= header.floor.low_cause < 4,
    )
    if not all(conditions):
        raise ValueError("its counters contradict each other")


def _check_learners(header: Any, p: int) -> None:
    """Do as `_check_counters` for scoring, the monitor and the forecaster, once they have begun."""
    n, monitor, forecaster = header.n, header.monitor, header.forecaster
    positions = (
        monitor.start,
        monitor.typical_start,
        monitor.run_start,
        monitor.absorbed,
        monitor.calm_at,
    )
    conditions = (
        all(0 <= position <= n for position in [*positions, header.scoring.episode_start]),
        n - n % BLOCK_SIZE <= header.scoring.measured <= n < monitor.next_calibration,
        monitor.burst_until <= monitor.start + BLOCK_SIZE,
        not monitor.is_armed or 0 < monitor.tested == n - n % GROUP_SIZE,
        0 <= monitor.change.feature < p and 0 <= monitor.change.cause < 3,
        0 <= forecaster.base_expert < EXPERT_COUNT and forecaster.time_column <= p + layout.T,
    )
    if n and not all(conditions):
        raise ValueError("its counters contradict each other")
