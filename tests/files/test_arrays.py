"""Observations from arrays, Series and tables."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamlr.core.dates import parse_date
from streamlr.core.records.conversion import to_batch
from streamlr.core.records.observations import concatenate_batches
from streamlr.core.records.times import sort_by_time
from streamlr.core.records.validity import find_invalid
from streamlr.errors import InputError

TABLE = {"a": [1.0, 2.0, 3.0], "b": [4, 5, 7]}
LARGE_INTEGERS = [1_790_000_000_000_000_000 + 7 * i for i in range(3)]


@pytest.mark.parametrize(
    "x",
    [
        TABLE,
        pd.DataFrame(TABLE),
        pl.DataFrame(TABLE),
        pd.DataFrame(TABLE).to_dict("records"),
        pd.DataFrame(TABLE).to_records(index=False),
    ],
)
def test_table_gives_named_features(x):
    batch = to_batch(x, pd.Series([1, 2, 3], name="out"))
    assert batch.x.tolist() == [[1, 4], [2, 5], [3, 7]]
    assert (batch.features, batch.x_name, batch.y_name) == (("a", "b"), None, "out")


def test_rows_give_unnamed_features_and_dict_gives_one_observation():
    assert to_batch([[1, 4], [2, None]], [1, 2]).x.shape == (2, 2)
    assert to_batch(np.ones((2, 3)), [1, 2]).features is None
    for row in {"a": 1, "b": 4}, pd.DataFrame(TABLE).iloc[0]:
        batch = to_batch(row, 9)
        assert (batch.x.tolist(), batch.features) == ([[1, 4]], ("a", "b"))


@pytest.mark.parametrize(
    "x", [pd.Series([1, 2], name="a"), pl.Series("a", [1, 2]), pd.DataFrame({"a": [1, 2]})]
)
def test_single_column_gives_named_x(x):
    batch = to_batch(x, [3, 4])
    assert (batch.x.tolist(), batch.x_name, batch.features) == ([1, 2], "a", None)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'b' has 1"),
        (pd.DataFrame([[1, 2]] * 2, columns=["a", "a"]), "more than one column named 'a'"),
        (np.ones((2, 33)), "1 to 32 columns, not 33"),
        ({}, "not 0"),
        ([1, 2, 3], "x has 3 values but y has 2"),
    ],
)
def test_invalid_shape_is_rejected(x, message):
    with pytest.raises(InputError, match=message):
        to_batch(x, [1, 2])


def test_series_are_aligned_by_index_or_rejected():
    x = pd.Series([1, 2, 3], index=list("pqr"))
    batch = to_batch(x, (10 * x)[::-1], w=x[::-1], key=x.astype(str)[::-1])
    assert (batch.y.tolist(), batch.w.tolist()) == ([10, 20, 30], [1, 2, 3])
    assert batch.keys.names == ["1", "2", "3"]
    assert to_batch({"a": x, "b": x[::-1]}, x).x.tolist() == [[1, 1], [2, 2], [3, 3]]
    with pytest.raises(InputError, match="indexes of x and y differ"):
        to_batch(x[:-1], x[1:])


@pytest.mark.parametrize(
    "x",
    [
        [*LARGE_INTEGERS, 1],
        [*LARGE_INTEGERS, 0.5],
        [*LARGE_INTEGERS, None],
        [*map(str, LARGE_INTEGERS), "?"],
        np.array([*LARGE_INTEGERS, 2**64 - 1], np.uint64),
        np.array([*LARGE_INTEGERS, 2**63 - 1]),
        pd.Series([*LARGE_INTEGERS, None], dtype="Int64"),
        pl.Series([*LARGE_INTEGERS, None]),
    ],
)
def test_large_integers_keep_their_digits(x):
    batch = to_batch(x, [-integer for integer in LARGE_INTEGERS] + [0])
    assert [
        int(v) + int(low) for v, low in zip(batch.x[:3], batch.low[:3, 0], strict=True)
    ] == LARGE_INTEGERS
    assert int(batch.y[1]) + int(batch.low[1, 1]) == -LARGE_INTEGERS[1]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_time_unit_is_inferred_for_t_but_not_for_x(per_second):
    times = [1_790_000_000 * per_second, 1_790_000_060 * per_second]
    batch = to_batch(times, [1, 2], t=times)
    assert batch.t.tolist() == [1_790_000_000, 1_790_000_060]
    assert (batch.x.tolist(), batch.x_is_time) == (times, False)


def test_minority_or_invalid_date_does_not_make_x_a_time():
    day = date(2027, 1, 5)
    assert to_batch([day, day], [1, None]).x_is_time
    assert not to_batch([1, 2, day], [1, 2, 3]).x_is_time
    assert not to_batch(day, None).x_is_time
    assert not to_batch(day, 1, w=-1).x_is_time


def test_dates_among_features_are_the_times():
    batch = to_batch({"day": [date(1970, 1, 2)], "heat": [20]}, [1])
    assert (batch.t.tolist(), batch.x_is_time) == ([86_400], False)


@pytest.mark.parametrize(
    "text",
    ["2027-01-05T01:00+01:00", "2027/1/5", "January 5, 2027", "5 jan 2027 1:00 AM +0100"],
)
def test_common_date_formats_are_parsed(text):
    assert parse_date(text) == 1_799_107_200


@pytest.mark.parametrize(
    "text", ["20270105", "01/05/2027", "2027-13-01", "5 Jan 2027 1:00 EST", "soon", ""]
)
def test_ambiguous_or_invalid_date_is_none(text):
    assert parse_date(text) is None


@pytest.mark.parametrize(
    "key",
    [["7", 8, None, 7], np.array([7, 8, np.nan, 7]), pd.Series([7, 8, None, 7], dtype="Int64")],
)
def test_keys_are_text(key):
    keys = to_batch(range(4), range(4), key=key).keys
    assert (keys.names, keys.codes.tolist()) == (["7", "8", ""], [0, 1, 2, 0])


def test_datetime_index_gives_the_times():
    x = pd.Series(range(20), index=pd.date_range("2024", periods=20, tz="CET"))
    assert sort_by_time(to_batch(x[::-1], x[::-1])).x.tolist() == list(range(20))
    times = [time.timestamp() for time in x.index]
    for argument in x, x.to_frame(), x.to_numpy(), {"a": x, "b": x}:
        assert to_batch(argument, x).t.tolist() == times
    assert to_batch(x, x, t=5).t.tolist() == [5]


def test_concatenation_keeps_keys_weights_and_rounding_errors():
    batch = concatenate_batches(
        [
            to_batch([1, 2], [1, 2], key="a"),
            to_batch(LARGE_INTEGERS, LARGE_INTEGERS, 2, key=list("bab")),
        ]
    )
    assert (batch.keys.names, batch.keys.codes.tolist()) == (["a", "b"], [0, 0, 1, 0, 1])
    assert (batch.w.tolist(), batch.low[:, 0].tolist()) == ([1, 1, 2, 2, 2], [0, 0, 0, 7, 14])


def test_find_invalid_names_first_invalid_field():
    x = {"a": [1, 1, 1, 1, 1], "b": [1, None, 1, 1, 1]}
    batch = to_batch(x, [1, None, 1e200, 1, 1], [0, 1, 1, -1, 1], [1, 1, 1, 1, 1e30])
    assert find_invalid(batch, 9) == [(1, "b"), (2, "y"), (3, "w"), (4, "t")]


@pytest.mark.parametrize("x", [1.5, 2**53 + 1, {"a": 1}, {"a": 1, "b": 2.5}, {"a": 1, "b": None}])
@pytest.mark.parametrize(
    "options", [{}, {"w": 2}, {"t": 1.8e9}, {"t": 1_800_000_000_000}, {"key": "a"}, {"key": 7.0}]
)
def test_scalar_observation_equals_column_of_one(x, options):
    np.testing.assert_equal(to_batch(x, 3, **options), to_batch([x], [3], **options))


@pytest.mark.parametrize(
    ("x", "y"), [({1, 2}, [1, 2]), ([1, 2], {7: 1.0, 8: 2.0}), (pd.Series([1.0, 2.0]), 5.0)]
)
def test_unordered_or_mismatched_arguments_are_rejected(x, y):
    with pytest.raises(InputError):
        to_batch(x, y)


def test_period_converts_to_its_start_date():
    months = pd.period_range("2024-01", periods=2, freq="M")
    for x in months, pd.Series(months):
        assert to_batch(x, [1, 2]).t.tolist() == [1704067200, 1706745600]
