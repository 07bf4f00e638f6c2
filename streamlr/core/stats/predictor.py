"""A model's prediction as a function of x, in the user's units: a line, a curve or a forecast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlr.core.records.forecast import Forecast
from streamlr.core.records.results import State
from streamlr.core.stats import curves
from streamlr.core.stats.fit import get_t_quantile
from streamlr.core.stats.forecast import evaluate_forecast, evaluate_variances
from streamlr.core.stats.line import Line

MIN_MEAN_FRACTION = 0.2  # of the next error's variance is taken to be that of the smoothed mean
FORECAST_DOF = 100.0  # of the variance of a forecast's errors


class Band(NamedTuple):
    """A prediction and its intervals, which are None without an error estimate."""

    y: Any
    lower: Any = None
    upper: Any = None
    mean_lower: Any = None
    mean_upper: Any = None


class Predictor(NamedTuple):
    """`line`, with the corrections of `forecast` if that is given."""

    state: State
    line: Line
    forecast: Forecast | None

    def to_terms(self, x: Sequence[Any]) -> Sequence[Any]:
        """Return the values of the line's terms at the features `x`."""
        curve = self.state.settings.curve
        return x if curve == "linear" else curves.to_terms(x[0], curve, self.state.x_origin)

    def evaluate_y(self, x: Sequence[Any]) -> Any:
        """Return the `y` of `evaluate`, without the cost of its intervals."""
        terms, forecast = self.to_terms(x), self.forecast
        y = evaluate_forecast(forecast, terms, None) if forecast else self.line.evaluate(terms)
        return curves.to_user_y(y, self.state.settings.curve)

    def evaluate(self, x: Sequence[Any], t: Any = None) -> Band:
        """Return the prediction at the features `x` and the time `t`."""
        terms, line = self.to_terms(x), self.line
        if self.forecast:
            y, mean, single = self._evaluate_forecast(self.forecast, terms, t)
        elif line.margins:
            y, (line_term, noise) = line.evaluate(terms), line.get_band(terms)
            mean, single = line_term**0.5, (line_term + noise * noise) ** 0.5
        else:
            return Band(curves.to_user_y(line.evaluate(terms), self.state.settings.curve))
        band, curve = Band(y, y - single, y + single, y - mean, y + mean), self.state.settings.curve
        return band if curve == "linear" else Band(*(curves.to_user_y(end, curve) for end in band))

    @np.errstate(all="ignore")  # the caller rejects a result that is not finite
    def _evaluate_forecast(
        self, forecast: Forecast, terms: Sequence[Any], t: Any
    ) -> tuple[Any, ...]:
        """Return y, and the half-widths of its confidence and prediction intervals.

        Past errors show nothing beyond the range of x or the last horizon. There, the growth of the
        line's own band is added.
        """
        y = evaluate_forecast(forecast, terms, t)
        variance, noise = evaluate_variances(forecast, terms, t)
        square, line, line_term = get_t_quantile(FORECAST_DOF, self.line.level) ** 2, self.line, 0.0
        single = square * variance
        if forecast.slope_sd is not None and forecast.newest is not None:
            # The line's own band takes the cycles for noise.
            trend_term = (
                square * (forecast.slope_sd * np.maximum(terms[0] - forecast.newest, 0)) ** 2
            )
            single, line_term = single + trend_term, square * noise * MIN_MEAN_FRACTION
        elif line.margins:
            known = [np.clip(value, *ends) for value, ends in zip(terms, line.ranges, strict=True)]
            if forecast.is_time_series and forecast.newest is not None:
                lead = forecast.gap * 4 ** (len(forecast.horizons) - 1) / 2
                known = [np.minimum(terms[0], forecast.newest + lead)]
            line_term = line.get_band(terms)[0]
            single = single + np.maximum(line_term - line.get_band(known)[0], 0)
        mean = np.minimum(np.maximum(single - square * noise, line_term), single)
        return tuple(
            v if np.ndim(v) else float(v) for v in np.broadcast_arrays(y, mean**0.5, single**0.5)
        )
