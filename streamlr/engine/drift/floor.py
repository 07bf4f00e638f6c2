"""The floor under the window's R².

It is learned in z = artanh √R² (Fisher, 1921), where chance moves every R² by about 1/√n.
"""

import math

from streamlr.core.stats import solution
from streamlr.core.stats.structs import Struct
from streamlr.core.stats.sufficient_statistics import N, SufficientStatistics, copy_statistics
from streamlr.engine.jit.compiler import compiled
from streamlr.engine.kernel import regions, ring
from streamlr.engine.layout import BLOCK_SIZE, FLOOR_ALARM, HELD_WINDOW, TYPICAL_WINDOW

WINDOW_MEMORY = 64.0
FLOOR_SD = 5.0  # the learned floor is this far below the typical R²,
MIN_Z_DROP, MIN_R2_DROP = 0.3, 0.02  # and at least this far: from 0.90 to 0.82


@compiled
def get_floor(header: Struct) -> float:
    """Return the floor in force, or NaN while there is none."""
    return float(
        header.floor.learned if math.isnan(header.settings.min_r2) else header.settings.min_r2
    )


@compiled
def check_window(header: Struct, window: SufficientStatistics, is_full: bool) -> None:
    """Learn from the solved `window`, and raise an alarm if its R² has fallen or recovered.

    At an alarm, TYPICAL_WINDOW is the last window that was fine, and HELD_WINDOW the one that fell.
    """
    floor, r2 = header.floor, solution.get_r2(window)
    if math.isnan(r2) or not (is_full or window[N] >= 30):
        return
    if floor.low:
        has_crossed = not r2 < _get_recovery_r2(header, window)
    else:
        has_crossed = r2 < get_floor(header) and not _is_only_spikes(header, window)
        if not r2 < floor.baseline:
            floor.typical_at = header.n
        if has_crossed:
            copy_statistics(regions.get_stats(header, HELD_WINDOW), window)
            if floor.windows:
                _learn_r2(header, r2)  # dips that keep coming are typical
        elif is_full and header.n >= floor.next_window:
            _advance_window(header, window)
        elif not floor.windows:
            copy_statistics(regions.get_stats(header, TYPICAL_WINDOW), window)
    if has_crossed:
        floor.low, floor.holding = not floor.low, 0
        header.alarms |= FLOOR_ALARM


@compiled
def _to_z(r2: float) -> float:
    return math.atanh(math.sqrt(min(r2, 1 - 1e-12)))


@compiled
def _to_r2(z: float) -> float:
    return math.tanh(max(z, 0.0)) ** 2


@compiled
def _get_sd(header: Struct) -> float:
    return math.sqrt(max(header.floor.variance, 1 / regions.get_stats(header, TYPICAL_WINDOW)[N]))


@compiled
def _is_only_spikes(header: Struct, window: SufficientStatistics) -> bool:
    """Return whether a dip under a learned floor leaves the signal, the line and half of R²."""
    signal = solution.get_explained_variance(window)
    noise = solution.get_mse(regions.get_stats(header, TYPICAL_WINDOW))
    return bool(
        math.isnan(header.settings.min_r2)
        and not 0 < header.monitor.change.detected_at >= header.n - 2 * window[N]
        and signal / (signal + noise) >= header.floor.learned
        and solution.get_r2(window) >= header.floor.baseline / 2
    )


@compiled
def _get_recovery_r2(header: Struct, window: SufficientStatistics) -> float:
    """Return the R² that ends a dip: so far above the floor that chance does not cross back."""
    floor = header.floor
    if math.isnan(header.settings.min_r2):
        return _to_r2((_to_z(floor.learned) + floor.mean) / 2) if floor.windows else 0.0
    return _to_r2(_to_z(header.settings.min_r2) + min(2 / math.sqrt(window[N]), 0.15))


@compiled
def _advance_window(header: Struct, window: SufficientStatistics) -> None:
    """Count the held window as typical, now that the next has passed too: a fall shows slowly."""
    floor, held = header.floor, regions.get_stats(header, HELD_WINDOW)
    if floor.holding or not floor.windows:
        passed = held if floor.windows else window
        copy_statistics(regions.get_stats(header, TYPICAL_WINDOW), passed)
        _learn_r2(header, solution.get_r2(passed))
    if floor.windows == 1 and header.n - header.ring_start >= BLOCK_SIZE:
        floor.variance = _guess_sd(header, window) ** 2
    copy_statistics(held, window)
    floor.holding, floor.next_window = 1, header.n + int(window[N])
    floor.baseline = _to_r2(floor.mean)
    drop = max(MIN_Z_DROP, FLOOR_SD * _get_sd(header) * (1 + 2 / floor.windows))
    floor.learned = max(min(_to_r2(floor.mean - drop), floor.baseline - MIN_R2_DROP), 0.0)


@compiled
def _guess_sd(header: Struct, window: SufficientStatistics) -> float:
    """Return up to 0.5 for an x that moves slowly, since R² swings with its range."""
    block, sd = ring.get_block_stats(header, header.n - BLOCK_SIZE), 0.0
    for j in range(header.size.p):
        if solution.has_slope(window, j):
            sd = max(
                sd,
                0.5 - solution.get_covariance(block, j, j) / solution.get_covariance(window, j, j),
            )
    return sd


@compiled
def _learn_r2(header: Struct, r2: float) -> None:
    floor, z = header.floor, _to_z(r2)
    if floor.windows:  # one bad window may about double the sd, and no more
        z = max(z, floor.mean - 1.5 * math.sqrt(floor.windows) * _get_sd(header))
    floor.windows = min(floor.windows + 1, WINDOW_MEMORY)
    floor.mean += (z - floor.mean) / floor.windows
    fall = min(z - floor.mean, 0.0)  # a rise says nothing of how far R² usually falls
    floor.variance += (2 * fall * fall - floor.variance) / floor.windows
