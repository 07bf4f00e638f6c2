"""The queues of models that wait to be processed."""

import math
import time
from collections.abc import Callable, Container, Iterable
from itertools import islice


class Schedule:
    """An urgent queue for models known to have input, a routine queue, and delayed models."""

    def __init__(self) -> None:
        self.urgent: dict[str, None] = {}  # ordered sets
        self._routine: dict[str, None] = {}
        self.delayed_until: dict[str, float] = {}
        """By `time.monotonic`."""
        self.next_due_at = math.inf
        """When the first delay ends."""

    @property
    def is_empty(self) -> bool:
        return not (self.urgent or self._routine)

    def enqueue(self, models: Iterable[str], urgent: bool = False) -> None:
        """Queue `models`, except those that are delayed, which are queued when their delay ends."""
        queue = self.urgent if urgent else self._routine
        for model in models:
            if model not in self.delayed_until:
                queue[model] = None

    def delay(self, model: str, seconds: float) -> None:
        """Queue `model` after `seconds`, and not before."""
        self._remove(model)
        self.delayed_until[model] = due_at = time.monotonic() + seconds
        self.next_due_at = min(self.next_due_at, due_at)

    def enqueue_due(self) -> None:
        """Queue the models whose delay has ended."""
        if (now := time.monotonic()) >= self.next_due_at:
            for model in [model for model, due_at in self.delayed_until.items() if due_at <= now]:
                del self.delayed_until[model]
                self._routine[model] = None
            self.next_due_at = min(self.delayed_until.values(), default=math.inf)

    def dequeue(self, max_count: int, urgent: bool, excluded: Container[str]) -> list[str]:
        """Pop up to `max_count` models that are not `excluded` from one queue."""
        queue = self.urgent if urgent else self._routine
        models = list(islice((each for each in queue if each not in excluded), max(max_count, 0)))
        for model in models:
            self._remove(model)
        return models

    def retain(self, is_owned: Callable[[str], bool]) -> None:
        for model in {*self.urgent, *self._routine, *self.delayed_until}:
            if not is_owned(model):
                self.discard(model)

    def discard(self, model: str) -> None:
        self._remove(model)
        self.delayed_until.pop(model, None)

    def _remove(self, model: str) -> None:
        self.urgent.pop(model, None)
        self._routine.pop(model, None)
