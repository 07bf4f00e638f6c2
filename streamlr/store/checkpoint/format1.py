"""Conversion of a checkpoint in format 1. This module is imported only when one is found."""

from typing import TYPE_CHECKING

from streamlr.engine.group import RegressionGroup
from streamlr.engine.storage.format1 import upgrade_checkpoint
from streamlr.errors import DamagedError
from streamlr.store.schema.keys import RedisKeys
from streamlr.transport.operation import RedisOperation, execute_commands, run_computation
from streamlr.transport.protocol import pairs_to_dict

if TYPE_CHECKING:
    from streamlr.store.checkpoint.loader import StoredModel

_OBSOLETE_PREFIXES = (b"points", b"panes", b"history")  # of the fields that held the regression


def load_group(keys: RedisKeys, stored: StoredModel) -> RedisOperation[bool]:
    """Load the regression into `stored`. Return False if a concurrent commit requires a retry."""
    (reply,) = yield from execute_commands(keys.checkpoint, ("HGETALL", keys.checkpoint))
    fields = {name.decode(errors="replace"): value for name, value in pairs_to_dict(reply).items()}
    if fields.get("token", b"") != stored.token:
        return False
    learned_with, data = yield from run_computation(upgrade_checkpoint, fields)
    if not stored.definition.settings.learns_like(learned_with):
        raise DamagedError("the checkpoint was made with other settings")
    stored.group = group = RegressionGroup(learned_with)
    group.load("", data)
    group.settings = stored.definition.settings
    stored.progress.learned_at = group.get_state("").newest_at  # format 1 did not record it
    stored.obsolete_fields = [name for name in reply[::2] if name.startswith(_OBSOLETE_PREFIXES)]
    stored.dirty_since = {"": stored.progress.version}
    return True
