"""The `current` fit after changes, outliers and wrong times."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from streamlr import Fit, Regression
from tests.engine.helpers import learn_model

HOUR = np.timedelta64(1, "h")
START = np.datetime64("2027-01-01T00")
WINDOWS = [{}, {"window": 300}, {"window": "9d"}, {"half_life": 100}, {"half_life": "3d"}]


def generate_line(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, n)
    return x, 2 * x + rng.normal(size=n)


@pytest.mark.parametrize("n", [5, 900, 20_000])
@pytest.mark.parametrize("settings", WINDOWS)
def test_current_equals_the_overall_or_window_fit_without_changes(n, settings):
    state = learn_model(*generate_line(n), None, 3600.0 * np.arange(n), **settings).state
    overall = Fit(**{name: getattr(state, name) for name in Fit.model_fields})
    assert state.current == (state.recent if settings else overall)


@pytest.mark.parametrize("later", [100, 5000, 100_000])
def test_current_starts_where_the_slope_changed(later):
    x, y = generate_line(3000 + later)
    y[3000:] += x[3000:]
    model = learn_model(x, y)
    current = model.state.current
    assert abs(current.first - 3001) < 10
    assert current.slope == approx(np.polyfit(x[current.first - 1 :], y[current.first - 1 :], 1)[0])
    assert model.predict(9).lower < 27 < model.predict(9).upper < 30
    assert model.state.slope == approx(np.polyfit(x, y, 1)[0], 1e-12)


@pytest.mark.parametrize("later", [5, 24, 3000])
@pytest.mark.parametrize("settings", WINDOWS)
def test_level_shift_moves_the_line_and_keeps_the_slope(later, settings):
    hours = np.arange(400 + later)
    used = (
        50 + hours / 8 - 40 * (hours >= 400) + np.random.default_rng(0).normal(0, 0.2, len(hours))
    )
    model = learn_model(START + hours * HOUR, used, **settings)
    assert model.state.current.slope * 3600 == approx(1 / 8, 0.02)
    full = model.invert(10 + (400 + later + 100) / 8)
    assert (full.x - model.state.newest_at) / 3600 == approx(101, abs=4)
    assert (full.upper - full.lower) / 3600 < 20


@pytest.mark.parametrize("at", [0, 1, 3, 6, 50, 3000, 19_999])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("value", [1e30, -999])
def test_isolated_outlier_is_excluded_and_reported(at, column, value):
    data = np.array(generate_line(20_000))
    data[column, at] = value
    state = learn_model(*data, None, np.arange(20_000.0)).state
    (outlier,) = state.wild
    assert (outlier.number, outlier.time, (outlier.x, outlier.y)[column]) == (at + 1, at, value)
    assert (state.set_aside, state.n, state.current.n) == (1, 20_000, 19_999)
    assert state.current.slope == approx(np.polyfit(*np.delete(data, at, axis=1), 1)[0], 1e-12)
    assert (state.sgd.slope, state.sgd.intercept) == approx((2, 0), abs=0.1)
    assert state.slope == approx(np.polyfit(*data, 1)[0], 1e-6)


@pytest.mark.parametrize("settings", WINDOWS)
@pytest.mark.parametrize("length", [1, 2, 3, 7, 12, 40])
def test_burst_of_outliers_does_not_affect_predictions(length, settings):
    x, y = generate_line(3200)
    y[3000 : 3000 + length] = 1e30
    model = learn_model(x, y, None, 3600.0 * np.arange(3200), **settings)
    assert model.predict(5).y == approx(10, abs=0.4)
    assert model.predict(5).upper < 13.5
    assert model.predict(5, fit="sgd").y == approx(10, abs=0.4)


def test_frequent_outliers_are_each_excluded():
    x, y = generate_line(30_000)
    is_outlier = np.random.default_rng(1).random(len(x)) < 0.02
    state = learn_model(x, np.where(is_outlier, -9999, y)).state
    assert state.set_aside == is_outlier.sum()
    assert state.current.slope == approx(np.polyfit(x[~is_outlier], y[~is_outlier], 1)[0], 1e-3)


def test_first_points_of_a_large_change_are_not_outliers():
    x, y = generate_line(2050)
    y[2000:] += 1e6
    state = learn_model(x, y).state
    assert (state.set_aside, state.current.n, state.current.level_first) == (0, 2050, 2001)


def test_high_leverage_point_on_the_line_is_not_an_outlier():
    x, y = generate_line(2000)
    x[1500], y[1500] = 1e6, 2e6
    assert learn_model(x, y).state.set_aside == 0


@pytest.mark.parametrize("n", [30, 300, 30_000])
@pytest.mark.parametrize("kind", ["exponential", "lognormal", "rare counts", "t3"])
def test_heavy_tail_is_not_excluded(kind, n):
    count = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, n)
        y = {
            "exponential": x + rng.exponential(size=n),
            "lognormal": x + rng.lognormal(size=n),
            "rare counts": rng.poisson(0.003, n),
            "t3": x + rng.standard_t(3, n),
        }[kind]
        count += learn_model(x, y).state.set_aside
    assert count <= 1 + n // 5000


@pytest.mark.parametrize("y", [[2, 4, 6, 8, 11], [2, 4, 6, 8, 10, 12, 14, 17], [1, 1, 1, 1, 1, 0]])
def test_short_series_of_round_numbers_has_no_outliers(y):
    assert learn_model(np.arange(len(y)), y).state.set_aside == 0


@pytest.mark.parametrize("at", [0, 1, 100, 1999])
@pytest.mark.parametrize("settings", [{"window": "1d"}, {"half_life": "6h"}, {}])
def test_isolated_future_time_does_not_advance_the_window(at, settings):
    x, y = generate_line(2000)
    t = 1.8e9 + 600.0 * np.arange(2000)
    expected = learn_model(
        *(np.delete(column, at) for column in (x, y, np.ones(2000), t)), **settings
    ).state
    t[at] += 3e8
    state = learn_model(x, y, None, t, **settings).state
    assert (state.newest_at, state.current.until) == (expected.newest_at, expected.newest_at)
    if settings:
        assert (state.current.n, state.current.slope) == (
            expected.current.n,
            approx(expected.current.slope),
        )


def test_mistyped_year_in_x_is_left_out_of_current():
    hours = np.arange(200)
    used = hours / 8 + np.random.default_rng(0).normal(0, 0.2, 200)
    state = learn_model(START + (hours + 8760 * (hours == 150)) * HOUR, used, window="3d").state
    assert (state.n, state.current.slope * 3600) == (200, approx(1 / 8, 0.03))


def test_confirmed_clock_jump_is_followed_forward_and_back():
    model, t = Regression(window="1h"), 1.8e9 + 60.0 * np.arange(300)
    model.learn(*generate_line(100), t=t[:100])
    model.learn(*generate_line(5), t=t[100:105] + 1e8)
    assert (model.state.newest_at, model.state.recent.n) == (t[104] + 1e8, 5)
    model.learn(*generate_line(195), t=t[105:])
    assert (model.state.newest_at, model.state.recent.n) == (t[-1], approx(60, abs=1))


def test_single_or_rejected_date_does_not_make_x_a_time():
    model = learn_model(*generate_line(50))
    model.learn("2027-01-01", 3)
    model.learn(["2027-01-01", "2027-01-02"], [None, None])
    assert not model.state.x_is_time


def test_dates_may_follow_unix_times_but_not_other_numbers():
    numbers, times = learn_model([1, 2, 3], [5, 7, 9]), learn_model([1.8e9, 1.81e9], [1, 2])
    dates = ["2028-01-01", "2028-01-02"]
    assert np.isnan(numbers.rolling(dates, [3, 4]).slope).all()
    assert (numbers.state.rejected, numbers.state.slope) == (2, approx(2))
    times.learn(dates, [3, 4])
    assert (times.state.n, times.state.x_is_time) == (4, True)


def test_large_integers_keep_their_digits():
    ticks = 1_800_000_000_000_000_001 + 37 * np.arange(3000)
    noise = np.random.default_rng(0).integers(-9, 10, 3000)
    model = learn_model(ticks[:100], 2 * ticks[:100] + noise[:100])
    model = Regression.from_bytes(model.to_bytes())
    model.learn(ticks[100:], 2 * ticks[100:] + noise[100:])
    slope, _ = np.polyfit(ticks - ticks[0], 2 * (ticks - ticks[0]) + noise, 1)
    assert (model.state.slope, model.state.current.slope) == approx((slope, slope), 1e-13)
    assert model.state.residual_sd == approx(noise.std(), 1e-2)


def test_unix_time_among_three_numbers_is_an_outlier():
    model = learn_model([1, 2, 3], [5, 7, 9.1])
    model.learn(1.8e9, 1)
    assert (model.state.set_aside, model.predict(4).y) == (1, approx(11.1, abs=0.1))


def test_fits_are_exact_after_hundreds_of_changes():
    x, noise = np.random.default_rng(0).normal(size=(2, 800_000))
    y = (1 + 9 * np.random.default_rng(1).permutation(400)).repeat(2000) * x + noise
    state = learn_model(x, y).state
    assert state.slope == approx(np.polyfit(x, y, 1)[0], 1e-12)
    assert state.current.slope == approx(np.polyfit(x[-2000:], y[-2000:], 1)[0], 1e-3)


def test_large_slope_change_is_accepted_despite_points_near_the_intersection():
    x, y = generate_line(2012)
    x[2000:] = 9.8, 0.6, 9.2, 2.8, 0.8, 6.3, 9.0, 3.7, 0.5, 2.6, 7, 5
    y[2000:] = 12 * x[2000:] + np.random.default_rng(1).normal(size=12)
    state = learn_model(x, y).state
    assert (state.set_aside, state.current.slope) == (0, approx(12, abs=0.5))


@pytest.mark.parametrize(("readings_per_unit", "noise"), [(300, 0), (1000, 0), (1500, 0.03)])
def test_quantized_trend_keeps_its_slope(readings_per_unit, noise):
    x = np.arange(32 * readings_per_unit) / readings_per_unit
    y = np.floor(40.3 + x + np.random.default_rng(1).normal(0, noise, len(x)))
    model, slopes = Regression(), []
    for part in np.split(np.arange(len(x)), 32):
        model.learn(x[part], y[part])
        slopes.append(model.state.current.slope)
    assert slopes[9:] == pytest.approx([1] * 23, abs=0.1)
