"""`Regression`: one model in this process, with no Redis."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from streamlr.core.records.conversion import SingleObservation, to_batch
from streamlr.core.records.events import Event
from streamlr.core.records.features import find_feature_mismatch
from streamlr.core.records.fit import Fit
from streamlr.core.records.observations import Batch
from streamlr.core.records.results import Points, Sample, State
from streamlr.core.records.scores import Baseline
from streamlr.core.records.settings import FitName, Settings
from streamlr.core.records.times import get_time_order, sort_by_time
from streamlr.core.stats import inference
from streamlr.core.stats.baseline import compare_with_baseline
from streamlr.core.stats.curves import to_user_y
from streamlr.core.stats.descent import Descent, descend
from streamlr.engine.group import RegressionGroup
from streamlr.errors import InputError, NoFitError
lazy from streamlr.engine.rolling import Rolling, learn_rolling
lazy from streamlr.plotting.data import PlotData
lazy from streamlr.plotting.report import Report

_MAX_PLOTTED_EVENTS = 50


class Regression:
    """The exact least-squares line of a stream, a gradient-descent line and a drift monitor.

    An instance is not thread-safe.

    Args:
        **settings: Fields of `Settings`, such as `window` or `half_life`.

    Raises:
        InputError: A setting is unknown or invalid.

    Examples:
        >>> model = Regression()
        >>> model.learn([1, 2, 3], [5, 7, 9])
        []
        >>> model.state.slope, model.predict(4).y
        (2.0, 11.0)
    """

    _state: State
    _state_cache_key: tuple[bytes, Settings] | None = None

    def __init__(self, **settings: Any) -> None:
        self._bind_key(RegressionGroup(Settings.of(**settings)), "")

    def _bind_key(self, group: RegressionGroup, key: str) -> None:
        self._group, self._key, self._single = group, key, SingleObservation()
        group.get_indexes([key])  # which adds it
        self._events = deque[Event](maxlen=_MAX_PLOTTED_EVENTS)

    def _record_events(self, events: list[Event]) -> list[Event]:
        self._events += events
        return events

    @classmethod
    def from_group(cls, group: RegressionGroup, key: str) -> Self:
        """Return a view of the regression of `key` in `group`."""
        if key not in group:
            raise KeyError(key)
        self = cls.__new__(cls)
        self._bind_key(group, key)
        return self

    def learn(self, x: Any, y: Any, w: Any = None, t: Any = None) -> list[Event]:
        """Learn one observation or many.

        An invalid observation is counted in `state.rejected`, and the others are learned.

        Args:
            x: A number or a date, or a column of them. For several features, a DataFrame, a dict
                or a 2-D array.
            y: A number, or a column of the same length as `x`.
            w: The weight of all observations, or of each. Default: 1.
            t: The time of all observations, or of each, as dates or Unix times.

        Returns:
            The events that the observations raised.

        Raises:
            InputError: The lengths differ, a column holds only text, the columns of `x` are not
                the model's, or a time window lacks `t`. Nothing is learned.

        Examples:
            >>> model = Regression()
            >>> model.learn({"a": [1, 2, 3, 4], "b": [0, 1, 0, 1]}, [2, 7, 6, None])
            []
            >>> model.state.n, model.state.rejected
            (3, 1)
        """
        group, single = self._group, self._single
        batch: Batch | None = None
        if type(x) is float is type(y) and w is t is None and group.takes_pairs:
            out, batch = single.y_w_t_x, single.untimed  # the most common call, inlined
            out[0], out[1], out[3] = y, 1.0, x
        elif t is not None or not group.needs_times:
            batch = single.fill(x, y, w, t, group.x_names)
        if batch is not None:
            events = group.learn_single(self._key, single.values, batch)
            return events and self._record_events(events)
        return self.learn_batch(sort_by_time(to_batch(x, y, w, t)))

    def learn_batch(self, observations: Batch) -> list[Event]:
        """Learn `observations` in the order given, and return the events."""
        self._check_columns(observations)
        return self._record_events(self._group.learn(observations, self._key))

    def _check_columns(self, batch: Batch) -> None:
        """Reject another name for a single x, or several features if the baseline has one x."""
        adopts_features = batch.x.ndim > 1 and not self.settings.features
        is_checked = batch.x_name or (adopts_features and self._group.has_baseline(self._key))
        if is_checked and (mismatch := find_feature_mismatch(batch, self.settings)):
            raise InputError(mismatch)

    def add_feature(self, name: str) -> None:
        """Add a feature whose value was 0 in all observations so far.

        The fits stay exact. The forecast and the drift monitor warm up again.

        Args:
            name: The new feature's name.

        Raises:
            InputError: `name` is taken, the model has 32 features already, or it has a `curve`.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn({"load": [1, 2, 3]}, [2, 4, 6])
            >>> model.add_feature("is_cold")
            >>> _ = model.learn({"load": 2, "is_cold": 1}, 9)
            >>> round(model.state.slopes["is_cold"], 6)
            5.0
        """
        self._group.add_feature(name)

    def rolling(self, x: Any, y: Any = None, w: Any = None, t: Any = None) -> Rolling:
        """Learn observations, and return the window's fit after each one.

        Args:
            x: A number or a date, a column of them, or several features, as for `learn`.
            y: A number, or a column of the same length as `x`.
            w: The weight of all observations, or of each. Default: 1.
            t: The time of all observations, or of each.

        Returns:
            Arrays in the order of the input, such as `slope`, `r2` and `z_score`, and the `events`.

        Raises:
            InputError: As for `learn`.

        Examples:
            >>> Regression(window=2).rolling([1, 2, 3, 4], [1, 2, 4, 7]).slope
            array([nan,  1.,  2.,  3.])
        """
        batch = x._replace(keys=None) if isinstance(x, Batch) else to_batch(x, y, w, t)
        self._check_columns(batch)
        batch = self._group.conform_batch(batch)
        order = get_time_order(batch)
        result = learn_rolling(
            self._group, self._key, batch if order is None else batch.take(order)
        )
        self._record_events(result.events)
        return result if order is None else result.take(np.argsort(order))

    @property
    def settings(self) -> Settings:
        """The model's settings. Assign `settings.changed(...)` to change them.

        Raises:
            ConflictError: The assignment changes `intercept` or `features` of a model with data.
        """
        return self._group.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._group.settings = settings

    @property
    def state(self) -> State:
        """An immutable snapshot of the model's fits and counters."""
        # Every change to a regression changes its header.
        cache_key = bytes(self._group.get_buffer(self._key).header), self.settings
        if cache_key != self._state_cache_key:
            self._state, self._state_cache_key = self._group.get_state(self._key), cache_key
        return self._state

    def predict(
        self, x: Any, fit: FitName | Fit | None = None, level: float = 0.95, *, t: Any = None
    ) -> inference.Prediction:
        """Predict y at `x`, with prediction and confidence intervals.

        Args:
            x: A number or a date, or many. For several features, a dict or a DataFrame.
            fit: The name of a fit, or a Fit from `between`. Default: the setting `default_fit`.
            level: The confidence level of the intervals.
            t: When y is asked for, if x is not a time. Default: just after the newest observation.

        Returns:
            A Prediction of scalars for one x, and of arrays for many.

        Raises:
            InputError: An argument is invalid, or a feature is missing.
            NoFitError: The fit has no line yet.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3, 4], [5, 7, 9, 12])
            >>> result = model.predict(5)
            >>> round(result.y, 1), round(result.lower, 1), round(result.upper, 1)
            (14.0, 11.4, 16.6)
        """
        return inference.predict(self.state, x, fit, level, t)

    def predict_one(self, x: Any) -> float:
        """Return the default prediction at one `x`, much faster than `predict`, with no interval.

        Args:
            x: A number or a date. For several features, a dict or a sequence.

        Returns:
            The predicted y. It is the mean of y until there is a line, and NaN before that.

        Raises:
            InputError: `x` is invalid, or a feature is missing.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> model.predict_one(4)
            11.0
        """
        group, single = self._group, self._single
        if is_plain := type(x) is float and group.takes_pairs:
            single.y_w_t_x[3] = x
        if group.has_plain_forecast and (is_plain or single.fill_x(x, group.x_names)):
            y = group.predict_point(self._key, single.x)
            if math.isfinite(y):
                return y
        try:
            results = np.ravel(self.predict(x).y)
        except NoFitError:
            state = self.state
            mean_y = state.fit().mean_y
            return math.nan if mean_y is None else to_user_y(mean_y, state.settings.curve)
        if len(results) != 1:
            raise InputError(f"predict_one takes one x, but received {len(results):,}: use predict")
        return float(results[0])

    def invert(
        self,
        y: Any,
        fit: FitName | Fit | None = None,
        level: float = 0.95,
        given: Mapping[str, Any] | None = None,
    ) -> inference.Inverse:
        """Find the x at which the line reaches `y`, with an interval.

        Args:
            y: A number, or many.
            fit: The name of a fit, or a Fit from `between`. Default: the setting `default_fit`.
            level: The confidence level of the interval.
            given: With several features, the values of all but the one to solve for.

        Returns:
            An Inverse, with dates if x is a time.

        Raises:
            InputError: An argument is invalid.
            NoFitError: The slope is not significant, or a line over time moves away from `y`.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> model.invert(13).x
            5.0
        """
        return inference.invert(self.state, y, fit, level, given)

    def descend(self, learning_rate: float | None = None, epochs: int = 1000) -> Descent:
        """Run batch gradient descent on all observations, from slope = intercept = 0.

        Args:
            learning_rate: The step size. Default: half the largest that converges.
            epochs: The number of steps.

        Returns:
            The coefficients and the MSE after each epoch.

        Raises:
            InputError: An argument is out of range.
            NoFitError: The model has no line yet.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> round(model.descend().slope, 6)
            2.0
        """
        return descend(self.state, learning_rate, epochs)

    def between(self, since: Any = None, until: Any = None) -> Fit:
        """Fit a range of past observations, both ends included.

        Args:
            since: The first observation's number (an int) or time (a date or a float).
            until: The same for the last observation. None leaves an end open.

        Returns:
            The Fit. An old range snaps to the nearest stored boundaries, `first` and `last`.

        Raises:
            InputError: A bound is invalid, or `since` is after `until`.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3, 4, 5, 6], [2, 4, 6, 4, 5, 6])
            >>> model.between(1, 3).slope
            2.0
        """
        return self._group.fit_range(self._key, since, until)

    def forget(self, since: Any = None, until: Any = None, *, dry_run: bool = False) -> Fit:
        """Remove a range of observations from every fit.

        Args:
            since: The first observation, as for `between`.
            until: The last one. At least one of the two is required.
            dry_run: Whether to only report what would be removed.

        Returns:
            The Fit of the removed observations. An old range grows to the enclosing stored
            boundaries, `first` and `last`.

        Raises:
            InputError: A bound is invalid, or both are missing.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3, 4, 5, 6], [2, 4, 6, 4, 5, 6])
            >>> model.forget(until=3).n, model.state.slope
            (3, 1.0)
        """
        return self._group.forget_range(self._key, since, until, dry_run)

    def set_baseline(
        self,
        since: Any = None,
        until: Any = None,
        *,
        slope: float | None = None,
        slopes: Mapping[str, float] | None = None,
        intercept: float | None = None,
    ) -> Baseline:
        """Freeze a line, and monitor the observations against it: see `state.baseline`.

        Args:
            since: The start of the range whose fit is frozen, as for `between`. With a given line,
                the first observation that is compared with it.
            until: The end of that range. The observations after it are compared with its fit.
            slope: The slope of a given line, such as 1 to compare predictions with outcomes.
            slopes: The same for several features, by name.
            intercept: That line's intercept. Default: 0.

        Returns:
            The line, and the observations so far against it.

        Raises:
            InputError: A bound or a coefficient is invalid, the `curve` is exponential or a power,
                or coefficients are given for a polynomial.
            NoFitError: The range has too few observations for a line with an error estimate.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([10, 20, 30], [12, 21, 33])
            >>> model.set_baseline(slope=1, intercept=0).bias
            2.0
        """
        if slope is not None and slopes is not None:
            raise InputError(f"give slope or slopes, but received {slope!r} and {slopes!r}")
        line = slope if slopes is None else slopes, intercept
        return self._group.set_baseline(self._key, since, until, *line)

    def clear_baseline(self) -> None:
        """Remove the baseline, if there is one.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> _ = model.set_baseline(slope=2, intercept=3)
            >>> model.clear_baseline()
            >>> model.state.baseline is None
            True
        """
        self._group.clear_baseline(self._key)

    def compare_baseline(self, since: Any = None, until: Any = None) -> Baseline:
        """Compare a range of observations with the baseline.

        Args:
            since: The first observation, as for `between`.
            until: The last one.

        Returns:
            The frozen line, and the range's differences from it.

        Raises:
            NoFitError: The model has no baseline.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3, 4, 5], [2, 4, 6, 7, 9])
            >>> _ = model.set_baseline(until=3)
            >>> model.compare_baseline(since=4).total_difference
            -2.0
        """
        return compare_with_baseline(self.state.baseline, self.between(since, until))

    def history(self) -> list[Sample]:
        """Return samples of the recent fit, oldest first, and denser toward the present.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> model.history()[-1].slope
            2.0
        """
        return self._group.get_history(self._key)

    def points(self) -> Points:
        """Return the newest 1,000 observations.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> model.points().y
            [5.0, 7.0, 9.0]
        """
        return self._group.get_points(self._key)

    def plot(self) -> Report:
        """Return the dashboard's figures, for display in a notebook.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> report = model.plot()
        """
        return Report(PlotData(self.state, self.points(), self.history(), list(self._events)))

    def to_bytes(self) -> bytes:
        """Return the whole model as a ZIP file, which `from_bytes` loads.

        Examples:
            >>> model = Regression()
            >>> _ = model.learn([1, 2, 3], [5, 7, 9])
            >>> Regression.from_bytes(model.to_bytes()).state.n
            3
        """
        return self._group.export_key(self._key)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load a saved model, which continues with bit-identical results.

        Args:
            data: The result of `to_bytes`, or an export of one model or key.

        Returns:
            The model.

        Raises:
            DamagedError: `data` is corrupt, or from a newer release.
            InputError: `data` holds several keys.

        Examples:
            >>> model = Regression(window=50)
            >>> Regression.from_bytes(model.to_bytes()).state == model.state
            True
        """
        group = RegressionGroup.from_bytes(data)
        if any(group):
            raise InputError("this holds a line for each of several keys: export one, as MODEL.KEY")
        group.get_indexes([""])
        return cls.from_group(group, "")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        state = self.state
        line = state.fit()
        slopes = f"slopes={line.slopes}" if line.slopes else f"slope={line.slope}"
        return f"<Regression n={state.n} {slopes} intercept={line.intercept} r2={line.r2}>"

    def _repr_html_(self) -> str:
        return self.state._repr_html_()
