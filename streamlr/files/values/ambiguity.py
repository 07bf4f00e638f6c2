"""Resolve cells that can be parsed in two ways, such as 1,234 and 01/02/2024."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from streamlr.errors import InputError
from streamlr.files.cells import Cells

type Parser = Callable[[pl.Series], pl.Series]

DECIMAL_POINT = "--decimal ."
_SAMPLE_ROW_COUNT = 100


@dataclass
class AmbiguityResolver:
    """Infers which of two parsers suits one column, from the cells seen so far.

    A cell that only one parser accepts gets that value, and is evidence for that parser. A cell on
    which the parsers disagree is ambiguous, and needs evidence for exactly one of them.
    """

    role: str
    parsers: dict[str, Parser]
    """By the flag that would select each. There is only one if that flag was given."""
    ambiguous_pattern: str
    """Matches every cell on which the parsers may disagree."""
    look_ahead: Callable[[], Iterator[Cells]]
    evidence: dict[str, str] = field(default_factory=dict)
    """By flag, a description of the first cell that only that parser accepts."""
    first_ambiguous: str | None = None

    @property
    def resolved_flags(self) -> list[str]:
        """The flags of the parsers that the user selected, or that have evidence."""
        return list(self.parsers if len(self.parsers) == 1 else self.evidence)

    def parse(self, cells: Cells) -> pl.Series:
        """Parse this column of `cells`. Raise InputError if an ambiguous cell is unresolved."""
        text = cells.frame[self.role]
        if len(self.parsers) == 1 or not (self.evidence or self._may_be_ambiguous(text)):
            return next(iter(self.parsers.values()))(text)
        if not self.evidence:  # the first rows nearly always decide, which saves a second parse
            self._parse_both(replace(cells, frame=cells.frame.head(_SAMPLE_ROW_COUNT)), self.role)
        if len(self.evidence) == 1:
            preferred, other = self._sort_by_evidence(self.parsers)
            values = preferred(text)
            if values.null_count() == text.null_count():
                return values
            if other(text.filter(values.is_null())).is_null().all():
                return values
        values_by_flag = self._parse_both(cells, self.role)
        first, second = values_by_flag.values()
        if (is_ambiguous := (first != second) & cells.frame["error"].is_null()).any():
            description = cells.describe_first(self.role, is_ambiguous)
            self.first_ambiguous = self.first_ambiguous or description
            if not self.evidence:
                self._search_evidence(cells, text.filter(is_ambiguous))
        if self.first_ambiguous and len(self.evidence) != 1:
            raise self._make_error(cells.selection.names[self.role])
        first, second = self._sort_by_evidence(values_by_flag)
        return first.fill_null(second)

    def _may_be_ambiguous(self, column: pl.Series) -> bool:
        return column.dtype == pl.String and column.str.contains(self.ambiguous_pattern).any()

    def _sort_by_evidence[T](self, by_flag: dict[str, T]) -> list[T]:
        return [by_flag[flag] for flag in sorted(by_flag, key=lambda f: f not in self.evidence)]

    def _parse_both(self, cells: Cells, role: str) -> dict[str, pl.Series]:
        """Parse the column of `role` with both parsers, and record its evidence."""
        values = {flag: parser(cells.frame[role]) for flag, parser in self.parsers.items()}
        for flag, other in zip(values, reversed(values), strict=True):
            is_evidence = values[flag].is_not_null() & values[other].is_null()
            if (is_evidence := is_evidence & cells.frame["error"].is_null()).any():
                self.evidence.setdefault(flag, cells.describe_first(role, is_evidence))
        return values

    def _search_evidence(self, cells: Cells, ambiguous: pl.Series) -> None:
        """Search the rest of the column, then the other columns, and then apply the default."""
        # 1.234 defaults to a fraction, except between semicolons, which go with decimal commas.
        has_default = (
            DECIMAL_POINT in self.parsers
            and cells.separator != ";"
            and not ambiguous.str.contains(",", literal=True).any()
        )
        # The default suffices where decimal commas are very rare, or a stream would have to wait.
        if not (has_default and (cells.separator in (",", None) or cells.total is None)):
            for later in self.look_ahead():
                if self._may_be_ambiguous(later.frame[self.role]):
                    self._parse_both(later, self.role)
                if self.evidence:
                    return
        for role in cells.selection.names:
            if role not in (self.role, "by") and self._may_be_ambiguous(cells.frame[role]):
                self._parse_both(cells, role)
        if has_default and self.first_ambiguous and not self.evidence:
            self.evidence[DECIMAL_POINT] = self.first_ambiguous

    def _make_error(self, column_name: str) -> InputError:
        cause = "no other cell resolves it"
        if self.evidence:
            cause = f"the file has both kinds ({'; '.join(self.evidence.values())})"
        flags = " or ".join(f"'{flag}'" for flag in self.parsers)
        cell = f"{self.first_ambiguous} in column {column_name!r}"
        return InputError(f"{cell} is ambiguous, and {cause}: give {flags}")
