"""The command `baseline`."""

from typing import Annotated, Literal

from typer import Argument

from streamlr.cli.flags import ClientFlags, Json, Model, RangeFlags, flag
from streamlr.cli.terminal import print_json, print_line, print_lines, warn_if_compiling
from streamlr.cli.views.models import format_baseline
from streamlr.core.formatting import parse
from streamlr.errors import InputError


def run_baseline(
    action: Annotated[
        Literal["set", "compare", "clear"],
        Argument(
            metavar="set|compare|clear",
            help="Freeze the fit of a range, or a given line; score a range against it; remove it.",
        ),
    ],
    model: Model,
    client: ClientFlags,
    bounds: RangeFlags,
    slopes: Annotated[
        list[str] | None,
        flag("VALUE", "The slope of a given line; or NAME=VALUE for each x.", "--slope"),
    ] = None,
    intercept: Annotated[str | None, flag("VALUE", "That line's intercept. Default: 0.")] = None,
    json: Json = False,
) -> None:
    """Freeze a line, and monitor the observations after it against that line."""
    line, (since, until) = parse.parse_slopes(slopes or ()), bounds or (None, None)
    if intercept is not None:
        line["intercept"] = parse.parse_number(intercept, "--intercept")
    if line and action != "set":
        raise InputError(f"--slope and --intercept are for `baseline set`, not {action}")
    if action == "clear":
        if bounds or json:
            raise InputError("`baseline clear` takes no range, and prints no JSON")
        client.clear_baseline(model)
        print_line((model, "bold"), "has no baseline now")
        return
    baseline = client.set_baseline(model, since, until, **line) if action == "set" else None
    state = client.state(model)
    if not (baseline := baseline or (None if bounds else state.baseline)):
        warn_if_compiling()
        baseline = client.compare_baseline(model, since, until)
    if json:
        print_json(baseline)
    else:
        print_lines(format_baseline(state, baseline))
