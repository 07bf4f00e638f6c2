"""A model's settings."""

import json
import math
import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from streamlr.core.durations import parse_duration
from streamlr.core.records.base import Options, optional_field
lazy from streamlr.core.records import format1

DEFAULT_WINDOW = 1000
MAX_WINDOW = 100_000
MAX_FEATURES = 32
MAX_PERIODS = 3
DEFAULT_PERIODS = "1d", "1w"
MAX_KEY_LENGTH = 256  # characters
FIXED_SETTINGS = "intercept", "features", "curve"  # once a model holds data
DEFAULT_KEY_FIELD = "key"  # for a model that gets keys without naming their field
DEFAULT_MAX_KEYS = 200_000
MAX_PARTITIONS = 256


def _parse_span(value: Any) -> int | str | None:
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    if value is None:
        return None
    text = str(value).strip()
    if re.fullmatch(r"-?\d+(\.0)?", text):
        count = int(text.removesuffix(".0"))
        if not 1 <= count <= 10**12:
            raise ValueError(f"a count must be between 1 and 10^12, not {count}")
        return count
    parse_duration(text)
    return text


def _parse_tolerance(value: Any) -> float | str | None:
    if value is None:
        return None
    text = str(value).strip()
    try:
        size = float(text.removesuffix("%"))
    except ValueError:
        size = math.nan
    if not 0 <= size < math.inf:
        raise ValueError(f"{text!r} is neither a size in y's units nor a percentage such as 5%")
    return f"{size:g}%" if text.endswith("%") else size


def _parse_seasonality(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, str) and value.lower() in ("auto", "none"):
        return value.lower()
    values = value.split(",") if isinstance(value, str) else value
    spans = [
        _parse_span(span) for span in (values if isinstance(values, list | tuple) else [value])
    ]
    periods = {parse_duration(span): span for span in spans if isinstance(span, str)}
    if not len(periods) == len(spans) <= MAX_PERIODS:
        raise ValueError(
            f"give auto, none, or up to {MAX_PERIODS} different durations such as 1d, not {value!r}"
        )
    return tuple(periods[seconds] for seconds in sorted(periods)) or "none"


Seasonality = Annotated[
    Literal["auto", "none"] | tuple[str, ...], BeforeValidator(_parse_seasonality)
]
Span = Annotated[int | str | None, BeforeValidator(_parse_span)]
Tolerance = Annotated[float | str | None, BeforeValidator(_parse_tolerance)]
Name = Annotated[str, Field(min_length=1, max_length=256)]
FitName = Literal["forecast", "current", "all", "recent", "sgd"]
Curve = Literal["linear", "quadratic", "cubic", "log", "exponential", "power"]
CURVES: tuple[Curve, ...] = get_args(Curve)
DEGREES = {"quadratic": 2, "cubic": 3}
LOG_X_CURVES, LOG_Y_CURVES = ("log", "power"), ("exponential", "power")


class Settings(Options):
    """How a model learns. All but `intercept`, `features` and `curve` can change on data.

    Raises:
        ValueError: A setting is unknown or invalid.

    Examples:
        >>> Settings(window="2h").windowed
        True
    """

    window: Span = Field(
        None,
        description="what `recent` covers: a duration such as 1h30m, or 2 to 100,000; none: 1,000",
    )
    half_life: Span = Field(None, description="`recent` decays by this count or duration instead")
    windowed: bool = Field(
        False, description="whether `current` keeps within the window too; true if one is given"
    )
    intercept: bool = Field(True, description="false forces the line through the origin")
    learning_rate: float | None = Field(
        None, gt=0, description="the size of a gradient step; none: scale-free steps"
    )
    min_r2: float | None = Field(
        None, ge=0, lt=1, description="an R² below this is a major event; none: a learned floor"
    )
    tolerance: Tolerance = Field(
        None, description="a change is major from this size in y's units, or as 5%; none: learned"
    )
    threshold: float | None = optional_field(
        "where x is time, the y whose time of arrival is a metric"
    )
    intervals: Literal["auto", "textbook"] = Field(
        "auto", description="`textbook` assumes independent errors of one variance"
    )
    default_fit: FitName = Field("forecast", description="the fit that queries use by default")
    seasonality: Seasonality = Field(
        "auto", description="the periods of cycles; `auto` is daily and weekly, if times are given"
    )
    curve: Curve = Field("linear", description="the shape of y against one x")
    x_name: Name | None = Field(None, description="what x is called")
    y_name: Name | None = Field(None, description="what y is called")
    percent: tuple[str, ...] | None = optional_field(
        "which of y, x and x.FEATURE are fractions that are typed and shown as percentages"
    )
    features: tuple[Name, ...] | None = optional_field("the names of several x, up to 32")
    key_field: Name | None = optional_field("the field of a plain entry that holds its key")
    key_expiry: Span = optional_field("a key that has been idle for this duration is deleted")
    max_keys: Annotated[int, Field(ge=1, le=1_000_000)] | None = optional_field(
        f"observations for further keys are rejected; none: {DEFAULT_MAX_KEYS:,}"
    )
    partitions: int = Field(
        1,
        ge=1,
        le=MAX_PARTITIONS,
        exclude_if=lambda count: count == 1,
        description="the keys are spread over this many Cluster slots and workers",
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if isinstance(features := values.get("features"), list | tuple) and len(features) == 1:
            values = {**values, "features": None, "x_name": features[0]}
        if str(values.get("partitions", 1)) != "1" and not values.get("key_field"):
            values = {**values, "key_field": DEFAULT_KEY_FIELD}
        if values.get("window") is None and values.get("half_life") is None:
            return {**values, "window": DEFAULT_WINDOW}
        return {"windowed": True, **values}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.window is not None and self.half_life is not None:
            raise ValueError("give window or half_life, not both")
        if isinstance(self.window, int) and not 2 <= self.window <= MAX_WINDOW:
            raise ValueError(f"window: must be 2 to {MAX_WINDOW:,}; for more, use half_life")
        if isinstance(self.key_expiry, int):
            raise ValueError("key_expiry: give a duration, such as 30d")
        if (features := self.features) is not None:
            if self.curve != "linear":
                raise ValueError(f"curve: {self.curve} needs one x, not {len(features)} features")
            if not 1 <= len(features) <= MAX_FEATURES:
                raise ValueError(f"features: give 1 to {MAX_FEATURES}, not {len(features):,}")
            if duplicates := [name for name in features if features.count(name) > 1]:
                raise ValueError(f"features: {duplicates[0]!r} is given twice")
        return self

    @classmethod
    def load(cls, stored: bytes | str) -> Self:
        """Parse the JSON `stored`, of any release."""
        return cls.model_validate(upgrade_settings(json.loads(stored)))

    @property
    def percent_columns(self) -> tuple[str, ...]:
        """The columns in `percent`, which may be none."""
        return self.percent or ()

    @property
    def width(self) -> int:
        """The number of x columns."""
        return len(self.features) if self.features else 1

    @property
    def term_names(self) -> tuple[str, ...] | None:
        """The names of a fit's terms, if it has several: the features, or the powers of x."""
        if self.curve not in DEGREES:
            return self.features
        name = self.x_name or "x"
        return name, *(f"{name}^{power}" for power in range(2, DEGREES[self.curve] + 1))

    @property
    def term_count(self) -> int:
        """The number of slopes in a fit."""
        return DEGREES.get(self.curve, self.width)

    @property
    def periods(self) -> list[float]:
        """The periods of `seasonality` in seconds, shortest first."""
        if isinstance(self.seasonality, tuple):
            return list(map(parse_duration, self.seasonality))
        return list(map(parse_duration, DEFAULT_PERIODS)) if self.seasonality == "auto" else []

    @property
    def timed(self) -> bool:
        """Whether `recent` is measured in seconds, not in observations."""
        return isinstance(self.window or self.half_life, str)

    @property
    def span(self) -> float:
        """The window or half-life, in seconds or observations."""
        span = self.window or self.half_life or DEFAULT_WINDOW
        return parse_duration(span) if isinstance(span, str) else span

    def changed(self, **changes: Any) -> Self:
        """Return a copy of these settings with some replaced.

        Args:
            **changes: New values. A `window` replaces a `half_life`, and the reverse. None resets
                only the setting that it is given for.

        Returns:
            The new Settings.

        Raises:
            InputError: A setting is unknown or invalid.

        Examples:
            >>> Settings(window=50).changed(half_life="1h").window is None
            True
        """
        spans = {"window", "half_life"}
        changes_span = any(changes[name] or getattr(self, name) for name in spans & changes.keys())
        replaced = spans | {"windowed"} if changes_span else set()
        if not changes.get("key_field", True):
            replaced.add("partitions")
        return self.of(**self.model_dump(exclude=replaced) | changes)

    def learns_like(self, other: Self) -> bool:
        """Return whether data that was learned under `other` is valid under these settings."""
        return all(getattr(self, name) == getattr(other, name) for name in FIXED_SETTINGS)


def upgrade_settings(fields: Any) -> Any:
    """Return the stored `fields` of any format's settings as those of the present one."""
    if not isinstance(fields, dict) or "curve" in fields:
        return fields
    fields = fields if "windowed" in fields else format1.upgrade_settings(fields)
    is_default = fields.get("default_fit") == "current"  # as it was until there was a forecast
    return fields | {"default_fit": "forecast"} if is_default else fields
