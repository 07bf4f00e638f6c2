"""Writing a model to a file, without loading all its keys at once."""

from contextlib import closing
from functools import partial
from typing import IO

from streamlr.store.checkpoint.archive import ArchiveWriter
from streamlr.store.checkpoint.scan import scan_model
from streamlr.store.models.catalog import is_keyed
from streamlr.store.models.views import load_group
from streamlr.transport.operation import RedisOperation, retry_with_backoff, run_computation


def export_model(model: str, file: IO[bytes], timeout: float) -> RedisOperation[None]:
    """Write the archive of `model` to `file`, continuing through outages of `timeout` seconds."""
    if not (yield from retry_with_backoff(partial(is_keyed, model), timeout)):
        group = yield from retry_with_backoff(partial(load_group, model), timeout)
        yield from run_computation(lambda: file.write(group.to_bytes()))
        return
    with closing(ArchiveWriter(file)) as writer:
        yield from scan_model(model, writer.add_group, timeout)
        yield from run_computation(writer.write_index)
