"""The processing of a model that has partitions: forward its input, and collect their output.

Such a model reads and decodes its streams like any other, but holds no regressions. Its commits
store entries for the partitions, the totals of their States, and copies of their logs. Producers
and readers therefore see one model, and all input has one order.
"""

import json
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlr.core.records.events import Event
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import Batch
from streamlr.core.records.results import State
from streamlr.core.records.settings import MAX_KEY_LENGTH
from streamlr.core.records.validity import find_invalid, get_valid_mask
from streamlr.errors import DamagedError
from streamlr.store.checkpoint.commit import Commit
from streamlr.store.checkpoint.key_statistics import KeyStatistics
from streamlr.store.checkpoint.loader import StoredModel
from streamlr.store.checkpoint.partitions import (
    LOGS,
    PartitionReport,
    merge_states,
    read_partitions,
    read_report,
)
from streamlr.store.models.definition import create_partitions, delete_partitions
from streamlr.store.models.info import decode_state, read_token
from streamlr.store.schema.keys import MAX_LOG_LENGTH
from streamlr.store.schema.partitions import PARTITIONS_FIELD
from streamlr.store.schema.progress import Forwarded, Routing, StaleError
from streamlr.store.schema.requests import Command
from streamlr.store.streams.info import parse_entry_id
from streamlr.store.streams.notifications import Prefetched
from streamlr.store.streams.outbox import OUTBOX_FIELD, Outbox
from streamlr.store.streams.reader import Page
from streamlr.transport.operation import RedisOperation, execute_commands, gather_operations
from streamlr.worker.processor import ModelProcessor
from streamlr.worker.transaction import ModelTransaction, RejectedRow

MAX_OUTBOX_VALUES = 130_000  # of x and y; more would be cheaper to forward, and block Redis longer

# Beyond either limit, input stays in the model's own stream, where `max_backlog` applies to it.
MAX_COMMITS_IN_FLIGHT, MAX_ROWS_IN_FLIGHT = 64, 2_000_000

# Partitions that have a backlog are polled. The interval grows with the time that a poll takes, and
# with the time since one last found a change. In seconds:
MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 0.001, 0.1
POLL_PAUSE_FACTOR, POLL_IDLE_FRACTION = 4, 0.2


class RoutingTransaction(ModelTransaction):
    """Puts observations and commands in an outbox, instead of applying them to regressions."""

    max_unsliced_keys = sys.maxsize  # it learns nothing, and would have to merge the slices again

    def __init__(self, model: str, stored: StoredModel, statistics: KeyStatistics) -> None:
        super().__init__(model, stored, statistics)
        self.routing = self.progress.routing = self.progress.routing or Routing()
        self.partitions: list[str] = []
        self.initial_settings = self._forwarded_settings = self.group.settings
        self._states: dict[str, State] = {}
        self._log_entries = {log: list[Any]() for log in LOGS}
        self._consumed_entries = self.progress.consumed_entries
        self.outbox = Outbox(self.group.settings.partitions)

    @property
    def is_empty(self) -> bool:
        return not self.routing.has_rows

    def delegate_command(self, command: Command) -> bool:
        if command.action == "change":  # the model checks it, and forwards the resulting settings
            return False
        self._forward_settings()
        self.outbox.add_command(command)
        self.routing.has_rows |= command.action == "restore"
        return True

    def get_log_positions(self, partition: str) -> list[str]:
        index = self.partitions.index(partition)
        return [self.routing.log_positions.get(f"{log}:{index}", "0-0") for log in LOGS]

    def add_report(self, partition: str, report: PartitionReport) -> bool:
        """Include `report` on `partition` in the next commit. Return whether it has changed."""
        for log, entries in zip(LOGS, report.log_entries, strict=True):
            if entries:
                self._log_entries[log] += entries
                name = f"{log}:{self.partitions.index(partition)}"
                self.routing.log_positions[name] = entries[-1][0].decode()
        previous = self._states.get(partition)
        if report.state:
            self._states[partition] = decode_state(report.state)
        return self._states.get(partition) != previous

    def write(self, commit: Commit, fields: list[Any]) -> None:
        routing, outbox = self.routing, self.outbox
        self._forward_settings()
        if outbox.row_count:
            # The clock keeps ids increasing even if Redis has lost the model's last commits.
            routing.last_timestamp = max(routing.last_timestamp + 1, time.time_ns() // 1_000_000)
            routing.in_flight.append(Forwarded(routing.last_timestamp, outbox.row_count))
            commit.is_durable = True  # a failover must not undo what has been forwarded
        previous, self._consumed_entries = self._consumed_entries, self.progress.consumed_entries
        if routing.in_flight:
            routing.in_flight[-1].entry_count += max(self._consumed_entries - previous, 0)
        events = (values[1] for _, values in self._log_entries["events"])
        self._count_anomalies(
            [Event.model_validate_json(event, extra="ignore") for event in events]
        )
        for log, entries in self._log_entries.items():
            entries.sort(key=lambda entry: parse_entry_id(entry[0].decode()))
            for _, values in entries[-MAX_LOG_LENGTH:]:
                commit.append_to_log(getattr(commit.keys, log), *values)
            entries.clear()
        fields += PARTITIONS_FIELD, json.dumps(self.partitions), OUTBOX_FIELD, outbox.dump()
        super().write(commit, fields)
        commit.state = merge_states(commit.state, self._states.values())

    def _forward_settings(self) -> None:
        """Forward the settings if a command has changed them, or if the model has adopted names."""
        if self.group.settings != self._forwarded_settings:
            self._forwarded_settings = self.group.settings
            self.outbox.add_command(Command(action="change", changes=dict(self.group.settings)))

    def _find_excluded_keys(self, keys: Keys) -> dict[str, str]:
        invalid = (key for key in keys.names if not 0 < len(key) <= MAX_KEY_LENGTH)
        return {key: self.check_new_key(key, 0) or "" for key in invalid}

    def _learn_rows(self, batch: Batch) -> list[RejectedRow]:
        """Forward `batch`. Its partitions count invalid rows, but only the model has their text."""
        batch = self.group.conform_batch(batch)
        self._forward_settings()
        self.outbox.add_batch(batch._replace(x_name=None, y_name=None))
        self.routing.has_rows = True
        invalid_rows = np.flatnonzero(~get_valid_mask(batch))
        self._count_rows(len(batch.y), invalid=len(invalid_rows))
        last_rows = invalid_rows[-MAX_LOG_LENGTH:]
        invalid = find_invalid(batch.take(last_rows), MAX_LOG_LENGTH) if len(last_rows) else ()
        return [(int(last_rows[index]), field, "") for index, field in invalid]


class RoutingProcessor(ModelProcessor):
    """Sends each commit's outbox, and polls the partitions until they have learned it."""

    _transaction: RoutingTransaction

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._in_flight = self._transaction.routing.in_flight
        self._busy_partitions: set[str] = set()
        self._has_resumed = self._has_large_page = False
        self._next_poll_at, self._changed_at = 0.0, time.monotonic()

    @property
    def commit_delay(self) -> float:
        if not self._in_flight or (self.reader.is_reading and self._has_capacity):
            return 0
        return max(self._next_poll_at - time.monotonic(), MIN_POLL_INTERVAL)

    @property
    def _has_capacity(self) -> bool:
        row_count = sum(forwarded.row_count for forwarded in self._in_flight)
        return len(self._in_flight) < MAX_COMMITS_IN_FLIGHT and row_count < MAX_ROWS_IN_FLIGHT

    def process_pending(self, prefetched: Prefetched | None = None) -> RedisOperation[bool]:
        try:
            if not self._has_resumed:
                yield from self._resume_forwarding()
            if time.time() >= self.next_expiry_at:  # partitions delete idle keys without input
                self._busy_partitions.update(self._transaction.partitions)
                self._next_poll_at = 0
            if self._busy_partitions and time.monotonic() >= self._next_poll_at:
                yield from self._poll_partitions()
            accepted = prefetched if self._has_capacity else None
            has_work = yield from super().process_pending(accepted)
        except DamagedError:
            if ((yield from read_token(self.model)) or b"") != self._token:
                raise StaleError from None  # a reset or a restore has deleted these partitions
            raise
        self.committed_rows = 0  # the partitions count them
        return has_work or bool(self._in_flight)

    def _read_and_learn(self) -> RedisOperation[None]:
        if self._has_capacity:
            yield from super()._read_and_learn()

    def _is_commit_full(self, entry_count: int) -> bool:
        transaction = self._transaction
        value_count = transaction.row_count * (transaction.group.settings.width + 1)
        is_full = value_count >= MAX_OUTBOX_VALUES or self._has_large_page
        return is_full or super()._is_commit_full(entry_count)

    def _learn_page(self, page: Page) -> Iterator[None]:
        """Note a large page at once, since its rows are counted only after the next read."""
        size = sum(map(len, page.entries[0][1])) * len(page.entries) if page.entries else 0
        self._has_large_page = size >= 8 * MAX_OUTBOX_VALUES
        return super()._learn_page(page)

    def _resume_forwarding(self) -> RedisOperation[None]:
        """Send the last commit's outbox, since its worker may have stopped before it did so."""
        transaction, key = self._transaction, self._keys.checkpoint
        transaction.partitions = yield from read_partitions(self.model)
        read_outbox = "HMGET", key, "token", OUTBOX_FIELD
        ((token, stored),) = yield from execute_commands(key, read_outbox)
        if token != self._token:
            raise StaleError
        if stored:
            yield from self._send_outbox(Outbox.load(stored))
        self._busy_partitions.update(transaction.partitions)
        self.notified_models += transaction.partitions
        self._has_resumed = True

    def _poll_partitions(self) -> RedisOperation[None]:
        transaction, started_at = self._transaction, time.monotonic()
        partitions = sorted(self._busy_partitions)
        reports = yield from gather_operations(
            read_report(each, transaction.get_log_positions(each)) for each in partitions
        )
        has_changed, timestamps = False, []
        for partition, report in zip(partitions, reports, strict=True):
            has_changed |= transaction.add_report(partition, report)
            if report.position is None:
                self._busy_partitions.remove(partition)
            else:
                timestamps.append(parse_entry_id(report.position)[0])
        while self._in_flight and self._in_flight[0].timestamp < min(timestamps, default=math.inf):
            del self._in_flight[0]
            has_changed = True
        now = time.monotonic()
        if has_changed:
            self._has_changed, self._changed_at = True, now
        pause = POLL_PAUSE_FACTOR * (now - started_at)
        backoff = POLL_IDLE_FRACTION * (now - self._changed_at)
        self._next_poll_at = now + min(max(pause, backoff), MAX_POLL_INTERVAL)

    def _commit(self) -> RedisOperation[None]:
        transaction = self._transaction
        self._computation, self._has_large_page = transaction.outbox.pack_batches(), False
        yield from self._finish_computation()
        if is_first := self._has_changed and not transaction.partitions:
            settings = transaction.initial_settings
            transaction.partitions = yield from create_partitions(self.model, settings)
        try:
            yield from super()._commit()
        except StaleError:
            if is_first:
                yield from delete_partitions(transaction.partitions, timeout=0)
            raise
        yield from self._send_outbox(transaction.outbox)
        transaction.outbox = Outbox(transaction.group.settings.partitions)

    def _send_outbox(self, outbox: Outbox) -> RedisOperation[None]:
        transaction = self._transaction
        timestamp = transaction.routing.last_timestamp
        if receivers := (yield from outbox.send(transaction.partitions, timestamp)):
            self._busy_partitions.update(receivers)
            self.notified_models += receivers
            self._changed_at = time.monotonic()
