"""Parses the `since` and `until` arguments of a range query."""

import math
from numbers import Integral
from typing import Any, Literal

import numpy as np

from streamlr.core.records.columns import read_scalar
from streamlr.core.records.times import to_unix_seconds
from streamlr.errors import InputError

type Bound = tuple[Literal["number", "time"], float] | None


def parse_bound(value: Any, name: str = "since or until") -> Bound:
    """Parse `value`: an int is an observation number, a date or a float is a time, None is open.

    >>> parse_bound(12), parse_bound("2027-01-05")
    (('number', 12), ('time', 1799107200.0))
    """
    if value is None:
        return None
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, Integral):
        if int(value) < 0:
            raise InputError(f"{name} must not be negative, but is {value}: numbers start at 1")
        return "number", int(value)
    time, _ = read_scalar(value)
    if not math.isfinite(time):
        expected = "an observation's number, or a date such as 2027-01-31"
        raise InputError(f"{name} must be {expected}, not {value!r}")
    return "time", float(to_unix_seconds(np.array([time]))[0])
