"""Searches for the first x at which a prediction that is not a straight line reaches a y."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

type Excess = Callable[[Any], Any]
"""How far the prediction is past the target, at an array of x."""

MAX_WINDOWS = 1 << 24
MIN_SLOPE_IN_SE = 2  # for a key's slope to be significant, at about the 95% level


def is_just_above(value: Any, limit: Any) -> Any:
    """Return whether a `value` that is not below `limit` is near enough to have crossed it."""
    return value <= limit + abs(limit) / 4


def find_first_crossing(
    excess: Excess, start: float, span: float, point_count: int, window_count: int
) -> float:
    """Return the first x from `start` on at which `excess` reaches 0, or NaN if there is none.

    x is divided into `window_count` windows of length `span`, which may be negative, and each is
    sampled at `point_count` points. With a cycle in each, their peaks rise steadily, so the first
    window that reaches 0 is found by doubling and bisection.
    """
    offsets = np.linspace(0, span, point_count + 1)

    def reaches(window: int) -> bool:
        return bool((excess(start + window * span + offsets) >= 0).any())

    low, high = -1, 0
    while not reaches(high):
        if high == window_count - 1:
            return math.nan
        low, high = high, min(2 * high + 1, window_count - 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(middle) else (middle, high)
    x = start + high * span + offsets
    for _ in range(3):  # each pass narrows the bracket a hundredfold
        index = int(np.argmax(excess(x) >= 0))
        if not index:
            return float(x[0])
        x = np.linspace(x[index - 1], x[index], 101)
    return float(x[np.argmax(excess(x) >= 0)])
