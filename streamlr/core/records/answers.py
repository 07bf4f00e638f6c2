"""The results of `predict` and `invert`."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, WithJsonSchema

from streamlr.core.records.base import Record, optional_field
from streamlr.core.records.settings import FitName


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _to_json_value(part) for name, part in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def _annotate_scalar_or_array(
    json_type: str, *other_schemas: dict[str, str]
) -> tuple[PlainSerializer, WithJsonSchema]:
    array_schema = {"type": "array", "items": {"type": [json_type, "null"]}}
    schemas = [{"type": json_type}, array_schema, {"type": "null"}, *other_schemas]
    return PlainSerializer(_to_json_value, when_used="json"), WithJsonSchema({"anyOf": schemas})


Numbers = Annotated[Any, *_annotate_scalar_or_array("number")]
NumbersByName = Annotated[Any, *_annotate_scalar_or_array("number", {"type": "object"})]
Flags = Annotated[Any, *_annotate_scalar_or_array("boolean")]


class Prediction(Record):
    """The result of `predict`: scalars for one x, and numpy arrays for many.

    The bounds are None if the fit has no error estimate.
    """

    x: NumbersByName
    y: Numbers
    """The predicted value at `x`."""
    lower: Numbers = None
    """With `upper`, the prediction interval: where one new observation will fall."""
    upper: Numbers = None
    mean_lower: Numbers = None
    """With `mean_upper`, the confidence interval: where the true line lies."""
    mean_upper: Numbers = None
    extrapolated: Flags
    """Whether x is outside the range that the fit has seen."""
    level: float
    """The confidence level of the intervals."""
    fit: FitName | Literal["between"]
    """The name of the fit that was used."""
    basis: str = ""
    """The data behind the result, such as "since 3 Jan 14:00, 24 observations"."""
    widened: str | None = None
    """Why the interval is wider than the textbook one, if it is."""


class Inverse(Record):
    """The result of `invert`: the x at which the line reaches `y`.

    `lower` and `upper` bound the x whose prediction interval contains `y`. The fields are scalars
    for one y. For many they are numpy arrays, with NaN where one y would give None or raise.
    """

    y: Numbers
    x: Numbers
    """The solution. An end of its interval that does not exist is None."""
    lower: Numbers
    upper: Numbers
    extrapolated: Flags
    """Whether x is outside the range that the fit has seen."""
    level: float
    """The confidence level of the interval."""
    fit: FitName | Literal["between"]
    """The name of the fit that was used."""
    basis: str = ""
    """The data behind the result, such as "since 3 Jan 14:00, 24 observations"."""
    widened: str | None = None
    """Why the interval is wider than the textbook one, if it is."""
    date: datetime | None = None
    """With `earliest` and `latest`: x, lower and upper as dates, if x is a time."""
    earliest: datetime | None = None
    latest: datetime | None = None
    feature: str | None = optional_field("the one that was solved for, in a model with several")
