"""JSON, Parquet and workbooks."""

import gzip
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from streamlr.errors import InputError

TIME = datetime(2024, 1, 31, 18, 30, 0, 250_000, tzinfo=UTC)


def test_json_numbers_are_exact(read_table):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, 2000)).tolist()
    table = read_table("".join(json.dumps({"Y": v, "X": i}) + "\n" for i, v in enumerate(values)))
    assert (table.x, table.y) == (list(range(2000)), values)


def test_json_strings_are_parsed_as_dates_keys_and_numbers(read_table):
    text = '{"t":"2024-01-31T18:30:00.25Z","v":"1.5","k":"007"}\n{"k":7,"v":1.234,"t":"2024-01-31"}'
    table = read_table(text, by="k")
    assert (table.x[0], table.groups) == (TIME.timestamp(), [("007", [1.5]), ("7", [1.234])])


@pytest.mark.parametrize(
    "line",
    ['{"x":1,', "[1,2]", "7", '{"x":1}', '{"x":1,"y":null}', '{"x":1,"y":NaN}', '{"x":1,"y":[2]}',
     '{"x":1,"y":true}', '{"x":1,"y":1},{"x":2,"y":2}', '{"x":1,"y":1}{"x":2,"y":2}'],
)  # fmt: skip
def test_invalid_json_line_is_skipped_alone(read_table, line):
    table = read_table(f'{{"x":1,"y":2}}\n\n{line}\n{{"x":3,"y":4,"z":NaN}}\n{{"x":5,"y":6}}\n')
    assert (table.y, table.lines, list(table.reasons)) == ([2, 4, 6], [1, 4, 5], [3])
    assert read_table(f'{{"x":1,"y":2}}\n{line}\n{{"x":5,"y":6}}\n').lines == [1, 3]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_of_objects_is_a_table(read_table, indent):
    rows = [{"x": 1, "y": 0.1 + 0.2}, {"x": 2}, 7, {"y": "5", "x": 3}]
    table = read_table(json.dumps(rows, indent=indent))
    assert (table.x, table.y, list(table.reasons)) == ([1, 3], [0.1 + 0.2, 5], [2, 3])


def test_json_document_may_exceed_the_line_limit(read_table):
    rows = [{"x": i, "y": i, "note": "-" * 100_000} for i in range(70)]
    for document in rows, {"data": rows}:
        assert read_table(json.dumps(document), x="x").y == list(range(70))


def make_prometheus_reply(*hosts):
    values = [[1790000000.5, "1"], [1790000060, "NaN"], [1790000120, "3"]]
    result = [{"metric": {"__name__": "up", "host": host}, "values": values} for host in hosts]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def test_prometheus_reply_has_times_as_x_and_series_as_keys(read_table):
    table = read_table(make_prometheus_reply("a"))
    assert (table.x, table.y, table.batch.x_is_time) == ([1790000000.5, 1790000120], [1, 3], True)
    assert table.groups == []
    assert read_table(make_prometheus_reply("a", "b")).groups == [
        ('up{host="a"}', [1, 3]),
        ('up{host="b"}', [1, 3]),
    ]
    assert read_table(make_prometheus_reply("a", "b"), by="host").groups == [
        ("a", [1, 3]),
        ("b", [1, 3]),
    ]
    assert read_table(make_prometheus_reply()).chunks == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"x":1,"y":2},', "JSON cannot be read"),
        pytest.param('{"a":' * 3000 + "1" + "}" * 3000, "recursion depth", id="deep"),
        pytest.param(json.dumps({"x": dict.fromkeys(range(20_000))}), "20,000 fields", id="wide"),
        ('{"x":1,,\n{"x":2,,\n', "array of objects"),
        ('{"status":"error","errorType":"bad_data","error":"no step"}', "an error: no step"),
        (
            '{"data":{"resultType":"vector","result":[{"metric":{},"value":[1,"1"]}]}}',
            "query_range",
        ),
    ],
)
def test_unsupported_json_is_rejected(read_table, text, message):
    with pytest.raises(InputError, match=message):
        read_table(text)


def test_workbook_gives_first_or_named_sheet(read_table, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for row in ["A title"], [], [None, "day", "at", "v"], [None, date(1970, 1, 2), time(1), 1 / 3]:
        book.active.append(row)
    other = book.create_sheet("Keyed")
    for row in ["k", "x", "y"], [7, 1, 1.234], [7, 2, "#N/A"]:
        other.append(row)
    book.create_sheet("Empty")
    book.save(path)
    table = read_table(path)
    assert (table.x, table.y, table.lines) == ([90_000], [1 / 3], [4])
    assert read_table(path, sheet="keyed", by="k").groups == [("7", [1.234])]
    assert read_table(path, sheet="3").chunks == []
    with pytest.raises(InputError, match="there are Sheet, Keyed, Empty"):
        read_table(path, sheet="Data")
    with pytest.raises(InputError, match="as a workbook"):
        read_table(path.read_bytes()[:500])


@pytest.fixture
def write_parquet(tmp_path):
    def write(**columns):
        path = tmp_path / "data[1].parquet"
        pl.DataFrame(columns).write_parquet(path)
        return path

    return write


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (pl.Series([7], dtype=pl.UInt8), 7),
        (pl.Series([Decimal("1.234")]), 1.234),
        (pl.Series(["1.5"]), 1.5),
        (pl.Series([date(1970, 1, 3)]), 2 * 86400),
        (pl.Series([TIME]).dt.convert_time_zone("Asia/Tokyo"), TIME.timestamp()),
        (pl.Series([TIME]).cast(pl.Datetime("ms")), TIME.timestamp()),
        (pl.Series([TIME]).cast(pl.Datetime("ns")), TIME.timestamp()),
    ],
)
def test_parquet_types_are_converted(read_table, write_parquet, column, value):
    assert read_table(write_parquet(x=column, y=[1.0])).x == [value]


def test_parquet_skips_nulls_and_markers(read_table, write_parquet):
    y = pl.Series([1, None, float("nan"), -99.9, 5], dtype=pl.Float32)
    table = read_table(
        write_parquet(x=[19700102] * 5, y=y, k=[7] * 5),
        by="k",
        missing=("-99.9",),
        date_format="%Y%m%d",
    )
    assert (table.x, table.groups, table.lines) == ([86400] * 2, [("7", [1, 5])], [1, 5])


def test_parquet_is_read_in_chunks(read_table, write_parquet):
    values = np.arange(600_000)
    table = read_table(write_parquet(x=values, y=values))
    assert table.x == values.tolist()
    assert (
        table.chunks[0].position
        < table.chunks[-1].position
        == table.chunks[-1].total
        == table.lines[-1]
    )


def test_unusable_parquet_is_rejected(read_table, write_parquet):
    with pytest.raises(InputError, match="--y cannot use column 'y'"):
        read_table(write_parquet(x=[1], y=[[1]]))
    with pytest.raises(InputError, match="--y needs numbers"):
        read_table(write_parquet(x=[1], y=[TIME]), y="y")
    with pytest.raises(InputError, match="cannot read"):
        read_table(b"PAR1 cut short")


def test_parquet_time_with_an_offset_is_an_instant(read_table, tmp_path):
    time = datetime.fromisoformat("2024-01-01T00:00+05:30")
    pd.DataFrame({"x": [1], "y": [2], "at": [time]}).to_parquet(path := tmp_path / "offset")
    assert read_table(path).y == [2]
    assert read_table(path, x="at", timezone="Asia/Tokyo").x == [time.timestamp()]


@pytest.mark.parametrize("cell", [pd.Period("2024-01"), pd.Interval(0, 1), b"\xff"])
def test_unreadable_parquet_column_matters_only_if_selected(read_table, tmp_path, cell):
    pd.DataFrame({"x": [1], "y": [2], "at": [cell]}).to_parquet(path := tmp_path / "other")
    assert read_table(path).y == [2]
    with pytest.raises(InputError, match="--x cannot use column 'at'"):
        read_table(path, x="at")


@pytest.mark.parametrize("number_format", ["mm:ss", "mm:ss.0", "h:mm:ss", "[h]:mm:ss"])
def test_workbook_durations_are_seconds(read_table, tmp_path, number_format):
    book, seconds = openpyxl.Workbook(), [0, 90.5, 3700]
    for row in ["elapsed", "lap"], *([timedelta(seconds=s)] * 2 for s in seconds):
        book.active.append(row)
        for cell in book.active[book.active.max_row]:
            cell.number_format = number_format
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx")
    assert (table.x, table.y) == (seconds, seconds)


def test_workbook_rows_are_skipped_as_in_text(read_table, tmp_path):
    book = openpyxl.Workbook()
    rows = ["name", "x", "y"], ['5", a\nb', 1, 2], [], ["# note"], ["c", 2], ["Total", 3, 2]
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx")
    assert (table.y, table.reasons) == ([2], {5: "column 'y' is blank", 6: "it is a total"})


READINGS = [
    {"day": 1, "meter": {"kwh": 4}},
    {"day": 2, "meter": None},
    {"day": 3, "meter": {"kwh": 12}},
]


@pytest.mark.parametrize(
    "document",
    [
        READINGS,
        {"site": "a", "unit": "kWh", "data": {"values": READINGS}},
        {"lat": 5, "tags": ["a"], "day": [1, 2, 3], "meter": {"kwh": [4, None, 12]}},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("flags", [{}, {"y": "meter.kwh"}])
def test_nested_json_has_dotted_column_names(read_table, document, indent, flags):
    table = read_table(json.dumps(document, indent=indent) + "\n\n", **flags)
    assert (table.x, table.y, table.batch.y_name) == ([1, 3], [4, 12], "meter.kwh")


def test_nested_json_lines_have_dotted_column_names(read_table, any_block_size):
    table = read_table("".join(json.dumps(row) + "\n" for row in READINGS) + "[1]\n")
    assert (table.x, table.y, table.lines) == ([1, 3], [4, 12], [1, 3])
    assert table.reasons == {2: "column 'meter.kwh' is blank", 4: "it is not a JSON object"}


def test_full_path_chooses_among_json_arrays(read_table):
    text = json.dumps({"sites": [{"id": 1, "size": 2}], "data": {"values": READINGS}})
    with pytest.raises(InputError, match=r"arrays sites, data\.values: .* --y sites\.FIELD"):
        read_table(text)
    assert read_table(text, y="data.values.meter.kwh").y == [4, 12]


@pytest.mark.parametrize("count", [1, 2])
def test_json_line_with_an_array_field_is_one_row(read_table, count):
    assert read_table('{"x": 1, "y": 2, "tags": [{"a": 3, "b": 4}]}\n' * count).y == [2] * count


def test_oversized_json_document_is_rejected_before_its_end(read_table, tmp_path, monkeypatch):
    monkeypatch.setattr("streamlr.files.formats.json.MAX_DOCUMENT_LENGTH", 10 << 20)
    megabyte = gzip.compress(b'{"x":1,"y":2},  ' * 65_536)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b"[") + megabyte * 4096)
    with pytest.raises(InputError, match=r"longer than the limit.*one object per line"):
        read_table(tmp_path / "a.json.gz")
