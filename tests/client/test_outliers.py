"""The false alarm rate of the test for outlying slopes."""

import numpy as np
import pytest

from streamlr.core.stats.slope_outliers import score_slope_outliers


@pytest.mark.parametrize("keys", [5, 30, 2000])
@pytest.mark.parametrize("true_spread", [0, 0.1, 1])
def test_false_alarm_rate_is_low_for_homogeneous_keys(keys, true_spread):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        dof = rng.choice([1, 3, 20, 1000], keys).astype(float)
        true_errors = 1 / np.sqrt(dof + 2)
        slopes = rng.normal(0, np.hypot(true_spread, true_errors))
        errors = true_errors * np.sqrt(rng.chisquare(dof) / dof)
        alarms += np.isfinite(score_slope_outliers(slopes, errors, dof)).any()
    assert alarms <= 20


def test_exact_slopes_are_outliers_only_beyond_rounding_error():
    slopes = np.array([0.3, 0.1 + 0.2, 0.3, 0.3, 0.4, np.nan])
    scores = score_slope_outliers(slopes, np.zeros(6), np.full(6, 10.0))
    assert np.flatnonzero(np.isfinite(scores)).tolist() == [4]
