"""The rules for valid observations, and the messages for invalid ones.

The `is_` functions take a float or an array. The kernel compiles the same functions.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import LOG_X_CURVES, LOG_Y_CURVES
from streamlr.core.records.times import MAX_UNIX_TIME, MIN_UNIX_TIME

MAX_MAGNITUDE = 1e150  # squares of larger values overflow


def is_value(value: Any) -> Any:
    return abs(value) <= MAX_MAGNITUDE


def is_weight(weight: Any) -> Any:
    return (weight == 0) | ((weight >= 1 / MAX_MAGNITUDE) & (weight <= MAX_MAGNITUDE))


def is_time(time: Any) -> Any:
    return abs(time) < MAX_UNIX_TIME


def is_unix_seconds(number: Any) -> Any:
    """Return whether `number` is a plausible Unix time in seconds, and so can be a date as x."""
    return (abs(number) >= MIN_UNIX_TIME) & (abs(number) < MAX_UNIX_TIME)


def get_valid_mask(batch: Batch, curve: str = "linear") -> NDArray[np.bool_]:
    """Return whether each observation of `batch` is valid. A weight of 0 is valid."""
    mask = np.ones(len(batch.y), bool)
    for _, passes in _check_fields(batch, curve):
        mask &= passes
    return mask


def find_invalid(batch: Batch, limit: int, curve: str = "linear") -> list[tuple[int, str]]:
    """Return the index and the invalid field of the first `limit` invalid observations."""
    fields_by_index: dict[int, str] = {}
    for field, passes in _check_fields(batch, curve):
        if not passes.all():
            fails = ~np.broadcast_to(passes, len(batch.y))
            for index in np.flatnonzero(fails)[:limit].tolist():
                fields_by_index.setdefault(index, field)
    return sorted(fields_by_index.items())[:limit]


def _check_fields(batch: Batch, curve: str) -> list[tuple[str, NDArray[np.bool_]]]:
    x, y, w, t = batch[:4]
    columns = [x] if x.ndim == 1 else list(x.T)
    names = batch.features or ["x"] * len(columns)
    checks = [(name, is_value(values)) for name, values in zip(names, columns, strict=True)]
    checks += ("y", is_value(y)), ("w", is_weight(w))
    if curve in LOG_X_CURVES:
        checks.append((names[0], columns[0] > 0))
    if curve in LOG_Y_CURVES:
        checks.append(("y", y > 0))
    return [*checks, ("t", is_time(t))] if len(t) else checks


def get_invalid_value(batch: Batch, index: int, field: str) -> float:
    """Return the value of `field` that makes the observation at `index` invalid."""
    row = np.atleast_1d(batch.x[index])
    values = row[np.array(batch.features or ["x"] * len(row)) == field]
    invalid = values[~is_value(values)]
    if field in ("y", "w", "t") and not len(invalid):  # a feature may have one of these names
        column = getattr(batch, field)
        return float(column[index if len(column) > 1 else 0])
    return float((invalid if len(invalid) else values)[0])


def describe_invalid(field: str, value: float, is_date: bool = False, curve: str = "linear") -> str:
    """Return why `value` is invalid for `field`, which is x, y, w, t or a feature."""
    if math.isnan(value):
        return "is not a number"
    if math.isinf(value):
        return "is infinite"
    if field == "t":
        return "is not a Unix time"
    if abs(value) > MAX_MAGNITUDE:
        return "is beyond 1e150"
    if field == "w":
        return "is negative" if value < 0 else "is below 1e-150"
    if curve != "linear" and (field == "y" or not is_date):
        return f"is outside the domain of the curve {curve!r}"
    if is_date:
        return "is a date, where the model has learned plain numbers"
    return "is neither a date nor Unix seconds, where the model has learned dates"
