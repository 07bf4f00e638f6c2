"""The commands that query a model: `show`, `predict` and `descend`."""

from typing import Annotated, Any

from typer import Argument

from streamlr.cli import terminal
from streamlr.cli.flags import ClientFlags, Json, Model, Range, RangeFlags, flag
from streamlr.cli.terminal import Line, print_json, print_lines
from streamlr.cli.views import models as views
from streamlr.core.formatting import numbers, parse, status
from streamlr.core.formatting.fits import FitFormatter, describe_widening
from streamlr.core.records.results import State
from streamlr.core.records.settings import FitName, Settings
from streamlr.errors import InputError, NoFitError
lazy from streamlr.cli.views.descent import format_descent
lazy from streamlr.cli.views.keys import format_keyed_model
lazy from streamlr.client import Client
lazy from streamlr.core.formatting import answers
lazy from streamlr.core.records.answers import Inverse, Prediction
lazy from streamlr.core.stats import inference

_MAX_DISPLAYED_OUTLIERS = 3


def run_show(
    model: Model,
    client: ClientFlags,
    bounds: RangeFlags,
    pooled: Annotated[
        bool, flag(None, "Fit one slope to all keys, each at its own level.", "--pooled")
    ] = False,
    json: Json = False,
) -> None:
    """Print a model's fits side by side, or the fit of a range of its observations."""
    if bounds and pooled:
        raise InputError("give --pooled, or --since and --until, not both")
    info = client.info(model)
    if pooled and not info.has_keys:
        raise InputError(f"{model!r} has no keys to pool")
    if bounds or pooled:
        if bounds:
            formatter = _fit_range(client, model, info.state, bounds)
        else:
            formatter = FitFormatter(info.state, client.pooled(model), "pooled")
        if json:
            print_json(formatter.fit)
        elif formatter.fit.n:
            print_lines(views.format_single_fit(formatter))
        elif pooled and info.state.n:
            raise NoFitError(f"{model} has no pooled line: {formatter.explain_undefined()}")
        else:
            raise NoFitError(f"{model} has no observations{' in that range' if bounds else ''}")
    elif json:
        print_json(views.dump_model(info))
    elif info.has_keys:
        print_lines(format_keyed_model(client, info))
    else:
        table = views.format_all_fits(info.state) if info.state.n else []
        print_lines(terminal.join_paragraphs(views.format_model(info), table))


def run_predict(
    model: Model,
    client: ClientFlags,
    bounds: RangeFlags,
    arguments: Annotated[
        list[str] | None,
        Argument(metavar="X", help="Numbers, dates, now or 'in 3d'; or NAME=VALUE for each x."),
    ] = None,
    y: Annotated[str | None, flag("VALUE", "Find the x at which y is this.", "--y", "-y")] = None,
    at: Annotated[
        str | None, flag("DATE", "The time at which y is asked, if x is not a time.", "--at")
    ] = None,
    raw_level: Annotated[
        str, flag("P", "The intervals' level, as 0.9 or 90%.", "--level")
    ] = "0.95",
    fit: Annotated[
        FitName | None, flag("FIT", "forecast (the default), current, all, recent or sgd.", "--fit")
    ] = None,
    json: Json = False,
) -> None:
    """Print the predicted y at each X, or the x at which a y is reached, with intervals."""
    arguments, level = arguments or [], parse.parse_level(raw_level, "--level")
    for argument in arguments:  # the parser accepts unknown options, so that -3 can be an X
        if argument.startswith("--"):
            hint = ": give X with no flag" if argument == "--x" else ""
            raise InputError(f"there is no option {argument}{hint}")
    if fit and bounds:
        raise InputError("give --fit, or --since and --until, not both")
    if at is not None and y is not None:
        raise InputError("--at is the time of a prediction, and cannot be given with --y")
    t = None if at is None else parse.parse_value(at)
    info = client.info(model)
    state, features = info.state, info.state.settings.features
    if info.has_keys:
        raise InputError(f"{model!r} has a line for each key: name one, as in {model}.KEY")
    if not features and bool(arguments) == (y is not None):
        raise InputError("give either X or --y VALUE")
    if bounds:
        formatter = _fit_range(client, model, state, bounds)
    else:
        formatter = FitFormatter.from_state(state, fit)
    selected_fit = formatter.fit if bounds else fit
    if info.trouble:
        terminal.print_notice(status.describe_trouble(info.trouble))

    named = _parse_features(state.settings, arguments) if features else None
    if y is not None:
        target = parse.parse_number(y, "--y", "y" in state.settings.percent_columns)
        inverse = inference.invert(state, target, selected_fit, level, named)
        if json:
            print_json(inverse)
        else:
            print_lines(_format_inverse(formatter, inverse))
        return
    xs: list[Any] = [named] if named else [_parse_x(formatter, text) for text in arguments]
    if json:
        print_json(inference.predict(state, xs if len(xs) > 1 else xs[0], selected_fit, level, t))
    else:
        predictions = [inference.predict(state, x, selected_fit, level, t) for x in xs]
        print_lines(_format_predictions(formatter, predictions))


def run_descend(
    model: Model,
    client: ClientFlags,
    learning_rate: Annotated[
        float | None, flag("RATE", "Default: half the largest that converges.")
    ] = None,
    epochs: Annotated[int, flag("N", "Passes over the data.")] = 1000,
    json: Json = False,
) -> None:
    """Run batch gradient descent from a slope and intercept of 0, on all of a model's data."""
    descent = client.descend(model, learning_rate, epochs)
    if json:
        print_json(descent)
    else:
        print_lines(format_descent(descent))


def _fit_range(client: Client, model: str, state: State, bounds: Range) -> FitFormatter:
    terminal.warn_if_compiling()
    return FitFormatter(state, client.between(model, *bounds), "range")


def _parse_features(settings: Settings, arguments: list[str]) -> dict[str, parse.Value]:
    if not arguments or not all("=" in argument for argument in arguments):
        expected = " ".join(f"{name}=…" for name in settings.features or ())
        raise InputError(f"give {expected}; or with --y, all of them but one")
    return parse.parse_named_values(arguments, settings.percent_columns)


def _parse_x(formatter: FitFormatter, argument: str) -> parse.Value:
    name, _, value = argument.rpartition("=")
    if name == formatter.y_name:
        raise InputError(f"{name} is the model's y: to find {formatter.x_name}, give --y {value}")
    if name not in ("", "x", formatter.x_name):
        raise InputError(f"the model's x is {formatter.x_name!r}, not {name!r}")
    return parse.parse_value(value, "x" in formatter.state.settings.percent_columns)


def _format_predictions(formatter: FitFormatter, predictions: list[Prediction]) -> list[Line]:
    first, features = predictions[0], formatter.state.settings.features

    def format_row(prediction: Prediction) -> Line:
        xs = [formatter.format_value(f"x.{name}", prediction.x[name], 0) for name in features or ()]
        confidence = answers.get_display_bounds(prediction.mean_lower, prediction.mean_upper)
        return [
            *(xs or [formatter.format_x(prediction.x)]),
            (formatter.format_value("y", prediction.y, numbers.get_margin(confidence)), "bold"),
            formatter.format_bounds(
                "y", answers.get_display_bounds(prediction.lower, prediction.upper)
            ),
            formatter.format_bounds("y", confidence),
            (answers.EXTRAPOLATION_NOTE if prediction.extrapolated else "", "warn"),
        ]

    names = [*(features or [formatter.x_name]), formatter.y_name]
    level = numbers.format_percent(first.level)
    header = [*names, f"{level} prediction", f"{level} confidence", "<"]
    table = terminal.format_table(header, map(format_row, predictions))
    return [*table, *_format_footer(formatter, first)]


def _format_inverse(formatter: FitFormatter, inverse: Inverse) -> list[Line]:
    headline, interval = answers.describe_inverse(formatter, inverse)
    warnings = [(answers.EXTRAPOLATION_NOTE, "warn")] if inverse.extrapolated else []
    details = terminal.join_fields([interval, *warnings])
    return [[(headline, "bold")], details, *_format_footer(formatter, inverse)]


def _format_footer(formatter: FitFormatter, result: Prediction | Inverse) -> list[Line]:
    """Format the observations that `result` is based on, and the outliers that it excludes."""
    if result.fit == "sgd":
        return [[("sgd: the gradient line, which has no intervals", "quiet")]]
    state, first = formatter.state, formatter.fit.first or 0
    is_current = formatter.name in ("forecast", "current")
    outliers = [p for p in state.wild if is_current and p.number >= first]
    warnings = [describe_widening(result.widened)]
    warnings += [status.describe_outlier(state, p) for p in outliers[-_MAX_DISPLAYED_OUTLIERS:]]
    basis = views.format_forecast(formatter) or [views.format_basis(formatter)]
    return [*basis, *([(text, "warn")] for text in warnings if text)]
