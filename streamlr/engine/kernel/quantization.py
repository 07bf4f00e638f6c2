"""Recognizes the steps of a y that is rounded or held between readings. They are not changes."""

import math

from streamlr.core.stats.structs import Struct
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import ring
from streamlr.engine.layout import BLOCK_SIZE

MIN_REPEATS = 0.5  # the fraction of values that equal the one before, in a y that is rounded
MIN_HELD = 0.75  # the fraction of jumps after which y repeats itself, if readings are held
MIN_LEVELS = 10  # a rounded y is this many steps from 0; a smaller one is a count
MAX_STEPS = 1.5  # a move of up to so many rounding steps is typical
MAX_HELD_JUMPS = 3.0  # and so is one of this many typical jumps between held readings


@compiled
def is_typical_step(header: Struct, stop: int, size: float) -> bool:
    """Return whether a move by `size` is typical for how y was read in the ring before `stop`."""
    start = ring.get_oldest(header, 0)
    y, smallest, total = _get_y(header, stop - 1), math.inf, 0.0
    jump_count = held_count = 0
    later, is_repeated = y, False
    for position in range(stop - 2, start - 1, -1):
        value = _get_y(header, position)
        if value != later:
            jump_count, held_count = jump_count + 1, held_count + is_repeated
            smallest, total = min(smallest, abs(value - later)), total + abs(value - later)
            if jump_count > 16 + (1 - MIN_REPEATS) * (stop - position):
                return False
        later, is_repeated = value, value == later
    if not jump_count:
        return True  # y has not moved, so only the line can have
    if jump_count > (1 - MIN_REPEATS) * (stop - start):
        return False
    if jump_count >= 3 and held_count >= MIN_HELD * (jump_count - 1):
        return abs(size) <= MAX_HELD_JUMPS * (total - min(abs(size), total / 2)) / (jump_count - 1)
    steps = abs(y) / smallest
    is_rounded = steps >= MIN_LEVELS and abs(steps - round(steps)) < 1e-6
    return is_rounded and abs(size) <= MAX_STEPS * smallest


@compiled
def _get_y(header: Struct, position: int) -> float:
    return float(ring.get_block(header, position)[header.size.p, position % BLOCK_SIZE])
