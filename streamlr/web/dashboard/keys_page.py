"""Build the page of a model with keys: the pooled slope, how the keys differ, and their table."""

from collections.abc import Mapping

from streamlr.client import AsyncClient, KeyInfo, ModelInfo, Page, Spread
from streamlr.core.formatting import numbers
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import (
    DASH,
    format_count,
    format_number,
    format_precise,
    typeset_minus_signs,
)
from streamlr.core.formatting.status import STATUSES, capitalize_first, list_warnings
from streamlr.core.formatting.times import format_age, format_time_to_threshold
from streamlr.core.records.settings import DEGREES
from streamlr.plotting.figures.histogram import build_histogram, choose_bin_count
from streamlr.plotting.widgets import Json, build_badge, build_card, build_notices, to_sentence

MIN_KEYS_TO_COMPARE = 5
MAX_LINKED_KEYS = 3  # in a summary card
PAGE_SIZE = 25
OUTLIER_SORT = "outliers"  # a value of `sort` that lists only those, most extreme first
THRESHOLD_SORT = "time_to_threshold"


async def fetch_content(
    client: AsyncClient, info: ModelInfo, pooled: FitFormatter, options: Mapping[str, str]
) -> Json:
    """Return the view and the key table of the model `info`, whose pooled fit is `pooled`."""
    drifted = await client.keys(info.name, status="drifted", limit=MAX_LINKED_KEYS)
    if info.state.settings.curve in DEGREES:  # one coefficient says nothing about a polynomial
        cards, figures = [_build_drift_card(drifted, await client.spread(info.name))], []
    else:
        # With several features, the histogram shows the slope that the table is sorted by.
        feature = options.get("sort", "").partition(":")[2] or next(iter(pooled.terms))
        spread = await client.spread(info.name, feature, choose_bin_count(info.key_count))
        outliers = await client.outliers(info.name, feature=feature, limit=MAX_LINKED_KEYS)
        column = list(pooled.terms).index(feature)
        slopes = {key.key: pooled.get_slopes(key)[column] or 0 for key in outliers}
        cards = [
            await _fetch_first_card(client, info, pooled),
            _build_outlier_card(pooled, feature, spread, slopes, outliers.total),
            _build_drift_card(drifted, spread),
        ]
        has_histogram = spread.count > 1
        figures = (
            [build_histogram(pooled, feature, spread, slopes.values())] if has_histogram else []
        )
    view = {"cards": cards, "notices": build_notices(list_warnings(info.state)), "figures": figures}
    return {"view": view, "keys": await KeyTable(info, pooled, options).fetch_table(client)}


def _get_threshold(pooled: FitFormatter) -> float | None:
    """Return the threshold, if the table of keys has a time at which each reaches it."""
    settings = pooled.state.settings
    return settings.threshold if pooled.x_is_time and settings.curve not in DEGREES else None


async def _fetch_first_card(client: AsyncClient, info: ModelInfo, pooled: FitFormatter) -> Json:
    if _get_threshold(pooled) is None:
        return _build_slope_card(pooled)
    where = f"{THRESHOLD_SORT}>=0"
    keys = await client.keys(info.name, where=where, sort=THRESHOLD_SORT, limit=MAX_LINKED_KEYS)
    return _build_threshold_card(pooled, keys)


def _build_threshold_card(pooled: FitFormatter, keys: Page[KeyInfo]) -> Json:
    """Report the `keys` that reach the threshold first."""
    title = typeset_minus_signs(
        f"Which key reaches {pooled.format_value('y', pooled.state.settings.threshold)} first?"
    )
    if not keys:
        return build_card(title, "None", "No key's line is heading there.", "good")
    links = [
        (
            key.key,
            typeset_minus_signs(
                f" is at {pooled.format_value('y', key.value, digits=4)}: "
                f"{format_time_to_threshold(key.time_to_threshold)}"
            ),
        )
        for key in keys
    ]
    value, severity = (
        capitalize_first(format_time_to_threshold(keys[0].time_to_threshold)),
        "" if keys[0].time_to_threshold else "bad",
    )
    caption = "By each key's line, without cycles:"
    sort = THRESHOLD_SORT if keys.total > len(keys) else None
    return build_card(title, value, caption, severity, keys=links, sort=sort)


def _build_slope_card(pooled: FitFormatter) -> Json:
    title = "What slope do the keys share?"
    if not pooled.has_line:
        return build_card(title, "No line yet", to_sentence(pooled.explain_undefined()))
    trend = "" if pooled.fit.terms else f"{pooled.describe_trend()}. "
    return build_card(title, pooled.format_slope(), f"{trend}From {pooled.basis}.")


def _build_outlier_card(
    pooled: FitFormatter, feature: str | None, spread: Spread, slopes: dict[str, float], total: int
) -> Json:
    """Report `total` outlying keys, of which `slopes` holds the most extreme."""
    title = "Are any outliers?" if feature is None else f"Are any outliers in {feature}?"
    if spread.lower is None or spread.upper is None:
        return build_card(title, "No slopes yet", "No key has a line.")
    if not total and spread.count < MIN_KEYS_TO_COMPARE:
        caption = f"There are too few to compare: {format_count(spread.count, 'key')} with a line."
        return build_card(title, "Cannot tell", caption, "quiet")
    _, unit_size = pooled.slope_unit
    lower, upper = numbers.format_distinct(spread.lower * unit_size, spread.upper * unit_size)
    caption = f"Half of the keys have a {pooled.get_slope_label(feature)} from {lower} to {upper}."
    if not total:
        return build_card(title, "None", caption, "good")
    iqr = (spread.upper - spread.lower) * unit_size or None
    keys = [
        (key, typeset_minus_signs(f" has {format_precise(slopes[key], iqr, 4)}")) for key in slopes
    ]
    sort = OUTLIER_SORT if feature is None else f"{OUTLIER_SORT}:{feature}"
    links = {"keys": keys, "sort": sort if total > len(keys) else None}
    return build_card(title, format_count(total, "key"), caption, "warn", **links)


def _build_drift_card(drifted: Page[KeyInfo], spread: Spread) -> Json:
    title = "Has any changed?"
    if drifted:
        keys = [(key.key, "") for key in drifted]
        links = {"keys": keys, "sort": "-status" if drifted.total > len(keys) else None}
        return build_card(title, f"{drifted.total:,} drifted", "A major change in:", "bad", **links)
    if not spread.statuses["stable"]:
        return build_card(title, "Warming up", "Too few observations to tell.", "quiet")
    caption = "No key has had a major change recently."
    if warming_up := spread.statuses["warming_up"]:
        caption += f" For {format_count(warming_up, 'key')} it is too early to tell."
    return build_card(title, "None drifted", caption, "good")


class KeyTable:
    """One page of a model's keys, for static/keys.js, as `find`, `sort` and `offset` select it."""

    def __init__(self, info: ModelInfo, pooled: FitFormatter, options: Mapping[str, str]) -> None:
        self._info, self._pooled = info, pooled
        self._margins = [margin or None for margin in pooled.get_slope_margins()]
        self._threshold = _get_threshold(pooled)
        self._has_slopes = info.state.settings.curve not in DEGREES
        default_sort = "-status" if self._threshold is None else THRESHOLD_SORT
        self._search, self._sort = (
            options.get("find", "").strip(),
            options.get("sort", default_sort),
        )
        if self._search and self._sort.startswith(OUTLIER_SORT):
            self._sort = "name"  # a search covers all keys
        offset = options.get("offset", "")
        self._offset = int(offset) if offset.isdecimal() else 0

    async def fetch_table(self, client: AsyncClient) -> Json:
        page = await self._fetch_keys(client)
        start, end = self._offset, self._offset + len(page)
        return {
            "columns": self._list_columns(),
            "title": "Outlier keys" if self._sort.startswith(OUTLIER_SORT) else "Keys",
            "sort": self._sort,
            "rows": list(map(self._build_row, page)),
            "extent": f"{start + 1:,} to {end:,} of {page.total:,}" if page else "None found",
            "previous": max(start - PAGE_SIZE, 0) if start else None,
            "next": end if end < page.total else None,
        }

    async def _fetch_keys(self, client: AsyncClient) -> Page[KeyInfo]:
        name, search, sort, start = self._info.name, self._search, self._sort, self._offset
        column, _, feature = sort.partition(":")
        if column == OUTLIER_SORT:
            keys = await client.outliers(name, feature=feature or None, limit=start + PAGE_SIZE)
            return Page(keys[start:], keys.total)
        return await client.keys(name, search=search, sort=sort, offset=start, limit=PAGE_SIZE)

    def _list_columns(self) -> list[tuple[str | None, str | None]]:
        """List each column's heading, with the value of `sort` that orders by it."""
        settings = self._info.state.settings
        columns: list[tuple[str | None, str | None]] = [(settings.key_field, "name")]
        columns.append(("status", "status"))
        if self._threshold is not None:
            heading = typeset_minus_signs(
                f"reaches {self._pooled.format_value('y', self._threshold)}"
            )
            columns += (heading, THRESHOLD_SORT), (f"{self._pooled.y_name} now", None)
        for feature in self._pooled.terms if self._has_slopes else ():
            sort = "slope" if feature is None else f"slope:{feature}"
            columns.append((self._pooled.get_slope_label(feature), sort))
        return [*columns, ("R²", "r2"), ("observations", "n"), ("newest", "age")]

    def _build_row(self, key: KeyInfo) -> Json:
        cells: list[str] = []
        if self._threshold is not None:
            cells += (
                format_time_to_threshold(key.time_to_threshold),
                self._pooled.format_value("y", key.value, digits=4),
            )
        if self._has_slopes:
            slopes = zip(self._pooled.get_slopes(key), self._margins, strict=True)
            cells += (format_precise(slope, margin, 4) for slope, margin in slopes)
        cells += numbers.format_r2(key.r2), format_number(key.n)
        cells.append(DASH if key.age is None else format_age(key.age))
        row = {"name": key.name, "key": key.key, "status": build_badge(STATUSES[key.status])}
        return row | {"cells": list(map(typeset_minus_signs, cells))}
