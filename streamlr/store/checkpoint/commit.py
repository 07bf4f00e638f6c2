"""The single atomic step in which a worker stores and publishes a model."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from pydantic_core import to_json

from streamlr.store.schema.keys import MAX_LOG_LENGTH, RedisKeys, get_message_prefix
from streamlr.store.schema.progress import LastRead, StaleError
from streamlr.store.streams.entries import Entry
from streamlr.transport import protocol
from streamlr.transport.operation import RedisOperation, Request, execute_unchecked

ANY = "*"  # a token or marker that matches whichever is stored
EMPTY_STREAM = "-"  # a marker that matches any input stream without entries
MAX_HASH_ARGUMENTS = 2000  # per HSET or HDEL, since Lua's `unpack` fails at 8,000
MAX_WRITE_ARGUMENTS = protocol.MAX_ARGUMENTS - 50  # the rest is for the script's other arguments

# The type that each command requires of its key. Other commands accept any.
_KEY_TYPES = (
    dict.fromkeys(["HSET", "HDEL"], "hash")
    | dict.fromkeys(["XADD", "XTRIM", "XDEL"], "stream")
    | {"SETRANGE": "string"}
)


class Commit:
    """Write commands on one model's keys, which commit.lua executes in order."""

    def __init__(self, keys: RedisKeys, database: int = 0) -> None:
        self.keys, self._database = keys, database
        self._arguments: list[Any] = []  # for each command, its length and then its arguments
        self._key_types: dict[bytes, str] = {}
        self.state = b""
        """The State to store and publish. It is sent once for both, as Lua hashes every byte."""
        self.is_durable = False
        """Whether to wait until the writes have reached the replicas."""
        self.last_read = LastRead()

    def add(self, command: str, key: bytes, *arguments: Any) -> None:
        self._key_types.setdefault(key, _KEY_TYPES.get(command, "any"))
        self._arguments += (len(arguments) + 2, command, key, *arguments)

    def add_chunked(self, command: str, key: bytes, arguments: Sequence[Any]) -> None:
        """Add an HSET or HDEL with any number of `arguments`."""
        for start in range(0, len(arguments), MAX_HASH_ARGUMENTS):
            self.add(command, key, *arguments[start : start + MAX_HASH_ARGUMENTS])

    def append_to_log(self, key: bytes, *fields: Any) -> None:
        self.add("XADD", key, "MAXLEN", MAX_LOG_LENGTH, "*", *fields)

    def trim_stream(self, key: bytes, last_id: bytes | str) -> None:
        """Remove the entries of the stream `key` up to and including `last_id`."""
        self.add("XTRIM", key, "MINID", last_id)
        self.add("XDEL", key, last_id)

    def get_commands(self) -> list[protocol.Command]:
        """Return the writes, for execution outside the script."""
        arguments = iter(self._arguments)
        return [tuple(islice(arguments, length)) for length in arguments]

    def execute(self, token: bytes | str, marker: str) -> RedisOperation[tuple[int, list[Entry]]]:
        """Execute the writes, or raise StaleError if `token` or `marker` no longer matches.

        Return the remaining length of the input stream, and the pending requests for views.
        """
        keys, types, arguments, lengths = self.keys, self._key_types, self._arguments, b""
        for key in keys.input_stream, keys.checkpoint:  # the marker and token imply their types
            types.pop(key, None)
        if len(arguments) > MAX_WRITE_ARGUMENTS:
            binary = (bytes, memoryview)
            encoded = [a if isinstance(a, binary) else str(a).encode() for a in arguments]
            lengths, arguments = to_json(list(map(len, encoded))), [b"".join(encoded)]
        call = protocol.build_eval(
            "commit", (keys.input_stream, keys.checkpoint, keys.trouble, keys.state, *types),
            token, marker, *self.last_read, self.state, keys.channel,
            get_message_prefix(self._database), lengths, *types.values(), *arguments,
        )  # fmt: skip
        # Redis flushes first the client that it wrote to last. In this order, that is a subscriber.
        commands = [("XRANGE", keys.view_requests, "-", "+"), call]
        view_requests, reply = yield Request(keys.input_stream, commands, durable=self.is_durable)
        if isinstance(reply, int):
            return reply, view_requests if isinstance(view_requests, list) else []
        if reply is None:
            raise StaleError
        if isinstance(reply, bytes):
            raise protocol.make_wrong_type_error(reply)
        raise protocol.convert_error_reply(reply)


def report_error(keys: RedisKeys, message: str | None) -> RedisOperation[None]:
    """Store `message` as the reason why the model cannot learn, or clear that if it is None."""
    script_keys = keys.input_stream, keys.checkpoint, keys.state, keys.trouble
    call = protocol.build_eval("report", script_keys, message) if message else ("DEL", keys.trouble)
    yield from execute_unchecked(keys.trouble, call)
