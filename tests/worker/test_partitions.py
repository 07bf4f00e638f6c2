"""A model with partitions gives the same answers as one without, which is the oracle here."""

import io
import json

import numpy as np
import pytest

from streamlr import Regression
from streamlr.errors import ConflictError, DamagedError, InputError, UnknownModelError
from tests.servers import run_worker_thread, wait_until
from tests.worker.measure import (
    ENVELOPE,
    drain_backlog,
    exclude_fields,
    get_input_stream,
    make_drifting_stream,
)

KEYS = [f"host-{i}" for i in range(12)]
MODELS = "whole", "split"
IGNORED = ENVELOPE | {"partitions", "name", "age", "learned_at"}


def make_keyed_rows(rows_per_key, keys=KEYS):
    """Return x, y, t and key. Each key's slope changes once."""
    x, y = make_drifting_stream(rows_per_key * len(keys))
    return {"x": x, "y": y, "t": 1.8e9 + np.arange(len(x)), "key": keys * rows_per_key}


def create_models(client, **settings):
    client.create("whole", key_field="host", **settings)
    client.create("split", key_field="host", partitions=4, **settings)


def assert_same_answers(client, models=MODELS):
    def read_answers(model):
        answers = [client.wait(model), keys := client.keys(model)]
        answers += [client.state(info.name) for info in keys]
        return exclude_fields(IGNORED, [*answers, sorted(client.events(model), key=str)])

    expected, actual = map(read_answers, models)
    assert actual == expected


def list_partitions(db, model="split"):
    return json.loads(db.hget(f"streamlr:{{{model}}}:checkpoint", "partitions"))


def test_queries_match_a_model_without_partitions(client, worker, db):
    create_models(client)
    for model in MODELS:
        assert client.push(model, **make_keyed_rows(900), wait=True).n == 10_800
    assert_same_answers(client)
    assert len(client.events("split")) >= len(KEYS)
    assert client.history("split.host-3") == client.history("whole.host-3")
    assert client.between("split.host-3", 100, 500) == client.between("whole.host-3", 100, 500)
    assert client.state("split.host-3").model == "split.host-3"
    expected, actual = (client.pooled(model) for model in MODELS)
    for name in "n", "slope", "slope_se", "intercept", "r2", "dof":
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=1e-12)
    assert [info.name for info in client.models()] == ["split", "whole"]
    unread = client.unread_events("pager", prefix="split")
    assert [entry.event for entry in unread] == client.events("split")
    assert json.loads(db.get("streamlr:{split}:state"))["key_count"] == len(KEYS)
    key_counts = [db.hlen(f"streamlr:{{{name}}}:keys") for name in list_partitions(db)]
    assert sum(key_counts) == len(KEYS) > max(key_counts)
    with pytest.raises(UnknownModelError, match="'split' has no key 'nobody'"):
        client.state("split.nobody")
    with pytest.raises(InputError, match="a model name is"):
        client.state(list_partitions(db)[0])


def test_watch_follows_the_model_and_its_keys(client, worker):
    client.create("split", partitions=4)
    client.push("split", **make_keyed_rows(1), wait=True)
    totals, one_key = client.watch("split"), client.watch("split.host-1")
    assert (next(totals).n, next(one_key).n) == (12, 1)
    client.push("split", **make_keyed_rows(2))
    assert next(state.n for state in totals if state.n > 35) == 36
    assert next(one_key).n == 3


def test_queries_need_no_worker(client, target):
    keys = [f"host-{i}" for i in range(40)]
    create_models(client)
    for model in MODELS:
        client.push(model, **make_keyed_rows(5, keys))
    assert client.info("split").backlog == 200
    drain_backlog(target)
    assert client.info("split").backlog == 0
    assert client.pooled("split").slope == pytest.approx(client.pooled("whole").slope)
    expected, actual = (client.infos([f"{model}.{key}" for key in keys]) for model in MODELS)
    assert exclude_fields(IGNORED, actual) == exclude_fields(IGNORED, expected)
    assert actual[7].state.model == "split.host-7"


@pytest.mark.parametrize("source", [None, "metrics"])
def test_plain_entries_are_learned_or_logged_as_received(client, db, target, source):
    client.create("whole", source, key_field="host")
    client.create("split", source, key_field="host", partitions=4)
    entries = [{"host": key, "x": i, "y": 2 * i} for i, key in enumerate(KEYS * 3)]
    entries += {"host": "host-1", "x": 1, "y": "n/a"}, {"host": "host-2", "x": 1}, {"x": 1, "y": 1}
    for stream in [source] if source else map(get_input_stream, MODELS):
        for number, fields in enumerate(entries):
            db.xadd(stream, fields, f"1800000000000-{number}")
    drain_backlog(target)
    assert_same_answers(client)
    assert client.state("split").rejected == 3
    assert client.rejected("split") == client.rejected("whole")


def test_commands_apply_between_the_same_observations(client, worker):
    create_models(client)
    rows = make_keyed_rows(100)
    for model in MODELS:
        client.push(model, **rows, wait=True)
        client.create(model, window=20)
        client.push(model, **rows | {"t": rows["t"] + 5000})
        assert client.forget(f"{model}.host-1", since=151).n == 50
        for dry_run in True, False:
            assert client.forget(model, since=1.8e9 + 6140, dry_run=dry_run).n == 11 * 5
        assert client.set_baseline(f"{model}.host-7", slope=3, since=1).n == 195
        client.set_baseline(f"{model}.host-8", since=1, until=50)
        client.clear_baseline(f"{model}.host-8")
        client.delete(f"{model}.host-2")
        assert client.delete_keys(model, ["host-3", "host-4", "nobody"]) == 2
        client.reset(f"{model}.host-5")
        client.restore(f"{model}.copy", client.export(f"{model}.host-6"))
        with pytest.raises(InputError):
            client.forget(f"{model}.host-1")
    assert_same_answers(client)
    assert client.state("split.host-0").settings.window == 20
    assert Regression.from_bytes(client.export("split.host-0")).state.n == 195
    with pytest.raises(ConflictError, match="partitions are fixed"):
        client.create("split", partitions=2)


def test_partitions_adopt_the_features_of_the_first_push(client, worker):
    client.create("split", partitions=4)
    x = {"load": [1, 2, 3, 5], "heat": [1, 0, 2, 2]}
    client.push("split", x, [3, 4, 8, 12], key="host-0", wait=True)
    client.restore("split.host-4", client.export("split.host-0"))
    assert client.state("split.host-4").slopes == pytest.approx({"load": 2, "heat": 1})


def test_max_keys_and_key_expiry_apply_in_each_partition(client, worker):
    client.create("split", partitions=2, max_keys=1)
    state = client.push("split", **make_keyed_rows(1), wait=True)
    assert (state.key_count, state.rejected) == (2, 10)
    assert ["max_keys" in each.reason for each in client.rejected("split")] == [True] * 10
    client.create("split", key_expiry="0.5s")
    wait_until(lambda: client.state("split").key_count == 0)


def test_export_can_be_restored_with_any_number_of_partitions(client, worker, db, monkeypatch):
    monkeypatch.setattr("streamlr.store.checkpoint.scan.KEYS_PER_GROUP", 2)
    monkeypatch.setattr("streamlr.store.checkpoint.archive.MAX_CHUNK_KEYS", 5)
    create_models(client)
    rows = make_keyed_rows(30)
    rows["y"][:3] = np.nan
    for model in MODELS:
        client.push(model, **rows, wait=True)
    client.export_to("split", file := io.BytesIO())
    for partitions in None, 1, 3:
        client.restore("split", file, overwrite=True, partitions=partitions)
        assert client.state("split").settings.partitions == (partitions or 4)
        assert_same_answers(client)
    for model in MODELS:
        client.push(model, **rows | {"t": rows["t"] + 5000})
    assert_same_answers(client)
    assert len(db.keys("streamlr:{split/*:checkpoint*")) == 3


def test_failed_restore_changes_nothing(client, worker, db, monkeypatch):
    monkeypatch.setattr("streamlr.store.checkpoint.archive.MAX_CHUNK_KEYS", 2)
    client.create("split", partitions=4)
    state = client.push("split", **make_keyed_rows(30), wait=True)
    data = bytearray(client.export("split"))
    data[len(data) * 3 // 4] ^= 1
    with pytest.raises(DamagedError):
        client.restore("split", data, overwrite=True)
    assert client.state("split") == state
    assert len(db.keys("streamlr:{split*:checkpoint*")) == 5


def test_reset_and_delete_remove_the_partitions(client, target, db):
    client.create("split", partitions=4)
    with run_worker_thread(target):
        client.push("split", **make_keyed_rows(3), wait=True)
        client.reset("split", partitions=2)
        assert client.push("split", 1, 1, key="a", wait=True).n == 1
    assert len(db.keys("streamlr:{split/*:checkpoint")) == 2
    client.delete("split")
    assert db.keys("streamlr:{*") == []


def test_missing_partition_is_reported_and_nothing_is_dropped(client, target, db):
    client.create("split", partitions=2)
    client.push("split", **make_keyed_rows(1))
    drain_backlog(target)
    key = f"streamlr:{{{list_partitions(db)[0]}}}:checkpoint"
    backup = db.hgetall(key)
    db.delete(key)
    client.push("split", **make_keyed_rows(1))
    with pytest.raises(DamagedError):
        drain_backlog(target)
    assert "partition" in client.info("split").trouble
    db.hset(key, mapping=backup)
    with run_worker_thread(target):
        wait_until(lambda: client.state("split").n == 2 * len(KEYS))


def test_input_waits_in_the_model_while_its_partitions_lag(client, target, db, monkeypatch):
    monkeypatch.setattr("streamlr.worker.routing.MAX_ROWS_IN_FLIGHT", 10)
    client.create("split", partitions=2)
    with monkeypatch.context() as patch:
        patch.setattr("streamlr.worker.loop.Worker._is_owner", lambda _, name: name == "split")
        with run_worker_thread(target):
            client.push("split", **make_keyed_rows(1))
            wait_until(lambda: client.state("split").version)
            client.push("split", **make_keyed_rows(1))
            assert client.info("split").backlog == 24
    assert db.xlen(get_input_stream("split")) == 1
    drain_backlog(target)
    assert client.state("split").n == 24


@pytest.mark.parametrize("partitions", [0, 257, 1.5])
def test_invalid_number_of_partitions_is_refused(client, partitions):
    with pytest.raises(InputError, match="partitions: "):
        client.create("split", partitions=partitions)
