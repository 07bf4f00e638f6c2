"""`Batch`: observations in columnar form, as they pass from a user to the engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlr.core.records.columns import Floats, Indexes
from streamlr.core.records.keys import Keys

NO_TIMES = np.empty(0)
NO_LOW = np.empty((0, 2))
UNIT_WEIGHT = np.ones(1)


class Batch(NamedTuple):
    """Observations in order. A `w`, `t` or key of length 1 is broadcast, and `t` may be empty."""

    x: Floats
    """Of shape (n,) for one x, and (n, p), in either memory order, for several."""
    y: Floats
    w: Floats = UNIT_WEIGHT
    t: Floats = NO_TIMES
    x_is_time: bool = False
    features: tuple[str, ...] | None = None
    """The names of x's columns. None for one x, or for columns in the model's own order."""
    x_name: str | None = None
    y_name: str | None = None
    low: Floats = NO_LOW
    """Rounding errors of integers beyond 2⁵³: of shape (n, p + 1) over x and y, or empty."""
    keys: Keys | None = None
    has_arrival_times: bool = False
    """Whether `t` only says when the observations arrived, since they came without times."""
    percent: tuple[str, ...] = ()
    """The columns that a file gave as percentages, as in the setting of that name."""

    def part(self, start: int, stop: int) -> Batch:
        """Return the observations from index `start` up to `stop`."""
        return self.take(slice(start, stop))

    def take(self, rows: slice | Indexes) -> Batch:
        """Return the observations at the indexes `rows`."""

        def select(values: Any) -> Any:
            return values[rows] if len(values) == len(self.y) else values

        x, y, w, t, low = map(select, (self.x, self.y, self.w, self.t, self.low))
        keys = self.keys and self.keys._replace(codes=select(self.keys.codes))
        return self._replace(x=x, y=y, w=w, t=t, low=low, keys=keys)


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate `batches`, which must have the same columns."""
    if len(batches) == 1:
        return batches[0]

    def broadcast(part: Batch, values: Any) -> Any:
        return np.broadcast_to(values, len(part.y)) if len(values) else values

    weighted = any(part.w is not UNIT_WEIGHT for part in batches)
    result = batches[-1]._replace(
        x=np.concatenate([part.x for part in batches]),
        y=np.concatenate([part.y for part in batches]),
        w=np.concatenate([broadcast(part, part.w) for part in batches])
        if weighted
        else UNIT_WEIGHT,
        t=np.concatenate([broadcast(part, part.t) for part in batches]),
        x_is_time=any(part.x_is_time for part in batches),
    )
    if width := max(part.low.shape[1] if len(part.low) else 0 for part in batches):
        lows = [part.low if len(part.low) else np.zeros((len(part.y), width)) for part in batches]
        result = result._replace(low=np.concatenate(lows))
    names: dict[str, int] = {}
    codes = []
    for part in batches:
        if part.keys:
            renumbered = np.array([names.setdefault(name, len(names)) for name in part.keys.names])
            codes.append(broadcast(part, renumbered[part.keys.codes]))
    return result._replace(keys=Keys(list(names), np.concatenate(codes))) if codes else result
