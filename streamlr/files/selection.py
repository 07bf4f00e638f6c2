"""Assign a table's columns to the roles x, y, weight, time and by."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from streamlr.core.dates import infer_date_format
from streamlr.errors import InputError
from streamlr.files.layout import Layout, accepts_dates, get_flag, is_x
from streamlr.files.values.dates import parse_dates_leniently

type Sample = Sequence[Sequence[str]]
"""The first rows of a table, each with a cell for every column."""

SAMPLE_ROW_COUNT = 200
_MAX_LISTED_COLUMNS = 30
_CLOCK = re.compile(r"([01]?\d|2[0-4])(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d)( ?[AP]M)?", re.I)
_CLOCK_NAME = re.compile(
    r"(?i)((local|utc|gmt|start|end|clock)[ _]?)?"
    r"(a?t|time|timestamp|hour|clock|(uhr)?zeit|heure|h?ora|tij?d|\d+)"
    r"([ _]?(of[ _]day|ending|local|utc|gmt|[(\[].*))?"
)
_DAY_IN_DIGITS = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")
_TIME_NAME = re.compile(r"(?i)date|time|year|month|period|epoch|^(t|ts|\d*)$")
_TIME_IN_DIGITS = re.compile(r"(19|20)\d\d(\d\d){0,2}|1\d{9}(\d{3}){0,3}(\.\d+)?")


@dataclass(frozen=True)
class Selection:
    """The columns that a Layout selects from one table."""

    columns: dict[str, int]
    """The column index of each role."""
    names: dict[str, str]
    """The column name of each role, or its number if it has no name."""
    clock_columns: dict[str, int]
    """For a role whose column holds days, the adjacent column that holds the time of day."""
    has_descending_dates: bool
    """Whether the table's first date column, selected or not, is in descending order."""

    def build_expressions(self, get_column: Callable[[int], pl.Expr]) -> dict[str, pl.Expr]:
        """Return an expression for each role's cells. `get_column` selects a column by index."""
        expressions = {role: get_column(index) for role, index in self.columns.items()}
        for role, index in self.clock_columns.items():
            expressions[role] = _join_clock(expressions[role], get_column(index))
        return expressions


def select_columns(layout: Layout, names: Sequence[str], sample: Sample) -> Selection:
    """Assign the columns that `layout` requests, and infer x and y from `names` and `sample`.

    An empty name stands for an empty column.
    """
    columns = [[row[index].strip() for row in sample] for index in range(len(names))]
    selected = {role: _find_column(role, name, names) for role, name in layout.columns.items()}
    day_by_clock = _pair_clocks_with_days(columns, names, layout.date_format)
    for role, index in selected.items():
        if accepts_dates(role):
            selected[role] = day_by_clock.get(index, index)
        else:
            day_by_clock.pop(index, None)
    x_indexes = [index for role, index in selected.items() if is_x(role)]
    if duplicates := [index for index in x_indexes if x_indexes.count(index) > 1]:
        raise InputError(f"--x names column {names[duplicates[0]]!r} twice")
    candidates = ["" if index in day_by_clock else name for index, name in enumerate(names)]
    selected |= _infer_x_and_y(selected, candidates, columns)

    clock_by_day = {day: clock for clock, day in day_by_clock.items()}
    for day, clock in clock_by_day.items():
        columns[day] = _join_sample_clock(columns[day], columns[clock]).to_list()
    others = [(name, columns[i]) for i, name in enumerate(names) if i != selected["y"]]
    return Selection(
        selected,
        {role: names[index] or str(index + 1) for role, index in selected.items()},
        {r: clock_by_day[i] for r, i in selected.items() if i in clock_by_day and accepts_dates(r)},
        _has_descending_dates(others),
    )


def normalize_name(name: str) -> str:
    """Return the form of the column name `name` that is used for comparisons."""
    return name.strip().casefold()


def _find_matches(requested: str, names: Sequence[str]) -> list[int]:
    exact = [index for index, name in enumerate(names) if name == requested]
    normalized = normalize_name(requested)
    return exact or [i for i, name in enumerate(names) if normalize_name(name) == normalized]


def _find_column(role: str, requested: str, names: Sequence[str]) -> int:
    matches, argument = _find_matches(requested, names), f"{get_flag(role)} {requested!r}"
    if len(matches) > 1:
        numbers = " and ".join(str(index + 1) for index in matches)
        raise InputError(f"{argument} names columns {numbers}: give the number instead")
    if matches:
        return matches[0]
    if requested.isdecimal() and 1 <= int(requested) <= len(names):
        return int(requested) - 1
    raise InputError(f"{argument} is not a column: {_list_columns(names)}")


def _list_columns(names: Sequence[str]) -> str:
    labels = [" ".join(name.split())[:60] for name in names if name]
    omitted_count = len(labels) - _MAX_LISTED_COLUMNS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"the columns found are {', '.join(labels[:_MAX_LISTED_COLUMNS]) or 'none'}{suffix}"


def _infer_x_and_y(
    selected: dict[str, int], names: Sequence[str], columns: list[list[str]]
) -> dict[str, int]:
    """Return columns for x and y where `selected` has none: those so named, then the unused."""
    inferred: dict[str, int] = {}
    for role in "x", "y":
        matches = [i for i in _find_matches(role, names) if i not in selected.values()]
        if role not in selected and len(matches) == 1:
            inferred[role] = matches[0]
    assigned = selected | inferred
    roles = [role for role in ("x", "y") if role not in assigned]
    unused = [i for i, name in enumerate(names) if name and i not in assigned.values()]
    if len(unused) == len(roles) - 1 and "x" in roles and "time" in selected:
        unused.insert(0, selected["time"])
    if len(unused) < len(roles):
        raise InputError(f"x and y need a column each (see --separator): {_list_columns(names)}")
    if roles and len(unused) > len(roles):
        flags = " and ".join(map(get_flag, roles))
        raise InputError(f"choose with {flags}: {_list_columns(names)}")
    inferred |= zip(roles, unused, strict=False)
    if len(inferred) == 2 and _is_majority(infer_date_format, columns[inferred["y"]]):
        return {"x": inferred["y"], "y": inferred["x"]}  # only x can be a date
    return inferred


def _pair_clocks_with_days(
    columns: list[list[str]], names: Sequence[str], date_format: str | None
) -> dict[int, int]:
    """Map each time-of-day column to the column of days before it, or else after it."""
    if date_format and not all(re.search(f"%-?[{c}]", date_format) for c in ("HIklTRX", "YyFD")):
        return {}  # the format describes only one of the two
    clocks = [i for i, cells in enumerate(columns) if _is_majority(_CLOCK.fullmatch, cells)]
    day_by_clock: dict[int, int] = {}
    for clock, day in [(index, index + side) for side in (-1, 1) for index in clocks]:
        if (
            0 <= day < len(columns)
            and clock not in day_by_clock
            and day not in day_by_clock.values()
            and _is_majority(_is_day, columns[day])
            and _is_time_of_day(names[clock], columns[day], columns[clock])
        ):
            day_by_clock[clock] = day
    return day_by_clock


def _is_time_of_day(name: str, days: list[str], clocks: list[str]) -> bool:
    """Distinguish `clocks` from durations: by `name`, or because they order each day's rows."""
    if 2 * clocks.count("") > len(clocks):
        return False
    if _CLOCK_NAME.fullmatch(name):
        return True
    is_same_day = pl.Series(days) == pl.Series(days).shift()
    steps = parse_dates_leniently(_join_sample_clock(days, clocks)).diff().filter(is_same_day)
    minority, majority = sorted([(steps < 0).sum(), (steps > 0).sum()])
    return majority >= max(3, len(days) / 3, 9 * minority)


def _join_clock(day: pl.Expr, clock: pl.Expr) -> pl.Expr:
    clock = clock.cast(pl.String).str.strip_chars().str.replace(r"^(\d\d?)\.(\d\d)\.", "$1:$2:")
    return day.cast(pl.String).str.strip_chars() + " " + clock


def _join_sample_clock(days: list[str], clocks: list[str]) -> pl.Series:
    return pl.select(_join_clock(pl.lit(pl.Series(days)), pl.lit(pl.Series(clocks)))).to_series()


def _is_day(cell: str) -> bool:
    """Return whether `cell` is a date without a time of day."""
    date_format = infer_date_format(cell) or ""
    return ("%d" in date_format and "%M" not in date_format) or bool(_DAY_IN_DIGITS.fullmatch(cell))


def _has_descending_dates(named_columns: list[tuple[str, list[str]]]) -> bool:
    """Return whether the first column of dates, or of times in digits, mostly decreases."""
    for name, cells in named_columns:
        text = pl.Series(cells, dtype=pl.String)
        middle = cells[len(cells) // 2] if cells else ""
        if _TIME_NAME.search(name) and _TIME_IN_DIGITS.fullmatch(middle):
            times = text.cast(pl.Float64, strict=False)
        elif _DAY_IN_DIGITS.match(middle) or infer_date_format(middle):
            times = parse_dates_leniently(text)
        else:
            continue
        steps = times.drop_nulls().diff()
        return (steps < 0).sum() >= 2 * max((steps > 0).sum(), 1)
    return False


def _is_majority(predicate: Callable[[str], object], cells: list[str]) -> bool:
    """Return whether `predicate` accepts most of the `cells` that are not blank."""
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(predicate(cell)) for cell in filled) > len(filled)
