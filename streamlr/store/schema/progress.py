"""The part of a checkpoint that records what has been read, lost and rejected.

It is stored as JSON in the checkpoint's field `ledger`. A field that is renamed here needs an
alias with its stored name, or it would silently load its default.
"""

import os
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, NamedTuple, Self

from pydantic import Field, TypeAdapter

from streamlr.core.checksum import append_checksum, verify_checksum
from streamlr.errors import DamagedError, StreamlrError

PUSH_COUNT_FIELDS = ("pushed_entries", "pushed_extra")  # of the checkpoint
MAX_CONSECUTIVE_REJECTIONS = 20  # before a model that has learned reports the problem `rejecting`


class StaleError(StreamlrError):
    """The model has changed in Redis since it was loaded, so it must be loaded again."""


def generate_token() -> bytes:
    return os.urandom(8).hex().encode()


class PushCount(NamedTuple):
    """The totals that clients have pushed. They give the size of an entry that is lost."""

    entries: int = 0
    extra: int = 0
    """Observations beyond one per entry."""

    @classmethod
    def load(cls, entries: bytes | None, extra: bytes | None) -> Self:
        try:
            return cls(int(entries or 0), int(extra or 0))
        except ValueError:
            raise DamagedError("the checkpoint is damaged: its counts are not integers") from None


class LastRead(NamedTuple):
    """The entry up to which a commit has read. The server must have it, or have removed it.

    After a failover, the new primary may lack entries that were read from the old one, and receive
    them again as retries. Committing them there would count them twice.
    """

    id: str = ""
    """Empty if nothing was read."""
    min_removed: int = 0
    """The least number of entries ever removed from the stream, if this is one of them."""


@dataclass(slots=True)
class Cursor:
    """A position in a stream."""

    marker: str = ""
    """The unused consumer group that distinguishes the stream from a later one of that name."""
    position: str = "0-0"
    consumed: Annotated[int, Field(alias="passed")] = 0
    """The number of entries up to `position`, read or lost."""
    added: int = 0
    """The stream's `entries-added` when it was last inspected."""
    already_lost: Annotated[int, Field(alias="forfeited")] = 0
    """Entries that were counted as lost with an earlier stream, and must not be counted again."""


@dataclass(slots=True)
class Contents:
    """A summary of the saved regressions and the journal, which reveals a missing or stale part."""

    sum_of_versions: int = 0
    """Over the saved regressions."""
    journal_start: int = 0
    """The first version that a replay needs."""
    journal_entries: int = 0


@dataclass(slots=True)
class Totals:
    """The counts in a model's State that its regressions do not hold."""

    # Of the observations that reached no regression, or whose key has been deleted.
    rejected: int = 0
    weightless: int = 0
    forgotten: int = 0
    # Over all keys that the model has ever had.
    events: int = 0
    major_events: int = 0
    anomalies: int = 0
    major_anomalies: int = 0


@dataclass(slots=True)
class Forwarded:
    """The input that one commit has forwarded to a model's partitions."""

    timestamp: int
    """The first part of its entries' ids."""
    row_count: int
    entry_count: int = 0
    """Of the model's own streams."""


@dataclass(slots=True)
class Routing:
    """The progress of a model that has partitions."""

    has_rows: bool = False
    """Whether any observation has been forwarded."""
    last_timestamp: int = 0
    in_flight: list[Forwarded] = field(default_factory=list)
    """What the published State does not include yet, oldest first."""
    log_positions: dict[str, str] = field(default_factory=dict)
    """For each log of each partition, the id of the last entry that was copied to the model's."""


@dataclass(slots=True)
class Progress:
    """A model's version, stream positions and counters."""

    version: int = 0
    lost: int = 0
    notice: str | None = None
    input_stream: Annotated[Cursor, Field(alias="inbox")] = field(default_factory=Cursor)
    source: Cursor | None = None
    # The part of the PushCount that has been read or counted as lost.
    pushed_entries: int = 0
    pushed_extra: int = 0

    epoch: str = ""
    """Renewed at each change other than learning, so that a concurrent reader can restart."""
    contents: Contents = field(default_factory=Contents)
    totals: Totals = field(default_factory=Totals)
    learned_at: float | None = None
    """When the last observation that was not rejected was committed."""
    rejected_since: int = 0
    """The number of observations since then, all of which were rejected."""
    last_reason: str = ""
    run_id: str = ""
    """That of the Redis process. When it changes, the model recovers from a possible power cut."""
    flush_version: int = 0
    """The regressions that became dirty up to this version must be saved without delay."""
    routing: Annotated[Routing | None, Field(exclude_if=lambda value: value is None)] = None

    @property
    def consumed_entries(self) -> int:
        """The number of entries of both streams that have been read or lost."""
        return self.input_stream.consumed + (self.source.consumed if self.source else 0)

    def describe_rejections(self) -> str | None:
        """Return a message if the model appears to reject all its input."""
        count = self.rejected_since
        if count < (MAX_CONSECUTIVE_REJECTIONS if self.learned_at else 1):
            return None
        subject = f"the last {count:,} observations were all" if count > 1 else "an observation was"
        return f"{subject} rejected: {self.last_reason}"

    def renew_epoch(self) -> None:
        self.epoch = generate_token().decode()

    def count_unread_extra(self, pushed: PushCount) -> int:
        """Return the number of unread observations in `pushed`, beyond one per entry."""
        return max(pushed.extra - self.pushed_extra, 0)

    def dump(self) -> bytes:
        return append_checksum(_get_adapter().serializer.to_json(self, by_alias=True))

    @classmethod
    def load(cls, data: bytes | None) -> Progress:
        try:
            return cls() if data is None else _get_adapter().validate_json(verify_checksum(data))
        except ValueError:
            raise DamagedError("the checkpoint is damaged: its position cannot be read") from None


@cache
def _get_adapter() -> TypeAdapter[Progress]:
    return TypeAdapter(Progress)
