"""A model that is loaded again is bit-identical, after any operations and commits."""

import numpy as np
import pytest

from streamlr import Client, Regression
from streamlr.errors import DamagedError, InputError, UnknownModelError
from streamlr.store.models import commands
from streamlr.store.schema.requests import COMMAND_FIELD, Command
from streamlr.transport.executor import RedisExecutor
from tests.servers import run_worker_thread, wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_matches_regression,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)


class RandomOperations:
    """Applies random operations to a model, and to a reference Regression for each key."""

    def __init__(self, url, seed, keys):
        self.client, self._executor = Client(url), RedisExecutor(url)
        self._random, self._keys, self._time = np.random.default_rng(seed), keys, 1.8e9
        self._settings = {"key_field": "host"} if any(keys) else {}
        self.client.create("m", **self._settings)
        self.regressions, self.sent = {}, 0

    def push(self):
        n = int(self._random.choice([1, 10, 300, 3000]))
        x, y = make_drifting_stream(n, self._random.integers(1000))
        t, self._time = self._time + np.arange(n), self._time + n
        keys = self._random.choice(self._random.choice(self._keys, 4), n)
        self.client.push("m", x, y, t=t, key=keys if any(self._keys) else None)
        for key in set(keys.tolist()):
            rows = keys == key
            self.regressions.setdefault(key, Regression(**self._settings)).learn(
                x[rows], y[rows], t=t[rows]
            )
        self.sent += n

    def change(self):
        changes = {"window": int(self._random.choice([20, 300, 2000]))}
        self._send(action="change", changes=changes)
        self._settings |= changes
        for regression in self.regressions.values():
            regression.settings = regression.settings.changed(**changes)

    def forget(self):
        key = self._choose_key()
        last = self.regressions[key].state.n
        if last > 10 and not self.regressions[key].state.forgotten:
            self._send(action="forget", key=key, since=last - 5, until=last - 2)
            self.regressions[key].forget(last - 5, last - 2)

    def remove(self):
        if (key := self._choose_key()) and len(self.regressions) > 1:
            self._send(action="remove", keys=[key])
            del self.regressions[key]

    def _choose_key(self):
        return str(self._random.choice(sorted(self.regressions)))

    def _send(self, **fields):
        self._executor.run(commands.send_command("m", Command(**fields)))

    def run_steps(self, steps):
        self.push()
        for _ in range(steps):
            self._random.choice([self.push] * 4 + [self.change, self.forget, self.remove])()

    def verify_states(self):
        state = self.client.wait("m")
        assert state.n + state.forgotten + state.rejected == self.sent
        for key, regression in self.regressions.items():
            name = f"m.{key}" if key else "m"
            assert_matches_regression(self.client, name, regression)
            assert self.client.points(name) == regression.points()


@pytest.mark.parametrize("keys", [[""], list("abcdefgh")], ids=["plain", "keyed"])
@pytest.mark.parametrize("seed", range(3))
def test_random_operations_replay_bit_identically(server, monkeypatch, keys, seed):
    monkeypatch.setattr("streamlr.store.checkpoint.saver.MAX_SAVED_PER_COMMIT", 2)
    operations = RandomOperations(server.url, seed, keys)
    for _ in range(4):
        operations.run_steps(4)
        drain_backlog(server.url)
        operations.verify_states()
        with run_worker_thread(server.url):
            operations.run_steps(6)  # the worker then stops at an arbitrary point
    with run_worker_thread(server.url):
        wait_until(operations.client.workers)
        operations.verify_states()


@pytest.mark.parametrize("keys", [None, 20])
def test_journal_stays_smaller_than_the_saved_regressions(server, keys):
    db, key = server.redis, keys and np.arange(1000) % keys
    with Client(server.url) as client, run_worker_thread(server.url):
        for seed in range(100):
            client.push("m", *make_drifting_stream(1000, seed), key=key, wait=True)
    journal, regressions = (
        db.memory_usage(f"streamlr:{{m}}:{part}", samples=0) for part in ("journal", "checkpoint")
    )
    assert journal < 1.5 * regressions


def test_settings_changes_do_not_accumulate_in_the_journal(server):
    """Loading the model would apply each of them to every regression."""
    with Client(server.url) as client, run_worker_thread(server.url):
        client.push("m", *make_drifting_stream(200), key=np.arange(200) % 100, wait=True)
        for window in range(100, 120):
            client.create("m", window=window)
        assert client.between("m.7").n == 2
    assert server.redis.xlen("streamlr:{m}:journal") < 10


def test_command_follows_earlier_source_entries(server, monkeypatch):
    monkeypatch.setattr("streamlr.worker.processor.MAX_COMMIT_ENTRIES", 1)
    client, (x, y) = Client(server.url), make_drifting_stream(3000)
    client.create("m", source="ticks")
    add_plain_entries(server.redis, "ticks", x, y)
    RedisExecutor(server.url).run(
        commands.send_command("m", Command(action="forget", since=2991, until=3000))
    )
    drain_backlog(server.url)
    assert (client.state("m").n, client.state("m").forgotten) == (2990, 10)


def test_command_sent_twice_is_executed_once(server):
    client, executor = Client(server.url), RedisExecutor(server.url)
    command = Command(action="remove")
    for _ in range(2):
        client.push("m", 1, 1, key="a")
        executor.run(commands.send_command("m", command))
    assert executor.run(commands.read_result("m", command)) is None
    drain_backlog(server.url)
    executor.run(commands.send_command("m", command))
    drain_backlog(server.url)
    assert executor.run(commands.read_result("m", command))
    assert client.state("m.a").n == 1


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"action": "forget", "key": "nobody", "since": 1}, UnknownModelError),
        ({"action": "forget", "since": 1}, InputError),
        ({"action": "change", "changes": {"window": -1}}, InputError),
        ({"action": "restore", "key": "a", "data": b"junk"}, DamagedError),
    ],
)
def test_failed_command_changes_nothing(server, fields, error):
    client, executor, command = Client(server.url), RedisExecutor(server.url), Command(**fields)
    client.push("m", [1, 2], [1, 2], key="a")
    executor.run(commands.send_command("m", command))
    client.push("m", 3, 3, key="a")
    drain_backlog(server.url)
    with pytest.raises(error):
        executor.run(commands.read_result("m", command))
    assert (client.state("m").key_count, client.state("m.a").n) == (1, 3)


def test_trimmed_command_gets_an_error_result(server):
    client, executor, command = (
        Client(server.url),
        RedisExecutor(server.url),
        Command(action="remove"),
    )
    client.push("m", 1, 1, key="a")
    drain_backlog(server.url)
    executor.run(commands.send_command("m", command))
    server.redis.xtrim(get_input_stream("m"), 0, approximate=False)
    drain_backlog(server.url)
    with pytest.raises(DamagedError, match="removed from the stream"):
        executor.run(commands.read_result("m", command))


def test_xadd_alone_cannot_send_a_command(server):
    client = Client(server.url)
    client.push("m", 1, 1, key="a")
    server.redis.xadd(get_input_stream("m"), {COMMAND_FIELD: Command(action="remove").dump()})
    drain_backlog(server.url)
    assert (client.state("m").key_count, client.state("m").rejected) == (1, 1)


def test_key_restarts_after_all_keys_are_removed(server):
    client = Client(server.url)
    client.push("m", [1, 2], [1, 2], key="a")
    drain_backlog(server.url)
    RedisExecutor(server.url).run(commands.send_command("m", Command(action="remove")))
    client.push("m", [1, 2, 3], [3, 6, 9], key="a")
    for _ in range(2):
        drain_backlog(server.url)
        assert (client.between("m.a").n, client.between("m.a").slope) == (3, pytest.approx(3))
    assert (client.state("m").forgotten, server.redis.xlen("streamlr:{m}:journal")) == (2, 1)


def test_long_window_is_bit_identical_across_commit_sizes(server):
    client, regression = Client(server.url), Regression(window=100_000)
    client.create("m", window=100_000)
    # Saved at once; journaled; due part of the way through a commit; and journaled again.
    for seed, n in enumerate([200_000, 70_000, 400_000, 10, 10]):
        x, y = make_drifting_stream(n, seed)
        t = 1.8e9 + 1e6 * seed + np.arange(n)
        client.push("m", x, y, t=t)
        regression.learn(x, y, t=t)
        drain_backlog(server.url)
        assert_matches_regression(client, "m", regression)
