"""The event loop of a process that serves, whose closing nothing can hold up for good."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from arcp.cli import exits
from arcp.cli.hosting import leftovers

logger = logging.getLogger("arcp.runtime")

_LEAST_PATIENCE = 1.0


@contextmanager
def own_loop(
    factory: Callable[[], asyncio.AbstractEventLoop], patience: float
) -> Iterator[asyncio.AbstractEventLoop]:
    """asyncio waits for every task and pooled thread, and an agent may have left one for ever."""
    runner, status = asyncio.Runner(loop_factory=factory), exits.JOB_FAILED
    try:
        yield runner.get_loop()
        status = exits.SUCCESS
    finally:
        deadline = threading.Timer(max(patience, _LEAST_PATIENCE), _leave, [status])
        deadline.daemon = True
        deadline.start()
        try:
            runner.close()
        finally:
            deadline.cancel()


def _leave(status: int) -> None:
    logger.warning("an agent has left a task or a thread that does not stop; exiting without it")
    leftovers.abandon(status)
