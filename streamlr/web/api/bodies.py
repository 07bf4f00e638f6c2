"""Decode request bodies with msgspec, which stops at the first value of a wrong type."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streamlr.core.records import observations
from streamlr.core.records.conversion import to_batch
from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import DEFAULT_MAX_KEYS, MAX_FEATURES, MAX_KEY_LENGTH, Settings
from streamlr.core.records.validity import describe_invalid, find_invalid, get_invalid_value
from streamlr.errors import InputError
from streamlr.web.api.slicing import TOO_MANY_FIELDS, iter_slices

MIN_SLICED_BODY_SIZE = 1 << 20  # bytes: above this, saving memory is worth the time that it takes
ROWS_PER_SLICE = 50_000

Number = int | float  # as an int, one beyond 2⁵³ keeps its digits
# A number in quotes is rejected, since "20270131" may be a date or a number.
Cell = Number | Annotated[str, Meta(pattern=r"^(?![-+]?[\d.]+([eE][-+]?\d+)?$)")]
Key = int | Annotated[str, Meta(min_length=1, max_length=MAX_KEY_LENGTH)]


class Observations(msgspec.Struct, forbid_unknown_fields=True):
    """One observation, or arrays of one length. A single `w`, `t` or `key` stands for all."""

    x: Annotated[
        Cell | list[Cell] | dict[str, Cell | list[Cell]],
        Meta(description="numbers or dates; for several features, an object of them by name"),
    ]
    y: Number | list[Number]
    w: Annotated[Number | list[Number] | None, Meta(description="weights")] = None
    t: Annotated[Cell | list[Cell] | None, Meta(description="Unix times, or dates")] = None
    key: Annotated[Key | list[Key] | None, Meta(description="the key of each")] = None


def decode_observations(body: bytes) -> Batch:
    """Decode the `body` of a push. It is rejected whole if any observation is invalid."""
    body = body.removeprefix(BOM_UTF8)
    if body.startswith(b"["):
        raise InputError('body: Expected object; give columns, as {"x": [1, 2], "y": [5, 7]}')
    with _translate_decode_errors(body):
        slices = iter_slices(body, ROWS_PER_SLICE) if len(body) > MIN_SLICED_BODY_SIZE else [body]
        batches = list(
            _intern_keys(map(_decode_slice, slices, count(0, ROWS_PER_SLICE), strict=False))
        )
    if len({batch.x_is_time for batch in batches}) > 1:
        raise InputError("x: it holds both numbers and dates")
    return observations.concatenate_batches(batches)


def decode_settings(body: bytes) -> dict[str, Any]:
    """Decode the settings in `body`. A `source` would let a caller read any stream."""
    with _translate_decode_errors(body):
        changes = msgspec.json.decode(body or b"{}", type=dict[str, Any])
    if unknown := [name for name in changes if name not in Settings.model_fields]:
        names = ", ".join(Settings.model_fields)
        raise InputError(f"{unknown[0]}: no such setting; there are {names}")
    return changes


def _decode_slice(body_slice: bytes, first_index: int) -> Batch:
    """Decode `body_slice`, whose first observation has `first_index` in the whole body."""
    with _translate_decode_errors(body_slice, first_index):
        columns = msgspec.json.decode(body_slice, type=Observations)
    features = (
        {f"x.{name}": x for name, x in columns.x.items()} if isinstance(columns.x, dict) else {}
    )
    if len(features) > MAX_FEATURES:
        raise InputError(f"x: {TOO_MANY_FIELDS}")
    fields = msgspec.structs.asdict(columns) | features
    lengths = {name: len(values) for name, values in fields.items() if isinstance(values, list)}
    _check_lengths(lengths, first_index)

    batch = to_batch(columns.x, columns.y, columns.w, columns.t, columns.key)
    labeled_batch = batch._replace(features=tuple(features))
    for index, field in find_invalid(labeled_batch, limit=1):
        field_path = f"{field}[{first_index + index}]" if field in lengths else field
        reason = describe_invalid(field, get_invalid_value(labeled_batch, index, field))
        raise InputError(f"{field_path}: it {reason}")
    return batch


def _check_lengths(lengths: dict[str, int], first_index: int) -> None:
    def format_length(length: int) -> str:
        return f"{'at least ' * (length == ROWS_PER_SLICE)}{first_index + length:,}"

    y_length = lengths.get("y", 1)
    for name, length in lengths.items():
        if length != y_length:
            raise InputError(
                f"{name} has {format_length(length)} values but y has {format_length(y_length)}"
            )


def _intern_keys(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield `batches` with one shared object for each key, which is far larger than its text."""
    interned: dict[str, str] = {}
    for batch in batches:
        if batch.keys:
            names = [interned.setdefault(name, name) for name in batch.keys.names]
            batch = batch._replace(keys=batch.keys._replace(names=names))
        if len(interned) > DEFAULT_MAX_KEYS:
            raise InputError(f"key: one push may have {DEFAULT_MAX_KEYS:,} different keys at most")
        yield batch


@contextmanager
def _translate_decode_errors(body: bytes, first_index: int = 0) -> Iterator[None]:
    """Convert msgspec's errors about `body` to an InputError such as `y[3]: reason`."""
    try:
        yield
    except msgspec.ValidationError as error:
        cause, _, field_path = str(error).replace("`", "").partition(" - at $")
        if "matching regex" in cause:
            cause = "Expected a number without quotes, or a date such as 2027-01-31T18:00"
        if "got array" in cause and re.match(r"\.x\[\d", field_path):
            cause += '; give several features by name, as {"x": {"a": [...], "b": [...]}}'
        field_path = re.sub(
            r"\[(\d+)\]", lambda index: f"[{first_index + int(index[1])}]", field_path
        )
        raise InputError(
            f"{field_path[1:] if field_path.startswith('.') else 'body'}: {cause}"
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        offset = re.search(r"\(byte (\d+)\)", str(error))
        excerpt = f", at {body[int(offset[1]) :][:12].decode(errors='replace')!r}" if offset else ""
        raise InputError(f"body: {error}{excerpt}") from None


def _describe_request_body(schema: dict[str, Any], required: bool) -> dict[str, Any]:
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


OBSERVATIONS_SCHEMA = _describe_request_body(
    msgspec.json.schema(Observations)["$defs"]["Observations"]
    | {"examples": [{"x": [1, 2, 3], "y": [5, 7, 9]}]},
    required=True,
)
SETTINGS_SCHEMA = _describe_request_body(Settings.model_json_schema(), required=False)
