"""Parsing the values that users type into a query."""

from datetime import UTC, datetime, timedelta

import pytest

from streamlr.core.formatting import parse
from streamlr.core.formatting.times import format_date
from streamlr.errors import InputError


@pytest.mark.parametrize(
    ("text", "days"), [("now", 0), ("NOW", 0), ("in 3d", 3), ("in 2 weeks", 14), ("1 day ago", -1)]
)
def test_relative_times(text, days):
    before = datetime.now(UTC)
    assert before <= parse.parse_value(text) - timedelta(days) <= datetime.now(UTC)


@pytest.mark.parametrize("timestamp", [0, 1798934400, 1798984805, 1798984805.25])
def test_formatted_date_parses_back(timestamp):
    assert parse.parse_value(format_date(timestamp, margin=0.01)).timestamp() == timestamp


@pytest.mark.parametrize(
    ("text", "nearest", "latest_past"),
    [
        ("tomorrow", "2026-12-21", "2026-12-21"),
        ("Today 9:30", "2026-12-20T09:30", "2026-12-20T09:30"),
        ("yesterday", "2026-12-19", "2026-12-19"),
        ("15 Jan", "2027-01-15", "2026-01-15"),
        ("November 3", "2026-11-03", "2026-11-03"),
        ("3 Jan 14:00 UTC", "2027-01-03T14:00", "2026-01-03T14:00"),
        ("29 Feb", "2028-02-29", "2024-02-29"),
    ],
)
def test_date_without_year(monkeypatch, text, nearest, latest_past):
    class FixedClock(datetime):
        @classmethod
        def now(cls, zone):
            return datetime(2026, 12, 20, 18, tzinfo=zone)

    monkeypatch.setattr(parse, "datetime", FixedClock)
    assert parse.parse_value(text) == datetime.fromisoformat(nearest).replace(tzinfo=UTC)
    assert parse.parse_range_bound(text) == datetime.fromisoformat(latest_past).replace(tzinfo=UTC)


def test_formatted_number_parses_back():
    assert [parse.parse_value(text) for text in ("-1,234,567", "1,234.5")] == [-1234567, 1234.5]


def test_percentage_is_rounded_once():
    assert (parse.parse_value("1.1%"), parse.parse_number("-150%")) == (0.011, -1.5)


@pytest.mark.parametrize(
    "text", ["", "soon", "nan", "inf", "1e999", "1,500", "01/02/2027", "in 3", "32 Jan"]
)
def test_ambiguous_value_is_rejected(text):
    with pytest.raises(InputError, match="neither a number nor a date"):
        parse.parse_value(text)


def test_range_bound():
    assert parse.parse_range_bound("2,501") == 2501
    assert parse.parse_range_bound("2027-01-05") == datetime(2027, 1, 5, tzinfo=UTC)
    assert (
        parse.parse_range_bound("6h")
        <= datetime.now(UTC) - timedelta(hours=6)
        <= parse.parse_range_bound("5h")
    )
    for invalid in "1.5", "-3", "2,5", "tuesday":
        with pytest.raises(InputError, match="not an observation's number"):
            parse.parse_range_bound(invalid)


def test_named_values():
    assert parse.parse_named_values(["a=b=2", "rate=5%"]) == {"a=b": 2, "rate": 0.05}
    with pytest.raises(InputError, match="given twice"):
        parse.parse_named_values(["a=1", "a=2"])
