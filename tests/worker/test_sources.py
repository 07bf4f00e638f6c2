"""Models that learn from a stream of the user's own."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from streamlr import Client
from streamlr.errors import ConflictError, DamagedError, InputError
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    make_drifting_stream,
)

X, Y = make_drifting_stream(600)


def test_models_share_a_source_without_modifying_it(db, client, worker):
    add_plain_entries(db, "ticks", X[:200], Y[:200])
    client.create("all", source="ticks")
    client.create("new", source="ticks", start="now")
    client.create("flipped", source="ticks", x_field="y", y_field="x")
    add_plain_entries(db, "ticks", X[200:], Y[200:])
    assert_one_pass(client, "all", X, Y)
    assert_one_pass(client, "new", X[200:], Y[200:])
    assert_one_pass(client, "flipped", Y, X)
    client.reset("all")
    assert_one_pass(client, "all", X, Y)
    client.delete("all")
    assert (db.xlen("ticks"), db.xinfo_groups("ticks")) == (600, [])


def test_source_field_names_are_configurable(db, client):
    fields = {"x_field": "load", "y_field": "ms", "weight_field": "hits", "time_field": "at"}
    client.create("m", source="log", **fields)
    client.create("timed", source="log", x_field="@time", y_field="ms")
    for i in 1, 2, 3:
        db.xadd("log", {"ms": 2 * i, "load": i, "hits": i, "at": 50 + i, "xs": "?"}, 1000 * i)
    db.xadd("log", {"ms": 8, "load": 4, "at": 54}, 4000)
    drain_backlog(db)
    state, timed = client.state("m"), client.state("timed")
    assert (state.n, state.slope, state.weight, state.newest_at) == (3, 2, 6, 53)
    assert [reject.reason for reject in client.rejected("m")] == ["hits is missing"]
    assert (timed.n, timed.slope, timed.x_is_time) == (4, 2, True)


def test_only_entries_trimmed_before_reading_are_lost(db, client):
    add_plain_entries(db, "ticks", X[:200], Y[:200])
    db.xtrim("ticks", 100, approximate=False)
    client.create("m", source="ticks")
    assert client.info("m").backlog == 100
    drain_backlog(db)
    add_plain_entries(db, "ticks", X[200:], Y[200:])
    db.xtrim("ticks", 300, approximate=False)
    drain_backlog(db)
    rows = np.r_[100:200, 300:600]
    assert_one_pass(client, "m", X[rows], Y[rows], lost=100)


@pytest.mark.parametrize("first_id", [1, 5000])
@pytest.mark.parametrize("cut", [100, 300, 500])
def test_recreated_source_is_read_from_its_start(db, client, first_id, cut):
    client.create("m", source="ticks")
    add_plain_entries(db, "ticks", X[:cut], Y[:cut], range(1000, 1000 + cut))
    drain_backlog(db)
    db.delete("ticks")
    add_plain_entries(db, "ticks", X[cut:], Y[cut:], range(first_id, first_id + 600 - cut))
    assert client.info("m").backlog == 600 - cut
    drain_backlog(db)
    assert "deleted" in assert_one_pass(client, "m", X, Y).notice


def test_settings_change_keeps_the_start_position(db, client):
    client.create("m", source="ticks", start="now")
    add_plain_entries(db, "ticks", X, Y)
    client.create("m", window=50)
    client.create("m", source="ticks", start="now")
    drain_backlog(db)
    assert_one_pass(client, "m", X, Y)


def test_source_can_change_only_while_the_model_is_empty(db, client):
    add_plain_entries(db, "a", X[:100], Y[:100])
    add_plain_entries(db, "b", X[100:], Y[100:])
    client.create("m", source="b")
    client.create("m", source="a")
    drain_backlog(db)
    with pytest.raises(ConflictError, match="source"):
        client.create("m", source="b")
    assert_one_pass(client, "m", X[:100], Y[:100])
    client.reset("m", source="b")
    drain_backlog(db)
    assert_one_pass(client, "m", X[100:], Y[100:])


def test_invalid_source_raises(db, client):
    client.create("m", source="ticks")
    db.set("ticks", "text")
    for key in "ticks", "streamlr:{other}:in":
        with pytest.raises(InputError, match="source"):
            client.create("another", source=key)
    assert "ticks holds the wrong type" in client.info("m").trouble
    with pytest.raises(DamagedError, match="ticks"):
        drain_backlog(db)


@pytest.mark.parametrize("small_before", [0, 1, 50_000], ids=["uniform", "new", "long source"])
def test_large_entries_are_read_in_small_pages(server, monkeypatch, small_before):
    monkeypatch.setattr("streamlr.store.streams.reader.TARGET_PAGE_BYTES", 200_000)
    fill = "for i = 1, ARGV[1] do redis.call('XADD', KEYS[1], '*', 'x', i, 'y', i, 0, ARGV[2]) end"
    db, client = server.redis, Client(server.url)
    db.eval(fill, 1, "ticks", small_before, "")
    client.create("m", source="ticks", start="now" if small_before > 1 else "beginning")
    db.eval(fill, 1, "ticks", 50, bytes(200_000))
    db.eval(fill, 1, "ticks", int(small_before == 1), "")
    with db.monitor() as monitor:
        drain_backlog(server.url)
        db.echo("end")
        commands = iter(lambda: monitor.next_command()["command"], "ECHO end")
        counts = [int(each.split()[-1]) for each in commands if each.startswith("XRANGE ticks")]
    assert client.state("m").n == (52 if small_before == 1 else 50)
    assert len(counts) > 15
    assert max(counts[:-1]) <= 3  # the last read takes the remainder


def test_dotted_paths_read_a_json_field(db, client):
    fields = {"x_field": "message.cpu.load", "y_field": "message.http.ms.1"}
    client.create("m", source="log", time_field="message.at", key_field="message.host", **fields)
    big = 2**60
    for i, host in enumerate(["a", "a", "a", 7]):
        at = f"2027-01-05T12:00:0{i}.123456789+02:00"
        message = {"cpu": {"load": big + i}, "http.ms": [0, str(3 * i)], "host": host, "at": at}
        db.xadd("log", {"message": json.dumps(message)})
    db.xadd("log", {"message": json.dumps(message | {"cpu": {"load": None}})})
    db.xadd("log", {"message": json.dumps(message | {"cpu": {"load": {"user": 1}}})})
    db.xadd("log", {"message": json.dumps(message | {"at": "noon"})})
    db.xadd("log", {"message": "{"})
    db.xadd("log", {"message": json.dumps(message), "message.host": "literal"})
    drain_backlog(db)
    assert [(info.key, info.n) for info in client.keys("m")] == [("7", 1), ("a", 3), ("literal", 1)]
    state = client.state("m.a")
    assert state.slope == pytest.approx(3)
    assert state.newest_at == datetime(2027, 1, 5, 10, 0, 2, 123456, UTC).timestamp()
    assert [reject.reason for reject in client.rejected("m")] == [
        "message.cpu.load is missing",
        "message.cpu.load is not a number",
        "message.at is not a number",
        "message.host is missing",
    ]


@pytest.mark.parametrize("time_field", [None, "day"])
def test_iso_dates_as_x(db, client, time_field):
    client.create("m", source="log", x_field="day", time_field=time_field)
    for day, y in ("2027-01-01", 1), ("2027-01-02T00:00:00Z", 2), (7, 9), ("2027-01-03 00:00", 3):
        db.xadd("log", {"day": day, "y": y})
    drain_backlog(db)
    state = client.state("m")
    assert (state.n, state.newest_at) == (3, datetime(2027, 1, 3, tzinfo=UTC).timestamp())
    assert client.predict("m", "2027-01-10").y == pytest.approx(10)
    assert [reject.x for reject in client.rejected("m")] == ["7"]


def test_one_date_among_numbers_is_the_only_rejection(db, client):
    client.create("m", source="log")
    for x in 1, 2, "2027-01-01", 3:
        db.xadd("log", {"x": x, "y": 1})
    drain_backlog(db)
    assert (client.state("m").n, client.state("m").x_is_time) == (3, False)
    assert client.rejected("m")[0].reason.startswith("x is a date")
