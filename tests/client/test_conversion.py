"""The fast paths of the conversion to a Batch agree with the general path."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlr.core.records.conversion import to_batch
from streamlr.core.records.keys import factorize_keys

ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30))])
MOMENTS = st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=ZONES)


@given(st.lists(MOMENTS, min_size=2, max_size=4))
def test_dates_convert_to_the_same_times_in_every_container(moments):
    times = [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments]
    texts = [moment.isoformat() for moment in moments]
    for column in moments, texts, [*texts, None], [*moments, "oops"]:
        batch = to_batch(column, [1] * len(column))
        assert (batch.x.tolist()[: len(times)], batch.x_is_time) == (times, True)
    as_x, as_t = to_batch(moments[0], 1.0), to_batch(1.0, 1.0, t=moments[0])
    assert [*as_x.x, *as_x.t, *as_t.t] == times[:1] * 3
    assert (as_x.x_is_time, as_t.x_is_time) == (True, False)


def test_numeric_strings_are_not_parsed_as_dates():
    for texts in ["20270131", "20270201"], ["1.5e-3", "2.5e-3"]:
        batch = to_batch(texts, [1, 2])
        assert (batch.x.tolist(), batch.x_is_time) == (list(map(float, texts)), False)


def test_date_with_invalid_y_does_not_set_x_is_time():
    assert not to_batch(datetime(2027, 1, 1), float("nan")).x_is_time


@pytest.mark.parametrize(
    "kind", [list, iter, pd.Series, lambda keys: pd.Series(keys, dtype="category")]
)
def test_keys_are_numbered_in_order_of_appearance(kind):
    names, codes = factorize_keys(kind(["b", None, "7", "a", 7, np.nan, "b"]))
    assert (names, codes.tolist()) == (["b", "", "7", "a"], [0, 1, 2, 3, 2, 1, 0])
