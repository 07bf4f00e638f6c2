"""Validates the observations that have just been written to a block, from index `lo` on.

Besides applying the rules of `core.records.validity`, it keeps dates and plain numbers apart as x.
One date among plain numbers, or the reverse, would dominate the fit, so after two of one kind a
regression rejects the other. Unix seconds are compatible with both.
"""

from streamlr.core.records.times import MIN_UNIX_TIME
from streamlr.core.records.validity import is_time, is_unix_seconds, is_value, is_weight
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import Floats
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.layout import T, W

# An observation's status. A rejected one has REJECTED plus the index of its first invalid column.
WEIGHTLESS, VALID, REJECTED = -1, 0, 1

DECISIVE_COUNT = 2  # a single date or plain number may itself be the mistake


@compiled
def count_valid(
    header: Struct, block: Floats, lo: int, x: Floats, has_times: bool, is_date: int
) -> int:
    """Return how many observations precede the first one to skip. `x` has their first x."""
    p, count = header.size.p, len(x)
    if _check_values(block, p, lo, lo + count, has_times) != VALID:
        count = 0
        while _check_values(block, p, lo + count, lo + count + 1, has_times) == VALID:
            count += 1
    if is_date:
        return 0 if header.date_balance <= -DECISIVE_COUNT else count
    for i in range(count if header.large_date_count >= DECISIVE_COUNT else 0):
        if not is_unix_seconds(x[i]):
            return i
    return count


@compiled
def get_skip_status(header: Struct, block: Floats, lo: int, has_times: bool) -> int:
    """Return the status of the next observation, for which `count_valid` has returned 0."""
    status = _check_values(block, header.size.p, lo, lo + 1, has_times)
    return REJECTED if status == VALID else status  # valid values mean the wrong kind of x


@compiled
def _check_values(block: Floats, p: int, lo: int, hi: int, has_times: bool) -> int:
    """Return the status of `block[:, lo:hi]` as a whole. Counting keeps the loops vectorized."""
    for j in range(p + 1):
        values, valid_count = block[j, lo:hi], 0
        for i in range(len(values)):
            valid_count += is_value(values[i])
        if valid_count < len(values):
            return REJECTED + j
    w, t = block[p + W, lo:hi], block[p + T, lo:hi]
    valid_weights = valid_times = zero_weights = 0
    for i in range(len(w)):
        valid_weights += is_weight(w[i])
        valid_times += is_time(t[i])
        zero_weights += w[i] == 0
    if valid_weights < len(w):
        return REJECTED + p + W
    if has_times and valid_times < len(w):
        return REJECTED + p + T
    return WEIGHTLESS if zero_weights else VALID


@compiled
def count_dates(header: Struct, x: Floats, is_date: int) -> None:
    """Update `x_is_time` for the values `x` just learned: whether dates outnumber small x."""
    for i in range(len(x) if is_date else 0):
        header.large_date_count += x[i] >= MIN_UNIX_TIME
    if is_date:
        header.date_balance += len(x)
    for i in range(0 if is_date else len(x)):
        if header.date_balance <= -DECISIVE_COUNT:  # no date will be accepted again
            break
        header.date_balance -= abs(x[i]) < MIN_UNIX_TIME
    header.x_is_time = header.date_balance >= min(
        DECISIVE_COUNT, max(header.n + header.held.total, 1)
    )
