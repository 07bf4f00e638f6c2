"""`python -m benchmarks.real DIRECTORY` scores the default results on real streams.

The data is other people's. docs/benchmarks.md gives its sources and the directory's layout.
"""

import json
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.stats import t as student

from benchmarks import forecasts
from benchmarks.causes import explain_learning
from benchmarks.engine import make_batch_timer, make_sklearn_timer
from benchmarks.timing import compare_timers, print_header, print_row
from streamlr import Regression

DAY = 86_400
COUNTERS = ("ec2_disk", "ec2_network", "elb", "Twitter", "nyc_taxi")


def load_tables(directory):
    return {
        p.stem: np.loadtxt(p, delimiter=",", skiprows=1).T for p in sorted(directory.glob("*.csv"))
    }


def find_drift_events(x, y, major=False):
    """Return the drift events, or with `major` the major ones and the major anomalies."""
    return [e for e in Regression().learn(x, y) if (e.major if major else e.kind == "drift")]


def score_agreement(annotations, detected, n):
    """Return F1 within 5 points, and cover, as van den Burg and Williams (2020) define them."""

    def count_matches(truth):
        unmatched, count = {0, *detected}, 0
        for change in sorted({0, *truth}):
            nearest = min(unmatched, key=lambda f: abs(f - change), default=None)
            if nearest is not None and abs(nearest - change) <= 5:
                unmatched.remove(nearest)
                count += 1
        return count

    def split_segments(cuts):
        cuts = sorted({0, n, *cuts})
        return list(pairwise(cuts))

    def get_best_overlap(a, b):
        return max(
            max(0, min(b, d) - max(a, c)) / (max(b, d) - min(a, c))
            for c, d in split_segments(detected)
        )

    precision = count_matches(
        [change for annotation in annotations for change in annotation]
    ) / len({0, *detected})
    recall = np.mean(
        [count_matches(annotation) / len({0, *annotation}) for annotation in annotations]
    )
    cover = np.mean(
        [
            sum((b - a) * get_best_overlap(a, b) for a, b in split_segments(annotation)) / n
            for annotation in annotations
        ]
    )
    return 2 * precision * recall / (precision + recall), cover


def score_annotated_changes(data_directory):
    """Score `since` against the dataset's annotated changes, with the row number as x."""
    scores = []
    for series in json.loads((data_directory / "changes.json").read_text()).values():
        y = np.array(series["y"], float)
        detected = [e.since - 1 for e in find_drift_events(np.arange(len(y), dtype=float), y)]
        scores.append(score_agreement(series["marks"], detected, len(y)))
    return dict(zip(("f1", "cover"), np.mean(scores, axis=0), strict=True))


def score_sensor_faults(data_directory):
    """Return the worst sensor's rate of major events within a week of a fault, and false ones."""
    detected, untouched = {0.5: [], 0.1: []}, []
    for x, y, *_ in load_tables(data_directory / "sensors").values():
        untouched.append(len(find_drift_events(x, y, major=True)))
        for gain, rates in detected.items():
            hits = []
            for at in np.linspace(1000, len(x) - 200, 40).astype(int):
                faulty = np.r_[y[:at], gain * y[at : at + 168]]
                hits.append(
                    any(e.at > at for e in find_drift_events(x[: at + 168], faulty, major=True))
                )
            rates.append(np.mean(hits))
    return {"halved": min(detected[0.5]), "dead": min(detected[0.1]), "untouched": max(untouched)}


def score_healthy_hosts(data_directory, noise="ec2_request_latency_system_failure"):
    """Return the fraction of hosts with real noise that raise a major event in 1,000 points."""
    noise_values = load_tables(data_directory / "metrics")[noise][1][:2000]
    rng = np.random.default_rng(0)
    noise_values = (noise_values - noise_values.mean()) / noise_values.std()
    hosts = [(rng.normal(40, 10, 1000), np.roll(noise_values[:1000], 10 * i)) for i in range(50)]
    hosts += [(rng.normal(40, 10, 1000), noise_values[20 * i :][:1000]) for i in range(50)]
    return {
        "alarmed": np.mean(
            [bool(find_drift_events(x, 35 + 0.3 * x + 2 * e, major=True)) for x, e in hosts]
        )
    }


def score_incidents(data_directory):
    """Count the labelled incidents that get a major event, and the major events outside them."""
    detected = total = outside = cycle = 0
    for name, (t, y, incident) in load_tables(data_directory / "metrics").items():
        raised = [incident[e.at - 1] for e in find_drift_events(t, y, major=True)]
        if name.startswith("art_daily"):  # the same day over and over
            cycle = len(raised)
            continue
        detected, total = detected + len(set(raised) - {0}), total + len(set(incident) - {0})
        outside += raised.count(0)
    return {"found": detected, "of": total, "outside": outside, "on a daily cycle": cycle}


def score_running_totals(data_directory):
    """Return the coverage of two-day forecasts of totals, and their width over a random walk's."""
    is_covered, widths = [], []
    for name, (t, added, _) in load_tables(data_directory / "metrics").items():
        if not name.startswith(COUNTERS):
            continue
        y, day = np.cumsum(added), int(DAY / np.median(np.diff(t)))
        for now in np.linspace(4 * day, len(t) - 2 * day - 1, 40).astype(int):
            model, then = Regression(), now + 2 * day
            model.learn(t[:now], y[:now])
            prediction = model.predict(t[then])
            cuts = np.linspace(0, now - 1, 9).astype(int)
            steps, horizon = np.diff(t[cuts]), t[then] - t[now - 1]
            variance = (
                np.var(np.diff(y[cuts]) / steps, ddof=1)
                * steps.mean()
                * (horizon + horizon**2 / steps.sum())
            )
            is_covered.append(prediction.lower <= y[then] <= prediction.upper)
            widths.append(
                (prediction.upper - prediction.lower) / (2 * student.ppf(0.975, 7) * variance**0.5)
            )
    return {"held": np.mean(is_covered), "width": np.median(widths)}


def score_next_day(data_directory):
    """Return the worst sensor's next-day error, over that of a line through the last 1,000."""
    ratios = []
    for x, y, *_ in load_tables(data_directory / "sensors").values():
        model, own_errors, baseline_errors = Regression(), [], []
        model.learn(x[:1000], y[:1000])
        for now in range(1000, len(x) - 24, 24):
            past, day = slice(now - 1000, now), slice(now, now + 24)
            own_errors.append(model.predict(x[day]).y - y[day])
            baseline_errors.append(np.polyval(np.polyfit(x[past], y[past], 1), x[day]) - y[day])
            model.learn(x[day], y[day])
        ratios.append(np.mean(np.abs(own_errors)) / np.mean(np.abs(baseline_errors)))
    return {"error": max(ratios)}


def benchmark_speed(data_directory):
    print_header("A new Regression learns each stream in one batch, beside scikit-learn")
    for name in "metrics", "sensors", "seasonal":
        streams = [
            np.ascontiguousarray(table[:2]) for table in load_tables(data_directory / name).values()
        ]
        streamlr_timers = [make_batch_timer({"x": x, "y": y}) for x, y in streams]
        peer_timers = [make_sklearn_timer(x, y) for x, y in streams]
        own, peer = _average_timers(streamlr_timers), _average_timers(peer_timers)
        compare_timers(name, own, peer, 2, cause=partial(explain_learning, own))


def _average_timers(runs):
    return lambda: np.mean([run() for run in runs])


def print_scores(score, data):
    figures = ", ".join(f"{name} {value:.3g}" for name, value in score(data).items())
    print_row(score.__name__, figures)


def main(data_directory):
    print_header("Real streams", "Score", "Figures")
    for score in forecasts.score_seasonal_forecasts, forecasts.score_drops:
        print_scores(score, load_tables(data_directory / "seasonal"))
    print_scores(forecasts.score_relations, load_tables(data_directory / "relations"))
    for score in (
        score_annotated_changes,
        score_sensor_faults,
        score_healthy_hosts,
        score_incidents,
        score_running_totals,
        score_next_day,
    ):
        print_scores(score, data_directory)
    benchmark_speed(data_directory)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
