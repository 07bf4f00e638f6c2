"""Every fit of any model has a view, and answers queries."""

import shutil
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from pydantic_core import to_json

from streamlr import Client, Regression, StreamlrError
from streamlr.core.formatting.fits import FitFormatter
from streamlr.plotting import queries
from streamlr.plotting.data import PlotData
from streamlr.plotting.view import build_view
from streamlr.web.server import WebServer
from tests.formats.sample import MODELS
from tests.servers import RedisServer, run_worker_thread
from tests.web.conftest import run_in_thread

SETTINGS = [{}, {"window": 5}, {"half_life": 3}, {"intercept": False}, {"window": "1h"}]
CURVES = "quadratic", "log", "exponential", "power"
QUERIES = queries.predict_y, queries.solve_for_x
QUERY_INPUTS = ["", "5", "now", "1e300", "-0", "soon"]


def generate_degenerate_model(random):
    n = random.choice([0, 1, 2, 3, 40, 400])
    x = random.choice([0, 1e-120, 1, 1e120]) * random.normal(size=n)
    y = random.choice([0, 1, 1e100]) * (random.normal(size=n) + 20 * (np.arange(n) > n / 2))
    times = np.datetime64("2027-01-01") + np.arange(n).astype("timedelta64[m]")
    if n and random.random() < 0.5:
        y[random.integers(n)], times[random.integers(n)] = 1e30, np.datetime64("1970-01-02")
    shapes = [x, times, {"a": x, "b": np.ones(n), "when": times}, {"a": x, "b": 2 * x}]
    shape = shapes[random.integers(4)]
    has_curve = not isinstance(shape, dict) and random.random() < 0.5
    model = Regression(
        **random.choice(SETTINGS), curve=random.choice(CURVES) if has_curve else "linear"
    )
    events = model.learn(shape, y, random.choice([1, 1e-9]), times)
    if n > 3 and random.random() < 0.3:
        model.forget(int(random.integers(1, n)), None)
    if random.random() < 0.3:
        with suppress(StreamlrError):
            model.set_baseline(until=20)
    return model, events


@pytest.mark.parametrize("seed", range(3))
def test_every_fit_of_degenerate_data_has_view(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        model, events = generate_degenerate_model(random)
        state = model.state
        data = PlotData(state, model.points(), model.history(), events)
        formatters = [
            FitFormatter.from_state(state, name) for name in ("forecast", "recent", "all")
        ]
        with suppress(StreamlrError):
            formatters.append(FitFormatter(state, model.between(2, 30), "range"))
        for formatter in formatters:
            inputs = {name: str(random.choice(QUERY_INPUTS)) for name in ("x", "y", "x.a", "x.b")}
            results = [queries.run_query(query, formatter, inputs) for query in QUERIES]
            view = build_view(
                formatter, data, [result.marker for result in results if result.marker]
            )
            text = to_json(
                [
                    view["cards"],
                    view["notices"],
                    view["statistics"],
                    results,
                    queries.build_form(formatter),
                ]
            )
            assert not {b"None", b"nan", b"inf"} & set(text.replace(b".", b" ").split())


def test_format_1_model_is_shown_before_and_after_upgrade(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "formats/format1/dump.rdb", tmp_path)

    with RedisServer(tmp_path) as redis, Client(redis.url) as client:
        assert_models_are_shown(redis.url)
        with run_worker_thread(redis.url):
            for name in MODELS:
                client.wait(name)
            assert_models_are_shown(redis.url)


def assert_models_are_shown(url):
    with (
        run_in_thread(WebServer(url, port=0)) as web,
        httpx.Client(base_url=web.address, timeout=60) as http,
    ):
        for name in MODELS:
            view = http.get("/dashboard/model", params={"model": name, "x": 5}).json()
            assert view["view"]["figures"][0]["title"] == "Points and line"
            assert view["prediction"]["value"].startswith("y = ")
            assert f'streamlr_current_slope{{model="{name}"}}' in http.get("/metrics").text
