"""`Regression` as a scikit-learn estimator."""

from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streamlr.core.records.columns import Floats
from streamlr.core.records.settings import MAX_FEATURES
from streamlr.core.records.validity import MAX_MAGNITUDE, is_value, is_weight
from streamlr.errors import InputError
from streamlr.regression import Regression


class SklearnRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Exact least squares for scikit-learn, in which `partial_fit` gives the same result as `fit`.

    It needs no scaler and no learning rate, and takes up to 32 features.

    Args:
        fit_intercept: False forces the line through the origin.
        window: Fit only this many of the newest rows.
        half_life: Halve a row's weight after this many later rows instead.
        default_fit: `current` fits the rows since the last detected change, without outliers.
            Default: `recent` with a `window` or a `half_life`, and otherwise `all`.

    Attributes:
        coef_: The slopes. That of a constant or redundant feature is 0.
        intercept_: The intercept.
        regression_: The Regression, for intervals and the drift status.

    Examples:
        >>> model = SklearnRegressor().fit([[1], [2]], [5, 7]).partial_fit([[3]], [9])
        >>> model.coef_, model.intercept_, model.predict([[4]])
        (array([2.]), 3.0, array([11.]))
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        window: int | None = None,
        half_life: int | None = None,
        default_fit: Literal["all", "current", "recent"] | None = None,
    ) -> None:
        self.fit_intercept, self.default_fit = fit_intercept, default_fit
        self.window, self.half_life = window, half_life

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Discard all earlier rows, and learn these.

        Args:
            X: A table with a column for each feature.
            y: The target of each row.
            sample_weight: The weight of each row. Default: 1.

        Returns:
            This estimator.

        Raises:
            ValueError: A parameter or value is invalid.

        Examples:
            >>> SklearnRegressor().fit([[1], [2]], [5, 7]).intercept_
            3.0
        """
        if self.__sklearn_is_fitted__():
            del self.regression_
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Learn more rows.

        Args:
            X: A table with a column for each feature.
            y: The target of each row.
            sample_weight: The weight of each row. Default: 1.

        Returns:
            This estimator.

        Raises:
            ValueError: A parameter or value is invalid, or the features differ. Nothing is learned.

        Examples:
            >>> SklearnRegressor().partial_fit([[1]], [5]).partial_fit([[2]], [7]).coef_
            array([2.])
        """
        is_new = not self.__sklearn_is_fitted__()
        x, y = validate_data(self, _to_dense(X), y, reset=is_new, dtype=np.float64, y_numeric=True)
        if not is_value(max(-x.min(), x.max(), abs(y.astype(float)).max())):
            raise InputError(f"X and y must be within ±{MAX_MAGNITUDE:g}")
        w = None if sample_weight is None else _check_weights(sample_weight, len(y), is_new)
        regression = self._create_regression() if is_new else self.regression_
        regression.learn(x, y, w)
        self.regression_: Regression = regression
        fit = regression.state.fit()
        terms = [(term.slope, term.mean) for term in (fit.terms or {}).values()]
        slopes, means = np.nan_to_num(np.array(terms or [(fit.slope, fit.mean_x)], float).T)
        center_y = fit.mean_y if fit.center_y is None else fit.center_y
        self.coef_ = slopes
        self._center = (means, center_y or 0.0) if self.fit_intercept else (0 * means, 0.0)
        self.intercept_ = float(self._center[1] - slopes @ self._center[0])
        return self

    def _create_regression(self) -> Regression:
        if self.default_fit not in (None, "all", "current", "recent"):
            raise InputError(
                f"default_fit must be all, current or recent, not {self.default_fit!r}"
            )
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])
        return Regression(
            features=list(names),
            intercept=self.fit_intercept,
            window=self.window,
            half_life=self.half_life,
            default_fit=self.default_fit or ("recent" if self.window or self.half_life else "all"),
        )

    def predict(self, X: Any) -> Floats:  # noqa: N803
        """Return the line's y for each row. Until x has varied, that is the mean of y.

        Args:
            X: A table with a column for each feature.

        Raises:
            NotFittedError: Nothing has been learned.
            ValueError: A value is invalid, or the features differ.

        Examples:
            >>> SklearnRegressor().fit([[1], [2]], [5, 7]).predict([[3]])
            array([9.])
        """
        check_is_fitted(self)
        center_x, center_y = self._center  # more precise than the intercept, if x is a Unix time
        x = validate_data(self, _to_dense(X), reset=False, dtype=np.float64)
        return np.asarray((x - center_x) @ self.coef_ + center_y)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "regression_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _to_dense(x: Any) -> Any:
    """Convert `x` to an array if it is sparse, as the output of `OneHotEncoder` is."""
    if not issparse(x):
        return x
    if x.shape[-1] > MAX_FEATURES:  # the array might not fit in memory
        raise InputError(f"X has {x.shape[-1]:,} features, but the limit is {MAX_FEATURES}")
    return x.toarray()


def _check_weights(sample_weight: Any, row_count: int, is_first: bool) -> Floats:
    """Return `sample_weight` as an array. Those of the first rows must not all be 0."""
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    w: Floats = check_array(sample_weight, ensure_2d=False, dtype=np.float64)
    if w.shape != (row_count,):
        raise InputError(f"sample_weight has the shape {w.shape}, expected {(row_count,)}")
    if len(invalid := w[~is_weight(w)]):
        raise InputError(f"sample_weight has the negative or extreme value {invalid[0]:g}")
    if is_first and not w.any():
        raise InputError("sample_weight must have a value that is not zero")
    return w
