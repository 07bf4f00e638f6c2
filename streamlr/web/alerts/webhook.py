"""Post to a webhook and classify its response. The URL is a secret, so no error contains it."""

import asyncio
import logging
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from socksio import SOCKSError

from streamlr.client import EventEntry
from streamlr.errors import DeliveryError, InputError
from streamlr.web.alerts.payloads import build_request

TIMEOUT = 10  # seconds for the whole exchange, however slowly the response arrives
MAX_REASON_LENGTH = 200  # characters kept of an error response

# These depend on the URL or the moment, not on the event, so skipping the event would not help.
_RETRYABLE_CLIENT_ERRORS = {401, 403, 404, 405, 407, 408, 410, 425, 429}
_URL_PATTERN = re.compile(r"https?://[\w.:\[\]-]+([/?][!-~]*)?", re.ASCII)

logging.getLogger("httpx").setLevel(logging.WARNING)  # at INFO, it logs each URL


class PermanentDeliveryError(DeliveryError):
    """The webhook will never accept this body."""


class RetryableDeliveryError(DeliveryError):
    """The webhook may accept the body after `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Webhook:
    def __init__(self, url: str) -> None:
        if not _is_http_url(url):
            raise InputError("the webhook must be a URL like https://host/path, without a login")
        self._url = httpx.URL(url)
        try:
            _create_http_client()  # a bad setting must fail now, and not at the first event
        except ValueError, OSError, httpx.InvalidURL:  # their messages may hold a password
            raise InputError(
                "a proxy or certificate variable is invalid: ALL_PROXY, HTTP_PROXY and HTTPS_PROXY "
                "must be http, https or socks5 URLs, and SSL_CERT_FILE must hold certificates"
            ) from None

    def post(self, entry: EventEntry) -> None:
        """Post `entry`, and raise unless the status is 2xx. A redirect would drop the body."""
        try:
            asyncio.run(
                asyncio.wait_for(self._send_request(*build_request(self._url, entry)), TIMEOUT)
            )
        except TimeoutError:
            raise RetryableDeliveryError(
                f"the webhook did not respond within {TIMEOUT} s"
            ) from None
        except (httpx.HTTPError, SOCKSError) as error:
            raise RetryableDeliveryError(
                f"the webhook cannot be reached ({type(error).__name__})"
            ) from None

    async def _send_request(self, url: httpx.URL, body: dict[str, Any]) -> None:
        async with _create_http_client() as http, http.stream("POST", url, json=body) as response:
            if response.is_success:
                return
            message = f"the webhook responded {response.status_code}"
            if response.is_client_error and response.status_code not in _RETRYABLE_CLIENT_ERRORS:
                raise PermanentDeliveryError(f"{message} {await self._read_reason(response)!r}")
            raise RetryableDeliveryError(
                message, _parse_retry_after(response.headers.get("Retry-After", ""))
            )

    async def _read_reason(self, response: httpx.Response) -> str:
        """Return the start of the body of `response`, with any part of the URL redacted."""
        text = ""
        with suppress(TimeoutError, httpx.HTTPError):
            text = await asyncio.wait_for(anext(response.aiter_text(), ""), 1)
        for secret in re.findall(r"[\w-]{6,}", self._url.raw_path.decode()):
            text = text.replace(secret, "…")
        return text[:MAX_REASON_LENGTH] or response.reason_phrase


def _create_http_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(timeout=None, headers={"User-Agent": "streamlr"})


def _is_http_url(url: str) -> bool:
    try:
        return bool(_URL_PATTERN.fullmatch(url) and httpx.URL(url).host)
    except httpx.InvalidURL:
        return False


def _parse_retry_after(header: str) -> float:
    """Return the seconds in `header`, which is a number or a date (RFC 9110, section 10.2.3)."""
    if header.isdecimal():
        return float(header)
    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
