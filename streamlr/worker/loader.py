"""Loading of a model into the processor that suits it."""

from contextlib import suppress

from streamlr.errors import ServerError
from streamlr.store.checkpoint.key_statistics import KeyStatistics
from streamlr.store.checkpoint.loader import load_model
from streamlr.store.models.catalog import update_index
from streamlr.store.schema.keys import get_redis_keys, is_partition
from streamlr.store.streams.reader import InputReader, mark_input_stream
from streamlr.transport.operation import RedisOperation, execute_commands
from streamlr.worker.processor import ModelProcessor
from streamlr.worker.replies import Replies
from streamlr.worker.routing import RoutingProcessor, RoutingTransaction
from streamlr.worker.transaction import ModelTransaction


def load_processor(model: str, database: int) -> RedisOperation[ModelProcessor | None]:
    """Load `model` from the Redis `database`, or return None if it does not exist."""
    was_marked, has_input_stream, run_id = yield from mark_input_stream(model)
    stored = yield from load_model(model)
    with suppress(ServerError):  # the index is only an optimization
        yield from update_index(model, exists=stored is not None)
    if stored is None:
        return None
    statistics = yield from KeyStatistics.load(model, stored.group, stored.is_partial)
    views = get_redis_keys(model).views
    replies = Replies(*(yield from execute_commands(views, ("HKEYS", views))))
    reader = InputReader(model, stored.progress, stored.definition.source, has_input_stream)
    arguments = reader, replies, stored.token, database
    processor: ModelProcessor
    if stored.group.settings.partitions > 1 and not is_partition(model):
        processor = RoutingProcessor(RoutingTransaction(model, stored, statistics), *arguments)
    else:
        processor = ModelProcessor(ModelTransaction(model, stored, statistics), *arguments)
    if was_marked and not (stored.progress.version or reader.source):
        stored.progress.run_id = run_id  # no worker can have attempted a commit before
    elif run_id != stored.progress.run_id:
        processor.recovery_run_id = run_id
    return processor
