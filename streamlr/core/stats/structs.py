"""numpy structured dtypes, which compiled code and plain Python both read."""

import ctypes
import math
from functools import cache
from typing import Any, cast

import numpy as np

CACHE_LINE = 64  # bytes; a vector load that spans two cache lines takes twice as long
# Floats added to a column whose length is a power of two, or all would share the same cache sets.
CACHE_PADDING = 24

type Struct = Any
"""A record of a `define_struct` dtype. In plain Python, it is an instance of `to_ctype`."""


def define_struct(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


@cache
def to_ctype(dtype: np.dtype[Any]) -> Any:
    """Return `dtype` as a ctypes type, whose fields Python reads ten times as fast as numpy's."""
    if dtype.subdtype:
        element, shape = dtype.subdtype
        return math.prod(reversed(shape), start=to_ctype(element))
    if not dtype.names:
        return np.ctypeslib.as_ctypes_type(dtype)
    fields = [(name, to_ctype(dtype[name])) for name in dtype.names]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


def copy_struct(struct: Struct) -> Struct:
    """Return a copy of `struct`. A field that is assigned a view keeps the view's buffer alive."""
    return type(struct).from_buffer_copy(struct)


def align_fields(record: np.dtype[np.void]) -> np.dtype[np.void]:
    """Return the dtype `record` with each field aligned to a cache line."""
    formats, offsets, end = [], [], 0
    for name in record.names or ():
        formats.append(record[name])
        offsets.append(end + -end % CACHE_LINE)
        end = offsets[-1] + formats[-1].itemsize
    fields: Any = {"names": record.names, "formats": formats, "offsets": offsets}
    return cast("np.dtype[np.void]", np.dtype(fields, align=True))


def float_array(*shape: int) -> tuple[str, tuple[int, ...]]:
    """Return the type of a struct field that is a float64 array of this `shape`."""
    return "f8", shape
