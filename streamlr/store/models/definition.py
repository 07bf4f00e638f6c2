"""Defining, resetting and deleting a model."""

from contextlib import suppress
from functools import partial
from typing import Any

from streamlr.core.records.settings import Settings
from streamlr.errors import DamagedError, InputError, ServerError
from streamlr.store.checkpoint.partitions import read_partitions
from streamlr.store.models import catalog
from streamlr.store.models.commands import send_command
from streamlr.store.schema.definition import Definition, Source
from streamlr.store.schema.keys import PREFIX, Address, get_redis_keys
from streamlr.store.schema.partitions import generate_partition_names
from streamlr.store.schema.progress import Cursor, Progress, generate_token
from streamlr.store.schema.requests import Command
from streamlr.store.streams.info import read_stream_info
from streamlr.transport.operation import (
    RedisOperation,
    execute_commands,
    gather_operations,
    read_snapshot,
    retry_with_backoff,
)
from streamlr.transport.protocol import build_eval, check_replies
lazy from streamlr.store.streams.append import Destination

_WINDOW_SETTINGS = {"window", "half_life", "windowed"}  # each replaces the others


def define_model(
    model: str, changes: dict[str, Any], source: Source | None
) -> RedisOperation[Command | None]:
    """Apply `changes` and `source` to `model`, which need not exist.

    Until a worker has committed to the model, the settings are written at once and apply to its
    backlog. After that only its worker may write them, in stream order, so a command is sent and
    returned if anything changes.
    """
    key, is_written = get_redis_keys(model).checkpoint, False
    while not is_written:
        command = ("HMGET", key, "settings", "source", "ledger", "pushed_entries")
        ((*stored, has_learned, has_pushes),) = yield from execute_commands(key, command)
        old = Definition.load(*stored)
        new = old.apply_changes(changes, source)
        changes_shape = _get_shape(new.settings) != _get_shape(old.settings)
        # A pushed entry with the previous name of x must be learned before that name changes.
        renames_x = new.settings.x_name != old.settings.x_name
        needs_command = has_learned or (has_pushes and renames_x)
        if needs_command or (has_pushes and changes_shape):
            old.check_change(new, model)
        fields = [] if needs_command else ["settings", new.settings.model_dump_json()]
        if new.source != old.source:
            fields += yield from _encode_source(new.source)
        condition = "if-unpushed" if changes_shape or renames_x else "if-unlearned"
        call = _build_define_call(model, stored, "keep" if needs_command else condition, fields)
        is_written = not fields or (yield from execute_commands(key, call, durable=True)) == [b"OK"]
    yield from catalog.update_index(model)
    if needs_command:
        return (yield from _send_changes(model, old.settings, new.settings, changes))
    return None


def reset_model(
    model: str, changes: dict[str, Any], source: Source | None, timeout: float
) -> RedisOperation[None]:
    """Delete all of `model` but its definition, to which `changes` and `source` are applied."""

    def build_fields() -> RedisOperation[list[Any]]:
        key = get_redis_keys(model).checkpoint
        try:
            (stored,) = yield from execute_commands(key, ("HMGET", key, "settings", "source"))
            old = Definition.load(*stored)
        except DamagedError:
            old = Definition(Settings.of())
        settings, new_source = old.apply_changes(changes, source)
        return ["settings", settings.model_dump_json(), *(yield from _encode_source(new_source))]

    fields = yield from retry_with_backoff(build_fields, timeout)
    define = _build_define_call(model, [None, None], "if-unlearned", fields)
    yield from delete_model(model, timeout, define)


def delete_model(model: str, timeout: float, *next_commands: Any) -> RedisOperation[None]:
    """Delete `model` exactly once, retrying for `timeout` seconds.

    `next_commands` must be idempotent, and follow the deletion in the same round trip.
    """
    keys, ticket = get_redis_keys(model), generate_token()
    # The partitions go first, so that after an interruption the model still lists the others.
    partitions = yield from retry_with_backoff(partial(find_all_partitions, model), timeout)
    yield from delete_partitions(partitions, timeout)
    script_keys = keys.deletions, *keys.stored
    prepare, delete = (build_eval("delete", script_keys, m, ticket) for m in ("prepare", "delete"))
    for commands in [prepare], [delete, *next_commands]:
        execute = partial(execute_commands, keys.checkpoint, *commands, durable=True)
        yield from retry_with_backoff(execute, timeout)
    with suppress(ServerError):  # the index is only an optimization
        yield from catalog.update_index(model, exists=bool(next_commands))
        if not next_commands and (yield from catalog.is_stored(Address(model))):
            yield from catalog.update_index(model)  # another client has created it again


def create_partitions(model: str, settings: Settings) -> RedisOperation[list[str]]:
    """Create empty partitions with `settings`, which `model` does not list yet. Return them."""

    def create_partition(name: str) -> RedisOperation[None]:
        call = _build_define_call(name, [None, None], "keep", fields)
        yield from execute_commands(get_redis_keys(name).checkpoint, call, durable=True)
        yield from catalog.update_index(name)

    names = generate_partition_names(model, settings.partitions)
    fields = ["settings", settings.model_dump_json()]
    yield from gather_operations(map(create_partition, names))
    return names


def find_all_partitions(model: str) -> RedisOperation[list[str]]:
    """Return the partitions that `model` lists, and any that an interrupted write has left."""
    listed: list[str] = []
    with suppress(DamagedError):
        if not (listed := (yield from read_partitions(model))):
            return []
    indexed = (name for name in (yield from catalog.read_index()) if name.startswith(f"{model}/"))
    return sorted({*listed, *indexed})


def delete_partitions(partitions: list[str], timeout: float) -> RedisOperation[None]:
    yield from gather_operations(delete_model(partition, timeout) for partition in partitions)


def read_destination(name: str, has_keys: bool) -> RedisOperation[Destination]:
    """Read the model that a push to `name` goes to. `has_keys` says whether the push has keys."""
    model, key = yield from catalog.resolve_name(name)
    keys = get_redis_keys(model)
    exists, length, fields = yield from read_snapshot(
        [keys.input_stream, keys.checkpoint],
        ("EXISTS", keys.input_stream, keys.checkpoint),
        ("XLEN", keys.input_stream),
        ("HMGET", keys.checkpoint, "settings", "source", "ledger"),
    )
    check_replies([length], keys.input_stream)
    stored, source, progress = check_replies([fields], keys.checkpoint)[0]
    settings, is_empty = Definition.load(stored, None).settings, not (length or source or progress)
    shadowed = frozenset((yield from catalog.find_shadowed_keys(model)) if has_keys else ())
    return Destination(model, key, settings, stored or b"", bool(exists), is_empty, shadowed)


def initialize_model(destination: Destination, changes: dict[str, Any]) -> RedisOperation[None]:
    """Apply `changes` to the empty model `destination`, unless another client has changed it."""
    model, settings = destination.model, destination.settings.changed(**changes)
    fields = ["settings", settings.model_dump_json()]
    call = _build_define_call(model, [destination.stored_settings, None], "if-empty", fields)
    yield from execute_commands(get_redis_keys(model).checkpoint, call)
    yield from catalog.update_index(model)


def _build_define_call(model: str, stored: list[Any], mode: str, fields: list[Any]) -> Any:
    """Build the call of define.lua. `stored` holds the settings and source that were read."""
    keys, expected = get_redis_keys(model), (value or b"" for value in stored)
    arguments = *expected, mode, "token", generate_token(), *fields
    return build_eval("define", (keys.input_stream, keys.checkpoint), *arguments)


def _get_shape(settings: Settings) -> tuple[Any, ...]:
    """Return the part of `settings` that determines which values an observation must have."""
    return settings.features, bool(settings.key_field)


def _send_changes(
    model: str, old: Settings, new: Settings, requested: dict[str, Any]
) -> RedisOperation[Command | None]:
    """Send and return the command that changes `old` to `new`, unless it would have no effect."""
    key = get_redis_keys(model).commands
    # A program may create its models at each start. Only a queued command can make that matter.
    if new == old and not (requested and (yield from execute_commands(key, ("EXISTS", key)))[0]):
        return None
    # Only these settings are sent, so that the changes of two callers accumulate.
    names = set(requested) | {name for name, value in new if value != getattr(old, name)}
    if names & _WINDOW_SETTINGS:
        names |= _WINDOW_SETTINGS
    command = Command(action="change", changes={name: getattr(new, name) for name in names})
    yield from send_command(model, command)
    return command


def _encode_source(source: Source | None) -> RedisOperation[list[Any]]:
    """Return the checkpoint fields for `source` and the position at which reading starts."""
    if source is None:
        return []
    key = source.key.encode()
    if key.startswith(PREFIX) and key.endswith(b"}:in"):
        raise InputError("source: a model's own stream is trimmed, so it cannot be shared")
    try:
        info = yield from read_stream_info(key)
    except DamagedError as error:
        raise InputError(f"source: {error}") from None
    cursor = Cursor(consumed=info.added - info.length, added=info.added)
    if source.start == "now":
        cursor.position, cursor.consumed = info.last_id, info.added
    return ["source", source.model_dump_json(), "start", Progress(source=cursor).dump()]
