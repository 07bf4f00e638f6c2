"""The manual's examples run as written, and print what their pages show."""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.processes import run_process, wait_for_output
from tests.servers import find_free_port, wait_until

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "recipes.md").read_text()
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])

BACKGROUND_MARKER = "# in a terminal of its own\n"
SHELL = ["bash", "-eo", "pipefail", "-c"]
PLAIN_COMMAND = re.compile(r"^(streamlr [^|<$\\\n]*)$", re.MULTILINE)
READY_MESSAGES = {"HTTPServer": "Listening.", "streamlr notify": "waiting for major events"}


def find_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)


class PageRunner(ExitStack):
    """Runs a page's examples, with the tests' Redis and worker instead of `streamlr up`."""

    def __init__(self, server, client, cli):
        super().__init__()
        self.client, self.cli, self.output, self.logs = client, cli, "", []
        self.ports = {"6390": str(server.port), "8399": str(find_free_port())}

    def run_page(self, page):
        for language, block in find_blocks(page):
            if language == "text":
                for line in block.splitlines():
                    self.assert_printed(line)
            else:
                self.run_block(block, language)

    def run_block(self, code, language="sh"):
        code = re.sub("|".join(self.ports), lambda port: self.ports[port[0]], code)
        if language == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(code, {"__name__": "__main__"})
            self.output = output.getvalue()
        elif not code.startswith(BACKGROUND_MARKER):
            parts = filter(str.strip, PLAIN_COMMAND.split(code))
            self.output = "".join(map(self.run_shell_code, parts))
        elif "streamlr up" not in code:
            self.logs.append(log := Path(f"terminal-{len(self.logs)}"))
            command = [*SHELL, code.replace(BACKGROUND_MARKER, "exec ")]
            ready = next(text for program, text in READY_MESSAGES.items() if program in code)
            wait_for_output(ready, self.enter_context(run_process(command, log)), log)
        for info in self.client.models():  # a person is slower than the worker
            self.client.wait(info.name)

    def run_shell_code(self, code):
        """Run `code` with bash, or in this process if it needs no shell, which is faster."""
        if not PLAIN_COMMAND.fullmatch(code):
            return subprocess.check_output([*SHELL, code], text=True, timeout=300)
        command, _, file = code.partition(" > ")
        result = self.cli("", *shlex.split(command)[1:])
        assert result.code == 0, result.err
        if file:
            Path(file).write_text(result.out)
        return "" if file else result.out

    def assert_printed(self, line):
        words = (".*".join(map(re.escape, word.split("…"))) for word in line.split())
        pattern = re.compile(f"^ *{' +'.join(words)}$", re.MULTILINE)
        if line.startswith("ALERT"):
            wait_until(lambda: any(pattern.search(log.read_text()) for log in self.logs))
        else:
            assert pattern.search(self.output), f"{line}\nis not in\n{self.output}"


@pytest.fixture
def runner(server, client, cli, worker, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with PageRunner(server, client, cli) as runner:
        yield runner


def test_readme_examples_run(runner, client):
    _, (_, python), (_, shell) = find_blocks((DOCS.parent / "README.md").read_text())
    runner.run_block(python, "python")
    expected = [float(word) for word in python.rpartition("#")[2].split()]
    assert [float(word) for word in runner.output.split()] == pytest.approx(expected, rel=1e-3)
    runner.run_block(shell)
    assert client.state("study").n == 8


def test_tutorial_prints_what_it_shows(runner):
    runner.run_page((DOCS / "tutorial.md").read_text())


@pytest.mark.parametrize("title", RECIPES)
def test_recipe_prints_what_it_shows(runner, title):
    runner.run_page(RECIPES[title])


def test_command_line_examples_run(runner, client, study):
    client.push("disk", pd.date_range(end=pd.Timestamp.now("UTC"), periods=5), range(5), wait=True)
    runner.run_page((DOCS / "cli.md").read_text())
    assert client.state("copy").current == client.state("study").current
    assert client.state("copy").n > 2


def test_python_examples_run(runner, client):
    runner.run_page((DOCS / "python.md").read_text())  # they hold their own assertions
    assert client.state("demand").n == 5


def test_packed_entry_example_runs(runner, client):
    runner.run_block(dict(find_blocks((DOCS / "redis.md").read_text()))["python"], "python")
    assert client.wait("trip").slope == 10.75


def test_partitions_example_runs(runner, client):
    runner.run_page((DOCS / "operations.md").read_text().partition("### Partitions")[2])
    assert client.state("fleet").settings.partitions == 12


def test_file_examples_run(runner, client):
    Path("study.csv").write_text("hours,score\n1,52\n2,57\n")
    Path("co2.csv").write_text("date,co2\n20240101,420\n20240111,421\n")
    Path("sensor.csv").write_text("reference,reading\n1,2\n2,-200\n3,8\n")
    [(_, shell)] = find_blocks((DOCS / "files.md").read_text())
    runner.run_block(shell.replace(" -f ", " "))  # so that the pipe ends
    assert "Wrote study.html" in runner.output
    assert "co2 = 421 at 2024-01-11, rising 0.1 per day" in runner.output
    assert client.state("sensor").slope == 3
    assert pd.read_csv("rolling.csv").slope[1] == 5
