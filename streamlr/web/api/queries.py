"""Routes that read models and keys."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field

from streamlr.client import KeyInfo, ModelInfo, Page, Reject, Spread
from streamlr.core.formatting.parse import parse_number, parse_value
from streamlr.core.records.answers import Inverse, Prediction
from streamlr.core.records.events import Event, Status
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import Points, Sample, State
from streamlr.core.records.scores import Baseline
from streamlr.core.records.settings import FitName
from streamlr.core.stats import inference
from streamlr.errors import InputError
from streamlr.web.api import parameters
from streamlr.web.api.parameters import ACCEPTS_FEATURES, ModelName, RangeBounds
from streamlr.web.backend import BackendDep

DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 1000, 10_000  # keys

Level = Annotated[float, Query(gt=0, lt=1, description="of the intervals")]
Repeatable = Annotated[Sequence[str], Query(description="repeat it for many")]
Times = Annotated[Sequence[str], Query(description="when y is asked for, if x is not a time")]
KeyLimit = Annotated[int, Field(ge=0, le=MAX_PAGE_SIZE)]

_TOTAL_COUNT = {"description": "the number of items on all pages", "schema": {"type": "integer"}}
_PAGE: dict[int | str, dict[str, Any]] = {200: {"headers": {"X-Total-Count": _TOTAL_COUNT}}}

router = parameters.create_api_router()


class ModelSelection(BaseModel):
    prefix: str = ""
    search: str = Field("", description="a part of the name, ignoring case and accents")
    status: Status | None = None
    where: list[str] = Field([], description="such as slope>0.5 or age>1h")
    sort: str = Field("name", description="such as name, r2, age or -slope")
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=0)


class KeySelection(ModelSelection):
    limit: KeyLimit = DEFAULT_PAGE_SIZE


def _add_total_count[T](response: Response, page: Page[T]) -> list[T]:
    response.headers["X-Total-Count"] = str(page.total)
    return page


@router.get("/models", name="models", responses=_PAGE)
async def list_models(
    backend: BackendDep, response: Response, selection: Annotated[ModelSelection, Query()]
) -> list[ModelInfo]:
    """List the models that match, each with its State, backlog and age."""
    return _add_total_count(response, await backend.client.models(**dict(selection)))


@router.get("/models/{name}/keys", name="keys", responses=_PAGE)
async def list_keys(
    backend: BackendDep,
    name: ModelName,
    response: Response,
    selection: Annotated[KeySelection, Query()],
) -> list[KeyInfo]:
    """List a page of the keys that match, each with its current fit."""
    return _add_total_count(response, await backend.client.keys(name, **dict(selection)))


@router.get("/models/{name}/outliers", name="outliers", responses=_PAGE)
async def list_outliers(
    backend: BackendDep,
    name: ModelName,
    response: Response,
    feature: str | None = None,
    limit: KeyLimit = DEFAULT_PAGE_SIZE,
) -> list[KeyInfo]:
    """List the keys whose slope is an outlier, most extreme first."""
    page = await backend.client.outliers(name, feature=feature, limit=limit)
    return _add_total_count(response, page)


@router.get("/models/{name}/spread", name="spread")
async def get_spread(backend: BackendDep, name: ModelName, feature: str | None = None) -> Spread:
    """Return the quartiles and a histogram of the keys' slopes."""
    return await backend.client.spread(name, feature)


@router.get("/models/{name}/pooled", name="pooled")
async def get_pooled_fit(backend: BackendDep, name: ModelName) -> Fit:
    """Return the fit within keys: one slope, with an intercept for each key."""
    return await backend.fetch_pooled_fit(await backend.client.info(name))


@router.get("/models/{name}", name="state")
async def get_state(backend: BackendDep, name: ModelName) -> State:
    """Return the State of a model or key: its fits, its drift status and its counts."""
    return await backend.client.state(name)


async def _select_fit(
    backend: BackendDep, name: ModelName, bounds: RangeBounds, fit: FitName | None = None
) -> tuple[State, Any]:
    """Return the model's State, with the name `fit` or the Fit of the range `bounds`."""
    if bounds and fit:
        raise InputError("fit: give either this or since and until, not both")
    state = await backend.client.state(name)
    return state, await backend.client.between(name, **bounds) if bounds else fit


SelectedFit = Annotated[tuple[State, Any], Depends(_select_fit)]


@router.get("/models/{name}/predict", name="predict", openapi_extra=ACCEPTS_FEATURES)
async def predict_y(
    request: Request, selected: SelectedFit, x: Repeatable = (), level: Level = 0.95, t: Times = ()
) -> Prediction:
    """Predict y at x, a number or a date, with intervals. Give several features by name."""
    state, fit = selected
    features, times = _parse_features(request, state), _parse_values(t) if t else None
    if t and not x and "t" not in features and "t" in _get_x_names(state):
        features["t"], times = times, None  # unless `x.t` gives it, t is the feature of that name
    if bool(x) == bool(features):
        expected = "&".join(f"{name}=…" for name in state.settings.features or ["x"])
        raise InputError(f"x: give {expected}, and no other x")
    return inference.predict(state, features or _parse_values(x), fit, level, times)


@router.get("/models/{name}/invert", name="invert", openapi_extra=ACCEPTS_FEATURES)
async def solve_for_x(
    request: Request, selected: SelectedFit, y: Repeatable, level: Level = 0.95
) -> Inverse:
    """Find the x at which the prediction reaches y. Give all features but one by name."""
    state, fit = selected
    targets = [parse_number(text) for text in y]
    features = _parse_features(request, state) or None
    return inference.invert(state, targets if len(y) > 1 else targets[0], fit, level, features)


def _get_x_names(state: State) -> tuple[str, ...]:
    return state.settings.features or (state.settings.x_name or "x",)


def _parse_features(request: Request, state: State) -> dict[str, Any]:
    values = parameters.get_feature_values(request, _get_x_names(state))
    return {name: _parse_values(texts) for name, texts in values.items()}


def _parse_values(texts: Sequence[str]) -> Any:
    values = [parse_value(parameters.restore_plus_sign(text)) for text in texts]
    return values[0] if len(values) == 1 else values


@router.get("/models/{name}/between", name="between")
async def fit_range(backend: BackendDep, name: ModelName, bounds: RangeBounds) -> Fit:
    """Return the exact fit of a range of observations, with the bounds that it really covers."""
    return await backend.client.between(name, **bounds)


@router.get("/models/{name}/baseline", name="compare_baseline")
async def compare_baseline(backend: BackendDep, name: ModelName, bounds: RangeBounds) -> Baseline:
    """Compare a range of observations with the baseline: by default, all that came after it."""
    if not bounds and (baseline := (await backend.client.state(name)).baseline):
        return baseline
    return await backend.client.compare_baseline(name, **bounds)


@router.get("/models/{name}/events", name="events")
async def list_events(backend: BackendDep, name: ModelName) -> list[Event]:
    """List the last 1,000 events, oldest first."""
    return await backend.client.events(name)


@router.get("/models/{name}/history", name="history")
async def get_history(backend: BackendDep, name: ModelName) -> list[Sample]:
    """Return samples of the recent fit over the model's lifetime, denser toward the present."""
    return await backend.client.history(name)


@router.get("/models/{name}/points", name="points")
async def get_points(backend: BackendDep, name: ModelName) -> Points:
    """Return the newest 1,000 observations."""
    return await backend.client.points(name)


@router.get("/models/{name}/rejected", name="rejected")
async def list_rejected(backend: BackendDep, name: ModelName) -> list[Reject]:
    """List the last 1,000 observations that a worker rejected, each with its reason."""
    return await backend.client.rejected(name)


async def _open_subscription(
    backend: BackendDep, name: ModelName
) -> AsyncIterator[AsyncIterator[bytes]]:
    """Yield the model's events. As a dependency, it unsubscribes however the response ends.

    FastAPI's own event streams log a traceback when a reader stalls and then disconnects.
    """
    await backend.client.state(name)  # an error must be raised before the status is sent
    async with aclosing(backend.subscriptions.stream_states(name)) as frames:
        yield frames


@router.get(
    "/models/{name}/updates",
    name="updates",
    response_class=Response,
    responses={200: {"content": {EventSourceResponse.media_type: {}}}},
)
async def stream_updates(
    frames: Annotated[AsyncIterator[bytes], Depends(_open_subscription)],
) -> Response:
    """Stream the State now and at each commit. A reader that falls behind skips to the newest."""
    return EventSourceResponse(frames, headers={"X-Accel-Buffering": "no"})
