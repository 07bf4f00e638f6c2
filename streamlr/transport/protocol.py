"""Redis commands as tuples, their wire format, and the meaning of Redis' error replies."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import hiredis
from redis import exceptions

from streamlr.errors import BacklogError, DamagedError, ServerError, StreamlrError

type Command = tuple[Any, ...]
type Replies = list[Any]

MAX_ARGUMENTS = 3999  # per command, including its name: the limit of ElastiCache Serverless

CONNECTION_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.InvalidResponse,
    OSError,
)
_TRANSIENT_ERRORS = (
    exceptions.AskError,  # the base class of MovedError
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
)


def build_eval(script_name: str, keys: Sequence[bytes], *arguments: Any) -> Command:
    """Build a call of `script_name`.lua. Unlike EVALSHA, it survives a flushed script cache."""
    return ("EVAL", _load_script(script_name), len(keys), *keys, *arguments)


@cache
def _load_script(script_name: str) -> bytes:
    (path,) = Path(__file__).parents[1].rglob(f"{script_name}.lua")
    lines = path.read_bytes().splitlines()
    return b"\n".join(line.strip() for line in lines if not line.lstrip().startswith(b"--"))


def build_transaction(*commands: Command) -> list[Command]:
    return [("MULTI",), *commands, ("EXEC",)]


def pack_commands(commands: Sequence[Command]) -> list[bytes | memoryview]:
    """Encode `commands`. If one ends in a memoryview, none of its memoryviews is copied."""
    chunks: list[bytes | memoryview] = []
    buffered: list[bytes] = []
    for command in commands:
        if len(command) > MAX_ARGUMENTS:
            raise ValueError(f"{command[0]} has {len(command)} arguments, above {MAX_ARGUMENTS}")
        if type(command[-1]) is not memoryview:
            buffered.append(hiredis.pack_command(command))
            continue
        buffered.append(b"*%d\r\n" % len(command))
        for argument in command:
            if type(argument) is memoryview:
                chunks += b"".join([*buffered, b"$%d\r\n" % argument.nbytes]), argument
                buffered = [b"\r\n"]
            else:
                buffered.append(hiredis.pack_command((argument,)).removeprefix(b"*1\r\n"))
    return [*chunks, b"".join(buffered)]


def find_transient_error(replies: Replies) -> Exception | None:
    """Return the first of `replies` that reports a moved slot, a failover or a busy server."""
    for reply in replies:
        if isinstance(reply, Exception) and (
            isinstance(reply, _TRANSIENT_ERRORS)
            or str(reply).startswith(("BUSY ", "NOREPLICAS", "UNBLOCKED"))
        ):
            return reply
    return None


def check_replies(replies: Replies, key: bytes | None = None) -> Replies:
    """Return `replies`, or raise the first error among them. `key` is the key that they concern."""
    for reply in replies:
        if isinstance(reply, Exception):
            raise convert_error_reply(reply, key)
    return replies


def convert_error_reply(error: Exception, key: bytes | None = None) -> StreamlrError:
    """Return the streamlr error for the reply `error` to a command on `key`."""
    if isinstance(error, exceptions.OutOfMemoryError):
        return BacklogError("Redis is at its maxmemory")
    if key and "WRONGTYPE" in str(error):
        return make_wrong_type_error(key)
    # Redis quotes the arguments of an unknown command, and those of AUTH include the password.
    reason = re.split(r" script: (?:[0-9a-f]{40}|on @)|, with args ", str(error))[0]
    return ServerError(f"Redis refused: {reason}")


def make_wrong_type_error(key: bytes) -> DamagedError:
    return DamagedError(f"the key {key.decode()} holds the wrong type of value")


def pairs_to_dict(reply: list[Any]) -> dict[Any, Any]:
    """Convert `reply`, which alternates names and values, to a dict."""
    return dict(zip(reply[::2], reply[1::2], strict=True))
