"""Model names and their Redis keys. The braces in a key keep a model in one Cluster slot."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from streamlr.errors import InputError, UnknownModelError

PREFIX = b"streamlr:{"
MODEL_INDEX = b"streamlr:models"
WORKER_REGISTRY = b"streamlr:workers"
INVALID_STREAMS = b"streamlr:misnamed"
EVENT_READERS = b"streamlr:readers"
UNDELIVERED_COUNT = b"streamlr:refused"

MAX_NAME_LENGTH = 128
NAME_RULE = f"a model name is 1 to {MAX_NAME_LENGTH} printable characters, without {{, }} or /"
MAX_LOG_LENGTH = 1000  # of a model's log of events, and of its log of rejections

_PARTITION_SUFFIX = re.compile(r"/\d{1,3}-\d{1,3}-[0-9a-f]{8}\Z")  # see partitions.py


class RedisKeys(NamedTuple):
    """The Redis keys of one model. docs/architecture.md describes each.

    The defaults are the stored suffixes.
    """

    input_stream: bytes = b"in"
    checkpoint: bytes = b"checkpoint"
    state: bytes = b"state"
    events: bytes = b"events"
    rejected: bytes = b"rejected"
    trouble: bytes = b"trouble"
    receipts: bytes = b"receipts"
    attempts: bytes = b"attempts"
    key_statistics: bytes = b"keys"
    journal: bytes = b"journal"
    table: bytes = b"table"
    names: bytes = b"names"
    views: bytes = b"views"
    view_requests: bytes = b"wanted"
    commands: bytes = b"commands"
    deletions: bytes = b"deletions"
    channel: bytes = b"updates"

    @property
    def stored(self) -> tuple[bytes, ...]:
        """All but the Pub/Sub channel."""
        return self[:-1]


class Address(NamedTuple):
    """A whole model, or one key of a keyed model."""

    model: str
    key: str | None = None

    @property
    def name(self) -> str:
        model = get_model_name(self.model)
        return model if self.key is None else f"{model}.{self.key}"


@lru_cache(maxsize=32_768)
def get_redis_keys(model: str) -> RedisKeys:
    """Return the Redis keys of `model` or a partition. Raise InputError if the name is invalid."""
    if not _is_stored_name(model):
        check_model_name(model)
    prefix = PREFIX + model.encode() + b"}:"
    return RedisKeys._make(prefix + suffix for suffix in RedisKeys())


def check_model_name(name: str) -> None:
    if not is_valid_name(name):
        raise InputError(f"{NAME_RULE}: {name[:40] if isinstance(name, str) else name!r}")


def is_partition(name: str) -> bool:
    return "/" in name


def get_model_name(name: str) -> str:
    """Return `name`, or if that is a partition, the name of its model."""
    return name.partition("/")[0]


def _is_stored_name(name: object) -> bool:
    if isinstance(name, str) and is_partition(name):
        name = _PARTITION_SUFFIX.sub("", name)
    return is_valid_name(name)


def is_valid_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and 0 < len(name) <= MAX_NAME_LENGTH
        and name.isprintable()
        and not ("{" in name or "}" in name or "/" in name)
    )


def decode_valid_names(names: Iterable[bytes]) -> set[str]:
    """Return those of `names` that are UTF-8 and name a model or a partition."""
    return set(filter(_is_stored_name, {name.decode(errors="surrogateescape") for name in names}))


def extract_name(redis_key: bytes) -> bytes:
    return redis_key[len(PREFIX) : redis_key.rindex(b"}")]


def find_model_names(redis_keys: Iterable[bytes]) -> set[str]:
    """Return the models that any of `redis_keys` defines or holds pending work for."""
    suffixes = b"}:in", b"}:checkpoint", b"}:wanted"
    return decode_valid_names(extract_name(key) for key in redis_keys if key.endswith(suffixes))


def find_invalid_streams(redis_keys: Iterable[bytes]) -> set[bytes]:
    """Return those of `redis_keys` that look like an input stream but have an invalid name."""
    streams = (key for key in redis_keys if key.endswith(b"}:in"))
    return {key for key in streams if not decode_valid_names([extract_name(key)])}


def make_unknown_error(model: str, key: str | None = None) -> UnknownModelError:
    model = get_model_name(model)
    if key is None:
        return UnknownModelError(f"there is no model named {model!r}")
    return UnknownModelError(f"{model!r} has no key {key!r}")


def get_message_prefix(database: int) -> bytes:
    """Return what replaces the opening brace of a published State. Channels ignore `database`."""
    return b'{"database":%d,' % database if database else b"{"


def parse_message_database(message: bytes) -> int:
    """Return the database in which the State `message` was published."""
    match = re.match(rb'{"database":(\d+),', message)
    return int(match[1]) if match else 0
