"""Queries on many models or keys at once."""

from collections.abc import Sequence

from streamlr.client.operation import ClientBase, query_method
from streamlr.client.selection import KeyInfo, Page, Selection
from streamlr.core.records.events import Status
from streamlr.core.records.fit import Fit
from streamlr.core.records.spread import Spread
from streamlr.store.models import catalog, views
from streamlr.store.models.info import ModelInfo, read_model_info, read_model_infos, read_state
from streamlr.transport.operation import RedisOperation, gather_operations, run_computation
lazy from streamlr.client.key_table import KeyTable, select_models
lazy from streamlr.store.checkpoint.table import read_table


class ListQueries(ClientBase):
    """The methods that list and compare models and keys."""

    @query_method
    def models(
        self,
        *,
        prefix: str = "",
        search: str = "",
        status: Status | None = None,
        where: str | Sequence[str] = (),
        sort: str = "name",
        offset: int = 0,
        limit: int | None = None,
    ) -> RedisOperation[Page[ModelInfo]]:
        """List the models, or a page of those that match.

        Args:
            prefix: The beginning of the name.
            search: A part of the name, ignoring case and accents.
            status: "warming_up", "stable" or "drifted".
            where: One or more conditions, such as "slope>0.5" or "age>1h".
            sort: name, n, slope, intercept, r2, status, age or time_to_threshold. A leading "-"
                sorts descending.
            offset: The number of matches to skip.
            limit: The maximum number to return.

        Returns:
            A list whose `total` counts the matches on all pages.

        Raises:
            InputError: An option is not valid.

        Examples:
            >>> [info.name for info in client.models(where="slope>5")]
            ['study']
        """
        selection = Selection.of(
            prefix=prefix, search=search, status=status, where=where, sort=sort, offset=offset,
            limit=limit,
        )  # fmt: skip
        names = yield from catalog.list_models()
        names = [names[index] for index in selection.match_names(names)]
        if selection.columns:
            return select_models((yield from read_model_infos(names)), selection)
        page = selection.get_page(names)
        infos = yield from read_model_infos(page)
        return Page(infos, page.total - len(page) + len(infos))

    @query_method
    def keys(
        self,
        model: str,
        *,
        prefix: str = "",
        search: str = "",
        status: Status | None = None,
        where: str | Sequence[str] = (),
        sort: str = "name",
        offset: int = 0,
        limit: int | None = None,
    ) -> RedisOperation[Page[KeyInfo]]:
        """List the current fit of each key of a model, or a page of those that match.

        With several features, a slope is "slope:FEATURE" in `where` and `sort`.

        Args:
            model: A model with keys.
            prefix: The beginning of the key.
            search: A part of the key, ignoring case and accents.
            status: "warming_up", "stable" or "drifted".
            where: One or more conditions, such as "slope>0.5" or "age>1h".
            sort: name, n, slope, intercept, r2, status, age or time_to_threshold. A leading "-"
                sorts descending.
            offset: The number of matches to skip.
            limit: The maximum number to return.

        Returns:
            A list whose `total` counts the matches on all pages.

        Raises:
            InputError: An option is not valid.

        Examples:
            >>> [(info.key, round(info.slope)) for info in client.keys("latency", sort="-slope")]
            [('web-2', 4), ('web-1', 2)]
        """
        selection = Selection.of(
            prefix=prefix, search=search, status=status, where=where, sort=sort, offset=offset,
            limit=limit,
        )  # fmt: skip
        table = yield from _read_key_table(model)
        return (yield from run_computation(table.select_keys, selection))

    @query_method
    def outliers(
        self, model: str, *, feature: str | None = None, limit: int | None = None
    ) -> RedisOperation[Page[KeyInfo]]:
        """List the keys whose slope is an outlier among those of the model's keys.

        Args:
            model: A model with keys.
            feature: With several features, the one whose slope to compare.
            limit: The maximum number to return.

        Returns:
            The keys, each with its `score`, most extreme first.

        Raises:
            InputError: `feature` is missing or unknown.

        Examples:
            >>> client.outliers("latency")
            []
        """
        table = yield from _read_key_table(model)
        return (yield from run_computation(table.find_outliers, feature, limit))

    @query_method
    def spread(
        self, model: str, feature: str | None = None, bins: int = 40
    ) -> RedisOperation[Spread]:
        """Return the quartiles and a histogram of the slopes of a model's keys.

        Args:
            model: A model with keys.
            feature: With several features, the one whose slope to summarize.
            bins: The number of bins in the histogram.

        Raises:
            InputError: `bins` is below 1, or `feature` is missing or unknown.

        Examples:
            >>> round(client.spread("latency").median)
            3
        """
        return (yield from _read_key_table(model)).compute_spread(feature, bins)

    @query_method
    def pooled(self, model: str, *, may_load: bool = True) -> RedisOperation[Fit]:
        """Return the within-key Fit: one common slope, with an intercept for each key.

        Args:
            model: A model with keys.
            may_load: If no worker responds, load every key into this process.

        Raises:
            NotLearnedError: No worker responded, and `may_load` is false.

        Examples:
            >>> round(client.pooled("latency").slope)
            3
        """
        return (yield from views.fetch_pooled_fit((yield from catalog.find_model(model)), may_load))

    @query_method
    def infos(self, models: Sequence[str]) -> RedisOperation[list[ModelInfo]]:
        """Return `info` for many models or keys, in few round trips.

        Args:
            models: The names of the models or keys.

        Raises:
            UnknownModelError: One of the models or keys does not exist.

        Examples:
            >>> [info.state.n for info in client.infos(["study", "latency.web-1"])]
            [5, 3]
        """
        names = [models] if isinstance(models, str) else models
        addresses = yield from gather_operations(map(catalog.resolve_name, names))
        keys_by_model: dict[str, list[str]] = {model: [] for model, _ in addresses}
        for model, key in addresses:
            if key is not None:
                keys_by_model[model].append(key)
        infos: dict[tuple[str, str | None], ModelInfo] = {}
        for info in (yield from gather_operations(map(read_model_info, keys_by_model))):
            infos[info.model, None], keys = info, keys_by_model[info.model]
            states = yield from views.fetch_key_states(info.model, keys, info.key_count)
            for key, state in zip(keys, states, strict=True):
                infos[info.model, key] = info.with_key(key, state)
        return [infos[address] for address in addresses]


def _read_key_table(name: str) -> RedisOperation[KeyTable]:
    model = yield from catalog.find_model(name)
    state = yield from read_state(model)
    table = yield from read_table(model)
    return KeyTable(model, state, table.keys, table.records)
