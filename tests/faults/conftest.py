import logging

import pytest

from tests.faults.proxy import Proxy
from tests.servers import RedisServer


@pytest.fixture
def server(tmp_path):
    """A server that the test may kill or reconfigure."""
    with RedisServer(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "no") as server:
        yield server


@pytest.fixture
def db(server):
    return server.redis


@pytest.fixture
def target(server):
    return server.url


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def _capture_all_logs(caplog):
    caplog.set_level(logging.DEBUG, "streamlr")


@pytest.fixture
def short_intervals(monkeypatch):
    """Shortens the periods that a test must wait out, for workers in this process."""
    for name, seconds in {
        "worker.loop.HEARTBEAT_INTERVAL": 0.2,
        "worker.loop.RECOVERY_PERIOD": 0.5,
        "worker.membership.MIN_STALL": 0.4,
        "worker.runner.RETRY_DELAY": 0.2,
        "store.streams.notifications.BLOCK_TIMEOUT_MS": 200,
        "client.pushes.REPAIR_GRACE": 0.6,
    }.items():
        monkeypatch.setattr(f"streamlr.{name}", seconds)


@pytest.fixture
def unrelated_keys(db, monkeypatch):
    """More keys than a listing scans, so that only a worker's scan finds every model."""
    monkeypatch.setattr("streamlr.store.models.catalog.SCAN_COUNT", 100)
    monkeypatch.setattr("streamlr.store.models.catalog.MAX_SCAN_PAGES", 5)
    db.eval("for i = 1, 5000 do redis.call('SET', i, '') end", 0)
