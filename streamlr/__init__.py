"""A live, exact regression line for any Redis stream.

Names load on first use, so that pushing and querying never import numba.
"""

lazy from streamlr.client import AsyncClient, Client
lazy from streamlr.core.records.events import Event
lazy from streamlr.core.records.fit import Fit
lazy from streamlr.core.records.results import State
lazy from streamlr.core.records.settings import Settings
lazy from streamlr.core.records.tables import table
lazy from streamlr.errors import StreamlrError
lazy from streamlr.regression import Regression
lazy from streamlr.worker import Worker

__all__ = [
    "AsyncClient",
    "Client",
    "Event",
    "Fit",
    "Regression",
    "Settings",
    "State",
    "StreamlrError",
    "Worker",
    "table",
]
