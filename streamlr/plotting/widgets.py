"""Build the small components of every page: summary cards, badges, notices and the event list."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, typeset_minus_signs
from streamlr.core.formatting.status import StatusMessage, capitalize_first, get_event_label
from streamlr.core.formatting.times import format_date
from streamlr.core.records.events import Event

type Json = dict[str, Any]

MAX_EVENTS = 50  # in the list and in a figure, where more would hide the curve


def build_card(title: str, value: str, caption: str, severity: str = "", **extra: object) -> Json:
    """Return a summary card. `extra` may hold a `fraction` to draw, or `keys` to link to.

    With `keys`, a `sort` gives the order in which the table of keys lists all of them.
    """
    value, caption = typeset_minus_signs(value), typeset_minus_signs(caption)
    return {"title": title, "value": value, "caption": caption, "severity": severity, **extra}


def build_badge(message: StatusMessage) -> Json:
    return {"label": capitalize_first(message[0]), "severity": message[1]}


def build_notices(messages: Sequence[StatusMessage]) -> list[Json]:
    """Return one notice for each run of `messages` of equal severity, to save vertical space."""
    return [
        {"severity": severity, "text": " ".join(to_sentence(text) for text, _ in group)}
        for severity, group in groupby(messages, key=itemgetter(1))
    ]


def to_sentence(text: str) -> str:
    return f"{typeset_minus_signs(capitalize_first(text))}."


def build_event_list(formatter: FitFormatter, events: Sequence[Event]) -> Json:
    """Return the newest of `events`, newest first, and a placeholder for an empty list."""
    placeholder = (
        "None. A change in slope, level or noise, a low R² or an anomaly will be listed here."
    )
    if count := formatter.state.drift.events:
        placeholder = f"{format_count(count, 'event')} so far, not available here."
    items = [_build_event_item(formatter, event) for event in reversed(events[-MAX_EVENTS:])]
    return {"items": items, "placeholder": placeholder}


def _build_event_item(formatter: FitFormatter, event: Event) -> Json:
    text = formatter.insert_column_names(event.message)  # an anomaly's begins with the name of y
    return build_badge(get_event_label(event)) | {
        "text": typeset_minus_signs(text if event.kind == "anomaly" else capitalize_first(text)),
        "key": event.key if formatter.name == "pooled" else None,
        "time": "" if event.time is None else f"Detected {format_date(event.time)}",
    }
