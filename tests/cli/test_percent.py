"""A column of percentages keeps its unit in questions and answers."""

from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _write_disk_usage(_isolate_environment):
    """Write readings that rise by 2 percentage points a day, to 72% now."""
    now = np.datetime64("now")
    rows = (f"{now + np.timedelta64(day, 'D')},{72 + 2 * day}%\n" for day in range(-10, 1))
    Path("disk.csv").write_text("time,used\n" + "".join(rows))


@pytest.mark.parametrize("y", ["100", "100%"])
def test_y_is_asked_and_answered_in_percent(cli, worker, y):
    assert "used = 72% at" in cli("push disk disk.csv").out
    answer = cli("predict disk --y", y).out
    assert answer.startswith("used reaches 100% on")
    assert "(in 14 days)" in answer
    assert cli("predict disk now --json").json["y"] == pytest.approx(0.72, abs=1e-4)
    assert cli("predict disk now").rows[1][3].endswith("%")


def test_fit_shows_percent(cli):
    assert "rising 2% per day" in cli("fit disk.csv").out
    assert cli("fit disk.csv --threshold 90 --json").json["settings"]["threshold"] == 0.9


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["create disk --threshold 90", "push disk disk.csv"], 0.9),
        (["create disk --threshold 90%", "push disk disk.csv"], 0.9),
        (["push disk disk.csv --threshold 90", "push disk disk.csv"], 0.9),
        (["push disk disk.csv", "create disk --threshold 0.5"], 0.005),
        (["push disk disk.csv", "create disk --threshold 150%", "push disk disk.csv"], 1.5),
    ],
)
def test_threshold_is_in_percent(cli, client, worker, commands, expected):
    assert [cli(command).code for command in commands] == [0] * len(commands)
    assert client.wait("disk").settings.threshold == expected


def test_model_with_data_keeps_its_unit(cli, client, worker):
    client.push("disk", np.datetime64("now") - np.timedelta64(11, "D"), 0.5, wait=True)
    cli("push disk disk.csv")
    assert "(in 14 days)" in cli("predict disk --y 1").out


def test_each_x_has_its_own_unit(cli, worker):
    rows = (f"{a}%,{b},{a + 10 * b}\n" for a, b in [(10, 1), (20, 5), (50, 2), (70, 3), (90, 9)])
    Path("air.csv").write_text("humidity,heat,y\n" + "".join(rows))
    cli("push both air.csv --x humidity --x heat --y y")
    assert cli("predict both humidity=40 heat=2 --json").json["y"] == pytest.approx(60)
    assert "at humidity = 40%" in cli("predict both heat=2 --y 60").out
    cli("push one air.csv --x humidity --y y")
    assert cli("predict one 40").rows[1][0] == "40%"
