"""Put a file's rows in time order.

Only the last row shows whether a file is in order, and a push cannot be undone. So the parsed
chunks are spooled to a temporary file, which is faster than parsing twice and keeps memory bounded.
"""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from streamlr.core.records.columns import Floats
from streamlr.core.records.observations import UNIT_WEIGHT
from streamlr.files.rows import Rows, concatenate_rows

_MAX_SPOOL_MEMORY = 1 << 20  # bytes


def sort_by_time(chunks: Iterator[Rows]) -> Iterator[Rows]:
    """Yield `chunks` unchanged if each key's rows are in time order, else as one sorted chunk."""
    for rows in chunks:
        if len(_get_sort_values(rows)):
            yield from _spool_and_sort(chain([rows], chunks))
        else:
            yield rows


def _get_sort_values(rows: Rows) -> Floats:
    """Return the times of `rows`. Without times, a descending date column reverses the lines."""
    if rows.has_descending_dates and not len(rows.batch.t):
        return -rows.lines.astype(float)
    return rows.batch.t


def _spool_and_sort(chunks: Iterator[Rows]) -> Iterator[Rows]:
    with SpooledTemporaryFile(_MAX_SPOOL_MEMORY) as spool:
        is_sorted, latest = True, -np.inf
        for index, rows in enumerate(chunks):
            pickle.dump(rows, spool)
            if len(times := _get_sort_values(rows)):
                is_sorted &= bool(latest <= times[0] and (times[:-1] <= times[1:]).all())
                latest = times[-1]
            if index:  # an empty chunk lets the caller show progress, or stop
                yield replace(rows.take(np.arange(0)), skipped=0, first_skipped=())
        if is_sorted or _is_sorted_by_key(_read_spool(spool)):
            yield from _read_spool(spool)
        else:
            rows = concatenate_rows(list(_read_spool(spool)))
            rows = rows.take(np.argsort(_get_sort_values(rows), kind="stable"))
            yield replace(rows, is_reordered=True)


def _read_spool(spool: IO[bytes]) -> Iterator[Rows]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        rows: Rows = pickle.load(spool)
        is_unweighted = np.array_equal(rows.batch.w, UNIT_WEIGHT)  # which is compared by identity
        yield replace(rows, batch=rows.batch._replace(w=UNIT_WEIGHT)) if is_unweighted else rows


def _is_sorted_by_key(chunks: Iterable[Rows]) -> bool:
    latest: dict[str, float] = {}
    for rows in filter(len, chunks):
        if not (keys := rows.batch.keys):
            return False
        # Each key's latest time from the earlier chunks goes in front of its rows.
        codes = np.r_[np.arange(len(keys.names)), keys.codes]
        times = np.r_[[latest.get(name, -np.inf) for name in keys.names], _get_sort_values(rows)]
        times = times[np.argsort(codes, kind="stable")]
        ends = np.cumsum(np.bincount(codes)) - 1
        if not np.isin(np.flatnonzero(times[1:] < times[:-1]), ends).all():
            return False
        latest.update(zip(keys.names, times[ends].tolist(), strict=True))
    return True
