"""The options for reading a file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from streamlr.core.records.settings import MAX_FEATURES
from streamlr.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Options for reading a file. Each field is the command-line flag of the same name.

    A column is given by its name, in any letter case, or by its number, starting at 1.

    Args:
        x: The x column, or a sequence of columns for several features.
        y: The y column.
        weight: The column of weights.
        time: The column of observation times, as dates or Unix times.
        by: The column of keys.
        missing: Cell values that mark a missing reading.
        date_format: The strftime format of dates, if it cannot be inferred.
        day_first: Whether 01/02/2024 is in February. By default, other cells decide.
        timezone: The IANA time zone of dates that have no UTC offset. The default is UTC.
        decimal: The decimal mark, "." or ",". By default, the cells decide.
        separator: The ASCII character between cells, or "tab". By default, it is inferred.
        encoding: The text encoding. The default is UTF-8.
        sheet: The name or number of a workbook's sheet. The default is the first visible one.
        tables: Whether to read only the "first" of several stacked tables, or "all" of them.
            By default, a second table is an error.

    Raises:
        InputError: If `x`, `decimal`, `separator` or `encoding` is invalid.

    Examples:
        >>> Layout(x=["load", "heat"], y="ms").columns
        {'x': 'load', 'x2': 'heat', 'y': 'ms'}
    """

    x: str | Sequence[str] | None = None
    y: str | None = None
    weight: str | None = None
    time: str | None = None
    by: str | None = None
    missing: tuple[str, ...] = ()
    date_format: str | None = None
    day_first: bool | None = None
    timezone: str | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    tables: Literal["first", "all"] | None = None

    def __post_init__(self) -> None:
        if (count := sum(map(is_x, self.columns))) > MAX_FEATURES:
            raise InputError(f"--x is given {count} times, expected at most {MAX_FEATURES}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")
        if (char := self.separator) is not None and (len(char.encode()) != 1 or char in '"\r\n'):
            raise InputError(f"--separator must be one ASCII character or 'tab', not {char!r}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is not a text encoding") from None

    @property
    def columns(self) -> dict[str, str]:
        """The requested columns by role: x, x2, x3 and so on, y, weight, time and by."""
        xs = [self.x] if isinstance(self.x, str) else self.x or []
        features = {f"x{i}" if i > 1 else "x": name for i, name in enumerate(xs, 1)}
        others = {"y": self.y, "weight": self.weight, "time": self.time, "by": self.by}
        return features | {role: name for role, name in others.items() if name is not None}


def is_x(role: str) -> bool:
    return role.startswith("x")


def accepts_dates(role: str) -> bool:
    return is_x(role) or role == "time"


def get_flag(role: str) -> str:
    return "--x" if is_x(role) else f"--{role}"
