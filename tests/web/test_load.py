"""Large, slow and many requests."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlr import Regression
from streamlr.engine.group import load_engine
from streamlr.web.api import bodies
from streamlr.web.api.slicing import iter_slices
from streamlr.web.backend import uploads
from streamlr.web.backend.uploads import MAX_BODY_SIZE
from streamlr.web.server import WebServer
from tests.servers import run_worker_thread, wait_until
from tests.web.conftest import run_in_thread

ROOT = Path(__file__).parents[2]
PUSH_PATH = "/models/m/observations"


def build_largest_body(**cells):
    """Return a body of the maximum size whose arrays repeat `cells`, and its row count."""
    rows = (MAX_BODY_SIZE - 100) // sum(len(cell) + 1 for cell in cells.values())
    arrays = (f'"{name}": [{",".join([cell] * rows)}]' for name, cell in cells.items())
    return f"{{{','.join(arrays)}}}".encode(), rows


def begin_upload(address, length):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(address).port), 30)
    head = f"POST {PUSH_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_server_stays_under_400_mb(server, client):
    load_engine()  # as a worker does: compiling the engine takes more than serving
    settings = {"REDIS_URL": server.url, "HOST": "127.0.0.1", "PORT": "0"}
    environment = {f"STREAMLR_{name}": value for name, value in settings.items()}
    with (
        subprocess.Popen(
            [sys.executable, ROOT / "workers/api.py"],
            env=os.environ | environment | {"PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
        ExitStack() as stack,
    ):
        stack.callback(process.terminate)
        address = process.stdout.readline().strip()
        http = stack.enter_context(httpx.Client(base_url=address, timeout=120))
        export = Regression().to_bytes()
        assert http.post("/models/new/import", content=export).is_success  # it loads the engine
        for _ in range(30):
            stack.enter_context(begin_upload(address, MAX_BODY_SIZE)).sendall(
                b" " * (MAX_BODY_SIZE - 1)
            )

        response = http.post(PUSH_PATH, content=build_largest_body(x="[1]", y="1")[0])
        assert (response.status_code, response.json()["detail"][:5]) == (422, "x[0]:")

        body, rows = build_largest_body(x="-9", y="-9")
        with ThreadPoolExecutor(3) as senders:
            responses = list(senders.map(lambda _: http.post(PUSH_PATH, content=body), range(3)))
        assert [response.json()["accepted"] for response in responses] == [rows] * 3
        assert client.info("m").backlog == 3 * rows

        keys = [index % 200_000 for index in range(1_500_000)]
        keyed = {"x": [1] * len(keys), "y": [1] * len(keys), "key": keys}
        assert http.post("/models/k/observations", json=keyed).status_code == 202

        client.delete("m")
        client.delete("k")
        with run_worker_thread(server.url):
            x, y = np.random.default_rng(0).normal(size=(2, 8000 * 200))  # which do not compress
            client.push("hosts", x, y, key=np.arange(len(x)) % 8000, wait=True)
        assert len(http.get("/models/hosts/export").content) > 1.5 * MAX_BODY_SIZE

        status = Path(f"/proc/{process.pid}/status").read_text()
        assert int(status.split("VmHWM:")[1].split()[0]) * 1024 < 400e6


def test_stalled_upload_returns_408_and_closes(web, monkeypatch):
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT", 0.2)
    with begin_upload(web.address, 1000) as connection:
        content = connection.makefile("rb").read()
    assert content.startswith(b"HTTP/1.1 408")
    assert json.loads(content.partition(b"\r\n\r\n")[2]) == {"detail": "body: the upload timed out"}


def test_oversized_content_length_is_rejected_before_upload(web):
    with begin_upload(web.address, 10**9) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_oversized_chunked_body_is_rejected(http):
    response = http.post(PUSH_PATH, content=(b" " * 2**20 for _ in range(17)))
    assert response.status_code == 413
    assert response.json() == {"detail": "body: it is over the limit of 16,777,216 bytes"}


@pytest.mark.parametrize(
    "min_sliced_size", [uploads.SMALL_BODY_SIZE, MAX_BODY_SIZE], ids=["in slices", "whole"]
)
def test_error_is_short_and_indexes_whole_body(http, server, monkeypatch, min_sliced_size):
    monkeypatch.setattr(bodies, "MIN_SLICED_BODY_SIZE", min_sliced_size)
    assert len(http.post(PUSH_PATH, json={"k" * 100_000: 1}).content) < 500
    body = {"x": [1] * 120_000, "y": [1] * 119_999 + [1e200]}
    assert http.post(PUSH_PATH, json=body).json() == {"detail": "y[119999]: it is beyond 1e150"}
    body = {"x": [1] * 120_000, "y": [1] * 119_999 + [None]}
    assert http.post(PUSH_PATH, json=body).json()["detail"].startswith("y[119999]: Expected")
    response = http.post(PUSH_PATH, json={"x": [1] * 100_000, "y": [1] * 100_001})
    assert response.json() == {"detail": "x has 100,000 values but y has 100,001"}
    by_row = http.post(PUSH_PATH, json={"x": dict.fromkeys(range(9999), 1), "y": 1})
    assert "give a column as an array" in by_row.json()["detail"]
    body = {"x": [1] * 200_001, "y": [1] * 200_001, "key": list(range(200_001))}
    assert "200,000 different keys at most" in http.post(PUSH_PATH, json=body).text
    assert server.redis.keys() == []


@given(st.lists(st.text() | st.integers(), max_size=9), st.sampled_from([None, 2]))
def test_slices_preserve_body(items, indent):
    body = json.dumps({"x": {"a": items}, "y": items, "w": "[1,2]"}, indent=indent).encode()
    parts = [json.loads(part) for part in iter_slices(body, row_count=2)]
    assert [item for part in parts for item in part["y"]] == items
    assert all(len(part["y"]) <= 2 for part in parts)
    assert all((part["x"], part["w"]) == ({"a": part["y"]}, "[1,2]") for part in parts)


def test_shutdown_logs_nothing_for_request_in_progress(server, caplog):
    with run_in_thread(WebServer(server.url, port=0)) as web:
        connection = socket.create_connection(("127.0.0.1", httpx.URL(web.address).port), 30)
        head = f"POST {PUSH_PATH}?wait=true HTTP/1.1\r\nHost: localhost\r\nContent-Length: 13"
        connection.sendall(f'{head}\r\n\r\n{{"x":1,"y":2}}'.encode())
        wait_until(lambda: server.redis.xlen("streamlr:{m}:in") == 1)
    connection.close()
    assert caplog.text == ""


def test_waiting_requests_do_not_block_other_pushes(web, http, client, server):
    point = json.dumps({"x": 1, "y": 2})
    head = f"POST {PUSH_PATH}?wait=true HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(point)}"
    with ExitStack() as stack:
        for _ in range(130):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", http.base_url.port))
            )
            connection.sendall(f"{head}\r\n\r\n{point}".encode())
        wait_until(lambda: server.redis.xlen("streamlr:{m}:in") == 130)
        assert http.post("/models/other/observations", content=point).status_code == 202
        connection.setblocking(False)
        with pytest.raises(BlockingIOError):  # no worker is running, so it is still waiting
            connection.recv(1)
