"""Plot the distribution of the slopes of a model's keys."""

import math
from collections.abc import Collection
from itertools import pairwise

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_distinct, format_precise
from streamlr.core.records.spread import Spread
from streamlr.plotting.figures import components
from streamlr.plotting.widgets import Json

MAX_BINS = 40


def choose_bin_count(key_count: int) -> int:
    """Return twice the square-root rule for `key_count`, since outliers extend the range."""
    return min(2 * math.isqrt(key_count) + 1, MAX_BINS)


def build_histogram(
    formatter: FitFormatter, feature: str | None, spread: Spread, outliers: Collection[float]
) -> Json:
    """Plot the `spread` of the slope of `feature`, and label the most extreme `outliers`."""
    bins = list(pairwise(edge * formatter.slope_unit[1] for edge in spread.edges))
    centers = [(low + high) / 2 for low, high in bins]
    bars = {"name": "Keys", "type": "bar", "x": centers, "y": spread.counts}
    tooltips = (
        f"{format_count(count, 'key')}; {' to '.join(format_distinct(*edges))}"
        for count, edges in zip(spread.counts, bins, strict=True)
    )
    traces = [components.add_tooltips(bars | {"marker": {"color": "--line"}}, tooltips)]

    # A slope beyond the edges is counted in an outer bar, so the most extreme is labelled there.
    height, margin = max(spread.counts), bins[0][1] - bins[0][0]
    if (lowest := min(outliers, default=math.inf)) < bins[0][0]:
        label = f"← {format_precise(lowest, margin, 3)}"
        traces.append(_build_outlier_marker(centers[0], height, label, "middle right"))
    if (highest := max(outliers, default=-math.inf)) > bins[-1][1]:
        label = f"{format_precise(highest, margin, 3)} →"
        traces.append(_build_outlier_marker(centers[-1], height, label, "middle left"))

    caption = f"Of {format_count(spread.count, 'key')}. Extreme ones count in the first or last bar"
    if feature is not None:
        caption += ". Sort the table by another slope to see its distribution"
    x_axis = components.build_axis(formatter.get_slope_label(feature))
    layout = {"xaxis": x_axis, "yaxis": components.build_count_axis("keys", height), "bargap": 0.08}
    return components.build_figure("spread", "Distribution of slopes", caption, traces, **layout)


def _build_outlier_marker(x: float, max_count: int, label: str, position: str) -> Json:
    marker = components.build_markers(
        "Outlier", [x], [1.1 * max_count], "--warn", symbol="x", size=10
    )
    return components.add_labels(marker, [label], position) | {
        "showlegend": False,
        "hoverinfo": "skip",
    }
