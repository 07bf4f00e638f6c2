"""The `list` command, for models or for the keys of one model."""

from functools import partial
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from streamlr.cli.flags import ClientFlags, FlagGroup, Json, drop_none, flag, make_flag
from streamlr.cli.terminal import Line, join_paragraphs, print_json, print_lines, print_notice
from streamlr.cli.views.keys import format_key_infos
from streamlr.cli.views.models import format_model_table
from streamlr.client import Client, KeyInfo, ModelInfo, Page
from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.records.events import Status
from streamlr.errors import InputError, UnknownModelError
from streamlr.store.schema.keys import NAME_RULE

_PAGE_SIZE = 50

_filter = partial(make_flag, "Filtering and sorting")


def _build_filters(
    search: Annotated[str | None, _filter("TEXT", "Only names with this, in any case.")] = None,
    status: Annotated[Status | None, _filter("STATUS", "warming_up, stable or drifted.")] = None,
    where: Annotated[
        list[str] | None,
        _filter("TEST", "Such as 'slope>0.5', 'r2<0.3' or 'age>1h'. May be repeated."),
    ] = None,
    sort: Annotated[
        str | None,
        _filter(
            "FIELD", "name, n, slope, intercept, r2, status, age or time_to_threshold; -n descends."
        ),
    ] = None,
) -> dict[str, Any]:
    return drop_none(**locals())


class _Listing(NamedTuple):
    """One page of results. A prefix can match both the keys of one model and other models."""

    models: Page[ModelInfo]
    keys: Page[KeyInfo]
    keyed_model: ModelInfo | None


def run_list(
    client: ClientFlags,
    filters: Annotated[dict[str, Any], FlagGroup(_build_filters)],
    prefix: Annotated[
        str, Argument(metavar="PREFIX", help="Only names with this prefix. MODEL. lists its keys.")
    ] = "",
    outliers: Annotated[
        bool, flag(None, "Only the keys whose slope is an outlier.", "--outliers")
    ] = False,
    limit: Annotated[
        int | None, Option(min=0, metavar="N", help=f"Rows on a page ({_PAGE_SIZE}); 0 for all.")
    ] = None,
    page: Annotated[int, Option(min=1, metavar="N", help="The page to print.")] = 1,
    json: Json = False,
) -> None:
    """List the models, or a model's keys, each with its current fit."""
    if limit is None:
        limit = 0 if json and page == 1 else _PAGE_SIZE
    offset = limit * (page - 1)
    if outliers and filters:
        raise InputError("--outliers has its own order, and takes no other filter")
    if outliers:
        listing = _list_outliers(client, prefix, offset, limit or None)
    else:
        listing = _list_matches(
            client, prefix, filters | {"offset": offset, "limit": limit or None}
        )
    models, keys, keyed_model = listing
    if json:
        fields = {key.name: key.model_dump() for key in keys}
        infos = client.infos(list(fields))
        print_json([*(fields[info.name] | info.model_dump() for info in infos), *models])
        return

    count, total = max(len(keys), len(models)), max(keys.total, models.total)
    if count:
        print_lines(_format_listing(client, listing))
    if count < total:
        print_notice((_describe_page(page, offset, count, total), "quiet"))
    if keyed_model and not keyed_model.key_count:
        print_notice(f"{keyed_model.name} has no keys yet.")
    elif not total:
        print_notice(_describe_empty(prefix, outliers, is_filtered=bool(filters.keys() - {"sort"})))
    for problem in _list_problems(client, keyed_model):
        print_notice((problem, "bad"))


def split_prefix(client: Client, prefix: str) -> tuple[ModelInfo, str] | None:
    """Split `prefix` into a keyed model and a prefix of its keys, or return None."""
    parts = prefix.split(".")
    for end in range(1, len(parts) + 1):
        try:
            info = client.info(".".join(parts[:end]))
        except InputError, UnknownModelError:
            continue
        if info.has_keys:
            return info, ".".join(parts[end:])
    return None


def _list_matches(client: Client, prefix: str, filters: dict[str, Any]) -> _Listing:
    models = client.models(prefix=prefix, **filters)
    if (parts := split_prefix(client, prefix)) is None:
        return _Listing(models, Page(), None)
    keyed_model, key_prefix = parts
    others = [info for info in models if info.name != keyed_model.name]
    keys = client.keys(keyed_model.name, prefix=key_prefix, **filters)
    return _Listing(Page(others, models.total - len(models) + len(others)), keys, keyed_model)


def _list_outliers(client: Client, prefix: str, offset: int, limit: int | None) -> _Listing:
    """List the keys for which the slope of any feature is an outlier, most extreme first."""
    info = client.info(prefix.removesuffix(".")) if prefix else None
    if info is None or not info.has_keys:
        raise InputError(f"--outliers needs the name of a model that has keys, not {prefix!r}")
    features = FitFormatter.from_state(info.state).terms
    outliers = [key for name in features for key in client.outliers(info.name, feature=name)]
    by_name: dict[str, KeyInfo] = {}
    for key in sorted(outliers, key=lambda key: -abs(key.score or 0)):
        by_name.setdefault(key.name, key)
    return _Listing(Page(), Page(list(by_name.values())[offset:][:limit], len(by_name)), info)


def _format_listing(client: Client, listing: _Listing) -> list[Line]:
    models, keys, keyed_model = listing
    table = format_model_table(models) if models else []
    if not (keyed_model and keys):
        return table
    # The unit of a slope against time depends on the time span, which only a key's State has.
    state = client.state(keys[0].name) if keyed_model.state.x_is_time else keyed_model.state
    return join_paragraphs(format_key_infos(keys, FitFormatter.from_state(state)), table)


def _list_problems(client: Client, keyed_model: ModelInfo | None) -> list[str]:
    """List what makes the listing stale or incomplete."""
    problems = list(map(str, client.health(models=False).problems))
    if keyed_model and keyed_model.trouble:
        problems.append(f"{keyed_model.name}: {keyed_model.trouble}")
    invalid_names = client.bad_names()
    return problems + [f"the stream of {n!r} is never read: {NAME_RULE}" for n in invalid_names]


def _describe_page(page: int, offset: int, count: int, total: int) -> str:
    if not count:
        return f"Page {page:,} is past the end: there are {total:,} in all."
    hint = f"; --page {page + 1} has the next" if offset + count < total else ""
    return f"{offset + 1:,} to {offset + count:,} of {total:,}{hint}"


def _describe_empty(prefix: str, outliers: bool, is_filtered: bool) -> str:
    if outliers:
        return "No key's slope is an outlier."
    if is_filtered:
        return "Nothing matches."
    if prefix:
        return f"No model's or key's name starts with {prefix!r}."
    return "There are no models yet. Create one with: streamlr push MODEL FILE"
