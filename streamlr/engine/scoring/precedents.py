"""The largest recent moves of a stream. One that keeps recurring, such as a refill, is typical."""

from streamlr.core.stats.structs import Struct
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.scoring.layout import PRECEDENT_COUNT

# A move recurs if one about as large came within the short memory, or two at least as large within
# the long one. Longer memories raise fewer events, and hide more repeated faults.
SHORT_MEMORY, LONG_MEMORY = 1000, 8000  # observations
MAX_EXCESS = 1.25  # a move this many times a precedent is still no larger
COMMON_COUNT = (
    5  # precedents: an error this frequent follows another by chance about once a million
)
MAX_SHORTFALL = 1.8  # one precedent counts only if it is at most this many times the move


@compiled
def is_recurring(precedents: Struct, size: float, position: int, memory: float) -> bool:
    """Return whether a move of the signed `size` at `position` recurs, with this `memory`."""
    count = 0
    for i in range(PRECEDENT_COUNT):
        ratio, age = precedents.sizes[i] / size, position - precedents.positions[i]
        if ratio * MAX_EXCESS >= 1 and age < memory * LONG_MEMORY / SHORT_MEMORY:
            count += 2 if age < memory and ratio <= MAX_SHORTFALL else 1
    return count >= 2


@compiled
def is_common(precedents: Struct, size: float, position: int) -> bool:
    """Return whether errors of `size`, of either sign, come often enough to meet by chance."""
    count = 0
    for i in range(PRECEDENT_COUNT):
        is_recent = position - precedents.positions[i] < LONG_MEMORY
        count += is_recent and abs(precedents.sizes[i]) >= abs(size)
    return count >= COMMON_COUNT


@compiled
def add_precedent(precedents: Struct, size: float, position: int) -> None:
    """Record a move in place of the precedent that is smallest for its age."""
    weakest, least = 0, abs(size) * LONG_MEMORY
    for i in range(PRECEDENT_COUNT):
        strength = abs(precedents.sizes[i]) * max(
            LONG_MEMORY - position + precedents.positions[i], 0
        )
        if strength < least:
            weakest, least = i + 1, strength
    if weakest:
        precedents.sizes[weakest - 1], precedents.positions[weakest - 1] = size, position
