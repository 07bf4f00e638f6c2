"""Format models, their fits, settings and events."""

from collections.abc import Sequence
from typing import Any

from streamlr.cli.terminal import Cell, Line, format_table, join_fields
from streamlr.core.formatting import numbers, status, tables
from streamlr.core.formatting.basis import (
    describe_forecast,
    describe_period,
    describe_range,
    describe_window,
)
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_number, format_precise
from streamlr.core.formatting.times import format_age, format_date, format_time_to_threshold
from streamlr.core.records.events import Event
from streamlr.core.records.results import State
from streamlr.core.records.scores import Baseline
from streamlr.core.records.settings import Settings
lazy from streamlr.client import ModelInfo
lazy from streamlr.core.stats.threshold import get_time_to_threshold

_MAX_SLOPES_PER_CELL = 2  # more would make every row too wide


def format_headline(formatter: FitFormatter) -> list[Line]:
    """Format the equation of `formatter`'s fit, its basis and its caveats."""
    fields: list[Cell] = [(formatter.format_equation(), "accent")]
    if formatter.fit.r2 is not None:
        fields.append(f"R² {formatter.format_r2()}")
    if not formatter.fit.n:
        return [fields]
    if (curve := formatter.state.settings.curve) != "linear":
        fields.append(f"{curve} curve")
    caveats = [[(caveat, "warn")] for caveat in formatter.list_caveats()]
    return [join_fields(fields), format_basis(formatter), *caveats]


def format_basis(formatter: FitFormatter) -> Line:
    name = "current" if formatter.name == "forecast" else formatter.name
    return [(f"{name}: {formatter.basis}", "quiet")]


def format_forecast(formatter: FitFormatter) -> list[Line]:
    """Format what the forecast follows, if `formatter` selects it and it differs from `current`."""
    state = formatter.state
    if not (formatter.name == "forecast" and state.forecast):
        return []
    amplitudes = (
        f"{describe_period(season.period)} ±{format_number(season.amplitude, 3)}"
        for season in state.seasonality
    )
    suffix = f" ({', '.join(amplitudes)})" if state.seasonality else ""
    return [[(f"forecast: {describe_forecast(state)}{suffix}", "quiet")]]


def format_baseline(state: State, baseline: Baseline) -> list[Line]:
    """Format the frozen line of `baseline`, and how its observations differ from that."""
    equation = FitFormatter.from_state(state).format_baseline(baseline)
    fields: list[Cell] = [f"baseline: {equation}"]
    if baseline.fit:
        fields.append((f"fitted to {describe_range(baseline.fit)}", "quiet"))
    if not baseline.n:
        return [join_fields(fields), [("no observations to compare with it", "quiet")]]
    total = f"total difference {format_number(baseline.total_difference, 4)}"
    details = (
        [] if baseline.relative_difference is None else [f"{baseline.relative_difference:+.2%}"]
    )
    if baseline.total_difference_ci:
        details.append(f"95% interval {numbers.format_interval(baseline.total_difference_ci)}")
    scores = [
        f"against it: {format_count(baseline.n, 'observation')}",
        f"bias {format_number(baseline.bias, 4)}",
        f"RMSE {format_number(baseline.rmse, 4)}",
        f"R² {numbers.format_r2(baseline.r2)}",
    ]
    total += f" ({'; '.join(details)})" if details else ""
    return [join_fields(fields), join_fields(scores), [total]]


def _format_errors(state: State) -> list[Line]:
    """Format the errors of the recent predictions, unless the model is a plain line in one x."""
    errors, settings = state.errors, state.settings
    is_plain = not (state.forecast or state.baseline or settings.features)
    if not errors.n or (is_plain and settings.curve == "linear"):
        return []
    predictions = format_count(errors.n, "recent prediction")
    fields = [
        f"errors of {predictions}: MAE {format_number(errors.mae, 3)}",
        f"RMSE {format_number(errors.rmse, 3)}",
        f"bias {format_number(errors.bias, 3)}",
    ]
    if errors.coverage is not None:
        fields.append(f"{errors.coverage:.0%} within their 95% intervals")
    return [[], join_fields(fields)]


def format_state(name: str, state: State, *extra: Cell, has_keys: bool = False) -> list[Line]:
    """Format the status of `state` with the `extra` fields, its default fit and its warnings."""
    late = [f"{state.late:,} late"] if state.late else []
    counts = [format_count(state.n, "observation"), *late, *extra]
    excluded = [(text, "warn") for text in status.describe_excluded(state)]
    heading = join_fields([(name, "bold"), status.describe_status(state), *counts, *excluded])
    formatter = FitFormatter.from_state(state)
    headline = [] if has_keys else [*format_headline(formatter), *format_forecast(formatter)]
    headline += format_baseline(state, state.baseline) if state.baseline else []
    return [heading, *headline, *([warning] for warning in status.list_warnings(state))]


def format_all_fits(state: State) -> list[Line]:
    """Format the fits of `state` side by side, with the monitor's R² values."""
    header, *rows = tables.tabulate_state(state)
    drift = state.drift
    r2s = {"live R²": drift.live_r2, "baseline R²": drift.baseline_r2, "R² floor": drift.floor_r2}
    for label, r2 in r2s.items():
        if r2 is not None:
            rows.append([label, "", "", numbers.format_r2(r2, 6), ""])
    formatters = (FitFormatter.from_state(state, name) for name in ("current", "all", "recent"))
    undefined = {f.explain_undefined(): f.name for f in formatters if f.fit.undefined}
    warnings = [[(f"{name}: {why}", "warn")] for why, name in undefined.items() if state.slope]
    return [*format_table(["<", *header[1:]], rows), *warnings, *_format_errors(state)]


def format_single_fit(formatter: FitFormatter) -> list[Line]:
    header, *rows = tables.tabulate_fits(formatter, {formatter.name: formatter.fit})
    return [*format_headline(formatter), [], *format_table(["<", *header[1:]], rows)]


def format_model(info: ModelInfo) -> list[Line]:
    """Format the State in `info` with the model's activity, problem and source."""
    extra: list[Cell] = [format_count(info.key_count, "key")] if info.has_keys else []
    extra += status.describe_activity(info.age, info.backlog)
    if info.state.drift.events:
        extra.append(format_count(info.state.drift.events, "event"))
    lines = format_state(info.name, info.state, *extra, has_keys=info.has_keys)
    if info.trouble:
        lines.append([status.describe_trouble(info.trouble)])
    return [*lines, *([(text, "quiet")] for text in describe_source(info))]


def describe_source(info: ModelInfo) -> list[str]:
    """Describe the fields that the model `info` reads from its source, if it has one."""
    if (source := info.source) is None:
        return []
    x_fields = ", ".join(info.state.settings.features or [source.x_field])
    return [f"reads {source.y_field} on {x_fields} from {source.key}"]


def _format_threshold(settings: Settings) -> str:
    threshold = settings.threshold or 0.0
    return (
        numbers.format_percent(threshold)
        if "y" in settings.percent_columns
        else format_precise(threshold, 0)
    )


def describe_settings(settings: Settings) -> list[str]:
    """Describe the `settings` that differ from their defaults."""
    fields = [
        settings.features and f"features ({', '.join(settings.features)})",
        settings.key_field and f"a line for each {settings.key_field}",
        settings.key_expiry and f"idle keys expire after {settings.key_expiry}",
        settings.partitions > 1 and f"{settings.partitions} partitions",
        settings.windowed and describe_window(settings),
        settings.curve != "linear" and f"{settings.curve} curve",
        settings.seasonality == "none" and "no seasonality",
        isinstance(settings.seasonality, tuple) and f"seasonality {','.join(settings.seasonality)}",
        not settings.intercept and "through the origin",
        settings.tolerance is not None and f"tolerance {settings.tolerance}".removesuffix(".0"),
        settings.min_r2 is not None and f"R² floor {settings.min_r2:g}",
        settings.threshold is not None and f"threshold {_format_threshold(settings)}",
        settings.intervals == "textbook" and "textbook intervals",
        settings.learning_rate and f"learning rate {settings.learning_rate:g}",
        settings.default_fit != "forecast" and f"default fit {settings.default_fit!r}",
    ]
    return [field for field in fields if isinstance(field, str)]


def dump_model(info: ModelInfo) -> dict[str, Any]:
    """Return the fields of `info.state`, with those that only the service has."""
    extra = info.model_dump(include={"backlog", "age", "trouble", "source"})
    return info.state.model_dump() | extra


def format_model_table(infos: Sequence[ModelInfo]) -> list[Line]:
    """Format the default fit of each of `infos` as a row, followed by their problems."""
    has_threshold = any(info.state.settings.threshold is not None for info in infos)
    rows: list[Line] = [
        [
            (info.name, "bold"),
            format_number(info.state.n),
            *_format_fit_cells(info),
            status.describe_status(info.state, info.trouble),
            *([_format_threshold_cell(info)] if has_threshold else []),
            format_number(info.backlog),
            numbers.DASH if info.age is None else format_age(info.age),
            (", ".join(status.describe_excluded(info.state)), "warn"),
        ]
        for info in infos
    ]
    fit_header = ["fitted", "slope", "intercept", "R²"]
    status_header = ["<status", "<threshold"] if has_threshold else ["<status"]
    header = ["<model", "n", *fit_header, *status_header, "waiting", "<newest", "<"]
    return [*format_table(header, rows), *format_problems(infos)]


def format_problems(infos: Sequence[ModelInfo]) -> list[Line]:
    texts = dict.fromkeys(f"{info.model}: {info.trouble}" for info in infos if info.trouble)
    return [[(text, "bad")] for text in texts]


def _format_threshold_cell(info: ModelInfo) -> str:
    if info.has_keys or info.state.settings.threshold is None:
        return ""
    return format_time_to_threshold(get_time_to_threshold(info.state))


def _format_fit_cells(info: ModelInfo) -> list[str]:
    if info.has_keys:
        return [format_count(info.key_count, "key"), "", "", ""]
    formatter = FitFormatter.from_state(info.state)
    fit, width = formatter.fit, len(formatter.terms)
    slope, intercept = f"{width} slopes", ""
    if width <= _MAX_SLOPES_PER_CELL:
        slope = formatter.format_slope(6 if width == 1 else 3)
    if formatter.has_intercept:
        intercept = format_precise(fit.intercept, numbers.get_margin(fit.intercept_ci))
    return [format_number(fit.n), slope, intercept, formatter.format_r2()]


def format_event(event: Event) -> Line:
    label, severity = status.get_event_label(event)
    date = [] if event.time is None else [(format_date(event.time), "quiet")]
    key = [] if event.key is None else [(event.key, "bold")]
    return [*date, *key, (f"{label}:", severity), event.message]
