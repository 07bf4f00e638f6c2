"""Build the summary cards of one fit: its line, its quality, its changes and its baseline."""

import math

from streamlr.core.formatting import numbers, status
from streamlr.core.formatting.basis import describe_forecast, describe_window
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_number, format_r2
from streamlr.core.formatting.status import Severity, StatusMessage
from streamlr.core.records.scores import Baseline
from streamlr.plotting.data import CURRENT_NAMES, PlotData, has_forecast
from streamlr.plotting.widgets import Json, build_card, to_sentence

_MAX_EXPONENT = 700  # above which a growth rate would overflow


def build_cards(formatter: FitFormatter, data: PlotData) -> list[Json]:
    """Return the three cards that summarize the fit in `formatter`."""
    baseline, errors = data.state.baseline, data.state.errors
    is_scored = has_forecast(formatter) and errors.r2 is not None
    return [
        _build_line_card(formatter, data),
        _build_error_card(formatter) if is_scored else _build_r2_card(formatter),
        _build_baseline_card(formatter, baseline) if baseline else _build_change_card(data),
    ]


def describe_errors(formatter: FitFormatter) -> str:
    """Describe the errors of the recent predictions of the model, or return "" without any."""
    errors = formatter.state.errors
    if errors.mae is None:
        return ""
    sizes = {"MAE": errors.mae, "RMSE": errors.rmse, "bias": errors.bias}
    text = ", ".join(
        f"{label} {formatter.format_value('y', size, digits=3)}" for label, size in sizes.items()
    )
    coverage = "" if errors.coverage is None else f"; {errors.coverage:.0%} within the 95% band"
    return f"The last {format_count(errors.n, 'prediction')}: {text}{coverage}."


def _build_error_card(formatter: FitFormatter) -> Json:
    r2, caption = formatter.state.errors.r2 or 0, describe_errors(formatter)
    value = f"R² = {format_r2(r2)}"
    return build_card("How well does it predict?", value, caption, fraction=max(r2, 0))


def _build_baseline_card(formatter: FitFormatter, baseline: Baseline) -> Json:
    """Summarize the differences from `baseline`. This card replaces the one on changes."""
    title, state = "How far is it from the baseline?", formatter.state
    if baseline.total_difference is None:
        return build_card(title, "Cannot tell yet", "No observation has followed it.", "quiet")
    margin = numbers.get_margin(baseline.total_difference_ci)
    total = numbers.format_with_margin(baseline.total_difference, margin)
    relative = baseline.relative_difference
    value = format_number(baseline.total_difference, 4) if relative is None else f"{relative:+z.1%}"
    caption = (
        f"Over {format_count(baseline.n, 'observation')}, the total difference is {total}. "
        f"Bias {format_number(baseline.bias, 3)}, RMSE {format_number(baseline.rmse, 3)}, "
        f"R² = {format_r2(baseline.r2)}."
    )
    if state.drift.status == "drifted":
        return build_card(title, f"Drifted: {value}", caption, "bad")
    return build_card(title, value, caption)


def _build_line_card(formatter: FitFormatter, data: PlotData) -> Json:
    title, fit = "What is the line?", formatter.fit
    if not formatter.has_line:
        return build_card(title, "No line yet", to_sentence(formatter.explain_undefined()))
    lower, upper = fit.slope_ci or (0, 0)
    if not formatter.has_time_slope:
        value = formatter.format_equation(4)
    elif lower < 0 < upper:
        value = "No clear trend"
    elif formatter.y_term != formatter.y_name:
        unit, seconds = formatter.slope_unit
        value = (
            f"{math.expm1(min((fit.slope or 0) * seconds, _MAX_EXPONENT)) * 100:+.4g}% per {unit}"
        )
    else:
        value = "+" * ((fit.slope or 0) > 0) + formatter.format_slope()
    trend = "" if fit.terms else f"{formatter.describe_trend()}. "
    basis = formatter.basis + ", weighted" * data.is_weighted
    caption = trend + to_sentence(basis)
    if has_forecast(formatter):
        caption += f" The forecast follows {describe_forecast(data.state)}."
    return build_card(title, value, caption)


def _build_r2_card(formatter: FitFormatter) -> Json:
    title, caption = "How well does it fit?", to_sentence(formatter.describe_quality())
    if formatter.fit.r2 is None:
        return build_card(title, "No R² yet", caption)
    if formatter.name not in CURRENT_NAMES and (count := _count_outliers(formatter)):
        caption += f" It includes {format_count(count, 'outlier')}, which the current fit excludes."
    fraction = max(formatter.fit.r2, 0)
    return build_card(title, f"R² = {formatter.format_r2()}", caption, fraction=fraction)


def _count_outliers(formatter: FitFormatter) -> int:
    """Count the outliers in the fit of `formatter`. A State lists only the newest few."""
    if formatter.name == "all":
        return formatter.state.set_aside
    first, last = formatter.fit.first or 1, formatter.fit.last or formatter.state.n
    return sum(first <= outlier.number <= last for outlier in formatter.state.wild)


def _build_change_card(data: PlotData) -> Json:
    if data.is_file and data.changes:
        label, severity, caption = _describe_file_changes(data)
    else:
        (label, severity), caption = _describe_drift_status(data), _describe_latest_change(data)
    return build_card("Has it changed?", status.capitalize_first(label), caption, severity)


def _describe_drift_status(data: PlotData) -> StatusMessage:
    label, severity = status.describe_status(data.state)
    if data.is_file and severity == "quiet":  # a file will never finish warming up
        return "cannot tell", severity
    if severity == "good" and _has_major_anomaly(data):
        return f"{label}, with anomalies", "warn"
    anomaly_count = sum(event.major for event in data.anomalies)
    if severity == "good" and data.state.drift.major_events > anomaly_count:
        label = "stable again"
    if severity == "good" and _count_outliers(FitFormatter.from_state(data.state, "recent")):
        return f"{label}, with outliers", "warn"
    return label, severity


def _has_major_anomaly(data: PlotData) -> bool:
    """Return whether one was raised within the window, or anywhere in a file."""
    first = 1 if data.is_file else data.state.recent.first or 1
    return any(event.major and event.at >= first for event in data.anomalies)


def _describe_latest_change(data: PlotData) -> str:
    """Describe it without the window's R², which would differ from that in the adjacent card."""
    state, drift, changes = data.state, data.state.drift, data.changes
    major = [event for event in changes if event.major]
    if drift.status != "drifted" and drift.r2_low:
        window = describe_window(state.settings)
        floor = f" of {numbers.format_r2(drift.floor_r2)}" if drift.floor_r2 else ""
        return f"The R² of the window ({window}) fell below its floor{floor}."
    if major and drift.status == "drifted":
        return to_sentence(major[-1].message)
    if _has_major_anomaly(data):
        return f"The last: {[event for event in data.anomalies if event.major][-1].message}."
    if major:
        count = format_count(state.n + state.forgotten - major[-1].at, "observation")
        return f"No major change in the last {count}. Before: {major[-1].message}."
    if drift.events > len(data.events):
        count = format_count(drift.events, "event")
        return f"{count} so far, {drift.major_events:,} of them major."
    if changes:
        count = format_count(len(changes), "minor change")
        return f"Only {count}. The last: {changes[-1].message}."
    if drift.status == "stable":
        return "No change in slope, level or noise has been detected."
    return "Too few observations to tell."


def _describe_file_changes(data: PlotData) -> tuple[str, Severity, str]:
    """Return a label, a severity and a caption for the changes anywhere in a file."""
    major = [event for event in data.changes if event.major]
    minor_count = len(data.changes) - len(major)
    reported, kind = (major, "major change") if major else (data.changes, "minor change")
    label, caption = format_count(len(reported), kind), to_sentence(reported[-1].message)
    if len(reported) > 1:
        caption = f"The last of them: {reported[-1].message}."
    elif major:
        label = f"changed near row {major[0].since:,}"
    if major and minor_count:
        caption += f" Also {format_count(minor_count, 'minor change')}."
    if data.remarks:
        caption += " Only the rows that were used are counted."
    return label, "bad" if major else "warn", caption
