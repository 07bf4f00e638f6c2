"""The monitor with default settings. `benchmarks/drift.py` has the full figures."""

import re

import numpy as np
import pytest

from benchmarks.streams import CHANGES, STATIONARY, generate_changing, generate_stationary
from streamlr import Regression


def learn_stream(x, y, **settings):
    model = Regression(**settings)
    return model, model.learn(x, y)


def filter_events(kind, events):
    return [event for event in events if event.kind == kind]


def generate_noise(n, seed=0):
    return np.random.default_rng(seed).normal(size=(2, n))


@pytest.mark.parametrize("kind", STATIONARY)
def test_stationary_streams_raise_few_events(kind):
    events = [
        event
        for seed in range(3)
        for event in learn_stream(*generate_stationary(kind, seed, 10**6))[1]
    ]
    assert len(filter_events("drift", events)) <= 2 * 3
    assert len(filter_events("r2_low", events)) <= 5 * 3
    assert sum(event.major for event in filter_events("anomaly", events)) <= 5 * 3


@pytest.mark.parametrize(
    ("kind", "limit"), list(zip(CHANGES, (40, 150, 40, 150, 35, 90, 14, 1000), strict=True))
)
def test_a_change_gives_one_prompt_event_with_its_cause(kind, limit):
    runs = [
        filter_events("drift", learn_stream(*generate_changing(kind, seed, 9000, 5000))[1])
        for seed in range(40)
    ]
    late = [[event for event in events if event.at > 5000] for events in runs]
    assert np.median([events[0].at - 5000 for events in late]) <= limit
    assert np.mean([events[0].cause == CHANGES[kind][0] for events in late]) >= 0.75
    assert np.mean([len(events) == 1 for events in late]) >= 0.9
    assert np.mean([events[0].major for events in late]) == pytest.approx(
        float(kind == "relation_lost"), abs=0.1
    )


@pytest.mark.parametrize(
    ("cause", "word", "change"),
    [
        ("level", "rose", lambda x, e: 5),
        ("level", "fell", lambda x, e: -5),
        ("slope", "rose", lambda x, e: 5 * x),
        ("slope", "fell", lambda x, e: -5 * x),
        ("noise", "rose", lambda x, e: 9 * e),
        ("noise", "fell", lambda x, e: -0.95 * e),
    ],
)
@pytest.mark.parametrize("unit", [1, 1e-40, 1e40])
def test_a_gross_change_in_a_short_stream(cause, word, change, unit):
    at = 500 if (cause, word) == ("noise", "fell") else 100
    correct_count = 0
    for seed in range(20):
        x, e = generate_noise(2 * at, seed)
        y = 3 * x + e + change(x, e) * (np.arange(2 * at) >= at)
        event = filter_events("drift", learn_stream(x / unit, y * unit)[1])[0]
        is_correct = (event.cause, event.major) == (cause, True) and abs(event.since - at) <= 8
        correct_count += is_correct and {"rose": "fell", "fell": "rose"}[word] not in event.message
    assert correct_count >= 16


@pytest.mark.parametrize(
    ("x", "slope"),
    [
        (np.arange(4000) / 10, 0.7),
        (1.8e9 + np.arange(4000), 1e-3),
        (generate_noise(4000)[0], 0),
        (np.full(4000, np.pi), 1),
    ],
    ids=["line", "Unix time", "constant y", "constant x"],
)
def test_a_step_in_a_noiseless_stream_is_a_change(x, slope):
    for at in 41, 100, 998, 3000, 3003:
        (event,) = filter_events(
            "drift", learn_stream(x, slope * x + 0.001 * (np.arange(4000) >= at))[1]
        )
        assert (event.cause, event.since) == ("level", at + 1)


def test_a_kink_in_a_noiseless_line_is_a_change_of_slope():
    x = np.arange(4000.0)
    (event,) = filter_events("drift", learn_stream(x, 2 * x + np.maximum(x - 2500, 0))[1])
    assert event.message.startswith("slope rose from 2 to 3 near observation 2,50")


@pytest.mark.parametrize("at", [0, 10, 300, 5000])
@pytest.mark.parametrize("column", [0, 1])
def test_an_outlier_neither_raises_nor_hides_a_change(at, column):
    data = np.array(generate_changing("level_1", 1, 9000, 8000))
    data[column, at] = 1e12
    (event,) = filter_events("drift", learn_stream(*data)[1])
    assert 8000 < event.at < 8100


def test_status_and_live_r2_through_a_change():
    x, e = generate_noise(7000)
    y = np.where(np.arange(7000) < 5000, 20, 30) * x + e
    model, seen = Regression(), []
    for start, stop in (0, 20), (20, 5000), (5000, 5500), (5500, 7000):
        model.learn(x[start:stop], y[start:stop])
        seen.append(model.state.drift)
    assert [drift.status for drift in seen] == ["warming_up", "stable", "drifted", "stable"]
    assert (seen[1].live_r2, seen[1].baseline_r2) == pytest.approx([400 / 401] * 2, abs=1e-3)
    assert seen[2].r2 < seen[2].live_r2  # the gradient line has followed, and the window has not


@pytest.mark.parametrize("min_r2", [None, 0.7])
@pytest.mark.parametrize("cause", ["x_spread", "noise", "slope"])
def test_r2_falls_and_recovers_once(cause, min_r2):
    x, e = generate_noise(15_000)
    dip = np.where((np.arange(15_000) // 5000) == 1, 0.25, 1)
    x = x * dip if cause == "x_spread" else x
    y = 3 * x * (dip if cause == "slope" else 1) + e / (dip if cause == "noise" else 1)
    _, events = learn_stream(x, y, min_r2=min_r2)
    crossings = [(e.kind, e.cause) for e in events if e.kind.startswith("r2")]
    assert crossings == [("r2_low", cause), ("r2_recovered", cause)]
    assert {e.major for e in events if e.kind.startswith("r2")} == {min_r2 is not None}
    assert len(filter_events("drift", events)) == (0 if cause == "x_spread" else 2)


def test_a_wider_range_of_x_is_no_drift():
    x, e = generate_noise(6000)
    x[3000:] = 1000 * x[3000:] + 5000
    assert learn_stream(x, 3 * x + e)[1] == []


def test_history_is_bounded_covers_the_whole_life_and_is_true():
    x, y = generate_stationary("gaussian", 0, 2_000_000)
    history = learn_stream(x, y)[0].history()
    counts = np.array([sample.n for sample in history])
    assert len(history) <= 512
    assert 0 < np.diff(counts).min() <= np.diff(counts).max() < len(x) / 15
    assert max(counts[0], len(x) - counts[-1]) < len(x) / 15
    sample = history[len(history) // 2]
    window = slice(sample.n - 1000, sample.n)
    assert sample.r2 == pytest.approx(np.corrcoef(x[window], y[window])[0, 1] ** 2, 1e-12)


def test_correlated_noise_against_time_seldom_is_taken_for_a_slope_change_at_the_start():
    runs = [
        Regression().learn(*generate_stationary("time_and_correlated", seed, 300))
        for seed in range(200)
    ]
    assert sum(any(event.kind == "drift" for event in run) for run in runs) <= 24


def test_slow_noise_under_white_seldom_is_taken_for_a_change_at_the_start():
    runs = [
        learn_stream(*generate_stationary("correlated_under_white", seed, 1000))[1]
        for seed in range(200)
    ]
    assert sum(bool(filter_events("drift", events)) for events in runs) <= 34


def test_short_stationary_streams_raise_few_events():
    runs = [Regression().learn(*generate_stationary("gaussian", seed, 100)) for seed in range(3000)]
    assert sum(map(len, runs)) <= 3


def test_a_slope_against_dates_is_reported_in_a_suitable_unit():
    hours = np.arange(400)
    used = (hours + 2 * np.maximum(hours - 200, 0)) / 24
    (event,) = filter_events(
        "drift", Regression().learn(np.datetime64("2030-01-01T00") + hours, used)
    )
    assert event.message.startswith("slope rose from 1 to 3 per day near observation 20")
    assert "(9 Jan 2030 0" in event.message
    assert event.since_time == pytest.approx(event.time - 3600 * (event.at - event.since))


@pytest.mark.parametrize("disturbance", ["spike", "small step", "large step"])
def test_an_earlier_dip_does_not_lower_the_learned_floor(disturbance):
    (x, noise), i = np.random.default_rng(0).normal(size=(2, 10_000)), np.arange(10_000)
    dip = {
        "spike": 1000 * (i == 3000),
        "small step": 1.5 * (i > 3000),
        "large step": 3 * (i > 3000),
    }
    events = Regression().learn(x, 3 * x + dip[disturbance] + noise * np.where(i > 8000, 2, 1))
    assert 8000 < filter_events("r2_low", events)[-1].at < 9000


@pytest.mark.parametrize("weight", [0.01, 4, 100])
def test_true_weights_that_change_over_time_are_no_drift(weight):
    x, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    w = np.where(np.arange(100_000) // 3000 % 2, weight, 1)
    assert filter_events("drift", Regression().learn(x, 3 * x + noise / w**0.5, w)) == []


@pytest.mark.parametrize("hold", [10, 12, 50, 100])
def test_repeated_readings_and_staircases_raise_few_events(hold):
    x, y = (column.repeat(hold) for column in generate_stationary("gaussian", 0, 50_000 // hold))
    i = np.arange(len(x))
    for stream in (x, y), (i, i // hold):
        assert (
            len(filter_events("drift", Regression().learn(*stream))) <= 5
        )  # of thousands of jumps


def test_a_raised_floor_reports_no_cause():
    for seed in range(20):
        (x, y), model = generate_stationary("gaussian", seed, 4000), Regression()
        model.learn(x[:3000], y[:3000])
        model.settings = model.settings.changed(min_r2=0.95)
        (event,) = model.learn(x[3000:], y[3000:])
        assert event.message.endswith("below its floor of 0.95, at observation 3,072")


def test_a_small_window_misses_no_dip():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = 3 * x + noise / 10
    y[1008:1014] = 30 * noise[1008:1014]
    assert len(filter_events("r2_low", Regression(window=6, min_r2=0.5).learn(x, y))) == 1


def test_a_small_step_early_in_a_trend_is_found():
    i, found = np.arange(300), 0
    for seed in range(40):
        events = filter_events(
            "drift", learn_stream(i, generate_noise(300, seed)[1] + 2 * (i >= 100))[1]
        )
        found += bool(events) and abs(events[0].since - 101) <= 5
    assert found >= 34


def test_steps_in_quick_succession_are_each_found():
    starts = [0, 180, 255, 280, 310, 345, 400, 430, 460]
    y = np.repeat([0, 7, 14, 1, 8, 1, 9, 2, -5], np.diff([*starts, 600])) + generate_noise(600)[1]
    found = np.array(
        [event.since - 1 for event in filter_events("drift", learn_stream(np.arange(600), y)[1])]
    )
    assert all(np.abs(found - start).min() <= 2 for start in starts[1:])
    assert len(set(found)) <= 10


def test_a_rate_of_ones_that_changes_once_gives_one_event():
    right = 0
    for seed in range(30):
        y = np.random.default_rng(seed).random(5000) < np.repeat([0.2, 0.8], 2500)
        events = filter_events("drift", learn_stream(np.arange(5000), y * 1.0)[1])
        right += len(events) == 1 and abs(events[0].since - 2501) <= 20
    assert right >= 26


@pytest.mark.parametrize(
    "x", [np.r_[np.ones(1000), generate_noise(2000)[0]], np.arange(3000) // 700]
)
def test_an_x_that_starts_to_move_is_no_change(x):
    for seed in range(10):
        assert (
            filter_events("drift", learn_stream(x, 3 * x + generate_noise(3000, seed + 1)[1])[1])
            == []
        )


def test_a_gross_slope_change_is_seldom_taken_for_a_step():
    right = 0
    for seed in range(50):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 2300)
        y = np.where(np.arange(2300) < 2000, 2, 3) * x + rng.normal(size=2300)
        right += [(e.cause, e.major) for e in filter_events("drift", learn_stream(x, y)[1])] == [
            ("slope", True)
        ]
    assert right >= 44


def test_a_slope_change_whose_x_passes_the_pivot_is_no_burst():
    i = np.arange(4000)
    y = np.where(i < 2980, 2, 3) * (i % 97) + i * 7 % 5
    (event,) = filter_events("drift", learn_stream(i % 97, y)[1])
    assert (event.since, event.major) == (2981, True)


@pytest.mark.parametrize("length", [4, 12, 40])
def test_both_ends_of_a_burst_in_the_wrong_unit_are_dated_exactly(length):
    x, e = generate_noise(3000)
    x, y = x + 10, 1.5 * (x + 10) + e
    x[2001 : 2001 + length] *= 1000
    model, events = learn_stream(x, y)
    begun, ended = filter_events("drift", events)
    assert (begun.since, begun.major, begun.cause != "noise") == (2002, True, True)
    assert (ended.since, ended.major) == (2002 + length, False)
    assert ended.message.endswith(f"after a burst of {length} observations")
    assert model.state.current.slope == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("p", [2, 8, 32])
def test_the_feature_whose_slope_changed_is_named(p):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, changed = rng.normal(size=(6000, p)) + rng.normal(size=(6000, 1)) / 2, seed % p
        y = x.sum(axis=1) + rng.normal(size=6000) + x[:, changed] * (np.arange(6000) >= 4000)
        events = filter_events("drift", learn_stream({f"f{j}": x[:, j] for j in range(p)}, y)[1])
        assert (events[0].cause, events[0].feature) == ("slope", f"f{changed}")
        assert events[0].message.startswith(f"slope of f{changed} ")
        assert 4000 < events[0].at < 4100


@pytest.mark.parametrize("p", [3, 32])
def test_features_add_no_false_alarms(p):
    rng, events = np.random.default_rng(0), []
    for n in [500_000] + [1000] * 50:
        x = rng.normal(size=(n, p))
        events += filter_events("drift", learn_stream(x, x.sum(axis=1) + rng.normal(size=n))[1])
    assert len(events) <= 2


def test_margins_hold_the_true_figures():
    held = []
    for seed in range(60):
        event = filter_events(
            "drift", learn_stream(*generate_changing("slope_1", seed, 2500, 2000))[1]
        )[-1]
        if stated := re.search(r"to (\S+) ± (\S+)", event.message):
            held.append(abs(float(stated[1]) - 2) <= float(stated[2]))
    assert len(held) >= 50
    assert np.mean(held) >= 0.9


def test_a_narrower_x_is_not_the_cause_when_the_slope_changed_too():
    x, e = generate_noise(8000)
    late = np.arange(8000) >= 5000
    x = np.where(late, x / 3, x)
    (low,) = filter_events(
        "r2_low", learn_stream(x, np.where(late, 2.2, 3) * x + e, min_r2=0.45)[1]
    )
    assert "narrowed" not in low.message


def test_a_stream_that_keeps_changing_reports_each_change():
    x, e = generate_noise(300_000)
    events = filter_events(
        "drift", learn_stream(x, 3 * x + e + 8 * (np.arange(300_000) // 1000 % 2))[1]
    )
    assert 299 <= len(events) <= 310


@pytest.mark.parametrize("slope", [0.1, 0.5])
def test_a_kink_is_a_slope_change_and_current_takes_its_slope(slope):
    i, named = np.arange(1500), 0
    for seed in range(30):
        model, events = learn_stream(
            i, generate_noise(1500, seed)[1] + slope * np.maximum(i - 1200, 0)
        )
        named += filter_events("drift", events)[0].cause == "slope"
        assert model.state.current.slope == pytest.approx(slope, rel=0.05)
    assert named >= 21
