"""Queries use the current fit, and print which observations it is based on."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from streamlr import Event

NOW = datetime.now(UTC)


def make_hourly_times(count):
    return [NOW - timedelta(hours=hours) for hours in range(count)][::-1]


def test_every_command_uses_the_new_fit_after_a_change(cli, client, drifted):
    current = client.state("m").current
    assert current.slope == pytest.approx(5, abs=0.05)
    assert cli("predict m 10 --json").json["y"] == pytest.approx(50, abs=0.3)
    assert cli("predict m 10 --fit all --json").json["y"] == pytest.approx(35, abs=2)
    assert cli("list").rows[1][1:4] == ["2,000", f"{current.n:,}", f"{current.slope:.6g}"]
    for command in "show m", "predict m 10", "predict m --y 20":
        assert f"UTC, {current.n:,} observations" in cli(command).out


def test_outlier_is_reported_and_excluded(cli, client, worker):
    x = np.arange(100.0)
    y = np.where(x == 50, 1e30, 2 * x + np.sin(x))
    client.push("m", x, y, t=1798984800 + x, wait=True)
    assert cli("predict m 5 --json").json["y"] == pytest.approx(10, abs=0.2)
    for command in "show m", "predict m 5":
        output = "set aside: y = 1e+30 at x = 50 (observation 51, 2027-01-03 14:00:50 UTC)"
        assert output in cli(command).out


def test_widened_intervals_are_reported(cli, client, worker):
    random = np.random.default_rng(0)
    x = np.arange(2000.0)
    y = x + np.convolve(random.normal(size=2019), np.ones(20), "valid")
    cli("create plain --intervals textbook")
    for model in "m", "plain":
        client.push(model, x, y, wait=True)
    for command in "show {}", "predict {} 2100 --fit current":
        assert "intervals are widened for" in cli(command.format("m")).out
        assert "widened" not in cli(command.format("plain")).out


def test_threshold_that_the_line_moves_away_from_has_no_date(cli, client, worker):
    client.push(
        "disk", make_hourly_times(48), 80 - np.arange(48) / 4 + np.sin(np.arange(48)) / 9, wait=True
    )
    result = cli("predict disk --y 100")
    assert (result.code, result.out) == (1, "")
    assert "away from" in result.error
    assert "(in 3 days)" in cli("predict disk --y 50").out


def test_times_may_be_relative_to_now(cli, client, worker):
    client.push("disk", make_hourly_times(48), np.arange(48.0), wait=True)
    reply = cli("predict disk now --json", "in 2d", "3h ago").json
    assert reply["y"] == pytest.approx([47, 95, 44], abs=0.5)


def test_date_is_rejected_if_x_is_not_a_time(cli, study):
    assert "time" in cli("predict study 2030-01-31").error


def test_change_within_tolerance_is_minor(cli, client, worker):
    assert "tolerance 100" in cli("create m --tolerance 100").out
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 2000)
    client.push("m", x, np.repeat([2, 5], 1000) * x + random.normal(size=2000), wait=True)
    assert "minor drift: slope rose" in cli("events m").out
    major = [Event(**event) for event in cli("events m --major --json").json]
    assert "drift" not in [event.kind for event in major]
    assert "drifted" not in cli("list").out


def test_printed_numbers_keep_significant_digits(cli, client, worker):
    ticks = np.arange(200) * 10**9
    noise = np.random.default_rng(0).integers(-10, 10, 200)
    start = 1_790_000_000 * 10**9
    client.push("clock", start + ticks, start + ticks + ticks // 10**9 * 12 + noise, wait=True)
    for command in "show clock", "list", "history clock":
        assert "1.0000000120" in cli(command).out or "1.0000000119" in cli(command).out
    assert "R² 1 − " in cli("show clock").out
    _, y, lower, _, upper, *_ = cli(f"predict clock {start + 100 * 10**9}").rows[1]
    assert lower < y < upper
    assert int(y.replace(",", "")) == pytest.approx(start + 100 * 10**9 + 1200, abs=256)
