"""After any operations, the counts add up, the fit is exact and a reloaded copy agrees."""

from contextlib import suppress

import numpy as np
import pytest

from streamlr import Regression
from streamlr.core.records.conversion import to_batch
from streamlr.errors import InputError, NoFitError

SPANS = [
    {"window": 2}, {"window": 70}, {"window": 3000}, {"window": "90s"}, {"window": "2h"},
    {"half_life": 4}, {"half_life": 900}, {"half_life": "10m"},
]  # fmt: skip
OTHERS = [{"learning_rate": 0.01}, {"learning_rate": None}, {"min_r2": 0.5}, {"tolerance": "5%"}]


def generate_batch(rng, p, now, is_ordered):
    """Return observations of one random relation, with random faults in their values and times."""
    n = int(rng.choice([1, 2, 5, 40, 300, 2500]))
    x = rng.normal(size=(n, p)) * rng.choice([0, 1, 1, 1, 100], p)
    x[:, 0] += rng.choice([0, 0, 1]) * np.arange(n)
    y = (
        x @ rng.choice([0, 1, 3], p)
        + rng.choice([0, 50])
        + rng.choice([0, 1, 9]) * rng.normal(size=n)
    )
    for column in x[:, -1], y:
        column[rng.random(n) < rng.choice([0, 0, 0.01, 0.3])] = rng.choice([-999, 1e5, np.nan])
    t = (
        now
        + rng.choice([0, 0, 0, 1e6, 0 if is_ordered else -1e5])
        + rng.choice([0, 1, 60]) * np.arange(n)
    )
    now = t[-1]
    t[rng.random(n) < 0.01 * (not is_ordered)] += rng.choice([-1e8, 1e8])
    return (x, y, rng.choice([0, 1, 1, 4], n) if rng.random() < 0.3 else np.ones(n), t), now


def check_queries(model):
    state = model.state
    assert type(state).model_validate_json(state.model_dump_json()) == state
    assert 0 <= state.set_aside <= state.n - state.current.n or state.settings.half_life
    for fit in "current", "all", "recent", "sgd":
        with suppress(NoFitError, InputError):
            prediction = model.predict(np.ones((2, state.settings.width)), fit)
            assert prediction.lower is None or (prediction.lower <= prediction.y).all()
            if state.settings.width == 1:
                inverse = model.invert(7, fit)
                assert (inverse.lower or -np.inf) <= inverse.x <= (inverse.upper or np.inf)


@pytest.mark.parametrize("seed", range(40))
def test_random_operations_keep_counts_fit_and_copy_consistent(seed):
    rng = np.random.default_rng(seed)
    p, intercept = rng.choice([1, 1, 1, 2, 5]), bool(rng.random() < 0.8)
    settings = rng.choice([{}, {}, *SPANS]) | {
        "intercept": intercept,
        "features": list("abcde")[:p],
    }
    model, twin = Regression(**settings), Regression(**settings)
    learned, sent, now = np.empty((0, p + 2)), 0, 1.8e9
    is_ordered, forgotten_count = seed % 2 == 0, 0
    for step in range(25):
        action = rng.random()
        if action < 0.7:
            (x, y, w, t), now = generate_batch(rng, p, now, is_ordered)
            cut = rng.integers(len(y) + 1)
            batch = to_batch(x, y, w, t)  # which, unlike `learn`, keeps the order of arrival
            events = twin.learn_batch(batch.part(0, cut)) + twin.learn_batch(batch.part(cut, None))
            assert model.learn_batch(batch) == events
            table = np.column_stack([x, y, w])
            learned, sent = (
                np.r_[learned, table[np.isfinite(table).all(axis=1) & (w > 0)]],
                sent + len(y),
            )
        elif action < 0.85:
            last = len(learned) - int(rng.choice([0, 3, 500, 3000]))
            bounds = max(last - int(rng.choice([0, 20, 2000])), 0), max(last, 0)
            forgotten = model.forget(*bounds)
            assert twin.forget(*bounds) == forgotten
            forgotten_count += forgotten.n
            if forgotten.n and is_ordered:
                learned[forgotten.first - 1 : forgotten.last, -1] = 0
        else:
            changes = rng.choice(SPANS + OTHERS)
            model.settings = twin.settings = model.settings.changed(**changes)
        twin = Regression.from_bytes(saved := twin.to_bytes())
        assert (model.state, model.to_bytes()) == (twin.state, saved)
        check_queries(model)
        if step % 12 == 0:  # slow to build, and made from the bytes that were just compared
            assert (model.history(), model.points()) == (twin.history(), twin.points())

        state, w = model.state, learned[:, -1]
        assert state.n == len(w) - forgotten_count
        assert state.n + state.rejected + state.weightless + state.forgotten == sent
        if state.sse is not None and (is_ordered or not forgotten_count):
            design = (
                np.column_stack([learned[:, :p], np.ones(len(w))][: 1 + intercept])
                * w[:, None] ** 0.5
            )
            y = learned[:, p] * w**0.5
            errors = y - design @ np.linalg.lstsq(design, y)[0]
            assert state.sse == pytest.approx(errors @ errors, rel=1e-6, abs=1e-12 * (y @ y))
