"""Finds where the newest observations have most likely changed, how, and with what evidence.

The score that raised the alarm is a poor guide, since a change of slope also makes residuals
larger. So a change of level, of slope and of noise are each fitted at their best split, and the
likeliest gives the cause. The evidence is a log-likelihood ratio, made robust: innovations are
winsorized, and the ratio is divided by what heavy tails and clustering would add to it without any
change.
"""

import math
from typing import NamedTuple

from streamlr.core.stats.jittable import (
    clip_magnitude,
    dot_product,
    fast_add,
    fast_max,
    fast_min,
    sum_values,
)
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats, N
from streamlr.engine.drift import cusum, residuals, splits
from streamlr.engine.drift.layout import LEVEL, MIN_AFTER, NOISE, SLOPE
from streamlr.engine.drift.residuals import HUGE, TINY, get_clipped_rms
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import REFERENCE_FIT

MIN_EVIDENCE = 7.0  # which suffices after a mature CUSUM has crossed
PARAMETER_PENALTY = 2.5  # what one more parameter must add to the log-likelihood
KINK_PENALTY = 4.5  # a kink has no more parameters than a step, but wander makes one more easily
GROSS_STEP, GROSS_COUNT = 6.0, 40.0  # residual sd that no wander explains; more in a short range
MIN_NOISE = 1e-7  # a line without noise is given this much, relative to its largest residual


class Finding(NamedTuple):
    position: int
    cause: int
    feature: int
    evidence: float
    correlation: float


@compiled
def scan_splits(header: Struct, start: int, is_anchored: bool) -> Finding:
    """Test every split of the observations from `start` on, against the reference.

    If `is_anchored`, a mature CUSUM has crossed, and that vouches for a change of noise.
    """
    out, line, count = (
        regions.get_scratch(header).monitor,
        regions.get_stats(header, REFERENCE_FIT),
        header.n - start,
    )
    if not _prepare_errors(header, start):
        return Finding(header.n - MIN_AFTER, LEVEL, 0, 0.0, 0.0)
    older_count, phi = fast_max(line[N] - count, 0.0), header.monitor.correlation
    feature = _find_likeliest_feature(header, start, phi, older_count)
    is_continuous = feature == ring.find_time_feature(header)
    residuals.gather_feature(header, line, feature, start, header.n)
    step, turn = splits.find_best_splits(out, count, phi, older_count, is_continuous)
    # A change passes for correlation, so that is estimated again (Cochrane and Orcutt, 1949).
    best_split = step if step.explained > turn.explained else turn
    rest = residuals.get_autocorrelation(splits.compute_errors(best_split, out, count))
    if abs(rest - phi) > 0.05 * (1 - phi):
        phi = rest
        step, turn = splits.find_best_splits(out, count, phi, older_count, is_continuous)

    null, innovations = out.white_error[:count], out.innovation[:count]
    best, index = splits.find_noise_split(null)
    cause, evidence = NOISE, best
    if not is_anchored and best > MIN_EVIDENCE:
        # If y often repeats itself, a run of equal values is not less noise. Differences show that.
        residuals.whiten(innovations, null, 1.0)
        of_differences = _get_noise_evidence(innovations, index, out.score)
        evidence = fast_min(_get_noise_evidence(null, index, out.score), of_differences)
    for kind in (LEVEL, SLOPE):
        split = step if kind == LEVEL else turn
        cost, evidence_cost = _get_penalties(header, kind, is_continuous)
        residuals.whiten(innovations, splits.compute_errors(split, out, count), phi)
        likelihood = _get_likelihood(null, innovations, split.at) - cost
        if likelihood > best:
            best, cause, index = likelihood, kind, split.at
        if likelihood > MIN_EVIDENCE - 2:
            evidence = fast_max(
                evidence, _get_evidence(null, innovations, split.at) - cost - evidence_cost
            )
    # Winsorizing bounds the evidence that few points can give, however large their step.
    noise = get_clipped_rms(splits.compute_errors(step, out, count), HUGE) + MIN_NOISE
    if not is_anchored and abs(step.step) > (GROSS_STEP + GROSS_COUNT / count) * noise:
        evidence = HUGE
    return Finding(start + index, cause, feature, evidence, phi)


@compiled
def _get_penalties(header: Struct, kind: int, is_continuous: bool) -> tuple[float, float]:
    """Return what is subtracted from a split's likelihood, and what more from its evidence."""
    if kind == LEVEL:
        return 0.0, 0.0
    return (
        (0.0, KINK_PENALTY) if is_continuous else (PARAMETER_PENALTY + math.log(header.size.p), 0.0)
    )


@compiled
def _prepare_errors(header: Struct, start: int) -> bool:
    """Gather the residuals with spikes weighted down, scaled to 1. Return False if all are 0."""
    monitor, out, count = header.monitor, regions.get_scratch(header).monitor, header.n - start
    residuals.gather_residuals(
        header, regions.get_stats(header, REFERENCE_FIT), monitor.weight_unit, start, header.n
    )
    for i in range(count):
        weight = 1 / cusum.get_relative_scale(monitor.scale_slope, out.height[i])
        out.error[i], out.root[i] = (
            clip_magnitude(out.error[i] * weight, HUGE**5),
            out.root[i] * weight,
        )
    residuals.winsorize(out.error[:count], monitor.scale, out.share)
    largest = 0.0
    for i in range(count):
        largest = fast_max(largest, abs(out.error[i]))
    unit = 1 / (largest + TINY)
    for i in range(count):
        out.error[i] *= unit
        out.root[i] *= out.share[i]
    return largest > 0


@compiled
def _find_likeliest_feature(header: Struct, start: int, phi: float, older_count: float) -> int:
    best, feature = 0.0, 0
    for j in range(header.size.p if header.size.p > 1 else 0):
        residuals.gather_feature(
            header, regions.get_stats(header, REFERENCE_FIT), j, start, header.n
        )
        _, turn = splits.find_best_splits(
            regions.get_scratch(header).monitor, header.n - start, phi, older_count, False
        )
        if turn.explained > best:
            best, feature = turn.explained, j
    return feature


@compiled
def _get_likelihood(null: Floats, innovations: Floats, index: int) -> float:
    """Return a split's Gaussian log-likelihood ratio. For a penalty, its noise may be larger."""
    count, head, tail = len(null), innovations[:index], innovations[index:]
    before, after = dot_product(head, head), dot_product(tail, tail)
    ratio = count / 2 * math.log(dot_product(null, null) / (before + after + MIN_NOISE**2) + TINY)
    if after * index > before * (count - index):
        ratio += fast_max(
            splits.get_variance_ratio(before, after, index, count - index) - PARAMETER_PENALTY, 0.0
        )
    return ratio


@compiled
def _get_evidence(null: Floats, innovations: Floats, index: int) -> float:
    """Return a split's robust log-likelihood ratio, after winsorizing `innovations` in place.

    A split with few points on one side is penalized, because so few are seldom Gaussian.
    """
    count, sizes = len(null), 0.0
    for i in range(count):
        sizes = fast_add(sizes, abs(innovations[i]))
    bound = cusum.MAX_INNOVATION * fast_max(math.sqrt(math.pi / 2) * sizes / count, MIN_NOISE)
    for i in range(count):
        innovations[i] = clip_magnitude(innovations[i], bound)
    variance = fast_max(dot_product(innovations, innovations) / count, MIN_NOISE**2 / count)
    ratio = (count - 2) / 2 * math.log(get_clipped_rms(null, bound) ** 2 / variance + TINY)
    tails = fast_max(_get_kurtosis(innovations) / 3, 1.0) ** 0.7
    clustering = _measure_clustering(innovations, int(max(math.sqrt(count) / 2, count / 16)))
    return float(ratio / (tails * clustering) - 10 / min(index, count - index))


@compiled
def _get_noise_evidence(innovations: Floats, index: int, scratch: Floats) -> float:
    """Return the log-likelihood ratio of two rates of large innovations to one.

    Unlike a ratio of variances (Box, 1953), it holds whatever their distribution.
    """
    count, large = len(innovations), scratch[: len(innovations)]
    old, new = (
        get_clipped_rms(innovations[:index], HUGE),
        get_clipped_rms(innovations[index:], HUGE),
    )
    smaller, larger = fast_max(fast_min(old, new), MIN_NOISE), fast_max(old, new) + 2 * MIN_NOISE
    # Beyond this, the larger noise is the likelier.
    bound = smaller * math.sqrt(2 * math.log(larger / smaller) / (1 - (smaller / larger) ** 2))
    for i in range(count):
        large[i] = abs(innovations[i]) > bound
    before, after = sum_values(large[:index]), sum_values(large[index:])
    ratio = (
        _get_entropy(before + after, count)
        - _get_entropy(before, index)
        - _get_entropy(after, count - index)
    )
    longer = large[:index] if 2 * index > count else large[index:]
    return ratio / _measure_clustering(longer, int(math.sqrt(len(longer))))


@compiled
def _get_entropy(hits: float, count: int) -> float:
    misses = count - hits
    return -hits * math.log(hits / count + TINY) - misses * math.log(misses / count + TINY)


@compiled
def _get_kurtosis(values: Floats) -> float:
    fourth = 0.0
    for i in range(len(values)):
        fourth = fast_add(fourth, (values[i] * values[i]) ** 2)
    return fourth * len(values) / (dot_product(values, values) ** 2 + TINY)


@compiled
def _measure_clustering(values: Floats, batch: int) -> float:
    """Return the long-run variance over the plain one, at least 1, by overlapping batch means."""
    count, batch = len(values), max(batch, 2)
    mean = sum_values(values) / count
    moving, squares = sum_values(values[:batch]) - batch * mean, 0.0
    entering = values[batch:]
    for i in range(len(entering)):
        moving += entering[i] - values[i]
        squares += moving * moving
    variance = dot_product(values, values) / count - mean * mean
    return fast_max(squares / len(entering) / (batch * (1 - batch / count) * variance + TINY), 1.0)
