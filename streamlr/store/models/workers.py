"""The registry of live workers. It affects only efficiency, never correctness."""

from streamlr.core.records.base import TableRow
from streamlr.store.schema.keys import WORKER_REGISTRY
from streamlr.transport.operation import RedisOperation, execute_commands
from streamlr.transport.protocol import build_eval

LEASE_SECONDS = 5  # without a heartbeat, after which a worker's models move to the others


class WorkerInfo(TableRow):
    """The last report of a worker."""

    id: str
    """With `host`, `pid` and `started_at`, it identifies the process."""
    host: str
    pid: int
    started_at: float
    models: int
    """The number of models that it owns."""
    learned: int
    """Observations processed since it started."""
    rate: float
    """Observations per second since its previous report."""


def renew_lease(worker: WorkerInfo) -> RedisOperation[list[str]]:
    """Renew the lease of `worker`, by the server's clock. Return the ids of all live workers."""
    now = yield from read_server_time(WORKER_REGISTRY)
    lease = f"{now + LEASE_SECONDS * 1000} {worker.model_dump_json()}"
    call = build_eval("heartbeat", [WORKER_REGISTRY], worker.id, lease, now)
    (live_ids,) = yield from execute_commands(WORKER_REGISTRY, call)
    return sorted(worker_id.decode() for worker_id in live_ids)


def release_lease(worker_id: str) -> RedisOperation[None]:
    yield from execute_commands(WORKER_REGISTRY, ("HDEL", WORKER_REGISTRY, worker_id))


def list_workers() -> RedisOperation[list[WorkerInfo]]:
    commands = ("TIME",), ("HVALS", WORKER_REGISTRY)
    time, values = yield from execute_commands(WORKER_REGISTRY, *commands)
    now, leases = _to_milliseconds(*time), (value.split(b" ", 1) for value in values)
    live = [WorkerInfo.model_validate_json(report) for end, report in leases if int(end) >= now]
    return sorted(live, key=lambda worker: worker.id)


def read_server_time(key: bytes) -> RedisOperation[int]:
    """Return the Unix time in milliseconds on the node that holds `key`."""
    return _to_milliseconds(*(yield from execute_commands(key, ("TIME",)))[0])


def _to_milliseconds(seconds: bytes, microseconds: bytes) -> int:
    return int(seconds) * 1000 + int(microseconds) // 1000
