import numpy as np
import pytest

from streamlr import Client
from tests.servers import run_worker_thread


@pytest.fixture
def redis_backed_client(server):
    """A client of a real server without a worker."""
    with Client(server.url) as client:
        yield client


@pytest.fixture
def client_with_worker(redis_backed_client, server):
    """A client of a real server with a running worker."""
    with run_worker_thread(server.url):
        yield redis_backed_client


def generate_line(slope, n=100, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n)
    return x, slope * x + rng.normal(0, noise, n)


def generate_slope_changes(changes, seed=0):
    """Return the x and y of a stream whose slope changes `changes` times."""
    parts = [generate_line(2 + 3 * i, 1000, seed=seed + i) for i in range(changes + 1)]
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
