"""Querying, monitoring and managing models."""

import csv
import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel, Field
from pydantic_core import to_json

from streamlr import Event, State
from streamlr.cli.app import COMMANDS
from streamlr.cli.flags import UP_URL
from streamlr.transport.urls import DEFAULT_URL
from tests.cli.processes import STREAMLR, run_process, wait_for_output
from tests.servers import find_free_port, wait_until


def test_show_prints_the_fits_side_by_side(cli, study):
    result = cli("show study")
    assert "y = 2 × x + 1 · R² 0.9980" in result.out
    assert ["current", "all", "recent", "(last", "1,000)", "sgd"] in result.rows
    assert next(row for row in result.rows if row[:1] == ["slope"])[1:3] == ["2", "2"]
    output = cli("show study --json").json
    assert (State.model_validate(output), output["backlog"], output["trouble"]) == (study, 0, None)


def test_predict_takes_negative_numbers_a_level_and_a_fit(cli, client, study):
    reply = cli("predict study -3 2.5 -1e1 --level 0.9 --fit recent --json").json
    assert reply["y"] == pytest.approx([-5, 6, -19])
    assert reply["extrapolated"] == [True, False, True]
    assert reply["upper"][1] == client.predict("study", 2.5, "recent", 0.9).upper
    assert cli("predict study 2 --json").json["y"] == pytest.approx(5)
    assert cli("predict study -3").rows[1][:2] == ["-3", "-5"]
    assert cli("predict study --y -5 --json").json["x"] == pytest.approx(-3)


@pytest.mark.parametrize("level", ["0.9", "90", "90%"])
def test_level_may_be_a_percentage(cli, study, level):
    assert cli(f"predict study 1 --json --level {level}").json["level"] == 0.9


def test_predict_takes_percentages_as_a_file_does(cli, study):
    assert cli("predict study -150% --json").json["y"] == pytest.approx(-2)
    assert cli("predict study --y 100% --json").json["x"] == pytest.approx(0)
    for invalid in "full", "2030-01-31", "nan":
        assert "--y must be a number" in cli(f"predict study --y {invalid}").error


def test_flags_may_come_before_the_command(cli, server, study):
    assert cli(f"--json --redis {server.url} show study").json["n"] == 4
    assert "Usage: streamlr show" in cli("help show").out


def test_predict_takes_and_prints_dates(cli, client, worker):
    client.push("disk", ["2024-01-01", "2024-01-02", "2024-01-03"], [10, 20, 30], wait=True)
    assert cli("predict disk 2024-01-04T12:00").rows[1][:4] == [
        "2024-01-04",
        "12:00:00",
        "UTC",
        "45",
    ]
    assert "y reaches 100 on Wednesday 2024-01-10" in cli("predict disk --y 100").out
    assert cli("predict disk 1704326400 --json").json["y"] == pytest.approx(40)
    assert "give a date such as" in cli("predict disk 20240104").error
    assert max(map(len, cli("show disk").out.splitlines()[2:])) <= 80


def test_descend_prints_a_rate_that_converges(cli, study):
    assert "It has reached the closed form" in cli("descend study").out
    rate = cli("descend study --learning-rate 1").rows[-1][-1].rstrip(".")
    assert not cli(f"descend study --learning-rate {rate} --json").json["diverged"]
    assert cli(f"descend study --learning-rate {float(rate) * 1.001} --json").json["diverged"]


def test_events_and_history_match_the_client(cli, client, drifted):
    assert [Event(**event) for event in cli("events m --json").json] == client.events("m")
    assert "drift: slope rose" in cli("events m").out
    samples = cli("history m --json").json
    last = list(csv.DictReader(cli("history m --csv").out.splitlines()))[-1]
    assert float(last["slope"]) == samples[-1]["slope"] == client.history("m")[-1].slope
    assert len(cli("history m").rows) == len(samples) + 1


def test_control_characters_are_escaped(cli, server, client, worker):
    server.redis.xadd("streamlr:{m}:in", {"x": "\x1b[2J[b]\n\u202e", "y": 1})
    client.wait("m")
    assert r"\x1b[2J[b]\n\u202e" in cli("rejected m").out
    assert cli("rejected m --json").out.isascii()


def test_create_changes_only_what_is_given(cli, client, study):
    assert cli("create m --half-life 2h --no-intercept --min-r2 0.5").code == 0
    settings = cli("create m --min-r2 auto --json").json["settings"]
    assert (settings["half_life"], settings["intercept"], settings["min_r2"]) == ("2h", False, None)
    cli("create m --threshold 5")
    assert "threshold" not in cli("create m --threshold auto --half-life none").out
    assert "R² floor 0.7" in cli("create study --min-r2 0.7").out
    assert "reset it" in cli("create study --no-intercept").error


@pytest.mark.parametrize(("start", "n"), [("beginning", 3), ("now", 1)])
def test_create_learns_from_an_existing_stream(cli, server, client, worker, start, n):
    for load in 1, 2:
        server.redis.xadd("requests", {"load": load, "ms": 3 * load})
    cli(f"create m --source requests --x-field load --y-field ms --from {start}")
    server.redis.xadd("requests", {"load": 3, "ms": 9})
    assert client.wait("m").n == n


@pytest.mark.parametrize("command", ["reset", "delete"])
@pytest.mark.parametrize("stdin", ["n\n", "\n", ""])
def test_destructive_command_requires_confirmation(cli, client, study, command, stdin):
    result = cli(f"{command} study", stdin=stdin)
    assert "lose 4 observations?" in result.err
    assert (result.code, client.state("study").n) == (1, 4)


def test_reset_empties_and_delete_removes_a_model(cli, client, study):
    assert cli("reset study --window 5", stdin="y\n").code == 0
    assert (client.state("study").n, client.state("study").settings.window) == (0, 5)
    assert cli("delete study --yes").code == 0
    assert cli("list --json").json == []


def test_status_is_a_health_check(cli, server, client, request, monkeypatch):
    assert cli("status").code == 1
    request.getfixturevalue("worker")
    wait_until(client.workers)
    assert cli("status --json").json["healthy"]
    server.redis.set("streamlr:{bad}:in", "not a stream")
    assert (cli("status").code, cli("status --local").code) == (1, 0)
    assert "bad: the key streamlr:{bad}:in" in cli("list").out
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    assert cli("status --local").code == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show absent", "there is no model named 'absent'"),
        ("show a/b", "a model name is"),
        ("show", "Missing argument"),
        ("shw study", "Did you mean 'show'?"),
        ("create m --window soon", "window: 'soon' is neither"),
        ("create m --x-field load", "need --source"),
        ("predict study", "give either X or --y"),
        ("predict study soon", "'soon' is neither a number nor a date"),
        ("predict study 1 --levle 0.9", "there is no option --levle"),
        ("predict study 1 --level 5", "level must be between 0 and 1"),
        ("predict study --x 1", "give X with no flag"),
    ],
)
def test_error_is_one_line(cli, study, command, message):
    result = cli(command)
    assert message in result.error
    assert (result.out, result.err.count("\n")) == ("", 1)


def test_up_url_is_the_default_client_url():
    assert UP_URL == DEFAULT_URL


def test_connection_error_omits_the_password(cli):
    error = cli(f"list --redis redis://:secret@127.0.0.1:{find_free_port()}").error
    assert "cannot reach Redis" in error
    assert "secret" not in error


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_is_in_the_manual(cli, command):
    output = cli(f"{command} --help")
    assert output.code == 0
    assert not re.search("<(bool|str|list|int)", output.out + cli("--help").out)
    assert f"`{command}`" in (Path(__file__).parents[2] / "docs/cli.md").read_text()


@pytest.mark.parametrize(
    ("command", "forbidden"),
    [
        ("show study", "numpy scipy polars numba fastapi rich.console"),
        ("predict study 1", "polars numba fastapi"),
        ("fit data.csv", "redis fastapi"),
        ("push study data.csv", "numba fastapi"),
    ],
)
def test_commands_import_only_what_they_need(study, command, forbidden):
    Path("data.csv").write_text("1,2\n")
    python = [sys.executable, "-X", "importtime", *STREAMLR[1:], *command.split()]
    log = subprocess.run(python, capture_output=True, text=True, check=True).stderr
    assert not set(forbidden.split()) & set(log.split())


def test_piped_watch_prints_states_and_exits_silently_at_broken_pipe(client, study):
    log = Path("log")
    with run_process([*STREAMLR, "watch", "study"], log, stdout=subprocess.PIPE) as watch:
        assert json.loads(watch.stdout.readline())["n"] == 4
        client.push("study", 5, 11)
        assert json.loads(watch.stdout.readline())["n"] == 5
        watch.stdout.close()
        client.push("study", 6, 13)
        watch.wait(30)
    assert log.read_text() == ""


def test_watch_on_a_terminal_draws_sparklines(drifted):
    controller, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
    with run_process([*STREAMLR, "watch", "m"], Path("log"), stdout=terminal, env=env) as watch:
        os.close(terminal)
        screen = b""
        while b"residual sd" not in screen:
            screen += os.read(controller, 65_536)
        watch.kill()
    os.close(controller)
    assert all(part.encode() in screen for part in ("▁", "█", "slope rose"))


def test_followed_events_are_json_lines_until_ctrl_c(client, drifted):
    log = Path("log")
    with run_process([*STREAMLR, "events", "m", "--follow", "--json"], log) as follower:
        wait_for_output(f'"number":{len(client.events("m"))},', follower, log)
        follower.send_signal(signal.SIGINT)
        assert follower.wait() == 130
    assert list(map(Event.model_validate_json, log.read_text().splitlines())) == client.events("m")


def test_ctrl_c_during_json_serialization_exits_with_130(cli, study, monkeypatch):
    class Interrupted(BaseModel):
        key: int = Field(0, exclude_if=lambda _: signal.raise_signal(signal.SIGINT))

    monkeypatch.setattr(
        "streamlr.cli.commands.monitor.print_json", lambda _: to_json(Interrupted())
    )
    assert cli("events study --json") == (130, "", "")
