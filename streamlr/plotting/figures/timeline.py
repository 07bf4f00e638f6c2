"""Plot the recent fit over a model's lifetime, with its events."""

from collections.abc import Sequence
from itertools import cycle, pairwise, product
from typing import Any

from streamlr.core.formatting.basis import describe_window
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.status import describe_outlier, get_event_label
from streamlr.core.records.events import Event
from streamlr.core.records.results import Sample, State
from streamlr.plotting.data import CURRENT_NAMES, PlotData
from streamlr.plotting.figures import components
from streamlr.plotting.figures.components import add_tooltips, build_curve, build_vertical_line
from streamlr.plotting.widgets import MAX_EVENTS, Json

_PALETTE = "--line", "--highlight", "--gradient", "--purple", "--secondary"
_LINE_STYLES = list(product(("solid", "dash", "dot"), _PALETTE))
_SEVERITY_COLORS = {"good": "--good", "warn": "--warn", "bad": "--bad", "quiet": "--secondary"}
_MARKER_AXIS = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}


class Timeline:
    """Plots by date if x is a time. Otherwise by count, since a whole push may share one time."""

    def __init__(self, formatter: FitFormatter, data: PlotData) -> None:
        self._formatter, self._data = formatter, data
        self._history = _select_samples(data.state, data.history)
        times = [sample.time or 0 for sample in self._history]
        self._by_date = formatter.x_is_time and all(a <= b for a, b in pairwise(times))
        self._window = describe_window(data.state.settings)

    def build_figures(self) -> list[Json]:
        """Return the figures of R² and of the slopes, or none if the history is too short."""
        formatter = self._formatter
        if sum(sample.r2 is not None or sample.slope is not None for sample in self._history) < 2:
            return []
        curves, caption = (
            self._build_feature_curves() if formatter.fit.terms else self._build_slope_curves()
        )
        if formatter.name == "range" and formatter.fit.slope is not None:  # cards may be off screen
            caption += f". In the range: {formatter.format_slope()}"
        title = "Slopes over time" if formatter.fit.terms else "Slope over time"
        slopes = self._build_figure("slope", title, caption, curves, self._data.changes)
        if formatter.is_percent_line:
            slopes["layout"]["yaxis"] = components.get_tick_format(formatter, "y")
        return [self._build_r2_figure(), slopes]

    def _build_r2_figure(self) -> Json:
        recent, live = [s.r2 for s in self._history], [s.live_r2 for s in self._history]
        curves = [self._build_curve("Recent", recent, "--line")]
        caption = f"In the window ({self._window})"
        if any(value is not None for value in live):
            curves.insert(0, self._build_curve("Live", live, "--secondary"))
            caption += ". Live R² scores each point before it is learned"
        curves += self._build_reference_line(self._formatter.fit.r2)
        # Live R² has no lower bound, and one large drop would flatten all the rest.
        lowest = min((y for curve in curves for y in curve["y"] if y is not None), default=0)
        figure = self._build_figure("r2", "R² over time", caption, curves, self._data.events)
        figure["layout"]["yaxis"] = {"range": components.pad_range(min(max(lowest, 0), 0.999), 1)}
        return figure

    def _build_slope_curves(self) -> tuple[list[Json], str]:
        formatter, (unit, _) = self._formatter, self._formatter.slope_unit
        slopes = [formatter.get_slopes(sample)[0] for sample in self._history]
        curves = [self._build_curve("Recent", slopes, "--line")]
        curves += self._build_reference_line(formatter.scale_slope(formatter.fit)[0])
        return (
            curves,
            f"The change in {formatter.y_term} per {unit}, in the window ({self._window})",
        )

    def _build_feature_curves(self) -> tuple[list[Json], str]:
        """Scale each feature's slope by its standard deviation, which puts all in y's units."""
        terms, curves = self._formatter.fit.terms or {}, []
        for (name, term), (dash, color) in zip(terms.items(), cycle(_LINE_STYLES)):
            slopes = [(sample.slopes or {}).get(name) for sample in self._history]
            scaled = [slope and slope * (term.sd or 0) for slope in slopes]
            curve = self._build_curve(name, scaled, color, dash=dash)
            curves.append(add_tooltips(curve, [name] * len(scaled)) | {"hoverinfo": "x+y+text"})
        y_name = self._formatter.y_name
        return curves, f"The change in {y_name} per standard deviation of each ({self._window})"

    def _build_curve(self, name: str, values: list[float | None], color: str, **style: str) -> Json:
        x = [self._get_x(sample.n, sample.time) for sample in self._history]
        return build_curve(name, x, values, color, **style)

    def _build_reference_line(self, value: float | None) -> list[Json]:
        """Draw the displayed fit's `value` as a horizontal line, unless it is the overall fit."""
        state, fit, name = self._formatter
        if value is None or not (name == "range" or (name in CURRENT_NAMES and fit.r2 != state.r2)):
            return []
        if not (x := self._get_fit_extent()):
            return []
        label = "Range" if name == "range" else "Current"
        return [build_curve(label, x, [value] * 2, "--highlight", dash="dash")]

    def _get_fit_extent(self) -> list[Any]:
        """Return the x at which the displayed fit starts and ends, within the plotted history."""
        fit, oldest = self._formatter.fit, self._history[0]
        if self._by_date and fit.since is not None:
            return components.encode_dates([max(fit.since, oldest.time or 0), fit.until])
        if self._by_date or fit.first is None:  # late observations have times, but no numbers
            return []
        return [max(fit.first, oldest.n), fit.last]

    def _get_x(self, number: int | None, time: float | None) -> Any:
        return components.encode_x(self._formatter, [time])[0] if self._by_date else number

    def _build_figure(
        self, key: str, title: str, caption: str, curves: list[Json], events: Sequence[Event]
    ) -> Json:
        markers, event_lines = self._build_event_markers(events[-MAX_EVENTS:])
        traces = [*curves, markers, *self._build_outlier_markers()]
        shapes = event_lines + self._build_shading()
        layout = {"xaxis": self._build_x_axis(), "yaxis2": _MARKER_AXIS, "shapes": shapes}
        return components.build_figure(key, title, caption, traces, **layout) | {
            "is_timeline": True
        }

    def _build_x_axis(self) -> Json:
        if self._by_date:
            return components.build_x_axis(self._formatter) | {"nticks": 4}
        extent = self._history[-1].n - self._history[0].n
        return components.build_count_axis("row" if self._data.is_file else "observation", extent)

    def _build_event_markers(self, events: Sequence[Event]) -> tuple[Json, list[Json]]:
        """Return a marker for each of `events`, and a vertical line for each major one."""
        xs = [self._get_x(event.since, event.since_time or event.time) for event in events]
        colors = [_SEVERITY_COLORS[get_event_label(event)[1]] for event in events]
        symbols = ["triangle-down" if event.major else "triangle-down-open" for event in events]
        markers = _build_top_markers("Events", xs, colors, symbols)
        rows = zip(xs, colors, events, strict=True)
        lines = [build_vertical_line(x, color) for x, color, event in rows if event.major]
        messages = (self._formatter.insert_column_names(event.message) for event in events)
        return add_tooltips(markers, messages), lines

    def _build_outlier_markers(self) -> list[Json]:
        """Mark the outliers: the window includes them, so they explain a jump without an event."""
        state, oldest, newest = self._data.state, self._history[0], self._history[-1]
        outliers = [outlier for outlier in state.wild if outlier.number >= oldest.n]
        if self._by_date:  # an outlying date would extend the axis
            start, end = oldest.time or 0, newest.time or 0
            outliers = [outlier for outlier in outliers if start <= (outlier.time or 0) <= end]
        xs = [self._get_x(outlier.number, outlier.time) for outlier in outliers]
        tooltips = (describe_outlier(state, outlier) for outlier in outliers)
        return (
            [add_tooltips(_build_top_markers("Outliers", xs, "--warn", "x"), tooltips)]
            if xs
            else []
        )

    def _build_shading(self) -> list[Json]:
        """Shade the range that the displayed fit covers, unless that is the whole history."""
        extent = self._get_fit_extent()
        if not extent or (self._formatter.fit.first == 1 and self._formatter.name != "range"):
            return []
        start, end = extent
        style = {"type": "rect", "fillcolor": "--band", "line": {"width": 0}}
        return [build_vertical_line(start, "--band") | {"x1": end} | style]


def _build_top_markers(name: str, x: list[Any], color: Any, symbol: Any) -> Json:
    markers = components.build_markers(name, x, [1] * len(x), color, symbol=symbol, size=10)
    return markers | {"yaxis": "y2", "cliponaxis": False, "showlegend": False}


def _select_samples(state: State, history: Sequence[Sample]) -> list[Sample]:
    """Return `history` up to now, without the first noisy slopes, which would flatten the rest."""
    recent = state.recent
    start, end = min(state.n / 10, recent.n / 4), state.n + state.forgotten
    newest = Sample(
        n=end, time=state.newest_at, slope=recent.slope, slopes=recent.slopes,
        intercept=recent.intercept, r2=recent.r2, live_r2=state.drift.live_r2,
    )  # fmt: skip
    return [*(sample for sample in history if start <= sample.n < end), newest]
