"""Sending a command to a model's worker, and reading its result."""

from streamlr.errors import ConflictError
from streamlr.store.checkpoint.partitions import read_partitions
from streamlr.store.schema.keys import get_redis_keys, make_unknown_error
from streamlr.store.schema.partitions import get_command_targets
from streamlr.store.schema.requests import (
    COMMAND_FIELD,
    RESULT_PREFIX,
    Command,
    CommandResult,
    sum_key_fits,
)
from streamlr.transport.operation import RedisOperation, execute_commands, gather_operations
from streamlr.transport.protocol import build_eval


def send_command(model: str, command: Command) -> RedisOperation[None]:
    """Enqueue `command` for `model`. Sending it again has no effect."""
    keys, command_id = get_redis_keys(model), command.id.encode()
    call = build_eval(
        "command", (keys.input_stream, keys.checkpoint, keys.commands, keys.views),
        COMMAND_FIELD, command_id, command.dump(), RESULT_PREFIX + command_id,
    )  # fmt: skip
    if (yield from execute_commands(keys.input_stream, call, durable=True)) == [0]:
        raise make_unknown_error(model)


def read_result(model: str, command: Command) -> RedisOperation[CommandResult | None]:
    """Return the result of `command`, or None while it is queued. Raise its error if it failed."""
    keys, command_id = get_redis_keys(model), command.id.encode()
    is_queued, stored = yield from execute_commands(
        keys.views,
        ("HEXISTS", keys.commands, command_id),
        ("HGET", keys.views, RESULT_PREFIX + command_id),
    )
    if not stored:
        if is_queued:
            return None
        raise ConflictError(f"{model!r} was reset or deleted while the command was queued")
    result = CommandResult.model_validate_json(stored)
    result.raise_error()
    if command.action == "change" or not (partitions := (yield from read_partitions(model))):
        return result
    targets = get_command_targets(command, len(partitions))
    results = yield from gather_operations(read_result(partitions[i], command) for i in targets)
    if not all(results):
        return None
    if len(results) > 1 and command.action == "forget":
        return CommandResult(fit=sum_key_fits(each.fit for each in results if each and each.fit))
    return results[0]
