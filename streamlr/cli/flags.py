"""The arguments and flags that several commands share.

A group of flags is declared once, as the parameters of a function that builds one value from them.
"""

import inspect
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from typer import Argument, Option

from streamlr.core.formatting import parse
from streamlr.core.records.settings import Curve, FitName
from streamlr.errors import InputError
lazy from streamlr.client import Client, Source
lazy from streamlr.files import Layout
lazy from streamlr.transport.urls import resolve_redis_url

LOOPBACK, HTTP_PORT, REDIS_PORT = "127.0.0.1", 8390, 6390
UP_URL = f"redis://{LOOPBACK}:{REDIS_PORT}"
_UNSET_VALUES = "auto", "none", "never"
_UNSETTABLE = "window", "half_life", "tolerance", "min_r2", "threshold", "learning_rate"


class FlagGroup(NamedTuple):
    """`Annotated[T, FlagGroup(build)]` gives a command the flags of `build`, and its result."""

    build: Callable[..., Any]

    @property
    def flags(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.build).parameters.values())


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` for typer, with each FlagGroup parameter replaced by its flags."""
    groups: dict[str, FlagGroup] = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        match getattr(parameter.annotation, "__metadata__", ()):
            case [FlagGroup() as group]:
                groups[name] = group
                flags += group.flags
            case _:
                flags.append(parameter)

    def run_command(**values: Any) -> None:
        group_values = {
            name: group.build(**{flag.name: values.pop(flag.name) for flag in group.flags})
            for name, group in groups.items()
        }
        command(**values, **group_values)

    run_command.__doc__ = command.__doc__
    run_command.__annotations__ = {flag.name: flag.annotation for flag in flags}
    run_command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags]
    )
    return run_command


def make_flag(section: str | None, metavar: str | None, text: str, *names: str) -> Any:
    """Return an option with the help `text`, listed in `section` of --help."""
    return Option(*names, metavar=metavar, help=text, rich_help_panel=section)


def drop_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


flag = partial(make_flag, None)
_column = partial(make_flag, "Columns, by name or number", "COL")
_parsing = partial(make_flag, "Parsing")
_setting = partial(make_flag, "Settings (give auto or none to unset one)")
_source = partial(make_flag, "Learning from an existing stream")
_keys = partial(make_flag, "A regression for each key")

Model = Annotated[str, Argument(metavar="MODEL", help="A model's name, or MODEL.KEY.")]
Json = Annotated[bool, flag(None, "Print JSON.", "--json")]
Yes = Annotated[bool, flag(None, "Skip the confirmation.", "--yes", "-y")]
RedisUrl = Annotated[
    str | None, flag("URL", f"Default: STREAMLR_REDIS_URL, else {UP_URL}.", "--redis")
]


def _build_client(redis: RedisUrl = None) -> Client:
    return Client(resolve_redis_url(redis))


class Range(NamedTuple):
    """A range of a model's observations, by number or by time. None is an open end."""

    since: int | datetime | None
    until: int | datetime | None


def _build_range(
    since: Annotated[
        str | None, flag("N|DATE", "From this observation, date or time ago, such as 6h.")
    ] = None,
    until: Annotated[
        str | None, flag("N|DATE", "Up to this observation, date or time ago.")
    ] = None,
) -> Range | None:
    bounds = [None if text is None else parse.parse_range_bound(text) for text in (since, until)]
    return None if bounds == [None, None] else Range(*bounds)


def _build_layout(
    x: Annotated[list[str] | None, _column("The x column. May be repeated.", "--x", "-x")] = None,
    y: Annotated[str | None, _column("The y column.", "--y", "-y")] = None,
    weight: Annotated[str | None, _column("Each observation's weight.")] = None,
    time: Annotated[str | None, _column("Each observation's date or Unix time.")] = None,
    by: Annotated[str | None, _column("Fit each key in this column separately.")] = None,
    missing: Annotated[
        list[str] | None, _parsing("VALUE", "A marker for a missing value. May be repeated.")
    ] = None,
    date_format: Annotated[str | None, _parsing("FORMAT", "In strftime codes, as %Y%m%d.")] = None,
    day_first: Annotated[bool | None, _parsing(None, "Whether 01/02/2024 is in February.")] = None,
    timezone: Annotated[str | None, _parsing("ZONE", "If not UTC: Europe/Paris, …")] = None,
    decimal: Annotated[str | None, _parsing("MARK", "The decimal mark: . or ,")] = None,
    separator: Annotated[str | None, _parsing("CHAR", "The cell separator, or tab.")] = None,
    encoding: Annotated[str | None, _parsing("NAME", "If not UTF-8: cp1252, utf-16, …")] = None,
    sheet: Annotated[str | None, _parsing("NAME", "A workbook's sheet, if not the first.")] = None,
    tables: Annotated[
        Literal["first", "all"] | None, _parsing(None, "Which to read, if one is under another.")
    ] = None,
) -> Layout:
    fields: dict[str, Any] = locals() | {"x": x or None, "missing": tuple(missing or ())}
    return Layout(**fields)


def _build_settings(
    window: Annotated[
        str | None, _setting("N|TIME", "Fit only the newest observations: a count, or as 6h.")
    ] = None,
    half_life: Annotated[
        str | None, _setting("N|TIME", "Decay old observations, instead of using a window.")
    ] = None,
    intercept: Annotated[bool | None, _setting(None, "Whether to fit an intercept.")] = None,
    curve: Annotated[
        Curve | None,
        _setting("SHAPE", "linear, quadratic, cubic, log, exponential or power, for one x."),
    ] = None,
    seasonality: Annotated[
        str | None, _setting("PERIODS", "Cycles, as 6h,1d; auto is daily and weekly; or none.")
    ] = None,
    tolerance: Annotated[
        str | None, _setting("SIZE", "A change is major from this size: in y's units, or as 5%.")
    ] = None,
    min_r2: Annotated[str | None, _setting("R2", "Raise an event below this R².")] = None,
    threshold: Annotated[
        str | None, _setting("Y", "With time as x, the time until this y is a metric.")
    ] = None,
    intervals: Annotated[
        Literal["auto", "textbook"] | None,
        _setting("KIND", "textbook assumes independent errors of one variance; auto does not."),
    ] = None,
    learning_rate: Annotated[
        str | None, _setting("RATE", "The size of a gradient step; auto is scale-free.")
    ] = None,
    default_fit: Annotated[
        FitName | None, _setting("FIT", "What predict uses: forecast, current, all, recent or sgd.")
    ] = None,
    x_name: Annotated[str | None, _setting("NAME", "The label of x.")] = None,
    y_name: Annotated[str | None, _setting("NAME", "The label of y.")] = None,
) -> dict[str, Any]:
    """Return only the settings that were given, so that the others keep their values."""
    settings = drop_none(**locals())
    if threshold is not None and threshold not in _UNSET_VALUES:
        settings["threshold"] = parse.parse_number(threshold, "--threshold")
    return settings | {name: None for name in _UNSETTABLE if settings.get(name) in _UNSET_VALUES}


type SourceOptions = tuple[Source | None, dict[str, Any]]
"""The stream that a model reads, if any, and the settings for its features and keys."""


def _build_source(
    stream: Annotated[str | None, _source("STREAM", "It is only read.", "--source")] = None,
    x_field: Annotated[
        list[str] | None,
        _source("FIELD", "Default: x. @time is the entry's time. May be repeated."),
    ] = None,
    y_field: Annotated[str | None, _source("FIELD", "Default: y.")] = None,
    weight_field: Annotated[str | None, _source("FIELD", "The field with the weight.")] = None,
    time_field: Annotated[str | None, _source("FIELD", "The field with the time.")] = None,
    start: Annotated[
        Literal["beginning", "now"] | None, _source(None, "Default: beginning.", "--from")
    ] = None,
    by: Annotated[str | None, _keys("FIELD", "The field with the key, such as host.")] = None,
    key_expiry: Annotated[
        str | None, _keys("TIME", "Delete a key that is idle this long, as 30d; or never.")
    ] = None,
    max_keys: Annotated[int | None, _keys("N", "Reject new keys beyond this many.")] = None,
    partitions: Annotated[
        int | None, _keys("N", "Spread the keys over this many Cluster slots and workers.")
    ] = None,
) -> SourceOptions:
    features = x_field if x_field and len(x_field) > 1 else None
    settings = drop_none(features=features, key_field=by, key_expiry=key_expiry, max_keys=max_keys)
    settings |= drop_none(partitions=partitions)
    if key_expiry in _UNSET_VALUES:
        settings["key_expiry"] = None
    fields = drop_none(
        y_field=y_field, weight_field=weight_field, time_field=time_field, start=start
    )
    if x_field and not features:
        fields["x_field"] = x_field[0]
    if stream is None and fields:
        raise InputError("--from and the --…-field flags need --source, the stream to read")
    return None if stream is None else Source.of(key=stream, **fields), settings


ClientFlags = Annotated["Client", FlagGroup(_build_client)]
LayoutFlags = Annotated["Layout", FlagGroup(_build_layout)]
RangeFlags = Annotated[Range | None, FlagGroup(_build_range)]
SettingsFlags = Annotated[dict[str, Any], FlagGroup(_build_settings)]
SourceFlags = Annotated[SourceOptions, FlagGroup(_build_source)]
