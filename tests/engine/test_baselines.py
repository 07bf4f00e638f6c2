"""Frozen baselines: their statistics against numpy and statsmodels, and their events."""

import math
import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter

from streamlr import Regression, Settings
from streamlr.core.records.conversion import to_batch
from streamlr.engine.group import RegressionGroup
from streamlr.errors import InputError, NoFitError
from tests.engine.helpers import learn_model


def generate_line(n, seed=0, p=1):
    rng = np.random.default_rng(seed)
    x = rng.normal(100, 10, (n, p))
    return x.squeeze(), x.mean(axis=1) + rng.normal(size=n)


def assert_statistics(baseline, y, expected, w=None):
    w = np.ones(len(y)) if w is None else w
    difference, mse = y - expected, np.average((y - expected) ** 2, weights=w)
    variance = np.average((y - np.average(y, weights=w)) ** 2, weights=w)
    assert baseline.n == len(y)
    assert baseline.bias == pytest.approx(np.average(difference, weights=w), rel=1e-8)
    assert baseline.rmse == pytest.approx(math.sqrt(mse), rel=1e-8)
    assert baseline.r2 == pytest.approx(1 - mse / variance, rel=1e-8)
    assert baseline.total_difference == pytest.approx(w @ difference, rel=1e-8)
    assert baseline.relative_difference == pytest.approx(w @ difference / (w @ expected), rel=1e-8)


def get_baseline_events(events):
    return [event for event in events if "baseline" in event.message]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n", [2, 50, 20_000])
def test_given_line_has_exact_statistics_through_steps_and_outliers(n, intercept):
    x, y = generate_line(n)
    y[n // 2 :] *= 0.8
    y[30::1000] += 1000
    w = np.random.default_rng(1).uniform(0.5, 2, n)
    model = Regression(intercept=intercept)
    assert model.set_baseline(slope=1, intercept=3).n == 0
    model.learn(x, y, w)
    assert_statistics(model.state.baseline, y, x + 3, w)


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_fitted_line_stays_frozen_and_exact_as_the_range_ages(p, intercept):
    x, y = generate_line(50_000, p=p)
    y[300:] -= 10
    model = learn_model(x[:500], y[:500], intercept=intercept)
    model.set_baseline(until=300)
    model.learn(x[500:], y[500:])
    design = sm.add_constant(x) if intercept else x
    expected = sm.OLS(y[:300], design[:300]).fit().predict(design)
    assert_statistics(model.state.baseline, y[300:], expected[300:])
    assert (model.state.baseline.first, model.state.baseline.last) == (301, 50_000)
    assert_statistics(model.compare_baseline(49_501, 49_900), y[-500:-100], expected[-500:-100])


def test_constant_x_and_a_single_observation_are_compared():
    model = Regression()
    model.set_baseline(slope=2, intercept=1)
    model.learn(5, 14)
    assert (model.state.baseline.bias, model.state.baseline.rmse) == (3, 3)
    model.learn([5, 5, 5], [10, 13, 12])
    assert_statistics(model.state.baseline, np.array([14, 10, 13, 12]), np.full(4, 11))
    assert model.state.baseline.total_difference_ci is not None


def test_given_slopes_are_matched_by_name_even_before_any_data():
    x, y = generate_line(100, p=2)
    for model in Regression(), Regression(features=["a", "b"]):
        model.set_baseline(slopes={"b": 0.4, "a": 0.6})
        model.learn({"a": x[:, 0], "b": x[:, 1]}, y)
        assert model.state.baseline.slopes == {"a": 0.6, "b": 0.4}
        assert_statistics(model.state.baseline, y, x @ [0.6, 0.4])


def test_baseline_that_does_not_fit_the_first_features_is_not_dropped_silently():
    model = Regression()
    model.set_baseline(slope=1)
    with pytest.raises(InputError, match="one x"):
        model.learn({"a": [1, 2], "b": [3, 4]}, [5, 6])


def test_bounds_may_be_times_and_late_observations_are_compared():
    x, y = generate_line(400)
    t, late = 1.8e9 + 60.0 * np.arange(400), np.arange(400) % 50 == 25
    model = learn_model(x[~late], y[~late], t=t[~late])
    model.set_baseline(slope=1, since=t[200])
    model.learn(x[late], y[late], t=t[late])
    assert_statistics(model.state.baseline, y[200:], x[200:])


def test_forgotten_observations_leave_the_comparison_but_not_the_line():
    x, y = generate_line(400)
    model = learn_model(x, y)
    frozen = model.set_baseline(until=200)
    model.forget(until=250)
    assert_statistics(model.state.baseline, y[250:], frozen.intercept + frozen.slope * x[250:])


def test_baseline_of_a_polynomial_is_exact():
    x, y = generate_line(400)
    y = y + (x - 90) ** 2
    model = learn_model(x, y, curve="quadratic")
    expected = np.polyval(np.polyfit(x[:200], y[:200], 2), x[200:])
    assert_statistics(model.set_baseline(until=200), y[200:], expected)


def test_interval_of_the_total_equals_the_textbook_one():
    x, y = generate_line(600, seed=3)
    x[300:], y[300:] = x[300:] + 20, y[300:] + 15
    oracle = sm.OLS(y[:300], sm.add_constant(x[:300])).fit()
    line_se = oracle.get_prediction([1, x[300:].mean()]).se_mean[0]
    lower, upper = learn_model(x, y).set_baseline(until=300).total_difference_ci
    expected = 1.968 * 300 * math.sqrt(line_se**2 + oracle.scale / 300)
    assert (upper - lower) / 2 == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("is_fitted", [True, False])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_interval_of_the_total_covers_the_true_saving(correlation, is_fitted):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(300):
        x = rng.normal(size=700) + (np.arange(700) >= 365)
        y = 50 + 3 * x + lfilter([1], [1, -correlation], rng.normal(size=700))
        y[365:] -= 5
        line = {"until": 365} if is_fitted else {"since": 366, "slope": 3, "intercept": 50}
        lower, upper = learn_model(x, y).set_baseline(**line).total_difference_ci
        covered_count += lower < -5 * 335 < upper
    assert 0.91 < covered_count / 300 < 0.99


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("is_fitted", [True, False])
def test_departure_has_one_event_at_its_start_and_one_at_recovery(is_fitted, p):
    x, y = generate_line(9000, p=p)
    y[1000:6000] *= 0.8
    model = learn_model(x[:500], y[:500])
    names = model.settings.features
    given = {"slopes": dict.fromkeys(names, 1 / p)} if names else {"slope": 1}
    model.set_baseline(**{} if is_fitted else given)
    events, statuses = [], {}
    for start in range(500, 9000, 100):
        events += model.learn(x[start : start + 100], y[start : start + 100])
        statuses[start] = model.state.drift.status
    departure, recovery = get_baseline_events(events)
    assert (departure.kind, departure.major, recovery.kind) == ("drift", True, "r2_recovered")
    assert 1000 < departure.at <= 1040
    assert 6000 < recovery.at <= 6060
    assert {statuses[start] for start in range(1000, 6000, 100)} == {"drifted"}
    assert statuses[900] == statuses[8900] == "stable"


@pytest.mark.parametrize("noise", ["normal", "heavy", "exact"])
@pytest.mark.parametrize("is_fitted", [True, False])
def test_stream_that_follows_its_baseline_never_departs(is_fitted, noise):
    x, y = generate_line(50_000)
    heavy = x + np.random.default_rng(1).standard_t(4, len(x))
    y = {"normal": y, "heavy": heavy, "exact": x}[noise]
    model = learn_model(x[:500], y[:500])
    model.set_baseline(**{} if is_fitted else {"slope": 1})
    assert get_baseline_events(model.learn(x[500:], y[500:])) == []


@pytest.mark.parametrize("kind", ["correlated", "cycle", "skewed", "below limit", "above limit"])
@pytest.mark.parametrize("is_fitted", [True, False])
def test_status_does_not_flap(is_fitted, kind):
    x, y = generate_line(30_000)
    noise, index = y - x, np.arange(len(x))
    y = (
        x
        + {
            "correlated": lfilter([1], [1, -0.9], noise),
            "cycle": noise + 3 * np.sin(index / 288 * math.tau),
            "skewed": np.exp(noise) - math.exp(0.5),
            "below limit": noise + 1.4 * (index > 2000),
            "above limit": noise + 2.2 * (index > 2000),
        }[kind]
    )
    model = learn_model(x[:1000], y[:1000])
    model.set_baseline(**{} if is_fitted else {"slope": 1})
    assert len(get_baseline_events(model.learn(x[1000:], y[1000:]))) <= 2


def test_more_noise_is_a_departure_from_a_fitted_line():
    x, y = generate_line(4000)
    y[2000:3000] += 5 * (y - x)[2000:3000]
    model = learn_model(x[:1000], y[:1000])
    model.set_baseline()
    departure, recovery = get_baseline_events(model.learn(x[1000:], y[1000:]))
    assert (departure.cause, recovery.kind) == ("noise", "r2_recovered")
    assert 2000 < departure.at < 2150 < 3000 < recovery.at < 3150


def test_baseline_that_is_set_during_a_departure_is_drifted():
    x, y = generate_line(600)
    model = learn_model(x, y - 20)
    model.set_baseline(slope=1)
    assert model.state.drift.status == "drifted"
    events = model.learn(x, y - 20)
    assert [event.kind for event in get_baseline_events(events)] == ["drift"]
    model.clear_baseline()
    assert (model.state.baseline, model.state.drift.status) == (None, "stable")


@pytest.mark.parametrize(("min_r2", "expected"), [(0.9, ["r2_low", "r2_recovered"]), (0.5, [])])
def test_min_r2_applies_to_the_frozen_line(min_r2, expected):
    x, y = generate_line(3000)
    y[1000:2000] += 5
    model = Regression(min_r2=min_r2, tolerance=50)
    model.set_baseline(slope=1)
    assert [event.kind for event in get_baseline_events(model.learn(x, y))] == expected


def test_baseline_survives_export_settings_and_batching():
    x, y = generate_line(3000)
    y[1000:] *= 0.8
    whole, model = learn_model(x[:500], y[:500]), learn_model(x[:500], y[:500])
    whole.set_baseline(), model.set_baseline()
    expected, events = whole.learn(x[500:], y[500:]), []
    for rows in np.split(np.arange(500, 3000), [3, 510, 1500]):
        events += model.learn(x[rows], y[rows])
        model = pickle.loads(pickle.dumps(model))
    assert [event.message for event in events] == [event.message for event in expected]
    assert model.state == whole.state
    model.settings = model.settings.changed(window=5000)
    assert model.state.baseline.bias == pytest.approx(whole.state.baseline.bias)


def test_each_key_has_its_own_baseline():
    x, y = generate_line(600)
    group, keys = RegressionGroup(Settings(key_field="host")), ["a", "b", "c"] * 200
    group.set_baseline("a", slopes=1)
    group.set_baseline("b", slopes=2)
    events = group.learn(to_batch(x, y, key=keys))
    assert [event.key for event in get_baseline_events(events)] == ["b"]
    assert_statistics(group.get_state("a").baseline, y[::3], x[::3])
    assert_statistics(group.get_state("b").baseline, y[1::3], 2 * x[1::3])
    assert group.get_state("c").baseline is group.get_state("unknown").baseline is None


@pytest.mark.parametrize(
    "arguments",
    [
        {"slope": math.nan},
        {"slope": "steep"},
        {"slope": 1e300},
        {"intercept": 3},
        {"slopes": {"z": 1}},
        {"slopes": {}},
        {"slope": 1, "slopes": {"x": 2}},
        {"slope": 1, "until": 5},
        {"slope": 1, "since": 22},
        {"since": 9, "until": 3},
    ],
)
def test_invalid_arguments_raise_and_keep_the_old_baseline(arguments):
    model = learn_model(*generate_line(20))
    expected = model.set_baseline(slope=0, intercept=100)
    with pytest.raises(InputError):
        model.set_baseline(**arguments)
    assert model.state.baseline == expected


@pytest.mark.parametrize(("curve", "line"), [("power", {}), ("quadratic", {"slope": 1})])
def test_baseline_that_would_be_in_other_units_raises(curve, line):
    with pytest.raises(InputError, match=curve):
        learn_model(*generate_line(20), curve=curve).set_baseline(**line)


def test_statistics_that_overflow_are_none():
    baseline = learn_model([1e100, 2e100, 4e100], [1, 2, 3]).set_baseline(slope=1e100)
    assert (baseline.n, baseline.rmse, baseline.r2) == (3, None, None)


def test_missing_baseline_or_line_raises():
    with pytest.raises(NoFitError, match="no baseline"):
        learn_model(*generate_line(20)).compare_baseline()
    with pytest.raises(NoFitError, match="no line"):
        learn_model([1, 2], [3, 4]).set_baseline()


def test_the_return_to_the_baseline_is_no_anomaly():
    x, noise = np.random.default_rng(0).normal(size=(2, 1400))
    actual, model = 50 + 10 * x, Regression()
    model.set_baseline(slope=1, intercept=0)
    events = model.learn((actual + noise) * np.repeat([1, 1.3, 1], [500, 400, 500]), actual)
    assert [event.kind for event in events if event.at > 900] == ["r2_recovered"]


def test_total_difference_has_an_interval_where_x_is_constant():
    model, y = Regression(), np.random.default_rng(0).normal(10, 1, 4321)
    model.set_baseline(slope=2)
    model.learn(np.full(len(y), 5.0), y)
    expected = len(y) * sm.stats.DescrStatsW(y - 10).tconfint_mean()[0]
    assert model.state.baseline.total_difference_ci[0] == pytest.approx(expected)
