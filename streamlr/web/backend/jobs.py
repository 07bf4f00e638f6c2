"""Run jobs that load all the keys of a model, at once or a part at a time.

Each job runs this file in a process of its own. The server stays small, and survives a model
that is too large for the machine.
"""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from tempfile import TemporaryFile
from typing import IO

from streamlr.client import Client
from streamlr.errors import StreamlrError

_ERROR_EXIT_CODE = 3  # the exit code of a job whose output is a pickled error
_JOBS: dict[str, Callable[[Client, str], object]] = {
    "export": lambda client, model: client.export_to(model, sys.stdout.buffer),
    "pooled": lambda client, model: print(client.pooled(model).model_dump_json()),
}


class JobRunner:
    """Runs one job at a time, on the Redis at `url`."""

    def __init__(self, url: str) -> None:
        # The URL may hold a password, which every user could read in a command line.
        self._environment = os.environ | {"STREAMLR_REDIS_URL": url}
        self._lock = asyncio.Lock()

    async def run(self, job: str, model: str) -> IO[bytes]:
        """Run `job` on `model`, and return its output as a file that the caller closes."""
        with ExitStack() as on_failure:
            output = on_failure.enter_context(TemporaryFile())
            async with self._lock:
                exit_code = await self._run_process(job, model, output)
            output.seek(0)
            if exit_code == _ERROR_EXIT_CODE:
                raise pickle.load(output)
            if exit_code:
                raise StreamlrError(f"the job exited with {exit_code}: {model!r} may be too large")
            on_failure.pop_all()
        return output

    async def _run_process(self, job: str, model: str, output: IO[bytes]) -> int:
        command = sys.executable, "-P", __file__, job, model  # -P: keep this directory off sys.path
        process = await asyncio.create_subprocess_exec(
            *command, stdout=output, env=self._environment, start_new_session=True
        )
        try:
            return await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.kill()  # it is still running only if the server is stopping


if __name__ == "__main__":
    job, model = sys.argv[1:]
    try:
        _JOBS[job](Client(), model)
    except StreamlrError as error:
        sys.stdout.seek(0)  # it is a file, which may hold a part of the output
        pickle.dump(error, sys.stdout.buffer)
        sys.exit(_ERROR_EXIT_CODE)
