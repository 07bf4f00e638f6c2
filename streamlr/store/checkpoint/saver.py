"""The choice of what each commit stores: always the journal, and sometimes regressions.

The method is a database's fuzzy checkpoint. A dirty regression, one that has changed since it was
saved, needs the journal from the commit that first changed it. While the journal is larger than
a quarter of the regressions, each commit saves those that have been dirty longest, and trims the
entries that none needs any more.
"""

import json
import math
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from streamlr.core.records.observations import Batch
from streamlr.engine.group import RegressionGroup
from streamlr.store.checkpoint import journal
from streamlr.store.checkpoint.commit import Commit
from streamlr.store.checkpoint.loader import StoredModel
from streamlr.store.checkpoint.regressions import SavedInfo, encode_regression, get_regression_field
from streamlr.store.checkpoint.replay import mark_dirty
from streamlr.store.schema.progress import Contents

MIN_REGRESSION_BYTES = 16_384  # what a regression counts as, saved or not
MIN_JOURNAL_BYTES = 65_536  # a lower limit would save a new model every few observations
SAVE_RATIO = 2  # bytes saved per byte journaled in a commit, so that saving catches up

# These bound the time for which one script blocks Redis.
MAX_SAVED_BYTES = 2 << 20
MAX_SAVED_PER_COMMIT = 1000
MAX_JOURNAL_BYTES_PER_WRITE = 1 << 18
MAX_DELETED_PER_WRITE = 500


class Saver:
    """Tracks a model's dirty regressions and its journal."""

    def __init__(self, stored: StoredModel) -> None:
        self._progress, self._saved = stored.progress, stored.saved
        self._dirty_since = stored.dirty_since
        self._version = stored.progress.version + 1  # of the next commit
        self._sum_of_versions = stored.progress.contents.sum_of_versions
        self.saved_bytes = sum(info.size for info in stored.saved.values())
        self._changes: deque[tuple[journal.Change, int]] = deque()  # unwritten, with their costs
        self._entry_ids: Iterator[bytes] | None = None
        self._entry_costs = deque(stored.entry_costs)  # including those of `_changes`
        self._journal_bytes = sum(cost for _, cost in stored.entry_costs)
        self._unwritten_bytes = 0
        self._save_deficit = 0  # the bytes to save for what has been journaled while saving is due
        self._encoded_fields: list[bytes] = []
        self._forced_keys: set[str] = set()
        self._obsolete_fields = set(stored.obsolete_fields)
        if stored.is_partial:  # any entry supersedes those of an earlier attempt at its version
            self.record_change(journal.KeyRemoval([]), [])

    @property
    def is_behind(self) -> bool:
        """Whether the next commit should only save, so that the journal stays within its limit."""
        return self._save_deficit > 0

    @property
    def has_large_journal_write(self) -> bool:
        return self._unwritten_bytes > MAX_JOURNAL_BYTES_PER_WRITE

    @property
    def has_obsolete_fields(self) -> bool:
        return bool(self._obsolete_fields)

    def has_work(self, group: RegressionGroup) -> bool:
        """Return whether regressions of `group` must be saved or deleted, even without input."""
        return bool(self._forced_keys or self._obsolete_fields) or self._is_save_due(len(group))

    def record_change(self, change: journal.Change, keys: Collection[str]) -> None:
        """Record that `change` has modified the regressions of `keys`."""
        cost = journal.estimate_cost(change, len(keys))
        self._changes.append((change, cost))
        self._entry_costs.append((self._version, cost))
        self._journal_bytes += cost
        self._unwritten_bytes += cost
        mark_dirty(self._dirty_since, keys, self._version)

    def record_batch(self, batch: Batch) -> None:
        self.record_change(batch, batch.keys.names if batch.keys else [""])
        if not batch.keys and self._is_too_long(1):
            self.force_save("")  # this releases the batch, so that the next can reuse its memory

    def record_removal(self, keys: list[str]) -> None:
        self.record_change(journal.KeyRemoval(keys), [])
        self._forced_keys.difference_update(keys)
        for key in keys:
            self._dirty_since.pop(key, None)
            if self._discard_saved(key):
                self._obsolete_fields.add(get_regression_field(key))
        self._trim_journal()

    def force_save(self, key: str) -> None:
        """Make the next commit save `key`, as after a change that the journal cannot express."""
        self._forced_keys.add(key)
        self._dirty_since.pop(key, None)
        self._trim_journal()

    def encode_regressions(self, group: RegressionGroup) -> Iterator[None]:
        """Encode the forced and then the oldest regressions for `write`, yielding after each."""
        forced, self._forced_keys = self._forced_keys, set()
        for key in filter(group.__contains__, forced):
            self._encode_regression(group, key)
            yield
        if self._is_save_due(len(group)):
            self._save_deficit += SAVE_RATIO * self._unwritten_bytes
            budget = MAX_SAVED_BYTES
            for key in list(islice(self._dirty_since, MAX_SAVED_PER_COMMIT)):
                size = self._encode_regression(group, key)
                budget, self._save_deficit = budget - size, max(self._save_deficit - size, 0)
                if budget <= 0:
                    break
                yield
        self._trim_journal()
        if not self._is_save_due(len(group)):
            self._save_deficit = 0

    def write_journal(self, commit: Commit) -> None:
        """Add to `commit` the next journal entries, up to about MAX_JOURNAL_BYTES_PER_WRITE."""
        self._entry_ids = entry_ids = self._entry_ids or journal.generate_entry_ids(self._version)
        remaining_bytes = max(self._unwritten_bytes - MAX_JOURNAL_BYTES_PER_WRITE, 0)
        while self._unwritten_bytes > remaining_bytes:
            change, cost = self._changes.popleft()
            commit.add("XADD", commit.keys.journal, next(entry_ids), *journal.encode_change(change))
            self._unwritten_bytes -= cost

    def write(self, commit: Commit, fields: list[Any]) -> None:
        """Add to `commit` the rest of the journal, the progress, and the encoded regressions.

        One HSET holds the progress, the regressions and the checkpoint's other `fields`. The writes
        before it can be repeated and the model does not depend on those after it, so the model
        stays valid if Redis replays only a part of the commit.
        """
        keys, progress, obsolete = commit.keys, self._progress, self._obsolete_fields
        previous_start, start = progress.contents.journal_start, self._trim_journal()
        progress.contents = Contents(self._sum_of_versions, start, len(self._entry_costs))
        if obsolete:
            fields += "gone", json.dumps({progress.epoch: [name.decode() for name in obsolete]})
        self.write_journal(commit)
        fields += self._encoded_fields
        commit.add("HSET", keys.checkpoint, "ledger", progress.dump(), *fields)
        if obsolete:
            self.write_deletions(commit)
        if start > previous_start:
            commit.add("XTRIM", keys.journal, "MINID", start)
        self._encoded_fields, self._entry_ids = [], None
        self._version += 1

    def write_deletions(self, commit: Commit) -> None:
        """Add to `commit` the deletion of some obsolete fields, which `write` has listed."""
        obsolete = self._obsolete_fields
        fields = [obsolete.pop() for _ in range(min(len(obsolete), MAX_DELETED_PER_WRITE))]
        commit.add("HDEL", commit.keys.checkpoint, *fields, *([] if obsolete else ["gone"]))

    def _is_save_due(self, regression_count: int) -> bool:
        oldest = next(iter(self._dirty_since.values()), math.inf)
        return oldest <= self._progress.flush_version or self._is_too_long(regression_count)

    def _is_too_long(self, regression_count: int) -> bool:
        """Return whether the journal exceeds its limit for `regression_count` regressions."""
        regression_bytes = max(self.saved_bytes, regression_count * MIN_REGRESSION_BYTES)
        return self._journal_bytes > max(regression_bytes // 4, MIN_JOURNAL_BYTES)

    def _trim_journal(self) -> int:
        """Drop the entries that no regression needs, and return the first version that one does."""
        start, costs = next(iter(self._dirty_since.values()), self._version + 1), self._entry_costs
        while costs and costs[0][0] < start:
            self._journal_bytes -= costs.popleft()[1]
        if not costs:
            self._changes.clear()
            self._unwritten_bytes = 0
        return start

    def _encode_regression(self, group: RegressionGroup, key: str) -> int:
        """Encode the regression of `key` for the next commit, and return its size."""
        field, value = get_regression_field(key), encode_regression(group, key, self._version)
        self._discard_saved(key)
        self._saved[key] = SavedInfo(self._version, len(value))
        self._sum_of_versions += self._version
        self.saved_bytes += len(value)
        self._dirty_since.pop(key, None)
        self._obsolete_fields.discard(field)
        self._encoded_fields += field, value
        return len(value)

    def _discard_saved(self, key: str) -> bool:
        """Subtract the saved regression of `key` from the totals, and return whether it had one."""
        if info := self._saved.pop(key, None):
            self._sum_of_versions -= info.version
            self.saved_bytes -= info.size
        return info is not None
