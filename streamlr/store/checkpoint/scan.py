"""Loading of a large model a few keys at a time. Memory holds only those and the journal."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import batched, filterfalse

from streamlr.core.records.observations import Batch
from streamlr.engine.group import RegressionGroup
from streamlr.store.checkpoint import journal, loader
from streamlr.store.checkpoint.partitions import read_partitions
from streamlr.store.checkpoint.regressions import list_saved_keys, read_regressions
from streamlr.store.checkpoint.replay import Replay
from streamlr.store.schema.keys import get_redis_keys, make_unknown_error
from streamlr.store.streams.entries import Entry
from streamlr.store.streams.outbox import group_by_key
from streamlr.transport.operation import RedisOperation, retry_with_backoff, run_computation

KEYS_PER_GROUP = 1000  # fewer take less memory, and split the journal into more entries


def scan_model(
    model: str, consume: Callable[[RegressionGroup], object], timeout: float
) -> RedisOperation[None]:
    """Pass each key of the keyed `model` to `consume` once, through outages of `timeout` seconds.

    Workers may commit concurrently. Each key is as of some commit since the scan began.
    """
    partitions = yield from retry_with_backoff(partial(read_partitions, model), timeout)
    for name in partitions or [model]:
        scan = partial(_scan_epoch, name, consume, set[str]())
        while not (yield from retry_with_backoff(scan, timeout)):
            pass


def _scan_epoch(
    model: str, consume: Callable[[RegressionGroup], object], done: set[str]
) -> RedisOperation[bool]:
    """Scan the keys that are not `done`. Return False if a commit requires a new journal."""
    keys, is_resumed = get_redis_keys(model), bool(done)
    if (stored := (yield from loader.open_checkpoint(keys))) is None:
        raise make_unknown_error(model)
    if stored.is_outdated:  # only a complete load reconciles its journal with its events
        if whole := (yield from loader.load_model(model)):
            yield from run_computation(consume, whole.group)
        return whole is not None
    entries = yield from loader.read_journal(keys, stored)
    saved_keys = yield from list_saved_keys(keys.checkpoint)
    if (yield from loader.check_unchanged(keys, stored, len(entries))) is None:
        return False
    entry_count, sum_of_versions, obsolete = len(entries), 0, set(stored.obsolete_fields)
    parts = yield from run_computation(_split_journal, entries, saved_keys, done)
    while parts:
        names, own_entries = parts.pop(0)
        saved = yield from read_regressions(keys.checkpoint, names, obsolete)
        if (is_unchanged := (yield from loader.check_unchanged(keys, stored, entry_count))) is None:
            return False
        sum_of_versions += sum(each.info.version for each in saved)
        if is_unchanged and not (parts or is_resumed):
            loader.check_complete(stored, sum_of_versions)
        replay = Replay(stored.definition.settings, saved, own_entries, None)
        while (yield from run_computation(replay.run_time_slice)):
            pass
        yield from run_computation(consume, replay.group)
        done.update(names)
    return True


def _split_journal(
    entries: list[Entry], saved_keys: list[str], done: set[str]
) -> list[tuple[tuple[str, ...], list[Entry]]]:
    """Divide the keys that are not `done` into groups, each with its rows of the journal.

    It empties `entries`. There is always one group, even if it has no keys.
    """
    ordered: dict[str, None] = {}  # keys that arrive together stay together
    for change in map(journal.decode_change, entries):
        if isinstance(change, Batch) and change.keys:
            ordered.update(dict.fromkeys(change.keys.names))
    remaining = filterfalse(done.__contains__, ordered | dict.fromkeys(saved_keys))
    groups = list(batched(remaining, KEYS_PER_GROUP, strict=False)) or [()]
    indexes = {key: index for index, names in enumerate(groups) for key in names}
    by_group = defaultdict[int, list[Entry]](list)
    entries.reverse()
    while entries:
        change = journal.decode_change(entry := entries.pop())
        if isinstance(change, Batch) and change.keys:
            group_indexes = [indexes.get(key, len(groups)) for key in change.keys.names]
            for index, _, batch in group_by_key(change, group_indexes):
                by_group[index].append([entry[0], list(map(bytes, journal.encode_change(batch)))])
        else:
            for index in range(len(groups)):
                by_group[index].append(entry)
    return [(names, by_group[index]) for index, names in enumerate(groups)]
