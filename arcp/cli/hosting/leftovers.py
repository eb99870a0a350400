"""Ending the process although users' threads or child processes would hold it."""

import logging
import os
import sys
import threading
import time

logger = logging.getLogger("arcp.runtime")

_QUIET = 1.0  # A usual exit is over before this.


def exit_within(patience: float, status: int) -> None:
    """Python itself would wait for ever for a thread that is no daemon."""

    def watch() -> None:
        time.sleep(_QUIET)
        names = _holding_threads() or ["a child process or an exit hook"]
        rest = max(0, patience - _QUIET)
        logger.warning("stopped, but waiting %.0f s more for %s", rest, ", ".join(names[:5]))
        time.sleep(rest)
        abandon(status)

    if threading.current_thread() is threading.main_thread():  # Only then is the process ours.
        threading.Thread(target=watch, name="arcp.exit", daemon=True).start()


def _holding_threads() -> list[str]:
    others = set(threading.enumerate()) - {threading.main_thread()}
    return sorted(f"the thread {one.name}" for one in others if not one.daemon)


def abandon(status: int) -> None:
    """Exit now, and leave no worker of a pool behind."""
    try:
        if (multiprocessing := sys.modules.get("multiprocessing")) is not None:
            for child in multiprocessing.active_children():
                child.terminate()
        sys.stdout.flush()
    finally:
        os._exit(status)
