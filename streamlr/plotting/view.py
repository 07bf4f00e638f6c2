"""Build the view of one fit, for the dashboard and for a report."""

from collections.abc import Sequence

from streamlr.core.formatting import numbers, status, tables
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import typeset_minus_signs
from streamlr.core.formatting.status import StatusMessage
from streamlr.core.records.results import State
from streamlr.plotting.cards import build_cards, describe_errors
from streamlr.plotting.data import PlotData, has_forecast
from streamlr.plotting.figures import descent
from streamlr.plotting.figures.baseline import build_difference_figure
from streamlr.plotting.figures.forecast import build_forecast_figure, is_time_forecast
from streamlr.plotting.figures.lines import ResultMarker
from streamlr.plotting.figures.scatter import ScatterPlots
from streamlr.plotting.figures.timeline import Timeline
from streamlr.plotting.widgets import Json, build_event_list, build_notices


def build_view(formatter: FitFormatter, data: PlotData, markers: Sequence[ResultMarker]) -> Json:
    """Return the view of the fit in `formatter`, with `markers` drawn on its line."""
    figures = _build_point_figures(formatter, data, markers)
    figures += Timeline(formatter, data).build_figures()
    if data.descent:
        figures.append(descent.build_loss_figure(formatter, data.descent))
        figures.append(descent.build_path_figure(formatter, data.descent))
    gradient_line = None if data.descent else _describe_gradient_line(data.state)
    footnotes = describe_errors(formatter), gradient_line
    return {
        "cards": build_cards(formatter, data),
        "notices": build_notices(_list_messages(formatter, data)),
        "figures": [figure for figure in figures if figure],
        "terms": _tabulate_terms(formatter) if formatter.fit.terms else None,
        "events": build_event_list(formatter, data.events),
        "statistics": _tabulate_statistics(formatter),
        "footnote": typeset_minus_signs(" ".join(filter(None, footnotes))),
    }


def _build_point_figures(
    formatter: FitFormatter, data: PlotData, markers: Sequence[ResultMarker]
) -> list[Json | None]:
    """Plot the fit, its residuals and the baseline. A file's sample is shown beside a forecast."""
    newest = data._replace(points=data.newest or data.points, newest=None)
    if not is_time_forecast(formatter):
        figures = [ScatterPlots(formatter, data).build_fit_figure(markers)]
    elif data.newest:
        figures = [
            build_forecast_figure("forecast", formatter, newest, markers),
            ScatterPlots(formatter._replace(name="current"), data).build_fit_figure([]),
        ]
    else:
        figures = [build_forecast_figure("fit", formatter, data, markers)]
    residuals = ScatterPlots(formatter, newest if has_forecast(formatter) else data)
    difference = build_difference_figure(formatter, newest.points)
    return [*figures, difference, residuals.build_residual_figure()]


def _list_messages(formatter: FitFormatter, data: PlotData) -> list[StatusMessage]:
    state = formatter.state
    messages: list[StatusMessage] = [(remark, "warn") for remark in data.remarks]
    if data.descent:
        # The requested batch descent replaces the gradient line, so that one needs no warning.
        state = state.model_copy(update={"sgd": state.sgd.model_copy(update={"diverged": False})})
        if data.descent.diverged:
            result = descent.describe_result(formatter, data.descent)
            messages.append((f"gradient descent: {result}", "warn"))
    messages += status.list_warnings(state)
    if has_forecast(formatter):  # whose intervals come from its own errors
        formatter = formatter._replace(fit=formatter.fit.model_copy(update={"widened": None}))
    return messages + [(f"note: {caveat}", "quiet") for caveat in formatter.list_caveats()]


def _tabulate_terms(formatter: FitFormatter) -> tables.Rows:
    rows = [["", f"{formatter.y_term} per unit", "95% interval", "p-value"]]
    for name, term in (formatter.fit.terms or {}).items():
        slope = numbers.format_with_margin(term.slope, numbers.get_margin(term.slope_ci))
        interval = numbers.format_interval(term.slope_ci)
        rows.append([name, slope, interval, numbers.format_p_value(term.p_value)])
    return _typeset_cells(rows)


def _tabulate_statistics(formatter: FitFormatter) -> tables.Rows:
    """Tabulate the fits side by side. A range comes first, where a narrow screen shows it."""
    state = formatter.state
    fits = {"range": formatter.fit} if formatter.name == "range" else {}
    fits |= {"current": state.current, "recent": state.recent, "all": state}
    return _typeset_cells(tables.tabulate_fits(formatter, fits))


def _typeset_cells(rows: tables.Rows) -> tables.Rows:
    return [[label, *map(typeset_minus_signs, cells)] for label, *cells in rows]


def _describe_gradient_line(state: State) -> str | None:
    _, *rows = tables.tabulate_state(state)
    values = [f"{label} {cell}" for label, *_, cell in rows if cell not in ("", numbers.DASH)]
    return f"Gradient line: {', '.join(values)}." if values else None
