"""The entry point of the `streamlr` command: process settings that must precede other imports."""

import gc
import os
import signal
import sys
import threading

from streamlr.core.heap import collect_garbage_rarely
lazy from streamlr.cli import main


def run() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    # No command multiplies large matrices, and idle BLAS threads spin while they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    collect_garbage_rarely()
    sys.unraisablehook = _resend_lost_interrupt
    exit_code = main()
    gc.freeze()  # skips a full collection at exit
    return exit_code


def _resend_lost_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """Resend a Ctrl-C or SIGTERM that arrived in a finalizer, where Python ignores exceptions."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(unraisable)


if __name__ == "__main__":
    raise SystemExit(run())
