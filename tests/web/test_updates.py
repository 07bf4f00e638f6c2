import json
import socket
from contextlib import ExitStack, contextmanager

from streamlr import Client
from tests.servers import run_worker_thread, wait_until


@contextmanager
def stream_states(http, model):
    with http.stream("GET", f"/models/{model}/updates") as response:
        assert response.headers["Content-Type"].startswith("text/event-stream")
        yield (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def count_subscribers(server):
    return server.redis.pubsub_numsub("streamlr:{m}:updates")[0][1]


def test_stream_sends_state_now_and_at_each_commit(http, client, worker):
    client.push("m", [1, 2], [2, 4], wait=True)
    with stream_states(http, "m") as stream:
        assert next(stream)["slope"] == 2
        client.push("m", 3, 12)
        assert next(stream)["slope"] == 5


def test_same_name_in_another_database_is_ignored(http, client, server, worker):
    client.push("m", [1, 2], [2, 4], wait=True)
    other_url = f"redis://127.0.0.1:{server.port}/1"
    with (
        stream_states(http, "m") as stream,
        run_worker_thread(other_url),
        Client(other_url) as other,
    ):
        next(stream)
        for _ in range(5):  # so that its version passes ours
            other.push("m", [1, 2], [9, 0], wait=True)
        client.push("m", 3, 12)
        assert next(stream)["slope"] == 5


def test_readers_share_subscription_until_last_closes(http, client, server):
    client.create("m")
    with ExitStack() as stack:
        streams = [stack.enter_context(stream_states(http, "m")) for _ in range(50)]
        assert [next(stream)["n"] for stream in streams] == [0] * 50
        assert count_subscribers(server) == 1
        assert http.get("/models/m").status_code == 200
    wait_until(lambda: count_subscribers(server) == 0)


def test_stalled_reader_leaks_no_subscription(http, client, server, caplog):
    client.create("m")
    state = client.state("m").model_dump() | {"notice": "long" * 25_000}
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as stalled:
        stalled.sendall(b"GET /models/m/updates HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: count_subscribers(server) == 1)
        with stream_states(http, "m") as stream:
            next(stream)
            for version in range(1, 200):  # more than the stalled socket can buffer
                server.redis.publish(
                    "streamlr:{m}:updates", json.dumps(state | {"version": version})
                )
                wait_until(lambda version=version: next(stream)["version"] == version)
    wait_until(lambda: count_subscribers(server) == 0)
    assert caplog.text == ""


def test_stream_ends_when_model_is_deleted(http, client):
    assert http.get("/models/m/updates").status_code == 404
    client.create("m")
    with stream_states(http, "m") as stream:
        next(stream)
        client.delete("m")
        assert list(stream) == []


def test_shutdown_ends_open_streams(web, http, client):
    client.create("m")
    with stream_states(http, "m") as stream:
        next(stream)
        web.stop()
        assert list(stream) == []
