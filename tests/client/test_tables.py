"""Conversion of lists of records to DataFrames."""

import html
import os

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlr
from streamlr import Regression
from streamlr.core.records.fit import Term
from streamlr.core.records.results import Points
from tests.client.conftest import generate_line

START = 1_800_000_000


@pytest.fixture(scope="module")
def learned():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3000)
    y = np.where(np.arange(3000) < 2000, 2, 3) * x + rng.normal(0, 0.1, 3000)
    model = Regression()
    return model, model.learn(x, y, t=START + np.arange(3000))


def test_history_converts_to_a_dataframe(learned):
    history = learned[0].history()
    frame = pd.DataFrame(history)
    assert frame["n"].tolist() == [sample.n for sample in history]
    assert frame["slope"].dtype == float
    assert pl.DataFrame(history)["n"].to_list() == frame["n"].tolist()
    newest = streamlr.table(history)["time"].iloc[-1]
    assert newest == pd.Timestamp(history[-1].time, unit="s", tz="UTC")


def test_event_table_has_columns_for_both_fits(learned):
    first = pd.DataFrame(learned[1]).query("kind != 'anomaly'").iloc[0]
    assert (first["kind"], first["cause"]) == ("drift", "slope")
    assert first["before_slope"] == pytest.approx(2, abs=0.05)
    assert all(map(pd.api.types.is_scalar, first))


def test_points_convert_to_a_dataframe(learned):
    points = learned[0].points()
    frame = pd.DataFrame(points)
    assert (frame["x"].tolist(), frame["y"].tolist()) == (points.x, points.y)


def test_feature_does_not_shadow_a_column_of_the_same_name():
    points = Points(x={"load": [1.0], "weight": [70.0]}, y=[3.0], weight=[1.0])
    assert list(points) == [{"load": 1, "x_weight": 70, "y": 3, "weight": 1}]


def test_terms_convert_to_a_dataframe():
    terms = {"load": Term(slope=2, slope_ci=(1, 3)), "flat": Term(undefined="constant")}
    frame = streamlr.table(terms)
    assert frame.loc["load", ["slope", "slope_ci_lower", "slope_ci_upper"]].tolist() == [2, 1, 3]
    assert frame.loc["flat", "undefined"] == "constant"


def test_plot_renders_as_escaped_html(client_with_worker):
    client_with_worker.push("m", *generate_line(2), key="<b>", wait=True)
    page = html.unescape(client_with_worker.plot("m.<b>")._repr_html_())
    assert "Plotly" in page
    assert "m.&lt;b&gt;" in page


def test_empty_list_converts_to_an_empty_table():
    assert streamlr.table([]).empty
    assert streamlr.table(Regression().points()).empty


def test_rolling_fit_converts_to_a_dataframe():
    x = {"a": [1, 2, 3, 4], "b": [1, 5, 2, 4]}
    frame = streamlr.table(Regression(window=3).rolling(x, [5, 19, 12, 20]))
    fit_columns = ["slope_a", "slope_b", "intercept", "r2", "predicted", "error"]
    assert list(frame) == [*fit_columns, "expected", "lower", "upper", "z_score"]
    assert frame[fit_columns].iloc[-1].tolist() == pytest.approx([2, 3, 0, 1, 20, 0], abs=1e-9)


def test_workers_convert_to_a_dataframe(client, worker):
    client.push("m", 1, 1, wait=True)
    assert pd.DataFrame(client.workers())["pid"].tolist() == [os.getpid()]
