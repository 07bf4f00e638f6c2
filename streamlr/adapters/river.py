"""`Regression` as a river estimator."""

import math
from collections.abc import Hashable, Mapping, Set
from contextlib import suppress
from typing import Any

from river.base import Regressor

from streamlr.core.records.columns import read_column
from streamlr.core.records.settings import MAX_FEATURES, FitName
from streamlr.core.records.validity import is_value
from streamlr.errors import InputError
from streamlr.regression import Regression

type Features = Mapping[Hashable, Any]

RESIDUAL_DECAY = 0.995  # per observation
CORRELATION_Z = 2.0  # below which the residuals count as independent


class _ResidualModel:
    """Predicts the next residual from the last, as an AR(1).

    The coefficient is Cauchy's estimator, which no single outlier dominates: So and Shin, "Cauchy
    estimators for autoregressive processes with applications to unit root tests and confidence
    intervals", 1999.
    """

    def __init__(self) -> None:
        self.prediction = self._last = self._covariance = self._scale = self._squares = 0.0

    def update(self, residual: float) -> None:
        if self._last:
            signed = residual if self._last > 0 else -residual
            self._covariance = RESIDUAL_DECAY * self._covariance + signed
            self._scale = RESIDUAL_DECAY * self._scale + abs(self._last)
            self._squares = RESIDUAL_DECAY**2 * self._squares + residual * residual
        self._last = residual
        is_correlated = self._covariance > CORRELATION_Z * math.sqrt(self._squares)
        self.prediction = residual * min(self._covariance / self._scale, 1) if is_correlated else 0


class RiverRegressor(Regressor):  # type: ignore[misc]
    """Exact least squares for river, which follows changes of the line and sets outliers aside.

    It needs no scaler and no learning rate. As in river's linear models, a feature may first appear
    at any time, and one that is absent counts as 0. There can be up to 32.

    Args:
        intercept: False forces the line through the origin.
        window: Fit at most this many of the newest observations.
        half_life: Halve an observation's weight after this many later ones instead.
        default_fit: The fit that predicts. `forecast` also adds the part of the last residual that
            is expected to persist, since river always asks for the very next observation.

    Attributes:
        regression: The Regression, for its coefficients, intervals and drift status.

    Examples:
        >>> model = RiverRegressor()
        >>> for load, latency in (1, 5), (2, 7), (3, 9):
        ...     model.learn_one({"load": load}, latency)
        >>> model.predict_one({"load": 4})
        11.0
    """

    def __init__(
        self,
        intercept: bool = True,
        window: int | None = None,
        half_life: int | None = None,
        default_fit: FitName = "forecast",
    ) -> None:
        self.intercept, self.default_fit = intercept, default_fit
        self.window, self.half_life = window, half_life
        self.regression = Regression(
            intercept=intercept, window=window, half_life=half_life, default_fit=default_fit
        )
        self._residuals = _ResidualModel()
        self._names: dict[Hashable, str] = {}
        """Each feature's name in `regression`."""
        self._text_keys: Set[Hashable] | None = None
        """The keys of an x that `regression` takes as it is, if there are any."""

    def learn_one(self, x: Features, y: float, w: float | None = None) -> None:
        """Learn one observation. An invalid one is counted in `regression.state.rejected`.

        Args:
            x: The features by name.
            y: The target.
            w: The weight. Default: 1.

        Raises:
            InputError: A new feature is text, or there would be more than 32 features.

        Examples:
            >>> model = RiverRegressor()
            >>> model.learn_one({"load": 1}, 5)
            >>> model.regression.state.n
            1
        """
        if x.keys() != self._text_keys:
            if new_keys := x.keys() - self._names.keys():
                self._add_features({key: x[key] for key in sorted(new_keys, key=str)})
            x = self._fill_features(x)
        self.regression.learn(x, y, w)
        if self.default_fit == "forecast" and w != 0:
            with suppress(InputError, TypeError):  # the observation has been rejected
                if is_value(residual := float(y) - self.regression.predict_one(x)):
                    self._residuals.update(residual)

    def _add_features(self, first_values: Features) -> None:
        """Add the features of `first_values`. Text would get every observation rejected."""
        if (count := len(self._names) + len(first_values)) > MAX_FEATURES:
            raise InputError(f"x has brought {count:,} features, but the limit is {MAX_FEATURES}")
        for key, value in first_values.items():
            read_column([value, value], str(key))  # it raises for text only in several rows
        for key in first_values:
            if self._names:
                self.regression.add_feature(str(key))
            else:
                self.regression.settings = self.regression.settings.changed(x_name=str(key))
            self._names[key] = str(key)
        is_all_text = all(type(key) is str for key in self._names)
        self._text_keys = set(self._names) if is_all_text else None

    def _fill_features(self, x: Features) -> Any:
        """Return the known features of `x` by their names, with 0 for those that are absent."""
        return {name: x.get(key, 0.0) for key, name in self._names.items()} or 0.0

    def predict_one(self, x: Features) -> float:
        """Return the prediction, which is 0 before the first observation.

        Args:
            x: The features by name. One that is missing or text is replaced by its mean.

        Raises:
            InputError: A value is infinite.

        Examples:
            >>> RiverRegressor().predict_one({"load": 4})
            0.0
        """
        if x.keys() != self._text_keys:
            x = self._fill_features(x)
        try:
            y = self.regression.predict_one(x)
        except InputError:
            y = self.regression.predict_one(self._impute_means(x))
        return 0.0 if math.isnan(y) else y + self._residuals.prediction

    def _impute_means(self, x: Features) -> Features:
        fit = self.regression.state.fit()
        return {
            name: (fit.terms[str(name)].mean if fit.terms else fit.mean_x)
            if math.isnan(read_column(value, str(name)).values[0])
            else value
            for name, value in x.items()
        }
