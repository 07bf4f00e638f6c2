"""The description of a rejected observation, in terms of the entry that held it."""

from typing import NamedTuple

from streamlr.core.records.columns import Indexes
from streamlr.core.records.observations import Batch
from streamlr.core.records.validity import describe_invalid, get_invalid_value
from streamlr.store.streams.entries import Entry
from streamlr.store.streams.plain import FieldNames, get_field_values

MAX_VALUE_BYTES = 64  # that the log keeps of each value


class Origin(NamedTuple):
    """The source of a batch: plain entries with these `fields`, or else one packed entry."""

    entries: list[Entry]
    fields: FieldNames | None = None
    order: Indexes | None = None
    """Each row's index in the packed entry, if the batch has been sorted by time."""


class Rejection(NamedTuple):
    """A rejected row. It is formatted only if it is among those that the log keeps."""

    origin: Origin
    batch: Batch | None
    """None if the entry could not be decoded."""
    row: int
    field: str = ""
    """The field with an invalid value: x, y, w, t or a feature."""
    message: str = ""
    """The reason, if that is not an invalid value."""
    curve: str = "linear"
    """The model's setting, which limits the valid values."""

    @property
    def reason(self) -> str:
        (entries, fields, _), batch, row, field, message, curve = self
        if message or not batch:
            return message
        name = field
        if fields:
            names = {"y": fields.y, "w": fields.w, "t": fields.t}
            if field not in (fields.features or ()):
                name = (names.get(field) or fields.x[0]).decode()
            if (count := len(get_field_values(entries[row], name.encode()))) != 1:
                return f"{name} is {'given twice' if count else 'missing'}"
        value = get_invalid_value(batch, row, field)
        return f"{name} {describe_invalid(field, value, batch.x_is_time, curve)}"

    def to_log_fields(self) -> list[bytes | str | int]:
        """Return the fields of its entry in the stream `:rejected`."""
        (entries, fields, order), batch, row = self.origin, self.batch, self.row
        entry, index = (entries[row], 0) if fields else (entries[0], row)
        index = index if order is None else int(order[row])
        values = [b"", b""]  # each x and then y, as received
        if fields:
            found = (get_field_values(entry, name) or [b""] for name in (*fields.x, fields.y))
            values = [first[:MAX_VALUE_BYTES] for first, *_ in found]
        elif batch:
            numbers = [*batch.x[row].reshape(-1).tolist(), float(batch.y[row])]
            values = [repr(number).encode() for number in numbers]
        x, y = b", ".join(values[:-1]), values[-1]
        logged = ["entry", entry[0], "index", index, "x", x, "y", y, "reason", self.reason]
        if keys := batch and batch.keys:
            logged += "key", keys.names[keys.codes[row % len(keys.codes)]][: 4 * MAX_VALUE_BYTES]
        return logged
