"""Least squares in exact rational arithmetic: the oracle for accuracy."""

import math
from fractions import Fraction
from operator import mul
from typing import NamedTuple


class ExactFit(NamedTuple):
    slope: Fraction
    intercept: Fraction
    r2: Fraction
    sse: Fraction


def _to_scaled_integers(values):
    ratios = [float(value).as_integer_ratio() for value in values]
    scale = max(denominator for _, denominator in ratios)
    return [numerator * (scale // denominator) for numerator, denominator in ratios], scale


def fit_exactly(x, y):
    (x, x_scale), (y, y_scale), n = _to_scaled_integers(x), _to_scaled_integers(y), len(x)
    sum_x, sum_y = sum(x), sum(y)
    sxx = Fraction(n * sum(a * a for a in x) - sum_x**2, n * x_scale**2)
    syy = Fraction(n * sum(b * b for b in y) - sum_y**2, n * y_scale**2)
    products = sum(a * b for a, b in zip(x, y, strict=True))
    sxy = Fraction(n * products - sum_x * sum_y, n * x_scale * y_scale)
    slope = sxy / sxx
    intercept = Fraction(sum_y, n * y_scale) - slope * Fraction(sum_x, n * x_scale)
    return ExactFit(slope, intercept, slope * sxy / syy, syy - slope * sxy)


def count_correct_digits(value, truth):
    """Return how many leading digits of `value` agree with `truth`, up to 16."""
    if value is None or not math.isfinite(value):
        return 0.0
    error = abs(Fraction(value) - truth) / abs(truth)
    return min(16.0, max(0.0, -math.log10(error))) if error else 16.0


def generate_hard_streams(rng, n):
    """Return streams on which running sums lose precision, by name."""
    x, noise = rng.normal(size=(2, n))
    clock = 1.8e9 + (rng.random(n) + 0.5).cumsum() / 1000
    first = (x == x[0]) * 1.0
    return {
        "ordinary": (x, 3 * x + noise),
        "Unix time as x": (clock, 0.5 * (clock - 1.8e9) + noise),
        "near-perfect fit": (x, 3 * x + 7 + 1e-9 * noise),
        "large offset in y": (x, 1e12 + 3 * x + noise),
        "first point far away": (x + 1e9 * first, 3 * x + noise - 2e9 * first),
        "first point at zero": ((1 - first) * clock, 5 * (clock - 1.8e9) + noise + 100 * first),
        "first x nearly equal": (x * (1e-9 + (abs(x).cumsum() > 200)), 3 * x + noise),
    }


def compute_exact_slopes(x, y):
    """Return the slopes for a table `x`, by elimination on the centered normal equations."""
    columns, scales = zip(*map(_to_scaled_integers, [*x.T, y]), strict=True)
    n, sums = len(y), list(map(sum, columns))
    rows = [
        [
            Fraction(n * sum(map(mul, a, b, strict=False)) - sa * sb)
            for b, sb in zip(columns, sums, strict=True)
        ]
        for a, sa in zip(columns[:-1], sums, strict=False)
    ]
    for j in range(len(rows)):
        pivot = rows[j] = [value / rows[j][j] for value in rows[j]]
        for i, row in enumerate(rows):
            if i != j:
                rows[i] = [a - row[j] * b for a, b in zip(row, pivot, strict=True)]
    return [row[-1] * scale / scales[-1] for row, scale in zip(rows, scales, strict=False)]
