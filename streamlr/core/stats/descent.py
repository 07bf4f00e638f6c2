"""Batch gradient descent, computed from a Fit without the data.

With coefficient error d, the MSE is its minimum plus dᵀHd, where H is the mean outer product of
(x…, 1). An epoch multiplies d by 1 − 2·L·λ along each eigenvector of H.

>>> from streamlr import Regression
>>> model = Regression()
>>> _ = model.learn([1, 2, 3], [5, 7, 9])
>>> round(descend(model.state, epochs=2000).slope, 6)
2.0
"""

import math
from numbers import Integral, Real
from typing import Any

lazy import numpy as np

from streamlr.core.records.base import Record
from streamlr.core.records.fit import Fit
from streamlr.core.stats.moments import get_x_moments
from streamlr.errors import InputError, NoFitError

MAX_EPOCHS = 1_000_000  # for one x; divided by the feature count for several


class Descent(Record):
    """The result of gradient descent from slope = intercept = 0.

    Item i of each list is the value after i epochs. With several features, each slope is a dict by
    name.
    """

    learning_rate: float
    """With `epochs`, the size and the number of the steps."""
    epochs: int
    slope: float | dict[str, float] | None
    """With `intercept`, the final value. None if the descent diverged."""
    intercept: float | None
    diverged: bool
    """Whether the learning rate was too large."""
    max_learning_rate: float
    """Every rate below this one converges."""
    best_slope: float | dict[str, float]
    """With `best_intercept` and `best_mse`, the least-squares solution."""
    best_intercept: float
    best_mse: float
    slopes: list[float] | dict[str, list[float]]
    """With `intercepts`, the line after each epoch."""
    intercepts: list[float]
    mse: list[float]
    """Per unit of weight. The lists end early if a diverging descent overflows."""


def descend(fit: Fit, learning_rate: float | None = None, epochs: int = 1000) -> Descent:
    """Run `epochs` steps of m −= L·Dm, c −= L·Dc on the data of `fit`.

    The default `learning_rate` L is half the largest that converges.
    """
    names = list(fit.terms or ())
    max_epochs = MAX_EPOCHS // max(len(names), 1)
    if not (isinstance(epochs, Integral) and 1 <= epochs <= max_epochs):
        raise InputError(f"epochs must be a whole number from 1 to {max_epochs:,}, not {epochs!r}")
    is_rate = isinstance(learning_rate, Real) and 0 < learning_rate < math.inf
    if learning_rate is not None and not is_rate:
        raise InputError(f"learning_rate must be a number above 0, not {learning_rate!r}")
    if fit.intercept is None or fit.sse is None or (fit.slope is None and not names):
        raise NoFitError(f"there is no line to descend to: {fit.undefined}")
    best, means, covariance = _get_moments(fit)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance + np.outer(means, means))
    max_rate = float(1 / eigenvalues[-1])
    rate = learning_rate or max_rate / 2
    with np.errstate(all="ignore"):
        remaining = (1 - 2 * rate * np.maximum(eigenvalues, 0)) ** np.arange(epochs + 1)[:, None]
        path = ((1 - remaining) * (best @ eigenvectors)) @ eigenvectors.T
        errors = best - path
        losses = (
            fit.sse / fit.weight + ((errors @ covariance) * errors).sum(1) + (errors @ means) ** 2
        )
    finite = np.logical_and.accumulate(np.isfinite(losses))
    path, diverged = path[finite], rate >= max_rate

    def label_slopes(coefficients: Any) -> Any:
        values = coefficients[:-1].tolist()
        return dict(zip(names, values, strict=True)) if names else values[0]

    return Descent(
        learning_rate=rate, epochs=epochs, diverged=diverged, max_learning_rate=max_rate,
        slope=None if diverged else label_slopes(path[-1]),
        intercept=None if diverged else path[-1, -1],
        best_slope=label_slopes(best), best_intercept=fit.intercept, best_mse=fit.sse / fit.weight,
        slopes=label_slopes(path.T), intercepts=path[:, -1].tolist(), mse=losses[finite].tolist(),
    )  # fmt: skip


def _get_moments(fit: Fit) -> tuple[Any, Any, Any]:
    """Return the best coefficients of (x…, 1), and the means and covariance of those columns."""
    slopes, means, covariance = get_x_moments(fit)
    means = np.append(means, 1) * (not fit.through_origin)
    return np.array([*slopes, fit.intercept]), means, np.pad(covariance, (0, 1))
