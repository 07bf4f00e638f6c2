"""docker-compose.yml is valid, and its commands work as local processes."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import pytest
import redis

from streamlr import Client
from streamlr.errors import StreamlrError
from tests.cli.processes import START_TIMEOUT, run_process
from tests.servers import find_free_port, wait_until

ROOT = Path(__file__).parents[2]
TOKEN = 'hunter2 "/+%41@#'


def load_config(token=""):
    for compose in ["docker", "compose"], ["docker-compose"]:
        version = [*compose, "version"]
        if shutil.which(compose[0]) and not subprocess.run(version, capture_output=True).returncode:
            command = [*compose, "--profile", "*", "config", "--format", "json"]
            env = os.environ | {"STREAMLR_TOKEN": token}
            return json.loads(subprocess.check_output(command, cwd=ROOT, env=env))
    pytest.skip("needs Docker Compose")


class LocalCompose(ExitStack):
    """Runs services as local processes, with their addresses replaced by ones on loopback."""

    def __init__(self, directory, token=""):
        super().__init__()
        if not shutil.which("redis-server"):
            pytest.skip("needs redis-server by that name")
        config = load_config(token)
        self.services, self.directory, self.token = config["services"], directory, token
        self.replacements = {f"/{name}": c["file"] for name, c in config["configs"].items()}
        entry_point = directory / "docker-entrypoint.sh"  # stands in for the image's own
        entry_point.write_text('#!/bin/sh\nexec "$@"\n')
        entry_point.chmod(0o755)

    def localize(self, text):
        for original, replacement in self.replacements.items():
            text = text.replace(original, replacement)
        return text

    def get_environment(self, name):
        variables = self.services[name].get("environment", {})
        path = os.pathsep.join(map(str, [self.directory, Path(sys.executable).parent]))
        localized = {key: self.localize(value or "") for key, value in variables.items()}
        return os.environ | localized | {"PATH": f"{path}{os.pathsep}{os.environ['PATH']}"}

    def start_service(self, name, *flags, **variables):
        service, env = self.services[name], self.get_environment(name) | variables
        command = map(self.localize, (service["entrypoint"] or []) + (service["command"] or []))
        log = self.directory / f"{name}.log"
        return self.enter_context(run_process([*command, *flags], log, cwd=ROOT, env=env))

    def start_redis(self, name, address, *flags):
        """Start the service `name`, and return a client once it allows writes."""
        port, directory = find_free_port(), self.directory / name
        directory.mkdir(exist_ok=True)
        self.replacements[f"{address}:6379"] = f"127.0.0.1:{port}"
        flags = "--bind", "127.0.0.1", "--port", port, "--dir", directory, *flags
        self.start_service(name, *flags)
        program, *check = self.services[name]["healthcheck"]["test"][1:]
        command, env = [program, "-p", str(port), *check], self.get_environment(name)
        wait_until(lambda: not subprocess.run(command, env=env).returncode)
        db = redis.from_url(f"redis://127.0.0.1:{port}", password=self.token or None)
        wait_until(lambda: db.config_get("min-replicas-to-write")["min-replicas-to-write"] == "0")
        return db

    def is_healthy(self, name):
        check = self.services[name]["healthcheck"]["test"][1:]
        return not subprocess.run(check, env=self.get_environment(name)).returncode

    def connect_client(self, name):
        url = self.get_environment(name)["STREAMLR_REDIS_URL"]
        return self.enter_context(Client(url.replace("@", f":{quote(self.token, safe='')}@")))


def test_ports_are_published_only_on_loopback_and_workers_can_scale():
    services = load_config()["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert not {"ports", "container_name"} & services["worker"].keys()
    default_services = {name for name, service in services.items() if "profiles" not in service}
    assert default_services == {"redis", "worker", "api"}


def test_services_work_together_without_exposing_the_token(tmp_path):
    with LocalCompose(tmp_path, TOKEN) as compose:
        compose.start_redis("redis", "redis")
        with pytest.raises(redis.AuthenticationError):
            redis.from_url(f"redis://{compose.localize('redis:6379')}").ping()
        assert not compose.is_healthy("worker")
        port, client = find_free_port(), compose.connect_client("worker")
        programs = [
            compose.start_service("worker"),
            compose.start_service("feed"),
            compose.start_service("api", STREAMLR_HOST="127.0.0.1", STREAMLR_PORT=str(port)),
            compose.start_service(
                "notify", STREAMLR_WEBHOOK_URL=f"http://127.0.0.1:{port}/healthz"
            ),
        ]
        wait_until(lambda: client.state("sensor").n, START_TIMEOUT, StreamlrError)
        assert compose.is_healthy("worker")
        with httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as http:
            url = f"http://127.0.0.1:{port}/models/sensor"
            response = wait_until(lambda: http.get(url), errors=httpx.TransportError)
        assert response.json()["current"]["slope"] == pytest.approx(1.02, abs=0.01)
        assert "hunter2" not in str([child.cmdline() for child in psutil.Process().children()])
        for program in programs:
            program.terminate()
        assert [program.wait() for program in programs] == [0] * 4
    assert "hunter2" not in "".join(log.read_text() for log in tmp_path.glob("*.log"))


def test_redis_syncs_writes_and_never_replays_a_torn_transaction(tmp_path):
    with LocalCompose(tmp_path) as compose:
        db = compose.start_redis("redis", "redis")
        assert db.config_get("appendfsync") == {"appendfsync": "always"}
        db.eval("redis.call('SET', 'first', 1) redis.call('SET', 'second', 1)", 0)
    (file,) = tmp_path.glob("redis/appendonlydir/*.incr.aof")
    data = file.read_bytes()
    file.write_bytes(data[: data.index(b"second")])
    for count in 1, 2, 3:
        with compose:
            db = compose.start_redis("redis", "redis")
            assert db.pipeline().incr("count").get("first").execute() == [count, None]


@pytest.mark.parametrize("token", ["", TOKEN], ids=["no_token", "token"])
def test_cluster_profile_forms_a_cluster_and_learns(tmp_path, token):
    with LocalCompose(tmp_path, token) as compose:
        for name in compose.services["cluster-init"]["depends_on"]:
            address = compose.services[name]["networks"]["cluster"]["ipv4_address"]
            compose.start_redis(name, address, "--cluster-port", find_free_port())
        for _ in range(2):  # it runs again at every `docker compose up`
            assert compose.start_service("cluster-init").wait() == 0
        compose.start_service("cluster-worker")
        client = compose.connect_client("cluster-worker")
        wait_until(client.workers, START_TIMEOUT, StreamlrError)
        assert [client.push(name, [1, 2], [3, 5], wait=True).slope for name in "abc"] == [2] * 3
