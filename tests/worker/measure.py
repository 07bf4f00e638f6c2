"""Assertions that a model in Redis is bit-identical to one pass over its observations."""

import numpy as np

from streamlr import Regression, Worker

ENVELOPE = {"model", "version", "updated_at", "lost", "notice"}
TIMES = {"newest_at", "time", "since", "until", "since_time", "message"}


def get_input_stream(name):
    return f"streamlr:{{{name}}}:in"


def make_drifting_stream(n=6000, seed=0):
    """Return x and y for a slope that changes after two thirds, which raises events."""
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return x, np.where(np.arange(n) < n * 2 // 3, 3, 1) * x + noise


def add_plain_entries(db, key, x, y, ids=None):
    pipeline = db.pipeline(transaction=False)
    for a, b, entry_id in zip(x, y, ids or "*" * len(x), strict=True):
        pipeline.xadd(key, {"x": float(a), "y": float(b)}, entry_id)
    return pipeline.execute()


def drain_backlog(target):
    Worker(target).run(drain=True)


def assert_one_pass(client, name, x, y, w=None, t=None, lost=0):
    """Wait for `name`, then compare it with a Regression of only these observations."""
    state = client.wait(name, grace=30)
    model = Regression(**state.settings.model_dump())
    events = model.learn(x, y, w, t)
    counts = state.n + state.weightless + state.rejected, state.lost
    assert counts == (len(y), lost), f"{name}: {counts} learned and lost, of {len(y)} sent"
    assert_matches_regression(client, name, model, timed=t is not None)
    ignored = {"key"} | (set() if t is not None else TIMES)
    assert exclude_fields(ignored, client.events(name)) == exclude_fields(ignored, events[-1000:])
    return state


def assert_matches_regression(client, name, model, timed=True):
    """Compare `name` with `model`. Unless `timed`, ignore the times that only Redis assigned."""
    ignored = ENVELOPE | (set() if timed else TIMES)
    assert exclude_fields(ignored, client.state(name)) == exclude_fields(ignored, model.state)
    assert exclude_fields(ignored, client.history(name)) == exclude_fields(ignored, model.history())


def exclude_fields(fields, value):
    """Return the records in `value` as plain data, without `fields` at any depth."""
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    if isinstance(value, list | tuple):
        return [exclude_fields(fields, item) for item in value]
    if not isinstance(value, dict):
        return value
    numbered = {"since"} if "at" in value else set()  # an event's `since` is no time
    return {k: exclude_fields(fields, v) for k, v in value.items() if k not in fields - numbered}
