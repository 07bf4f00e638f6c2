"""Exponentially smoothed levels, combined by their past errors at each horizon.

Each *expert* is one smoothing rate (Brown, "Statistical Forecasting for Inventory Control", 1959)
with one of two slopes. The first half follow `current`, and restart when it changes. The others
have a steady slope: none against time, and otherwise the window's. A fast level wins at short
horizons and a slow one at long horizons, so their combination reverts to the mean as the data does.

A *model* holds the experts' heights at an anchor x, the anchor, and the two sets of slopes. Model 0
is the live one. Model j is a snapshot from up to 4**j observations ago, for scoring horizon j.
"""

import numpy as np

from streamlr.core.stats import solution
from streamlr.core.stats.jittable import clip_magnitude, dot_product, fast_add, fast_min
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats, N
from streamlr.engine.forecast.layout import EXPERT_COUNT, HORIZON_COUNT, RATE_COUNT
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions
from streamlr.engine.layout import LIVE_FIT

# Per observation. The last of each half is replaced by the rate of the profiles' base level.
RATES = np.array([0.8, 0.3, 0.1, 0.03, 0.01, 0.002, 0.0001, 0.0] * 2)
BASE_RATE_INDEX = RATE_COUNT - 1
MAX_STEP = 2.0  # mean errors by which one observation can pull a level: more trusts spikes
LOSS_MEMORY = 256.0  # scores: more picks experts more surely, and follows a changing series later
FADING = 3.0  # score k has the weight k**(FADING − 1): the first were made knowing little
MAX_EXCESS_LOSS = 4.0  # mean errors beyond the best expert's, so that one step decides nothing
MAX_ERROR_SD = 4.0  # larger errors are clipped in a variance, which is for 95% intervals
MIN_COUNT = 24  # observations before any error is clipped
TINY = 1e-300
RESTART_MEMORIES = 8.0  # after so many, a level has caught up with a change by itself
CLIMB_R2 = 0.9
BASE_PERIODS = 2.0  # the memory of the base level, so that it leaves the cycles to the profiles


@compiled
def get_anchor(model: Floats, p: int) -> Floats:
    return model[EXPERT_COUNT : EXPERT_COUNT + p]


@compiled
def get_slopes(model: Floats, p: int, half: int) -> Floats:
    return model[EXPERT_COUNT + (1 + half) * p : EXPERT_COUNT + (2 + half) * p]


@compiled
def project_slopes(model: Floats, x: Floats) -> tuple[float, float]:
    """Return what each of the two sets of slopes adds between the anchor and `x`."""
    p, current, steady = len(x), 0.0, 0.0
    for j in range(p):
        distance = x[j] - model[EXPERT_COUNT + j]
        current += model[EXPERT_COUNT + p + j] * distance
        steady += model[EXPERT_COUNT + 2 * p + j] * distance
    return current, steady


@compiled
def compute_errors(errors: Floats, model: Floats, x: Floats, y: float) -> tuple[float, float]:
    """Fill `errors` with each expert's error at (`x`, `y`). Return the result of `project`."""
    current, steady = project_slopes(model, x)
    for k in range(EXPERT_COUNT):
        errors[k] = y - (current if k < RATE_COUNT else steady) - model[k]
    return current, steady


@compiled
def _get_minimum(values: Floats) -> float:
    least = np.inf
    for k in range(EXPERT_COUNT):
        least = fast_min(least, abs(values[k]))
    return least


@compiled
def compute_weights(weights: Floats, losses: Floats, prior: float) -> float:
    """Fill `weights` in proportion to `losses` to the power −16. Return the first half's sum."""
    least, total, first_half = _get_minimum(losses) + TINY, 0.0, 0.0
    for k in range(EXPERT_COUNT):
        weights[k] = (((least / (losses[k] + TINY)) ** 2) ** 2) ** 4
        weights[k] *= prior if k < RATE_COUNT else 1.0
        total = fast_add(total, weights[k])
    for k in range(EXPERT_COUNT):
        weights[k] /= total
        first_half = fast_add(first_half, weights[k] * (k < RATE_COUNT))
    return first_half


@compiled
def score_horizon(horizon: Struct, errors: Floats, error: float, memory: float) -> None:
    """Add the experts' `errors` and the combined forecast's standardized `error` to `horizon`."""
    losses, max_loss, max_error = horizon.losses, np.inf, np.inf
    horizon.count += 1
    if horizon.count > MIN_COUNT:
        max_loss = _get_minimum(errors) + MAX_EXCESS_LOSS * _get_minimum(losses)
        max_error = MAX_ERROR_SD * np.sqrt(horizon.variance) or np.inf
    rate = 1 / min(1 + (horizon.count - 1) / FADING, memory)
    for k in range(EXPERT_COUNT):
        losses[k] += rate * (fast_min(abs(errors[k]), max_loss) - losses[k])
    horizon.variance += rate * (clip_magnitude(error, max_error) ** 2 - horizon.variance)


@compiled
def score_snapshot(header: Struct, x: Floats, y: float, inverse_sd: float) -> None:
    """Score one pseudo-random horizon on (`x`, `y`): each half as often as the one before."""
    forecaster, errors = header.forecaster, regions.get_scratch(header).forecaster.errors
    bits, j = (forecaster.count * 0x9E3779B1 >> 16) & 0xFFFF, 1
    while bits & 1 and j < HORIZON_COUNT - 1:
        bits, j = bits >> 1, j + 1
    if forecaster.count <= 1 << 2 * j:  # it has no snapshot yet
        return
    horizon = forecaster.horizons[j]
    current, steady = compute_errors(errors, regions.get_models(header)[j], x, y)
    expected = horizon.height + steady + horizon.slope_weight * (current - steady)
    score_horizon(horizon, errors, (y - expected) * inverse_sd, LOSS_MEMORY * 2.0 ** (j - 1))


@compiled
def combine_experts(header: Struct, j: int) -> tuple[float, float]:
    """Return the height of the forecast at horizon `j`, and the weight of the slope of `current`.

    A horizon that has too few scores takes the weights of the longest that has enough.
    """
    weights = regions.get_scratch(header).forecaster.weights
    j = min(j, count_horizons(header) - 1)
    horizon = header.forecaster.horizons[j]
    prior = min(header.forecaster.slope_support / (1 << 2 * j), 1.0) ** 2
    prior = 1.0 if is_climbing(header) else prior
    prior *= 1 + header.forecaster.trend_odds * (j == count_horizons(header) - 1)
    # The longest horizon has few snapshots, so the one before it shares the decision.
    other = header.forecaster.horizons[j - (0 < j == count_horizons(header) - 1)]
    for k in range(EXPERT_COUNT):
        weights[k] = horizon.losses[k] + other.losses[k]
    slope_weight = compute_weights(weights, weights, prior)
    return dot_product(weights, regions.get_models(header)[0]), slope_weight


@compiled
def is_climbing(header: Struct) -> bool:
    """Return whether a trend dominates a window of at least one cycle, as in a running total."""
    forecaster, live = header.forecaster, regions.get_stats(header, LIVE_FIT)
    has_cycle = live[N] >= forecaster.period_length
    return bool(forecaster.is_time_series and has_cycle and solution.get_r2(live) > CLIMB_R2)


@compiled
def count_horizons(header: Struct) -> int:
    """Return how many horizons have been scored over several snapshots."""
    count = 1
    while count < HORIZON_COUNT and header.forecaster.count >= max(3 << 2 * count, MIN_COUNT):
        count += 1
    return count


@compiled
def take_snapshots(header: Struct) -> None:
    """Copy the live model to each horizon whose snapshot has reached its full age."""
    forecaster, models = header.forecaster, regions.get_models(header)
    for j in range(1, HORIZON_COUNT):
        if forecaster.count & ((1 << 2 * j) - 1):
            return
        for i in range(models.shape[1]):
            models[j, i] = models[0, i]
        horizon = forecaster.horizons[j]
        horizon.height, horizon.slope_weight = combine_experts(header, j)
        if forecaster.is_time_series and not is_climbing(header):
            # The errors of a trend from too short a range would count against later, better ones.
            get_slopes(models[j], 1, 0)[0] *= min(forecaster.slope_support / (1 << 2 * j), 1.0) ** 8


@compiled
def update_levels(header: Struct, errors: Floats, x: Floats, weight: float) -> None:
    """Move each expert toward an observation at `x` with these `errors`, and relative `weight`."""
    forecaster, model = header.forecaster, regions.get_models(header)[0]
    rates, losses = regions.get_scratch(header).forecaster.weights, forecaster.horizons[0].losses
    base_rate = 1 / (BASE_PERIODS * forecaster.period_length)
    first_rate, second_rate = 1 / forecaster.count_since_change, 1 / forecaster.count
    max_step = MAX_STEP if forecaster.count > MIN_COUNT else 1e300
    for k in range(EXPERT_COUNT):
        rate = base_rate if k % RATE_COUNT == BASE_RATE_INDEX else min(RATES[k], 1.0)
        rates[k] = weight * max(rate, first_rate if k < RATE_COUNT else second_rate)
        model[k] += rates[k] * clip_magnitude(errors[k], max_step * (losses[k] + TINY))
    centers = regions.get_centers(header)
    for j in range(len(x)):
        for k in range(EXPERT_COUNT):
            centers[j, k] += rates[k] * (x[j] - centers[j, k])


@compiled
def set_slopes(header: Struct, half: int, slopes: Floats) -> None:
    """Turn the experts of one `half` to `slopes`, each about the mean x of its own observations."""
    p, model, centers = header.size.p, regions.get_models(header)[0], regions.get_centers(header)
    anchor, old_slopes = get_anchor(model, p), get_slopes(model, p, half)
    for j in range(p):
        for k in range(half * RATE_COUNT, (half + 1) * RATE_COUNT):
            model[k] += (old_slopes[j] - slopes[j]) * (centers[j, k] - anchor[j])
        old_slopes[j] = slopes[j]


@compiled
def move_anchor(header: Struct, x: Floats) -> None:
    """Express the live model's heights at `x`, so that distances from the anchor stay small."""
    model = regions.get_models(header)[0]
    current, steady = project_slopes(model, x)
    for k in range(EXPERT_COUNT):
        model[k] += current if k < RATE_COUNT else steady
    for j in range(len(x)):
        model[EXPERT_COUNT + j] = x[j]


@compiled
def restart_levels(header: Struct, count: int, x: Floats, y: float, age: float) -> None:
    """Put the first `count` experts through (`x`, `y`), the mean of the last `age` observations.

    An expert whose memory is shorter than that knows better already.
    """
    move_anchor(header, x)
    for k in range(count):
        if RATES[k] * age < RESTART_MEMORIES:
            regions.get_models(header)[0, k] = y
            for j in range(len(x)):
                regions.get_centers(header)[j, k] = x[j]
