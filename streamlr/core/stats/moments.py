"""Reads the moments of x back from a published Fit."""

from typing import Any

lazy import numpy as np

from streamlr.core.records.fit import Fit, Term


def get_x_moments(fit: Fit) -> tuple[Any, Any, Any]:
    """Return the slopes of `fit` (0 for none), and the means and covariance of its x, as arrays."""
    only = Term(slope=fit.slope, mean=fit.mean_x, sd=fit.sd_x, correlations=[1.0])
    terms = list(fit.terms.values()) if fit.terms else [only]
    slopes, means, sds = np.array([(t.slope or 0.0, t.mean, t.sd) for t in terms], float).T
    return slopes, means, np.array([term.correlations for term in terms]) * np.outer(sds, sds)
