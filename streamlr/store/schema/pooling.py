"""The statistics of a partition's pooled fit, which merge into that of its model."""

import json

import numpy as np

from streamlr.core.records.fit import Fit
from streamlr.core.records.settings import Settings
from streamlr.core.stats import sufficient_statistics as stats
from streamlr.engine.group import RegressionGroup


def dump_pooled_statistics(group: RegressionGroup) -> bytes:
    """Return the settings of `group`, and its statistics within keys and over all keys, as JSON."""
    statistics = group.summarize_pooled().tolist()
    return json.dumps([group.settings.model_dump_json(), statistics]).encode()


def fit_pooled_statistics(dumps: list[bytes]) -> Fit:
    """Return what `RegressionGroup.fit_pooled` would for the keys in all `dumps`."""
    parts = [json.loads(dump) for dump in dumps]
    settings, statistics = Settings.load(parts[0][0]), np.array(parts[0][1])
    merge_within = stats.pool_statistics if settings.intercept else stats.merge_statistics
    for within, combined in (np.array(part[1]) for part in parts[1:]):
        merge_within(statistics[0], within)
        stats.merge_statistics(statistics[1], combined)
    return RegressionGroup(settings).fit_pooled(statistics)
