"""The test for noise that varies with x, and the p-values that follow, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm

from tests.engine.helpers import learn_model

SCALES = {
    "one feature": lambda x: abs(x[:, 0]),
    "the fitted y": lambda x: np.exp(x.sum(axis=1) / 8),
    "a difference of collinear features": lambda x: abs(x[:, 0] - x[:, 1]),
}


@pytest.mark.parametrize("p", [1, 3])
def test_skewed_noise_rarely_counts_as_varying_with_x(p):
    rng, count = np.random.default_rng(0), 0
    for _ in range(1500):
        x = rng.normal(size=(200, p))
        widened = learn_model(x, x.sum(axis=1) + rng.exponential(size=200)).state.widened
        count += "varies with x" in (widened or "")
    assert count <= 10  # 4.5 are expected


@pytest.mark.parametrize("scale", SCALES)
def test_interval_of_a_slope_is_as_wide_as_with_hc3(scale):
    rng, ratios = np.random.default_rng(0), []
    for _ in range(100):
        x = rng.normal(size=(300, 3)) + 2 * rng.normal(size=(300, 1))
        y = x.sum(axis=1) + SCALES[scale](x) * rng.normal(size=300)
        oracle = sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC3", use_t=True)
        actual = learn_model(x, y).state.terms["x1"].slope_ci
        ratios.append(np.ptp(actual) / np.ptp(oracle.conf_int()[1]))
    assert 0.95 < np.median(ratios) < 1.25
    assert np.quantile(ratios, 0.1) > 0.8
