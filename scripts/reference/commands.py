"""Every command in one application, for `typer ... utils docs`."""

from streamlr.cli.app import COMMANDS, _build_app

app = _build_app(COMMANDS)
