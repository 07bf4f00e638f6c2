"""Array views of a regression's regions, for compiled code. `layout` has their shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from streamlr.core.stats.segments import Ints
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import FACTOR, Floats, SufficientStatistics
from streamlr.engine import layout
from streamlr.engine.drift.layout import TEST
from streamlr.engine.forecast.layout import EXPERT_COUNT, HORIZON_COUNT
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.jit.intrinsics import build_array
from streamlr.engine.layout import BLOCK_SIZE, LOWS, OUTLIER_LOG_SIZE, SAMPLE_SLOPES

_MIN_BLOCK_COUNT = np.uint64(layout.MIN_RING_SIZE // BLOCK_SIZE + 1)


def define_struct_view(dtype: Any) -> Any:
    """Return a compiled function from an address to the struct of `dtype` there."""

    def record(_: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return from_dtype(dtype)(types.int64), build

    return intrinsic(record)


def _define_array_view(element_type: Any) -> Any:
    """Return a compiled function from a struct, a byte offset and a shape to the array there."""

    def view(_: Any, record: Any, offset: Any, shape: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            start = builder.bitcast(arguments[0], context.get_value_type(types.voidptr))
            data = builder.gep(start, [arguments[1]])
            lengths = cgutils.unpack_tuple(builder, arguments[2])
            return build_array(context, builder, signature.return_type, data, lengths)

        lengths = types.UniTuple(types.intp, len(shape))
        return types.Array(element_type, len(shape), "C")(record, types.int64, lengths), build

    return intrinsic(view)


view_regression = define_struct_view(layout.HEADER)
_view_scratch = define_struct_view(layout.SCRATCH)
_view_floats: Callable[..., Floats] = _define_array_view(types.float64)
_view_ints: Callable[..., Ints] = _define_array_view(types.int64)
_view_tests = _define_array_view(from_dtype(TEST))
_view_bytes: Callable[..., Ints] = _define_array_view(types.uint8)


@compiled
def as_contiguous(values: Floats) -> Floats:
    """Retype `values`, which must be contiguous, so that loops over it are vectorized."""
    return _view_floats(view_regression(np.int64(values.ctypes.data)), 0, (len(values),))


@compiled
def _view_statistics(record: Struct, offset: int, index: int, p: int) -> SufficientStatistics:
    height, width = FACTOR + p + 1, p + 1
    return _view_floats(record, offset + 8 * index * height * width, (height, width))


@compiled
def get_scratch(header: Struct) -> Struct:
    return _view_scratch(header.scratch)


@compiled
def get_scratch_stats(header: Struct, index: int) -> SufficientStatistics:
    """Return the scratch statistics with this `index`, one of those in `layout`."""
    return _view_statistics(get_scratch(header), 0, index, header.size.p)


@compiled
def get_stats(header: Struct, index: int) -> SufficientStatistics:
    return _view_statistics(header, header.offsets.stats, index, header.size.p)


@compiled
def get_vector(header: Struct, index: int) -> Floats:
    p = header.size.p
    return _view_floats(header, header.offsets.vectors + 8 * index * p, (p,))


@compiled
def get_tests(header: Struct) -> Any:
    """Return the monitor's CUSUM tests."""
    return _view_tests(header, header.offsets.tests, (header.size.p + 2,))


@compiled
def get_models(header: Struct) -> Floats:
    shape = HORIZON_COUNT, EXPERT_COUNT + 3 * header.size.p
    return _view_floats(header, header.offsets.models, shape)


@compiled
def get_centers(header: Struct) -> Floats:
    return _view_floats(header, header.offsets.centers, (header.size.p, EXPERT_COUNT))


@compiled
def get_knots(header: Struct) -> Floats:
    count = (header.offsets.held_rows - header.offsets.knots) // 16
    return _view_floats(header, header.offsets.knots, (2, count))


@compiled
def get_outlier_log(header: Struct) -> Floats:
    return _view_floats(header, header.offsets.outlier_log, (OUTLIER_LOG_SIZE, header.size.p + 3))


@compiled
def get_slot(header: Struct, position: int) -> int:
    """Return the ring slot of the block that contains `position`."""
    number, count = np.uint64(position // BLOCK_SIZE), np.uint64(header.settings.blocks)
    is_default = count <= _MIN_BLOCK_COUNT  # a constant divisor compiles to a multiplication
    return int(np.int64(number % _MIN_BLOCK_COUNT if is_default else number % count))


@compiled
def _count_columns(header: Struct) -> int:
    return int(header.size.p + LOWS + header.size.lows * (header.size.p + 1))


@compiled
def get_points(header: Struct, slot: int) -> Floats:
    """Return the columns of the block in `slot`: x…, y, and those that `layout` names."""
    columns, depth = _count_columns(header), header.size.depth
    offset = header.offsets.points + 8 * slot * columns * depth
    return _view_floats(header, offset, (columns, depth))


@compiled
def get_point_flags(header: Struct, slot: int) -> Ints:
    depth = header.size.depth
    return _view_bytes(header, header.offsets.flags + slot * depth, (depth,))


@compiled
def get_block_flags(header: Struct) -> Ints:
    """Return the union of the points' flags, for each slot."""
    return _view_ints(header, header.offsets.block_flags, (header.size.slots,))


@compiled
def get_block_stats(header: Struct, slot: int) -> SufficientStatistics:
    """Return the statistics of the full block in `slot`, including flagged points."""
    return _view_statistics(header, header.offsets.block_stats, 2 * slot, header.size.p)


@compiled
def get_decayed_stats(header: Struct, slot: int) -> SufficientStatistics:
    return _view_statistics(header, header.offsets.block_stats, 2 * slot + 1, header.size.p)


@compiled
def get_segment_starts(header: Struct) -> Ints:
    return _view_ints(header, header.offsets.segment_starts, (header.size.segments + 1,))


@compiled
def get_segment_flags(header: Struct) -> Ints:
    return _view_ints(header, header.offsets.segment_flags, (header.size.segments,))


@compiled
def get_segment_stats(header: Struct) -> Any:
    shape = header.size.segments, 2, FACTOR + header.size.p + 1, header.size.p + 1
    return _view_floats(header, header.offsets.segment_stats, shape)


@compiled
def get_pane_numbers(header: Struct) -> Floats:
    return _view_floats(header, header.offsets.pane_numbers, (header.size.panes,))


@compiled
def get_pane_stats(header: Struct, pane: int) -> SufficientStatistics:
    return _view_statistics(header, header.offsets.pane_stats, pane, header.size.p)


@compiled
def get_history(header: Struct) -> Floats:
    shape = header.size.samples, SAMPLE_SLOPES + header.size.p
    return _view_floats(header, header.offsets.history, shape)


@compiled
def get_held_rows(header: Struct) -> Floats:
    """Return the table of held rows, whose columns are those of a block."""
    return _view_floats(
        header, header.offsets.held_rows, (_count_columns(header), header.size.held)
    )


@compiled
def get_cells(header: Struct) -> Any:
    shape = header.size.cells, FACTOR + header.size.p + 1, header.size.p + 1
    return _view_floats(header, header.offsets.cells, shape)
