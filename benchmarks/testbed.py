"""A private Redis server with a streamlr worker and a river worker."""

import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import hiredis
import numpy as np
import redis

from benchmarks.river_worker import STREAM
from benchmarks.timing import generate_line
from streamlr import Client
from tests.servers import RedisServer, run_worker_process, wait_until


class Testbed(NamedTuple):
    url: str
    db: redis.Redis
    client: Client
    streamlr_worker: subprocess.Popen
    river_worker: subprocess.Popen

    def xadd(self, entries):
        """Add plain entries, each a key and its fields, as fast as the server takes them."""
        connection = self.db.connection_pool.get_connection()
        packed = [hiredis.pack_command(("XADD", key, "*", *fields)) for key, *fields in entries]
        for start in range(0, len(packed), 10_000):
            commands = packed[start : start + 10_000]
            connection.send_packed_command([b"".join(commands)])
            for _ in commands:
                connection.read_response()
        self.db.connection_pool.release(connection)

    def drain(self, worker, entries, is_done):
        """Return the seconds per entry that a paused `worker` takes for a backlog of `entries`."""
        worker.send_signal(signal.SIGSTOP)
        self.xadd(entries)
        start = time.perf_counter()
        worker.send_signal(signal.SIGCONT)
        while not is_done():
            assert worker.poll() is None, "the worker has exited"
            time.sleep(max(2e-4, (time.perf_counter() - start) / 200))
        return (time.perf_counter() - start) / len(entries)

    def drain_streamlr(self, model, rows):
        key = get_input_stream(model)
        return self.drain(
            self.streamlr_worker, [(key, *row) for row in rows], lambda: not self.db.xlen(key)
        )

    def drain_river(self, rows):
        def is_done():
            (group,) = self.db.xinfo_groups(STREAM)
            return group["lag"] == group["pending"] == 0

        seconds = self.drain(self.river_worker, [(STREAM, *fields) for fields in rows], is_done)
        self.db.xtrim(STREAM, 0, approximate=False)
        return seconds


def get_input_stream(model):
    return f"streamlr:{{{model}}}:in"


def generate_plain_rows(n, seed=0):
    """Return the fields of `n` entries, with 17-digit values, which are the slowest to parse."""
    return [
        ("x", x, "y", y) for x, y in zip(*(v.tolist() for v in generate_line(n, seed)), strict=True)
    ]


def generate_feature_rows(n, names):
    values = np.random.default_rng(0).normal(size=(n, len(names) + 1))
    values[:, -1] += values[:, :-1].sum(axis=1)
    return [(*chain(*zip([*names, "y"], row, strict=True)),) for row in values.tolist()]


@contextmanager
def start_testbed():
    with (
        tempfile.TemporaryDirectory() as directory,
        RedisServer(Path(directory)) as server,
        run_worker_process(server.url) as streamlr_worker,
        Client(server.url) as client,
    ):
        river_worker = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.river_worker", server.url]
        )
        try:
            wait_until(lambda: client.workers() and server.redis.exists(STREAM), timeout=120)
            yield Testbed(server.url, server.redis, client, streamlr_worker, river_worker)
        finally:
            river_worker.kill()
