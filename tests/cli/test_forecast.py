"""Forecasts, curves, anomalies, baselines and late rows on the command line."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamlr import Client
from streamlr.errors import UnavailableError
from tests.series import (
    DAY,
    START,
    format_csv,
    generate_daily_cycle,
    generate_faster_growth,
    to_dates,
)

X = np.random.default_rng(1).uniform(1, 10, 24 * 28)
NOISE = np.random.default_rng(2).normal(size=len(X))


def test_cycles_are_named_and_predicted(cli, worker):
    t, y = generate_daily_cycle()
    text = format_csv(time=to_dates(t), cpu=y)
    assert "a daily cycle" in cli("push m", stdin=text).out
    assert "within their 95% intervals" in cli("show m").out
    assert "forecast: the recent level" in cli("predict m 2023-12-13T12:00").out
    assert cli("predict m 2023-12-13T12:00 --json").json["y"] == pytest.approx(70, abs=2)
    assert cli("predict m 2023-12-13T12:00 --fit current --json").json["y"] == pytest.approx(
        50, abs=2
    )
    assert (
        cli("predict m --y 60 --json").json["date"].startswith(("2023-12-13T07", "2023-12-13T08"))
    )
    assert cli("fit --seasonality none --json", stdin=text).json["seasonality"] == []


def test_prediction_for_a_time_does_not_import_numba(cli, worker):
    t, cycle = generate_daily_cycle()
    cli("push m --x x --y y --time t", stdin=format_csv(t=to_dates(t), x=X, y=2 * X + cycle))
    for time, expected in ("2023-12-13T12:00", 80), ("2023-12-14", 40):
        assert cli(f"predict m 5 --at {time} --json").json["y"] == pytest.approx(expected, abs=2)
    assert "--at" in cli("predict m --y 5 --at now").error
    code = (
        "import sys, streamlr; client = streamlr.Client();"
        "client.predict('m', 5, t='2023-12-14'); client.invert('m', 45);"
        "assert client.state('m').forecast and 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_series_that_is_past_y_has_already_reached_it(cli, worker):
    t, y = generate_faster_growth()
    cli("push m", stdin=format_csv(time=to_dates(t), percent=y))
    expected = "percent has already reached 50\nas of 2023-12-04 23:00:00 UTC\n"
    assert cli("predict m --y 50").out.startswith(expected)


def test_plain_line_mentions_no_forecast(cli, study):
    output = cli("show study").out + cli("predict study 5").out
    assert not {"forecast:", "errors", "late", "baseline:", "curve"} & set(output.split())


def test_settings_are_confirmed(cli):
    result = cli("create m --curve log --seasonality 1d,6h")
    assert result.out == "m is ready: log curve, seasonality 6h,1d\n"
    assert "durations such as 1d" in cli("create m --seasonality 24").error


@pytest.mark.parametrize(
    ("curve", "y", "expected"),
    [("quadratic", X**2, 144), ("cubic", X**3, 1728), ("power", 3 * X**2, 432)],
    ids=["quadratic", "cubic", "power"],
)
def test_every_command_accepts_a_curve(cli, worker, curve, y, expected):
    y = y * (1 + NOISE / 1e6)
    Path("data.csv").write_text(format_csv(host=np.arange(len(X)) % 2, x=X, y=y))
    flags = f"data.csv --x x --y y --curve {curve}"
    assert f"{curve} curve" in cli(f"push m {flags}").out
    commands = [f"push keyed {flags} --by host", f"fit {flags} --by host", f"fit {flags} --rolling"]
    commands += ["show m", "show m --since 9", "show keyed", "list", "list keyed.", "history m"]
    commands += ["history m --csv", "predict m 3 --fit sgd"]
    commands += ["baseline set m --until 99"] * (curve != "power")  # which refuses a baseline
    assert {command: cli(command).code for command in commands} == dict.fromkeys(commands, 0)
    for name in "m", "keyed.1":
        assert cli(f"predict {name} 12 --json").json["y"] == pytest.approx(expected, 1e-4)
        assert cli(f"predict {name} --y {expected} --json").json["x"] == pytest.approx(12, 1e-4)


def test_row_outside_the_domain_of_the_curve_is_reported(cli):
    result = cli("fit --curve log", stdin="x,y\n1,1\n0,1\n2,3\n")
    assert "rejected line 3: x is outside the domain of the curve 'log'" in result.err


def test_anomaly_is_listed_and_has_a_rolling_z_score(cli, worker):
    text = format_csv(x=X[:202], ms=2 * X[:202] + NOISE[:202] + 1e6 * (np.arange(202) >= 200))
    cli("push m", stdin=text)
    assert "major anomaly: ms was 1,000," in cli("events m --major").out
    *_, normal, first, _ = csv.DictReader(cli("fit --rolling", stdin=text).out.splitlines())
    assert float(normal["lower"]) < float(normal["ms"]) < float(normal["upper"])
    assert float(first["z_score"]) > 1e5


def test_baseline_is_set_compared_and_cleared(cli, worker):
    y = X + NOISE / 10 - 2 * (np.arange(len(X)) >= 500)
    cli("push m", stdin=format_csv(predicted=X, actual=y))
    assert "baseline: actual = 1 × predicted\n" in cli("baseline set m --slope 1").out
    differences = (y - X)[500:]
    result = cli("baseline compare m --since 501 --json").json
    assert result["bias"] == pytest.approx(differences.mean())
    assert result["r2"] == pytest.approx(1 - np.mean(differences**2) / y[500:].var())
    frozen = cli("baseline set m --until 500 --json").json
    assert frozen["total_difference"] == pytest.approx(differences.sum(), rel=0.01)
    assert cli("baseline compare m --json").json == frozen == cli("show m --json").json["baseline"]
    assert "against it: 172 observations" in cli("show m").out
    assert "for `baseline set`" in cli("baseline compare m --slope 1").error
    assert cli("baseline clear m").code == 0
    assert "no baseline" in cli("baseline compare m").error


@pytest.mark.parametrize("command", ["fit", "push m"])
@pytest.mark.parametrize("source", ["data.csv", "-"])
@pytest.mark.parametrize(
    "order", [np.arange(480)[::-1], np.r_[:140, 240:480, 140:240]], ids=["descending", "late"]
)
def test_rows_in_any_order_give_the_result_of_sorted_ones(cli, worker, command, source, order):
    t, y = generate_faster_growth()
    expected = cli("fit --json", stdin=format_csv(time=to_dates(t), percent=y)).json
    Path("data.csv").write_text(text := format_csv(time=to_dates(t[order]), percent=y[order]))
    actual = cli(f"{command} {source} --json", stdin=text).json
    assert (actual["current"], actual["drift"]) == (expected["current"], expected["drift"])
    assert actual["current"]["slope"] * DAY == pytest.approx(2.5, abs=0.02)


def test_rows_from_an_unset_clock_change_no_answer(cli, worker):
    hours = np.arange(200)
    t = hours * 3600 + START * (hours >= 6)
    text = format_csv(time=to_dates(t), m3=310 + hours / 48 + NOISE[:200] / 100)
    state = cli("push m --json", stdin=text).json
    assert state["current"]["slope"] * DAY == pytest.approx(0.5, abs=0.01)
    assert (state["n"], state["drift"]["major_events"]) == (200, 0)


def test_late_rows_are_counted_and_forgotten_in_all_keys(cli, worker):
    t, y = generate_faster_growth()
    for rows in np.r_[:24, 48:480], np.r_[24:48]:
        text = format_csv(host=rows % 2, time=to_dates(t[rows]), y=y[rows])
        cli("push m --by host", stdin=text)
    assert "480 observations · 24 late" in cli("show m").out
    result = cli("forget m --since 2023-11-16 --until 2023-11-16T23:00 --yes")
    assert result.out.startswith("Forgot 24 observations, 16 Nov 2023 to ")
    assert cli("forget m --since 2023-12-04 --yes --json").json["n"] == 24


@pytest.mark.parametrize(
    ("days", "outcome"),
    [
        ("54321", "lines 4 to 5 went in; lines 2 to 3 may have"),
        ("21543", "lines 1 to 2 went in; lines 4 to 5 may have"),
        (
            "13254",
            "the 2 oldest rows of lines 1 to 5 went in; "
            "the 2 next oldest rows of lines 1 to 5 may have",
        ),
    ],
)
def test_failed_push_from_an_unsorted_pipe_reports_its_lines(cli, monkeypatch, days, outcome):
    class FailingClient(Client):
        def push(self, *_, **__):
            error = UnavailableError("cannot reach Redis")
            error.sent = error.unsure = 2
            raise error

    monkeypatch.setattr("streamlr.cli.flags.Client", FailingClient)
    text = "".join(f"2024-01-0{day},1\n" for day in days)
    assert cli("push m", stdin=text).error == f"cannot reach Redis; {outcome}"
