"""The options that filter, sort and page a list, and the records that lists return."""

import operator
import re
import time
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, computed_field, field_validator

from streamlr.core.durations import parse_duration
from streamlr.core.formatting.search import normalize_for_search
from streamlr.core.records.base import Options, TableRow, optional_field
from streamlr.core.records.events import Status

STATISTICS = "n", "slope", "intercept", "r2", "age", "time_to_threshold"
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


class Page[T](list[T]):
    """One page of a list."""

    def __init__(self, items: Iterable[T] = (), total: int = 0) -> None:
        super().__init__(items)
        self.total = total
        """The number of items on all pages."""


class KeyInfo(TableRow):
    """The `current` fit of one key."""

    name: str
    """MODEL.KEY, which is accepted wherever a model's name is."""
    key: str
    """The key alone."""
    n: int
    """All observations that it has learned, as in its State."""
    current_n: int
    """The observations in its `current` fit."""
    slope: float | None = None
    """With `slope_se`, `slopes`, `intercept` and `r2`, as in a Fit."""
    slope_se: float | None = None
    min_x: float | None = None
    """The minimum x of the fit. If x is a time, that is when the fit begins."""
    slopes: dict[str, float | None] | None = optional_field()
    intercept: float | None
    r2: float | None
    status: Status
    """That of its drift monitor."""
    newest_at: float | None
    """The time of its newest observation."""
    value: float | None = optional_field("if x is a time, the line's y now")
    time_to_threshold: float | None = optional_field("seconds until the line reaches it, or 0")
    score: float | None = optional_field("of an outlier: its distance from the median slope, in sd")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def age(self) -> float | None:
        """Seconds since the time of the newest observation."""
        return None if self.newest_at is None else time.time() - self.newest_at


class Condition(NamedTuple):
    """A bound on a statistic, such as `slope>0.5` or `age>1h`."""

    column: str
    compare: Callable[[Any, float], Any]
    limit: float


def _is_statistic(name: str) -> bool:
    return name in STATISTICS or name.startswith("slope:")


def _parse_condition(text: str) -> Condition:
    parts = re.fullmatch(r"\s*(.+?)\s*([<>]=?)\s*([^<>]+?)\s*", text)
    if not parts or not _is_statistic(parts[1]):
        raise ValueError(
            f"{text!r} is not a condition like slope>0.5: compare one of {', '.join(STATISTICS)} "
            "by <, <=, > or >="
        )
    column, comparison, value = parts.groups()
    return Condition(column, _COMPARISONS[comparison], _parse_limit(column, value))


def _parse_limit(column: str, text: str) -> float:
    """Parse `text` as a number, a duration if `column` is one, or a rate such as 3/day."""
    amount, per, unit = text.partition("/")
    try:
        limit = float(amount)
    except ValueError:
        if column in ("age", "time_to_threshold"):
            return parse_duration(text)
        raise ValueError(f"{text!r} is not a number") from None
    return limit / parse_duration(f"1 {unit.strip()}") if per else limit


def _parse_conditions(where: Any) -> tuple[Condition, ...]:
    texts = where if isinstance(where, list | tuple) else [where] if where else []
    return tuple(_parse_condition(str(text)) for text in texts)


class Selection(Options):
    """Which models or keys to list, and in what order."""

    prefix: str = ""
    search: str = ""
    status: Status | None = None
    where: Annotated[tuple[Condition, ...], BeforeValidator(_parse_conditions)] = ()
    sort: str = "name"
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=0)

    @field_validator("sort")
    @classmethod
    def _check_sort(cls, sort: str) -> str:
        column = sort.removeprefix("-")
        if not (column in ("name", "status") or _is_statistic(column)):
            raise ValueError(f"give one of name, status, {', '.join(STATISTICS)}, not {sort!r}")
        return sort

    @property
    def sort_column(self) -> str:
        return self.sort.removeprefix("-")

    @property
    def columns(self) -> set[str]:
        """The statistics that filtering and sorting need."""
        needed = {self.sort_column, *(condition.column for condition in self.where)} - {"name"}
        return needed | {"status"} if self.status else needed

    def match_names(self, names: list[str]) -> list[int]:
        """Return the indexes of the matching `names`, sorted by name."""
        rows = [row for row, name in enumerate(names) if name.startswith(self.prefix)]
        if query := normalize_for_search(self.search):
            rows = [row for row in rows if query in normalize_for_search(names[row])]
        return sorted(rows, key=names.__getitem__, reverse=self.sort == "-name")

    def get_page[T](self, ordered: list[T]) -> Page[T]:
        return Page(ordered[self.offset :][: self.limit], len(ordered))
