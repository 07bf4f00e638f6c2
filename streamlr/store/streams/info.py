"""The metadata of a stream, from XINFO."""

from typing import Any, NamedTuple

from streamlr.store.schema.progress import Cursor
from streamlr.transport.operation import RedisOperation, execute_unchecked
from streamlr.transport.protocol import check_replies, pairs_to_dict

MARKER_PREFIX = b"streamlr-"  # of the consumer group that marks an input stream


class StreamInfo(NamedTuple):
    """A stream at one instant. The defaults describe one that does not exist."""

    exists: bool = False
    added: int = 0
    """The number of entries that have ever been added."""
    length: int = 0
    last_id: str = "0-0"
    marker: str = ""
    first_entry: list[Any] | None = None
    last_entry: list[Any] | None = None
    node_count: int = 0
    """The number of radix tree nodes in which Redis stores it."""

    def is_recreated(self, cursor: Cursor) -> bool:
        """Return whether this unmarked stream cannot be the one that `cursor` has been reading."""
        position, first = parse_entry_id(cursor.position), self.first_entry
        is_all_unread = first is not None and parse_entry_id(first[0].decode()) > position
        return (
            self.added < cursor.added
            or parse_entry_id(self.last_id) < position
            or (is_all_unread and self.added - self.length < cursor.consumed)
        )


def read_stream_info(key: bytes) -> RedisOperation[StreamInfo]:
    return parse_stream_info(key, *(yield from execute_unchecked(key, ("XINFO", "STREAM", key))))


def parse_stream_info(key: bytes, info: Any, groups: Any = ()) -> StreamInfo:
    """Parse `info` and `groups`, the replies to XINFO STREAM and XINFO GROUPS for `key`."""
    if isinstance(info, Exception) and "no such key" in str(info):
        return StreamInfo()
    check_replies([info, groups], key)
    fields = pairs_to_dict(info)
    markers = [group[1] for group in groups if group[1].startswith(MARKER_PREFIX)]
    return StreamInfo(
        True, fields[b"entries-added"], fields[b"length"], fields[b"last-generated-id"].decode(),
        min(markers, default=b"").decode(), fields.get(b"first-entry"),
        fields.get(b"last-entry"), fields.get(b"radix-tree-keys", 0),
    )  # fmt: skip


def parse_entry_id(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))
