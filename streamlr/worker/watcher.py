"""Waiting for input, by a blocking read, by client tracking and by polling."""

import math
import selectors
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.streams.notifications import KeyChangeListener, Poller, Prefetched, Prefetcher
from streamlr.transport.executor import RedisExecutor
from streamlr.worker.log import log
from streamlr.worker.processor import ModelProcessor

MAX_UNINTERRUPTED_SLEEP = 0.001  # seconds; notifications would otherwise cut each short wait short

# The polling interval trades the latency of a State against an idle worker's commands. In seconds:
BUSY_INTERVAL, MIN_IDLE_INTERVAL, MAX_IDLE_INTERVAL = 0.02, 0.1, 0.7
BUSY_INTERVAL_PER_COMMAND, IDLE_INTERVAL_PER_COMMAND = 0.001, 0.02
BUSY_PERIOD = 2.0  # after the last change
POLL_PAUSE_FACTOR = 10  # the minimum interval, as a multiple of the time that a poll takes
FULL_CHECK_PERIOD = 100  # heartbeats, in which each polled model is processed once


class InputWatcher:
    """Tells the main loop which models may have input."""

    def __init__(self, executor: RedisExecutor) -> None:
        self._selector = selectors.DefaultSelector()
        self.listener = KeyChangeListener(executor, self._selector)
        self.prefetcher, self._poller = Prefetcher(executor, self._selector), Poller(executor)
        self._readable: set[Any] = set()
        self._unchecked_models: deque[str] = deque()
        self._changed_at = -math.inf
        self.next_poll_at = 0.0

    def check_connections(self) -> bool:
        """Reconnect as needed, and return whether notifications were missed."""
        was_denied = self.listener.denial
        has_missed = self.listener.check_connections()
        if self.listener.denial and not was_denied:
            log.info("polling, as client tracking is not available (%s)", self.listener.denial)
        if has_missed or self.prefetcher.is_overdue:
            self.prefetcher.close()
        return has_missed

    def start_prefetch(self, processor: ModelProcessor) -> None:
        """Start a blocking read of the input stream of `processor`, if that is its only input."""
        cursor = processor.progress.input_stream
        if self.listener.is_active and cursor.marker and not processor.reader.source:
            self.prefetcher.start(processor.model, cursor.position)

    def wait_for_input(self, timeout: float) -> Prefetched | None:
        """Sleep until a socket is readable or for `timeout`. Then call `read_changed_keys`."""
        if 0 < timeout <= MAX_UNINTERRUPTED_SLEEP:
            time.sleep(timeout)
            timeout = 0
        events = self._selector.select(0 if self.listener.buffered_nodes else timeout)
        self._readable = {key.data for key, _ in events}
        return self.prefetcher.receive() if self.prefetcher.listener in self._readable else None

    def read_changed_keys(self) -> set[bytes]:
        """Return the Redis keys that were written to, except those that the prefetch covers."""
        keys = self.listener.read_changed_keys(self._readable)
        if keys and (model := self.prefetcher.model):
            covered = get_redis_keys(model)
            keys -= {*covered} - {covered.view_requests}
        return keys

    def poll_models(self, processors: Mapping[str, ModelProcessor]) -> set[str]:
        """Return those of `processors` that may have input, if a poll is due."""
        if (now := time.monotonic()) < self.next_poll_at:
            return set()
        readers = (each.reader for each in processors.values() if not each.reader.is_reading)
        is_tracked = self.listener.is_active
        targets = [target for reader in readers for target in reader.get_poll_targets(is_tracked)]
        if models := self._poller.poll(targets):
            self._changed_at = now
        count, interval = self._poller.command_count, BUSY_INTERVAL
        if now > self._changed_at + BUSY_PERIOD:
            interval = max(MIN_IDLE_INTERVAL, IDLE_INTERVAL_PER_COMMAND * count)
        elapsed = time.monotonic() - now
        minimum = max(BUSY_INTERVAL_PER_COMMAND * count, POLL_PAUSE_FACTOR * elapsed)
        self.next_poll_at = now + max(min(interval, MAX_IDLE_INTERVAL), minimum)
        return models

    def select_for_full_check(self, processors: Mapping[str, ModelProcessor]) -> list[str]:
        """Return some of `processors` in rotation. A poll misses a trimmed or replaced stream."""
        if not self._unchecked_models:
            self._unchecked_models += processors
        count = math.ceil(len(self._unchecked_models) / FULL_CHECK_PERIOD)
        selected = (self._unchecked_models.popleft() for _ in range(count))
        return [model for model in selected if model in processors]

    def close(self) -> None:
        self.prefetcher.close()
        self.listener.close()
