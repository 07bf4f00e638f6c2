"""Format dates and durations. Every date is in UTC, and is labelled so unless it is midnight."""

from datetime import UTC, datetime, timedelta

from streamlr.core.formatting.numbers import DASH, format_count, format_number

_EPOCH = datetime.fromtimestamp(0, UTC)
_UNIT_SECONDS = {"year": 31_557_600, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def to_datetime(timestamp: float | None) -> datetime | None:
    """Convert `timestamp` to a datetime, or to None outside the years 1 to 9999."""
    try:
        return None if timestamp is None else _EPOCH + timedelta(seconds=timestamp)
    except OverflowError, ValueError:
        return None


def format_date(timestamp: float | None, margin: float | None = None) -> str:
    """Format `timestamp` to the second, or to the millisecond if `margin` is under a second.

    >>> format_date(1798984805.2), format_date(1798934400), format_date(1798984805.25, margin=0.01)
    ('2027-01-03 14:00:05 UTC', '2027-01-03', '2027-01-03 14:00:05.250 UTC')
    """
    has_milliseconds = margin is not None and 0 < margin < 1
    date = to_datetime(timestamp if has_milliseconds or timestamp is None else round(timestamp, 0))
    if date is None:
        return format_number(timestamp)
    text = date.isoformat(" ", "milliseconds" if has_milliseconds else "seconds").replace(
        "+00:00", " UTC"
    )
    return text.removesuffix(" 00:00:00 UTC")


def format_short_date(timestamp: float, reference_time: float | None = None) -> str:
    """Format `timestamp` for a sentence, without its year if that is `reference_time`'s.

    >>> format_short_date(1798984805, 1799000000), format_short_date(1798934400)
    ('3 Jan 14:00 UTC', '3 Jan 2027')
    """
    date, reference = to_datetime(timestamp), to_datetime(reference_time)
    if date is None:
        return format_number(timestamp)
    day = f"{date.day} {date:%b}"
    if reference is None or reference.year != date.year:
        day += f" {date.year}"
    return (
        day
        if timestamp % _UNIT_SECONDS["day"] == 0
        else f"{day} {date.hour:02}:{date.minute:02} UTC"
    )


def choose_time_unit(seconds: float) -> tuple[str, int]:
    """Return the name and length of the longest unit that fits twice into `seconds`."""
    return next((unit for unit in _UNIT_SECONDS.items() if seconds >= 2 * unit[1]), ("second", 1))


def format_duration(seconds: float) -> str:
    """Format `seconds` as a whole number of the most suitable unit.

    >>> format_duration(100), format_duration(13 * 86_400 - 60)
    ('100 seconds', '13 days')
    """
    unit, unit_seconds = choose_time_unit(seconds)
    return format_count(round(seconds / unit_seconds), unit)


def format_age(seconds: float) -> str:
    """Format an age of `seconds`, such as `3 hours ago`, or `in 3 hours` if it is negative."""
    if abs(seconds) < 2:
        return "just now"
    return f"{format_duration(seconds)} ago" if seconds > 0 else f"in {format_duration(-seconds)}"


def format_time_to_threshold(seconds: float | None) -> str:
    """Format the `seconds` until a threshold is reached, which are None if it never is.

    >>> format_time_to_threshold(100), format_time_to_threshold(0)
    ('in 100 seconds', 'reached')
    """
    if seconds is None:
        return DASH
    return f"in {format_duration(seconds)}" if seconds else "reached"
