"""Opens pickles of format 2 and earlier, which name the class `Regression` in this module."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "Regression":
        raise AttributeError(name)
    return import_module("streamlr").Regression
