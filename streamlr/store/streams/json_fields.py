"""Dotted paths into stream fields that hold JSON, such as `message.cpu.load`."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from streamlr.store.streams.entries import Entry
from streamlr.transport.protocol import pairs_to_dict


def add_json_fields(entry: Entry, paths: list[bytes]) -> Entry:
    """Return `entry` with a field for each of `paths` that leads to a value other than null.

    A field whose own name is the whole path takes precedence.
    """
    fields, added = pairs_to_dict(entry[1]), []
    for name, text in fields.items():
        if inner := [p for p in paths if p.startswith(name + b".") and p not in fields]:
            with suppress(ValueError):  # it is not JSON, so the paths are missing
                document = from_json(text)
                for path in inner:
                    if (value := _find_value(document, path[len(name) + 1 :].decode())) is not None:
                        added += [path, value.encode() if type(value) is str else to_json(value)]
    return [entry[0], entry[1] + added]


def _find_value(document: Any, path: str) -> Any:
    """Return the value at `path` in `document`, or None. A member's name may contain dots too."""
    if isinstance(document, list):
        document = {str(index): item for index, item in enumerate(document)}
    if not isinstance(document, dict):
        return None
    name = path
    while name not in document and "." in name:
        name = name.rpartition(".")[0]
    value = document.get(name)
    return value if name == path else _find_value(value, path[len(name) + 1 :])
