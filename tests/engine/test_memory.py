"""The size of a regression, in memory and as a checkpoint."""

import tracemalloc
from compression import zstd

import numpy as np
import pytest

from streamlr import Regression, Settings
from streamlr.core.checksum import append_checksum
from streamlr.core.records.conversion import to_batch
from streamlr.engine.group import RegressionGroup
from streamlr.engine.storage import checkpoint
from streamlr.errors import DamagedError


def learn_group(x, y):
    group = RegressionGroup(Settings())
    group.learn(to_batch(x, y))
    return group


@pytest.mark.parametrize(("count", "max_bytes"), [(10, 2500), (10_000, 40_000)])
def test_checkpoint_is_small(count, max_bytes):
    x, noise = np.random.default_rng(0).normal(size=(2, count))
    assert len(learn_group(x, 3 * x + noise).dump("")) < max_bytes


def test_one_outlier_does_not_grow_the_buffer():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    sizes = [
        learn_group(x, 3 * x + noise + error * (np.arange(3000) == 500)).get_buffer("").data.nbytes
        for error in (0, 1000)
    ]
    assert sizes[0] == sizes[1]


def test_block_of_many_outliers_is_evicted_exactly():
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    y = 3 * x + noise
    y[1000:3000:5] += 1000
    assert learn_group(x, y).get_state("").slope == pytest.approx(np.polyfit(x, y, 1)[0])


def test_constant_data_is_padded_to_the_expansion_limit_and_loads():
    group = learn_group(np.zeros(2000), np.zeros(2000))
    assert RegressionGroup.from_bytes(group.to_bytes()).get_state("") == group.get_state("")


def test_section_that_expands_past_the_limit_raises():
    group = learn_group([1, 2, 3], [5, 7, 9])
    sections = checkpoint.split_sections(group.dump(""))
    count = sections["points"][-12:-4]
    sections["points"] = append_checksum(zstd.compress(bytes(10**6)) + count)
    with pytest.raises(DamagedError, match="expands"):
        group.load("", checkpoint.join_sections(sections))


def test_growing_a_regression_frees_its_earlier_buffers():
    x, y = np.random.default_rng(0).normal(size=(2, 10_000))

    def learn_in_batches():
        model = Regression()
        model.set_baseline(slope=0)
        for start in range(0, len(x), 50):
            model.learn(x[start : start + 50], y[start : start + 50])
        return model

    learn_in_batches()  # so that the caches are filled
    tracemalloc.start()
    model = learn_in_batches()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < 150_000, f"{model} holds {size:,} bytes"
