"""Learns one observation with few arguments, since unboxing arrays costs as much as learning."""

import numpy as np
from numba import types

from streamlr.core.stats.sufficient_statistics import Floats
from streamlr.engine.jit.compiler import entry_point
from streamlr.engine.kernel import learning, regions

FINISHED = 1, 1, 0, 0  # the result if the observation was valid, and Python has nothing to do

_learn_observations = learning.learn_observations.unit


@entry_point(types.int64, types.Array(types.float64, 2, "C", readonly=True), types.int64)
def learn_observation(address: int, values: Floats, time_count: int) -> tuple[int, int, int, int]:
    """Do as `learn_observations` for the one row of `values`, which has y, w, t and then x."""
    scratch, row = regions.get_scratch(regions.view_regression(address)), values[0]
    words, empty = scratch.single, scratch.scores[:0]
    words[0] = address
    progress: tuple[int, int, int, int] = _learn_observations(
        words[:1], words[1:2], words[:0],
        values[:, 3:], row[:1], row[1:2], row[2 : 2 + time_count], empty, 0,
        words[2:].view(np.int8), empty, 0, 0,
    )  # fmt: skip
    return progress
