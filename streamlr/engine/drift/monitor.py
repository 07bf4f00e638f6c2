"""Schedules the monitor's steps, and decides when there has been a change.

A young regime is scanned whenever a CUSUM grows and, if it trends, at each calibration. In a mature
one the CUSUMs decide, and the scan only has to agree. Correlated noise hides a step from both. So
the start of an anomaly and each block that strays are examined too.
"""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.segments import CHANGES, FORGOTTEN
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import WEIGHT, N
from streamlr.engine.drift import changes, classification, cusum, reference, residuals
from streamlr.engine.drift.layout import GROUP_SIZE, LEVEL, MAX_SCAN, MIN_AFTER, MIN_BEFORE
from streamlr.engine.drift.residuals import HUGE, compare_lines
from streamlr.engine.drift.scan import MIN_EVIDENCE, scan_splits
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import flags, ranges, regions, ring
from streamlr.engine.layout import BLOCK_SIZE, NEW_SIDE, REFERENCE_FIT, REPORTED_FIT

# The log-likelihood ratio that a scan needs. One less makes false alarms in a young regime about
# three times as common, and one more agrees less with the changes that people mark.
EVIDENCE = 13.0
CORRELATION_CREDIT, YOUTH_PENALTY = 3.0, 50.0  # see `_get_required_evidence`
MIN_KEPT_JUMP = 0.25  # of an anomaly's first two errors together, for it to be a shift in level
SLOW_CORRELATION = 0.7  # residuals that are more correlated show their wander in that


@compiled
def restart_monitor(header: Struct) -> None:
    """Start from the ring's observations since the last change and the last forgotten one."""
    monitor, oldest = header.monitor, ring.get_oldest(header, 0)
    start = max(oldest, ranges.find_last_flag(header, oldest, header.n, CHANGES))
    _start_afresh(
        header, max(start, ranges.find_last_flag(header, oldest, header.n, FORGOTTEN) + 1)
    )
    ring.fill_array(monitor.precedents.sizes[:], 0.0)


@compiled
def _start_afresh(header: Struct, start: int) -> None:
    monitor = header.monitor
    monitor.burst_until = monitor.muted_until = monitor.run_length = monitor.minor_count = 0
    monitor.weight_unit, monitor.scale, monitor.correlation = 1.0, 0.0, 0.0
    monitor.typical_start, monitor.run_start, monitor.next_typical_update = start, start, header.n
    monitor.typical_variance = monitor.earlier_variance = math.nan
    reference.start_regime(header, start)


@compiled
def get_next_update(header: Struct) -> int:
    """Return the count at which `update_monitor` is next due, unless a block ends first."""
    if header.n < header.monitor.burst_until:
        return int(header.n + GROUP_SIZE - header.n % GROUP_SIZE)
    return int(header.monitor.next_calibration)


@compiled
def test_points(header: Struct, stop: int) -> int:
    """Test the untested points before `stop`. Return the count at which to examine them, or 0."""
    monitor, group_end = header.monitor, stop - stop % GROUP_SIZE
    if not monitor.is_armed or group_end <= monitor.tested:
        return 0
    alarm = cusum.update_sums(header, monitor.tested, group_end)
    monitor.tested = alarm or group_end
    return alarm or (stop if stop == group_end and _has_new_anomaly(header, stop) else 0)


@compiled
def _has_new_anomaly(header: Struct, n: int) -> bool:
    scoring = header.scoring
    is_new = header.monitor.start + MIN_BEFORE <= scoring.episode_start <= n - GROUP_SIZE
    is_open = n < min(scoring.episode_end, scoring.episode_start + 32)
    return bool(scoring.has_run and is_new and is_open and reference.is_trending(header))


@compiled
def update_monitor(header: Struct, is_alarmed: bool) -> None:
    """Do what is due now that the points before `header.n` are learned."""
    monitor, n = header.monitor, header.n
    if header.forecaster.is_adjusting != monitor.is_adjusted:
        _follow_adjustment(header)
        return
    if n % GROUP_SIZE == 0 and n <= monitor.burst_until and changes.end_burst(header):
        return
    is_scheduled = n >= monitor.next_calibration
    is_review = n % BLOCK_SIZE == 0 and (not _is_calm(header) or n % MAX_SCAN == 0)
    if not (is_alarmed or is_scheduled or is_review):
        return
    if is_scheduled and is_alarmed:
        monitor.next_calibration = n + GROUP_SIZE  # not before the alarm has proved false
    elif is_scheduled:
        reference.calibrate_reference(header)
    is_young = monitor.muted_until <= n < monitor.start + MAX_SCAN
    should_scan = is_scheduled and is_young and reference.is_trending(header)
    if monitor.is_armed and _detect_change(header, is_alarmed, should_scan, is_review):
        return
    if is_scheduled and is_alarmed:
        reference.calibrate_reference(header)
    elif is_review and reference.is_mature(header) and not is_scheduled:
        reference.refine_reference(header)
    if monitor.is_armed and (is_scheduled or is_review):
        _review_regime(header, is_scheduled)


@compiled
def _follow_adjustment(header: Struct) -> None:
    """Start afresh when profiles come into use or go. Changes that they explain were none."""
    forecaster = header.forecaster
    header.monitor.is_adjusted = forecaster.is_adjusting
    if forecaster.is_adjusting and forecaster.has_cycles:
        flags.ignore_changes(header, header.n - int(3 * forecaster.period_length), header.n)
    _start_afresh(header, header.n)


@compiled
def _is_calm(header: Struct) -> bool:
    """Return whether the block that has just ended needs no review."""
    monitor = header.monitor
    if not reference.is_mature(header):
        return False
    if cusum.get_progress(header) < 0.3:
        monitor.calm_at = header.n
    if monitor.is_adjusted or (monitor.minor_count and header.n - monitor.start < 2 * MAX_SCAN):
        return False
    block = ring.get_block_stats(header, header.n - 1)
    gap = solution.get_mean_residual(block, regions.get_stats(header, REFERENCE_FIT))
    squares: float = (gap * gap + solution.get_mse(block)) * block[WEIGHT]
    return squares < 2 * BLOCK_SIZE * reference.get_variance(header)


@compiled
def _review_regime(header: Struct, is_calibrated: bool) -> None:
    """Reconsider the last change with a better reference, and learn what is typical."""
    monitor, line = header.monitor, regions.get_stats(header, REFERENCE_FIT)
    age = header.n - monitor.start
    if is_calibrated or (header.n % MAX_SCAN == 0 and age < 64 * MAX_SCAN):
        changes.revise_level_shift(header)
    should_rate = monitor.minor_count and (is_calibrated or reference.is_mature(header))
    should_rate = should_rate and header.n >= monitor.muted_until
    if should_rate and classification.rate_move(header, line, REPORTED_FIT) == classification.MAJOR:
        changes.escalate_change(header)
    classification.update_typical_if_due(header)


@compiled
def _detect_change(header: Struct, is_alarmed: bool, should_scan: bool, is_review: bool) -> bool:
    """Look for a change, and act on it. Return whether that has dealt with the newest points."""
    monitor, n = header.monitor, header.n
    has_crossed, leverage = is_alarmed and cusum.get_progress(header) > 1, 0.0
    if is_alarmed:
        leverage = _compare_with_reference(header, n - GROUP_SIZE).leverage
    is_remote = leverage > 16 * header.size.p  # so far from the reference's x that it may be wrong
    is_gross = is_review and _is_gross(header, max(monitor.start, n - BLOCK_SIZE))
    if is_review and monitor.correlation > SLOW_CORRELATION and not is_gross:
        is_gross = _is_gross(header, max(monitor.start, n - 48))
    is_jump = is_alarmed and _has_new_anomaly(header, n) and _is_lasting_jump(header)
    if leverage < HUGE and (has_crossed or should_scan or is_gross or is_jump):
        is_anchored = has_crossed and reference.is_mature(header) and not is_remote
        start = max(monitor.start, monitor.calm_at - 256) if is_anchored else monitor.start
        finding = scan_splits(header, ring.get_oldest(header, start), is_anchored)
        required = (
            MIN_EVIDENCE if is_anchored else _get_required_evidence(header, finding.correlation)
        )
        if finding.evidence > required or (
            (has_crossed or is_gross) and _is_gross_change(header, finding.position)
        ):
            changes.handle_change(header, finding.position, finding.cause, finding.feature)
            return True
        if is_jump:
            changes.handle_change(header, header.scoring.episode_start, LEVEL, 0)
            return True
    if has_crossed and is_remote:
        reference.start_regime(header, monitor.start)
    elif is_gross:
        changes.escalate_change(header)
    elif has_crossed:
        cusum.lower_sums(header)
    return is_gross or (has_crossed and is_remote)


@compiled
def _get_required_evidence(header: Struct, phi: float) -> float:
    """Return the evidence that a scan needs alone, given the correlation `phi` that it found.

    Strong correlation leaves little evidence for any change, and few points say little about it.
    A middling one may be white noise over slow noise, whose wander it understates. In a time
    series, though, such wander is what people mark as a change.
    """
    age = header.n - header.monitor.start
    required = EVIDENCE - CORRELATION_CREDIT * max(phi, 0.0) ** 2 + YOUTH_PENALTY / age
    if ring.find_time_feature(header) < 0:
        required *= 1 + 3 * max(min(phi, SLOW_CORRELATION - phi), 0.0)
    return float(required)


@compiled
def _compare_with_reference(header: Struct, start: int) -> residuals.Move:
    """Fit the observations from `start` on as NEW_SIDE, and return their move."""
    new = regions.get_scratch_stats(header, NEW_SIDE)
    residuals.fit_range(new, header, start, header.n, reference.get_variance(header))
    return compare_lines(new, regions.get_stats(header, REFERENCE_FIT))


@compiled
def _is_gross(header: Struct, start: int) -> bool:
    """Return whether the observations from `start` on are too far from typical for chance."""
    if not header.monitor.typical_variance >= 0:
        return False
    _compare_with_reference(header, start)
    new = regions.get_scratch_stats(header, NEW_SIDE)
    return bool(new[N] >= MIN_AFTER and classification.is_gross(header, new))


@compiled
def _is_gross_change(header: Struct, start: int) -> bool:
    """Return whether they are, and it is they that moved, not their whole regime."""
    if start < header.monitor.start + MIN_BEFORE or not _is_gross(header, start):
        return False
    new = regions.get_scratch_stats(header, NEW_SIDE)
    own_move = compare_lines(new, regions.get_stats(header, REFERENCE_FIT))
    return 3 * own_move.size > compare_lines(new, regions.get_stats(header, REPORTED_FIT)).size


@compiled
def _is_lasting_jump(header: Struct) -> bool:
    """Return whether every residual since the anomaly began has kept half of its jump."""
    start, peak = header.scoring.episode_start, header.scoring.episode_peak
    line = regions.get_stats(header, REFERENCE_FIT)
    residuals.gather_residuals(header, line, header.monitor.weight_unit, start - 1, header.n)
    errors, kept = regions.get_scratch(header).monitor.error, math.inf
    for i in range(1, header.n - start + 1):
        kept = min(kept, (errors[i] - errors[0]) / peak)
    return kept > MIN_KEPT_JUMP
