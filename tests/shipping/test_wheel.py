"""The package works when it is built from a git URL and installed outside this directory."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np

from streamlr import Client
from tests.worker.measure import assert_one_pass, make_drifting_stream

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def run_command(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def build_wheel(directory):
    """Commit a copy of the project to a repository in `directory`, and build from its URL."""
    repository = directory / "repository"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        run_command(*git, *arguments)
    run_command(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, f"git+{repository.as_uri()}")
    return next(directory.glob("*.whl"))


def install_wheel(wheel, directory):
    """Return the bin directory of a new environment, which shares only our dependencies."""
    venv.create(directory, symlinks=True)
    run_command(*PIP, "--python", directory / "bin/python", "install", "--no-deps", wheel)
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin"


def test_wheel_is_complete_and_compiles_an_engine_equal_to_the_cached_one(
    server, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    wheel = build_wheel(tmp_path)
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (p for p in (ROOT / "streamlr").rglob("*") if p.is_file() and p.suffix != ".pyc")
    assert names == {path.relative_to(ROOT).as_posix() for path in files}
    programs = install_wheel(wheel, tmp_path / "env")

    def run_installed(program, *arguments, input=None, **variables):
        env = os.environ | {"STREAMLR_REDIS_URL": server.url} | variables
        options = {"cwd": tmp_path, "env": env, "input": input, "stderr": subprocess.STDOUT}
        return run_command(programs / program, *arguments, **options)

    assert str(tmp_path) in run_installed("python", "-c", "import streamlr; print(streamlr)")
    assert run_installed("streamlr", "--version").startswith("streamlr 0.")
    run_installed("streamlr", "push", "study", input="1,3\n2,5\n3,7\n")
    observations = *make_drifting_stream(50_000), np.random.default_rng(0).uniform(1, 2, 50_000)
    with Client(server.url) as client:
        for model in "compiled", "loaded":
            client.push(model, *observations)
            cache = str(tmp_path / "cache")
            log = run_installed("streamlr", "worker", "--drain", NUMBA_CACHE_DIR=cache)
            assert ("Compiling" in log) == (model == "compiled")
            assert_one_pass(client, model, *observations)
    assert json.loads(run_installed("streamlr", "predict", "study", "4", "--json"))["y"] == 9
    assert run_installed("streamlr", "plot", "study").endswith("Wrote plot.html\n")
