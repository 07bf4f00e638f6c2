"""Post major events to a webhook, at least once each."""

import logging
import threading
import time
from hashlib import sha256

from streamlr.client import Client, EventEntry
from streamlr.errors import StreamlrError
from streamlr.web.alerts.webhook import PermanentDeliveryError, RetryableDeliveryError, Webhook

log = logging.getLogger("streamlr.notify")

POLL_INTERVAL = 0.5  # seconds,
INTERVAL_PER_POLL_TIME = 10  # or this many times the time that a poll takes, if that is longer
POST_INTERVAL = 1.0  # seconds between posts: Slack's rate limit
MIN_BACKOFF, MAX_BACKOFF = 1.0, 60.0  # seconds
MAX_RETRY_AFTER = 3600.0  # seconds, whatever Retry-After asks for
EVENTS_PER_MODEL = (
    10  # events read at a time, so that one model's backlog does not block the others
)


class Notifier:
    """Sends the major events of the models whose names begin with `prefix` to `url`, as JSON.

    It begins with the events that follow its first start. Its position is stored in Redis under a
    hash of the URL, which is a secret and is never logged.
    """

    def __init__(self, client: Client, url: str, prefix: str = "") -> None:
        self._client, self._webhook, self._prefix = client, Webhook(url), prefix
        self._reader = f"webhook-{sha256(url.encode()).hexdigest()[:16]}"
        self._stopping = threading.Event()
        self._has_started = False
        self._backoff = MIN_BACKOFF

    def run(self) -> None:
        """Forward events until `stop`, through outages of the webhook and of Redis."""
        while not self._stopping.is_set():
            try:
                self._forward_events()
            except StreamlrError as error:
                self._back_off(error)

    def stop(self) -> None:
        """Make `run` return, once a post in progress has ended."""
        self._stopping.set()

    def _forward_events(self) -> None:
        """Deliver a few unread events, in order for each model, or sleep if there are none."""
        start = time.monotonic()
        unread = self._client.unread_events(
            self._reader, prefix=self._prefix, per_model=EVENTS_PER_MODEL, start="now"
        )
        if not self._has_started:
            self._has_started = True
            log.info("waiting for major events")
        if not unread:
            self._backoff = MIN_BACKOFF
            interval = max(POLL_INTERVAL, INTERVAL_PER_POLL_TIME * (time.monotonic() - start))
            self._stopping.wait(min(interval, MAX_BACKOFF))
        blocked_models: set[str] = set()
        for entry in unread:
            if entry.model in blocked_models or self._stopping.is_set():
                continue
            try:
                self._deliver_event(entry)
            except RetryableDeliveryError as error:
                blocked_models.add(entry.model)
                self._back_off(error, error.retry_after)

    def _deliver_event(self, entry: EventEntry) -> None:
        if not entry.event.major:
            self._client.acknowledge(self._reader, entry)
            return
        try:
            self._webhook.post(entry)
        except PermanentDeliveryError as error:
            log.error("skipped %s: %s, because %s", entry.name, entry.event.message, error)
            self._client.acknowledge(self._reader, entry, refused=True)
        else:
            log.info("sent %s: %s", entry.name, entry.event.message)
            self._client.acknowledge(self._reader, entry)
        self._backoff = MIN_BACKOFF
        self._stopping.wait(POST_INTERVAL)

    def _back_off(self, error: StreamlrError, min_delay: float = 0) -> None:
        delay = min(max(self._backoff, min_delay), MAX_RETRY_AFTER)
        self._backoff = min(2 * self._backoff, MAX_BACKOFF)
        log.warning("%s; trying again in %.0f s", error, delay)
        self._stopping.wait(delay)
