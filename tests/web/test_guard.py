import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from streamlr import StreamlrError
from streamlr.web.server import WebServer
from tests.web.conftest import assert_documented, run_in_thread

POINT = {"x": 1, "y": 2}


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example:8390"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_cross_origin_request_is_rejected(http, server, headers):
    assert http.get("/models", headers=headers).status_code == 403
    assert http.post("/models/m/observations", json=POINT, headers=headers).status_code == 403
    assert server.redis.keys() == []


@pytest.mark.parametrize("host", ["localhost:8390", "127.0.0.1", "[::1]:9000"])
def test_same_origin_request_is_accepted(http, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert http.post("/models/m/observations", json=POINT, headers=headers).status_code == 202


def test_non_loopback_server_generates_and_requires_token(server):
    with run_in_thread(WebServer(server.url, "0.0.0.0", 0)) as web:
        base, token = web.address.split("/?token=")
        assert base.startswith("http://127.0.0.1:")
        with httpx.Client(base_url=base) as http:
            for path in "/", "/models", "/metrics", "/openapi.json", "/dashboard/models":
                assert http.get(path).status_code == 401
                assert_documented(http.get(path))
                assert http.get(path, params={"token": "é" + token}).status_code == 401
                assert http.get(path, params={"token": token}).status_code == 200
            assert http.post("/models/m/observations", json=POINT).status_code == 401
            assert http.get("/healthz").status_code == 200
            bearer = {"Authorization": f"Bearer {token}", "Host": "streamlr.example"}
            assert http.get("/models", headers=bearer).json() == []
            foreign = bearer | {"Origin": "https://other.example"}
            assert http.get("/models", headers=foreign).status_code == 403


def test_environment_token_applies_on_loopback(server, monkeypatch):
    monkeypatch.setenv("STREAMLR_TOKEN", "a&b c")
    with run_in_thread(WebServer(server.url, port=0)) as web:
        assert httpx.get(web.address).status_code == 200
        assert httpx.get(web.address.partition("?")[0]).status_code == 401


def test_missing_and_wrong_tokens_differ_and_plus_is_literal(server, monkeypatch):
    monkeypatch.setenv("STREAMLR_TOKEN", "a+b")
    with run_in_thread(WebServer(server.url, port=0)) as web:
        models = web.address.partition("?")[0] + "models"
        assert "token is missing" in httpx.get(models).json()["detail"]
        assert "token is wrong" in httpx.get(f"{models}?token=ab").json()["detail"]
        assert httpx.get(f"{models}?token=a+b").json() == []


def test_port_in_use_raises_one_line_error(web, server):
    with pytest.raises(StreamlrError, match=r"^cannot listen on 127\.0\.0\.1:\d+: .* in use$"):
        WebServer(server.url, port=httpx.URL(web.address).port)


def test_web_layer_imports_neither_numba_nor_plotly():
    program = (
        "import sys, streamlr.web.server, streamlr.plotting.report, streamlr.web.alerts.notifier;"
        "assert not {'numba', 'plotly', 'streamlr.cli'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_api_program_prints_url_and_exits_cleanly(server):
    settings = {"REDIS_URL": server.url, "HOST": "127.0.0.1", "PORT": "0", "TOKEN": "secret"}
    with subprocess.Popen(
        [sys.executable, Path(__file__).parents[2] / "workers/api.py"],
        env={f"STREAMLR_{name}": value for name, value in settings.items()}
        | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert "secret" not in address
            assert httpx.get(address, timeout=30).status_code == 401
            assert httpx.get(address, params={"token": "secret"}).status_code == 200
        finally:
            process.terminate()
    assert process.returncode == 0
