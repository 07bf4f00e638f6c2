"""The worker's main loop."""

import gc
import math
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from streamlr.core.heap import collect_garbage_rarely, keep_freed_memory
from streamlr.errors import DamagedError, ServerError, StreamlrError, UnavailableError
from streamlr.store.models.health import find_unsafe_eviction
from streamlr.transport.executor import RedisExecutor
from streamlr.transport.operation import RedisOperation, retry_with_backoff
from streamlr.transport.urls import Target
from streamlr.worker.log import log
from streamlr.worker.membership import WorkerMembership
from streamlr.worker.processor import ModelProcessor
from streamlr.worker.runner import ModelTaskRunner
from streamlr.worker.scanner import ModelScanner
from streamlr.worker.watcher import InputWatcher

# In seconds:
HEARTBEAT_INTERVAL = 1.0
MAX_SLEEP = 0.1  # and therefore the longest wait for `stop`
MAX_SLEEP_WHILE_SCANNING = 0.005
SHUTDOWN_TIMEOUT = 2.0  # for completing commits and storing views
OUTAGE_TIMEOUT = 60  # for which a start or a drain waits for Redis
RECOVERY_PERIOD = 2.5  # without an error, after which an outage has ended

HEARTBEATS_PER_DISCOVERY = 10  # of a Cluster's topology


class Worker:
    """Learns its share of the models on a server. Any number of workers may run at once.

    Args:
        redis: A Redis URL or a redis-py client. The default is STREAMLR_REDIS_URL.

    Raises:
        InputError: `redis` is not a valid URL or client.

    Examples:
        >>> from fakeredis import FakeRedis
        >>> from streamlr import Client
        >>> redis = FakeRedis()
        >>> Client(redis).push("demand", [1, 2, 3], [10, 20, 30])
        >>> Worker(redis).run(drain=True)
        >>> Client(redis).state("demand").slope
        10.0
    """

    def __init__(self, redis: Target = None) -> None:
        self._executor = executor = RedisExecutor(redis)
        self._membership, self._scanner = WorkerMembership(executor), ModelScanner(executor)
        self._watcher, self._outage = InputWatcher(executor), OutageTracker()
        self._runner = ModelTaskRunner(executor, self._is_owner, self._outage.record_error)
        self._schedule = self._runner.schedule
        self._heartbeat_count, self._next_heartbeat_at = 0, 0.0
        self._needs_rescan = self._is_draining = self._is_stopping = False

    def run(self, drain: bool = False) -> None:
        """Learn until `stop` is called.

        Args:
            drain: Process every model, and return once no input is left.

        Raises:
            ServerError: Redis cannot be used at the start, or during a drain.
            DamagedError: A drain has ended with a model that cannot learn.

        Examples:
            >>> from fakeredis import FakeRedis
            >>> Worker(FakeRedis()).run(drain=True)
        """
        self._is_draining, self._needs_rescan, self._next_heartbeat_at = drain, True, 0.0
        worker_id = self._membership.info.id
        with ExitStack() as stack:
            stack.callback(self._executor.close)
            self._executor.run(retry_with_backoff(self._check_server, OUTAGE_TIMEOUT))
            log.info("worker %s is learning from %s", worker_id, self._executor.location)
            stack.enter_context(self._membership.hold_lease())
            stack.callback(self._watcher.close)
            thresholds = gc.get_threshold()
            collect_garbage_rarely()  # each entry that is read allocates two lists
            if gc.get_threshold() != thresholds:  # or else another worker's thread restores them
                stack.callback(gc.set_threshold, *thresholds)
            keep_freed_memory()
            while not (self._is_stopping or (drain and self._is_drained())):
                self._run_iteration()
            if not self._outage.error:
                self._runner.shut_down(SHUTDOWN_TIMEOUT)
        log.info("worker %s stopped after %d observations", worker_id, self._runner.row_count)

    def stop(self) -> None:
        """Make `run` return soon. It is safe to call from a signal handler or another thread.

        Examples:
            >>> from threading import Timer
            >>> from fakeredis import FakeRedis
            >>> worker = Worker(FakeRedis())
            >>> Timer(0.1, worker.stop).start()
            >>> worker.run()
        """
        self._is_stopping = True

    @property
    def _polled_processors(self) -> dict[str, ModelProcessor]:
        runner = self._runner
        return runner.source_processors if self._watcher.listener.is_active else runner.processors

    def _check_server(self) -> RedisOperation[None]:
        if not self._is_stopping and (message := (yield from find_unsafe_eviction())):
            raise ServerError(message)

    def _run_iteration(self) -> None:
        """Do the periodic work that is due, wait for input, and advance the tasks."""
        runner, watcher = self._runner, self._watcher
        if time.monotonic() >= self._next_heartbeat_at:
            self._schedule_periodic_checks()
            self._call_isolated(self._send_heartbeat)
            self._call_isolated(self._rescan_if_needed)
            self._next_heartbeat_at = time.monotonic() + HEARTBEAT_INTERVAL
        self._call_isolated(self._discover_models)
        if self._polled_processors:
            self._schedule.enqueue(watcher.poll_models(self._polled_processors), urgent=True)
        if not runner.is_busy:
            self._start_prefetch()
        if prefetched := watcher.wait_for_input(self._get_sleep_time()):
            if self._is_owner(prefetched.model):
                runner.start_prefetched(prefetched)
            runner.run_step()
            self._start_prefetch()
        self._call_isolated(self._handle_notifications)
        runner.run_step()

    def _start_prefetch(self) -> None:
        if not self._is_draining and (processor := self._runner.pop_last_committed()):
            self._watcher.start_prefetch(processor)

    def _get_sleep_time(self) -> float:
        runner, scanner = self._runner, self._scanner
        if runner.is_busy or (self._is_draining and runner.is_done and scanner.is_complete):
            return 0
        next_poll_at = self._watcher.next_poll_at if self._polled_processors else math.inf
        remaining = min(self._schedule.next_due_at, next_poll_at) - time.monotonic()
        return max(min(remaining, MAX_SLEEP_WHILE_SCANNING if scanner.cursors else MAX_SLEEP), 0)

    def _call_isolated(self, function: Callable[[], None]) -> None:
        """Call `function`. If it needs a dead node, the models on other nodes must continue."""
        try:
            function()
        except StreamlrError as error:
            if self._is_draining and not isinstance(error, UnavailableError):
                raise
            self._outage.record_error(error)

    def _send_heartbeat(self) -> None:
        self._heartbeat_count += 1
        if self._heartbeat_count % HEARTBEATS_PER_DISCOVERY == 0:
            self._executor.router.invalidate_topology()
        counts = len(self._runner.processors), self._runner.row_count
        self._needs_rescan |= self._membership.send_heartbeat(*counts)
        self._outage.record_success()

    def _rescan_if_needed(self) -> None:
        """Check every model if notifications were missed, or if the set of workers has changed."""
        if self._watcher.check_connections() or self._needs_rescan:
            self._needs_rescan = False
            self._runner.drop_unowned()
            self._schedule.enqueue(self._runner.processors)
            self._schedule_unloaded(self._scanner.restart_scan())

    def _schedule_periodic_checks(self) -> None:
        """Schedule the checks for what causes no notification: idle keys and removed entries."""
        now, processors = time.time(), self._runner.processors
        self._schedule.enqueue(name for name, p in processors.items() if p.next_expiry_at <= now)
        self._schedule.enqueue(self._watcher.select_for_full_check(self._polled_processors))
        if (model := self._watcher.prefetcher.model) in processors:
            self._schedule.enqueue([model])

    def _discover_models(self) -> None:
        if not (self._watcher.listener.is_active or self._is_draining):
            self._schedule_unloaded(self._scanner.poll_index())
        self._schedule_unloaded(self._scanner.scan_next_page())

    def _handle_notifications(self) -> None:
        if keys := self._watcher.read_changed_keys():
            models = filter(self._is_owner, self._scanner.find_models(keys))
            self._schedule.enqueue(models, urgent=True)

    def _schedule_unloaded(self, models: Iterable[str]) -> None:
        loaded = self._runner.processors
        self._schedule.enqueue(filter(self._is_owner, (m for m in models if m not in loaded)))

    def _is_owner(self, model: str) -> bool:
        return self._is_draining or self._membership.is_owner(model)

    def _is_drained(self) -> bool:
        if self._outage.error and self._outage.duration > OUTAGE_TIMEOUT:
            raise self._outage.error
        if self._needs_rescan or not (self._scanner.is_complete and self._runner.is_done):
            return False
        if errors := self._runner.errors:
            model, others = min(errors), len(errors) - 1
            raise DamagedError(f"{model}: {errors[model]}" + f" (and {others} more)" * (others > 0))
        return True


class OutageTracker:
    """Logs once when Redis becomes unavailable, and once when it has recovered."""

    def __init__(self) -> None:
        self.error: Exception | None = None
        self._started_at = self.duration = 0.0

    def record_error(self, error: Exception) -> None:
        if not self.error:
            log.warning("%s; will keep trying", error)
            self._started_at = time.monotonic()
        self.error, self.duration = error, time.monotonic() - self._started_at

    def record_success(self) -> None:
        if self.error and time.monotonic() > self._started_at + self.duration + RECOVERY_PERIOD:
            log.info("Redis is back")
            self.error = None
