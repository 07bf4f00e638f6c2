"""Expose the service's health and every model's statistics in Prometheus's text format.

prometheus_client is not used: it escapes the labels of each sample, which doubles a scrape's time.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple, get_args

from streamlr.client import AsyncClient, Health, KeyInfo, ModelInfo
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import State
from streamlr.core.stats.threshold import get_present_value, get_time_to_threshold
from streamlr.errors import DamagedError, UnknownModelError
from streamlr.store.models.health import ServerProblem

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

type Values = dict[str, float | dict[str, float | None] | None]
"""By metric, one value or one for each feature. None has no sample: a placeholder would alert."""

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_ERROR_FIELDS = "mae", "rmse", "bias", "r2", "coverage"
_BASELINE_FIELDS = "bias", "rmse", "r2", "total_difference", "relative_difference"
_DESCRIPTIONS = {
    "workers": "Workers alive",
    "models": "Models",
    "redis_problem": "1 while Redis rejects pushes, or may evict stored data",
    "unread_streams": "Streams that are never read, because their name is invalid for a model",
    "webhook_refused_total": "Events that a webhook rejected, which were skipped",
    "current_slope": "Slope of the current fit",
    "current_intercept": "Intercept of the current fit",
    "current_r2": "R² of the current fit",
    "current_observations": "Observations in the current fit",
    "current_value": "If x is a time, the forecast's y now",
    "time_to_threshold_seconds": "If x is a time, seconds until the forecast reaches the threshold",
    "r2": "R² of all observations",
    "slope": "Slope of all observations",
    "intercept": "Intercept of all observations",
    "recent_r2": "R² of the window",
    "recent_slope": "Slope of the window",
    "recent_intercept": "Intercept of the window",
    "live_r2": "R² of the window's predictions",
    "error_mae": "Mean absolute error of the recent predictions",
    "error_rmse": "Root mean square error of the recent predictions",
    "error_bias": "Mean of y minus the recent predictions",
    "error_r2": "R² of the recent predictions",
    "error_coverage": "Fraction of the recent observations within their 95% prediction intervals",
    "baseline_bias": "Mean of y minus the baseline",
    "baseline_rmse": "Root mean square of y minus the baseline",
    "baseline_r2": "R² of the baseline, for the observations after it",
    "baseline_total_difference": "Sum of y minus the baseline",
    "baseline_relative_difference": "That sum over the baseline's own sum",
    "drifted": "1 for a while after a major change, or while y departs from the baseline",
    "r2_low": "1 while the window's R² is below its floor",
    "trouble": "1 while a problem prevents the model from learning",
    "problem": "1 for the kind of problem that the model has",
    "backlog": "Observations waiting to be learned",
    "age_seconds": "Seconds since the time of the newest observation",
    "keys": "Keys in the model",
    "keys_drifted": "Keys with a recent major change",
    "keys_omitted": "Keys that have no series, because of the limit",
    "observations_total": "Observations learned",
    "events_total": "Events raised, including minor ones",
    "major_events_total": "Major events raised",
    "anomalies_total": "Anomaly events raised, including minor ones",
    "major_anomalies_total": "Major anomaly events raised",
    "late_total": "Observations that arrived after newer ones",
    "set_aside_total": "Observations that were excluded from the current fit as outliers",
    "rejected_total": "Observations rejected",
    "lost_total": "Observations deleted before they were read",
}


class SelectedKeys(NamedTuple):
    """The keys of one model that have series, and how many of all its keys have drifted."""

    keys: list[KeyInfo]
    drifted_count: int


class OutlierTotals:
    """Keeps `set_aside_total` from decreasing, which Prometheus would read as a counter reset.

    `State.set_aside` decreases when outliers are forgotten, or prove to be the start of a change.
    """

    def __init__(self) -> None:
        self._counts: dict[str, tuple[int, int]] = {}  # by model: the last count, and the total

    def update(self, infos: Sequence[ModelInfo]) -> dict[str, int]:
        """Add the increase in each of `infos` since the last call, and return the totals."""
        previous, self._counts = self._counts, {}
        for info in infos:
            count, (last_count, total) = info.state.set_aside, previous.get(info.name, (0, 0))
            self._counts[info.name] = count, total + max(count - last_count, 0)
        return {name: total for name, (_, total) in self._counts.items()}


async def select_keys(
    client: AsyncClient, infos: Sequence[ModelInfo], limit: int
) -> dict[str, SelectedKeys]:
    """Select `limit` keys, evenly from the models in `infos`: drifted ones first, then by name."""
    keyed_models = sorted((info for info in infos if info.key_count), key=attrgetter("key_count"))
    selected = {}
    for index, info in enumerate(keyed_models):
        quota = limit // (len(keyed_models) - index)
        try:
            drifted = await client.keys(info.name, status="drifted", limit=quota)
            by_name = await client.keys(info.name, limit=quota)
        except DamagedError, UnknownModelError:  # one model must not fail the whole scrape
            continue
        keys = list({key.key: key for key in [*drifted, *by_name]}.values())[:quota]
        selected[info.name] = SelectedKeys(keys, drifted.total)
        limit -= len(keys)
    return selected


def format_metrics(
    health: Health, selected_keys: Mapping[str, SelectedKeys], outlier_totals: Mapping[str, int]
) -> str:
    """Return the body of a scrape, for the models in `health` and their `selected_keys`."""
    families = {name: [_format_header(name)] for name in _DESCRIPTIONS}
    for labels, values in _iter_series(health, selected_keys, outlier_totals):
        label_set = f"{{{labels}}}" if labels else ""
        for name, value in values.items():
            if isinstance(value, dict):
                families[name] += (
                    f"streamlr_{name}{{{_format_labels(feature=feature)},{labels}}} {slope}\n"
                    for feature, slope in value.items()
                    if slope is not None
                )
            elif value is not None:
                families[name].append(f"streamlr_{name}{label_set} {float(value)}\n")
    return "".join(map("".join, families.values()))


def _format_header(name: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP streamlr_{name} {_DESCRIPTIONS[name]}\n# TYPE streamlr_{name} {kind}\n"


def _format_labels(**labels: str) -> str:
    return ",".join(f'{name}="{value.translate(_LABEL_ESCAPES)}"' for name, value in labels.items())


def _iter_series(
    health: Health, selected_keys: Mapping[str, SelectedKeys], outlier_totals: Mapping[str, int]
) -> Iterator[tuple[str, Values]]:
    """Yield each set of labels with its values."""
    problem_kinds = [problem.kind for problem in health.problems]
    yield "", {"workers": len(health.workers), "models": health.models}
    yield "", {"unread_streams": problem_kinds.count("bad_name")}
    yield "", {"webhook_refused_total": health.refused_events}
    for kind in get_args(ServerProblem):
        yield _format_labels(kind=kind), {"redis_problem": kind in problem_kinds}
    for info in health.infos:
        labels = _format_labels(model=info.name)
        yield labels, _get_ingestion_values(info) | {"set_aside_total": outlier_totals[info.name]}
        if info.problem:
            yield _format_labels(kind=info.problem, model=info.name), {"problem": 1}
        if info.name not in selected_keys:
            yield labels, _get_state_values(info.state)
            continue
        keys, drifted_count = selected_keys[info.name]
        omitted = max(info.key_count - len(keys), 0)
        yield (
            labels,
            {"keys": info.key_count, "keys_drifted": drifted_count, "keys_omitted": omitted},
        )
        for key in keys:
            yield _format_labels(key=key.key, model=info.name), _get_key_values(key)


def _get_ingestion_values(info: ModelInfo) -> Values:
    state = info.state
    return {
        "trouble": bool(info.trouble),
        "backlog": info.backlog,
        "age_seconds": info.age,
        "observations_total": state.n + state.forgotten,  # a counter never decreases
        "events_total": state.drift.events,
        "major_events_total": state.drift.major_events,
        "anomalies_total": info.anomalies,
        "major_anomalies_total": info.major_anomalies,
        "late_total": state.late,
        "rejected_total": state.rejected,
        "lost_total": state.lost,
    }


def _get_state_values(state: State) -> Values:
    return {
        **_get_fit_values("", state),
        **_get_fit_values("recent_", state.recent),
        **_get_fit_values("current_", state.current),
        **{f"error_{name}": getattr(state.errors, name) for name in _ERROR_FIELDS},
        **{f"baseline_{name}": getattr(state.baseline, name, None) for name in _BASELINE_FIELDS},
        "current_observations": state.current.n,
        "current_value": get_present_value(state),
        "time_to_threshold_seconds": get_time_to_threshold(state),
        "live_r2": state.drift.live_r2,
        "drifted": state.drift.status == "drifted",
        "r2_low": state.drift.r2_low,
    }


def _get_key_values(key: KeyInfo) -> Values:
    return _get_fit_values("current_", key) | {
        "current_observations": key.current_n,
        "current_value": key.value,
        "time_to_threshold_seconds": key.time_to_threshold,
        "drifted": key.status == "drifted",
        "age_seconds": key.age,
    }


def _get_fit_values(prefix: str, fit: Fit | KeyInfo) -> Values:
    slope = fit.slopes or fit.slope
    return {f"{prefix}slope": slope, f"{prefix}intercept": fit.intercept, f"{prefix}r2": fit.r2}
