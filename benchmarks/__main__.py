"""`python -m benchmarks [PART...]` prints Markdown tables. Run it on an idle machine."""

import importlib
import os
import platform
import sys

PARTS = (
    "engine",
    "adapters",
    "service",
    "questions",
    "commands",
    "scale",
    "fleet",
    "drift",
    "intervals",
    "accuracy",
)

selected = sys.argv[1:] or PARTS
if not set(selected) <= set(PARTS):
    sys.exit(f"the parts are: {', '.join(PARTS)}")
print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores")
for part in selected:
    importlib.import_module(f"benchmarks.{part}").main()
