"""The logic that runs Redis operations, and its blocking implementation."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any

from streamlr.errors import ServerError, StreamlrError, UnavailableError
from streamlr.transport import operation as steps
from streamlr.transport.connections import Connection, ConnectionPool, RoundTrip, run_blocking
from streamlr.transport.operation import Outcome, RedisOperation, Request, resume_operation
from streamlr.transport.protocol import check_replies
from streamlr.transport.router import Router
from streamlr.transport.urls import Target, parse_endpoint


class Executor(ABC):
    """Runs operations on a standalone server, a Sentinel's master or a Cluster.

    Its methods are coroutines, so that `RedisExecutor` and `AsyncRedisExecutor` can share them.
    """

    connection_class = Connection

    def __init__(self, target: Target = None) -> None:
        endpoint = parse_endpoint(target)
        self.location = endpoint.location
        self.database = int(endpoint.config.options.get("db") or 0)
        self.router = Router(endpoint)
        self.pool = ConnectionPool(self.router, self.connection_class)

    async def _run[T](self, operation: RedisOperation[T], subscriber: Any = None) -> T:
        """Run `operation` until it returns or emits a value. `subscriber` holds its channel."""
        result: Any = None
        while True:
            try:
                step = resume_operation(operation, result)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            try:
                match step:
                    case Request():
                        result = await self._execute_request(step)
                    case steps.Pipeline(requests):
                        result = await self._execute_pipeline(requests)
                    case steps.GetPrimaries():
                        result = (await self._run(self.router.get_topology())).primaries
                    case steps.Subscribe(channel):
                        result = await self._subscribe(subscriber, channel)
                    case steps.Listen(channel, timeout):
                        result = await self._read_message(subscriber.connection, channel, timeout)
                    case steps.Emit(value):
                        return value  # type: ignore[no-any-return]
                    case _:
                        result = await self._perform_local_step(step)
            except Exception as error:
                result = error

    @abstractmethod
    async def _perform_local_step(self, step: steps.Sleep | steps.Compute | steps.Shield) -> Any:
        """Return the result of `step`, which sends nothing itself."""

    @abstractmethod
    async def _make_round_trips(self, batches: Iterable[list[Request]]) -> list[list[Outcome]]:
        """Make a concurrent round trip for each of `batches`, which holds one node's requests."""

    async def _make_round_trip(self, requests: Sequence[Request]) -> list[Outcome]:
        trip = RoundTrip(self.pool)
        try:
            await trip.send(requests)
            return await trip.receive(requests)
        finally:
            await trip.finish()

    async def _execute_request(self, request: Request) -> Outcome:
        router = self.router
        routed = router.route_request(request) or await self._run(router.refresh_route(request))
        (outcome,) = await self._make_round_trip([routed])
        if router.needs_confirmation(request, routed):
            return await self._run(router.confirm_replication(request, routed, outcome))
        return outcome

    async def _execute_pipeline(self, requests: Sequence[Request]) -> list[Outcome]:
        try:
            all_routed, batches = await self._run(self._route_requests(requests))
        except ServerError as error:
            return [copy(error) for _ in requests]
        results = await self._make_round_trips(batches.values())
        by_node = dict(zip(batches, map(iter, results), strict=True))
        outcomes = []
        for request, routed in zip(requests, all_routed, strict=True):
            outcome = next(by_node[routed.target])
            if self.router.needs_confirmation(request, routed):
                outcome = await self._run(self.router.confirm_replication(request, routed, outcome))
            outcomes.append(outcome)
        return outcomes

    def _route_requests(
        self, requests: Iterable[Request]
    ) -> RedisOperation[tuple[list[Request], dict[Any, list[Request]]]]:
        """Return the routed `requests` in order, and also grouped by node."""
        router, all_routed = self.router, []
        batches: dict[Any, list[Request]] = {}
        for request in requests:
            routed = router.route_request(request) or (yield from router.refresh_route(request))
            all_routed.append(routed)
            batches.setdefault(routed.target, []).append(routed)
        return all_routed, batches

    async def _subscribe(self, subscriber: RoundTrip, channel: bytes) -> Outcome:
        await subscriber.finish(may_reuse=False)
        request = Request(channel, [("SUBSCRIBE", channel)])
        await subscriber.send([await self._run(self.router.refresh_route(request))])
        (outcome,) = await subscriber.receive([request])
        return outcome if isinstance(outcome, Exception) else check_replies(outcome)

    async def _read_message(self, connection: Connection, channel: bytes, timeout: float) -> Any:
        try:
            if (await self._run(self.router.get_topology())).get_node(channel) != connection.node:
                raise UnavailableError(f"Redis at {self.location} has failed over")
            message = await connection.read_message(timeout)
            if message and not message[0].endswith(b"message"):
                raise ConnectionError("the channel has moved to another node")
        except Exception as error:
            return self.router.convert_error(connection.node, error)
        return message[2] if message else None


class RedisExecutor(Executor):
    """Runs operations with blocking I/O. Threads may share one, and it survives a fork."""

    def run[T](self, operation: RedisOperation[T], subscriber: RoundTrip | None = None) -> T:
        """Run `operation` and return its result."""
        try:
            return run_blocking(self._run(operation, subscriber))
        except StreamlrError as error:
            # Its message names the cause, and the generators' frames would hide the caller's.
            raise error.with_traceback(None) from None

    def iterate(self, operation: RedisOperation[Any]) -> Iterator[Any]:
        """Yield the values that the endless `operation` emits. It may subscribe to a channel."""
        subscriber = RoundTrip(self.pool)
        try:
            while True:
                yield self.run(operation, subscriber)
        finally:
            run_blocking(subscriber.finish(may_reuse=False))

    def send_requests[T](self, requests: Mapping[T, Request]) -> Iterator[tuple[T, Outcome]]:
        """Send `requests` now, and return an iterator that reads the outcome of each.

        The caller can compute while Redis executes them.
        """
        try:
            all_routed, batches = self.run(self._route_requests(requests.values()))
        except ServerError as error:
            return iter(dict.fromkeys(requests, error).items())
        trips = {node: RoundTrip(self.pool) for node in batches}
        for node, trip in trips.items():
            run_blocking(trip.send(batches[node]))

        def read_outcomes() -> Iterator[tuple[T, Outcome]]:
            for owner, routed in zip(requests, all_routed, strict=True):
                yield owner, run_blocking(trips[routed.target].receive([routed]))[0]
            for trip in trips.values():
                run_blocking(trip.finish())

        return read_outcomes()

    def close(self) -> None:
        """Close the idle connections."""
        run_blocking(self.pool.close_idle())

    async def _perform_local_step(self, step: steps.Sleep | steps.Compute | steps.Shield) -> Any:
        match step:
            case steps.Sleep(seconds):
                return time.sleep(seconds)
            case steps.Compute(function):
                return function()
            case steps.Shield(operation):
                return await self._run(operation)

    async def _make_round_trips(self, batches: Iterable[list[Request]]) -> list[list[Outcome]]:
        trips = [(RoundTrip(self.pool), requests) for requests in batches]
        try:
            for trip, requests in trips:
                await trip.send(requests)
            return [await trip.receive(requests) for trip, requests in trips]
        finally:
            for trip, _ in trips:
                await trip.finish()
