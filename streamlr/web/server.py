"""The HTTP server: its socket, its address and its lifetime."""

import asyncio
import os
import secrets
import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from streamlr.errors import InputError
from streamlr.web.app import get_app
from streamlr.web.backend import Backend
from streamlr.web.guard import Guard

SHUTDOWN_TIMEOUT = 1  # seconds that requests in progress may take after `stop`


class WebServer:
    """Serves the API, /metrics and the dashboard for the Redis at `url`. Port 0 picks a free one.

    It requires a token if STREAMLR_TOKEN is set, and generates one if `host` is not loopback.
    """

    def __init__(self, url: str | None, host: str = "127.0.0.1", port: int = 8390) -> None:
        self._backend = Backend(url)
        self._socket = _open_listener(host, port)
        bound_host, port = self._socket.getsockname()[:2]
        ip = ip_address(bound_host)
        token = os.environ.get("STREAMLR_TOKEN") or ("" if ip.is_loopback else secrets.token_hex())
        if ip.is_unspecified:
            ip = ip_address("::1" if ip.version == 6 else "127.0.0.1")
        self.address = f"http://[{ip}]:{port}" if ip.version == 6 else f"http://{ip}:{port}"
        """The URL to open, with the token if there is one."""
        if token:
            self.address += f"/?token={quote(token, safe='')}"
        config = uvicorn.Config(
            _bind_backend(Guard(get_app(), token), self._backend),
            log_config=None, access_log=False, log_level="warning",  # a URL may hold the token
            http="h11",  # httptools, if it were installed, would accept headers of any size
            ws="none", lifespan="off", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT + 1,
        )  # fmt: skip
        self._server = _UvicornServer(config, self._backend)

    def run(self) -> None:
        """Serve until `stop`, in any thread."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return soon. Safe from a signal handler or another thread."""
        self._server.should_exit = True


class _UvicornServer(uvicorn.Server):
    """At shutdown, ends event streams at once and other requests after `SHUTDOWN_TIMEOUT`."""

    def __init__(self, config: uvicorn.Config, backend: Backend) -> None:
        super().__init__(config)
        self._backend = backend

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._backend.subscriptions.close()
        asyncio.get_running_loop().call_later(SHUTDOWN_TIMEOUT, self._abort_requests)
        await super().shutdown(sockets)
        await self._backend.close()

    def _abort_requests(self) -> None:
        connections: list[Any] = list(self.server_state.connections)
        for connection in connections:
            connection.transport.abort()
        for request in self.server_state.tasks:  # after uvicorn has seen the disconnection
            asyncio.get_running_loop().call_soon(request.cancel)


def _bind_backend(app: ASGIApp, backend: Backend) -> ASGIApp:
    """Return `app` with `backend` in the state of each request."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {"backend": backend}
        with suppress(asyncio.CancelledError):  # at shutdown, uvicorn would log a traceback
            await app(scope, receive, send)

    return serve


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}:{port}: {reason}") from None
    # asyncio does this only for sockets that it creates; without it, each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
