"""The `client` and the two models that the examples in the clients' docstrings use."""

import doctest

import pytest

from streamlr import Client
from tests.servers import RedisServer, run_worker_thread


@pytest.fixture(scope="module")
def example_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, run_worker_thread(server.url):
        yield server


@pytest.fixture(autouse=True)
def _set_up_client_examples(request):
    """Run the example in `Client`'s docstring before each other example in `streamlr.client`."""
    if not request.node.name.startswith("streamlr.client."):
        return
    url = request.getfixturevalue("example_server").url
    request.getfixturevalue("monkeypatch").setenv("STREAMLR_REDIS_URL", url)
    with Client(url) as client:
        for info in client.models():
            client.delete(info.name)
    if request.node.name != "streamlr.client.client.Client":
        namespace = request.node.dtest.globs
        namespace["Client"] = Client
        for example in doctest.DocTestParser().get_examples(Client.__doc__):
            exec(example.source, namespace)
