"""Builds an Event for each alarm that the kernel has raised, and counts it."""

import math
from typing import Any

from streamlr.core.formatting.numbers import format_distinct, format_number, format_r2, get_margin
from streamlr.core.records.events import Cause, Event
from streamlr.core.records.fit import Fit
from streamlr.core.records.settings import Settings
from streamlr.core.stats.curves import to_user_y
from streamlr.core.stats.fit import Fields, finite_or_none
from streamlr.core.stats.sufficient_statistics import N
from streamlr.engine import baselines, layout
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.drift.layout import SLOPE
from streamlr.engine.events import messages
from streamlr.engine.state import get_stored_fit

CAUSES: tuple[Cause, ...] = ("level", "slope", "noise", "x_spread")
MIN_DRIFTED, MAX_DRIFTED = 100, 1000  # the status `drifted` lasts for a window, within these


def collect_events(buffer: RegressionBuffer, settings: Settings, key: str | None) -> list[Event]:
    """Return the events for the alarms of `buffer`, and clear those."""
    header, events = buffer.header, []
    alarms, header.alarms = header.alarms, 0
    if header.baseline.is_set:  # the model is then monitored against that, not its own fit
        alarms &= ~(layout.DRIFT_ALARM | layout.FLOOR_ALARM)
        if header.baseline.departed_at:  # or the return to it would be an anomaly
            alarms &= ~layout.ANOMALY_ALARM
    n = header.n
    common = {"at": n, "time": _get_time(buffer, n - 1), "key": key}
    for alarm, describe in _DESCRIBERS.items():
        if alarms & alarm:
            header.events += 1
            events.append(Event(**common | describe(buffer, settings), number=header.events))
            header.major_events += events[-1].major
    return events


def _get_time(buffer: RegressionBuffer, position: int) -> float | None:
    return finite_or_none(buffer.get_value(layout.T, position))


def _locate_newest(buffer: RegressionBuffer) -> str:
    n = buffer.header.n
    return messages.describe_observation(n, _get_time(buffer, n - 1))


def _describe_anomaly(buffer: RegressionBuffer, settings: Settings) -> Fields:
    anomaly = buffer.header.scoring.anomaly
    y, fit = (
        buffer.get_value(0, anomaly.position),
        get_stored_fit(buffer, layout.CURRENT_FIT, settings),
    )
    observed, expected = (
        float(to_user_y(value, settings.curve)) for value in (y, y - anomaly.error)
    )
    time, start = _get_time(buffer, anomaly.position), max(anomaly.start, anomaly.position - 64)
    observed_text, expected_text = format_distinct(observed, expected, 4)
    message = (
        f"{settings.y_name or 'y'} was {observed_text} where {expected_text} was expected, at "
        f"{messages.describe_observation(anomaly.position + 1, time)}"
    )
    return {
        "kind": "anomaly", "cause": "outlier", "at": anomaly.position + 1, "time": time,
        "since": start + 1, "since_time": _get_time(buffer, start), "before": fit, "after": fit,
        "message": message + ", the second such error in a row" * anomaly.is_major,
        "major": anomaly.is_major, "size": finite_or_none(abs(observed - expected)),
        "observed": observed, "expected": finite_or_none(expected), "z_score": anomaly.z_score,
    }  # fmt: skip


def _describe_drift(buffer: RegressionBuffer, settings: Settings) -> Fields:
    header = buffer.header
    change = header.monitor.change
    before, after = (
        get_stored_fit(buffer, i, settings) for i in (layout.BEFORE_FIT, layout.AFTER_FIT)
    )
    names = settings.term_names
    feature = names[change.feature] if names and change.cause == SLOPE else None
    if change.is_major:
        window_count = int(buffer.get_region("stats")[layout.LIVE_FIT][N])
        header.drifted_until = header.n + min(max(window_count, MIN_DRIFTED), MAX_DRIFTED)
    return {
        "kind": "drift",
        "cause": CAUSES[change.cause],
        "feature": feature,
        "since": change.position + 1,
        "since_time": finite_or_none(change.time),
        "before": before,
        "after": after,
        "major": change.is_major,
        "size": finite_or_none(change.size),
        "message": messages.describe_change(
            change, before, after, feature, bool(header.x_is_time), settings
        ),
    }


def _describe_r2(buffer: RegressionBuffer, settings: Settings) -> Fields:
    header, where = buffer.header, _locate_newest(buffer)
    floor, n = header.floor, header.n
    before = get_stored_fit(
        buffer, layout.TYPICAL_WINDOW if floor.low else layout.HELD_WINDOW, settings
    )
    after = get_stored_fit(buffer, layout.LIVE_FIT, settings)
    is_major = settings.min_r2 is not None or settings.tolerance == 0
    fields: Fields = {"before": before, "after": after, "major": is_major}
    if not floor.low:
        fields |= {"kind": "r2_recovered", "since": n, "since_time": _get_time(buffer, n - 1)}
        message = messages.describe_recovered_r2(after, where)
        return fields | {"cause": CAUSES[floor.low_cause], "message": message}
    cause, since = _explain_low_r2(before, after), min(floor.typical_at + 1, n)
    change = header.monitor.change
    if cause != "x_spread" and 0 < change.detected_at >= n - 2 * after.n:
        cause, since = CAUSES[change.cause], change.position + 1
        fields["since_time"] = finite_or_none(change.time)
    floor.low_cause = CAUSES.index(cause or "noise")
    limit = floor.learned if settings.min_r2 is None else settings.min_r2
    message = messages.describe_low_r2(before, after, limit, cause, where)
    return fields | {
        "kind": "r2_low",
        "cause": cause or "noise",
        "since": since,
        "message": message,
    }


def _explain_low_r2(before: Fit, after: Fit) -> Cause | None:
    """Return the factor of R²/(1 − R²) = Σ(slope·sd of x/noise)² that fell most, beyond chance.

    A narrower x is the cause only if the slopes agree within their margins.
    """
    if not before.n:
        return None
    signal = with_new_slopes = with_new_x = 0.0
    slopes_agree = True
    for (old, old_margin, old_sd), (new, margin, sd) in zip(
        _list_terms(before), _list_terms(after), strict=True
    ):
        slopes_agree &= abs(new - old) <= 1.5 * math.hypot(old_margin, margin) + 1e-9 * abs(old)
        signal, with_new_x = math.hypot(signal, old * old_sd), math.hypot(with_new_x, old * sd)
        with_new_slopes = math.hypot(with_new_slopes, (abs(new) + 1.5 * margin) * old_sd)
    ratios: dict[Cause, float] = {
        "noise": (after.residual_sd or 0) / ((before.residual_sd or 0) + 1e-300),
        "slope": signal / (with_new_slopes + 1e-300),
        "x_spread": signal / (with_new_x + 1e-300),
    }
    cause = max(ratios, key=ratios.__getitem__)
    if ratios[cause] <= math.exp(3 / math.sqrt(after.n)):
        return None
    return "slope" if cause == "x_spread" and not slopes_agree else cause


def _list_terms(fit: Fit) -> list[tuple[float, float, float]]:
    """Return each x's slope, the margin of that, and its standard deviation."""
    if fit.terms is None:
        return [(fit.slope or 0, get_margin(fit.slope_ci) or 0, fit.sd_x or 0)]
    return [(t.slope or 0, get_margin(t.slope_ci) or 0, t.sd or 0) for t in fit.terms.values()]


def _describe_baseline(buffer: RegressionBuffer, settings: Settings) -> Fields:
    state, where = buffer.header.baseline, _locate_newest(buffer)
    after, comparison = baselines.compare_newest(buffer, settings)
    bias, r2 = comparison.bias or 0.0, format_r2(comparison.r2, 2)
    is_shift = 2 * bias**2 > (comparison.rmse or 0) ** 2
    is_slope_change = 2 * (after.noise_sd or 0) ** 2 < (comparison.rmse or 0) ** 2
    facts = f"the newest {after.n} have a bias of {format_number(bias, 3)} and an R² of {r2}"
    fields: Fields = {
        "cause": "level" if is_shift else "slope" if is_slope_change else "noise",
        "since": after.first, "since_time": after.since, "size": comparison.rmse,
        "before": get_stored_fit(buffer, layout.BASELINE_FIT, settings), "after": after,
    }  # fmt: skip
    if not state.departed_at:
        return fields | {
            "kind": "r2_recovered",
            "message": f"back at the baseline at {where}: {facts}",
        }
    kind = "r2_low" if state.is_r2_low else "drift"
    return fields | {"kind": kind, "message": f"departed from the baseline by {where}: {facts}"}


_DESCRIBERS: dict[int, Any] = {
    layout.ANOMALY_ALARM: _describe_anomaly,
    layout.DRIFT_ALARM: _describe_drift,
    layout.FLOOR_ALARM: _describe_r2,
    layout.BASELINE_ALARM: _describe_baseline,
}
