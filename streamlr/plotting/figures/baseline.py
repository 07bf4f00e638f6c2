"""Plot a model's frozen baseline, and the cumulative difference of the observations from it."""

from typing import Any

import numpy as np

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_interval
from streamlr.core.records.columns import Floats
from streamlr.core.records.results import Points, State
from streamlr.core.stats import curves
from streamlr.plotting.figures import components
from streamlr.plotting.widgets import Json


def build_line(formatter: FitFormatter, x: Floats) -> list[Json]:
    """Draw the baseline at `x`, if the model has one."""
    state = formatter.state
    if not state.baseline:
        return []
    y = _evaluate_baseline(state, x).tolist()
    encoded_x = components.encode_x(formatter, x)
    return [components.build_curve("Baseline", encoded_x, y, "--purple", width=2)]


def build_difference_figure(formatter: FitFormatter, points: Points) -> Json | None:
    """Plot the running total of y minus the baseline, over the newest observations, `points`.

    It is summed backward from the State's total, so it includes the observations before `points`.
    """
    state, baseline = formatter.state, formatter.state.baseline
    if not baseline or baseline.total_difference is None:
        return None
    numbers = np.array(points.number)
    if not (is_compared := numbers >= (baseline.first or 1)).any():
        return None
    differences = ((points.y - _evaluate_baseline(state, points.x)) * points.weight)[is_compared]
    totals = baseline.total_difference - differences.sum() + differences.cumsum()
    x, x_axis = _build_x_values(points, is_compared)
    traces = [components.build_curve("Cumulative difference", x, totals.tolist(), "--purple")]
    if bounds := baseline.total_difference_ci:
        name = "95% interval of the total"
        bar = components.build_curve(name, x[-1:] * 2, list(bounds), "--secondary", width=6)
        traces.append(components.add_tooltips(bar, [format_interval(bounds)] * 2))
    caption = (
        f"The running total of {formatter.y_name} minus the baseline. It is level while they agree"
    )
    if len(totals) < baseline.n:
        caption += f". The newest {len(totals):,} of {format_count(baseline.n, 'observation')}"
    axes = {"xaxis": x_axis, "yaxis": components.ZERO_LINE_AXIS}
    return components.build_figure("baseline", "Cumulative difference", caption, traces, **axes)


def _build_x_values(points: Points, mask: Any) -> tuple[list[Any], Json]:
    """Return the times of the `points` in `mask` if all differ, or else their numbers."""
    times, numbers = np.array(points.time, float)[mask], np.array(points.number)[mask].tolist()
    if (np.diff(times) >= 1).all() and np.isfinite(times).all():
        return components.encode_dates(times), components.build_date_axis("time")
    return numbers, components.build_count_axis("observation", numbers[-1] - numbers[0])


def _evaluate_baseline(state: State, x: Any) -> Floats:
    """Return the baseline's y at `x`."""
    baseline, settings = state.baseline, state.settings
    assert baseline
    if isinstance(x, dict):
        terms = list(x.values())
    else:
        terms = curves.to_terms(np.array(x), settings.curve, state.x_origin)
    slopes = list(baseline.slopes.values()) if baseline.slopes else [baseline.slope or 0.0]
    return np.asarray(baseline.intercept + np.dot(slopes, terms))
