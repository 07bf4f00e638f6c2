"""Reading of a model's input stream and source, with an exact count of lost entries.

A stream is read in passes, each up to the last id that it had when the pass began. Every entry up
to that id is either read or has been removed. At the end of a pass, the stream's `entries-added`
minus the number of entries read is therefore exactly the number lost.

The input stream's *marker* is an unused consumer group with a random name. It distinguishes the
stream from one that was deleted and created again under the same key.
"""

import re
from typing import NamedTuple

from streamlr.store.schema.definition import Source
from streamlr.store.schema.keys import get_redis_keys
from streamlr.store.schema.progress import (
    PUSH_COUNT_FIELDS,
    Cursor,
    LastRead,
    Progress,
    PushCount,
    StaleError,
    generate_token,
)
from streamlr.store.schema.requests import COMMAND_FIELD
from streamlr.store.streams.entries import Entry
from streamlr.store.streams.info import (
    MARKER_PREFIX,
    StreamInfo,
    parse_stream_info,
    read_stream_info,
)
from streamlr.store.streams.notifications import PollTarget, Prefetched
from streamlr.transport.operation import (
    RedisOperation,
    execute_commands,
    execute_unchecked,
    read_snapshot,
)
from streamlr.transport.protocol import build_eval, check_replies, pairs_to_dict

# XRANGE limits a page by entries, and an entry may hold 20 bytes or 2 MB. A pass therefore first
# estimates how many unread bytes are in large entries.
MAX_PAGE_ENTRIES = 4096
MAX_PAGE_STRINGS = 40_000  # ids, names and values; more would not stay in the CPU cache
TARGET_PAGE_BYTES = 2 << 20  # on average; Redis prepares one page while the worker learns another
MAX_PAGE_BYTES = 32 << 20
SAFE_PAGE_ENTRIES = MAX_PAGE_BYTES // (2 << 20)  # of the largest size
NODE_BYTES = 5000  # Redis stores small entries in nodes of at most 4 KB, and a large one alone
MAX_NODES_PER_ENTRY = 10
MIN_ROW_BYTES = 16  # of a packed observation
LARGE_VALUE_BYTES = 1000

MIN_REMEMBERED_RECEIPTS = 100_000


class StreamPass:
    """Advances `cursor` to the last entry in `info`."""

    def __init__(self, key: bytes, cursor: Cursor, info: StreamInfo) -> None:
        self._key, self._cursor, self._info = key, cursor, info
        cursor.added = info.added
        strings = info.first_entry[1] if info.first_entry else []
        entries_in_cache = MAX_PAGE_STRINGS // (1 + len(strings))
        self._max_entries = max(min(entries_in_cache, MAX_PAGE_ENTRIES), SAFE_PAGE_ENTRIES)
        self._large_bytes = 0

    @property
    def is_complete(self) -> bool:
        return self._cursor.position == self._info.last_id

    def measure_size(self, packed_row_count: int = 0) -> RedisOperation[None]:
        """Estimate the unread bytes in large entries, given `packed_row_count` packed rows."""
        info, unread_count = self._info, self._info.added - self._cursor.consumed
        sizes = [sum(map(len, entry[1])) for entry in (info.first_entry, info.last_entry) if entry]
        self._large_bytes = min(info.node_count, unread_count) * max(sizes, default=0)
        # MEMORY USAGE visits every node, which is too slow for a few new entries in a long source.
        is_affordable = info.node_count <= MAX_NODES_PER_ENTRY * unread_count
        if min(info.node_count, unread_count) > SAFE_PAGE_ENTRIES and is_affordable:
            command = ("MEMORY", "USAGE", self._key, "SAMPLES", 0)
            (usage,) = yield from execute_unchecked(self._key, command)
            if isinstance(usage, int):
                self._large_bytes = usage - info.node_count * NODE_BYTES
        self._large_bytes = max(self._large_bytes, packed_row_count * MIN_ROW_BYTES)

    def read_entries(self) -> RedisOperation[list[Entry]]:
        """Read the next page, and advance the cursor past it."""
        key, cursor, info = self._key, self._cursor, self._info
        if info.first_entry and info.first_entry[0].decode() == info.last_id:
            count, entries = 1, [info.first_entry]  # XINFO has returned the only entry
        else:
            count = self._get_page_size(min(info.added - cursor.consumed, info.length))
            command = ("XRANGE", key, "(" + cursor.position, info.last_id, "COUNT", count)
            (entries,) = yield from execute_commands(key, command)
        cursor.position = entries[-1][0].decode() if len(entries) == count else info.last_id
        cursor.consumed += len(entries)
        if count < self._max_entries:
            sizes = (len(string) for _, fields in entries for string in fields)
            self._large_bytes -= sum(size for size in sizes if size > LARGE_VALUE_BYTES)
        return entries

    def finish(self) -> int:
        """End the pass, and return the number of lost entries."""
        lost_count = max(self._info.added - self._cursor.consumed, 0)
        self._cursor.consumed = self._info.added
        return lost_count

    def _get_page_size(self, unread_count: int) -> int:
        """Return how many entries hold TARGET_PAGE_BYTES, if the large ones are evenly spread."""
        if self._large_bytes <= TARGET_PAGE_BYTES:
            return self._max_entries
        limit = self._max_entries if self._large_bytes <= MAX_PAGE_BYTES else SAFE_PAGE_ENTRIES
        return min(1 + unread_count * TARGET_PAGE_BYTES // self._large_bytes, limit)


class Page(NamedTuple):
    """The entries from one read."""

    entries: list[Entry]
    source: Source | None = None
    """None if they are from the input stream."""


def mark_input_stream(model: str) -> RedisOperation[tuple[bool, bool, str]]:
    """Add a marker to the input stream of `model` if it has none.

    Return whether one was added, whether the stream exists, and the server's run id or "".
    """
    stream = get_redis_keys(model).input_stream
    mark = build_eval("mark", [stream], MARKER_PREFIX, MARKER_PREFIX + generate_token())
    commands = mark, ("EXISTS", stream), ("INFO", "server")
    *replies, info = yield from execute_unchecked(stream, *commands)
    was_marked, exists = map(bool, check_replies(replies))
    return was_marked, exists, "".join(re.findall(r"run_id:(\w+)", str(info)))


class InputReader:
    """Reads both inputs of a model, and updates the cursors and `lost` in its Progress."""

    def __init__(
        self, model: str, progress: Progress, source: Source | None, has_input_stream: bool
    ) -> None:
        self._keys, self._progress, self.source = get_redis_keys(model), progress, source
        self.model, self._has_input_stream = model, has_input_stream
        self._pushed = PushCount()
        self._receipts: tuple[set[bytes], set[bytes]] = set(), set()  # older and newer
        self._input_pass: StreamPass | None = None
        self._source_pass: StreamPass | None = None
        self._committed = progress.input_stream.position, progress.input_stream.consumed

    @property
    def is_reading(self) -> bool:
        """Whether a pass is in progress."""
        return bool(self._input_pass or self._source_pass)

    @property
    def has_unread_pages(self) -> bool:
        return any(each and not each.is_complete for each in (self._source_pass, self._input_pass))

    def get_poll_targets(self, is_tracked: bool) -> list[PollTarget]:
        """Return what to poll: the source, and the model's own keys unless it `is_tracked`."""
        model, keys, progress = self.model, self._keys, self._progress
        targets = []
        if self.source and progress.source:
            targets.append(PollTarget(model, self.source.key.encode(), progress.source.position))
        if not is_tracked:
            targets.append(PollTarget(model, keys.input_stream, progress.input_stream.position))
            targets.append(PollTarget(model, keys.view_requests, "0"))
            if progress.version:
                targets.append(PollTarget(model, keys.state, None))  # a reset deletes it
        return targets

    def begin_passes(self, token: bytes) -> RedisOperation[tuple[dict[bytes, bytes], list[Entry]]]:
        """Begin a pass over each stream that has new entries, if the model still has `token`.

        Return the commands in this pass by id, and the requests for views. The source is inspected
        second and read first, so a command follows every entry that was in it when it was sent.
        """
        keys, progress = self._keys, self._progress
        stream_info, groups, fields, commands, view_requests = yield from read_snapshot(
            (keys.input_stream, keys.checkpoint, keys.commands, keys.view_requests),
            ("XINFO", "STREAM", keys.input_stream),
            ("XINFO", "GROUPS", keys.input_stream),
            ("HMGET", keys.checkpoint, "token", *PUSH_COUNT_FIELDS),
            ("HGETALL", keys.commands),
            ("XRANGE", keys.view_requests, "-", "+"),
        )
        if isinstance(fields, Exception) or (fields[0] or b"") != token:
            raise StaleError
        info = parse_stream_info(keys.input_stream, stream_info, groups)
        if not info.marker and (info.added or self._has_input_stream):
            raise StaleError  # the stream was deleted, or is new and is marked by loading again
        self._pushed, self._receipts = PushCount.load(*fields[1:]), (set(), set())
        check_replies([commands], keys.commands)
        check_replies([view_requests], keys.view_requests)

        if is_recreated := progress.input_stream.marker not in ("", info.marker):
            progress.input_stream = self._restart_cursor(progress.input_stream)
            self._committed = progress.input_stream.position, 0
        cursor = progress.input_stream
        counts = cursor.consumed, progress.pushed_entries
        if is_recreated or commands or (info.added, self._pushed.entries) != counts:
            cursor.marker = info.marker
            self._input_pass = StreamPass(keys.input_stream, cursor, info)
            yield from self._input_pass.measure_size(progress.count_unread_extra(self._pushed))
        if self.source:
            yield from self._begin_source_pass(self.source.key.encode())
        return pairs_to_dict(commands), view_requests

    def read_page(self) -> RedisOperation[Page]:
        if self._source_pass and not self._source_pass.is_complete:
            return Page((yield from self._source_pass.read_entries()), self.source)
        assert self._input_pass
        return Page((yield from self._input_pass.read_entries()))

    def read_single_entry(self) -> RedisOperation[Prefetched | None]:
        """Return the input stream's entry if it is the only one since the last commit."""
        cursor = self._progress.input_stream
        if self.source or not cursor.marker:
            return None
        info = yield from read_stream_info(self._keys.input_stream)
        if (info.length, info.added) != (1, cursor.consumed + 1) or not info.first_entry:
            return None
        return Prefetched(self.model, cursor.position, [info.first_entry])

    def accept_prefetched(self, prefetched: Prefetched) -> bool:
        """Advance past `prefetched` and return True, if its entries are next and need no pass."""
        cursor, entries = self._progress.input_stream, prefetched.entries
        is_next = prefetched.after_id == cursor.position and not self.is_reading
        if not (is_next and entries) or any(COMMAND_FIELD in fields for _, fields in entries):
            return False
        cursor.position = entries[-1][0].decode()
        cursor.consumed += len(entries)
        cursor.added = max(cursor.added, cursor.consumed)
        return True

    def pop_last_read(self) -> LastRead:
        """Return how far the input stream has been read, if it has been since the last call."""
        cursor = self._progress.input_stream
        (position, consumed), self._committed = self._committed, (cursor.position, cursor.consumed)
        if cursor.position == position:
            return LastRead()
        return LastRead(cursor.position, min(consumed + 1, cursor.consumed))

    def is_duplicate(self, receipt: bytes) -> bool:
        """Record `receipt`, and return whether it has already occurred in this pass.

        If an append-only file ends inside a transaction, Redis skips that transaction at its next
        start, but replays the fragment at the start after that. A push that was retried in between
        is then in the stream twice, and both entries are there before the first pass begins.
        """
        older, newer = self._receipts
        if receipt in newer or receipt in older:
            return receipt != b"1"  # format 1 wrote this in place of a receipt
        newer.add(receipt)
        if len(newer) == MIN_REMEMBERED_RECEIPTS:
            self._receipts = newer, set()
        return False

    def count_pushed_entry(self, row_count: int) -> None:
        """Record that an entry of `row_count` rows from one of streamlr's clients was read."""
        self._progress.pushed_entries += 1
        self._progress.pushed_extra += row_count - 1

    def finish_passes(self) -> None:
        """End the passes, once all their entries have been counted."""
        progress, pushed = self._progress, self._pushed
        if self._source_pass:
            progress.lost += self._source_pass.finish()
        if self._input_pass:
            # Removed pushes count even if their stream was deleted, and with all their rows.
            missing = pushed.entries - progress.pushed_entries - progress.input_stream.already_lost
            progress.lost += max(self._input_pass.finish(), missing)
            progress.lost += progress.count_unread_extra(pushed)
            progress.pushed_entries, progress.pushed_extra = pushed
            progress.input_stream.already_lost = 0
        self._input_pass = self._source_pass = None

    def _begin_source_pass(self, key: bytes) -> RedisOperation[None]:
        progress = self._progress
        progress.source = progress.source or Cursor()
        info = yield from read_stream_info(key)
        if is_recreated := info.is_recreated(progress.source):
            progress.source = self._restart_cursor(progress.source)
        if is_recreated or info.added != progress.source.consumed:
            self._source_pass = StreamPass(key, progress.source, info)
            yield from self._source_pass.measure_size()

    def _restart_cursor(self, old: Cursor) -> Cursor:
        """Count what `old` had not read as lost, and return a cursor for the new stream."""
        unread_count = old.added - old.consumed
        self._progress.lost += unread_count
        self._progress.notice = "the stream was deleted; what had not been read from it is lost"
        return Cursor(already_lost=old.already_lost + unread_count)
