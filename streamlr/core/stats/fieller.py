"""The interval of an inverse prediction: every x whose prediction interval contains the given y.

E. C. Fieller, "Some problems in interval estimation", 1954. The band's squared half-width is
quadratic in x, so each endpoint is a root. With heteroscedastic noise or a random walk, the band is
piecewise quadratic, and each iteration solves the piece that contains the previous root.
"""

import math
from typing import Any

import numpy as np

from streamlr.core.stats.fit import get_t_quantile
from streamlr.core.stats.intervals import MIN_NOISE_SCALE
from streamlr.core.stats.line import Line

MAX_PIECES = 4


def compute_interval(line: Line, x: list[Any], j: int) -> tuple[Any, Any]:
    """Return the interval of feature `j` around the solution `x`. An unbounded end is NaN."""
    with np.errstate(all="ignore"):
        return _find_endpoint(line, x, j, side=-1), _find_endpoint(line, x, j, side=1)


def _find_endpoint(line: Line, x: list[Any], j: int, side: int) -> Any:
    assert line.margins
    end, slope = x[j], abs(line.slopes[j])
    for _ in range(MAX_PIECES if line.margins.noise_scale or line.margins.random_walk else 1):
        a, b, c = _get_band_coefficients(
            line, x, j, near=np.where(np.isnan(end), side * math.inf, end)
        )
        # The nearest d > 0 with (slope·d)² = a + 2·side·b·d + c·d².
        b, c = side * b / slope, c / slope / slope
        divisor = np.sqrt(b * b + (1 - c) * a) - b
        distance = np.where(divisor > 0, a / divisor / slope, math.nan)
        end = x[j] + side * np.where(a > 0, distance, 0.0)
    return end


def _get_band_coefficients(line: Line, x: list[Any], j: int, near: Any) -> tuple[Any, Any, Any]:
    """Return a, b and c of the squared half-width a + 2·b·d + c·d², on the piece at `near`.

    d is the displacement of feature `j` from `x`.
    """
    margins, fit = line.margins, line.fit
    assert margins
    t2, (line_term, noise) = get_t_quantile(margins.dof, line.level) ** 2, line.get_band(x)
    direction = [row[j] if j < len(row) else 0.0 for row in margins.slope_factor]
    b = t2 * sum(step * z for step, z in zip(direction, line.whiten_x(x), strict=True))
    c = t2 * sum(step * step for step in direction)
    if margins.random_walk:
        diffusion, drift_variance = margins.random_walk
        is_beyond, horizon = near > fit.max_x, np.maximum(x[0] - fit.max_x, 0)
        line_term = line_term - ~is_beyond * t2 * horizon * (diffusion + drift_variance * horizon)
        b = b + is_beyond * t2 * (diffusion / 2 + drift_variance * horizon)
        c = c + is_beyond * t2 * drift_variance
    if (scale := margins.noise_scale) and scale.column == j:
        base_noise = get_t_quantile(fit.dof, line.level) * (fit.noise_sd or 0.0)
        rate = scale.slope + scale.abs_slope * np.sign(near - scale.center)
        varies = scale.base + rate * (near - scale.center) > MIN_NOISE_SCALE
        noise = base_noise * np.where(
            varies, scale.base + rate * (x[j] - scale.center), MIN_NOISE_SCALE
        )
        rate = base_noise * np.where(varies, rate, 0.0)
        return line_term + noise * noise, b + noise * rate, c + rate * rate
    return line_term + noise * noise, b, c
