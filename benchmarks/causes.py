"""Measures where the time or the memory of a case goes, for a row that is short of its target."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from benchmarks.testbed import generate_plain_rows
from benchmarks.timing import format_duration, generate_line, make_repeat_timer, make_timer
from streamlr.core.records.conversion import to_batch
from streamlr.core.records.settings import Settings
from streamlr.engine import learner, rolling
from streamlr.engine.buffer import RegressionBuffer
from streamlr.engine.group import RegressionGroup, load_engine
from streamlr.engine.jit import linker
from streamlr.engine.kernel import learning, prediction, single

LEARNING_STEPS = {
    "the compiled kernel": (learning.learn_observations, "call"),
    "the kernel for one observation": (single.learn_observation, "call"),
    "the compiled prediction": (prediction.predict_point, "call"),
    "sliding the window": (rolling._slide_window, "call"),
    "building Events": (learner, "collect_events"),
    "growing buffers": (RegressionBuffer, "copy_grown"),
}
REGION_LABELS = {"points": "its ring", "segment_stats": "its segments", "history": "its history"}


def measure_steps(action, steps):
    """Run `action`. Return its seconds, and those in each of `steps`: an owner and an attribute."""
    seconds = Counter()

    def add_timer(label, function):
        def run(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            seconds[label] += time.perf_counter() - start
            return result

        return run

    with ExitStack() as stack:
        for label, (owner, name) in steps.items():
            stack.enter_context(patch.object(owner, name, add_timer(label, getattr(owner, name))))
        start = time.perf_counter()
        action()
        return time.perf_counter() - start, seconds


def explain_learning(action):
    """Return the shares of the time of `action` that the steps of learning take."""
    total, seconds = measure_steps(action, LEARNING_STEPS)
    shares = ((label, part / total) for label, part in seconds.most_common())
    return ", ".join(f"{label} {share:.0%}" for label, share in shares if share >= 0.01)


def explain_new_keys(row_count, key_count):
    """Return the longest steps of learning `row_count` rows over `key_count` new keys."""
    keys = [str(index % key_count) for index in range(row_count)]
    group, batch = (
        RegressionGroup(Settings(key_field="key")),
        to_batch(*generate_line(row_count), key=keys),
    )
    _, seconds = measure_steps(lambda: group.learn(batch), LEARNING_STEPS)
    return ", ".join(f"{label} {format_duration(part)}" for label, part in seconds.most_common(2))


def explain_active_keys(key_count):
    """Return what the engine takes for one more observation of each of `key_count` young keys."""
    group, names = RegressionGroup(Settings(key_field="key")), list(map(str, range(key_count)))
    group.learn(to_batch(*generate_line(2 * key_count), key=2 * names))
    batch, indexes = to_batch(*generate_line(key_count, 1), key=names), group.get_indexes(names)
    learn = make_timer(partial(group.learn, batch), key_count)()
    fit = make_timer(partial(group.get_main_statistics, indexes), key_count)()
    return f"learning takes {format_duration(learn)} a key, and fitting it {format_duration(fit)}"


def explain_commit(testbed):
    """Return two costs that each commit of a model has, however few rows it holds."""
    group = RegressionGroup(Settings())
    group.learn(to_batch(*generate_line(50)))
    render = make_repeat_timer(partial(group.render_state_json, ""), 1000)()
    testbed.db.config_resetstat()
    for row in generate_plain_rows(200):
        testbed.drain_streamlr("committed", [row])
    script = testbed.db.info("commandstats")["cmdstat_eval"]["usec_per_call"] / 1e6
    return (
        f"rendering a State takes {format_duration(render)}, "
        f"and the commit's script {format_duration(script)}"
    )


def explain_backlog(testbed, rows):
    """Return the time per entry that a client takes only to read `rows` from a stream."""
    testbed.xadd([("unread", *row) for row in rows])
    connection, start = testbed.db.connection_pool.get_connection(), b"-"
    started_at = time.perf_counter()
    while True:
        connection.send_command("XRANGE", "unread", start, "+", "COUNT", 4096)
        if not (page := connection.read_response()):
            break
        start = b"(" + page[-1][0]
    seconds = (time.perf_counter() - started_at) / len(rows)
    testbed.db.connection_pool.release(connection)
    testbed.db.unlink("unread")
    return f"XRANGE and parsing its reply take {format_duration(seconds)} an entry, in turn"


def explain_engine(row_count):
    """Return what the engine alone takes for `row_count` rows of one x."""
    learn = partial(RegressionGroup(Settings()).learn, to_batch(*generate_line(row_count)))
    return f"the engine takes {format_duration(make_timer(learn, row_count)())} a row"


def explain_compilation():
    """Compile the engine in another process, and return the time of each half."""
    return subprocess.check_output([sys.executable, "-m", "benchmarks.causes"], text=True).strip()


def explain_memory(x, y, t):
    """Return what a regression of these observations takes in Redis, and in the worker."""
    group = RegressionGroup(Settings())
    for start in range(0, len(y), 100):
        group.learn(to_batch(x, y, t=t).part(start, start + 100))
    buffer = group.get_buffer("")
    sizes = ((label, buffer.get_region(name).nbytes) for name, label in REGION_LABELS.items())
    return (
        f"its checkpoint is {len(group.dump('')) / 1e3:.0f} KB, and the journal comes on top",
        ", ".join(f"{label} {size / 1e3:.0f} KB" for label, size in sizes),
    )


if __name__ == "__main__":
    with patch.object(linker, "load_program", return_value=None):
        total, parts = measure_steps(load_engine, {"LLVM": (linker, "link_program")})
    print(f"numba's front end {total - parts['LLVM']:.0f} s, LLVM {parts['LLVM']:.0f} s")
