import re

import numpy as np
import pytest
from playwright.sync_api import expect

from streamlr import Regression
from streamlr.cli.sample import MAX_SAMPLE_SIZE, FileSample
from streamlr.core.records.conversion import to_batch
from streamlr.plotting.report import Report
from tests.plotting.browser import get_card, get_slope, get_trace
from tests.plotting.datasets import generate_line, generate_two_features
from tests.plotting.views import build_plot_data, get_traces, get_view, learn_in_batches


@pytest.fixture
def target(server):
    return server.url


@pytest.fixture
def open_report(page, tmp_path_factory):
    file = tmp_path_factory.getbasetemp() / "report.html"  # scripts are cached by URL

    def open_report(model, events=(), title=None, **options):
        html = Report(build_plot_data(model, events, **options), title).render_html()
        file.write_text(html, "utf-8")
        earlier_count = len(page.requests())
        page.goto(file.as_uri())
        expect(page.locator(".summary-card")).to_have_count(3)
        assert [request.url for request in page.requests()[earlier_count:]] == [file.as_uri()]

    return open_report


def test_report_is_self_contained_and_draws_fits(page, open_report):
    model, title = Regression(x_name="--x", y_name="<b>y</b>"), "</title></script><img src=x> $data"
    events = model.learn(*generate_line(2, 2000)) + model.learn(*generate_line(3, 300, seed=1))
    events[0] = events[0].model_copy(update={"message": "</script><!--"})
    open_report(model, events, title)

    expect(page.locator("h1")).to_have_text(title)
    expect(page.locator(".events")).to_contain_text("</script><!--")
    expect(page.locator("#plot-fit :is(.xtitle, .ytitle)")).to_have_text(["--x", "<b>y</b>"])
    expect(page.locator(".summary-cards")).to_contain_text(
        re.compile("<b>y</b> rises .* unit of --x")
    )
    state = model.state
    lines = {"Current line": state.current, "Line of all data": state, "Gradient line": state.sgd}
    for name, line in lines.items():
        assert get_slope(get_trace(page, "fit", name)) == pytest.approx(line.slope)
    band = get_trace(page, "fit", "95% prediction band")
    edge = model.predict(band["x"][0])
    assert (band["y"][0], band["y"][-1]) == pytest.approx((edge.upper, edge.lower))


def test_file_report_draws_line_for_each_segment():
    halves = generate_line(2, 25_000), generate_line(3, 25_000, seed=1)
    model, sample, events = learn_in_batches(*np.hstack(halves), 7000)
    view = get_view(model, events, sample=sample, remarks=["skipped 3 rows"])
    traces = get_traces(view, "fit")

    assert re.fullmatch(r"Changed near row 2(4,99|5,00)\d", view["cards"][2]["value"])
    assert view["notices"][0]["text"] == "Skipped 3 rows."
    assert get_slope(traces["Earlier lines"]) == pytest.approx(2, abs=0.01)
    assert get_slope(traces["Current line"]) == pytest.approx(3, abs=0.01)
    assert len(traces["Earlier"]["x"]) > 1000


@pytest.mark.parametrize("batch_size", [77, 100_000])
def test_sample_is_stratified_over_learned_rows(batch_size):
    x = np.arange(1.0, 40_001)
    y = np.where(x % 4 == 0, np.nan, 2 * x)
    model, sample, _ = learn_in_batches(x, y, batch_size)
    points = sample.data(model, []).points
    assert MAX_SAMPLE_SIZE / 2 <= len(points.y) <= MAX_SAMPLE_SIZE
    assert points.x == x[~np.isnan(y)][np.array(points.number) - 1].tolist()
    assert np.histogram(points.x, 10)[0] == pytest.approx(len(points.y) / 10, rel=0.05)
    assert {value % 4 for value in points.x} == {1, 2, 3}


def test_residuals_below_float_resolution_are_omitted():
    model, x = Regression(), 1_790_000_000_000_000_000 + np.arange(200) * 1_000_000_007
    model.learn(x, x + np.random.default_rng(0).integers(-20, 20, 200))
    assert [figure["key"] for figure in get_view(model)["figures"]] == ["fit", "r2", "slope"]


def test_requested_descent_is_drawn(page, open_report):
    model = Regression(learning_rate=0.02)  # at which the steps for single points diverge
    model.learn(*np.append(generate_line(2, 300), [[30] * 5, [65] * 5], axis=1))
    descent = model.descend(0.01, 100)
    open_report(model, descent=descent)
    assert get_slope(get_trace(page, "fit", "Gradient descent")) == pytest.approx(descent.slope)
    assert get_trace(page, "path", "Descent")["x"][-1] == descent.slope
    assert get_trace(page, "path", "Exact line")["x"] == [descent.best_slope]
    loss = get_trace(page, "loss", "MSE")["y"]
    assert (loss[0], loss[-1]) == (descent.mse[0], descent.mse[-1])
    expect(page.locator("main")).not_to_contain_text(re.compile("Gradient line|diverged"))

    diverged = get_view(model, descent=model.descend(1, 2000))
    assert "at rate 1 diverged" in diverged["notices"][0]["text"]


@pytest.mark.parametrize(
    ("majors", "headline", "caption"),
    [
        ([False, False], "2 minor changes", "The last of them: change 1."),
        ([True, False], "Changed near row", "Change 0. Also 1 minor change."),
        ([True, True, False], "2 major changes", "The last of them: change 1. Also 1 minor"),
    ],
)
def test_file_with_changes_is_not_reported_stable(majors, headline, caption):
    halves = generate_line(2, 2000), generate_line(3, 2000, seed=1)
    model, sample, events = learn_in_batches(*np.hstack(halves), 4000)
    change = next(event for event in events if event.kind == "drift")
    events = [
        change.model_copy(update={"major": major, "message": f"change {index}"})
        for index, major in enumerate(majors)
    ]
    content = get_view(model, events, sample=sample)["cards"][2]
    assert content["value"].startswith(headline)
    assert content["caption"].startswith(caption)
    assert content["severity"] != "good"


def test_report_shows_threshold_date_and_groups_remarks():
    model = Regression(threshold=100)
    model.learn(np.datetime64("2027-01-01") + np.arange(10), 80 + np.arange(10))
    view = get_view(model, remarks=["skipped line 3", "skipped line 7"])
    reached, skipped = (notice["text"] for notice in view["notices"])
    assert reached.startswith("y reaches 100 on Thursday 2027-01-21")
    assert skipped == "Skipped line 3. Skipped line 7."
    assert view["figures"][0]["data"][-1]["y"] == [100]


def test_gradient_line_starts_at_last_change():
    model, x = Regression(), np.arange(600.0)
    model.learn(x, x - 100 * (x >= 400) + np.random.default_rng(0).normal(size=600))
    traces = {trace["name"]: trace for trace in get_view(model)["figures"][0]["data"]}
    assert traces["Gradient line"]["x"] == pytest.approx([400, 599], abs=3)


@pytest.mark.parametrize("later_change", ["level", "none"])
def test_scatter_marks_change_in_headline(later_change):
    (x, y), index = generate_line(2, 3000), np.arange(3000)
    if later_change == "level":
        y += 2 * x * (index >= 1000) + (index >= 2200)
    else:  # only the noise changes, so the current fit covers every row
        y += np.random.default_rng(1).normal(0, 8, 3000) * (index >= 1000)
    model, sample, events = learn_in_batches(x, y, 3000)
    view = get_view(model, events, sample=sample)
    row = view["cards"][2]["value"].removeprefix("Changed near row ")
    assert int(row.replace(",", "")) == pytest.approx(1000, abs=20)
    assert len(get_traces(view, "fit")[f"From row {row}"]["x"]) == pytest.approx(2000, abs=20)


def test_weights_are_drawn_and_mentioned():
    model = Regression()
    model.learn([1, 2, 3], [5, 7, 10])
    assert "weight" not in str(get_view(model))
    model.learn([4, 5], [11, 13], [4, 0.25])
    view = get_view(model)
    points = get_traces(view, "fit")["Observations"]
    assert points["marker"]["size"] == [8, 8, 8, 16, 4]
    assert points["hovertext"][3:] == ["weight 4", "weight 0.25"]
    assert view["cards"][0]["caption"].endswith("weighted.")


def test_weights_of_file_are_drawn():
    model, sample, batch = Regression(), FileSample(), to_batch([1, 2, 3], [5, 7, 10], [1, 4, 0.25])
    model.learn_batch(batch)
    sample.add(model, batch)
    points = get_traces(get_view(model, sample=sample), "fit")["Observations"]
    assert points["marker"]["size"] == [8, 16, 4]


def test_every_feature_has_slope_curve():
    random, model = np.random.default_rng(0), Regression()
    x = {name: random.normal(size=300) for name in "abcdefg"}
    model.learn(x, sum(x.values()) + random.normal(size=300))
    assert set(x) <= set(get_traces(get_view(model), "slope"))


def test_all_slopes_against_time_have_one_unit():
    model, minutes = Regression(), np.arange(2000) * 5
    y = minutes / 480 + np.random.default_rng(0).normal(0, 0.05, 2000)
    y[-15:] += np.arange(15) * 0.8
    events = model.learn(np.datetime64("2027-01-01T00:00") + minutes, y)
    assert model.state.current.n < 20
    view = get_view(model, events, descent=model.descend(epochs=5))
    assert set(re.findall(r"per (\w+)", str(view))) == {"day"}
    assert get_traces(view, "path")["Exact line"]["x"] == pytest.approx([3], abs=0.1)


def test_descent_with_several_features():
    model = Regression()
    model.learn(*generate_two_features())
    loss = get_view(model, descent=model.descend(epochs=50))["figures"][-1]
    assert (loss["key"], loss["caption"][:9]) == ("loss", "50 epochs")


@pytest.mark.parametrize(
    ("settings", "observations", "text"),
    [
        ({}, ([], []), "No line yet"),
        ({}, ([1, 1, 1], [1, 2, 3]), "Every observation has the same x"),
        ({"window": 3}, ([1, 2, 5, 5, 5], [1, 2, 5, 6, 4]), "observation that it covers has the"),
        ({}, ([1, 2], [3, 5]), "this says nothing yet"),
        ({}, ([1, 2, 3], [4, 4, 4]), "y does not move with x"),
        ({}, ([1, 2, 3, 4], [5, -900, 700, -80]), "no clear trend"),
        ({}, ([1, 2, 3], [1, 2.0001, 3]), "R² = 0.99999999"),
        ({}, ([1e150, -1e150, 0], [-1e150, 1e150, 1e149]), "y = −1 × x"),
        ({}, (*generate_line(2, 200), 1 / 200), re.compile(r"the typical error is (0\.9|1\.0)")),
        ({"intercept": False, "half_life": 5}, ([1, 2], [3, 6]), "y = 3 × x"),
        ({"learning_rate": 1}, (range(100, 400), range(300)), "gradient line has diverged"),
    ],
)
def test_degenerate_data_is_described_correctly(settings, observations, text):
    model = Regression(**settings)
    model.learn(*observations)
    content = str(get_view(model))
    assert re.search(text, content) if isinstance(text, re.Pattern) else text in content


@pytest.mark.parametrize("x", [[], [1, 1, 1], [1e150, -1e150, 0]])
def test_degenerate_data_renders_without_error(open_report, page, x):
    model = Regression()
    model.learn(x, x[::-1])
    open_report(model)
    expect(page.locator("#plot-fit .point")).to_have_count(len(x))


def test_notebook_displays_regression_and_model_reports(page, client, worker):
    model = Regression(y_name='"y" &amp;')
    model.learn(*generate_line(2, 100))
    client.push("m", [1, 2, 3], [5, 7, 9], wait=True)
    assert "y = 2 × x + 3" in client.plot("m")._repr_html_()
    page.set_content(model.plot()._repr_html_())
    frame = page.frames[1]
    assert get_slope(get_trace(frame, "fit", "Current line")) == pytest.approx(model.state.slope)
    expect(get_card(frame, 0)).to_contain_text('"y" &amp; = ')
    frame.wait_for_function("document.body.offsetHeight === frameElement.offsetHeight")
