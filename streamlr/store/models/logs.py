"""A model's logs of events and rejections, and the bookmarks of event readers."""

from contextlib import suppress
from typing import NamedTuple

from streamlr.core.records.base import TableRow, optional_field
from streamlr.core.records.events import Event
from streamlr.errors import DamagedError
from streamlr.store.models.workers import read_server_time
from streamlr.store.schema.keys import EVENT_READERS, UNDELIVERED_COUNT, Address, get_redis_keys
from streamlr.transport.operation import (
    RedisOperation,
    execute_commands,
    execute_unchecked,
    gather_operations,
)
from streamlr.transport.protocol import Command, Replies, build_eval, pairs_to_dict

MIN_ID = "0-0"
MIN_FILTERED_PAGE = 100  # entries per read, when most may belong to other keys


class EventEntry(NamedTuple):
    """An Event, with its model and an id that is unique in that model."""

    model: str
    id: str
    event: Event
    key_prefix: str = ""
    """That of the query which returned it. It selects the bookmark that acknowledges it."""

    @property
    def name(self) -> str:
        """MODEL, or MODEL.KEY."""
        return Address(self.model, self.event.key).name


class Reject(TableRow):
    """An observation that was rejected."""

    entry: str
    """The id of its stream entry."""
    index: int
    """Its index in a packed entry."""
    x: str
    """With `y`, its values as text."""
    y: str
    reason: str
    """Why it was rejected."""
    key: str | None = optional_field("its key, in a model with keys")


def read_rejections(model: str) -> RedisOperation[list[Reject]]:
    key = get_redis_keys(model).rejected
    (entries,) = yield from execute_commands(key, ("XRANGE", key, "-", "+"))
    rows = ([string.decode(errors="replace") for string in fields] for _, fields in entries)
    try:
        return [Reject.model_validate(pairs_to_dict(row)) for row in rows]
    except ValueError:
        raise DamagedError(f"a reject of {model!r} is damaged, or from a newer streamlr") from None


def read_events(
    model: str, after_id: str = MIN_ID, timeout: float = 0
) -> RedisOperation[list[EventEntry]]:
    """Read the events of `model` after `after_id`, waiting `timeout` seconds for the first."""
    key = get_redis_keys(model).events
    block = ("BLOCK", int(timeout * 1000)) if timeout else ()
    command = ("XREAD", *block, "STREAMS", key, after_id)
    (streams,) = yield from execute_commands(key, command, block_timeout=timeout)
    return [_decode_event(model, entry) for entry in streams[0][1]] if streams else []


def read_unread_events(
    model: str, reader: str, key_prefix: str, limit: int | None, start_id: str
) -> RedisOperation[list[EventEntry]]:
    """Read up to `limit` events of `model` after the bookmark of `reader`, or else `start_id`.

    A `key_prefix` selects some keys. It has a bookmark of its own, which skips the other keys.
    """
    key = get_redis_keys(model).events
    bookmark = after_id = (yield from _read_bookmark(model, reader, key_prefix)) or start_id
    count = ("COUNT", max(limit, MIN_FILTERED_PAGE) if key_prefix else limit) if limit else ()
    events: list[EventEntry] = []
    while not events:
        (entries,) = yield from execute_unchecked(key, ("XRANGE", key, f"({after_id}", "+", *count))
        if not entries or isinstance(entries, Exception):
            break
        after_id = entries[-1][0].decode()
        for entry in entries:
            with suppress(DamagedError):  # it must not block the others; `read_events` reports it
                decoded = _decode_event(model, entry)._replace(key_prefix=key_prefix)
                if (decoded.event.key or "").startswith(key_prefix):
                    events.append(decoded)
    if key_prefix and not events and after_id != bookmark:
        yield from execute_unchecked(key, _build_bookmark_call(model, reader, key_prefix, after_id))
    return events[:limit]


def delete_duplicate_entries(model: str) -> RedisOperation[None]:
    """Delete each entry in the logs of `model` that a later entry repeats exactly."""
    for key in get_redis_keys(model).events, get_redis_keys(model).rejected:
        (entries,) = yield from execute_commands(key, ("XRANGE", key, "-", "+"))
        last_ids = {tuple(fields): entry_id for entry_id, fields in entries}
        if duplicate_ids := {entry_id for entry_id, _ in entries} - set(last_ids.values()):
            yield from execute_commands(key, ("XDEL", key, *duplicate_ids))


def register_reader(reader: str, models: list[str]) -> RedisOperation[str]:
    """Return the id for the time at which `reader` was first registered, which may be now."""
    get = ("HGET", EVENT_READERS, reader)
    (start_id,) = yield from execute_commands(EVENT_READERS, get)
    if start_id is None:
        now = yield from read_server_time(EVENT_READERS)
        # A reader with a bookmark in any of `models` is not new, and must miss nothing.
        bookmarks = yield from gather_operations(_read_bookmark(model, reader) for model in models)
        register = ("HSETNX", EVENT_READERS, reader, MIN_ID if any(bookmarks) else f"{now}-0")
        _, start_id = yield from execute_commands(EVENT_READERS, register, get)
    return str(start_id.decode())


def write_bookmark(reader: str, entry: EventEntry, is_undelivered: bool) -> RedisOperation[None]:
    """Move the bookmark of `reader` to `entry`, and count the event if it `is_undelivered`."""
    call = _build_bookmark_call(entry.model, reader, entry.key_prefix, entry.id)
    yield from execute_commands(get_redis_keys(entry.model).checkpoint, call)
    if is_undelivered:
        yield from execute_unchecked(UNDELIVERED_COUNT, ("INCR", UNDELIVERED_COUNT))


def _get_bookmark_field(reader: str, key_prefix: str) -> str:
    return f"read:{reader}\n{key_prefix}" if key_prefix else f"read:{reader}"


def _build_bookmark_call(model: str, reader: str, key_prefix: str, entry_id: str) -> Command:
    field = _get_bookmark_field(reader, key_prefix)
    return build_eval("bookmark", [get_redis_keys(model).checkpoint], field, entry_id)


def _read_bookmark(model: str, reader: str, key_prefix: str = "") -> RedisOperation[str | None]:
    key, field = get_redis_keys(model).checkpoint, _get_bookmark_field(reader, key_prefix)
    (bookmark,) = yield from execute_unchecked(key, ("HGET", key, field))
    return bookmark.decode() if isinstance(bookmark, bytes) else None


def _decode_event(model: str, entry: Replies) -> EventEntry:
    try:
        event = Event.model_validate_json(pairs_to_dict(entry[1])[b"event"])
    except KeyError, ValueError:
        raise DamagedError(f"an event of {model!r} is damaged, or from a newer streamlr") from None
    return EventEntry(model, entry[0].decode(), event)
