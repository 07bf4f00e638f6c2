"""The processing of one model: read, decode, learn, commit."""

import math
import time
from collections.abc import Iterator

from streamlr.core.durations import parse_duration
from streamlr.core.records.times import get_time_order
from streamlr.errors import DamagedError
from streamlr.store.checkpoint.commit import Commit, report_error
from streamlr.store.models.logs import delete_duplicate_entries
from streamlr.store.schema.keys import Address, get_redis_keys
from streamlr.store.schema.progress import generate_token
from streamlr.store.schema.requests import CommandResult
from streamlr.store.streams import packed, plain
from streamlr.store.streams.entries import Entry, EntryKind, split_into_runs
from streamlr.store.streams.notifications import Prefetched
from streamlr.store.streams.reader import InputReader, Page
from streamlr.store.streams.rejections import Origin
from streamlr.transport.operation import Compute, RedisOperation
from streamlr.transport.protocol import pairs_to_dict
from streamlr.worker.commands import execute_command
from streamlr.worker.log import log
from streamlr.worker.replies import Replies
from streamlr.worker.slices import TIME_SLICE
from streamlr.worker.transaction import ModelTransaction

# A larger commit costs less per observation, but takes more memory and is published later.
MAX_COMMIT_ENTRIES = 131_072
ENTRIES_PER_KEY = 10  # raises that limit, since a commit publishes each changed key
MAX_COMMIT_COMMANDS = 256
MAX_COMMIT_VALUES = 4_000_000  # of x and y; a quarter of that with keys
LARGE_REGRESSION_BYTES = 1 << 20  # each multiple of this size adds MAX_COMMIT_VALUES,
MAX_COMMIT_SCALE = 3  # up to this factor, since a large regression is slow to save

# A commit has a fixed cost in time and journal space. After a small one, a model is delayed so that
# observations accumulate, if they arrive faster than it commits or if it has many keys, which make
# its totals slow. A longer delay saves work, and publishes the State later. In seconds:
COMMIT_DELAY, COMMIT_DELAY_PER_KEY, MAX_COMMIT_DELAY = 0.001, 2e-6, 0.1
MIN_KEYS_FOR_DELAY = 1000
SMALL_COMMIT_ROWS = 1000
MAX_EXPIRY_INTERVAL = 60  # seconds between checks for idle keys


class ModelProcessor:
    """Processes one model. After any error it no longer matches Redis, and must be replaced."""

    def __init__(
        self,
        transaction: ModelTransaction,
        reader: InputReader,
        replies: Replies,
        token: bytes,
        database: int,
    ) -> None:
        self.model, self.progress, self.reader = reader.model, transaction.progress, reader
        self._transaction, self._replies = transaction, replies
        self._token, self._next_token = token, generate_token()
        self._keys, self._database = get_redis_keys(self.model), database
        self._commands: dict[bytes, bytes] = {}
        self._computation: Iterator[None] | None = None  # it yields wherever it can pause
        self._has_changed = transaction.has_work  # whether the next commit is a new version
        self._may_have_stored_error, self._expects_single_entry = True, False
        self.recovery_run_id = ""
        """Set until the model has recovered from a restart of Redis."""
        self.notified_models: list[str] = []
        """The models to which it has given input. The caller clears this."""
        self._stream_length = 0  # of the input stream after the last commit
        self._logged_lost, self._logged_rejected = self.progress.lost, 0
        self.has_partial_commit = False
        """Whether a commit in several scripts is in progress."""
        self.committed_rows = 0
        """The number of observations in the last commit."""
        self.next_expiry_at = 0.0 if transaction.group.settings.key_expiry else math.inf
        """The Unix time at which to check for idle keys."""

    @property
    def commit_delay(self) -> float:
        """Seconds to wait after the last commit."""
        key_count, rows = len(self._transaction.group), self.committed_rows
        is_small = 0 < rows < SMALL_COMMIT_ROWS and self._stream_length < SMALL_COMMIT_ROWS
        if not is_small or self.reader.is_reading:
            return 0
        if key_count >= MIN_KEYS_FOR_DELAY:
            return min(key_count * COMMIT_DELAY_PER_KEY, MAX_COMMIT_DELAY)
        return COMMIT_DELAY if rows > 1 and self._stream_length else 0

    @property
    def may_have_backlog(self) -> bool:
        """Whether it must run again after the last commit, even without a notification."""
        reader = self.reader
        return bool(self._stream_length or reader.source) or reader.is_reading or self._has_work

    def process_pending(self, prefetched: Prefetched | None = None) -> RedisOperation[bool]:
        """Learn and commit up to one commit's worth of input. Return whether there was any work.

        If `prefetched` holds the next entries, nothing more is read, and only the commit verifies
        that the model and its stream are unchanged.
        """
        if self._expects_single_entry:  # one command reads it, where a pass takes seven
            prefetched = prefetched or (yield from self.reader.read_single_entry())
            self._expects_single_entry = False
        if self._transaction.saver.is_behind:
            self._has_changed = True
        elif prefetched and self.reader.accept_prefetched(prefetched):
            self._computation, self._has_changed = self._learn_page(Page(prefetched.entries)), True
            yield from self._finish_computation()
        else:
            yield from self._read_and_learn()
        if self.recovery_run_id and self._has_changed:
            self.progress.flush_version = self.progress.version + 1
        if has_work := self._has_work:
            yield from self._commit()  # which clears a stored error
        elif self._may_have_stored_error:
            yield from report_error(self._keys, None)
        self._may_have_stored_error = False
        if self.recovery_run_id and not self.reader.is_reading:
            yield from self._finish_recovery()
        return has_work or self._has_changed

    def run_time_slice(self) -> None:
        """Continue the computation for TIME_SLICE. It does no I/O: a read can overlap it."""
        if self._computation:
            deadline = time.monotonic() + TIME_SLICE
            for _ in self._computation:
                if time.monotonic() > deadline:
                    return
            self._computation = None

    def store_common_views(self) -> RedisOperation[None]:
        """Store the views that readers are likely to need once no worker is running."""
        if self.progress.version and not self._has_changed and not self.reader.is_reading:
            self._replies.request_common_views(self._transaction.group, self.progress.version)
            if self._replies.has_work:
                yield from self._commit()

    @property
    def _has_work(self) -> bool:
        return self._has_changed or self._replies.has_work

    def _read_and_learn(self) -> RedisOperation[None]:
        """Begin or continue the passes over the streams, and learn until the commit is full."""
        reader, entry_count = self.reader, 0
        if not reader.is_reading:
            self._commands, view_requests = yield from reader.begin_passes(self._token)
            self._replies.add_view_requests(view_requests)
        self._has_changed |= reader.is_reading
        self._expects_single_entry = self.committed_rows == 1 and not self._has_work
        while reader.has_unread_pages and not self._is_commit_full(entry_count):
            page = yield from reader.read_page()  # the caller runs a time slice meanwhile
            while self._computation:
                yield Compute(self.run_time_slice)
            self._computation, entry_count = self._learn_page(page), entry_count + len(page.entries)
            del page  # so that it is freed as soon as it has been learned
        yield from self._finish_computation()
        if not reader.has_unread_pages:
            reader.finish_passes()
            while self._commands:
                error = DamagedError("the command was removed from the stream before it was read")
                self._replies.results[self._commands.popitem()[0]] = CommandResult.from_error(error)
            self._expire_keys()

    def _finish_recovery(self) -> RedisOperation[None]:
        """Complete the first pass after a restart of Redis, which may have followed a power cut.

        Redis skips a commit that was torn, but replays its fragment at the following start, before
        the commits that replaced it. Those must therefore overwrite whatever it may have written.
        They have flushed every regression that it could have saved. One more commit now republishes
        the State and the keys, which also expires its views. If the fragment has been replayed
        already, this deletes the duplicates that it left in the logs.
        """
        transaction, progress = self._transaction, self.progress
        if progress.version and (progress.run_id or progress.flush_version):
            yield from delete_duplicate_entries(self.model)
            self._has_changed = True
            if transaction.group.settings.key_field:
                transaction.statistics.mark_changed(transaction.group)
        progress.run_id, self.recovery_run_id = self.recovery_run_id, ""

    def _finish_computation(self) -> RedisOperation[None]:
        """Complete the pending computation. Other models run between its time slices."""
        self.run_time_slice()
        while self._computation:
            yield Compute(self.run_time_slice)

    def _learn_page(self, page: Page) -> Iterator[None]:
        """Decode and learn `page`: plain entries from XADD, packed ones from a client, commands."""
        if not page.entries:
            return
        transaction = self._transaction
        for run in split_into_runs(page.entries, all_plain=page.source is not None):
            if run.kind is EntryKind.PLAIN:
                settings = transaction.group.settings
                fields = plain.get_field_names(settings.features, settings.key_field, page.source)
                for entries, batch in plain.decode_plain_run(run, fields):
                    yield from transaction.learn_batch(batch, Origin(entries, fields))
            elif run.kind is EntryKind.PACKED:
                yield from self._learn_packed_entry(run.entries[0])
            else:
                self._execute_command(run.entries[0])
            yield

    def _is_commit_full(self, entry_count: int) -> bool:
        transaction, settings = self._transaction, self._transaction.group.settings
        scale = min(1 + transaction.saver.saved_bytes // LARGE_REGRESSION_BYTES, MAX_COMMIT_SCALE)
        max_values = MAX_COMMIT_VALUES // 4 if settings.key_field else MAX_COMMIT_VALUES * scale
        return (
            entry_count >= max(MAX_COMMIT_ENTRIES, ENTRIES_PER_KEY * len(transaction.group))
            or transaction.row_count * (settings.width + 1) >= max_values
            or len(self._replies.results) >= MAX_COMMIT_COMMANDS
        )

    def _learn_packed_entry(self, entry: Entry) -> Iterator[None]:
        transaction, origin = self._transaction, Origin([entry])
        receipt = pairs_to_dict(entry[1]).get(packed.RECEIPT_FIELD)
        if receipt and self.reader.is_duplicate(receipt):
            return
        try:
            batch = packed.unpack_entry(entry, transaction.group.settings.key_field, bool(receipt))
            packed.check_rounding_errors(batch)
        except packed.MalformedError as error:
            row_count = packed.count_malformed_rows(entry)
            transaction.reject_entry(origin, row_count, f"malformed packed entry: {error}")
            return
        if receipt and len(batch.y):
            self.reader.count_pushed_entry(len(batch.y))
        elif (order := get_time_order(batch)) is not None:  # a client has sorted its whole push
            batch, origin = batch.take(order), Origin([entry], order=order)
        yield from transaction.learn_batch(batch, origin)

    def _execute_command(self, entry: Entry) -> None:
        command_id = entry[1][1]
        if (body := self._commands.pop(command_id, None)) is None:
            self._transaction.reject_entry(Origin([entry]), 1, "no client has sent this command")
            return
        self._replies.results[command_id] = execute_command(self._transaction, body)
        self.next_expiry_at = 0

    def _expire_keys(self) -> None:
        """Delete idle keys. Call it between passes, when no key has unread entries."""
        transaction, now = self._transaction, time.time()
        if now < self.next_expiry_at:
            return
        self.next_expiry_at = math.inf
        if expiry := transaction.group.settings.key_expiry:
            seconds = parse_duration(str(expiry))
            if keys := transaction.statistics.find_idle_keys(now - seconds):
                transaction.remove_keys(keys)
                self._has_changed = True
            self.next_expiry_at = now + min(seconds / 10, MAX_EXPIRY_INTERVAL)

    def _commit(self) -> RedisOperation[None]:
        """Commit, in several scripts if one would block Redis for long. Each of them is fenced."""
        transaction, saver = self._transaction, self._transaction.saver
        if self._has_changed and saver.has_work(transaction.group):
            self._computation = saver.encode_regressions(transaction.group)
            yield from self._finish_computation()
        if transaction.is_too_large:
            yield from self._write_parts()
        commit = Commit(self._keys, self._database)
        if self._has_changed:
            commit.last_read = self.reader.pop_last_read()
            transaction.write(commit, ["token", self._next_token])
        else:
            commit.add("HSET", self._keys.checkpoint, "token", self._next_token)
        if self._replies.has_work:
            self._replies.write(commit, transaction.group, self.progress.version)
        self._replies.add_view_requests((yield from self._execute_commit(commit)))
        while saver.has_obsolete_fields:
            saver.write_deletions(commit := Commit(self._keys))
            yield from self._execute_part(commit)
        self.committed_rows, self.has_partial_commit = transaction.row_count, False
        self._log_commit()
        transaction.clear()
        self._has_changed = transaction.has_work

    def _write_parts(self) -> RedisOperation[None]:
        """Write the parts of a large commit. Each is built while Redis executes the last."""
        transaction, parts = self._transaction, list[Commit]()

        def build_part() -> Iterator[None]:
            if transaction.is_too_large:
                parts.append(Commit(self._keys))
                transaction.write_part(parts[-1])
            yield from ()  # one part is not divided further

        self._computation = build_part()
        yield from self._finish_computation()
        while parts:
            self._computation = build_part()
            yield from self._execute_part(parts.pop())
            yield from self._finish_computation()

    def _execute_part(self, commit: Commit) -> RedisOperation[list[Entry]]:
        commit.add("HSET", self._keys.checkpoint, "token", self._next_token)
        self.has_partial_commit = True
        return self._execute_commit(commit)

    def _execute_commit(self, commit: Commit) -> RedisOperation[list[Entry]]:
        """Execute `commit`, which stores the next token. Return the pending requests for views."""
        marker = self.progress.input_stream.marker
        self._stream_length, view_requests = yield from commit.execute(self._token, marker)
        self._token, self._next_token = self._next_token, generate_token()
        return view_requests

    def _log_commit(self) -> None:
        model, transaction, progress = self.model, self._transaction, self.progress
        for event in transaction.events:
            name = Address(model, event.key).name
            log.info("%s: %s%s: %s", name, "major " * event.major, event.kind, event.message)
        if lost_count := progress.lost - self._logged_lost:
            log.warning("%s: %d observations were removed unread", model, lost_count)
            self._logged_lost = progress.lost
        if transaction.rejections:
            total = progress.totals.rejected + transaction.group.rejected
            if total.bit_length() > self._logged_rejected.bit_length():  # once per doubling
                reason = progress.last_reason
                log.warning("%s: %d rejected so far; the last: %s", model, total, reason)
                self._logged_rejected = total
