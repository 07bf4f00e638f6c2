"""An invalid observation is rejected with its reason, and the others are learned."""

import math
import random
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from streamlr import Client, Regression
from streamlr.core.records.conversion import to_batch
from streamlr.core.records.observations import Batch
from tests.worker.measure import (
    assert_matches_regression,
    assert_one_pass,
    drain_backlog,
    get_input_stream,
)


def pack_floats(*values):
    return np.array(values, "<f8").tobytes()


def add_entry(db, *fields):
    return db.execute_command("XADD", get_input_stream("m"), "*", *fields).decode()


PLAIN = [
    (["y", 1], "x is missing"),
    (["x", 1, "Y", 1], "y is missing"),
    (["x", "", "y", 1], "x is not a number"),
    (["x", 1, "y", b"\xff\x00"], "y is not a number"),
    (["x", "1,5", "y", 1], "x is not a number"),
    (["x", "nan", "y", 1], "x is not a number"),
    (["x", 1, "y", "-inf"], "y is infinite"),
    (["x", "1e999", "y", 1], "x is infinite"),
    (["x", "2e150", "y", 1], "x is beyond 1e150"),
    (["x", 1, "y", 1, "w", -1], "w is negative"),
    (["x", 1, "y", 1, "w", "1e-200"], "w is below 1e-150"),
    (["x", 1, "y", 1, "t", "1e30"], "t is not a Unix time"),
    (["x", 1, "y", 1, "t", "noon"], "t is not a number"),
]
MALFORMED = [
    (["xs", pack_floats(1, 2)], 2, "ys is missing"),
    (["xs", b"123", "ys", b"456"], 1, "its bytes are not whole float64 values"),
    (
        ["xs", pack_floats(1, 2), "ys", pack_floats(1, 2), "ws", pack_floats(1)],
        2,
        "its arrays differ in length",
    ),
    (
        ["xs", bytes(524_296), "ys", bytes(524_296)],
        65_537,
        "it holds more than 65,536 observations",
    ),
]


def test_invalid_plain_entries_are_rejected_with_their_reason(db, client):
    ids = []
    for number, (fields, _) in enumerate(PLAIN):
        add_entry(db, "x", number, "y", f" {number * number}.0e0")
        ids.append(add_entry(db, *fields))
    drain_backlog(db)
    assert [(r.entry, r.reason) for r in client.rejected("m")] == [
        (entry_id, reason) for entry_id, (_, reason) in zip(ids, PLAIN, strict=True)
    ]
    assert (client.rejected("m")[4].x, client.rejected("m")[4].y) == ("1,5", "1")
    x = np.array([(number, math.nan) for number in range(len(PLAIN))]).ravel()
    assert_one_pass(client, "m", x, x * x)


def test_invalid_values_in_a_packed_entry_are_rejected_by_index(db, client):
    x, y = [1, math.nan, 2, 3, 4, 5, 6, 7], [1, 1, math.inf, -2e150, 4, 5, 6, 9]
    w = [1, 1, 1, 1, -1, 0, 2, 1]
    client.push("m", x, y, w)
    drain_backlog(db)
    assert [(r.index, r.x, r.reason) for r in client.rejected("m")] == [
        (1, "nan", "x is not a number"),
        (2, "2.0", "y is infinite"),
        (3, "3.0", "y is beyond 1e150"),
        (4, "4.0", "w is negative"),
    ]
    state = assert_one_pass(client, "m", x, y, w)
    assert (state.n, state.weightless) == (3, 1)


def test_malformed_packed_entries_are_rejected_whole(db, client):
    for fields, *_ in MALFORMED:
        add_entry(db, *fields)
        add_entry(db, "xs", pack_floats(1, 2), "ys", pack_floats(3, 5))
    add_entry(db, "xs", b"", "ys", b"")
    drain_backlog(db)
    assert [r.reason for r in client.rejected("m")] == [
        f"malformed packed entry: {problem}" for *_, problem in MALFORMED
    ]
    state = client.state("m")
    assert (state.n, state.slope, state.rejected) == (8, 2, sum(n for _, n, _ in MALFORMED))


def test_duplicate_field_is_rejected(server):
    add_entry(server.redis, "x", 1, "y", 1, "x", 2)
    add_entry(server.redis, "xs", pack_floats(1), "ys", pack_floats(1), "ys", pack_floats(2))
    drain_backlog(server.url)
    assert [r.reason for r in Client(server.url).rejected("m")] == [
        "x is given twice",
        "malformed packed entry: a field is given twice",
    ]


def test_batch_of_strided_columns_is_learned(db, client):
    table = np.arange(20.0).reshape(10, 2)
    client.push("m", Batch(table[:, 0], table[:, 1]))
    drain_backlog(db)
    assert_one_pass(client, "m", *table.T)


NAMES = st.sampled_from([b"x", b"y", b"w", b"t", b"xs", b"ys", b"ws", b"ts", b"@time"])
TEXT = st.one_of(st.floats().map(repr), st.integers(-2, 9).map(str)).map(str.encode)
ARRAYS = st.lists(st.one_of(st.floats(), st.floats(0, 9)), max_size=2).map(
    lambda v: pack_floats(*v)
)
EXTRAS = st.lists(st.tuples(NAMES, st.one_of(TEXT, ARRAYS, st.binary(max_size=9))), max_size=3)
CORES = st.one_of(
    st.tuples(st.tuples(st.just(b"x"), TEXT), st.tuples(st.just(b"y"), TEXT)),
    st.tuples(st.tuples(st.just(b"xs"), ARRAYS), st.tuples(st.just(b"ys"), ARRAYS)),
    st.tuples(st.tuples(st.binary(max_size=2), TEXT)),
)
ENTRIES = st.tuples(CORES, EXTRAS).flatmap(lambda parts: st.permutations([*parts[0], *parts[1]]))


ARRIVAL_TIME = time.time()


def decode_reference(entry):
    """Return (x, y, w, t) for each observation in `entry`, following docs/redis.md literally."""
    values = {name: [v for n, v in entry if n == name] for name, _ in entry}

    def parse_number(name, default):
        try:
            (text,) = values.get(name, [default])
            return float(text)
        except ValueError:
            return math.nan

    if not {b"xs", b"ys"} & values.keys() or {b"x", b"y"} <= values.keys():
        defaults = {b"x": "", b"y": "", b"w": 1, b"t": ARRIVAL_TIME}
        return [tuple(parse_number(name, default) for name, default in defaults.items())]
    arrays = {name: v for name, v in entry if name in (b"xs", b"ys", b"ws", b"ts")}
    size = max(map(len, arrays.values()))
    is_well_formed = all(values[name] == [v] and len(v) == size for name, v in arrays.items())
    if not is_well_formed or size % 8 or not {b"xs", b"ys"} <= arrays.keys():
        return [(math.nan, math.nan, 1, ARRIVAL_TIME)] * max(size // 8, 1)
    arrays.setdefault(b"ws", pack_floats(1) * (size // 8))
    arrays.setdefault(b"ts", pack_floats(ARRIVAL_TIME) * (size // 8))
    return list(zip(*(np.frombuffer(arrays[n]) for n in (b"xs", b"ys", b"ws", b"ts")), strict=True))


@settings(max_examples=100, suppress_health_check=list(HealthCheck))
@given(st.lists(ENTRIES, min_size=1, max_size=12))
@example([[(b"xs", b""), (b"ys", b""), (b"tallied", b"1")]])
def test_arbitrary_entries_match_a_reference_decoder(server, entries):
    server.redis.flushall()
    for entry in entries:
        add_entry(server.redis, *(item for field in entry for item in field))
    drain_backlog(server.url)
    model = Regression()
    rows = [row for entry in entries for row in decode_reference(entry)]
    model.learn_batch(to_batch(*np.array(rows).reshape(-1, 4).T))
    with Client(server.url) as client:
        assert_matches_regression(client, "m", model, timed=False)
        assert bool(client.rejected("m")) == bool(model.state.rejected)


@pytest.mark.parametrize("low", [math.nan, math.inf, 1e308, 1e3])
def test_impossible_rounding_error_is_rejected(db, client, low):
    add_entry(db, "xs", pack_floats(1, 2), "ys", pack_floats(3, 5))
    add_entry(db, "xs", pack_floats(2**60), "ys", pack_floats(1), "lows", pack_floats(low, 0))
    drain_backlog(db)
    assert (client.state("m").slope, client.state("m").rejected) == (2, 1)
    assert "lows holds a value that is not a rounding error" in client.rejected("m")[0].reason


def test_first_entry_with_too_many_columns_is_rejected(db, client):
    add_entry(db, "xs", pack_floats(*range(40)), "ys", pack_floats(1), "tallied", "a")
    add_entry(db, "xs", pack_floats(1, 2), "ys", pack_floats(3, 5))
    drain_backlog(db)
    assert (client.state("m").slope, len(client.rejected("m"))) == (2, 1)


NUMBERS = [0, 1, -2.5, 7, 2**60, 1.8e9, 1.8e12, 1e150, 1e308, 5e-324, math.nan, math.inf]
STRINGS = [
    b"", b"1", b"a", b"x", b"\xff\x00", b"a\nb", b"k" * 300, b"2027-01-05T00:00:00Z", b"0001-01-01",
    b"9" * 5000, b"1e400", b"null", b"[]", b"{}", b'["a"]', b'["a", "b"]', b'["b", "a"]',
    b'["y", "t"]', b'["a", null, "a"]', b'["\\ud800"]', b'[""]', b"[" * 2000, b'{"b": 1}',
    b'{"b": [1e999]}', b'{"b": "\\ud800"}', b'{"b": "2027-01-05"}',
]  # fmt: skip
TEXT_FIELDS = "x y w t a b a.b host key dates features keys x_name y_name streamlr-command"


def generate_entry(rng):
    """Return the fields of an entry that is close to valid."""
    row_count, width = rng.choice([0, 1, 1, 2, 3]), rng.choice([1, 1, 1, 2, 2, 40])
    lengths = {"xs": width, "ys": 1, "ws": 1, "ts": 1, "lows": width + 1}

    def generate_value(name):
        if name == "tallied":
            return rng.randbytes(8)
        if name == "ks":
            return np.array(rng.choices(range(3), k=row_count), "<u4").tobytes()
        if name in lengths:
            count = row_count * lengths[name] if rng.random() < 0.9 else rng.randrange(3)
            return pack_floats(*rng.choices(NUMBERS[: rng.choice([1, 4, 12])], k=count))
        is_number = len(name) == 1 and rng.random() < 0.7
        return str(rng.choice(NUMBERS)) if is_number else rng.choice(STRINGS)

    names = rng.choice([["x", "y"], ["a", "b", "y"], ["xs", "ys"], ["xs", "ys", "tallied"]])
    names += rng.choices([*TEXT_FIELDS.split(), *lengths, "ks"], k=rng.randrange(4))
    return [item for name in names for item in (name, generate_value(name))]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"features": ["a", "b"], "window": "1h"},
        {"key_field": "host", "max_keys": 2},
        {"source": "events", "x_field": "a.b", "time_field": "t", "weight_field": "w"},
    ],
    ids=["default", "features", "keys", "source"],
)
def test_fuzzed_entries_never_stop_a_model_or_its_replay(server, settings):
    rng, client = random.Random(0), Client(server.url)
    for model in (models := [f"m{number}" for number in range(60)]):
        source = {"source": f"events-{model}"} if "source" in settings else {}
        client.create(model, **settings | source)
        stream = source.get("source", get_input_stream(model))
        with server.redis.pipeline(transaction=False) as pipeline:
            for _ in range(12):
                pipeline.execute_command("XADD", stream, "*", *generate_entry(rng))
            pipeline.execute()
    drain_backlog(server.url)  # which raises if a model has stopped
    for info in client.infos(models):
        state = info.state
        assert (info.backlog, state.lost) == (0, 0)
        assert bool(client.rejected(info.name)) == bool(state.rejected)
        assert state.n == 0 or state.key_count or math.isfinite(state.mean_y)
        if not info.has_keys:
            replayed = Regression.from_bytes(client.export(info.name)).state
            assert (replayed.n, replayed.slope) == (state.n, state.slope)
