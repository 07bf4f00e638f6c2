"""What all requests share: the clients, the cache, the subscriptions and the memory budget."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Request

from streamlr.client import AsyncClient, ModelInfo
from streamlr.core.records.fit import Fit
from streamlr.errors import NotLearnedError
from streamlr.transport.urls import resolve_url
from streamlr.web.alerts.metrics import OutlierTotals
from streamlr.web.backend.cache import Cache
from streamlr.web.backend.jobs import JobRunner
from streamlr.web.backend.subscriptions import Subscriptions
from streamlr.web.backend.uploads import Uploads


class Backend:
    def __init__(self, url: str | None) -> None:
        self.url = resolve_url(url)
        self.client = AsyncClient(url, timeout=2)
        """Has a short timeout, so that a 429 or a 503 is sent quickly."""
        self.waiting_client = AsyncClient(url)
        """For calls that wait for a worker, whose timeout must outlast a worker's start."""
        self.cache = Cache()
        self.jobs = JobRunner(self.url)
        self.outlier_totals = OutlierTotals()
        self.subscriptions = Subscriptions(self.client)
        self.uploads = Uploads()

    async def fetch_pooled_fit(self, info: ModelInfo) -> Fit:
        """Fetch the pooled fit of the model `info` from a worker, or after a timeout from a job."""
        with suppress(NotLearnedError):
            return await self.client.pooled(info.name, may_load=not info.has_keys)

        async def run_job() -> Fit:
            with await self.jobs.run("pooled", info.name) as output:
                return Fit.model_validate_json(output.read())

        return await self.cache.get_versioned(("pooled", info.name), info.state, run_job)

    async def close(self) -> None:
        await self.client.close()
        await self.waiting_client.close()


async def _get_backend(request: Request) -> Any:
    return request.state.backend


BackendDep = Annotated[Backend, Depends(_get_backend)]
