"""Post the major events in the Redis at STREAMLR_REDIS_URL to STREAMLR_WEBHOOK_URL."""

import os
import sys

from program import run_program

from streamlr import Client
from streamlr.web.alerts.notifier import Notifier

if __name__ == "__main__":
    webhook = os.environ.get("STREAMLR_WEBHOOK_URL") or sys.exit("STREAMLR_WEBHOOK_URL is not set")
    prefix = os.environ.get("STREAMLR_NOTIFY_PREFIX", "")
    run_program(lambda url: Notifier(Client(url), webhook, prefix))
