"""Running an event loop of our own, which users' code on it cannot stop."""

import asyncio
import logging
from typing import TypeVar

from arcp import raised

logger = logging.getLogger("arcp.runtime")

T = TypeVar("T")


def run_until(done: asyncio.Future[T]) -> T:
    """As `run_until_complete`, but it goes on after a task's `sys.exit` or `loop.stop`."""
    loop = done.get_loop()
    ended = loop.create_future()

    def end(_: object) -> None:
        ended.set_result(None)
        loop.stop()

    done.add_done_callback(end)
    while not ended.done():
        try:
            loop.run_forever()
        except raised.EXITS as error:
            if raised.is_from_a_signal(error):
                raise
            if not done.done():
                logger.error("a task or a callback tried to exit; the loop goes on", exc_info=error)
        else:
            if not ended.done():
                logger.error("a task or a callback stopped the event loop; it goes on")
    return done.result()
