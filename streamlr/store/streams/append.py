"""Exactly-once addition of a packed entry to a model's input stream."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple
from zlib import crc32

from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import Settings
from streamlr.errors import BacklogError, ConflictError, ServerError, UnavailableError
from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.streams.packed import RECEIPT_FIELD, Fields, pack_batch
from streamlr.transport.operation import RedisOperation, Request, execute_commands
from streamlr.transport.protocol import Command, build_eval, build_transaction, convert_error_reply

# The receipts that a model keeps, of entries with and without an idempotency key. The latter are
# deleted promptly, except after an unknown outcome and for the last push of each busy client.
MAX_RECEIPTS, MAX_ATTEMPTS = 10_000, 100_000
MAX_SCRIPT_BYTES = 64 << 10  # above this, Lua's hashing costs more than a second round trip


class Destination(NamedTuple):
    """A model as a client last read it. Each append verifies that it has not changed."""

    model: str
    key: str | None
    """The KEY of a push to MODEL.KEY."""
    settings: Settings
    stored_settings: bytes
    exists: bool
    is_empty: bool
    """Whether it has no data, backlog or source."""
    shadowed_keys: frozenset[str]
    """Each KEY for which a model named MODEL.KEY exists. Only read for a push with keys."""


class Append:
    """The attempts to add one entry. A successful one stores a receipt that stops the others."""

    def __init__(self, batch: Batch, idempotency_key: str | None = None, checksum: int = 0) -> None:
        """`checksum` is that of the whole push, and is stored with an `idempotency_key`."""
        self.batch, self._checksum = batch, checksum
        self.is_idempotent = idempotency_key is not None
        self.receipt = (idempotency_key or os.urandom(16).hex()).encode()
        self.is_stored = False
        self.outcome_unknown = False
        """Whether an attempt got no reply, so that it may have succeeded or may still do so."""

    def attempt(
        self, batch: Batch, destination: Destination, max_backlog: int, obsolete_receipt: bytes
    ) -> RedisOperation[None]:
        """Add `batch` and set `is_stored`, unless the model no longer matches `destination`.

        `batch` is `self.batch`, adapted to the model. The same script deletes `obsolete_receipt`.
        It is safe to call this again after an error.
        """
        keys, receipt = get_redis_keys(destination.model), self.receipt
        stream, receipts = keys.input_stream, keys.receipts if self.is_idempotent else keys.attempts
        if self.is_idempotent and destination.key is not None:  # each name has its own namespace
            receipt += b"\n" + destination.key.encode(errors="backslashreplace")
        checksum = b"\0%08x" % crc32(receipt, self._checksum) if self.is_idempotent else b""
        fields = [RECEIPT_FIELD, receipt, *pack_batch(batch)]

        def build_call(mode: str, *entry: bytes | memoryview) -> Command:
            return build_eval(
                "append", (stream, keys.checkpoint, receipts), mode, receipt,
                destination.stored_settings, int(destination.exists), max_backlog, len(batch.y),
                2 * MAX_RECEIPTS if self.is_idempotent else MAX_ATTEMPTS, obsolete_receipt,
                checksum, *entry,
            )  # fmt: skip

        was_unknown = self.outcome_unknown
        self.outcome_unknown = True  # it stays set if the task is cancelled
        try:
            if sum(map(len, fields)) <= MAX_SCRIPT_BYTES:
                (reply,) = yield Request(stream, [build_call("add", *fields)], durable=True)
            else:
                reply = yield from self._add_in_transaction(stream, fields, build_call)
        except ServerError as error:
            self.outcome_unknown = was_unknown or error.outcome_unknown
            raise
        self.outcome_unknown = was_unknown

        if isinstance(reply, Exception):
            if "WRONGTYPE" in str(reply):  # a script's error does not name the key, but these do
                for command in ("XLEN", stream), ("HLEN", keys.checkpoint), ("ZCARD", receipts):
                    yield from execute_commands(command[1], command)
            raise convert_error_reply(reply)
        if isinstance(reply, int):
            raise BacklogError(f"{reply:,} observations are already waiting for a worker")
        if reply == b"conflict":
            raise ConflictError("idempotency_key was already used for other data: use a new one")
        self.is_stored = reply != b"changed"

    def _add_in_transaction(
        self, stream: bytes, fields: Fields, build_call: Callable[..., Command]
    ) -> RedisOperation[Any]:
        """Check, then add `fields` to `stream` with MULTI. Return a reply like append.lua's.

        Each attempt watches a fence key that a successful attempt modifies, so a delayed attempt
        cannot succeed after its retry.
        """
        fence = stream + b":" + self.receipt
        commands = build_transaction(
            ("XADD", stream, "*", *fields), build_call("record"), ("SET", fence, 1), ("DEL", fence)
        )
        guard = [("WATCH", fence), build_call("check")]
        replies = yield Request(stream, commands, durable=True, guard=guard)
        if replies == [b"duplicate"]:  # check again, to wait for the replicas
            replies = yield Request(stream, [build_call("check")], durable=True)
            if replies == [b"OK"]:
                raise UnavailableError("a failover has rolled back the push")
        if len(replies) == 1:
            return replies[0]
        if (results := replies[-1]) is None:
            raise UnavailableError("another attempt at the same push was executed first")
        replies = replies if isinstance(results, Exception) else results
        return next((reply for reply in replies if isinstance(reply, Exception)), b"OK")
