"""Parse numbers as spreadsheets write them, with a decimal point or a decimal comma."""

from collections.abc import Callable
from functools import partial

import polars as pl

from streamlr.core.records.columns import MAX_EXACT_INTEGER

DECIMAL_MARK_PATTERN = "[.,]"
"""Matches every cell whose value may depend on the decimal mark."""
CURRENCIES = "$€£¥₹₩₽₺₪"
SYMBOLS = f"%{CURRENCIES}"
DURATION_UNIT = "h:mm:ss"
_UNIT_START = r"[^\W\d_eE]|[eE][^\W\d_]|[°‰℃℉/]|%[A-Z]"  # not the e of 1e5
WORD_UNIT = rf"(?:m[23]|(?:{_UNIT_START})[^\s\d()]{{0,11}}(?:[a-z][23])?)(?: [^\s\d()]{{1,8}})?"
"""Matches a unit such as kg, °C, m/s2 or K req/s."""
_NON_NUMERIC = "[^0-9.,eE+-]"
_DECORATED = rf"[{SYMBOLS}(]|\d.*[^\d.,]|'."
_TO_ASCII = {"−": "-", "–": "-"} | {chr(ord(c) + 0xFEE0): c for c in "0123456789+-.,"}
"""Typographic minus signs, and the full-width characters of East Asian keyboards."""
_SYMBOL = f"[{SYMBOLS}]"
_WITH_WORD_UNIT = rf"^([-−–+]?[\d.,\s'\u2019]*\d\.?(?:[eE][-+]?\d+)?)\s*({WORD_UNIT})$"
# Without hours or a fraction, 01:30 may be 90 seconds or 90 minutes.
_DURATION = r"^\s*\d+:(?:[0-5]\d:[0-5]\d(?:[.,]\d+)?|[0-5]\d[.,]\d+)\s*$"


def parse_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Parse `text` with the decimal mark `decimal`. Cells that are not numbers become null.

    >>> text = pl.Series(["1.234,5", "(1,5 €)", "7%", "3 kg", "0:01:30", "1.5"])
    >>> parse_numbers(text, ",").to_list()
    [1234.5, -1.5, 0.07, 3.0, 90.0, None]
    """
    if decimal == ",":
        values = _cast_floats(text.str.replace(",", ".", literal=True))
        values = values.set(text.str.contains(".", literal=True), None)
    else:
        values = _cast_floats(text)
    fallbacks = {_DURATION: _parse_durations, r"\d": _parse_grouped, _DECORATED: _parse_decorated}
    for pattern, parser in fallbacks.items():
        if values.null_count() > text.null_count():
            indexes = values.is_null().arg_true()
            indexes = indexes.filter(text.gather(indexes).str.contains(pattern))
            if len(indexes):
                parsed = _map_distinct(partial(parser, decimal=decimal), text.gather(indexes))
                values.scatter(indexes, parsed)
    return values


def extract_units(text: pl.Series) -> pl.Series | None:
    """Return the unit of each cell in `text`, with "" for no unit, or None if no cell has one."""
    if text.dtype != pl.String:
        return None
    if not text.filter(text.str.contains(_NON_NUMERIC)).str.contains(_DECORATED).any():
        return None
    return _map_distinct(_extract_each_unit, text.fill_null(""))


def compute_rounding_errors(cells: pl.Series, values: pl.Series) -> pl.Series:
    """Return each integer in `cells` minus its float in `values`, and 0 for other cells."""
    digits = cells.cast(pl.String).str.replace_all(r"\.0*$|[^\d.-]", "")
    errors = digits.cast(pl.Int128, strict=False) - values.cast(pl.Int128, strict=False)
    errors = errors.cast(pl.Float64).fill_null(0)
    is_too_large = errors.abs() > values.abs() / MAX_EXACT_INTEGER  # as in 1e20 or (5)
    return errors.set(is_too_large, 0)


def _map_distinct(function: Callable[[pl.Series], pl.Series], text: pl.Series) -> pl.Series:
    """Apply `function` once to each distinct cell: patterns are slow, and measurements repeat."""
    distinct = text.unique()
    return text.replace_strict(distinct, function(distinct))


def _extract_each_unit(text: pl.Series) -> pl.Series:
    units = _strip_cells(text).str.extract(_WITH_WORD_UNIT, 2)
    units = units.fill_null(text.str.extract(_SYMBOL, 0)).fill_null("")
    return units.set(text.str.contains(_DURATION), DURATION_UNIT)


def _strip_cells(text: pl.Series) -> pl.Series:
    """Strip whitespace, and the apostrophe with which exports escape a leading minus."""
    return text.str.strip_chars().str.strip_prefix("'")


def _parse_durations(text: pl.Series, decimal: str) -> pl.Series:
    parts = text.str.strip_chars().str.split(":").list
    hours = _cast_floats(parts.get(-3, null_on_oob=True)).fill_null(0)
    return 3600 * hours + 60 * _cast_floats(parts.get(-2)) + _parse_grouped(parts.last(), decimal)


def _parse_grouped(text: pl.Series, decimal: str) -> pl.Series:
    return _cast_floats(_normalize_digits(text, decimal))


def _parse_decorated(text: pl.Series, decimal: str) -> pl.Series:
    """Parse numbers with units, and accounting formats: (5) and 5- are -5, and $- is 0."""
    text = _strip_cells(text).str.replace(_WITH_WORD_UNIT, "$1")
    undecorated = (
        text.str.replace(rf"^(?:{_SYMBOL}\s*-|-\s*{_SYMBOL})$", "0")
        .str.replace(rf"^([-−–+(]?)\s*{_SYMBOL}\s*|\s*{_SYMBOL}([-)]?)$", "$1$2")
        .str.replace(r"^\(\s*(.+?)\s*\)$|^(.+)-$", "-$1$2")
    )
    digits = _normalize_digits(undecorated, decimal)
    values = _cast_floats(digits)
    fractions = _cast_floats(digits + "e-2").fill_null(values / 100)  # division would round twice
    return fractions.zip_with(text.str.contains("%", literal=True), values)


def _normalize_digits(text: pl.Series, decimal: str) -> pl.Series:
    """Remove thousands separators from `text`, and replace `decimal` with a point."""
    other_mark = "," if decimal == "." else "."
    separators = f"[{other_mark}]", r"\s", "['\u2019]"
    # The last group has three digits. In India, the earlier ones have two.
    groups = "|".join(rf"(?:{char}\d{{2,3}})*{char}\d{{3}}" for char in separators)
    grouped = rf"^[-+]?[1-9]\d{{0,2}}(?:{groups})(?:[{decimal}]\d*)?$"
    ascii_text = pl.first().str.strip_chars().str.replace_many(_TO_ASCII)
    digits = (
        pl.when(pl.first().str.contains(grouped))
        .then(pl.first().str.replace_all("|".join(separators), ""))
        .when(~pl.first().str.contains(other_mark, literal=True))
        .then(pl.first())
    )
    number = digits.str.replace(",", ".", literal=True)
    return text.to_frame().select(ascii_text).select(number).to_series()


def _cast_floats(text: pl.Series) -> pl.Series:
    return text.cast(pl.Float64, strict=False)
