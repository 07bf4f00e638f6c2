"""A Cluster and a Sentinel's group of real servers on loopback."""

import subprocess
from contextlib import ExitStack
from functools import partial

import redis
from redis.crc import key_slot

from tests.servers import RedisServer, find_free_port, wait_until

FAST_SYNC_OPTIONS = ("--repl-diskless-sync-delay", 0)


def send_command(server, *arguments):
    """Return the raw reply of `server`, bypassing redis-py's response callbacks."""
    return server.redis.execute_command(arguments[0].encode(), *arguments[1:])


def wait_for_replica(primary, replica):
    def offset(server):
        return server.redis.info("replication")["master_repl_offset"]

    wait_until(lambda: replica.redis.info("replication").get("master_link_status") == "up")
    online = f"'port': {replica.port}, 'state': 'online'"
    wait_until(lambda: online in str(primary.redis.info("replication")))
    written = offset(primary)
    wait_until(lambda: offset(replica) >= written)


def wait_for_slots(node):
    known = {b"cluster_state:ok", b"cluster_slots_assigned:16384"}
    wait_until(lambda: known <= set(send_command(node, "CLUSTER", "INFO").split()))


class Cluster(ExitStack):
    """Three primaries, each with a third of the slots."""

    def __init__(self, directory, tls=None):
        super().__init__()
        self._directory, self._tls, self._all_nodes = directory, tls, []
        self.nodes = [self._add_node() for _ in range(3)]
        self.url = self.nodes[0].url
        for number, node in enumerate(self.nodes):
            first, end = (-(-16_384 * n // 3) for n in (number, number + 1))
            send_command(node, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for node in self.nodes:
            wait_for_slots(node)

    def get_node(self, key):
        return self.nodes[key_slot(key.encode()) * 3 // 16_384]

    def add_replica(self, primary):
        replica, primary_id = self._add_node(), send_command(primary, "CLUSTER", "MYID")
        wait_for_slots(replica)  # or else it may never learn the slots of its primary
        send_command(replica, "CLUSTER", "REPLICATE", primary_id)
        for node in self.nodes:
            wait_until(
                lambda node=node: b"slave " + primary_id in send_command(node, "CLUSTER", "NODES")
            )
        return replica

    def migrate(self, key, source, target):
        """Move a key's slot one key at a time, pausing after each step."""
        slot = key_slot(key.encode())
        source_id, target_id = (send_command(node, "CLUSTER", "MYID") for node in (source, target))
        send_command(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        send_command(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        yield
        while keys := send_command(source, "CLUSTER", "GETKEYSINSLOT", slot, 1):
            send_command(source, "MIGRATE", "127.0.0.1", target.port, keys[0], 0, 30_000)
            yield
        for node in target, *self.nodes:
            send_command(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)

    def _add_node(self):
        bus = find_free_port()
        options = ["--cluster-enabled", "yes", "--cluster-port", bus, *FAST_SYNC_OPTIONS]
        options += "--cluster-node-timeout", 3000, "--cluster-require-full-coverage", "no"
        options += "--enable-debug-command", "local"
        if self._tls:
            options += (
                *build_tls_options(*self._tls),
                "--tls-cluster",
                "yes",
                "--tls-auth-clients",
                "no",
            )
        node = self.enter_context(
            RedisServer(self._directory / f"node{len(self._all_nodes)}", *options)
        )
        send_command(node, "CLUSTER", "SET-CONFIG-EPOCH", len(self._all_nodes) + 1)
        for other in self._all_nodes:
            send_command(other, "CLUSTER", "MEET", "127.0.0.1", node.port, bus)
        self._all_nodes.append(node)
        return node


class SentinelGroup(ExitStack):
    """A primary, its replicas, and the Sentinels that watch them as `main`."""

    def __init__(self, directory, replicas=1, sentinels=1):
        super().__init__()
        self.primary = self.enter_context(RedisServer(directory / "primary", *FAST_SYNC_OPTIONS))
        follow = ("--replicaof", "127.0.0.1", self.primary.port, *FAST_SYNC_OPTIONS)
        self.replicas = [
            self.enter_context(RedisServer(directory / f"replica{i}", *follow))
            for i in range(replicas)
        ]
        for replica in self.replicas:
            wait_for_replica(self.primary, replica)
        config = (
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 2000\n"
            "sentinel failover-timeout main 5000\n"
            "requirepass watch/word\n"
        )
        self.sentinels = [
            self.enter_context(RedisServer(directory / f"watch{i}", "--sentinel", config=config))
            for i in range(sentinels)
        ]
        for sentinel in self.sentinels:
            log = (sentinel.directory / "server.log").read_text
            wait_until(lambda log=log: log().count("+slave ") == replicas)
            wait_until(lambda log=log: log().count("+sentinel ") == sentinels - 1)
        self.url = (
            f"redis+sentinel://127.0.0.1:{self.sentinels[0].port}/main"
            "?sentinel_password=watch%2Fword"
        )

    def fail_over(self):
        """Request a failover from the last Sentinel, and return the promoted replica."""
        with redis.Redis("127.0.0.1", self.sentinels[-1].port, password="watch/word") as sentinel:
            order = partial(sentinel.execute_command, "SENTINEL", "FAILOVER", "main")
            wait_until(order, errors=redis.ResponseError)
        return wait_until(lambda: next(filter(is_primary, self.replicas), None))


def is_primary(server):
    try:
        return send_command(server, "ROLE")[0] == b"master"
    except redis.ConnectionError:  # a Sentinel disconnects the clients of a server that it promotes
        return False


def create_certificate(directory, name):
    """Create a certificate for `name`, such as DNS:localhost. Return its path and its key's."""
    certificate, key = directory / "cert.pem", directory / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), f"subjectAltName={name}", *files], check=True)
    return certificate, key


def build_tls_options(certificate, key):
    files = "--tls-cert-file", certificate, "--tls-ca-cert-file", certificate, "--tls-key-file", key
    return ["--tls-port", find_free_port(), *files]
