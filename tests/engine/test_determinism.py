"""Results do not depend on batching, saving or loading, and corruption is detected."""

import json
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlr import Regression, Settings
from streamlr.core.checksum import append_checksum
from streamlr.core.records.conversion import to_batch
from streamlr.engine.group import RegressionGroup
from streamlr.engine.storage import checkpoint
from streamlr.errors import DamagedError

SETTINGS = [
    {},
    {"window": 7},
    {"window": 2500, "min_r2": 0.8},
    {"window": "5m"},
    {"half_life": 50},
    {"half_life": "1m", "intercept": False},
    {"learning_rate": 0.01},
    {"features": ["a", "b", "c"]},
    {"features": ["a", "b", "c"], "half_life": 300},
]


def generate_stream(seed, n, features=None):
    """Return a stream with changes, outliers, invalid values, zero weights and late times."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    slope = rng.normal(2, 2, n // 900 + 1).repeat(900)[:n]
    y = slope * x + noise * rng.choice([1, 50, 1e9, np.nan], n, p=[0.97, 0.01, 0.01, 0.01])
    y[n // 2 : n // 2 + 5] = -999
    x = np.column_stack([x, *rng.normal(size=(len(features) - 1, n))]) if features else x
    return x, y, rng.choice([0, 1, 2.5], n), 1.8e9 + np.arange(n) + rng.normal(0, 25, n)


def collect_results(model, events):
    return model.state, events, model.history(), model.points()


@settings(max_examples=60)
@given(
    st.sampled_from(SETTINGS),
    st.integers(0, 1000),
    st.lists(st.integers(0, 6000), max_size=20),
    st.integers(0, 5800),
)
def test_any_split_and_any_save_gives_the_same_bits(options, seed, splits, singles):
    data = generate_stream(seed, 6000, options.get("features"))
    unsplit = Regression(**options)
    expected = collect_results(unsplit, unsplit.learn_batch(to_batch(*data)))

    model, events = Regression(**options), []
    boundaries = sorted([0, *splits, *range(singles, singles + 140), 6000])
    for start, stop in pairwise(boundaries):
        events += model.learn_batch(to_batch(*data).part(start, stop))
        if stop in splits:
            model = Regression.from_bytes(model.to_bytes())
    assert collect_results(Regression.from_bytes(model.to_bytes()), events) == expected


def test_a_long_stream_saved_in_steps_gives_the_same_bits():
    x, y, *_ = generate_stream(1, 200_000)
    unsplit, model, events = Regression(), Regression(), []
    for start in range(0, len(x), 7001):
        events += model.learn(x[start : start + 7001], y[start : start + 7001])
        model = Regression.from_bytes(model.to_bytes())
    assert collect_results(model, events) == collect_results(unsplit, unsplit.learn(x, y))


def test_single_numbers_give_the_bits_of_arrays():
    x, y, *_ = generate_stream(2, 3000)
    unsplit, model = Regression(), Regression()
    events = [e for pair in zip(x.tolist(), y.tolist(), strict=True) for e in model.learn(*pair)]
    assert collect_results(model, events) == collect_results(unsplit, unsplit.learn(x, y))


@pytest.mark.parametrize("size", [1, 700, 9000])
def test_each_key_of_a_group_has_the_bits_of_a_separate_model(size):
    data = generate_stream(3, 9000)
    keys = np.random.default_rng(0).choice(["a", "b", "rare"], 9000, p=[0.6, 0.39, 0.01])
    group, events = RegressionGroup(Settings(key_field="host")), []
    for start in range(0, 9000, size):
        part = slice(start, start + size)
        events += group.learn(to_batch(*(column[part] for column in data), key=keys[part]))
    group = RegressionGroup.from_bytes(group.to_bytes())
    statistics = group.get_main_statistics(group.get_indexes(["a", "b", "rare"]))
    for index, key in enumerate(["a", "b", "rare"]):
        separate = Regression(key_field="host")
        expected = collect_results(
            separate, separate.learn_batch(to_batch(*(column[keys == key] for column in data)))
        )
        key_events = [
            event.model_copy(update={"key": None}) for event in events if event.key == key
        ]
        assert collect_results(Regression.from_group(group, key), key_events) == expected
        for name in "n", "slope", "slope_se", "intercept", "r2":
            assert statistics[name][index] == pytest.approx(
                getattr(separate.state.current, name), 1e-14
            )


def test_arrival_times_change_no_bit_of_the_fit():
    x, y, *_ = generate_stream(4, 60_000)
    timed, untimed = Regression(), Regression()
    timed.learn(x, y, t=1.7e9 + np.random.default_rng(0).lognormal(0, 3, len(x)).cumsum())
    untimed.learn(x, y)
    assert (timed.state.slope, timed.state.slope_ci) == (
        untimed.state.slope,
        untimed.state.slope_ci,
    )


def learn_sample():
    model = Regression(window="5m")
    model.learn(*generate_stream(0, 2000))
    return model


FILE, STATE = learn_sample().to_bytes(), learn_sample().state
SECTIONS = checkpoint.split_sections(RegressionGroup.from_bytes(FILE).dump(""))


def load_sections(**sections):
    group = RegressionGroup(STATE.settings)
    group.load(
        "", checkpoint.join_sections({name: s for name, s in (SECTIONS | sections).items() if s})
    )
    return Regression.from_group(group, "")


@given(
    st.sampled_from(sorted(SECTIONS)), st.integers(1, 20_000), st.binary(max_size=9), st.booleans()
)
def test_any_corruption_of_a_section_is_detected(name, offset, garbage, truncate):
    section = SECTIONS[name]
    offset = offset % len(section) or 1
    corrupt = section[:offset] + garbage + (b"" if truncate else section[offset + len(garbage) :])
    if corrupt != section:
        with pytest.raises(DamagedError):
            load_sections(**{name: corrupt})


@given(st.integers(0, 10**6), st.binary(min_size=1, max_size=9))
def test_corrupt_archive_raises_or_loads_unchanged(offset, garbage):
    offset = (
        offset % len(FILE) if offset % 2 else len(FILE) - 1 - offset % 400
    )  # the directory is at the end
    with suppress(DamagedError):
        assert (
            Regression.from_bytes(FILE[:offset] + garbage + FILE[offset + len(garbage) :]).state
            == STATE
        )


def test_sections_of_different_saves_are_detected():
    later = learn_sample()
    later.learn(1, 1, t=later.state.newest_at)
    with pytest.raises(DamagedError, match="different saves"):
        load_sections(
            head=checkpoint.split_sections(RegressionGroup.from_bytes(later.to_bytes()).dump(""))[
                "head"
            ]
        )


def test_unknown_section_is_ignored_and_a_missing_monitor_restarts():
    assert load_sections(future=b"?").state == STATE
    model = load_sections(monitor=None)
    assert model.state.current == STATE.current
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    events = model.learn(x, np.where(np.arange(3000) < 2000, 3, 9) * x + noise, t=1.8e9 + 3000)
    assert [event.cause for event in events if event.kind == "drift"][-1] == "slope"


def test_impossible_counters_raise():
    group = RegressionGroup.from_bytes(FILE)
    group.get_buffer("").header.sample_count = -1
    with pytest.raises(DamagedError, match="counters"):
        Regression.from_bytes(group.to_bytes())


def test_newer_format_raises():
    head = SECTIONS["head"]
    with pytest.raises(DamagedError, match="format 9"):
        load_sections(head=append_checksum(head[:8] + b"\x09" + head[9:-4]))


@pytest.mark.parametrize("features", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 2, 9000])
@pytest.mark.parametrize("settings", [{}, {"half_life": 50, "learning_rate": 1e-3}])
def test_rendered_json_equals_the_json_of_the_state(features, count, settings):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, features))
    y = x.sum(axis=1) + rng.normal(size=count) * (1 + abs(x[:, 0]))
    y[100:101] = 1e6
    group = RegressionGroup(Settings(**settings))
    group.learn(to_batch(x, y))
    envelope = {"model": "m", "version": 3, "updated_at": 1.8e9, "rejected": 2}
    state = group.get_state("", **envelope)
    assert (state.n, state.rejected, state.set_aside) == (count, 2, count > 100)
    written, expected = (
        json.loads(text, parse_float=str)
        for text in (group.render_state_json("", **envelope), state.model_dump_json())
    )
    assert written == expected
