"""Help texts, reprs, and the errors for invalid calls."""

import asyncio
import inspect
import traceback

import pytest

from streamlr import AsyncClient, Client, State
from streamlr.errors import InputError, NotLearnedError, UnavailableError, UnknownModelError
from tests.servers import find_free_port


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_help_shows_the_result_type_of_each_method(kind):
    methods = [getattr(kind, name) for name in dir(kind) if not name.startswith("_")]
    assert all(method.__doc__ for method in methods)
    assert not [method for method in methods if "RedisOperation" in str(inspect.signature(method))]
    assert inspect.signature(kind.state).return_annotation is State
    assert inspect.iscoroutinefunction(kind.push) == (kind is AsyncClient)


def test_repr_names_the_server_without_its_password():
    port = find_free_port()
    client = Client(f"redis://:secret@127.0.0.1:{port}")
    assert repr(client) == f"<Client of Redis at redis://127.0.0.1:{port}>"
    assert repr(client.producer("m")) == "<Producer for 'm'>"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.push("m", 1), "y is missing"),
        (lambda c: c.push("m", [(1, 2), (3, 4)]), "y is missing"),
        (lambda c: c.push([1, 2], [3, 4]), "name comes first"),
        (lambda c: c.state(["m"]), "name comes first"),
        (lambda c: c.create("m", 500), "give settings by name"),
        (lambda c: c.delete_models(5), "must be text"),
        (lambda c: c.producer("m", size="10"), "size must be"),
        (lambda c: c.acknowledge("pager", []), "one item of `unread_events`"),
    ],
)
def test_invalid_argument_is_named_and_changes_nothing(redis_backed_client, server, call, message):
    with pytest.raises(InputError, match=message):
        call(redis_backed_client)
    assert server.redis.keys() == []


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("option", ["timeout", "max_backlog"])
@pytest.mark.parametrize("value", [None, "5", -1, float("nan")])
def test_invalid_client_option_raises_in_the_constructor(server, kind, option, value):
    with pytest.raises(InputError, match=f"{option} must be a number"):
        kind(server.url, **{option: value})


def test_infos_accepts_a_single_name(redis_backed_client):
    redis_backed_client.create("disk")
    assert [info.name for info in redis_backed_client.infos("disk")] == ["disk"]


def test_traceback_omits_internal_generator_frames(redis_backed_client, server):
    for call in (
        lambda: redis_backed_client.state("m"),
        lambda: next(redis_backed_client.watch("m")),
        lambda: asyncio.run(AsyncClient(server.url).state("m")),
    ):
        with pytest.raises(UnknownModelError) as error:
            call()
        assert "catalog.py" not in "".join(traceback.format_exception(error.value))


def test_errors_explain_how_to_start_the_server_and_the_worker(redis_backed_client, monkeypatch):
    redis_backed_client.push("m", 1, 1)
    with pytest.raises(NotLearnedError, match=r"1 observation is queued.*`streamlr worker`"):
        redis_backed_client.wait("m", grace=0)
    monkeypatch.delenv("STREAMLR_REDIS_URL", raising=False)
    monkeypatch.setattr(
        "streamlr.transport.urls.DEFAULT_URL", f"redis://127.0.0.1:{find_free_port()}"
    )
    with pytest.raises(UnavailableError, match="start it with `streamlr up`"):
        Client(timeout=0).push("m", 1, 1)


def test_fully_rejected_source_suggests_reset(client_with_worker, server):
    server.redis.xadd("ticks", {"host": "a", "x": 1, "y": 1})
    client_with_worker.create("m", source="ticks", key_field="hostname")
    client_with_worker.wait("m")
    client_with_worker.create("m", key_field="host")
    assert "`reset`" in client_with_worker.info("m").trouble
    client_with_worker.reset("m")
    assert client_with_worker.wait("m").n == 1
