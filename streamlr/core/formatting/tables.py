"""Format fits as tables: rows of text, of which the first is the header."""

import html
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from streamlr.core.formatting import numbers
from streamlr.core.formatting.basis import describe_range, describe_window
from streamlr.core.formatting.fits import FitFormatter, format_fit_r2, list_fit_caveats, scale_term
from streamlr.core.formatting.numbers import format_interval, format_precise, get_margin
from streamlr.core.formatting.status import describe_excluded, describe_status

if TYPE_CHECKING:
    from streamlr.core.records.fit import Fit
    from streamlr.core.records.results import State

type Rows = list[list[str]]

_R2_DECIMALS = 6


def tabulate_fits(formatter: FitFormatter, fits: Mapping[str, Fit]) -> Rows:
    """Return a table with a column for each of `fits`, in the names and units of `formatter`."""
    labels = {feature: formatter.get_slope_label(feature) for feature in formatter.terms}
    return _build_rows(fits, labels, formatter.slope_unit[1], formatter.has_intercept)


def tabulate_state(state: State) -> Rows:
    """Return a table of the current, overall and recent fits of `state`, and its gradient line."""
    formatter = FitFormatter.from_state(state)
    recent_label = f"recent ({describe_window(state.settings)})"
    fits = {"current": state.current, "all": state, recent_label: state.recent}
    header, *rows = tabulate_fits(formatter, fits)
    # Each cell of the gradient line has as many digits as the exact value beside it.
    margins = formatter.get_slope_margins()
    slopes = map(format_precise, formatter.get_slopes(state.sgd), margins, strict=True)
    intercept = format_precise(state.sgd.intercept, get_margin(formatter.fit.intercept_ci))
    gradient = dict(zip(formatter.get_slope_labels(), slopes, strict=True), intercept=intercept)
    return [[*header, "sgd"], *([*row, gradient.get(row[0], "")] for row in rows)]


def render_state_html(state: State) -> str:
    """Render `state` as an HTML table, for a notebook."""
    formatter = FitFormatter.from_state(state)
    caption = [state.model, formatter.format_equation(), describe_status(state)[0]]
    caption += [*describe_excluded(state), *formatter.list_caveats()]
    return _render_table(tabulate_state(state), " · ".join(filter(None, caption)))


def render_fit_html(fit: Fit) -> str:
    """Render `fit` as an HTML table, for a notebook."""
    labels: dict[str | None, str] = {name: f"slope of {name}" for name in fit.terms or ()}
    rows = _build_rows({"fit": fit}, labels or {None: "slope"}, 1, not fit.through_origin)
    return _render_table(rows, " · ".join([describe_range(fit), *list_fit_caveats(fit)]))


def _build_rows(
    fits: Mapping[str, Fit], labels: dict[str | None, str], unit_size: int, has_intercept: bool
) -> Rows:
    """Tabulate `fits`, with the slope of each feature in `labels` per `unit_size` units of x."""
    rows = [["", *fits]]

    def add_row(label: str, format_cell: Callable[[Fit], str]) -> None:
        rows.append([label, *map(format_cell, fits.values())])

    add_row("n", lambda fit: numbers.format_number(fit.n))
    for feature, label in labels.items():
        terms = [(fit.terms or {}).get(feature or "", fit) for fit in fits.values()]
        slopes = [scale_term(term, unit_size) for term in terms]
        rows.append([label, *(format_precise(slope, get_margin(ci)) for slope, ci in slopes)])
        rows.append(["  95% interval", *(format_interval(ci) for _, ci in slopes)])
        rows.append(["  p-value", *(numbers.format_p_value(term.p_value) for term in terms)])
    if has_intercept:
        add_row(
            "intercept", lambda fit: format_precise(fit.intercept, get_margin(fit.intercept_ci))
        )
        add_row("  95% interval", lambda fit: format_interval(fit.intercept_ci))
    add_row("R²", lambda fit: format_fit_r2(fit, _R2_DECIMALS))
    if None not in labels:
        add_row("adjusted R²", lambda fit: numbers.format_r2(fit.adjusted_r2, _R2_DECIMALS))
    add_row("residual sd", lambda fit: numbers.format_number(fit.residual_sd))
    add_row("MSE", lambda fit: numbers.format_number(fit.mse))
    return rows


def _render_table(rows: Rows, caption: str) -> str:
    def render_row(row: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"

    body = "".join(render_row(row, "td" if index else "th") for index, row in enumerate(rows))
    return f"<table><caption>{html.escape(caption)}</caption>{body}</table>"
