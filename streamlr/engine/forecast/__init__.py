"""The forecaster: corrections to `current` that are learned from its errors, in O(1) each.

    forecast = level + slope·x + profiles

`levels` combines exponentially smoothed levels by their past errors, for each horizon. `profiles`
holds the seasonal cycles and the curvature in x. `forecaster` runs both, and `refresh` uses them
only while they clearly beat `current`. `record` publishes them, and `core.stats.forecast` evaluates
that. `crossing` dates a threshold without a State.
"""
