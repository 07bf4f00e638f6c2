"""Conversion between a Batch and a packed stream entry. docs/redis.md specifies the format."""

from collections.abc import Sequence
from itertools import compress
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from streamlr.core.records.columns import MAX_NAME_LENGTH, Floats
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import NO_LOW, UNIT_WEIGHT, Batch
from streamlr.core.records.settings import MAX_FEATURES, MAX_KEY_LENGTH, Name
from streamlr.core.records.times import to_unix_seconds
from streamlr.store.streams.entries import Entry, get_arrival_times
from streamlr.transport.protocol import pairs_to_dict

MAX_PACKED_ROWS = 65_536
MAX_PACKED_BYTES = 2 << 20  # of numbers in an entry that a client writes
RECEIPT_FIELD = b"tallied"  # present in the entries that streamlr's clients push
_MIN_VIEW_BYTES = 6000  # a smaller array is cheaper to copy than to write to the socket separately

_ARRAY_FIELDS = (b"xs", b"ys", b"ws", b"ts", b"lows")
_UNIQUE_FIELDS = (*_ARRAY_FIELDS, b"features", b"keys", b"ks")
_FEATURES: TypeAdapter[tuple[str, ...]] = TypeAdapter(
    Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_FEATURES)],
    config={"defer_build": True},
)
_KEYS = TypeAdapter(list[str | None], config={"defer_build": True})

type Fields = list[bytes | memoryview]  # alternating names and values


class MalformedError(ValueError):
    """An entry does not follow the packed format."""


def split_batch(batch: Batch) -> list[tuple[int, Batch]]:
    """Split `batch` into parts that each fit in an entry. Return each with its first row's index.

    The same batch is always split at the same rows, which idempotency keys rely on.
    """
    row_count = len(batch.y)
    if not row_count:
        return []
    values_per_row = (batch.x.size + batch.low.size) // row_count + 3  # with y, w and t
    step = min(MAX_PACKED_ROWS, MAX_PACKED_BYTES // (8 * values_per_row))
    if row_count <= step:
        return [(0, batch)]
    return [(start, batch.part(start, start + step)) for start in range(0, row_count, step)]


def pack_batch(batch: Batch) -> Fields:
    """Return the fields of an entry for `batch`. A large array stays a view of its memory."""
    fields: Fields = []
    if batch.x_is_time:
        fields += b"dates", b"1"
    if batch.features:
        fields += b"features", _encode_names(batch.features)
    if batch.x_name:
        fields += b"x_name", batch.x_name.encode(errors="backslashreplace")
    if batch.y_name:
        fields += b"y_name", batch.y_name.encode(errors="backslashreplace")
    if batch.keys:
        fields += _pack_keys(batch.keys)
    if batch.w is not UNIT_WEIGHT:
        fields += b"ws", _encode_array(batch.w)
    if len(batch.t):
        fields += b"ts", _encode_array(batch.t)
    if batch.has_arrival_times:
        fields += b"arrival", b"1"
    if len(batch.low):
        fields += b"lows", _encode_array(batch.low.T)
    return [*fields, b"ys", _encode_array(batch.y), b"xs", _encode_array(batch.x.T)]


def _pack_keys(keys: Keys) -> Fields:
    """Return the fields for the `keys` that occur, and for each row's index among them."""
    names, codes = keys
    if len(names) > 1:
        occurs = np.zeros(len(names), bool)
        occurs[codes] = True
        if not occurs.all():
            names, codes = list(compress(names, occurs.tolist())), (occurs.cumsum() - 1)[codes]
    if max(map(len, names), default=0) > MAX_KEY_LENGTH:
        names = [name[: MAX_KEY_LENGTH + 1] for name in names]  # long enough to be rejected
    if len(names) == 1:
        return [b"keys", _encode_names(names)]
    return [b"keys", _encode_names(names), b"ks", _encode_array(codes, "<u4")]


def _encode_array(values: NDArray[np.generic], dtype: str = "<f8") -> bytes | memoryview:
    array = np.ascontiguousarray(values, dtype)
    return array.data.cast("B") if array.nbytes > _MIN_VIEW_BYTES else array.tobytes()


def _encode_names(names: Sequence[str]) -> bytes:
    try:
        return to_json(names)
    except PydanticSerializationError:  # a str can hold surrogates, which UTF-8 cannot
        return to_json([name.encode(errors="backslashreplace").decode() for name in names])


def count_malformed_rows(entry: Entry) -> int:
    """Return how many observations a malformed `entry` counts as: its longest array's length."""
    fields = pairs_to_dict(entry[1])
    names = (b"ys", b"ws", b"ts") if b"features" in fields else (b"xs", b"ys", b"ws", b"ts")
    return max(1, *(len(fields.get(name, b"")) // 8 for name in names))


def unpack_entry(entry: Entry, key_field: str | None = None, from_client: bool = False) -> Batch:
    """Return the observations in `entry`, or raise MalformedError.

    An entry `from_client` may hold one weight or time for all rows, and unnamed columns. From
    another producer, arrays of different lengths are more likely a mistake.
    """
    fields, names = pairs_to_dict(entry[1]), entry[1][::2]
    if len(fields) < len(names) and any(names.count(name) > 1 for name in _UNIQUE_FIELDS):
        raise MalformedError("a field is given twice")
    if b"xs" not in fields or b"ys" not in fields:
        raise MalformedError(f"{'ys' if b'xs' in fields else 'xs'} is missing")
    if any(len(fields.get(name, b"")) % 8 for name in _ARRAY_FIELDS):
        raise MalformedError("its bytes are not whole float64 values")
    arrays = {name: np.frombuffer(fields[name], "<f8") for name in _ARRAY_FIELDS if name in fields}
    x, y, features = arrays[b"xs"], arrays[b"ys"], _decode_features(fields.get(b"features"))
    width = len(features) if features else max(len(x) // len(y), 1) if from_client and len(y) else 1
    if width > MAX_FEATURES:
        raise MalformedError(f"xs has {width:,} columns, above the limit of {MAX_FEATURES}")
    _check_lengths(arrays, width, from_client)
    if b"ts" in arrays:
        t, has_arrival_times = to_unix_seconds(arrays[b"ts"]), b"arrival" in fields
    elif b"dates" in fields and width == 1:
        t, has_arrival_times = to_unix_seconds(x), False
    else:
        t, has_arrival_times = get_arrival_times([entry]), True
    return Batch(
        x if width == 1 else x.reshape(width, -1).T,
        y,
        arrays.get(b"ws", UNIT_WEIGHT),
        t,
        x_is_time=b"dates" in fields,
        features=features if width > 1 else None,
        x_name=features[0] if features and width == 1 else _decode_name(fields.get(b"x_name")),
        y_name=_decode_name(fields.get(b"y_name")),
        low=arrays[b"lows"].reshape(width + 1, -1).T.copy() if b"lows" in arrays else NO_LOW,
        keys=_unpack_keys(fields, len(y), key_field),
        has_arrival_times=has_arrival_times,
    )


def check_rounding_errors(batch: Batch) -> None:
    """Raise MalformedError if a value's `low` in `batch` is too large to be its rounding error."""
    if len(batch.low):
        values = np.abs(np.column_stack([batch.x, batch.y]))
        # A row with a value that is not finite is rejected on its own.
        if (np.isfinite(values) & ~(np.abs(batch.low) <= values * np.finfo(float).eps)).any():
            raise MalformedError("lows holds a value that is not a rounding error")


def _check_lengths(arrays: dict[bytes, Floats], width: int, from_client: bool) -> None:
    row_count = len(arrays[b"ys"])
    default = {row_count, 1} if from_client else {row_count}
    expected = {b"xs": {row_count * width}, b"lows": {row_count * (width + 1)}}
    if any(len(values) not in expected.get(name, default) for name, values in arrays.items()):
        raise MalformedError("its arrays differ in length")
    if row_count > MAX_PACKED_ROWS:
        raise MalformedError(f"it holds more than {MAX_PACKED_ROWS:,} observations")


def _decode_features(text: bytes | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    try:
        features = _FEATURES.validate_json(text)
    except ValidationError:
        raise MalformedError(f"features is not a JSON array of 1 to {MAX_FEATURES} names") from None
    if len(set(features)) < len(features):
        raise MalformedError("a feature is given twice")
    return features


def _decode_name(name: bytes | None) -> str | None:
    return name.decode(errors="replace")[:MAX_NAME_LENGTH] if name else None


def _unpack_keys(fields: dict[bytes, bytes], row_count: int, key_field: str | None) -> Keys | None:
    single_code = np.zeros(1, np.int64)
    if b"keys" not in fields:
        key = fields.get(key_field.encode()) if key_field else None
        return None if key is None else Keys([key.decode(errors="backslashreplace")], single_code)
    try:
        names = [name or "" for name in _KEYS.validate_json(fields[b"keys"])]
    except ValidationError:
        raise MalformedError("keys is not a JSON array of strings") from None
    if b"ks" not in fields and len(names) == 1:
        return Keys(names, single_code)
    if len(fields.get(b"ks", b"")) != 4 * row_count:
        raise MalformedError("ks does not hold one uint32 for each observation")
    codes = np.frombuffer(fields.get(b"ks", b""), "<u4").astype(np.int64)
    if row_count and codes.max() >= len(names):
        raise MalformedError("ks points beyond the end of keys")
    return Keys(names, codes)
