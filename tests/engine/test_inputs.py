"""The containers that `learn` and `predict` accept, and the columns that they reject."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx  # noqa: PT013

from streamlr import Regression, Settings
from streamlr.core.records.conversion import to_batch
from streamlr.engine.group import RegressionGroup
from streamlr.errors import InputError
from tests.engine.helpers import learn_model

COLUMNS = {"a": [1.0, 2, 3, None, 5, 6], "b": [0, 1, 0, 1, 1, 3]}
Y = [2.0, 7, 6, 1, 13, 22]


@pytest.mark.parametrize(
    "to_table", [pa.table, pa.record_batch, pl.LazyFrame, lambda data: pa.table(data).to_reader()]
)
def test_arrow_and_lazy_tables_equal_a_dict(to_table):
    expected, actual = learn_model(COLUMNS, Y), learn_model(to_table(COLUMNS), Y)
    assert (actual.state, actual.state.rejected) == (expected.state, 1)
    query = {"b": [1, 2], "a": [3, 4]}
    assert actual.predict(to_table(query)).y.tolist() == expected.predict(query).y.tolist()


@pytest.mark.parametrize("to_table", [pa.table, pl.LazyFrame])
def test_table_of_one_column_names_x_and_y(to_table):
    model = learn_model(to_table({"load": [1, 2, 3]}), to_table({"ms": [5, 7, 9]}))
    assert (model.settings.x_name, model.settings.y_name) == ("load", "ms")
    assert model.predict(to_table({"load": [4, 5]})).y == approx([11, 13])


TICKS = [2**60 + 1, None, 2**60 + 4, 2**60 + 7]


@pytest.mark.parametrize(
    "x",
    [
        pa.array(TICKS),
        pa.chunked_array([TICKS[:1], TICKS[1:]]),
        pd.Series(pa.array(TICKS), dtype="int64[pyarrow]"),
        pd.Series(pa.array(TICKS), dtype="uint64[pyarrow]"),
        pd.DataFrame({"x": pd.Series(pa.array(TICKS), dtype="int64[pyarrow]")}),
        pl.Series(TICKS),
        pl.Series(TICKS, dtype=pl.Int128),
        pl.Series(TICKS, dtype=pl.UInt128),
        pl.DataFrame({"x": pl.Series([tick and tick + 2**70 for tick in TICKS], dtype=pl.Int128)}),
    ],
)
def test_large_integers_with_a_null_keep_their_digits(x):
    state = learn_model(x, [1, 0, 7, 13]).state
    assert (state.n, state.rejected, state.slope) == (3, 1, approx(2, 1e-12))


DAYS = pd.date_range("2027-01-01", periods=3, tz="Asia/Kolkata")


@pytest.mark.parametrize(
    "x",
    [
        pa.array(DAYS),
        pa.array(DAYS, pa.timestamp("s", "+05:30")),
        pa.table({"x": pa.array(DAYS, pa.timestamp("s", "+05:30"))}),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(DAYS))),
    ],
)
def test_arrow_timestamps_are_dates(x):
    state = learn_model(x, [1, 2, 4]).state
    assert (state.x_is_time, state.current) == (True, learn_model(DAYS, [1, 2, 4]).state.current)


def test_arrow_scalars_are_single_values():
    model = learn_model([1, 2], [5, 7])
    model.learn(pa.scalar(3), pa.scalar(9.0))
    assert (model.state.n, model.predict(pa.scalar(4)).y) == (3, approx(11))


@pytest.mark.parametrize(
    "key",
    [
        pa.array(["a", None, "b"]),
        pa.chunked_array([["a", None], ["b"]]),
        pa.array(["a", None, "b"]).dictionary_encode(),
        list(pa.array(["a", None, "b"])),
        pd.Series(["a", None, "b"], dtype="string[pyarrow]"),
        pd.Series(["a", None, "b"], dtype="category"),
        pl.Series(["a", None, "b"], dtype=pl.Categorical),
        np.ma.array(["a", "z", "b"], mask=[0, 1, 0]),
        ["a", pd.NaT, "b"],
        ["a", np.datetime64("NaT", "s"), "b"],
    ],
)
def test_null_key_is_missing(key):
    names, codes = to_batch([1, 2, 3], [1, 2, 3], key=key).keys
    assert [names[code] for code in codes] == ["a", "", "b"]


TEXT = ["red", "green", None]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"x": TEXT}, "x"),
        ({"x": np.array(TEXT, object)}, "x"),
        ({"x": np.array([b"red", b"green", b""])}, "x"),
        ({"x": pd.Series(TEXT, dtype="category")}, "x"),
        ({"x": pl.DataFrame({"load": [1, 2, 3], "colour": TEXT})}, "colour"),
        ({"x": [[1, "red"], [2, "green"], [3, ""]]}, "x"),
        ({"y": pa.array(TEXT)}, "y"),
        ({"w": TEXT}, "w"),
        ({"t": TEXT}, "t"),
    ],
)
def test_column_with_only_text_raises_and_changes_nothing(arguments, name):
    model = Regression()
    with pytest.raises(InputError, match=f"^{name} must hold numbers or dates.*'red'"):
        model.learn(**{"x": [1, 2, 3], "y": [1, 2, 3]} | arguments)
    assert model.state == Regression().state


@pytest.mark.parametrize(
    ("y", "rejected"), [(["red", "2"], 1), (["N/A", " "], 2), ([None, None], 2), (["red"], 1)]
)
def test_partly_numeric_null_or_single_text_values_are_rejected_by_row(y, rejected):
    assert learn_model(range(len(y)), y).state.rejected == rejected


def test_producer_counts_rows_with_only_text_as_rejected(client, worker):
    with client.producer("m", interval=60) as producer:
        producer.add("red", 1)
        producer.add("green", 2)
    assert client.wait("m").rejected == 2


@pytest.mark.parametrize("method", ["learn", "rolling"])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (pd.Series([20, 21], name="temperature"), [1, 2]),
        (pl.DataFrame({"temperature": [20, 21]}), [1, 2]),
        ({"temperature": 20.0}, 1.0),
    ],
)
def test_single_x_with_another_name_raises(method, x, y):
    model = learn_model({"load": [1, 2]}, [5, 7])
    with pytest.raises(InputError, match="one x, named load, but received temperature"):
        getattr(model, method)(x, y)
    assert (model.state.n, model.state.rejected) == (2, 0)


def test_single_x_matches_without_a_name_or_in_another_case():
    named, unnamed = learn_model({"load": [1, 2]}, [5, 7]), learn_model([1, 2], [5, 7])
    for x in 3, np.array([3.0]), {"load": 3}, {"Load": 3}, {"x": 3}, pd.Series([3]):
        named.learn(x, 9)
    unnamed.learn({"load": 3}, 9)
    assert (named.state.n, unnamed.state.n, unnamed.settings.x_name) == (8, 3, "load")


def test_rejections_name_the_first_invalid_field_in_batch_order():
    group, nan = RegressionGroup(Settings(features=["a", "b"], key_field="host")), np.nan
    rows = [
        # b, a, y, w, t
        (1, 1, 1, 1, 1),
        (nan, 1, nan, 1, 1),
        (1, 1, 1, 0, 1),
        (1, 1e200, 1, 1, 1),
        (1, 1, np.inf, 0, 1),
        (1, 1, 1, -1, 1),
        (1, 1, 1, 1, 1e30),
    ]
    b, a, y, w, t = np.transpose(rows)
    batch = to_batch({"b": b, "a": a}, y, w, t, key=list("pqpqpqp"))
    group.learn(batch)
    expected = [(1, "b"), (3, "a"), (4, "y"), (5, "w"), (6, "t")]
    assert group.find_rejections(9) == expected
    assert group.find_rejections(2) == expected[-2:]
    assert (group.rejected, group.weightless) == (5, 1)
    group.learn(batch.part(0, 1))
    assert group.find_rejections(9) == []
