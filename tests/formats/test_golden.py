"""The stored data of every format loads completely, and learning continues as if unsaved."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from streamlr import Client, Regression, Settings, State
from streamlr.errors import InputError
from tests.formats import sample
from tests.formats.sample import LEARNED, MODELS, SOURCE_ROWS, TOTAL, WAITING, generate_observations
from tests.servers import RedisServer
from tests.worker.measure import drain_backlog

DIRECTORIES = sorted(Path(__file__).parent.glob("format?"))
every_format = pytest.mark.parametrize(
    "directory", DIRECTORIES, ids=lambda directory: directory.name
)

# Not to the bit: another processor may have written the files, and intervals may be refined.
EXACT = "n", "slope", "intercept", "r2", "sse", "slope_se", "residual_sd", "mean_x", "min_x"


def assert_same_fits(actual, reference):
    for fit, expected in (actual, reference), (actual.recent, reference.recent):
        assert [getattr(fit, f) for f in EXACT] == approx(
            [getattr(expected, f) for f in EXACT], 1e-9
        )
    for field in "rejected", "weightless", "newest_at", "settings":
        assert getattr(actual, field) == getattr(reference, field)


def assert_history_matches(history, name):
    assert (len(history) > 300, history[0].n < 2000) == (True, True)
    for stored in history[40::90]:
        recent = learn_one_pass(name, stored.n + 1)[0].state.recent  # one observation is rejected
        assert (stored.slope, stored.intercept, stored.r2) == approx(
            (recent.slope, recent.intercept, recent.r2), 1e-9
        )


def learn_one_pass(name, stop):
    model = Regression(**MODELS[name])
    return model, model.learn(*generate_observations(0, stop))


@pytest.fixture
def restored_server(directory, tmp_path):
    shutil.copy(directory / "dump.rdb", tmp_path)
    with RedisServer(tmp_path) as server, Client(server.url) as client:
        yield server, client


@every_format
@pytest.mark.parametrize("name", MODELS)
def test_model_in_redis_loads_and_continues(restored_server, name):
    server, client = restored_server
    model, _ = learn_one_pass(name, LEARNED)
    assert_same_fits(client.state(name), model.state)
    prediction = client.predict(name, 1)
    assert (prediction.fit, prediction.lower < prediction.y < prediction.upper) == (
        "forecast",
        True,
    )
    assert_history_matches(client.history(name), name)
    assert (client.points(name).x, client.points(name).y) == (model.points().x, model.points().y)
    assert client.info(name).backlog == WAITING - LEARNED
    assert [reject.reason for reject in client.rejected(name)] == ["y is not a number"]
    assert client.unread_events("reader") == []
    events = client.events(name)

    client.push(name, *generate_observations(0, LEARNED), idempotency_key="first")
    drain_backlog(server.url)
    assert client.state(name).current.slope == approx(1, abs=0.1)
    client.push(name, *generate_observations(WAITING, TOTAL))
    drain_backlog(server.url)
    state, all_events = client.state(name), client.events(name)
    assert_same_fits(state, learn_one_pass(name, TOTAL)[0].state)
    assert (state.current.slope, state.sgd.slope) == approx((3, 3), abs=0.15)
    assert_history_matches(client.history(name), name)
    assert 0 < len(events) < len(all_events) == state.drift.events
    assert all_events[: len(events)] == events
    assert [e.number for e in all_events] == list(range(1, len(all_events) + 1))
    changes = [e.since for e in all_events if e.kind == "drift"]
    assert changes == approx([69_000, 71_500], abs=20)


@every_format
def test_model_with_a_source_continues(restored_server):
    server, client = restored_server
    server.redis.xadd("theirs", {"a": -1, "b": -2}, "9999999999999-0")
    drain_backlog(server.url)
    state = client.state("sourced")
    assert (state.n, state.lost, state.slope) == (SOURCE_ROWS + 1, 0, approx(2))


@every_format
def test_saved_regression_loads_and_continues(directory):
    model = Regression.from_bytes((directory / "regression.zip").read_bytes())
    drift = model.state.drift
    assert (drift.status, drift.r2_low, drift.baseline_r2) == (
        "drifted",
        True,
        approx(0.9, abs=0.02),
    )
    assert model.between(LEARNED - 500).slope == approx(
        learn_one_pass("timed", LEARNED)[0].between(LEARNED - 500).slope
    )
    model.learn(*generate_observations(LEARNED, TOTAL))
    assert_same_fits(model.state, learn_one_pass("timed", TOTAL)[0].state)
    x, y, w, _ = (np.delete(column, 5) for column in generate_observations(0, TOTAL))
    assert model.state.slope == approx(np.polyfit(x, y, 1, w=w**0.5)[0], rel=1e-12)
    assert model.between().slope == approx(model.state.slope, rel=1e-12)


@pytest.mark.parametrize("directory", DIRECTORIES[1:], ids=lambda directory: directory.name)
def test_keyed_model_with_features_loads(restored_server, directory):
    server, client = restored_server
    client.restore("copy", (directory / "fleet.zip").read_bytes())
    drain_backlog(server.url)
    for name, count in ("fleet", sample.FLEET_WAITING), ("copy", sample.FLEET_LEARNED):
        sent = sample.generate_keyed_observations(0, count)
        own = sent["key"] == 1
        design = np.column_stack([*sent["x"].values(), np.ones(count)])
        expected = np.linalg.lstsq(design[own], sent["y"][own])[0][:2]
        assert list(client.state(f"{name}.1").slopes.values()) == approx(expected, 1e-10)


def test_single_segment_of_format_1_cannot_be_partly_forgotten():
    model = Regression.from_bytes((DIRECTORIES[0] / "regression.zip").read_bytes())
    for bounds in (100, 200), (LEARNED - 600, LEARNED - 500):
        with pytest.raises(InputError, match="only be forgotten together"):
            model.forget(*bounds)
    assert model.forget(LEARNED - 10).n == 10


@pytest.mark.parametrize(
    ("window", "stored", "windowed", "fit"),
    [
        (1000, "all", False, "forecast"),
        (1000, "recent", True, "forecast"),
        (50, "recent", True, "forecast"),
        (50, "all", True, "all"),
        (1000, "sgd", False, "sgd"),
    ],
)
def test_a_default_fit_that_format_1_filled_in_becomes_the_default(window, stored, windowed, fit):
    settings = Settings.load(f'{{"window": {window}, "default_fit": "{stored}"}}')
    assert (settings.windowed, settings.default_fit) == (windowed, fit)


def test_a_state_of_format_1_whose_window_is_no_longer_accepted():
    state = State.load(b'{"n": 0, "settings": {"window": "6M", "default_fit": "recent"}}')
    assert state.settings.span == 360
