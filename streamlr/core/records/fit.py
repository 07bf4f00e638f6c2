"""A fitted line. Times are Unix seconds, and an undefined statistic is None."""

from streamlr.core.records.base import Record, TableRow, optional_field
lazy from streamlr.core.formatting.tables import render_fit_html


class Term(TableRow):
    """The statistics of one feature in a Fit. `undefined` says why it has no slope."""

    slope: float | None = None
    """With `slope_se`, `slope_ci` and `p_value`, as in a Fit."""
    slope_se: float | None = None
    slope_ci: tuple[float, float] | None = None
    p_value: float | None = None
    mean: float | None = None
    """With `sd`, `min` and `max`, the distribution of the feature."""
    sd: float | None = None
    min: float | None = None
    max: float | None = None
    correlations: list[float] | None = None
    """With each feature, in order."""
    undefined: str | None = None


class NoiseScale(Record):
    """Noise that varies with one x: `noise_sd` times base + slope·d + abs_slope·|d|.

    d is that x less `center`.
    """

    column: int
    center: float
    base: float
    slope: float
    abs_slope: float


class Margins(Record):
    """The components of a prediction's intervals, which `core/stats/line.py` combines."""

    dof: float
    """The degrees of freedom of the line's variance. The noise has `Fit.dof`."""
    level_se: float
    """The standard error of `center_y`."""
    slope_factor: list[list[float]]
    """Lower triangular rows F: the slopes add |F·(x − mean)|² to the line's variance."""
    noise_scale: NoiseScale | None = optional_field()
    random_walk: tuple[float, float] | None = optional_field()
    """At a distance d beyond `max_x`, a·d + b·d² is added to the line's variance."""


class Fit(Record):
    """The least-squares fit of a set of observations. `undefined` says why a statistic is None.

    With several features, `slopes` and `terms` replace the fields about x and its slope.

    Examples:
        >>> from streamlr import Regression
        >>> model = Regression()
        >>> _ = model.learn([1, 2, 3], [5, 7, 9])
        >>> fit = model.state.current
        >>> fit.slope, fit.intercept, fit.r2
        (2.0, 3.0, 1.0)
    """

    n: int
    """The number of observations. Under a half-life, it is the effective number."""
    slope: float | None = None
    """With `intercept`, the line. A slope against time is per second."""
    intercept: float | None = None
    r2: float | None = None
    """The fraction of y's variance that the line explains, or `adjusted_r2` for its `dof`."""
    adjusted_r2: float | None = None
    sse: float | None = None
    """With `sst`, the residual and the total sum of squares. `mse` is SSE/n."""
    sst: float | None = None
    mse: float | None = None
    residual_sd: float | None = None
    """√(SSE/dof): the noise of an observation of weight 1."""
    noise_sd: float | None = None
    """The residual sd for an observation of the mean weight, since the noise last changed."""
    slope_se: float | None = None
    """With `intercept_se`, the textbook standard error, even if the intervals are widened."""
    intercept_se: float | None = None
    slope_ci: tuple[float, float] | None = None
    """With `intercept_ci`, the 95% confidence interval."""
    intercept_ci: tuple[float, float] | None = None
    p_value: float | None = None
    """Two-sided, for a slope of 0."""
    widened: str | None = None
    """Why the intervals are wider than the textbook ones, if they are."""
    undefined: str | None = None

    slopes: dict[str, float | None] | None = optional_field()
    terms: dict[str, Term] | None = optional_field()
    remark: str | None = optional_field("names features that are nearly collinear")

    first: int | None = None
    """With `last`, the numbers of the first and last observation covered, counted from 1."""
    last: int | None = None
    since: float | None = None
    """With `until`, the earliest and latest time covered."""
    until: float | None = None
    steps: int = 0
    """The number of level shifts that the slope spans. The line is at the last level."""
    level_first: int | None = None
    """The number of the first observation at that level."""

    through_origin: bool = False
    """Whether the intercept is fixed at 0."""
    dof: float = 0.0
    """The residual degrees of freedom."""
    weight: float = 0.0
    """The sum of the weights: n, if there are none."""
    mean_x: float | None = None
    """With `mean_y`, the weighted means."""
    mean_y: float | None = None
    center_y: float | None = None
    """The line is center_y + slope·(x − mean_x), which loses fewer digits than the intercept."""
    sd_x: float | None = None
    """The root mean square of x − mean_x, or of x itself through the origin.

    The line's textbook standard error at x is residual_sd·√((1 + ((x − mean_x)/sd_x)²)/weight).
    Through the origin, omit the 1 and mean_x.
    """
    min_x: float | None = None
    """With `max_x`, the range of x."""
    max_x: float | None = None
    margins: Margins | None = None
    """What `predict` computes its intervals from."""

    def _repr_html_(self) -> str:
        return render_fit_html(self)
