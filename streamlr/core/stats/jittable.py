"""Functions that run as plain Python, and that the engine also compiles."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Maps each registered function to whether it is inlined.
FUNCTIONS: dict[Callable[..., Any], bool] = {}

MATRIX_WIDTH = 36  # the most features and y, rounded up to whole SIMD registers


def jittable[F: Callable[..., Any]](function: F) -> F:
    """Register `function`, which must not allocate and may call only jittable functions."""
    FUNCTIONS[function] = False
    return function


def jittable_inline[F: Callable[..., Any]](function: F) -> F:
    """Register `function` as jittable, to be inlined into each caller."""
    FUNCTIONS[function] = True
    return function


def allocate_matrix(row_count: int) -> NDArray[np.float64]:
    """Return an uninitialized matrix. Compiled code has it on the caller's stack."""
    return np.empty((row_count, MATRIX_WIDTH))


# These three are the only operations that the compiler may reorder. So reductions are vectorized,
# while every subtraction stays as written. Their arguments must not be NaN.


def fast_add(total: float, term: float) -> float:
    return total + term


def fast_min(a: float, b: float) -> float:
    return a if a < b else b


def fast_max(a: float, b: float) -> float:
    return a if a > b else b


@jittable
def clip_magnitude(value: float, bound: float) -> float:
    """Return `value` clipped to ±`bound`. NaN becomes `bound`."""
    value = value if value < bound else bound
    return value if value > -bound else -bound


@jittable
def sum_values(values: NDArray[np.float64]) -> float:
    total = 0.0
    for i in range(len(values)):
        total = fast_add(total, values[i])
    return total


@jittable
def dot_product(a: NDArray[np.float64], b: NDArray[np.float64]) -> float:
    total = 0.0
    for i in range(len(a)):
        total = fast_add(total, a[i] * b[i])
    return total
