import asyncio
from itertools import count

import pytest

from streamlr.web.backend.cache import MAX_ENTRIES, Cache


def create_counting_read(failing=()):
    """Return a read that gives its call index, and raises for those in `failing`."""
    calls = count()

    async def read():
        await asyncio.sleep(0)
        if (call := next(calls)) in failing:
            raise OSError
        return call

    return read


def test_concurrent_callers_share_read_and_failure_is_not_cached():
    async def run_scenario():
        cache, read = Cache(), create_counting_read(failing=[0])
        requests = [cache.get_recent("key", 1000, read) for _ in range(3)]
        outcomes = await asyncio.gather(*requests, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [OSError] * 3
        assert [await cache.get_recent("key", 1000, read) for _ in range(2)] == [1, 1]
        assert [await cache.get_recent("other", 0, read) for _ in range(2)] == [2, 3]

    asyncio.run(run_scenario())


def test_result_is_cached_until_version_change_or_eviction():
    async def run_scenario():
        cache, read = Cache(), create_counting_read()
        assert [await cache.get_versioned("key", version, read) for version in "aab"] == [0, 0, 1]
        for other in range(MAX_ENTRIES):
            await cache.get_recent(other, 0, create_counting_read())
        assert await cache.get_versioned("key", "b", read) == 2

    asyncio.run(run_scenario())


def test_cancelled_caller_does_not_cancel_shared_read():
    async def run_scenario():
        cache, read = Cache(), create_counting_read()
        cancelled, remaining = (
            asyncio.create_task(cache.get_recent("key", 0, read)) for _ in range(2)
        )
        await asyncio.sleep(0)
        cancelled.cancel()
        assert await remaining == 0
        with pytest.raises(asyncio.CancelledError):
            await cancelled

    asyncio.run(run_scenario())
