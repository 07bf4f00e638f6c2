"""An ambiguous cell is resolved by other cells or by a flag, never by a guess."""

import pytest

from streamlr.errors import InputError

JANUARY_2, FEBRUARY_1 = 1704153600, 1706745600


@pytest.mark.parametrize(
    ("text", "flags", "y"),
    [
        ("x;y\n1;1,234\n2;1,5\n", {}, 1.234),
        ("x;y\n1;1,234\n2;0,500\n", {}, 1.234),
        ("x;y\n1;1,234\n2;1,234,567\n", {}, 1234),
        ("x;y\n1;1.234\n2;1,5\n", {}, 1234),
        ("x;y\n1;1.234\n2;1.5\n", {}, 1.234),
        ("x;y\n1,5;1.234\n", {}, 1234),
        ("x;y\n1;1 234,567\n", {}, 1234.567),
        ("x;y\n1;12,34,567\n", {}, 1234567),
        ("x;y\n1;−1,5\n", {}, -1.5),
        ("x,y\n1,1.234\n", {}, 1.234),
        ("x\ty\n1\t1.234\n", {}, 1.234),
        ("x;y\n1;1,234\n", {"decimal": ","}, 1.234),
        ("x;y\n1;1,234\n", {"decimal": "."}, 1234),
    ],
)
def test_ambiguous_number_is_resolved(read_table, text, flags, y):
    assert read_table(text, **flags).y[0] == y


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y\n1,5\n2,"1,234"\n', "line 3: '1,234' in column 'y'.*--decimal"),
        ("x;y\n1;1.234\n", "line 2: '1.234'.*--decimal"),
        ("x;y\n1;1,234\n2;1.5\n3;1,5\n", "line 2.*both kinds.*line 3.*line 4.*--decimal"),
        ("x,y\n01/02/2024,1\n", "line 2: '01/02/2024'.*--day-first"),
        ("x,y\n01/02/2024,1\n13/02/2024,1\n02/13/2024,1\n", "both kinds.*--day-first"),
    ],
)
def test_unresolved_cell_error_names_line_value_and_flag(read_table, text, message):
    with pytest.raises(InputError, match=message):
        read_table(text)


def test_cell_that_contradicts_decimal_flag_is_skipped(read_table):
    assert read_table("x;y\n1;1.5\n2;1,5\n", decimal=",").reasons == {
        2: "column 'y' is not a number with --decimal ',': '1.5'"
    }


@pytest.mark.parametrize(
    ("first", "later", "flags", "value"),
    [
        ("1,5", "1.234", {}, 1234),
        ("7", "1.234", {"decimal": ","}, 1234),
        ("7", "1.5", {}, 1.5),
        ("02012024", "01022024", {"date_format": "%d%m%Y"}, FEBRUARY_1),
    ],
)
def test_later_blocks_use_the_format_of_the_first(
    read_table, set_block_size, first, later, flags, value
):
    set_block_size(64)
    table = read_table("x;y\n" + f"{first};1\n" * 40 + f"{later};1\n" * 40, **flags)
    assert table.x[40:] == [value] * 40


def test_day_order_comes_from_flag_or_another_cell(read_table):
    text = "x,y\n01/02/2024,1\n"
    assert read_table(text, day_first=True).x == [FEBRUARY_1]
    assert read_table(text, day_first=False).x == [JANUARY_2]
    assert read_table(text + "02/13/2024,1\n").x[0] == JANUARY_2


@pytest.mark.parametrize(
    ("ambiguous", "evidence", "value"),
    [("01/02/2024", "13/02/2024", FEBRUARY_1), ("1.234", "1,5", 1234), ("1,234", "1.5", 1234)],
)
def test_evidence_may_be_in_a_later_block(read_table, set_block_size, ambiguous, evidence, value):
    set_block_size(2000)
    note = "-" * 200
    table = read_table("x\ty\tnote\n" + f"{ambiguous}\t1\t{note}\n" * 30 + f"{evidence}\t1\t\n")
    assert table.x[:-1] == [value] * 30
