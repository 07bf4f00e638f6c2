"""Build the page of the open model. `options` come from its URL: see static/url-state.js."""

import secrets
import time
from collections.abc import Mapping
from typing import get_args

from streamlr.client import AsyncClient, ModelInfo
from streamlr.core.formatting import status
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_count
from streamlr.core.formatting.parse import parse_range_bound
from streamlr.core.formatting.times import format_duration
from streamlr.core.records.events import Event
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import Points
from streamlr.core.records.settings import FitName
from streamlr.errors import DamagedError, InputError, NoFitError
from streamlr.plotting import queries
from streamlr.plotting.data import PlotData
from streamlr.plotting.view import build_view
from streamlr.plotting.widgets import MAX_EVENTS, Json, build_event_list, build_notices
from streamlr.web.backend import Backend
from streamlr.web.dashboard import keys_page

MAX_REJECTS = 20
REFRESH_INTERVAL = 10  # seconds after which relative times such as "in 3 hours" are recomputed
STALE_AFTER = 60  # seconds in which nothing was learned,
STALE_AFTER_INTERVALS = 3  # or this many mean intervals between observations, if that is longer

_FIT_NAMES: dict[str, FitName] = {name: name for name in get_args(FitName)}


async def fetch_page(backend: Backend, options: Mapping[str, str]) -> Json:
    """Return the page. Its heading is always fresh, and its content is cached for each State."""
    info = await backend.client.info(options.get("model", ""))
    state = info.state
    key, version = ("content", *options.items()), (state, time.time() // REFRESH_INTERVAL)
    content = await backend.cache.get_versioned(
        key, version, lambda: _fetch_content(backend, info, options)
    )
    summary = [format_count(info.key_count, "key")] if info.has_keys else []
    summary += status.describe_counts(state)
    summary += (text for text, _ in status.describe_activity(info.age, info.backlog))
    return content | {
        "name": info.name,
        "parent": None if info.key is None else info.model,
        "summary": " · ".join(summary),
        "notices": build_notices(_list_warnings(info, content["mean_interval"])),
        "since": state.since,
        "observation_count": state.n + state.forgotten,
    }


def _list_warnings(info: ModelInfo, mean_interval: float) -> list[status.StatusMessage]:
    warnings = [status.describe_trouble(info.trouble)] if info.trouble else []
    # Use the time of learning, since observations may carry times of their own from long ago.
    idle_time = time.time() - info.learned_at if info.learned_at else 0
    if idle_time > max(STALE_AFTER, STALE_AFTER_INTERVALS * mean_interval):
        text = f"stale: nothing new has been learned for {format_duration(idle_time)}"
        warnings.append((text, "quiet"))
    return warnings


async def _fetch_content(backend: Backend, info: ModelInfo, options: Mapping[str, str]) -> Json:
    if info.has_keys:
        pooled = FitFormatter(info.state, await backend.fetch_pooled_fit(info), "pooled")
        content = await keys_page.fetch_content(backend.client, info, pooled, options)
        content["view"]["events"] = build_event_list(pooled, await _fetch_events(backend, info))
        mean_interval = _get_mean_interval(pooled.fit) * info.key_count
    else:
        content = await _fetch_fit_content(backend, info, options)
        mean_interval = _get_mean_interval(info.state.current)
    if info.state.rejected:
        content["view"]["rejects"] = await _fetch_rejects(backend.client, info)
    return content | {"mean_interval": mean_interval, "version": secrets.token_hex(8)}


def _get_mean_interval(fit: Fit) -> float:
    """Return the mean number of seconds between the observations that `fit` covers."""
    return 0 if fit.since is None or fit.until is None else (fit.until - fit.since) / max(fit.n, 1)


async def _fetch_fit_content(backend: Backend, info: ModelInfo, options: Mapping[str, str]) -> Json:
    client, name, state, remarks = backend.client, info.name, info.state, []
    formatter = FitFormatter.from_state(state, _FIT_NAMES.get(options.get("fit", "")))
    try:
        bounds = {
            key: parse_range_bound(options[key]) for key in options.keys() & {"since", "until"}
        }
        if bounds:
            formatter = FitFormatter(state, await client.between(name, **bounds), "range")
    except (InputError, NoFitError, DamagedError) as error:
        remarks.append(f"that range has no fit: {error}")
    try:
        points, history = await client.points(name), await client.history(name)
        data = PlotData(state, points, history, await _fetch_events(backend, info))
    except DamagedError as error:  # the last State is still worth showing
        data = PlotData(state, Points(x=[], y=[]), [])
        remarks.append(f"no figures or events: {error}")

    prediction = queries.run_query(queries.predict_y, formatter, options)
    inverse = queries.run_query(queries.solve_for_x, formatter, options)
    markers = [result.marker for result in (prediction, inverse) if result.marker]
    return {
        "fit": "current" if formatter.name == "forecast" and not state.forecast else formatter.name,
        "has_forecast": state.forecast is not None,
        "view": build_view(formatter, data._replace(remarks=remarks), markers),
        "form": queries.build_form(formatter),
        "prediction": prediction._asdict(),
        "inverse": inverse._asdict(),
    }


async def _fetch_events(backend: Backend, info: ModelInfo) -> list[Event]:
    """Fetch the newest events, cached apart: a full log is slow to read, and seldom changes."""

    async def fetch_newest() -> list[Event]:
        return (await backend.client.events(info.name))[-MAX_EVENTS:]

    version = info.state.since, info.state.drift.events, time.time() // REFRESH_INTERVAL
    return await backend.cache.get_versioned(("events", info.name), version, fetch_newest)


async def _fetch_rejects(client: AsyncClient, info: ModelInfo) -> Json:
    formatter = FitFormatter.from_state(info.state)
    rejects = (await client.rejected(info.name))[-MAX_REJECTS:]
    rows = [
        [reject.x, reject.y, formatter.insert_column_names(reject.reason)]
        for reject in reversed(rejects)
    ]
    header = [formatter.x_name, formatter.y_name, "reason"]
    return {"title": f"Rejected: {info.state.rejected:,}", "rows": [header, *rows]}
