"""Parse dates and times as Unix seconds."""

import re
from datetime import timedelta
from typing import Literal

import numpy as np
import polars as pl

from streamlr.core.dates import infer_date_format
from streamlr.errors import InputError

DAY_ORDER_PATTERN = r"^\s*\d\d?[-/.]\d"
"""Matches every cell whose value may depend on whether the day comes first."""

_YEAR_1000 = -30_610_224_000
_UNITS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_END_OF_DAY = r"(^|[T ])24(:00(?::00(?:\.0+)?)?(?:$|[^:.\d]))"
_ZONE_NAME = r"\d:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])? ?([^\s\d:.]\S*)"
_AMBIGUOUS_CHOICES: tuple[Literal["earliest", "latest"], ...] = "earliest", "latest"


def parse_dates(text: pl.Series, *, day_first: bool, timezone: str | None = None) -> pl.Series:
    """Parse `text` in any mixture of the supported formats. Other cells become null."""
    text = text.str.strip_chars()
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    unparsed = text.drop_nulls().head(1)  # the first cell's format nearly always matches them all
    for _ in range(2):
        shapes = unparsed.filter(unparsed.str.contains(r"\d{4}")).str.replace_all(r"\d", "0")
        formats = {infer_date_format(shape, day_first=day_first) for shape in shapes.unique()}
        for date_format in sorted(filter(None, formats)):
            parsed = _parse_stripped(text, date_format.replace("%z", "%#z"), timezone)
            # %Y also accepts a short year, which would put 01/02/03 in antiquity.
            seconds = seconds.fill_null(parsed.set(parsed < _YEAR_1000, None))
        if seconds.null_count() == text.null_count():
            break
        unparsed = text.filter(seconds.is_null()).drop_nulls()
    return seconds


def parse_dates_leniently(text: pl.Series) -> pl.Series:
    """Parse `text` well enough to compare its cells, in any century, day order and time zone."""
    text = text.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d\d)\b", "$1/$2/20$3")
    text = text.str.replace(r" [A-Z]{3,5}$", "")
    candidates = [parse_dates(text, day_first=day_first) for day_first in (True, False)]
    return min(candidates, key=pl.Series.null_count)


def parse_formatted_dates(text: pl.Series, date_format: str, timezone: str | None) -> pl.Series:
    """Parse `text` in the strftime format `date_format`. Other cells become null."""
    return _parse_stripped(text.str.strip_chars(), date_format, timezone)


def _parse_stripped(text: pl.Series, date_format: str, timezone: str | None) -> pl.Series:
    # Python's %f is a fraction of a second, but polars' is a count of nanoseconds.
    pattern = date_format.replace(".%f", "%.f")
    if ",%f" in pattern:
        pattern = pattern.replace(",%f", "%.f")
        text = text.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
    if not re.search("%-?[YyGgFDsxc+]", pattern):
        if re.search("%-?[mbBhdej]", pattern):
            raise InputError(f"--date-format {date_format!r} cannot be used: it has no year")
        text, pattern = "1970-01-01 " + text, "%F " + pattern
    try:
        times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"--date-format {date_format!r} cannot be used: {cause}") from None
    if times.null_count() > text.null_count() and text.str.contains(_END_OF_DAY).any():
        text = text.str.replace(_END_OF_DAY, "${1}00${2}")
        midnights = text.str.to_datetime(pattern, time_unit="us", strict=False)
        times = times.fill_null(midnights + timedelta(days=1))
    if re.search("%Z", pattern) and not re.search("%[#:]*z", pattern):
        times = _apply_zone_names(times, text.str.extract(_ZONE_NAME), timezone)
    elif timezone and not re.search("%s|Z|UTC|GMT", pattern):
        times = localize_times(times, timezone)
    if "%.f" in pattern and text.str.contains(r"\.\d{7}").any():
        # Parsing directly to nanoseconds would overflow outside the years 1677 to 2262.
        digits = text.str.extract(r"\.\d{6}(\d{1,3})").str.pad_end(3, "0")
        return to_timestamps(times, digits.cast(pl.Int64).fill_null(0))
    return to_timestamps(times)


def localize_times(times: pl.Series, timezone: str) -> pl.Series:
    """Interpret naive `times` in `timezone`. Those repeated or skipped by DST become null."""
    if getattr(times.dtype, "time_zone", None):
        return times
    times = times.cast(pl.Datetime) if times.dtype == pl.Date else times
    return times.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")


def _apply_zone_names(times: pl.Series, names: pl.Series, timezone: str | None) -> pl.Series:
    """Convert naive `times` to UTC. Their `names` must be UTC or abbreviations of `timezone`."""
    result = times.set(~names.is_in(["UTC", "GMT", "Z"]).fill_null(False), None)
    for choice in _AMBIGUOUS_CHOICES if timezone else ():
        local = times.dt.replace_time_zone(timezone, ambiguous=choice, non_existent="null")
        in_utc = local.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        result = in_utc.zip_with(local.dt.strftime("%Z") == names, result)
    if len(unknown := names.filter(result.is_null() & times.is_not_null())):
        raise InputError(
            f"the time zone {unknown[0]!r} does not match {timezone or 'the default, UTC'}: "
            "give --timezone with the zone of the file, such as America/New_York"
        )
    return result


def to_timestamps(times: pl.Series, nanoseconds: pl.Series | None = None) -> pl.Series:
    """Return the float nearest to each of `times` plus `nanoseconds`. Naive times are in UTC."""
    if not isinstance(dtype := times.dtype, pl.Datetime):
        return times.to_physical().cast(pl.Float64) * 86_400
    per_second = _UNITS_PER_SECOND[dtype.time_unit]
    seconds, fraction = np.divmod(times.to_physical().fill_null(0).to_numpy(), per_second)
    fraction *= 10**9 // per_second
    if nanoseconds is not None:
        fraction += nanoseconds.to_numpy()
    # Near 1970, the count of nanoseconds is exact as a float. Elsewhere, the rounding error of the
    # fraction is too small to change that of the sum.
    is_near_1970 = np.abs(seconds) < 2**23
    result = np.where(is_near_1970, (seconds * 1e9 + fraction) / 1e9, seconds + fraction / 1e9)
    return pl.Series(result).set(times.is_null(), None)
