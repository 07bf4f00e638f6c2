"""Selects, fits and forgets a range of a regression's observations.

Observations in the ring are selected individually, and older ones by whole segments.

>>> from streamlr import Regression
>>> model = Regression()
>>> _ = model.learn([1, 2, 3, 4, 5, 6], [2, 4, 6, 4, 5, 6])
>>> model.between(1, 3).slope, model.forget(until=3).n, model.state.slope
(2.0, 3, 1.0)
"""

import math
from collections.abc import Callable
from ctypes import addressof
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlr.core.records.fit import Fit
from streamlr.core.records.settings import Settings
from streamlr.core.records.times import MIN_UNIX_TIME, to_unix_seconds
from streamlr.core.stats.bounds import parse_bound
from streamlr.core.stats.fit import FitStatistics, build_fit_fields
from streamlr.core.stats.segments import CHANGES, FORGOTTEN, INNER_CHANGE, OUTLIER, SPLIT
from streamlr.core.stats.sufficient_statistics import (
    SINCE,
    UNTIL,
    N,
    SufficientStatistics,
    get_statistics_shape,
)
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.kernel import mutation, queries
from streamlr.engine.layout import BLOCK_SIZE, T
from streamlr.errors import InputError

type Mask = NDArray[np.bool_]

YEAR = 365 * 86_400
CHANGE_TOLERANCE = 3  # the monitor's position of a change may be off by this many observations


class RangeSelection(NamedTuple):
    segments: Mask
    points: Mask
    """A mask over the ring, oldest first."""
    held: Mask
    """A mask over the held rows, and then the cells."""


class _Range(NamedTuple):
    """A closed interval of observation numbers or times. The ends may be arrays."""

    first: Any = -math.inf
    last: Any = math.inf

    def contains(self, values: Any) -> Any:
        return (self.first <= values) & (values <= self.last)

    def overlaps(self, other: _Range) -> Any:
        return (other.first <= self.last) & (self.first <= other.last)

    def contains_midpoint(self, other: _Range) -> Any:
        return self.contains(other.first / 2 + other.last / 2)

    def contains_range(self, other: _Range) -> Any:
        return self.contains(other.first) & self.contains(other.last)


def select_range(buffer: RegressionBuffer, since: Any, until: Any, outward: bool) -> RangeSelection:
    """Select the observations from `since` to `until`.

    A segment is selected if its midpoint is in the range or, with `outward`, if any part is.
    """
    header, (numbers, times) = buffer.header, _parse_ranges(buffer, since, until)
    ring_start = header.ring_start
    starts = buffer.get_region("segment_starts")[: header.segment_count + 1]
    ring_numbers = np.arange(ring_start, header.n) + 1
    ring_times = buffer.get_points()[buffer.size.p + T]
    points = numbers.contains(ring_numbers) & times.contains(ring_times)

    def test_segments(test: Callable[[_Range, _Range], Any]) -> Any:
        matches = test(numbers, _Range(starts[:-1] + 1, np.minimum(starts[1:], ring_start)))
        if times == _Range():
            return matches
        return matches & test(times, _get_segment_times(buffer, ring_times))

    selected = test_segments(_Range.contains_midpoint)
    if outward or not (selected.any() or points.any()):
        selected = test_segments(_Range.overlaps)
    overlap = ring_numbers <= starts[-1]  # format 1's single segment overlaps the ring
    if selected[-1:].any():
        points |= overlap
    if outward:
        affected = selected.copy()
        affected[-1:] |= points[overlap].any()
        _check_segment_lengths(buffer, affected & ~test_segments(_Range.contains_range))
    if not header.held.total:
        return RangeSelection(selected, points, np.zeros(0, bool))
    if numbers != _Range():  # held observations have no numbers, so a number stands for its time
        spans = _get_segment_times(buffer, ring_times)
        covered = np.r_[spans.first[selected], spans.last[selected], ring_times[points]]
        covered = covered[~np.isnan(covered)]
        first = covered.min(initial=math.inf) if numbers.first > 1 else times.first
        last = covered.max(initial=-math.inf) if numbers.last < header.n else times.last
        times = _Range(first, last)
    row_times, cells = buffer.get_held_rows()[buffer.size.p + T], buffer.get_cells()
    parts = _Range(np.r_[row_times, cells[:, *SINCE]], np.r_[row_times, cells[:, *UNTIL]])
    held = times.overlaps(parts) if outward else times.contains_midpoint(parts)
    return RangeSelection(selected, points, held)


def _parse_ranges(buffer: RegressionBuffer, since: Any, until: Any) -> tuple[_Range, _Range]:
    """Return the range of numbers and the range of times that `since` and `until` specify."""
    ends: dict[str, dict[str, float]] = {"number": {}, "time": {}}
    for end, bound in ("first", parse_bound(since, "since")), ("last", parse_bound(until, "until")):
        if bound:
            kind, value = bound
            ends[kind][end] = value
            _check_bound(buffer, kind, value)
    numbers, times = _Range(**ends["number"]), _Range(**ends["time"])
    if numbers.first > numbers.last or times.first > times.last:
        raise InputError(f"since must not be after until, but {since} is after {until}")
    if ends["time"] and buffer.header.n and buffer.header.clock.oldest == math.inf:
        raise InputError("these observations have no times: give their numbers instead")
    return numbers, times


def _check_segment_lengths(buffer: RegressionBuffer, partly_selected: Mask) -> None:
    """Reject a partial selection of a segment that is long for its age, as format 1's is."""
    starts = buffer.get_region("segment_starts")[: len(partly_selected) + 1]
    lengths = buffer.get_region("segment_stats")[: len(partly_selected), :, *N].sum(axis=1)
    ages = buffer.header.n - starts[1:]
    for i in np.flatnonzero(partly_selected & (lengths > ages / 2 + BLOCK_SIZE)):
        raise InputError(
            f"observations {starts[i] + 1:,} to {starts[i + 1]:,} are stored as one, "
            "and can only be forgotten together"
        )


def _check_bound(buffer: RegressionBuffer, kind: str, value: float) -> None:
    """Reject a time that looks like an observation number, and the reverse."""
    header = buffer.header
    oldest, now = header.clock.oldest, header.clock.now
    if kind == "time" and 0 < value < MIN_UNIX_TIME < oldest and value <= header.n:
        raise InputError(
            f"{value:g} would be a time in 1970: give an observation's number as an int"
        )
    as_time = to_unix_seconds(np.array([min(value, 1e300)], np.float64))[0]
    looks_like_time = oldest - YEAR < as_time < now + YEAR
    if kind == "number" and value > max(header.n, MIN_UNIX_TIME) and looks_like_time:
        raise InputError(
            f"there is no observation number {value}: give a time as a date or a float"
        )


def _get_segment_times(buffer: RegressionBuffer, ring_times: Any) -> _Range:
    """Return each segment's first and last time, ignoring a time before the previous segment's."""
    header = buffer.header
    stats = buffer.get_region("segment_stats")[: header.segment_count]
    filled = stats[:, :, *N] > 0
    since = np.where(filled, stats[:, :, *SINCE], np.inf).min(axis=1, initial=np.inf)
    until = np.where(filled, stats[:, :, *UNTIL], -np.inf).max(axis=1, initial=-np.inf)
    before = np.r_[-np.inf, until[:-1]][: len(until)]
    since = np.where(before <= until, np.maximum(since, before), since)
    if buffer.get_region("segment_starts")[header.segment_count] > header.ring_start:
        until[-1] = np.nextafter(ring_times[0], -np.inf)
    empty = ~filled.any(axis=1)
    return _Range(np.where(empty, np.nan, since), np.where(empty, np.nan, until))


def _get_selected_runs(buffer: RegressionBuffer, selection: RangeSelection) -> tuple[Any, Any]:
    """Return the start and stop positions of each run in `selection`."""
    header = buffer.header
    starts = buffer.get_region("segment_starts")[: header.segment_count]
    boundaries = np.r_[starts, header.ring_start : header.n + 1].astype(np.int64)
    transitions = np.flatnonzero(np.diff(np.r_[False, selection.segments, selection.points, False]))
    return boundaries[transitions[::2]], boundaries[transitions[1::2]]


def fit_selection(
    buffer: RegressionBuffer, selection: RangeSelection, settings: Settings
) -> tuple[Fit, SufficientStatistics]:
    """Return the Fit of the observations in `selection`, and their solved statistics."""
    statistics, total = FitStatistics(), np.empty(get_statistics_shape(buffer.size.p))
    runs, held_parts = _get_selected_runs(buffer, selection), np.flatnonzero(selection.held)
    queries.fit_ranges(buffer.address, *runs, held_parts, total, addressof(statistics))
    return Fit(**build_fit_fields(statistics, settings)), total


def fit_range(buffer: RegressionBuffer, since: Any, until: Any, settings: Settings) -> Fit:
    """Fit the observations from `since` to `until`, snapped to the nearest segment boundaries."""
    return fit_selection(buffer, select_range(buffer, since, until, outward=False), settings)[0]


def forget_selection(buffer: RegressionBuffer, selection: RangeSelection) -> None:
    """Remove the observations in `selection` from every fit. The history is unchanged."""
    _forget_held(buffer, selection.held)
    header, flags = buffer.header, buffer.get_flags()
    count = header.segment_count
    stats = buffer.get_region("segment_stats")[:count]
    segment_flags = buffer.get_region("segment_flags")[:count]
    segments_end = buffer.get_region("segment_starts")[count]
    only_in_ring = np.arange(header.ring_start, header.n) >= segments_end
    point_count = (selection.points & only_in_ring & (flags & FORGOTTEN == 0)).sum()
    inlier_count, outlier_count = stats[selection.segments][:, :, *N].sum(axis=0)
    if not point_count + inlier_count + outlier_count:
        return
    header.forgotten += int(point_count + inlier_count + outlier_count)
    header.set_aside -= int((flags[selection.points] & OUTLIER != 0).sum() + outlier_count)
    stats[selection.segments] = 0
    segment_flags[selection.segments] &= ~OUTLIER
    flags[selection.points] = flags[selection.points] & ~np.uint8(OUTLIER) | FORGOTTEN

    outlier_log = buffer.get_region("outlier_log")
    for start, stop in zip(*_get_selected_runs(buffer, selection), strict=True):
        outlier_log[(start < outlier_log[:, 0]) & (outlier_log[:, 0] <= stop)] = 0
        _forget_changes(buffer, flags, selection, _Range(start, stop))
        if start <= header.monitor.change.position < stop:
            header.drifted_until = 0
    buffer.set_flags(flags)
    _rewind_clock(buffer)
    header.outlier_filter.run = header.outlier_filter.peak = header.outlier_filter.new_peak = 0
    header.revision += 1
    parts = mutation.RING | mutation.GRADIENT | mutation.MONITOR
    parts |= mutation.SEGMENTS if selection.segments.any() else 0
    parts |= mutation.LIVE_ERRORS if selection.points.any() else 0
    mutation.rebuild_parts(buffer, parts)


def _forget_held(buffer: RegressionBuffer, is_selected: Mask) -> None:
    rows, cells = buffer.get_held_rows(), buffer.get_cells()
    in_rows, in_cells = np.split(is_selected, [rows.shape[1]])
    buffer.header.forgotten += int(in_rows.sum() + cells[in_cells][:, *N].sum())
    buffer.set_held_rows(rows[:, ~in_rows])
    buffer.header.held.cell_count = count = (~in_cells).sum()
    cells[:count] = cells[~in_cells]


def _rewind_clock(buffer: RegressionBuffer) -> None:
    """Undo a jump of the clock if every observation since has been forgotten."""
    times, clock = buffer.get_points()[buffer.size.p + T], buffer.header.clock
    older = _get_segment_times(buffer, times).last
    remaining = np.r_[older[~np.isnan(older)], times[buffer.get_flags() & FORGOTTEN == 0]]
    newest = remaining.max(initial=-math.inf)
    if clock.now > newest + clock.max_gap:
        clock.now, clock.newest, clock.monitored_until = newest, -math.inf, -math.inf
        clock.changed_time = min(clock.changed_time, newest)


def _forget_changes(
    buffer: RegressionBuffer, flags: Any, selection: RangeSelection, run: _Range
) -> None:
    """Clear the change flags near `run` if it is the newest, or has a change and its reversal."""
    header, count = buffer.header, len(selection.segments)
    near = _Range(run.first - CHANGE_TOLERANCE, run.last + CHANGE_TOLERANCE)
    segment_flags = buffer.get_region("segment_flags")
    is_point_near = near.contains(np.arange(header.ring_start, header.n))
    in_ring = np.flatnonzero(is_point_near & (flags & CHANGES != 0))
    is_segment_near = near.contains(buffer.get_region("segment_starts")[:count])
    in_segments = np.flatnonzero(is_segment_near & (segment_flags[:count] & CHANGES != 0))
    if len(in_ring) + len(in_segments) > 1 or run.last == header.n:
        flags[in_ring] &= ~np.uint8(CHANGES)
        segment_flags[in_segments] = segment_flags[in_segments] & ~CHANGES | SPLIT
        segment_flags[:count][is_segment_near & selection.segments] &= ~INNER_CHANGE
