"""Listing of models, and resolution of names.

A model exists if Redis holds any of its keys. The index of models only saves a full scan.
"""

from collections.abc import Iterable
from itertools import chain, compress, filterfalse

from streamlr.core.records.settings import MAX_KEY_LENGTH, Settings
from streamlr.errors import ConflictError, InputError
from streamlr.store.checkpoint.partitions import find_partition
from streamlr.store.schema import keys as schema
from streamlr.store.schema.keys import INVALID_STREAMS, MODEL_INDEX, Address, get_redis_keys
from streamlr.transport.operation import (
    RedisOperation,
    execute_commands,
    execute_unchecked,
    gather_operations,
    get_primaries,
)
from streamlr.transport.protocol import check_replies
from streamlr.transport.urls import Node

# A listing scans at most this many pages of each node, and relies on the index for the rest. It
# therefore stays fast on a server with millions of other keys.
SCAN_COUNT, MAX_SCAN_PAGES = 2000, 50


def check_name(name: str) -> None:
    """Raise InputError if `name` can be neither a model nor a key, without querying Redis."""
    if not isinstance(name, str):
        raise InputError(f"the model's name comes first, and is text, not a {type(name).__name__}")
    if "." not in name:
        schema.check_model_name(name)


def resolve_name(name: str) -> RedisOperation[Address]:
    """Return the address of `name`, which need not exist. A model takes precedence over a key."""
    check_name(name)
    if "." in name:
        is_model = schema.is_valid_name(name) and (yield from is_stored(Address(name)))
        if not is_model and (address := (yield from resolve_key_name(name))):
            return address
    schema.check_model_name(name)
    return Address(name)


def resolve_key_name(name: str) -> RedisOperation[Address | None]:
    """Return `name` as MODEL.KEY if it begins with a keyed model.

    Both parts may contain dots. A key that exists takes precedence, and then the longest MODEL.
    """
    dots = [i for i, char in enumerate(name[:-1][: schema.MAX_NAME_LENGTH + 1]) if char == "."]
    candidates = [
        Address(name[:dot], key)
        for dot in reversed(dots)
        if schema.is_valid_name(name[:dot]) and _is_valid_key(key := name[dot + 1 :])
    ]
    are_keyed = yield from gather_operations(is_keyed(model) for model, _ in candidates)
    candidates = list(compress(candidates, are_keyed))
    if len(candidates) > 1:
        for address in candidates:
            if (yield from is_stored(address)):
                return address
    return candidates[0] if candidates else None


def _is_valid_key(key: str) -> bool:
    return len(key) <= MAX_KEY_LENGTH and key.encode(errors="replace").decode() == key


def find_address(name: str) -> RedisOperation[Address]:
    """Return the address of `name`, which must exist."""
    address = yield from resolve_name(name)
    if not (yield from is_stored(address)):
        raise schema.make_unknown_error(*address)
    return address


def find_model(name: str) -> RedisOperation[str]:
    """Return `name`, which must be a whole model that exists."""
    model, key = yield from find_address(name)
    if key is not None:
        raise InputError(f"{name!r} is one key: name its model, {model!r}")
    return model


def find_regression(name: str) -> RedisOperation[tuple[str, str]]:
    """Return the model and key of `name`, which must be one key or a model without keys."""
    model, key = yield from find_address(name)
    if key is None and (yield from is_keyed(model)):
        raise InputError(f"{name!r} has a line for each key: name one, as in {name}.KEY")
    return model, key or ""


def is_stored(address: Address) -> RedisOperation[bool]:
    keys, key = get_redis_keys(address.model), address.key
    command = ("EXISTS", *keys.stored) if key is None else ("HEXISTS", keys.key_statistics, key)
    if (yield from execute_commands(keys.key_statistics, command))[0]:
        return True
    if key is not None and (partition := (yield from find_partition(address.model, key))):
        return (yield from is_stored(Address(partition, key)))
    return False


def filter_stored(models: list[str]) -> RedisOperation[list[str]]:
    are_stored = yield from gather_operations(is_stored(Address(model)) for model in models)
    return list(compress(models, are_stored))


def is_keyed(model: str) -> RedisOperation[bool]:
    key = get_redis_keys(model).checkpoint
    (stored,) = yield from execute_unchecked(key, ("HGET", key, "settings"))
    try:
        return isinstance(stored, bytes) and Settings.load(stored).key_field is not None
    except ValueError:  # a corrupt model must not affect those whose names begin with its own
        return False


def scan_catalog() -> RedisOperation[tuple[list[str], list[str]]]:
    """Return the names of the models, some of which may have been deleted, and the invalid names.

    An invalid name is that of an input stream which no model can own. Both lists are sorted.
    """
    scans = yield from gather_operations(map(_scan_node, (yield from get_primaries())))
    keys = list(chain.from_iterable(scans))
    # The scan may be incomplete, so workers report the invalid streams that they see.
    (reported,) = yield from execute_unchecked(INVALID_STREAMS, ("SMEMBERS", INVALID_STREAMS))
    reported = reported if isinstance(reported, list) else []
    replies = yield from gather_operations(execute_unchecked(k, ("EXISTS", k)) for k in reported)
    streams = {*schema.find_invalid_streams(keys), *compress(reported, (r == [1] for r in replies))}
    invalid_names = {schema.extract_name(key).decode(errors="replace") for key in streams}
    names = schema.find_model_names(keys) | (yield from read_index())
    return sorted(filterfalse(schema.is_partition, names)), sorted(invalid_names)


def list_models(prefix: str = "") -> RedisOperation[list[str]]:
    """Return the sorted model names that begin with `prefix`. Some may have been deleted."""
    return [name for name in (yield from scan_catalog())[0] if name.startswith(prefix)]


def find_shadowed_keys(model: str) -> RedisOperation[list[str]]:
    """Return each KEY for which a model named `model`.KEY exists."""
    names = yield from filter_stored((yield from list_models(f"{model}.")))
    return [name.removeprefix(f"{model}.") for name in names]


def check_can_gain_keys(model: str) -> RedisOperation[None]:
    """Raise ConflictError if `model` has no keys yet, and a model named `model`.KEY exists."""
    if not (yield from is_keyed(model)) and (shadowed := (yield from find_shadowed_keys(model))):
        raise make_name_conflict(model, shadowed)


def make_name_conflict(model: str, shadowed_keys: Iterable[str]) -> ConflictError:
    name = Address(model, key := min(shadowed_keys)).name
    return ConflictError(
        f"the model {name!r} exists, so {model!r} cannot have the key {key!r}: use another "
        f"model name, or export and delete {name!r} and restore it as a key"
    )


def scan_page(node: Node, cursor: bytes) -> RedisOperation[tuple[bytes, list[bytes]]]:
    """Scan `node` for model keys from `cursor`. Return the next cursor and the keys."""
    command = ("SCAN", cursor, "MATCH", schema.PREFIX + b"*", "COUNT", SCAN_COUNT)
    return tuple(check_replies((yield from execute_unchecked(node, command)))[0])


def _scan_node(node: Node) -> RedisOperation[list[bytes]]:
    cursor, keys = b"0", []
    for _ in range(MAX_SCAN_PAGES):
        cursor, page = yield from scan_page(node, cursor)
        keys += page
        if cursor == b"0":
            break
    return keys


def read_index() -> RedisOperation[set[str]]:
    """Return the models and partitions that have been created or loaded, even if since deleted."""
    (members,) = yield from execute_unchecked(MODEL_INDEX, ("SMEMBERS", MODEL_INDEX))
    return set() if isinstance(members, Exception) else schema.decode_valid_names(members)


def update_index(model: str, exists: bool = True) -> RedisOperation[None]:
    """Add `model` to the index if it `exists`, or else remove it."""
    yield from execute_unchecked(MODEL_INDEX, ("SADD" if exists else "SREM", MODEL_INDEX, model))
