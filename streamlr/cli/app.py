"""The command table, and the conversion of errors to exit codes."""

import signal
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from streamlr.cli.flags import expand_flag_groups
from streamlr.cli.terminal import print_line, print_notice
from streamlr.errors import StreamlrError

_MODULES = [  # a section of --help, a module of `commands`, and the commands in that module
    ("Run", "service", ["up", "demo", "worker", "serve", "notify"]),
    ("Learn", "learn", ["push", "fit"]),
    ("Query", "query", ["show", "predict", "descend"]),
    ("Monitor", "baseline", ["baseline"]),
    ("Monitor", "monitor", ["watch", "events", "history", "rejected", "status"]),
    ("Monitor", "learn", ["plot"]),
    ("Manage", "listing", ["list"]),
    ("Manage", "manage", ["create", "forget", "reset", "delete", "export", "import"]),
]
COMMANDS = {name: (section, module) for section, module, names in _MODULES for name in names}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or in `sys.argv`, and return its exit code."""
    arguments = _move_command_first(list(sys.argv[1:] if arguments is None else arguments))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    is_interrupted = False

    def raise_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, raise_interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a background job
        signal.signal(signal.SIGINT, raise_interrupt)
    try:
        return _run_command(arguments)
    except BaseException as error:
        # Extension modules such as pydantic's replace KeyboardInterrupt with an error of their own.
        if is_interrupted or isinstance(error, KeyboardInterrupt):
            return 130
        raise


def _run_command(arguments: list[str]) -> int:
    exit_code = 1
    try:
        # Only the requested command is loaded, so that a query does not import numpy or polars.
        app = _build_app([arguments[0]] if arguments[0] in COMMANDS else COMMANDS)
        return int(app(arguments, prog_name="streamlr", standalone_mode=False) or 0)
    except typer.Abort:
        message = "nothing was changed (--yes skips the confirmation)"
    except typer.TyperException as error:
        message, exit_code = " ".join(error.format_message().split()), error.exit_code
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "the input does not fit in memory"
    except StreamlrError as error:
        message = "; ".join([str(error), *getattr(error, "__notes__", ())])
    print_notice(("error:", "bad"), message)
    return exit_code


def _move_command_first(arguments: list[str]) -> list[str]:
    """Allow a command's flags before its name, and `help` for --help."""
    match arguments:
        case [] | ["help", *_]:
            return [*arguments[1:], "--help"]
        case [first, *rest] if first.startswith("-"):
            for index, argument in enumerate(rest):
                if argument in COMMANDS:
                    return [argument, first, *rest[:index], *rest[index + 1 :]]
    return arguments


class _UntypedHelp:
    """Omits Python types from --help, where `--json <bool>` would appear to take a value."""

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument) or parameter.is_flag:
                parameter.display_type_rich = lambda ctx: None
        super().format_help(ctx, formatter)  # type: ignore[misc]


class _Command(_UntypedHelp, TyperCommand): ...


class _Group(_UntypedHelp, TyperGroup): ...


def _build_app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_parse_root_options)
    for name in names:
        section, module = COMMANDS[name]
        command = getattr(import_module(f"streamlr.cli.commands.{module}"), f"run_{name}")
        settings = {"ignore_unknown_options": name == "predict"}  # where -3 is a number
        register = app.command(
            name, cls=_Command, rich_help_panel=section, context_settings=settings
        )
        register(expand_flag_groups(command))
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_line(f"streamlr {version('streamlr')}")
        raise typer.Exit


def _parse_root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A live, exact regression line for any Redis stream. Start with: streamlr demo"""
