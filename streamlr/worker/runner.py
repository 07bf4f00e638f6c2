"""Cooperative execution of one task per model. The tasks' requests share each round trip."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import filterfalse

from streamlr.errors import DamagedError, ServerError, StreamlrError, UnavailableError
from streamlr.store.checkpoint.commit import report_error
from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.schema.progress import StaleError
from streamlr.store.streams.notifications import Prefetched
from streamlr.transport.executor import RedisExecutor
from streamlr.transport.operation import RedisOperation, Request, Step, resume_operation
from streamlr.worker.loader import load_processor
from streamlr.worker.log import log
from streamlr.worker.processor import ModelProcessor
from streamlr.worker.schedule import Schedule

MAX_TASKS = 48  # more would share each round trip, but hold more entries in memory
MAX_URGENT_TASKS = 42  # so that routine tasks are never starved
MAX_STARTS = 16  # per queue and step, so that the tasks are at different stages
RETRY_DELAY = 1.0  # seconds before a failed model is loaded again
MAX_CONFLICTS = 5  # in a row, after which a model is left to the other writer for RETRY_DELAY


class ModelTaskRunner:
    """Runs `ModelProcessor.process_pending` for the scheduled models, and isolates their errors."""

    def __init__(
        self,
        executor: RedisExecutor,
        is_owned: Callable[[str], bool],
        on_outage: Callable[[ServerError], None],
    ) -> None:
        self._executor, self._is_owned, self._on_outage = executor, is_owned, on_outage
        self.schedule = Schedule()
        self.processors: dict[str, ModelProcessor] = {}
        self.source_processors: dict[str, ModelProcessor] = {}
        """Those with a source, which client tracking does not cover."""
        self.errors: dict[str, str] = {}
        self.row_count = 0
        """Over all commits."""
        self._last_committed = ""
        self._conflict_counts: Counter[str] = Counter()
        self._tasks: dict[str, tuple[RedisOperation[None], Step]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks) or not self.schedule.is_empty

    @property
    def is_done(self) -> bool:
        """Whether only failed models remain."""
        return not self.is_busy and self.schedule.delayed_until.keys() <= self.errors.keys()

    def start_prefetched(self, prefetched: Prefetched) -> None:
        """Start a task with the `prefetched` entries if their model is idle, or else queue it."""
        model = prefetched.model
        if model in self.processors and self._is_idle(model):
            self._resume_task(model, self._process_model(model, prefetched))
        else:
            self.schedule.enqueue([model], urgent=True)

    def pop_last_committed(self) -> ModelProcessor | None:
        """Return the processor that committed last, once, as soon as it is idle."""
        model = self._last_committed
        if not (model and self._is_idle(model)) or model in self.schedule.urgent:
            return None
        self._last_committed = ""
        return self.processors.get(model)

    def drop_unowned(self) -> None:
        """Drop the models that are not owned. One that has a task is dropped when that ends."""
        self.schedule.retain(self._is_owned)
        models = {*self.processors, *self.errors, *self._conflict_counts} - self._tasks.keys()
        for model in filterfalse(self._is_owned, models):
            self._drop_model(model)

    def run_step(self) -> None:
        """Start tasks up to the limits, and advance each task by one round trip."""
        self.schedule.enqueue_due()
        if not self.schedule.is_empty:
            self._start_tasks(MAX_URGENT_TASKS, urgent=True)
            self._start_tasks(MAX_TASKS, urgent=False)
        if self._tasks:
            self._advance_tasks()

    def _advance_tasks(self) -> None:
        requests: dict[str, Request] = {}
        other_steps: dict[str, Step] = {}
        # Newest first: their pages are learned while Redis executes the older tasks' commits.
        for model, (_, step) in reversed(self._tasks.items()):
            if isinstance(step, Request) and not step.durable:
                requests[model] = step
            else:
                other_steps[model] = step
        outcomes = self._executor.send_requests(requests)
        # Learn the page that each task read last, while Redis serves its next read.
        loaded = (model for model in requests if model in self.processors)
        errors = {m: _call_catching(self.processors[m].run_time_slice) for m in loaded}
        for model, outcome in outcomes:
            self._resume_task(model, self._tasks[model][0], errors.get(model) or outcome)
        for model, step in other_steps.items():
            result = _call_catching(partial(self._executor.run, _perform_step(step)))
            self._resume_task(model, self._tasks[model][0], result)

    def shut_down(self, timeout: float) -> None:
        """Complete partial commits, and store as many common views as `timeout` seconds allow."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and any(
            self.processors[model].has_partial_commit
            for model in self._tasks.keys() & self.processors.keys()
        ):
            self._advance_tasks()
        with suppress(ServerError):
            for model, processor in self.processors.items():
                if model not in self._tasks and time.monotonic() < deadline:
                    with suppress(StaleError, DamagedError):
                        self._executor.run(processor.store_common_views())

    def _is_idle(self, model: str) -> bool:
        return model not in self._tasks and model not in self.schedule.delayed_until

    def _start_tasks(self, max_tasks: int, urgent: bool) -> None:
        count = min(max_tasks - len(self._tasks), MAX_STARTS)
        for model in self.schedule.dequeue(count, urgent, excluded=self._tasks):
            self._resume_task(model, self._process_model(model))

    def _resume_task(self, model: str, task: RedisOperation[None], result: object = None) -> None:
        try:
            self._tasks[model] = task, resume_operation(task, result)
        except StopIteration:
            self._tasks.pop(model, None)
            if not self._is_owned(model):
                self._drop_model(model)

    def _drop_model(self, model: str) -> None:
        self.schedule.discard(model)
        for by_model in self.processors, self.source_processors, self.errors, self._conflict_counts:
            by_model.pop(model, None)

    def _process_model(self, model: str, entries: Prefetched | None = None) -> RedisOperation[None]:
        """The task for `model`. It never raises, so an error cannot affect the other models."""
        try:
            processor = self.processors.get(model) or (yield from self._load_processor(model))
            if processor and (yield from processor.process_pending(entries)):
                self.row_count += processor.committed_rows
                self._last_committed = model
                if notified := processor.notified_models:
                    self.schedule.enqueue(filter(self._is_owned, notified), urgent=True)
                    notified.clear()
                if delay := processor.commit_delay:
                    self.schedule.delay(model, delay)
                elif processor.may_have_backlog:
                    self.schedule.enqueue([model], urgent=True)
        except Exception as error:
            self.processors.pop(model, None)
            self.source_processors.pop(model, None)
            yield from self._handle_error(model, error)
        else:
            self._conflict_counts.pop(model, None)
            if self.errors.pop(model, None) and processor:
                log.info("%s: learning again", model)

    def _load_processor(self, model: str) -> RedisOperation[ModelProcessor | None]:
        if processor := (yield from load_processor(model, self._executor.database)):
            self.processors[model] = processor
            if processor.reader.source:
                self.source_processors[model] = processor
        return processor

    def _handle_error(self, model: str, error: Exception) -> RedisOperation[None]:
        """Schedule a reload of `model`: at once after a write conflict, and else after a delay."""
        is_conflict = isinstance(error, StaleError)
        self._conflict_counts[model] += is_conflict
        if is_conflict and self._conflict_counts[model] < MAX_CONFLICTS:
            self.schedule.enqueue([model], urgent=True)
            return
        self.schedule.delay(model, RETRY_DELAY)
        if isinstance(error, UnavailableError):
            self._on_outage(error)
        elif not is_conflict:
            unexpected = None if isinstance(error, StreamlrError) else error
            message = f"internal error: {error!r}" if unexpected else str(error)
            if self.errors.get(model) != message:
                log.error("%s: stopped learning: %s", model, message, exc_info=unexpected)
            self.errors[model] = message
            with suppress(ServerError):
                yield from report_error(get_redis_keys(model), message)


def _perform_step(step: Step) -> RedisOperation[object]:
    return (yield step)


def _call_catching(function: Callable[[], object]) -> object:
    """Return the result of `function`, or the exception that it raises."""
    try:
        return function()
    except Exception as error:
        return error
