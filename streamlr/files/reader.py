"""Convert a source into chunks of observations."""

import zlib
from collections import deque
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from streamlr.core.records.columns import MAX_NAME_LENGTH, Features
from streamlr.core.records.conversion import build_batch
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import Batch
from streamlr.errors import InputError
from streamlr.files.cells import Cells, is_blank
from streamlr.files.formats import open_table
from streamlr.files.formats.blocks import is_stream
from streamlr.files.layout import Layout, is_x
from streamlr.files.rows import Rows, Skipped
from streamlr.files.second_table import SecondTableDetector
from streamlr.files.sorting import sort_by_time
from streamlr.files.values.column import ColumnParser

_MAX_SKIP_REASONS = 5  # in each chunk
_MAX_LOOKAHEAD_BLOCKS = 5  # half a second of a slow stream, or 10 MiB of a fast one


def read(source: Path | None, layout: Layout) -> Generator[Rows]:
    r"""Read observations in chunks: a file in time order, or a pipe in order of arrival.

    Args:
        source: The file to read, or None for standard input.
        layout: Which columns to read, and how to parse them.

    Returns:
        A generator of `Rows`, some of which may be empty.

    Raises:
        InputError: If the source is unreadable or ambiguous, possibly after some chunks.

    Examples:
        >>> import tempfile
        >>> with tempfile.NamedTemporaryFile("w", buffering=1) as file:
        ...     print("hours;score\n1;52,5\n2;NA", file=file)
        ...     (rows,) = read(Path(file.name), Layout(x="hours", y="score"))
        >>> rows.x.tolist(), rows.y.tolist(), rows.skipped
        ([1.0], [52.5], 1)
    """
    try:
        chunks = _TableReader(source, layout).iter_chunks()
        yield from chunks if is_stream(source) else sort_by_time(chunks)
    except (OSError, EOFError, RecursionError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"cannot read {source or 'standard input'}: {cause}") from error


class _TableReader:
    def __init__(self, source: Path | None, layout: Layout) -> None:
        self._source, self._layout = source, layout
        self._chunks = open_table(source, layout)
        self._lookahead: deque[Cells] = deque()
        self._parsers: dict[str, ColumnParser] = {}

    def iter_chunks(self) -> Iterator[Rows]:
        detector = SecondTableDetector(self._layout.missing)
        while cells := self._lookahead.popleft() if self._lookahead else next(self._chunks, None):
            if not len(cells.frame):
                continue
            self._parsers = self._parsers or {
                role: ColumnParser(role, self._layout, self._look_ahead)
                for role in cells.selection.names
                if role != "by"
            }
            if any(parser.needs_text(cells) for parser in self._parsers.values()):
                cells = cells.as_text()
            values = self._parse_values(cells)
            if self._layout.tables != "all" and (start := detector.find_start(cells, values)):
                if self._layout.tables is None:
                    raise InputError(
                        f"a second table begins on line {start:,}: give '--tables first' to read "
                        "only the one above it, or '--tables all' to pool them"
                    )
                is_above = cells.frame["line"] < start
                yield self._build_rows(cells.filter(is_above), values.filter(is_above))
                return
            yield self._build_rows(cells, values)

    def _look_ahead(self) -> Iterator[Cells]:
        """Reopen a file, which needs no memory, or buffer the next blocks of a stream."""
        if not is_stream(self._source):
            return map(Cells.as_text, open_table(self._source, self._layout))
        self._lookahead.extend(islice(self._chunks, _MAX_LOOKAHEAD_BLOCKS - len(self._lookahead)))
        return map(Cells.as_text, self._lookahead)

    def _parse_values(self, cells: Cells) -> pl.DataFrame:
        values = {role: parser.parse(cells) for role, parser in self._parsers.items()}
        if "by" in cells.selection.names:
            values["by"] = cells.frame["by"].set(is_blank(cells.frame["by"]), None)
        return pl.DataFrame(values)

    def _build_rows(self, cells: Cells, values: pl.DataFrame) -> Rows:
        is_usable = _get_usable_mask(cells, values)
        for role, parser in self._parsers.items():
            parser.check_units(cells, values[role], is_usable)
        row_count, skipped = len(values), []
        if is_usable is not None:
            indexes = (~is_usable).arg_true().head(_MAX_SKIP_REASONS)
            skipped = [self._explain_skip(cells, values, index) for index in indexes]
            cells, values = cells.filter(is_usable), values.filter(is_usable)
        date_format = self._layout.date_format
        if date_format and len(values) and not any(p.is_time for p in self._parsers.values()):
            name = cells.selection.names["x"]
            raise InputError(f"--date-format {date_format!r} does not match column {name!r}")
        return Rows(
            batch=self._build_batch(cells, values),
            lines=cells.frame["line"].to_numpy(),
            skipped=row_count - len(values),
            first_skipped=tuple(skipped),
            position=cells.position,
            total=cells.total,
            has_descending_dates=cells.selection.has_descending_dates,
        )

    def _explain_skip(self, cells: Cells, values: pl.DataFrame, index: int) -> Skipped:
        reason = cells.frame["error"][index]
        if reason is None:
            role = next(column.name for column in values if column[index] is None)
            cell = cells.frame[role][index]
            problem = "is blank" if role == "by" else self._parsers[role].explain_null(cell)
            reason = f"column {cells.selection.names[role]!r} {problem}"
        return Skipped(cells.frame["line"][index], reason)

    def _build_batch(self, cells: Cells, values: pl.DataFrame) -> Batch:
        columns = {role: p.to_column(cells, values[role]) for role, p in self._parsers.items()}
        names = {role: name[:MAX_NAME_LENGTH] for role, name in cells.selection.names.items()}
        x_roles = [role for role in columns if is_x(role)]
        feature_names = _get_feature_names([names[role] for role in x_roles])
        batch = build_batch(
            Features.of([columns[role] for role in x_roles], feature_names),
            columns["y"],
            columns["weight"].values if "weight" in columns else None,
            columns["time"].values if "time" in columns else None,
            None if names["y"].isdecimal() else names["y"],
        )
        inputs = {
            role: f"x.{name}" for role, name in zip(x_roles, batch.features or (), strict=False)
        }
        percent = (role for role in ("y", *x_roles) if self._parsers[role].units.is_percent)
        batch = batch._replace(percent=tuple(inputs.get(role, role) for role in percent))
        return batch._replace(keys=_factorize_keys(values["by"])) if "by" in values else batch


def _get_feature_names(names: list[str]) -> tuple[str, ...] | None:
    """Replace column numbers in `names`, which would look like values in an equation."""
    if len(names) == 1 and names[0].isdecimal():
        return None
    features = tuple(f"x{name}" if name.isdecimal() else name for name in names)
    if len(set(features)) < len(features):
        raise InputError(f"the --x columns need different names, not {', '.join(features)}")
    return features


def _get_usable_mask(cells: Cells, values: pl.DataFrame) -> pl.Series | None:
    """Return which rows have every value and no error, or None if all do."""
    errors = cells.frame["error"]
    if not errors.count() and not any(column.has_nulls() for column in values):
        return None
    return values.select(pl.all_horizontal(pl.all().is_not_null(), errors.is_null())).to_series()


def _factorize_keys(column: pl.Series) -> Keys:
    names = column.unique(maintain_order=True)
    codes = column.cast(pl.Enum(names)).to_physical().to_numpy()
    return Keys(names.to_list(), codes.astype(np.int64))
