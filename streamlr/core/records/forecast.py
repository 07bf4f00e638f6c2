"""The forecaster's corrections to `current`, as published. `core.stats.forecast` evaluates them."""

from streamlr.core.records.base import Record, TableRow


class Season(TableRow):
    """A cycle that the forecast uses."""

    period: float
    """In seconds."""
    amplitude: float
    """Half the distance from its trough to its peak, in y's units."""


class Profile(Record):
    """A piecewise linear function through evenly spaced `values`."""

    period: float | None
    """The values divide this many seconds, from Unix time 0. If None, they span `x_range`."""
    values: list[float]
    is_variance: bool
    """Whether 1 plus its value multiplies the variance of the error. If not, it adds to y."""


class Horizon(Record):
    """The line for one lead time, which the profiles are added to."""

    height: float
    """At the forecast's `anchor`."""
    slopes: list[float]
    sd: float
    """Of the forecast's past errors at this lead."""


class Forecast(Record):
    """What a forecast is computed from."""

    anchor: list[float]
    horizons: list[Horizon]
    """Item j is for a lead of (4**j + 1)/2 observations, and the last for any longer one too."""
    profiles: list[Profile]
    x_range: tuple[float, float]
    is_time_series: bool
    """Whether leads are measured in x. If not, they are measured in `t`."""
    newest: float | None
    """That x or time of the newest observation."""
    gap: float
    """Its typical rise from one observation to the next."""
    next_time: float | None
    """The default of `t`, where cycles do not follow x."""
    slope_sd: float | None = None
    """The uncertainty of the trend under the cycles of a time series."""
