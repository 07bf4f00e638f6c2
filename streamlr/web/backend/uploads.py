"""Receive and decode request bodies within a fixed amount of memory.

A body is spooled to a temporary file while it arrives, so a slow sender holds no memory and blocks
nobody. Decoding takes many times a body's size, so only `MAX_BODY_SIZE` bytes are loaded at once.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from tempfile import SpooledTemporaryFile
from typing import IO

from fastapi import HTTPException, Request

MAX_BODY_SIZE = 16 << 20  # bytes: about 400,000 observations at full precision
MAX_FILE_SIZE = 16 << 30  # bytes, of an import, which is read from the disk in chunks
SMALL_BODY_SIZE = 32 << 10  # bytes: a body up to this size stays in memory, and is never queued
IDLE_TIMEOUT = 10  # seconds without a byte
TOTAL_TIMEOUT = 600  # seconds for a whole body


class Uploads:
    def __init__(self) -> None:
        self._available_bytes = MAX_BODY_SIZE
        self._queue = asyncio.Lock()  # first come, first served
        self._file_lock = asyncio.Lock()
        self._released = asyncio.Event()
        # The C allocator keeps freed memory for each thread, so all decoding uses one.
        self._decoder_thread = ThreadPoolExecutor(1, "streamlr-decoder")

    @asynccontextmanager
    async def receive(self, request: Request, limit: int = MAX_BODY_SIZE) -> AsyncIterator[bytes]:
        """Yield the body of `request`, of at most `limit` bytes, once the budget allows it."""
        with SpooledTemporaryFile(SMALL_BODY_SIZE) as file:
            await _spool_body(request, file, limit)
            size = file.tell()
            file.seek(0)
            async with self._reserve_bytes(size) if size > SMALL_BODY_SIZE else nullcontext():
                yield file.read()

    @asynccontextmanager
    async def receive_file(self, request: Request) -> AsyncIterator[IO[bytes]]:
        """Yield the body of `request` as a file, once no other large file is being processed."""
        with SpooledTemporaryFile(SMALL_BODY_SIZE) as file:
            await _spool_body(request, file, MAX_FILE_SIZE)
            async with self._file_lock if file.tell() > SMALL_BODY_SIZE else nullcontext():
                yield file

    async def decode[T](self, decoder: Callable[[bytes], T], body: bytes) -> T:
        """Call `decoder` on `body`, in a thread if it is large enough to delay other requests."""
        if len(body) <= SMALL_BODY_SIZE:
            return decoder(body)
        return await asyncio.wrap_future(self._decoder_thread.submit(decoder, body))

    @asynccontextmanager
    async def _reserve_bytes(self, size: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._available_bytes < size:
                self._released.clear()
                await self._released.wait()
            self._available_bytes -= size
        try:
            yield
        finally:
            self._available_bytes += size
            self._released.set()


async def _spool_body(request: Request, file: IO[bytes], limit: int) -> None:
    _check_size(int(request.headers.get("content-length", 0)), limit)
    now = asyncio.get_running_loop().time
    deadline = now() + TOTAL_TIMEOUT
    try:
        async with asyncio.timeout(IDLE_TIMEOUT) as timeout:
            async for chunk in request.stream():
                timeout.reschedule(min(now() + IDLE_TIMEOUT, deadline))
                _check_size(file.tell() + len(chunk), limit)
                file.write(chunk)
    except TimeoutError:
        raise HTTPException(408, "body: the upload timed out", {"Connection": "close"}) from None
    except OSError as error:
        raise HTTPException(503, f"body: the server cannot store it: {error.strerror}") from None


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"body: it is over the limit of {limit:,} bytes")
