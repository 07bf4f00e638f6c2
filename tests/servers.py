"""Private Redis servers and workers on loopback, for tests and benchmarks."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

lazy from streamlr import Worker

WORKER = """
import logging, signal, sys
from streamlr import Worker
logging.basicConfig(level=logging.INFO)
worker = Worker(sys.argv[1])
signal.signal(signal.SIGTERM, lambda *_: worker.stop())
worker.run()
"""


def wait_until(condition, timeout=30, errors=()):
    """Poll `condition` until its result is true, and return that. `errors` count as false."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
        except errors:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, f"not within {timeout} s"
        time.sleep(0.01)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, directory, *options, config=""):
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "server.conf").write_text(config)
        self.directory, self.options, self.port = directory, options, find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.redis = redis.Redis("127.0.0.1", self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        self.start()

    def start(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        assert program, "these tests need redis-server or valkey-server on PATH: run `make test`"
        address_options = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--dir",
            str(self.directory),
        ]
        log_options = ["--save", "", "--logfile", "server.log"]
        command = [
            program,
            self.directory / "server.conf",
            *address_options,
            *log_options,
            *self.options,
        ]
        self.process = subprocess.Popen(list(map(str, command)))
        wait_until(self._is_ready, errors=redis.ConnectionError)

    def _is_ready(self):
        try:
            return self.redis.ping()
        except redis.AuthenticationError:
            return True

    def get_append_only_file(self):
        (file,) = self.directory.glob("appendonlydir/*.incr.aof")
        return file

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.redis.close()
        self.kill()


@contextmanager
def suspend_process(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextmanager
def run_worker_thread(target):
    worker = Worker(target)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.run)
        try:
            yield worker
        finally:
            worker.stop()
        running.result()


@contextmanager
def run_worker_process(url, log=subprocess.DEVNULL, setup=""):
    """Run a worker for `url` in a subprocess, after the Python statements in `setup`."""
    process = subprocess.Popen([sys.executable, "-c", setup + WORKER, url], stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
