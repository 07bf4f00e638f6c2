"""The on-disk cache of compiled programs: one directory for each build of the engine."""

import hashlib
import os
import shutil
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

import platformdirs
from llvmlite import binding as llvm

from streamlr.core.checksum import append_checksum, verify_checksum

MAIN_PROGRAM = "learn_observations"
MAX_UNUSED_SECONDS = 86_400  # a new build deletes those that no process has loaded for this long

_PACKAGE = Path(__file__).parents[2]
_SOURCE_DIRECTORIES = "engine", "core/stats", "core/records"  # compiled code, and its constants
_IRRELEVANT_VARIABLES = "NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS"


def _compute_build_id() -> str:
    """Hash all that the machine code depends on: sources, compiler, its options and the CPU."""
    options = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and name not in _IRRELEVANT_VARIABLES
    )
    cpu = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    digest = hashlib.sha256(repr((sys.version, version("numba"), options, cpu)).encode())
    for name in _SOURCE_DIRECTORIES:
        for path in sorted((_PACKAGE / name).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


_CACHE_ROOT = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("streamlr")
BUILD_DIRECTORY = Path(_CACHE_ROOT, "streamlr-engine", _compute_build_id())


def is_compiled() -> bool:
    """Return whether the engine can be loaded on this machine without compiling."""
    return read_program(MAIN_PROGRAM) is not None


def read_program(name: str) -> bytes | None:
    """Return the cached program `name`, or None if it is missing or fails its checksum."""
    with suppress(OSError):
        os.utime(BUILD_DIRECTORY)
    try:
        return verify_checksum((BUILD_DIRECTORY / name).read_bytes()) or None
    except OSError, ValueError:
        return None


def write_program(name: str, data: bytes) -> None:
    """Cache `data` as the program `name`. If that fails, the next process compiles again."""
    with suppress(OSError):
        BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
        temporary_file = BUILD_DIRECTORY / uuid4().hex
        temporary_file.write_bytes(append_checksum(data))
        temporary_file.replace(BUILD_DIRECTORY / name)
        for directory in BUILD_DIRECTORY.parent.iterdir():
            if directory.stat().st_mtime < time.time() - MAX_UNUSED_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)
