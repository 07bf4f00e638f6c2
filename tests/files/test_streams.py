"""Standard input, while the writer is still writing."""

import os
import subprocess
import sys
import threading

import pytest

from streamlr.errors import InputError
from streamlr.files import Layout, read


@pytest.fixture
def pipe(monkeypatch):
    """Return the write end of standard input, which closes if the reader blocks for too long."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as stdin, os.fdopen(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        watchdog = threading.Timer(30, writer.close)
        watchdog.start()
        yield writer
        watchdog.cancel()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (b"2 20\n", b"3,30\n"),
        (b"2,20\n", b"3 30\n"),
        (b"\nTitle\ny,x\n20,2\n30,", b"3\n"),
        (b'{"x":2,"y":20}\n', b'{"x":3,"y":30}\n'),
    ],
)
def test_each_line_arrives_while_the_pipe_is_open(pipe, first, second):
    chunks = read(None, Layout())
    for data, x in ((first, 2), (second, 3)):
        threading.Timer(0.25, pipe.write, [data]).start()
        rows = next(chunks)
        assert (rows.x.tolist(), rows.y.tolist(), rows.total) == ([x], [10 * x], None)
        assert not pipe.closed
    pipe.close()
    assert list(chunks) == []


def test_unclosed_quote_does_not_block_later_lines(pipe):
    chunks = read(None, Layout())
    pipe.write(b'x,y\n1,"2\n3,4\n')
    rows = next(chunks)
    assert (rows.lines.tolist(), rows.skipped, pipe.closed) == ([3], 1, False)


def test_ambiguous_decimal_comma_is_resolved_by_next_row(pipe, read_table):
    pipe.write(b"x;y\n1;1,234\n2;1,5")
    pipe.close()
    assert read_table(None).y == [1.234, 1.5]


def test_unresolved_ambiguity_does_not_block_an_open_pipe(pipe):
    pipe.write(b"01/02/2024,1\n")
    with pytest.raises(InputError, match="--day-first"):
        next(read(None, Layout()))
    assert not pipe.closed


def test_descending_pipe_is_passed_on_in_order_of_arrival(pipe, read_table):
    pipe.write("".join(f"2024-01-{day},1\n" for day in range(20, 10, -1)).encode())
    pipe.close()
    table = read_table(None)
    assert (table.lines, table.is_reordered) == (list(range(1, 11)), False)


def test_json_line_with_an_array_arrives_while_the_pipe_is_open(pipe):
    pipe.write(b'{"x":2,"y":20,"tags":[{"a":1,"b":2}]}\n')
    assert (next(read(None, Layout())).y.tolist(), pipe.closed) == ([20], False)


def test_json_document_on_one_line_is_read_from_a_pipe(pipe, read_table):
    pipe.write(b'{"data": [{"a": 1, "b": 2}, {"a": 3, "b": 4}]}\n')
    pipe.close()
    assert read_table(None).y == [2, 4]


def test_process_exits_with_open_input_and_without_heavy_imports():
    program = (
        "import sys; from streamlr.files import Layout, read; next(read(None, Layout()));"
        "assert not {'pandas', 'numba'} & set(sys.modules)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"2024-01-31,2\n")
        process.stdin.flush()
        assert process.wait(60) == 0
