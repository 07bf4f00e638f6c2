"""Baselines through the service equal those of a Regression."""

import asyncio

import numpy as np
import pytest

from streamlr import AsyncClient, Regression
from streamlr.errors import InputError, NoFitError, UnknownModelError
from tests.client.conftest import generate_line
from tests.servers import run_worker_thread
from tests.worker.measure import assert_matches_regression, drain_backlog

X, Y = generate_line(2, 400)
Y[300:] -= 3
T = 1.7e9 + np.arange(400)


@pytest.mark.parametrize("name", ["m", "m.a"])
@pytest.mark.parametrize("line", [{"until": 200}, {"slope": 2, "intercept": 0.1}])
def test_baseline_equals_a_regression_across_restarts(server, redis_backed_client, name, line):
    client = redis_backed_client
    client.create("m", key_field="key" if "." in name else None)
    model = Regression(**client.state("m").settings.model_dump())
    client.push(name, X[:250], Y[:250], t=T[:250])  # the command follows this backlog
    model.learn(X[:250], Y[:250], t=T[:250])
    with run_worker_thread(server.url):
        assert client.set_baseline(name, **line) == model.set_baseline(**line)
    client.push(name, X[250:], Y[250:], t=T[250:])
    model.learn(X[250:], Y[250:], t=T[250:])
    drain_backlog(server.url)
    assert_matches_regression(client, name, model)
    assert client.state("m").drift.status == "drifted"
    assert client.compare_baseline(name, 301) == model.compare_baseline(301)
    assert client.compare_baseline(name, 301).bias == pytest.approx(-3, abs=0.15)
    with run_worker_thread(server.url):
        client.clear_baseline(name)
    assert client.state(name).baseline is None
    with pytest.raises(NoFitError, match="no baseline"):
        client.compare_baseline(name)


def test_given_line_may_precede_the_observations(server, client_with_worker):
    async def get_bias():
        async with AsyncClient(server.url) as client:
            await client.create("m")
            await client.set_baseline("m", slopes={"b": np.float32(2), "a": 1}, intercept=1)
            state = await client.push("m", {"a": [1, 2], "b": [0, 5]}, [3, 14], wait=True)
            return state.baseline.bias

    assert asyncio.run(get_bias()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("m", {"slope": 1}, InputError, "name one, as in m.KEY"),
        ("m.b", {"slope": 1}, UnknownModelError, "'b'"),
        ("other", {"slope": 1}, UnknownModelError, "'other'"),
        ("m.a", {"slope": float("nan")}, InputError, "slope is nan"),
        ("m.a", {"slope": 1, "slopes": {"x": 2}}, InputError, "give slope or slopes"),
        ("m.a", {"slopes": [1, 2]}, InputError, "slopes must map"),
        ("m.a", {"slopes": {"load": 1}}, InputError, "a slope for x"),
        ("m.a", {"until": 1}, NoFitError, "no line to freeze"),
    ],
)
def test_invalid_baseline_changes_nothing(client_with_worker, name, arguments, error, message):
    client_with_worker.push("m", X, Y, key="a", wait=True)
    with pytest.raises(error, match=message):
        client_with_worker.set_baseline(name, **arguments)
    assert client_with_worker.state("m.a").baseline is None
