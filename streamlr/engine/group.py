"""A group of regressions with common settings, one for each key. A model without keys has one.

>>> from streamlr import Settings
>>> from streamlr.core.records.conversion import to_batch
>>> group = RegressionGroup(Settings(key_field="host"))
>>> group.learn(to_batch([1, 1, 2, 2], [5, 10, 7, 13], key=["a", "b", "a", "b"]))
[]
>>> group.get_state("b").slope, group.fit_pooled().slope
(3.0, 2.5)
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from streamlr.core.records.columns import Floats
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import Points, Sample, State
from streamlr.core.records.scores import Baseline
from streamlr.core.records.settings import DEGREES
from streamlr.core.stats.curves import LOG_Y_CURVES
from streamlr.core.stats.sufficient_statistics import LEVEL_WEIGHT, LOW, MEAN, get_statistics_shape
from streamlr.core.stats.threshold import get_line_threshold
from streamlr.engine import baselines, range_queries
from streamlr.engine.jit import compiler
from streamlr.engine.kernel import learning, mutation, prediction, queries, single
from streamlr.engine.learner import Learner
from streamlr.engine.registry import Ints
from streamlr.engine.state import build_state_fields, to_fit, to_history, to_points
from streamlr.engine.storage import archive, checkpoint
from streamlr.errors import ConflictError, InputError

compiler.link_together(
    learning.learn_observations,
    single.learn_observation,
    mutation.rebuild_regression,
    prediction.predict_point,
    *queries.ENTRY_POINTS,
)


def load_engine() -> None:
    """Compile or load the kernel now, so that a worker never pauses for it later."""
    assert learning.learn_observations.call


class RegressionGroup(Learner):
    """Regressions by key, with their queries and their checkpoints. Not thread-safe."""

    def predict_point(self, key: str, x: Floats) -> float:
        """Return the forecast of `key` at the features `x`, if it `has_plain_forecast`."""
        if key != self._cache_key:
            self._cache = np.zeros((3, *get_statistics_shape(self._settings.term_count)))
            self._cache_key = key
        buffer = (
            self.read_buffer(key) if self._pending_indexes else self._buffers[self._indexes[key]]
        )
        y: float = prediction.predict_point.call(buffer.address, x, self._cache)
        return y

    def get_state(self, key: str, **envelope: Any) -> State:
        """Return the State of `key`, which is empty for an unknown key.

        `envelope` has the fields that only the service knows, such as `model` and `version`.
        """
        return State.model_validate(self._build_state_fields(key, envelope))

    def render_state_json(self, key: str, **envelope: Any) -> bytes:
        """Return the JSON of `get_state`, without the cost of building the State."""
        envelope["settings"] = self._settings_dict
        return to_json(self._build_state_fields(key, envelope), inf_nan_mode="null")

    def _build_state_fields(self, key: str, envelope: dict[str, Any]) -> dict[str, Any]:
        buffer = self.read_buffer(key)
        fields = build_state_fields(buffer, self._settings, envelope)
        if buffer.header.baseline.is_set:
            fields["baseline"] = baselines.compare_after_baseline(buffer, self._settings)
        return fields

    def set_baseline(
        self,
        key: str,
        since: Any = None,
        until: Any = None,
        slopes: Any = None,
        intercept: Any = None,
    ) -> Baseline:
        """Freeze the line with `slopes` and `intercept` for `key`, or else the fit of the range."""
        settings = self._settings
        if settings.curve in LOG_Y_CURVES:
            raise InputError(
                f"a baseline cannot total differences in y with the curve {settings.curve!r}: "
                "learn the logarithm of y instead"
            )
        if slopes is None and intercept is None:
            buffer = self.read_buffer(key).copy()
            baselines.freeze_range(buffer, since, until, settings)
        elif until is None:
            has_several = isinstance(slopes, Mapping) and len(slopes) > 1
            if has_several and not settings.term_names and not self._has_data():
                settings = settings.changed(features=list(slopes))
            coefficients = baselines.parse_line(slopes, intercept, settings)
            self.settings = settings
            buffer = self.read_buffer(key).copy()
            baselines.freeze_line(buffer, coefficients, since, settings)
        else:
            raise InputError(
                f"a given line is compared from `since` on, so until={until!r} has no use"
            )
        self._set_buffer(self.get_indexes([key]).item(), buffer)
        return baselines.compare_after_baseline(buffer, self._settings)

    def clear_baseline(self, key: str) -> None:
        """Remove the baseline of `key`, if it has one."""
        if self.has_baseline(key):
            baselines.clear_baseline(self.get_buffer(key))

    def has_baseline(self, key: str) -> bool:
        return bool(self.get_buffer(key).header.baseline.is_set)

    def get_main_statistics(self, indexes: Ints) -> dict[str, NDArray[Any]]:
        """Return columns of statistics of the `current` fits at `indexes`, NaN where undefined."""
        results = np.empty(len(indexes), queries.MAIN_STATISTICS)
        slopes, slope_ses = np.empty((2, len(indexes), self._settings.term_count))
        threshold = get_line_threshold(self._settings)
        with self._read_addresses(indexes) as addresses:
            queries.read_main_statistics(addresses, threshold, results, slopes, slope_ses)
        if not self._settings.features:
            slopes, slope_ses = slopes[:, 0], slope_ses[:, 0]
        columns = {name: results[name] for name in results.dtype.names or ()}
        return columns | {"slope": slopes, "slope_se": slope_ses}

    def summarize_pooled(self) -> Floats:
        """Return the statistics of the `current` fits within keys, and over all keys."""
        statistics = np.zeros((2, *get_statistics_shape(self._settings.term_count)))
        with self._read_addresses(self.get_indexes(sorted(self._indexes))) as addresses:
            queries.pool_current(addresses, *statistics)
        return statistics

    def fit_pooled(self, statistics: Floats | None = None) -> Fit:
        """Return the within-key (fixed effects) slope, as a line through the overall means.

        `statistics` are those of `summarize_pooled`, by default of this group.
        """
        if self._settings.curve in DEGREES:
            return Fit(n=0, undefined=f"keys cannot be pooled with a {self._settings.curve} curve")
        within, combined = self.summarize_pooled() if statistics is None else statistics
        within[[MEAN, LOW]], within[LEVEL_WEIGHT] = combined[[MEAN, LOW]], 0
        fit = to_fit(self._empty, within, self._settings)
        return fit.model_copy(update=dict.fromkeys(["first", "level_first", "last"]) | {"steps": 0})

    def fit_range(self, key: str, since: Any, until: Any) -> Fit:
        """Fit the observations of `key` from `since` to `until`, snapped to segment boundaries."""
        return range_queries.fit_range(self.read_buffer(key), since, until, self._settings)

    def forget_range(self, key: str, since: Any, until: Any, dry_run: bool = False) -> Fit:
        """Remove the observations of `key` from `since` to `until`, and return their fit."""
        if since is None and until is None:
            raise InputError("give since, until or both; `reset` forgets everything")
        buffer = self.read_buffer(key)
        selection = range_queries.select_range(buffer, since, until, outward=True)
        forgotten, _ = range_queries.fit_selection(buffer, selection, self._settings)
        if forgotten.n and not dry_run:
            self._set_buffer(self._indexes[key], buffer)
            range_queries.forget_selection(buffer, selection)
        return forgotten

    def get_history(self, key: str) -> list[Sample]:
        return to_history(self.read_buffer(key), self._settings)

    def get_points(self, key: str) -> Points:
        return to_points(self.read_buffer(key), self._settings)

    def export_key(self, key: str) -> bytes:
        """Return the archive of a model without keys that holds the regression of `key`."""
        settings = self._settings.changed(key_field=None, key_expiry=None)
        return archive.write_archive(settings, {"": self.dump(key)})

    def dump(self, key: str) -> bytes:
        """Return the checkpoint of the regression of `key`."""
        return checkpoint.dump_buffer(self.get_buffer(key))

    def load(self, key: str, data: bytes) -> None:
        """Add or replace the regression of `key` with the checkpoint `data`."""
        buffer = checkpoint.load_buffer(data)
        stored, own = buffer.header.settings, self._packed_settings
        is_alike = (stored.intercept, stored.curve) == (own.intercept, own.curve)
        if buffer.header.n and not (is_alike and buffer.size.p == self._settings.term_count):
            raise ConflictError("the line was learned with other features, intercept or curve")
        if not self._has_current_settings(buffer):
            buffer = self._apply_settings(buffer)
        self._add_to_totals(self.get_buffer(key), -1)
        self._add_to_totals(buffer, 1)
        self._set_buffer(index := self.get_indexes([key]).item(), buffer)
        if buffer.size.held:
            self._pending_indexes.add(index)

    def to_bytes(self) -> bytes:
        """Return an archive of the settings and of every regression."""
        return archive.write_archive(self._settings, {key: self.dump(key) for key in self})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load the archive `data`, of any format."""
        settings, checkpoints = archive.read_archive(data)
        self = cls(settings)
        for key, saved in checkpoints.items():
            self.load(key, saved)
        return self
