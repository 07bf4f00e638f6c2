"""Applies a detected change: it moves `current`, starts a regime, and leaves a record to emit."""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.segments import LEVEL_SHIFT, NOISE_CHANGE, SLOPE_CHANGE
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    MAX,
    MIN,
    N,
    SufficientStatistics,
    copy_statistics,
    pool_statistics,
)
from streamlr.engine.drift import classification, cusum, reference, residuals
from streamlr.engine.drift.classification import MAJOR, UNDECIDED
from streamlr.engine.drift.layout import (
    GROUP_SIZE,
    LEVEL,
    MAX_BURST,
    MAX_SCAN,
    MIN_AFTER,
    NOISE,
    SLOPE,
)
from streamlr.engine.drift.residuals import HUGE, compare_lines, get_sd_at, get_unit_variance
from streamlr.engine.forecast import refresh
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import flags, quantization, ranges, regions, ring
from streamlr.engine.layout import (
    AFTER_FIT,
    BEFORE_FIT,
    DRIFT_ALARM,
    NEW_SIDE,
    OLD_SIDE,
    REFERENCE_FIT,
    REPORTED_FIT,
    TYPICAL_FIT,
)
from streamlr.engine.scoring import anomalies
from streamlr.engine.scoring.precedents import SHORT_MEMORY, add_precedent, is_recurring

MAX_UNDECIDED = 24  # observations for which a change may wait for its severity to become clear
SLOPE_CHANGE_SE = 4.0  # between two slopes, for `current` to start afresh
SEASONAL_MEMORY = 1.5  # cycles for which one precedent counts
MAX_RUN = 12  # gradual changes in quick succession, after which they count as one noisy regime


@compiled
def _fit_sides(header: Struct, position: int) -> tuple[SufficientStatistics, SufficientStatistics]:
    """Return the fits of the regime before `position`, and of the observations from there on."""
    old, new = (
        regions.get_scratch_stats(header, OLD_SIDE),
        regions.get_scratch_stats(header, NEW_SIDE),
    )
    start, variance = ring.get_oldest(header, header.monitor.start), reference.get_variance(header)
    if reference.is_mature(header) and start > header.monitor.start:
        copy_statistics(old, regions.get_stats(header, REFERENCE_FIT))
    else:
        residuals.fit_range(old, header, start, position, variance)
    residuals.fit_range(new, header, position, header.n, variance)
    return old, new


@compiled
def handle_change(header: Struct, position: int, likeliest: int, feature: int) -> None:
    """Classify a change that began at `position` and, unless that needs more points, apply it."""
    monitor, age = header.monitor, header.n - position
    classification.update_typical(header, position)
    old, new = _fit_sides(header, position)
    move = compare_lines(new, old)
    if new[N] < 2 or move.leverage >= HUGE:  # the reference was at fault, not the stream
        reference.start_regime(header, monitor.start)
        return
    if quantization.is_typical_step(header, header.n, move.size):
        _mute_regime(header, monitor.start)
        return
    cause, is_time_series = (
        classification.choose_cause(header, likeliest, move, new[N]),
        ring.find_time_feature(header) >= 0,
    )
    is_narrow = move.spread < header.size.p / 2 and new[MIN, feature] < old[MAX, feature]
    if age < 2 * GROUP_SIZE and (
        (cause == LEVEL and is_narrow) or (cause == SLOPE and is_time_series)
    ):
        return  # so few values of x cannot tell a change of level from one of slope
    severity = classification.rate_move(header, new, TYPICAL_FIT)
    severity = MAJOR if classification.is_major_noise(header, new, old) else severity
    is_cumulative = (
        severity != MAJOR and classification.rate_move(header, new, REPORTED_FIT) == MAJOR
    )
    if severity != MAJOR and move.size < classification.get_profile_error(header):
        cusum.lower_sums(header)
        return
    if severity == UNDECIDED and not is_cumulative and age < MAX_UNDECIDED:
        return

    is_large = severity == MAJOR or is_cumulative
    _record_change(header, position, cause, feature, is_large, is_cumulative)
    flag = (
        NOISE_CHANGE
        if cause == NOISE
        else SLOPE_CHANGE
        if _has_turned(header, new, old)
        else LEVEL_SHIFT
    )
    flags.flag_change(header, position, flag)
    refresh.follow_change(header, new)
    # REPORTED_FIT has followed any creep so far, and the whole regime's line only half of it.
    if not monitor.minor_count and reference.is_mature(header):
        copy_statistics(regions.get_stats(header, REPORTED_FIT), old)
    monitor.minor_count += 1
    if is_large:
        anomalies.mute_episode(header)
        _measure_from(header, position, flag)
    monitor.burst_until = position + MAX_BURST if is_large else 0
    if reference.is_mature(header):
        monitor.run_start, monitor.run_length = position, 0
    monitor.run_length += not (flag == LEVEL_SHIFT and _began_with_jump(header, position))
    # A line through part of a cycle would mostly follow the errors of its profile.
    cycle_length = min(header.forecaster.period_length, MAX_SCAN)
    monitor.muted_until = position + int(cycle_length) if classification.is_seasonal(header) else 0
    reference.start_regime(header, position)
    if monitor.run_length >= MAX_RUN and not monitor.change.is_major:
        flags.ignore_changes(header, monitor.run_start, header.n)
        _mute_regime(header, monitor.run_start)


@compiled
def _began_with_jump(header: Struct, position: int) -> bool:
    """Return whether the change at `position` is abrupt, as a refill or a reset is."""
    return bool(header.scoring.has_run and header.scoring.episode_start >= position - GROUP_SIZE)


@compiled
def _measure_from(header: Struct, position: int, flag: int) -> None:
    """Make the new side of a change the typical line. A shift in level keeps the known slopes."""
    new, line = (
        regions.get_scratch_stats(header, NEW_SIDE),
        regions.get_scratch_stats(header, OLD_SIDE),
    )
    if flag == SLOPE_CHANGE:
        copy_statistics(line, new)
    else:
        pool_statistics(line, new)
        solution.solve_slopes(line)
        line[N] = new[N]  # its level is known no better than that
    classification.reset_typical(header, position, line)


@compiled
def _mute_regime(header: Struct, start: int) -> None:
    """Take everything from `start` on as one regime, whose noise holds the moves within it."""
    monitor = header.monitor
    monitor.burst_until, monitor.run_length = 0, 0
    monitor.muted_until = max(start + MAX_SCAN, header.n + MAX_BURST)
    monitor.typical_start, monitor.next_typical_update, monitor.earlier_variance = (
        start,
        header.n,
        math.nan,
    )
    monitor.minor_count = 0
    reference.start_regime(header, start)


@compiled
def _has_turned(header: Struct, new: SufficientStatistics, line: SufficientStatistics) -> bool:
    """Return whether the slopes of `new` clearly differ from those of `line`."""
    move = compare_lines(new, line)
    noise = max(move.noise, get_sd_at(new, get_unit_variance(line)))
    fraction = math.sqrt(header.size.p) / new[N] + move.spread / line[N]
    se = noise * math.sqrt(classification.get_inflation(header) * fraction)
    return move.turn > SLOPE_CHANGE_SE * (se + 1e-9 * move.size)


@compiled
def revise_level_shift(header: Struct) -> None:
    """Make the last shift in level a change of slope, once the regime's own slope shows that."""
    shift = ranges.find_last_flag(header, max(header.monitor.start - 2, 0), header.n, LEVEL_SHIFT)
    if shift < 0:
        return
    old, line = (
        regions.get_scratch_stats(header, OLD_SIDE),
        regions.get_stats(header, REFERENCE_FIT),
    )
    ranges.summarize_range(
        old, header, ranges.find_current_start(header, 0, shift), shift, ranges.POOLED
    )
    solution.solve_slopes(old)
    if header.monitor.is_adjusted:  # the stored statistics include the cycles
        old = regions.get_stats(header, BEFORE_FIT)
    if old[N] and _has_turned(header, line, old):
        flags.replace_flag(header, shift, SLOPE_CHANGE)


@compiled
def escalate_change(header: Struct) -> None:
    """Report that the regime has proved a major move from REPORTED_FIT."""
    monitor, new = header.monitor, regions.get_scratch_stats(header, NEW_SIDE)
    start = ring.get_oldest(header, monitor.start)
    residuals.fit_range(new, header, start, header.n, reference.get_variance(header))
    if new[N] < 2:
        return
    move = compare_lines(new, regions.get_stats(header, REPORTED_FIT))
    is_new = (
        monitor.typical_start != monitor.start or monitor.minor_count or not monitor.change.is_major
    )
    if is_new and not quantization.is_typical_step(header, header.n, move.size):
        cause = SLOPE if 2 * move.turn > abs(move.gap) else LEVEL
        is_same = monitor.change.detected_at and monitor.change.position == monitor.start
        _record_change(
            header, monitor.start if is_same else start, cause, monitor.change.feature, True, True
        )
    classification.reset_typical(header, start, new)


@compiled
def end_burst(header: Struct) -> bool:
    """If the line before the last change has returned, leave the burst out of `current`."""
    monitor, old = header.monitor, regions.get_stats(header, BEFORE_FIT)
    residuals.gather_residuals(header, old, 1.0, monitor.start, header.n)
    errors, length = regions.get_scratch(header).monitor.error, header.n - monitor.start
    variance = get_unit_variance(old) + residuals.TINY
    while length and errors[length - 1] ** 2 <= 9 * variance:
        length -= 1
    position = monitor.start + length
    if not length or header.n - position < MIN_AFTER:
        return False
    burst, new = _fit_sides(header, position)
    back, onward = compare_lines(new, old), compare_lines(new, burst)
    variance = get_sd_at(new, variance) ** 2 + solution.get_rounding_error(new) ** 2
    other = max(get_sd_at(new, get_unit_variance(burst)) ** 2, variance)
    ratio = math.log(other / variance) + (onward.size**2 + onward.noise**2) / other
    if not new[N] * (ratio - (back.size**2 + back.noise**2) / variance) / 2 > 10:  # log-likelihood
        return False
    classification.reset_typical(header, position, old)
    has_tolerance = classification.has_tolerance(header)
    _record_change(
        header, position, monitor.change.cause, monitor.change.feature, has_tolerance, False
    )
    monitor.change.is_return, monitor.burst_until = True, 0
    flags.exclude_burst(header, monitor.start, position)
    refresh.follow_return(header, new)
    reference.start_regime(header, position)
    return True


@compiled
def _record_change(
    header: Struct, position: int, cause: int, feature: int, is_large: bool, is_cumulative: bool
) -> None:
    """Keep what an event needs. A large change is major, unless it recurs with no tolerance set."""
    monitor, change, new = (
        header.monitor,
        header.monitor.change,
        regions.get_scratch_stats(header, NEW_SIDE),
    )
    old = (
        regions.get_stats(header, REPORTED_FIT)
        if is_cumulative
        else regions.get_scratch_stats(header, OLD_SIDE)
    )
    copy_statistics(regions.get_stats(header, BEFORE_FIT), old)
    copy_statistics(regions.get_stats(header, AFTER_FIT), new)
    move, inflation = compare_lines(new, old), classification.get_inflation(header)
    is_repeat = change.detected_at > 0 and position == change.position
    if not is_repeat:
        change.position, change.time = position, ring.get_time(header, position)
    change.detected_at, change.cause, change.feature = header.n, cause, feature
    change.is_cumulative, change.is_return = (
        is_cumulative and monitor.minor_count > is_repeat,
        False,
    )
    noise = max(move.noise, get_sd_at(new, get_unit_variance(old)))
    fraction = min(inflation / new[N], 1.0) + inflation * (1 + move.leverage) / old[N]
    change.size, change.gap, change.gap_se = move.size, move.gap, noise * math.sqrt(fraction)
    change.inflation = inflation
    # A level that glides in a time series is a bend like any other, whatever its direction.
    is_seasonal = classification.is_seasonal(header)
    is_bend = ring.find_time_feature(header) >= 0 and not is_seasonal
    is_signed = cause == LEVEL and (not is_bend or _began_with_jump(header, position))
    size = noise if cause == NOISE else math.copysign(move.size, move.gap if is_signed else 1.0)
    # What recurs at long intervals in a seasonal stream, such as a holiday, is still news.
    memory = SEASONAL_MEMORY * header.forecaster.period_length if is_seasonal else SHORT_MEMORY
    is_typical = is_recurring(monitor.precedents, size, position, min(memory, SHORT_MEMORY))
    is_typical = is_typical and not classification.has_tolerance(header)
    change.is_major = is_large and not is_typical
    if is_large:
        add_precedent(monitor.precedents, size, position)
    header.alarms |= DRIFT_ALARM
