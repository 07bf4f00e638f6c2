"""Describe a model's status, as messages with one of four severities."""

from typing import TYPE_CHECKING, Literal

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_number
from streamlr.core.formatting.times import format_age, format_date

if TYPE_CHECKING:
    from streamlr.core.records.events import Event, Status
    from streamlr.core.records.results import Outlier, State

Severity = Literal["good", "warn", "bad", "quiet"]
"""Each severity has one colour, in the terminal and on the web.

good, green: all is well. warn, yellow: read the answer with care. bad, red: someone should act,
because the line has changed or nothing is being learned. quiet, grey: nothing to act on.
"""
type StatusMessage = tuple[str, Severity]

STATUSES: dict[Status, StatusMessage] = {
    "warming_up": ("warming up", "quiet"),
    "stable": ("stable", "good"),
    "drifted": ("drifted", "bad"),
}
_NOT_LEARNING = "not learning"


def describe_status(state: State, trouble: str | None = None) -> StatusMessage:
    drift = state.drift
    if trouble:
        return _NOT_LEARNING, "bad"
    if drift.r2_low and drift.status != "drifted":
        return "R² low", "warn"
    if state.rejected and not state.n:
        return "all rejected", "bad"
    return STATUSES[drift.status]


def describe_trouble(trouble: str) -> StatusMessage:
    return f"{_NOT_LEARNING}: {trouble}", "bad"


def describe_activity(age: float | None, backlog: int) -> list[StatusMessage]:
    """Describe the `age` of a model's newest observation, in seconds, and its `backlog`."""
    newest: list[StatusMessage] = [] if age is None else [(f"newest {format_age(age)}", "quiet")]
    return [*newest, (f"{backlog:,} waiting", "warn")] if backlog else newest


def get_event_label(event: Event) -> StatusMessage:
    if event.kind == "r2_recovered":
        return "recovered", "good"
    if event.kind == "r2_low":
        return "R² low", "warn" if event.major else "quiet"
    return (f"major {event.kind}", "bad") if event.major else (f"minor {event.kind}", "quiet")


def describe_excluded(state: State) -> list[str]:
    """Describe the counts of the observations in `state` that some or all fits exclude."""
    counts = {
        "set aside": state.set_aside,
        "rejected": state.rejected,
        "lost": state.lost,
        "of weight 0": state.weightless,
        "forgotten": state.forgotten,
    }
    return [f"{n:,} {label}" for label, n in counts.items() if n]


def describe_counts(state: State) -> list[str]:
    late = [f"{state.late:,} late"] if state.late else []
    return [format_count(state.n, "observation"), *late, *describe_excluded(state)]


def describe_outlier(state: State, outlier: Outlier) -> str:
    """Describe `outlier`, as in `set aside: ms = 1e+30 at load = 5 (observation 51)`."""
    formatter = FitFormatter.from_state(state)
    if isinstance(outlier.x, dict):
        location = ", ".join(f"{name} = {format_number(x)}" for name, x in outlier.x.items())
    else:
        location = (
            format_date(outlier.x)
            if formatter.x_is_time
            else f"{formatter.x_name} = {format_number(outlier.x)}"
        )
    identifier = f"observation {outlier.number:,}"
    if outlier.time is not None and outlier.time != outlier.x:
        identifier += f", {format_date(outlier.time)}"
    y = formatter.format_value("y", outlier.y)
    return f"set aside: {formatter.y_name} = {y} at {location} ({identifier})"


def list_warnings(state: State, max_outliers: int = 3) -> list[StatusMessage]:
    """List what the statistics in `state` do not show, with the newest `max_outliers` outliers."""
    warnings = [describe_outlier(state, outlier) for outlier in state.wild[-max_outliers:]]
    if state.lost:
        warnings.append(
            f"lost: {format_count(state.lost, 'observation')}, deleted before being read"
        )
    if state.sgd.diverged:
        warnings.append("the gradient line has diverged: its learning rate is too large")
    if state.notice:
        warnings.append(state.notice)
    return [(warning, "warn") for warning in warnings]


def capitalize_first(text: str) -> str:
    """Capitalize the first letter of `text`, which must not begin with a user's name."""
    return text[:1].upper() + text[1:]
