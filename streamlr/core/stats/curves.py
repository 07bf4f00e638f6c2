"""The setting `curve`: transforms between the user's units and those in which y is a line."""

import math
from typing import Any

import numpy as np

from streamlr.core.records.settings import CURVES, DEGREES, Curve
from streamlr.core.records.settings import LOG_X_CURVES as LOG_X_CURVES
from streamlr.core.records.settings import LOG_Y_CURVES as LOG_Y_CURVES

# The same as indexes into CURVES, for compiled code.
LOG_X_INDEXES, LOG_Y_INDEXES, POLYNOMIAL_INDEXES = (
    tuple(map(CURVES.index, curves)) for curves in (LOG_X_CURVES, LOG_Y_CURVES, DEGREES)
)


@np.errstate(divide="ignore", over="ignore")
def to_terms(x: Any, curve: Curve, origin: float | None) -> list[Any]:
    """Return the value of each of a fit's terms at the one `x`."""
    if curve in LOG_X_CURVES:
        return [np.log(x)]
    powers = range(2, DEGREES.get(curve, 1) + 1)  # as products, since a float's ** can raise
    return [x, *(math.prod([x - (origin or 0.0)] * power) for power in powers)]


def to_user_x(term: Any, curve: Curve) -> Any:
    """Return the x at which a fit's first term has the value `term`."""
    return _exponentiate(term) if curve in LOG_X_CURVES else term


def to_user_y(y: Any, curve: Curve) -> Any:
    """Return a line's `y` in the user's units."""
    return _exponentiate(y) if curve in LOG_Y_CURVES else y


def _exponentiate(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(values) if np.ndim(values) else float(np.exp(values))
