"""Build the list of models, and the service's health above it."""

import heapq
import json
import shlex
from contextlib import suppress
from urllib.parse import unquote

from streamlr.client import AsyncClient, Health, KeyInfo, ModelInfo, Page
from streamlr.core.formatting import status
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count, format_r2, typeset_minus_signs
from streamlr.core.formatting.search import normalize_for_search
from streamlr.core.formatting.times import format_age
from streamlr.errors import DamagedError, UnknownModelError
from streamlr.plotting.widgets import Json, build_badge, to_sentence
from streamlr.transport.urls import DEFAULT_URL, redact_url
from streamlr.web.backend import Backend

MAX_ROWS = 100  # a search finds the others
MAX_SEARCHED_MODELS = 20  # whose keys are searched; each model's page also has a search
MAX_BANNERS = 3
HEALTH_MAX_AGE = 1  # seconds for which all searches share one read of every model

_NO_WORKER = "No worker is running, so nothing is being learned. Start one: streamlr worker"
_SORT_ORDER = {"bad": 0, "warn": 1, "good": 2, "quiet": 2}


async def fetch_list(backend: Backend, search: str) -> Json:
    """Return the models and keys whose names contain `search`, with problems first."""
    health = await backend.cache.get_recent("list health", HEALTH_MAX_AGE, backend.client.health)
    term = normalize_for_search(search)
    # A model that stands for one key of a file has that key in its name, percent-encoded.
    matches = [
        info
        for info in health.infos
        if term in normalize_for_search(f"{info.name}\n{unquote(info.name)}")
    ]
    models = heapq.nsmallest(MAX_ROWS, matches, key=lambda info: _SORT_ORDER[_get_status(info)[1]])
    keys = await _search_keys(backend.client, health, search, limit=MAX_ROWS - len(models))
    url = "" if backend.url == DEFAULT_URL else redact_url(backend.url)
    redis_option = url and f" --redis {shlex.quote(url)}"
    return {
        "status": build_badge(_get_service_status(health)),
        "notices": _build_banners(health, redis_option),
        "model_count": health.models,
        "match_count": len(matches) + keys.total,
        "rows": [*map(_build_model_row, models), *map(_build_key_row, keys)],
        "redis": {"option": redis_option, "argument": url and json.dumps(url)},
    }


async def _search_keys(
    client: AsyncClient, health: Health, search: str, limit: int
) -> Page[KeyInfo]:
    matches: Page[KeyInfo] = Page()
    keyed_models = [info.name for info in health.infos if info.key_count] if search else []
    for model in keyed_models[:MAX_SEARCHED_MODELS]:
        with suppress(DamagedError, UnknownModelError):
            term = search.removeprefix(f"{model}.")
            keys = await client.keys(model, search=term, limit=limit - len(matches))
            matches = Page(matches + keys, matches.total + keys.total)
    return matches


def _get_service_status(health: Health) -> status.StatusMessage:
    if any(problem.of_server for problem in health.problems):
        return "Redis needs attention", "bad"
    if not health.workers:
        return "no worker", "warn"
    return f"live · {format_count(len(health.workers), 'worker')}", "good"


def _build_banners(health: Health, redis_option: str) -> list[Json]:
    no_worker = _NO_WORKER + redis_option
    service_problems = [problem for problem in health.problems if problem.model is None]
    return [
        {
            "text": no_worker if problem.kind == "no_worker" else to_sentence(problem.message),
            "severity": "bad" if problem.of_server else "warn",
        }
        for problem in service_problems[:MAX_BANNERS]
    ]


def _get_status(info: ModelInfo) -> status.StatusMessage:
    label, severity = status.describe_status(info.state, info.trouble)
    if severity == "good" and info.state.drift.major_events > info.major_anomalies:
        return "drifted before", "warn"
    return label, severity


def _build_model_row(info: ModelInfo) -> Json:
    formatter = FitFormatter.from_state(info.state)
    if info.has_keys:
        fit = format_count(info.key_count, "key")
    elif not formatter.has_line:
        fit = "no line yet"
    elif features := info.state.settings.features:
        fit = f"{len(features)} features · R² {formatter.format_r2()}"
    else:
        fit = f"slope {formatter.format_slope(3)} · R² {formatter.format_r2()}"
    summary = [text for text, _ in status.describe_activity(info.age, info.backlog)]
    summary += status.describe_excluded(info.state)
    return _build_row(info.name, _get_status(info), fit, summary)


def _build_key_row(key: KeyInfo) -> Json:
    summary = [format_count(key.n, "observation")]
    summary += [] if key.age is None else [format_age(key.age)]
    return _build_row(key.name, status.STATUSES[key.status], f"R² {format_r2(key.r2)}", summary)


def _build_row(name: str, message: status.StatusMessage, fit: str, summary: list[str]) -> Json:
    lines = typeset_minus_signs(fit), " · ".join(summary)
    return {"name": name, "status": build_badge(message), "lines": lines}
