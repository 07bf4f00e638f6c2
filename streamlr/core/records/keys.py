"""Converts a user's keys to distinct names and a code for each observation."""

import math
from collections import defaultdict
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from streamlr.core.records.columns import Indexes, is_scalar, materialize_table
from streamlr.errors import InputError


class Keys(NamedTuple):
    """Observation i has the key `names[codes[i]]`. A missing key has the name ""."""

    names: list[str]
    codes: Indexes


def factorize_keys(key: Any) -> Keys:
    """Encode `key`, a scalar or a column, with names in order of appearance.

    >>> factorize_keys(["b", 7, "b", 7.0, None])
    Keys(names=['b', '7', ''], codes=array([0, 1, 0, 1, 2]))
    """
    key = materialize_table(key)
    if is_scalar(key):
        return Keys([format_key(key)], np.zeros(1, np.int64))
    if getattr(key, "ndim", 1) != 1 or hasattr(type(key), "columns"):
        raise InputError("key must be one key or one column of keys")
    distinct, codes = _factorize_column(key)
    names: dict[str, int] = {}  # fewer than the distinct values, if both 7 and "7" occur
    renumbered = [names.setdefault(format_key(value), len(names)) for value in distinct]
    return Keys(list(names), codes if len(names) == len(distinct) else np.array(renumbered)[codes])


def _factorize_column(column: Any) -> tuple[list[Any], Indexes]:
    """Return the distinct values of `column` in order of appearance, and each cell's index."""
    if hasattr(column, "cat") and hasattr(column, "factorize"):  # pandas' categories
        codes, distinct = column.factorize(use_na_sentinel=False)
        return list(distinct), codes.astype(np.int64, copy=False)
    if isinstance(column, np.ndarray):
        column = column.tolist()
    elif hasattr(column, "to_list"):
        column = column.to_list()
    indexes: defaultdict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(indexes.__getitem__, column), np.int64)
    except TypeError:
        raise InputError("a key must be text or a number") from None
    return list(indexes), codes


def format_key(key: Any) -> str:
    """Return `key` as text: "" if it is missing, and "7" for 7.0, as a null makes ints floats."""
    if isinstance(key, str):
        return str(key)
    if isinstance(key, bytes):
        return key.decode(errors="backslashreplace")
    if isinstance(key, float | np.floating):
        return "" if math.isnan(key) else str(key).removesuffix(".0")
    if hasattr(key, "as_py"):  # an Arrow scalar
        return format_key(key.as_py())
    is_null = key is None or type(key).__name__ == "NAType" or key != key
    return "" if is_null else str(key)
