"""A large commit takes several scripts, and is still applied whole or not at all."""

import numpy as np
import pytest

from streamlr import Regression
from tests.servers import run_worker_thread, wait_until
from tests.worker.measure import assert_matches_regression, drain_backlog, get_input_stream

pytestmark = pytest.mark.usefixtures("short_intervals")

KEYS = [f"host-{i}" for i in range(30)]
X, Y = np.random.default_rng(0).normal(size=(2, 20 * len(KEYS)))
T = 1.8e9 + np.arange(len(X))


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    for name, limit in {
        "store.checkpoint.key_statistics.MAX_KEYS_PER_WRITE": 4,
        "worker.transaction.MAX_KEYS_PER_WRITE": 4,
        "worker.transaction.ModelTransaction.max_unsliced_keys": 7,
        "worker.slices.FIRST_SLICE_KEYS": 7,
        "worker.slices.MAX_SLICE_KEYS": 7,
        "worker.processor.TIME_SLICE": 0,
        "store.checkpoint.saver.MAX_JOURNAL_BYTES_PER_WRITE": 1000,
        "store.checkpoint.saver.MAX_DELETED_PER_WRITE": 4,
    }.items():
        monkeypatch.setattr(f"streamlr.{name}", limit)


def push_rows(client, rows):
    client.push("m", X[rows], Y[rows], t=T[rows], key=np.resize(KEYS, len(X))[rows])


def assert_learned(client, db, row_count):
    """Assert that each key, the table and the public hash hold the first `row_count` rows."""
    keys = KEYS[:row_count]
    assert client.wait("m").n == row_count
    listed = {info.key: info.n for info in client.keys("m")}
    assert listed.keys() == {key.decode() for key in db.hkeys("streamlr:{m}:keys")} == set(keys)
    for index, key in enumerate(keys):
        rows, model = slice(index, row_count, len(KEYS)), Regression(key_field="key")
        model.learn(X[rows], Y[rows], t=T[rows])
        assert listed[key] == model.state.n
        assert_matches_regression(client, f"m.{key}", model)
    assert not db.hexists("streamlr:{m}:checkpoint", "partial")


@pytest.mark.parametrize("is_trimmed", [False, True])
@pytest.mark.parametrize("pattern", [b"SETRANGE", b"host-20", b"XTRIM"])
def test_interrupted_commit_is_superseded(client, db, server, proxy, pattern, is_trimmed):
    push_rows(client, slice(10))
    drain_backlog(server.url)
    push_rows(client, slice(10, None))
    interception = proxy.intercept_request(pattern, "hold")
    with run_worker_thread(proxy.url):
        interception.wait()
        assert db.hexists("streamlr:{m}:checkpoint", "partial")
        assert client.state("m").n == 10
        if is_trimmed:
            db.xtrim(get_input_stream("m"), 0, approximate=False)
        drain_backlog(server.url)
        interception.release()
        assert_learned(client, db, 10 if is_trimmed else len(X))
    assert client.state("m").lost == (len(X) - 10) * is_trimmed
    client.restore("m", client.export("m"), overwrite=True)  # this replays the journal
    assert client.state("m").n == (10 if is_trimmed else len(X))


def test_stopping_worker_completes_its_commit(client, db, proxy):
    push_rows(client, slice(None))
    interception = proxy.intercept_request(b"SETRANGE", "hold")
    with run_worker_thread(proxy.url) as worker:
        interception.wait()
        worker.stop()
        interception.release()
    assert_learned(client, db, len(X))


def test_no_script_writes_more_keys_than_the_limit(client, db, server):
    db.config_set("slowlog-log-slower-than", 0)
    db.config_set("slowlog-max-len", 100_000)
    push_rows(client, slice(None))
    drain_backlog(server.url)
    client.restore("m", client.export("m"), overwrite=True)  # so that all keys are saved
    with run_worker_thread(server.url):
        assert client.delete_keys("m", KEYS[1:]) == len(KEYS) - 1
        wait_until(lambda: not db.hexists("streamlr:{m}:checkpoint", "gone"))
    commands = [entry["command"] for entry in db.slowlog_get(100_000)]
    for prefix in b"HSET streamlr:{m}:keys ", b"HDEL streamlr:{m}:keys ":
        assert max(each.count(b"host-") for each in commands if each.startswith(prefix)) == 4
    fields = db.hkeys("streamlr:{m}:checkpoint")
    assert [field for field in fields if field.startswith(b"line:")] == [b"line:host-0"]


def test_rejections_keep_their_index_when_keys_are_sliced(client, server):
    y = np.where(np.isin(np.arange(len(Y)), [3, 29, 31]), np.nan, Y)
    client.push("m", X, y, key=np.resize(KEYS, len(X)))
    drain_backlog(server.url)
    rejected = [(each.index, each.key) for each in client.rejected("m")]
    assert rejected == [(3, "host-3"), (29, "host-29"), (31, "host-1")]
