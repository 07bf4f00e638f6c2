"""Keys, features, ranges, export and import over HTTP."""

import asyncio
from urllib.parse import quote

import numpy as np
import pytest

from streamlr import Regression
from streamlr.errors import UnknownModelError
from streamlr.web.backend.jobs import JobRunner
from streamlr.web.backend.uploads import MAX_BODY_SIZE
from tests.plotting.datasets import generate_line, generate_two_features, push_keys
from tests.servers import run_worker_thread


def get_keys(response):
    return [row["key"] for row in response.json()]


@pytest.mark.parametrize("key", ["web-1", "A/B", "50% load", "a/events", "Zürich {1}.?#", "%2F"])
def test_key_accepts_any_text(http, worker, key):
    body = {"x": [1, 2, 1, 2], "y": [3, 5, 0, 1], "key": [key, key, "other", "other"]}
    assert http.post("/models/m/observations?wait=true", json=body).json()["key_count"] == 2
    path = f"/models/m.{quote(key, safe='')}"
    assert http.post(f"{path}/observations?wait=true", json={"x": 3, "y": 7}).json()["n"] == 3
    assert http.get(f"{path}/predict?x=10").json()["y"] == pytest.approx(21)
    assert http.delete(path).status_code == 204
    assert http.get(path).status_code == 404
    assert get_keys(http.get("/models/m/keys")) == ["other"]


def test_key_queries(http, client, worker):
    push_keys(client)
    steepest = http.get("/models/m/keys?sort=-slope&limit=1")
    assert (get_keys(steepest), steepest.headers["X-Total-Count"]) == (["A/B"], "30")
    assert get_keys(http.get("/models/m/keys?prefix=host&offset=25")) == ["host-25", "host-26"]
    assert get_keys(http.get("/models/m/keys?search=zurich")) == ["Zürich"]
    assert get_keys(http.get("/models/m/keys", params={"where": ["slope>3", "n>10"]})) == ["A/B"]
    assert get_keys(http.get("/models/m/outliers")) == ["A/B"]
    assert http.get("/models/m/spread").json()["median"] == pytest.approx(2, abs=0.05)
    assert http.get("/models/m/pooled").json()["slope"] == pytest.approx(2 + 4 / 30, abs=0.05)

    assert http.delete("/models/m/keys").status_code == 204
    assert http.get("/models/m/keys").json() == []


def test_delete_models_by_prefix(http, client):
    for name in "test-1", "test-2", "real":
        client.create(name)
    assert http.delete("/models?prefix=test-").json() == ["test-1", "test-2"]
    assert [info["name"] for info in http.get("/models").json()] == ["real"]


def test_features_are_passed_by_name(http, worker):
    x, y = generate_two_features()
    body = {"x": {name: values.tolist() for name, values in x.items()}, "y": y.tolist()}
    http.post("/models/m/observations", json=body)
    observation = {"x": {"level": 1, "heat": 1}, "y": 9}
    state = http.post("/models/m/observations?wait=true", json=observation).json()
    assert state["slopes"] == pytest.approx({"heat": 2, "level": -3}, abs=0.02)

    assert http.get("/models/m/predict?heat=10&x.level=2").json()["y"] == pytest.approx(24, 0.01)
    inverse = http.get("/models/m/invert?y=24&heat=10").json()
    assert (inverse["feature"], inverse["x"]) == ("level", pytest.approx(2, 0.01))
    assert "level" in http.get("/models/m/predict?heat=10").json()["detail"]
    assert http.get("/models/m/predict?haet=10").json()["detail"].startswith("haet: no such")
    twice = http.get("/models/m/predict?heat=1&x.heat=2&x.level=2")
    assert twice.json() == {"detail": "heat: it is given twice"}
    other = {"x": {"heat": 1, "damp": 1}, "y": 9}
    assert http.post("/models/m/observations", json=other).status_code in (409, 422)


def test_range_is_fitted_and_forgotten(http, client, worker):
    x, y = generate_line(2, 300)
    y[100:112] *= 1000
    client.push("m", x, y, wait=True)
    first = np.polyfit(x[:100], y[:100], 1)
    assert http.get("/models/m/between?until=100").json()["slope"] == pytest.approx(first[0])
    predicted = http.get("/models/m/predict?x=5&since=1&until=100").json()["y"]
    assert predicted == pytest.approx(np.polyval(first, 5))

    assert http.post("/models/m/forget?since=101&until=112&dry_run=true").json()["n"] == 12
    assert client.state("m").n == 300
    assert http.post("/models/m/forget?since=101&until=112").json()["n"] == 12
    remaining = np.r_[:100, 112:300]
    assert client.state("m").slope == pytest.approx(np.polyfit(x[remaining], y[remaining], 1)[0])


def test_export_and_import_round_trip(http, client, worker):
    state = client.push("m", *generate_line(2, 500), wait=True)
    data = http.get("/models/m/export").content
    assert Regression.from_bytes(data).state.slope == state.slope
    assert http.post("/models/copy/import", content=data).json()["slope"] == state.slope
    assert http.post("/models/copy/import", content=data).status_code == 409
    assert http.post("/models/copy/import?overwrite=true", content=data[:-9]).status_code == 422
    assert http.post("/models/copy/import?overwrite=true", content=data).json()["n"] == 500


def test_keyed_model_is_exported_and_pooled_without_worker(http, client, server):
    with run_worker_thread(server.url):
        push_keys(client, "-m")
    assert http.get("/models/-m/export").content == client.export("-m")
    assert http.get("/models/-m/pooled").json() == client.pooled("-m").model_dump(mode="json")
    assert Regression.from_bytes(http.get("/models/-m.Zürich/export").content).state.n == 60

    server.redis.hset("streamlr:{-m}:checkpoint", "line:A/B", "?")
    failure = http.get("/models/-m/export")
    assert (failure.status_code, "damaged" in failure.json()["detail"]) == (500, True)


def test_model_with_partitions_is_served_like_any_other(http, worker):
    assert http.put("/models/m", json={"partitions": 3}).json()["settings"]["partitions"] == 3
    rows = {"x": [1] * 8 + [2] * 8, "y": [3] * 8 + [5] * 8, "key": list("abcdefgh") * 2}
    assert http.post("/models/m/observations?wait=true", json=rows).json()["key_count"] == 8
    assert http.get("/models/m.c").json()["slope"] == pytest.approx(2)
    assert http.get("/models/m/pooled").json()["slope"] == pytest.approx(2)
    assert [info["key"] for info in http.get("/models/m/keys").json()] == list("abcdefgh")
    assert "m.h" in http.get("/dashboard/model?model=m").text
    metrics = http.get("/metrics").text
    assert 'model="m"' in metrics
    assert 'model="m/' not in metrics
    export = http.get("/models/m/export").content
    state = http.post("/models/copy/import?partitions=2", content=export).json()
    assert (state["n"], state["settings"]["partitions"]) == (16, 2)


def test_import_accepts_more_than_the_limit_of_other_bodies(http, client, worker):
    client.push("m", *generate_line(2, 500_000), key=list(range(1000)) * 500, wait=True)
    export = http.get("/models/m/export").content
    assert len(export) > MAX_BODY_SIZE
    assert http.post("/models/copy/import", content=export).json()["n"] == 500_000
    assert client.state("copy.599").current == client.state("m.599").current


def test_worker_timeout_does_not_load_keys_into_server(http, client, server, monkeypatch):
    with run_worker_thread(server.url):
        push_keys(client)
        workers = client.workers()
    expected = client.pooled("m").model_dump(mode="json")
    server.redis.hset("streamlr:workers", "silent", f"{10**15} {workers[0].model_dump_json()}")
    monkeypatch.setattr("streamlr.store.models.views.VIEW_TIMEOUT", 0.01)
    monkeypatch.delattr("streamlr.store.models.views.load_group")
    assert http.get("/models/m/pooled").json() == expected


def test_job_raises_error_of_its_process(server):
    with pytest.raises(UnknownModelError, match="no model named 'missing'"):
        asyncio.run(JobRunner(server.url).run("pooled", "missing"))


def test_keys_in_warm_up_are_not_reported_stable(http, client, worker):
    client.push("m", [1, 2, 1, 2], [1, 2, 1, 90], key=list("aabb"), wait=True)
    cards = http.get("/dashboard/model?model=m").json()["view"]["cards"]
    assert [card["value"] for card in cards[1:]] == ["Cannot tell", "Warming up"]


def test_outlier_card_names_sorted_feature(http, client, worker):
    client.push("m", *generate_two_features(), key=[row % 6 for row in range(300)], wait=True)
    cards = http.get("/dashboard/model?model=m&sort=slope:level").json()["view"]["cards"]
    assert cards[1]["title"] == "Are any outliers in level?"
