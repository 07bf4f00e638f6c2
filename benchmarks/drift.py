"""The drift monitor against river's ADWIN and PageHinkley, and FOCuS, on synthetic streams."""

import math
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

import numpy as np

from benchmarks.peers import PEERS, iter_alarms
from benchmarks.streams import CHANGES, STATIONARY, generate_changing, generate_stationary
from benchmarks.timing import print_header, print_row
from streamlr import Regression

SEEDS = range(7000, 7200)  # none was used in choosing the monitor's constants
AT, LENGTH = 5000, 10_000


def find_drift_events(x, y):
    return [event for event in Regression().learn(x, y) if event.kind == "drift"]


def count_false_alarms(kind):
    kinds = [
        e.kind for s in SEEDS[:10] for e in Regression().learn(*generate_stationary(kind, s, 10**6))
    ]
    starts = np.mean(
        [bool(find_drift_events(*generate_stationary(kind, seed, 1000))) for seed in SEEDS]
    )
    x, y = generate_stationary(kind, SEEDS[0], 500_000)
    peers = (f"{2 * len(list(iter_alarms(peer, x, y))):,}" for peer in PEERS)
    return kind, kinds.count("drift") / 10, kinds.count("r2_low") / 10, f"{starts:.0%}", *peers


def get_median_delay(runs):
    return np.median([next((at - AT for at in run if at > AT), math.inf) for run in runs])


def measure_delays(kind):
    streams = [generate_changing(kind, seed, LENGTH, AT) for seed in SEEDS]
    runs = [[event for event in find_drift_events(x, y) if event.at > AT] for x, y in streams]
    right = np.mean([bool(run) and run[0].cause == CHANGES[kind][0] for run in runs])
    single = np.mean([len(run) == 1 for run in runs])
    peers = [get_median_delay(iter_alarms(peer, x, y) for x, y in streams) for peer in PEERS]
    return get_median_delay([event.at for event in run] for run in runs), right, single, peers


def is_detected_in_200(kind, change, seed):
    x, y = generate_stationary(kind, seed, 200)
    return any(
        e.at > 100 for e in find_drift_events(x, y + change(x, y - 3 * x) * (np.arange(200) >= 100))
    )


def main():
    with ProcessPoolExecutor() as pool:
        print_header(
            "False alarms per million",
            "Stream",
            "drift",
            "r2_low",
            "Streams with one in their first 1,000",
            *PEERS,
        )
        for cells in pool.map(count_false_alarms, STATIONARY):
            print_row(*cells)
        print_header(
            "Median delay",
            "Change",
            "streamlr",
            "Right cause",
            "One event",
            *PEERS,
            "Share of the better ADWIN",
        )
        ratios, capped_ratios = [], []
        for kind, (own_delay, right, single, peers) in zip(
            CHANGES, pool.map(measure_delays, CHANGES), strict=True
        ):
            best = min(peers[:2])
            capped_ratios.append(own_delay / min(best, LENGTH - AT))
            ratios += [own_delay / best] if best < math.inf else []
            peer_cells = (f"{delay:,.0f}" if delay < math.inf else "missed" for delay in peers)
            print_row(
                kind,
                f"{own_delay:.0f}",
                f"{right:.0%}",
                f"{single:.0%}",
                *peer_cells,
                f"{capped_ratios[-1]:.2f}",
            )
    print(
        f"\nGeometric mean of the shares: {geometric_mean(capped_ratios):.2f}, counting a miss as "
        f"{LENGTH - AT:,}; {geometric_mean(ratios):.2f} over the changes that ADWIN finds."
    )
    kinds = "gaussian", "correlated"
    print_header("Share caught of five standard deviations, at point 100 of 200", "Change", *kinds)
    large_changes = {
        "level": lambda x, e: 5,
        "slope": lambda x, e: 5 * x,
        "noise": lambda x, e: 4 * e,
    }
    for name, change in large_changes.items():
        detections = ([is_detected_in_200(kind, change, seed) for seed in SEEDS] for kind in kinds)
        print_row(name, *(f"{np.mean(runs):.0%}" for runs in detections))
