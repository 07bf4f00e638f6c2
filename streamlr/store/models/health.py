"""Detection of the problems that keep observations from being learned."""

import re
from typing import Literal, get_args

from pydantic import Field, computed_field
from redis.exceptions import OutOfMemoryError

from streamlr.core.records.base import Record
from streamlr.errors import UnavailableError
from streamlr.store.models import catalog
from streamlr.store.models.info import ModelInfo, ModelProblem, read_model_infos
from streamlr.store.models.workers import WorkerInfo, list_workers
from streamlr.store.schema.keys import NAME_RULE, PREFIX, UNDELIVERED_COUNT
from streamlr.transport.operation import (
    RedisOperation,
    execute_unchecked,
    gather_operations,
    get_primaries,
)
from streamlr.transport.urls import Node

ServerProblem = Literal["memory_full", "disk_full", "refuses_writes", "eviction"]

# Redis treats a script with a shebang as a write, and rejects it whenever it would reject a push.
_NO_OP_WRITE = "EVAL", "#!lua\nreturn 1", 0
MAX_PUSH_BYTES = 2_500_000  # they count against maxmemory while Redis reads them
MAX_OWN_EXPIRING_KEYS = 100  # with more keys that expire, a `volatile` policy can free memory

# These evict only keys with a TTL. Other `volatile` names need not, such as Upstash's.
_SAFE_POLICIES = {
    "noeviction",
    *(f"volatile-{order}" for order in ("lru", "lfu", "lrm", "random", "ttl")),
}


class Problem(Record):
    """Something that keeps observations from being learned."""

    kind: Literal["no_worker", "bad_name"] | ServerProblem | ModelProblem
    """One of those in docs/operations.md. `message` describes it."""
    message: str
    model: str | None = None
    """The affected model, if there is only one."""

    @property
    def of_server(self) -> bool:
        """Whether Redis itself fails, which affects every model."""
        return self.kind in get_args(ServerProblem)

    def __str__(self) -> str:
        return f"{self.model}: {self.message}" if self.model else self.message


class Health(Record):
    """The service at one moment. In `problems`, causes come before their effects."""

    problems: list[Problem]
    workers: list[WorkerInfo]
    """The live workers."""
    refused_events: int = 0
    """Events that a notifier has skipped because its webhook refused them."""
    infos: list[ModelInfo] = Field(default_factory=list, exclude=True)
    """One for each model that was checked. They are not in the JSON."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def healthy(self) -> bool:
        return not self.problems

    @computed_field  # type: ignore[prop-decorator]
    @property
    def models(self) -> int:
        return len(self.infos)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def backlog(self) -> int:
        return sum(info.backlog for info in self.infos)


def check_health(include_models: bool) -> RedisOperation[Health]:
    """Check Redis and the workers, and also each model if `include_models`."""
    by_node = yield from gather_operations(map(_check_node, (yield from get_primaries())))
    problems = list(dict.fromkeys(filter(None, by_node)))
    # A server that rejects all writes also rejects the heartbeats of healthy workers.
    accepts_heartbeats = all(problem.kind == "memory_full" for problem in problems)
    if message := (yield from find_unsafe_eviction()):
        problems.append(Problem(kind="eviction", message=message))
    workers = yield from list_workers()
    if accepts_heartbeats and not workers:
        problems.append(Problem(kind="no_worker", message="no worker is running"))
    infos: list[ModelInfo] = []
    if include_models:
        models, invalid_names = yield from catalog.scan_catalog()
        infos = yield from read_model_infos(models)
        problems += (
            Problem(kind=info.problem, message=info.trouble, model=info.name)
            for info in infos
            if info.problem and info.trouble
        )
        for name in invalid_names:
            message = f"the stream {f'{PREFIX.decode()}{name}}}:in'!r} is never read: {NAME_RULE}"
            problems.append(Problem(kind="bad_name", message=message))
    (count,) = yield from execute_unchecked(UNDELIVERED_COUNT, ("GET", UNDELIVERED_COUNT))
    refused = int(count) if isinstance(count, bytes) else 0
    return Health(problems=problems, workers=workers, refused_events=refused, infos=infos)


def find_unsafe_eviction() -> RedisOperation[str | None]:
    """Return a message if a primary may evict checkpoints.

    A managed server may deny INFO, CONFIG or both. One that reports no policy is trusted.
    """
    commands = ("INFO", "memory"), ("CONFIG", "GET", "maxmemory-policy")
    for node in (yield from get_primaries()):
        replies = yield from execute_unchecked(node, *commands)
        text = str([reply for reply in replies if not isinstance(reply, Exception)])
        for policy in re.findall(r"maxmemory.policy(?::|', b')([\w-]+)", text):
            if policy not in _SAFE_POLICIES:
                return (
                    f"Redis has maxmemory-policy {policy}, which can delete checkpoints and "
                    "waiting observations: set it to noeviction"
                )
    return None


def _check_node(node: Node) -> RedisOperation[Problem | None]:
    sections = yield from execute_unchecked(node, ("INFO", "memory"), ("INFO", "keyspace"))
    try:
        (reply,) = yield from execute_unchecked(node, _NO_OP_WRITE)
    except UnavailableError as error:  # it has just replied to INFO, so it is reachable
        return Problem(kind="refuses_writes", message=str(error))
    if str(reply).startswith("MISCONF"):
        message = "Redis cannot write to its disk, which may be full, so it refuses every push"
        return Problem(kind="disk_full", message=message)
    info = b"".join(section for section in sections if isinstance(section, bytes)).decode()
    if isinstance(reply, OutOfMemoryError) or _is_nearly_full(info):
        message = "Redis is at its maxmemory, so it refuses pushes: raise that, or free memory"
        return Problem(kind="memory_full", message=message)
    return None


def _is_nearly_full(info: str) -> bool:
    """Return whether the INFO text `info` shows that a large push would be rejected."""
    memory = {name: int(size) for name, size in re.findall(r"^(\w+):(\d+)\r$", info, re.MULTILINE)}
    limit = memory.get("maxmemory", 0)
    free = limit - memory.get("used_memory", 0) + memory.get("mem_not_counted_for_evict", 0)
    expiring_count = sum(map(int, re.findall(r"\bexpires=(\d+)", info)))
    can_evict = "noeviction" not in info and expiring_count > MAX_OWN_EXPIRING_KEYS
    return limit > 0 and free < min(MAX_PUSH_BYTES, limit / 2) and not can_evict
