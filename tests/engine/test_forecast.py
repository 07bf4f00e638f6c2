"""The default forecast, against the functions that generated the data."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy.signal import lfilter

from streamlr import Regression
from streamlr.errors import NoFitError

START, HOUR, DAY = np.datetime64("2030-01-07T00"), np.timedelta64(1, "h"), 86_400  # a Monday


def get_demand(hours):
    """Return a trend with a daily peak, which is lower at weekends."""
    peak = np.maximum(np.sin((hours % 24 - 7) * np.pi / 12), 0)
    return 25 + 0.3 * hours / 24 + peak * np.where(hours // 24 % 7 < 5, 30, 12)


def generate_noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def learn_hourly(y, **settings):
    model = Regression(**settings)
    return model, model.learn(START + np.arange(len(y)) * HOUR, y)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("is_time", [True, False])
def test_forecast_of_a_plain_line_equals_current(seed, is_time):
    values = np.arange(3000) if is_time else 100 * generate_noise(3000, seed + 100)
    x, model = START + values * HOUR if is_time else values, Regression()
    model.learn(x[:-1], 0.02 * values[:-1] + generate_noise(2999, seed))
    forecast, current = model.predict(x[-1]), model.predict(x[-1], fit="current")
    assert (forecast.y, forecast.lower, forecast.upper) == (current.y, current.lower, current.upper)
    assert model.state.seasonality == ()


def test_daily_and_weekly_cycles_are_forecast():
    model, _ = learn_hourly(get_demand(np.arange(1344)) + generate_noise(1344))
    hours = np.arange(1344, 1344 + 168)
    prediction = model.predict(START + hours * HOUR)
    assert np.abs(prediction.y - get_demand(hours)).mean() < 1.5
    assert [season.period for season in model.state.seasonality] == [DAY, 7 * DAY]
    y = get_demand(hours) + generate_noise(168, 1)
    assert np.mean((prediction.lower < y) & (y < prediction.upper)) >= 0.9


def test_invert_returns_the_first_peak_that_reaches_y():
    model, _ = learn_hourly(get_demand(np.arange(1344)) + generate_noise(1344))
    hour = (np.datetime64(model.invert(80).date.replace(tzinfo=None)) - START) / HOUR
    assert get_demand(hour) == approx(80, abs=3)
    assert get_demand(np.arange(1344, hour)).max() < 83


@pytest.mark.parametrize("seed", range(5))
def test_invert_follows_a_trend_that_is_small_beside_its_cycle(seed):
    days = np.arange(672) / 24
    y = 20 * np.sin(2 * np.pi * days) + 0.2 * days + generate_noise(672, seed)
    model, _ = learn_hourly(y)
    reached_on = (model.invert(35).x - START.astype("datetime64[s]").astype(float)) / DAY
    assert reached_on == approx(75, abs=15)


@pytest.mark.parametrize("seed", range(5))
def test_invert_finds_no_trend_in_a_level_cycle(seed):
    model, _ = learn_hourly(20 * np.sin(np.pi * np.arange(672) / 12) + generate_noise(672, seed))
    with pytest.raises(NoFitError):
        model.invert(35)


def test_observations_without_times_do_not_disturb_the_cycles():
    hours, x = np.arange(1000), generate_noise(1000, 1)
    model = Regression()
    model.learn(x, 2 * x + get_demand(hours), t=START + hours * HOUR)
    model.learn(x[:5], 2 * x[:5] + get_demand(hours[-1]))
    assert model.state.forecast
    assert 25 < model.predict(0.0).y < 70


def test_seasonality_none_ignores_cycles():
    model, _ = learn_hourly(get_demand(np.arange(700)) + generate_noise(700), seasonality="none")
    assert model.state.seasonality == ()


def test_a_given_period_is_forecast():
    hours = np.arange(750)
    y = 10 * np.sin(2 * np.pi * hours / 35)
    model, _ = learn_hourly(y[:700] + generate_noise(700), seasonality=["35h"])
    assert np.abs(model.predict(START + hours[700:] * HOUR).y - y[700:]).mean() < 1.2
    ((period, amplitude),) = [(s.period, s.amplitude) for s in model.state.seasonality]
    assert (period, amplitude) == (35 * 3600, approx(10, rel=0.2))


@pytest.mark.parametrize("feature_count", [1, 3])
def test_t_selects_the_phase_when_x_is_not_a_time(feature_count):
    hours, x = np.arange(1000), generate_noise((1000, feature_count), 1)
    y = 2 * x.sum(axis=1) + 10 * np.sin(2 * np.pi * hours / 24) + generate_noise(1000)
    model = Regression()
    model.learn(x, y, t=START + hours * HOUR)
    for hour, expected in (1014, 10), (1026, -10):
        prediction = model.predict(np.ones((1, feature_count)), t=START + hour * HOUR)
        assert prediction.y == approx(2 * feature_count + expected, abs=1.5)


def test_a_saturating_relation_is_followed():
    load = np.random.default_rng(0).uniform(5, 95, 3000)
    model = Regression()
    model.learn(load, 1000 / (101 - load) * (1 + 0.05 * generate_noise(3000, 1)))
    assert model.predict([15, 60, 90]).y == approx(1000 / np.array([86, 41, 11]), rel=0.15)
    assert model.invert(100).x == approx(91, abs=3)


def test_a_wandering_level_is_predicted_nearly_as_well_as_by_its_true_process():
    x, innovations = generate_noise((2, 5000))
    y = 3 * x + lfilter([1], [1, -0.97], innovations)
    rolling = Regression().rolling(x, y)
    assert np.std((y - rolling.expected)[1000:]) < 1.2
    assert np.mean(((rolling.lower < y) & (y < rolling.upper))[1000:]) == approx(0.95, abs=0.02)


@pytest.mark.parametrize("amplitude", [0, 10])
def test_forecast_takes_the_new_slope_after_a_kink(amplitude):
    hours = np.arange(1080)
    y = (hours + np.maximum(hours - 720, 0)) / 48 + amplitude * np.sin(2 * np.pi * hours / 24)
    slopes = []
    for seed in range(20):
        model, _ = learn_hourly(y + generate_noise(1080, seed) / 2)
        near, far = model.predict(START + np.array([1248, 1920]) * HOUR).y
        slopes.append((far - near) / 28)
    assert slopes == approx([1] * 20, abs=0.15)


@pytest.mark.parametrize("count", [720, 6020])
def test_refills_do_not_flatten_the_slope(count):
    model, events = learn_hourly(500 - np.arange(count) % 100 + generate_noise(count) / 2)
    assert model.state.current.slope * DAY == approx(-24, rel=0.02)
    assert model.predict(START + (count + 23) * HOUR).y == approx(457, abs=4)
    assert sum(event.major for event in events) <= 2


def test_whole_percents_raise_no_major_event():
    model, events = learn_hourly(np.floor(40.3 + np.arange(1000) / 24))
    assert model.state.current.slope * DAY == approx(1, abs=0.05)
    assert [event for event in events if event.major] == []


@pytest.mark.parametrize(("count", "step_index"), [(20, 12), (24, 15), (28, 8)])
def test_a_step_in_a_short_series_is_not_a_trend(count, step_index):
    correct_count = 0
    for seed in range(40):
        model, x = Regression(), np.arange(count)
        model.learn(x, np.where(x < step_index, 20, 10) + generate_noise(count, seed))
        correct_count += abs(model.predict(count + 4).y - 10) < 3
    assert correct_count >= 37


def test_a_drop_in_seasonal_demand_is_a_major_event():
    y = get_demand(np.arange(1400)) + generate_noise(1400)
    for start in range(1100, 1300, 23):
        _, events = learn_hourly(np.r_[y[:start], 0.75 * y[start : start + 48]])
        times = [event.at for event in events if event.major and event.at > 400]
        assert times
        assert min(times) > start


def test_a_slowly_moving_slope_is_answered_from_recent_observations():
    x, noise = generate_noise((2, 2500))
    model = Regression()
    model.learn(x, np.linspace(0.5, 1.5, 2500) * x + noise / 2)
    assert model.predict(1).y - model.predict(0).y == approx(1.45, abs=0.2)


def test_daily_observations_are_interpolated_between_their_times():
    days, model = np.arange(350), Regression()
    model.learn(START + days * 24 * HOUR, 100 - 30 * (days % 7 >= 5) + generate_noise(350))
    tuesday_noon, saturday_noon = model.predict(START + (np.array([351, 355]) * 24 + 12) * HOUR).y
    assert (tuesday_noon, saturday_noon) == approx((100, 70), abs=3)


@pytest.mark.parametrize("day_count", [18, 24, 30])
def test_a_clear_trend_under_a_cycle_is_not_damped(day_count):
    hours = np.arange(24 * day_count)
    y = hours / 48 + 15 * np.sin(2 * np.pi * hours / 24) + generate_noise(len(hours))
    near, far = learn_hourly(y)[0].predict(START + (len(y) + np.array([168, 840])) * HOUR).y
    assert (far - near) / 28 == approx(0.5, abs=0.1)


@pytest.mark.parametrize("minutes", [5, 15, 60])
@pytest.mark.parametrize("sd", [0, 1])
def test_office_hours_are_forecast(minutes, sd):
    times = np.arange(0, 15 * 1440, minutes)
    y = np.where((times % 1440 >= 540) & (times % 1440 < 1080), 80, 20)
    dates, is_past, model = START + times.astype("m8[m]"), times < 14 * 1440, Regression()
    model.learn(dates[is_past], (y + sd * generate_noise(len(y)))[is_past])
    assert np.abs(model.predict(dates[~is_past]).y - y[~is_past]).mean() < 3


@pytest.mark.parametrize("day_count", [28, 60])
def test_far_intervals_of_a_cyclic_trend_are_narrow_and_hold(day_count):
    hours = np.arange(24 * (day_count + 42))
    y = hours / 48 + 15 * np.sin(2 * np.pi * hours / 24)
    covered_count, half_widths = 0, []
    for seed in range(40):
        noisy = y + generate_noise(len(y), seed)
        prediction = learn_hourly(noisy[: 24 * day_count])[0].predict(START + hours[-1] * HOUR)
        covered_count += prediction.lower < noisy[-1] < prediction.upper
        half_widths.append(prediction.upper - prediction.y)
    assert covered_count >= 35
    assert np.median(half_widths) < 8


def test_a_trend_under_weekend_steps_is_followed_far_ahead():
    minutes = np.arange(0, 77 * 1440, 15)
    days, dates, count = minutes / 1440, START + minutes.astype("m8[m]"), 42 * 96
    y = 265 + 3 * days + 120 * np.sin(2 * np.pi * days) - 60 * (days % 7 >= 5)
    errors = []
    for seed in range(12):
        model = Regression()
        model.learn(dates[:count], y[:count] + 6 * generate_noise(count, seed))
        errors.append(np.mean(model.predict(dates[-672:]).y - y[-672:]))
    assert np.abs(errors).max() < 50  # the trend adds 95


def test_a_gross_burst_does_not_corrupt_the_cycles():
    y = get_demand(np.arange(1344)) + generate_noise(1344)
    y[800:830] = 1e5 * (2 + generate_noise(30))
    hours = np.arange(1344, 1368)
    prediction = learn_hourly(y)[0].predict(START + hours * HOUR)
    assert np.abs(prediction.y - get_demand(hours)).mean() < 3


def test_a_running_total_is_forecast_to_keep_growing():
    hours, ratios = np.arange(4600) / 12, []
    for seed in range(20):
        log_rate = lfilter([0.05], [1, -0.99], generate_noise(4600, seed))
        y = np.cumsum(np.exp(log_rate + np.sin(2 * np.pi * hours / 24) / 2))
        dates, model = START + (hours * 60).round().astype("m8[m]"), Regression()
        model.learn(dates[:4000], y[:4000])
        ratios.append((model.predict(dates[-1]).y - y[3999]) / (y[-1] - y[3999]))
    assert np.median(ratios) == approx(1, abs=0.3)
