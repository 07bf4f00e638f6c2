"""The dashboard's private routes.

The page polls them and does not listen to /updates: a browser opens at most six connections to one
server, so a seventh tab with an open stream would hang.
"""

from collections.abc import AsyncIterator
from functools import partial

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import FileResponse
from pydantic_core import to_json

from streamlr.errors import UnavailableError
from streamlr.plotting.widgets import Json
from streamlr.transport.urls import redact_url
from streamlr.web import STATIC_DIRECTORY
from streamlr.web.backend import BackendDep
from streamlr.web.dashboard import model_list, model_page

# Seconds for which all tabs share a response: a little less than one tab's polling interval.
LIST_MAX_AGE, PAGE_MAX_AGE = 0.9, 0.4


async def _simplify_outage(backend: BackendDep) -> AsyncIterator[None]:
    """Replace the socket error in an outage's message, which the page shows as a banner."""
    try:
        yield
    except UnavailableError:
        raise UnavailableError(f"Redis at {redact_url(backend.url)} is unavailable") from None


router = APIRouter(include_in_schema=False, dependencies=[Depends(_simplify_outage)])


@router.get("/")
async def get_index() -> FileResponse:
    return FileResponse(STATIC_DIRECTORY / "index.html")


@router.get("/dashboard/models")
async def get_model_list(backend: BackendDep, search: str = "") -> Response:
    fetch_list = partial(model_list.fetch_list, backend, search.strip())
    return _encode_json(await backend.cache.get_recent(("list", search), LIST_MAX_AGE, fetch_list))


@router.get("/dashboard/model")
async def get_model_page(backend: BackendDep, request: Request) -> Response:
    """Return the page for the query parameters, without `view` if the caller has its `version`."""
    options = dict(request.query_params)
    version = options.pop("version", None)
    fetch_page = partial(model_page.fetch_page, backend, options)
    page = await backend.cache.get_recent(("page", *options.items()), PAGE_MAX_AGE, fetch_page)
    return _encode_json(page | {"view": None} if page["version"] == version else page)


def _encode_json(content: Json) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")
