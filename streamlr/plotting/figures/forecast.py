"""Plot the forecast of a time series, ahead of its newest observations."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.records.results import Points
from streamlr.plotting.data import PlotData, has_forecast
from streamlr.plotting.figures import baseline, components, lines
from streamlr.plotting.figures.lines import ResultMarker
from streamlr.plotting.figures.points import PointTraces
from streamlr.plotting.widgets import Json

_MIN_STEPS, _MIN_CYCLES = 30, 2  # ahead: observations, and cycles of the shortest period
_MAX_CYCLES = 60  # up to a query's result: more would merge into a solid area
_HISTORY_RATIO = 3  # of the history that is drawn to the default horizon
_MAX_GRID_SIZE = 1500


def is_time_forecast(formatter: FitFormatter) -> bool:
    """Return whether `formatter` has a forecast that moves along its single x."""
    forecast = formatter.state.forecast
    is_ordered = formatter.x_is_time or bool(forecast and forecast.is_time_series)
    return has_forecast(formatter) and is_ordered and not formatter.state.settings.features


def build_forecast_figure(
    key: str, formatter: FitFormatter, data: PlotData, markers: Sequence[ResultMarker]
) -> Json | None:
    """Plot the newest points of `data` and the forecast, up to those `markers` that are near."""
    state, x = data.state, np.array(data.points.x)
    inlier_x = x[~np.array(data.points.wild, bool)]
    if len(np.unique(inlier_x)) < 2:
        return None
    periods = [season.period for season in state.seasonality if formatter.x_is_time]
    start, now, cycle = inlier_x.min(), inlier_x.max(), min(periods, default=np.inf)
    step = float(np.median(np.diff(np.unique(inlier_x))))
    horizon = (now - start) / _HISTORY_RATIO
    if periods:
        horizon = max(_MIN_STEPS * step, _MIN_CYCLES * cycle, *periods)
        start = max(start, now - _HISTORY_RATIO * horizon)
    markers = [marker for marker in markers if start <= marker.x <= now + _MAX_CYCLES * cycle]
    end = max([now + horizon, *(marker.x for marker in markers)])
    # Whole steps keep the observations' phase, such as midnight, at which a cycle is best known.
    step *= np.ceil((end - now) / step / _MAX_GRID_SIZE)
    grid = now + step * np.arange(np.ceil((end - now) / step) + 1)

    points = PointTraces(formatter, data._replace(points=_select_points(data.points, x >= start)))
    band = lines.build_band(formatter, grid, "forecast")
    curves = lines.build_line(formatter, "Forecast", grid, "forecast", "--line", width=2)
    curves += baseline.build_line(formatter, np.linspace(start, end))
    y = [*points.get_inlier_extent(points.y), *(y for trace in band + curves for y in trace["y"])]
    x_range, x_limits = components.get_range_and_limits([start, end])
    y_range, y_limits = components.get_range_and_limits(y)
    traces = [*band, points.build_series(), *curves]
    traces += points.build_outliers(points.x.clip(*x_limits), y_limits)
    traces += lines.build_result_markers(formatter, markers)
    x_axis = components.build_x_axis(formatter) | {"range": components.encode_x(formatter, x_range)}
    axes = {"xaxis": x_axis, "yaxis": components.build_y_axis(formatter, range=y_range)}
    return components.build_figure(key, "Forecast", points.describe_sample(), traces, **axes)


def _select_points(points: Points, mask: np.ndarray) -> Points:
    columns = {name: column for name, column in points.__dict__.items() if column}
    return points.model_copy(
        update={name: list(compress(column, mask)) for name, column in columns.items()}
    )
