"""Observations that are out of sequence, which are held outside the ring and found by time.

The newest are rows of a table. When that is full, they are merged into cells: the statistics of one
interval of time each. The intervals double whenever the cells run out, except within a time window,
which keeps the resolution of its panes. A row or a cell is a *part*.
"""

import numpy as np

from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import (
    FIRST,
    LAST,
    UNTIL,
    Floats,
    SufficientStatistics,
    copy_statistics,
    merge_statistics,
)
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import clock, regions, ring
from streamlr.engine.layout import (
    ADJUSTMENT,
    BLOCK_SIZE,
    ERROR,
    HELD_PART,
    MAX_CELLS,
    MAX_HELD,
    PANE_COUNT,
    T,
    W,
)

NEEDS_DECISION, NEEDS_CAPACITY = 1, 2  # values of `held.request`
NO_NUMBER = 1e18  # FIRST of a part, since held observations have no numbers
REORDER_RATIO = 4  # a small regression is relearned when it has one late row for so many others
CELLS_PER_HALF_LIFE = 16  # so that a cell's decay is within 2% of each of its observations'
MIN_CELL_WIDTH = 86_400 / 2**26  # doubling this gives whole days


@compiled
def count_rows(header: Struct, times: Floats) -> int:
    """Return how many of `times` to hold at once: a run of late ones, or one ahead of the clock.

    Return 0 if the table must grow first.
    """
    held, earliest = header.held, clock.get_earliest_time(header, header.clock.now)
    if held.row_count == header.size.held:
        held.request = NEEDS_CAPACITY
        return 0
    count = min(len(times), header.size.held - held.row_count)
    for i in range(len(times)):  # with no early exit, it is vectorized
        count = min(count, len(times) if times[i] < earliest else i)
    until_relearned = -(-header.n // REORDER_RATIO) - held.late_count
    return int(max(min(count, until_relearned) if until_relearned > 0 else count, 1))


@compiled
def add_rows(header: Struct, count: int) -> None:
    """Keep the `count` rows that were written after the table's last: late ones, or one ahead."""
    held, now = header.held, header.clock.now
    time = regions.get_held_rows(header)[header.size.p + T, held.row_count]
    for column in ERROR, ADJUSTMENT:
        ring.fill_array(
            regions.get_held_rows(header)[header.size.p + column, held.row_count :][:count], 0.0
        )
    held.row_count += count
    held.total += count
    if time > now:
        header.late += time < header.clock.newest
        header.clock.jump_count += 1
        header.clock.jump_time = time
    else:
        header.late += count
        held.late_count += count
        header.clock.jump_count = 0
    if held.row_count == MAX_HELD:
        _merge_rows_into_cells(header)
    if time > now or held.row_count == MAX_HELD or _should_relearn(header):
        held.request = NEEDS_DECISION


@compiled
def _should_relearn(header: Struct) -> bool:
    """Return whether every observation is still a row, and enough of them are late."""
    held = header.held
    has_all_rows = not (
        header.ring_start or header.forgotten or held.cell_count or header.baseline.start
    )
    fits = header.n + held.row_count < MAX_HELD
    return bool(has_all_rows and fits and held.late_count * REORDER_RATIO >= header.n)


@compiled
def _get_cell_key(header: Struct, time: float) -> float:
    """Return the number of the interval that contains `time`. That of a pane ends in a half."""
    settings, width = header.settings, max(header.held.cell_width, MIN_CELL_WIDTH)
    if settings.timed:
        pane_width = settings.span / (CELLS_PER_HALF_LIFE if settings.decaying else PANE_COUNT)
        pane = np.floor(time / pane_width)
        if 0 <= np.floor(header.clock.now / pane_width) - pane < PANE_COUNT:
            return float(pane + 0.5)
    return float(np.floor(time / width))


@compiled
def _merge_rows_into_cells(header: Struct) -> None:
    """Merge every row into its cell, except those that are waiting to join the sequence."""
    rows, part = regions.get_held_rows(header), regions.get_scratch_stats(header, HELD_PART)
    times, start, kept_count = rows[header.size.p + T], 0, 0
    while start < MAX_HELD:
        stop = start + 1
        if header.clock.now <= times[start] <= header.clock.newest:
            for column in range(len(rows)):
                rows[column, kept_count] = rows[column, start]
            kept_count += 1
        else:
            key, limit = _get_cell_key(header, times[start]), min(start + BLOCK_SIZE, MAX_HELD)
            while stop < limit and times[stop] < header.clock.now:
                if _get_cell_key(header, times[stop]) != key:
                    break
                stop += 1
            _summarize_rows(part, header, start, stop)
            _add_to_cell(header, part)
            while header.held.cell_count == MAX_CELLS:
                _widen_cells(header)
        start = stop
    header.held.row_count = kept_count


@compiled
def _add_to_cell(header: Struct, part: SufficientStatistics) -> None:
    cells, key = regions.get_cells(header), _get_cell_key(header, part[UNTIL])
    for i in range(header.held.cell_count - 1, -1, -1):
        if _get_cell_key(header, cells[i][UNTIL]) == key:
            merge_statistics(cells[i], part)
            return
    copy_statistics(cells[header.held.cell_count], part)
    header.held.cell_count += 1


@compiled
def _widen_cells(header: Struct) -> None:
    held, count = header.held, header.held.cell_count
    held.cell_width, held.cell_count = 2 * max(held.cell_width, MIN_CELL_WIDTH), 0
    for i in range(count):
        _add_to_cell(header, regions.get_cells(header)[i])


@compiled
def _summarize_rows(stats: SufficientStatistics, header: Struct, start: int, stop: int) -> None:
    rows = regions.get_held_rows(header)
    ring.summarize_block_part(stats, header, rows, start, rows[header.size.p + W, start:stop])
    stats[FIRST], stats[LAST] = NO_NUMBER, 0


@compiled
def count_parts(header: Struct) -> int:
    return int(header.held.row_count + header.held.cell_count)


@compiled
def get_part(header: Struct, index: int) -> SufficientStatistics:
    """Return a copy of a part's statistics, valid until the next call. The rows come first."""
    part = regions.get_scratch_stats(header, HELD_PART)
    if index < header.held.row_count:
        _summarize_rows(part, header, index, index + 1)
    else:
        copy_statistics(part, regions.get_cells(header)[index - header.held.row_count])
    return part
