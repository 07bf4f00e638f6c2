"""The start-up code that these programs share."""

import logging
import sys
from collections.abc import Callable

from streamlr import StreamlrError
from streamlr.cli.service.supervisor import Component, stop_on_signal
from streamlr.core.heap import collect_garbage_rarely
from streamlr.transport.urls import resolve_redis_url


def run_program(build_component: Callable[[str], Component]) -> None:
    """Call `build_component` with the Redis URL, and run the result until SIGINT or SIGTERM."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    collect_garbage_rarely()
    try:
        component = build_component(resolve_redis_url())
        stop_on_signal(component)
        component.run()
    except StreamlrError as error:
        sys.exit(f"error: {error}")
