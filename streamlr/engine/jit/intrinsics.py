"""Operations that compiled code implements directly in LLVM IR."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from streamlr.core.stats import jittable
from streamlr.core.stats.structs import CACHE_LINE

ITEM_COUNT, ITEM_SIZE, DATA, SHAPE, STRIDES = range(2, 7)  # the fields of a numba array


def install_intrinsics() -> None:
    """Register the compiled forms of the `jittable` functions that differ from their Python."""
    _register_reorderable(jittable.fast_add, "fadd")
    _register_reorderable(jittable.fast_min, "llvm.minnum")
    _register_reorderable(jittable.fast_max, "llvm.maxnum")
    _register_lowering(
        jittable.allocate_matrix,
        types.float64[:, ::1](types.int64),
        _build_stack_matrix,
    )


def _register_reorderable(function: Callable[..., float], instruction: str) -> None:
    """Compile `function` to one `instruction`, with fast-math flags that allow vectorization."""

    def build(_context: Any, builder: Any, _signature: Any, pair: Any) -> Any:
        flags = "reassoc", "nnan", "nsz"
        if instruction == "fadd":
            return builder.fadd(*pair, flags=flags)
        function_type = ir.FunctionType(pair[0].type, [pair[0].type] * 2)
        operation = builder.module.declare_intrinsic(instruction, [pair[0].type], function_type)
        return builder.call(operation, pair, fastmath=flags)

    _register_lowering(function, types.float64(types.float64, types.float64), build)


def _register_lowering(
    function: Callable[..., Any], signature: Any, build: Callable[..., Any]
) -> None:
    """Make compiled code emit `build` wherever it calls `function`."""

    @infer_global(function)
    class Template(ConcreteTemplate):  # type: ignore[misc]
        cases = (signature,)

    lower_builtin(function, *signature.args)(build)


def _build_stack_matrix(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = cgutils.alloca_once(builder, ir.DoubleType(), jittable.MATRIX_WIDTH**2)
    data.align, shape = CACHE_LINE, [arguments[0], cgutils.intp_t(jittable.MATRIX_WIDTH)]
    return build_array(context, builder, signature.return_type, data, shape)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch_address(_: Any, address: Any) -> Any:
    """Start loading the memory at `address` into the cache. An invalid address is harmless."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to read; soon; data
        operands = [pointer, *hints]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", (), function_type)
        builder.call(prefetch, operands)
        return context.get_dummy_value()

    return types.void(types.int64), build


def build_array(context: Any, builder: Any, array_type: Any, data: Any, lengths: list[Any]) -> Any:
    """Build a contiguous array of `array_type`, with shape `lengths`, at the pointer `data`."""
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))]
    for length in reversed(lengths[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    struct_type = context.get_value_type(array_type)
    fields = {
        ITEM_COUNT: reduce(builder.mul, lengths),
        ITEM_SIZE: strides[-1],
        DATA: builder.bitcast(data, struct_type.elements[DATA]),
        SHAPE: cgutils.pack_array(builder, lengths),
        STRIDES: cgutils.pack_array(builder, strides),
    }
    array = struct_type(None)
    for index, value in fields.items():
        array = builder.insert_value(array, value, index)
    return array
