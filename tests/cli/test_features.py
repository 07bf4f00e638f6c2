"""Models with several features."""

import csv

import numpy as np
import pytest


@pytest.fixture
def air(client, worker):
    random = np.random.default_rng(0)
    x = {"reading": random.uniform(0, 100, 300), "air temperature": random.uniform(0, 30, 300)}
    y = 2 * x["reading"] - 3 * x["air temperature"] + 7 + random.normal(0, 0.01, 300)
    client.create("air", y_name="no2")
    return client.push("air", x, y, wait=True)


def test_show_names_each_slope(cli, air):
    result = cli("show air")
    assert " × reading − " in result.out
    slope = next(row[3] for row in result.rows if row[:3] == ["slope", "of", "reading"])
    assert float(slope) == pytest.approx(air.current.slopes["reading"], rel=1e-5)
    assert "air temperature -" in cli("list").out


def test_predict_takes_values_by_name_in_any_order(cli, air):
    arguments = "predict air", "air temperature=10", "reading=50"
    assert cli(*arguments, "--json").json["y"] == pytest.approx(77, abs=0.01)
    assert cli(*arguments).rows[1][:2] == ["50", "10"]


def test_predict_solves_for_the_omitted_feature(cli, air):
    reply = cli("predict air reading=50 --y 77 --json").json
    assert (reply["feature"], round(reply["x"], 2)) == ("air temperature", 10)
    assert "no2 reaches 77 at air temperature = " in cli("predict air reading=50 --y 77").out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "air temperature"),
        ("50 10", "reading"),
        ("reading=50", "air temperature"),
        ("reading=50 wind=3", "wind"),
        ("--y 77", "reading"),
    ],
)
def test_incomplete_query_names_the_features(cli, air, arguments, expected):
    assert expected in cli(f"predict air {arguments}").error


def test_history_and_descend_have_a_column_for_each_slope(cli, client, air):
    last = list(csv.DictReader(cli("history air --csv").out.splitlines()))[-1]
    assert float(last["slope_reading"]) == client.history("air")[-1].slopes["reading"]
    for command in "history air", "descend air":
        assert "slope of air temperature" in cli(command).out


def test_create_reads_several_fields_of_a_stream(cli, server, client, worker):
    for a, b in (1, 1), (2, 1), (1, 3), (5, 2):
        server.redis.xadd("s", {"a": a, "b": b, "ms": 2 * a + 3 * b})
    result = cli("create m --source s --x-field a --x-field b --y-field ms")
    assert "reads ms on a, b from s" in result.out
    assert client.wait("m").slopes == pytest.approx({"a": 2, "b": 3})


def test_single_x_may_be_given_by_name(cli, client, worker):
    cli("create cal --x-name reference --y-name reading")
    client.push("cal", [1, 2, 3], [2, 4, 6], wait=True)
    assert cli("predict cal reference=4 --json").json["y"] == pytest.approx(8)
    assert "give --y 8" in cli("predict cal reading=8").error


@pytest.mark.parametrize(
    "command", ["show", "list", "history", "descend", "create", "predict --y 3", "predict --help"]
)
def test_output_for_single_x_never_mentions_features(cli, study, command):
    result = cli(command, "study")
    assert result.code == 0
    assert "feature" not in (result.out + result.err).lower()
