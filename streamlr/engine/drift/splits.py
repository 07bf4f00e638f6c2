"""Finds the split at which a step, a turn (of the slope) or other noise best explains the scratch.

Every split is tried, as in R. E. Quandt, "Tests of the hypothesis that a linear regression system
obeys two separate regimes", 1960. The fit is generalised least squares for a given correlation.
With the unsplit line projected out first (Frisch and Waugh, 1933), a split needs only running sums.
A kink is the continuous turn of D. V. Hinkley, "Inference in two-phase regression", 1971.
"""

import math
from functools import partial
from typing import NamedTuple

from streamlr.core.stats.jittable import clip_magnitude, dot_product, fast_max, fast_min
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats
from streamlr.engine.drift.layout import MIN_AFTER, MIN_BEFORE
from streamlr.engine.drift.residuals import TINY, whiten
from streamlr.engine.jit.compiler import compiled

MIN_BEFORE_NOISE = 16  # observations
SINGULAR = 1e-9  # keeps a regressor that has nothing left from explaining anything
MIN_VARIANCE_RATIO, MAX_VARIANCE_RATIO = 0.02, 1e6  # so that one or two points prove neither


class Split(NamedTuple):
    """From index `at` on, step + turn·z is added to a line that moves by −(level + slope·z)."""

    explained: float
    at: int
    step: float
    turn: float
    level: float
    slope: float


@compiled
def find_best_splits(
    out: Struct, count: int, phi: float, older_count: float, is_continuous: bool
) -> tuple[Split, Split]:
    """Return the best step and turn. A turn that `is_continuous` is a kink, and has no step.

    `older_count` more observations are known to lie on the line that the errors were taken from.
    This leaves the errors of the unsplit line in `null_error`, and their innovations in
    `white_error`.
    """
    ones, zs = _project_out_line(out, count, phi, older_count)
    oo = oz = zz = oe = ze = 0.0
    for k in range(count - 1, -1, -1):
        out.oo[k], out.oz[k], out.zz[k], out.oe[k], out.ze[k] = oo, oz, zz, oe, ze
        o, z, e = out.white_root[k], out.white_z[k], out.white_error[k]
        oo, oz, zz, oe, ze = oo + o * o, oz + o * z, zz + z * z, oe + o * e, ze + z * e
    stop = count - MIN_AFTER + 1
    for k in range(stop):
        step, turn = _fit_split(out, k, ones, zs, is_continuous)
        out.step_explained[k], out.turn_explained[k] = step.explained, turn.explained
    step, _ = _fit_split(out, _find_best(out.step_explained[:stop]), ones, zs, is_continuous)
    _, turn = _fit_split(out, _find_best(out.turn_explained[:stop]), ones, zs, is_continuous)
    return step, turn


@partial(compiled, forceinline=True)
def _fit_split(
    out: Struct, k: int, ones: float, zs: float, is_continuous: bool
) -> tuple[Split, Split]:
    """Fit a step s, and one with a turn t, from `k` on. Two letters name a sum of products."""
    # At k they enter whole, and not whitened, since the point before had not changed.
    s, t = out.root[k], out.centered_z[k]
    o, z, e = out.white_root[k], out.white_z[k], out.white_error[k]
    so, sz, se = out.oo[k] + s * o, out.oz[k] + s * z, out.oe[k] + s * e
    to, tz, te = out.oz[k] + t * o, out.zz[k] + t * z, out.ze[k] + t * e
    ss = out.oo[k] + s * s - so * so * ones - sz * sz * zs
    st = out.oz[k] + s * t - so * to * ones - sz * tz * zs
    tt = out.zz[k] + t * t - to * to * ones - tz * tz * zs
    per_ss, least = 1 / (abs(ss) + SINGULAR), SINGULAR * (1 + out.zz[k])
    step = se * per_ss
    alone = Split(step * se, k, step, 0.0, step * so * ones, step * sz * zs)
    # The turn is about the z at which the split begins, or about that which fits best.
    pivot = clip_magnitude(t / (s + TINY), 1e6) if is_continuous else st * per_ss
    turn = (te - pivot * se) / (abs(tt - pivot * (2 * st - pivot * ss)) + least)
    step = (0.0 if is_continuous else step) - pivot * turn
    level, slope = (step * so + turn * to) * ones, (step * sz + turn * tz) * zs
    return alone, Split(step * se + turn * te, k, step, turn, level, slope)


@compiled
def _find_best(explained: Floats) -> int:
    """Return the latest of the splits that explain most."""
    candidates, largest = explained[MIN_BEFORE:], 0.0
    for i in range(len(candidates)):
        largest = fast_max(largest, candidates[i])
    index = len(explained) - 1
    while index > MIN_BEFORE and explained[index] < largest:
        index -= 1
    return index


@compiled
def _project_out_line(
    out: Struct, count: int, phi: float, older_count: float
) -> tuple[float, float]:
    """Make z and the errors orthogonal. Return 1 over the squared lengths of the root and z."""
    o, z, e = out.white_root[:count], out.white_z[:count], out.white_error[:count]
    whiten(o, out.root[:count], phi)
    whiten(z, out.z[:count], phi)
    whiten(e, out.error[:count], phi)
    older_ones = older_count * (1 - phi) ** 2
    older_zs = older_count * fast_min(
        dot_product(z, z) / (dot_product(out.z[:count], out.z) + TINY), 1 + phi * phi
    )
    ones = 1 / (dot_product(o, o) + older_ones + TINY)
    mean = dot_product(o, z) * ones
    for i in range(count):
        z[i] -= mean * o[i]
        out.centered_z[i] = out.z[i] - mean * out.root[i]
    zs = 1 / (dot_product(z, z) + older_zs + older_ones * mean * mean + SINGULAR)
    level, slope = dot_product(o, e) * ones, dot_product(z, e) * zs
    for i in range(count):
        e[i] -= level * o[i] + slope * z[i]
        out.null_error[i] = out.error[i] - level * out.root[i] - slope * out.centered_z[i]
    return ones, zs


@compiled
def compute_errors(split: Split, out: Struct, count: int) -> Floats:
    """Return the residuals that `split` leaves, after `find_best_splits`."""
    for i in range(count):
        after = i >= split.at
        level, slope = split.level - split.step * after, split.slope - split.turn * after
        out.split_error[i] = out.null_error[i] + level * out.root[i] + slope * out.centered_z[i]
    errors: Floats = out.split_error[:count]
    return errors


@compiled
def find_noise_split(innovations: Floats) -> tuple[float, int]:
    """Return the highest `get_variance_ratio` of a split, and its index. Old ones are sampled."""
    count, squares = len(innovations), dot_product(innovations, innovations)
    best, index, after, next_try = 0.0, count - MIN_AFTER, 0.0, count - MIN_AFTER
    for k in range(count - 1, MIN_BEFORE_NOISE - 1, -1):
        after += innovations[k] * innovations[k]
        if k == next_try:
            before = fast_max(squares - after, 0.0)
            old, new = before * (count - k), after * k
            if min(k, count - k) * (new - old) ** 2 > 2 * best * new * old:  # a bound, with no log
                ratio = get_variance_ratio(before, after, k, count - k)
                best, index = (ratio, k) if ratio > best else (best, index)
            next_try -= 1 + (count - k) // 12
    return best, index


@compiled
def get_variance_ratio(before: float, after: float, count_before: int, count_after: int) -> float:
    """Return the log-likelihood ratio of two variances to one, from their sums of squares."""
    old, new = before / count_before + TINY, after / count_after + TINY
    ratio, count = (
        fast_min(fast_max(new / old, MIN_VARIANCE_RATIO), MAX_VARIANCE_RATIO),
        count_before + count_after,
    )
    pooled = (count_before + count_after * ratio) / count
    return (count * math.log(pooled) - count_after * math.log(ratio)) / 2
