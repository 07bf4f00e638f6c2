"""Assemble the ASGI application."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from streamlr.errors import StreamlrError
from streamlr.web import STATIC_DIRECTORY
from streamlr.web.api import models, queries, status
from streamlr.web.api.errors import build_error_response, handle_error
from streamlr.web.dashboard import routes as dashboard

_API_ROUTERS = models.router, queries.router, status.router, status.public_router


@cache
def get_app() -> FastAPI:
    """Return the application, built once. Each request carries its Backend in its state."""
    errors = StreamlrError, RequestValidationError, ClientDisconnect, Exception, 404
    app = FastAPI(
        title="streamlr",
        version=version("streamlr"),
        docs_url=None,  # this page and the next would load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,  # otherwise deleting `a%2F` would redirect to deleting `a`
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={405: _handle_wrong_method, **dict.fromkeys(errors, handle_error)},
    )
    for router in *_API_ROUTERS, dashboard.router:
        app.include_router(router)
    packages = ("streamlr.plotting", "static"), ("plotly", "package_data")
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY, packages=[*packages]))
    app.openapi()  # parameters are validated against it, so build it before the first request
    return app


async def _handle_wrong_method(request: Request, error: Exception) -> Response:
    """List the methods of all the path's routes. FastAPI would list only the first route's."""
    methods = {
        method
        for router in _API_ROUTERS
        for route in router.routes
        if isinstance(route, APIRoute) and route.path_regex.match(request.scope["path"])
        for method in route.methods or ()
    }
    allowed = ", ".join(sorted(methods)) or "GET"
    detail = f"the method must be one of {allowed}, not {request.method}"
    return build_error_response(405, detail, {"Allow": allowed})
