"""The records that a model publishes. Times are Unix seconds, and an undefined value is None."""

import json
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field

from streamlr.core.records.base import Record, TableRow, optional_field
from streamlr.core.records.events import Drift
from streamlr.core.records.fit import Fit
from streamlr.core.records.forecast import Forecast, Season
from streamlr.core.records.scores import Baseline, Errors
from streamlr.core.records.settings import FitName, Settings, upgrade_settings
from streamlr.errors import InputError
lazy from streamlr.core.formatting.tables import render_state_html
lazy from streamlr.core.records import format1

_NO_FIT = Fit.model_construct(n=0, undefined="too few points")


class GradientLine(Record):
    """The line of stochastic gradient descent, one step per observation, in the user's units."""

    slope: float | None = None
    """With `intercept`, the line. Several features have `slopes` instead."""
    intercept: float | None = None
    diverged: bool = False
    """Whether a fixed learning rate is too large for the data."""
    slopes: dict[str, float | None] | None = optional_field()


class Outlier(Record):
    """An observation that is excluded from `current` and from the gradient line."""

    number: int
    """With `time`, `x` and `y`, the observation. Numbers start at 1."""
    time: float | None
    x: float | dict[str, float]
    y: float


class State(Fit):
    """A snapshot of a model: the Fit of all its observations, its other fits and its counters.

    Examples:
        >>> from streamlr import Regression
        >>> model = Regression(window=2)
        >>> _ = model.learn([1, 2, 3, 4], [0, 1, 4, None])
        >>> model.state.n, model.state.recent.n, model.state.rejected
        (3, 2, 1)
    """

    model: str | None = None
    """The model's name. A Regression has none."""
    version: int = 0
    """The number of commits."""
    updated_at: float | None = None
    """The time of the last commit."""
    newest_at: float | None = None
    """The time of the newest observation."""
    x_is_time: bool = False
    """Whether x holds dates, as Unix seconds."""
    settings: Settings
    """The settings in force."""
    current: Fit = _NO_FIT
    """The fit since the last change, without outliers."""
    recent: Fit = _NO_FIT
    """The fit of the window."""
    sgd: GradientLine = GradientLine.model_construct()
    """The gradient line."""
    drift: Drift = Drift.model_construct()
    """The status of the drift monitor."""
    forecast: Forecast | None = optional_field("the corrections to `current`, while they beat it")
    seasonality: tuple[Season, ...] = ()
    """The cycles that the forecast uses."""
    errors: Errors = Errors.model_construct()
    """Of the recent predictions, each made before its observation was learned."""
    baseline: Baseline | None = None
    """The frozen line, and the observations after it against that line."""
    x_origin: float | None = optional_field("with a polynomial, from which its powers are taken")
    set_aside: int = 0
    """The number of outliers, which are in `n` but not in `current`."""
    wild: tuple[Outlier, ...] = ()
    """The latest few outliers."""
    rejected: int = 0
    """Observations that were invalid."""
    lost: int = 0
    """Observations that were removed from the stream before they were read."""
    weightless: int = 0
    """Observations of weight 0, which take no part and are not in `n`."""
    forgotten: int = 0
    """Observations that `forget` has taken out of `n`."""
    late: int = 0
    """Observations that arrived after newer ones. They are in `n`."""
    key_count: int | None = optional_field(
        "of a model with keys, whose counts are totals over them"
    )
    notice: str | None = None
    """The last problem that the model recovered from, such as a deleted stream."""

    @classmethod
    def load(cls, stored: bytes) -> Self:
        """Parse the JSON `stored`, of any release. Unknown fields are ignored."""
        if b'"current":' not in stored:
            return format1.load_state(cls, stored)
        if b'"curve":' in stored:
            return cls.model_validate_json(stored, extra="ignore")
        fields = json.loads(stored)
        settings = upgrade_settings(fields.get("settings"))
        return cls.model_validate(fields | {"settings": settings}, extra="ignore")

    def fit(self, name: FitName | None = None) -> Fit:
        """Return one of the model's fits.

        Args:
            name: A `FitName`. Default: the setting `default_fit`.

        Returns:
            The Fit. For "forecast" it is `current`, which the forecast corrects. For "sgd" it is
            the overall fit, whose range the gradient line shares.

        Raises:
            InputError: `name` is not the name of a fit.

        Examples:
            >>> from streamlr import Regression
            >>> model = Regression(window=2)
            >>> _ = model.learn([1, 2, 3], [0, 1, 4])
            >>> model.state.fit("all").slope, model.state.fit("recent").slope
            (2.0, 3.0)
        """
        name = name or self.settings.default_fit
        match name:
            case "forecast" | "current":
                return self.current
            case "recent":
                return self.recent
            case "all" | "sgd":
                return self
        raise InputError(f"name must be forecast, current, all, recent or sgd, not {name!r}")

    def _repr_html_(self) -> str:
        return render_state_html(self)


class Sample(TableRow):
    """One entry of a model's history: the recent fit after `n` observations."""

    n: int
    time: float | None
    """The time of observation `n`."""
    slope: float | None
    """With `slopes`, `intercept` and `r2`, as in a Fit."""
    intercept: float | None
    r2: float | None
    live_r2: float | None
    """The window's R², with each observation predicted before it was learned."""
    slopes: dict[str, float | None] | None = optional_field()


class Points(Record):
    """The newest observations, oldest first, column by column."""

    x: list[float] | dict[str, list[float]]
    """With `y`, `number`, `weight` and `time`, one item for each observation."""
    y: list[float]
    number: list[int] = Field(default_factory=list)
    weight: list[float] = Field(default_factory=list)
    time: list[float | None] = Field(default_factory=list)
    error: list[float] = Field(default_factory=list)
    """Each observation's error from the default prediction, made before it was learned."""
    wild: list[bool] = Field(default_factory=list)
    """Whether it is an outlier, which `current` excludes."""

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        """Yield a dict for each observation, so that a DataFrame can be built from it."""
        columns = {name: column for name, column in self.__dict__.items() if column}
        if isinstance(self.x, dict):
            del columns["x"]
            # A feature may be called "time" or "weight" too.
            columns = {f"x_{x}" if x in columns else x: self.x[x] for x in self.x} | columns
        for row in zip(*columns.values(), strict=True):
            yield dict(zip(columns, row, strict=True))
