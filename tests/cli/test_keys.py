"""Keyed models."""

import time

import numpy as np
import pytest

from streamlr.client import ModelInfo
from streamlr.core.formatting.numbers import DASH

HOSTS = [f"web-{number:02}" for number in range(58)] + ["Zürich/50% load", "slow"]


@pytest.fixture
def keyed_model(client, worker):
    """Push hosts with different intercepts and a slope of 0.3, except for `slow`."""
    random = np.random.default_rng(0)
    indexes = np.tile(np.arange(60), 40)
    x = random.uniform(0, 100, len(indexes))
    y = indexes + np.where(indexes == 59, 0.9, 0.3) * x + random.normal(size=len(x))
    client.push("cpu", x, y, key=np.array(HOSTS)[indexes], wait=True)


def get_names(result):
    return [item["name"] for item in result.json]


def test_create_by_learns_each_key_of_a_stream(cli, server, client, worker):
    for host, load, ms in ("a", 1, 2), ("b", 1, 5), ("a", 2, 4), ("b", 2, 10):
        server.redis.xadd("s", {"host": host, "load": load, "ms": ms})
    server.redis.xadd("s", {"load": 1, "ms": 1})
    result = cli("create m --source s --x-field load --y-field ms --by host --key-expiry 30d")
    assert "a line for each host, idle keys expire after 30d" in result.out
    client.wait("m")
    assert "ms = 5 × load" in cli("show m.b").out
    assert cli("predict m.a 3 --json").json["y"] == pytest.approx(6)
    assert "host" in cli("rejected m").out
    assert "key_expiry" not in cli("create m --key-expiry never --json").json["settings"]


def test_partitions_are_set_by_create_and_by_import(cli, client, worker):
    assert "3 partitions" in cli("create m --by host --partitions 3").out
    client.push("m", [1, 1, 2, 2], [2, 5, 4, 10], key=["a", "b", "a", "b"], wait=True)
    assert "2 keys" in cli("show m").out
    assert cli("predict m.b 3 --json").json["y"] == pytest.approx(15)
    assert "partitions are fixed" in cli("create m --partitions 2").error
    cli("export m m.model")
    result = cli("import m m.model --overwrite --partitions 2 --json").json
    assert (result["n"], result["settings"]["partitions"]) == (4, 2)


def test_show_prints_pooled_slope_and_outlying_keys(cli, client, keyed_model):
    output = cli("show cpu").out
    assert all(part in output for part in ("60 keys", "own level", "1 key stands out", "cpu.slow"))
    assert cli("show cpu --pooled --json").json["slope"] == client.pooled("cpu").slope
    assert get_names(cli("list cpu --outliers --json")) == ["cpu.slow"]


def test_list_has_one_row_for_the_model_and_pages_of_keys(cli, keyed_model):
    assert cli("list").rows[1][:4] == ["cpu", "2,400", "60", "keys"]
    first, second = cli("list cpu."), cli("list cpu --page 2")
    assert (len(first.rows), len(second.rows)) == (51, 11)
    assert (first.err, second.err) == ("1 to 50 of 60; --page 2 has the next\n", "51 to 60 of 60\n")
    assert "past the end" in cli("list cpu. --page 3").err
    assert len(cli("list cpu. --limit 0").rows) == 61


def test_list_sorts_and_filters_keys(cli, keyed_model):
    assert get_names(cli("list cpu. --sort -slope --limit 1 --json")) == ["cpu.slow"]
    assert get_names(cli("list cpu. --where slope>0.5 --where n>=40 --json")) == ["cpu.slow"]
    assert get_names(cli("list cpu. --search zurich --json")) == ["cpu.Zürich/50% load"]
    assert len(get_names(cli("list cpu.web-1 --json"))) == 10
    assert cli("list cpu. --status drifted").err == "Nothing matches.\n"
    assert "not a condition" in cli("list cpu. --where steep").error


def test_list_prints_time_to_threshold_of_keys_and_models(cli, client, worker):
    days = np.arange(-9, 1)
    dates = (time.time() + 86_400 * days).astype("datetime64[s]")
    for name in "disks", "single":
        client.create(name, threshold=90)
    for key, y in {"full": 95 + days, "rising": 60 + 2 * days, "falling": 60 - days}.items():
        client.push("disks", dates, y, key=key, wait=True)
    client.push("single", dates, 70 + days, wait=True)
    header, full, rising, falling = cli("list disks. --sort time_to_threshold").out.splitlines()
    start = header.index("threshold")
    cells = [line[start:].split("  ")[0] for line in (full, rising, falling)]
    assert cells == ["reached", "in 15 days", DASH]
    assert "in 20 days" in cli("list").out.splitlines()[2]


def test_json_of_keys_has_the_schema_of_models(cli, client, keyed_model):
    listed = [ModelInfo.model_validate(item) for item in cli("list cpu. --json").json]
    assert len(listed) == 60
    assert listed[0].state == client.state(listed[0].name)


def test_keys_are_deleted_singly_by_prefix_or_all(cli, client, keyed_model):
    assert cli("delete --yes", "cpu.Zürich/50% load").code == 0
    assert cli("delete --prefix cpu.db --yes").out == "Deleted 0 keys of cpu\n"
    declined = cli("delete --prefix cpu.web-1")
    assert "Delete 10 keys of cpu and lose 400 observations?" in declined.err
    assert (declined.code, client.info("cpu").key_count) == (1, 59)
    cli("delete --prefix cpu.web-1", stdin="y\n")
    assert client.info("cpu").key_count == 49
    assert cli("delete --keys cpu --yes").out == "Deleted 49 keys of cpu\n"
    assert cli("list cpu").err == "cpu has no keys yet.\n"


def test_models_are_deleted_by_prefix(cli, client):
    for name in "test-a", "test-b", "kept":
        client.create(name)
    assert "empty" in cli("delete --yes --prefix", "").error
    assert "starts with 'x'" in cli("delete --yes --prefix x").error
    assert "has no keys" in cli("delete --yes --keys kept").error
    cli("delete --yes --prefix test-")
    assert get_names(cli("list --json")) == ["kept"]


def test_slopes_against_time_have_a_readable_unit(cli, client, worker):
    days = np.datetime64("2027-01-01") + np.arange(10)
    for key, growth in ("a", 1), ("b", 3):
        client.push("disks", days, growth * np.arange(10), key=key, wait=True)
    header, a, b = cli("list disks.").rows
    assert (header[2:5], a[2], b[2]) == (["slope", "per", "day"], "1", "3")
    assert "y = 2 per day + each key's own level" in cli("show disks").out
