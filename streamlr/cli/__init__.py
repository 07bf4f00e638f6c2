"""The `streamlr` command, a thin layer over `Client` and `Regression`.

A function in `commands` takes its shared options from `flags`, formats its result with `views`,
and prints it through `terminal`.
"""

from streamlr.cli.app import main

__all__ = ["main"]
