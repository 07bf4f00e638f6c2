"""The problems that `health` reports on real servers."""

import pytest
import redis

from streamlr import Client
from streamlr.errors import BacklogError, ServerError
from tests.client.conftest import generate_line
from tests.servers import RedisServer, run_worker_thread, wait_until


def get_problem_kinds(health):
    return [problem.kind for problem in health.problems]


def test_healthy_only_while_a_worker_runs(db, client):
    client.push("m", *generate_line(2))
    health = client.health()
    assert (health.healthy, get_problem_kinds(health), health.backlog) == (
        False,
        ["no_worker"],
        100,
    )
    with run_worker_thread(db):
        client.wait("m")
        health = wait_until(lambda: (health := client.health()).healthy and health)
    assert (len(health.workers), health.models, health.backlog) == (1, 1, 0)


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
@pytest.mark.parametrize("filler", [200, 1_000_000], ids=["full", "nearly full"])
def test_server_at_maxmemory_is_reported(tmp_path, policy, filler):
    options = "--maxmemory", "12mb", "--maxmemory-policy", policy
    with RedisServer(tmp_path, *options) as server, Client(server.url, timeout=0.05) as client:
        assert get_problem_kinds(client.health()) == ["no_worker"]
        for size in 1_000_000, filler:
            with pytest.raises(redis.OutOfMemoryError):  # noqa: PT012
                while True:
                    server.redis.xadd("other", {"filler": bytes(size)})
        with pytest.raises(BacklogError):
            client.push("m", *generate_line(2, 65_000), w=generate_line(1, 65_000)[0])
        full = client.health(models=False).problems[0]
        assert (full.kind, full.of_server) == ("memory_full", True)
        assert "maxmemory" in str(full)
        server.redis.delete("other")
        assert get_problem_kinds(client.health()) == ["no_worker"]


def test_failed_save_is_reported_as_disk_full(tmp_path):
    with RedisServer(tmp_path) as server, Client(server.url, timeout=0.05) as client:
        client.push("m", *generate_line(2))
        (tmp_path / "dump.rdb").mkdir()  # the save fails as it does on a full disk
        server.redis.config_set("save", "1000 1")
        server.redis.bgsave()
        wait_until(lambda: server.redis.info()["rdb_last_bgsave_status"] == "err")
        with pytest.raises(ServerError):
            client.push("m", 1, 2)
        health = client.health()
        assert (get_problem_kinds(health), health.problems[0].of_server) == (["disk_full"], True)
        assert (health.models, health.backlog) == (1, 100)


def test_missing_replicas_are_reported_as_refused_writes(tmp_path):
    with RedisServer(tmp_path, "--min-replicas-to-write", "1") as server:
        assert get_problem_kinds(Client(server.url).health()) == ["refuses_writes"]


def test_unsafe_eviction_policy_is_reported(tmp_path):
    with RedisServer(tmp_path, "--maxmemory-policy", "allkeys-lru") as server:
        assert get_problem_kinds(Client(server.url).health())[0] == "eviction"


def test_read_only_user_can_check_health(tmp_path):
    with RedisServer(tmp_path) as server, run_worker_thread(server.url):
        Client(server.url).push("m", *generate_line(2), wait=True)
        rules = "on", ">word", "~*", "+@read", "+@connection", "+@transaction", "+time"
        server.redis.execute_command("ACL", "SETUSER", "reader", *rules)
        reader = Client(server.url.replace("//", "//reader:word@"))
        assert wait_until(lambda: reader.health().healthy)


def test_missing_source_is_reported(client_with_worker, server):
    client_with_worker.create("m", source="metrcs")
    info = client_with_worker.info("m")
    assert (info.problem, info.trouble) == ("no_source", "its source 'metrcs' does not exist")
    assert f"m: {info.trouble}" in map(str, client_with_worker.health().problems)
    server.redis.xadd("metrcs", {"x": 1, "y": 2})
    assert (client_with_worker.wait("m").n, client_with_worker.info("m").trouble) == (1, None)


def test_model_that_rejects_all_input_is_reported(client_with_worker, server):
    for i in range(50):
        server.redis.xadd("metrics", {"load": i, "ms": 2 * i})
    client_with_worker.create("m", source="metrics", x_field="laod", y_field="ms")
    assert client_with_worker.wait("m").rejected == 50
    (problem,) = client_with_worker.health().problems
    assert (problem.kind, problem.model) == ("rejecting", "m")
    assert "laod is missing" in problem.message
    assert client_with_worker.models()[0].trouble == problem.message

    client_with_worker.reset("m", source="metrics", x_field="load", y_field="ms")
    assert client_with_worker.wait("m").n == 50
    client_with_worker.push("m", [1, "one bad value"], [2, 3], wait=True)
    assert client_with_worker.health().healthy


def test_stream_with_invalid_name_is_reported(redis_backed_client, server):
    server.redis.xadd("streamlr:{cpu/load}:in", {"x": 1, "y": 2})
    assert (redis_backed_client.models(), redis_backed_client.bad_names()) == ([], ["cpu/load"])
    problem = redis_backed_client.health().problems[-1]
    assert problem.kind == "bad_name"
    assert "streamlr:{cpu/load}:in" in problem.message
    server.redis.delete("streamlr:{cpu/load}:in")
    assert redis_backed_client.bad_names() == []


@pytest.mark.parametrize(("here", "there"), [(0, 1), (1, 0), (1, 12)])
def test_watch_ignores_the_same_model_name_in_another_database(server, here, there):
    here, there = f"{server.url}/{here}", f"{server.url}/{there}"
    with Client(here) as watcher, Client(there) as other:
        watcher.create("m")
        states = watcher.watch("m")
        assert next(states).n == 0
        with run_worker_thread(there):
            other.push("m", *generate_line(5, 50), wait=True)
        with run_worker_thread(here):
            watcher.push("m", *generate_line(2, 7), wait=True)
        assert next(states).n == 7
