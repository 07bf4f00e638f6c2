"""Connection parameters, parsed from a URL or copied from a redis-py client."""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode, urlsplit

import redis
import redis.asyncio
from redis.connection import parse_url

from streamlr.errors import InputError

DEFAULT_URL = "redis://127.0.0.1:6390"

type Target = (
    str | redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster | None
)

_DEFAULT_OPTIONS = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_read_size": 1 << 18}
_SENTINEL_TIMEOUTS = {"socket_timeout": 1, "socket_connect_timeout": 1}
# Parts of the names of options that bind a connection to the redis-py client that created it.
_CLIENT_OPTIONS = re.compile("maint|orig_|himport|_pool|connect_func|callbacks|dispatcher|parser")


class Node(NamedTuple):
    """A Redis server. One without a host is the seed: the server at the configured address."""

    host: str | None = None
    port: int | None = None
    is_sentinel: bool = False
    tls_hostname: str | None = None
    """The name in its TLS certificate, if that differs from `host`."""
    generation: int = 0
    """Distinguishes the successive servers behind one address."""


class ConnectionConfig(NamedTuple):
    """A redis-py connection class and its keyword arguments."""

    connection_class: type[Any]
    options: dict[str, Any]


class Endpoint(NamedTuple):
    """All that is needed to connect to a server, a Cluster or a Sentinel's master."""

    location: str
    """The address without credentials, for messages."""
    config: ConnectionConfig
    sentinels: tuple[Node, ...] = ()
    sentinel_config: ConnectionConfig | None = None
    service_name: str = ""
    address_remap: Callable[[tuple[str, int]], tuple[str, int]] | None = None
    """Maps the address that a Cluster node announces to the one to connect to."""


def resolve_url(url: str | None) -> str:
    """Return `url`, or else STREAMLR_REDIS_URL, or else the default URL."""
    return url or os.environ.get("STREAMLR_REDIS_URL") or DEFAULT_URL


def resolve_redis_url(url: str | None = None) -> str:
    """Return `url` or the default, with STREAMLR_TOKEN as the password if it has `default@`."""
    password = quote(os.environ.get("STREAMLR_TOKEN", ""), safe="")
    return resolve_url(url).replace("://default@", f"://default:{password}@", 1)


def redact_url(url: str) -> str:
    """Return `url` without its credentials and options, for messages."""
    return parse_endpoint(url).location


def parse_endpoint(target: Target) -> Endpoint:
    """Return the endpoint of `target`: a URL, a redis-py client, or None for the default."""
    if not isinstance(target, Target.__value__):
        raise InputError(f"expected a Redis URL or a redis-py client, not {type(target).__name__}")
    if not (target is None or isinstance(target, str)):
        return _copy_endpoint(target)
    try:
        return _parse_url(resolve_url(target))
    except ValueError, TypeError, redis.RedisError:
        # Both the URL and redis-py's message may contain a password.
        raise InputError(
            "the Redis URL is not valid: use redis://[user:password@]host:port[/db], rediss://, "
            "unix:// or redis+sentinel://host:port,host:port/service, and percent-encode a password"
        ) from None


def _parse_url(url: str) -> Endpoint:
    parts = urlsplit(url)
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError("part of a password would be parsed as the host")
    login, at_sign, hosts = parts.netloc.rpartition("@")
    location = f"{parts.scheme}://{hosts}{parts.path}"
    if url == DEFAULT_URL and (token := os.environ.get("STREAMLR_TOKEN")):
        # With a user name, AUTH also succeeds on a server that has no password.
        url += "?" + urlencode({"username": "default", "password": token})
    if not parts.scheme.endswith("+sentinel"):
        return Endpoint(location, _parse_config(url)[0])

    # redis[s]+sentinel://[user:password@]host:port[,host:port…]/service[/db][?options]
    scheme, (_, service, *db) = parts.scheme.removesuffix("+sentinel"), parts.path.split("/")
    master_url = f"{scheme}://{login}{at_sign}master/{''.join(db)}?{parts.query}"
    config, sentinel_config = _parse_config(master_url)
    addresses = (urlsplit(f"//{host}") for host in hosts.split(","))
    sentinels = tuple(Node(a.hostname, a.port or 26379, is_sentinel=True) for a in addresses)
    return Endpoint(location, config, sentinels, sentinel_config, unquote(service))


def _parse_config(url: str) -> tuple[ConnectionConfig, ConnectionConfig]:
    """Return the configuration in `url` for data nodes, and the one for Sentinels."""
    url = re.sub("^valkey", "redis", url)
    options = _DEFAULT_OPTIONS | parse_url(url)  # type: ignore[no-untyped-call]
    options.pop("max_connections", None)
    connection_class = options.pop("connection_class", redis.Connection)
    sentinel_options = {name: value for name, value in options.items() if name.startswith("ssl")}
    for name in "username", "password":
        sentinel_options[name] = options.pop(f"sentinel_{name}", None)
    connection_class(**options)  # an unknown option fails here, not at the first request
    sentinel_config = ConnectionConfig(connection_class, sentinel_options | _SENTINEL_TIMEOUTS)
    return ConnectionConfig(connection_class, options), sentinel_config


def _copy_endpoint(client: Any) -> Endpoint:
    location = "the given address"
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        pool: Any = client.startup_nodes[0]  # an asyncio node has the attributes of a pool
        address = {"host": pool.host, "port": pool.port}
        if isinstance(client, redis.RedisCluster):
            node = client.get_default_node()  # type: ignore[no-untyped-call]
            pool = client.get_redis_connection(node).connection_pool
        address_remap = client.nodes_manager.address_remap
        return Endpoint(location, _copy_config(pool, **address), address_remap=address_remap)

    pool = client.connection_pool
    config = _copy_config(pool)
    if not hasattr(pool, "sentinel_manager"):
        return Endpoint(location, config)
    sentinel_pools = [sentinel.connection_pool for sentinel in pool.sentinel_manager.sentinels]
    configs = [_copy_config(each, **_SENTINEL_TIMEOUTS) for each in sentinel_pools]
    sentinels = tuple(Node(c.options["host"], c.options["port"], is_sentinel=True) for c in configs)
    is_tls = issubclass(pool.connection_class, redis.SSLConnection | redis.asyncio.SSLConnection)
    config = config._replace(connection_class=redis.SSLConnection if is_tls else redis.Connection)
    return Endpoint(location, config, sentinels, configs[0], pool.service_name)


def _copy_config(pool: Any, **overrides: Any) -> ConnectionConfig:
    options = {k: v for k, v in pool.connection_kwargs.items() if not _CLIENT_OPTIONS.search(k)}
    return ConnectionConfig(pool.connection_class, options | overrides)
