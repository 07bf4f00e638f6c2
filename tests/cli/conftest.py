import json
import signal
import tempfile
from typing import NamedTuple

import numpy as np
import pytest

from streamlr.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def parsed(self):
        return json.loads(self.out)

    @property
    def json(self):
        assert self.code == 0, self.err
        return self.parsed

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]

    @property
    def error(self):
        assert self.code != 0
        assert self.err.splitlines()[-1].count("error: ") == 1
        return self.err.splitlines()[-1].partition("error: ")[2]


@pytest.fixture(autouse=True)
def _isolate_environment(server, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMLR_REDIS_URL", server.url)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process. `command` is split at spaces, and `arguments` are not."""

    def run_command(command, *arguments, stdin=""):
        with tempfile.TemporaryFile("w+") as file:
            file.write(stdin)
            file.seek(0)
            monkeypatch.setattr("sys.stdin", file)
            code = main([*command.split(), *arguments])
        return Result(code, *capsys.readouterr())

    handlers = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield run_command
    for signum, handler in handlers.items():
        signal.signal(signum, handler)


@pytest.fixture
def target(server):
    return server.url


@pytest.fixture
def study(client, worker):
    """Push y = 2x + 1 with a little noise."""
    return client.push("study", [1, 2, 3, 4], [3.1, 4.9, 6.9, 9.1], wait=True)


@pytest.fixture
def drifted(client, worker):
    """Push a slope that changes from 2 to 5."""
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 2000)
    client.push("m", x, np.repeat([2, 5], 1000) * x + random.normal(size=2000), wait=True)
