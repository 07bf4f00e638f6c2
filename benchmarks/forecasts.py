"""Scores the default forecast on real series, beside naive forecasts. `benchmarks.real` runs it."""

from statistics import geometric_mean

import numpy as np

from streamlr import Regression

DAY, WEEK = 86_400, 604_800
DEMAND_SERIES = "victoria_demand", "bank_calls", "us_births"


def to_dates(t):
    return t.astype("datetime64[s]")


def is_daily(t):
    return np.median(np.diff(t)) >= DAY


def get_origins(t, horizon, count):
    """Return the row indexes to forecast from: after 3 weeks of data, or 12 of daily data."""
    first = np.searchsorted(t, t[0] + (12 if is_daily(t) else 3) * WEEK)
    return np.linspace(first, np.searchsorted(t, t[-1] - horizon) - 1, count).astype(int)


def score_series(t, y):
    """Return the MAE and the interval's width over the best naive forecast's, and the coverage."""
    horizon, model, start, parts = WEEK if is_daily(t) else DAY, Regression(), 0, []
    for origin in get_origins(t, horizon, 40):
        model.learn(to_dates(t[start:origin]), y[start:origin])
        rows, start = slice(origin, np.searchsorted(t, t[origin] + horizon)), origin
        result = model.predict(to_dates(t[rows]))
        naive = [np.interp(t[rows] - lag, t[:origin], y[:origin]) for lag in (0, DAY, WEEK)]
        parts.append(np.array([result.y, result.lower, result.upper, *naive]) - y[rows])
    error, lower, upper, *naive = np.concatenate(parts, axis=1)
    best = min(np.abs(naive), key=np.mean)
    width = np.mean(upper - lower) / 2 / np.quantile(best, 0.95)
    return np.abs(error).mean() / best.mean(), np.mean((lower <= 0) & (upper >= 0)), width


def score_seasonal_forecasts(tables):
    errors, coverages, widths = zip(
        *(score_series(*table) for table in tables.values()), strict=True
    )
    summary = {"coverage": np.mean(coverages), "width": geometric_mean(widths)}
    return {"error": geometric_mean(errors), **summary, **dict(zip(tables, errors, strict=True))}


def find_major_events(t, y):
    return [event for event in Regression().learn(to_dates(t), y) if event.major]


def score_drops(tables):
    """Return the fraction of lasting 25% drops that raise a major event in 2 days, or 14 rows."""
    detected, weekly_counts = [], []
    for t, y in (tables[name] for name in DEMAND_SERIES):
        timeout = (14 if is_daily(t) else 2) * DAY
        weekly_counts.append(len(find_major_events(t, y)) / np.ptp(t) * WEEK)
        for origin in get_origins(t, timeout, 12):
            end = np.searchsorted(t, t[origin] + timeout)
            events = find_major_events(t[:end], np.r_[y[:origin], 0.75 * y[origin:end]])
            detected.append(any(event.at > origin for event in events))
    return {"detected": np.mean(detected), "untouched, a week": max(weekly_counts)}


def score_relations(tables, block_size=12):
    """Return the MAE for each next `block_size` rows, over that of a line through the last 240."""
    ratios = {}
    for name, (t, x, y) in tables.items():
        model, learned, errors, line_errors = Regression(), 0, [], []
        for start in range(504, len(t) - block_size, block_size):
            model.learn(x[learned:start], y[learned:start], t=to_dates(t[learned:start]))
            past, rows, learned = slice(start - 240, start), slice(start, start + block_size), start
            errors.append(model.predict(x[rows], t=to_dates(t[rows])).y - y[rows])
            line_errors.append(np.polyval(np.polyfit(x[past], y[past], 1), x[rows]) - y[rows])
        ratios[name] = np.abs(errors).mean() / np.abs(line_errors).mean()
    return {"error": geometric_mean(ratios.values()), "worst": max(ratios.values())}
