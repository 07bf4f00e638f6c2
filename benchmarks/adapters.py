"""`predict_one` and the adapters, beside river's and scikit-learn's own linear models."""

from datetime import datetime
from functools import partial
from itertools import product

from river import datasets, evaluate, linear_model, metrics, optim, preprocessing
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.preprocessing import StandardScaler

from benchmarks.causes import explain_learning
from benchmarks.engine import generate_pairs, generate_plane
from benchmarks.timing import compare_timers, make_timer, print_header, print_row
from streamlr import Regression
from streamlr.adapters import RiverRegressor, SklearnRegressor

DATASETS = "TrumpApproval", "ChickWeights", "SP500Stocks", "AirlinePassengers", "WaterFlow"
LEARNING_RATES, INTERCEPT_RATES = (0.001, 0.005, 0.01, 0.03, 0.1), (0.01, 0.1, 0.3, 0.5)


def create_pipeline(learning_rate=0.01, intercept_rate=0.1):
    """Return river's linear model, by default as its manual tunes it."""
    line = linear_model.LinearRegression(optim.SGD(learning_rate), intercept_lr=intercept_rate)
    return preprocessing.StandardScaler() | line


def make_progressive_timer(create_model, learn_name, pairs):
    def run():
        model = create_model()
        predict, learn = model.predict_one, getattr(model, learn_name)
        for x, y in pairs:
            predict(x)
            learn(x, y)

    return make_timer(run, len(pairs))


def benchmark_progressive_speed():
    print_header("Predicting and then learning each observation, beside river's scaler and SGD")
    for p in 1, 3, 8:
        own_pairs, pairs = generate_pairs(p)
        peer = make_progressive_timer(create_pipeline, "learn_one", pairs)
        case = f"a dict of {p} features" if p > 1 else "one x"
        own = make_progressive_timer(Regression, "learn", own_pairs)
        compare_timers(f"`Regression`, {case}", own, peer, 2, cause=partial(explain_learning, own))
        adapter = make_progressive_timer(RiverRegressor, "learn_one", pairs)
        compare_timers(f"`RiverRegressor`, {case}", adapter, peer)


def benchmark_sklearn(n=200_000, size=1000):
    print_header("`SklearnRegressor` with 8 features, time per observation")
    x, y = generate_plane(n, 8)
    batches = [(x[start : start + size], y[start : start + size]) for start in range(0, n, size)]

    def learn_own():
        model = SklearnRegressor()
        for batch in batches:
            model.partial_fit(*batch)

    def learn_peer():
        scaler, model = StandardScaler(), SGDRegressor(shuffle=False)
        for rows, targets in batches:
            model.partial_fit(scaler.partial_fit(rows).transform(rows), targets)

    case = f"`partial_fit` of {size:,} rows, beside the scaler and SGD"
    compare_timers(case, make_timer(learn_own, n), make_timer(learn_peer, n))
    compare_timers(
        f"`fit` of {n:,} rows, beside `LinearRegression`",
        make_timer(lambda: SklearnRegressor().fit(x, y), n),
        make_timer(lambda: LinearRegression().fit(x, y), n),
    )


def measure_mae(rows, model):
    return evaluate.progressive_val_score(rows, model, metrics.MAE()).get()


def benchmark_progressive_mae():
    columns = "`RiverRegressor`", "river, as in its manual", "river, best of 20 in hindsight"
    print_header("Progressive MAE on river's bundled data", "Data", *columns)
    for name in DATASETS:
        rows = [
            ({key: v.timestamp() if isinstance(v, datetime) else v for key, v in x.items()}, y)
            for x, y in getattr(datasets, name)()
        ]
        grid = product(LEARNING_RATES, INTERCEPT_RATES)
        best = min(measure_mae(rows, create_pipeline(*rates)) for rates in grid)
        errors = measure_mae(rows, RiverRegressor()), measure_mae(rows, create_pipeline()), best
        print_row(name, *(f"{error:.3f}" for error in errors))


def main():
    benchmark_progressive_speed()
    benchmark_sklearn()
    benchmark_progressive_mae()
