"""Synthetic streams for evaluating the drift monitor: y = 3x + noise, unless stated otherwise."""

import numpy as np
from scipy.signal import lfilter


def _filter_ar1(noise, phi):
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], noise)


def _generate_cycle(n):
    return np.sqrt(2) * np.sin(np.arange(n) * 2 * np.pi / 288)


def _add_line(x, noise):
    return x, 3 * x + noise


# Each takes a generator, Gaussian x and noise, and n. Nothing changes, so every alarm is false.
STATIONARY = {
    "gaussian": lambda rng, x, e, n: _add_line(x, e),
    "heavy_tails": lambda rng, x, e, n: _add_line(x, rng.standard_t(3, n) / np.sqrt(3)),
    "skewed": lambda rng, x, e, n: _add_line(x, rng.exponential(size=n) - 1),
    "fanning": lambda rng, x, e, n: _add_line(x, e * (0.3 + np.abs(x)) / 1.25),
    "correlated": lambda rng, x, e, n: _add_line(x, _filter_ar1(e, 0.8)),
    "very_correlated": lambda rng, x, e, n: _add_line(x, _filter_ar1(e, 0.95)),
    "spikes": lambda rng, x, e, n: _add_line(x, e * np.where(rng.random(n) < 0.001, 30, 1)),
    "daily_cycle": lambda rng, x, e, n: _add_line(_generate_cycle(n) + 0.1 * x, e),
    "time_as_x": lambda rng, x, e, n: _add_line(np.arange(n) / 1000, e),
    "rounded": lambda rng, x, e, n: (x, np.round(3 * x + e)),
    "wandering_x": lambda rng, x, e, n: _add_line(_filter_ar1(x, 0.999), e),
    "random_walk_x": lambda rng, x, e, n: _add_line(np.cumsum(x) / 30, e),
    "counts": lambda rng, x, e, n: (load := rng.uniform(0, 5, n), rng.poisson(1 + 2 * load)),
    "rare_counts": lambda rng, x, e, n: (load := rng.uniform(0, 1, n), rng.poisson(0.1 * load)),
    "weak": lambda rng, x, e, n: (x, 0.1 * x + e),
    "odd_units": lambda rng, x, e, n: (1.8e9 + 1e4 * x, 1e-9 * (3 * x + e) + 1e-3),
    "lognormal": lambda rng, x, e, n: _add_line(np.exp(x), np.exp(e)),
    "two_values_of_x": lambda rng, x, e, n: _add_line((x > 1) * 1.0, e),
    "moving_average": lambda rng, x, e, n: _add_line(x, lfilter(np.ones(8) / 8**0.5, 1, e)),
    "correlated_under_white": lambda rng, x, e, n: _add_line(
        x, e + _filter_ar1(rng.normal(size=n), 0.95)
    ),
    "time_and_correlated": lambda rng, x, e, n: _add_line(np.arange(n) / 100, _filter_ar1(e, 0.9)),
    "cycle_and_fanning": lambda rng, x, e, n: _add_line(z := _generate_cycle(n), e * (2 + z) / 2),
    "wandering_counts": lambda rng, x, e, n: (
        z := 20 + 4 * _filter_ar1(x, 0.99),
        rng.poisson(np.abs(z)),
    ),
    "wandering_and_skewed": lambda rng, x, e, n: _add_line(
        _filter_ar1(x, 0.995), rng.exponential(size=n)
    ),
    "noiseless": lambda rng, x, e, n: (z := np.arange(n) * 0.1, 0.7 * z + 5),
}

# The right cause, and what is added to y, given x, the noise and the distance past the change.
CHANGES = {
    "level_1": ("level", lambda x, e, k: 1.0),
    "level_half": ("level", lambda x, e, k: 0.5),
    "slope_1": ("slope", lambda x, e, k: -x),
    "slope_half": ("slope", lambda x, e, k: -0.5 * x),
    "noise_2": ("noise", lambda x, e, k: e),
    "noise_1.5": ("noise", lambda x, e, k: 0.5 * e),
    "relation_lost": ("slope", lambda x, e, k: -3 * x),
    "slope_ramp": ("slope", lambda x, e, k: -x * np.clip(k / 2000, 0, 1)),
}


def generate_stationary(kind, seed, n):
    rng = np.random.default_rng(seed)
    return STATIONARY[kind](rng, *rng.normal(size=(2, n)), n)


def generate_changing(kind, seed, n, at):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    past = np.arange(n) - at
    return _add_line(x, noise + CHANGES[kind][1](x, noise, past) * (past >= 0))
