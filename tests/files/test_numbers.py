"""Numbers with currencies, percent signs, units and accounting formats."""

import random
from decimal import Decimal

import polars as pl
import pytest

from streamlr.errors import InputError

LARGE_INTEGER = 1_790_000_000_000_000_001
FORMATS = [  # how a positive and a negative number are displayed
    ("{} ", "({})"),
    ("{}", "{}-"),
    ("${}", "-${}"),
    ("${}", "$-{}"),
    ("${} ", "(${})"),
    (" $ {} ", " $ ({})"),
    ("£{}", "−£{}"),
    ("{}\xa0€", "-{}\xa0€"),
    ("€ {}", "€ {}-"),
    ("{} €", "({} €)"),
    ("{}%", "-{}%"),
    ("{} %", "-{} %"),
    ("%{}", "-%{}"),
    ("{}%", "({}%)"),
    ("{}%", "({})%"),
]


@pytest.mark.parametrize(("positive", "negative"), FORMATS)
@pytest.mark.parametrize(
    ("separator", "marks", "names"), [(",", ",.", []), (";", ".,", []), ("\t", " ,", [["a", "b"]])]
)
def test_formatted_cells_equal_plain_numbers(
    read_table, positive, negative, separator, marks, names
):
    rng = random.Random(0)
    rows = [[Decimal(rng.randint(-(10**k), 10**k)) / 100 for _ in "xy"] for k in range(2, 12)]

    def format_cell(value):
        digits = f"{abs(value):,.2f}".translate(str.maketrans(",.", marks))
        cell = (negative if value < 0 else positive).format(digits)
        return f'"{cell}"' if separator in cell else cell

    lines = names + [map(format_cell, row) for row in rows]
    table = read_table("\n".join(map(separator.join, lines)))
    scale = 100 if "%" in positive else 1
    assert [*zip(table.x, table.y, strict=True)] == [
        (float(x / scale), float(y / scale)) for x, y in rows
    ]
    assert table.skipped == 0


def test_accounts_omit_repeated_currency_and_show_zero_as_dash(read_table):
    assert read_table("x,y\n1, $ 5 \n2,7\n3, $ -   \n4,(2)\n").y == [5, 7, 0, -2]


@pytest.mark.parametrize(
    "cell",
    ["-", "$", "%", "()", "(%)", "(-5)", "-5-", "(5", "5)", "$5%", "5%5", "5$5", "5-7", "5abc"],
)
def test_malformed_number_is_skipped(read_table, cell):
    table = read_table(f"x,y\n1,1\n2,{cell}\n")
    assert (table.y, list(table.reasons)) == ([1], [3])


@pytest.mark.parametrize(
    ("first", "last", "mixed"),
    [("$5", "5 €", r"\$ and €"), ("7", "5%", "plain numbers and %"), ("5%", "7", "plain.* and %")],
)
def test_mixed_units_are_rejected(read_table, any_block_size, first, last, mixed):
    with pytest.raises(InputError, match=f"column 'y' mixes {mixed}"):
        read_table("x,y\n" + f"1000000,{first}\n" * 8 + f"2,{last}\n")


def test_zero_and_missing_markers_have_no_unit(read_table):
    assert read_table("x,y\n1,5%\n2,0\n3,-200\n4,NaN\n", missing=("-200",)).y == [0.05, 0]


def test_columns_may_be_named_like_percentages(read_table):
    assert read_table("age,5%,50%\n1,2,3\n", x="age", y="50%").y == [3]


def test_percentage_may_have_an_exponent(read_table):
    assert read_table("x,y\n1,5e-06%\n").y == [pytest.approx(5e-8, rel=1e-15, abs=0)]


@pytest.mark.parametrize("unit", [" °C", "°C", " K", "ms", " m/s2", " µg/m³", " K req/s", " %H"])
@pytest.mark.parametrize("names", ["a,b\n", ""])
def test_common_unit_is_stripped(read_table, unit, names):
    table = read_table(f"{names}1 s,18.1{unit}\n2 s,'-1e2{unit}\n3 s,0\n")
    assert (table.x, table.y, table.skipped) == ([1, 2, 3], [18.1, -100, 0], 0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["950", "975", "1.000 K"], "line 4: '1.000 K' in column 'y' is not a plain number"),
        (["975", "1.0 K", "1.1 K"], r"mixes plain numbers and K \(line 3"),
        (["$950", "$1.2M"], "line 3.*bias"),
        (["950 ms", "975 ms", "1.2 s"], "mixes ms and s"),
        (["0.7", "<0.5"], "line 3: '<0.5'.*--missing"),
    ],
)
def test_cell_that_is_unreadable_because_of_its_magnitude_is_rejected(read_table, cells, message):
    with pytest.raises(InputError, match=message):
        read_table("x,y\n" + "".join(f"1,{cell}\n" for cell in cells))


def test_detection_limit_is_skipped_if_marked_as_missing(read_table):
    assert read_table("x,y\n1,0.7\n2,<0.5\n", missing=("<0.5",)).y == [0.7]
    assert read_table("x,y\n1,7 K\n2,-200 K\n", missing=("-200",)).y == [7]


@pytest.mark.parametrize("kind", ["csv", "ndjson", "json", "parquet"])
def test_large_integers_keep_their_digits_in_later_blocks(
    read_table, set_block_size, tmp_path, kind
):
    set_block_size(200)
    x = [1000] * 50 + [LARGE_INTEGER, -LARGE_INTEGER]
    getattr(pl.DataFrame({"x": x, "y": x}), f"write_{kind}")(tmp_path / "big")
    batch = read_table(tmp_path / "big").batch
    assert [int(batch.x[i]) + int(batch.low[i, 0]) for i in (-2, -1)] == [
        LARGE_INTEGER,
        -LARGE_INTEGER,
    ]
    assert int(batch.y[-1]) + int(batch.low[-1, 1]) == -LARGE_INTEGER


def test_durations_are_seconds(read_table):
    table = read_table("lap,time\n1,0:01:30\n2,01:30.5\n3,26:00:00.25\n4,01:30\n")
    assert table.y == [90, 90.5, 93_600.25]
    assert table.reasons == {5: "column 'time' may be minutes or hours, expected h:mm:ss: '01:30'"}
    assert read_table("x,y\n1,5\n2,6\n3,12:30:00\n").y == [5, 6]


def test_clock_as_x_is_rejected_at_midnight(read_table):
    with pytest.raises(InputError, match=r"passes midnight \(line 3: '00:00:01'"):
        read_table("time,v\n23:59:59,1\n00:00:01,2\n")
