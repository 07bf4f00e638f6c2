"""Run commands as separate processes."""

import compileall
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import streamlr
from tests.servers import wait_until

STREAMLR = [sys.executable, "-m", "streamlr"]
START_TIMEOUT = 120  # seconds, which allows for compiling the engine

# With PYTHONDONTWRITEBYTECODE set, every process would otherwise compile the package again.
compileall.compile_dir(Path(streamlr.__file__).parent, quiet=2)


@contextmanager
def run_process(command, log, **options):
    """Run `command` with its output in the file `log`, and terminate it at the end."""
    with log.open("w") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | options
        with subprocess.Popen(list(map(str, command)), **options) as process:
            try:
                yield process
            finally:
                process.terminate()
                try:
                    process.wait(60)
                finally:
                    process.kill()


def wait_for_output(text, process, log):
    def has_output():
        assert process.poll() is None, log.read_text()
        return text in log.read_text()

    wait_until(has_output, START_TIMEOUT)
