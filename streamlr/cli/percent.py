"""Remember which of a file's columns were percentages, and read --threshold in y's unit."""

from typing import Any

from streamlr.core.formatting.parse import Percentage
from streamlr.core.records.results import State


def resolve_percent(
    changes: dict[str, Any], state: State, columns: tuple[str, ...] | None = None
) -> dict[str, Any]:
    """Return the settings `changes` for a model in `state`, with its threshold as a fraction.

    `columns` are the percentages among the rows to be learned, which an empty model adopts.
    """
    known = state.settings.percent_columns
    percent = known if columns is None or state.n else columns
    if percent != known:
        changes = changes | {"percent": percent or None}
    threshold = changes.get("threshold", state.settings.threshold)
    if threshold is None or "y" not in percent or isinstance(threshold, Percentage):
        return changes
    # A threshold that was stored before the unit was known may be a fraction already.
    is_percentage = "threshold" in changes or ("y" not in known and threshold > 1)
    return changes | {"threshold": threshold / 100} if is_percentage else changes
