"""Pushing observations, and waiting for a worker to learn them or to execute a command."""

from functools import partial
from typing import Any

from streamlr.client.operation import ClientBase, client_method
from streamlr.core.records.results import State
from streamlr.errors import ConflictError, DamagedError, DeliveryError, NotLearnedError
from streamlr.store.models import catalog, commands
from streamlr.store.models.info import ModelInfo, read_model_info, read_state_at, read_token
from streamlr.store.models.workers import list_workers
from streamlr.store.schema.requests import Command, CommandResult
from streamlr.transport.operation import RedisOperation, Sleep, retry_with_backoff

DEFAULT_GRACE = 5  # seconds that a worker may take to appear
REPAIR_GRACE = 2.0  # seconds in which a worker notices that a corrupt model has been repaired

# The polling interval is this fraction of the time since the last commit, and at least this many
# seconds. A shorter one detects a commit sooner, but takes Redis' time from the worker.
POLL_FRACTION, MIN_POLL_INTERVAL = 0.05, 1e-4
RECHECK_INTERVAL = 0.05  # seconds after which the whole model is read again, even without a commit


class PushMethods(ClientBase):
    """The methods that send observations and wait for them."""

    @client_method
    def push(
        self,
        model: str,
        x: Any,
        y: Any = ...,
        w: Any = None,
        t: Any = None,
        *,
        key: Any = None,
        wait: bool = False,
        idempotency_key: str | None = None,
    ) -> RedisOperation[State | None]:
        """Send one observation or many, exactly once. A model that does not exist is created.

        Args:
            model: The model or key.
            x: A number, date, sequence, array or Series, or several features as a DataFrame, dict
                or 2-D array. A Batch from a producer's `unsent` replaces all of x, y, w and t.
            y: One value for each row of `x`.
            w: Weights: one for all rows, or one for each.
            t: Times: one for all rows, or one for each. The default is the time of arrival.
            key: One key for all rows, or one for each.
            wait: Wait until the observations are learned.
            idempotency_key: Up to 256 characters. Repeating the push with it adds nothing.

        Returns:
            The State after learning if `wait` is true, and otherwise None.

        Raises:
            InputError: The arguments are not valid, or do not match the model's features or keys.
            ConflictError: `idempotency_key` was used for other data, or a model has a key's name.
            DeliveryError: Redis stayed unavailable or full. `sent` and `unsure` give the progress.
            NotLearnedError: With `wait`, the observations are stored but no worker learned them.

        Examples:
            >>> client.push("demand", [1, 2, 3], [10, 20, 30], wait=True).slope
            10.0
        """
        sent_count = yield from self._sender.push(model, (x, y, w, t, key), idempotency_key)
        try:
            return (yield from self._wait_for_state(model, DEFAULT_GRACE)) if wait else None
        except DeliveryError as error:
            error.sent = sent_count
            raise

    @client_method
    def wait(self, model: str, grace: float = DEFAULT_GRACE) -> RedisOperation[State]:
        """Wait until the current backlog has been learned.

        Args:
            model: The model or key.
            grace: Seconds to wait while no worker is alive.

        Returns:
            The State that includes the backlog.

        Raises:
            NotLearnedError: No worker appeared within `grace`, or none committed within `timeout`.

        Examples:
            >>> client.push("study", 6, 83)
            >>> client.wait("study").n
            6
        """
        return self._wait_for_state(model, grace)

    def _wait_for_state(self, name: str, grace: float) -> RedisOperation[State]:
        address = yield from retry_with_backoff(partial(catalog.resolve_name, name), self._timeout)
        state = yield from wait_until_learned(address.model, grace, self._timeout)
        if address.key is None:
            return state
        return (yield from retry_with_backoff(partial(read_state_at, address), self._timeout))


def wait_until_learned(
    model: str, grace: float, timeout: float, subject: str = ""
) -> RedisOperation[State]:
    """Return the State of `model` once the entries that are now unread have been committed.

    `subject` describes those entries in an error, if they are not only observations.
    """
    poll_token = partial(retry_with_backoff, partial(read_token, model), timeout)
    read_info = partial(retry_with_backoff, partial(read_model_info, model), timeout)
    token, info = (yield from poll_token()), (yield from read_info())
    target_position = info.consumed_entries + info.unread_entries
    stalled = 0.0  # the sum of the sleeps, so that an outage does not count against the workers
    while info.backlog and (info.consumed_entries < target_position or not info.unread_entries):
        yield from _check_timeouts(info, subject, stalled, grace, timeout)
        version, previous_token, recheck_at = info.state.version, token, stalled + RECHECK_INTERVAL
        while token == previous_token and stalled < recheck_at:
            interval = max(MIN_POLL_INTERVAL, POLL_FRACTION * stalled)
            yield Sleep(interval)
            token, stalled = (yield from poll_token()), stalled + interval
        info = yield from read_info()
        if info.state.version < version:
            break  # the model has been reset
        if info.state.version > version:
            stalled = 0.0
    return info.state


def _check_timeouts(
    info: ModelInfo, subject: str, stalled: float, grace: float, timeout: float
) -> RedisOperation[None]:
    """Raise if `stalled` seconds without a commit are too many."""
    backlog = "1 observation is" if info.backlog == 1 else f"{info.backlog:,} observations are"
    queued = f"{subject or backlog} queued for {info.name!r}"
    if info.problem == "damaged" and stalled >= min(REPAIR_GRACE, timeout):
        raise DamagedError(f"{queued}, but {info.trouble}")
    is_overdue = stalled >= min(grace, timeout)
    if is_overdue and not (yield from retry_with_backoff(list_workers, timeout)):
        raise NotLearnedError(f"{queued}; no worker is running: start one with `streamlr worker`")
    if stalled >= timeout:
        raise NotLearnedError(f"{queued}; none was learned in {timeout:g} s")


def run_command(model: str, command: Command, timeout: float) -> RedisOperation[CommandResult]:
    """Enqueue `command` behind the backlog of `model`, and wait for its result."""
    yield from retry_with_backoff(partial(commands.send_command, model, command), timeout)
    return (yield from wait_for_result(model, command, timeout))


def wait_for_result(model: str, command: Command, timeout: float) -> RedisOperation[CommandResult]:
    """Wait for the result of `command`, which has been sent to `model`."""
    subject = f"the command to {command.action}"
    yield from wait_until_learned(model, DEFAULT_GRACE, timeout, f"{subject} stays")
    result = yield from retry_with_backoff(partial(commands.read_result, model, command), timeout)
    if result is None:
        raise ConflictError(f"{subject} was removed from the stream unread")
    return result
