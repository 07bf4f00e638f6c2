"""The time and memory of whole `streamlr` processes."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl
import psutil

import streamlr
from benchmarks import causes
from benchmarks.testbed import start_testbed
from benchmarks.timing import (
    CAUSE,
    compare_timers,
    format_duration,
    generate_line,
    make_timer,
    print_header,
    print_row,
)
from streamlr import Client, StreamlrError
from tests.servers import find_free_port, wait_until

STREAMLR = str(Path(sys.executable).with_name("streamlr"))
IMPORTS = "import sys, numpy as np, pandas as pd, statsmodels.api as sm\n"
OLS = """
data = pd.read_csv(sys.argv[1])
print(sm.OLS(data.y, sm.add_constant(data.drop(columns="y"))).fit().params)
"""
BY_KEY = """
import sys, numpy as np, pandas as pd
data = pd.read_csv(sys.argv[1])
print({key: np.polyfit(rows.x, rows.y, 1) for key, rows in data.groupby("key")})
"""
ROLLING = """
from statsmodels.regression.rolling import RollingOLS
data = pd.read_csv(sys.argv[1])
fit = RollingOLS(data.y, sm.add_constant(data.x), 60).fit()
data.assign(r2=fit.rsquared).join(fit.params, rsuffix="_slope").to_csv(sys.stdout)
"""
RUNS = 3
FIRST_START_SECONDS = 15


def make_process_timer(*command):
    return make_timer(partial(subprocess.run, command, check=True, capture_output=True))


def measure_peak_megabytes(*command):
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    return peak / 1e6


def measure_startup(directory):
    """Return the seconds from `streamlr up` until a push has been learned."""
    with start_testbed() as testbed:
        testbed.streamlr_worker.terminate()
        testbed.streamlr_worker.wait()
        testbed.client.push("waiting", 1, 1)
        command = [STREAMLR, "up", "--redis", testbed.url, "--port", str(find_free_port())]
        environment, start = os.environ | {"NUMBA_CACHE_DIR": str(directory)}, time.perf_counter()
        process = subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(lambda: Client(testbed.url).state("waiting").n, 120, StreamlrError)
        seconds = time.perf_counter() - start
        process.terminate()
        process.wait()
    return seconds


def write_csv(path, rows, keys=0, features=1):
    x, y = generate_line(rows)
    columns = {"x": x, **{f"x{i}": generate_line(rows, i)[0] for i in range(1, features)}, "y": y}
    if keys:
        columns["key"] = pl.select(pl.format("host-{}", pl.int_range(rows) % keys)).to_series()
    pl.DataFrame(columns).write_csv(path)
    return path


def build_python_command(program, path):
    return sys.executable, "-c", program, path


def explain_fit(directory, explain_learning):
    """Return the time that `fit` takes to start, and then the text of `explain_learning`."""
    seconds = make_process_timer(STREAMLR, "fit", write_csv(directory / "start.csv", 3))()
    return f"starting takes {format_duration(seconds)}, {explain_learning()}"


def benchmark_plain_files(directory, url, rows):
    for size, target in (100, ""), (rows, 2):
        path = write_csv(directory / "plain.csv", size)
        fit, pandas = (STREAMLR, "fit", path), build_python_command(IMPORTS + OLS, path)
        case = f"{size:,} rows of CSV, beside pandas and statsmodels"
        timers = make_process_timer(*fit), make_process_timer(*pandas)
        cause = partial(explain_fit, directory, partial(causes.explain_engine, size))
        compare_timers(f"`fit`, {case}", *timers, target, RUNS, cause)
        push = make_process_timer(STREAMLR, "push", "file", path, "--redis", url)
        compare_timers(
            f"`push` until learned, {case}", push, make_process_timer(*pandas), runs=RUNS
        )
    streamlr_size, peer_size = measure_peak_megabytes(*fit), measure_peak_megabytes(*pandas)
    sizes = f"{streamlr_size:.0f} MB", f"{peer_size:.0f} MB", f"{peer_size / streamlr_size:.2f}"
    print_row("`fit`, peak memory on that file", *sizes, 4)


def benchmark_other_fits(directory, rows):
    path = write_csv(directory / "features.csv", rows, features=3)
    fit = make_process_timer(STREAMLR, "fit", path, "-x", "x", "-x", "x1", "-x", "x2")
    pandas = make_process_timer(*build_python_command(IMPORTS + OLS, path))
    compare_timers(f"`fit`, {rows:,} rows of 3 features, beside the same", fit, pandas, runs=RUNS)

    path = write_csv(directory / "rolling.csv", rows // 20)
    fit = make_process_timer(STREAMLR, "fit", path, "--window", "60", "--rolling")
    case = f"`fit --rolling`, {rows // 20:,} rows, beside statsmodels' RollingOLS"
    compare_timers(
        case, fit, make_process_timer(*build_python_command(IMPORTS + ROLLING, path)), runs=RUNS
    )


def benchmark_keyed_files(directory, testbed, rows):
    keys = rows // 100
    path = write_csv(directory / "keys.csv", rows, keys)
    case = f"{rows:,} rows over {keys:,} keys, beside pandas' groupby and polyfit"
    pandas = make_process_timer(*build_python_command(BY_KEY, path))
    compare_timers(
        f"`fit --by`, {case}",
        make_process_timer(STREAMLR, "fit", path, "--by", "key"),
        pandas,
        2,
        RUNS,
        partial(explain_fit, directory, partial(causes.explain_new_keys, rows, keys)),
    )

    def push():
        seconds = make_process_timer(
            STREAMLR, "push", "fleet", path, "--by", "key", "--redis", testbed.url
        )()
        testbed.client.delete("fleet")
        return seconds

    compare_timers(f"`push --by` until learned, {case}", push, pandas, runs=RUNS)
    path = write_csv(directory / "keys.csv", rows, keys * 10)
    size = measure_peak_megabytes(STREAMLR, "fit", path, "--by", "key")
    print_row(
        f"`fit --by`, peak memory with {keys * 10:,} keys", f"{size:.0f} MB", "", "", "500 MB"
    )


def main(million=1_000_000):
    compileall.compile_dir(Path(streamlr.__file__).parent, quiet=1)  # as pip did for the peers
    with tempfile.TemporaryDirectory() as name, start_testbed() as testbed:
        directory = Path(name)
        print_header("Whole processes")
        testbed.client.push("m", *generate_line(1000), wait=True)
        imports = make_process_timer(sys.executable, "-c", "import redis, pydantic")
        show = make_process_timer(STREAMLR, "show", "m", "--redis", testbed.url)
        compare_timers("`streamlr show`, beside `import redis, pydantic`", show, imports, runs=15)
        benchmark_plain_files(directory, testbed.url, 10 * million)
        benchmark_other_fits(directory, million)
        benchmark_keyed_files(directory, testbed, million)

        print_header("From `streamlr up` to the first State", "Start", "Time", "Target", CAUSE)
        seconds = measure_startup(directory)
        cause = causes.explain_compilation() if seconds > FIRST_START_SECONDS else ""
        target = format_duration(FIRST_START_SECONDS)
        print_row("the first, which compiles", format_duration(seconds), target, cause)
        print_row("later", format_duration(measure_startup(directory)), "", "")
