"""Synthetic data for the demo, with a model for each kind of query."""

import threading
import time

import numpy as np

from streamlr.client import Client
from streamlr.core.records.columns import Floats
from streamlr.core.records.observations import Batch

PUSH_INTERVAL = 0.1  # seconds
FIRST_CHANGE_DELAY, CHANGE_INTERVAL = 5, 25  # seconds

# Latency against load, as slope, intercept and noise. Each differs from the previous one.
PHASES = [(2, 50, 12), (3, 0, 12), (3, 40, 12), (3, 40, 40), (3, 40, 12), (2, 90, 12)]
HOSTS = [f"{role}-{number:02}" for role in ("web", "api") for number in range(1, 21)]
SLOW_HOST = "api-07"


class DemoFeed:
    """Pushes to `latency`, `sensor`, `storage`, `air` and `fleet` until stopped."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._random = np.random.default_rng(1)
        self._stopped = threading.Event()
        self._start_time = time.time()
        self._phase = 0

    def run(self) -> None:
        create = self._client.create
        create("latency", x_name="load", y_name="ms")
        create("sensor", x_name="reference", y_name="reading")
        create("storage", y_name="percent used")
        create("air", features=["reading", "temperature", "humidity"], y_name="NO₂")
        create("fleet", key_field="host", x_name="requests", y_name="cpu")
        # Observations per second, and seconds of backfill, which gives the monitor its baseline.
        streams = {
            self._push_latency: (100, 25),
            self._push_sensor: (10, 100),
            self._push_storage: (0.5, 3 * 3600),
            self._push_air: (10, 100),
            self._push_fleet: (len(HOSTS), 200),
        }
        for push, (rate, backfill) in streams.items():
            push(self._start_time + np.arange(-backfill * rate, 0) / rate)
        # Driven by elapsed time, so a slow server enlarges the batches and delays no change.
        start, sent_counts = time.monotonic(), dict.fromkeys(streams, 0)
        while not self._stopped.wait(PUSH_INTERVAL):
            elapsed = time.monotonic() - start
            self._phase = (int((elapsed - FIRST_CHANGE_DELAY) // CHANGE_INTERVAL) + 1) % len(PHASES)
            for push, (rate, _) in streams.items():
                if (due_count := int(elapsed * rate)) > sent_counts[push]:
                    push(time.time() + np.arange(sent_counts[push] - due_count + 1, 1) / rate)
                    sent_counts[push] = due_count

    def stop(self) -> None:
        self._stopped.set()

    def _push_latency(self, times: Floats) -> None:
        """Push a relation that keeps changing."""
        slope, intercept, noise = PHASES[self._phase]
        load = self._random.uniform(10, 90, len(times))
        ms = self._random.normal(slope * load + intercept, noise)
        self._client.push("latency", load, ms, t=times)

    def _push_sensor(self, times: Floats) -> None:
        """Push a stable relation with rare outliers."""
        reference = self._random.uniform(0, 40, len(times))
        reading = self._random.normal(1.02 * reference - 0.4, 0.8)
        reading[self._random.random(len(times)) < 0.001] = 9999
        self._client.push("sensor", reference, reading, t=times)

    def _push_storage(self, times: Floats) -> None:
        """Push a disk that fills by 6% an hour, and is cleaned up every 4 hours."""
        hours = ((times - self._start_time) / 3600 + 1) % 4
        used = self._random.normal(60 + 6 * hours, 0.15)
        self._client.push("storage", Batch(times, used, t=times, x_is_time=True))

    def _push_air(self, times: Floats) -> None:
        """Push a gas sensor that also responds to the weather."""
        bounds = (20, 200), (5, 35), (20, 90)
        no2, temperature, humidity = (self._random.uniform(*b, len(times)) for b in bounds)
        reading = self._random.normal(400 + 3 * no2 + 20 * temperature + 4 * humidity, 25)
        x = {"reading": reading, "temperature": temperature, "humidity": humidity}
        self._client.push("air", x, no2, t=times)

    def _push_fleet(self, times: Floats) -> None:
        """Push hosts with different intercepts, of which one has a steeper slope."""
        indexes = self._random.integers(len(HOSTS), size=len(times))
        hosts = np.array(HOSTS)[indexes]
        requests = self._random.uniform(10, 90, len(times))
        slope = np.where(hosts == SLOW_HOST, 0.6, 0.3)
        cpu = self._random.normal(5 + indexes % 7 * 4 + slope * requests, 2)
        self._client.push("fleet", requests, cpu, t=times, key=hosts)
