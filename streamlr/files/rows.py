"""The chunks of observations that the reader yields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamlr.core.records.columns import Floats, Indexes
from streamlr.core.records.observations import Batch, concatenate_batches


class Skipped(NamedTuple):
    """The line number of a skipped row, and the reason."""

    line: int
    reason: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """A chunk of a file's usable rows. It may be empty, and report only skips or progress."""

    batch: Batch
    """The observations, which `Client.push` accepts as they are."""
    lines: Indexes
    """The line on which each row starts, from 1. In Parquet or a JSON array, the row number."""
    skipped: int = 0
    """The number of rows that were skipped since the previous chunk."""
    first_skipped: tuple[Skipped, ...] = ()
    position: int
    """How much of the source has been read, in bytes or rows."""
    total: int | None
    """The final value of `position`, or None for a pipe or a terminal."""
    has_descending_dates: bool = False
    """Whether the table's first date column, selected or not, is in descending order."""
    is_reordered: bool = False
    """Whether the rows were sorted by time, so that `lines` is not ascending."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def x(self) -> Floats:
        return self.batch.x

    @property
    def y(self) -> Floats:
        return self.batch.y

    def take(self, indexes: slice | Indexes) -> Rows:
        return replace(self, batch=self.batch.take(indexes), lines=self.lines[indexes])


def concatenate_rows(chunks: Sequence[Rows]) -> Rows:
    """Concatenate `chunks` into one, with the position of the last."""
    if len(chunks) == 1:
        return chunks[0]
    nonempty = [rows for rows in chunks if len(rows)] or chunks[:1]
    return replace(
        chunks[-1],
        batch=concatenate_batches([rows.batch for rows in nonempty]),
        lines=np.concatenate([rows.lines for rows in nonempty]),
        skipped=sum(rows.skipped for rows in chunks),
        first_skipped=tuple(skipped for rows in chunks for skipped in rows.first_skipped),
    )
