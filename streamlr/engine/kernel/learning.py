"""The loop that every observation passes through.

The input is split into runs wherever work is due (a full block, a sample, an outlier candidate, a
drift test) and wherever a batch ends. Sums are computed only at the first kind of boundary, and all
other work is point by point, so the result is bit-identical however the stream is batched.

A regression is one buffer, which is reached through its `header`. An observation's position is its
index in that regression. The newest observations are kept in the *ring*, in blocks of BLOCK_SIZE.
One whose time is out of sequence is *held* until `engine.ordering` *releases* it in order.

>>> from streamlr import Regression
>>> whole, split = Regression(), Regression()
>>> x, y = [0.1 * i for i in range(300)], [i % 7 + 0.3 * i for i in range(300)]
>>> _ = whole.learn(x, y), split.learn(x[:77], y[:77]), split.learn(x[77:], y[77:])
>>> whole.state == split.state
True
"""

from numba import types

from streamlr.core.stats.segments import Ints
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats, get_effective_count
from streamlr.engine.drift import floor, monitor
from streamlr.engine.drift.layout import GROUP_SIZE
from streamlr.engine.forecast import refresh
from streamlr.engine.jit.compiler import FLOATS, INTS, OUTPUT, TABLE, compiled, entry_point
from streamlr.engine.kernel import (
    clock,
    curves,
    eviction,
    flags,
    gradient,
    held,
    history,
    mutation,
    outlier_filter,
    regions,
    ring,
    validation,
    window,
)
from streamlr.engine.layout import BLOCK_SIZE, MAX_SAMPLES
from streamlr.engine.scoring import baseline, errors

# Bits of `mode`: x holds dates; the observations were held before; the first one starts an era;
# the times are only those of arrival.
DATES, RELEASED, NEW_ERA, ARRIVAL_TIMES = 1, 2, 4, 8


@entry_point(
    INTS, INTS, INTS, TABLE, FLOATS, FLOATS, FLOATS, TABLE, types.int64,
    types.int8[::1], OUTPUT, types.int64, types.int64,
)  # fmt: skip
def learn_observations(
    addresses: Ints, indexes: Ints, splits: Ints,
    x: Floats, y: Floats, w: Floats, t: Floats, low: Floats, mode: int,
    statuses: Ints, scores: Floats, part: int, done: int,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Split the observations at `splits`, and learn part i in `addresses[indexes[i]]`.

    `low` has the rounding errors of integers beyond 2⁵³, as in a Batch.
    Each skipped observation gets its status in `statuses`. If `scores` has rows, each observation
    in sequence gets its error and the standard deviation of that in them. The call resumes in
    `part` at observation `done`, and returns their new values and the counts of rejected and
    weightless observations. It returns early if a regression has raised an alarm, needs more
    capacity, or has held an observation that `engine.ordering` must act on.
    """
    has_times, rejected, weightless = len(t) > 0, 0, 0
    while part < len(indexes):
        header = regions.view_regression(addresses[indexes[part]])
        stop = splits[part] if part < len(splits) else len(y)
        header.scores = len(scores)
        if part + 1 < len(indexes):  # a fleet's regressions do not fit in the CPU's cache
            ring.prefetch_range(addresses[indexes[part + 1]], ring.MAX_PREFETCH_BYTES)
        while done < stop:
            if not _prepare_ring(header, stop - done, len(low) > 0):
                return part, done, rejected, weightless
            if mode & NEW_ERA and not done and header.sequence_start < header.n:
                flags.start_era(header)
                mutation.restart_learners(header)
            count = _get_run_length(header, stop - done)
            block, lo = ring.get_block(header, header.n), header.n % BLOCK_SIZE
            if has_times and not mode & RELEASED:
                count = clock.count_in_sequence(header, _get_times(header, t, done, count))
            is_held = not count
            if is_held:
                block, lo = regions.get_held_rows(header), header.held.row_count
                count = held.count_rows(
                    header, _get_times(header, t, done, min(stop - done, BLOCK_SIZE))
                )
                if not count:
                    return part, done, rejected, weightless
            ring.write_points(block, lo, count, header.size.p, x, y, w, t, low, done)
            if not mode & RELEASED:  # released points were transformed and validated on arrival
                curves.transform_points(header, block, lo, count)
                count = validation.count_valid(
                    header, block, lo, x[done : done + count, 0], has_times, mode & DATES
                )
            if not count:
                statuses[done] = status = _skip_observation(header, block, lo, has_times)
                rejected += status >= validation.REJECTED
                weightless += status == validation.WEIGHTLESS
                done += 1
            elif is_held:
                held.add_rows(header, count)
            else:
                count = _learn_run(header, count, has_times, mode)
                for i in range(len(scores)):
                    ring.copy_column(
                        scores[i, done : done + count], regions.get_scratch(header).scores[i], lo
                    )
            if not mode & RELEASED:
                validation.count_dates(header, x[done : done + count, 0], mode & DATES)
            done += count
            if header.alarms or header.held.request:
                return part, done, rejected, weightless
        part += 1
    return part, done, rejected, weightless


@compiled
def _prepare_ring(header: Struct, count: int, has_lows: bool) -> bool:
    """Free a slot for the next of `count` observations. Return False if the buffer must grow."""
    if header.n + count > header.capacity or (has_lows and not header.size.lows):
        return False
    if header.sample_count == header.size.samples < MAX_SAMPLES:
        return False
    if header.forecaster.needs_profiles and header.size.periods != header.settings.period_count:
        return False
    if not header.next_sample:
        mutation.restart_learners(header)
        header.next_sample = header.n + 1
    if eviction.is_ring_full(header):
        if eviction.count_required_segments(header) > header.size.segments:
            return False
        eviction.evict_block(header)
    return True


@compiled
def _get_times(header: Struct, t: Floats, start: int, count: int) -> Floats:
    """Return `count` times from index `start` of `t`, which may be one time for all."""
    times: Floats = regions.get_scratch(header).decays[:count]  # unused between runs
    ring.copy_column(times, t, start)
    return times


@compiled
def _get_run_length(header: Struct, remaining: int) -> int:
    """Return how many of the `remaining` observations precede the next scheduled work."""
    stop = min(
        header.n + remaining, header.next_sample, max(header.scoring.next_refit, header.n + 1)
    )
    stop = min(stop, outlier_filter.get_next_retest(header), monitor.get_next_update(header))
    stop = min(stop, refresh.get_next_refresh(header))
    if header.baseline.is_set:
        stop = min(stop, header.n + baseline.CHECK_INTERVAL - header.n % baseline.CHECK_INTERVAL)
    lo, hi = ring.get_block_range(header.n, stop)
    return hi - lo


@compiled
def _skip_observation(header: Struct, block: Floats, lo: int, has_times: bool) -> int:
    """Count the next observation as weightless or rejected, and return its status."""
    status = validation.get_skip_status(header, block, lo, has_times)
    if status == validation.WEIGHTLESS:
        header.weightless += 1
    else:
        header.rejected += 1
    return status


@compiled
def _learn_run(header: Struct, count: int, has_times: bool, mode: int) -> int:
    """Learn up to `count` points, as far as an outlier candidate or an alarm. Return how many."""
    start, next_refresh = header.n, refresh.get_next_refresh(header)
    stop, has_drift_alarm = _score_and_test(
        header, start + outlier_filter.filter_points(header, count)
    )
    gradient.take_steps(header, start, stop)
    if has_times:
        clock.advance_clock(
            header, ring.get_times(header, start, stop - start), not mode & RELEASED
        )
    if not mode & RELEASED:
        header.forecaster.has_own_times = has_times and not mode & ARRIVAL_TIMES
    header.n = stop
    _update_models(header, has_drift_alarm, stop == next_refresh)
    return int(stop - start)


@compiled
def _score_and_test(header: Struct, stop: int) -> tuple[int, bool]:
    """Score points and test them for drift until an alarm.

    Return the position at which that ends, and whether the drift monitor has raised the alarm.
    """
    position = header.n
    errors.record_errors(header, position, stop - position)
    while position < stop and not header.alarms:
        # Scoring that changes any state must not pass the end of a group that may raise an alarm.
        is_stepwise = header.forecaster.is_awake or position < header.scoring.episode_end
        group_end = position + GROUP_SIZE - position % GROUP_SIZE
        position = errors.score_points(
            header, position, min(stop, group_end) if is_stepwise else stop
        )
        alarm = monitor.test_points(header, position)
        if alarm:
            return alarm, True
    return position, False


@compiled
def _update_models(header: Struct, has_drift_alarm: bool, is_refresh_due: bool) -> None:
    """Do the work that is due at the count `header.n`."""
    n = header.n
    if n % BLOCK_SIZE == 0:
        ring.summarize_block(header, n - BLOCK_SIZE)
        window.add_full_block(header, n - BLOCK_SIZE)
    if n % BLOCK_SIZE == 0 or n == header.next_sample or not errors.has_prediction(header, n - 1):
        errors.update_variance(header)
    outlier_filter.update_filter(header)
    if n == header.next_sample:
        _take_sample(header)
    if is_refresh_due:
        refresh.refresh_state(header)
    monitor.update_monitor(header, has_drift_alarm)
    if n >= header.scoring.next_refit:
        errors.refit_current(header)
        gradient.follow_change(header)
    if header.baseline.is_set and n % baseline.CHECK_INTERVAL == 0:
        baseline.check_departure(header)


@compiled
def _take_sample(header: Struct) -> None:
    """Refit the window, and update all that depends on that fit."""
    live = window.refit_recent(header)
    history.record_sample(header, live)
    floor.check_window(header, live, window.is_full(header))
    clock.measure_gap(header)
    n, window_count = header.n, int(get_effective_count(live))
    header.next_sample = n + history.get_sample_interval(n, window_count, header.size.p)
    if n >= header.gradient.due:
        gradient.update_coordinates(header, False)
