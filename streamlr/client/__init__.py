"""Pushing to models and querying them, from any process."""

from streamlr.client.client import AsyncClient, Client
from streamlr.client.selection import KeyInfo, Page
from streamlr.core.records.spread import Spread
from streamlr.store.models.health import Health, Problem
from streamlr.store.models.info import ModelInfo
from streamlr.store.models.logs import EventEntry, Reject
from streamlr.store.models.workers import WorkerInfo
from streamlr.store.schema.definition import Source

__all__ = [
    "AsyncClient",
    "Client",
    "EventEntry",
    "Health",
    "KeyInfo",
    "ModelInfo",
    "Page",
    "Problem",
    "Reject",
    "Source",
    "Spread",
    "WorkerInfo",
]
