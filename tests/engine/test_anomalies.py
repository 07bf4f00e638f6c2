"""Anomaly events. `test_drift.py` has their rate on stationary streams."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from streamlr import Regression


def generate_stream(count=1000, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, count))
    return x, 68 + 3 * x + noise


def get_anomalies(x, y):
    return [event for event in Regression().learn(x, y) if event.kind == "anomaly"]


@pytest.mark.parametrize("start", range(200, 208))
@pytest.mark.parametrize("length", [2, 3, 20])
def test_an_episode_is_one_major_event_at_its_second_observation(start, length):
    x, y = generate_stream()
    y[start : start + length] *= 1e6
    (event,) = [event for event in get_anomalies(x, y) if event.major]
    assert (event.since, event.at) == (start + 1, start + 2)
    assert (event.observed, event.expected) == (y[start + 1], approx(68 + 3 * x[start + 1], abs=5))


def test_a_single_outlier_is_a_minor_event():
    x, y = generate_stream()
    y[500] = 68 + 3 * x[500] - 20
    (event,) = get_anomalies(x, y)
    assert (event.major, event.at, event.z_score) == (False, 501, approx(-20, rel=0.1))


def test_a_value_is_judged_against_its_season():
    hours = np.arange(1000)
    y = 50 + 30 * np.sin(2 * np.pi * hours / 24) + np.random.default_rng(0).normal(size=1000)
    y[905:907] = 70  # ordinary at noon, but this is the daily minimum
    events = get_anomalies(np.datetime64("2030-01-01T00") + hours.astype("m8[h]"), y)
    assert [event.since for event in events if event.major and event.at > 100] == [906]


def test_activity_after_zeros_is_major():
    y = np.r_[np.zeros(3000), 40, 55, 31]
    (event,) = get_anomalies(np.arange(len(y)), y)
    assert (event.major, event.since, event.expected) == (True, 3001, approx(0, abs=1))


def test_a_frozen_prediction_feed_is_major():
    for seed in range(20):
        actual, noise = np.random.default_rng(seed).normal(size=(2, 2100))
        predicted = actual + noise / 10
        predicted[2000:] = predicted[1999]
        assert any(event.major and event.at > 2000 for event in get_anomalies(predicted, actual))


def test_a_far_x_on_the_same_line_is_no_anomaly():
    x, y = generate_stream()
    x[600:603] += 1000
    y[600:603] += 3000
    assert get_anomalies(x, y) == []
