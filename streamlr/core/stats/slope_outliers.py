"""Finds outliers among the slopes of many regressions.

A slope is scored by its distance from the median, in units of the median absolute deviation
(Iglewicz and Hoaglin, How to Detect and Handle Outliers, 1993) and of its own standard error.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

type Floats = NDArray[np.float64]

FALSE_ALARM_RATE = 0.05  # family-wise: the probability of any outlier among equal slopes
MAD_TO_SD = 1.4826  # for normal data
MAD_EFFICIENCY = 0.37  # the MAD of k values is as precise as the sd of this fraction of them
RELATIVE_TOLERANCE = 1e-9  # slopes with a smaller relative difference count as equal


def score_slope_outliers(slopes: Floats, errors: Floats, dof: Floats) -> Floats:
    """Return the z-score of each outlier among `slopes`, and NaN for the others.

    An outlier must be far from the median relative to both the others' spread and its own standard
    error in `errors`, so an imprecise slope is never one.

    >>> slopes = np.array([0.30, 0.31, 0.29, 0.30, 0.32, 0.9, 0.9])
    >>> errors = np.array([0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.5])
    >>> score_slope_outliers(slopes, errors, np.full(7, 50)).round()
    array([nan, nan, nan, nan, nan, 40., nan])
    """
    finite_slopes = slopes[np.isfinite(slopes)]
    if len(finite_slopes) < 3:
        return np.full(len(slopes), np.nan)
    median = np.median(finite_slopes)
    deviations = slopes - median
    spread = MAD_TO_SD * np.median(np.abs(finite_slopes - median))
    spreads = np.maximum(spread, RELATIVE_TOLERANCE * np.maximum(abs(median), np.abs(slopes)))

    tail = FALSE_ALARM_RATE / 2 / len(finite_slopes)
    critical_value = -stdtrit(MAD_EFFICIENCY * len(finite_slopes), tail)
    candidates = np.flatnonzero(np.abs(deviations) > critical_value * spreads)
    margins = -stdtrit(dof[candidates], tail) * errors[candidates]
    outliers = candidates[np.abs(deviations[candidates]) > margins]
    scores = np.full(len(slopes), np.nan)
    scores[outliers] = deviations[outliers] / np.maximum(spreads[outliers], errors[outliers])
    return scores
