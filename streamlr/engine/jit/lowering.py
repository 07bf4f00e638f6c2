"""Translates the indexing of contiguous arrays to less LLVM IR than numba does.

That shortens compiling, and lets LLVM vectorize more loops. It imposes two rules on compiled code:
no index or bound of a slice is negative, and no field of a struct is accessed as an array element.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ir import SetAttr
from numba.core.lowering import Lower
lazy from numba.np.arrayobj import load_item, store_item

from streamlr.engine.jit.intrinsics import DATA, SHAPE, build_array


class UnitLowering(Lower):  # type: ignore[misc]
    """Overrides the lowering of subscripts, and marks which accesses cannot alias."""

    def lower_getitem(self, result_type: Any, expr: Any, array: Any, index: Any, *rest: Any) -> Any:
        array_type, item_type = self.typeof(array.name), rest[0].return_type
        if not _is_contiguous(array_type) or getattr(item_type, "layout", "C") != "C":
            return super().lower_getitem(result_type, expr, array, index, *rest)
        address, lengths = self._locate_item(array, index)
        if lengths:
            item = build_array(self.context, self.builder, item_type, address, lengths)
        else:
            item = load_item(self.context, self.builder, array_type, address)
            self._mark_access("element")
        return self.context.cast(self.builder, item, item_type, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        array_type = self.typeof(array.name)
        if not _is_contiguous(array_type):
            super().lower_setitem(array, index, value, signature)
            return
        address, lengths = self._locate_item(array, index)
        assert not lengths, "only one element can be assigned"
        item = self._cast_var(value, array_type.dtype)
        store_item(self.context, self.builder, array_type, item, address)
        self._mark_access("element")

    def lower_expr(self, result_type: Any, expr: Any) -> Any:
        result = super().lower_expr(result_type, expr)
        is_field = expr.op == "getattr" and isinstance(self.typeof(expr.value.name), types.Record)
        if is_field and isinstance(result_type, types.Float | types.Integer):
            self._mark_access("field")
        return result

    def lower_inst(self, instruction: Any) -> None:
        super().lower_inst(instruction)
        if isinstance(instruction, SetAttr):
            self._mark_access("field")

    def _locate_item(self, array: Any, index: Any) -> tuple[Any, list[Any]]:
        """Return the address and the shape of `array[index]`."""
        builder, index_type, value = self.builder, self.typeof(index.name), self.loadvar(index.name)
        subscripts = [(index_type, value)]
        if isinstance(index_type, types.BaseTuple):
            subscripts = list(zip(index_type, cgutils.unpack_tuple(builder, value), strict=True))
        fields = self.loadvar(array.name)
        offset, lengths = cgutils.intp_t(0), []
        for length in cgutils.unpack_tuple(builder, builder.extract_value(fields, SHAPE)):
            offset = builder.mul(offset, length, flags=["nsw"])
            if not subscripts:
                lengths.append(length)
                continue
            kind, start = subscripts.pop(0)
            if isinstance(kind, types.SliceType):
                start, stop = (builder.extract_value(start, bound) for bound in range(2))
                self._check_bounds(builder.or_(start, stop), cgutils.intp_t(2**63))
                stop = _build_minimum(builder, stop, length)
                start = _build_minimum(builder, start, stop)
                lengths.append(builder.sub(stop, start, flags=["nsw"]))
            else:
                start = self.context.cast(builder, start, kind, types.intp)
                self._check_bounds(start, length)
            offset = builder.add(offset, start, flags=["nsw"])
        return builder.gep(builder.extract_value(fields, DATA), [offset], inbounds=True), lengths

    def _check_bounds(self, index: Any, length: Any) -> None:
        """Raise IndexError unless 0 ≤ `index` < `length`, if NUMBA_BOUNDSCHECK is set."""
        if self.context.enable_boundscheck:
            with self.builder.if_then(self.builder.icmp_unsigned(">=", index, length)):
                self.return_exception(IndexError, (f"index out of bounds at {self.loc}",))

    def _mark_access(self, kind: str) -> None:
        """Mark the last instruction, if it loads or stores, for type-based alias analysis."""
        last, add = self.builder.block.instructions[-1], self.module.add_metadata
        if isinstance(last, ir.LoadInstr | ir.StoreInstr):
            node = add([kind, add(["streamlr"]), cgutils.intp_t(0)])
            last.set_metadata("tbaa", add([node, node, cgutils.intp_t(0)]))


def _is_contiguous(value_type: Any) -> bool:
    return isinstance(value_type, types.Array) and value_type.layout == "C"


def _build_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)
