"""Observations that arrive late or out of order, or with a wrong clock."""

import numpy as np
import pytest

from streamlr import Regression

HOUR, DAY = 3600.0, 86_400.0
START = np.datetime64("2024-11-02", "s").astype(float)


def to_dates(seconds):
    return np.asarray(seconds).astype("datetime64[s]")


def make_disk(count=480, seed=0):
    """Return hourly readings that rise by 1 a day, and by 2.5 a day from hour 300 on."""
    hours = np.arange(count)
    noise = np.random.default_rng(seed).normal(0, 0.3, count)
    return START + hours * HOUR, 20 + (hours + 1.5 * np.maximum(hours - 300, 0)) / 24 + noise


def make_relation(count, width=1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, width))
    return START + np.arange(count) * HOUR, x.squeeze(), 3 * x.sum(axis=1) + rng.normal(size=count)


def learn_chunks(model, chunks, x, y, t=None):
    """Learn each chunk of indexes in one call, and return the events."""
    arguments = ((x[i], y[i], None, None if t is None else t[i]) for i in chunks)
    return [event for chunk in arguments for event in model.learn(*chunk)]


def get_coefficients(fit):
    return [fit.n, fit.intercept, fit.r2, *(fit.slopes or {"x": fit.slope}).values()]


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize(
    "order",
    [np.r_[:200, 300:480, 200:300], np.r_[320:480, :160, 160:320], np.r_[470:480, :470]],
    ids=["outage", "three exports", "backfill"],
)
def test_answers_are_those_of_sorted_rows(order, chunk_size):
    (t, y), model = make_disk(), Regression()
    runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
    chunks = [run[i : i + chunk_size] for run in runs for i in range(0, len(run), chunk_size)]
    events = learn_chunks(model, chunks, to_dates(t), y)
    state = model.state
    assert (state.n, state.newest_at) == (480, t[-1])
    assert state.late == (order < np.maximum.accumulate(order)).sum()
    assert state.current.slope * DAY == pytest.approx(2.5, abs=0.05)
    assert model.predict(to_dates(t[-1] + HOUR)).y == pytest.approx(51.25, abs=0.2)
    assert sum(event.major for event in events if event.kind == "drift") <= 1


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("count", [300, 6000])
@pytest.mark.parametrize("order", ["random", "reversed", "blocks"])
def test_overall_fit_and_time_window_do_not_depend_on_the_order(order, count, width):
    t, x, y = make_relation(count, width)
    rng = np.random.default_rng(1)
    indexes = {
        "random": rng.permutation(count),
        "reversed": np.arange(count)[::-1],
        "blocks": rng.permutation(np.arange(count).reshape(20, -1)).ravel(),
    }[order]
    expected, actual = Regression(window="100d"), Regression(window="100d")
    expected.learn(x, y, t=t)
    learn_chunks(actual, indexes[:, None], x, y, t)
    for name in "all", "recent":
        fits = (get_coefficients(model.state.fit(name)) for model in (actual, expected))
        assert next(fits) == pytest.approx(next(fits), rel=1e-9)
    assert actual.state.newest_at == t[-1]


@pytest.mark.parametrize("live_count", [1, 30, 500, 3000])
def test_backfill_predicts_like_sorted_rows_and_never_moves_the_clock_back(live_count):
    t, count = START - np.arange(30_000)[::-1] * HOUR, 30_000
    y = 50 + (t - START) / DAY + np.random.default_rng(0).normal(size=count)
    expected, actual = Regression(), Regression()
    expected.learn(to_dates(t), y)
    actual.learn(to_dates(t[-live_count:]), y[-live_count:])
    for chunk in np.array_split(np.arange(count - live_count), 7):
        assert actual.learn(to_dates(t[chunk]), y[chunk]) == []
        assert actual.state.newest_at == START
    assert (actual.state.n, actual.state.late) == (count, count - live_count)
    next_week = to_dates(START + 7 * DAY)
    assert actual.predict(next_week).y == pytest.approx(expected.predict(next_week).y, abs=0.2)


def test_history_is_used_only_as_far_back_as_it_agrees():
    (t, y), model = make_disk(), Regression()
    learn_chunks(model, [np.r_[475:480], np.r_[:475]], to_dates(t), y)
    assert model.state.current.since == pytest.approx(t[300], abs=15 * HOUR)


def test_live_stream_is_monitored_again_after_a_backfill():
    (t, x, y), model = make_relation(3000), Regression()
    y[2500:] += 20
    events = learn_chunks(model, [np.r_[1990:2000], np.r_[:1990], np.r_[2000:3000]], x, y, t)
    assert [event.since_time for event in events if event.kind == "drift"] == [t[2500]]


def test_late_rows_raise_no_event_and_leave_the_gradient_line_alone():
    (t, x, y), model = make_relation(3000), Regression()
    late = np.r_[2000:2200]
    y[late] += 100
    model.learn(*(np.delete(column, late) for column in (x, y)), t=np.delete(t, late))
    before = model.state
    assert model.learn(x[late], y[late], t=t[late]) == []
    assert (model.state.sgd, model.state.current.slope) == (before.sgd, before.current.slope)
    assert (model.state.n, model.state.late) == (3000, 200)


def test_late_rows_join_the_level_of_their_own_time():
    (t, x, y), model = make_relation(3000), Regression()
    y[2500:] += 20
    learn_chunks(model, [np.r_[:2000, 2200:3000], np.r_[2000:2200]], x, y, t)
    current = model.state.current
    assert (current.n, current.steps) == (3000, 1)
    assert current.intercept == pytest.approx(20, abs=0.2)


def test_slightly_disordered_rows_are_monitored_like_sorted_ones():
    (t, x, y), model = make_relation(3000), Regression()
    y[2000:] += 3
    order = np.argsort(np.arange(3000) + np.random.default_rng(0).uniform(0, 8, 3000))
    events = learn_chunks(model, order[:, None], x, y, t)
    (event,) = (event for event in events if event.kind == "drift")
    assert 2000 < event.at < 2030
    assert model.state.current.n >= 2995


@pytest.mark.parametrize("late_count", [213, 5000])
def test_ranges_find_late_rows_by_date(late_count):
    (t, x, y), model = make_relation(2000 + late_count), Regression()
    learn_chunks(model, [np.r_[late_count : len(t)], np.r_[:late_count]], x, y, t)
    fit = model.between(t[24], t[191])
    assert fit.n == 168
    assert fit.slope == pytest.approx(np.polyfit(x[24:192], y[24:192], 1)[0])
    assert model.forget(until=t[late_count - 1]).n == late_count
    assert (model.state.n, model.state.forgotten) == (2000, late_count)
    assert model.state.slope == pytest.approx(np.polyfit(x[late_count:], y[late_count:], 1)[0])


@pytest.mark.parametrize("chunk_size", [1, 200])
@pytest.mark.parametrize("wrong_start", [0, 4.1e9], ids=["1970", "2099"])
@pytest.mark.parametrize("wrong", [[0], [100], [199], range(30)], ids=str)
def test_wrong_clock_changes_no_default_answer(wrong, wrong_start, chunk_size):
    (t, y), model = make_disk(200), Regression()
    newest = t[198 if 199 in wrong else 199]
    t[wrong] += wrong_start - START
    events = learn_chunks(model, np.arange(200).reshape(-1, chunk_size), to_dates(t), y)
    assert not [event for event in events if event.major]
    assert (model.state.n, model.state.newest_at) == (200, newest)
    assert model.state.current.slope * DAY == pytest.approx(1, abs=0.04)
    assert model.predict(to_dates(START + 10 * DAY)).y == pytest.approx(30, abs=0.2)


def test_gap_in_a_live_stream_is_no_wrong_clock():
    (t, y), model = make_disk(200), Regression()
    t[100:], y[100:] = t[100:] + 60 * DAY, y[100:] + 60
    for count in range(1, 201):
        model.learn(to_dates(t[count - 1 : count]), y[count - 1 : count])
        assert (model.state.current.n, model.state.newest_at) == (count, t[count - 1])


@pytest.mark.parametrize("seed", range(6))
def test_disordered_stream_gives_the_same_bits_after_reloading(seed):
    (t, x, y), rng = make_relation(4000), np.random.default_rng(seed)
    chunks = rng.permutation(np.arange(4000).reshape(-1, rng.choice([10, 200, 1000])))
    expected, actual = Regression(), Regression()
    learn_chunks(expected, chunks, x, y, t)
    for part in np.array_split(chunks.ravel(), 17):
        learn_chunks(actual, part[:, None], x, y, t)
        assert actual.state.n
        actual = Regression.from_bytes(actual.to_bytes())
    assert actual.to_bytes() == expected.to_bytes()


def test_unix_times_are_ordered_in_a_model_of_dates():
    times, model = 1_700_000_000 + 3600 * np.arange(500), Regression()
    y = np.arange(500) + np.random.default_rng(0).normal(size=500)
    model.learn(times[-3:].astype("datetime64[s]"), y[-3:])
    model.learn(times[:-3], y[:-3])
    assert model.between(since=times[400].astype("datetime64[s]")).n == 100


def test_single_unix_time_is_its_own_time_in_a_model_of_dates():
    times, model = 1_700_000_000 + 3600 * np.arange(10), Regression()
    model.learn(times[:-1].astype("datetime64[s]"), np.arange(9))
    model.learn(float(times[-1]), 9.0)
    assert model.state.newest_at == times[-1]
