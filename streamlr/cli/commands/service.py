"""The commands that keep running: `up`, `demo`, `worker`, `serve` and `notify`."""

import logging
import os
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import platformdirs
from typer import Argument, Option

from streamlr.cli import flags
from streamlr.cli.flags import HTTP_PORT, LOOPBACK, REDIS_PORT, RedisUrl, flag
from streamlr.cli.service import supervisor
from streamlr.cli.terminal import Cell, print_line, print_lines, print_notice, warn_if_compiling
lazy from streamlr.cli.service import local_redis
lazy from streamlr.cli.service.demo import DemoFeed
lazy from streamlr.client import Client
lazy from streamlr.engine.jit.cache import is_compiled
lazy from streamlr.transport.urls import redact_url, resolve_redis_url
lazy from streamlr.web.alerts.notifier import Notifier
lazy from streamlr.web.server import WebServer
lazy from streamlr.worker import Worker

Host = Annotated[str, flag("ADDRESS", "Where HTTP listens. Beyond loopback, a token is required.")]
Port = Annotated[int, Option(min=0, max=65_535, metavar="N", help="The HTTP port.")]
RedisPort = Annotated[
    int, Option(min=1, max=65_535, metavar="N", help="The port of the Redis that it starts.")
]


def run_up(
    host: Host = LOOPBACK,
    port: Port = HTTP_PORT,
    redis: Annotated[
        str | None,
        Option(metavar="URL", envvar="STREAMLR_REDIS_URL", help="Use this Redis, and start none."),
    ] = None,
    redis_port: RedisPort = REDIS_PORT,
    data: Annotated[
        Path, Option(metavar="DIRECTORY", envvar="STREAMLR_DATA", help="For its own Redis.")
    ] = platformdirs.user_data_path("streamlr"),  # noqa: B008
) -> None:
    """Run the whole service: Redis, a worker, the HTTP API and the dashboard."""
    with supervisor.Supervisor() as service:
        url = redis or local_redis.make_url(redis_port)
        if not redis:
            service.add_process("Redis", local_redis.run_redis(data, redis_port))
        if not is_compiled():
            print_notice(("Nothing is learned until the dashboard's address appears.", "quiet"))
        address = service.start(resolve_redis_url(url), host, port)
        _print_banner(
            address, url, "" if redis else f", with its data in {data}", "push MODEL FILE"
        )
        service.wait()


def run_demo(
    host: Host = LOOPBACK, port: Port = HTTP_PORT, redis_port: RedisPort = REDIS_PORT
) -> None:
    """Run the service on temporary, synthetic data that drifts."""
    # A real service may be running beside the demo, and must not be affected.
    port, redis_port = local_redis.find_free_port(port), local_redis.find_free_port(redis_port)
    url = local_redis.make_url(redis_port)
    with supervisor.Supervisor() as service:
        if local_redis.find_server_program():
            directory = Path(service.enter_context(TemporaryDirectory(prefix="streamlr-")))
            service.add_process("Redis", local_redis.run_redis(directory, redis_port))
        else:
            hint = f"For real use: {local_redis.get_install_command()}"
            print_notice((f"No Redis is on PATH, so this uses fakeredis. {hint}", "warn"))
            service.enter_context(local_redis.run_fake_redis(redis_port))
        address = service.start(resolve_redis_url(url), host, port)
        client = service.enter_context(Client(resolve_redis_url(url)))
        service.add_thread("the feed", DemoFeed(client))
        _print_banner(address, url, ", deleted at exit", "watch latency")
        print_line("In a few seconds, the slope of `latency` will change.")
        service.wait()


def _print_banner(address: str, url: str, storage: str, example: str) -> None:
    example_url = url if url.rpartition("@")[0] == "redis://default" else redact_url(url)
    is_default = url == os.environ.get("STREAMLR_REDIS_URL", flags.UP_URL)
    fields: dict[str, Cell] = {
        "Dashboard": (address, "accent"),
        "Redis": redact_url(url) + storage,
        "Try": f"streamlr {example}" + ("" if is_default else f" --redis {example_url}"),
    }
    lines = [[(f"  {label:<10}", "quiet"), value] for label, value in fields.items()]
    print_lines([[], [("streamlr is running.", "good"), "Ctrl-C stops it."], *lines, []])


def run_worker(
    drain: Annotated[bool, flag(None, "Exit once the backlog is empty.", "--drain")] = False,
    redis: RedisUrl = None,
) -> None:
    """Learn what is pushed. Any number of workers share the models among themselves."""
    warn_if_compiling()
    _run_in_foreground(Worker(resolve_redis_url(redis)), drain=drain)


def run_serve(host: Host = LOOPBACK, port: Port = HTTP_PORT, redis: RedisUrl = None) -> None:
    """Serve the HTTP API, the dashboard and /metrics."""
    server = WebServer(resolve_redis_url(redis), host, port)
    print_line("Dashboard and API:", (supervisor.get_printable_address(server), "accent"))
    _run_in_foreground(server)


def run_notify(
    url: Annotated[str, Argument(metavar="URL", envvar="STREAMLR_WEBHOOK_URL", help="A webhook.")],
    client: flags.ClientFlags,
    prefix: Annotated[
        str, Option(metavar="TEXT", envvar="STREAMLR_NOTIFY_PREFIX", help="Of the models' names.")
    ] = "",
) -> None:
    """Post major events to a webhook, such as Slack's, at least once each."""
    notifier = Notifier(client, url, prefix)
    client.workers()  # a wrong Redis URL fails here, instead of being retried forever
    _run_in_foreground(notifier)


def _run_in_foreground(component: supervisor.Component, **options: bool) -> None:
    """Run `component` with its log on standard error, until Ctrl-C or SIGTERM."""
    handlers = [_NoticeHandler()]
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=handlers)
    supervisor.stop_on_signal(component)
    component.run(**options)


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).split("\n"):
            print_notice((line, "warn" if record.levelno > logging.INFO else "quiet"))
