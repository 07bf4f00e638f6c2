"""Draw a model's predictions over a grid of x: a line, a curve or a forecast, and its band."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.records.answers import Prediction
from streamlr.core.records.columns import Floats
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import State
from streamlr.core.records.settings import FitName
from streamlr.core.stats.inference import predict
from streamlr.errors import InputError, NoFitError
from streamlr.plotting.figures import components
from streamlr.plotting.widgets import Json


class ResultMarker(NamedTuple):
    """The result of a query, to which the line is extended."""

    x: float
    y: float
    tooltip: str


def try_predict(state: State, x: Any, fit: FitName | Fit) -> Prediction | None:
    """Evaluate `fit` at `x`. Return None if it has no value there."""
    try:
        with np.errstate(all="ignore"):
            return predict(state, x, fit)
    except NoFitError, InputError:
        return None


def build_line(
    formatter: FitFormatter, name: str, x: Floats, fit: FitName | Fit, color: str, **style: Any
) -> list[Json]:
    """Draw `fit` at `x`, if it has a value there."""
    if (prediction := try_predict(formatter.state, x, fit)) is None:
        return []
    encoded_x = components.encode_x(formatter, x)
    return [components.build_curve(name, encoded_x, prediction.y.tolist(), color, **style)]


def build_band(formatter: FitFormatter, x: Floats, fit: FitName | Fit) -> list[Json]:
    """Draw the prediction interval of `fit` at `x`, if it has one."""
    prediction = try_predict(formatter.state, x, fit)
    if prediction is None or prediction.lower is None:
        return []
    encoded_x = components.encode_x(formatter, x)
    outline = (
        encoded_x + encoded_x[::-1],
        [*prediction.upper.tolist(), *prediction.lower[::-1].tolist()],
    )
    band = components.build_curve("95% prediction band", *outline, "--band", width=0)
    return [band | {"fill": "toself", "fillcolor": "--band", "hoverinfo": "skip"}]


def build_result_markers(formatter: FitFormatter, markers: Sequence[ResultMarker]) -> list[Json]:
    if not markers:
        return []
    x, y, tooltips = zip(*markers, strict=True)
    position = components.encode_x(formatter, x), list(map(float, y))
    diamonds = components.build_markers("Answer", *position, "--text", symbol="diamond", size=11)
    return [components.add_tooltips(diamonds, tooltips)]
