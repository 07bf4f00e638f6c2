"""Serve the HTTP API, /metrics and the dashboard for the Redis at STREAMLR_REDIS_URL."""

import os
import sys

from program import run_program

from streamlr.cli.service.supervisor import get_printable_address
from streamlr.web.server import WebServer


def build_server(url: str) -> WebServer:
    port = os.environ.get("STREAMLR_PORT") or "8390"
    if not port.isdecimal():
        sys.exit(f"STREAMLR_PORT must be a number, not {port!r}")
    server = WebServer(url, os.environ.get("STREAMLR_HOST") or "0.0.0.0", int(port))
    print(get_printable_address(server), flush=True)
    return server


if __name__ == "__main__":
    run_program(build_server)
