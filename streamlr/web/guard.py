"""Reject cross-origin requests, and those without the token if there is one."""

import re
from hmac import compare_digest
from urllib.parse import unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamlr.web import STATIC_DIRECTORY
from streamlr.web.api.errors import build_error_response

LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?")
PUBLIC_PATH = re.compile(r"/healthz|/static/.*")  # a probe or a <script> cannot send a token
SECURITY_HEADERS = {
    # plotly.js styles its figures inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Guard:
    """Wraps an ASGI app. With an empty `token`, it must be listening on loopback only."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        # Routes see the path as it was sent, so that a key may hold an encoded "/".
        scope["path"] = scope["raw_path"].decode("latin-1")
        handler = self._check_request(Request(scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> Response | None:
        """Return the error response for `request`, or None if it is allowed."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return build_error_response(
                403, "Origin: requests from another site's pages are rejected"
            )
        if not self._token:
            # In DNS rebinding, a site points its name at 127.0.0.1, and so passes the check above.
            if LOOPBACK_HOST.fullmatch(host):
                return None
            return build_error_response(
                403, "Host: use localhost, or set STREAMLR_TOKEN to serve other names"
            )
        path, token = request.scope["path"], _extract_token(request)
        if PUBLIC_PATH.fullmatch(path) or self._is_valid_token(token):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        if path == "/":  # the page holds no data: it asks for the token, or has it stored
            return FileResponse(STATIC_DIRECTORY / "index.html", 401, challenge)
        hint = "send `Authorization: Bearer TOKEN`, or add ?token=TOKEN"
        return build_error_response(
            401, f"the token is {'wrong' if token else 'missing'}: {hint}", challenge
        )

    def _is_valid_token(self, token: str) -> bool:
        """Compare `token` with the server's. In a URL, a + may stand for itself or for a space."""
        candidates = token, token.replace("+", " ")
        return any(compare_digest(text.encode(), self._token.encode()) for text in candidates)


def _extract_token(request: Request) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    if dashboard_token := request.headers.get("x-streamlr-token"):
        return unquote(dashboard_token)
    if scheme.lower() == "bearer":
        return bearer
    query_match = re.search(r"(?:^|&)token=([^&]*)", request.url.query)
    return unquote(query_match[1]) if query_match else ""
