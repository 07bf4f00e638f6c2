"""The points that a report draws for a whole file, of which a model retains only the newest."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from streamlr.core.records.events import Event
from streamlr.core.records.fit import Fit
from streamlr.core.records.observations import Batch
from streamlr.core.records.results import Points, State
from streamlr.core.records.validity import get_valid_mask
from streamlr.plotting.data import PlotData
lazy from streamlr.regression import Regression

MAX_SAMPLE_SIZE = 4000  # more points would overlap, and slow the page
_MAX_EARLIER_FITS = 20


class FileSample:
    """A stratified sample of a file of any length: one random row from each stratum of equal size.

    Every k-th row would show a single phase of periodic data, such as one hour of each day.
    """

    def __init__(self) -> None:
        self._rows: list[tuple[int, list[float], float, float]] = []  # number, x, y and weight
        self._stratum_size, self._row_count = 1, 0
        self._random = np.random.default_rng(0)

    def add(self, model: Regression, batch: Batch) -> None:
        """Sample from `batch`, which `model` has just learned."""
        learned = np.flatnonzero(get_valid_mask(batch, model.settings.curve) & (batch.w > 0))
        while self._row_count + len(learned) > MAX_SAMPLE_SIZE * self._stratum_size:
            self._merge_strata()
        size = self._stratum_size
        starts = np.arange(-self._row_count % size, len(learned), size)
        indexes = starts + self._random.integers(np.minimum(size, len(learned) - starts))
        selected = batch.take(learned[indexes])
        x = selected.x[:, None] if selected.x.ndim == 1 else selected.x
        if batch.features and (features := model.settings.features):
            x = x[:, [batch.features.index(name) for name in features]]
        numbers = self._row_count + 1 + indexes
        columns = numbers, x, selected.y, np.broadcast_to(selected.w, len(numbers))
        self._rows += zip(*(column.tolist() for column in columns), strict=True)
        self._row_count += len(learned)

    def data(self, model: Regression, events: Iterable[Event]) -> PlotData:
        """Return the data to plot, once `model` has learned the whole file and raised `events`."""
        state, events = model.state, list(events)
        points, earlier = self._build_points(state, events), _fit_earlier_segments(model, events)
        data = PlotData(state, points, model.history(), events, earlier=earlier, is_file=True)
        return data._replace(newest=model.points())

    def _merge_strata(self) -> None:
        self._stratum_size *= 2
        pairs = (self._rows[i : i + 2] for i in range(0, len(self._rows), 2))
        self._rows = [pair[self._random.integers(len(pair))] for pair in pairs]

    def _build_points(self, state: State, events: list[Event]) -> Points:
        """Combine the sampled rows with the outliers in `state`, and the anomalies in `events`."""
        features = state.settings.features
        rows = {number: (x, y, w) for number, x, y, w in self._rows}
        for event in events if state.x_is_time and not features else ():
            if event.observed is not None and event.time is not None:
                rows.setdefault(event.at, ([event.time], event.observed, self._rows[0][3]))
        for point in state.wild:
            x = list(point.x.values()) if isinstance(point.x, dict) else [point.x]
            rows[point.number] = x, point.y, self._rows[0][3]  # its weight is not drawn
        numbers, outliers = sorted(rows), {point.number for point in state.wild}
        columns = [[rows[n][0][i] for n in numbers] for i in range(state.settings.width)]
        return Points(
            x=dict(zip(features, columns, strict=True)) if features else columns[0],
            y=[rows[number][1] for number in numbers],
            weight=[rows[number][2] for number in numbers],
            number=numbers,
            wild=[number in outliers for number in numbers],
        )


def _fit_earlier_segments(model: Regression, events: list[Event]) -> list[Fit]:
    """Fit the segments between the changes in `events` that precede the current fit."""
    state, fits = model.state, []
    current_start = state.current.level_first or 1
    drifts = (event for event in events if event.kind == "drift" and event.since <= current_start)
    changes = {event.since: event for event in drifts if event.cause in ("slope", "level")}
    for start, end in list(pairwise(sorted({1, *changes})))[-_MAX_EARLIER_FITS:]:
        # The exact fit of a range includes its outliers, and the monitor's fit does not.
        has_outlier = any(start <= point.number < end for point in state.wild)
        fits.append(changes[end].before if has_outlier else model.between(start, end - 1))
    return [fit for fit in fits if fit.slope is not None]
