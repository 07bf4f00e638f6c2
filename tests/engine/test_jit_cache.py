"""Compiled code is cached between runs, and a cache that cannot be used only costs time."""

import os
import subprocess
import sys

import numpy as np
import pytest

from streamlr import Regression
from streamlr.core.stats.jittable import fast_add
from streamlr.engine.jit import cache, compiler, linker


def sum_values(values):
    total = 0.0
    for value in values:
        total = fast_add(total, value)
    return total


def run_entry_point():
    """Run as in a new process, which knows only what is on disk."""
    return compiler.entry_point(compiler.FLOATS)(sum_values)(np.arange(100.0))


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture
def build_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "BUILD_DIRECTORY", tmp_path / "engine" / "build")
    return cache.BUILD_DIRECTORY


def test_second_run_compiles_nothing(build_directory, monkeypatch):
    assert run_entry_point() == 4950
    monkeypatch.delattr(linker, "link_program")
    assert run_entry_point() == 4950


@pytest.mark.parametrize("corruption", ["empty", "truncated", "overwritten"])
def test_corrupt_file_is_compiled_again(build_directory, corruption):
    run_entry_point()
    (file,) = build_directory.iterdir()
    data, middle = file.read_bytes(), file.stat().st_size // 2
    overwritten = data[:middle] + b"\xcc" * 200 + data[middle + 200 :]
    corrupt = {"empty": b"", "truncated": data[:middle], "overwritten": overwritten}[corruption]
    file.write_bytes(corrupt)
    assert run_entry_point() == 4950
    assert file.read_bytes() != corrupt


def test_unwritable_directory_is_no_error(build_directory):
    build_directory.parent.write_text("a file is in the way")
    assert run_entry_point() == 4950


def test_cleanup_deletes_only_unused_builds_of_streamlr(tmp_path):
    foreign, unused = tmp_path / ("0" * 16), tmp_path / "streamlr-engine" / ("0" * 16)
    for directory in foreign, unused:
        directory.mkdir(parents=True)
        os.utime(directory, (0, 0))
    code = "from streamlr.engine.jit import cache; cache.write_program('name', b'code')"
    run_python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert (foreign.exists(), unused.exists()) == (True, False)


def test_is_compiled_is_false_for_another_cpu():
    Regression().learn(1, 1)
    check = "from streamlr.engine.jit import cache; print(cache.is_compiled())"
    other_cpu = "import llvmlite.binding as llvm; llvm.get_host_cpu_name = lambda: 'other'; "
    assert run_python(check).stdout == "True\n"
    assert run_python(other_cpu + check).stdout == "False\n"
    assert run_python(check, NUMBA_CPU_NAME="generic").stdout == "False\n"


def test_disabled_jit_is_a_clear_error():
    result = run_python("import streamlr; streamlr.Regression().learn(1, 1)", NUMBA_DISABLE_JIT="1")
    assert result.stderr.endswith("unset NUMBA_DISABLE_JIT\n")
