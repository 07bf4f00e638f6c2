"""Episodes of observations that lie far outside their prediction intervals.

An episode is major at its second extreme error in a row. If the next error is ordinary instead, a
larger single one is reported as minor. Neither is reported if it has precedents, which is how
heavy tails, skew and counts are allowed for without assuming a distribution.
"""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import MEAN, N
from streamlr.engine.forecast import forecaster, refresh
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import quantization, regions, ring
from streamlr.engine.layout import ANOMALY_ALARM, BLOCK_SIZE, CURRENT_FIT
from streamlr.engine.scoring.precedents import SHORT_MEMORY, add_precedent, is_common, is_recurring

EXTREME_Z, SINGLE_Z, PAIR_Z = 3.0, 6.0, 9.0  # for each of two errors in a row, and for one alone
MIN_COUNT = 24  # errors seen before any is judged; the thresholds are doubled at this count
EPISODE_GAP = 8  # ordinary observations that end an episode
MAX_Z = 1e15  # stands for an error where there has been no noise


@compiled
def check_error(header: Struct, position: int, error: float, sd: float) -> None:
    """Update the episode with the `error` at `position`, whose standard deviation is `sd`."""
    state, z = header.scoring, 0.0
    if state.run_length and header.forecaster.is_active:
        sd *= forecaster.get_second_step_factor(header)
    if abs(error) > EXTREME_Z * sd and _can_judge(header, position, error):
        z = max(min(error / (sd * math.sqrt(1 + _get_leverage(header, position))), MAX_Z), -MAX_Z)
    caution = 1 + MIN_COUNT / max(state.count, 1.0)
    if abs(z) > EXTREME_Z * caution:
        _extend_episode(header, position, error, z, caution)
        return
    is_single = state.run_length == 1 and abs(state.last_z_score) > SINGLE_Z * caution
    if (
        is_single
        and not state.is_reported
        and not is_recurring(state.precedents, state.last_error, position, SHORT_MEMORY)
    ):
        _report_anomaly(header, position - 1, False)
    state.run_length = 0
    if position + 1 == state.episode_end:
        add_precedent(state.precedents, state.episode_peak, state.episode_start)


@compiled
def _can_judge(header: Struct, position: int, error: float) -> bool:
    """Return False for a new stream, a late observation, and an error that rounding explains."""
    if header.scoring.count < MIN_COUNT:
        return False
    if ring.get_time(header, position) < ring.get_time(header, position - 1):
        return False
    y = ring.get_block(header, position)[header.size.p, position % BLOCK_SIZE]
    rounding = solution.get_rounding_error(regions.get_stats(header, CURRENT_FIT)) + 1e-13 * abs(y)
    return abs(error) > rounding and not quantization.is_typical_step(header, position + 1, error)


@compiled
def _get_leverage(header: Struct, position: int) -> float:
    """Return the variance of `current` at the point's x, as a multiple of that of the noise."""
    line, deviations = regions.get_stats(header, CURRENT_FIT), regions.get_scratch(header).vector
    for j in range(header.size.p):
        deviations[j] = ring.get_block(header, position)[j, position % BLOCK_SIZE] - line[MEAN, j]
        if not solution.get_covariance(line, j, j) and abs(deviations[j]) > 1e-9 * abs(
            line[MEAN, j]
        ):
            return math.inf
    return float(solution.whiten_deviations(deviations, line) / line[N])


@compiled
def _extend_episode(header: Struct, position: int, error: float, z: float, caution: float) -> None:
    state = header.scoring
    if position >= state.episode_end:
        state.episode_start, state.episode_peak = position, 0.0
        state.has_run = state.is_reported = 0
    is_pair = state.run_length > 0 and abs(z) + abs(state.last_z_score) > PAIR_Z * caution
    larger, smaller = (
        (error, state.last_error)
        if abs(error) > abs(state.last_error)
        else (state.last_error, error)
    )
    size = math.copysign(abs(larger) + abs(smaller), larger) if state.run_length else error
    state.episode_end, state.run_length = position + 1 + EPISODE_GAP, state.run_length + 1
    state.episode_peak = size if abs(size) > abs(state.episode_peak) else state.episode_peak
    state.last_error, state.last_z_score = error, z
    state.has_run |= is_pair
    is_typical = is_recurring(state.precedents, size, position, SHORT_MEMORY)
    is_typical = is_typical or is_common(state.precedents, smaller, position)
    if is_pair and not state.is_reported and not is_typical:
        state.is_reported = 1
        _report_anomaly(header, position, True)
        refresh.stay_awake(header, position)


@compiled
def mute_episode(header: Struct) -> None:
    """Leave the errors that follow a reported change unreported, until they are ordinary again."""
    state = header.scoring
    if header.n >= state.episode_end:
        state.episode_start, state.episode_peak, state.has_run = header.n, 0.0, 0
    state.episode_end, state.is_reported = header.n + EPISODE_GAP, 1


@compiled
def _report_anomaly(header: Struct, position: int, is_major: bool) -> None:
    state, anomaly = header.scoring, header.scoring.anomaly
    anomaly.start, anomaly.position, anomaly.is_major = state.episode_start, position, is_major
    anomaly.error, anomaly.z_score = state.last_error, state.last_z_score
    header.alarms |= ANOMALY_ALARM
