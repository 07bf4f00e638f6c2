import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamlr import Client
from streamlr.web.server import WebServer
from tests.plotting.datasets import (
    generate_growing_cycle,
    generate_line,
    generate_two_features,
    push_disk_usage,
    push_drift,
    push_keys,
)
from tests.servers import RedisServer, wait_until
from tests.web.conftest import SPECIAL_CHARACTER_NAME, run_in_thread

RULES = Path(__file__).parents[2] / "docs/alerts.yml"


def scrape_metrics(http, **parameters):
    """Return each sample's value by its name and its labels' values, such as ("slope", "m")."""
    label_order = "model", "key", "feature", "kind"
    return {
        (s.name.removeprefix("streamlr_"), *filter(None, map(s.labels.get, label_order))): s.value
        for family in text_string_to_metric_families(http.get("/metrics", params=parameters).text)
        for s in family.samples
    }


def test_metrics_match_state(http, client, worker):
    push_drift(client, SPECIAL_CHARACTER_NAME)
    client.create("empty")
    state, samples = client.state(SPECIAL_CHARACTER_NAME), scrape_metrics(http)
    expected = {
        "r2": state.r2, "recent_r2": state.recent.r2, "live_r2": state.drift.live_r2,
        "slope": state.slope, "intercept": state.intercept, "observations_total": 2300,
        "events_total": state.drift.events, "drifted": 1, "backlog": 0, "lost_total": 0,
        "current_slope": state.current.slope, "current_r2": state.current.r2,
        "major_events_total": state.drift.major_events, "set_aside_total": 0,
        "error_mae": state.errors.mae, "error_rmse": state.errors.rmse, "late_total": 0,
        "error_bias": state.errors.bias, "error_coverage": state.errors.coverage,
    }  # fmt: skip
    assert {name: samples[name, SPECIAL_CHARACTER_NAME] for name in expected} == expected
    assert samples["workers",] == 1
    assert samples["observations_total", "empty"] == 0
    assert ("r2", "empty") not in samples


def test_outlier_counter_never_decreases(http, client, worker):
    def push_outlier(seed):
        x, y = generate_line(2, 200, seed)
        y[150] = 1e6
        return client.push("m", x, y, wait=True).set_aside

    assert push_outlier(seed=0) == scrape_metrics(http)["set_aside_total", "m"] == 1
    client.forget("m", 140, 160)
    assert (client.state("m").set_aside, scrape_metrics(http)["set_aside_total", "m"]) == (0, 1)
    assert (push_outlier(seed=1), scrape_metrics(http)["set_aside_total", "m"]) == (1, 2)


def test_each_feature_has_label(http, client, worker):
    slopes = client.push("m", *generate_two_features(), wait=True).current.slopes
    samples = scrape_metrics(http)
    assert {name: samples["current_slope", "m", name] for name in slopes} == slopes


def test_label_escapes_any_text(http, client, worker):
    text = 'a\\n"b\\",c="{d}'
    x, y = generate_two_features()
    client.push("m", {f"{text}\n": x["heat"], "other": x["level"]}, y, key=text, wait=True)
    assert scrape_metrics(http)["current_slope", "m", text, f"{text}\n"] == pytest.approx(
        2, abs=0.01
    )


def test_key_series_are_limited_with_drifted_first(http, client, worker):
    push_keys(client)
    push_drift(client, "m.zz")
    samples = scrape_metrics(http)
    assert samples["current_slope", "m", "A/B"] == client.state("m.A/B").current.slope
    assert [samples[name, "m"] for name in ("keys", "keys_drifted", "keys_omitted")] == [31, 1, 0]

    assert samples["current_observations", "m", "zz"] == client.state("m.zz").current.n < 2300

    samples = scrape_metrics(http, keys=3)
    drifted = {labels[1]: value for (name, *labels), value in samples.items() if name == "drifted"}
    assert drifted == {"zz": 1, "50% load": 0, "A/B": 0}
    assert samples["keys_omitted", "m"] == 28


def test_time_to_threshold(http, client, worker):
    push_disk_usage(client, "filling", threshold=100)
    push_disk_usage(client, "past", threshold=65)
    push_disk_usage(client, "emptying", rate=-1, threshold=100)
    push_disk_usage(client, "flat", rate=0, threshold=100)
    push_disk_usage(client, "no threshold")
    samples = scrape_metrics(http)
    times = {key[1]: value for key, value in samples.items() if key[0].startswith("time_to")}
    assert times == pytest.approx({"filling": 10 * 86_400, "past": 0}, rel=0.01)
    assert samples["current_value", "no threshold"] == pytest.approx(70, abs=0.1)


def test_time_to_threshold_includes_peaks(http, client, worker):
    client.create("m", threshold=75)
    client.push("m", *generate_growing_cycle(), wait=True)
    days = scrape_metrics(http)["time_to_threshold_seconds", "m"] / 86_400
    assert days == pytest.approx(10, abs=3)  # the mean takes 50


def test_time_to_threshold_is_zero_during_a_peak_above_it(http, client, worker):
    hours = np.arange(-1000, 1)
    times = np.datetime64("now") + hours.astype("timedelta64[h]")
    cycle, noise = 20 * np.cos(2 * np.pi * hours / 24), np.random.default_rng(0).normal(size=1001)
    for model, threshold, sign in ("peak", 60, 1), ("trough", 60, -1), ("unreached", 90, 1):
        client.create(model, threshold=threshold)
        client.push(model, times, 50 + sign * cycle + noise, wait=True)
    samples = scrape_metrics(http)
    seconds = {key[1]: value for key, value in samples.items() if key[0].startswith("time_to")}
    assert seconds == pytest.approx({"peak": 0, "trough": 8 * 3600}, rel=0.05)


def test_threshold_of_curve_is_in_users_units(http, client, worker):
    days = np.arange(-50, 1)
    times, y = np.datetime64("now") + days.astype("timedelta64[D]"), 100 * 2 ** (days / 10)
    for model, key in ("single", None), ("keyed", "a"):
        client.create(model, curve="exponential", threshold=400)
        client.push(model, times, y, key=key, wait=True)
    samples = scrape_metrics(http)
    for labels in ["single"], ["keyed", "a"]:
        assert samples["current_value", *labels] == pytest.approx(100, rel=0.001)
        assert samples["time_to_threshold_seconds", *labels] == pytest.approx(
            20 * 86_400, rel=0.001
        )


def test_anomalies_and_late_observations_are_counted(http, client, worker):
    (x, y), t = generate_line(2, 400), np.datetime64("2027-01-01T00:00") + np.arange(400)
    y[[200, 300, 301]] = 1e6
    client.create("partitioned", key_field="host", partitions=2)
    for model, key in ("single", None), ("keyed", "a"), ("partitioned", "a"):
        client.push(model, x[10:], y[10:], t=t[10:], key=key, wait=True)
        client.push(model, x[:10], y[:10], t=t[:10], key=key, wait=True)
        samples = scrape_metrics(http)
        names = "anomalies_total", "major_anomalies_total", "major_events_total"
        assert [samples[name, model] for name in names] == [2, 1, 1]
        assert samples["late_total", model] == 10


def test_baseline_metrics_match_state(http, client, worker):
    client.push("m", *generate_line(2, 200), wait=True)
    assert ("baseline_bias", "m") not in scrape_metrics(http)
    client.set_baseline("m", until=200)
    x, y = generate_line(2, 200, seed=1)
    client.push("m", x, y + 3, wait=True)
    samples = scrape_metrics(http)
    assert samples["baseline_bias", "m"] == pytest.approx(3, abs=0.3)
    assert samples["baseline_total_difference", "m"] == pytest.approx(600, abs=60)
    assert samples["baseline_r2", "m"] == client.state("m").baseline.r2
    assert samples["drifted", "m"] == 1


def test_time_to_threshold_for_each_key(http, client, worker):
    client.create("disks", threshold=100)
    hours = np.arange(-99, 1)
    for key, rate in {"fast": 1, "slow": 0.1, "emptying": -0.05}.items():
        times = np.datetime64("now") + hours.astype("timedelta64[h]")
        client.push("disks", times, 90 + rate * hours, key=key)
    client.push("disks", times, 105 + hours, key="past", wait=True)
    times = {
        key[2]: value for key, value in scrape_metrics(http).items() if key[0].startswith("time_to")
    }
    assert times == pytest.approx({"fast": 10 * 3600, "slow": 100 * 3600, "past": 0}, rel=0.01)

    table = http.get("/dashboard/model?model=disks").json()["keys"]
    assert table["columns"][2][0] == "reaches 100"
    waits = [row["cells"][0] for row in table["rows"]]
    assert waits == ["reached", "in 10 hours", "in 4 days", "–"]


def test_learning_problems_are_exposed(http, client, worker, server):
    client.create("mistyped", source="no:such:stream")
    client.create("misread", source="readings", x_field="laod")
    for _ in range(200):
        server.redis.xadd("readings", {"load": 1, "y": 2})
    server.redis.xadd("streamlr:{a/b}:in", {"x": 1, "y": 2})
    wait_until(lambda: ("problem", "misread", "rejecting") in scrape_metrics(http))
    samples = scrape_metrics(http)
    assert samples["trouble", "misread"] == samples["trouble", "mistyped"] == 1
    assert samples["problem", "mistyped", "no_source"] == samples["unread_streams",] == 1
    assert len(http.get("/status").json()["problems"]) == 3


def test_full_redis_fails_health_check(tmp_path):
    with (
        RedisServer(tmp_path) as redis,
        Client(redis.url) as client,
        run_in_thread(WebServer(redis.url, port=0)) as web,
        httpx.Client(base_url=web.address, timeout=60) as http,
    ):
        client.push("m", 1, 2)
        redis.redis.config_set("maxmemory", 1)
        health = http.get("/healthz")
        assert (health.status_code, "maxmemory" in health.json()["detail"]) == (503, True)
        assert scrape_metrics(http)["redis_problem", "memory_full"] == 1
        redis.redis.config_set("maxmemory", 0)
        assert http.get("/healthz").status_code == 200


def test_rules_and_docs_name_existing_metrics(http):
    existing = set(re.findall(r"# TYPE streamlr_(\w+)", http.get("/metrics").text))
    assert set(re.findall(r"streamlr_(\w+)", RULES.read_text("utf-8"))) <= existing
    assert existing <= set(re.findall(r"`(\w+)`", RULES.with_name("alerts.md").read_text("utf-8")))


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
def test_promtool_accepts_rules_and_metrics(http, client, worker):
    push_drift(client, SPECIAL_CHARACTER_NAME)
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=http.get("/metrics").content, check=True)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
@pytest.mark.parametrize(
    ("alert", "counter"),
    [("StreamlrChanged", "major_events_total"), ("StreamlrLostObservations", "lost_total")],
)
def test_alert_fires_for_first_sample_of_new_model(tmp_path, alert, counter):
    def build_case(minute, server_samples, counter_samples, is_firing):
        labels = 'job="streamlr",instance="a"'
        series = {
            f"streamlr_models{{{labels}}}": server_samples,
            f'streamlr_{counter}{{{labels},model="m"}}': counter_samples,
        }
        query = f'count(ALERTS{{alertname="{alert}"}})'
        expected = [{"value": 1}] if is_firing else []
        return {
            "input_series": [{"series": name, "values": series[name]} for name in series],
            "interval": "1m",
            "promql_expr_test": [{"expr": query, "eval_time": minute, "exp_samples": expected}],
        }

    cases = [
        build_case("32m", "1x60", "0x30 1x30", is_firing=True),
        build_case("32m", "1x60", "_x30 1x30", is_firing=True),
        build_case("55m", "1x60", "_x30 1x30", is_firing=False),
        build_case("32m", "1x60", "_x30 0x30", is_firing=False),
        build_case("32m", "_x30 1x30", "_x30 1x30", is_firing=False),  # Prometheus is new
    ]
    run_rule_tests(tmp_path, cases)


def run_rule_tests(directory, cases):
    file = directory / "test.yml"
    file.write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    subprocess.run(["promtool", "test", "rules", file], check=True)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
def test_baseline_alert_fires_only_for_drifted_model_with_baseline(tmp_path):
    values = {
        'streamlr_drifted{model="departed"}': 1,
        'streamlr_baseline_bias{model="departed"}': -3,
        'streamlr_drifted{model="agrees"}': 0,
        'streamlr_baseline_bias{model="agrees"}': 0.1,
        'streamlr_drifted{model="no baseline"}': 1,
    }
    query = 'count by (model) (ALERTS{alertname="StreamlrOffBaseline"})'
    expected = [{"labels": '{model="departed"}', "value": 1}]
    case = {
        "input_series": [{"series": name, "values": f"{values[name]}x5"} for name in values],
        "interval": "1m",
        "promql_expr_test": [{"expr": query, "eval_time": "3m", "exp_samples": expected}],
    }
    run_rule_tests(tmp_path, [case])


def test_concurrent_list_requests_share_reads(http, server):
    with server.redis.pipeline(transaction=False) as pipeline:
        for index in range(2000):
            pipeline.xadd(f"streamlr:{{m{index}}}:in", {"x": 1, "y": 1})
        pipeline.execute()
    server.redis.config_resetstat()
    with ThreadPoolExecutor(40) as pool:
        lists = list(pool.map(lambda _: http.get("/dashboard/models").json(), range(40)))
    assert {(listing["model_count"], len(listing["rows"])) for listing in lists} == {(2000, 100)}
    assert server.redis.info("commandstats")["cmdstat_xlen"]["calls"] < 20 * 2000
