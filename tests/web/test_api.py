import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np
import pytest

from streamlr.client.client import MAX_BACKLOG
from streamlr.web.server import WebServer
from tests.plotting.datasets import push_drift
from tests.servers import RedisServer, run_worker_thread, wait_until
from tests.web.conftest import SPECIAL_CHARACTER_NAME, assert_documented, run_in_thread

LINE = {"x": [1, 2, 3], "y": [5, 7, 9]}


def test_push_is_learned_and_queryable(http, client, worker):
    response = http.post("/models/m/observations?wait=true", json=LINE)
    assert response.status_code == 200
    assert response.json() == http.get("/models/m").json()
    assert response.json() == client.state("m").model_dump(mode="json")
    assert (response.json()["slope"], response.json()["intercept"]) == (2, 3)
    assert http.get("/models/m/predict?x=10").json()["y"] == 23
    assert http.get("/models/m/predict?x=0&x=1&fit=recent").json()["y"] == [3, 5]
    assert http.get("/models/m/invert?y=23").json()["x"] == 10
    points = http.get("/models/m/points").json()
    assert (points["x"], points["y"]) == (LINE["x"], LINE["y"])
    assert http.get("/models/m/history").json()[-1]["slope"] == 2
    assert http.get("/healthz").json() == {"workers": 1}
    assert len(http.get("/workers").json()) == 1


def test_push_uses_weights_and_times(http, worker):
    body = {"x": [0, 1, 1], "y": [0, 1, 5], "w": [1, 3, 1], "t": "2027-01-01"}
    state = http.post("/models/m/observations?wait=true", json=body).json()
    assert (state["slope"], state["newest_at"]) == (pytest.approx(2), 1_798_761_600)


def test_x_accepts_dates(http, worker):
    body = {"x": ["2027-01-01", "2027-01-02T01:00+01:00"], "y": [100, 90]}
    assert http.post("/models/disk/observations?wait=true", json=body).json()["x_is_time"]
    assert http.get("/models/disk/predict?x=2027-01-05").json()["y"] == pytest.approx(60)


def test_time_model_rejects_plain_number(http, worker):
    http.post("/models/disk/observations", json={"x": ["2027-01-01", "2027-01-02"], "y": [9, 8]})
    body = {"x": [3, 1_798_934_400], "y": [50, 7]}
    state = http.post("/models/disk/observations?wait=true", json=body).json()
    assert (state["n"], state["rejected"], state["r2"]) == (3, 1, pytest.approx(1))
    assert "neither a date" in http.get("/models/disk/rejected").json()[0]["reason"]
    assert http.get("/models/disk/predict?x=2030").status_code == 422


def test_large_integers_keep_digits_and_milliseconds_become_seconds(http, worker):
    x = [1_790_000_000_000_000_000 + 7 * i for i in range(50)]
    body = {"x": x, "y": [2 * value + 1 for value in x], "t": 1_798_761_600_000}
    state = http.post("/models/m/observations?wait=true", json=body).json()
    assert (state["slope"], state["newest_at"]) == (pytest.approx(2), 1_798_761_600)


def test_descending_times_are_learned_oldest_first(http, worker):
    days = range(28, 0, -1)
    body = {"x": [f"2027-02-{day:02}" for day in days], "y": list(days)}
    http.post("/models/m/observations?wait=true", json=body)
    assert http.get("/models/m/points").json()["y"] == sorted(days)


def test_events_and_rejects_are_listed(http, client, worker):
    push_drift(client, "m")
    client.push("m", 1, np.nan, wait=True)
    assert http.get("/models/m/events").json()[0]["message"] == client.events("m")[0].message
    assert "slope" in [event["cause"] for event in http.get("/models/m/events").json()]
    assert [reject["y"] for reject in http.get("/models/m/rejected").json()] == ["nan"]


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ('{"x": [1, 2], "y": [1, "2"]}', "y[1]: Expected int | float, got str"),
        ('{"x": [1, null], "y": [1, 2]}', "x[1]: Expected int | float | str, got null"),
        ('{"x": 1, "y": NaN}', "body: JSON is malformed: invalid character (byte 14), at 'NaN}'"),
        ('{"x": 1, "y": 1e200}', "y: it is beyond 1e150"),
        ('{"x": "20270131", "y": 1}', "x: Expected a number without quotes, or a date"),
        ('{"x": true, "y": 1}', "x: Expected"),
        ('{"x": "2027-02-31", "y": 1}', "x: it is not a number"),
        ('{"x": [1, 2, "2027-01-01"], "y": [1, 2, 3]}', "x[2]: it is not a number"),
        ('{"x": [[1]], "y": [1]}', "x[0]: Expected int | float | str, got array; give several"),
        ('{"x": {"a": [1, 2], "b": [1, "?"]}, "y": [1, 2]}', "x.b[1]: it is not a number"),
        ('{"x": {"a": [1, "?"]}, "y": [1, 2]}', "x.a[1]: it is not a number"),
        ('{"x": {"y": [1, 2], "b": [1, 2]}, "y": [1]}', "x.y has 2 values but y has 1"),
        ('{"x": 1}', "body: Object missing required field y"),
        ('{"x": [1, 2], "y": [1]}', "x has 2 values but y has 1"),
        ('{"x": 1, "y": 1, "w": -1}', "w: it is negative"),
        ('{"x": 1, "y": 1, "w": 1e-200}', "w: it is below 1e-150"),
        ('{"x": 1, "y": 1, "t": 1e30}', "t: it is not a Unix time"),
        ('{"x": [1, 2], "y": [1, 2], "key": ["a", ""]}', "key[1]: Expected str of length"),
        ('{"x": 1, "y": 1, "weight": 2}', "body: Object contains unknown field weight"),
        ("[1, 2]", "body: Expected object"),
        ('[{"x": 1, "y": 2}]', "body: Expected object; give columns"),
        (b"\xff", "body: JSON is malformed"),
    ],
)
def test_invalid_push_names_field_and_stores_nothing(http, server, body, detail):
    response = http.post("/models/m/observations", content=body)
    assert response.status_code == 422
    assert response.json()["detail"].startswith(detail)
    assert server.redis.keys() == []


def test_idempotency_key_deduplicates_retry(http, client):
    for key in "a", "a", "b":
        response = http.post("/models/m/observations", json=LINE, headers={"Idempotency-Key": key})
        assert (response.status_code, response.json()["accepted"]) == (202, 3)
    for key in "", "k" * 257:
        response = http.post("/models/m/observations", json=LINE, headers={"Idempotency-Key": key})
        assert response.json()["detail"].startswith("idempotency-key:")
    assert client.info("m").backlog == 6


def test_failed_wait_reports_push_as_accepted(http, client):
    response = http.post("/models/m/observations?wait=true", json=LINE)
    assert response.status_code == 202
    assert "no worker is running" in response.json()["detail"]
    assert client.info("m").backlog == 3


def test_change_without_worker_returns_202(http, client, server):
    with run_worker_thread(server.url):
        client.push("m", **LINE, wait=True)
    client.push("m", **LINE)
    response = http.post("/models/m/forget?since=2")
    assert (response.status_code, "no worker" in response.json()["detail"]) == (202, True)


def test_model_lifecycle(http, worker):
    assert http.put("/models/m", json={"window": "6h"}).json()["settings"]["window"] == "6h"
    http.post("/models/m/observations?wait=true", json=LINE)
    settings = http.put("/models/m", json={"min_r2": 0.5}).json()["settings"]
    assert (settings["window"], settings["min_r2"]) == ("6h", 0.5)
    changes = {"window": 2, "learning_rate": 0.01, "tolerance": "5%"}
    assert changes.items() <= http.put("/models/m", json=changes).json()["settings"].items()
    wait_until(lambda: http.get("/models/m").json()["recent"]["n"] == 2)
    assert http.put("/models/m", json={"intercept": False}).status_code == 409
    state = http.post("/models/m/reset", json={"window": 50}).json()
    assert (state["n"], state["settings"]["window"]) == (0, 50)
    assert http.get("/models/m/predict?x=1").status_code == 409
    assert http.post("/models/m").headers["Allow"] == "DELETE, GET, PUT"
    assert http.delete("/models/m%2F").status_code in (404, 422)
    assert http.delete("/models/m").status_code == 204
    assert http.get("/models/m").json() == {"detail": "there is no model named 'm'"}


@pytest.mark.parametrize(
    ("method", "path", "body", "field"),
    [
        ("PUT", "/models/m", {"window": 1}, "window"),
        ("PUT", "/models/m", {"min_r2": 2}, "min_r2"),
        ("PUT", "/models/m", {"source": "another:stream"}, "source"),
        ("PUT", "/models/{m}", None, "a model name"),
        ("GET", "/models/m?fit=all", None, "fit: no such parameter"),
        ("GET", "/models?serach=a", None, "serach: no such parameter; this takes"),
        ("GET", "/models?limit=1&limit=2", None, "limit: it is given twice"),
        ("POST", "/models/m/observations?wiat=true", LINE, "wiat: no such parameter"),
        ("POST", "/models/m/forget", None, "give since or until"),
        ("DELETE", "/models", None, "prefix"),
        ("DELETE", "/models?prefix=", None, "an empty prefix"),
        ("GET", "/models?where=tall", None, "where"),
        ("GET", "/models?status=best", None, "status"),
    ],
)
def test_invalid_request_names_parameter(http, server, method, path, body, field):
    response = http.request(method, path, json=body)
    assert response.status_code == 422
    assert response.json()["detail"].startswith(field)
    assert server.redis.keys() == []


@pytest.mark.parametrize(
    ("query", "detail"),
    [
        ("predict", "x: give x="),
        ("predict?x=1&level=95", "level"),
        ("predict?x=1&levle=0.9", "levle: no such parameter"),
        ("predict?x=1&fit=all&since=2", "fit: give either"),
        ("predict?x=2027-01-05", "date"),
        ("invert?y=soon", "y must be a number"),
        ("between?since=soon", "'soon' is not"),
    ],
)
def test_invalid_query_names_cause(http, client, worker, query, detail):
    client.push("m", **LINE, wait=True)
    response = http.get(f"/models/m/{query}")
    assert response.status_code == 422
    assert detail in response.json()["detail"]


def test_model_list_is_fresh_and_searchable(http):
    for name in "b", SPECIAL_CHARACTER_NAME, "A":
        http.post(f"/models/{quote(name, safe='')}/observations", json=LINE)
        assert name in [info["name"] for info in http.get("/models").json()]
    assert [info["name"] for info in http.get("/models?limit=2").json()] == ["A", "b"]
    (match,) = http.get("/models", params={"search": "<IMG"}).json()
    assert (match["name"], match["backlog"]) == (SPECIAL_CHARACTER_NAME, 3)


def test_full_backlog_returns_429(http, client, server):
    client.push("m", 1, 1)
    server.redis.hset("streamlr:{m}:checkpoint", "pushed_extra", MAX_BACKLOG)
    response = http.post("/models/m/observations", json=LINE)
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    assert server.redis.xlen("streamlr:{m}:in") == 1


def test_redis_outage_returns_503_until_recovery(tmp_path):
    with RedisServer(tmp_path) as redis, run_in_thread(WebServer(redis.url, port=0)) as web:
        redis.kill()
        for path in "/healthz", "/models", "/metrics", "/models/m/updates":
            response = httpx.get(web.address + path)
            assert response.status_code == 503
            assert_documented(response)
        assert httpx.post(f"{web.address}/models/m/observations", json=LINE).status_code == 503
        redis.start()
        wait_until(lambda: httpx.get(f"{web.address}/models").json() == [])


def test_openapi_push_example_is_accepted(http):
    paths = http.get("/openapi.json").json()["paths"]
    push = paths["/models/{name}/observations"]["post"]
    assert "security" not in paths["/healthz"]["get"]
    schema = push["requestBody"]["content"]["application/json"]["schema"]
    assert (schema["required"], push["security"]) == (["x", "y"], [{"HTTPBearer": []}])
    assert http.post("/models/m/observations", json=schema["examples"][0]).status_code == 202


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl on PATH")
def test_documented_examples_run(web, worker):
    documentation = (Path(__file__).parents[2] / "docs/http.md").read_text("utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", documentation, re.DOTALL))
    script = script.replace("http://127.0.0.1:8390", web.address)
    output = subprocess.check_output(["sh", "-ec", script], text=True)
    assert '"slope":2.0' in output
    assert '"y":23.0' in output


def test_unexpected_body_is_rejected(http, client, worker):
    client.push("m", range(30), range(30), wait=True)
    response = http.post("/models/m/forget?since=19", json={"dry_run": True})
    assert (response.status_code, "in the URL" in response.text) == (422, True)
    assert client.state("m").n == 30


def test_unescaped_plus_in_utc_offset_is_accepted(http, client, worker):
    client.push("m", ["2027-01-01T00:00", "2027-01-01T10:00"], [0, 10], wait=True)
    assert http.get("/models/m/predict?x=2027-01-01T05:00+01:00").json()["y"] == pytest.approx(4)
