"""Routes that report the service's health, for people, probes and Prometheus."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from streamlr.client import Health, WorkerInfo
from streamlr.errors import ServerError
from streamlr.web.alerts import metrics
from streamlr.web.api.errors import ERROR_RESPONSES
from streamlr.web.api.parameters import create_api_router
from streamlr.web.backend import BackendDep

KeyLimit = Annotated[int, Query(ge=0, le=20_000, description="how many keys have series, in all")]

router = create_api_router()
public_router = APIRouter(responses={status: ERROR_RESPONSES[status] for status in (403, 503)})


class Alive(BaseModel):
    workers: int


@router.get("/workers", name="workers")
async def list_workers(backend: BackendDep) -> list[WorkerInfo]:
    """List the workers that are alive."""
    return await backend.client.workers()


@router.get("/status", name="status")
async def get_status(backend: BackendDep) -> Health:
    """List whatever prevents learning, in Redis, the workers or a model."""
    return await backend.cache.get_recent("health", 0, backend.client.health)


@router.get(
    "/metrics",
    name="scrape",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)
async def get_metrics(backend: BackendDep, keys: KeyLimit = 2000) -> Response:
    """Return every model's statistics, for Prometheus."""
    health = await get_status(backend)
    outlier_totals = backend.outlier_totals.update(health.infos)
    selected_keys = await metrics.select_keys(backend.client, health.infos, keys)
    text = await asyncio.to_thread(metrics.format_metrics, health, selected_keys, outlier_totals)
    return Response(text, media_type=metrics.CONTENT_TYPE)


@public_router.get("/healthz", name="health")
async def check_health(backend: BackendDep) -> Alive:
    """Respond with 200 while Redis accepts pushes, with or without workers."""
    health = await backend.client.health(models=False)
    for problem in health.problems:
        if problem.of_server:
            raise ServerError(problem.message)
    return Alive(workers=len(health.workers))
