"""Sample exports give the expected slope through every command."""

import json
import re
import shlex
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[1] / "files" / "samples"
MINUTE, HOUR, DAY = 60, 3600, 86_400

SLOPES = {
    "stacked_tables.csv --x Mkt --y Fund --tables first": 0.7708,
    "epoch_ms.csv --time Time --window 6h": 0.2514 / HOUR,
    "ns_ints.csv": 2,
    "grafana_units.csv": 0.1 / HOUR,
    "grafana_apostrophe.csv": 0.1053 / HOUR,
    "comments.txt --x month --y mean": 0.5,
    "two_digit_year.csv --date-format '%m/%d/%y %I:%M:%S %p'": 0.1 / DAY,
    "split_datetime.csv": 1 / HOUR,
    "book.xlsx": 2.5 / DAY,
    "array.json": 2,
    "prom_range.json": 1 / MINUTE,
}


@pytest.fixture(params=["fit", "push m"])
def learn_sample(request, cli):
    if request.param != "fit":
        request.getfixturevalue("worker")

    def run_command(arguments):
        file, *flags = shlex.split(arguments)
        return cli(f"{request.param} --json", str(SAMPLES / file), *flags)

    return run_command


@pytest.mark.parametrize(("arguments", "slope"), SLOPES.items())
def test_sample_gives_expected_slope(learn_sample, arguments, slope):
    assert learn_sample(arguments).json["slope"] == pytest.approx(slope, rel=2e-3)


@pytest.mark.parametrize("arguments", SLOPES)
def test_plot_accepts_sample(cli, arguments):
    file, *flags = shlex.split(arguments)
    assert cli("plot", str(SAMPLES / file), *flags).out == "Wrote plot.html\n"


def test_descending_file_is_learned_in_time_order(learn_sample):
    result = learn_sample("newest_first.csv --window 100")
    assert result.json["recent"]["slope"] * DAY == pytest.approx(0.955, abs=1e-3)
    assert "learned oldest first" in result.err


def test_descending_file_predicts_a_future_date(cli, worker):
    cli("push disk --window 100", str(SAMPLES / "newest_first.csv"))
    assert "2027-01-15" in cli("predict disk --y 100").out


def test_each_prometheus_series_is_a_key(cli, worker):
    series = [
        {"metric": {"host": host}, "values": [[1790000000, "0"], [1790000010, rise]]}
        for host, rise in (("a", "10"), ("b", "20"))
    ]
    Path("reply.json").write_text(json.dumps({"data": {"resultType": "matrix", "result": series}}))
    for command in "fit", "push m":
        assert [state["slope"] for state in cli(f"{command} reply.json --json").json] == [1, 2]


def test_nanosecond_clocks_keep_their_noise(learn_sample):
    state = learn_sample("ns_clocks.csv").json
    assert state["residual_sd"] == pytest.approx(9.57, abs=0.01)
    assert state["slope"] == pytest.approx(1.000000012, abs=1e-10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stacked_tables.csv --x Mkt --y Fund", "a second table begins on line 29"),
        ("grafana_short.csv", "mixes plain numbers and K (line 18: '1.000 K')"),
    ],
)
def test_misleading_file_is_rejected(learn_sample, arguments, message):
    assert message in learn_sample(arguments).error


def test_epoch_milliseconds_need_time_flag_and_get_a_hint(cli, worker):
    assert "give --time 'Time'" in cli("push number", str(SAMPLES / "epoch_ms.csv")).err
    assert "not a time" in cli("predict number 2027-01-05").error
    assert cli("push time --time Time", str(SAMPLES / "epoch_ms.csv")).err == ""
    assert cli("predict time 2027-01-05 --json").json["y"] == pytest.approx(72.55, abs=0.01)


def test_plot_covers_the_whole_file(cli):
    rows = (f"{i % 97},{(2 + (i >= 25_000)) * (i % 97) + i * 7 % 5}\n" for i in range(50_000))
    Path("data.csv").write_text("load,ms\n" + "".join(rows) + "1,NA\n")
    cli("plot data.csv")
    page = Path("plot.html").read_text()
    assert re.search("near rows? 25,001", page)
    assert "Skipped line 50,002" in page
