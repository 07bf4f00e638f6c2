"""Correct digits, against exact fractions."""

import duckdb
import numpy as np
import pandas as pd
import statsmodels.api as sm
from river import metrics, utils
from scipy.stats import linregress

from benchmarks.timing import print_header, print_row
from streamlr import Regression
from tests.exact import (
    compute_exact_slopes,
    count_correct_digits,
    fit_exactly,
    generate_hard_streams,
)


def compute_river_r2(x, y, line):
    """Return river's rolling R², which scores predictions, for those of the exact `line`."""
    metric = utils.Rolling(metrics.R2, window_size=1000)
    predictions = [float(line.intercept + line.slope * type(line.slope)(a)) for a in x.tolist()]
    for b, prediction in zip(y.tolist(), predictions, strict=True):
        metric.update(b, prediction)
    return metric.get()


def report_multiple_features():
    print_header("Fewest correct digits among the slopes", "Data", "streamlr", "numpy lstsq")
    longley, rng = sm.datasets.longley.load_pandas(), np.random.default_rng(7000)
    tables = {"NIST's Longley": (longley.exog.to_numpy(), longley.endog.to_numpy())}
    for p in 3, 8, 32:
        x = rng.normal(size=(20_000, p))
        y = x.sum(axis=1) + rng.normal(size=len(x))
        x[:, 0] += 1.8e9
        tables[f"{p} features, one a Unix time"] = x, y
    for name, (x, y) in tables.items():
        model, truths = Regression(), compute_exact_slopes(x, y)
        model.learn(x, y)
        fits = model.state.slopes.values(), np.linalg.lstsq(sm.add_constant(x), y)[0][1:]
        print_row(
            name,
            *(
                f"{min(map(count_correct_digits, slopes, truths, strict=False)):.1f}"
                for slopes in fits
            ),
        )


def main():
    print_header(
        "Correct digits of slope / R² on 200,000 points, and of R² on the last 1,000",
        "Stream", "streamlr", "DuckDB regr_slope / regr_r2", "scipy linregress",
        "streamlr window", "river rolling R²",
    )  # fmt: skip
    for name, (x, y) in generate_hard_streams(np.random.default_rng(7000), 200_000).items():
        truth, window = fit_exactly(x, y), fit_exactly(x[-1000:], y[-1000:])
        model, scipy = Regression(), linregress(x, y)
        model.learn(x, y)
        table = duckdb.connect().register("t", pd.DataFrame({"x": x, "y": y}))
        fits = [
            (model.state.slope, model.state.r2),
            table.sql("select regr_slope(y, x), regr_r2(y, x) from t").fetchall()[0],
            (scipy.slope, scipy.rvalue**2),
        ]
        print_row(
            name,
            *(
                f"{count_correct_digits(m, truth.slope):.1f} / "
                f"{count_correct_digits(r2, truth.r2):.1f}"
                for m, r2 in fits
            ),
            *(
                f"{count_correct_digits(r2, window.r2):.1f}"
                for r2 in (model.state.recent.r2, compute_river_r2(x, y, window))
            ),
        )
    report_multiple_features()
