"""A worker's lease, and the division of models among the live workers."""

import os
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b

from streamlr.errors import StreamlrError
from streamlr.store.models.workers import WorkerInfo, release_lease, renew_lease
from streamlr.store.schema.keys import is_partition
from streamlr.store.schema.partitions import parse_partition_name
from streamlr.transport.executor import RedisExecutor
from streamlr.worker.log import log

# Seconds without a heartbeat from the main loop. Between the two, a thread renews the lease. After
# that the worker is considered stuck, and the others take over.
MIN_STALL, MAX_STALL = 1.5, 60


class WorkerMembership:
    """Tracks which workers are alive, and which models this one owns."""

    def __init__(self, executor: RedisExecutor) -> None:
        self._run = executor.run
        self.info = WorkerInfo(
            id=secrets.token_hex(4), host=socket.gethostname(), pid=os.getpid(),
            started_at=time.time(), models=0, learned=0, rate=0,
        )  # fmt: skip
        self._worker_ids: list[str] = []
        self._reported_at = time.monotonic() - 1

    def send_heartbeat(self, model_count: int, row_count: int) -> bool:
        """Renew the lease and report the counts. Return whether the set of workers has changed."""
        now = time.monotonic()
        rate = (row_count - self.info.learned) / (now - self._reported_at)
        update = {"models": model_count, "learned": row_count, "rate": rate}
        self.info, self._reported_at = self.info.model_copy(update=update), now
        previous, self._worker_ids = self._worker_ids, self._run(renew_lease(self.info))
        if previous and len(previous) != len(self._worker_ids):
            log.info("%d worker(s) now share the models", len(self._worker_ids))
        return previous != self._worker_ids

    def is_owner(self, model: str) -> bool:
        """Apply rendezvous hashing: when a worker joins or leaves, only its own models move."""
        if len(worker_ids := self._worker_ids) < 2:
            return True
        if is_partition(model):
            model, index, count = parse_partition_name(model)
            owners = _assign_partitions(model, count, *worker_ids)
            return index < count and self.info.id == owners[index]
        return self.info.id == _choose_worker(model, worker_ids)

    @contextmanager
    def hold_lease(self) -> Iterator[None]:
        """Keep the lease through long steps, as with many new keys, and release it on exit."""
        stopped = threading.Event()
        thread = threading.Thread(target=self._renew_when_stalled, args=[stopped], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
            with suppress(StreamlrError):  # the lease then expires
                self._run(release_lease(self.info.id))

    def _renew_when_stalled(self, stopped: threading.Event) -> None:
        while not stopped.wait(MIN_STALL / 2):
            if self._worker_ids and MIN_STALL < time.monotonic() - self._reported_at < MAX_STALL:
                with suppress(StreamlrError):
                    self._run(renew_lease(self.info))


def _choose_worker(name: str, worker_ids: Iterable[str]) -> str:
    return max(worker_ids, key=lambda each: blake2b(f"{each}/{name}".encode()).digest())


@lru_cache(maxsize=1024)
def _assign_partitions(model: str, count: int, *worker_ids: str) -> list[str]:
    """Return the owner of each of `count` partitions. No worker gets more than an equal share."""
    owners, loads = [], Counter[str]()
    for index in range(count):
        candidates = (each for each in worker_ids if loads[each] * len(worker_ids) < count)
        owners.append(owner := _choose_worker(f"{model}/{index}", candidates))
        loads[owner] += 1
    return owners
