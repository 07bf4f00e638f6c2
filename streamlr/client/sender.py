"""Delivery of observations through outages and back-pressure, with an exact count of progress."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from operator import length_hint
from typing import Any
from zlib import crc32

import numpy as np

from streamlr.core.records.columns import is_scalar
from streamlr.core.records.conversion import attach_keys, to_batch
from streamlr.core.records.features import find_feature_mismatch
from streamlr.core.records.keys import factorize_keys
from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import DEFAULT_KEY_FIELD
from streamlr.core.records.times import sort_by_time
from streamlr.errors import BacklogError, DeliveryError, InputError, ServerError, UnavailableError
from streamlr.store.models import catalog
from streamlr.store.models.definition import initialize_model, read_destination
from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.streams.append import Append, Destination
from streamlr.store.streams.packed import pack_batch, split_batch
from streamlr.transport.operation import (
    RedisOperation,
    Shield,
    execute_unchecked,
    retry_with_backoff,
    run_computation,
)

MAX_IDEMPOTENCY_KEY_LENGTH = 256
MAX_CACHED_DESTINATIONS = 32_768
# From this many rows, asyncio converts them in a thread. That costs 0.1 ms, but saves the event
# loop up to a few µs per row. Arrays of floats need no conversion.
MIN_ROWS_FOR_THREAD = 1000
# The next push deletes a receipt, which saves a round trip but leaves the last receipt behind.
# Many programs push a few times and exit, so this many pushes of a client delete theirs at once.
EAGER_CLEANUP_PUSHES = 10

_RETRYABLE_ERRORS = UnavailableError, BacklogError

type PushArguments = tuple[Any, Any, Any, Any, Any]  # x, y, w, t and key, as the user passed them


class MismatchError(InputError):
    """The observations have other features than the model, or keys where it has none."""


class IncompleteError(MismatchError):
    """The observations lack their key or some of the model's features, and have no others."""


class Sender:
    """Performs the pushes of one client. Threads and tasks may share one."""

    def __init__(self, timeout: float, max_backlog: int) -> None:
        self._timeout, self._max_backlog = timeout, max_backlog
        self._destinations: dict[str, Destination] = {}
        self._obsolete_receipts: defaultdict[str, list[bytes]] = defaultdict(list)  # by model
        self._delivery_count = 0

    def push(
        self, name: str, arguments: PushArguments, idempotency_key: str | None
    ) -> RedisOperation[int]:
        """Send the observations in `arguments` to `name`, and return how many there were."""
        catalog.check_name(name)
        if _is_slow_to_convert(arguments):
            appends = yield from run_computation(_split_push, *arguments, idempotency_key)
        else:
            appends = _split_push(*arguments, idempotency_key)
        if len(appends) > 1:  # a task that is cancelled between two entries must not send only one
            yield Shield(self.deliver(name, appends))
        else:
            yield from self.deliver(name, appends)
        return sum([len(append.batch.y) for append in appends])

    def deliver(
        self, name: str, appends: list[Append], mismatches: list[MismatchError] | None = None
    ) -> RedisOperation[None]:
        """Send those of `appends` that are not stored yet to `name`, in order.

        One that does not match the model raises MismatchError. If `mismatches` is a list, the error
        is added to it instead, and the entry is sent for the worker to reject.
        """
        try:
            for append in appends:
                attempt = partial(self._attempt_append, name, append, mismatches)
                yield from retry_with_backoff(attempt, self._timeout, _RETRYABLE_ERRORS)
        except DeliveryError as error:
            for append in appends:
                if append.is_stored:
                    error.sent += len(append.batch.y)
                elif append.outcome_unknown:
                    error.unsure += len(append.batch.y)
            raise
        if self._delivery_count < EAGER_CLEANUP_PUSHES and name in self._destinations:
            self._delivery_count += 1
            model = self._destinations[name].model
            if receipt := self._pop_obsolete_receipt(model):
                key = get_redis_keys(model).attempts
                with suppress(ServerError):  # the entry is stored, and stray receipts are capped
                    yield from execute_unchecked(key, ("ZREM", key, receipt))

    def _attempt_append(
        self, name: str, append: Append, mismatches: list[MismatchError] | None
    ) -> RedisOperation[None]:
        while not append.is_stored:
            destination, batch = yield from self._match_destination(name, append.batch, mismatches)
            model = destination.model
            receipt = self._pop_obsolete_receipt(model)
            yield from append.attempt(batch, destination, self._max_backlog, receipt)
            if not append.is_stored:  # the model has changed since it was read
                self._obsolete_receipts[model].append(receipt)
                self._destinations.pop(name, None)
                continue
            if not (append.is_idempotent or append.outcome_unknown):  # no attempt can need it again
                self._obsolete_receipts[model].append(append.receipt)
            if not destination.exists:
                self._destinations[name] = destination._replace(exists=True)
                with suppress(ServerError):  # the index is only an optimization
                    yield from catalog.update_index(model)

    def _match_destination(
        self, name: str, batch: Batch, mismatches: list[MismatchError] | None
    ) -> RedisOperation[tuple[Destination, Batch]]:
        """Return the destination of `name`, and `batch` adapted to it.

        A cached destination is used only if the batch matches it. An empty model adopts the
        features and keys of the batch.
        """
        destination, is_cached = self._destinations.get(name), True
        while True:
            if destination is None:
                if len(self._destinations) >= MAX_CACHED_DESTINATIONS:
                    self._destinations.clear()
                destination = yield from read_destination(name, bool(batch.keys))
                self._destinations[name], is_cached = destination, False
            adapted = _adapt_batch(batch, destination)
            changes = _get_adopted_settings(adapted, destination)
            error = _find_mismatch(adapted, destination, changes)
            if not (error or changes):
                return destination, adapted
            if error and not is_cached:
                if mismatches is None or not isinstance(error, MismatchError):
                    raise error
                mismatches.append(error)
                return destination, adapted
            if not is_cached:
                yield from initialize_model(destination, changes)
            destination = None

    def _pop_obsolete_receipt(self, model: str) -> bytes:
        try:
            return self._obsolete_receipts[model].pop()
        except IndexError:  # a check beforehand would race with other threads
            return b""


def _adapt_batch(batch: Batch, destination: Destination) -> Batch:
    """Return `batch` with the key of `destination`, and with names for unnamed columns."""
    if (key := destination.key) is not None:
        if batch.keys:
            raise InputError(f"the name holds the key {key!r} already, so give no `key`")
        batch = batch._replace(keys=factorize_keys(key))
    if batch.x.ndim == 2 and not batch.features:
        width, settings = batch.x.shape[1], destination.settings
        if width == settings.width:
            return batch._replace(features=settings.features)
        if destination.is_empty and not settings.features:
            return batch._replace(features=tuple(f"x{i}" for i in range(1, width + 1)))
    return batch


def _get_adopted_settings(batch: Batch, destination: Destination) -> dict[str, Any]:
    """Return the settings that `destination` takes from `batch`, if it is empty and lacks them."""
    changes: dict[str, Any] = {}
    if destination.is_empty and batch.features and not destination.settings.features:
        changes["features"] = batch.features
    if destination.is_empty and batch.keys and not destination.settings.key_field:
        changes["key_field"] = DEFAULT_KEY_FIELD
    return changes


def _find_mismatch(
    batch: Batch, destination: Destination, adopted: dict[str, Any]
) -> Exception | None:
    """Return why `destination` cannot take `batch` even with the `adopted` settings, if so."""
    model, settings, shadowed = destination.model, destination.settings, destination.shadowed_keys
    if shadowed and batch.keys and (clashing := shadowed.intersection(batch.keys.names)):
        return catalog.make_name_conflict(model, clashing)
    if batch.keys and not (settings.key_field or adopted):
        return MismatchError(f"{model!r} holds data without keys: reset it, or use another model")
    has_names = batch.x_name or batch.x.ndim == 2 or settings.features  # most pushes have none
    if (
        has_names
        and "features" not in adopted
        and (message := find_feature_mismatch(batch, settings))
    ):
        is_unnamed = batch.x.ndim == 2 and not batch.features
        is_subset = set(batch.features or [batch.x_name]) < set(settings.features or ())
        error_class = IncompleteError if is_unnamed or is_subset else MismatchError
        return error_class(f"cannot push to {model!r}: {message}")
    if settings.key_field and not batch.keys:
        return IncompleteError(f"{model!r} has keys: give a key, or push to {model}.KEY")
    return None


def _is_slow_to_convert(arguments: PushArguments) -> bool:
    """Return whether converting `arguments` may take too long for an event loop."""
    x, y, _, _, key = arguments
    if isinstance(x, Batch):
        return len(x.y) >= MIN_ROWS_FOR_THREAD
    if is_scalar(y) or length_hint(y, MIN_ROWS_FOR_THREAD) < MIN_ROWS_FOR_THREAD:
        return False
    columns = (values for values in arguments if not is_scalar(values))
    are_floats = all(isinstance(c, np.ndarray) and c.dtype == np.float64 for c in columns)
    return not (is_scalar(key) and are_floats)


def _split_push(
    x: Any, y: Any, w: Any, t: Any, key: Any, idempotency_key: str | None
) -> list[Append]:
    """Return an Append for each stream entry of a push."""
    if idempotency_key is not None and not (
        isinstance(idempotency_key, str)
        and 0 < len(idempotency_key) <= MAX_IDEMPOTENCY_KEY_LENGTH
        and idempotency_key.isprintable()
    ):
        limit = MAX_IDEMPOTENCY_KEY_LENGTH
        raise InputError(f"an idempotency key is a string of 1 to {limit} printable characters")
    if y is ... and not isinstance(x, Batch):
        raise InputError("y is missing: pass x and y separately, as in push(model, x, y)")
    batch = sort_by_time(attach_keys(x, key) if isinstance(x, Batch) else to_batch(x, y, w, t, key))
    parts, checksum = split_batch(batch), 0
    if idempotency_key is None:
        return [Append(part) for _, part in parts]
    for _, part in parts:
        for field in pack_batch(part._replace(x_name=None, y_name=None)):
            checksum = crc32(field, checksum)
    return [Append(part, f"{start}:{idempotency_key}", checksum) for start, part in parts]
