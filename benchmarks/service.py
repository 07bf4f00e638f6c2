"""Through Redis: the worker, the Client and HTTP, beside the river worker and redis-py."""

import http.client
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil
import redis

from benchmarks import causes
from benchmarks.river_worker import STREAM, UPDATES
from benchmarks.testbed import generate_feature_rows, generate_plain_rows, start_testbed
from benchmarks.timing import (
    RUNS,
    compare_timers,
    generate_line,
    make_repeat_timer,
    make_timer,
    print_comparison,
    print_header,
    print_row,
)
from tests.servers import find_free_port, wait_until

PUSH_CAUSE = "a push is converted and packed, and runs a script that stores its receipt"
STATE_CAUSE = "the JSON is validated into a State"


def benchmark_backlog(testbed, river):
    for n, target in (1_000_000, 10), (1000, ""):
        rows = generate_plain_rows(n)
        streamlr_timer = partial(testbed.drain_streamlr, "plain", rows)
        peer_timer = river if n > 1000 else partial(testbed.drain_river, rows)
        case = f"worker, a backlog of {n:,} plain entries"
        cause = partial(causes.explain_backlog, testbed, rows[:200_000])
        compare_timers(case, streamlr_timer, peer_timer, target, 3, cause)

    names = [f"x{number}" for number in range(8)]
    rows = generate_feature_rows(200_000, names)
    testbed.client.create("features", features=names)
    streamlr_timer = partial(testbed.drain_streamlr, "features", rows)
    peer_timer = partial(testbed.drain_river, [("host", "features", *row) for row in rows[:30_000]])
    compare_timers(
        "worker, a backlog of 200,000 plain entries with 8 features",
        streamlr_timer,
        peer_timer,
        10,
        runs=3,
        cause=partial(causes.explain_backlog, testbed, rows[:50_000]),
    )


def benchmark_push(testbed, river):
    def push(model, x, y):
        return make_timer(lambda: testbed.client.push(model, x, y, wait=True), len(x))

    x, y = generate_line(20_000_000)
    case, cause = (
        "`Client.push` of 20,000,000, to published",
        partial(causes.explain_engine, len(x)),
    )
    compare_timers(case, push("packed", x, y), river, 240, cause=cause)
    compare_timers(
        "`Client.push` of 10,000, to published", push("packed", x[:10_000], y[:10_000]), river
    )
    testbed.client.create("wide", window=100_000)
    compare_timers(
        "20,000,000 into a window of 100,000, beside our default",
        push("wide", x, y),
        push("packed", x, y),
        0.5,
    )


def benchmark_producer(testbed):
    pairs = list(zip(*(values.tolist() for values in generate_line(500_000)), strict=True))

    def run_producer():
        with testbed.client.producer("produced") as producer:
            for x, y in pairs:
                producer.add(x, y)

    def run_pipeline():
        pipeline = testbed.db.pipeline(transaction=False)
        for start in range(0, 100_000, 1000):
            for x, y in pairs[start : start + 1000]:
                pipeline.xadd("pipelined", {"x": x, "y": y})
            pipeline.execute()

    compare_timers(
        "`producer.add`, beside pipelined XADD",
        make_timer(run_producer, len(pairs)),
        make_timer(run_pipeline, 100_000),
        20,
    )
    single = make_timer(
        lambda: [testbed.client.push("produced", *pair) for pair in pairs[:1000]], 1000
    )
    xadd = make_timer(
        lambda: [testbed.db.xadd("pipelined", {"x": x, "y": y}) for x, y in pairs[:1000]], 1000
    )
    compare_timers("`Client.push` of one, beside a bare XADD", single, xadd, 0.5, cause=PUSH_CAUSE)


def measure_latencies(db, key, channel, count=1000):
    with db.pubsub() as updates:
        updates.subscribe(channel)
        updates.get_message(timeout=5)
        seconds = []
        for x, y in zip(*(values.tolist() for values in generate_line(count)), strict=True):
            time.sleep(0.001)
            start = time.perf_counter()
            db.xadd(key, {"x": x, "y": y})
            assert updates.get_message(timeout=10)
            seconds.append(time.perf_counter() - start)
    return np.percentile(seconds, [50, 99])


def benchmark_queries(testbed):
    streamlr_timer = partial(
        measure_latencies, testbed.db, "streamlr:{plain}:in", "streamlr:{plain}:updates"
    )
    runs = np.array(
        [(streamlr_timer(), measure_latencies(testbed.db, STREAM, UPDATES)) for _ in range(RUNS)]
    )
    cause = partial(causes.explain_commit, testbed)
    print_comparison("one XADD to its published State, p50", runs[:, :, 0], 0.9, cause)
    print_comparison("one XADD to its published State, p99", runs[:, :, 1], 0.9, cause)

    db = redis.Redis.from_url(testbed.url)
    get = make_repeat_timer(lambda: json.loads(db.get("streamlr:{plain}:state")), 3000)
    for case, action in (
        ("state", testbed.client.state),
        ("predict", partial(testbed.client.predict, x=2.0)),
    ):
        compare_timers(
            f"`Client.{case}`, beside GET and json.loads",
            make_repeat_timer(partial(action, "plain"), 3000),
            get,
            0.67,
            cause=STATE_CAUSE,
        )


@contextmanager
def start_http_server(url):
    """Start a private HTTP server, and yield a function that sends it one request."""
    port = find_free_port()
    command = [sys.executable, "-m", "streamlr", "serve", "--redis", url, "--port", str(port)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def request(path, body=None):
        connection.request(
            "POST" if body else "GET", path, body, {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        assert response.status < 300, response.read()
        return response.read()

    try:
        wait_until(lambda: connection.connect() or True, errors=OSError)
        yield request
    finally:
        process.kill()


def benchmark_http_push(testbed, river):
    x, y = generate_line(10_000)
    body = json.dumps({"x": x.tolist(), "y": y.tolist()}).encode()
    with start_http_server(testbed.url) as request:

        def post():
            for _ in range(100):
                request("/models/posted/observations", body)
            testbed.client.wait("posted")

        compare_timers(
            "HTTP push of 10,000 a request, to published", make_timer(post, 1_000_000), river, 10
        )


def measure_worker_memory(testbed):
    print_header("The worker's memory", "After", "Resident")
    worker, (x, y) = psutil.Process(testbed.streamlr_worker.pid), generate_line(5_000_000)
    for step in range(1, 11):
        testbed.client.push("long", x, y, wait=True)
        if step in (1, 10):
            print_row(
                f"{5 * step} million observations", f"{worker.memory_info().rss / 1e6:.0f} MB"
            )
    for backlog in 5, 50:
        worker.suspend()
        with type(testbed.client)(testbed.url, max_backlog=10**9) as client:
            for _ in range(backlog // 5):
                client.push("long", x, y)
        worker.resume()
        peak = 0
        while testbed.db.xlen("streamlr:{long}:in"):
            peak = max(peak, worker.memory_info().rss)
            time.sleep(0.002)
        print_row(f"a backlog of {backlog} million, at its peak", f"{peak / 1e6:.0f} MB")


def main():
    with start_testbed() as testbed:
        river = partial(testbed.drain_river, generate_plain_rows(50_000))
        print_header(
            "Through Redis, time per observation or call; the peer is the river worker unless named"
        )
        benchmark_backlog(testbed, river)
        benchmark_push(testbed, river)
        benchmark_producer(testbed)
        benchmark_queries(testbed)
        benchmark_http_push(testbed, river)
    with start_testbed() as testbed:
        measure_worker_memory(testbed)
