"""The health of the service, and subscriptions to States and events."""

import time
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from typing import Literal

from streamlr.client.operation import ClientBase, query_method
from streamlr.core.records.events import Event
from streamlr.core.records.results import State
from streamlr.errors import InputError, UnavailableError
from streamlr.store.models import catalog, logs
from streamlr.store.models.health import Health, check_health
from streamlr.store.models.info import decode_state, read_state_at
from streamlr.store.models.logs import EventEntry
from streamlr.store.models.workers import WorkerInfo, list_workers
from streamlr.store.schema.keys import Address, get_redis_keys, is_partition, parse_message_database
from streamlr.transport.operation import (
    Emit,
    Listen,
    RedisOperation,
    Subscribe,
    gather_operations,
    retry_with_backoff,
)

REFETCH_INTERVAL = 2.0  # seconds without a message, since a reset publishes none
BLOCK_TIMEOUT = 1  # seconds for which a read waits for an event, and so may miss a failover


class Monitoring(ClientBase):
    """The methods for health checks and for programs that raise alerts."""

    @query_method
    def workers(self) -> RedisOperation[list[WorkerInfo]]:
        """Return the last report of each live worker.

        Examples:
            >>> len(client.workers())
            1
        """
        return list_workers()

    @query_method
    def health(self, *, models: bool = True) -> RedisOperation[Health]:
        """Return the problems that keep observations from being learned.

        Args:
            models: Check each model, in addition to Redis and the workers.

        Raises:
            UnavailableError: Redis cannot be reached.

        Examples:
            >>> client.health().problems
            []
        """
        return check_health(models)

    @query_method
    def bad_names(self) -> RedisOperation[list[str]]:
        """Return the invalid model names that producers have used. Those streams are never read.

        Examples:
            >>> client.bad_names()
            []
        """
        return (yield from catalog.scan_catalog())[1]

    @query_method
    def unread_events(
        self,
        reader: str,
        *,
        prefix: str = "",
        per_model: int | None = None,
        start: Literal["beginning", "now"] = "beginning",
    ) -> RedisOperation[list[EventEntry]]:
        """Return the events of all models that `reader` has not acknowledged.

        Args:
            reader: Any name. Redis keeps a bookmark for it in each model.
            prefix: The beginning of an event's name, which is MODEL or MODEL.KEY.
            per_model: The maximum number of events from each model.
            start: With "now", a new reader gets no event from before its first call.

        Returns:
            The entries, oldest first for each model.

        Raises:
            InputError: `per_model` or `start` is not valid.

        Examples:
            >>> for entry in client.unread_events("pager"):
            ...     print(entry.name, entry.event.message)
            ...     client.acknowledge("pager", entry)
        """
        if start not in ("beginning", "now"):
            raise InputError(f'start must be "beginning" or "now", not {start!r}')
        if per_model is not None and per_model < 1:
            raise InputError(f"per_model must be at least 1, not {per_model}")
        # A model that has events is in the index, so a scan is not needed.
        indexed = filterfalse(is_partition, (yield from catalog.read_index()))
        models = sorted(indexed) or (yield from catalog.list_models())
        start_id = logs.MIN_ID
        if start == "now":
            start_id = yield from logs.register_reader(reader, models)
        by_model = yield from gather_operations(
            logs.read_unread_events(model, reader, prefix[len(model) + 1 :], per_model, start_id)
            for model in models
            if f"{model}.".startswith(prefix) or prefix.startswith(f"{model}.")
        )
        return [entry for entries in by_model for entry in entries]

    @query_method
    def acknowledge(
        self, reader: str, logged: EventEntry, *, refused: bool = False
    ) -> RedisOperation[None]:
        """Record that `reader` has handled a model's events up to and including `logged`.

        Args:
            reader: The name that was passed to `unread_events`.
            logged: One of the entries that it returned.
            refused: The event could not be delivered, which `health` counts.

        Raises:
            InputError: `logged` is not an entry from `unread_events`.

        Examples:
            >>> for entry in client.unread_events("pager"):
            ...     client.acknowledge("pager", entry)
            >>> client.unread_events("pager")
            []
        """
        if not isinstance(logged, EventEntry):
            raise InputError(f"give one item of `unread_events`, not a {type(logged).__name__}")
        return logs.write_bookmark(reader, logged, refused)


def read_event_log(name: str) -> RedisOperation[list[Event]]:
    """Return the logged events of the model or key `name`."""
    model, key = yield from catalog.find_address(name)
    events = (entry.event for entry in (yield from logs.read_events(model)))
    return [event for event in events if key in (None, event.key)]


def follow_events(name: str, timeout: float) -> RedisOperation[None]:
    """Emit the logged events of `name` and then each new one, through outages of `timeout`."""
    model, key = yield from retry_with_backoff(partial(catalog.find_address, name), timeout)
    after_id = logs.MIN_ID
    while True:
        read = partial(logs.read_events, model, after_id, BLOCK_TIMEOUT)
        for entry in (yield from retry_with_backoff(read, timeout)):
            after_id = entry.id
            if key in (None, entry.event.key):
                yield Emit(entry.event)


def watch_state(
    name: str, idle: float | None, timeout: float, database: int
) -> RedisOperation[None]:
    """Emit the State of `name` now and at each change, and after `idle` seconds without one."""
    address = yield from retry_with_backoff(partial(catalog.resolve_name, name), timeout)

    def subscribe() -> RedisOperation[State]:
        yield Subscribe(get_redis_keys(address.model).channel)
        return (yield from read_state_at(address))

    last: State | None = None
    while True:
        state = yield from retry_with_backoff(subscribe, timeout)
        with suppress(UnavailableError):
            while True:
                if idle or state != last:
                    yield Emit(state)
                last = state
                state = yield from _read_update(address, last, idle or REFETCH_INTERVAL, database)


def _read_update(
    address: Address, last: State, timeout: float, database: int
) -> RedisOperation[State]:
    """Return the State at `address` that follows `last`, or the stored one after `timeout`."""
    channel, deadline = get_redis_keys(address.model).channel, time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0 and (message := (yield Listen(channel, left))):
        if parse_message_database(message) != database:
            continue
        # A keyed model publishes only its totals, and the commit may concern other keys.
        state = (yield from read_state_at(address)) if address.key else decode_state(message)
        # The message may predate `last`. A reset restarts the versions, so times are compared too.
        if state.version > last.version or (state.updated_at or 0) > (last.updated_at or 0):
            return state
    return (yield from read_state_at(address))
