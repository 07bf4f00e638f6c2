"""Reading a model's State, backlog and problems, none of which needs a worker."""

import time
from collections.abc import Iterable
from typing import Any, Literal, Self, get_args

from pydantic import Field, computed_field

from streamlr.core.records.base import TableRow, flatten_fit
from streamlr.core.records.results import State
from streamlr.core.records.settings import Settings
from streamlr.errors import DamagedError, ServerError, UnavailableError
from streamlr.store.models import catalog
from streamlr.store.models.views import fetch_key_state
from streamlr.store.schema.definition import Definition, Source
from streamlr.store.schema.keys import Address, get_redis_keys, is_valid_name, make_unknown_error
from streamlr.store.schema.progress import PUSH_COUNT_FIELDS, Progress, PushCount
from streamlr.store.streams.info import read_stream_info
from streamlr.transport.operation import (
    RedisOperation,
    execute_commands,
    execute_unchecked,
    gather_operations,
    read_snapshot,
)
from streamlr.transport.protocol import check_replies

ModelProblem = Literal["damaged", "no_source", "rejecting", "split"]  # most severe first

MISSING_STATE = "the published State is missing: the next commit restores it"
RESET_HINT = "; `reset` with the right fields reads the source again"


class ModelInfo(TableRow):
    """A model's State, with its backlog and any problem that keeps it from learning.

    For one key, all fields but `name`, `key` and `state` describe its model.
    """

    name: str
    model: str
    """The model's name, without the key."""
    key: str | None = None
    state: State
    backlog: int
    """Unread observations. A packed entry from another producer than streamlr's counts as one."""
    trouble: str | None = None
    """What keeps the model from learning."""
    problem: ModelProblem | None = None
    """The kind of `trouble`."""
    source: Source | None = None
    """The stream that it learns from, if that is not its own."""
    learned_at: float | None = None
    """When the last observation that was not rejected was committed."""
    anomalies: int = Field(0, exclude=True)
    """The number of anomaly events so far, over all keys."""
    major_anomalies: int = Field(0, exclude=True)
    """How many of those were major."""
    # Counts of stream entries, for `wait`.
    consumed_entries: int = Field(0, exclude=True)
    unread_entries: int = Field(0, exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def age(self) -> float | None:
        """Seconds since the time of the newest observation."""
        return None if self.state.newest_at is None else time.time() - self.state.newest_at

    @computed_field  # type: ignore[prop-decorator]
    @property
    def key_count(self) -> int:
        return self.state.key_count or 0

    @property
    def has_keys(self) -> bool:
        """Whether this is a whole model with keys."""
        return self.key is None and self.state.settings.key_field is not None

    def with_key(self, key: str, state: State) -> Self:
        """Return the ModelInfo of this model's `key`, which has `state`."""
        name = Address(self.model, key).name
        return self.model_copy(update={"name": name, "key": key, "state": state})

    def cells(self) -> dict[str, Any]:
        """Return the table row. Its fit is `current`, but `n` counts all that was learned."""
        state = self.state
        return {
            "name": self.name,
            **flatten_fit(state.current),
            "n": state.n,
            "status": state.drift.status,
            "events": state.drift.events,
            "key_count": self.key_count,
            "rejected": state.rejected,
            "lost": state.lost,
            "backlog": self.backlog,
            "newest_at": state.newest_at,
            "age": self.age,
            "trouble": self.trouble,
        }


def read_state(name: str) -> RedisOperation[State]:
    """Return the State of the model or key `name`. For a published model, that is one GET."""
    if is_valid_name(name):
        key = get_redis_keys(name).state
        if published := (yield from execute_commands(key, ("GET", key)))[0]:
            return decode_state(published)
    model, key_name = yield from catalog.resolve_name(name)
    if key_name is not None:
        return (yield from fetch_key_state(model, key_name))
    info = yield from read_model_info(model)
    if info.trouble == MISSING_STATE:
        raise DamagedError(MISSING_STATE)
    return info.state


def read_state_at(address: Address) -> RedisOperation[State]:
    """Return the State at `address`, without resolving its name again."""
    model, key = address
    return read_state(model) if key is None else fetch_key_state(model, key)


def decode_state(published: bytes) -> State:
    try:
        return State.load(published)
    except ValueError:
        raise DamagedError("the published State is damaged, or from a newer streamlr") from None


def read_token(model: str) -> RedisOperation[bytes | None]:
    """Return a value that changes with each commit to `model`, and is cheap to poll."""
    key = get_redis_keys(model).checkpoint
    (token,) = yield from execute_unchecked(key, ("HGET", key, "token"))
    return token if isinstance(token, bytes) else None


def read_model_info(model: str) -> RedisOperation[ModelInfo]:
    """Return the ModelInfo of `model`, which must exist."""
    if (info := (yield from _read_info(model))) is None:
        raise make_unknown_error(model)
    return info


def read_model_infos(models: Iterable[str]) -> RedisOperation[list[ModelInfo]]:
    """Return the ModelInfo of each of `models` that exists."""
    infos = yield from gather_operations(map(_read_info, models))
    return [info for info in infos if info is not None]


def _read_info(model: str) -> RedisOperation[ModelInfo | None]:
    """Read `model` part by part, so that a corrupt part does not hide the earlier ones."""
    keys = get_redis_keys(model)
    exists, (published, reported), length, fields = yield from read_snapshot(
        keys.stored,
        ("EXISTS", *keys.stored),
        ("MGET", keys.state, keys.trouble),
        ("XLEN", keys.input_stream),
        ("HMGET", keys.checkpoint, "settings", "source", "start", "ledger", *PUSH_COUNT_FIELDS),
    )
    if not exists:
        return None
    state = settings = source = None
    progress, pushed, unread = Progress(), PushCount(), length if isinstance(length, int) else 0
    problems: dict[ModelProblem, str] = {}
    try:
        state = decode_state(published) if published else None
        check_replies([length], keys.input_stream)
        *definition, start, stored_progress = check_replies([fields], keys.checkpoint)[0][:4]
        if definition[1] or not state:
            settings, source = Definition.load(*definition)
        progress, pushed = Progress.load(stored_progress), PushCount.load(*fields[4:])
        if start and not progress.source:
            progress.source = Progress.load(start).source
        if message := progress.describe_rejections():
            problems["rejecting"] = message + RESET_HINT * bool(source and not progress.learned_at)
        if progress.version and not state:
            raise DamagedError(MISSING_STATE)
        if source and (cursor := progress.source):
            stream = yield from read_stream_info(source.key.encode())
            unread += stream.added - (0 if stream.is_recreated(cursor) else cursor.consumed)
            if not stream.exists:
                problems["no_source"] = f"its source {source.key!r} does not exist"
        clash = (yield from catalog.resolve_key_name(model)) if "." in model else None
        if clash and (yield from catalog.is_stored(clash)):
            message = f"{clash.model!r} has the key {clash.key!r} too, so its data is in two places"
            problems["split"] = message
    except UnavailableError:
        raise
    except (DamagedError, ServerError) as error:
        problems["damaged"] = str(error)
    if reported:
        problems["damaged"] = reported.decode(errors="replace")
    if not state:
        settings = settings or Settings.of()
        state = State(n=0, undefined="too few points", model=model, settings=settings)
    problem = min(problems, key=get_args(ModelProblem).index, default=None)
    consumed, backlog = progress.consumed_entries, unread + progress.count_unread_extra(pushed)
    for forwarded in progress.routing.in_flight if progress.routing else ():
        consumed, unread = consumed - forwarded.entry_count, unread + forwarded.entry_count
        backlog += forwarded.row_count
    return ModelInfo(
        name=model, model=model, state=state, source=source, learned_at=progress.learned_at,
        backlog=backlog, problem=problem, trouble=problem and problems[problem],
        consumed_entries=consumed, unread_entries=unread,
        anomalies=progress.totals.anomalies, major_anomalies=progress.totals.major_anomalies,
    )  # fmt: skip
