"""Dates are parsed as Unix seconds."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np
import polars as pl
import pytest

from streamlr.errors import InputError

DAY = datetime(2024, 1, 31, tzinfo=UTC).timestamp()
MAY_20 = datetime(2026, 5, 20, tzinfo=UTC).timestamp()
EVENING = DAY + 18.5 * 3600
FORMATS = {
    "2024-01-31": DAY,
    "2024/1/31": DAY,
    "31.01.2024": DAY,
    "1/31/2024": DAY,
    "31 Jan 2024": DAY,
    "31-JAN-2024": DAY,
    "January 31, 2024": DAY,
    "2024-01": DAY - 30 * 86400,
    "Jan 2024": DAY - 30 * 86400,
    "2024-01-31 18:30": EVENING,
    "2024-01-31T18:30:00Z": EVENING,
    "2024-01-31 18:30:00 UTC": EVENING,
    "2024-01-31T18:30:00.25": EVENING + 0.25,
    "2024-01-31 18:30:00,250": EVENING + 0.25,
    "2024-02-01T00:00:00+05:30": EVENING,
    "2024-01-31 13:30:00 -0500": EVENING,
    "2024-01-31 19:30:00+01": EVENING,
    "1/31/2024 6:30:00 PM": EVENING,
    "1500-01-01": datetime(1500, 1, 1, tzinfo=UTC).timestamp(),
    "2024-01-30 24:00": DAY,
    "30.01.2024 24:00:00": DAY,
    "2024-01-30T24:00:00.000-01:00": DAY + 3600,
}


@pytest.mark.parametrize(("cell", "seconds"), FORMATS.items())
def test_common_formats_are_inferred(read_table, cell, seconds):
    table = read_table(f"when;v\n{cell};1\n")
    assert (table.x, table.batch.x_is_time) == ([seconds], True)


def test_formats_may_be_mixed(read_table):
    table = read_table("".join(f"{cell};{i}\n" for i, cell in enumerate(FORMATS)))
    assert dict(zip(table.y, table.x, strict=True)) == dict(enumerate(FORMATS.values()))


def test_nanoseconds_are_rounded_correctly(read_table):
    rng = np.random.default_rng(0)
    seconds = [int(v) for limit in (2, 10**7, 2 * 10**10) for v in rng.integers(-limit, limit, 300)]
    times = sorted(zip(seconds, rng.integers(10**9, size=900).tolist(), strict=True))
    epoch = datetime(1970, 1, 1)
    text = "".join(f"{(epoch + timedelta(seconds=s)).isoformat()}.{n:09},1\n" for s, n in times)
    assert read_table(text).x == [float(s + Fraction(n, 10**9)) for s, n in times]


def test_time_may_be_dates_while_x_is_numbers(read_table):
    table = read_table("t,x,y\n20240131,1.5,2\n", time="t", date_format="%Y%m%d")
    assert (table.t, table.x, table.batch.x_is_time) == ([DAY], [1.5], False)


def test_digits_are_numbers_unless_a_format_is_given(read_table):
    text = "x,y\n20240131,1\n20240131,2\n20241341,3\n"
    assert read_table(text).x == [20240131, 20240131, 20241341]
    table = read_table(text, date_format="%Y%m%d")
    assert (table.x, table.reasons) == ([DAY, DAY], {4: "column 'x' is not a date: '20241341'"})


@pytest.mark.parametrize(
    ("cell", "date_format", "seconds"),
    [("31/01/24 18:30:00.5", "%d/%m/%y %H:%M:%S.%f", EVENING + 0.5), ("01:30", "%H:%M", 5400)],
)
def test_date_format_flag_is_applied(read_table, cell, date_format, seconds):
    assert read_table(f"x,y\n{cell},1\n", date_format=date_format).x == [seconds]


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m", "%Y %H"])
def test_date_format_that_matches_nothing_is_rejected(read_table, date_format):
    with pytest.raises(InputError, match="--date-format"):
        read_table("x,y\n20240131,1\n", date_format=date_format)


def test_short_years_and_impossible_days_are_not_guessed(read_table):
    table = read_table("x,y\n31/01/2024,1\n24/01/31,1\n30/02/2024,1\n")
    assert (table.x, table.skipped) == ([DAY], 2)
    assert "--date-format" in read_table("x,y\n24/01/31,1\n").reasons[2]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("Date;Time;v\n2026-05-20;13:00:00;0,5\n", {}),
        ("Date;Time;v\n20/05/2026;13.00.00;0,5\n", {"x": "date"}),
        ("Date,Time,v\n5/20/2026,1:00 PM,0.5\n", {"x": "time"}),
        ("Date,Time,v\n20.05.26,13:00,0.5\n", {"date_format": "%d.%m.%y %H:%M"}),
        ("2026-05-20 13:00:00 0.5\n", {}),
        ("Time\tv\n2026-05-20 13:00:00\t0.5 °C\n", {}),
        ('{"d":"2026-05-20","t":"13:00","v":0.5}\n', {}),
        ("Date Time,v\n05/20/26 01:00:00 PM,0.5\n", {"date_format": "%m/%d/%y %I:%M:%S %p"}),
        ("when,v\nWed May 20 13:00:00 2026,0.5\n", {"date_format": "%a %b %d %H:%M:%S %Y"}),
    ],
)
def test_day_and_time_of_day_form_one_date(read_table, text, flags):
    table = read_table(text, **flags)
    assert (table.x, table.y) == ([MAY_20 + 13 * 3600], [0.5])


@pytest.mark.parametrize("zeros", ["", "000", "000000", "000000000"])
def test_x_is_a_unix_time_only_when_it_is_also_the_time(read_table, zeros):
    text = f"at,v\n1790000000{zeros},1\n"
    table = read_table(text, time="at")
    assert (table.x, table.t, table.batch.x_is_time) == ([1.79e9], [1.79e9], True)
    assert (read_table(text).x, read_table(text).batch.x_is_time) == (
        [float(f"1790000000{zeros}")],
        False,
    )


@pytest.mark.parametrize("flags", [{}, {"x": "Date", "y": "v"}, {"x": "Time", "y": "v"}])
def test_time_of_day_may_precede_its_day(read_table, flags):
    table = read_table("Time,Date,v\n23:00,2024-01-01,1\n01:30,2024-01-02,2\n", **flags)
    assert table.x == [1704150000, 1704159000]


@pytest.mark.parametrize(
    ("name", "x", "is_time"),
    [
        ("Timestamp", 1.8e9, True),
        ("time", 1.8e12, False),
        ("time", 30, False),
        ("bytes", 1.8e9, False),
    ],
)
def test_unix_seconds_are_a_time_if_the_column_name_says_so(read_table, name, x, is_time):
    table = read_table(f"{name},v\n{x:.0f},1\n")
    assert (table.x, table.batch.x_is_time) == ([x], is_time)


def test_hour_24_is_only_valid_as_midnight(read_table):
    table = read_table("Date,Time,v\n2024-01-30,23:00,1\n2024-01-30,24:00,2\n2024-01-30,24:30,3\n")
    assert (table.x, list(table.reasons)) == ([DAY - 3600, DAY], [4])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("runtime", ["00:30", "07:30", "14:30", "02:30"]),
        ("Lap time", ["0:41:10", "0:39:55", "0:44:00", "0:40:30"]),
        ("Time", ["", "07:30", "", ""]),
    ],
)
@pytest.mark.parametrize("days", [(1, 2, 3, 4), (1, 1, 2, 2)])
def test_duration_or_sparse_column_is_not_joined_to_a_date(read_table, name, cells, days):
    rows = "".join(f"1970-01-0{day},{cell},5\n" for day, cell in zip(days, cells, strict=True))
    table = read_table(f"date,{name},kwh\n{rows}", x="date", y="kwh")
    assert table.x == [86_400 * (day - 1) for day in days]


def test_clock_with_any_name_is_joined_if_it_orders_each_day(read_table):
    rows = "".join(f"1970-01-0{day};{hour}:00;5\n" for day in (1, 2) for hour in (9, 10, 11))
    assert read_table(f"päivä;kello;kwh\n{rows}").x == [
        3600 * hour for hour in (9, 10, 11, 33, 34, 35)
    ]


FALL_BACK = ["00:30 EDT", "01:30 EDT", "01:30 EST", "07:30 UTC"]
FALL_BACK_START = datetime(2026, 11, 1, 4, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d %H:%M %Z"])
def test_zone_names_are_resolved_by_timezone(read_table, date_format):
    text = "time,v\n" + "".join(f"2026-11-01 {clock},1\n" for clock in FALL_BACK)
    table = read_table(text, date_format=date_format, timezone="America/New_York")
    assert table.x == [FALL_BACK_START + 3600 * hour for hour in range(4)]
    for timezone in None, "Europe/Paris":
        with pytest.raises(InputError, match=r"time zone 'EDT'.*--timezone"):
            read_table(text, date_format=date_format, timezone=timezone)


def test_zone_name_may_precede_the_year(read_table):
    flags = {"date_format": "%a %b %d %H:%M:%S %Z %Y", "timezone": "America/New_York"}
    assert read_table("x,y\nSun Nov 01 00:30:00 EDT 2026,1\n", **flags).x == [FALL_BACK_START]


def test_timezone_applies_only_to_times_without_an_offset(read_table, tmp_path):
    clocks = "00:30", "01:30", "05:30Z", "06:30 UTC", "08:30+01:00"
    text = "time,v\n" + "".join(f"2026-11-01 {clock},1\n" for clock in clocks)
    table = read_table(text, timezone="America/New_York")
    assert table.x == [FALL_BACK_START + 3600 * hour for hour in range(4)]
    assert "not a unique time in America/New_York" in table.reasons[3]
    pl.DataFrame({"x": [datetime(2026, 11, 1, 0, 30)], "y": [1]}).write_parquet(tmp_path / "naive")
    assert read_table(tmp_path / "naive", timezone="America/New_York").x == [FALL_BACK_START]


def test_unknown_timezone_is_rejected(read_table):
    with pytest.raises(InputError, match="time zone: 'Mars/Olympus'"):
        read_table("x,y\n2024-01-31 18:30,1\n", timezone="Mars/Olympus")
