"""The Redis server that `up` and `demo` start when they are given none."""

import hashlib
import os
import re
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import filelock
import redis
lazy from fakeredis import TcpFakeServer

from streamlr.cli.flags import LOOPBACK, REDIS_PORT
from streamlr.cli.service.supervisor import Process, run_process
from streamlr.errors import ServerError

# Writes are refused, for lack of a replica, until the append-only file has been rewritten.
_CONFIG = 'appendonly yes\nappendfsync always\nsave ""\nmin-replicas-to-write 1\n'
_NEWER_FORMAT = re.compile(r"Can't handle RDB format|Unknown command '|Bad file format .*\.rdb")


def get_install_command() -> str:
    if sys.platform == "darwin":
        return "brew install redis"
    if shutil.which("apt-get"):
        return "sudo apt-get install redis-server"
    return "conda install -c conda-forge redis-server"


def find_server_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def make_url(port: int) -> str:
    """Return a URL without a secret, with which commands log in to the server on `port`."""
    has_user = os.environ.get("STREAMLR_TOKEN") and port != REDIS_PORT
    return f"redis://{'default@' if has_user else ''}{LOOPBACK}:{port}"


def find_free_port(preferred: int) -> int:
    """Return `preferred` if nothing listens on it, or else any free port."""
    for port in preferred, 0:
        with suppress(OSError), socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    raise ServerError(f"cannot listen on {LOOPBACK}")


@contextmanager
def run_redis(directory: Path, port: int) -> Iterator[Process]:
    """Run a server on loopback that syncs every write to an append-only file in `directory`.

    Its password is STREAMLR_TOKEN, if that is set.
    """
    if (program := find_server_program()) is None:
        command = get_install_command()
        raise ServerError(f"there is no redis-server or valkey-server on PATH: run `{command}`")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    log, token = directory / "redis.log", os.environ.get("STREAMLR_TOKEN")
    with ExitStack() as stack:
        try:  # two servers would start on one append-only file, and corrupt it
            stack.enter_context(filelock.FileLock(directory / "lock", blocking=False))
        except filelock.Timeout:
            raise ServerError(f"another `streamlr up` is already using {directory}") from None
        if find_free_port(port) != port:  # another server's replies would pass for this one's
            raise ServerError(
                f"port {port} is in use: choose another with --redis-port, "
                f"or use the server there with --redis {make_url(port)}"
            )
        # Unlike arguments, this file is private to its owner.
        with NamedTemporaryFile("w", buffering=1) as config, log.open("wb") as output:
            password = f"#{hashlib.sha256(token.encode()).hexdigest()}" if token else "nopass"
            print(f"{_CONFIG}user default on {password} ~* &* +@all", file=config)
            options = "--bind", LOOPBACK, "--port", str(port), "--dir", str(directory)
            server = stack.enter_context(run_process([program, config.name, *options], log=output))
            if not _rewrite_append_only_file(server, port, token):
                raise ServerError(_explain_failure(program, log))
        yield server


def _rewrite_append_only_file(server: Process, port: int, password: str | None) -> bool:
    """Wait for `server` to load its data, rewrite it and allow writes. Return False at a failure.

    A crash can leave half a transaction at the end of the file. Redis ignores it at the next
    start, but replays it at the one after that if more writes have followed it.
    """
    has_started = False
    with redis.Redis.from_url(f"redis://{LOOPBACK}:{port}", password=password) as client:
        while server.poll() is None:
            with suppress(redis.ConnectionError, redis.TimeoutError):  # as while it loads
                has_started = has_started or bool(client.bgrewriteaof())
                info = client.info("persistence")
                if not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]):
                    is_rewritten = info["aof_last_bgrewrite_status"] == "ok"
                    return bool(is_rewritten and client.config_set("min-replicas-to-write", "0"))
            time.sleep(0.01)
    return False


def _explain_failure(program: str, log: Path) -> str:
    if _NEWER_FORMAT.search(log.read_text(errors="replace")):
        return (
            f"{program} does not know the format of the data in {log.parent}: install the newer "
            f"Redis or Valkey that wrote it, or choose another directory with --data (see {log})"
        )
    return f"{program} could not start: see {log}"


@contextmanager
def run_fake_redis(port: int) -> Iterator[None]:
    """Run fakeredis in this process, on `port` so that other commands can reach it."""
    with TcpFakeServer((LOOPBACK, port)) as server:
        server.daemon_threads = True
        # It writes each reply of a pipeline separately, and all but the first would wait 40 ms.
        server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
