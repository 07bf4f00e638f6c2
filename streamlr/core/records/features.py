"""Matches the x columns of a batch to those of a model."""

from typing import TYPE_CHECKING

from streamlr.core.records.settings import Settings
from streamlr.errors import InputError

if TYPE_CHECKING:
    from streamlr.core.records.observations import Batch


def find_feature_mismatch(batch: Batch, settings: Settings) -> str | None:
    """Return why the x columns of `batch` do not match those of `settings`, or None if they do.

    Named columns match in any order, and unnamed ones by their count. A single x matches unless
    the batch and the model each have a name for it, and the names differ in more than case.
    An empty model without features adopts those of its first batch: the caller handles that case.

    >>> from streamlr.core.records.conversion import to_batch
    >>> find_feature_mismatch(to_batch({"a": 1, "c": 2}, 3), Settings(features=["a", "b"]))
    'the model has the features a, b, but received a, c'
    """
    width = 1 if batch.x.ndim == 1 else batch.x.shape[1]
    if width == settings.width:
        if width == 1 and _is_same_x(batch.x_name, settings.x_name):
            return None
        if width > 1 and (not batch.features or {*batch.features} == {*(settings.features or ())}):
            return None
    if settings.features:
        expected = f"the features {', '.join(settings.features)}"
    else:
        expected = f"one x, named {settings.x_name}" if settings.x_name else "one x"
    if width > 1:
        received = ", ".join(batch.features) if batch.features else f"{width} columns"
    else:
        received = batch.x_name or "one x"
    hint = ": rename the column, or change the setting x_name" * (width == settings.width == 1)
    return f"the model has {expected}, but received {received}{hint}"


def reorder_features(batch: Batch, settings: Settings) -> Batch:
    """Return `batch` with its x columns in the order of `settings.features`, or raise InputError.

    The name of a single x is not checked, since a model can be renamed before a batch is replayed.
    """
    if not settings.features and (batch.x.ndim == 1 or batch.x.shape[1] == 1):
        return batch
    if mismatch := find_feature_mismatch(batch, settings):
        raise InputError(mismatch)
    if not (batch.features and settings.features) or batch.features == settings.features:
        return batch
    order = [batch.features.index(name) for name in settings.features]
    low = batch.low[:, [*order, len(order)]] if len(batch.low) else batch.low
    return batch._replace(x=batch.x[:, order], low=low, features=settings.features)


def _is_same_x(*names: str | None) -> bool:
    """Return whether `names` can refer to one column. None and "x" match any name."""
    return len({name.casefold() for name in names if name} - {"x"}) <= 1
