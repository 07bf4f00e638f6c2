"""`fit`, `push` and `plot`."""

import csv
import io
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from streamlr import Client, State
from streamlr.errors import UnavailableError, UnknownModelError
from tests.cli.processes import STREAMLR, run_process
from tests.servers import wait_until


def write_file(text, name="data.csv"):
    Path(name).write_text(text)


def test_fit_and_push_agree_with_statsmodels_on_real_data(cli, worker):
    data = sm.datasets.engel.load_pandas().data
    data.to_csv("engel.csv", index=False)
    expected = sm.OLS(data.foodexp, sm.add_constant(data.income)).fit()
    for result in cli("fit engel.csv --json"), cli("push engel engel.csv --json"):
        state = State.model_validate(result.json)
        assert (state.intercept, state.slope) == pytest.approx(list(expected.params), rel=1e-12)
        assert (state.n, state.r2) == (235, pytest.approx(expected.rsquared, rel=1e-12))


def test_fit_names_the_columns_and_counts_skipped_rows(cli):
    write_file("hours,score\n1,3\n2,NA\n3,7\n4,-200\n5,11\n6,inf\n")
    result = cli("fit data.csv --missing -200")
    assert "score = 2 × hours + 1 · R² 1" in result.out
    assert "3 observations · 1 rejected" in result.out
    assert "skipped line 3:" in result.err
    assert "skipped 2 of 6 rows" in result.err
    assert "rejected line 7: y is infinite" in result.err


@pytest.mark.parametrize(
    ("header", "equation"), [("", "y = 2 × x + 1"), ("a,b\n", "b = 2 × a + 1")]
)
def test_equation_uses_column_names_if_present(cli, worker, header, equation):
    write_file(f"{header}1,3\n2,5\n")
    assert equation in cli("fit data.csv -x 1 -y 2").out
    assert equation in cli("push m data.csv").out


def test_swapped_model_and_file_arguments_are_reported(cli, client):
    write_file("1,2\n")
    assert "the model comes first" in cli("push data.csv m").error
    assert cli(f"push {'長' * 128} data.csv").code == 0


def test_fit_takes_weights_settings_and_epochs(cli):
    write_file("x,y,w\n1,3,1\n2,5,1\n3,900,0\n")
    state = cli("fit data.csv --weight W --learning-rate 0.1 --epochs 1 --json").json
    assert (state["slope"], state["weightless"]) == (pytest.approx(2), 1)
    assert state["sgd"]["slope"] == pytest.approx(1.88)
    assert state["descent"]["slopes"] == pytest.approx([0, 1.3])


def test_dates_as_x_give_a_slope_per_day_and_a_time_window(cli):
    write_file("day,used\n" + "".join(f"2024-01-{d:02},{2 * d}\n" for d in range(1, 11)))
    result = cli("fit data.csv --window 60h")
    assert "used = 20 at 2024-01-10, rising 2 per day" in result.out
    assert ["n", "3", "10", "3"] in result.rows


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("a,b,c\n1,2,3\n", "", "the columns found are a, b, c"),
        ("", "", "holds no observations"),
        ("x,y\n1,two\n", "", "has no usable row"),
        ("k,x,y\na,1,2\na,2,3\nb,1,1\n", "--by k --epochs 1", "'b' has no line to descend to"),
        ("1,2\n", "--window 6h", "needs --time"),
        ("1,2\n", "--window 6M", "may be minutes or months"),
        ("1,inf\n", "", "has no usable row"),
        ("1,2\n", "--rolling --json", "--rolling prints CSV"),
        ("1,2\n", "--window 1", "window: must be 2 to"),
    ],
)
def test_fit_error_names_the_cause(cli, text, flags, message):
    write_file(text)
    assert message in cli(f"fit data.csv {flags}").error


def test_by_fits_each_key_across_chunks(cli, client, worker, monkeypatch):
    monkeypatch.setattr("streamlr.files.formats.blocks.BLOCK_BYTES", 200_000)
    keys = ["a/b", "a%2Fb", "[red]"]
    rows = (f"{key},{x},{(i + 1) * x}\n" for x in range(15_000) for i, key in enumerate(keys))
    write_file("k,x,y\n" + "".join(rows))
    client.create("m", window=50)
    fitted = cli("fit data.csv --by k --json").json
    pushed = cli("push m data.csv --by k --json").json
    assert [state["model"] for state in fitted] == keys
    assert [state["model"] for state in pushed] == [f"m.{key}" for key in keys]
    for states in fitted, pushed:
        assert [s["slope"] for s in states] == pytest.approx([1, 2, 3])
        assert [s["n"] for s in states] == [15_000] * 3
    assert [state["recent"]["n"] for state in pushed] == [50] * 3
    assert "m.[red] " in cli("list m.").out


def test_push_without_worker_reports_queued_rows(cli, client):
    write_file("1,2\n2,4\n")
    result = cli("push m data.csv")
    assert (result.code, result.out) == (0, "Queued 2 observations for m.\n")
    assert "No worker is running" in result.err
    assert client.info("m").backlog == 2


def test_push_reports_only_its_own_rejections(cli, worker):
    write_file("1,2\n2,inf\n")
    for _ in range(2):
        assert "1 rejected. To see why: streamlr rejected m" in cli("push m data.csv").err


def test_partly_refused_push_reports_delivered_lines(cli, client, monkeypatch):
    monkeypatch.setattr("streamlr.cli.flags.Client", partial(Client, timeout=0, max_backlog=10))
    write_file("x,y\n\n" + "1,2\n" * 70_000)
    assert cli("push m data.csv").error.endswith("for a worker; lines 1 to 65,538 went in")
    assert client.info("m").backlog == 65_536


@pytest.mark.parametrize(
    ("days", "outcome"),
    [
        ("1234", "lines 1 to 2 went in; lines 3 to 4 may have"),
        ("4321", "the oldest 1 of its rows went in; the next 2 may have"),
    ],
)
def test_push_with_lost_reply_reports_lines_with_unknown_outcome(cli, monkeypatch, days, outcome):
    class FailingClient(Client):
        def push(self, *_, **__):
            error = UnavailableError("cannot reach Redis")
            error.sent, error.unsure = 1, 2
            raise error

    monkeypatch.setattr("streamlr.cli.flags.Client", FailingClient)
    write_file("k,x,y\n" + "".join(f"a,2024-01-0{day},1\n" for day in days))
    assert cli("push m data.csv --by k").error == f"cannot reach Redis; {outcome}"


def test_push_with_idempotency_key_counts_once(cli, client, worker):
    write_file("1,2\n2,4\n" * 40_000)
    assert cli("push m data.csv --idempotency-key monday").out.startswith("Sent 80,000")
    assert cli("push m data.csv --idempotency-key monday").out.startswith("Already sent 80,000")
    assert client.state("m").n == 80_000
    assert cli("push m data.csv --idempotency-key tuesday --json").json["n"] == 160_000


@pytest.mark.parametrize("x", [20, 1704240000000])
def test_plain_numbers_are_not_pushed_to_a_model_of_dates(cli, client, worker, x):
    client.push("m", ["2024-01-01", "2024-01-02"], [1, 2], wait=True)
    write_file(f"{x},3\n")
    assert "the x of 'm' is a time" in cli("push m data.csv").error
    write_file("1704240000,3\n")
    assert cli("push m data.csv --json").json["n"] == 3


def test_push_fails_if_nothing_is_learned(cli, client, worker):
    write_file("1,inf\n")
    assert "has no usable row" in cli("push m data.csv").error
    client.create("full", key_field="k", max_keys=1)
    client.push("full", 1, 1, key="a", wait=True)
    write_file("k,x,y\nb,1,1\n")
    assert "nothing was learned" in cli("push full data.csv --by k").error


def test_time_window_rejects_file_without_times(cli, client):
    write_file("1,2\n2,4\n")
    assert "needs --time" in cli("push m data.csv --window 90d").error
    assert client.models() == []
    client.create("m", window="90d")
    assert "needs --time" in cli("push m data.csv").error


def test_repeated_x_flag_fits_several_features(cli, worker):
    data = sm.datasets.stackloss.load_pandas()
    data.data.to_csv("data.csv", index=False)
    expected = sm.OLS(data.endog, sm.add_constant(data.exog)).fit().params.drop("const")
    flags = "data.csv --x airflow --x watertemp --x acidconc --json"
    for command in "fit", "push m":
        state = cli(f"{command} {flags}").json
        assert state["slopes"] == pytest.approx(expected.to_dict(), rel=1e-12)
        assert state["settings"]["y_name"] == "STACKLOSS"
    assert "nothing went in" in cli("push m data.csv --x airflow --y stackloss").error


def test_fit_by_prints_a_row_for_each_key(cli):
    write_file("host,x,y\na,1,3\nb,1,1\na,2,5\n")
    assert cli("fit data.csv --by host").rows == [
        ["host", "n", "fitted", "slope", "intercept", "R²", "status"],
        ["a", "2", "2", "2", "1", "1", "warming", "up"],
        ["b", "1", "1", "–", "–", "–", "warming", "up"],
    ]


def test_key_with_surrounding_spaces_is_reported(cli):
    write_file("host,x,y\na,1,3\na ,1,1\na,2,5\n")
    assert "the spaces around 'a ' make it a separate key" in cli("fit data.csv --by host").err


def test_fit_by_prints_the_default_fit(cli):
    write_file("k,x,y\na,0,0\na,1,1\na,2,4\n")
    assert cli("fit data.csv --by k --window 2").rows[1][:4] == ["a", "3", "2", "3"]
    assert cli("fit data.csv --by k --window 2 --default-fit all").rows[1][:4] == list("a332")


def test_rolling_prints_large_integers_exactly(cli):
    write_file("1790000000000000001,0.5\n")
    assert cli("fit data.csv --rolling").out.splitlines()[1].startswith("1,1790000000000000001,0.5")


def test_rolling_gives_each_keys_window_after_every_row(cli):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "=b", "y"])
    data.assign(k=["=1+1", 'x,"y"'] * 100).to_csv("data.csv", index=False)
    write_file(cli("fit data.csv -x a -x =b --by k --window 20 --rolling").out, "out.csv")
    actual = pd.read_csv("out.csv")
    assert list(actual)[:7] == ["line", "k", "a", "'=b", "y", "slope_a", "slope_=b"]
    assert list(actual.k[:2]) == ["'=1+1", 'x,"y"']
    for last in 150, 197:
        window = data[last - 38 : last + 1 : 2]
        fit = sm.OLS(window.y, sm.add_constant(window[["a", "=b"]])).fit()
        statistics = actual.loc[last, ["intercept", "slope_a", "slope_=b", "r2"]]
        assert list(statistics) == pytest.approx([*fit.params, fit.rsquared])
        error = data.y[last + 2] - fit.params @ [1, *data.loc[last + 2, ["a", "=b"]]]
        assert actual.error[last + 2] == pytest.approx(error)


def test_rolling_keeps_dates_and_leaves_a_rejected_row_empty(cli):
    write_file("day,v\n2024-01-01,0\n2024-01-02,inf\n2024-01-03,172800\n")
    rows = list(csv.DictReader(cli("fit data.csv --rolling").out.splitlines()))
    assert [(row["line"], row["day"], row["slope"]) for row in rows] == [
        ("2", "2024-01-01T00:00:00Z", ""),
        ("3", "2024-01-02T00:00:00Z", ""),
        ("4", "2024-01-03T00:00:00Z", "1.0"),
    ]


@pytest.mark.parametrize(
    ("presses", "outcome"),
    [(1, "lines 1 to 2 went in"), (2, "nothing went in; lines 1 to 2 may have")],
)
def test_only_second_ctrl_c_leaves_outcome_unknown(cli, monkeypatch, presses, outcome):
    class InterruptedClient(Client):
        def push(self, *_, **__):
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("streamlr.cli.flags.Client", InterruptedClient)
    write_file("1,2\n2,4\n")
    result = cli("push m data.csv")
    assert (result.code, result.err.splitlines()[-1]) == (130, f"Stopped: {outcome}.")


def test_open_pipe_is_warned_once_that_no_worker_runs(client):
    log = Path("log")
    with run_process([*STREAMLR, "push", "m"], log, stdin=subprocess.PIPE, bufsize=0) as push:
        for n in 1, 2:
            push.stdin.write(b"1 2\n")
            wait_until(lambda n=n: client.info("m").backlog == n, errors=UnknownModelError)
        assert "No worker is running" in log.read_text()
        push.stdin.close()
        assert push.wait() == 0
    assert log.read_text().count("No worker") == 1


def test_typed_pairs_under_names_may_mix_commas_and_spaces(cli):
    assert (
        "3 observations\nscore = 2 × hours + 1"
        in cli("fit", stdin="hours,score\n1,3\n2 5\n3, 7\n").out
    )


def test_open_pipe_delivers_each_line_and_ctrl_c_reports_progress(client, worker):
    log = Path("log")
    with run_process([*STREAMLR, "push", "m"], log, stdin=subprocess.PIPE, bufsize=0) as push:
        for n in 1, 2, 3:
            push.stdin.write(f"{n} {2 * n}\n".encode())
            wait_until(lambda n=n: client.state("m").n == n, errors=UnknownModelError)
        push.stdin.write(b"4 oops\n")
        wait_until(lambda: "skipped line 4" in log.read_text())
        push.send_signal(signal.SIGINT)
        assert push.wait() == 130
    assert log.read_text().endswith("\nStopped: lines 1 to 3 went in.\n")


INTERRUPT_IN_FINALIZER = """
import signal, sys
from streamlr.__main__ import run

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGUSR1, lambda *_: Garbage())
sys.exit(run())
"""


def test_ctrl_c_in_a_finalizer_is_not_lost(client, worker):
    command = [sys.executable, "-c", INTERRUPT_IN_FINALIZER, "push", "m"]
    with run_process(command, Path("log"), stdin=subprocess.PIPE, bufsize=0) as push:
        push.stdin.write(b"1 2\n")
        wait_until(lambda: client.state("m").n, errors=UnknownModelError)
        push.send_signal(signal.SIGUSR1)
        assert push.wait(30) == 130


def test_plot_writes_a_page_for_a_file_or_a_model(cli, study):
    np.savetxt("data.csv", [[1, 3], [2, 5], [3, 8]], delimiter=",")
    for target in "data.csv", "study":
        assert cli(f"plot {target} --epochs 5 -o out.html").code == 0
        assert f"<title>{target}</title>" in Path("out.html").read_text()
    assert cli("plot dta.csv").error == "there is no file 'dta.csv'"
    assert "nor is there a file" in cli("plot stdy").error
    assert "overwrite" in cli("plot data.csv -o data.csv").error
    assert (
        cli("plot study -o absent/out.html").error == "absent/out.html: No such file or directory"
    )


@pytest.mark.parametrize("block_size", [300, 1 << 20])
def test_shuffled_file_gives_the_result_of_the_sorted_file(cli, worker, monkeypatch, block_size):
    monkeypatch.setattr("streamlr.files.formats.blocks.BLOCK_BYTES", block_size)
    data = pd.DataFrame({"day": pd.date_range("2024", periods=100), "v": np.arange(100) ** 2})
    data.to_csv("sorted.csv", index=False)
    data.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    expected = cli("fit sorted.csv --window 20 --json").json
    for command in "fit", "push m":
        actual = cli(f"{command} shuffled.csv --window 20 --json").json
        assert [actual[fit] for fit in ("current", "recent")] == [
            expected["current"],
            expected["recent"],
        ]
    expected, actual = (
        pd.read_csv(io.StringIO(cli(f"fit {name}.csv --rolling").out))
        for name in ("sorted", "shuffled")
    )
    pd.testing.assert_frame_equal(actual.iloc[:, 1:], expected.iloc[:, 1:], rtol=1e-12)
    assert list(pd.read_csv("shuffled.csv").v[actual.line - 2]) == list(actual.v)


def test_descending_pipe_is_learned(cli, worker):
    rows = "".join(f"2024-01-{day},{2 * day}\n" for day in range(30, 10, -1))
    for command in "fit", "push m":
        state = cli(f"{command} --json", stdin=rows).json
        assert (state["n"], state["slope"] * 86_400) == (20, pytest.approx(2))


@pytest.mark.parametrize(("key", "max_keys"), [("k" * 300, 9), ("b", 1)], ids=["long", "surplus"])
def test_push_with_a_rejected_key_succeeds_for_the_others(cli, client, worker, key, max_keys):
    client.create("m", key_field="k", max_keys=max_keys)
    write_file(f"k,x,y\na,1,2\n{key},1,1\na,2,4\n")
    result = cli("push m data.csv --by k")
    assert (result.code, result.rows[-1][:2]) == (0, ["m.a", "2"])
    assert "1 rejected" in result.err
    assert [state["n"] for state in cli("push m data.csv --by k --json").json] == [4]


@pytest.mark.parametrize("method", ["wait", "info"])
def test_outage_after_delivery_does_not_fail_the_push(cli, client, worker, monkeypatch, method):
    def raise_outage(*_, **__):
        raise UnavailableError("cannot reach Redis")

    write_file("1,2\n2,4\n")
    monkeypatch.setattr(
        "streamlr.cli.flags.Client", type("Failing", (Client,), {method: raise_outage})
    )
    result = cli("push m data.csv")
    assert (result.code, result.err) == (0, "lines 1 to 2 went in, but: cannot reach Redis\n")
    assert client.wait("m").n == 2


def test_rolling_escapes_every_start_of_a_formula(cli):
    expected = {
        " =2+2": "' =2+2",
        "a;=4+4": "a;'=4+4",
        'a; "@b;-c': "a;' \"@b;'-c",
        "\t+1": "'\\t+1",
        "a-b;c": "a-b;c",
    }
    pd.DataFrame({"k": list(expected), "x": 1, "y": 2}).to_csv("data.csv", index=False, quoting=1)
    rows = csv.DictReader(cli("fit data.csv --by k --rolling").out.splitlines())
    assert [row["k"] for row in rows] == list(expected.values())
