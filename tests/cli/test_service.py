"""`up`, `demo` and the other long-running commands, as separate processes."""

import json
import os
import signal
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import redis

from streamlr import Client
from streamlr.cli.service.local_redis import run_redis
from streamlr.errors import UnknownModelError
from tests.cli.processes import STREAMLR, run_process, wait_for_output
from tests.servers import find_free_port, wait_until

LOG = Path("log")
TOKEN = 'hunter2 "/+%41@#'


@pytest.fixture
def port(monkeypatch):
    """Return a port for the service's own Redis, and unset the URL of any other."""
    monkeypatch.delenv("STREAMLR_REDIS_URL")
    return find_free_port()


def build_up_arguments(port, data="my data"):
    return ["up", "--port", "0", "--redis-port", str(port), "--data", data]


@contextmanager
def start_service(arguments, **options):
    with run_process([*STREAMLR, *arguments], LOG, **options) as process:
        wait_for_output("Try", process, LOG)
        yield process


def send_get(path, **options):
    address = next(word for word in LOG.read_text().split() if word.startswith("http://"))
    return httpx.get(address + path, trust_env=False, **options)


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def assert_protected_by_token(cli, service, port):
    """Assert that Redis and HTTP require TOKEN, and that no file or argument reveals it."""
    with pytest.raises(redis.AuthenticationError):
        redis.from_url(f"redis://127.0.0.1:{port}").ping()
    assert redis.from_url(f"redis://127.0.0.1:{port}", password=TOKEN).ping()
    suggested_url = LOG.read_text().partition("--redis ")[2].split()[0]
    assert cli(f"status --local --redis {suggested_url}").code == 0
    assert send_get("/models").status_code == 401
    children = psutil.Process(service.pid).children(recursive=True)
    assert "hunter2" not in str([child.cmdline() for child in children])
    assert not any(b"hunter2" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_up_keeps_its_data_gains_a_password_and_leaves_no_process(cli, port, monkeypatch):
    url, arguments = f"redis://127.0.0.1:{port}", build_up_arguments(port)
    with start_service(arguments, start_new_session=True) as service, Client(url) as client:
        client.push("m", [1, 2], [3, 5], wait=True)
        assert "already using my data" in cli("", *build_up_arguments(find_free_port())).error
        assert f"port {port} is in use" in cli("", *build_up_arguments(port, "other data")).error
        os.killpg(service.pid, signal.SIGINT)  # as a terminal does
        assert service.wait() == 0
    assert "cannot reach" not in LOG.read_text(), "Redis must stop after the worker"
    monkeypatch.setenv("STREAMLR_TOKEN", TOKEN)
    with start_service(arguments) as service:
        assert_protected_by_token(cli, service, port)
        response = send_get("/models/m", headers={"Authorization": f"Bearer {TOKEN}"})
        assert response.json()["slope"] == 2
        children = psutil.Process(service.pid).children(recursive=True)
        assert len(children) >= 2
        service.kill()
    wait_until(lambda: not any(map(is_alive, children)), errors=psutil.NoSuchProcess)


def test_up_with_external_redis_stops_if_its_worker_dies(client):
    with start_service(build_up_arguments(find_free_port())) as service:
        os.kill(client.workers()[0].pid, signal.SIGKILL)
        assert service.wait() == 1
    assert "error: the worker has stopped" in LOG.read_text()
    assert not Path("my data").exists()


def test_up_without_redis_prints_the_install_command(cli, port, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "install" in cli("", *build_up_arguments(port)).error


def test_redis_syncs_writes_and_never_replays_a_torn_transaction(tmp_path):
    port, directory = find_free_port(), tmp_path / "data"
    db = redis.Redis(port=port)
    with run_redis(directory, port):
        assert db.config_get("appendfsync") == {"appendfsync": "always"}
        db.eval("redis.call('SET', 'first', 1) redis.call('SET', 'second', 1)", 0)
    (file,) = directory.glob("appendonlydir/*.incr.aof")
    data = file.read_bytes()
    file.write_bytes(data[: data.index(b"second")])
    for count in 1, 2, 3:
        with run_redis(directory, port):
            assert db.pipeline().incr("count").get("first").execute() == [count, None]


@pytest.mark.parametrize("signature", [b"REDIS9999", b"VALKEY999"])
def test_up_explains_data_from_a_newer_server(cli, port, signature):
    with run_redis(Path("data"), port):
        (file,) = Path("data").glob("appendonlydir/*.base.rdb")
    file.write_bytes(data := signature + file.read_bytes()[len(signature) :])
    assert "install the newer Redis or Valkey" in cli("", *build_up_arguments(port, "data")).error
    assert file.read_bytes() == data


def test_demo_detects_drift_with_fakeredis(client):
    port = find_free_port()
    arguments = ["demo", "--port", "0", "--redis-port", port]
    env = os.environ | {"PATH": "", "STREAMLR_TOKEN": TOKEN}
    with start_service(arguments, env=env) as demo, Client(f"redis://127.0.0.1:{port}") as own:
        # The data depends on the clock, so an anomaly may precede the drift.
        wait_until(
            lambda: "drift" in [e.kind for e in own.events("latency")], 60, UnknownModelError
        )
        wait_until(lambda: own.state("latency").current.slope == pytest.approx(3, abs=0.2))
        assert send_get("/healthz").status_code == 200
    assert (demo.returncode, "fakeredis" in LOG.read_text()) == (0, True)
    assert client.models() == [], "the demo must ignore STREAMLR_REDIS_URL"


def test_demo_starts_redis_with_the_token_as_password(cli, port, monkeypatch):
    monkeypatch.setenv("STREAMLR_TOKEN", TOKEN)
    with start_service(["demo", "--port", "0", "--redis-port", port]) as demo:
        assert_protected_by_token(cli, demo, port)
    assert (demo.returncode, "fakeredis" in LOG.read_text()) == (0, False)


def test_serve_exits_with_zero_when_terminated(study):
    with run_process([*STREAMLR, "serve", "--port", "0"], LOG) as server:
        wait_for_output("http://", server, LOG)
        assert send_get("/models/study").json()["n"] == 4
    assert server.returncode == 0


def test_notify_posts_events(client, worker):
    posts = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    x = np.random.default_rng(0).uniform(0, 10, 1000)
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{webhook.server_port}"
        with run_process([*STREAMLR, "notify", url, "--prefix", "prod-"], LOG) as notify:
            wait_for_output("waiting for major events", notify, LOG)
            for model in "test-m", "prod-m":
                client.push(model, x, np.repeat([2, 5], 500) * x, wait=True)
            wait_until(lambda: any(post["kind"] == "drift" for post in posts))
        webhook.shutdown()
    assert ({post["model"] for post in posts}, notify.returncode) == ({"prod-m"}, 0)
