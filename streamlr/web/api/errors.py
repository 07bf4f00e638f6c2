"""Convert errors to HTTP responses: a status code, and one line that names the cause."""

from collections.abc import Mapping
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from streamlr import errors

MAX_DETAIL_LENGTH = 400  # characters: a `detail` may quote the request

_STATUS_CODES: dict[type, int] = {
    errors.NotLearnedError: 202,
    errors.UnknownModelError: 404,
    errors.ConflictError: 409,
    errors.NoFitError: 409,
    errors.InputError: 422,
    errors.BacklogError: 429,
    errors.ServerError: 503,
}


class Error(BaseModel):
    detail: str


_RETRY_AFTER = {"Retry-After": {"description": "seconds", "schema": {"type": "integer"}}}
_CHALLENGE = {"WWW-Authenticate": {"description": "Bearer", "schema": {"type": "string"}}}
_HEADERS = {401: _CHALLENGE, 429: _RETRY_AFTER, 503: _RETRY_AFTER}

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Error, "description": description, "headers": _HEADERS.get(status)}
    for status, description in {
        401: "The token is missing or wrong",
        403: "The Host or Origin belongs to another site",
        404: "There is no such model",
        408: "The body timed out",
        409: "The fit cannot answer this query, or the request conflicts with the model's data",
        413: "The body is too large",
        422: "A value is invalid; nothing was stored",
        429: "The model's backlog is full",
        500: "The model's stored data is damaged",
        503: "Redis is unreachable, or rejects the command",
    }.items()
}


def build_error_response(
    status: int, detail: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    """Return a response with `status` and `detail`, whose middle is cut if it is too long."""
    if len(detail) > MAX_DETAIL_LENGTH:
        detail = f"{detail[: MAX_DETAIL_LENGTH // 2]}…{detail[-MAX_DETAIL_LENGTH // 2 :]}"
    return JSONResponse({"detail": detail}, status, headers)


async def handle_error(request: Request, error: Exception) -> JSONResponse:
    """Return the response to `request`, which raised `error`."""
    match error:
        case errors.StreamlrError():
            codes = (code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
            status, detail = next(codes, 500), str(error)
        case RequestValidationError():
            status, detail = 422, "{loc[1]}: {msg}".format_map(error.errors()[0])
        case HTTPException(status_code=404):
            status, detail = 404, "there is no such path: /openapi.json lists them all"
        case ClientDisconnect():  # nobody reads this, but unhandled it would log a traceback
            status, detail = 400, "body: the connection closed before its end"
        case _:  # a bug, whose message may hold what the caller must not see
            status, detail = 500, f"the server failed with a {type(error).__name__}: see its log"
    return build_error_response(
        status, detail, {"Retry-After": "1"} if status in (429, 503) else None
    )
