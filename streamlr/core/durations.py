"""Parse durations such as `6h` and `90 min`."""

import re

_SECONDS_PER_UNIT = {
    "ms": 0.001,
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86_400,
    "w|weeks?": 604_800,
}
_COMPONENT = r"(\d+(?:\.\d+)?) ?([a-z]+) ?"


def parse_duration(duration: str) -> float:
    """Return the seconds in `duration`, or raise ValueError.

    >>> parse_duration("1h30m")
    5400.0
    """
    text, seconds = duration.lower(), 0.0
    if not re.fullmatch(f"(?:{_COMPONENT})+", text):
        raise ValueError(f"{duration!r} is neither a whole number nor a duration such as 6h")
    if re.fullmatch(r"[\d.]+ ?M ?", duration):
        raise ValueError(f"{duration!r} may be minutes or months: use min, or days such as 180d")
    for number, unit in re.findall(_COMPONENT, text):
        factors = (f for pattern, f in _SECONDS_PER_UNIT.items() if re.fullmatch(pattern, unit))
        if (factor := next(factors, None)) is None:
            raise ValueError(f"{duration!r} has no known unit: use ms, s, min, h, d or w")
        seconds += float(number) * factor
    if not 0.001 <= seconds <= 1e11:
        raise ValueError(f"a duration must be between 1 ms and 3,000 years, not {duration!r}")
    return seconds
