"""Which changes are major: the learned limit, the user's tolerance, and precedents."""

import numpy as np
import pytest
from scipy.signal import lfilter

from streamlr import Regression

N = 6000
ROW = np.arange(N)


def generate_stream(seed=0):
    x, e = np.random.default_rng(seed).normal(size=(2, N))
    return x, 50 + 3 * x + e


def get_drift_events(x, y, model=None, **settings):
    return [e for e in (model or Regression(**settings)).learn(x, y) if e.kind == "drift"]


def get_major_drift_events(x, y, **settings):
    return [event for event in get_drift_events(x, y, **settings) if event.major]


@pytest.mark.parametrize(("size", "major"), [(1, False), (-1, False), (3.5, True), (-20, True)])
def test_a_step_is_major_from_about_two_standard_deviations(size, major):
    for seed in range(10):
        (x, y), model = generate_stream(seed), Regression()
        (event,) = get_drift_events(x[:3500], (y + size * (ROW >= 3000))[:3500], model)
        assert (event.major, event.size) == (major, pytest.approx(abs(size), rel=0.3, abs=1))
        drift = model.state.drift
        assert (drift.status, drift.major_events > 0) == ("drifted" if major else "stable", major)
        assert model.predict(0).y == pytest.approx(50 + size, abs=0.3)


@pytest.mark.parametrize(("factor", "major"), [(1.6, False), (6, True), (0.1, True)])
def test_noise_is_major_when_it_changes_severalfold(factor, major):
    x, y = generate_stream()
    y = np.where(ROW >= 3000, 3 * x + 50 + (y - 3 * x - 50) * factor, y)
    assert len(get_major_drift_events(x, y)) == major


@pytest.mark.parametrize(
    ("tolerance", "step", "major"),
    [
        (0, 0.6, True),
        (0.5, 1, True),
        (10, 6, False),
        (10, 14, True),
        ("10%", 3, False),
        ("10%", 7, True),
    ],
)
def test_a_tolerance_replaces_the_learned_limit(tolerance, step, major):
    x, y = generate_stream()
    events = get_drift_events(x, y + step * (ROW >= 3000), tolerance=tolerance)
    assert events
    assert sum(event.major for event in events) == major


def test_a_lower_tolerance_reports_an_earlier_minor_change():
    (x, y), model = generate_stream(), Regression(tolerance=10)
    y = y + 6 * (ROW >= 3000)
    assert [event.major for event in get_drift_events(x[:4000], y[:4000], model)] == [False]
    model.settings = model.settings.changed(tolerance=2)
    (event,) = get_drift_events(x[4000:], y[4000:], model)
    assert (event.major, event.since, event.size) == (True, 3001, pytest.approx(6, abs=0.2))


@pytest.mark.parametrize(("tolerance", "due"), [(None, 2), (4, 4)])
def test_a_slow_creep_is_eventually_major(tolerance, due):
    x, e = np.random.default_rng(0).normal(size=(2, 100_000))
    creep = np.maximum(np.arange(100_000) - 2000, 0) / 15_000
    first = get_major_drift_events(x, 3 * x + e + creep, tolerance=tolerance)[0]
    assert due - 0.4 < creep[first.at] < due + 0.8
    assert "in all" in first.message


def test_a_slope_against_time_that_creeps_is_eventually_major():
    i = np.arange(30_000)
    assert get_major_drift_events(
        i, i / 100 + (i / 3000) ** 2 + np.random.default_rng(0).normal(size=len(i))
    )


@pytest.mark.parametrize(
    "before", ["a small move", "frequent steps", "a huge burst", "a major step"]
)
@pytest.mark.parametrize("pause", [8, 30, 200, 1500])
def test_a_sensor_that_dies_is_major_whatever_came_before(before, pause):
    x, y = generate_stream()
    y += {
        "a small move": -0.7 * (ROW >= 2800),
        "frequent steps": 8.0 * (ROW // 25 % 2) * (ROW >= 2400) * (ROW < 3000),
        "a huge burst": 1e6 * (ROW >= 2980) * (ROW < 2990),
        "a major step": 6.0 * (ROW >= 3000),
    }[before]
    y[3000 + pause :] = 0
    assert any(0 < event.at - 3000 - pause <= 40 for event in get_major_drift_events(x, y))


def test_rare_faults_are_each_major():
    x, e = np.random.default_rng(0).normal(size=(2, 200_000))
    faulty = np.arange(200_000) % 30_000 >= 29_000
    assert len(get_major_drift_events(x, 3 * x + e + 10 * faulty)) == 12


def test_a_short_run_of_gross_errors_is_major_and_a_lone_one_is_not():
    x, y = generate_stream()
    y[2000] += 9
    y[4000:4004] += [9, -8, 8, -9]
    (event,) = get_major_drift_events(x, y)
    assert event.since == 4001


def test_hosts_with_wandering_noise_raise_no_major_event():
    alarmed = 0
    for seed in range(60):
        x, white, slow = np.random.default_rng(seed).normal(size=(3, 1000))
        alarmed += bool(get_major_drift_events(x, 3 * x + white + lfilter([0.2], [1, -0.95], slow)))
    assert alarmed <= 3


def get_major_events(x, y):
    """Return the major drift events and anomalies."""
    return [event for event in Regression().learn(x, y) if event.major]


def to_dates(i, period):
    """Return dates for the indexes `i`, with `period` of them in a day."""
    return np.datetime64("2030-01-01T00:00:00") + i * (86_400 // period)


@pytest.mark.parametrize("period", [96, 288])
@pytest.mark.parametrize("shape", ["square", "shoulders", "sine"])
@pytest.mark.parametrize("sd", [0, 1])
@pytest.mark.parametrize("has_dates", [True, False])
def test_a_daily_cycle_raises_no_major_event_after_its_first_days(period, shape, sd, has_dates):
    i = np.arange(14 * period)
    hour = i % period * 24 / period
    y = {
        "square": np.where((hour >= 9) & (hour < 18), 80, 20),
        "shoulders": np.array([20, 65, 80, 32, 20])[np.searchsorted([9, 10, 18, 19], hour)],
        "sine": 50 + 30 * np.sin(hour * np.pi / 12),
    }[shape] + sd * np.random.default_rng(0).normal(size=len(i))
    events = get_major_events(to_dates(i, period) if has_dates else i, y)
    assert [event.at for event in events if event.at > 3 * period] == []


def generate_sine(period, sd, phase):
    """Fourteen periods, from this twelfth of one."""
    i = np.arange(14 * period)
    noise = sd * np.random.default_rng(phase).normal(size=len(i))
    return i, 50 + 30 * np.sin(2 * np.pi * (i / period + phase / 12)) + noise


@pytest.mark.parametrize("period", [96, 288, 1440])
@pytest.mark.parametrize("sd", [0, 0.1, 1, 3])
def test_a_smooth_cycle_raises_few_major_events_wherever_it_starts(period, sd):
    counts = []
    for phase in range(12):
        i, y = generate_sine(period, sd, phase)
        counts.append(sum(e.at > 3 * period for e in get_major_events(to_dates(i, period), y)))
    assert sum(counts) <= 6


@pytest.mark.parametrize("period", [96, 288, 1440])
@pytest.mark.parametrize("sd", [0, 1])
@pytest.mark.parametrize(("gain", "offset"), [(0, 0), (1, 40)], ids=["dead", "step"])
def test_a_jump_in_a_smooth_cycle_is_major(period, sd, gain, offset):
    for phase in range(12):
        (i, y), at = generate_sine(period, sd, phase), 10 * period + phase
        y[at:] = gain * y[at:] + offset
        assert any(0 < e.at - at <= 40 for e in get_major_events(to_dates(i, period), y))


@pytest.mark.parametrize("length", [1, 2])
def test_outliers_in_a_smooth_cycle_are_no_jump(length):
    for phase in range(12):
        i, y = generate_sine(96, 1, phase)
        y[1000 + phase :][:length] += 500
        assert not [event for event in get_major_drift_events(i, y) if event.at > 1000]


def test_a_smooth_cycle_that_runs_away_is_major():
    for phase in range(12):
        i, y = generate_sine(288, 1, phase)
        assert any(
            event.at > 2880
            for event in get_major_drift_events(i, y + np.maximum(i - 2880, 0) * 0.7)
        )


def test_a_creep_after_a_smooth_cycle_has_stopped_is_major():
    i = np.arange(45_000)
    y = 50 + 30 * np.sin(np.minimum(i, 2880) * np.pi / 144) + np.clip(i - 40_000, 0, 1000) / 50
    y += np.random.default_rng(0).normal(size=len(i))
    assert any(event.at > 40_000 for event in get_major_drift_events(i, y))


def test_rare_steps_in_a_trend_are_each_major():
    i = np.arange(80_000)
    y = i / 10 + 6 * (i // 15_000) + np.random.default_rng(0).normal(size=len(i))
    assert len(get_major_drift_events(i, y)) == 5


def test_current_follows_a_level_that_wanders():
    x, white, slow = np.random.default_rng(0).normal(size=(3, N))
    y = 3 * x + white / 3 + lfilter([0.3], [1, -0.85], slow) + np.cumsum(slow[::-1]) / 15
    model, errors, polyfit_errors = Regression(), [], []
    for now in range(0, N, 25):
        if now >= 1000:
            past, day = slice(now - 1000, now), slice(now, now + 25)
            errors.append(model.predict(x[day]).y - y[day])
            polyfit_errors.append(np.polyval(np.polyfit(x[past], y[past], 1), x[day]) - y[day])
        model.learn(x[now : now + 25], y[now : now + 25])
    assert np.mean(np.abs(errors)) < 0.9 * np.mean(np.abs(polyfit_errors))


def generate_sawtooth(n):
    i = np.arange(n)
    return i * 300.0, 50 + i % 72 / 12 + np.random.default_rng(0).normal(size=n) / 10


@pytest.mark.parametrize("last", [8, 50])
def test_a_disk_that_is_no_longer_cleaned_is_forecast_to_fill(last):
    (x, y), model = generate_sawtooth(72 * last + 400), Regression()
    y += 6 * np.maximum(np.arange(len(x)) // 72 - last, 0)
    model.learn(x, y)
    assert model.state.current.slope * 300 == pytest.approx(1 / 12, rel=0.1)
    assert model.predict(x[-1] + 300 * 120).y == pytest.approx(y[-1] + 10, abs=2)


@pytest.mark.parametrize("jump", [-20, 10])
def test_a_few_points_after_a_step_the_slope_is_still_known(jump):
    for seed in range(20):
        i, model = np.arange(152), Regression()
        y = 60 + i / 8 + jump * (i >= 144) + np.random.default_rng(seed).normal(size=152) / 10
        (event,) = get_major_drift_events(i, y, model=model)
        assert (event.cause, event.since) == ("level", 145)
        assert model.predict(400).y == pytest.approx(110 + jump, abs=0.5)


@pytest.mark.parametrize("growth", [0.002, 0.01, 0.04])
def test_a_sawtooth_on_a_trend_keeps_the_slope_between_its_steps(growth):
    (x, y), model = generate_sawtooth(6000), Regression()
    assert len(get_major_drift_events(x, y + growth * ROW, model=model)) <= 3
    assert model.state.current.slope * 300 == pytest.approx(growth + 1 / 12, rel=0.1)


def test_a_cycle_at_a_new_level_raises_few_major_events():
    for phase in range(12):
        i, y = generate_sine(288, 1, phase)
        events = get_major_drift_events(i, y + 100 * (i >= 1500))
        assert 1 <= sum(event.at > 1500 for event in events) <= 3


def test_one_huge_move_is_no_precedent_for_a_smaller_one():
    x, y = generate_stream()
    y += 8 * (ROW // 250 % 2) + 200 * (ROW >= 3100) + 100 * (ROW >= 3600)
    assert any(event.since == 3601 for event in get_major_drift_events(x, y))


def test_a_large_step_among_repeated_readings_is_reported_once():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        y = np.cumsum(rng.exponential(0.3, N) * (rng.random(N) < 0.02)) - 15 * (ROW >= 2000)
        assert [event.since for event in get_major_drift_events(ROW, y)].count(2001) == 1


def test_a_gross_step_in_slow_noise_is_major_wherever_in_a_block_it_falls():
    missed = 0
    for seed in range(128):
        x, white, slow = np.random.default_rng(seed).normal(size=(3, 3300))
        noise, at = white / 3 + lfilter([0.4], [1, -0.9], slow), 3000 + seed
        y = 3 * x + noise - 4.5 * (np.arange(3300) >= at)
        missed += not any(0 < event.at - at <= 168 for event in get_major_drift_events(x, y))
    assert missed <= 2


def test_with_time_among_several_features_a_fault_beyond_its_precedents_is_major():
    x, y = generate_stream()
    y = y + 30 * x + 8 * (ROW // 400 % 2) - 20 * (ROW >= 4200)
    events = get_major_drift_events({"load": x, "time": ROW}, y)
    assert [event.since for event in events if event.at > 2000] == [4201]


@pytest.mark.parametrize("half_period", [100, 400, 900])
def test_a_recurring_step_stops_being_major(half_period):
    x, e = np.random.default_rng(0).normal(size=(2, 30_000))
    assert (
        len(get_major_drift_events(x, 3 * x + e + 8 * (np.arange(30_000) // half_period % 2))) <= 5
    )


def test_no_precedent_overrides_a_tolerance():
    x, y = generate_stream()
    assert len(get_major_drift_events(x, y + 20 * (ROW // 200 % 2), tolerance=10)) == 29
