"""Plot the observations with their fitted line, and the residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import Interval
from streamlr.core.formatting.times import format_date
from streamlr.core.records.columns import Floats
from streamlr.core.records.fit import Fit
from streamlr.core.records.settings import FitName
from streamlr.core.stats.curves import to_user_x
from streamlr.plotting.data import PlotData, has_forecast
from streamlr.plotting.figures import baseline, components, descent, lines
from streamlr.plotting.figures.components import add_tooltips, build_axis, build_curve, build_figure
from streamlr.plotting.figures.lines import ResultMarker, build_line, try_predict
from streamlr.plotting.figures.points import PointTraces
from streamlr.plotting.widgets import Json

_GRID_SIZE = 60  # points along a curve, or along a line with a band
_MIN_NOISE_ULPS = 8  # below this, residuals would show the rounding of floats and not the data
_LINE_NAMES = {"all": "Line of all data", "range": "Line of the range", "forecast": "Current line"}


class ScatterPlots:
    """The figures of the fit in `formatter`. A forecast is drawn as a curve over x."""

    def __init__(self, formatter: FitFormatter, data: PlotData) -> None:
        self._formatter, self._data, self._state = formatter, data, data.state
        self._points = PointTraces(formatter, data)
        self._has_forecast = has_forecast(formatter)
        self._fit: FitName | Fit = "forecast" if self._has_forecast else formatter.fit

    def build_fit_figure(self, markers: Sequence[ResultMarker]) -> Json | None:
        """Plot the points and the fit, with `markers` on its line."""
        if not self._data.points.y:
            return None
        if self._state.settings.features:
            return self._build_observed_predicted_figure()
        formatter, points = self._formatter, self._points
        x_extent, line_extent = points.get_inlier_extent(points.x), self._get_line_extent()
        line_x = [*line_extent, *(marker.x for marker in markers)]
        grid = np.linspace(min(line_x), max(line_x), _GRID_SIZE)
        name = _LINE_NAMES.get(formatter.name, f"{formatter.name.capitalize()} line")
        name = "Forecast" if self._has_forecast else name
        band = lines.build_band(formatter, grid, self._fit)
        fitted = [line for fit in self._data.earlier for line in self._build_earlier_line(fit)]
        fitted += build_line(formatter, name, grid, self._fit, "--line", width=3)
        fitted += baseline.build_line(formatter, self._build_grid(x_extent))
        line_y = [y for trace in band + fitted for y in trace["y"]]
        x_range, x_limits = components.get_range_and_limits([*x_extent, *grid])
        y_extent = points.get_inlier_extent(points.y)
        y_range, y_limits = components.get_range_and_limits([*y_extent, *line_y])

        traces = band + points.build_inliers(points.x) + fitted
        traces += self._build_comparison_lines(x_extent, line_extent)
        traces += points.build_outliers(points.x.clip(*x_limits), y_limits)
        traces += lines.build_result_markers(formatter, markers)
        is_split = formatter.x_is_time and points.is_other.any()
        boundary = self._encode_x(points.x[points.is_highlighted][:1]) if is_split else []
        shapes = [components.build_vertical_line(x, "--highlight") for x in boundary]
        x_axis = components.build_x_axis(formatter) | {"range": self._encode_x(x_range)}
        y_axis = components.build_y_axis(formatter, range=y_range)
        layout = {"xaxis": x_axis, "yaxis": y_axis, "shapes": shapes}
        is_curved = self._has_forecast or self._state.settings.curve != "linear"
        title = "Points and curve" if is_curved else "Points and line"
        return build_figure("fit", title, self._describe_figure(), traces, **layout)

    def _describe_figure(self) -> str:
        caption, forecast = self._points.describe_sample(), self._state.forecast
        if self._has_forecast and forecast and forecast.next_time and self._state.seasonality:
            caption += f". The curve moves with time, and is for {format_date(forecast.next_time)}"
        return caption

    def _build_observed_predicted_figure(self) -> Json | None:
        """Plot y against its prediction, since several features have no line to draw."""
        points, y_name = self._points, self._formatter.y_name
        if (predicted := self._predict_points(np.ones(len(points.y), bool))) is None:
            return None
        extents = [*points.get_inlier_extent(predicted), *points.get_inlier_extent(points.y)]
        axis_range, limits = components.get_range_and_limits(extents)
        diagonal = [min(extents), max(extents)]
        traces = points.build_inliers(predicted)
        traces.append(build_curve("As predicted", diagonal, diagonal, "--line", width=3))
        traces += points.build_outliers(predicted.clip(*limits), limits)
        x_axis = build_axis(f"predicted {y_name}", range=axis_range)
        y_axis = build_axis(f"observed {y_name}", range=axis_range)
        title, caption = "Observed against predicted", points.describe_sample()
        return build_figure("fit", title, caption, traces, xaxis=x_axis, yaxis=y_axis)

    def build_residual_figure(self) -> Json | None:
        """Plot only the points that the fit covers: the others would show a false pattern."""
        formatter, points = self._formatter, self._points
        mask = ~points.is_outlier if self._has_forecast else points.is_covered
        if not mask.any() or (predicted := self._predict_points(mask)) is None:
            return None
        resolution = np.spacing(np.abs(predicted).max()) * _MIN_NOISE_ULPS
        if self._state.settings.curve == "linear" and resolution > (formatter.fit.noise_sd or 0):
            return None
        if isinstance(points.x, dict):
            x, x_axis = predicted, build_axis(f"predicted {formatter.y_name}")
        else:
            x, x_axis = points.x[mask], components.build_x_axis(formatter)
        color = "--highlight" if points.is_other.any() and not self._has_forecast else "--point"
        traces = [points.build_points("Residuals", mask, x, points.y[mask] - predicted, color)]
        scope = "since its last level shift" if formatter.fit.steps else "for points that it covers"
        subject = (
            "its forecast from the step before" if self._has_forecast else f"the line, {scope}"
        )
        caption = f"{formatter.y_name} minus {subject}. A good fit leaves no pattern"
        axes = {
            "xaxis": x_axis,
            "yaxis": components.ZERO_LINE_AXIS | components.get_tick_format(formatter, "y"),
        }
        return build_figure("residuals", "Residuals", caption, traces, **axes)

    def _predict_points(self, mask: Any) -> Floats | None:
        """Predict the points in `mask`. A forecast's predictions are those that it made then."""
        x, errors = self._points.x, self._data.points.error
        if self._has_forecast and errors:
            return np.asarray((self._points.y - errors)[mask])
        x = {name: np.array(x[name])[mask] for name in x} if isinstance(x, dict) else x[mask]
        prediction = try_predict(self._state, x, self._fit)
        return prediction.y if prediction else None

    def _get_line_extent(self) -> Interval:
        """Return the range of x to draw the line over. For ordered x, that is where it applies."""
        points = self._points
        if self._formatter.name == "range" and (extent := self._get_extent(self._formatter.fit)):
            return extent
        low, high = points.get_inlier_extent(points.x)
        is_ordered = self._formatter.x_is_time or (np.diff(points.x[~points.is_outlier]) > 0).all()
        if is_ordered and points.is_covered.sum() > 1:
            return max(low, points.x[points.is_covered].min()), high
        return low, high

    def _get_extent(self, fit: Fit) -> Interval | None:
        """Return the range of x that `fit` covers, in the user's units."""
        term, curve = next(iter((fit.terms or {}).values()), None), self._state.settings.curve
        low, high = (term.min, term.max) if term else (fit.min_x, fit.max_x)
        return None if low is None else (to_user_x(low, curve), to_user_x(high, curve))

    def _build_grid(self, extent: Interval) -> Floats:
        return np.linspace(*extent, 2 if self._state.settings.curve == "linear" else _GRID_SIZE)

    def _build_earlier_line(self, fit: Fit) -> list[Json]:
        grid = self._build_grid(self._get_extent(fit) or (0, 0))
        tooltips = [self._formatter._replace(fit=fit).describe_trend()] * len(grid)
        traces = build_line(self._formatter, "Earlier lines", grid, fit, "--text", width=2)
        return [add_tooltips(trace, tooltips) for trace in traces]

    def _build_comparison_lines(self, x_extent: Interval, line_extent: Interval) -> list[Json]:
        """Draw the other fits. They set no axis range: a diverged one would flatten the data."""
        formatter, data, traces = self._formatter, self._data, []
        x_grid, line_grid = self._build_grid(x_extent), self._build_grid(line_extent)
        if self._has_forecast:
            traces += build_line(
                formatter, "Current line", line_grid, "current", "--secondary", dash="dash"
            )
        elif formatter.fit.slope != data.state.slope and not data.earlier:
            traces += build_line(
                formatter, _LINE_NAMES["all"], x_grid, "all", "--secondary", dash="dash"
            )
        if data.descent:
            return traces + descent.build_lines(formatter, data.descent, x_grid)
        if formatter.name != "range":  # the gradient line describes only the present
            traces += build_line(
                formatter, "Gradient line", line_grid, "sgd", "--gradient", dash="dot"
            )
        return traces

    def _encode_x(self, values: Any) -> list[Any]:
        return components.encode_x(self._formatter, values)
