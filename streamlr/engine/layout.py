"""The memory layout of one regression: a HEADER, followed by the regions listed below.

A position is an observation's number minus 1. The regions grow with the count, so that a new
regression is small. A change to the order or type of a stored field requires a new format.
"""

import math
from typing import Any, NamedTuple

from streamlr.core.records.settings import MAX_FEATURES, MAX_PERIODS
from streamlr.core.stats import estimates, intervals
from streamlr.core.stats.structs import CACHE_PADDING, align_fields, define_struct, float_array
from streamlr.core.stats.sufficient_statistics import get_statistics_shape
from streamlr.engine.drift import layout as drift
from streamlr.engine.forecast import layout as forecast
from streamlr.engine.scoring import layout as scoring

BLOCK_SIZE = 128  # observations are summarized this many at a time
MIN_RING_SIZE = 1024  # the ring holds at least this many of the newest observations
PANE_COUNT = 100  # a time window is divided into this many panes
MAX_SAMPLES = 512  # in a history
MAX_HELD = 1536  # rows that are out of sequence: a whole ring, and a quarter as many late ones
MAX_CELLS = 256  # into which older such rows are merged
OUTLIER_LOG_SIZE = 8  # outliers whose values are kept

# A block's columns are x…, y, and then these, at offsets from y: the weight, the time, the error of
# the default prediction, and the part of y that the forecaster's profiles explain. From LOWS on, if
# present, are the rounding errors of x… and y.
W, T, ERROR, ADJUSTMENT, LOWS = 1, 2, 3, 4, 5

# Indexes into the region `stats`. These are stored in the section `head`: the recent fit at the
# last sample, the outlier filter's fit, the decayed statistics of all evicted blocks, two windows
# for the floor under R², and the frozen baseline.
LIVE_FIT, FILTER_FIT, DECAYED, TYPICAL_WINDOW, HELD_WINDOW, BASELINE_FIT = range(6)
# These in the section `monitor`: `current` at its last refit, the regime's line, the two lines that
# a change is measured from, and those on each side of the last one.
CURRENT_FIT, REFERENCE_FIT, TYPICAL_FIT, REPORTED_FIT, BEFORE_FIT, AFTER_FIT = range(6, 12)

ANOMALY_ALARM, DRIFT_ALARM, FLOOR_ALARM, BASELINE_ALARM = 1, 2, 4, 8  # bits of `alarms`

# Indexes into the region `vectors`, of one value per feature: three of the gradient line, and the
# time or count at which the feature last changed.
CENTER, SLOPE, SCALE, CHANGED_AT = range(4)
UNKNOWN_SCALE = 1e50  # of a constant feature, so that its first change determines its slope

# The columns of a history sample. The slopes come last.
SAMPLE_N, SAMPLE_TIME, SAMPLE_INTERCEPT, SAMPLE_R2, SAMPLE_LIVE_R2, SAMPLE_SLOPES = range(6)


class BufferSize(NamedTuple):
    """The dimensions that determine each region's length."""

    p: int
    lows: bool = False
    depth: int = 0
    """Points per block: fewer than BLOCK_SIZE while one short block suffices."""
    slots: int = 0
    segments: int = 0
    panes: int = 0
    samples: int = 0
    held: int = 0
    cells: int = 0
    periods: int = 0
    """Those that have profiles: none until the observations have had times of their own."""


def describe_regions(size: BufferSize) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """Return each region's dtype and shape, in order. Those before `points` depend only on p."""
    p, stats_shape = size.p, get_statistics_shape(size.p)
    column_count = p + LOWS + size.lows * (p + 1)
    return {
        "stats": ("f8", (AFTER_FIT + 1, *stats_shape)),
        "vectors": ("f8", (CHANGED_AT + 1, p)),
        "tests": (drift.TEST, (p + 2,)),
        "models": ("f8", (forecast.HORIZON_COUNT, forecast.EXPERT_COUNT + 3 * p)),
        "centers": ("f8", (p, forecast.EXPERT_COUNT)),  # each expert's mean x
        "outlier_log": ("f8", (OUTLIER_LOG_SIZE, p + 3)),  # the number, the time, x… and y
        "points": ("f8", (size.slots, column_count, size.depth)),
        "flags": ("u1", (size.slots, size.depth)),
        "block_flags": ("i8", (size.slots,)),
        "block_stats": ("f8", (size.slots, 2, *stats_shape)),  # undecayed and decayed
        "segment_starts": ("i8", (size.segments + 1,)),
        "segment_flags": ("i8", (size.segments,)),
        "segment_stats": ("f8", (size.segments, 2, *stats_shape)),
        "pane_numbers": ("f8", (size.panes,)),
        "pane_stats": ("f8", (size.panes, *stats_shape)),
        "history": ("f8", (size.samples, SAMPLE_SLOPES + p)),
        "knots": ("f8", (2, forecast.count_knots(size.periods))),  # their values and visits
        "held_rows": ("f8", (column_count, size.held)),
        "cells": ("f8", (size.cells, *stats_shape)),
    }


SETTINGS = define_struct(
    intercept="i8",
    span="f8",
    timed="i8",
    decaying="i8",
    windowed="i8",
    blocks="i8",  # in the ring at its full size
    learning_rate="f8",  # 0 for scale-free steps
    min_r2="f8",  # NaN when the floor is learned
    tolerance="f8",  # NaN when it is learned
    tolerance_is_fraction="i8",
    textbook="i8",
    curve="i8",  # an index into CURVES
    has_given_periods="i8",
    period_count="i8",
    periods=float_array(MAX_PERIODS),  # seconds, shortest first
)

CLOCK = define_struct(
    now="f8",  # the newest time in the ring; −∞ before any
    oldest="f8",
    gap="f8",  # the typical one between times
    max_gap="f8",  # a time further than this ahead of `now` is a jump
    changed_time="f8",  # of the last change of the line
    jump_count="i8",  # consecutive observations that were held for being ahead
    jump_time="f8",  # that of the last one
    # While a backfill is learned: the newest and the oldest pending time, and the time up to which
    # events have been raised already.
    newest="f8",
    next_pending="f8",
    monitored_until="f8",
)
HELD = define_struct(
    row_count="i8",
    cell_count="i8",
    cell_width="f8",  # seconds
    total="i8",  # observations that have no position, forgotten ones too
    late_count="i8",  # rows that were held for being late
    request="i8",  # nonzero while Python must act
)
OUTLIER_FILTER = define_struct(
    limit="f8",  # a point with a larger weighted residual from FILTER_FIT is tested
    peak="f8",  # the largest such residual of an inlier, slowly decaying
    new_peak="f8",  # the same in the current block, which a change may yet explain
    run="i8",  # the number of consecutive outliers
    min_error="f8",  # the smallest of their residuals
    since="i8",  # the position of the last change
    logged="i8",
)

GRADIENT = define_struct(
    level="f8",  # the line's y at its center
    step="f8",
    due="i8",  # the count at which its coordinates are next updated
    changed_at="i8",  # the count at which `current` last moved; 0 once it has been followed
    # With one x: the line before the last step, and that step. An error of 0 stands for none.
    last=define_struct(level="f8", slope="f8", level_gain="f8", slope_gain="f8", error="f8"),
)

HEADER = define_struct(
    # Offsets, sizes and the scratch address, which are not stored.
    offsets=define_struct(**dict.fromkeys(describe_regions(BufferSize(1)), "i8")),
    size=define_struct(**dict.fromkeys(BufferSize._fields, "i8")),
    capacity="i8",  # the observation count that the regions can hold
    scratch="i8",  # an address
    scores="i8",  # whether the caller wants each score
    # The stored fields.
    settings=SETTINGS,
    n="i8",  # the number of positions used
    ring_start="i8",  # the first position in the ring
    segment_count="i8",
    next_compaction="i8",  # the segment count that triggers it
    next_sample="i8",
    sample_count="i8",
    coarseness="i8",  # how often the history's resolution has been reduced
    rejected="i8",
    weightless="i8",
    forgotten="i8",
    set_aside="i8",
    events="i8",
    x_is_time="i8",
    date_balance="i8",  # the count of x that were dates, minus those too small for Unix times
    large_date_count="i8",  # the count of dates after 1973, which no small number can represent
    late="i8",
    sequence_start="i8",  # the position before which observations are of another era
    clock=CLOCK,
    held=HELD,
    outlier_filter=OUTLIER_FILTER,
    gradient=GRADIENT,
    x_origin="f8",  # from which a polynomial's powers are taken
    revision="i8",  # counts the changes to flags, on which a cached fit depends
    major_events="i8",
    drifted_until="i8",  # the count at which the status is `stable` again
    floor=drift.FLOOR,
    baseline=scoring.BASELINE,
    # The section `monitor`.
    adjusted_until="i8",  # the position after the last point with an ADJUSTMENT
    scoring=scoring.SCORING,
    monitor=drift.MONITOR,
    # The section `forecast`.
    forecaster=forecast.FORECASTER,
    alarms="i8",  # nonzero while the monitor has an event for Python to collect
)

OFFSETS: dict[str, int] = {name: field[1] for name, field in (HEADER.fields or {}).items()}
STORED_HEADER = slice(OFFSETS["settings"], OFFSETS["adjusted_until"])

# Indexes of the scratch statistics. Each has one use, so that no callee overwrites a caller's.
PART, SUBTOTAL, RUN, TOTAL, RETEST, RECENT, LEVEL, HELD_PART, HELD_LINE, OLD_SIDE, NEW_SIDE = range(
    11
)

_SCRATCH = define_struct(
    stats=float_array((NEW_SIDE + 1) * math.prod(get_statistics_shape(MAX_FEATURES))),
    work=float_array(MAX_FEATURES + 3, BLOCK_SIZE + CACHE_PADDING),  # for `summarize_columns`
    weights=float_array(BLOCK_SIZE),
    decays=float_array(BLOCK_SIZE),
    errors=float_array(BLOCK_SIZE),
    vector=float_array(MAX_FEATURES + 1),
    single=("i8", 3),  # for one observation: its regression's address, an index of 0 and its status
    estimates=estimates.ESTIMATES,
    refit=estimates.ESTIMATES,
    newest=float_array(MAX_FEATURES + 4, MIN_RING_SIZE),  # for `fit_noise_scale`
    cells=(intervals.CELL, intervals.CELL_COUNT),
    scores=float_array(2, BLOCK_SIZE),  # errors, and their standard deviations
    monitor=align_fields(drift.SCRATCH),
    forecaster=align_fields(forecast.SCRATCH),
)
SCRATCH = align_fields(_SCRATCH)
"""Compiled code holds the GIL, so all regressions and threads share one instance."""
