"""`Regression` as an estimator of scikit-learn or river. Each name imports only its own library."""

lazy from streamlr.adapters.river import RiverRegressor
lazy from streamlr.adapters.sklearn import SklearnRegressor

__all__ = ["RiverRegressor", "SklearnRegressor"]
