"""Seeded random faults under load, then an exact comparison: `python -m tests.faults.chaos`."""

import argparse
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import redis

from streamlr import Client
from tests.faults.proxy import COMMIT, INSPECT, PUSH, READ, Proxy
from tests.servers import RedisServer, run_worker_process, suspend_process, wait_until
from tests.worker.measure import assert_one_pass, get_input_stream

INPUT_KINDS = ["push", "producer", "plain", "source"]
MODELS = [f"{input_kind}-{kind}" for input_kind in INPUT_KINDS for kind in ("single", "keyed")]
KEYS = np.array(["web-1", "web.2", "db/3 {a}", "Zürich", "50% load"])
MULTI, EXEC = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"
WEIGHTS = {
    "drop message": 8, "delay message": 3, "close connections": 2, "kill worker": 1.5,
    "suspend worker": 2, "suspend server": 1, "restart server": 1, "flush scripts": 1,
    "fill server": 1, "tear commit": 1,
}  # fmt: skip


class LoadGenerator:
    """One model's producer. It records all rows that it has sent."""

    def __init__(self, name, seed, client, db):
        self.name, self.sent = name, []
        self._input_kind, self._client, self._db = name.partition("-")[0], client, db
        self._keyed = name.endswith("keyed")
        self._random, self._entries = np.random.default_rng(seed), 0
        keys = {"key_field": "host"} if self._keyed else {}
        if self._input_kind == "source":
            client.create(name, source=name, time_field="t", window=300, **keys)
        elif self._input_kind == "plain" and self._keyed:
            client.create(name, **keys)

    def run(self, stop):
        with self._client.producer(self.name, size=300) as producer:
            while not (self.sent and stop.wait(0.05)):
                rows = self._generate_rows(3000 if self._input_kind == "push" else 100)
                keys = KEYS[rows[4].astype(int)].tolist()
                if self._input_kind == "push":
                    self._client.push(self.name, *rows[:4], key=keys if self._keyed else None)
                elif self._input_kind == "producer":
                    for row, key in zip(rows[:4].T.tolist(), keys, strict=True):
                        producer.add(*row, key=key if self._keyed else None)
                else:
                    self._add_plain(rows, keys)
                self.sent.append(rows)

    def verify_states(self, client):
        """Assert that each regression matches one pass over its rows, and return their States."""
        *columns, keys = np.hstack(self.sent)
        if not self._keyed:
            return [assert_one_pass(client, self.name, *columns)]
        whole = client.wait(self.name, grace=30)
        assert (whole.n + whole.weightless + whole.rejected, whole.lost) == (len(keys), 0)
        return [
            assert_one_pass(client, f"{self.name}.{KEYS[key]}", *(c[keys == key] for c in columns))
            for key in np.unique(keys).astype(int)
        ]

    def _generate_rows(self, max_rows):
        n, slope = self._random.integers(1, max_rows), len(self.sent) // 40 % 3
        x, noise = self._random.normal(size=(2, n))
        y = np.where(self._random.random(n) < 0.001, np.nan, slope * x + noise)
        w = (
            np.ones(n)
            if self._input_kind == "source"
            else self._random.choice([0.0, 1, 1, 1, 2], n)
        )
        t = 1.8e9 + len(self.sent) + np.arange(n) / n
        return np.array([x, y, w, t, self._random.integers(len(KEYS), size=n)])

    def _add_plain(self, rows, keys):
        """Add `rows` as plain entries. Explicit ids make XADD safe to retry."""
        stream = self.name if self._input_kind == "source" else get_input_stream(self.name)

        def attempt():
            pipeline = self._db.pipeline()
            for index, (x, y, w, t) in enumerate(rows[:4].T.tolist()):
                fields = {"x": x, "y": y, "w": w, "t": t, "host": keys[index]}
                pipeline.xadd(stream, fields, self._entries + 1 + index)
            return pipeline.execute(raise_on_error=False)

        wait_until(attempt, 120, redis.RedisError)
        self._entries += rows.shape[1]


class FaultInjector(ExitStack):
    """Runs a server and two workers behind a proxy, and injects faults into them."""

    def __init__(self, directory, seed):
        super().__init__()
        self._random, self._timers, self._interceptions = random.Random(seed), [], []
        # With everysec, Redis postpones writes during an fsync, and a kill could lose them.
        options = "--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", 0
        self.server = self.enter_context(RedisServer(directory, *options))
        self.proxy = self.enter_context(Proxy(self.server.port))
        self._log = self.enter_context((directory / "workers.log").open("w"))
        self.workers = [self._start_worker() for _ in range(2)]

    def inject_fault(self, fault):
        getattr(self, fault.replace(" ", "_"))()
        time.sleep(self._random.uniform(0, 0.6))

    def wait_until_faults_end(self):
        for timer in self._timers:
            timer.join()
        wait_until(lambda: all(each.triggered.is_set() for each in self._interceptions), 120)

    def drop_message(self):
        self._intercept_any(self._random.choice(["drop reply", "drop reply", "drop request"]))

    def delay_message(self):
        self._schedule_action(
            self._random.uniform(0.2, 3), self._intercept_any("delay").released.set
        )

    def close_connections(self):
        self.proxy.close_connections()

    def kill_worker(self):
        number = self._random.randrange(2)
        assert self.workers[number].poll() is None, "a worker has exited unexpectedly"
        self.workers[number].kill()
        self.workers[number] = self._start_worker()

    def suspend_worker(self):
        worker = self._random.choice(self.workers)
        worker.send_signal(signal.SIGSTOP)
        self._schedule_action(
            self._random.choice([0.1, 1, 1, 7]), worker.send_signal, signal.SIGCONT
        )

    def suspend_server(self):
        with suspend_process(self.server.process):
            time.sleep(self._random.uniform(0, 1))

    def restart_server(self):
        self.server.restart()

    def tear_commit(self):
        """Simulate a power cut inside the last commit, and then restart a second time."""
        self.server.kill()
        file = self.server.get_append_only_file()
        data = file.read_bytes()
        if (inside := data.rfind(b"\r\nledger\r\n")) > 0:
            start, end = data.rindex(MULTI, 0, inside), data.index(EXEC, inside) + len(EXEC)
            # The later pushes have been acknowledged, so they move in front of the commit.
            data = data[:start] + data[end:] + data[start : self._random.randrange(start, end)]
            file.write_bytes(data)
        self.server.start()
        size = file.stat().st_size
        # Until a transaction follows the fragment, Redis would drop all writes after it.
        wait_until(lambda: EXEC in file.read_bytes()[size:], 120)
        self.server.restart()
        self.server.redis.bgrewriteaof()
        wait_until(lambda: not file.exists(), 120)

    def flush_scripts(self):
        self.server.redis.script_flush()

    def fill_server(self):
        self.server.redis.config_set("maxmemory", 1)
        time.sleep(self._random.uniform(0, 0.5))
        self.server.redis.config_set("maxmemory", 0)

    def _intercept_any(self, kind):
        interception = self.proxy.intercept_request(
            self._random.choice([COMMIT, COMMIT, PUSH, PUSH, READ, INSPECT]), kind
        )
        self._interceptions.append(interception)
        return interception

    def _start_worker(self):
        with Client(self.server.url) as client:
            process = self.enter_context(run_worker_process(self.proxy.url, self._log))
            wait_until(lambda: process.pid in [worker.pid for worker in client.workers()], 120)
        return process

    def _schedule_action(self, seconds, action, *arguments):
        self._timers.append(timer := threading.Timer(seconds, action, arguments))
        timer.start()


def run_chaos(directory, faults, seed):
    """Inject each of `faults` under load, verify every model, and return a summary."""
    with FaultInjector(directory, seed) as injector, ThreadPoolExecutor(len(MODELS)) as pool:
        client, stop = Client(injector.proxy.url, timeout=120), threading.Event()
        db = redis.Redis.from_url(injector.server.url)
        loads = [LoadGenerator(name, [seed, i], client, db) for i, name in enumerate(MODELS)]
        running = [pool.submit(load.run, stop) for load in loads]
        try:
            for fault in faults:
                injector.inject_fault(fault)
            injector.wait_until_faults_end()
        finally:
            stop.set()
        for load in running:
            load.result()
        with Client(injector.server.url, timeout=120) as verifier:
            states = [state for load in loads for state in load.verify_states(verifier)]
            commits = sum(verifier.state(name).version for name in MODELS)
        assert [worker.poll() for worker in injector.workers] == [None, None]
    assert "stopped learning" not in (directory / "workers.log").read_text()
    sent = sum(state.n + state.weightless + state.rejected for state in states)
    return (
        f"seed {seed}: {sent:,} observations and {sum(s.drift.events for s in states)} events in "
        f"{commits:,} commits were exact through {len(faults)} faults: "
        + ", ".join(f"{fault} {count}" for fault, count in Counter(faults).most_common())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    selected = random.Random(options.seed).choices([*WEIGHTS], WEIGHTS.values(), k=options.faults)
    with tempfile.TemporaryDirectory() as temporary:
        print(run_chaos(Path(temporary), selected, options.seed))
