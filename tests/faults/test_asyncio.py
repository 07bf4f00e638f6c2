"""Pushes and producers under asyncio, through cancellations and outages."""

import asyncio
from contextlib import suppress

import pytest

from streamlr import AsyncClient
from streamlr.errors import InputError, UnavailableError
from tests.faults.proxy import PUSH
from tests.servers import suspend_process
from tests.worker.measure import assert_one_pass, drain_backlog, make_drifting_stream


async def cancel_when_intercepted(interception, call):
    task = asyncio.create_task(call)
    await asyncio.to_thread(interception.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("size", [10, 10_000, 200_000])
@pytest.mark.parametrize("action", ["hold", "delay"])
def test_cancelled_push_counts_entirely_or_not_at_all(client, proxy, size, action):
    async def main():
        async with AsyncClient(proxy.url) as async_client:
            interception = proxy.intercept_request(PUSH, action)
            await cancel_when_intercepted(
                interception, async_client.push("m", *make_drifting_stream(size))
            )
            await asyncio.to_thread(interception.release)
            await async_client.push("m", 1, 1)  # and it gets its own reply, not the abandoned one

    asyncio.run(main())
    assert client.info("m").backlog in (1, 1 + size)


@pytest.mark.parametrize("size", [10, 70_000])
def test_push_cancelled_at_any_step_can_be_repeated(server, client, size):
    x, y = make_drifting_stream(size)

    async def main():
        for steps in range(0, 60, 3):
            async with AsyncClient(server.url) as async_client:
                task = asyncio.create_task(
                    async_client.push(f"m{steps}", x, y, idempotency_key="k")
                )
                for _ in range(steps):
                    await asyncio.sleep(0.0001)
                task.cancel()
                await async_client.push(f"m{steps}", x, y, idempotency_key="k")
                with suppress(asyncio.CancelledError):
                    await task

    asyncio.run(main())
    assert [info.backlog for info in client.models()] == [size] * 20


def test_concurrent_tasks_share_a_bounded_number_of_connections(server, client):
    async def main():
        async with AsyncClient(server.url) as async_client:
            await asyncio.gather(*(async_client.push("m", i, i) for i in range(500)))
            return server.redis.info("clients")["connected_clients"]

    assert asyncio.run(main()) < 70
    assert client.info("m").backlog == 500


def test_client_works_in_successive_event_loops(server, client):
    async_client = AsyncClient(server.url)
    for _ in range(2):
        asyncio.run(async_client.push("m", 1, 1))
    assert client.info("m").backlog == 2


@pytest.mark.parametrize("size", [10, 6000])
def test_cancelled_flush_is_completed_by_the_next(server, client, proxy, size):
    x, y = make_drifting_stream(size)

    async def main():
        async with (
            AsyncClient(proxy.url) as async_client,
            async_client.producer("m", interval=60) as producer,
        ):
            for a, b in zip(x, y, strict=True):
                await producer.add(a, b)
            interception = proxy.intercept_request(PUSH, "hold")
            await cancel_when_intercepted(interception, producer.flush())
            await producer.flush()
            await producer.add(1, 1)
        await asyncio.to_thread(interception.release)

    asyncio.run(main())
    drain_backlog(server.url)
    assert_one_pass(client, "m", [*x, 1], [*y, 1])


def test_producer_does_not_block_the_event_loop(server, client):
    async def main():
        async with (
            AsyncClient(server.url) as async_client,
            async_client.producer("m", size=2) as producer,
        ):
            await async_client.push("m", 0, 0)
            with suspend_process(server.process):  # only this loop can resume it
                await producer.add(1, 1)
                await producer.add(2, 4)
                adding = asyncio.create_task(producer.add(3, 9))
                await asyncio.sleep(0.2)
                assert not adding.done()
            await adding

    asyncio.run(main())
    drain_backlog(server.url)
    assert_one_pass(client, "m", [0, 1, 2, 3], [0, 1, 4, 9])


def test_producer_keeps_undelivered_rows(server, client):
    async def main():
        producer = AsyncClient(server.url, timeout=0).producer("m", size=2, interval=60)
        server.kill()
        await producer.add(1, 1)
        await producer.add(2, 4)
        for attempt in lambda: producer.add(9, 9), producer.close:
            with pytest.raises(UnavailableError, match="2 observations are not sent"):
                await attempt()
        assert [batch.y.tolist() for batch in producer.unsent] == [[1, 4]]
        server.start()
        await producer.flush()
        with pytest.raises(InputError, match="closed"):
            await producer.add(1, 1)

    asyncio.run(main())
    drain_backlog(server.url)
    assert_one_pass(client, "m", [1, 2], [1, 4])


def test_producer_sends_by_time_and_at_loop_shutdown(server, client):
    async def main():
        async_client = AsyncClient(server.url)
        await async_client.producer("ticking", interval=0.01).add(1, 1)
        async with asyncio.timeout(30):
            while not await async_client.models():
                await asyncio.sleep(0.01)
        await async_client.producer("unclosed", interval=60).add(1, 1)

    asyncio.run(main())
    assert [info.backlog for info in client.models()] == [1, 1]
