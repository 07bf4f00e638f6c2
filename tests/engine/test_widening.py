"""`Regression.add_feature`, against a model that has had the feature from the start."""

import numpy as np
import pytest

from streamlr import Regression
from streamlr.errors import InputError
from tests.engine.helpers import learn_model


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("count", [0, 5, 4000])
@pytest.mark.parametrize("settings", [{}, {"half_life": 300}, {"window": "40m"}])
def test_fits_equal_those_of_a_feature_that_was_zero(settings, count, p):
    rng, names = np.random.default_rng(0), "abc"[: p + 1]
    x, t = rng.integers(-50, 50, (count + 200, p + 1)), 1.8e9 + np.arange(count + 200)
    x[:count, p] = 0
    y = x.sum(axis=1) + rng.integers(-9, 9, len(x)) + 2**60  # which has rounding errors
    y[100:count:1000] += 10_000
    rows, late_rows = np.delete(np.arange(count), np.s_[3::500]), np.arange(3, count, 500)
    narrow, wide = (Regression(features=list(some), **settings) for some in (names[:p], names))
    for part in rows, late_rows:
        narrow.learn(x[part, :p], y[part], t=t[part])
        wide.learn(x[part], y[part], t=t[part])
    narrow.add_feature(names[p])
    narrow = Regression.from_bytes(narrow.to_bytes())
    for model in narrow, wide:
        model.learn(x[count:], y[count:], t=t[count:])
    for name in "all", "recent":
        actual, expected = narrow.state.fit(name), wide.state.fit(name)
        assert (actual.n, actual.sse) == pytest.approx((expected.n, expected.sse))
        assert actual.slopes == pytest.approx(expected.slopes)
    assert (narrow.points().x, narrow.state.wild) == (wide.points().x, wide.state.wild)
    assert narrow.state.sgd.slopes[names[p]] is not None


@pytest.mark.parametrize(("settings", "name"), [({}, "x"), ({"curve": "log"}, "z")])
def test_duplicate_name_or_curve_raises_and_changes_nothing(settings, name):
    model = learn_model([1, 2, 3], [5, 7, 9], **settings)
    expected = model.to_bytes()
    with pytest.raises(InputError):
        model.add_feature(name)
    assert model.to_bytes() == expected
