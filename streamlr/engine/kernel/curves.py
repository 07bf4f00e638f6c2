"""Transforms observations so that their `curve` is a line. `core.stats.curves` transforms back."""

import math

from streamlr.core.stats.curves import LOG_X_INDEXES, LOG_Y_INDEXES, POLYNOMIAL_INDEXES
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats
from streamlr.engine.jit.compiler import compiled


@compiled
def transform_points(header: Struct, block: Floats, lo: int, count: int) -> None:
    """Transform `count` points of `block` from index `lo`. Those out of domain become invalid."""
    curve, p = header.settings.curve, header.size.p
    if not curve:
        return
    if not header.n and header.settings.intercept:  # only an intercept can absorb another origin
        header.x_origin = block[0, lo]
    for i in range(lo, lo + count):
        if curve in POLYNOMIAL_INDEXES:
            for j in range(1, p):
                block[j, i] = (block[0, i] - header.x_origin) ** (j + 1)
        if curve in LOG_X_INDEXES:
            block[0, i] = math.log(block[0, i])
        if curve in LOG_Y_INDEXES:
            block[p, i] = math.log(block[p, i])
