"""Vectorized filtering, sorting and comparison of the fits of many keys or models."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from streamlr.client.selection import KeyInfo, Page, Selection
from streamlr.core.records.events import Status
from streamlr.core.records.results import State
from streamlr.core.records.spread import Spread
from streamlr.errors import InputError
from streamlr.store.models.info import ModelInfo
from streamlr.store.schema.keys import Address
lazy from streamlr.core.stats.slope_outliers import score_slope_outliers
lazy from streamlr.core.stats.threshold import get_time_to_threshold, project_key_lines

STATUSES = get_args(Status)
FENCE_IQRS = 3  # a histogram extends this far beyond the quartiles (Tukey, 1977)


class KeyTable(NamedTuple):
    """The main statistics of each key of one model."""

    model: str
    state: State
    keys: list[str]
    records: NDArray[Any]
    """A record for each key, as `store/checkpoint/table.py` defines it."""

    @property
    def features(self) -> Sequence[str] | None:
        return self.state.settings.features

    def select_keys(self, selection: Selection) -> Page[KeyInfo]:
        rows = selection.match_names(self.keys)
        if selection.columns:
            columns = {name: self._get_column(name) for name in selection.columns}
            rows = _filter_and_sort(rows, columns, selection)
        page = selection.get_page(rows)
        return self._build_page(page, [None] * len(page))

    def find_outliers(self, feature: str | None, limit: int | None) -> Page[KeyInfo]:
        width = len(self.features) if self.features else 1
        dof = self.records["n"] - width - 1.0
        slopes, errors = (self._get_slopes(column, feature) for column in ("slope", "slope_se"))
        scores = score_slope_outliers(slopes, errors, dof)
        rows = np.flatnonzero(np.isfinite(scores)).tolist()
        rows.sort(key=lambda row: (-abs(scores[row]), self.keys[row]))
        page = Selection.of(limit=limit).get_page(rows)
        return self._build_page(page, scores[page].tolist())

    def compute_spread(self, feature: str | None, bins: int) -> Spread:
        if not (isinstance(bins, int | np.integer) and bins >= 1):
            raise InputError(f"bins must be at least 1, not {bins!r}")
        slopes = self._get_slopes("slope", feature)
        slopes = slopes[np.isfinite(slopes)]
        by_status = np.bincount(self.records["status"], minlength=len(STATUSES)).tolist()
        statuses = dict(zip(STATUSES, by_status, strict=True))
        if not len(slopes):
            return Spread(count=0, statuses=statuses)
        lower, median, upper = np.quantile(slopes, [0.25, 0.5, 0.75]).tolist()
        fence = FENCE_IQRS * (upper - lower) or math.inf
        clipped = slopes.clip(lower - fence, upper + fence)
        margin = 1e-9 * abs(median)  # so that slopes that differ only by rounding fit in bins
        bounds = clipped.min() - margin, clipped.max() + margin
        counts, edges = np.histogram(clipped, bins, bounds)
        return Spread(
            count=len(slopes),
            median=median,
            lower=lower,
            upper=upper,
            edges=edges.tolist(),
            counts=counts.tolist(),
            statuses=statuses,
        )

    def _get_column(self, name: str) -> NDArray[Any]:
        column, _, feature = name.partition(":")
        if column == "age":
            return np.asarray(time.time() - self.records["newest_at"])
        if column == "time_to_threshold":
            return project_key_lines(self.state, self.records)[1]
        if column == "slope":
            return self._get_slopes("slope", feature or None)
        return self.records["learned" if column == "n" else column]

    def _get_slopes(self, column: str, feature: str | None) -> NDArray[np.float64]:
        """Return the `column` slope or slope_se for `feature`."""
        features: Sequence[str | None] = self.features or (None,)
        if feature not in features:
            if not self.features:
                raise InputError(f"{self.model!r} has one x, so its slope needs no name")
            raise InputError(f"name a feature of {self.model!r}: {', '.join(self.features)}")
        if not self.keys:
            return np.empty(0)
        return self.records[column].reshape(len(self.keys), -1)[:, features.index(feature)]

    def _build_page(self, rows: Page[int], scores: Sequence[float | None]) -> Page[KeyInfo]:
        projections = project_key_lines(self.state, self.records[rows])
        return Page(map(self._build_info, rows, scores, *projections, strict=True), rows.total)

    def _build_info(self, row: int, score: float | None, value: Any, time_left: Any) -> KeyInfo:
        key, record = self.keys[row], self.records[row]
        if self.features:
            slopes = zip(self.features, map(_finite_or_none, record["slope"]), strict=True)
            slope: dict[str, Any] = {"slopes": dict(slopes)}
        else:
            slope = {name: _finite_or_none(record[name]) for name in ("slope", "slope_se", "min_x")}
        return KeyInfo(
            name=Address(self.model, key).name,
            key=key,
            n=int(record["learned"]),
            current_n=int(record["n"]),
            intercept=_finite_or_none(record["intercept"]),
            r2=_finite_or_none(record["r2"]),
            status=STATUSES[record["status"]],
            newest_at=_finite_or_none(record["newest_at"]),
            score=score,
            value=_finite_or_none(value),
            time_to_threshold=_finite_or_none(time_left),
            **slope,
        )


def select_models(infos: list[ModelInfo], selection: Selection) -> Page[ModelInfo]:
    """Return the page that `selection` selects from `infos`, which are sorted by name."""
    columns = {
        name: np.array([_get_statistic(info, name) for info in infos], float)
        for name in selection.columns
    }
    rows = _filter_and_sort(range(len(infos)), columns, selection)
    return selection.get_page([infos[row] for row in rows])


def _get_statistic(info: ModelInfo, name: str) -> Any:
    if name == "status":
        return STATUSES.index(info["status"])
    if name == "time_to_threshold":
        return get_time_to_threshold(info.state)
    return info.get(name.replace(":", "_", 1))


def _filter_and_sort(
    rows: Sequence[int], columns: dict[str, NDArray[Any]], selection: Selection
) -> list[int]:
    """Return the `rows` that match `selection`, in a stable sort with NaN last."""
    selected = np.array(rows, np.intp)
    if selection.status:
        selected = selected[columns["status"][selected] == STATUSES.index(selection.status)]
    for column, compare, limit in selection.where:
        selected = selected[compare(columns[column][selected], limit)]
    if selection.sort_column != "name":
        values = columns[selection.sort_column][selected].astype(float)
        sign = -1 if selection.sort.startswith("-") else 1
        selected = selected[np.argsort(sign * values, kind="stable")]
    return list(selected.tolist())


def _finite_or_none(number: Any) -> float | None:
    return value if math.isfinite(value := number.item()) else None
