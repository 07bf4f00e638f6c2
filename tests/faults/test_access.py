"""Passwords, ACL users and TLS."""

import re
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest

from streamlr import Client, Worker
from streamlr.errors import InputError, ServerError, StreamlrError, UnavailableError
from tests.faults.topologies import build_tls_options, create_certificate
from tests.servers import RedisServer, find_free_port, run_worker_thread, wait_until
from tests.worker.measure import (
    add_plain_entries,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
    make_drifting_stream,
)

OPERATIONS = Path(__file__).parents[2] / "docs" / "operations.md"
X, Y = make_drifting_stream()


@pytest.fixture(autouse=True)
def _disable_retries(monkeypatch):
    monkeypatch.setattr("streamlr.worker.loop.OUTAGE_TIMEOUT", 0)


def format_failures(url):
    """Return the tracebacks of a client and a worker that cannot use `url`."""
    output = ""
    for use in lambda: Client(url, timeout=0).push("m", 1, 1), lambda: Worker(url).run(drain=True):
        with pytest.raises(StreamlrError) as error:
            use()
        output += "".join(traceback.format_exception(error.value))
    return output


@pytest.mark.parametrize(
    "special", ["", "@", "/", "?", "#", ":", "%", "[", "]", " ", "é", "@x?", "℀"]
)
@pytest.mark.parametrize(
    "form",
    [
        "redis://:{password}@127.0.0.1:{port}",
        "redis://127.0.0.1:{password}@127.0.0.1:{port}/0",
        "redis://127.0.0.1:{port}?password={password}",
        "redis+sentinel://:{password}@127.0.0.1:{port}/main",
        "redis+sentinel://127.0.0.1:{port}/main?sentinel_password={password}",
        "unix://:{password}@{directory}/none.sock",
        ":{password}@127.0.0.1:{port}",
    ],
)
def test_password_never_appears_in_errors_or_logs(form, special, tmp_path, caplog):
    start = f"0{find_free_port()}"  # could be parsed as a port
    url = form.format(
        password=f"{start}{special}hunter2", port=find_free_port(), directory=tmp_path
    )
    output = format_failures(url) + caplog.text
    assert start[1:] not in output
    assert "hunter2" not in output


def test_wrong_password_is_reported_without_showing_it(server, db):
    db.config_set("requirepass", "right")
    for login in "", ":hunter2@", "nobody:hunter2@":
        output = format_failures(f"redis://{login}127.0.0.1:{server.port}")
        assert "refused the user name or password" in output
        assert "hunter2" not in output


@pytest.mark.parametrize("token", ["hunter2", "hunter2 +%41&@/#é"])
def test_default_url_authenticates_with_token(server, db, monkeypatch, token):
    monkeypatch.setattr("streamlr.transport.urls.DEFAULT_URL", server.url)
    monkeypatch.delenv("STREAMLR_REDIS_URL", raising=False)
    monkeypatch.setenv("STREAMLR_TOKEN", token)
    Client().push("m", 1, 1)  # the server has no password yet
    db.config_set("requirepass", token)
    assert Client().info("m").backlog == 1
    assert "hunter2" not in repr(Client())
    assert "refused the user name or password" in format_failures(f"{server.url}/0")
    db.config_set("requirepass", "another")
    assert "hunter2" not in format_failures(None)


def test_password_quoted_by_the_server_is_removed(tmp_path):
    with RedisServer(tmp_path, config='rename-command AUTH ""') as server:
        assert "hunter2" not in format_failures(f"redis://:hunter2@127.0.0.1:{server.port}")


def test_valkey_scheme(server, client):
    Client(f"valkey://127.0.0.1:{server.port}/0").push("m", 1, 1)
    assert client.info("m").backlog == 1


def test_unknown_url_option_raises_input_error():
    with pytest.raises(InputError, match="not valid"):
        Client("redis://127.0.0.1:1?colour=red")


def test_documented_acl_user_can_run_every_operation(server, db, caplog):
    rules = re.search(r"ACL SETUSER streamlr on '>PASSWORD'(.*?)```", OPERATIONS.read_text(), re.S)
    arguments = rules[1].replace("\\", "").replace("'", "").split()
    password = "p@ss/w:rd?#% é"
    db.execute_command("ACL", "SETUSER", "streamlr", "on", f">{password}", *arguments, "%R~ticks")
    add_plain_entries(db, "ticks", X, Y)
    add_plain_entries(db, get_input_stream("m"), X[:3000], Y[:3000])
    url = f"redis://streamlr:{quote(password, safe='')}@127.0.0.1:{server.port}"
    with Client(url) as client, run_worker_thread(url):
        client.create("reader", source="ticks")
        states = client.watch("m", idle=30)
        client.wait("m")
        next(states)
        client.push("m", [*X[3000:], 0], [*Y[3000:], None], idempotency_key="k")
        assert_one_pass(client, "m", [*X, 0], [*Y, None])
        assert_one_pass(client, "reader", X, Y)
        assert next(states).n
        client.acknowledge("pager", client.unread_events("pager")[0])
        assert client.rejected("m")
        assert client.workers()
        client.reset("m")
        client.delete("m")
        refused = {entry["object"] for entry in db.acl_log()}
        assert refused <= {"config|get", "client|setinfo"}

        db.execute_command("ACL", "SETUSER", "streamlr", "resetkeys", "~streamlr:*")
        wait_until(lambda: "stopped learning" in caplog.text)
        assert "permission" in client.models()[0].trouble
    assert "polling" not in caplog.text
    assert "p@ss" not in caplog.text
    assert "p%40ss" not in caplog.text


def test_command_denied_inside_a_script_is_named(client, db):
    db.execute_command("ACL", "SETUSER", "default", "-xadd")
    with pytest.raises(ServerError, match=r"(?i)'xadd'|can't run this command") as error:
        client.push("m", 1, 1)
    assert "user_script" not in str(error.value)


def test_drain_without_scan_permission_raises(server, db):
    db.execute_command("ACL", "SETUSER", "default", "-scan")
    with pytest.raises(ServerError, match="scan"):
        drain_backlog(server.url)


def test_tls_with_a_client_certificate(tmp_path, caplog):
    cert, key = create_certificate(tmp_path, "IP:127.0.0.1")
    options = build_tls_options(cert, key)
    port = options[1]
    with RedisServer(tmp_path, *options):
        url = f"rediss://127.0.0.1:{port}?ssl_certfile={cert}&ssl_keyfile={key}"
        with pytest.raises(UnavailableError, match="certificate verify failed"):
            Client(url, timeout=0).models()
        url += f"&ssl_ca_certs={cert}"
        with Client(url) as client, run_worker_thread(url):
            for start in range(0, 6000, 1000):
                client.push("m", X[start : start + 1000], Y[start : start + 1000], wait=True)
            assert_one_pass(client, "m", X, Y)
        assert Client(url.replace("rediss:", "valkeys:")).state("m").n == 6000
    assert "polling" not in caplog.text


def test_unix_socket(tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")
    with (
        RedisServer(directory, "--unixsocket", "r.sock"),
        run_worker_thread(f"unix://{directory}/r.sock"),
    ):
        assert Client(f"unix://{directory}/r.sock").push("m", 1, 1, wait=True).n == 1
