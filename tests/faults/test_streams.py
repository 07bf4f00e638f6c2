"""Entries and streams that are removed before the worker reads them."""

import numpy as np
import pytest

from tests.servers import wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)

X, Y = make_drifting_stream(600)


@pytest.fixture(autouse=True)
def _learn_first_hundred(server, db):
    add_plain_entries(db, get_input_stream("m"), X[:100], Y[:100], range(1001, 1101))
    drain_backlog(server.url)


@pytest.mark.parametrize("remaining", [0, 1, 200])
def test_trimmed_plain_entries_are_counted_as_lost(server, db, client, remaining):
    add_plain_entries(db, get_input_stream("m"), X[100:], Y[100:])
    db.xtrim(get_input_stream("m"), remaining, approximate=False)
    drain_backlog(server.url)
    rows = np.r_[:100, 600 - remaining : 600]
    assert_one_pass(client, "m", X[rows], Y[rows], lost=500 - remaining)


def test_trimmed_packed_entries_count_all_their_rows(server, db, client, caplog):
    client.push("m", X[100:300], Y[100:300])
    add_plain_entries(db, get_input_stream("m"), X[300:310], Y[300:310])
    client.push("m", X[310], Y[310])
    client.push("m", X[311:], Y[311:])
    db.xtrim(get_input_stream("m"), 1, approximate=False)
    drain_backlog(server.url)
    rows = np.r_[:100, 311:600]
    assert_one_pass(client, "m", X[rows], Y[rows], lost=211)
    assert "211 observations were removed unread" in caplog.text


def test_deleted_entries_are_counted_as_lost(server, db, client):
    ids = add_plain_entries(db, get_input_stream("m"), X[100:], Y[100:])
    db.xdel(get_input_stream("m"), ids[0], ids[250], ids[-1])
    drain_backlog(server.url)
    rows = np.delete(np.arange(600), [100, 350, 599])
    assert_one_pass(client, "m", X[rows], Y[rows], lost=3)


@pytest.mark.parametrize(
    "ids", [None, range(1, 101), range(1001, 1101)], ids=["later", "lower", "same"]
)
@pytest.mark.parametrize("is_drained_between", [True, False])
def test_recreated_stream_is_read_from_its_start(server, db, client, ids, is_drained_between):
    client.push("m", X[100:500], Y[100:500])
    db.delete(get_input_stream("m"))
    if is_drained_between:
        drain_backlog(server.url)
    add_plain_entries(db, get_input_stream("m"), X[500:], Y[500:], ids)
    drain_backlog(server.url)
    rows = np.r_[:100, 500:600]
    assert "deleted" in assert_one_pass(client, "m", X[rows], Y[rows], lost=400).notice


@pytest.mark.usefixtures("short_intervals")
def test_running_worker_detects_a_recreated_stream(db, client, worker):
    for start in range(100, 600, 100):
        db.delete(get_input_stream("m"))
        add_plain_entries(
            db, get_input_stream("m"), X[start : start + 100], Y[start : start + 100], range(1, 101)
        )
        wait_until(lambda: not db.xlen(get_input_stream("m")))
    assert_one_pass(client, "m", X, Y)
