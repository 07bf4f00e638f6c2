"""The process that learns: it reads entries, decodes them, learns them and commits."""

from streamlr.engine.group import load_engine
from streamlr.worker.loop import Worker

load_engine()  # so that a running worker never compiles, and an image can compile by importing this

__all__ = ["Worker"]
