"""Reading a model's partitions, and merging what they publish."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, get_args

from streamlr.core.records.events import Status
from streamlr.core.records.results import State
from streamlr.errors import DamagedError
from streamlr.store.schema.keys import get_redis_keys, is_partition
from streamlr.store.schema.partitions import PARTITIONS_FIELD, hash_keys, make_partition_error
from streamlr.store.schema.progress import Progress
from streamlr.transport.operation import RedisOperation, execute_commands, read_snapshot
from streamlr.transport.protocol import check_replies

LOGS = "events", "rejected"  # fields of RedisKeys
_COUNTS = "n", "key_count", "forgotten", "rejected", "weightless", "lost", "late", "set_aside"


def read_partitions(model: str) -> RedisOperation[list[str]]:
    """Return the partitions of `model`. It has none until a worker has committed to it."""
    if is_partition(model):
        return []
    key = get_redis_keys(model).checkpoint
    (stored,) = yield from execute_commands(key, ("HGET", key, PARTITIONS_FIELD))
    try:
        return list(json.loads(stored or b"[]"))
    except ValueError:
        raise DamagedError("the checkpoint is damaged: its partitions cannot be read") from None


def find_partition(model: str, key: str) -> RedisOperation[str | None]:
    """Return the partition of `model` that `key` belongs to, or None if it has no partitions."""
    partitions = yield from read_partitions(model)
    return partitions[hash_keys([key], len(partitions))[0]] if partitions else None


class PartitionReport(NamedTuple):
    """A partition as of its last commit."""

    state: bytes | None
    position: str | None
    """The id of the last entry that it has learned, or None if it has learned all."""
    log_entries: list[list[Any]]
    """The new entries in each of LOGS."""


def read_report(partition: str, log_positions: list[str]) -> RedisOperation[PartitionReport]:
    """Read `partition`, with its LOGS after `log_positions`. Raise if it cannot learn."""
    keys = get_redis_keys(partition)
    logs = zip(LOGS, log_positions, strict=True)
    replies = yield from read_snapshot(
        keys.stored,
        ("HMGET", keys.checkpoint, "settings", "ledger"),
        ("MGET", keys.state, keys.trouble),
        ("XLEN", keys.input_stream),
        *(("XRANGE", getattr(keys, log), f"({position}", "+") for log, position in logs),
    )
    (settings, progress), (state, error), length, *log_entries = check_replies(replies)
    if error:
        raise make_partition_error(partition, error.decode(errors="replace"))
    if not settings:
        raise make_partition_error(partition)
    position = Progress.load(progress).input_stream.position if length else None
    return PartitionReport(state, position, log_entries)


def merge_states(own: bytes, partition_states: Iterable[State]) -> bytes:
    """Return the JSON State `own` of a model, with the totals of `partition_states` added."""
    states = [state := State.load(own), *partition_states]
    counts = {name: sum(getattr(each, name) or 0 for each in states) for name in _COUNTS}
    drift: Mapping[str, Any] = {
        "status": max((each.drift.status for each in states), key=get_args(Status).index),
        "events": sum(each.drift.events for each in states),
        "major_events": sum(each.drift.major_events for each in states),
    }
    fit = state.current.model_copy(update={"n": counts["n"]})
    times = (each.newest_at for each in states if each.newest_at is not None)
    others = {
        "current": fit,
        "recent": fit,
        "drift": state.drift.model_copy(update=drift),
        "newest_at": max(times, default=None),
        "x_is_time": max(states, key=lambda each: each.n).x_is_time,
        "notice": next((each.notice for each in states if each.notice), None),
    }
    return state.model_copy(update=counts | others).model_dump_json().encode()
