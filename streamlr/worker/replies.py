"""A worker's replies to clients: the views that they request, and the results of commands."""

from itertools import chain, islice

from streamlr.engine.group import RegressionGroup
from streamlr.store.checkpoint.commit import Commit
from streamlr.store.schema.requests import RESULT_PREFIX, CommandResult, View, encode_view
from streamlr.store.streams.entries import Entry

MAX_REPLIES = 512  # per model; the oldest are deleted first
MAX_PRERENDERED_KEYS = 100  # a larger model gets no views at shutdown


class Replies:
    """The replies that the next commit must write, and the versions of those in Redis."""

    def __init__(self, stored_fields: list[bytes]) -> None:
        self._versions = dict.fromkeys(stored_fields, -1)  # oldest first
        self._requested: set[View] = set()
        self._last_request_id = b""
        self.results: dict[bytes, CommandResult] = {}
        """By command id."""

    @property
    def has_work(self) -> bool:
        return bool(self._requested or self._last_request_id or self.results)

    def add_view_requests(self, entries: list[Entry]) -> None:
        for entry_id, fields in entries:
            self._last_request_id = entry_id
            if view := View.from_field(fields[1]):
                self._requested.add(view)

    def request_common_views(self, group: RegressionGroup, version: int) -> None:
        """Request the history and State of each key in `group`, unless stored for `version`."""
        if len(group) <= MAX_PRERENDERED_KEYS:
            views = [View("history", key) for key in group] + [View("state", k) for k in group if k]
            self._requested.update(v for v in views if self._versions.get(v.field) != version)

    def write(self, commit: Commit, group: RegressionGroup, version: int) -> None:
        """Add to `commit` the results, and the requested views of `group` as of `version`."""
        keys, versions = commit.keys, self._versions
        views = (view for view in self._requested if not view.key or view.key in group)
        replies = {view.field: encode_view(view.render_json(group), version) for view in views}
        for command_id, result in self.results.items():
            replies[RESULT_PREFIX + command_id] = result.model_dump_json().encode()
        for field in replies:
            versions.pop(field, None)
        oldest = list(islice(versions, max(len(versions) + len(replies) - MAX_REPLIES, 0)))
        for field in oldest:
            del versions[field]
        versions.update(dict.fromkeys(replies, version))

        commit.add_chunked("HDEL", keys.views, oldest)
        commit.add_chunked("HSET", keys.views, list(chain.from_iterable(replies.items())))
        commit.add_chunked("HDEL", keys.commands, list(self.results))
        if self._last_request_id:
            commit.trim_stream(keys.view_requests, self._last_request_id)
        self._requested, self._last_request_id, self.results = set(), b"", {}
