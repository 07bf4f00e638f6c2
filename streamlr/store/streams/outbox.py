"""Exactly-once forwarding of a model's input to its partitions, by a transactional outbox.

No script can span Cluster slots. A commit therefore stores the entries for the partitions along
with the position up to which it has read, and they are sent afterwards. Each has a fixed stream id,
so any worker can send them again.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, Self

import hiredis
import numpy as np

from streamlr.core.checksum import append_checksum, verify_checksum
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import Batch, concatenate_batches
from streamlr.errors import DamagedError
from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.schema.partitions import get_command_targets, hash_keys, make_partition_error
from streamlr.store.schema.requests import COMMAND_FIELD, Command
from streamlr.store.streams.packed import RECEIPT_FIELD, pack_batch, split_batch
from streamlr.transport.operation import RedisOperation, execute_commands, gather_operations
from streamlr.transport.protocol import build_eval

OUTBOX_FIELD = "outbox"  # of the model's checkpoint


def group_by_key(batch: Batch, group_indexes: Any) -> Iterator[tuple[int, Any, Batch]]:
    """Split `batch` so that its i-th key is in the group `group_indexes[i]`.

    Yield the index of each group that has rows, the indexes of those rows, and their batch.
    """
    assert batch.keys
    names, codes = np.array(batch.keys.names, object), batch.keys.codes
    by_key = np.asarray(group_indexes, np.uint16)  # the stable sort of this type is a radix sort
    by_row = by_key[np.broadcast_to(codes, len(batch.y))]
    key_order, row_order = (np.argsort(each, kind="stable") for each in (by_key, by_row))
    key_counts = np.bincount(by_key)
    key_ends, row_ends = key_counts.cumsum(), np.bincount(by_row).cumsum()
    new_codes = np.empty(len(names), np.int64)
    new_codes[key_order] = np.arange(len(names)) - np.repeat(key_ends - key_counts, key_counts)
    for index, rows in enumerate(np.split(row_order, row_ends[:-1])):
        if len(rows):
            end, part = key_ends[index], batch.take(rows)
            assert part.keys
            part_names = names[key_order[end - key_counts[index] : end]].tolist()
            yield index, rows, part._replace(keys=Keys(part_names, new_codes[part.keys.codes]))


class Outbox:
    """The entries that one commit forwards."""

    def __init__(self, partition_count: int) -> None:
        self._partition_count = partition_count
        self._batches: list[Batch] = []
        self._arguments = defaultdict[int, list[list[Any]]](list)  # of forward.lua, by partition
        self.row_count = 0
        """A command counts as one."""

    def add_batch(self, batch: Batch) -> None:
        self._batches.append(batch)
        self.row_count += len(batch.y)

    def add_command(self, command: Command) -> None:
        list(self.pack_batches())
        for index in get_command_targets(command, self._partition_count):
            self._arguments[index].append([command.dump(), COMMAND_FIELD, command.id])
        self.row_count += 1

    def dump(self) -> bytes:
        """Return the entries in RESP, with a checksum. Exhaust `pack_batches` first."""
        assert not self._batches
        by_index = self._arguments.items()
        entries = ((index, *arguments) for index, each in by_index for arguments in each)
        return append_checksum(b"".join(map(hiredis.pack_command, entries)))

    @classmethod
    def load(cls, stored: bytes) -> Self:
        self, reader = cls(0), hiredis.Reader()
        try:
            reader.feed(verify_checksum(stored))
        except ValueError:
            raise DamagedError("the checkpoint is damaged: its outbox fails a checksum") from None
        for index, *arguments in iter(reader.gets, False):
            self._arguments[int(index)].append(arguments)
        return self

    def send(self, partitions: list[str], timestamp: int) -> RedisOperation[list[str]]:
        """Add the entries to `partitions`, with ids from `timestamp`. Return those that got any."""
        entries = {partitions[index]: each for index, each in self._arguments.items()}
        yield from gather_operations(_send_entries(*item, timestamp) for item in entries.items())
        return list(entries)

    def pack_batches(self) -> Iterator[None]:
        """Merge the batches into few entries for each partition. Yield after packing each."""
        runs = groupby(self._batches, attrgetter("x_is_time", "features", "has_arrival_times"))
        for batch in (concatenate_batches(list(run)) for _, run in runs):
            assert batch.keys
            groups = group_by_key(batch, hash_keys(batch.keys.names, self._partition_count))
            for index, _, rows in groups:
                for _, part in split_batch(rows):
                    fields = RECEIPT_FIELD, os.urandom(16), *map(bytes, pack_batch(part))
                    self._arguments[index].append([len(part.y), *fields])
                    yield
        self._batches = []


def _send_entries(partition: str, entries: list[list[Any]], timestamp: int) -> RedisOperation[None]:
    """Send `entries` one at a time, since one that overtook another would mark it as a repeat."""
    keys = get_redis_keys(partition)
    script_keys = keys.input_stream, keys.checkpoint, keys.commands
    for index, arguments in enumerate(entries):
        call = build_eval("forward", script_keys, f"{timestamp}-{index}", *arguments)
        if (yield from execute_commands(keys.input_stream, call, durable=True)) == [0]:
            raise make_partition_error(partition)
