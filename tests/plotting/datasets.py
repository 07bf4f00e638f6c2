"""Generated observations for the tests of figures and of the web server."""

import numpy as np


def generate_line(slope, n, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 10, n)
    return x, slope * x + 5 + random.normal(0, 1, n)


def generate_two_features(n=300, seed=0):
    random = np.random.default_rng(seed)
    x = {"heat": random.uniform(0, 30, n), "level": random.uniform(0, 5, n)}
    return x, 2 * x["heat"] - 3 * x["level"] + 10 + random.normal(0, 0.1, n)


def generate_growing_cycle(day_count=42, growth=0.5):
    """Return hourly times up to now, and `get_daily_cycle` at them with noise."""
    hours = np.arange(-24 * day_count, 1)
    times = np.datetime64("now", "h") + hours.astype("timedelta64[h]")
    return times, get_daily_cycle(times, growth) + np.random.default_rng(0).normal(0, 1, len(hours))


def get_daily_cycle(times, growth=0.5):
    """Return a mean of 50 now, which rises by `growth` a day, with a peak of 20 more at noon."""
    days = (np.array(times, "datetime64[s]") - np.datetime64("now", "D")) / np.timedelta64(1, "D")
    elapsed = (np.datetime64("now") - np.datetime64("now", "D")) / np.timedelta64(1, "D")
    return 50 + growth * (days - elapsed) - 20 * np.cos(2 * np.pi * days)


def push_drift(client, model):
    """Leave `model` drifted, from slope 2 to 3."""
    client.push(model, *generate_line(2, 2000))
    client.push(model, *generate_line(3, 300, seed=1), wait=True)


def push_keys(client, model="m", key_count=30):
    """Push keys with different intercepts. All have slope 2 but the last, whose slope is 6."""
    keys = [f"host-{index:02}" for index in range(key_count - 3)] + ["Zürich", "50% load", "A/B"]
    for index, key in enumerate(keys):
        x, y = generate_line(6 if key == "A/B" else 2, 60, seed=index)
        client.push(model, x, y + 100 * index, key=key)
    client.wait(model)


def push_disk_usage(client, model="disk", rate=3, **settings):
    """Push ten days of hourly readings up to now, which rise by `rate` a day and end at 70."""
    days = np.arange(-240, 1) / 24
    times = np.datetime64("now") + np.arange(-240, 1).astype("timedelta64[h]")
    used = 70 + rate * days + np.random.default_rng(0).normal(0, 0.05, len(days))
    client.create(model, y_name="used", **settings)
    client.push(model, times, used, wait=True)
