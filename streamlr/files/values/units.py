"""Check that a column has one unit, and that no row is skipped because of its magnitude."""

import polars as pl

from streamlr.errors import InputError
from streamlr.files.cells import Cells
from streamlr.files.values.numbers import CURRENCIES, DURATION_UNIT, SYMBOLS, extract_units

_MAGNITUDE = "[kmgtbµun]|[kmgt]i|mil|mio|mn|bil|bn|tri|thousand|[mb]illion"
_LIMIT_OR_MAGNITUDE = rf"(?i)^\s*[<>≤≥]|\d\s*(?:{_MAGNITUDE})\b"  # <0.5 or 1.2 K
_SINGLE_NUMBER = r"^[^\p{L}\d]*\d[\d.,]*\D*$"
_MIN_MIDNIGHT_DROP = 20 * 3600  # seconds


class UnitChecker:
    """Tracks the unit of one column: the most common among its first nonzero numbers."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._unit: str | None = None  # "" for plain numbers, and None before the first number

    @property
    def is_percent(self) -> bool:
        return self._unit == "%"

    def drop_stray_units(self, text: pl.Series, values: pl.Series) -> pl.Series:
        """Set `values` to null where a column of plain numbers has `text` such as 12abc."""
        if self._unit or (units := extract_units(text)) is None:
            return values
        if self._unit is None and _find_mode(units.filter(values != 0)):
            return values
        return values.set(~units.is_in(["", *SYMBOLS]), None)

    def check_single_unit(self, cells: Cells, values: pl.Series, mask: pl.Series | None) -> None:
        """Raise InputError if the `values` in `mask` mix units: 7 beside 5% is 7% or 700%.

        A currency symbol may be omitted, as accounts do below their first row.
        """
        units, name = extract_units(cells.frame[self._role]), cells.selection.names[self._role]
        if units is None:
            if self._unit == "":
                return
            units = pl.repeat("", len(values), eager=True)
        mask = (values != 0) if mask is None else (values != 0) & mask
        if self._unit is None:
            self._unit = _find_mode(units.filter(mask))
        if self._unit == "":
            self._unit = next(iter(units.filter(mask & units.is_in([*CURRENCIES]))), "")
        if self._unit is None:
            return
        allowed = [self._unit, ""] if self._unit in CURRENCIES else [self._unit]
        if (is_other := mask & ~units.is_in(allowed)).any():
            first, second = sorted([self._unit, units.filter(is_other)[0]])
            has_second = mask & (units == second)
            cell = cells.describe_first(self._role, has_second if has_second.any() else is_other)
            raise InputError(
                f"column {name!r} mixes {first or 'plain numbers'} and {second} ({cell}): "
                "give it one unit"
            )
        is_clock = self._role == "x" and self._unit == DURATION_UNIT
        if is_clock and (is_next_day := values.diff() < -_MIN_MIDNIGHT_DROP).any():
            cell = cells.describe_first(self._role, is_next_day)
            raise InputError(f"column {name!r} passes midnight ({cell}): add a column of dates")

    def check_skipped(self, cells: Cells, is_skipped: pl.Series) -> None:
        """Raise InputError if a cell in `is_skipped` is unreadable because of its magnitude."""
        skipped = cells.filter(is_skipped)
        text = skipped.frame[self._role].str
        if (is_biased := text.contains(_SINGLE_NUMBER) & text.contains(_LIMIT_OR_MAGNITUDE)).any():
            raise InputError(
                f"{skipped.describe_first(self._role, is_biased)} in column "
                f"{cells.selection.names[self._role]!r} is not a plain number, and skipping such "
                "rows could bias the line: export plain numbers, or name the cell with --missing"
            )


def _find_mode(units: pl.Series) -> str | None:
    return min(units.mode(), default=None)
