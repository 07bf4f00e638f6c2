"""Many keys in one model, and many models, on one worker."""

import time
from functools import partial
from itertools import count

import numpy as np
import psutil

from benchmarks import causes
from benchmarks.commands import STREAMLR, make_process_timer
from benchmarks.service import measure_latencies, start_http_server
from benchmarks.testbed import generate_plain_rows, get_input_stream, start_testbed
from benchmarks.timing import (
    CAUSE,
    compare_timers,
    format_duration,
    generate_line,
    make_timer,
    print_header,
    print_row,
)

RUNS = 3
KEYS, MANY_KEYS, MODELS = 10_000, 100_000, 1000
LISTING_SECONDS = 0.5
MATURE_TARGETS = 40, 40  # KB, in Redis and in the worker


def list_hosts(number):
    return [f"host-{i}" for i in range(number)]


def make_row_generator(names, each):
    """Return a function that generates new rows, `each` for every host in `names`."""
    seeds = count()

    def rows():
        values = generate_plain_rows(each * len(names), next(seeds))
        return [("host", name, *fields) for name, fields in zip(names * each, values, strict=True)]

    return rows


def benchmark_active_keys(testbed, model, number, each, target, peer_each=None):
    """Compare keyed models. The river worker publishes each key in every read of 1,000 entries."""
    testbed.client.create(model, key_field="host")
    own_rows = make_row_generator(list_hosts(number), each)
    peer_rows = make_row_generator(list_hosts(number), peer_each or each)
    compare_timers(
        f"{number:,} keys, {each} waiting for each",
        lambda: testbed.drain_streamlr(model, own_rows()),
        lambda: testbed.drain_river(peer_rows()),
        target,
        RUNS,
        partial(causes.explain_active_keys, number),
    )


def benchmark_active_models(testbed, each, target):
    rows = make_row_generator(list_hosts(MODELS), each)

    def streamlr_timer():
        entries = [(get_input_stream(name), *fields) for _, name, *fields in rows()]
        pending = [get_input_stream(name) for name in list_hosts(MODELS)]

        def is_done():
            while pending and not testbed.db.xlen(pending[-1]):
                pending.pop()
            return not pending

        return testbed.drain(testbed.streamlr_worker, entries, is_done)

    case = f"{MODELS:,} separate models, {each} waiting for each"
    compare_timers(
        case,
        streamlr_timer,
        lambda: testbed.drain_river(rows()),
        target,
        RUNS,
        partial(causes.explain_commit, testbed),
    )


def print_listing(case, timer, other_case, other_timer):
    """Print the time of `case`, and beside a slow one that of `other_case`."""
    seconds = timer()
    cause = f"{other_case} {format_duration(other_timer())}" if seconds > LISTING_SECONDS else ""
    times = map(format_duration, (seconds, LISTING_SECONDS))
    print_row(f"{MANY_KEYS:,} keys: {case}", *times, cause)


def benchmark_listings(testbed, model):
    """Time the listings of `model`. The dashboard is first, so that no cache is warm."""
    with start_http_server(testbed.url) as request:
        for case, path in (
            ("the dashboard's page of the model", f"/dashboard/model?model={model}"),
            ("`GET /models/M/keys`, by slope", f"/models/{model}/keys?sort=-slope&limit=50"),
            ("`GET /metrics`", "/metrics"),
        ):
            timer = make_timer(partial(request, path))
            print_listing(case, timer, "a repeated request takes", timer)
    listing = make_process_timer(
        STREAMLR, "list", f"{model}.", "--sort", "-slope", "--redis", testbed.url
    )
    start = make_process_timer(STREAMLR, "show", "host-0", "--redis", testbed.url)
    print_listing("`streamlr list`, by slope", listing, "`show` of a small model takes", start)
    testbed.client.push(model, 1, 1, key="host-1", wait=True)
    fresh = make_timer(partial(testbed.client.state, f"{model}.host-1"))
    print_row(
        f"{MANY_KEYS:,} keys: the State of one that has just changed", format_duration(fresh()), ""
    )


def fill_keys(testbed, number, each):
    keys = list_hosts(number) * min(each, 100)
    for seed in range(number * each // len(keys)):
        testbed.client.push("fleet", *generate_line(len(keys), seed), key=keys, wait=True)


def get_cycle(t):
    return 5 * np.sin(2 * np.pi * t / 86_400)


def fill_seasonal_keys(testbed, number, each):
    keys = list_hosts(number) * 100
    for seed in range(each // 100):
        x, y = generate_line(len(keys), seed)
        t = 1.7e9 + 300.0 * (100 * seed + np.arange(len(keys)) // number)
        testbed.client.push("fleet", x, y + get_cycle(t), t=t, key=keys, wait=True)


def fill_models(testbed, number, each):
    for seed, name in enumerate(list_hosts(number), 1):
        testbed.client.push(name, *generate_line(each, seed), wait=seed % 100 == 0)


def measure_memory(testbed, kind, fill, number, each, targets=(None, None)):
    """Report memory per regression. `testbed` must be new, with no freed memory to reuse."""
    worker = psutil.Process(testbed.streamlr_worker.pid)

    def get_used_bytes():
        return testbed.db.info("memory")["used_memory"], worker.memory_info().rss

    testbed.client.push("warm", *generate_line(1000), key="a", wait=True)
    before = get_used_bytes()
    fill(testbed, number, each)
    time.sleep(3)  # Redis shrinks an idle client's buffers
    t = 1.7e9 + 300.0 * np.arange(each)
    x, y = generate_line(each)
    explanations = causes.explain_memory(x, y + (fill is fill_seasonal_keys) * get_cycle(t), t)
    sizes = (np.array(get_used_bytes()) - before) / number / 1e3
    processes = "Redis", "the worker"
    for process, size, target, cause in zip(processes, sizes, targets, explanations, strict=True):
        row = f"{kind} with {each:,} observations, in {process}", f"{size:.1f} KB"
        print_row(*row, f"{target} KB" if target else "", cause if size > (target or size) else "")


def benchmark_idle_models(testbed):
    worker = psutil.Process(testbed.streamlr_worker.pid)
    print_row(f"{MODELS:,} idle models: the worker's CPU", f"{worker.cpu_percent(3):.1f}%", "")
    worst = measure_latencies(
        testbed.db, get_input_stream("host-0"), "streamlr:{host-0}:updates", 300
    )[1]
    print_row(
        f"{MODELS:,} idle models: XADD to State in one, p99", format_duration(worst), "100 ms"
    )
    listing = make_process_timer(STREAMLR, "list", "--redis", testbed.url)
    print_row(f"{MODELS:,} idle models: `streamlr list`", format_duration(listing()), "")


def main():
    print_header("All active, time per observation, beside the river worker with a dict of models")
    with start_testbed() as testbed:
        benchmark_active_keys(testbed, "few", KEYS, 1, 3.5)
        benchmark_active_keys(testbed, "few", KEYS, 10, 5, peer_each=3)
        benchmark_active_keys(
            testbed, "few", KEYS, 50, "", peer_each=3
        )  # long enough for every line to be saved
        for each, target in (1, 0.5), (10, ""):
            benchmark_active_models(testbed, each, target)
        benchmark_active_keys(testbed, "many", MANY_KEYS, 1, 2)
        print_header("Costs", "Case", "Measured", "Target", CAUSE)
        benchmark_listings(testbed, "many")
    with start_testbed() as testbed:
        measure_memory(testbed, "a key", fill_keys, KEYS, 50, (10, 24))
    with start_testbed() as testbed:
        measure_memory(testbed, "a key", fill_keys, MODELS, 10_000, MATURE_TARGETS)
    with start_testbed() as testbed:
        kind = "a key with a daily cycle"
        measure_memory(testbed, kind, fill_seasonal_keys, MODELS, 10_000, MATURE_TARGETS)
    with start_testbed() as testbed:
        measure_memory(testbed, "a separate model", fill_models, MODELS, 10_000)
        benchmark_idle_models(testbed)
