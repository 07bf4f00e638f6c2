"""Stream a model's States as server-sent events, with one subscription for all its readers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress

from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from streamlr.client import AsyncClient
from streamlr.core.records.results import State
from streamlr.errors import StreamlrError

KEEPALIVE_INTERVAL = 15  # seconds: a comment keeps proxies open and detects dead readers


class Subscriptions:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._by_model: dict[str, _Subscription] = {}

    async def stream_states(self, model: str) -> AsyncGenerator[bytes]:
        """Yield the State of `model` at each change, until it is deleted or the server stops."""
        subscription = self._by_model.get(model)
        if subscription is None or subscription.is_closed:
            subscription = self._by_model[model] = _Subscription(self._client.watch(model))
        has_update = asyncio.Event()
        subscription.readers.add(has_update)
        if subscription.frame:
            has_update.set()
        try:
            while not subscription.is_closed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(has_update.wait(), KEEPALIVE_INTERVAL)
                is_new = has_update.is_set() and not subscription.is_closed
                has_update.clear()
                yield subscription.frame if is_new else KEEPALIVE_COMMENT
        finally:
            subscription.readers.remove(has_update)
            if not subscription.readers:
                subscription.close()
                if self._by_model.get(model) is subscription:
                    del self._by_model[model]

    def close(self) -> None:
        for subscription in self._by_model.values():
            subscription.close()


class _Subscription:
    """Holds only the newest State, so a slow reader skips some and no queue grows."""

    def __init__(self, states: AsyncIterator[State]) -> None:
        self.readers: set[asyncio.Event] = set()
        self.frame = b""
        self.is_closed = False
        self._relay_task = asyncio.create_task(self._relay_states(states))
        self._relay_task.add_done_callback(lambda _: self.close())

    def close(self) -> None:
        self.is_closed = True
        self._relay_task.cancel()
        self._notify_readers()

    async def _relay_states(self, states: AsyncIterator[State]) -> None:
        with suppress(StreamlrError):  # a reader that reconnects receives the error
            async for state in states:
                self.frame = format_sse_event(data_str=state.model_dump_json())
                self._notify_readers()

    def _notify_readers(self) -> None:
        for has_update in self.readers:
            has_update.set()
