"""Share the results of expensive reads between requests."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

type Read[T] = Callable[[], Awaitable[T]]

MAX_ENTRIES = 64  # the least recently used is evicted first
LIFETIME_PER_READ_TIME = 6  # so polling spends at most a sixth of the time on one read


@dataclass
class _Entry:
    task: asyncio.Task[Any] = field(init=False)
    version: object = None
    expires: float = math.inf
    read_time: float = 0  # seconds that the last read of this key took


class Cache:
    """Concurrent callers share one read and its outcome. A failure is not cached."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    async def get_recent[T](self, key: Hashable, max_age: float, read: Read[T]) -> T:
        """Return a result of `read` from the last `max_age` seconds, or older if it is slow."""
        return await self._get_result(key, read, lifetime=max_age)

    async def get_versioned[T](self, key: Hashable, version: object, read: Read[T]) -> T:
        """Return the same result of `read` for as long as `version` stays equal."""
        return await self._get_result(key, read, math.inf, version)

    async def _get_result[T](
        self, key: Hashable, read: Read[T], lifetime: float, version: object = None
    ) -> T:
        entry = self._entries.pop(key, None)
        if entry is None or entry.version != version or entry.expires <= time.monotonic():
            entry = _Entry(version, read_time=entry.read_time if entry else 0)
            entry.task = asyncio.create_task(_fill_entry(entry, read, lifetime))
        self._entries[key] = entry
        if len(self._entries) > MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]
        result: T = await asyncio.shield(entry.task)
        return result


async def _fill_entry[T](entry: _Entry, read: Read[T], lifetime: float) -> T:
    start_time = time.monotonic()
    try:
        result = await read()
    except BaseException:
        entry.expires = start_time
        raise
    read_time = time.monotonic() - start_time
    if lifetime:  # use the faster of two reads, since one may have met an outage
        lifetime = max(lifetime, LIFETIME_PER_READ_TIME * min(read_time, entry.read_time))
    entry.read_time, entry.expires = read_time, start_time + lifetime
    return result
