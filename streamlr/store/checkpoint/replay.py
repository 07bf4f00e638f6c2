"""Reconstruction of a RegressionGroup from its saved regressions and its journal."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import compress, filterfalse

import numpy as np

from streamlr.core.records.events import Event
from streamlr.core.records.keys import Keys
from streamlr.core.records.observations import Batch
from streamlr.core.records.settings import Settings
from streamlr.engine.group import RegressionGroup
from streamlr.engine.ordering import replay_time
from streamlr.errors import ConflictError, DamagedError, InputError
from streamlr.store.checkpoint import journal
from streamlr.store.checkpoint.regressions import SavedRegression
from streamlr.store.streams.entries import Entry

TIME_SLICE = 0.005  # seconds, after which a worker attends to its other models and its lease


def filter_by_key(batch: Batch, is_included: Callable[[str], bool]) -> Batch | None:
    """Return the rows of `batch` whose key `is_included`, or None if there are none."""
    if batch.keys is None:
        return batch if is_included("") else None
    names, codes = batch.keys
    included = np.fromiter(map(is_included, names), bool, len(names))
    if included.all():
        return batch
    rows = np.flatnonzero(included[codes])
    if not len(rows):
        return None
    keys = Keys(list(compress(names, included.tolist())), (included.cumsum() - 1)[codes[rows]])
    return batch.take(rows)._replace(keys=keys)


def mark_dirty(dirty_since: dict[str, int], keys: Iterable[str], version: int) -> None:
    """Record `version` in `dirty_since` for each of `keys` that is not dirty yet."""
    dirty_since.update(dict.fromkeys(filterfalse(dirty_since.__contains__, keys), version))


class Replay:
    """Loads each regression after the commit that saved it, so that it skips earlier entries.

    If `only_key` is not None, the group gets only that key.
    """

    def __init__(
        self,
        settings: Settings,
        saved: list[SavedRegression],
        entries: list[Entry],
        only_key: str | None,
    ) -> None:
        self._settings, self._only_key, self._entries = settings, only_key, deque(entries)
        self._saved = deque(sorted(saved, key=lambda each: (each.info.version, each.key)))
        self._unloaded_keys = {each.key for each in saved}
        self.group = RegressionGroup(journal.find_initial_settings(entries) or settings)
        self.dirty_since: dict[str, int] = {}
        """For each regression that the journal has changed, the first version that did so."""
        self.entry_costs: list[tuple[int, int]] = []
        """The version and the cost of each replayed entry."""
        self.events: list[Event] = []
        """Those that the replayed observations have raised."""

    def run_time_slice(self) -> bool:
        """Work for up to TIME_SLICE, and return whether any work remains."""
        deadline = time.monotonic() + TIME_SLICE
        try:
            while self._saved or self._entries:
                self._replay_next()
                if time.monotonic() > deadline:
                    return True
            self.group.settings = self._settings
        except ConflictError, InputError:
            raise DamagedError("the checkpoint was made with other settings") from None
        return False

    def _replay_next(self) -> None:
        """Load the next regression or apply the next entry, whichever is older."""
        saved, entries, group = self._saved, self._entries, self.group
        if not entries or (saved and saved[0].info.version < journal.get_version(entries[0])):
            key, _, data = saved.popleft()
            group.load(key, data)
            self._unloaded_keys.remove(key)
            return
        entry = entries.popleft()
        with replay_time.set(journal.get_commit_time(entry)):
            self._apply_change(journal.decode_change(entry), journal.get_version(entry))

    def _apply_change(self, change: journal.Change, version: int) -> None:
        group = self.group
        cost = journal.estimate_cost(change, len(group) + len(self._unloaded_keys))
        self.entry_costs.append((version, cost))
        if isinstance(change, journal.SettingsChange):
            group.settings = change.after
            mark_dirty(self.dirty_since, group, version)
        elif isinstance(change, journal.KeyRemoval):
            for key in filter(group.__contains__, change.keys):
                group.remove(key)
                self.dirty_since.pop(key, None)
            removed = set(change.keys)
            self.events = [event for event in self.events if event.key not in removed]
        elif isinstance(change, journal.RangeRemoval):
            for key in (keys := list(filter(group.__contains__, change.keys))):
                group.forget_range(key, change.since, change.until)
            mark_dirty(self.dirty_since, keys, version)
        elif batch := filter_by_key(change, self._is_included):
            self.events += group.learn(batch)
            mark_dirty(self.dirty_since, batch.keys.names if batch.keys else [""], version)

    def _is_included(self, key: str) -> bool:
        return key not in self._unloaded_keys and self._only_key in (None, key)
