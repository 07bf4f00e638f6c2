"""A large keyed model: its effect on others, its export, and its partitions on a Cluster.

`python -m benchmarks.fleet KEY_COUNT` runs only the Cluster, with that many keys.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.commands import STREAMLR
from benchmarks.scale import KEYS, MANY_KEYS, list_hosts
from benchmarks.service import measure_latencies
from benchmarks.testbed import get_input_stream, start_testbed
from benchmarks.timing import format_duration, generate_line, make_timer, print_header, print_row
from streamlr import Client
from tests.faults.topologies import Cluster
from tests.servers import run_worker_process, wait_until

PARTITIONS = 12


def push_to_keys(client, model, names, each=1, seed=0):
    return client.push(model, *generate_line(each * len(names), seed), key=names * each, wait=True)


def benchmark_quiet_model(testbed):
    """Time a model's updates while its worker is idle, and while it learns a large backlog."""
    quiet = testbed.db, get_input_stream("quiet"), "streamlr:{quiet}:updates"
    names = list_hosts(KEYS)
    push_to_keys(testbed.client, "busy", names)
    testbed.client.push("quiet", *generate_line(100), wait=True)
    usual, busy = measure_latencies(*quiet, 200), []
    for seed in range(10):
        testbed.client.push("busy", *generate_line(10 * KEYS, seed), key=names * 10)
        while testbed.db.xlen(get_input_stream("busy")):
            busy.append(measure_latencies(*quiet, 1)[0])
    for percentile, before in zip((50, 99), usual, strict=True):
        after = np.percentile(busy, percentile)
        print_row(
            f"XADD to State beside a backlog for {KEYS:,} keys, p{percentile}",
            f"{format_duration(after)}, {after / before:.1f} times as long as when idle",
            "10 times",
        )


def benchmark_longest_command(testbed):
    testbed.db.config_set("slowlog-log-slower-than", 1000)
    testbed.db.config_set("slowlog-max-len", 100_000)
    for seed in range(2):
        push_to_keys(testbed.client, "many", list_hosts(MANY_KEYS), seed=seed)
    seconds = max(entry["duration"] for entry in testbed.db.slowlog_get(100_000)) / 1e6
    print_row(f"{MANY_KEYS:,} keys: Redis' longest command", format_duration(seconds), "20 ms")


def benchmark_export(testbed):
    with tempfile.TemporaryDirectory() as directory:
        for command, model in ("export", "many"), ("import", "copy"):
            arguments = command, model, Path(directory, "export"), "--redis", testbed.url
            started_at, peak = time.perf_counter(), 0
            process = psutil.Popen([STREAMLR, *arguments], stdout=subprocess.DEVNULL)
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
            assert process.returncode == 0
            measured = f"{format_duration(time.perf_counter() - started_at)}, {peak / 1e6:.0f} MB"
            print_row(f"{MANY_KEYS:,} keys: `streamlr {command}`", measured, "")


def benchmark_partitions(key_count):
    title = f"{key_count:,} keys in {PARTITIONS} partitions, on 3 nodes with 2 workers"
    with (
        tempfile.TemporaryDirectory() as directory,
        Cluster(Path(directory)) as cluster,
        run_worker_process(cluster.url) as first,
        run_worker_process(cluster.url) as second,
        Client(cluster.url, timeout=120) as client,
    ):
        workers = [psutil.Process(each.pid) for each in (first, second)]

        def read_usage():
            return (
                np.array([node.redis.info("memory")["used_memory"] for node in cluster.nodes]),
                np.array([worker.memory_info().rss for worker in workers]),
                np.array([sum(worker.cpu_times()[:2]) for worker in workers]),
            )

        wait_until(lambda: len(client.workers()) == 2, timeout=300)
        time.sleep(1.5)  # each sees the other at its next heartbeat
        client.create("fleet", partitions=PARTITIONS)
        print_header(title, "Case", "Measured")
        names, before = list_hosts(key_count), read_usage()
        for seed, case in enumerate(["the first observation of each key", "the second"]):
            seconds = make_timer(lambda s=seed: push_to_keys(client, "fleet", names, seed=s))()
            print_row(f"{case}, to published", format_duration(seconds))
        state = client.state("fleet")
        assert (state.key_count, state.n) == (key_count, 2 * key_count)
        time.sleep(3)  # Redis shrinks an idle client's buffers
        nodes, resident, cpu = (new - old for old, new in zip(before, read_usage(), strict=True))
        print_row("memory of each node", ", ".join(f"{each / 1e6:,.1f} MB" for each in nodes))
        print_row("memory of each worker", ", ".join(f"{each / 1e6:,.0f} MB" for each in resident))
        print_row("CPU time of each worker", ", ".join(map(format_duration, cpu)))
        for case, query in (
            ("the State of one key", lambda: client.state("fleet.host-1")),
            ("50 keys, by slope", lambda: client.keys("fleet", sort="-slope", limit=50)),
        ):
            print_row(case, format_duration(make_timer(query)()))


def main():
    print_header("A large model beside others", "Case", "Measured", "Target")
    with start_testbed() as testbed:
        benchmark_quiet_model(testbed)
        benchmark_longest_command(testbed)
        benchmark_export(testbed)
    benchmark_partitions(MANY_KEYS)


if __name__ == "__main__":
    benchmark_partitions(int(sys.argv[1]))
