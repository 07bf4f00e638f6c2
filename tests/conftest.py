import os
import signal

import fakeredis
import pytest
import redis
from hypothesis import settings

from tests.servers import RedisServer, run_worker_thread
lazy from streamlr import Client

# The matrices in tests are small, and OpenBLAS's idle threads would spin on the other cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job ignores SIGINT, and the subprocesses that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def _shared_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def server(_shared_server):
    """A real, empty server. A test that kills or reconfigures one starts its own."""
    _shared_server.redis.flushall()
    return _shared_server


@pytest.fixture(params=["fakeredis", "real"])
def db(request):
    """A redis-py client of an empty database, once with fakeredis and once with a real server."""
    if request.param == "fakeredis":
        return fakeredis.FakeRedis(server=fakeredis.FakeServer())
    return redis.Redis.from_url(request.getfixturevalue("server").url)


@pytest.fixture
def target(db):
    """What `client` and `worker` connect to."""
    return db


@pytest.fixture
def client(target):
    with Client(target) as client:
        yield client


@pytest.fixture
def worker(target, monkeypatch):
    """A running worker. On fakeredis it polls, so it looks for new models more often than usual."""
    monkeypatch.setattr("streamlr.worker.scanner.MIN_INDEX_INTERVAL", 0.05)
    with run_worker_thread(target) as worker:
        yield worker
