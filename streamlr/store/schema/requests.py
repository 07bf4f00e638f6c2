"""The two kinds of request that a client makes of a worker: commands and views.

A command changes a model at a definite position among its observations. The input stream holds only
its id and a hash holds its body, so a producer that may only XADD cannot send one. A view is a
result that a commit does not publish. The field names, actions and kinds here are stored names.
"""

import secrets
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import Field
from pydantic_core import to_json

from streamlr.core.records.base import Record
from streamlr.core.records.fit import Fit
from streamlr.core.records.scores import Baseline
from streamlr.errors import ConflictError, DamagedError, InputError, NoFitError, UnknownModelError
lazy from streamlr.engine.group import RegressionGroup
lazy from streamlr.store.schema.pooling import dump_pooled_statistics

COMMAND_FIELD = b"streamlr-command"  # the only field of a command's stream entry
RESULT_PREFIX = b"answer:"  # with a command's id, the field of its result in the hash of views
KEYED_MODEL_REASON = "the model has a line for each key"  # why its own fit is undefined

COMMAND_ERRORS = (ConflictError, DamagedError, InputError, NoFitError, UnknownModelError)
"""The errors that a command can fail with. A result stores the name of the class."""

ViewKind = Literal["state", "history", "points", "pooled", "pooled_statistics"]


class Command(Record):
    """A change to a model that a worker applies in stream order."""

    action: Literal["change", "forget", "remove", "restore", "set_baseline", "clear_baseline"]
    key: str = ""
    """For the actions on one regression."""
    since: int | float | None = None
    """With `until`, the range of `forget` or `set_baseline`: observation numbers or Unix times."""
    until: int | float | None = None
    changes: dict[str, Any] = Field(default_factory=dict)
    """The settings to `change`."""
    keys: list[str] | None = None
    """The keys to `remove`, where None means all, or to `forget` a range of."""
    slopes: float | dict[str, float] | None = None
    """With `intercept`, the line for `set_baseline`."""
    intercept: float | None = None
    data: bytes = Field(b"", exclude=True)
    """The regression to `restore`, from `RegressionGroup.dump`."""
    id: str = Field(default_factory=lambda: secrets.token_hex(8))

    def dump(self) -> bytes:
        return b"%b\n%b" % (self.model_dump_json().encode(), self.data)

    @classmethod
    def load(cls, stored: bytes) -> Self:
        text, _, data = stored.partition(b"\n")
        try:
            return cls.model_validate_json(text).model_copy(update={"data": data})
        except ValueError:
            raise InputError("the worker does not know this command: upgrade it") from None


class CommandResult(Record):
    """A worker's reply to a command."""

    fit: Fit | None = None
    """The fit of the observations that `forget` removed."""
    baseline: Baseline | None = None
    """The result of `set_baseline`."""
    error: tuple[str, str] | None = None
    """The name of one of COMMAND_ERRORS, and its message."""

    @classmethod
    def from_error(cls, error: Exception) -> Self:
        error_class = next(each for each in COMMAND_ERRORS if isinstance(error, each))
        return cls(error=(error_class.__name__, str(error)))

    def raise_error(self) -> None:
        """Raise the error with which the command failed, if any."""
        if self.error:
            name, message = self.error
            raise next(each for each in COMMAND_ERRORS if each.__name__ == name)(message)


def sum_key_fits(fits: Iterable[Fit]) -> Fit:
    """Return the total count and time range of `fits`, which are of different keys."""
    fits = [fit for fit in fits if fit.n]
    return Fit(
        n=sum(fit.n for fit in fits),
        since=min((fit.since for fit in fits if fit.since is not None), default=None),
        until=max((fit.until for fit in fits if fit.until is not None), default=None),
        undefined=KEYED_MODEL_REASON,
    )


class View(NamedTuple):
    """Identifies the State, history or points of one key, the pooled fit, or its statistics."""

    kind: ViewKind
    key: str = ""

    @property
    def field(self) -> bytes:
        """Its field in the hash of views."""
        return f"{self.kind}:{self.key}".encode()

    @classmethod
    def from_field(cls, field: bytes) -> View | None:
        name, _, key = field.decode(errors="replace").partition(":")
        return next((cls(kind, key) for kind in get_args(ViewKind) if kind == name), None)

    def render_json(self, group: RegressionGroup) -> bytes:
        if self.kind == "history":
            return to_json(group.get_history(self.key), inf_nan_mode="null")
        if self.kind == "points":
            return group.get_points(self.key).model_dump_json().encode()
        if self.kind == "pooled":
            return group.fit_pooled().model_dump_json().encode()
        if self.kind == "pooled_statistics":
            return dump_pooled_statistics(group)
        return group.render_state_json(self.key)


def encode_view(text: bytes, version: int) -> bytes:
    """Return the stored form of a view whose JSON is `text` as of the model's `version`."""
    return b"%d %b" % (version, zlib.compress(text, 1))


def decode_view(stored: object, min_version: int) -> bytes | None:
    """Return the JSON in `stored`, or None if it is absent, corrupt or older than `min_version`."""
    if isinstance(stored, bytes):
        version, _, compressed = stored.partition(b" ")
        with suppress(ValueError, zlib.error):
            if int(version) >= min_version:
                return zlib.decompress(compressed)
    return None
