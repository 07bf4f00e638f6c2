"""Replaying the journal of an earlier release neither repeats nor loses an event."""

import shutil
from pathlib import Path

import pytest

from streamlr import Client
from tests.formats.journal_sample import (
    CHANGE,
    CHANGES,
    KEYS,
    TOTAL,
    UNKEYED_CASE,
    generate_observations,
)
from tests.servers import RedisServer
from tests.worker.measure import drain_backlog

NAMES = {f"fleet.{case}": case for case in KEYS} | {"single": UNKEYED_CASE}


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """Yield a client after both models have learned more, and each key's earlier events."""
    directory = tmp_path_factory.mktemp("journal")
    shutil.copy(Path(__file__).with_name("journal2") / "dump.rdb", directory)
    with RedisServer(directory) as server, Client(server.url) as client:
        assert all(server.redis.xlen(f"streamlr:{{{m}}}:journal") for m in ("fleet", "single"))
        published = {name: client.events(name) for name in NAMES}
        drain_backlog(server.url)
        for name, case in NAMES.items():
            client.push(name, *generate_observations(case, client.state(name).n, TOTAL))
        drain_backlog(server.url)
        yield client, published


@pytest.mark.parametrize("name", NAMES)
def test_each_change_is_reported_once(upgraded, name):
    (client, published), (rise, turn, _) = upgraded, CHANGES[NAMES[name].partition("-")[0]]
    events, state = client.events(name), client.state(name)
    assert events[: len(published[name])] == published[name]
    assert [event.number for event in events] == list(range(1, state.drift.events + 1))
    assert state.drift.major_events == sum(event.major for event in events)
    changes = [event for event in events if event.kind == "drift"]
    assert [event.major for event in changes] in ([True], [False], [False, True])
    assert changes[0].since == pytest.approx(CHANGE, abs=20)
    line = state.current.intercept, state.current.slope
    assert (state.n, line) == (TOTAL, pytest.approx((rise, 1 + turn), abs=0.3))


def test_keyed_model_counts_each_event_once(upgraded):
    client, _ = upgraded
    assert client.state("fleet").drift.events == len(client.events("fleet"))
