"""What a user has configured for a model: its settings and its source stream."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from streamlr.core.records.base import Options
from streamlr.core.records.settings import Settings
from streamlr.errors import ConflictError, DamagedError


class Source(Options):
    """An existing stream that a model learns from. streamlr only reads it."""

    key: str = Field(min_length=1, max_length=1024)
    """The stream's Redis key."""
    x_field: str = Field("x", description="`@time` stands for the entry's time")
    y_field: str = "y"
    """With `weight_field` and `time_field`, a field of each entry, or a dotted path in its JSON."""
    weight_field: str | None = None
    time_field: str | None = None
    start: Literal["beginning", "now"] = "beginning"
    """Whether to read the entries that the stream already has."""


class Definition(NamedTuple):
    """A model's settings and source."""

    settings: Settings
    source: Source | None = None

    @classmethod
    def load(cls, settings: bytes | None, source: bytes | None) -> Self:
        try:
            return cls(
                Settings.load(settings or b"{}"),
                Source.model_validate_json(source) if source else None,
            )
        except ValueError:
            raise DamagedError("the settings are damaged, or from a newer streamlr") from None

    def apply_changes(self, changes: dict[str, Any], source: Source | None) -> Self:
        """Return a copy with `changes` and `source`, whose fields give x and y default names."""
        source = source or self.source
        old, new = _get_default_names(self.source), _get_default_names(source)
        names = {key: name for key, name in new.items() if getattr(self.settings, key) == old[key]}
        return type(self)(self.settings.changed(**names | changes), source)

    def check_change(self, new: Definition, model: str) -> None:
        """Raise ConflictError if the data that `model` holds would not be valid under `new`."""
        if self.source and new.source != self.source:
            reason = "its source is fixed"
        elif not new.settings.learns_like(self.settings):
            reason = "its intercept, features and curve are fixed"
        elif bool(new.settings.key_field) != bool(self.settings.key_field):
            reason = f"it cannot {'gain' if new.settings.key_field else 'give up'} keys"
        elif new.settings.partitions != self.settings.partitions:
            raise ConflictError(
                f"{model!r} holds data, so its partitions are fixed: export it, and import it with "
                "the new number"
            )
        else:
            return
        raise ConflictError(f"{model!r} holds data, so {reason}: reset it with the new settings")


def _get_default_names(source: Source | None) -> dict[str, str | None]:
    x, y = (source.x_field, source.y_field) if source else ("x", "y")
    fields = {"x_name": x, "y_name": y}
    return {key: None if name in ("x", "y", "@time") else name for key, name in fields.items()}
