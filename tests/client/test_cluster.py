"""Operations that span keys or nodes, on a real Cluster."""

from streamlr import Client
from tests.client.conftest import generate_line, generate_slope_changes
from tests.faults.topologies import Cluster
from tests.servers import run_worker_thread, wait_until

NAMES = "a", "b", "c"  # one on each node


def test_restored_model_supports_every_operation_on_a_cluster(client_with_worker, tmp_path):
    client_with_worker.push("m", *generate_line(2), key="x", wait=True)
    with (
        Cluster(tmp_path) as cluster,
        Client(cluster.url) as client,
        run_worker_thread(cluster.url),
    ):
        assert {cluster.get_node(name) for name in NAMES} == set(cluster.nodes)
        assert client.unread_events("pager", start="now") == []
        for name in NAMES:
            client.restore(name, client_with_worker.export("m"))
            client.push(f"{name}.y", *generate_slope_changes(1), wait=True)
            assert client.state(f"{name}.x").current == client_with_worker.state("m.x").current
            assert client.forget(f"{name}.x", until=10).n == 10
            assert [info.n for info in client.keys(name)] == [90, 2000]
        unread = client.unread_events("pager", per_model=1, start="now")
        assert [entry.name for entry in unread] == ["a.y", "b.y", "c.y"]
        wait_until(lambda: client.health().healthy)

        cluster.get_node("b").redis.config_set("maxmemory", 1)
        assert client.health().problems[0].kind == "memory_full"
        assert client.delete_models("b") == ["b"]
        assert [info.name for info in client.models()] == ["a", "c"]
