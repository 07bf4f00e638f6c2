"""A regression's clock: the newest time among the observations in its ring.

An observation continues the sequence if its time is near the clock. Any other is held outside the
ring: see `held` and `engine.ordering`.
"""

from streamlr.core.stats.jittable import fast_max
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ring
from streamlr.engine.layout import T

DAY = 86_400.0  # without a time window, a shorter gap is never a jump
JUMP_GAPS = 20  # nor is one of fewer typical gaps
# Several producers interleave, so a time may be this far behind the clock and stay in sequence.
MAX_LAG_GAPS, MAX_LAG_SECONDS = 16, 60.0


@compiled
def get_earliest_time(header: Struct, now: float) -> float:
    """Return the earliest time that continues the sequence when the clock shows `now`."""
    lag = max(MAX_LAG_GAPS * header.clock.gap, MAX_LAG_SECONDS)
    return float(max(now - lag, header.clock.changed_time))


@compiled
def count_in_sequence(header: Struct, times: Floats) -> int:
    """Return how many of `times` continue the sequence."""
    clock, now = header.clock, header.clock.now
    if not header.n or now == ring.NO_TIME:
        return 1
    if _is_ascending(times, now, clock.max_gap) and times[len(times) - 1] <= clock.next_pending:
        return len(times)
    for i in range(len(times)):
        latest = min(now + clock.max_gap, clock.next_pending)
        if not get_earliest_time(header, now) <= times[i] <= latest:
            return i
        now = max(now, times[i])
    return len(times)


@compiled
def _is_ascending(times: Floats, now: float, max_gap: float) -> bool:
    later, count = times[1:], 0
    for i in range(len(later)):
        gap = later[i] - times[i]
        count += (gap >= 0) & (gap <= max_gap)
    return count == len(later) and 0 <= times[0] - now <= max_gap


@compiled
def advance_clock(header: Struct, times: Floats, is_new: bool) -> None:
    """Advance the clock by `times`. If they have just arrived (`is_new`), count the late ones."""
    clock = header.clock
    if clock.now == ring.NO_TIME:
        clock.oldest = times[0]
    clock.jump_count = 0
    if _is_ascending(times, max(clock.now, clock.newest), clock.max_gap):
        clock.now = times[len(times) - 1]
        return
    now, late_count = clock.now, 0
    for time in times:
        late_count += time < fast_max(now, clock.newest)
        now = fast_max(now, time)
    clock.now = now
    header.late += late_count * is_new


@compiled
def measure_gap(header: Struct) -> None:
    """Measure the typical gap between times, and with it what counts as a jump."""
    clock = header.clock
    if clock.now > ring.NO_TIME and header.n - header.sequence_start > 3:
        clock.gap = ring.measure_gap(header, header.size.p + T) or clock.gap
        least = header.settings.span / 2 if header.settings.timed else DAY
        clock.max_gap = max(least, JUMP_GAPS * clock.gap)
