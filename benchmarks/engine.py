"""`Regression`, with no server."""

from functools import partial

import numpy as np
import polars as pl
from polars_ols import RollingKwargs, compute_rolling_least_squares
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import StandardScaler

from benchmarks.causes import explain_learning
from benchmarks.river_worker import RiverModel
from benchmarks.timing import compare_timers, generate_line, make_timer, print_header
from streamlr import Regression

BATCH = 65_536
N = 32 * BATCH
WINDOW = 1000


def generate_plane(n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p))
    return x, x.sum(axis=1) + rng.normal(size=n)


def generate_demand(n):
    """Return Unix times 5 minutes apart, and a y with a daily cycle and a wandering level."""
    t, (steps, noise) = 1.7e9 + 300.0 * np.arange(n), np.random.default_rng(0).normal(size=(2, n))
    return t, 50 + 20 * np.sin(2 * np.pi * t / 86_400) + 0.2 * steps.cumsum() + noise


def generate_pairs(p):
    """Return the same (x, y) pairs for streamlr, where one x is a number, and as river's dicts."""
    x, y = generate_plane(25_000, p)
    rows = [{f"x{j}": value for j, value in enumerate(row)} for row in x.tolist()]
    pairs = list(zip(rows, y.tolist(), strict=True))
    return pairs if p > 1 else list(zip(x[:, 0].tolist(), y.tolist(), strict=True)), pairs


def make_batch_timer(columns, size=BATCH, **settings):
    def learn():
        model = Regression(**settings)
        for start in range(0, len(columns["y"]), size):
            model.learn(**{name: values[start : start + size] for name, values in columns.items()})

    return make_timer(learn, len(columns["y"]))


def make_sklearn_timer(x, y, size=BATCH):
    table = x.reshape(len(y), -1)

    def learn():
        scaler, model = StandardScaler(), SGDRegressor(shuffle=False)
        for start in range(0, len(y), size):
            batch = table[start : start + size]
            model.partial_fit(scaler.partial_fit(batch).transform(batch), y[start : start + size])

    return make_timer(learn, len(y))


def make_single_timer(kind, pairs):
    def learn():
        model = kind()
        for x, y in pairs:
            model.learn(x, y)

    return make_timer(learn, len(pairs))


def benchmark_batches():
    print_header("Regression.learn in batches of 65,536 beside scikit-learn, time per observation")

    def compare_case(name, x, y, target=2, size=BATCH):
        timers = make_batch_timer({"x": x, "y": y}, size), make_sklearn_timer(x, y, size)
        compare_timers(name, *timers, target, cause=partial(explain_learning, timers[0]))

    x, y = generate_line(N)
    compare_case("one x", x, y, 2.7)
    for p in 3, 8, 32:
        compare_case(f"{p} features", *generate_plane(N // 2, p))
    slopes = np.random.default_rng(1).normal(0, 2, N // 4096).repeat(4096)
    compare_case("a slope that changes every 4,096", x, y + slopes * x)
    compare_case("a new model for 4,000 rows of a line", x[:4000], y[:4000])
    compare_case("a new model for 4,000 rows with a daily cycle", *generate_demand(4000))
    compare_case("batches of 100", x[:50_000], y[:50_000], size=100)


def benchmark_single_observations():
    print_header("Regression.learn, one observation a call, beside river")
    for p in 1, 3, 8:
        own_pairs, pairs = generate_pairs(p)
        case = f"a dict of {p} features" if p > 1 else "one x"
        own, peer = make_single_timer(Regression, own_pairs), make_single_timer(RiverModel, pairs)
        compare_timers(case, own, peer, 2, cause=partial(explain_learning, own))


def benchmark_settings():
    print_header("Regression.learn beside its own default, time per observation")
    x, y = generate_line(N)
    w, t = np.random.default_rng(2).uniform(1, 2, N), 1.8e9 + np.arange(N) / 100
    default = make_batch_timer({"x": x, "y": y})
    for case, more, selected in [
        ("weights", {"w": w}, {}),
        ("window of 50", {}, {"window": 50}),
        ("window of 100", {}, {"window": 100}),
        ("window of 100,000", {}, {"window": 100_000}),
        ("window of 0.5s, at 100 Hz", {"t": t}, {"window": "0.5s"}),
        ("window of 1s, at 100 Hz", {"t": t}, {"window": "1s"}),
        ("window of 10s, at 100 Hz", {"t": t}, {"window": "10s"}),
        ("window of 1h, at 100 Hz", {"t": t}, {"window": "1h"}),
        ("half-life of 500", {}, {"half_life": 500}),
        ("half-life of 1m", {"t": t}, {"half_life": "1m"}),
    ]:
        timer = make_batch_timer({"x": x, "y": y, **more}, **selected)
        compare_timers(case, timer, default, 0.5, cause=partial(explain_learning, timer))


def benchmark_rolling(p, n=200_000):
    """Compare `rolling` with polars-ols, which computes only the coefficients."""
    x, y = generate_plane(n, p)
    names = [f"x{j}" for j in range(p)]
    frame = pl.DataFrame(x, names).with_columns(y=y)
    coefficients = compute_rolling_least_squares(
        "y",
        *names,
        add_intercept=True,
        mode="coefficients",
        rolling_kwargs=RollingKwargs(window_size=WINDOW),
    )
    streamlr_timer = make_timer(lambda: Regression(window=WINDOW).rolling(x, y), n)
    case = f"{p} features" if p > 1 else "one x"
    compare_timers(
        case,
        streamlr_timer,
        make_timer(lambda: frame.select(coefficients), n),
        2,
        cause=partial(explain_learning, streamlr_timer),
    )


def main():
    benchmark_batches()
    benchmark_single_observations()
    benchmark_settings()
    print_header(
        f"Regression.rolling beside polars-ols, window of {WINDOW:,}, time per observation"
    )
    for p in 1, 3, 8:
        benchmark_rolling(p)
