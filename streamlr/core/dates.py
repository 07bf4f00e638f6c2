"""The date formats that are accepted in files, arrays, queries and requests."""

import re
from contextlib import suppress
from datetime import datetime

_EPOCH = datetime(1970, 1, 1)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Two-digit years are omitted on purpose: 24/01/31 has three interpretations and no century.
_DAY_FORMATS = {
    r"\d{4}([-/.])\d\d?\1\d\d?": "%Y{0}%m{0}%d",
    r"\d\d?([-/.])\d\d?\1\d{4}": "{first}{0}{second}{0}%Y",
    rf"\d\d?([-/ ]){_MONTH}\1\d{{4}}": "%d{0}%B{0}%Y",
    rf"{_MONTH} \d\d?(,?) \d{{4}}": "%B %d{0} %Y",
    r"\d{4}-\d\d$": "%Y-%m",
    rf"{_MONTH}([- ])\d{{4}}$": "%B{0}%Y",
}
_CLOCK = re.compile(
    r"(?P<separator>T|,? +)\d\d?:\d\d(?P<seconds>:\d\d(?:(?P<point>\.\d+)|(?P<comma>,\d+))?)?"
    r"(?P<meridiem> ?[AP]M)?"
    r"(?:(?P<offset> ?(?:Z|[-+]\d\d(?::?\d\d)?))|(?P<utc> UTC| GMT)|(?P<zone>(?-i: [A-Z]{3,5})))?",
    re.IGNORECASE,
)


def parse_date(text: str) -> float | None:
    """Parse `text` as a Unix time, or return None. A date without an offset is in UTC.

    01/02/2027 and zone names such as CST are ambiguous without a file's other cells and flags.

    >>> parse_date("2027-01-05"), parse_date("5 Jan 2027 00:01"), parse_date("01/02/2027")
    (1799107200.0, 1799107260.0, None)
    """
    text = text.strip()
    if text.isdecimal():  # ISO 8601 would parse the number 20270131 as a date
        return None
    with suppress(ValueError, OverflowError):
        return timestamp(datetime.fromisoformat(text))
    date_format = infer_date_format(text)
    is_ambiguous = date_format != infer_date_format(text, day_first=False)
    if date_format is None or is_ambiguous or "%Z" in date_format:
        return None
    for month_code in "%B", "%b":
        with suppress(ValueError):
            return timestamp(datetime.strptime(text, date_format.replace("%B", month_code)))
    return None


def timestamp(time: datetime) -> float:
    """Return `time.timestamp()`, but with a naive `time` in UTC, not in the local zone."""
    return time.timestamp() if time.tzinfo else (time - _EPOCH).total_seconds()


def infer_date_format(text: str, *, day_first: bool = True) -> str | None:
    """Return the strftime format of `text`, or None if it is not a supported date.

    `day_first` decides the order of day and month in a date such as 01/02/2024.

    >>> infer_date_format("31.01.2024 18:30")
    '%d.%m.%Y %H:%M'
    """
    first, second = ("%d", "%m") if day_first else ("%m", "%d")
    for pattern, template in _DAY_FORMATS.items():
        if day := re.match(pattern, text, re.IGNORECASE):
            day_format = template.format(*day.groups(), first=first, second=second)
            if day.end() == len(text):
                return day_format
            if clock := _CLOCK.fullmatch(text, day.end()):
                return day_format + _infer_clock_format(clock)
    return None


def _infer_clock_format(clock: re.Match[str]) -> str:
    codes = {"seconds": ":%S", "point": ".%f", "comma": ",%f"}
    codes |= {"meridiem": "%p", "offset": "%z", "zone": "%Z"}
    suffix = "".join(
        " " * text.startswith(" ") + code for group, code in codes.items() if (text := clock[group])
    )
    hour = "%I" if clock["meridiem"] else "%H"
    return f"{clock['separator']}{hour}:%M{suffix}{clock['utc'] or ''}"
