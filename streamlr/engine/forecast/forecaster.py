"""Predicts each observation and learns from it, and measures its gain over `current`."""

import math

from streamlr.core.stats.forecast import get_horizon_index
from streamlr.core.stats.jittable import clip_magnitude, dot_product
from streamlr.core.stats.segments import OUTLIER
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    Floats,
)
from streamlr.engine.forecast import levels, profiles
from streamlr.engine.forecast.layout import (
    EXPERT_COUNT,
    HORIZON_COUNT,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE

GAIN_MEMORY = 1000.0  # observations
MAX_GAIN = 4.0  # variances that one observation can add, so that a few cannot decide the test
MIN_GAIN = 0.02  # variances by which the forecast must win on average
AMPLITUDE_WEIGHT = 0.5  # of the last period's amplitude, against the usual one


@compiled
def get_amplitude(forecaster: Struct) -> float:
    """Return the factor by which the cycles have lately been larger than their profiles."""
    ratio = forecaster.amplitude_covariance / (forecaster.amplitude_variance + levels.TINY)
    return float(1 + AMPLITUDE_WEIGHT * ratio)


@compiled
def read_x(header: Struct, position: int) -> Floats:
    x: Floats = regions.get_scratch(header).vector[: header.size.p]
    for j in range(len(x)):
        x[j] = ring.get_block(header, position)[j, position % BLOCK_SIZE]
    return x


@compiled
def learn_point(
    header: Struct, position: int, weight: float, current_error: float
) -> tuple[float, float, float]:
    """Predict and learn the point at `position`, whose relative weight is `weight`.

    Return the forecast's error, the standard deviation of that, and the sum of the slow profiles.
    """
    forecaster, errors = header.forecaster, regions.get_scratch(header).forecaster.errors
    block, i, x = ring.get_block(header, position), position % BLOCK_SIZE, read_x(header, position)
    time, next_horizon = block[max(forecaster.time_column, 0), i], forecaster.horizons[0]
    time = time if time > ring.NO_TIME else header.clock.now  # until a refresh disables the cycles
    curve, cycles, recent, factor = profiles.locate_point(header, x[0], time)
    seasonal = cycles + recent
    y = block[len(x), i] - curve - seasonal * get_amplitude(forecaster)
    if not forecaster.count:
        levels.restart_levels(header, EXPERT_COUNT, x, y, 0.0)
    levels.compute_errors(errors, regions.get_models(header)[0], x, y)
    error, inverse_sd = dot_product(errors, forecaster.weights), math.sqrt(weight / factor)
    sd = math.sqrt(next_horizon.variance) / inverse_sd
    if ring.get_flags(header, position) & OUTLIER:
        return error, sd, curve + cycles

    forecaster.count += 1
    forecaster.count_since_change += 1
    _add_gain(forecaster, current_error**2 * weight, error**2 * weight)
    weight = min(weight, 1.0)
    residual = errors[forecaster.base_expert] + seasonal * (get_amplitude(forecaster) - 1)
    squared_z = min((error / sd) ** 2, levels.MAX_ERROR_SD**2) if sd else 1.0
    profiles.update_profiles(header, residual + recent, squared_z, weight)
    total_variance = forecaster.residual_variance + forecaster.profile_variance
    is_gross = forecaster.is_adjusting and residual**2 > levels.MAX_ERROR_SD**2 * total_variance
    if not (is_gross and (header.scoring.run_length or profiles.may_be_burst(header))):
        _update_variances(forecaster, residual, seasonal, curve + cycles)
    levels.score_horizon(next_horizon, errors, error * inverse_sd, levels.LOSS_MEMORY)
    levels.update_levels(header, errors, x, weight)
    levels.score_snapshot(header, x, y, inverse_sd)
    levels.take_snapshots(header)
    if forecaster.count % 8 == 1:
        levels.compute_weights(forecaster.weights, next_horizon.losses, 1.0)
        profiles.update_weights(header)
    return error, sd, curve + cycles


@compiled
def _add_gain(forecaster: Struct, current_square: float, square: float) -> None:
    """Add one observation to the test of the forecast's squared error against that of `current`."""
    variance = forecaster.current_variance
    clipped = min(current_square, levels.MAX_ERROR_SD**2 * variance) if variance else current_square
    forecaster.current_variance += (clipped - variance) / min(forecaster.count, levels.LOSS_MEMORY)
    gain = clip_magnitude((current_square - square) / variance, MAX_GAIN) if variance else 0.0
    decay = 1 - 1 / GAIN_MEMORY
    forecaster.gain = decay * forecaster.gain + gain - MIN_GAIN
    forecaster.gain_squares = decay * decay * forecaster.gain_squares + gain * gain


@compiled
def _update_variances(
    forecaster: Struct, residual: float, seasonal: float, adjustment: float
) -> None:
    scale = forecaster.horizons[0].losses[forecaster.base_expert]
    rate, residual = (
        1 / forecaster.period_length,
        clip_magnitude(residual, levels.MAX_ERROR_SD * scale),
    )
    forecaster.amplitude_covariance += rate * (
        residual * seasonal - forecaster.amplitude_covariance
    )
    forecaster.amplitude_variance += rate * (seasonal**2 + scale**2 - forecaster.amplitude_variance)
    forecaster.profile_variance += rate / 4 * (adjustment**2 - forecaster.profile_variance)
    forecaster.residual_variance += rate / 4 * (residual**2 - forecaster.residual_variance)


@compiled
def predict_point(header: Struct, x: Floats) -> float:
    """Return the forecast at `x`, for the time just after the newest unless x is a time."""
    forecaster, newest = header.forecaster, ring.get_block(header, header.n - 1)
    i, index = (header.n - 1) % BLOCK_SIZE, 0.0
    time = x[0] if forecaster.time_column == 0 else get_next_time(header)
    if forecaster.is_time_series and forecaster.gap:
        index = min(
            get_horizon_index(max((x[0] - newest[0, i]) / forecaster.gap, 1.0)), HORIZON_COUNT - 1.0
        )
    curve, cycles, recent, _ = profiles.locate_point(header, x[0], time)
    current, steady = levels.project_slopes(regions.get_models(header)[0], x)
    y = curve + (cycles + recent) * get_amplitude(forecaster) + steady
    for j, share in (int(index), 1 - index % 1), (int(index) + 1, index % 1):
        if share:
            height, slope_weight = levels.combine_experts(header, j)
            y += share * (height + slope_weight * (current - steady))
    return y


@compiled
def get_next_time(header: Struct) -> float:
    """Return the time of the next observation, if it comes after the usual gap."""
    return float(header.clock.now + header.clock.gap)


@compiled
def get_second_step_factor(header: Struct) -> float:
    """Return how much larger an error may be if the observation before it was not trusted."""
    first, second = header.forecaster.horizons[0], header.forecaster.horizons[1]
    return math.sqrt(max(second.variance / first.variance, 1.0)) if first.variance else 1.0
