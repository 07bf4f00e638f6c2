"""Named readers of all models' events."""

import pytest

from streamlr import Client
from streamlr.errors import DamagedError, InputError
from tests.client.conftest import generate_slope_changes
from tests.servers import RedisServer, run_worker_thread


def test_reader_gets_each_event_until_it_is_acknowledged(client, worker):
    client.push("a", *generate_slope_changes(2), wait=True)
    unread = client.unread_events("pager")
    assert [entry.event for entry in unread] == client.events("a") != []
    client.acknowledge("pager", unread[0])
    assert client.unread_events("pager") == unread[1:]
    assert client.unread_events("another") == unread


def test_new_reader_can_start_from_now(client, worker):
    client.push("old", *generate_slope_changes(1), wait=True)
    past = client.events("old")
    assert past
    assert client.unread_events("pager", start="now") == []
    client.push("old", *generate_slope_changes(1, seed=5), wait=True)
    client.push("new", *generate_slope_changes(1), wait=True)
    unread = [entry.event for entry in client.unread_events("pager", start="now")]
    assert unread == client.events("new") + client.events("old")[len(past) :]


def test_reader_with_a_bookmark_ignores_start_now(client_with_worker):
    client_with_worker.push("a", *generate_slope_changes(1), wait=True)
    client_with_worker.acknowledge("pager", client_with_worker.unread_events("pager")[-1])
    client_with_worker.push("b", *generate_slope_changes(1), wait=True)
    unread = client_with_worker.unread_events("pager", start="now")
    assert [entry.event for entry in unread] == client_with_worker.events("b") != []


def test_prefix_and_per_model_limit_the_events(client_with_worker):
    for name in "prod-a", "prod-b", "test-a":
        client_with_worker.push(name, *generate_slope_changes(2), wait=True)
    unread = client_with_worker.unread_events("pager", prefix="prod-", per_model=1)
    assert [(entry.model, entry.event.number) for entry in unread] == [
        ("prod-a", 1),
        ("prod-b", 1),
    ]


def test_idle_reader_transfers_no_event(tmp_path):
    with RedisServer(tmp_path) as server, Client(server.url) as client:
        with run_worker_thread(server.url):
            client.push("a", *generate_slope_changes(3), wait=True)
        client.acknowledge("pager", client.unread_events("pager")[-1])
        one_event = len(client.events("a")[0].model_dump_json())
        server.redis.config_resetstat()
        assert client.unread_events("pager") == []
        assert server.redis.info("stats")["total_net_output_bytes"] < one_event


def test_corrupt_event_does_not_block_later_ones(client_with_worker, server):
    client_with_worker.create("a")
    server.redis.xadd("streamlr:{a}:events", {"event": "{"})
    client_with_worker.push("a", *generate_slope_changes(1), wait=True)
    assert [
        entry.event.number for entry in client_with_worker.unread_events("pager", per_model=1)
    ] == [1]
    with pytest.raises(DamagedError, match="an event of 'a'"):
        client_with_worker.events("a")


def test_refused_events_are_counted(client_with_worker):
    client_with_worker.push("a", *generate_slope_changes(2), wait=True)
    first, second, *rest = client_with_worker.unread_events("pager")
    client_with_worker.acknowledge("pager", first, refused=True)
    client_with_worker.acknowledge("pager", second)
    assert client_with_worker.health().refused_events == 1
    assert client_with_worker.unread_events("pager") == rest


@pytest.mark.parametrize("arguments", [{"start": "today"}, {"per_model": 0}])
def test_invalid_reader_argument_is_named(redis_backed_client, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        redis_backed_client.unread_events("pager", **arguments)


def test_key_prefix_selects_keys_and_has_its_own_bookmark(client_with_worker, server):
    for key in "db-1", "web-1", "web-2":
        client_with_worker.push("m", *generate_slope_changes(1), key=key, wait=True)
    web = client_with_worker.unread_events("pager", prefix="m.web")
    assert {entry.name for entry in web} == {"m.web-1", "m.web-2"}
    assert client_with_worker.unread_events("pager", prefix="m.web", per_model=1) == web[:1]
    client_with_worker.acknowledge("pager", web[-1])
    assert client_with_worker.unread_events("pager", prefix="m.web") == []
    database = client_with_worker.unread_events("pager", prefix="m.db")
    assert [entry.event for entry in database] == client_with_worker.events("m.db-1") != []

    client_with_worker.acknowledge("pager", database[-1])
    assert client_with_worker.unread_events("pager", prefix="m.db") == []
    last_id = server.redis.xinfo_stream("streamlr:{m}:events")["last-generated-id"]
    assert server.redis.hget("streamlr:{m}:checkpoint", "read:pager\ndb") == last_id
