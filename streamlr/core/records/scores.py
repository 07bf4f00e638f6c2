"""How well a model's predictions and its frozen baseline match the observations."""

from streamlr.core.records.base import Record, optional_field
from streamlr.core.records.fit import Fit


class Errors(Record):
    """Errors are y minus the prediction, which was made before y was learned."""

    n: int = 0
    """The number of errors: those in the window, up to 1,000."""
    mae: float | None = None
    """With `rmse` and `bias`: the mean absolute, root mean square and mean error."""
    rmse: float | None = None
    bias: float | None = None
    r2: float | None = None
    """1 − their mean square over the variance of y. It can be negative."""
    coverage: float | None = None
    """The fraction that lay within their 95% prediction intervals."""


class Baseline(Record):
    """A frozen line, and some observations against it. Differences are y minus the line."""

    slope: float | None = None
    """With `intercept`, the frozen line. Several features have `slopes` instead."""
    slopes: dict[str, float] | None = optional_field()
    intercept: float
    fit: Fit | None = None
    """The fit that was frozen, unless the line was given."""
    n: int = 0
    """The number of observations compared."""
    first: int | None = None
    """With `last`, the numbers of the first and last observation compared."""
    last: int | None = None
    bias: float | None = None
    """With `rmse` and `total_difference`: the mean, root mean square and sum of the differences."""
    rmse: float | None = None
    r2: float | None = None
    """It is negative if the line predicts worse than the observations' own mean."""
    total_difference: float | None = None
    total_difference_ci: tuple[float, float] | None = None
    """The 95% interval, which allows for correlation and for the uncertainty of `fit`."""
    relative_difference: float | None = None
    """The total difference over the line's own total."""
