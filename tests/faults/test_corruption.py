"""Corrupt stored data is reported and left unchanged, and the other models continue."""

import re

import numpy as np
import pytest

from streamlr.errors import DamagedError
from tests.servers import run_worker_thread, wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)

CHECKPOINT = "streamlr:{m}:checkpoint"
X, Y = make_drifting_stream(9000)
Y[-1] = np.nan


@pytest.fixture(autouse=True)
def _learn_half(server, db, client):
    client.create("m")
    for rows in (
        slice(5000),
        slice(5000, 5100),
    ):  # enough to save the regression, and then a journal entry
        client.push("m", X[rows], Y[rows])
        drain_backlog(server.url)
    client.push("m", X[5100:], Y[5100:])
    client.push("other", [1, 2], [1, 2])


def flip_bit(data):
    return data[:40] + bytes([data[40] ^ 1]) + data[41:]


def assert_only_model_stops(server, client, message):
    with pytest.raises(DamagedError, match=f"m: .*{message}"):
        drain_backlog(server.url)
    stopped, other = client.models()
    assert re.search(message, stopped.trouble)
    assert (other.state.n, other.trouble) == (2, None)


@pytest.mark.parametrize(
    ("field", "corrupt", "message"),
    [
        ("head", None, "damaged"),
        ("head", lambda head: head[:8] + b"\x09" + head[9:], "format 9"),
        ("line:", flip_bit, "damaged"),
        ("line:", None, "damaged"),
        ("ledger", flip_bit, "damaged"),
        ("ledger", None, "damaged"),
        ("settings", lambda _: b'{"colour": "red"}', "newer streamlr"),
        ("settings", lambda _: b'{"intercept": false}', "other settings"),
        ("pushed_extra", lambda _: b"many", "damaged"),
    ],
)
def test_corrupt_checkpoint_is_unchanged_until_repaired(
    server, db, client, field, corrupt, message
):
    good = db.hget(CHECKPOINT, field)
    db.hset(CHECKPOINT, field, corrupt(good)) if corrupt else db.hdel(CHECKPOINT, field)
    damaged = db.hgetall(CHECKPOINT)
    assert_only_model_stops(server, client, message)
    assert db.hgetall(CHECKPOINT) == damaged
    assert client.state("m").n == 5100

    db.hset(CHECKPOINT, field, good)
    drain_backlog(server.url)
    assert_one_pass(client, "m", X, Y)
    assert client.info("m").trouble is None


def test_reader_raises_if_a_regression_is_missing(db, client):
    db.hdel(CHECKPOINT, "line:")
    with pytest.raises(DamagedError, match="a regression is missing"):
        client.between("m")


@pytest.mark.parametrize("corrupt", ["delete", "alter"])
def test_corrupt_journal_stops_the_model_until_repaired(server, db, client, corrupt):
    journal = "streamlr:{m}:journal"
    ((entry_id, fields),) = db.xrange(journal)
    db.delete(journal)
    if corrupt == "alter":
        db.xadd(journal, fields | {b"ys": flip_bit(fields[b"ys"])}, entry_id)
    assert_only_model_stops(server, client, "damaged: .*journal")

    db.delete(journal)
    db.xadd(journal, fields, entry_id)
    drain_backlog(server.url)
    assert_one_pass(client, "m", X, Y)


@pytest.mark.usefixtures("short_intervals")
def test_missing_checkpoint_is_reported_as_damaged(server, db, client, caplog):
    with run_worker_thread(server.url):
        client.wait("m")
        db.delete(CHECKPOINT)
        client.push("m", 1, 1)
        with pytest.raises(DamagedError, match="queued for 'm', but the checkpoint is missing"):
            client.wait("m")
        assert client.state("m").n == 8999
        assert caplog.text.count("stopped learning") == 1

        client.reset("m")
        client.push("m", X, Y)
        wait_until(lambda: client.state("m").n)
        assert_one_pass(client, "m", X, Y)


@pytest.mark.parametrize("part", ["in", "checkpoint", "events", "rejected", "journal", "commands"])
def test_key_of_the_wrong_type_stops_only_its_model(server, db, client, part):
    key = f"streamlr:{{m}}:{part}"
    db.set(key, "mine")
    assert_only_model_stops(server, client, f"{key} holds the wrong type")
    assert (db.get(key), client.state("m").n) == (b"mine", 5100)

    client.reset("m")
    client.push("m", X, Y)
    drain_backlog(server.url)
    assert_one_pass(client, "m", X, Y)


@pytest.mark.parametrize("part", ["in", "checkpoint", "receipts"])
def test_push_names_a_key_of_the_wrong_type_and_adds_nothing(db, client, part):
    db.set(f"streamlr:{{m}}:{part}", "mine")
    writes = db.info("persistence")["rdb_changes_since_last_save"]
    with pytest.raises(DamagedError, match=f":{part} holds the wrong type"):
        client.push("m", 1, 1, idempotency_key="k")
    assert db.info("persistence")["rdb_changes_since_last_save"] == writes


@pytest.mark.parametrize("key", ["{m}:state", "{m}:trouble", "{m}:receipts", "models", "workers"])
def test_wrong_type_in_an_optional_key_does_not_stop_learning(server, db, client, key):
    db.delete(f"streamlr:{key}")
    db.rpush(f"streamlr:{key}", "mine")
    drain_backlog(server.url)
    assert_one_pass(client, "m", X, Y)
    assert [info.trouble for info in client.models()] == [None, None]


@pytest.mark.parametrize("published", [None, b"{", b"\xff"])
def test_corrupt_state_raises_until_the_next_commit(server, db, client, published):
    key = "streamlr:{m}:state"
    db.set(key, published) if published else db.delete(key)
    with pytest.raises(DamagedError, match="published State"):
        client.state("m")
    assert "published State" in client.info("m").trouble
    drain_backlog(server.url)
    assert_one_pass(client, "m", X, Y)


@pytest.mark.parametrize("log", ["events", "rejected"])
def test_foreign_entry_in_a_log_raises(db, client, log):
    db.xadd(f"streamlr:{{m}}:{log}", {b"\xff": "mine"})
    with pytest.raises(DamagedError, match="damaged"):
        getattr(client, log)("m")


def test_xadd_during_checkpoint_corruption_is_learned_after_repair(server, db, client):
    good = db.hget(CHECKPOINT, "ledger")
    db.hset(CHECKPOINT, "ledger", flip_bit(good))
    add_plain_entries(db, get_input_stream("m"), [7], [7])
    db.hset(CHECKPOINT, "ledger", good)
    drain_backlog(server.url)
    assert_one_pass(client, "m", [*X, 7], [*Y, 7])
