"""The names of a model's partitions, and the assignment of keys to them.

A partition is stored like a keyed model, under a name that no model can have:
MODEL/INDEX-COUNT-SALT. The salt selects its Cluster slot. It is random, so a worker that is out of
date cannot write to the partitions that a reset or a restore has created.
"""

import os
from collections.abc import Iterable
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from streamlr.errors import DamagedError
from streamlr.store.schema.requests import Command

PARTITIONS_FIELD = "partitions"  # of the model's checkpoint: their names, as a JSON array


def generate_partition_names(model: str, count: int) -> list[str]:
    """Return `count` new names for `model`, one in each of `count` equal ranges of slots."""
    names: list[str] = []
    while (index := len(names)) < count:
        name = f"{model}/{index}-{count}-{os.urandom(4).hex()}"
        if key_slot(name.encode()) * count // REDIS_CLUSTER_HASH_SLOTS == index:
            names.append(name)
    return names


def parse_partition_name(name: str) -> tuple[str, int, int]:
    """Return the model and the index of the partition `name`, and the number of partitions."""
    model, _, suffix = name.partition("/")
    index, count, _ = suffix.split("-")
    return model, int(index), int(count)


def hash_keys(keys: Iterable[str], count: int) -> list[int]:
    """Return the index of each of `keys` among `count` partitions. This is a stored format.

    >>> hash_keys(["web-1", "web-2", "web-3", "web-4"], 3)
    [1, 0, 1, 2]
    """
    return [crc32(key.encode()) % count for key in keys]


def get_command_targets(command: Command, count: int) -> list[int]:
    """Return the indexes of those of `count` partitions that execute `command`."""
    return hash_keys([command.key], count) if command.key else list(range(count))


def make_partition_error(partition: str, reason: str = "it is missing from Redis") -> DamagedError:
    return DamagedError(f"the partition {partition!r} cannot learn: {reason}")
