"""Parse the values that users type into a query, on the command line and on the web alike."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from streamlr.core.dates import parse_date
from streamlr.core.durations import parse_duration
from streamlr.core.formatting.times import to_datetime
from streamlr.errors import InputError

type Value = float | datetime

# Thousands separators, as numbers are printed. 1,000 does not match: in many locales it means 1.
_THOUSANDS_PATTERN = r"[-−]?[1-9]\d{0,2}(,\d{3})+(,\d{3}|\.\d+)"
_RELATIVE_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAY_WITHOUT_YEAR = r"(\d\d? [a-z]+|[a-z]+(?: \d\d?)?)( \d\d?:.+)?"  # and an optional time


class Percentage(float):
    """A fraction that was typed with a percent sign."""


def parse_value(text: str, is_percent: bool = False) -> Value:
    """Parse `text` as a number, a percentage, a date, `now`, `tomorrow`, `in 3d` or `3d ago`.

    With `is_percent`, a number is a percentage even without the sign.

    >>> parse_value("5%"), parse_value("−1.5"), str(parse_value("2027-01-03 14:00:05 UTC"))
    (0.05, -1.5, '2027-01-03 14:00:05+00:00')
    """
    number = _parse_float(text.strip(), is_percent)
    value = _parse_datetime(text.strip()) if number is None else float(number)
    if value is None:
        raise InputError(f"{text!r} is neither a number nor a date such as 2030-01-31T18:00")
    return value


def parse_number(text: str, name: str = "y", is_percent: bool = False) -> float:
    """Parse `text` as the number `name`. 5% is 0.05, as is 5 with `is_percent`."""
    if (number := _parse_float(text.strip(), is_percent)) is None:
        raise InputError(f"{name} must be a number, not {text!r}")
    return number


def parse_level(text: str, name: str = "level") -> float:
    """Parse `text` as a confidence level: a fraction or a percentage (from 50, % is optional)."""
    level = _parse_float(text.strip()) or 0
    if level >= 50 and "%" not in text:
        level /= 100
    if not 0 < level < 1:
        raise InputError(f"{name} must be between 0 and 1, such as 0.95 or 95%, not {text!r}")
    return level


def parse_range_bound(text: str) -> int | datetime:
    """Parse `text` as a range's bound: an observation's number, a date, or an age such as `6h`.

    >>> parse_range_bound("2,501"), str(parse_range_bound("5 Jan 2027"))
    (2501, '2027-01-05 00:00:00+00:00')
    """
    text = text.strip()
    if re.fullmatch(r"\d{1,18}|\d{1,3}(,\d{3}){1,5}", text):
        return int(text.replace(",", ""))
    if date := _parse_datetime(text, is_past=True) or _parse_datetime(f"{text} ago"):
        return date
    raise InputError(f"{text!r} is not an observation's number, a date, or a duration such as 6h")


def parse_named_values(texts: list[str], percent: Sequence[str] = ()) -> dict[str, Value]:
    """Parse `texts` such as `temperature=21` by name, with the setting `percent`."""
    values: dict[str, Value] = {}
    for text in texts:
        name, _, value_text = text.rpartition("=")
        if not name:
            raise InputError(f"give each value with its name, as in temperature=21, not {text!r}")
        if name in values:
            raise InputError(f"{name!r} is given twice")
        values[name] = parse_value(value_text, f"x.{name}" in percent)
    return values


def parse_slopes(texts: Sequence[str]) -> dict[str, Any]:
    """Parse `texts`, one number or NAME=NUMBER for each feature, as arguments of `set_baseline`.

    >>> parse_slopes(["1"]), parse_slopes(["load=2", "heat=0.5"])
    ({'slope': 1.0}, {'slopes': {'load': 2.0, 'heat': 0.5}})
    """
    if len(texts) == 1 and "=" not in texts[0]:
        return {"slope": parse_number(texts[0], "slope")}
    return {"slopes": parse_named_values(list(texts))} if texts else {}


def _parse_float(text: str, is_percent: bool = False) -> float | None:
    if re.fullmatch(_THOUSANDS_PATTERN, text):
        text = text.replace(",", "")
    with suppress(ArithmeticError, ValueError):
        decimal = Decimal(text.removesuffix("%").replace("−", "-"))
        is_percent = is_percent or text.endswith("%")
        number = Percentage(decimal.scaleb(-2)) if is_percent else float(decimal)
        return number if math.isfinite(number) else None
    return None


def _parse_datetime(text: str, is_past: bool = False) -> datetime | None:
    """Parse `text`. A date without a year is the nearest one, or with `is_past` the latest one."""
    now, phrase = datetime.now(UTC), text.lower()
    with suppress(ValueError, OverflowError):
        if phrase.startswith("in "):
            return now + timedelta(seconds=parse_duration(phrase.removeprefix("in ")))
        if phrase.endswith(" ago"):
            return now - timedelta(seconds=parse_duration(phrase.removesuffix(" ago")))
    if phrase == "now":
        return now
    if not (match := re.fullmatch(_DAY_WITHOUT_YEAR, text, re.IGNORECASE)):
        return to_datetime(parse_date(text))
    day, clock = match.groups(default="")
    if (day_offset := _RELATIVE_DAYS.get(day.lower())) is not None:
        return to_datetime(parse_date(f"{(now + timedelta(day_offset)).date()}{clock}"))
    years = range(now.year - 4, now.year + 5)  # enough for 29 February
    dates = [to_datetime(parse_date(f"{day} {year}{clock}")) for year in years]
    candidates = [date for date in dates if date and not (is_past and date > now)]
    return min(candidates, key=lambda date: abs(date - now), default=None)
