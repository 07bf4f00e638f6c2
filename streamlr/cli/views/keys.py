"""Format a keyed model and its keys."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamlr.cli.terminal import Line, format_table, join_fields
from streamlr.cli.views.models import format_headline, format_model
from streamlr.core.formatting import numbers
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import format_number, format_precise
from streamlr.core.formatting.status import STATUSES
from streamlr.core.formatting.times import format_age, format_time_to_threshold
from streamlr.core.records.events import Status
from streamlr.core.records.results import State
lazy from streamlr.client import Client, KeyInfo, ModelInfo, Spread

_MAX_DISPLAYED_OUTLIERS = 5


class KeyRow(NamedTuple):
    """The statistics of one key, with a slope and a standard error for each feature."""

    learned_count: int
    fitted_count: int | None
    """How many of the learned observations are in the fit, if that is known."""
    slopes: Sequence[float | None]
    standard_errors: Sequence[float | None]
    intercept: float | None
    r2: float | None
    status: Status

    @classmethod
    def from_state(cls, state: State) -> KeyRow:
        """Describe the default fit of `state`."""
        formatter = FitFormatter.from_state(state)
        fit, terms = formatter.fit, formatter.terms.values()
        slopes, errors = [term.slope for term in terms], [term.slope_se for term in terms]
        return cls(state.n, fit.n, slopes, errors, fit.intercept, fit.r2, state.drift.status)

    @classmethod
    def from_key_info(cls, key: KeyInfo) -> KeyRow:
        slopes = list(key.slopes.values()) if key.slopes else [key.slope]
        errors = [key.slope_se] * len(slopes)
        return cls(key.n, None, slopes, errors, key.intercept, key.r2, key.status)


def format_key_table(
    heading: str, rows: Mapping[str, KeyRow], formatter: FitFormatter, *extra: tuple[str, Line]
) -> list[Line]:
    """Format `rows` by key under `heading`, followed by the `extra` columns.

    `formatter` supplies the feature names, and the unit of a slope against time.
    """
    unit, values = formatter.slope_unit[1], rows.values()
    columns: list[tuple[str, Line]] = [
        (f"<{heading}", [(name, "bold") for name in rows]),
        ("n", [format_number(row.learned_count) for row in values]),
    ]
    if any(row.fitted_count is not None for row in values):
        columns.append(("fitted", [format_number(row.fitted_count) for row in values]))
    for index, label in enumerate(formatter.get_slope_labels()):
        if any(index >= len(row.slopes) for row in values):
            break  # the table of keys has only the first slope of a polynomial
        terms = ((row.slopes[index], row.standard_errors[index]) for row in values)
        cells = [format_precise(b and b * unit, se and se * unit) for b, se in terms]
        columns.append((label, cells))
    if formatter._replace(name="current").has_intercept:
        columns.append(("intercept", [format_number(row.intercept) for row in values]))
    columns.append(("R²", [numbers.format_r2(row.r2) for row in values]))
    columns.append(("<status", [STATUSES[row.status] for row in values]))
    header, contents = zip(*columns, *extra, strict=True)
    return format_table(header, zip(*contents, strict=True))


def format_key_infos(keys: Sequence[KeyInfo], formatter: FitFormatter) -> list[Line]:
    ages = [numbers.DASH if key.age is None else format_age(key.age) for key in keys]
    scores = ["" if key.score is None else f"{key.score:+,.1f} sd from the median" for key in keys]
    rows = {key.name: KeyRow.from_key_info(key) for key in keys}
    extra: list[tuple[str, Line]] = [("<newest", ages), ("", scores)]
    if formatter.state.settings.threshold is not None and formatter.x_is_time:
        times = [format_time_to_threshold(key.time_to_threshold) for key in keys]
        extra.insert(0, ("<threshold", times))
    return format_key_table("key", rows, formatter, *extra)


def format_keyed_model(client: Client, info: ModelInfo) -> list[Line]:
    """Fetch and format the pooled fit of the model `info`, its slope spread and outlying keys."""
    if not info.key_count:
        return format_model(info)
    formatter = FitFormatter(info.state, client.pooled(info.name), "pooled")
    features = info.state.settings.features or [None]
    spreads = {feature: client.spread(info.name, feature) for feature in features}
    statuses = next(iter(spreads.values())).statuses
    counts = [(f"{n:,} {STATUSES[s][0]}", STATUSES[s][1]) for s, n in statuses.items() if n]
    lines = [*format_model(info), *format_headline(formatter), [], ["keys:", *join_fields(counts)]]
    for feature, spread in spreads.items():
        quartiles = _describe_spread(spread, formatter.slope_unit[1])
        lines.append([f"{formatter.get_slope_label(feature)}: {quartiles}"])
        if outliers := client.outliers(info.name, feature=feature, limit=_MAX_DISPLAYED_OUTLIERS):
            verb = "stands" if outliers.total == 1 else "stand"
            lines.append([(f"{numbers.format_count(outliers.total, 'key')} {verb} out:", "warn")])
            lines += format_key_infos(outliers, formatter)
    return [*lines, [(f"`streamlr list {shlex.quote(info.name + '.')}` has every key.", "quiet")]]


def _describe_spread(spread: Spread, unit: float) -> str:
    if spread.median is None or spread.lower is None or spread.upper is None:
        return "no key has one yet"
    quartiles = spread.lower * unit, spread.upper * unit
    median = format_precise(spread.median * unit, numbers.get_margin(quartiles), 4)
    return f"median {median}, quartiles {numbers.format_interval(quartiles)}"
