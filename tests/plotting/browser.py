"""Fixtures and actions for tests that run in headless Chromium."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

DESKTOP_VIEWPORT, PHONE_VIEWPORT = {"width": 1280, "height": 720}, {"width": 360, "height": 740}
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--js-flags=--max-opt=1",  # no page lives long enough to repay V8's optimizing compilers
]


@pytest.fixture(scope="package")
def shared_page(tmp_path_factory):
    """Yield one tab for a whole package: in a new one, plotly.js takes four times as long."""
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("chromium"), executable_path=executable, args=CHROMIUM_FLAGS
        )
        with context:
            yield context.pages[0]


@pytest.fixture
def page(shared_page):
    """Yield the blank tab, and reset it afterwards. The test fails if the page logs an error."""
    page, errors = shared_page, []
    listeners = {
        "pageerror": lambda error: errors.append(str(error)),
        "console": lambda message: message.type == "error" and errors.append(message.text),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    if page.url.startswith("http"):
        page.evaluate("localStorage.clear(); sessionStorage.clear()")
    page.unroute_all()
    page.goto("about:blank")
    page.set_viewport_size(DESKTOP_VIEWPORT)
    page.emulate_media(color_scheme="light")
    # An error status or an outage comes from the server, and is no fault of the page.
    assert [error for error in errors if "Failed to load resource" not in error] == []


@pytest.fixture
def touch_screen(page):
    """Yield the DevTools session that makes `page` a phone in a time zone far from UTC."""
    page.set_viewport_size(PHONE_VIEWPORT)
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    session.send("Emulation.setTimezoneOverride", {"timezoneId": "Pacific/Auckland"})
    yield session
    session.detach()


def get_card(page, index):
    """Return the summary card at `index`."""
    return page.locator(".summary-card").nth(index)


def get_trace(page, figure, name):
    """Return the trace called `name` as plotly.js holds it, once `figure` is drawn."""
    page.wait_for_selector(f"#plot-{figure} .main-svg")
    traces = json.loads(
        page.evaluate(f"JSON.stringify(document.getElementById('plot-{figure}').data)")
    )
    return next(trace for trace in traces if trace["name"] == name)


def get_slope(trace):
    return (trace["y"][-1] - trace["y"][0]) / (trace["x"][-1] - trace["x"][0])


def get_axis_ranges(page, figure="fit"):
    page.wait_for_selector(f"#plot-{figure} .main-svg")
    layout = page.evaluate(f"document.getElementById('plot-{figure}').layout")
    return layout["xaxis"]["range"], layout["yaxis"]["range"]


def drag_mouse(page, figure, start, end):
    """Drag from `start` to `end`, each given as fractions of the figure's width and height."""
    area = page.locator(f"#plot-{figure} .nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    for (x, y), button_action in (start, page.mouse.down), (end, page.mouse.up):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
        button_action()


def drag_finger(page, touch_screen, figure, start, end):
    """Do `drag_mouse` by touch, and return how many pixels the page scrolled."""
    area = page.locator(f"#plot-{figure} .nsewdrag")
    area.evaluate("area => area.scrollIntoView({block: 'center'})")
    box, initial_scroll = area.bounding_box(), page.evaluate("scrollY")
    for step, (x, y) in enumerate(np.linspace(start, end, 6)):
        point = {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
        kind = "touchMove" if step else "touchStart"
        touch_screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    page.wait_for_timeout(200)  # without a pause before it lifts, the page scrolls on by inertia
    touch_screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    return page.evaluate("scrollY") - initial_scroll
