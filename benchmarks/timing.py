"""Times streamlr and a peer alternately, and prints the ratio. A timer returns seconds per unit."""

import statistics
import time

import numpy as np

RUNS = 5
CAUSE = "Cause, if short"


def generate_line(n, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return x, 3 * x + noise


def make_timer(action, unit_count=1):
    """Return a timer of `action`, which does `unit_count` units of work."""

    def run():
        start = time.perf_counter()
        action()
        return (time.perf_counter() - start) / unit_count

    return run


def make_repeat_timer(action, call_count):
    """Return a timer of one call of `action`, averaged over `call_count` calls."""

    def repeat():
        for _ in range(call_count):
            action()

    return make_timer(repeat, call_count)


def format_duration(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:,.3g} {unit}"
    return f"{seconds * 1e9:,.3g} ns"


def print_header(title, *columns):
    columns = columns or ("Case", "streamlr", "Peer", "Times faster (range)", "Target", CAUSE)
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare_timers(case, streamlr_timer, peer_timer, target="", runs=RUNS, cause=""):
    """Run the two timers alternately after a warm-up, and print their medians."""
    streamlr_timer(), peer_timer()
    print_comparison(case, [(streamlr_timer(), peer_timer()) for _ in range(runs)], target, cause)


def print_comparison(case, pairs, target="", cause=""):
    """Print the times in `pairs`. Below `target`, add `cause`: text, or a function for it."""
    ratios = [peer_time / own_time for own_time, peer_time in pairs]
    times = (format_duration(statistics.median(side)) for side in zip(*pairs, strict=True))
    middle, low, high = (
        f"{r:.0f}" if r > 20 else f"{r:.2f}"
        for r in (statistics.median(ratios), min(ratios), max(ratios))
    )
    is_short = target and statistics.median(ratios) < target
    explanation = (cause() if callable(cause) else cause) if is_short else ""
    print_row(case, *times, f"{middle} ({low}–{high})", target, explanation)
