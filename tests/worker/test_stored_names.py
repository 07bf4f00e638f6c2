"""The names that reach Redis. Changing one would break stored models or other releases."""

import json
from dataclasses import asdict

import pytest

from streamlr.client import Reject, Source, WorkerInfo
from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.schema.progress import Forwarded
from streamlr.store.schema.requests import COMMAND_ERRORS, Command, CommandResult
from tests.worker.measure import drain_backlog, make_drifting_stream


def test_key_suffixes():
    suffixes = (key.decode().removeprefix("streamlr:{m}:") for key in get_redis_keys("m"))
    assert " ".join(suffixes) == (
        "in checkpoint state events rejected trouble receipts attempts keys journal table names "
        "views wanted commands deletions updates"
    )


def test_checkpoint_fields_and_progress_json(db, client):
    client.create("m", source="ticks")
    client.push("m", *make_drifting_stream())
    drain_backlog(db)
    checkpoint = db.hgetall("streamlr:{m}:checkpoint")
    assert b" ".join(sorted(checkpoint)) == (
        b"head ledger line: pushed_entries pushed_extra read_extra settings source start token"
    )
    progress = json.loads(checkpoint[b"ledger"][:-4])
    assert " ".join(progress) == (
        "version lost notice inbox source pushed_entries pushed_extra epoch contents totals "
        "learned_at rejected_since last_reason run_id flush_version"
    )
    assert [" ".join(progress[name]) for name in ("inbox", "contents", "totals")] == [
        "marker position passed added forfeited",
        "sum_of_versions journal_start journal_entries",
        "rejected weightless forgotten events major_events anomalies major_anomalies",
    ]


def test_fields_of_a_model_with_partitions(db, client):
    client.create("m", partitions=2)
    client.push("m", 1, 1, key="a")
    drain_backlog(db)
    checkpoint = db.hgetall("streamlr:{m}:checkpoint")
    assert {b"partitions", b"outbox"} <= checkpoint.keys()
    routing = json.loads(checkpoint[b"ledger"][:-4])["routing"]
    assert " ".join(routing) == "has_rows last_timestamp in_flight log_positions"
    assert " ".join(asdict(Forwarded(0, 0))) == "timestamp row_count entry_count"


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        (Source, "key x_field y_field weight_field time_field start"),
        (Command, "action key since until changes keys slopes intercept data id"),
        (CommandResult, "fit baseline error"),
        (WorkerInfo, "id host pid started_at models learned rate"),
        (Reject, "entry index x y reason key"),
    ],
)
def test_json_record_fields(record, fields):
    assert " ".join(record.model_fields) == fields


def test_error_names_in_command_results():
    names = " ".join(error.__name__ for error in COMMAND_ERRORS)
    assert names == "ConflictError DamagedError InputError NoFitError UnknownModelError"


def test_first_commit_raises_the_format_of_an_older_checkpoint(db, client):
    """An older worker must stop at the header, and not replay a journal that is not its own."""
    client.push("m", [1, 2], [1, 2])
    drain_backlog(db)
    header = db.hget("streamlr:{m}:checkpoint", "head")
    db.hset("streamlr:{m}:checkpoint", "head", header[:8] + b"\2" + header[9:])
    drain_backlog(db)
    assert db.hget("streamlr:{m}:checkpoint", "head") == header
    assert (db.xlen("streamlr:{m}:journal"), client.between("m").n) == (0, 2)
