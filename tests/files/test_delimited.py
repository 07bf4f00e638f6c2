"""Delimited text, as people and programs save it."""

import csv
import gzip
import io

import numpy as np
import pytest

from streamlr.errors import InputError
from streamlr.files import Layout

VARIANTS = {
    "plain": "x,y\n1.5,20\n2,3000.25\n",
    "y first": "Y,X\n20,1.5\n3000.25,2\n",
    "other names": "hours,score\n1.5,20\n2,3000.25",
    "no names": "1.5,20\n2,3000.25\n",
    "byte-order mark and CRLF": "\ufeffy,x\r\n20,1.5\r\n3000.25,2\r\n",
    "CR": "x,y\r1.5,20\r2,3000.25\r",
    "tabs": "a b\tc d\n1.5\t20\n2\t3000.25\n",
    "bars": "x|y\n1.5|20\n2|3000.25\n",
    "aligned": "# y     x\n  20    1.5\n3000.25\t 2 \n",
    "label": "Data:  y  x\n 20 1.5\n 3000.25 2\n",
    "typed": "1.5 20\n2,3000.25\n",
    "typed with a space": "1.5, 20\n2 3000.25\n",
    "typed decimal commas": "1,5 20\n2 3000,25\n",
    "semicolons": "x;y\n1,5;20\n2;3.000,25\n",
    "no-break spaces": "x;y\n1,5;20\n2;3\u00a0000,25\n",
    "apostrophes": "x;y\n1.5;20\n2;3'000.25\n",
    "thousands": 'x,y\n1.5,20\n2,"3,000.25"\n',
    "quoted": '"x","y"\n"1.5","20"\n"2","3000.25"\n',
    "padded": 'x, y\n 1.5 , 20\n2, "3000.25"\n',
    "title": "Run 7, March\n\nExported,2024-01-31,lab\na,b\n1.5,20\n2,3000.25\n",
    "column formats": "x\ty\n20d\t14n\n1.5\t20\n2\t3000.25\n",
    "separator line": "sep=;\nx;y\n1,5;20\n2;3000,25\n",
    "group names": "Data,\na,b\n1.5,20\n2,3000.25\n",
    "name on two lines": '"Time\n(s)",b\n1.5,20\n2,3000.25\n',
    "empty columns and rows": '\n,a,b,,\n,1.5,20,,\n\n  \n,2,3000.25,,\n,,,,\n"","",""\n\n',
    "trailing separator": "a,b\n1.5,20,\n2,3000.25,\n",
    "full-width digits": "x,y\n\uff11\uff0e\uff15,20\n2,3000.25\n",
    "stray quote": 'x,note,y\n1.5,5" pipe,20\n2,,3000.25\n',
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variant_equals_the_clean_file(read_table, text):
    table = read_table(text)
    assert (table.x, table.y, table.skipped) == ([1.5, 2], [20, 3000.25], 0)


def test_columns_by_name_in_any_case_or_by_number(read_table):
    table = read_table("A,B,Kg,When\n1,2,3,4\n", x="b", y="1", weight="KG", time="when")
    assert (table.x, table.y, table.w, table.t) == ([2], [1], [3], [4])
    assert (table.batch.x_name, table.batch.y_name) == ("B", "A")


def test_numeric_column_name_takes_precedence_over_column_number(read_table):
    assert read_table("town,2019,2020\na,1,2\n", x="2020", y="2019").x == [2]
    assert read_table("1,2\n3,4\n", x="2", y="1").x == [2, 4]


def test_unused_columns_become_x_and_y(read_table):
    assert read_table("a,b\n1,2\n", y="a").x == [2]
    assert read_table("a,kg,b\n1,2,3\n", weight="kg").y == [3]
    assert read_table("used,day\n5,1970-01-02\n").x == [86_400]
    table = read_table("when,free\n1,2\n", time="when")
    assert (table.x, table.y, table.t) == ([1], [2], [1])


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,b,c\n1,2,3\n", {}, "--x and --y: the columns found are a, b, c$"),
        ("host,a,b\nweb,1,2\ndb,2,3\n", {}, "choose with --x and --y"),
        ("a,b\n1,2\n", {"x": "c"}, "--x 'c' is not a column: the columns found are a, b$"),
        ("1,2\n3,4\n5,6\n", {"x": "3"}, "--x '3' is not a column"),
        ("a,a,b\n1,2,3\n", {"x": "a", "y": "b"}, "names columns 1 and 2"),
        ("a\n1\n2\n", {}, "x and y need a column each"),
        ("x,y\n1,2\n°\n".encode("cp1252"), {}, "not UTF-8.*--encoding"),
        (b"1" * 5_000_000, {}, "longer than the limit"),
        (b"\n" * 5_000_000, {}, "empty lines"),
        ("1," * 20_000 + "\n", {}, "the limit is 10,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_the_cause(read_table, content, flags, message):
    with pytest.raises(InputError, match=message):
        read_table(content, **flags)


@pytest.mark.parametrize("flag", ["decimal", "separator", "encoding"])
def test_invalid_flag_is_named(flag):
    with pytest.raises(InputError, match=f"--{flag}"):
        Layout(**{flag: "hex"})


def test_encoding_and_separator_flags_are_applied(read_table):
    assert read_table(
        "°C:b\n1:2\n".encode("utf-16"), encoding="utf-16", separator=":", x="°c"
    ).y == [2]


def test_gzip_is_decompressed_and_truncation_is_reported(read_table, tmp_path):
    path, compressed = tmp_path / "a.csv.gz", gzip.compress(b"x,y\n1,2\n")
    path.write_bytes(compressed)
    assert read_table(path).y == [2]
    path.write_bytes(compressed[:-9])
    with pytest.raises(InputError, match="cannot read"):
        read_table(path)


def test_missing_file_is_reported(read_table, tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        read_table(tmp_path / "absent")


@pytest.mark.parametrize("text", ["", "\n\n", "x,y\n"])
def test_file_without_data_has_no_chunks(read_table, text):
    assert read_table(text).chunks == []


def test_skipped_rows_have_line_numbers_and_reasons(read_table):
    text = 'Title\n\nx,y,note\ns,m,\n1,2,"two\nlines"\n\n2,,\n3,NA,\n4,1,234,5\n5,"6,\n7,8,\n'
    table = read_table(text)
    assert (table.x, table.lines, table.skipped) == ([1, 7], [5, 12], 5)
    assert table.reasons == {
        4: "column 'x' is not a number: 's'",
        8: "column 'y' is blank",
        9: "column 'y' is missing ('NA')",
        10: "it has more than 3 cells",
        11: "its quotes are unbalanced",
    }


def test_shifted_cells_and_totals_are_skipped(read_table):
    assert read_table("x y z\n1 2 3\n4 5 6\n7 8\n").reasons == {4: "it has fewer than 3 cells"}
    assert read_table("name,x,y\na,1,2\nTotal,1,2\n").reasons == {3: "it is a total"}


def test_missing_markers_match_by_value_or_text(read_table):
    table = read_table("x,y\n1,-200.0\n-200,2\n3,ERR\n4,nan\n5,-2000\n", missing=("-200", "ERR"))
    assert (table.x, table.skipped) == ([5], 4)
    assert table.reasons[2] == "column 'y' is missing ('-200.0')"


def test_extreme_values_are_passed_on(read_table):
    table = read_table("x,y,w\ninf,1e200,-1\n", weight="w")
    assert (table.x, table.y, table.w) == ([np.inf], [1e200], [-1])


def test_keys_are_exact_text_and_keep_row_order(read_table):
    table = read_table("k,x,y\n007,1,1\n7,1,2\nNA,1,3\n007,1,4\n,1,5\n7 ,1,6\n", by="k")
    assert table.groups == [("007", [1, 4]), ("7", [2]), ("NA", [3]), ("7 ", [6])]
    assert table.reasons == {6: "column 'k' is blank"}
    assert read_table("x, y, k\n1, 2, a\n", by="k").groups == [("a", [2])]
    assert read_table("k,x,y\na,1,\n", by="k").groups == []


def test_values_are_exact_across_blocks(read_table, set_block_size):
    set_block_size(10_000)
    x, y = np.random.default_rng(0).normal(size=(2, 2000)).tolist()
    rows = [f"{a},{b}" for a, b in zip(x, y, strict=True)]
    rows[1000], rows[1900] = "1,oops", ""
    for i in (1900, 1000):
        del x[i], y[i]
    text = "\n".join(["x,y", *rows, ""])
    table = read_table(text)
    assert (table.x, table.y, table.lines[-1]) == (x, y, 2001)
    assert table.reasons == {1002: "column 'y' is not a number: 'oops'"}
    assert (
        table.chunks[0].position < table.chunks[-1].position == table.chunks[-1].total == len(text)
    )


def test_quoted_line_breaks_may_span_blocks(read_table, set_block_size):
    set_block_size(3000)
    text = io.StringIO()
    note = ('a "b", ' * 10 + "\n1,2,3\n") * 10
    csv.writer(text).writerows([("x", "note", "y"), *((i, note, -i) for i in range(60))])
    table = read_table(text.getvalue())
    assert (table.x, table.skipped) == (list(range(60)), 0)
    assert table.lines == list(range(2, 2 + 21 * 60, 21))


def test_single_decimal_comma_is_not_a_typed_pair(read_table):
    table = read_table("1,5 2,5\n" * 300 + "3,5\n")
    assert (table.x, table.y, table.skipped) == ([1.5] * 300, [2.5] * 300, 1)


@pytest.mark.parametrize(
    ("text", "flags", "reason"),
    [
        ("used,day\n1,2024-01-31\n", {"y": "day"}, "is a date, which only --x and --time take"),
        ("x;y\n1,5;2\n", {"decimal": "."}, "is not a number with --decimal '.'"),
    ],
)
def test_skip_reason_names_the_relevant_flag(read_table, text, flags, reason):
    assert reason in read_table(text, **flags).reasons[2]


def test_commented_rows_are_not_data(read_table):
    assert read_table("id,x,y\n# 1,2,3\n").chunks == []


@pytest.mark.parametrize(
    "comments",
    [
        "# a b\n",
        "# a, b and 3 more, 2024\n# 1 2\n#\na b\n",
        "# Each row has a and b\n# a b\n#\n",
        '# a 5" pipe\n' * 300 + "a,b\n",
    ],
    ids=range(4),
)
@pytest.mark.parametrize("flags", [{}, {"x": "a", "y": "b"}])
def test_comments_are_ignored_or_give_the_names(read_table, comments, flags):
    rows = "1 2\n# 9 9\n3 4\n" if "a,b" not in comments else "1,2\n# 9,9\n3,4\n"
    table = read_table(comments + rows, **flags)
    assert (table.x, table.y, table.batch.x_name, table.skipped) == ([1, 3], [2, 4], "a", 0)


def test_several_x_are_named_features(read_table):
    table = read_table("a,B,c\n1,2,3\n4,,6\n", x=["b", "1"])
    assert (table.x, table.y, table.batch.features) == ([[2, 1]], [3], ("B", "a"))
    assert table.reasons == {3: "column 'B' is blank"}
    assert read_table("1,2,3\n", x=["1", "3"]).batch.features == ("x1", "x3")
    with pytest.raises(InputError, match="--x names column 'a' twice"):
        read_table("a,b,c\n1,2,3\n", x=["a", "A"], y="c")
