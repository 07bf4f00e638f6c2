"""`status` and `list` report problems."""

from tests.servers import RedisServer, run_worker_thread, wait_until


def assert_reported(cli, text):
    wait_until(lambda: text in cli("status").err)
    assert cli("status").code == 1
    assert any(text in problem for problem in cli("status --json").parsed["problems"])
    listing = cli("list")
    assert text in listing.out + listing.err


def test_misspelled_field_is_reported(cli, server, client, worker):
    for load in range(200):
        server.redis.xadd("requests", {"load": load, "ms": load})
    cli("create m --source requests --x-field lod --y-field ms")
    client.wait("m")
    assert_reported(cli, "lod")
    assert "warming up" not in cli("list").out


def test_missing_source_is_reported(cli, worker):
    result = cli("create m --source reqests")
    assert "ready" not in result.out
    assert "reqests" in result.err
    assert_reported(cli, "reqests")


def test_invalid_stream_name_is_reported(cli, server, worker):
    server.redis.xadd("streamlr:{a/b}:in", {"x": 1, "y": 2})
    assert_reported(cli, "a/b")


def test_full_server_is_reported(cli, tmp_path):
    with RedisServer(tmp_path) as full, run_worker_thread(full.url):
        wait_until(lambda: cli(f"status --redis {full.url}").code == 0)
        full.redis.config_set("maxmemory", 1)
        result = cli(f"status --redis {full.url}")
        assert (result.code, result.rows[0][0]) == (1, "unhealthy")
        assert "memory" in result.err
        full.redis.config_set("maxmemory", 0)
