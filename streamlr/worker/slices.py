"""The division of a batch with many keys into slices that each take little time to learn."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from streamlr.core.records.columns import Indexes
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import Batch

TIME_SLICE = 0.003  # seconds of computation, after which a worker turns to its other models

# A key that is new or needs a larger buffer takes 40 times as long as another, so the number of
# keys in a slice follows the time that the last one took. A smaller slice adds overhead.
MIN_SLICE_KEYS, FIRST_SLICE_KEYS, MAX_SLICE_KEYS = 32, 256, 384


def learn_in_slices(batch: Batch, learn: Callable[[Batch, Indexes], None]) -> Iterator[None]:
    """Call `learn` with the rows of a few keys of `batch` and their indexes. Yield after each."""
    assert batch.keys
    names, codes = batch.keys.names, np.broadcast_to(batch.keys.codes, len(batch.y))
    order = np.argsort(codes.astype(np.min_scalar_type(len(names))), kind="stable")
    offsets = np.append(0, np.bincount(codes, minlength=len(names)).cumsum())
    start, key_count = 0, FIRST_SLICE_KEYS
    while start < len(names):
        stop, started_at = min(start + key_count, len(names)), time.thread_time()
        if len(rows := np.sort(order[offsets[start] : offsets[stop]])):
            keys = Keys(names[start:stop], codes[rows] - start)
            learn(batch.take(rows)._replace(keys=keys), rows)
        elapsed = max(time.thread_time() - started_at, 1e-6)
        key_count = min(max(int(key_count * TIME_SLICE / elapsed), MIN_SLICE_KEYS), MAX_SLICE_KEYS)
        start = stop
        yield
