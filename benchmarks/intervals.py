"""The coverage and width of the default 95% intervals on synthetic streams."""

import numpy as np
from scipy.signal import lfilter

from benchmarks.timing import print_header, print_row
from streamlr import Regression


def _generate_ar1(rng, n, phi):
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=n + 2000))[2000:]


def _generate_times(n):
    return np.arange(n) / n


# The required coverage of the true slope, and a function that generates x and the noise.
KINDS = {
    "independent errors": (0.90, lambda rng, n: rng.normal(size=(2, n))),
    "independent, time as x": (0.90, lambda rng, n: (_generate_times(n), rng.normal(size=n))),
    "noise growing with x": (
        0.88,
        lambda rng, n: (x := rng.uniform(0, 9, n), x * rng.normal(size=n)),
    ),
    "the same, skewed x": (
        0.88,
        lambda rng, n: (x := rng.lognormal(size=n), x * rng.normal(size=n)),
    ),
    "the same, time as x": (
        0.88,
        lambda rng, n: (x := _generate_times(n), (0.1 + x) * rng.normal(size=n)),
    ),
    "correlation 0.5, time as x": (
        0.85,
        lambda rng, n: (_generate_times(n), _generate_ar1(rng, n, 0.5)),
    ),
    "correlation 0.9, time as x": (
        0.85,
        lambda rng, n: (_generate_times(n), _generate_ar1(rng, n, 0.9)),
    ),
    "correlation 0.9, slow x": (
        0.85,
        lambda rng, n: (_generate_ar1(rng, n, 0.95), _generate_ar1(rng, n, 0.9)),
    ),
    "correlation 0.9, shuffled x": (
        0.85,
        lambda rng, n: (rng.normal(size=n), _generate_ar1(rng, n, 0.9)),
    ),
    "slow noise under white": (
        0.80,
        lambda rng, n: (_generate_times(n), rng.normal(size=n) + _generate_ar1(rng, n, 0.95)),
    ),
    "slower noise under white": (
        0.80,
        lambda rng, n: (_generate_times(n), rng.normal(size=n) + 0.5 * _generate_ar1(rng, n, 0.99)),
    ),
}


def measure_coverage(kind, n, seeds, **settings):
    """Return the coverage of the slope's intervals, and their median width over the ideal one."""
    errors, half_widths = [], []
    for seed in seeds:
        x, noise = KINDS[kind][1](np.random.default_rng(seed), n)
        model = Regression(**settings)
        model.learn(x, 3 * x + noise)
        fit = model.state.fit()
        errors.append(abs(fit.slope - 3))
        half_widths.append(fit.slope_ci[1] - fit.slope)
    coverage = np.mean(np.array(errors) <= half_widths)
    return coverage, np.median(half_widths) / np.quantile(errors, 0.95)


def main():
    sizes = 100, 1000, 10_000
    print_header(
        "Share of 95% slope intervals that hold (width over the one needed), 300 streams each",
        "Stream", *(f"{n:,} points" for n in sizes), "Textbook, 1,000", "Target",
    )  # fmt: skip
    seeds = range(5000, 5300)
    for kind, (target, _) in KINDS.items():
        cells = ("{:.0%} ({:.1f})".format(*measure_coverage(kind, n, seeds)) for n in sizes)
        textbook, _ = measure_coverage(kind, 1000, seeds, intervals="textbook", default_fit="all")
        print_row(kind, *cells, f"{textbook:.0%}", f"{target:.0%}")
