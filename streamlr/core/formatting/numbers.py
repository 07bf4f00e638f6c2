"""Format numbers with as many digits as their margin of error requires. None becomes a dash."""

import math
import re

type Interval = tuple[float, float]

DASH = "–"
_FLOAT_DIGITS = 15  # significant digits that a float always preserves
_ROUNDED_DIGITS = 13  # for a margin that is only rounding error, so that 0.1 is not 0.0999…
_MAX_POSITIONAL = 1e21  # above this, scientific notation is easier to read


def format_number(value: float | None, digits: int = 6) -> str:
    """Format `value`, whose margin is unknown, to `digits` significant digits.

    >>> format_number(2 / 3), format_number(1234567.8), format_number(None)
    ('0.666667', '1,234,568', '–')
    """
    if value is None:
        return DASH
    if isinstance(value, int) or 10**digits <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding 0 turns -0 into 0


def format_precise(value: float | None, margin: float | None, digits: int = 6) -> str:
    """Format `value` to `digits` significant digits, or more if needed to resolve `margin`.

    >>> format_precise(2 / 3, 0.1), format_precise(1.0000000123456, 3e-10)
    ('0.666667', '1.00000001235')
    >>> format_precise(1.79e18, 2e4)
    '1,790,000,000,000,000,000'
    """
    if not value or margin is None or not math.isfinite(value + margin):
        return format_number(value, digits)
    integer_digits, digits = _get_exponent(value) + 1, _count_digits(value, margin, digits)
    if 1e9 <= abs(value) < _MAX_POSITIONAL and digits > max(integer_digits / 2, 6):
        text = f"{value:,.{max(digits - integer_digits, 0)}f}"
        return text.rstrip("0").removesuffix(".") if "." in text else text
    return format_number(value, digits)


def format_with_margin(value: float | None, margin: float | None) -> str:
    """Format `value` ± `margin`, both rounded to the margin's second significant digit.

    >>> format_with_margin(2.00034, 0.0123), format_with_margin(-817.3, 2238.1)
    ('2.000 ± 0.012', '-817 ± 2,238')
    >>> format_with_margin(2.0, 0.0)
    '2'
    """
    if value is None or margin is None or not math.isfinite(value + margin):
        return format_number(value, 4)
    if margin <= abs(value) * 10**-_FLOAT_DIGITS:
        return format_precise(value, margin)
    if 1e-4 <= max(abs(value), margin) < 1e9:
        decimals = max(1 - _get_exponent(margin), 0)
        margin_text = f"{margin:,.{decimals}f}" if margin >= 1e-4 else format_number(margin, 2)
        return f"{value:z,.{decimals}f} ± {margin_text}"
    return " ± ".join(_format_in_one_notation([(value, margin), (margin, None)], digits=2))


def get_margin(bounds: Interval | None) -> float | None:
    """Return half the width of `bounds`."""
    return None if bounds is None else bounds[1] / 2 - bounds[0] / 2


def format_interval(bounds: Interval | None, digits: int = 4) -> str:
    """Format `bounds` to `digits` significant digits, or more if needed to distinguish them.

    >>> format_interval((1499.99871, 1500.00132))
    '1499.9987 to 1500.0013'
    """
    if bounds is None:
        return DASH
    return " to ".join(_format_in_one_notation([(x, get_margin(bounds)) for x in bounds], digits))


def format_distinct(a: float | None, b: float | None, digits: int = 3) -> tuple[str, str]:
    """Format `a` and `b` to `digits` significant digits, or more if needed to distinguish them."""
    difference = None if a is None or b is None or a == b else abs(a - b)
    return format_precise(a, difference, digits), format_precise(b, difference, digits)


def format_r2(value: float | None, decimals: int = 3) -> str:
    """Format the R² `value` to `decimals` decimal places, or more so that it is not rounded to 1.

    >>> format_r2(0.85843), format_r2(0.999999973), format_r2(1.0)
    ('0.858', '0.999999973', '1')
    """
    if value is None or value == 1 or not -1000 < value < 1:
        return format_number(value, 3)
    required_digits = min(1 - _get_exponent(1 - value), _FLOAT_DIGITS + 1)
    return f"{value:z.{max(decimals, required_digits)}f}"


def format_p_value(value: float | None) -> str:
    return "<1e-300" if value is not None and value < 1e-300 else format_number(value, 3)


def format_percent(fraction: float) -> str:
    """Format `fraction`, such as a confidence level, as a percentage without rounding it."""
    return f"{fraction * 100:.12g}%"


def format_count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def typeset_minus_signs(text: str) -> str:
    """Replace the hyphen of each negative number in `text` with a minus sign, for a web page."""
    return re.sub(r"(?<![\w-])-(?=\d)", "−", text)


def _format_in_one_notation(pairs: list[tuple[float, float | None]], digits: int) -> list[str]:
    """Format each value and margin in `pairs`. If one has an exponent, all large values do."""
    texts = [format_precise(value, margin, digits) for value, margin in pairs]
    has_exponent = any("e+" in text for text in texts)
    return [
        f"{value:.{_count_digits(value, margin, digits)}g}"
        if has_exponent and "," in text
        else text
        for (value, margin), text in zip(pairs, texts, strict=True)
    ]


def _count_digits(value: float, margin: float | None, min_digits: int) -> int:
    """Return how many significant digits of `value` resolve `margin`."""
    if margin is None or not math.isfinite(margin):
        return min_digits
    required = _get_exponent(value) - _get_exponent(margin) + 2 if margin else _ROUNDED_DIGITS
    return max(min_digits, required if required <= _FLOAT_DIGITS else _ROUNDED_DIGITS)


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
