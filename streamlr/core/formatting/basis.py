"""Describe which observations a fit covers."""

from functools import lru_cache
from typing import TYPE_CHECKING

from streamlr.core.formatting.numbers import format_count
from streamlr.core.formatting.times import choose_time_unit, format_short_date

if TYPE_CHECKING:
    from streamlr.core.records.fit import Fit
    from streamlr.core.records.results import State
    from streamlr.core.records.settings import Settings

_PERIOD_NAMES: dict[float, str] = {86_400: "daily", 604_800: "weekly", 31_557_600: "yearly"}
_format_start_date = lru_cache(maxsize=256)(format_short_date)  # called for each prediction


def describe_basis(fit: Fit) -> str:
    """Describe the observations of `fit`, which ends at the newest one.

    >>> from streamlr import Fit
    >>> describe_basis(Fit(n=24, first=97, since=1798984800, until=1799067600))
    'since 3 Jan 14:00 UTC, 24 observations'
    >>> describe_basis(Fit(n=24, first=97, steps=1))
    '24 observations from number 97, across 1 step in level'
    """
    text = format_count(fit.n, "observation")
    if fit.since is not None:
        text = f"since {_format_start_date(fit.since, fit.until)}, {text}"
    elif fit.first is not None and fit.first > 1:
        text += f" from number {fit.first:,}"
    return f"{text}, across {format_count(fit.steps, 'step')} in level" if fit.steps else text


def describe_forecast(state: State) -> str:
    """Describe what an active forecast follows, such as `the recent level and a daily cycle`."""
    parts = ["the recent level"]
    profiles = state.forecast.profiles if state.forecast else ()
    parts += ["a curve in x" for profile in profiles if not (profile.period or profile.is_variance)]
    parts += [f"a {describe_period(season.period)} cycle" for season in state.seasonality]
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def describe_period(seconds: float) -> str:
    """Return an adjective for a cycle that lasts `seconds`.

    >>> describe_period(86_400), describe_period(5400)
    ('daily', '90-minute')
    """
    unit, unit_seconds = choose_time_unit(seconds)
    return _PERIOD_NAMES.get(seconds) or f"{seconds / unit_seconds:.4g}-{unit}"


def describe_range(fit: Fit) -> str:
    """Describe the first and last observation of `fit`, by number and by time.

    >>> from streamlr import Fit
    >>> describe_range(Fit(n=24, first=97, last=120))
    '24 observations, numbers 97 to 120'
    """
    text = format_count(fit.n, "observation")
    if fit.first is not None and fit.last is not None:
        is_single = fit.first == fit.last
        text += (
            f", number {fit.first:,}" if is_single else f", numbers {fit.first:,} to {fit.last:,}"
        )
    if fit.since is not None and fit.until is not None:
        dates = dict.fromkeys(map(format_short_date, (fit.since, fit.until)))
        text += f", {' to '.join(dates)}"
    return text


def describe_window(settings: Settings) -> str:
    """Describe the window or half-life in `settings`, such as `last 1,000`."""
    value = settings.half_life or settings.window
    size = f"{value:,}" if isinstance(value, int) else value
    return f"{'half-life' if settings.half_life else 'last'} {size}"
