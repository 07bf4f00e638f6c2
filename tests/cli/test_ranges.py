"""Querying and forgetting a range, and exporting and importing a model."""

from pathlib import Path

import numpy as np
import pytest

from streamlr import Regression

MIDNIGHT = 1798761600  # 2027-01-01


@pytest.fixture
def hourly_data(client, worker):
    """Push an hourly slope of 2, with y in the wrong unit at observations 101 to 112."""
    random = np.random.default_rng(0)
    x = random.uniform(1, 10, 200)
    y = 2 * x + random.normal(0, 0.1, 200)
    y[100:112] *= 1000
    client.push("m", x, y, t=MIDNIGHT + 3600 * np.arange(200), wait=True)
    return x, y


def test_show_and_predict_accept_a_range(cli, hourly_data):
    x, y = hourly_data
    line = np.polyfit(x[24:48], y[24:48], 1)
    for bounds in "--since 25 --until 48", "--since 2027-01-02 --until 2027-01-02T23:30":
        assert cli(f"show m {bounds} --json").json["slope"] == pytest.approx(line[0])
        assert cli(f"predict m 5 {bounds} --json").json["y"] == pytest.approx(np.polyval(line, 5))
        for command in "show m", "predict m 5", "predict m --y 10":
            assert "24 observations, numbers 25 to 48, 2 Jan 2027" in cli(f"{command} {bounds}").out


def test_forget_requires_confirmation_and_reports_the_range(cli, client, hourly_data):
    command = "forget m --since 101 --until 112"
    assert "would forget 12 observations" in cli(f"{command} --dry-run").out
    declined = cli(command, stdin="n\n")
    assert "Forget 12 observations, numbers 101 to 112" in declined.err
    assert (declined.code, client.state("m").n) == (1, 200)
    assert "Forgot 12 observations" in cli(command, stdin="y\n").out
    x, y = (np.delete(values, slice(100, 112)) for values in hourly_data)
    assert client.state("m").slope == pytest.approx(np.polyfit(x, y, 1)[0])
    assert cli("forget m").code == cli(f"{command} --yes").code == 1


def test_date_written_as_a_number_forgets_nothing(cli, client, hourly_data):
    assert "the newest is 200" in cli("forget m --until 20270102 --yes").error
    assert client.state("m").n == 200


def test_forget_keeps_observations_that_arrive_during_confirmation(
    cli, client, hourly_data, monkeypatch
):
    late = MIDNIGHT + 3600 * 200
    monkeypatch.setattr("typer.confirm", lambda *_, **__: client.push("m", 1, 2, t=late, wait=True))
    assert cli("forget m --since 191 --json").json["n"] == 10
    assert client.state("m").n == 191


def test_window_can_change_while_the_model_has_data(cli, client, hourly_data):
    assert "last 50" in cli("create m --window 50").out
    x, y = hourly_data
    assert client.wait("m").recent.slope == pytest.approx(np.polyfit(x[-50:], y[-50:], 1)[0])


def test_export_and_import_keep_every_bit(cli, client, hourly_data):
    assert cli("export m m.model").code == cli("import copy m.model").code == 0
    original = client.state("m")
    assert client.state("copy").current == original.current
    assert Regression.from_bytes(Path("m.model").read_bytes()).state.current == original.current


def test_import_needs_overwrite_and_a_valid_file(cli, client, hourly_data, study):
    cli("export m m.model")
    Path("cut.model").write_bytes(Path("m.model").read_bytes()[:-9])
    assert "--overwrite" in cli("import study m.model").error
    assert cli("import study cut.model --overwrite").code == 1
    assert client.state("study").n == 4
    assert cli("import study m.model --overwrite --json").json["n"] == 200


def test_import_rejects_an_endless_file(cli, client):
    assert "not an export" in cli("import m /dev/zero").error
    assert client.models() == []
