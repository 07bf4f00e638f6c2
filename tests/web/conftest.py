import re
import threading
from contextlib import contextmanager

import httpx
import pytest

from streamlr.web.app import get_app
from streamlr.web.server import WebServer

SPECIAL_CHARACTER_NAME = "温度 <img src=x onerror=alert(1)> \"a\" 'b' 50%41?q=1#top&+"


@contextmanager
def run_in_thread(service):
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        yield service
    finally:
        service.stop()
        thread.join(30)
        assert not thread.is_alive()


def open_http_client(address):
    return httpx.Client(base_url=address, timeout=120, verify=False)  # loads no certificates


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch):
    monkeypatch.delenv("STREAMLR_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def target(server):
    return server.url


@pytest.fixture
def port():
    return 0


@pytest.fixture
def web(server, port):
    with run_in_thread(WebServer(server.url, port=port)) as web:
        yield web


def assert_documented(response):
    """Assert that the OpenAPI document lists the status and the headers of `response`."""
    path = response.request.url.raw_path.decode().partition("?")[0]
    for template, operations in get_app().openapi()["paths"].items():
        operation = operations.get(response.request.method.lower())
        if operation and re.fullmatch(template.replace("{name}", "[^/]+"), path):
            documented = operation["responses"][str(response.status_code)]
            for header in "Retry-After", "X-Total-Count", "WWW-Authenticate":
                assert (header in response.headers) == (header in documented.get("headers", ()))


@pytest.fixture
def http(web):
    """Yield a client that checks every response against the OpenAPI document."""
    with open_http_client(web.address) as http:
        http.event_hooks["response"].append(assert_documented)
        yield http
