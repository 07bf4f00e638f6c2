"""The dashboard's page for a model. `page` comes after `web`, so that it is reset first."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.plotting.browser import (
    PHONE_VIEWPORT,
    drag_finger,
    drag_mouse,
    get_axis_ranges,
    get_card,
    get_slope,
    get_trace,
)
from tests.plotting.datasets import (
    generate_growing_cycle,
    generate_line,
    generate_two_features,
    get_daily_cycle,
    push_disk_usage,
    push_drift,
    push_keys,
)
from tests.servers import run_worker_thread, wait_until


def test_page_updates_from_empty_to_fitted(web, server, client, page):
    page.goto(web.address)
    expect(page.locator("#welcome")).to_contain_text(f"{web.address}/models/study/observations")
    expect(page.locator("#alerts")).to_contain_text("No worker is running")

    client.push("study", [1, 2, 3], [5, 7, 9])
    expect(page.locator("#rows")).to_contain_text("3 waiting")
    expect(get_card(page, 0)).to_contain_text("No line yet")
    with run_worker_thread(server.url):
        expect(get_card(page, 0)).to_contain_text("y = 2 × x + 3")
        expect(page.locator("#alerts")).to_be_empty()
        assert get_slope(get_trace(page, "fit", "Current line")) == pytest.approx(2)
        expect(page.locator("#fits [value=forecast]")).to_be_hidden()
        page.fill("#x", "10")
        expect(page.locator("#prediction")).to_contain_text("y = 23")

        client.push("study", 4, 21)
        expect(get_card(page, 0)).to_contain_text("y = 5 × x − 2")
        assert get_slope(get_trace(page, "fit", "Current line")) == pytest.approx(5)
        assert get_trace(page, "residuals", "Residuals")["y"] == pytest.approx([2, -1, -4, 3])
        expect(page.locator("#prediction")).to_contain_text("y = 48")


def test_drifted_model_is_listed_first_and_stays_marked(web, client, worker, page):
    client.push("a", *generate_line(1, 500), wait=True)
    client.push("b", *generate_line(2, 2000), wait=True)
    page.goto(f"{web.address}/#model=b")
    expect(get_card(page, 2)).to_contain_text("Stable")

    state = client.push("b", *generate_line(3, 300, seed=1), wait=True)
    change = next(event for event in client.events("b") if event.kind == "drift")
    expect(get_card(page, 2)).to_contain_text(f"Drifted{change.message}", ignore_case=True)
    expect(page.locator("#rows bdi")).to_have_text(["b", "a"])
    expect(page.locator(".events .badge").first).to_have_text("Major drift")
    expect(page.locator("#fits [aria-pressed=true]")).to_have_text("Current")
    assert get_slope(get_trace(page, "fit", "Current line")) == pytest.approx(3, abs=0.1)
    since = f"From observation {state.current.first:,}"
    assert len(get_trace(page, "fit", since)["x"]) == pytest.approx(300, abs=30)
    assert len(get_trace(page, "residuals", "Residuals")["x"]) == state.current.n
    assert page.evaluate("document.getElementById('plot-residuals').data.length") == 1

    client.push("b", *generate_line(3, 3000, seed=2), wait=True)
    expect(page.locator("#rows .badge")).to_have_text(["Drifted before", "Stable"])


def test_minor_change_is_distinguished_from_major(http, client, worker):
    client.create("m", tolerance=1000, min_r2=0)
    client.push("m", *generate_line(2, 2000))
    client.push("m", *generate_line(2.3, 300, seed=1), wait=True)
    view = http.get("/dashboard/model?model=m").json()["view"]
    assert view["cards"][2]["value"] == "Stable"
    assert "minor change" in view["cards"][2]["caption"]
    assert view["events"]["items"][0]["label"] == "Minor drift"


def test_outlier_is_marked_and_excluded_from_axis_range(web, client, worker, page):
    x, y = generate_line(2, 400)
    y[[300, 350]] = 1e6, 1e5
    client.push("m", x, y, wait=True)
    page.goto(web.address)
    assert "y = 1,000,000" in get_trace(page, "fit", "Outliers")["hovertext"][0]
    expect(page.locator("#plot-fit .textpoint")).to_contain_text(["1,000,000 ↑"])
    expect(page.locator("#plot-fit")).not_to_contain_text("100,000 ↑")
    assert get_trace(page, "fit", "Anomalies")["x"] == x[[300, 350]].tolist()
    assert get_trace(page, "r2", "Outliers")["x"] == [301, 351]
    assert get_axis_ranges(page)[1][1] < 50
    expect(get_card(page, 2)).to_have_class(re.compile("warn"))
    page.click("#fits [value=all]")
    expect(get_card(page, 0)).to_contain_text("no clear trend")
    expect(get_card(page, 1)).to_contain_text("It includes 2 outliers")


def test_column_names_appear_in_figures_and_queries(web, client, worker, page):
    client.create("cal", x_name="reference", y_name="reading")
    client.push("cal", [1, 2, 3], [5, 7, 9], wait=True)
    page.goto(web.address)
    expect(get_card(page, 0)).to_contain_text("reading = 2 × reference + 3")
    expect(page.locator("#plot-fit :is(.xtitle, .ytitle)")).to_have_text(["reference", "reading"])
    page.get_by_label("reading =").fill("103")
    expect(page.locator("#inverse")).to_contain_text("reading reaches 103 at reference = 50")
    assert get_trace(page, "fit", "Current line")["x"][-1] == pytest.approx(50)
    page.get_by_label("reference =").fill("2027-01-05")
    expect(page.locator("#prediction")).to_contain_text("No answer")


def test_time_as_x(web, client, worker, page):
    push_disk_usage(client)
    page.goto(web.address)
    expect(get_card(page, 0)).to_contain_text(re.compile(r"\+(2\.99|3\.00)\d* per day"))
    expect(page.locator(".statistics")).to_contain_text("slope per day")
    expect(page.locator(".statistics")).not_to_contain_text("intercept")
    assert get_trace(page, "slope", "Recent")["y"][-1] == pytest.approx(3, abs=0.01)
    page.fill("#x", "now")
    expect(page.locator("#prediction")).to_contain_text(re.compile(r"used = (70\.0|69\.9)"))
    tomorrow = np.datetime64("now", "D") + np.timedelta64(1, "D")
    page.fill("#x", "tomorrow")
    expect(page.locator("#prediction")).to_contain_text(f"at {tomorrow}")
    page.fill("#x", "100")
    expect(page.locator("#prediction")).to_contain_text(re.compile("No answer.*date"))

    page.fill("#y", "100")
    expect(page.locator("#inverse")).to_contain_text("in 10 days")
    assert get_trace(page, "fit", "Current line")["y"][-1] == pytest.approx(100)
    assert max(get_trace(page, "fit", "95% prediction band")["y"]) > 100
    page.fill("#y", "0")
    expect(page.locator("#inverse")).to_contain_text("away")


def test_forecast_is_drawn_and_answers_queries_on_phone(web, client, worker, page):
    client.push("m", *generate_growing_cycle(), wait=True)
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(web.address)
    expect(page.locator("#fits [aria-pressed=true]")).to_have_text("Forecast")
    expect(get_card(page, 0)).to_contain_text("a daily cycle")
    expect(get_card(page, 1)).to_contain_text(re.compile("How well does it predict.*MAE"))
    forecast = get_trace(page, "fit", "Forecast")
    assert forecast["y"] == pytest.approx(get_daily_cycle(forecast["x"]), abs=3)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]

    page.fill("#x", "tomorrow 12:00")
    expect(page.locator("#prediction")).to_contain_text(re.compile(r"y = (6[89]|7[012])"))
    page.fill("#y", "75")
    expect(page.locator("#inverse")).to_contain_text(re.compile(r"in ([7-9]|1[0-3]) days"))
    page.click("#fits [value=current]")
    expect(page.locator("#prediction")).to_contain_text(re.compile(r"y = (49|5[01])"))
    assert get_trace(page, "fit", "Current line")


def test_baseline_is_drawn_with_cumulative_difference(web, client, worker, page):
    client.push("m", *generate_line(2, 300), wait=True)
    client.set_baseline("m", until=300)
    x, y = generate_line(2, 200, seed=1)
    state = client.push("m", x, 0.8 * y, wait=True)
    page.goto(web.address)
    expect(get_card(page, 2)).to_contain_text(re.compile(r"Drifted: −(19|20)\.\d%"))
    assert get_slope(get_trace(page, "fit", "Baseline")) == pytest.approx(state.baseline.slope)
    totals = get_trace(page, "baseline", "Cumulative difference")["y"]
    assert totals == pytest.approx(
        np.cumsum(0.8 * y - state.baseline.slope * x - state.baseline.intercept)
    )


def test_range_finds_late_observations_by_date(web, client, worker, page):
    times, y = np.datetime64("2026-01-01T00") + np.arange(6000), np.arange(6000.0)
    is_late = (times >= np.datetime64("2026-09-01")) & (times < np.datetime64("2026-09-02"))
    client.push("m", times[~is_late], y[~is_late], wait=True)
    client.push("m", times[is_late], y[is_late], wait=True)
    page.goto(f"{web.address}/#model=m&since=2026-09-01&until=2026-09-01T23:00")
    expect(page.locator("#summary")).to_contain_text("24 late")
    expect(get_card(page, 0)).to_contain_text("24 observations")
    assert get_trace(page, "fit", "Line of the range")["y"][0] == pytest.approx(y[is_late][0])
    assert get_trace(page, "slope", "Range")["x"] == ["2026-09-01T00:00:00", "2026-09-01T23:00:00"]


def test_keys_that_reach_threshold_first_lead(web, client, worker, page):
    key_count, hours = 2500, np.arange(-4, 1)
    levels = {f"disk-{index}": 10 + index / 50 for index in range(key_count)}
    rates = dict.fromkeys(levels, 0.1) | {"full": 0, "idle": 0, "emptying": -1}
    levels |= {"full": 100, "idle": 99, "emptying": 95}
    times = np.tile(np.datetime64("now") + hours.astype("timedelta64[h]"), len(levels))
    used = np.concatenate([levels[key] + rates[key] * hours for key in levels])
    client.create("m", threshold=100, y_name="used")
    client.push("m", times, used, key=np.repeat(list(levels), len(hours)), wait=True)
    page.goto(web.address)
    expect(get_card(page, 0)).to_contain_text(
        re.compile(r"full is at 100: reacheddisk-2499 is at 59\.98: in 17 days")
    )
    expect(page.locator("#key-rows tr").nth(1)).to_contain_text(re.compile("full.*reached100"))
    page.click("#key-rows th >> text=reaches 100")
    expect(page.locator("#key-rows bdi").first).to_have_text("disk-0")
    assert client.keys("m", where="time_to_threshold<1d").total == 1


def test_percent_is_unit_of_queries_and_axis(web, client, worker, page):
    hours = np.arange(-48, 1)
    client.create("m", y_name="used", percent=["y"])
    client.push(
        "m", np.datetime64("now") + hours.astype("timedelta64[h]"), 0.72 + hours / 1200, wait=True
    )
    page.goto(web.address)
    expect(get_card(page, 0)).to_contain_text("+2% per day")
    page.fill("#y", "100")
    expect(page.locator("#inverse")).to_contain_text(re.compile(r"reaches 100% .*in 14 days"))
    expect(page.locator("#plot-fit .ytick").last).to_have_text("100%")


def test_several_features(web, client, worker, page):
    client.push("m", *generate_two_features(), wait=True)
    page.goto(web.address)
    expect(page.locator(".terms tr")).to_contain_text(["", re.compile(r"heat.* ± "), "level−"])
    points = get_trace(page, "fit", "Observations")
    assert points["x"] == pytest.approx(points["y"], abs=0.5)
    page.get_by_label("heat =").fill("10")
    page.fill("#y", "24")
    expect(page.locator("#inverse")).to_contain_text(re.compile(r"at level = (1\.99|2\.00)"))
    page.get_by_label("level =").fill("2")
    expect(page.locator("#prediction")).to_contain_text(re.compile(r"y = (23\.9|24\.0)"))


def test_keyed_model_page(web, client, worker, page):
    push_keys(client)
    page.goto(web.address)
    expect(get_card(page, 1)).to_contain_text(re.compile("1 key.*A/B has"))
    assert sum(get_trace(page, "spread", "Keys")["y"]) == 30
    assert get_trace(page, "spread", "Outlier")["text"][0].startswith(("5.9", "6.0"))
    expect(get_card(page, 1).get_by_role("link")).to_have_attribute("href", "#model=m.A%2FB")
    keys = page.locator("#key-rows bdi")
    page.click("#key-rows th >> text=slope")
    expect(page.locator("[aria-sort=ascending]")).to_have_text("slope")  # Next now keeps the order
    page.click("text=Next")
    expect(page.locator("#key-pages")).to_contain_text("26 to 30 of 30")
    expect(keys.last).to_have_text("A/B")
    page.fill("#find", "zurich ")
    expect(keys).to_have_text(["Zürich"])
    keys.scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    keys.click()
    expect(page.locator("#name")).to_have_text("m.Zürich")
    wait_until(lambda: page.evaluate("scrollY") == 0)
    assert get_slope(get_trace(page, "fit", "Current line")) == pytest.approx(2, abs=0.2)
    page.go_back()
    expect(page.locator("#find")).to_have_value("zurich ")


def test_all_outlier_keys_and_features_are_reachable_on_phone(web, client, worker, page):
    random, names = np.random.default_rng(0), "abcdef"
    for index in range(30):
        x = {name: random.normal(size=40) for name in names}
        slope = 10 + index if index < 5 else -50 if index == 5 else 1 + index / 1000
        y = slope * x["f"] + random.normal(0, 0.01, 40)
        client.push("m", x, y, key=f"db-frankfurt-production-{index:02}")
    client.wait("m")
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(web.address)
    page.click("#key-rows >> text=slope of f")
    expect(get_card(page, 1)).to_contain_text(re.compile(r"outliers in f\?6 keys"))
    labels = page.locator("#plot-spread .textpoint")
    expect(labels).to_have_text([re.compile("← −(50|49.9)"), re.compile("(14|13.9).* →")])
    left, right = (label.bounding_box() for label in labels.all())
    assert left["x"] + left["width"] < right["x"]

    page.click("text=Show all")
    expected = [f"db-frankfurt-production-{index:02}" for index in range(5, -1, -1)]
    expect(page.locator("#key-rows bdi")).to_have_text(expected)
    expect(page.locator("#keys-title")).to_be_in_viewport()
    assert not page.locator("#keys .scroll").evaluate("e => e.scrollWidth > e.clientWidth")


def test_keys_with_polynomial_are_listed_without_slopes(web, client, worker, page):
    x, noise = generate_line(0, 50)
    client.create("m", curve="quadratic")
    client.push("m", x, x**2 + noise, key=["a", "b"] * 25, wait=True)
    page.goto(web.address)
    expect(page.locator("#key-rows bdi")).to_have_text(["a", "b"])
    expect(page.locator("#key-rows th")).to_have_text(
        ["key", "status", "R²", "observations", "newest"]
    )


def test_only_model_page_links_events_to_keys(http, client, worker):
    client.create("m", key_field="host")
    push_drift(client, "m.a")
    for name, expected in ("m", "a"), ("m.a", None):
        events = http.get(f"/dashboard/model?model={name}").json()["view"]["events"]["items"]
        assert {event["key"] for event in events} == {expected}


def test_values_near_1e12_are_readable_on_phone(web, client, worker, page):
    x, y = generate_line(2, 50)
    client.create("m", x_name="requests", y_name="bytes")
    client.push("m", 1e12 + x, 2.4e12 + y)
    client.push("m", 1e12, np.nan, wait=True)
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(web.address)
    expect(page.locator("#plot-fit .xtitle")).to_contain_text("offset from 1e+12")
    expect(page.locator("#plot-fit .ytitle")).to_contain_text("offset from 2.4e+12")
    axis = page.evaluate("document.getElementById('plot-fit').layout.yaxis")
    offsets = [float(text.replace("−", "-")) for text in axis["ticktext"]]
    assert [2.4e12 + offset for offset in offsets] == axis["tickvals"]
    assert page.locator("#plot-fit .nsewdrag").bounding_box()["width"] > 200
    assert not page.locator(".statistics .scroll").evaluate("e => e.scrollWidth > e.clientWidth")
    expect(page.locator(".rejects")).to_contain_text("bytes is not a number")


def test_search_matches_keys_and_ignores_accents(web, client, worker, page):
    push_keys(client)
    client.create("old.50%25 load")
    page.goto(web.address)
    for search_term, matches in {
        "50% load": ["old.50%25 load", "m.50% load"],
        "a/b": ["m.A/B"],
        "zurich": ["m.Zürich"],
        " m.host-07 ": ["m.host-07"],
        "old ": ["old.50%25 load"],
    }.items():
        page.fill("#search", search_term)
        expect(page.locator("#rows bdi")).to_have_text(matches)


def test_long_name_is_not_truncated(web, client, page):
    client.create("production-europe-west-frankfurt-latency-by-load-host-0001")
    page.goto(web.address)
    is_truncated = "e => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight + 1"
    assert not page.locator("#rows bdi").evaluate(is_truncated)


def test_dragging_timeline_fits_range(web, client, worker, page):
    push_drift(client, "m")
    page.goto(web.address)
    drag_mouse(page, "slope", (0.1, 0.5), (0.6, 0.5))
    expect(page.locator("#fits [aria-pressed=true]")).to_contain_text("Range")
    expect(get_card(page, 0)).to_contain_text(re.compile("numbers .* to "))
    assert get_slope(get_trace(page, "fit", "Line of the range")) == pytest.approx(2, abs=0.05)
    page.click("#fits [value=range]")
    expect(page.locator("#fits [aria-pressed=true]")).to_have_text("Current")


def test_zoom_persists_until_reset(web, client, worker, page):
    client.push("a", *generate_line(2, 100), wait=True)
    client.push("b", np.arange(1000, 1100), np.arange(5000, 5100), wait=True)
    page.goto(f"{web.address}/#model=a")
    zoom_button = page.locator(".fit >> text=Zoomed")

    def zoom_in():
        drag_mouse(page, "fit", (0.2, 0.2), (0.6, 0.6))
        expect(zoom_button).to_be_visible()
        return get_axis_ranges(page)

    zoomed = zoom_in()
    client.push("a", 20, 45)
    expect(page.locator("#summary")).to_contain_text("101 observations")
    wait_until(lambda: len(get_trace(page, "fit", "Observations")["x"]) == 101)
    assert get_axis_ranges(page) == zoomed

    page.reload()
    assert get_axis_ranges(page) == zoomed
    page.click("#rows >> text=/^b$/")
    expect(page.locator("#name")).to_have_text("b")
    expect(zoom_button).to_be_hidden()
    page.go_back()
    expect(page.locator("#name")).to_have_text("a")
    assert get_axis_ranges(page) == zoomed

    page.go_forward()
    expect(page.locator("#name")).to_have_text("b")
    full_ranges = get_axis_ranges(page)
    assert full_ranges[0][0] > 900
    zoom_in()
    page.wait_for_timeout(500)  # else the drag counts as the first of two clicks
    page.locator("#plot-fit .nsewdrag").dblclick()
    expect(zoom_button).to_be_hidden()
    assert get_axis_ranges(page) == full_ranges

    zoom_in()
    client.reset("b")
    client.push("b", *generate_line(2, 200))
    expect(page.locator("#summary")).to_contain_text("200 observations")
    expect(zoom_button).to_be_hidden()
    wait_until(lambda: get_axis_ranges(page)[0][1] < 20)


def test_figures_resize_when_panels_are_added(web, client, worker, page):
    client.push("m", 5, 15, wait=True)
    page.goto(web.address)
    get_trace(page, "fit", "Observations")
    client.push("m", *generate_line(2, 99))
    get_trace(page, "slope", "Recent")  # its panel takes space from the first
    svg, panel = page.locator("#plot-fit .main-svg").first, page.locator("#plot-fit")
    wait_until(lambda: svg.bounding_box() == pytest.approx(panel.bounding_box(), abs=1))


def test_url_restores_fit_and_query_inputs(web, client, worker, page):
    for name in "ab":
        client.push(name, [1, 2, 3], [5, 7, 9], wait=True)
    page.goto(web.address)
    page.click("#fits [value=all]")
    page.locator("#x").press_sequentially("10")

    def assert_restored():
        expect(page.locator("#fits [aria-pressed=true]")).to_have_text("All data")
        expect(page.locator("#x")).to_have_value("10")
        expect(page.locator("#prediction")).to_contain_text("y = 23")

    page.reload()
    assert_restored()
    page.click("#rows >> text=/^b$/")
    expect(page.locator("#x")).to_have_value("")
    page.go_back()
    assert_restored()


@pytest.mark.parametrize("model", ["counted", "dated"])
def test_touch_selects_range_horizontally_and_scrolls_vertically(
    web, client, worker, page, touch_screen, model
):
    x, y = np.arange(300), np.arange(300) + np.random.default_rng(0).normal(size=300)
    dates = np.datetime64("2026-01-01") + x.astype("timedelta64[h]")
    client.push(model, dates if model == "dated" else x, y, wait=True)
    page.goto(web.address)
    get_trace(page, "slope", "Recent")
    scrolled = drag_finger(page, touch_screen, "slope", (0.5, 0.9), (0.5, 0.1))
    assert scrolled > 0
    assert "since" not in page.url

    drag_finger(page, touch_screen, "slope", (0.5, 0.5), (1.1, 0.5))
    expect(page.locator("#fits [aria-pressed=true]")).to_contain_text("Range")
    first, last = get_trace(page, "slope", "Recent")["x"][0], 300
    if model == "dated":
        first = (np.datetime64(first) - dates[0]) / np.timedelta64(1, "h") + 1
    matches = re.search(r"numbers (\d+) to ([\d,]+)", get_card(page, 0).text_content())
    bounds = [int(end.replace(",", "")) for end in matches.groups()]
    assert bounds == pytest.approx([(first + last) / 2, last], abs=2)
