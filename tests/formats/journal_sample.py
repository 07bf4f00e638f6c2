"""The contents of journal2/dump.rdb: format 2, with events that only its journal accounts for.

It was written by running this file with the last release of that format, on Redis 7.0. Never
rewrite it.
"""

import sys

import numpy as np
import redis

from streamlr import Client, Regression, Worker

SAVED, CHANGE, TOTAL = 196, 202, 600
# The change at CHANGE of the intercept, of the slope, and of the noise's scale.
CHANGES = {
    "small": (1, 0, 0), "step": (3, 0, 0), "leap": (30, 0, 0), "turn": (0, 1, 0),
    "flip": (0, -2, 0), "both": (1, 1, 0), "noise": (0, 0, 2),
}  # fmt: skip
# A key's stored observations end with the one that raised its event, or one earlier.
KEYS = [f"{change}-{end}" for change in CHANGES for end in ("published", "unpublished")]
UNKEYED_CASE = "leap-published"


def generate_observations(key, start, stop):
    """Return x, y, w and t, with no random numbers."""
    (rise, turn, scale), i = CHANGES[key.partition("-")[0]], np.arange(start, stop)
    x, noise = ((i**3 * factor % 1_000_003 % 17 - 8) / 5 for factor in (7919, 104_729))
    return x, x + noise + (rise + turn * x + scale * noise) * (i >= CHANGE), None, 1.7e9 + i


def count_stored_rows(key):
    first_event = Regression().learn(*generate_observations(key, 0, TOTAL))[0]
    return first_event.at - key.endswith("-unpublished")


def write_models(url):
    client = Client(url)
    for key in KEYS:
        client.push("fleet", *generate_observations(key, 0, SAVED), key=key)
    Worker(url).run(drain=True)
    for key in KEYS:
        client.push("fleet", *generate_observations(key, SAVED, count_stored_rows(key)), key=key)
    client.push("single", *generate_observations(UNKEYED_CASE, 0, count_stored_rows(UNKEYED_CASE)))
    Worker(url).run(drain=True)
    redis.Redis.from_url(url).save()


if __name__ == "__main__":
    write_models(sys.argv[1])
