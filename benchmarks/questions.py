"""The time of queries, against statsmodels with all the data in memory."""

import asyncio
import json
from functools import partial

import numpy as np
import redis.asyncio
import statsmodels.api as sm

from benchmarks.river_worker import RiverModel
from benchmarks.service import PUSH_CAUSE, STATE_CAUSE
from benchmarks.testbed import start_testbed
from benchmarks.timing import (
    compare_timers,
    generate_line,
    make_repeat_timer,
    make_timer,
    print_header,
)
from streamlr import AsyncClient, Regression

N = 1_000_000


def fit_ols(x, y):
    return sm.OLS(y, sm.add_constant(x)).fit()


def benchmark_in_process(x, y):
    model, fitted = Regression(), fit_ols(x, y)
    model.learn(x, y)

    def predict_statsmodels(values):
        return fitted.get_prediction(sm.add_constant(values, has_constant="add")).conf_int(obs=True)

    timers = (
        make_repeat_timer(partial(model.predict, 2.0), 500),
        make_repeat_timer(partial(predict_statsmodels, np.array([2.0])), 50),
    )
    compare_timers("`predict`, one x with its intervals", *timers)
    compare_timers(
        "`predict`, 1,000,000 x",
        make_timer(partial(model.predict, x)),
        make_timer(partial(predict_statsmodels, x)),
    )
    for name, since in ("the last 100", N - 100), ("half of 1,000,000", N // 2):
        refit_timer = make_repeat_timer(
            lambda since=since: fit_ols(x[since:], y[since:]).conf_int(), 5
        )
        compare_timers(
            f"`between`, {name}",
            make_repeat_timer(partial(model.between, since + 1), 200),
            refit_timer,
        )

    def run_river(pairs, model):
        for x, y in pairs:
            model.line.predict_one(model.scaler.transform_one({"x": x}))
            model.learn({"x": x}, y)

    def run_streamlr(pairs):
        for x, y in pairs:
            model.predict(x)
            model.learn(x, y)

    pairs = list(zip(x[:2000].tolist(), y[:2000].tolist(), strict=True))
    runs = (
        make_timer(partial(run_streamlr, pairs), 2000),
        make_timer(partial(run_river, pairs, RiverModel()), 2000),
    )
    compare_timers("`predict` and then `learn` of each point, beside river", *runs)


def benchmark_through_redis(testbed, x, y):
    testbed.client.push("m", x, y, wait=True)
    refit_timer = make_repeat_timer(lambda: fit_ols(x[N // 2 :], y[N // 2 :]).conf_int(), 5)
    between = make_repeat_timer(partial(testbed.client.between, "m", N // 2 + 1), 50)
    compare_timers("`Client.between`, half of 1,000,000", between, refit_timer)

    with asyncio.Runner() as runner:
        client, db = AsyncClient(testbed.url), redis.asyncio.Redis.from_url(testbed.url)

        async def repeat(action):
            for _ in range(1000):
                await action()

        async def get_state():
            json.loads(await db.get("streamlr:{m}:state"))

        def make_async_timer(action, *arguments):
            return make_timer(lambda: runner.run(repeat(partial(action, *arguments))), 1000)

        state = make_async_timer(client.state, "m"), make_async_timer(get_state)
        compare_timers(
            "`AsyncClient.state`, beside redis.asyncio's GET and json.loads",
            *state,
            0.67,
            cause=STATE_CAUSE,
        )
        push = (
            make_async_timer(client.push, "m", 1.0, 3.0),
            make_async_timer(db.xadd, "bare", {"x": 1.0, "y": 3.0}),
        )
        compare_timers(
            "`AsyncClient.push` of one, beside its bare XADD", *push, 0.5, cause=PUSH_CAUSE
        )
        runner.run(client.close())
        runner.run(db.aclose())


def main():
    print_header("Questions, time per call; the peer is statsmodels unless named")
    x, y = generate_line(N)
    benchmark_in_process(x, y)
    with start_testbed() as testbed:
        benchmark_through_redis(testbed, x, y)
