"""The distribution of the slopes of a model's keys."""

from streamlr.core.records.base import Record
from streamlr.core.records.events import Status


class Spread(Record):
    """How the slopes of a model's keys are distributed."""

    count: int
    """Keys that have a slope."""
    median: float | None = None
    """The median slope."""
    lower: float | None = None
    """With `upper`, the quartiles."""
    upper: float | None = None
    edges: tuple[float, ...] = ()
    """Of a histogram. Slopes far beyond them are counted in the first or last bin."""
    counts: tuple[int, ...] = ()
    """The number of keys in each bin."""
    statuses: dict[Status, int]
    """How many keys have each status, with a slope or not."""
