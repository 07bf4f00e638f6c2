"""AsyncClient has the methods and results of Client."""

import asyncio
import inspect

import numpy as np
import pytest

from streamlr import AsyncClient, Client
from streamlr.errors import UnknownModelError


def run_with_client(db, scenario):
    async def main():
        async with AsyncClient(db) as client, asyncio.timeout(60):
            return await scenario(client)

    return asyncio.run(main())


def test_async_client_returns_the_same_results_as_the_blocking_client(db, client, worker):
    async def scenario(async_client):
        await async_client.create("m", window=3)
        state = await async_client.push("m", [1, 2, 3, 4, "bad"], [12, 19, 31, 38, 0], wait=True)
        assert state == client.state("m")
        for query in "state", "history", "points", "events", "rejected", "descend":
            assert await getattr(async_client, query)("m") == getattr(client, query)("m")
        assert await async_client.predict("m", 5) == client.predict("m", 5)
        assert [info.name for info in await async_client.models()] == ["m"]
        await async_client.delete("m")
        with pytest.raises(UnknownModelError):
            await async_client.state("m")

    run_with_client(db, scenario)


def test_watch_and_follow_are_async_iterators(db, worker):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 2000)
    y = np.repeat([2, 5], 1000) * x + rng.normal(0, 0.1, 2000)

    async def scenario(client):
        await client.create("m")
        states, events = client.watch("m"), client.events("m", follow=True)
        assert (await anext(states)).n == 0
        first_event = asyncio.ensure_future(anext(events))
        await client.push("m", x, y)
        assert (await anext(states)).n == 2000
        assert await first_event == (await client.events("m"))[0]

    run_with_client(db, scenario)


def test_wait_does_not_block_the_event_loop(db):
    async def scenario(client):
        await client.push("m", 1, 2)
        waiting = asyncio.create_task(client.wait("m", grace=60))  # there is no worker
        assert (await client.info("m")).backlog == 1
        assert not waiting.done()
        waiting.cancel()

    run_with_client(db, scenario)


def test_both_clients_have_the_same_methods_and_parameters():
    def get_signatures(cls):
        public = (name for name in dir(cls) if not name.startswith("_"))
        return {name: list(inspect.signature(getattr(cls, name)).parameters) for name in public}

    assert get_signatures(AsyncClient) == get_signatures(Client)
    assert inspect.iscoroutinefunction(AsyncClient.state)
    assert "State" in Client.wait.__doc__
