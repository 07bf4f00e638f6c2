"""The contents of a format's golden files.

For a new format, run `python -m tests.formats.sample` on Redis 7.0, whose snapshots every later
server reads. Never rewrite the files of a released format.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from streamlr import Client, Regression
from streamlr.engine.storage.checkpoint import FORMAT
from tests.servers import RedisServer
from tests.worker.measure import drain_backlog

MODELS = {
    "default": {},
    "timed": {"window": "25m", "min_r2": 0.8},
    "fading": {"half_life": 200, "intercept": False, "learning_rate": 0.001},
}
LEARNED, WAITING, TOTAL = 70_000, 70_100, 73_000
FLEET_LEARNED, FLEET_WAITING = 600, 630
SOURCE_ROWS = 50


def generate_observations(start, stop):
    """Return x, y, w and t, with no random numbers. The slope changes before and after the save."""
    i = np.arange(start, stop)
    x, noise = ((i**3 * factor % 1_000_003 % 17 - 8) / 4 for factor in (7919, 104_729))
    y = np.where((i > 69_000) & (i < 71_500), 1, 3) * x + noise
    return x, np.where(i == 5, np.nan, y), 1.0 + i % 2, 1.8e9 + i


def generate_keyed_observations(start, stop):
    """Return observations of three keys, each with two features and its own slope (format 2)."""
    (x, y, _, t), i = generate_observations(start, stop), np.arange(start, stop)
    return {"x": {"a": x, "b": i % 7}, "y": y + i % 3 * (i % 7), "t": t, "key": i % 3}


def write_golden_files(directory):
    directory.mkdir()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        RedisServer(Path(temporary_directory)) as server,
    ):
        client = Client(server.url)
        for name, settings in MODELS.items():
            client.create(name, **settings)
            client.push(name, *generate_observations(0, LEARNED), idempotency_key="first")
        client.create("sourced", source="theirs", x_field="a", y_field="b")
        for a in range(SOURCE_ROWS):
            server.redis.xadd("theirs", {"a": a, "b": 2 * a})
        client.push("fleet", **generate_keyed_observations(0, FLEET_LEARNED))
        drain_backlog(server.url)
        for logged in client.unread_events("reader"):
            client.acknowledge("reader", logged)
        for name in MODELS:
            client.push(name, *generate_observations(LEARNED, WAITING))
        client.push("fleet", **generate_keyed_observations(FLEET_LEARNED, FLEET_WAITING))
        server.redis.save()
        (directory / "fleet.zip").write_bytes(client.export("fleet"))
        shutil.copy(Path(temporary_directory, "dump.rdb"), directory)
    model = Regression(**MODELS["timed"])
    model.learn(*generate_observations(0, LEARNED))
    (directory / "regression.zip").write_bytes(model.to_bytes())


if __name__ == "__main__":
    write_golden_files(Path(__file__).with_name(f"format{FORMAT}"))
