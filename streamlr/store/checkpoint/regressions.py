"""The saved regressions: one checkpoint field per key. A model without keys has the key ""."""

import struct
from collections.abc import Container, Iterable
from itertools import batched
from typing import NamedTuple

from streamlr.core.checksum import append_checksum, verify_checksum
from streamlr.engine.group import RegressionGroup
from streamlr.errors import DamagedError
from streamlr.transport.operation import RedisOperation, execute_commands
from streamlr.transport.protocol import pairs_to_dict

SCAN_COUNT = 100  # regressions per read

_VERSION = struct.Struct("<Q")
_FIELD_PREFIX = b"line:"


class SavedInfo(NamedTuple):
    """The metadata of a saved regression."""

    version: int
    """Of the commit that saved it."""
    size: int


class SavedRegression(NamedTuple):
    key: str
    info: SavedInfo
    data: bytes
    """From `RegressionGroup.dump`."""


def get_regression_field(key: str) -> bytes:
    return _FIELD_PREFIX + key.encode()


def encode_regression(group: RegressionGroup, key: str, version: int) -> bytes:
    return append_checksum(_VERSION.pack(version) + group.dump(key))


def read_regressions(
    checkpoint: bytes, keys: Iterable[str] | None, ignored_fields: Container[bytes]
) -> RedisOperation[list[SavedRegression]]:
    """Read the regressions of `keys` from `checkpoint`, or all regressions if `keys` is None."""
    saved, cursor = dict[bytes, SavedRegression](), None
    for fields in batched(map(get_regression_field, keys or ()), SCAN_COUNT, strict=False):
        (values,) = yield from execute_commands(checkpoint, ("HMGET", checkpoint, *fields))
        saved |= {f: _decode_regression(f, v) for f, v in zip(fields, values, strict=True) if v}
    while keys is None and cursor != b"0":
        scan = "HSCAN", checkpoint, cursor or 0, "MATCH", _FIELD_PREFIX + b"*", "COUNT", SCAN_COUNT
        ((cursor, page),) = yield from execute_commands(checkpoint, scan)
        for field, value in pairs_to_dict(page).items():  # a scan may return a field twice
            saved[field] = _decode_regression(field, value)
    return [regression for field, regression in saved.items() if field not in ignored_fields]


def list_saved_keys(checkpoint: bytes) -> RedisOperation[list[str]]:
    (fields,) = yield from execute_commands(checkpoint, ("HKEYS", checkpoint))
    return [_get_key(field) for field in fields if field.startswith(_FIELD_PREFIX)]


def _get_key(field: bytes) -> str:
    return field.removeprefix(_FIELD_PREFIX).decode(errors="replace")


def _decode_regression(field: bytes, value: bytes) -> SavedRegression:
    try:
        body = verify_checksum(value)
        info = SavedInfo(_VERSION.unpack_from(body)[0], len(value))
    except ValueError, struct.error:
        raise DamagedError("the checkpoint is damaged: a regression fails its checksum") from None
    return SavedRegression(_get_key(field), info, body[_VERSION.size :])
