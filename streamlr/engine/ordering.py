"""Decides when the observations that the kernel has held join the sequence.

- One that jumps ahead of the clock may have a wrong time, so it waits for others to confirm it.
- A small regression with many late observations is relearned in time order. Its newer observations
  are *pending* until the history has caught up with them, or the live stream resumes.

Queries see the pending observations too, because they read a copy that has learned them.
"""

import math
import time
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from streamlr.core.records.columns import Floats
from streamlr.core.records.observations import NO_LOW, Batch
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.kernel.clock import DAY, JUMP_GAPS
from streamlr.engine.layout import LOWS, MAX_HELD, T, W

LONG_JUMP = 360 * DAY  # as far as a mistyped year
ERA = 5 * 365 * DAY  # observations on each side of a longer jump are unrelated, as 1970's are
# Consecutive observations that confirm a jump, and one that is long or skips a backfill.
CONFIRMATIONS, LONG_CONFIRMATIONS = 2, 64

replay_time = ContextVar[float | None]("replay_time", default=None)
"""During a replay, the Unix time at which its observations arrived. What was future may be past."""

_COUNTERS = (
    "rejected",
    "weightless",
    "events",
    "major_events",
    "drifted_until",
    "x_origin",
    "late",
    "x_is_time",
    "date_balance",
    "large_date_count",
)


class Release(NamedTuple):
    """Held observations that join the sequence, in time order."""

    batch: Batch
    starts_era: bool


def resolve_arrival(buffer: RegressionBuffer) -> tuple[RegressionBuffer, list[Release]]:
    """Act on the observation that the kernel has just held. Return what to learn, and in what."""
    header = buffer.header
    clock, held = header.clock, header.held
    held.request = 0
    if held.row_count == MAX_HELD:
        return buffer, release_rows(buffer, clock.newest)
    if not clock.jump_count:
        return _restart_in_time_order(buffer)
    newest, arrival = max(clock.now, clock.newest), clock.jump_time
    if clock.next_pending < math.inf and 0 < arrival - newest <= clock.max_gap:
        clock.newest = arrival
    is_confirmed = clock.jump_count >= _count_confirmations(buffer, newest, arrival)
    return buffer, release_rows(buffer, arrival) if is_confirmed else []


def _count_confirmations(buffer: RegressionBuffer, newest: float, arrival: float) -> float:
    """Return how many consecutive observations must be ahead for the time `arrival` to count."""
    header = buffer.header
    clock, jump = header.clock, arrival - newest
    if _jumps_into_future(newest, arrival):
        return math.inf if jump >= LONG_JUMP else LONG_CONFIRMATIONS
    skips_backfill = clock.now + clock.max_gap < clock.next_pending < arrival
    if skips_backfill or (jump >= LONG_JUMP and header.n > CONFIRMATIONS):
        return LONG_CONFIRMATIONS
    return CONFIRMATIONS if jump > clock.max_gap else 1


def _jumps_into_future(start: float, end: float) -> bool:
    """Return whether `end` is in the real future, and `start` is not, or is an era before it."""
    tomorrow = (replay_time.get() or time.time()) + DAY
    return end > tomorrow and (start <= tomorrow or end - start > ERA)


def get_present(buffer: RegressionBuffer) -> float:
    """Return the time up to which a query counts held observations as part of the sequence."""
    header = buffer.header
    clock = header.clock
    newest, arrival = max(clock.now, clock.newest), clock.jump_time
    is_lone = clock.jump_count < CONFIRMATIONS <= header.n - 1
    is_doubtful = is_lone and arrival - newest >= LONG_JUMP
    if not clock.jump_count or is_doubtful or _jumps_into_future(newest, arrival):
        return float(newest)
    return float(max(newest, arrival))


def release_rows(buffer: RegressionBuffer, until: float) -> list[Release]:
    """Remove and return the held rows from the clock's time up to `until`."""
    rows, p, clock = buffer.get_held_rows(), buffer.size.p, buffer.header.clock
    times = rows[p + T]
    is_due = (clock.now <= times) & (times <= until)
    is_pending = (until < times) & (times <= clock.newest)
    clock.next_pending = times[is_pending].min(initial=math.inf)
    due = rows[:, is_due][:, np.argsort(times[is_due], kind="stable")]
    buffer.set_held_rows(rows[:, ~is_due])
    buffer.header.held.total -= due.shape[1]
    era_starts = _find_era_starts(due, p, clock.now)
    parts = np.split(due, era_starts, axis=1)
    return [Release(_to_batch(part, p), i > 0) for i, part in enumerate(parts) if part.size]


def _find_era_starts(rows: Floats, p: int, now: float) -> list[int]:
    """Return the indexes of `rows` that follow an era's gap, if their time is one of their x."""
    times = rows[p + T]
    with np.errstate(invalid="ignore"):  # a missing time is −inf
        gaps = np.diff(times, prepend=now if now > -math.inf else times[:1])
    is_era = (gaps[:-1] > ERA) & (gaps[:-1] > JUMP_GAPS * gaps[1:])
    return [i for i in np.flatnonzero(is_era).tolist() if times[i] in rows[:p, i]]


def _to_batch(rows: Floats, p: int) -> Batch:
    y, w, t = (np.ascontiguousarray(rows[column]) for column in (p, p + W, p + T))
    return Batch(rows[:p].T, y, w, t, low=rows[p + LOWS :].T if len(rows) > p + LOWS else NO_LOW)


def _restart_in_time_order(old: RegressionBuffer) -> tuple[RegressionBuffer, list[Release]]:
    """Hold all observations of `old` in an empty buffer, and release those up to the last one."""
    header, p, points = old.header, old.size.p, old.get_points()
    clock, rows = header.clock, np.hstack([points, old.get_held_rows()])
    if not np.isfinite(points[p + T]).all():  # those without times cannot be ordered
        header.held.late_count = -(2**62)
        return old, []
    new = RegressionBuffer.create_empty(p, header.settings)
    new = new.copy(observations=1, lows=old.size.lows, held=rows.shape[1] + 1)
    new.set_held_rows(rows)
    for name in _COUNTERS:
        setattr(new.header, name, getattr(header, name))
    new.header.forecaster.has_own_times = header.forecaster.has_own_times
    new.copy_baseline(old)
    new.header.held.total, arrival = rows.shape[1], rows[p + T, -1]
    newest = max(clock.now, clock.newest)
    if newest >= arrival + LONG_JUMP and _jumps_into_future(arrival, newest):
        newest = max(t for t in rows[p + T] if t - arrival < LONG_JUMP)
    new.header.clock.newest = newest
    new.header.clock.monitored_until = min(max(clock.now, clock.monitored_until), newest)
    return new, release_rows(new, arrival)
