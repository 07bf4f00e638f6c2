"""A second table under the first is never pooled with it by default."""

import pytest

from streamlr.errors import InputError

RISING_TABLE = "x,y\n" + "".join(f"{i},2\n" for i in range(6))


@pytest.mark.parametrize(
    "header",
    [
        "\nAverage size\nx,y",
        "\nx,y",
        ",\nsize,count",
        "Table 2\nx,y",
        "\nAnnual\n,y",
        "\nSizes\na,b",
        "Sizes\na,b",
        "\nt2 (s),2024 sales",
    ],
)
def test_names_below_a_break_start_a_table(read_table, any_block_size, header):
    text = "x,y\n" + "1000.5,2.5\n" * 3 + f"{header}\n7,8\n"
    with pytest.raises(InputError, match=f"second table begins on line {5 + header.count('\n')}:"):
        read_table(text)
    assert read_table(text, tables="first").y == [2.5] * 3
    assert read_table(text, tables="all").y == [2.5] * 3 + [8]


@pytest.mark.parametrize("names", ["day,c,d", "day,a,c", ",c,d"])
def test_other_names_directly_below_a_row_start_a_table(read_table, any_block_size, names):
    rows = "".join(f"d,{i % 3}.25,{i % 5}.5\n" for i in range(6))
    with pytest.raises(InputError, match="second table begins on line 8:"):
        read_table(f"day,a,b\n{rows}{names}\nd,1,2\n", x="a", y="b")


@pytest.mark.parametrize("separator", ["", "# run 2", "Sensor B", "\nSensor B"])
def test_x_that_restarts_below_a_break_starts_a_table(read_table, any_block_size, separator):
    line = 9 + separator.count("\n")
    with pytest.raises(InputError, match=f"second table begins on line {line}:"):
        read_table(f"{RISING_TABLE}{separator}\n0,8\n")
    assert read_table(f"{RISING_TABLE}{separator}\n0,8\n", tables="first").y == [2] * 6
    for x in 2, 6:
        assert read_table(f"{RISING_TABLE}{separator}\n{x},8\n").y[-1] == 8


@pytest.mark.parametrize("separator", ["", "Other funds"])
def test_first_column_that_restarts_below_a_break_starts_a_table(read_table, separator):
    rows = "".join(f"2024-01-{day:02},{day % 3},{day % 5}\n" for day in range(1, 21))
    with pytest.raises(InputError, match="second table begins on line 23:"):
        read_table(f"day,a,b\n{rows}{separator}\n{rows}", x="a", y="b")
    assert len(read_table(f"day,a,b\n{rows}{separator}\n2024-02-01,1,2\n", x="a", y="b").y) == 21


@pytest.mark.parametrize("separator", ["c,d", "Sensor B", "", "\n\nSizes\nc,d", "Table 2\nx,y"])
@pytest.mark.parametrize("block_size", [5, 15, 29, 34])
def test_detection_is_independent_of_block_boundaries(
    read_table, set_block_size, separator, block_size
):
    set_block_size(block_size)
    assert read_table(f"{RISING_TABLE}{separator}\n0,8\n1,8\n", tables="first").y == [2] * 6


@pytest.mark.parametrize(
    "text",
    ["x,y", "NA,NA\nx,y", "", "\nNA,NA", "\nERR,ERR", "foo,bar", "\n3,oops", "\n# paused, resumed"],
)
def test_interruption_and_footer_do_not_start_a_table(read_table, text):
    assert read_table(f"x,y\n1,2\n{text}\n7,8\n\nSource,lab\n").y == [2, 8]


@pytest.mark.parametrize("text", ["x,y\n", "#DIV/0!,#VALUE!\n", "ERR,ERR\n", ",offline\n", ""])
def test_concatenated_logs_and_bad_rows_are_one_table(read_table, text):
    assert read_table(f"{RISING_TABLE}{text}0,8\n").y == [2] * 6 + [8]


@pytest.mark.parametrize("cells", [",", "calibrating,offline"])
def test_row_with_a_label_but_no_readings_is_not_a_header(read_table, cells):
    day = "".join(f"{hour},{hour % 3},{hour % 5}\n" for hour in range(23)) + f"23,{cells}\n"
    assert len(read_table(f"hour,a,b\n{day}{day}", x="a", y="b").y) == 46
