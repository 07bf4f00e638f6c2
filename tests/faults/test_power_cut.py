"""An append-only file that ends inside a transaction.

Redis skips the fragment at its next start, but replays it at the start after that.
"""

import os

import numpy as np
import pytest

from streamlr import Client
from streamlr.store.models.commands import send_command
from streamlr.store.schema.requests import Command
from streamlr.transport.executor import RedisExecutor
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)

LEDGER = b"\r\nledger\r\n"


def cut_power(server, inside, before):
    """Cut the last transaction that holds `inside` at its first `before`, and start again."""
    server.kill()
    file = server.get_append_only_file()
    data = file.read_bytes()
    start = data.rindex(b"MULTI\r\n", 0, data.rindex(inside))
    os.truncate(file, data.index(b"\r\n" + before, start) + 4)
    server.start()
    server.redis.delete("streamlr:workers")


def tear_next_commit(server, before):
    drain_backlog(server.url)
    cut_power(server, LEDGER, before)


@pytest.mark.parametrize("size", [1000, 5000], ids=["script", "transaction"])
@pytest.mark.parametrize("before", [b"XADD", b"ZADD", b"HSET", b"EXEC"])
@pytest.mark.parametrize("learn_between_restarts", [False, True])
def test_torn_push_is_retried_and_counted_once(server, size, before, learn_between_restarts):
    x, y = make_drifting_stream(4 * size)

    def push(*parts):
        with Client(server.url) as client:
            for part in parts:
                rows = slice(part * size, (part + 1) * size)
                client.push("m", x[rows], y[rows], idempotency_key=f"part {part}")

    push(0, 1)
    cut_power(server, b"tallied", before)
    push(1, 2)
    if learn_between_restarts:
        drain_backlog(server.url)
    server.restart()
    push(3)
    drain_backlog(server.url)
    assert_one_pass(Client(server.url), "m", x, y)


@pytest.mark.parametrize(("keyed", "size"), [(False, 50), (False, 6000), (True, 50), (True, 6000)])
@pytest.mark.parametrize("before", [b"SET\r\n", b"HSET\r\n", b"XDEL\r\n", b"EXEC\r\n"])
def test_torn_commit_changes_no_fit_event_or_rejection(server, client, keyed, size, before):
    x, y = make_drifting_stream(100 + size + 30)
    y[120] = np.nan
    keys = np.arange(len(x)) % 2

    def push(rows):
        client.push("m", x[rows], y[rows], key=keys[rows] if keyed else None)

    push(slice(100))
    drain_backlog(server.url)
    push(slice(100, -30))
    tear_next_commit(server, before)
    push(slice(-30, None))
    drain_backlog(server.url)
    server.restart()
    drain_backlog(server.url)
    for name, rows in {"m.0": keys == 0, "m.1": keys == 1}.items() if keyed else [("m", ...)]:
        assert_one_pass(client, name, x[rows], y[rows])
    assert len(client.rejected("m")) == 1


@pytest.mark.parametrize("is_first_commit", [False, True])
def test_torn_commit_saved_keys_that_its_retry_would_not(server, db, client, is_first_commit):
    """The new keys raise the journal's limit, so that the retry has no other reason to save."""
    x, y = make_drifting_stream(22_000)
    keys = np.arange(len(x)) % 20
    client.push("m", x[:2000], y[:2000], key=keys[:2000])
    if not is_first_commit:
        drain_backlog(server.url)
    client.push("m", x[2000:], y[2000:], key=keys[2000:])
    tear_next_commit(server, b"EXEC")
    client.push("m", np.ones(500), np.ones(500), key=[f"new-{i}" for i in range(500)])
    drain_backlog(server.url)
    events = client.events("m")
    server.restart()
    drain_backlog(server.url)
    assert (client.state("m").n, client.state("m").key_count) == (22_500, 520)
    assert client.events("m") == events != []
    assert db.xlen("streamlr:{m}:events") == len(events)
    assert_one_pass(client, "m.7", x[keys == 7], y[keys == 7])


@pytest.mark.parametrize("before", [b"HSET", b"XTRIM", b"XSETID", b"SET\r\n", b"EXEC"])
def test_torn_commit_is_replayed_before_any_retry(server, db, client, before):
    x, y = make_drifting_stream()
    client.push("m", x[:100], y[:100])
    drain_backlog(server.url)
    client.push("m", x[100:], y[100:])
    tear_next_commit(server, before)
    client.push("other", 1, 1)  # a transaction, whose EXEC ends the torn one too
    server.restart()
    drain_backlog(server.url)
    assert_one_pass(client, "m", x, y)


def test_view_of_torn_commit_is_not_served(server, db, client):
    x, y = make_drifting_stream(300)
    client.push("m", x[:200], y[:200], key="a")
    db.xadd("streamlr:{m}:wanted", {"view": "points:a"})
    tear_next_commit(server, b"EXEC")
    db.xtrim("streamlr:{m}:wanted", 0, approximate=False)
    client.push("m", x[200:], y[200:], key="a")
    drain_backlog(server.url)
    server.restart()
    drain_backlog(server.url)
    assert client.points("m.a").y == y.tolist()


@pytest.mark.parametrize("is_retried", [False, True])
def test_torn_commit_that_deletes_a_key(server, db, client, is_retried):
    """The replayed fragment has the new progress, but does not delete the key's regression."""
    client.push("m", *make_drifting_stream(6000), key=np.arange(6000) % 2)
    drain_backlog(server.url)
    RedisExecutor(server.url).run(send_command("m", Command(action="remove", keys=["0"])))
    tear_next_commit(server, b"HDEL\r\n$23\r\nstreamlr:{m}:checkpoint")
    client.push("m", 1, 1, key="1")
    if is_retried:
        drain_backlog(server.url)
    server.restart()
    for _ in range(2):
        drain_backlog(server.url)
        assert (client.state("m").key_count, client.between("m.1").n) == (1, 3001)
    assert not db.hexists("streamlr:{m}:checkpoint", "line:0")


@pytest.mark.parametrize("before", [b"UNLINK", b"HSET"])
def test_torn_reset_is_not_replayed(server, db, client, before):
    x, y = make_drifting_stream()
    client.push("m", x[:5000], y[:5000])
    drain_backlog(server.url)
    file = server.get_append_only_file()
    size = file.stat().st_size
    client.reset("m")
    server.kill()
    os.truncate(file, file.read_bytes().index(before, size) + 2)
    server.start()
    first = 0 if db.exists("streamlr:{m}:state") else 5000
    add_plain_entries(db, get_input_stream("m"), x[5000:5050], y[5000:5050])
    drain_backlog(server.url)
    server.restart()
    client.push("m", x[5050:], y[5050:])
    drain_backlog(server.url)
    assert_one_pass(client, "m", x[first:], y[first:])
