"""Allocates and resizes one regression's buffer, and exposes its regions as numpy arrays."""

import ctypes
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlr.core.records.settings import CURVES, Settings
from streamlr.core.stats.segments import MAX_SEGMENTS, MISSED
from streamlr.core.stats.structs import CACHE_LINE, Struct, copy_struct, to_ctype
from streamlr.engine import layout
from streamlr.engine.layout import (
    BASELINE_FIT,
    BLOCK_SIZE,
    MAX_CELLS,
    MAX_HELD,
    MAX_SAMPLES,
    MIN_RING_SIZE,
    PANE_COUNT,
    SCALE,
    BufferSize,
)

# Until a gap has been measured; yearly data must not count as jumping.
INITIAL_MAX_GAP = 400 * 86_400.0
FIRST_COMPACTION = 32
MIN_CAPACITY = 64  # less would save memory, but cost each new key another reallocation

Header = to_ctype(layout.HEADER)

_SETTINGS_OFFSET, _COUNTERS_OFFSET = layout.OFFSETS["settings"], layout.OFFSETS["n"]
_RING_REGIONS = "points", "flags", "block_flags", "block_stats"  # with a slot for each block
_LIST_REGIONS = (
    "segment_starts",
    "segment_flags",
    "segment_stats",
    "pane_numbers",
    "pane_stats",
    "history",
    "cells",
)


def _allocate_aligned(length: int) -> tuple[NDArray[np.uint8], int]:
    """Return `length` zero bytes that start on a cache line, and their address."""
    padded = np.zeros(length + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(padded.data))
    start = -address % CACHE_LINE
    return padded[start : start + length], address + start


_SCRATCH, _SCRATCH_ADDRESS = _allocate_aligned(layout.SCRATCH.itemsize)


class _Plan(NamedTuple):
    length: int
    regions: dict[str, tuple[tuple[int, ...], Any, int]]
    """Each region's shape, type and offset."""
    prefix: NDArray[np.uint8]
    """The bytes of the header that depend only on the size."""


@lru_cache(maxsize=512)
def _plan_regions(size: BufferSize, blocks: int) -> _Plan:
    header, regions, length = Header(), {}, layout.HEADER.itemsize
    for name, (dtype, shape) in layout.describe_regions(size).items():
        length += -length % (CACHE_LINE if name == "points" else 8)
        regions[name] = shape, np.dtype(dtype), length
        setattr(header.offsets, name, length)
        length += math.prod(shape) * np.dtype(dtype).itemsize
    header.size, header.scratch = tuple(size), _SCRATCH_ADDRESS
    header.capacity = 2**62 if size.slots == blocks else size.slots * size.depth
    return _Plan(length, regions, np.frombuffer(header, np.uint8, _SETTINGS_OFFSET))


class Capacity(NamedTuple):
    """What a buffer must have room for."""

    observations: int = 0
    """As far as the ring's full size."""
    segments: int = 0
    samples: int = 0
    held: int = 0
    lows: bool = False
    has_cycles: bool = False


def _compute_size(p: int, settings: Struct, required: Capacity) -> BufferSize:
    """Return the size for the `required` capacity, most of it rounded up to powers of two."""
    count, held = (
        _round_capacity(required.observations),
        min(_round_capacity(required.held), MAX_HELD),
    )
    slots = min(-(-count // BLOCK_SIZE), settings.blocks)
    has_panes = slots == settings.blocks and settings.timed and not settings.decaying
    return BufferSize(
        p=p,
        lows=required.lows,
        depth=min(count, BLOCK_SIZE),
        slots=slots,
        segments=required.segments,
        panes=PANE_COUNT * has_panes,
        samples=min(_round_capacity(required.samples), MAX_SAMPLES),
        held=held,
        cells=MAX_CELLS * (held == MAX_HELD),
        periods=settings.period_count * required.has_cycles,
    )


def _round_capacity(count: int) -> int:
    return max(1 << (count - 1).bit_length(), MIN_CAPACITY) if count else 0


def pack_settings(settings: Settings) -> Struct:
    """Return `settings` as the struct that compiled code reads."""
    packed = to_ctype(layout.SETTINGS)()
    packed.intercept, packed.span = settings.intercept, settings.span
    packed.timed, packed.decaying = settings.timed, settings.half_life is not None
    packed.windowed, packed.textbook = settings.windowed, settings.intervals == "textbook"
    ring_size = max(MIN_RING_SIZE, settings.window if isinstance(settings.window, int) else 0)
    packed.blocks = math.ceil(ring_size / BLOCK_SIZE) + 1
    packed.learning_rate = settings.learning_rate or 0
    packed.min_r2 = math.nan if settings.min_r2 is None else settings.min_r2
    packed.tolerance = math.nan
    if isinstance(settings.tolerance, str):
        packed.tolerance = float(settings.tolerance[:-1]) / 100
        packed.tolerance_is_fraction = 1
    elif settings.tolerance is not None:
        packed.tolerance = settings.tolerance
    packed.curve, periods = CURVES.index(settings.curve), settings.periods
    packed.has_given_periods = isinstance(settings.seasonality, tuple)
    packed.period_count, packed.periods[: len(periods)] = len(periods), periods
    return packed


class RegressionBuffer:
    """The memory of one regression. Compiled code refers to it by `address`."""

    __slots__ = ("_plan", "address", "data", "header", "size")

    def __init__(self, size: BufferSize, blocks: int) -> None:
        self.size, self._plan = size, _plan_regions(size, blocks)
        self.data, self.address = _allocate_aligned(self._plan.length)
        self.data[:_SETTINGS_OFFSET] = self._plan.prefix
        self.header: Struct = Header.from_buffer(self.data)

    @classmethod
    def allocate(cls, p: int, settings: Struct, required: Capacity) -> RegressionBuffer:
        """Return a zeroed buffer with `settings` and the `required` capacity."""
        self = cls(_compute_size(p, settings, required), settings.blocks)
        self.header.settings = copy_struct(settings)
        return self

    @classmethod
    def create_empty(cls, p: int, settings: Struct) -> RegressionBuffer:
        """Return an initialized regression with no observations and no capacity."""
        self = cls.allocate(p, settings, Capacity())
        header = self.header
        header.next_compaction, header.gradient.step = FIRST_COMPACTION, 1
        clock = header.clock
        clock.now = clock.changed_time = clock.newest = clock.monitored_until = -math.inf
        clock.oldest = clock.next_pending = math.inf
        clock.max_gap = INITIAL_MAX_GAP
        header.floor.learned = header.floor.baseline = math.nan
        self.get_region("vectors")[SCALE] = 1 if settings.learning_rate else layout.UNKNOWN_SCALE
        return self

    @property
    def point_count(self) -> int:
        """The number of points in the ring."""
        return int(self.header.n - self.header.ring_start)

    def get_region(self, name: str) -> NDArray[Any]:
        shape, dtype, offset = self._plan.regions[name]
        return np.ndarray(shape, dtype, self.data, offset)

    def copy_grown(self, extra_count: int, lows: bool) -> RegressionBuffer:
        """Return a copy with capacity for `extra_count` more observations and one more eviction."""
        header, size = self.header, self.size
        count, segments = max(header.n + extra_count, size.slots * size.depth), size.segments
        if header.n + extra_count > header.settings.blocks * BLOCK_SIZE:
            slot = header.ring_start // BLOCK_SIZE % header.settings.blocks
            oldest_flags = self.get_region("flags")[slot : slot + 1] & (MISSED - 1)
            required = header.segment_count + 2 + 2 * int(np.count_nonzero(oldest_flags))
            segments = max(segments, min(required - required % 32 + 32, MAX_SEGMENTS))
        samples = max(header.sample_count + 1 + extra_count // 64, size.samples)
        return self.copy(
            observations=count, segments=segments, samples=samples, lows=lows or size.lows
        )

    def copy(self, settings: Struct = None, **changes: Any) -> RegressionBuffer:
        """Return a copy, with other `settings` or `changes` to its Capacity. Its data must fit."""
        size, header = self.size, self.header
        has_cycles = bool(header.forecaster.needs_profiles)
        capacity = size.slots * size.depth, size.segments, size.samples, size.held, size.lows
        required = Capacity(*capacity, has_cycles)._replace(**changes)
        copy = RegressionBuffer.allocate(size.p, settings or header.settings, required)
        fixed = slice(_COUNTERS_OFFSET, self._plan.regions["points"][2])
        copy.data[fixed] = self.data[fixed]
        if size.slots:
            self._copy_regions(copy)
        return copy

    def _copy_regions(self, copy: RegressionBuffer) -> None:
        """Copy the regions whose length depends on the capacity to `copy`."""
        for name in _LIST_REGIONS:
            if self._plan.regions[name][0][0]:
                old, new = self.get_region(name), copy.get_region(name)
                new[: len(old)] = old[: len(new)]
        old, new = self.get_region("knots"), copy.get_region("knots")
        new[:, : old.shape[1]] = old[:, : new.shape[1]]
        if self.size.held:
            copy.set_held_rows(self.get_held_rows())
        old_slots: Any = slice(min(self.size.slots, copy.size.slots))
        new_slots = old_slots
        if self.header.settings.blocks != copy.header.settings.blocks:
            old_slots, new_slots = self.get_slots(), copy.get_slots()
        for name in _RING_REGIONS:
            old = self.get_region(name)[old_slots]
            copy.get_region(name)[new_slots, *map(slice, old.shape[1:])] = old

    def get_slots(self) -> NDArray[np.int64]:
        """Return the slots of the ring's blocks, oldest first."""
        header = self.header
        numbers = np.arange(header.ring_start // BLOCK_SIZE, -(-header.n // BLOCK_SIZE))
        return numbers % int(header.settings.blocks)

    def get_points(self) -> NDArray[np.float64]:
        """Return a copy of the ring's columns, oldest point first."""
        blocks = self.get_region("points")[self.get_slots()]
        return blocks.transpose(1, 0, 2).reshape(blocks.shape[1], -1)[:, : self.point_count]

    def get_flags(self) -> NDArray[np.uint8]:
        """Return a copy of the ring's flags, oldest first."""
        return self.get_region("flags")[self.get_slots()].ravel()[: self.point_count]

    def copy_baseline(self, source: RegressionBuffer) -> None:
        self.header.baseline = copy_struct(source.header.baseline)
        self.get_region("stats")[BASELINE_FIT] = source.get_region("stats")[BASELINE_FIT]

    def get_value(self, column: int, position: int) -> float:
        """Return the value at `position` in the ring, in the `column` that is counted from y."""
        slot = position // BLOCK_SIZE % self.size.slots
        return float(self.get_region("points")[slot, self.size.p + column, position % BLOCK_SIZE])

    def get_held_rows(self) -> NDArray[np.float64]:
        """Return a view of the columns of the held rows."""
        return self.get_region("held_rows")[:, : self.header.held.row_count]

    def get_cells(self) -> NDArray[np.float64]:
        """Return a view of the statistics of the cells in use."""
        return self.get_region("cells")[: self.header.held.cell_count]

    def set_held_rows(self, columns: NDArray[np.float64]) -> None:
        self.header.held.row_count = columns.shape[1]
        self.get_held_rows()[: len(columns)] = columns

    def set_points(self, columns: NDArray[np.float64]) -> None:
        points, slots = self.get_region("points"), self.get_slots()
        padded = np.zeros((len(columns), len(slots) * self.size.depth))
        padded[:, : columns.shape[1]] = columns
        points[slots] = padded.reshape(len(columns), len(slots), self.size.depth).transpose(1, 0, 2)

    def set_flags(self, flags: NDArray[np.uint8]) -> None:
        slots = self.get_slots()
        padded = np.zeros((len(slots), self.size.depth), np.uint8)
        padded.ravel()[: len(flags)] = flags
        self.get_region("flags")[slots] = padded
        self.get_region("block_flags")[slots] = np.bitwise_or.reduce(padded, axis=1) & (MISSED - 1)
