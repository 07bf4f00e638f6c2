"""Other drift detectors, fed the standardized errors of the exact fit since their last alarm."""

import math
from functools import partial

from changepoint_online import Focus, Gamma, Gaussian
from river.drift import ADWIN, PageHinkley


class FocusDetector:
    """FOCuS, with river's interface."""

    # With Gaussian errors, false alarms come about 0.5·exp(THRESHOLD) points apart (Siegmund and
    # Venkatraman, 1995). This gives 0.4 a million, which is the monitor's rate.
    THRESHOLD = 15.4

    def __init__(self, family):
        self.detector, self.drift_detected = Focus(family), False

    def update(self, value):
        self.detector.update(value)
        self.drift_detected = self.detector.statistic() > self.THRESHOLD


PEERS = {
    "ADWIN signed": (ADWIN, float),
    "ADWIN absolute": (ADWIN, abs),
    "PageHinkley signed": (PageHinkley, float),
    "PageHinkley absolute": (PageHinkley, abs),
    "FOCuS mean": (partial(FocusDetector, Gaussian()), float),
    "FOCuS variance": (
        partial(FocusDetector, Gamma(shape=0.5)),
        lambda error: error * error + 1e-6,
    ),
}


def iter_alarms(peer, xs, ys):
    """Yield the numbers of the observations at which `peer` raises an alarm."""
    detector_class, transform = PEERS[peer]
    detector, n = detector_class(), 0
    for index, (x, y) in enumerate(zip(xs.tolist(), ys.tolist(), strict=True), 1):
        if n == 0:
            mean_x, mean_y, sxx, sxy, syy = x, y, 0.0, 0.0, 0.0
        dx, dy = x - mean_x, y - mean_y
        if n >= 30 and sxx > 0 and (sse := syy - sxy * sxy / sxx) > 0:
            detector.update(transform((dy - sxy / sxx * dx) / math.sqrt(sse / (n - 2))))
            if detector.drift_detected:
                detector, n = detector_class(), 0
                yield index
                continue
        n += 1
        mean_x, mean_y, k = mean_x + dx / n, mean_y + dy / n, (n - 1) / n
        sxx, sxy, syy = sxx + k * dx * dx, sxy + k * dx * dy, syy + k * dy * dy
