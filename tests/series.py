"""Hourly series for the tests of the service, the command line and HTTP."""

import numpy as np

HOUR, DAY = 3600.0, 86_400.0
START = 1_700_006_400.0  # 2023-11-15 00:00 UTC


def generate_daily_cycle(days=28, seed=0):
    """Return t, and a y with a trough of 30 at midnight and a peak of 70 at noon."""
    t = START + HOUR * np.arange(24 * days)
    noise = np.random.default_rng(seed).normal(size=len(t))
    return t, 50 - 20 * np.cos(2 * np.pi * t / DAY) + noise


def generate_faster_growth(seed=0):
    """Return t, and a y that rises by 1 a day for ten days, then by 2.5 to 55 on 5 December."""
    days = np.arange(480) / 24
    noise = np.random.default_rng(seed).normal(0, 0.15, len(days))
    return START + DAY * days, 20 + days + 1.5 * np.maximum(days - 10, 0) + noise


def to_dates(times):
    return np.asarray(times).astype("datetime64[s]").astype(str).tolist()


def format_csv(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)
