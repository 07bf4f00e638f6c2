"""Build the traces, axes and shapes that all figures consist of."""

import html
from collections.abc import Iterable, Sequence
from textwrap import wrap
from typing import Any

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import Interval, typeset_minus_signs
from streamlr.core.formatting.times import to_datetime
from streamlr.plotting.widgets import Json

ZERO_LINE_AXIS = {"zeroline": True, "zerolinecolor": "--line", "zerolinewidth": 2}
_TOOLTIP_WIDTH = 40  # characters: plotly.js would cut off what does not fit a narrow figure
_MAX_UNIT_TICKS = 6  # up to this extent, plotly.js would put ticks between integers


def build_figure(key: str, title: str, caption: str, traces: list[Json], **layout: Any) -> Json:
    caption = typeset_minus_signs(caption)
    return {"key": key, "title": title, "caption": caption, "data": traces, "layout": layout}


def build_curve(name: str, x: list[Any], y: list[Any], color: str, **style: Any) -> Json:
    line = {"color": color, **style}
    return {"name": name, "x": x, "y": y, "mode": "lines", "line": line, "hoverinfo": "x+y"}


def build_markers(name: str, x: list[Any], y: list[Any], color: Any, **style: Any) -> Json:
    marker = {"color": color, **style}
    return {"name": name, "x": x, "y": y, "mode": "markers", "marker": marker, "hoverinfo": "x+y"}


def add_tooltips(trace: Json, texts: Iterable[str]) -> Json:
    """Return `trace` with one of `texts` as each point's tooltip. A "; " begins a new line."""
    return trace | {"hovertext": list(map(_format_tooltip, texts)), "hoverinfo": "text"}


def add_labels(trace: Json, labels: Iterable[str], position: str) -> Json:
    """Return `trace` with one of `labels` at `position` beside each marker, in its colour."""
    font = {"color": trace["marker"]["color"]}
    style = {"mode": "markers+text", "textposition": position, "textfont": font}
    return trace | style | {"text": [_escape_markup(typeset_minus_signs(text)) for text in labels]}


def build_vertical_line(x: Any, color: str) -> Json:
    """Return a shape at `x` that spans the height of a figure."""
    position = {"x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    return {"type": "line", "line": {"color": color, "width": 1, "dash": "dot"}, **position}


def build_axis(title: str, **options: Any) -> Json:
    return {"title": {"text": _escape_markup(title)}, **options}


def build_count_axis(title: str, extent: int) -> Json:
    """Return an axis for integers that span `extent`."""
    ticks = {"dtick": 1} if extent <= _MAX_UNIT_TICKS else {}
    return build_axis(title, tickformat="~s", hoverformat=",d", **ticks)


def build_date_axis(title: str) -> Json:
    return build_axis(f"{title} (UTC)", type="date", tickangle=0, nticks=6)


def build_x_axis(formatter: FitFormatter) -> Json:
    name = formatter.x_name
    if formatter.x_is_time:
        return build_date_axis(name)
    return build_axis(name, type="linear", **get_tick_format(formatter, "x"))


def build_y_axis(formatter: FitFormatter, **options: Any) -> Json:
    return build_axis(formatter.y_name, **options, **get_tick_format(formatter, "y"))


def get_tick_format(formatter: FitFormatter, column: str) -> Json:
    """Return the options of an axis that label it in the unit of `column`."""
    is_percent = column in formatter.state.settings.percent_columns
    return {"tickformat": ".4~p", "hoverformat": ".4~p"} if is_percent else {}


def encode_dates(times: Iterable[Any]) -> list[Any]:
    """Convert Unix `times` for plotly.js, which would shift a numeric date to the local zone."""
    return [date and date.isoformat().removesuffix("+00:00") for date in map(to_datetime, times)]


def encode_x(formatter: FitFormatter, values: Iterable[Any]) -> list[Any]:
    return encode_dates(values) if formatter.x_is_time else list(map(float, values))


def get_range_and_limits(values: Sequence[float]) -> tuple[Interval, Interval]:
    """Return an axis range around `values`, and the limits within it to clip outliers to."""
    low, high = min(values), max(values)
    start, end = pad_range(low, high)
    return (start, end), ((start + low) / 2, (end + high) / 2)


def pad_range(low: float, high: float) -> tuple[float, float]:
    """Return an axis range that extends a little beyond `low` and `high`."""
    padding = (high - low) / 20 or abs(high) / 20 or 1
    return float(low - padding), float(high + padding)


def _format_tooltip(text: str) -> str:
    parts = typeset_minus_signs(text).split("; ")
    lines = (line for part in parts for line in wrap(part, _TOOLTIP_WIDTH, break_on_hyphens=False))
    return "<br>".join(map(_escape_markup, lines))


def _escape_markup(text: str) -> str:
    return html.escape(text, quote=False)  # plotly.js interprets tags, including links
