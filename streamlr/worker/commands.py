"""Execution of commands. One that fails has changed nothing."""

from streamlr.core.records.fit import Fit
from streamlr.core.records.settings import Settings
from streamlr.engine.group import RegressionGroup
from streamlr.errors import ConflictError, InputError
from streamlr.store.checkpoint.journal import RangeRemoval, SettingsChange
from streamlr.store.schema.definition import Definition
from streamlr.store.schema.keys import make_unknown_error
from streamlr.store.schema.requests import COMMAND_ERRORS, Command, CommandResult, sum_key_fits
from streamlr.worker.transaction import ModelTransaction


def execute_command(transaction: ModelTransaction, body: bytes) -> CommandResult:
    """Apply the stored command `body` to `transaction`, and return its result or its error."""
    group = transaction.group
    transaction.progress.renew_epoch()
    try:
        command = Command.load(body)
        if transaction.delegate_command(command):
            return CommandResult()
        match command.action:
            case "forget" if command.keys is not None:
                return CommandResult(fit=_forget_in_keys(transaction, command.keys, command))
            case "forget" | "set_baseline" | "clear_baseline":
                return _change_regression(transaction, command)
            case "change":
                _change_settings(transaction, group.settings.changed(**command.changes))
            case "remove":
                keys = dict.fromkeys(group if command.keys is None else command.keys)
                transaction.remove_keys([key for key in keys if key and key in group])
            case "restore":
                _restore_key(transaction, command.key, command.data)
    except COMMAND_ERRORS as error:
        return CommandResult.from_error(error)
    return CommandResult()


def _change_regression(transaction: ModelTransaction, command: Command) -> CommandResult:
    model, group, key = transaction.model, transaction.group, command.key
    if key and key not in group:
        raise make_unknown_error(model, key)
    if not key and group.settings.key_field:
        raise InputError(f"{model!r} has keys: name one, as in {model}.KEY")
    forgotten = baseline = None
    if command.action == "forget":
        forgotten = group.forget_range(key, command.since, command.until)
    elif command.action == "set_baseline":
        line = command.slopes, command.intercept
        baseline = group.set_baseline(key, command.since, command.until, *line)
    else:
        group.clear_baseline(key)
    transaction.saver.force_save(key)
    if key:
        transaction.statistics.mark_changed([key])
        transaction.progress.totals.forgotten += forgotten.n if forgotten else 0
    return CommandResult(fit=forgotten, baseline=baseline)


def _forget_in_keys(transaction: ModelTransaction, keys: list[str], command: Command) -> Fit:
    """Forget the range of `command` in those of `keys` that exist, or else in none."""
    group, bounds = transaction.group, (command.since, command.until)
    fits = {key: group.forget_range(key, *bounds, dry_run=True) for key in keys if key in group}
    changed_keys = [key for key, fit in fits.items() if fit.n]
    for key in changed_keys:
        group.forget_range(key, *bounds)
    transaction.saver.record_change(RangeRemoval(changed_keys, *bounds), changed_keys)
    transaction.statistics.mark_changed(changed_keys)
    forgotten = sum_key_fits(fits.values())
    transaction.progress.totals.forgotten += forgotten.n
    return forgotten


def _change_settings(transaction: ModelTransaction, settings: Settings) -> None:
    group, previous = transaction.group, transaction.group.settings
    if transaction.is_empty and settings.partitions == previous.partitions:
        transaction.group = RegressionGroup(settings)
        return
    Definition(previous).check_change(Definition(settings), transaction.model)
    group.settings = settings
    transaction.saver.record_change(SettingsChange(previous, settings), group)
    if settings.key_field:
        transaction.statistics.mark_changed(group)


def _restore_key(transaction: ModelTransaction, key: str, data: bytes) -> None:
    group = transaction.group
    if not (key and group.settings.key_field):
        raise ConflictError(f"{transaction.model!r} has no keys, so a key cannot be restored in it")
    if key not in group and (message := transaction.check_new_key(key, len(group))):
        raise InputError(message)
    group.load(key, data)
    transaction.saver.force_save(key)
    transaction.statistics.mark_updated([key])
