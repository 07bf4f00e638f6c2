"""Run the two queries of a page: predict y from x, and solve for the x that gives y.

Their inputs are `x`, or `x.FEATURE` for each feature, and `y`, in the syntax of the command line.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from streamlr.core.formatting import answers, parse
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.numbers import typeset_minus_signs
from streamlr.core.records.answers import Inverse, Prediction
from streamlr.core.stats import inference
from streamlr.errors import InputError, NoFitError
from streamlr.plotting.figures.lines import ResultMarker
from streamlr.plotting.widgets import Json, to_sentence


class QueryResult(NamedTuple):
    """A value with its interval as the caption, or only a caption that says why there is none."""

    value: str = ""
    caption: str = ""
    marker: ResultMarker | None = None


type Query = Callable[[FitFormatter, dict[str, str]], QueryResult]


def build_form(formatter: FitFormatter) -> Json:
    """Return the input fields, each as its name, label and placeholder, and the inverse's title."""
    settings, x_name = formatter.state.settings, formatter.x_name
    x_fields, title = [("x", x_name, "a number")], "Which value gives this?"
    if settings.features:
        x_fields = [(f"x.{name}", name, "a number") for name in settings.features]
    elif formatter.x_is_time:
        x_fields, title = [("x", x_name, "tomorrow, 15 Jan")], "When does it reach …?"
    x_fields = [
        (name, label, "a percentage" if name in settings.percent_columns else hint)
        for name, label, hint in x_fields
    ]
    threshold, hint = (
        settings.threshold,
        "a percentage" if "y" in settings.percent_columns else "a number",
    )
    placeholder = (
        hint if threshold is None else f"{formatter.format_value('y', threshold)}, the threshold"
    )
    return {"x": x_fields, "y": ("y", formatter.y_name, placeholder), "title": title}


def run_query(query: Query, formatter: FitFormatter, inputs: Mapping[str, str]) -> QueryResult:
    """Run `query` on the `inputs` that are not blank. An error becomes the result's caption."""
    try:
        return query(formatter, {name: value for name, value in inputs.items() if value.strip()})
    except (InputError, NoFitError) as error:
        return QueryResult(
            caption=to_sentence(f"no answer: {formatter.insert_column_names(str(error))}")
        )


def predict_y(formatter: FitFormatter, inputs: dict[str, str]) -> QueryResult:
    """Predict y from the x or the features in `inputs`."""
    features = _parse_features(formatter, inputs)
    if len(features) < len(formatter.state.settings.features or ()):
        caption = f"Fill in every feature to get {formatter.y_name}, with its interval."
        return QueryResult(caption=caption)
    if not features and "x" not in inputs:
        return QueryResult()
    x = features or _parse_input(formatter, inputs, "x")
    result = inference.predict(formatter.state, x, _get_fit_argument(formatter))
    value, interval = answers.describe_prediction(formatter, result)
    if formatter.x_is_time:  # show how a date such as "15 Jan" was read
        value += f" at {formatter.format_x(result.x, None)}"
    return _build_result(formatter, result, value, interval)


def solve_for_x(formatter: FitFormatter, inputs: dict[str, str]) -> QueryResult:
    """Solve for the x that gives the y in `inputs`, or by default the model's threshold."""
    state, y_name = formatter.state, formatter.y_name
    features = _parse_features(formatter, inputs)
    y = state.settings.threshold
    if "y" in inputs:
        y = parse.parse_number(inputs["y"], y_name, "y" in state.settings.percent_columns)
    if state.settings.features and (y is None or len(features) != len(state.settings.features) - 1):
        return QueryResult(caption=f"Give {y_name} here, and all features but one under Predict.")
    if y is None:
        return QueryResult()
    result = inference.invert(state, y, _get_fit_argument(formatter), given=features or None)
    return _build_result(formatter, result, *answers.describe_inverse(formatter, result))


def _get_fit_argument(formatter: FitFormatter) -> Any:
    return formatter.fit if formatter.name == "range" else formatter.name


def _parse_input(formatter: FitFormatter, inputs: dict[str, str], name: str) -> parse.Value:
    return parse.parse_value(inputs[name], name in formatter.state.settings.percent_columns)


def _parse_features(formatter: FitFormatter, inputs: dict[str, str]) -> dict[str, parse.Value]:
    names = formatter.state.settings.features or ()
    return {
        name: _parse_input(formatter, inputs, f"x.{name}")
        for name in names
        if f"x.{name}" in inputs
    }


def _build_result(
    formatter: FitFormatter, result: Prediction | Inverse, value: str, interval: str
) -> QueryResult:
    captions = [interval] * ((result.lower, result.upper) != (None, None)) + answers.list_cautions(
        result
    )
    marker = None if formatter.state.settings.features else ResultMarker(result.x, result.y, value)
    return QueryResult(typeset_minus_signs(value), " ".join(map(to_sentence, captions)), marker)
