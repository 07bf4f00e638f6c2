"""The worker on managed, full and failed-over servers."""

import time

import numpy as np
import pytest

from streamlr import Client
from tests.faults.proxy import Proxy
from tests.faults.topologies import FAST_SYNC_OPTIONS, Cluster, wait_for_replica
from tests.servers import RedisServer, run_worker_thread, wait_until
from tests.worker.measure import (
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)


def count_commands(db):
    return db.info("stats")["total_commands_processed"]


def test_client_tracking_follows_a_failover_behind_one_address(tmp_path):
    x, y = make_drifting_stream(300)
    with (
        RedisServer(tmp_path / "old", *FAST_SYNC_OPTIONS) as old,
        RedisServer(
            tmp_path / "new", "--replicaof", "127.0.0.1", old.port, *FAST_SYNC_OPTIONS
        ) as new,
        Proxy(old.port) as address,
        run_worker_thread(address.url),
    ):
        Client(address.url).push("m", x[:100], y[:100], wait=True)
        wait_for_replica(old, new)
        new.redis.replicaof("NO", "ONE")
        old.redis.replicaof("127.0.0.1", new.port)
        address.port = new.port  # the connections that are open stay on the old server
        with Client(address.url) as client:
            for name in "m", "new":
                client.push(name, x[100:], y[100:])
            assert_one_pass(client, "m", x, y)
            assert_one_pass(client, "new", x[100:], y[100:])


@pytest.mark.usefixtures("short_intervals")
def test_worker_registry_is_not_evicted_at_maxmemory(server, db, client):
    db.config_set("maxmemory-policy", "volatile-lru")
    with run_worker_thread(server.url), run_worker_thread(server.url):
        wait_until(lambda: len(client.workers()) == 2)
        db.config_set("maxmemory", 1)
        for _ in range(3):
            leases = db.hvals("streamlr:workers")
            assert len(leases) == 2
            wait_until(lambda leases=leases: db.hvals("streamlr:workers") != leases)
        assert db.info("stats")["evicted_keys"] == 0


@pytest.mark.usefixtures("unrelated_keys")
def test_idle_polling_sends_few_commands(server, db, client):
    db.execute_command("ACL", "SETUSER", "default", "-client")
    client.create("sourced", source="ticks")
    for number in range(50):
        client.push(f"m{number}", 1, 1)

    def measure_command_rate():
        before, start = count_commands(db), time.monotonic()
        time.sleep(1)
        return (count_commands(db) - before) / (time.monotonic() - start)

    with run_worker_thread(server.url):
        wait_until(lambda: [worker.models for worker in client.workers()] == [51])
        wait_until(lambda: measure_command_rate() < 60)
        db.execute_command("ACL", "SETUSER", "default", "-scan")  # a pushed model needs none
        assert client.push("new", 1, 1, wait=True).n == 1
        db.xadd("ticks", {"x": 1, "y": 1})
        db.xadd(get_input_stream("m7"), {"x": 1, "y": 1})
        assert [client.wait(name).n for name in ("sourced", "m7")] == [1, 2]


def test_scripts_respect_the_limits_of_managed_servers(server, db, client):
    x, keys = np.full(5000, np.nan), np.arange(5000) % 2500
    client.push("m", x, x, key=keys)
    with db.monitor() as monitor:
        drain_backlog(server.url)
        server.redis.echo("end")
        seen = []
        while "ECHO end" not in (command := monitor.next_command())["command"]:
            seen.append(command)
    assert len(client.rejected("m")) == 1000
    assert not [c for c in seen if c["client_type"] == "lua" and c["command"].upper() == "TIME"]


def test_model_that_rejects_all_input_reports_the_reason(server, db, client):
    client.create("m", source="ticks", x_field="lod")
    for number in range(30):
        db.xadd("ticks", {"load": number, "y": number})
    drain_backlog(server.url)
    assert "30 observations were all rejected: lod is missing" in client.info("m").trouble
    db.xadd("ticks", {"lod": 1, "y": 1})
    db.xadd("ticks", {"load": 1, "y": 1})
    drain_backlog(server.url)
    assert client.info("m").trouble is None


@pytest.mark.usefixtures("unrelated_keys")
def test_invalid_stream_name_is_reported_beyond_the_scan_limit(server, db, client, caplog):
    names = [f"a/{number}" for number in range(9)]
    with run_worker_thread(server.url):
        for name in names:
            db.xadd(get_input_stream(name), {"x": 1, "y": 1})
        wait_until(lambda: client.bad_names() == names)
    assert caplog.text.count("a/0") == 1
    db.delete(*map(get_input_stream, names))
    assert client.bad_names() == []


def test_polling_works_on_a_cluster(tmp_path):
    x, y = make_drifting_stream(300)
    with Cluster(tmp_path) as cluster:
        for node in cluster.nodes:
            node.redis.execute_command("ACL", "SETUSER", "default", "-client")
        with Client(cluster.url) as client, run_worker_thread(cluster.url):
            names = [f"m{number}" for number in range(9)]
            for rows in slice(100), slice(100, 300):
                for name in names:
                    client.push(name, x[rows], y[rows], key="a")
                    client.wait(name)
            client.restore("copy", client.export("m0"))
            for name in *names, "copy":
                assert client.state(f"{name}.a").n == 300
            assert client.forget("m1.a", since=291, until=300).n == 10
