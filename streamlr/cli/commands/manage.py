"""The commands that change a model: `create`, `reset`, `forget`, `delete`, `export`, `import`."""

import sys
from collections.abc import Generator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Annotated, Any
lazy from shutil import copyfileobj
lazy from tempfile import TemporaryFile

from typer import Argument

from streamlr.cli import flags, terminal
from streamlr.cli.flags import ClientFlags, Json, Model, SettingsFlags, SourceFlags, Yes, flag
from streamlr.cli.percent import resolve_percent
from streamlr.cli.terminal import print_json, print_line, print_lines, require_confirmation
from streamlr.cli.views import models as views
from streamlr.client import KeyInfo, ModelInfo
from streamlr.core.formatting.basis import describe_range
from streamlr.core.formatting.numbers import format_count
from streamlr.core.formatting.status import describe_trouble
from streamlr.errors import ConflictError, DamagedError, InputError, UnknownModelError
lazy from streamlr.cli.commands.listing import split_prefix

_MAX_CONFIRMED_NAMES = 5
_EXPORT_SIGNATURE = b"PK\x03\x04"  # an export is a ZIP file


def run_create(
    model: Model,
    client: ClientFlags,
    settings: SettingsFlags,
    source_options: SourceFlags,
    json: Json = False,
) -> None:
    """Create a model with your own settings, or change those of an existing one."""
    source, changes = source_options[0], source_options[1] | settings
    if "threshold" in changes:
        with suppress(UnknownModelError):
            changes = resolve_percent(changes, client.state(model))
    client.create(model, source, **changes)
    info = client.info(model)
    _print_settings(info, changes, "is set up" if info.trouble else "is ready", json)


def run_reset(
    model: Model,
    client: ClientFlags,
    settings: SettingsFlags,
    source_options: SourceFlags,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Empty a model, or one key. Its settings stay, unless you give new ones."""
    source, info = source_options[0], client.info(model)
    changes, count = (
        resolve_percent(source_options[1] | settings, info.state),
        _count_observations(info),
    )
    require_confirmation(f"Reset {model} and lose {format_count(count, 'observation')}?", yes)
    client.reset(model, source, **changes)
    _print_settings(client.info(model), changes, "is empty again", json)


def _print_settings(info: ModelInfo, changes: dict[str, Any], outcome: str, json: bool) -> None:
    settings = info.state.settings.changed(**changes)  # the State has them from its next commit
    if json:
        print_json(views.dump_model(info) | {"settings": settings})
    else:
        fields = [*views.describe_settings(settings), *views.describe_source(info)]
        print_line((info.name, "bold"), outcome + ":" * bool(fields), ", ".join(fields))
    if info.trouble:
        terminal.print_notice(describe_trouble(info.trouble))


def run_forget(
    model: Model,
    client: ClientFlags,
    bounds: flags.RangeFlags,
    dry_run: Annotated[bool, flag(None, "Only print what would be removed.", "--dry-run")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Remove a range of observations, such as a batch in the wrong unit, from every fit."""
    if bounds is None:
        raise InputError("give --since, --until or both; `streamlr reset` forgets everything")
    terminal.warn_if_compiling()
    removed, state = client.forget(model, *bounds, dry_run=True), client.state(model)
    newest = state.n + state.forgotten
    for bound in bounds:  # `--until 20270105`, meant as a date, would remove everything
        if isinstance(bound, int) and bound > newest:
            raise InputError(
                f"there is no observation {bound:,}: the newest is {newest:,}, "
                "and a date is written as 2027-01-05"
            )
    if not dry_run:
        if not removed.n:
            raise InputError(f"{model} has no observations in that range")
        require_confirmation(f"Forget {describe_range(removed)}?", yes)
        # Observations that arrive during the confirmation were not confirmed.
        newest_removed = removed.until if state.key_count is not None else removed.last
        until = newest_removed if bounds.until is None else bounds.until
        removed = client.forget(model, bounds.since, until)
    if json:
        print_json(removed)
    elif dry_run:
        print_line(f"This would forget {describe_range(removed)}.")
    else:
        print_lines(
            [[f"Forgot {describe_range(removed)}."], *views.format_model(client.info(model))]
        )


def run_delete(
    names: Annotated[list[str], Argument(metavar="MODEL", help="Models' names, or MODEL.KEY.")],
    client: ClientFlags,
    prefix: Annotated[
        bool, flag(None, "Delete every model or key with this prefix.", "--prefix")
    ] = False,
    keys: Annotated[bool, flag(None, "Delete a model's keys, and keep it.", "--keys")] = False,
    yes: Yes = False,
) -> None:
    """Delete models or keys, with everything that they have learned."""
    if prefix and keys:
        raise InputError("give --prefix or --keys, not both")
    # Only what is collected here is deleted, not what appears during the confirmation.
    infos: dict[str, ModelInfo] = {}  # models, or single keys
    keys_by_model: dict[str, list[KeyInfo]] = {}
    for name in dict.fromkeys(names):
        if prefix:
            if not name:
                raise InputError("the prefix is empty, and would match every model")
            matches = {info.name: info for info in client.models(prefix=name)}
            infos |= matches
            if (parts := split_prefix(client, name)) and (model := parts[0].name) not in matches:
                keys_by_model.setdefault(model, []).extend(client.keys(model, prefix=parts[1]))
            elif not matches:
                raise UnknownModelError(f"no model's name starts with {name!r}")
        elif keys:
            if not client.info(name).has_keys:
                raise InputError(f"{name!r} has no keys")
            keys_by_model[name] = client.keys(name)
        else:
            infos[name] = client.info(name)
    require_confirmation(_describe_deletion(infos, keys_by_model), yes)
    for model, model_keys in keys_by_model.items():
        count = client.delete_keys(model, [key.key for key in model_keys])
        print_line(f"Deleted {format_count(count, 'key')} of", (model, "bold"))
    for name in infos:
        client.delete(name)
        print_line((name, "bold"), "is deleted")


def _describe_deletion(infos: dict[str, ModelInfo], keys_by_model: dict[str, list[KeyInfo]]) -> str:
    names = [f"{format_count(len(keys), 'key')} of {name}" for name, keys in keys_by_model.items()]
    names += infos
    listed = ", ".join(names[:_MAX_CONFIRMED_NAMES])
    if len(names) > _MAX_CONFIRMED_NAMES:
        listed += f" and {len(names) - _MAX_CONFIRMED_NAMES:,} more"
    count = sum(map(_count_observations, infos.values()))
    count += sum(key.n for keys in keys_by_model.values() for key in keys)
    return f"Delete {listed} and lose {format_count(count, 'observation')}?"


def _count_observations(info: ModelInfo) -> int:
    return info.state.n + info.backlog


def run_export(
    model: Model,
    client: ClientFlags,
    file: Annotated[str, Argument(metavar="FILE", help="Default: standard output.")] = "-",
) -> None:
    """Write all that a model has learned to a file, for `import` or `Regression.from_bytes`."""
    if file == "-" and sys.stdout.isatty():
        raise InputError("give a FILE to write, or a pipe: an export is not text")
    terminal.warn_if_compiling()
    with TemporaryFile() as export:  # so that an export that fails overwrites nothing
        client.export_to(model, export)
        export.seek(0)
        with nullcontext(sys.stdout.buffer) if file == "-" else Path(file).open("wb") as stream:
            copyfileobj(export, stream)
            stream.flush()
    if file != "-":
        print_line(f"Wrote {file}")


@contextmanager
def _open_export(file: str) -> Generator[IO[bytes]]:
    """Yield `file` as a seekable file, which is a temporary copy if it is a pipe."""
    with (
        nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as stream,
        TemporaryFile() as copy,
    ):
        # Another kind of file may be endless, so it is not read beyond its first bytes.
        is_export = stream.read(len(_EXPORT_SIGNATURE)) == _EXPORT_SIGNATURE
        if is_export and not stream.seekable():
            copy.write(_EXPORT_SIGNATURE)
            copyfileobj(stream, copy)
        yield stream if is_export and stream.seekable() else copy


def run_import(
    model: Model,
    client: ClientFlags,
    file: Annotated[str, Argument(metavar="FILE", help="Default: standard input.")] = "-",
    overwrite: Annotated[
        bool, flag(None, "Replace a model of that name, and lose its data.", "--overwrite")
    ] = False,
    partitions: Annotated[
        int | None, flag("N", "The number of partitions, if not that of the export.")
    ] = None,
    json: Json = False,
) -> None:
    """Create a model from a file that `export` or `Regression.to_bytes` wrote."""
    if file == "-" and sys.stdin.isatty():
        raise InputError("give the FILE that `streamlr export` wrote")
    try:
        with _open_export(file) as export:
            terminal.warn_if_compiling()
            client.restore(model, export, overwrite=overwrite, partitions=partitions)
    except ConflictError as error:
        error.add_note("--overwrite replaces it")
        raise
    except DamagedError as error:
        error.add_note("give a complete file that `streamlr export` wrote; nothing was changed")
        raise
    info = client.info(model)
    if json:
        print_json(views.dump_model(info))
    else:
        print_lines(views.format_model(info))
