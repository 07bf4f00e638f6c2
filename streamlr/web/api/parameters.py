"""Parameters that several routes share, and the rejection of unknown ones."""

import re
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator

from streamlr.core.formatting.parse import parse_range_bound
from streamlr.errors import InputError
from streamlr.web.api.errors import ERROR_RESPONSES
from streamlr.web.backend.uploads import SMALL_BODY_SIZE

# These only document: the Guard checks the token, and the client checks the name.
_TOKEN = HTTPBearer(auto_error=False, description="beyond loopback, or if STREAMLR_TOKEN is set")
_NAME = Path(description="MODEL or MODEL.KEY, percent-encoded", examples=["study"])
_BOUND = Query(description="an observation's number, a date, or an age such as 6h")

ACCEPTS_FEATURES = {"x-features": "any other parameter is the value of the feature of that name"}


def create_api_router() -> APIRouter:
    """Return a router whose routes document the token and reject unknown parameters."""
    dependencies = [Depends(_TOKEN), Depends(_reject_unknown_input)]
    return APIRouter(responses=ERROR_RESPONSES, dependencies=dependencies)


def _get_operation(request: Request) -> Any:
    """Return the OpenAPI operation of the route that `request` matched."""
    return request.app.openapi()["paths"][request.scope["route"].path][request.method.lower()]


def _get_query_schemas(request: Request) -> dict[str, Any]:
    parameters = _get_operation(request).get("parameters", ())
    return {item["name"]: item["schema"] for item in parameters if item["in"] == "query"}


async def _reject_unknown_input(request: Request) -> None:
    """Reject a body or a parameter that FastAPI would silently ignore."""
    operation = _get_operation(request)
    has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
    if has_body and "requestBody" not in operation:
        async with request.state.backend.uploads.receive(request, SMALL_BODY_SIZE) as body:
            if body.strip() not in (b"", b"{}"):
                raise InputError("body: this request takes none; give its parameters in the URL")
    if not request.query_params:
        return
    if "x-features" not in operation:
        get_feature_values(request, features=())
    for name, schema in _get_query_schemas(request).items():
        if len(request.query_params.getlist(name)) > 1 and schema.get("type") != "array":
            raise InputError(f"{name}: it is given twice")


def get_feature_values(request: Request, features: tuple[str, ...]) -> dict[str, list[str]]:
    """Return the undeclared query parameters of `request`, each of which must be in `features`.

    `x.level` is the feature `level`, not the parameter.
    """
    declared, values = _get_query_schemas(request), {}
    for parameter in request.query_params:
        if parameter in declared or parameter == "token":
            continue
        name = parameter if parameter in features else parameter.removeprefix("x.")
        if name not in features:
            expected = ", ".join(declared | dict.fromkeys(features)) or "none"
            raise InputError(f"{parameter}: no such parameter; this takes {expected}")
        if name in values:
            raise InputError(f"{name}: it is given twice")
        values[name] = request.query_params.getlist(parameter)
    return values


def restore_plus_sign(text: str) -> str:
    """Restore the + of a UTC offset in `text`, which URL decoding turns into a space.

    >>> restore_plus_sign("2027-01-31T18:00 01:00"), restore_plus_sign("2027-01-31 18:00")
    ('2027-01-31T18:00+01:00', '2027-01-31 18:00')
    """
    return re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text)


async def _parse_range(
    since: Annotated[str | None, _BOUND] = None, until: Annotated[str | None, _BOUND] = None
) -> dict[str, Any]:
    bounds = {"since": since, "until": until}.items()
    return {
        name: parse_range_bound(restore_plus_sign(text))
        for name, text in bounds
        if text is not None
    }


ModelName = Annotated[str, _NAME, AfterValidator(lambda name: unquote(name))]
RangeBounds = Annotated[dict[str, Any], Depends(_parse_range)]
