"""Reconciles a regression with the events that an earlier release has published for it.

That release's journal is replayed by this one's monitor, which raises other events at other
observations. The published ones take precedence, so that none is raised again.
"""

import numpy as np

from streamlr.core.records.events import Event
from streamlr.core.stats.segments import CHANGES, LEVEL_SHIFT, NOISE_CHANGE, SLOPE_CHANGE
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.events.collection import CAUSES, MAX_DRIFTED, MIN_DRIFTED
from streamlr.engine.kernel import mutation

_CHANGE_FLAGS = {"level": LEVEL_SHIFT, "noise": NOISE_CHANGE}
POSITION_TOLERANCE = 32  # observations by which two monitors may differ on the start of a change


def adopt_published_events(
    buffer: RegressionBuffer, published: list[Event], replayed: list[Event]
) -> list[Event]:
    """Replace the effects on `buffer` of the `replayed` events with those of the `published` ones.

    Return the replayed changes that are newer than all published ones, with their new numbers.
    """
    header = buffer.header
    header.events -= len(replayed)
    header.major_events -= sum(event.major for event in replayed)
    oldest = header.clock.oldest  # a deleted key of the same name may have left events
    published = [e for e in published if e.at <= header.n and (e.time or oldest) >= oldest]
    for event in published:
        if event.number > header.events:
            header.events = event.number
            header.major_events += event.major
            if event.kind == "drift":
                _apply_change(buffer, event)
    reported_until = max((e.at for e in published if e.kind == "drift"), default=0)
    unpublished = [e for e in replayed if e.kind == "drift" and e.since > reported_until]
    if floor_events := [e for e in published if e.kind != "drift"]:
        last = floor_events[-1]
        header.floor.low = last.kind == "r2_low"
        header.floor.low_cause = CAUSES.index(last.cause)
    elif any(event.kind == "r2_low" for event in replayed):
        header.floor.low = False  # so that it is raised again if R² is still low
    header.revision += 1
    for index, event in enumerate(unpublished):
        header.events += 1
        header.major_events += event.major
        unpublished[index] = event.model_copy(update={"number": header.events})
    return unpublished


def _apply_change(buffer: RegressionBuffer, event: Event) -> None:
    """Have `current` and the monitor start from the change of `event`, unless they already do."""
    header, flags = buffer.header, buffer.get_flags()
    if event.major:
        duration = int(np.clip(min(event.at, header.settings.span), MIN_DRIFTED, MAX_DRIFTED))
        header.drifted_until = max(header.drifted_until, event.at + duration)
    index = event.since - 1 - header.ring_start
    if index < 0:
        return
    if not (flags[max(index - POSITION_TOLERANCE, 0) : index + POSITION_TOLERANCE] & CHANGES).any():
        flags[index] |= _CHANGE_FLAGS.get(event.cause, SLOPE_CHANGE)
        buffer.set_flags(flags)
    mutation.rebuild_parts(buffer, mutation.RING | mutation.GRADIENT | mutation.MONITOR)
