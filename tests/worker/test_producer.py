"""A producer takes what `push` takes, and counts once across processes."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from streamlr import Client
from tests.servers import wait_until
from tests.worker.measure import drain_backlog

SCRIPT = """
import multiprocessing, os, sys
from streamlr import Client

def add(producer):
    for i in range(100):
        producer.add(i, i)

def fork(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()

client = Client(sys.argv[1])
producer = client.producer("m", interval=60)
add(producer)
"""
CHILDREN = {
    "exits at once": ("os.wait() if os.fork() else sys.exit()", 100),
    "uses the parent's": ("fork(lambda: add(producer))", 200),
    "has its own": ("fork(lambda: add(client.producer('m', interval=60)))", 200),
    "is forked in mid flush": ("with producer._flusher.lock: fork(lambda: add(producer))", 200),
}


@pytest.mark.parametrize("child", CHILDREN)
def test_unclosed_producer_counts_once_across_a_fork(server, child):
    code, sent = CHILDREN[child]
    subprocess.run([sys.executable, "-c", SCRIPT + code, server.url], check=True, timeout=60)
    drain_backlog(server.url)
    assert Client(server.url).state("m").n == sent


POOL_SCRIPT = """
import multiprocessing, sys
from streamlr import Client

def add_rows(url, is_kept):
    producer = Client(url).producer("m", interval=60)
    for i in range(100):
        producer.add(i, i)
    if is_kept:
        globals().setdefault("producers", []).append(producer)

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
        pool.starmap(add_rows, [(sys.argv[1], False)] * 4)
        assert Client(sys.argv[1]).info("m").backlog == 400
        pool.starmap(add_rows, [(sys.argv[1], True)] * 4)
"""


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_unclosed_producers_in_a_pool_lose_nothing(server, tmp_path, start_method):
    (script := tmp_path / "pool.py").write_text(POOL_SCRIPT)
    subprocess.run([sys.executable, script, server.url, start_method], check=True, timeout=60)
    assert Client(server.url).info("m").backlog == 800


def test_dropped_producer_keeps_retrying_after_a_failed_delivery(server):
    client = Client(server.url, timeout=0, max_backlog=1)
    client.push("m", 0, 0)
    client.producer("m", interval=0.01).add(1, 1)
    drain_backlog(server.url)
    wait_until(lambda: (info := client.info("m")).state.n + info.backlog == 2)


def test_date_as_x_is_the_default_time(client, worker):
    days = [datetime(2024, 1, day, tzinfo=UTC) for day in range(1, 6)]
    with client.producer("m", interval=60) as producer:
        producer.add(days[0], 0)
        for day in days[1:]:
            producer.add(day, day.day, t=day)
    assert client.wait("m").newest_at == days[-1].timestamp()


def test_durations_become_seconds_and_text_rejects_only_its_row(client, worker):
    with client.producer("m") as producer:
        producer.add(np.timedelta64(1, "h"), 3600)
        producer.add(timedelta(hours=2), 7200)
    state = client.push("m", ["oops", True], [0, 1], wait=True)
    assert (state.n, state.rejected, state.slope) == (3, 1, pytest.approx(1))
