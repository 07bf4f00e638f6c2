"""Listing and deleting models."""

import time

import numpy as np
import pandas as pd
import pytest

from streamlr.errors import InputError
from tests.client.conftest import generate_line


@pytest.fixture
def client_with_models(client_with_worker):
    now = time.time()
    for name, slope, age in ("Zürich", 3, 10), ("bern", -1, 7200), ("basel", 2, 60):
        client_with_worker.push(name, *generate_line(slope), t=np.full(100, now - age), wait=True)
    client_with_worker.create("empty")
    return client_with_worker


def test_models_are_filtered_and_sorted(client_with_models):
    def get_names(**selection):
        return [info.name for info in client_with_models.models(**selection)]

    assert get_names() == ["Zürich", "basel", "bern", "empty"]
    assert get_names(sort="-name") == ["empty", "bern", "basel", "Zürich"]
    assert get_names(sort="slope") == ["bern", "basel", "Zürich", "empty"]
    assert get_names(sort="-slope") == ["Zürich", "basel", "bern", "empty"]
    assert get_names(sort="age", limit=2) == ["Zürich", "basel"]
    assert get_names(prefix="b") == ["basel", "bern"]
    assert get_names(search="ZURI") == ["Zürich"]
    assert get_names(status="warming_up") == ["empty"]
    assert get_names(where="age > 1h") == ["bern"]
    assert get_names(where=["slope>0", "slope<=2.5"]) == ["basel"]
    assert get_names(where="slope>150/min") == ["Zürich"]


@pytest.mark.parametrize("sort", ["name", "-r2"])
def test_pages_concatenate_to_the_full_list(client_with_models, sort):
    pages = [client_with_models.models(sort=sort, offset=offset, limit=3) for offset in (0, 3, 6)]
    assert [(len(page), page.total) for page in pages] == [(3, 4), (1, 4), (0, 4)]
    paged = [info.name for page in pages for info in page]
    assert paged == [info.name for info in client_with_models.models(sort=sort)]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"sort": "colour"}, "sort: give one of name"),
        ({"where": "slope"}, "not a condition"),
        ({"where": "slope>steep"}, "'steep' is not a number"),
        ({"where": "age>1 moon"}, "no known unit"),
        ({"status": "fine"}, "stable"),
        ({"where": 5}, "not a condition"),
        ({"limit": -1}, "limit"),
    ],
)
def test_invalid_list_option_is_named(redis_backed_client, selection, message):
    with pytest.raises(InputError, match=message):
        redis_backed_client.models(**selection)


def test_model_list_converts_to_a_dataframe(client_with_models):
    frame = pd.DataFrame(client_with_models.models()).set_index("name")
    assert frame.loc["bern", "slope"] == client_with_models.state("bern").current.slope
    assert frame["n"].tolist() == [100, 100, 100, 0]


def test_delete_models_by_prefix(client_with_models, server):
    assert client_with_models.delete_models("b") == ["basel", "bern"]
    assert [info.name for info in client_with_models.models()] == ["Zürich", "empty"]
    assert server.redis.keys("streamlr:{b*") == []
    with pytest.raises(InputError, match="every model"):
        client_with_models.delete_models("")


def test_source_fields_are_the_default_names_of_x_and_y(redis_backed_client):
    def get_names():
        settings = redis_backed_client.state("m").settings
        return settings.x_name, settings.y_name

    redis_backed_client.create(
        "m", source="metrics", x_field="laod", y_field="ms", y_name="latency"
    )
    assert get_names() == ("laod", "latency")
    redis_backed_client.reset("m", source="metrics", x_field="load", y_field="ms")
    assert get_names() == ("load", "latency")
