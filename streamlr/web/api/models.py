"""Routes that create, change, export and delete models."""

import os
from collections.abc import Iterator, Sequence
from typing import IO, Annotated, Any

from fastapi import Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from streamlr.core.formatting.parse import parse_slopes
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import State
from streamlr.core.records.scores import Baseline
from streamlr.errors import DamagedError, InputError, StreamlrError
from streamlr.web.api import bodies
from streamlr.web.api.errors import Error
from streamlr.web.api.parameters import ModelName, RangeBounds, create_api_router
from streamlr.web.backend import BackendDep
from streamlr.web.backend.uploads import SMALL_BODY_SIZE

_BINARY_TYPE = "application/octet-stream"
_BINARY_CONTENT: dict[str, Any] = {"content": {_BINARY_TYPE: {}}}
_SLOPE = Query(description="a number; for several features, repeat it as NAME=NUMBER")
_IDEMPOTENCY_KEY = Header(description="a retry counts once", min_length=1, max_length=256)

router = create_api_router()
router.responses = {202: {"model": Error, "description": "Queued for a worker"}} | router.responses


class Queued(BaseModel):
    """The observations are in Redis, and a worker will learn them."""

    accepted: int
    detail: str | None = Field(None, description="why `wait` failed")


async def _receive_settings(backend: BackendDep, request: Request) -> dict[str, Any]:
    async with backend.uploads.receive(request, SMALL_BODY_SIZE) as body:
        return bodies.decode_settings(body)


SettingsChanges = Annotated[dict[str, Any], Depends(_receive_settings)]


@router.put("/models/{name}", name="create", openapi_extra=bodies.SETTINGS_SCHEMA)
async def create_model(backend: BackendDep, name: ModelName, changes: SettingsChanges) -> State:
    """Create a model, or change the settings given."""
    await backend.waiting_client.create(name, **changes)
    state = await backend.client.state(name)  # a worker may not have committed the change yet
    return state.model_copy(update={"settings": state.settings.changed(**changes)})


@router.post("/models/{name}/reset", name="reset", openapi_extra=bodies.SETTINGS_SCHEMA)
async def reset_model(backend: BackendDep, name: ModelName, changes: SettingsChanges) -> State:
    """Discard a model's observations and backlog. Its settings are kept, unless given."""
    await backend.waiting_client.reset(name, **changes)
    return await backend.client.state(name)


@router.delete("/models/{name}", name="delete", status_code=204, response_class=Response)
async def delete_model(backend: BackendDep, name: ModelName) -> None:
    """Delete a model, or one key."""
    await backend.waiting_client.delete(name)


@router.delete("/models")
async def delete_models(backend: BackendDep, prefix: str) -> list[str]:
    """Delete the models whose names begin with `prefix`, and return their names."""
    return await backend.client.delete_models(prefix)


@router.delete("/models/{name}/keys", status_code=204, response_class=Response)
async def delete_keys(backend: BackendDep, name: ModelName) -> None:
    """Delete all keys. The model and its settings are kept."""
    await backend.waiting_client.delete_keys(name)


@router.post(
    "/models/{name}/observations",
    name="push",
    openapi_extra=bodies.OBSERVATIONS_SCHEMA,
    responses={
        200: {"model": State, "description": "Learned"},
        202: {"model": Queued, "description": "Stored, and not yet learned"},
    },
)
async def push_observations(
    backend: BackendDep,
    name: ModelName,
    request: Request,
    wait: bool = False,
    idempotency_key: Annotated[str | None, _IDEMPOTENCY_KEY] = None,
) -> Response:
    """Queue observations. With `wait`, return the State once they are learned."""
    async with backend.uploads.receive(request) as body:
        batch = await backend.uploads.decode(bodies.decode_observations, body)
        await backend.client.push(name, batch, idempotency_key=idempotency_key)
    queued = Queued(accepted=len(batch.y))
    del body, batch  # a caller that waits must hold no memory
    try:
        result = await backend.waiting_client.wait(name) if wait else queued
    except StreamlrError as error:
        # They are stored: an error status would invite a retry that counts them twice.
        result = Queued(accepted=queued.accepted, detail=str(error))
    status = 202 if isinstance(result, Queued) else 200
    return Response(result.model_dump_json(), status, media_type="application/json")


@router.post("/models/{name}/forget", name="forget")
async def forget_range(
    backend: BackendDep, name: ModelName, bounds: RangeBounds, dry_run: bool = False
) -> Fit:
    """Remove a range of observations from every fit, and return the Fit of those removed.

    For a model with keys, a range of time is removed from every key.
    """
    if not bounds:
        raise InputError("give since or until in the URL; to forget all, use reset")
    return await backend.waiting_client.forget(name, **bounds, dry_run=dry_run)


@router.put("/models/{name}/baseline", name="set_baseline")
async def set_baseline(
    backend: BackendDep,
    name: ModelName,
    bounds: RangeBounds,
    slope: Annotated[Sequence[str], _SLOPE] = (),
    intercept: float | None = None,
) -> Baseline:
    """Freeze the fit of a range, or the line with `slope` and `intercept`, as the baseline."""
    arguments = bounds | parse_slopes(slope)
    return await backend.waiting_client.set_baseline(name, intercept=intercept, **arguments)


@router.delete(
    "/models/{name}/baseline", name="clear_baseline", status_code=204, response_class=Response
)
async def clear_baseline(backend: BackendDep, name: ModelName) -> None:
    """Remove the baseline, if there is one."""
    await backend.waiting_client.clear_baseline(name)


@router.get(
    "/models/{name}/export",
    name="export",
    response_class=Response,
    responses={200: _BINARY_CONTENT},
)
async def export_model(backend: BackendDep, name: ModelName) -> Response:
    """Return the model and its keys, as the bytes for `import` and `Regression.from_bytes`."""
    if not (await backend.client.info(name)).has_keys:
        return Response(await backend.waiting_client.export(name), media_type=_BINARY_TYPE)
    file = await backend.jobs.run("export", name)
    headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
    return StreamingResponse(_read_chunks(file), headers=headers, media_type=_BINARY_TYPE)


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(1 << 20):
            yield chunk


@router.post(
    "/models/{name}/import", name="restore", openapi_extra={"requestBody": _BINARY_CONTENT}
)
async def restore_model(
    backend: BackendDep,
    name: ModelName,
    request: Request,
    overwrite: bool = False,
    partitions: int | None = None,
) -> State:
    """Create a model from an export. One that holds data is replaced only with `overwrite`."""
    async with backend.uploads.receive_file(request) as file:
        try:
            await backend.waiting_client.restore(
                name, file, overwrite=overwrite, partitions=partitions
            )
        except DamagedError as error:
            raise InputError(f"body: {error}") from None
    return await backend.client.state(name)
