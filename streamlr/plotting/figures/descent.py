"""Plot a batch gradient descent: its loss, and its path to the exact line."""

import numpy as np

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_number
from streamlr.core.records.columns import Floats
from streamlr.core.stats.curves import to_terms, to_user_y
from streamlr.core.stats.descent import Descent
from streamlr.plotting.figures import components
from streamlr.plotting.figures.components import add_tooltips, build_axis, build_curve, build_figure
from streamlr.plotting.widgets import Json

_MAX_CURVE_POINTS = 500
_INTERMEDIATE_LINE_COUNT = 6
_LOG_AXIS = {"type": "log", "nticks": 6, "minorloglabels": "complete", "tickformat": ",~g"}


def describe_result(formatter: FitFormatter, descent: Descent) -> str:
    """Describe where `descent` ended, or why it diverged."""
    rate = format_number(descent.learning_rate, 4)
    run = f"{format_count(descent.epochs, 'epoch')} at rate {rate}"
    if descent.diverged:
        limit = format_number(descent.max_learning_rate, 4)
        return f"{run} diverged, as every rate from {limit} up does"
    if not isinstance(descent.slope, float):
        return f"{run} reached an MSE of {format_number(descent.mse[-1], 4)}"
    slope = descent.slope * formatter.slope_unit[1]
    return f"{run} reached {_describe_line(formatter, slope, descent.intercept)}"


def build_loss_figure(formatter: FitFormatter, descent: Descent) -> Json:
    """Plot the MSE of `descent` at the start of each epoch, against its minimum."""
    epochs = _select_epochs(descent, _MAX_CURVE_POINTS)
    x, best_mse = [epoch + 1 for epoch in epochs], descent.best_mse
    traces = [
        build_curve("MSE", x, [descent.mse[epoch] for epoch in epochs], "--gradient"),
        build_curve("Minimum MSE", [1, max(x, default=1)], [best_mse] * 2, "--line", dash="dash"),
    ]
    y_scale = _LOG_AXIS if max(descent.mse, default=0) > 50 * best_mse > 0 else {}
    axes = {"xaxis": build_axis("epoch", **_LOG_AXIS), "yaxis": build_axis("MSE", **y_scale)}
    caption = describe_result(formatter, descent)
    return build_figure("loss", "Gradient descent", caption, traces, **axes)


def build_path_figure(formatter: FitFormatter, descent: Descent) -> Json | None:
    """Plot the slope and intercept of `descent` after each epoch, if it has a single x."""
    if descent.diverged or isinstance(descent.slopes, dict) or isinstance(descent.best_slope, dict):
        return None
    epochs = _select_epochs(descent, _MAX_CURVE_POINTS)
    _, unit_size = formatter.slope_unit
    slopes = [descent.slopes[epoch] * unit_size for epoch in epochs]
    intercepts = [descent.intercepts[epoch] for epoch in epochs]
    path = build_curve("Descent", slopes, intercepts, "--gradient")
    path |= {"mode": "lines+markers", "marker": {"color": "--gradient", "size": 4}}
    steps = zip(epochs, slopes, intercepts, strict=True)
    tooltips = (f"epoch {epoch:,}; {_describe_line(formatter, *line)}" for epoch, *line in steps)
    slope, intercept = descent.best_slope and descent.best_slope * unit_size, descent.best_intercept
    star = components.build_markers(
        "Exact line", [slope], [intercept], "--line", symbol="star", size=13
    )
    caption = f"The exact line has {_describe_line(formatter, slope, intercept)}"
    axes = {"xaxis": build_axis(formatter.get_slope_label()), "yaxis": build_axis("intercept")}
    return build_figure(
        "path", "Descent path", caption, [add_tooltips(path, tooltips), star], **axes
    )


def build_lines(formatter: FitFormatter, descent: Descent, x: Floats) -> list[Json]:
    """Draw the last line of `descent` and a few intermediate ones, over the range `x`."""
    slopes, curve = descent.slopes, formatter.state.settings.curve
    if descent.diverged or isinstance(slopes, dict):
        return []

    def build_line(epoch: int, name: str, **style: object) -> Json:
        with np.errstate(over="ignore"):
            (term,) = to_terms(x, curve, None)
            y = to_user_y(slopes[epoch] * term + descent.intercepts[epoch], curve)
        line = build_curve(
            name, components.encode_x(formatter, x), y.tolist(), "--gradient", **style
        )
        return add_tooltips(line, [f"after {format_count(epoch, 'epoch')}"] * len(x))

    *earlier, last = _select_epochs(descent, _INTERMEDIATE_LINE_COUNT + 1)
    lines = [build_line(epoch, "Earlier epochs", width=1, dash="dot") for epoch in earlier if epoch]
    return [*lines, build_line(last, "Gradient descent", dash="dash")]


def _select_epochs(descent: Descent, max_count: int) -> list[int]:
    """Select up to `max_count` epochs on a log scale, since a descent moves most at its start."""
    epoch_count = len(descent.mse)
    epochs = np.unique(np.geomspace(1, max(epoch_count, 1), max_count).round().astype(int) - 1)
    return list(map(int, epochs[:epoch_count]))


def _describe_line(formatter: FitFormatter, slope: float | None, intercept: float | None) -> str:
    label = formatter.get_slope_label()
    return f"{label} {format_number(slope, 4)}, intercept {format_number(intercept, 4)}"
