"""Draw observations: the inliers, the outliers and the anomalies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import Interval, format_count, format_number
from streamlr.core.records.columns import Floats
from streamlr.plotting.data import CURRENT_NAMES, PlotData
from streamlr.plotting.figures import components
from streamlr.plotting.figures.components import add_tooltips
from streamlr.plotting.widgets import Json

_MAX_LARGE_MARKERS = 100  # more points than this are drawn small and translucent
_MARKER_SCALE_LIMITS = 0.4, 2.5  # relative to the diameter for the median weight

type Mask = NDArray[np.bool_]


class PointTraces:
    """Draws inliers in two groups: those since the change, or in the range, and the others."""

    def __init__(self, formatter: FitFormatter, data: PlotData) -> None:
        self._formatter, self._data = formatter, data
        points, fit = data.points, formatter.fit
        self.x: Any = points.x if isinstance(points.x, dict) else np.array(points.x)
        self.y, self.is_outlier = np.array(points.y), np.array(points.wild, bool)
        numbers, first = np.array(points.number), fit.level_first or fit.first or 1
        self.is_covered = (numbers >= first) & ~self.is_outlier
        """Whether each point is an inlier of the displayed fit."""
        change = data.main_change if formatter.name in CURRENT_NAMES else None
        if change and change.since > min(points.number, default=0):
            first = change.since
        self.is_highlighted = (numbers >= first) & ~self.is_outlier
        self._group_names = "Earlier", f"From {'row' if data.is_file else 'observation'} {first:,}"
        if formatter.name == "range":
            self.is_highlighted = self.is_covered = self.is_covered & (numbers <= (fit.last or 0))
            self._group_names = "Outside the range", "In the range"
        self.is_other = ~self.is_highlighted & ~self.is_outlier
        self._weights = np.array(points.weight) if len(set(points.weight)) > 1 else None

    def describe_sample(self) -> str:
        count, total = len(self.y), format_count(self._data.state.n, "observation")
        if self._weights is not None:
            total += ". A larger point has more weight"
        if count >= self._data.state.n:
            return total
        if self._data.newest:
            return f"A sample of {count:,}, spread over all {total}"
        return f"The newest {count:,} of {total}"

    def get_inlier_extent(self, values: Floats) -> Interval:
        """Return the minimum and maximum of `values`, one for each point, without the outliers."""
        inliers = np.sort(values if self.is_outlier.all() else values[~self.is_outlier])
        # A file's sample may hold more outliers than the few that its State lists.
        unlisted = self._data.state.set_aside - self.is_outlier.sum() if self._data.newest else 0
        trim_count = int(np.clip(unlisted, 0, len(inliers) // 100))
        return float(inliers[trim_count]), float(inliers[-1 - trim_count])

    def build_inliers(self, x: Floats) -> list[Json]:
        """Draw the inliers, with one of `x` for each point."""
        groups = [("Observations", self.is_highlighted, "--point")]
        if self.is_other.any():
            masks, colors = (self.is_other, self.is_highlighted), ("--point", "--highlight")
            groups = list(zip(self._group_names, masks, colors, strict=True))
        return [
            self.build_points(name, mask, x[mask], self.y[mask], color)
            for name, mask, color in groups
            if mask.any()
        ]

    def build_series(self) -> Json:
        """Draw all inliers alike, and join them in order, which shows a cycle's shape."""
        mask = ~self.is_outlier
        trace = self.build_points("Observations", mask, self.x[mask], self.y[mask], "--point")
        marker = trace["marker"] | ({"size": 3} if self._weights is None else {})
        return trace | {
            "mode": "lines+markers",
            "marker": marker,
            "line": {"color": "--secondary", "width": 1},
        }

    def build_points(self, name: str, mask: Mask, x: Floats, y: Floats, color: str) -> Json:
        """Draw the points in `mask` at `x` and `y`, with areas proportional to their weights."""
        size, opacity = (5, 0.6) if len(self.y) > _MAX_LARGE_MARKERS else (8, 1)
        if self._weights is None:
            return self.build_markers(name, x, y, color, size=size, opacity=opacity)
        scales = np.sqrt(self._weights[mask] / np.median(self._weights)).clip(*_MARKER_SCALE_LIMITS)
        style = {"size": (size * scales).tolist(), "opacity": opacity, "line": {"width": 0}}
        trace = self.build_markers(name, x, y, color, **style)
        weights = [f"weight {format_number(weight)}" for weight in self._weights[mask]]
        return add_tooltips(trace, weights) | {"hoverinfo": "x+y+text"}

    def build_outliers(self, x: Floats, y_limits: Interval) -> list[Json]:
        """Draw the outliers and the anomalies, with those beyond `y_limits` moved onto them."""
        if not (indexes := np.flatnonzero(self.is_outlier).tolist()):
            return self._build_anomalies(x, y_limits)
        y, style = self.y[indexes], {"symbol": "x", "size": 10}
        trace = self.build_markers("Outliers", x[indexes], y.clip(*y_limits), "--warn", **style)
        # The labels of a burst would overlap, so only the most extreme each way has one.
        labels = [""] * len(indexes)
        if y.max() > y_limits[1]:
            labels[y.argmax()] = f"{format_number(float(y.max()), 4)} ↑"
        if y.min() < y_limits[0]:
            labels[y.argmin()] = f"{format_number(float(y.min()), 4)} ↓"
        trace = components.add_labels(trace, labels, "middle left")
        trace = add_tooltips(trace, map(self._describe_point, indexes))
        return [trace, *self._build_anomalies(x, y_limits)]

    def _build_anomalies(self, x: Floats, y_limits: Interval) -> list[Json]:
        """Circle each point that raised an anomaly."""
        messages = {event.at: event.message for event in self._data.anomalies}
        numbers = self._data.points.number
        if not (indexes := [i for i, number in enumerate(numbers) if number in messages]):
            return []
        style = {"symbol": "circle-open", "size": 16, "line": {"width": 2}}
        y = self.y[indexes].clip(*y_limits)
        trace = self.build_markers("Anomalies", x[indexes], y, "--bad", **style)
        return [
            add_tooltips(trace, [messages[numbers[i]] for i in indexes]) | {"cliponaxis": False}
        ]

    def build_markers(self, name: str, x: Any, y: Any, color: str, **style: Any) -> Json:
        encoded_x = components.encode_x(self._formatter, x)
        return components.build_markers(name, encoded_x, [*map(float, y)], color, **style)

    def _describe_point(self, index: int) -> str:
        formatter = self._formatter
        if isinstance(self.x, dict):
            x = "; ".join(f"{name} = {format_number(xs[index])}" for name, xs in self.x.items())
        else:
            x = f"{formatter.x_name} = {formatter.format_x(float(self.x[index]), None)}"
        y = f"{formatter.y_name} = {format_number(self.y[index])}"
        return f"observation {self._data.points.number[index]:,}; {y}; {x}"
