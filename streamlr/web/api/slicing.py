"""Split a JSON object of long arrays into objects of short ones, without decoding any value.

Decoded whole, 16 MiB of short numbers or strings would take a quarter of a gigabyte.

>>> list(iter_slices(b'{"x": {"a": [1,2,3]}, "key": ["a,b","c","d"], "w": 2}', row_count=2))
[b'{"x":{"a":[1,2]},"key":["a,b","c"],"w":2}', b'{"x":{"a":[3]},"key":["d"],"w":2}']
"""

import re
from collections.abc import Iterator
from itertools import count

import msgspec
from msgspec import Raw

from streamlr.core.records.settings import MAX_FEATURES

TOO_MANY_FIELDS = f"an object has over {MAX_FEATURES} fields; give a column as an array"

_ITEM_PATTERN = rb'(?:[^",]++|"(?:[^"\\]++|\\.)*+")++'  # up to a comma that is not within a string


class _FieldName(str):
    """A name in an object. msgspec calls a hook to create each, which can limit their number."""


def iter_slices(body: bytes, row_count: int) -> Iterator[bytes]:
    """Yield objects with the next `row_count` items of each array in `body`, and every scalar."""
    pattern = re.compile(rb"%s(?:,%s){0,%d}+" % (_ITEM_PATTERN, _ITEM_PATTERN, row_count - 1))
    arrays: list[list[memoryview]] = []
    template = {name: _split_value(value, pattern, arrays) for name, value in _decode_fields(body)}
    for _ in range(max([1, *map(len, arrays)])):
        yield msgspec.json.encode(template, enc_hook=lambda rest: Raw(b"[%s]" % next(rest, b"")))


def _split_value(
    value: Raw, pattern: re.Pattern[bytes], arrays: list[list[memoryview]], is_nested: bool = False
) -> object:
    """Replace each array in `value` by an iterator over its chunks, and add those to `arrays`."""
    text = memoryview(value)
    if text[0] == ord("{") and not is_nested:
        fields = _decode_fields(value)
        return {name: _split_value(item, pattern, arrays, is_nested=True) for name, item in fields}
    if text[0] != ord("["):
        return value
    matches = pattern.finditer(text, 1, len(text) - 1)
    arrays.append([text[match.start() : match.end()] for match in matches])
    return iter(arrays[-1])


def _decode_fields(text: bytes | Raw) -> list[tuple[str, Raw]]:
    field_numbers = count(1)

    def create_name(_: type, name: str) -> _FieldName:
        if next(field_numbers) > MAX_FEATURES:
            raise ValueError(TOO_MANY_FIELDS)
        return _FieldName(name)

    fields = msgspec.json.decode(text, type=dict[_FieldName, Raw], dec_hook=create_name)
    return [(str(name), value) for name, value in fields.items()]
