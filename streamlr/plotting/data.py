"""The data from which a view is built."""

from collections.abc import Sequence
from typing import NamedTuple

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.records.events import Event
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import Points, Sample, State
from streamlr.core.stats.descent import Descent

CURRENT_NAMES = "forecast", "current"  # of the formatters whose line is that of `current`


def has_forecast(formatter: FitFormatter) -> bool:
    """Return whether `formatter` selects a forecast that differs from the current line."""
    return formatter.name == "forecast" and formatter.state.forecast is not None


class PlotData(NamedTuple):
    state: State
    points: Points
    history: Sequence[Sample]
    events: Sequence[Event] = ()
    descent: Descent | None = None
    earlier: Sequence[Fit] = ()
    """The fit before each change."""
    remarks: Sequence[str] = ()
    """Warnings from reading the data, such as rows that were skipped."""
    is_file: bool = False
    newest: Points | None = None
    """The newest observations, if `points` is a sample of a file."""

    @property
    def anomalies(self) -> list[Event]:
        return [event for event in self.events if event.kind == "anomaly"]

    @property
    def changes(self) -> list[Event]:
        return [event for event in self.events if event.kind == "drift"]

    @property
    def main_change(self) -> Event | None:
        """The change that the view reports: the last major one, or else the last one."""
        return max(reversed(self.changes), key=lambda event: event.major, default=None)

    @property
    def is_weighted(self) -> bool:
        return self.state.weight != self.state.n or len(set(self.points.weight)) > 1
