"""A file is read in time order."""

import random
import tracemalloc
from datetime import date, timedelta

import numpy as np
import pytest

from streamlr.files import Layout, read

DAYS = [date(2024, 1, 1) + timedelta(days) for days in range(20)]


@pytest.mark.parametrize("seed", range(3))
def test_any_permutation_is_sorted_stably_with_its_line_numbers(read_table, any_block_size, seed):
    times = random.Random(seed).choices(range(8), k=24)
    rows = [(time, line) for line, time in enumerate(times, 2)]
    table = read_table("t,x,y\n" + "".join(f"{t},1.5,{line}\n" for t, line in rows), time="t")
    assert [*zip(table.t, table.y, strict=True)] == sorted(rows)
    assert (table.lines, table.is_reordered) == (table.y, True)


@pytest.mark.parametrize("block_size", [14, 42, 1000])
def test_one_late_row_is_found_at_any_block_boundary(read_table, set_block_size, block_size):
    set_block_size(block_size)
    days = [*DAYS[1:6], DAYS[0], DAYS[6]]
    table = read_table("day,kilowatts\n" + "".join(f"{day},{day.day:02}\n" for day in days))
    assert table.y == [1, 2, 3, 4, 5, 6, 7]


def test_skipped_rows_are_counted_once(read_table, any_block_size):
    for days in DAYS[:8], DAYS[7::-1]:
        table = read_table("day,v\n" + "".join(f"{day},{day.day % 4 or 'NA'}\n" for day in days))
        assert (table.y, table.skipped, len(table.reasons)) == ([1, 2, 3, 1, 2, 3], 2, 2)


def test_sorted_file_is_not_held_in_memory(tmp_path, set_block_size, monkeypatch):
    set_block_size(100_000)
    monkeypatch.setattr("streamlr.files.sorting._MAX_SPOOL_MEMORY", 100_000)
    monkeypatch.setattr("streamlr.files.formats.blocks.keep_freed_memory", lambda: None)
    path, row_count = tmp_path / "data.csv", 300_000
    path.write_text("t,x,y\n" + "".join(f"{t},1,2\n" for t in range(row_count)))
    tracemalloc.start()
    try:
        total = sum(rows.batch.t.sum() for rows in read(path, Layout(time="t")))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total == np.arange(row_count).sum()
    assert peak_bytes < 8 * row_count  # less than one of its columns


def test_file_whose_keys_are_each_sorted_keeps_its_order(read_table, any_block_size):
    text = "k,day,v\n" + "".join(f"{key},{day},{day.day}\n" for key in "abc" for day in DAYS[:3])
    table = read_table(text, by="k")
    assert (table.lines, table.is_reordered) == (list(range(2, 11)), False)
    table = read_table(f"{text}a,{DAYS[1]},2.5\n", by="k")
    assert (dict(table.groups)["a"], table.is_reordered) == ([1, 2, 2.5, 3], True)


@pytest.mark.parametrize(
    "date_format", ["%F", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%b %d %Y", "%s000", "%F 12:00 EST"]
)
def test_descending_dates_in_an_unselected_column_reverse_the_file(read_table, date_format):
    rows = [f"{day:{date_format}},{i},{2 * i}\n" for i, day in enumerate(DAYS)]
    for order in rows, rows[::-1]:
        table = read_table("Date,market,fund\n" + "".join(order), x="market", y="fund")
        assert (table.x, table.is_reordered) == (list(range(20)), order is not rows)


def test_descending_clock_within_one_day_reverses_the_file(read_table):
    rows = "".join(f"2024-01-01,{hour}:00,{hour},2\n" for hour in (13, 12, 11))
    assert read_table(f"Date,Time,a,b\n{rows}", x="a", y="b").x == [11, 12, 13]


def test_descending_numbers_are_not_times(read_table):
    assert read_table("ppm,y\n" + "".join(f"{x},1\n" for x in range(2020, 2000, -1))).x[0] == 2020
