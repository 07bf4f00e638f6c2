"""Fetching what a commit does not publish: a key's State, history, points and the pooled fit.

The model's worker renders a view on request, and Redis stores it until its regression changes. Only
if no worker responds does the reader import the engine, load the model and render the view itself.
"""

import json
import time
from itertools import batched, compress
from typing import Any

from pydantic import TypeAdapter

from streamlr.core.records.fit import Fit
from streamlr.core.records.results import Points, Sample, State
from streamlr.errors import DamagedError, NotLearnedError, ServerError, UnavailableError
from streamlr.store.checkpoint.partitions import find_partition, read_partitions
from streamlr.store.models.workers import list_workers
from streamlr.store.schema.keys import Address, get_model_name, get_redis_keys, make_unknown_error
from streamlr.store.schema.partitions import hash_keys
from streamlr.store.schema.progress import Progress
from streamlr.store.schema.requests import View, decode_view
from streamlr.transport.operation import (
    RedisOperation,
    Sleep,
    execute_commands,
    gather_operations,
    read_snapshot,
    run_computation,
)
from streamlr.transport.protocol import build_eval, check_replies
lazy from streamlr.engine.group import RegressionGroup
lazy from streamlr.store.checkpoint.loader import load_model
lazy from streamlr.store.checkpoint.table import read_table
lazy from streamlr.store.schema.pooling import fit_pooled_statistics

VIEW_TIMEOUT = 2.0  # seconds to wait for a worker, which is about what loading the engine takes

# If a busy worker does not respond in time, each of these reads the model's whole journal, and
# Redis buffers all those replies at once.
MAX_CONCURRENT_VIEWS = 16
MIN_LOAD_FRACTION = 0.1  # of a model's keys, from which loading it is faster than requesting each

_EMPTY_VIEWS = {"history": b"[]", "points": b'{"x":[],"y":[]}'}
_HISTORY = TypeAdapter(list[Sample], config={"defer_build": True})


def fetch_key_state(model: str, key: str) -> RedisOperation[State]:
    text, envelope = yield from _fetch_view(model, View("state", key))
    return State.load(text).model_copy(update={"model": Address(model, key).name, **envelope})


def fetch_history(model: str, key: str) -> RedisOperation[list[Sample]]:
    text, _ = yield from _fetch_view(model, View("history", key))
    return _HISTORY.validate_json(text, extra="ignore")


def fetch_points(model: str, key: str) -> RedisOperation[Points]:
    text, _ = yield from _fetch_view(model, View("points", key))
    return Points.model_validate_json(text, extra="ignore")


def fetch_pooled_fit(model: str, may_load: bool) -> RedisOperation[Fit]:
    if partitions := (yield from read_partitions(model)):
        view, texts = View("pooled_statistics"), list[bytes]()
        for some in batched(partitions, MAX_CONCURRENT_VIEWS, strict=False):
            views = yield from gather_operations(_fetch_view(p, view, may_load) for p in some)
            texts += (text for text, _ in views)
        return (yield from run_computation(lambda: fit_pooled_statistics(texts)))  # imports numba
    text, _ = yield from _fetch_view(model, View("pooled"), may_load)
    return Fit.model_validate_json(text, extra="ignore")


def fetch_key_states(model: str, keys: list[str], key_count: int) -> RedisOperation[list[State]]:
    """Return the State of each of `keys` in `model`, which has `key_count` keys in all."""
    is_large_fraction = len(keys) > MIN_LOAD_FRACTION * key_count
    if len(keys) <= MAX_CONCURRENT_VIEWS or (not is_large_fraction and (yield from _has_worker())):
        states = []
        for some in batched(keys, MAX_CONCURRENT_VIEWS, strict=False):
            states += yield from gather_operations(fetch_key_state(model, key) for key in some)
        return states
    if partitions := (yield from read_partitions(model)):
        return (yield from _fetch_from_partitions(partitions, keys, key_count))
    group = yield from load_group(model)
    table = yield from read_table(model)
    records = dict(zip(table.keys, table.records, strict=True))

    def get_state(key: str) -> State:
        if key not in group or key not in records:
            raise make_unknown_error(model, key)
        version, updated_at = records[key][["version", "updated_at"]].item()
        name = Address(model, key).name
        return group.get_state(key, model=name, version=version, updated_at=updated_at)

    return (yield from run_computation(lambda: [get_state(key) for key in keys]))


def _fetch_from_partitions(
    partitions: list[str], keys: list[str], key_count: int
) -> RedisOperation[list[State]]:
    states: dict[str, State] = {}
    indexes = hash_keys(keys, len(partitions))
    for index, partition in enumerate(partitions):
        own_keys = list(compress(keys, map(index.__eq__, indexes)))
        fetched = yield from fetch_key_states(partition, own_keys, key_count // len(partitions))
        states.update(zip(own_keys, fetched, strict=True))
    return [states[key] for key in keys]


def load_group(model: str, key: str | None = None) -> RedisOperation[RegressionGroup]:
    """Load `model` into this process as of its last commit, with only `key` if that is given.

    A model with partitions holds no regressions itself, so it needs a `key`.
    """
    model = (key and (yield from find_partition(model, key))) or model
    # The lazy import loads numba, which would block an event loop for a second.
    stored = yield from (yield from run_computation(lambda: load_model(model, key)))
    if stored is None or (key and key not in stored.group):
        raise make_unknown_error(model, key if stored else None)
    if not stored.group.settings.key_field:
        stored.group.get_indexes([""])
    return stored.group


def _fetch_view(
    model: str, view: View, may_load: bool = True
) -> RedisOperation[tuple[bytes, dict[str, Any]]]:
    """Return the JSON of `view`, and the `version` and `updated_at` of its regression.

    It comes from Redis if it is up to date, or else from a worker, or else, if `may_load`, from a
    copy of `model` in this process.
    """
    keys = get_redis_keys(model)
    exists, progress, statistics, stored = yield from read_snapshot(
        (keys.checkpoint, keys.input_stream, keys.key_statistics, keys.views),
        ("EXISTS", keys.checkpoint, keys.input_stream),
        ("HGET", keys.checkpoint, "ledger"),
        ("HGET", keys.key_statistics, view.key),
        ("HGET", keys.views, view.field),
    )
    if view.key and not statistics and (partition := (yield from find_partition(model, view.key))):
        return (yield from _fetch_view(partition, view, may_load))
    if not exists or (view.key and not statistics):
        raise make_unknown_error(model, view.key if exists else None)
    check_replies([progress], keys.checkpoint)
    version, updated_at = Progress.load(progress).version, None
    if view.key:
        fields = json.loads(check_replies([statistics], keys.key_statistics)[0])
        version, updated_at = fields["version"], fields["updated_at"]

    text = (not version and _EMPTY_VIEWS.get(view.kind)) or decode_view(stored, version)
    if text is None and (yield from _has_worker()):
        text = yield from _request_view(model, view, version)
    if text is None:
        if not may_load:
            raise NotLearnedError(f"no worker has responded for {get_model_name(model)!r}")
        group = yield from load_group(model, None if view.kind.startswith("pooled") else view.key)
        text = yield from run_computation(view.render_json, group)
    return text, {"version": version, "updated_at": updated_at}


def _has_worker() -> RedisOperation[bool]:
    try:
        return bool((yield from list_workers()))
    except UnavailableError:  # in a Cluster, the registry's node may be the only one that is down
        return True


def _request_view(model: str, view: View, min_version: int) -> RedisOperation[bytes | None]:
    keys = get_redis_keys(model)
    call = build_eval("request_view", (keys.checkpoint, keys.view_requests), view.field)
    try:
        yield from execute_commands(keys.view_requests, call)
    except UnavailableError:
        raise
    except DamagedError, ServerError:
        return None  # this user may not write, or the server rejects writes
    started_at = time.monotonic()
    while (elapsed := time.monotonic() - started_at) < VIEW_TIMEOUT:
        yield Sleep(max(elapsed / 4, 3e-4))
        (stored,) = yield from execute_commands(keys.views, ("HGET", keys.views, view.field))
        if text := decode_view(stored, min_version):
            return text
    return None
