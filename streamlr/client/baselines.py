"""Freezing a line as a baseline, and comparing observations with it."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from streamlr.client.operation import ClientBase, client_method, query_method
from streamlr.client.pushes import run_command
from streamlr.client.queries import load_regression, parse_range
from streamlr.core.records.scores import Baseline
from streamlr.errors import InputError
from streamlr.store.models import catalog
from streamlr.store.schema.requests import Command, CommandResult
from streamlr.transport.operation import RedisOperation


class BaselineMethods(ClientBase):
    """The methods that set, clear and query the baseline of one model or key."""

    @client_method
    def set_baseline(
        self,
        model: str,
        since: Any = None,
        until: Any = None,
        *,
        slope: float | None = None,
        slopes: Mapping[str, float] | None = None,
        intercept: float | None = None,
    ) -> RedisOperation[Baseline]:
        """Freeze a line after the current backlog, and monitor observations against it.

        Args:
            model: A key, or a model without keys.
            since: The start of the range whose fit is frozen, as in `between`. With a given line,
                the first observation that is compared with it.
            until: The end of that range. The observations after it are compared with its fit.
            slope: The slope of a given line, such as 1 to compare predictions with outcomes.
            slopes: The same for several features, by name.
            intercept: That line's intercept. The default is 0.

        Returns:
            The line and the observations so far against it, which `State.baseline` keeps current.

        Raises:
            InputError: A bound or a coefficient is not valid.
            NoFitError: The range has too few observations for a line with an error estimate.
            NotLearnedError: No worker has executed the request. It stays queued.

        Examples:
            >>> round(client.set_baseline("study", slope=6, intercept=45).bias, 1)
            1.0
        """
        if slope is not None and slopes is not None:
            raise InputError(f"give slope or slopes, but received {slope!r} and {slopes!r}")
        if slopes is not None and not isinstance(slopes, Mapping):
            raise InputError(f"slopes must map each feature's name to its slope, not {slopes!r}")
        since, until = parse_range(since, until)
        by_name = {str(name): _to_float(name, value) for name, value in (slopes or {}).items()}
        line = {
            "slopes": by_name or (None if slope is None else _to_float("slope", slope)),
            "intercept": None if intercept is None else _to_float("intercept", intercept),
        }
        result = yield from self._run_command(
            model, action="set_baseline", since=since, until=until, **line
        )
        assert result.baseline
        return result.baseline

    @client_method
    def clear_baseline(self, model: str) -> RedisOperation[None]:
        """Remove the baseline, if there is one, after the current backlog.

        Args:
            model: A key, or a model without keys.

        Raises:
            NotLearnedError: No worker has executed the request. It stays queued.

        Examples:
            >>> client.clear_baseline("study")
            >>> client.state("study").baseline is None
            True
        """
        yield from self._run_command(model, action="clear_baseline")

    @query_method
    def compare_baseline(
        self, model: str, since: Any = None, until: Any = None
    ) -> RedisOperation[Baseline]:
        """Compare a range of observations with the baseline. The first call imports the engine.

        Args:
            model: A key, or a model without keys.
            since: The first observation, as in `between`.
            until: The last one.

        Returns:
            The frozen line, and the range's differences from it.

        Raises:
            NoFitError: The model has no baseline.

        Examples:
            >>> _ = client.set_baseline("study", slope=6, intercept=45)
            >>> round(client.compare_baseline("study", since=3).total_difference, 1)
            4.0
        """
        return (yield from load_regression(model)).compare_baseline(since, until)

    def _run_command(self, name: str, **fields: Any) -> RedisOperation[CommandResult]:
        """Execute the Command with `fields` on the regression `name`, which may be unlearned."""
        model, key = yield from self._retry_query(catalog.resolve_name, name)
        return (yield from run_command(model, Command(key=key or "", **fields), self._timeout))


def _to_float(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"a baseline's coefficients must be finite numbers: {name} is {value!r}")
    return float(value)
