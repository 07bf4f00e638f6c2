"""Queries on one model or key. numpy, scipy and numba are imported only where needed."""

import io
from collections.abc import Mapping
from typing import IO, Any

from streamlr.client.monitoring import read_event_log
from streamlr.client.operation import ClientBase, client_method, query_method
from streamlr.core.records.fit import Fit
from streamlr.core.records.results import Points, Sample, State
from streamlr.core.records.settings import FitName
from streamlr.core.stats.descent import Descent, descend
from streamlr.errors import InputError
from streamlr.store.models import catalog, views
from streamlr.store.models.info import ModelInfo, read_model_info, read_state
from streamlr.store.models.logs import Reject, read_rejections
from streamlr.transport.operation import RedisOperation, run_computation
lazy from streamlr.core.stats.bounds import parse_bound
lazy from streamlr.core.stats.inference import Inverse, Prediction, invert, predict
lazy from streamlr.plotting.data import PlotData
lazy from streamlr.plotting.report import Report
lazy from streamlr.regression import Regression
lazy from streamlr.store.models.export import export_model


class ModelQueries(ClientBase):
    """The methods that read one model or key."""

    @query_method
    def state(self, model: str) -> RedisOperation[State]:
        """Return the fits, the monitor's status and the counts, as of the last commit.

        Args:
            model: The model or key.

        Examples:
            >>> round(client.state("study").current.slope, 1)
            6.1
        """
        return read_state(model)

    @query_method
    def info(self, model: str) -> RedisOperation[ModelInfo]:
        """Return the State with the backlog, the age of the newest observation, and any problem.

        Args:
            model: The model or key.

        Examples:
            >>> info = client.info("study")
            >>> info.state.n, info.backlog, info.trouble
            (5, 0, None)
        """
        model, key = yield from catalog.resolve_name(model)
        info = yield from read_model_info(model)
        if key is None:
            return info
        return info.with_key(key, (yield from views.fetch_key_state(model, key)))

    @query_method
    def predict(
        self,
        model: str,
        x: Any,
        fit: FitName | Fit | None = None,
        level: float = 0.95,
        *,
        t: Any = None,
        since: Any = None,
        until: Any = None,
    ) -> RedisOperation[Prediction]:
        """Predict y at `x`.

        Args:
            model: The model or key.
            x: A number, a date, a value for each feature, or an array of those.
            fit: "forecast", "current", "all", "recent", "sgd" or a Fit. Default: `default_fit`.
            level: The confidence level of the intervals.
            t: When y is asked for, if x is not a time. Default: just after the newest observation.
            since: With `until`, a range to fit in place of `fit`, as in `between`.
            until: The end of that range.

        Returns:
            The predicted `y`, with intervals for a new observation and for the mean.

        Raises:
            NoFitError: The data does not determine a line.
            InputError: An argument is not valid, or both a fit and a range are given.

        Examples:
            >>> round(client.predict("study", 6).y, 1)
            82.3
        """
        state, fit = yield from _select_fit(model, fit, since, until)
        return predict(state, x, fit, level, t)

    @query_method
    def invert(
        self,
        model: str,
        y: Any,
        fit: FitName | Fit | None = None,
        level: float = 0.95,
        given: Mapping[str, Any] | None = None,
        *,
        since: Any = None,
        until: Any = None,
    ) -> RedisOperation[Inverse]:
        """Find the x at which the prediction first reaches `y`.

        Args:
            model: The model or key.
            y: A number or an array.
            fit: "forecast", "current", "all", "recent", "sgd" or a Fit. Default: `default_fit`.
            level: The confidence level of the interval.
            given: With several features, the values of all but the one to solve for.
            since: With `until`, a range to fit in place of `fit`, as in `between`.
            until: The end of that range.

        Returns:
            The solution `x` with its interval, and as dates if x is a time.

        Raises:
            NoFitError: The slope is not significant, or the line moves away from `y` in time.
            InputError: An argument is not valid, or both a fit and a range are given.

        Examples:
            >>> round(client.invert("study", 82.3).x, 1)
            6.0
        """
        state, fit = yield from _select_fit(model, fit, since, until)
        return invert(state, y, fit, level, given)

    @query_method
    def descend(
        self, model: str, learning_rate: float | None = None, epochs: int = 1000
    ) -> RedisOperation[Descent]:
        """Run batch gradient descent on all observations that the model has learned.

        Args:
            model: The model or key.
            learning_rate: The step size. The default is chosen to converge.
            epochs: The number of steps.

        Returns:
            The final line, and the mean squared error by epoch.

        Raises:
            InputError: `learning_rate` or `epochs` is out of range.
            NoFitError: The data does not determine a line.

        Examples:
            >>> round(client.descend("study").slope, 1)
            6.1
        """
        return descend((yield from read_state(model)), learning_rate, epochs)

    @query_method
    def between(self, model: str, since: Any = None, until: Any = None) -> RedisOperation[Fit]:
        """Fit a range of past observations. The first call imports the engine.

        Args:
            model: A key, or a model without keys.
            since: The first observation: its number as an int, a Unix time as a float, or a date.
            until: The last observation, in the same form.

        Returns:
            The Fit, whose `first` and `last` give the range that it actually covers.

        Raises:
            InputError: A bound is not valid, or `since` is after `until`.

        Examples:
            >>> round(client.between("study", since=3).slope, 1)
            5.5
        """
        return (yield from load_regression(model)).between(since, until)

    @query_method
    def history(self, model: str) -> RedisOperation[list[Sample]]:
        """Return samples of the recent fit over the model's life, denser toward the present.

        Args:
            model: A key, or a model without keys.

        Examples:
            >>> client.history("study")[-1].n
            5
        """
        return (yield from views.fetch_history(*(yield from catalog.find_regression(model))))

    @query_method
    def points(self, model: str) -> RedisOperation[Points]:
        """Return the newest 1,000 observations.

        Args:
            model: A key, or a model without keys.

        Examples:
            >>> client.points("latency.web-1").y
            [12.0, 14.0, 16.0]
        """
        return (yield from views.fetch_points(*(yield from catalog.find_regression(model))))

    @query_method
    def plot(self, model: str) -> RedisOperation[Any]:
        """Return the dashboard's figures, which a notebook displays inline.

        Args:
            model: A key, or a model without keys.

        Examples:
            >>> report = client.plot("study")
        """
        address = yield from catalog.find_regression(model)
        state, events = (yield from read_state(model)), (yield from read_event_log(model))
        points = yield from views.fetch_points(*address)
        history = yield from views.fetch_history(*address)
        data = state, points, history, events
        return (yield from run_computation(lambda: Report(PlotData(*data))))

    @query_method
    def rejected(self, model: str) -> RedisOperation[list[Reject]]:
        """Return the last 1,000 rejected observations, each with its reason.

        Args:
            model: The model or key.

        Examples:
            >>> client.push("study", 6, float("nan"), wait=True).rejected
            1
            >>> client.rejected("study")[0].reason
            'y is not a number'
        """
        model, key = yield from catalog.find_address(model)
        return [each for each in (yield from read_rejections(model)) if key in (None, each.key)]

    @client_method
    def export(self, model: str) -> RedisOperation[bytes]:
        """Serialize all that a model has learned. The first call imports the engine.

        Args:
            model: A model, with all its keys, or one key.

        Returns:
            The bytes for `restore` or `Regression.from_bytes`.

        Examples:
            >>> from streamlr import Regression
            >>> Regression.from_bytes(client.export("study")).state.n
            5
        """
        file = io.BytesIO()
        yield from self._write_export(model, file)
        return file.getvalue()

    @client_method
    def export_to(self, model: str, file: IO[bytes]) -> RedisOperation[None]:
        """Write what `export` returns to a file, a thousand keys at a time.

        Args:
            model: A model, with all its keys, or one key.
            file: A binary file, which need not be seekable.

        Raises:
            InputError: `file` is not open for writing bytes.

        Examples:
            >>> from tempfile import TemporaryFile
            >>> with TemporaryFile() as file:
            ...     client.export_to("latency", file)
            ...     client.restore("latency-copy", file)
            >>> client.state("latency-copy").key_count
            2
        """
        if not hasattr(file, "write") or isinstance(file, io.TextIOBase):
            raise InputError(f"file must be open for writing bytes, not a {type(file).__name__}")
        return self._write_export(model, file)

    def _write_export(self, name: str, file: IO[bytes]) -> RedisOperation[None]:
        if (yield from self._retry_query(catalog.find_address, name)).key is not None:
            file.write((yield from self._retry_query(load_regression, name)).to_bytes())
        else:  # the lazy import loads numba
            timeout = self._query_timeout
            yield from (yield from run_computation(lambda: export_model(name, file, timeout)))


def load_regression(name: str) -> RedisOperation[Regression]:
    """Load the regression `name` into this process, as of its last commit."""
    model, key = yield from catalog.find_regression(name)
    group = yield from views.load_group(model, key)
    return Regression.from_group(group, key)


def parse_range(since: Any, until: Any) -> tuple[float | None, float | None]:
    """Return `since` and `until` as a Command has them: an int is a number, and a float a time."""
    first, last = parse_bound(since, "since"), parse_bound(until, "until")
    return first and first[1], last and last[1]


def _select_fit(
    name: str, fit: FitName | Fit | None, since: Any, until: Any
) -> RedisOperation[tuple[State, FitName | Fit | None]]:
    """Return the State of `name`, and `fit` or else the fit from `since` to `until`."""
    if since is None and until is None:
        return (yield from read_state(name)), fit
    if fit is not None:
        raise InputError("give a fit or a range (since, until), not both")
    regression = yield from load_regression(name)
    return regression.state, regression.between(since, until)
