"""The dashboard with tokens, proxies and outages."""

import re
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from streamlr import Client
from streamlr.web.dashboard import model_list, model_page
from streamlr.web.server import WebServer
from tests.faults.topologies import SentinelGroup
from tests.plotting.browser import get_card, get_slope, get_trace
from tests.plotting.datasets import push_drift
from tests.servers import run_worker_thread, wait_until
from tests.web.conftest import SPECIAL_CHARACTER_NAME, run_in_thread

LINE = [1, 2, 3], [5, 7, 9]


@contextmanager
def run_proxy(upstream):
    """Serve `upstream` under /tools/streamlr/, forwarding the Host header."""

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removeprefix("/tools/streamlr")
            with suppress(httpx.HTTPError, OSError):
                reply = http.get(path, headers=dict(self.headers))
                self.send_response(reply.status_code if path != self.path else 404)
                for header in reply.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    with (
        httpx.Client(base_url=upstream, timeout=30) as http,
        ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/tools/streamlr/"
        finally:
            server.shutdown()


def test_login_form_stores_token_outside_url(page, port, server, client):
    client.create("m")
    with run_in_thread(WebServer(server.url, "0.0.0.0", port)) as web:
        base, token = web.address.split("?token=")
        page.goto(f"{base}#model=m&fit=all")
        expect(page.locator("#login")).to_contain_text("needs its token")
        expect(page.locator(".layout")).to_be_hidden()
        page.fill("#token", "a guess")
        page.press("#token", "Enter")
        expect(page.locator("#login")).to_contain_text("That token is wrong")
        page.fill("#token", token)
        page.press("#token", "Enter")
        expect(page.locator("#fits [aria-pressed=true]")).to_have_text("All data")
        page.reload()
        expect(page.locator("#name")).to_have_text("m")
        assert token not in page.url + page.content()

        for url in f"{base}?token=outdated#model=m", base:
            page.goto(url)
            expect(page.locator("#name")).to_have_text("m")


def test_token_with_plus_works_behind_proxy(page, port, server, client, worker, monkeypatch):
    client.push("m", *LINE, wait=True)
    monkeypatch.setenv("STREAMLR_TOKEN", "ab+c/d==")
    with (
        run_in_thread(WebServer(server.url, port=port)) as web,
        run_proxy(web.address.split("?")[0]) as proxy_url,
    ):
        page.goto(f"{proxy_url}?token=ab+c/d==")
        assert get_slope(get_trace(page, "fit", "Current line")) == pytest.approx(2)
        assert page.url == page.locator("#rows a").evaluate("a => a.href") == f"{proxy_url}#model=m"


def test_user_text_is_escaped_on_phone_with_token(page, port, server, client, worker, monkeypatch):
    server.redis.xadd(f"streamlr:{{{SPECIAL_CHARACTER_NAME}}}:in", {"x": "<img src=x>", "y": 1})
    push_drift(client, SPECIAL_CHARACTER_NAME)
    monkeypatch.setenv("STREAMLR_TOKEN", "a&b é")
    page.set_viewport_size({"width": 360, "height": 740})
    with run_in_thread(WebServer(server.url, port=port)) as web:
        page.goto(web.address)
        expect(page.locator("#name")).to_have_text(SPECIAL_CHARACTER_NAME)
        expect(page.locator(".rejects")).to_contain_text("<img src=x>")
        expect(page.locator("#summary")).to_contain_text("1 rejected")
        assert page.locator(".layout img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        light = get_trace(page, "fit", "Current line")["line"]["color"]
        page.emulate_media(color_scheme="dark")
        page.wait_for_function(
            "light => !JSON.stringify(document.getElementById('plot-fit').data).includes(light)",
            arg=light,
        )


def test_page_and_query_recover_after_disconnect(page, port, server, client, worker):
    client.push("m", *LINE, wait=True)
    with run_in_thread(WebServer(server.url, port=port)) as web:
        page.goto(web.address)
        expect(get_card(page, 0)).to_contain_text("y = 2 × x + 3")
    expect(page.locator("#alerts")).to_contain_text("the server cannot be reached")
    page.fill("#x", "10")
    with run_in_thread(WebServer(server.url, port=port)):
        expect(page.locator("#prediction")).to_contain_text("y = 23")
        expect(page.locator("#health")).to_contain_text("Live")


def test_welcome_names_redis_url_and_new_model_opens(web, server, client, page):
    client.create("old")
    page.goto(web.address)
    expect(page.locator("#name")).to_have_text("old")
    client.delete("old")
    expect(page.locator("#welcome")).to_contain_text(f"--y score --redis {server.url}")
    expect(page.locator("#welcome")).to_contain_text(f'Client("{server.url}")')
    expect(page.locator("#alerts")).to_contain_text(f"streamlr worker --redis {server.url}")
    client.create("new")
    expect(page.locator("#name")).to_have_text("new")
    expect(page.locator("#model")).to_be_visible()


def test_deleting_open_model_opens_no_existing_one(web, client, page, monkeypatch):
    monkeypatch.setattr(model_list, "MAX_ROWS", 2)
    for name in "abcd":
        client.create(name)
    page.goto(web.address)
    expect(page.locator("#name")).to_have_text("a")
    for name, remaining in ("a", ["b", "c"]), ("b", ["c", "d"]), ("c", ["d"]):
        client.delete(name)
        expect(page.locator("#rows bdi")).to_have_text(remaining)
    expect(page.locator("#load-error")).to_contain_text("no model named 'a'")
    assert page.url.endswith("#model=a")


def test_list_and_cards_render_before_plotly_loads(web, client, worker, page):
    for index in range(30):
        client.push(f"m{index:02}", [1, 2], [3, 5])
    client.wait("m29")
    pending_routes = []
    page.route("**/plotly.min.js", lambda route: pending_routes.append(route))
    page.goto(f"{web.address}/#model=m29", wait_until="commit")
    expect(page.locator("#rows [aria-current=true]")).to_be_in_viewport()
    expect(get_card(page, 0)).to_contain_text("y = 2 × x + 1")
    wait_until(lambda: page.evaluate("true") and pending_routes)[
        0
    ].continue_()  # a call runs routes
    assert get_slope(get_trace(page, "fit", "Current line")) == pytest.approx(2)


def test_rejected_observations_do_not_clear_stale_notice(web, client, worker, page, monkeypatch):
    monkeypatch.setattr(model_page, "STALE_AFTER", 2)
    client.push("m", *LINE, wait=True)
    page.goto(web.address)
    expect(page.locator("#notices")).to_contain_text("Stale: nothing new has been learned")
    client.push("m", 4, float("nan"))
    expect(page.locator("#summary")).to_contain_text("1 rejected")
    assert "Stale" in page.locator("#notices").text_content()


def test_damaged_model_shows_error_and_last_fit(web, server, client, page):
    with run_worker_thread(server.url):
        client.push("m", *LINE, wait=True)
    server.redis.hset("streamlr:{m}:checkpoint", "ledger", "?")
    page.goto(web.address)
    expect(page.locator("#rows")).to_contain_text("Not learning")
    expect(page.locator("#notices")).to_contain_text(re.compile("Not learning: .* damaged"))
    expect(get_card(page, 0)).to_contain_text("y = 2 × x + 3")


def test_banners_follow_sentinel_failover(page, port, tmp_path):
    with ExitStack() as stack:
        group = stack.enter_context(SentinelGroup(tmp_path))
        primary, (replica,), url = group.primary, group.replicas, group.url
        client = stack.enter_context(Client(url))
        page.goto(stack.enter_context(run_in_thread(WebServer(url, port=port))).address)
        expect(page.locator("#alerts")).to_contain_text("No worker is running")
        assert "watch" not in page.locator("#welcome").text_content()
        with run_worker_thread(url):
            client.push("m", *LINE, wait=True)
            expect(page.locator("#alerts")).to_be_empty()
            primary.kill()
            client.push("m", 4, 21, wait=True)
            expect(get_card(page, 0)).to_contain_text("y = 5 × x − 2")
            expect(page.locator("#health")).to_contain_text("Live · 1 worker")
            expect(page.locator("#alerts")).to_be_empty()
        replica.kill()
        expect(page.locator("#alerts")).to_contain_text(
            re.compile(r"Not live: Redis at \S+ is unavailable\.")
        )


@pytest.mark.parametrize("key", [None, "a"])
@pytest.mark.parametrize(("interval", "is_stale"), [(0, True), (3600, False)])
def test_staleness_depends_on_mean_interval(
    http, client, worker, monkeypatch, interval, is_stale, key
):
    monkeypatch.setattr(model_page, "STALE_AFTER", 0)
    client.push("m", *LINE, t=[1.79e9 + interval * index for index in range(3)], key=key, wait=True)
    assert ("Stale" in http.get("/dashboard/model?model=m").text) == is_stale
