"""Discovery of the models for which no notification was received."""

import math
import time
from collections import deque
from collections.abc import Collection

from streamlr.store.models.catalog import read_index, scan_page
from streamlr.store.schema.keys import INVALID_STREAMS, find_invalid_streams, find_model_names
from streamlr.transport.executor import RedisExecutor
from streamlr.transport.operation import execute_unchecked, get_primaries
from streamlr.transport.urls import Node
from streamlr.worker.log import log

SCAN_PAUSE_FACTOR = 10  # the time between pages, as a multiple of the time that one takes
RETRY_DELAY = 1.0  # seconds, after a failed page

# Without client tracking, the index is polled, since a client adds to it when it pushes. Only a
# scan finds a model that a bare XADD has created. One begins when DBSIZE changes. In seconds:
MIN_INDEX_INTERVAL, INDEX_INTERVAL_PER_MODEL = 0.4, 1e-4
MAX_SCAN_INTERVAL = 60

MAX_INVALID_STREAMS = 100  # that a worker reports


class ModelScanner:
    """Reads the index of models, and scans each primary one page at a time."""

    def __init__(self, executor: RedisExecutor) -> None:
        self._run = executor.run
        self.cursors: deque[tuple[Node, bytes]] = deque()
        """Of the scan in progress."""
        self._needs_scan = True
        self._next_page_at = self._next_poll_at = 0.0
        self._scanned_at = -math.inf
        self._database_sizes: list[object] = []
        self._invalid_streams: set[bytes] = set()

    @property
    def is_complete(self) -> bool:
        return not (self.cursors or self._needs_scan)

    def restart_scan(self) -> set[str]:
        """Return the models in the index. `scan_next_page` will find the others."""
        self.cursors.clear()
        self._needs_scan, self._next_page_at = True, 0.0
        return self._run(read_index())

    def poll_index(self) -> set[str]:
        """Return the models in the index if a poll is due, and decide whether a scan is needed."""
        if (now := time.monotonic()) < self._next_poll_at:
            return set()
        self._next_poll_at = now + MIN_INDEX_INTERVAL  # this applies if the read fails
        models = self._run(read_index())
        self._next_poll_at = now + max(MIN_INDEX_INTERVAL, INDEX_INTERVAL_PER_MODEL * len(models))
        if not self.cursors:
            nodes = self._run(get_primaries())
            sizes = [self._run(execute_unchecked(node, ("DBSIZE",)))[0] for node in nodes]
            is_overdue = now > self._scanned_at + MAX_SCAN_INTERVAL
            self._needs_scan |= is_overdue or sizes != self._database_sizes
            self._database_sizes = sizes
        return models

    def scan_next_page(self) -> set[str]:
        """Return the models on the next page of the scan, if one is due."""
        started_at = time.monotonic()
        if started_at < self._next_page_at or self.is_complete:
            return set()
        self._next_page_at = started_at + RETRY_DELAY  # this applies if the page fails
        if not self.cursors:
            self.cursors += ((node, b"0") for node in self._run(get_primaries()))
            self._needs_scan, self._scanned_at = False, started_at
        node, cursor = self.cursors.popleft()
        try:
            cursor, keys = self._run(scan_page(node, cursor))
        except Exception:
            self._needs_scan = True
            raise
        if cursor != b"0":
            self.cursors.append((node, cursor))
        elapsed = time.monotonic() - started_at
        self._next_page_at = started_at + min(elapsed * SCAN_PAUSE_FACTOR, RETRY_DELAY)
        return self.find_models(keys)

    def find_models(self, redis_keys: Collection[bytes]) -> set[str]:
        """Return the models that own `redis_keys`, and report streams with an invalid name."""
        for key in find_invalid_streams(redis_keys) - self._invalid_streams:
            if len(self._invalid_streams) < MAX_INVALID_STREAMS:
                self._invalid_streams.add(key)
                log.warning("%r is not read, as a model cannot have that name", key)
                self._run(execute_unchecked(INVALID_STREAMS, ("SADD", INVALID_STREAMS, key)))
        return find_model_names(redis_keys)
