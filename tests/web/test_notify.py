import html
import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from streamlr import Event, Fit, StreamlrError
from streamlr.web.alerts import notifier, webhook
from streamlr.web.alerts.notifier import Notifier
from tests.plotting.datasets import generate_line, push_drift
from tests.servers import wait_until
from tests.web.conftest import run_in_thread

ROOT = Path(__file__).parents[2]
SECRET = "T000-very-secret"


class MockWebhookHandler(BaseHTTPRequestHandler):
    """Responds with each of the server's `failures` in turn, then with 200. 0 disconnects."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.failures.pop(0) if self.server.failures else 200
        status = self.server.by_model.get(body.get("model"), status)
        self.server.paths.append(self.path)
        self.server.attempts.append(body)
        self.server.times.append(time.monotonic())
        if status == "slow":
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not time.sleep(0.05):
                    self.wfile.write(b"a")
        elif status:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", "2" if status == 429 else "0")
            self.end_headers()
            self.wfile.write(f"invalid_payload at {self.path}".encode())

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_webhook():
    with HTTPServer(("127.0.0.1", 0), MockWebhookHandler) as mock_webhook:
        mock_webhook.failures, mock_webhook.attempts, mock_webhook.times, mock_webhook.by_model = (
            [],
            [],
            [],
            {},
        )
        mock_webhook.paths = []
        mock_webhook.url = f"http://127.0.0.1:{mock_webhook.server_port}/{SECRET}"
        threading.Thread(target=mock_webhook.serve_forever, args=[0.01]).start()
        yield mock_webhook
        mock_webhook.shutdown()


@pytest.fixture(autouse=True)
def _shorten_delays(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(notifier, "POST_INTERVAL", 0)
    monkeypatch.setattr(notifier, "MIN_BACKOFF", 0.01)


@pytest.fixture
def run_notifier(client, mock_webhook, caplog):
    @contextmanager
    def run_notifier(prefix=""):
        caplog.clear()
        with run_in_thread(Notifier(client, mock_webhook.url, prefix)):
            wait_until(lambda: "waiting for major events" in caplog.text)
            yield

    return run_notifier


@pytest.fixture
def add_event(client, server):
    """Return a function that appends an event to a model's log, as a worker does."""

    def add_event(model, number, major=True, message="slope rose"):
        client.create(model)
        fit = Fit(n=0)
        event = Event(
            kind="drift", cause="slope", at=9, since=5, time=None, before=fit, after=fit,
            message=message, number=number, major=major,
        )  # fmt: skip
        server.redis.xadd(f"streamlr:{{{model}}}:events", {"event": event.model_dump_json()})

    return add_event


def wait_for_posts(mock_webhook, count):
    wait_until(lambda: len(mock_webhook.attempts) >= count)
    return [(post.get("model"), post.get("number")) for post in mock_webhook.attempts]


def test_event_is_posted_with_slack_markup_escaped(client, worker, mock_webhook, run_notifier):
    name = "<!channel> & co"
    with run_notifier():
        push_drift(client, name)
        wait_for_posts(mock_webhook, 1)
    event = next(event for event in client.events(name) if event.major).model_dump(mode="json")
    first = mock_webhook.attempts[0]
    assert {key: first[key] for key in event} == event
    assert first["text"] == f"&lt;!channel&gt; &amp; co: {html.escape(event['message'], False)}"
    assert (first["model"], first["mrkdwn"]) == (name, False)


def test_only_major_anomaly_is_posted(client, worker, mock_webhook, run_notifier):
    x, y = generate_line(2, 400)
    y[[200, 300, 301]] = 1e6
    with run_notifier():
        client.push("m", x, y, wait=True)
        wait_for_posts(mock_webhook, 1)
    (post,) = mock_webhook.attempts
    assert (post["kind"], post["at"], post["observed"]) == ("anomaly", 302, 1e6)


def test_departure_from_baseline_and_return_are_posted(client, worker, mock_webhook, run_notifier):
    client.push("m", *generate_line(2, 200), wait=True)
    client.set_baseline("m", until=200)
    x, y = generate_line(2, 400, seed=1)
    y[:200] += 2.5
    with run_notifier():
        client.push("m", x, y, wait=True)
        wait_for_posts(mock_webhook, 2)
    assert [post["kind"] for post in mock_webhook.attempts] == ["drift", "r2_recovered"]
    assert all("baseline" in post["text"] for post in mock_webhook.attempts)


def test_discord_receives_escaped_content_within_its_limit(mock_webhook, run_notifier, add_event):
    path = f"/api/webhooks/123456789012345678/{SECRET}?thread_id=7"
    mock_webhook.url = f"http://127.0.0.1:{mock_webhook.server_port}{path}"
    with run_notifier():
        add_event("@everyone [a](b) *c*", 1)
        wait_for_posts(mock_webhook, 1)
        add_event("m", 1, message="_" * 1500)
        wait_for_posts(mock_webhook, 2)
    assert mock_webhook.attempts[0] == {
        "content": r"\@everyone \[a\](b) \*c\*: slope rose",
        "allowed_mentions": {"parse": []},
    }
    assert len(mock_webhook.attempts[1]["content"]) == 2000
    assert mock_webhook.paths[0] == f"{path}&wait=true"


@pytest.mark.parametrize(
    "path",
    [
        "/powerautomate/automations/direct/workflows/1a2b/triggers/manual/paths/invoke?sp=%2Frun",
        "/workflows/1a2b/triggers/manual/paths/invoke?api-version=1&sig=s",
        "/webhookb2/a@b/IncomingWebhook/c/d",
    ],
)
def test_teams_receives_adaptive_card(mock_webhook, run_notifier, add_event, path):
    mock_webhook.url = f"http://127.0.0.1:{mock_webhook.server_port}{path}"
    with run_notifier():
        add_event("[a](b)", 1)
        assert wait_for_posts(mock_webhook, 1) == [("[a](b)", 1)]
    (body,) = mock_webhook.attempts
    (attachment,) = body["attachments"]
    assert (body["type"], mock_webhook.paths) == ("message", [path])
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    assert attachment["content"]["body"] == [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": "[a](b): slope rose"}]}
    ]


class MockSocksHandler(MockWebhookHandler):
    """Accepts a SOCKS5 connection and then acts as the webhook. The first handshake fails."""

    def handle(self):
        self.rfile.read(3)
        self.server.handshake_count += 1
        if self.server.handshake_count > 1:
            self.wfile.write(b"\5\0")
            self.rfile.read(10)
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            super().handle()


@pytest.fixture
def set_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return lambda url: monkeypatch.setenv("ALL_PROXY", url)


def test_posts_use_socks_proxy_and_survive_its_failure(
    mock_webhook, run_notifier, add_event, set_proxy
):
    mock_webhook.RequestHandlerClass, mock_webhook.handshake_count = MockSocksHandler, 0
    set_proxy(f"socks5://127.0.0.1:{mock_webhook.server_port}")
    with run_notifier():
        add_event("m", 1)
        assert wait_for_posts(mock_webhook, 1) == [("m", 1)]
    assert mock_webhook.handshake_count == 2


def test_unsupported_proxy_fails_at_start_without_being_quoted(client, mock_webhook, set_proxy):
    set_proxy(f"socks4://user:{SECRET}@127.0.0.1:{mock_webhook.server_port}")
    with pytest.raises(StreamlrError, match="ALL_PROXY") as error:
        Notifier(client, mock_webhook.url)
    assert SECRET not in str(error.value)


def test_only_new_major_events_matching_prefix_are_posted(mock_webhook, run_notifier, add_event):
    add_event("db-1", 1)
    with run_notifier("db-"):
        add_event("web-1", 1)
        add_event("db-1", 2, major=False)
        add_event("db-1", 3)
        add_event("db-2", 1)
        wait_for_posts(mock_webhook, 2)
    assert sorted(wait_for_posts(mock_webhook, 2)) == [("db-1", 3), ("db-2", 1)]


@pytest.mark.parametrize("failure", [500, 404, 302, 0, "slow"])
def test_failed_post_is_retried_without_leaking_url(
    server, mock_webhook, run_notifier, add_event, caplog, monkeypatch, failure
):
    if failure == "slow":
        monkeypatch.setattr(webhook, "TIMEOUT", 2)
    mock_webhook.failures.append(failure)
    with run_notifier():
        add_event("m", 1)
        add_event("m", 2)
        assert wait_for_posts(mock_webhook, 3) == [("m", 1), ("m", 1), ("m", 2)]
    assert mock_webhook.attempts[0] == mock_webhook.attempts[1]
    assert "trying again" in caplog.text
    assert SECRET not in caplog.text + str([*map(server.redis.dump, server.redis.keys())])


def test_rejected_event_is_skipped_logged_and_counted(
    http, mock_webhook, run_notifier, add_event, caplog
):
    mock_webhook.failures.append(400)
    with run_notifier():
        add_event("m", 1)
        add_event("m", 2)
        assert wait_for_posts(mock_webhook, 2) == [("m", 1), ("m", 2)]
    assert "skipped m: slope rose, because the webhook responded 400 'invalid" in caplog.text
    assert SECRET not in caplog.text
    assert "streamlr_webhook_refused_total 1.0" in http.get("/metrics").text


def test_failing_model_does_not_block_others(mock_webhook, run_notifier, add_event):
    mock_webhook.by_model["a"] = 500
    with run_notifier():
        add_event("a", 1)
        add_event("a", 2)
        add_event("b", 1)
        wait_until(lambda: ("b", 1) in wait_for_posts(mock_webhook, 1))
    assert ("a", 2) not in wait_for_posts(mock_webhook, 1)


def test_posts_are_rate_limited_and_obey_retry_after(
    mock_webhook, run_notifier, add_event, monkeypatch
):
    monkeypatch.setattr(notifier, "POST_INTERVAL", 0.5)
    mock_webhook.failures.append(429)
    with run_notifier():
        add_event("m", 1)
        add_event("m", 2)
        wait_for_posts(mock_webhook, 3)
    first, second, third = mock_webhook.times
    assert second - first >= 2
    assert third - second >= 0.5


def test_restart_resumes_from_stored_position(mock_webhook, run_notifier, add_event):
    with run_notifier():
        add_event("a", 1)
        wait_for_posts(mock_webhook, 1)
    add_event("a", 2)
    add_event("b", 1)
    with run_notifier():
        assert wait_for_posts(mock_webhook, 3) == [("a", 1), ("a", 2), ("b", 1)]


def test_notify_program_forwards_and_exits_cleanly(server, mock_webhook, add_event):
    with subprocess.Popen(
        [sys.executable, ROOT / "workers/notify.py"],
        env={
            "PYTHONPATH": str(ROOT),
            "STREAMLR_REDIS_URL": server.url,
            "STREAMLR_WEBHOOK_URL": mock_webhook.url,
        },
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert "waiting for major events" in process.stderr.readline()
            add_event("m", 1)
            assert wait_for_posts(mock_webhook, 1) == [("m", 1)]
        finally:
            process.terminate()
            process.communicate()  # it has yet to log, so the pipe must stay open
    assert process.returncode == 0


@pytest.mark.parametrize("url", ["", f"127.0.0.1/{SECRET}", f"http://127.0.0.1/{SECRET} x"])
def test_invalid_url_is_rejected_without_being_quoted(client, url):
    with pytest.raises(StreamlrError, match="webhook") as error:
        Notifier(client, url)
    assert SECRET not in str(error.value)
