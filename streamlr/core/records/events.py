"""The drift monitor's status and events."""

from typing import Literal

from streamlr.core.records.base import Record, TableRow, optional_field
from streamlr.core.records.fit import Fit

Cause = Literal["slope", "level", "noise", "x_spread", "outlier"]
EventKind = Literal["drift", "anomaly", "r2_low", "r2_recovered"]
Status = Literal["warming_up", "stable", "drifted"]


class Drift(Record):
    """The drift monitor's current status for a model."""

    status: Status = "warming_up"
    """It is `drifted` for one window after a major change, or while a baseline is departed from."""
    r2: float | None = None
    """The window's R²."""
    live_r2: float | None = None
    """The window's R², with each observation predicted before it was learned."""
    baseline_r2: float | None = None
    """The window's typical R²."""
    floor_r2: float | None = None
    """Below this, `r2_low` is raised."""
    r2_low: bool = False
    events: int = 0
    """With `major_events`, how many there have been."""
    major_events: int = 0


class Event(TableRow):
    """A change or an anomaly that the drift monitor detected.

    Examples:
        >>> from streamlr import Regression
        >>> x = [i % 10 for i in range(300)]
        >>> y = [2 * x[i] + i % 3 + 20 * (i >= 200) for i in range(300)]
        >>> event = next(e for e in Regression().learn(x, y) if e.kind == "drift")
        >>> event.cause, event.since, event.major
        ('level', 201, True)
    """

    kind: EventKind
    """With `cause`, what has changed. docs/drift.md explains their values."""
    cause: Cause
    at: int
    """With `time`, the number and time of the observation that raised it."""
    since: int
    """The number of the first observation that had changed."""
    time: float | None
    before: Fit
    """With `after`, the fits on each side of the change."""
    after: Fit
    message: str
    """A sentence for people, with margins for about 95%. Its wording may change."""
    number: int = 0
    """1 for a model's first event, and so on."""
    major: bool = True
    """Whether it is large enough to alert on."""
    size: float | None = None
    """How far the line moved, in y's units."""
    since_time: float | None = None
    """The time of observation `since`."""
    key: str | None = optional_field("whose line it is, in a model with keys")
    feature: str | None = optional_field("whose slope changed, in a model with several")
    observed: float | None = optional_field("an anomaly's y")
    expected: float | None = optional_field("the y that was predicted for it")
    z_score: float | None = optional_field("their difference, in standard deviations")
