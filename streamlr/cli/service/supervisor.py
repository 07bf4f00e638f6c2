"""Start and stop the processes and threads of the service together."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import IO, Protocol

from streamlr.errors import StreamlrError
lazy from streamlr.client import Client
lazy from streamlr.web.server import WebServer

type Process = subprocess.Popen[bytes]

# The parent's end of the child's standard input closes even at SIGKILL. A subshell in the child's
# process group waits for that, and then terminates the group.
_PARENT_WATCHDOG = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@"'
_TERMINATE_TIMEOUT = 30  # seconds


class Component(Protocol):
    """Runs until it is stopped: a worker, the web server, the notifier or the demo's feed."""

    def run(self) -> object: ...
    def stop(self) -> object: ...


class Supervisor(ExitStack):
    """Stops its components in reverse order, so Redis stops last. If one exits, all stop."""

    def __init__(self) -> None:
        super().__init__()
        self._exit_checks: dict[str, Callable[[], bool]] = {}
        signal.signal(signal.SIGHUP, signal.default_int_handler)

    def add_process(self, name: str, context: AbstractContextManager[Process]) -> Process:
        process = self.enter_context(context)
        self._exit_checks[name] = lambda: process.poll() is not None
        return process

    def add_thread(self, name: str, component: Component) -> None:
        self._exit_checks[name] = self.enter_context(_run_thread(component))

    def start(self, url: str, host: str, port: int) -> str:
        """Start a worker and the web server for `url`, and return the dashboard's address."""
        with Client(url) as client:
            client.workers()
            # A separate process, so that learning and HTTP never wait for each other's GIL.
            command = [sys.executable, "-P", "-m", "streamlr", "worker"]
            environment = os.environ | {"STREAMLR_REDIS_URL": url}
            worker = self.add_process("the worker", run_process(command, environment))
            server = WebServer(url, host, port)
            self.add_thread("the web server", server)
            while not any(info.pid == worker.pid for info in client.workers()):
                self._sleep_and_check(0.02)
        return get_printable_address(server)

    def wait(self) -> None:
        """Block until Ctrl-C or SIGTERM."""
        with suppress(KeyboardInterrupt):
            while True:
                self._sleep_and_check(0.25)
        for signum in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(signum, signal.SIG_IGN)  # a second signal must not abort the shutdown

    def _sleep_and_check(self, seconds: float) -> None:
        time.sleep(seconds)
        for name, has_exited in self._exit_checks.items():
            if has_exited():
                raise StreamlrError(f"{name} has stopped, so the service stops too")


def get_printable_address(server: WebServer) -> str:
    """Return the address of `server`, with its token only if that was generated."""
    return server.address.partition("/?")[0] if os.environ.get("STREAMLR_TOKEN") else server.address


def stop_on_signal(component: Component) -> None:
    """Make Ctrl-C and SIGTERM stop `component` gracefully."""
    for signum in signal.SIGINT, signal.SIGTERM:
        signal.signal(signum, lambda *_: component.stop())


@contextmanager
def run_process(
    command: Sequence[str], env: Mapping[str, str] | None = None, log: IO[bytes] | None = None
) -> Iterator[Process]:
    """Run `command` in its own session, out of reach of Ctrl-C. It never outlives this process."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _PARENT_WATCHDOG, "sh", *command],
        stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, start_new_session=True,
    ) as process:  # fmt: skip
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(_TERMINATE_TIMEOUT)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def _run_thread(component: Component) -> Iterator[Callable[[], bool]]:
    """Yield a check for whether `component` has exited. Its error, if any, is raised at the end."""
    with ThreadPoolExecutor(1) as pool:
        future = None
        try:  # Ctrl-C may arrive while the thread starts
            future = pool.submit(component.run)
            yield future.done
        finally:
            component.stop()
            if future:
                future.result()
