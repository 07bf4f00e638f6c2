"""Converts records to a DataFrame. pandas is an optional dependency, imported on first use."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

lazy import pandas as pd

from streamlr.core.records.fit import Term

_TIME_COLUMNS = frozenset({"time", "since_time", "newest_at"})


@runtime_checkable
class _Rolling(Protocol):
    def by_column(self) -> dict[str, Any]: ...


def table(records: Iterable[Mapping[str, Any]] | Mapping[str, Term] | _Rolling) -> Any:
    """Convert records to a pandas DataFrame, with times as UTC datetimes.

    Args:
        records: History, events, models, keys, rejects, points, terms or a rolling fit.

    Returns:
        A DataFrame with one row for each record.

    Raises:
        ImportError: pandas is not installed.

    Examples:
        >>> from streamlr import Regression
        >>> table(Regression(window=2).rolling([1, 2, 3], [1, 2, 4])).slope.tolist()
        [nan, 1.0, 2.0]
    """
    if isinstance(records, _Rolling):
        return pd.DataFrame(records.by_column())
    if isinstance(records, Mapping):
        return pd.DataFrame(list(records.values()), pd.Index(list(records), name="feature"))
    frame = pd.DataFrame(list(records))
    for column in _TIME_COLUMNS.intersection(frame):
        frame[column] = pd.to_datetime(frame[column], unit="s", utc=True, errors="coerce")
    return frame
