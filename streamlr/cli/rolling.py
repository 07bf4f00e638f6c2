"""`fit --rolling`: a line of CSV for each row, with the window's fit after that row."""

import sys
from collections import defaultdict

import numpy as np
import polars as pl

from streamlr.cli.input import Input
from streamlr.cli.local_model import LocalModel
from streamlr.cli.terminal import escape_formulas, print_csv
from streamlr.core.records.columns import Floats
from streamlr.core.records.observations import Batch
from streamlr.core.records.validity import is_time
from streamlr.files import Rows

type _Columns = list[tuple[str, pl.Series]]  # not a dict, because names may repeat


def print_rolling(source: Input, model: LocalModel, key_heading: str) -> None:
    """Train `model` on `source`, and print CSV in which `key_heading` names the keys."""
    for index, rows in enumerate(source.iter_chunks()):
        columns = _get_input_columns(rows, key_heading) + _compute_fit_columns(model, rows.batch)
        if index == 0:
            print_csv([name for name, _ in columns], [])
        frame = pl.DataFrame([values.alias(str(i)) for i, (_, values) in enumerate(columns)])
        sys.stdout.write(frame.write_csv(include_header=False, datetime_format="%FT%T%.fZ"))
        sys.stdout.flush()


def _get_input_columns(rows: Rows, key_heading: str) -> _Columns:
    batch = rows.batch
    columns = [("line", pl.Series(rows.lines))]
    if batch.keys:
        keys = pl.Series([escape_formulas(name) for name in batch.keys.names])
        columns.append((key_heading, keys.gather(batch.keys.codes)))
    if batch.x_is_time:
        columns.append((batch.x_name or "x", _to_datetimes(batch.x)))
    elif len(batch.t):
        columns.append(("time", _to_datetimes(batch.t)))
    names = [*(batch.features or [batch.x_name or "x"]), batch.y_name or "y"]
    values = np.column_stack([batch.x, batch.y]).T
    errors = batch.low.T if len(batch.low) else [None] * len(names)
    numbers = list(zip(names, map(_restore_integers, values, errors, strict=False), strict=True))
    return columns + (numbers[1:] if batch.x_is_time else numbers)


def _restore_integers(values: Floats, rounding_errors: Floats | None) -> pl.Series:
    """Add back the `rounding_errors` of `values` that are integers beyond 2⁵³."""
    floats = pl.Series(values)
    if rounding_errors is None or not rounding_errors.any() or (values != values.round()).any():
        return floats
    return floats.cast(pl.Int128, strict=False) + pl.Series(rounding_errors).cast(pl.Int128)


def _to_datetimes(times: Floats) -> pl.Series:
    microseconds = np.round(np.where(is_time(times), times, np.nan) * 1e6)
    return pl.Series(microseconds, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))


def _compute_fit_columns(model: LocalModel, batch: Batch) -> _Columns:
    columns: defaultdict[str, Floats] = defaultdict(lambda: np.empty(len(batch.y)))
    groups = _group_by_key(batch)
    model.check_times(batch)
    model.group.get_indexes(list(groups))  # adds the new keys
    for key, indexes in groups.items():
        for name, values in model[key].rolling(batch.take(indexes)).by_column().items():
            columns[name][indexes] = values
    return [(name, pl.Series(values, nan_to_null=True)) for name, values in columns.items()]


def _group_by_key(batch: Batch) -> dict[str, slice | np.ndarray]:
    if batch.keys is None:
        return {"": slice(None)}
    ends = np.cumsum(np.bincount(batch.keys.codes, minlength=len(batch.keys.names)))
    groups = np.split(np.argsort(batch.keys.codes, kind="stable"), ends[:-1])
    return dict(zip(batch.keys.names, groups, strict=True))
