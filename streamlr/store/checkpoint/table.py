"""The main statistics of all keys of a model as one array, which is fast to sort and filter.

Redis holds the array's bytes in one string, and the keys, in the same order, in another.
"""

import json
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlr.errors import DamagedError
from streamlr.store.checkpoint.partitions import read_partitions
from streamlr.store.schema.keys import get_redis_keys
from streamlr.transport.operation import RedisOperation, execute_commands, gather_operations

_COLUMNS = [  # their order is part of the stored format
    ("n", "<i8"),
    ("learned", "<i8"),  # the State's n
    ("version", "<i8"),  # of the last commit that changed the key
    ("updated_at", "<f8"),  # when its last observation was committed
    ("newest_at", "<f8"),
    ("status", "<i8"),
    ("intercept", "<f8"),
    ("r2", "<f8"),
    ("min_x", "<f8"),
    ("peak_at", "<f8"),  # when its cycles reach the threshold. Format 2 lacks this column.
]


class Table(NamedTuple):
    keys: list[str]
    records: NDArray[Any]
    """The statistics of each key's `current` fit. An undefined value is NaN."""
    is_outdated: bool = False
    """Whether Redis holds the records in an earlier format."""


def get_record_dtype(feature_count: int) -> np.dtype[Any]:
    shape = (feature_count,) if feature_count > 1 else ()
    return np.dtype([*_COLUMNS, ("slope", "<f8", shape), ("slope_se", "<f8", shape)])


EMPTY_TABLE = Table([], np.empty(0, get_record_dtype(1)))


def encode_keys(keys: list[str]) -> bytes:
    """Encode `keys` as items of a JSON array, each with a comma so that more can be appended."""
    return json.dumps(keys, separators=(",", ":"))[1:-1].encode() + b"," if keys else b""


def read_table(model: str) -> RedisOperation[Table]:
    """Read the table of `model` as of its last commit. It is empty for a model without keys."""
    keys = get_redis_keys(model)
    ((names, data),) = yield from execute_commands(keys.table, ("MGET", keys.names, keys.table))
    if not names:
        tables = yield from gather_operations(map(read_table, (yield from read_partitions(model))))
        if not (tables := [table for table in tables if table.keys]):
            return EMPTY_TABLE
        all_keys = list(chain.from_iterable(table.keys for table in tables))
        return Table(all_keys, np.concatenate([table.records for table in tables]))
    try:
        decoded = json.loads(b"[%b]" % names[:-1])
        values = np.frombuffer(data or b"", "<u8").reshape(len(decoded), -1)
        if is_outdated := (values.shape[1] - len(_COLUMNS)) % 2 == 1:
            values = np.insert(values, len(_COLUMNS) - 1, np.array(np.nan).view("<u8"), axis=1)
        dtype = get_record_dtype((values.shape[1] - len(_COLUMNS)) // 2)
        return Table(decoded, values.view(dtype).reshape(len(decoded)), is_outdated)
    except ValueError:
        raise DamagedError("the table of keys is damaged: restart the worker") from None
