"""`LocalModel` defers the rows of keys, which must not change any result."""

import numpy as np
import pytest

from streamlr import Settings
from streamlr.cli.local_model import LocalModel
from streamlr.core.records.conversion import to_batch
from streamlr.engine.group import RegressionGroup


@pytest.mark.parametrize(("key_count", "row_count"), [(2100, 9000), (3, 5000), (3, 4800)])
def test_shards_have_the_results_of_learning_each_batch_at_once(key_count, row_count):
    rng, model, expected = np.random.default_rng(0), LocalModel({}), RegressionGroup(Settings())
    x, keys = rng.normal(size=row_count), rng.integers(key_count, size=row_count)
    y = np.where(np.arange(row_count) < 3000, 1, 9) * x + rng.normal(size=row_count)
    event_count, seen_keys = 0, []
    for rows in np.split(np.arange(row_count), range(800, row_count, 800)):
        batch = to_batch(x[rows], y[rows], key=keys[rows])
        model.learn(batch)
        event_count += len(expected.learn(batch))
    for shard in model.iter_shards():
        assert len(model.group) == len(shard) <= 1000
        assert all(model.group.dump(key) == expected.dump(key) for key in shard[::20] + shard[-2:])
        seen_keys += shard
    assert seen_keys == list(expected)
    assert sum(map(len, model.events.values())) == event_count
