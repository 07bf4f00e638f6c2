"""Redis operations: generators that yield requests and perform no I/O themselves.

An operation yields steps and receives their results. A step that fails raises at its `yield`. Each
operation is therefore written once: `RedisExecutor` runs it blocking, `AsyncRedisExecutor` runs it
under asyncio, and many operations can share a round trip.

>>> def count_visit(page: bytes) -> RedisOperation[int]:
...     (visit_count,) = yield from execute_commands(page, ("INCR", page))
...     return visit_count
>>> from fakeredis import FakeRedis
>>> from streamlr.transport.executor import RedisExecutor
>>> RedisExecutor(FakeRedis()).run(gather_operations(map(count_visit, [b"a", b"b", b"a"])))
[1, 1, 2]
"""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from itertools import batched, chain
from typing import Any, NamedTuple, cast

from redis.exceptions import OutOfMemoryError

from streamlr.errors import DeliveryError, UnavailableError
from streamlr.transport import protocol
from streamlr.transport.protocol import Command, Replies
from streamlr.transport.urls import Node

log = logging.getLogger("streamlr.client")

MAX_GATHERED = 1000  # operations that share a round trip
MIN_BACKOFF, MAX_BACKOFF = 0.002, 0.25  # seconds between attempts
WARNING_DELAY = 2.0  # seconds of retries after which a warning is logged


class Request(NamedTuple):
    """Step: send commands to a node, or to the node that holds a key, and return the replies.

    An error reply is returned as an exception object among them.
    """

    target: bytes | Node
    commands: Sequence[Command]
    block_timeout: float = 0
    """Seconds for which a blocking command may delay its reply."""
    durable: bool = False
    """Whether to wait until the writes have reached the replicas."""
    guard: Sequence[Command] = ()
    """Commands that run first on the same connection. If one does not reply OK, `commands` are
    not sent, and that reply is the only one returned. A Pipeline cannot hold such a request."""


class Pipeline(NamedTuple):
    """Step: send requests in one round trip to each node, and return an Outcome for each."""

    requests: Sequence[Request]


class GetPrimaries(NamedTuple):
    """Step: return the primary nodes."""


class Sleep(NamedTuple):
    """Step: pause the operation."""

    seconds: float


class Compute(NamedTuple):
    """Step: call a CPU-bound function, which asyncio does in a thread."""

    function: Callable[[], Any]


class Shield(NamedTuple):
    """Step: run an operation to completion, even if the awaiting task is cancelled."""

    operation: RedisOperation[Any]


class Subscribe(NamedTuple):
    """Step: subscribe to a channel, replacing the operation's previous subscription."""

    channel: bytes


class Listen(NamedTuple):
    """Step: return the next message, or None after `timeout`. After an error, subscribe again."""

    channel: bytes
    timeout: float


class Emit(NamedTuple):
    """Step: pass a value to the caller that iterates over the operation."""

    value: Any


type Step = Request | Pipeline | GetPrimaries | Sleep | Compute | Shield | Subscribe | Listen | Emit
type RedisOperation[T] = Generator[Step, Any, T]
type Outcome = Replies | Exception  # of a Request


def resume_operation(operation: RedisOperation[Any], result: Any = None) -> Any:
    """Send `result` to `operation`, or throw it if it is an exception. Return the next step."""
    return operation.throw(result) if isinstance(result, Exception) else operation.send(result)


def execute_unchecked(target: bytes | Node, *commands: Command) -> RedisOperation[Replies]:
    """Execute `commands` on `target`, a key or node. Return all replies, including errors."""
    return cast(Replies, (yield Request(target, commands)))


def execute_commands(
    key: bytes, *commands: Command, block_timeout: float = 0, durable: bool = False
) -> RedisOperation[Replies]:
    """Execute `commands` on the node that holds `key`. Return the replies, or raise an error."""
    return protocol.check_replies((yield Request(key, commands, block_timeout, durable)), key)


def read_snapshot(keys: Sequence[bytes], *commands: Command) -> RedisOperation[Replies]:
    """Execute read-only `commands` on `keys` atomically. Return all replies, including errors."""
    replies = yield Request(keys[0], protocol.build_transaction(*commands))
    if any(isinstance(reply, OutOfMemoryError) for reply in replies):
        # At maxmemory, MULTI queues nothing, not even reads. Lua is slower, but still runs.
        arguments = chain.from_iterable((len(command), *command) for command in commands)
        replies = yield Request(keys[0], [protocol.build_eval("snapshot", keys, *arguments)])
    return list(protocol.check_replies(replies)[-1])


def get_primaries() -> RedisOperation[list[Node]]:
    """Return the standalone server, the Sentinels' master, or every primary of the Cluster."""
    return cast(list[Node], (yield GetPrimaries()))


def run_computation[T](function: Callable[..., T], *arguments: Any) -> RedisOperation[T]:
    """Return `function(*arguments)` without blocking an event loop."""
    return cast(T, (yield Compute(partial(function, *arguments))))


def retry_with_backoff[T](
    operation: Callable[[], RedisOperation[T]],
    timeout: float,
    retryable_errors: tuple[type[DeliveryError], ...] = (UnavailableError,),
) -> RedisOperation[T]:
    """Retry `operation` on `retryable_errors` for `timeout` seconds after its first failure."""
    failed_at, backoff, has_warned = None, MIN_BACKOFF, False
    while True:
        try:
            return (yield from operation())
        except retryable_errors as error:
            failed_at = failed_at or time.monotonic()
            if (elapsed := time.monotonic() - failed_at) >= timeout:
                raise
            if elapsed > WARNING_DELAY and isinstance(error, UnavailableError) and not has_warned:
                log.warning("%s; retrying for up to %g s", error, timeout)
                has_warned = True
        yield Sleep(backoff)
        backoff = min(2 * backoff, MAX_BACKOFF)


def gather_operations[T](operations: Iterable[RedisOperation[T]]) -> RedisOperation[list[T]]:
    """Run `operations` in shared round trips and return their results. An error aborts them all."""
    results: list[T] = []
    for group in batched(operations, MAX_GATHERED, strict=False):
        returned: dict[RedisOperation[T], T] = {}
        running: dict[RedisOperation[T], Any] = dict.fromkeys(group)
        while running:
            steps: dict[RedisOperation[T], Step] = {}
            for operation, result in running.items():
                try:
                    steps[operation] = resume_operation(operation, result)
                except StopIteration as end:
                    returned[operation] = end.value
            running = yield from _perform_steps(steps)
        results += (returned[operation] for operation in group)
    return results


def _perform_steps[T](steps: dict[T, Step]) -> RedisOperation[dict[T, Any]]:
    """Return the result of each of `steps`, merging all requests and merging all sleeps."""
    results: dict[T, Any] = dict.fromkeys(steps)
    requests: dict[T, Request] = {}
    delay = 0.0
    for owner, step in steps.items():
        if isinstance(step, Request) and not step.guard:
            requests[owner] = step
        elif isinstance(step, Sleep):
            delay = max(delay, step.seconds)
        else:
            try:
                results[owner] = yield step
            except Exception as error:
                results[owner] = error
    if requests:
        results.update(zip(requests, (yield Pipeline([*requests.values()])), strict=True))
    if delay:
        yield Sleep(delay)
    return results
