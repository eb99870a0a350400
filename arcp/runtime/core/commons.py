"""What the agents of one node have to share: the event loop, threads and open files."""

import asyncio
import inspect
import sys
from collections.abc import Callable
from typing import Any

from arcp import threads
from arcp.runtime.core.shares import Shares

BUSY_AGENTS = 8  # This many agents that never wait go on in one turn of the loop.
CROWDED_CALLS = 64  # This many calls begin in one turn, of jobs that have many open already.
THREADS = 4096  # This many plain functions of steps and tools run at once.

# It has three pipes, a lifeline or two listeners, and on some systems a handle for its exit.
_FILES_FOR_A_PROGRAM = 6
_FILES_OF_OUR_OWN = 32
_MOST_PROGRAMS = 8192
_FEWEST_PROXIED, _MOST_PROXIED = 8, 4096


class Commons:
    def __init__(self) -> None:
        self.programs = Shares(_room_for_programs())
        self.proxied = Shares(_room_for_proxied())
        # The start of a program holds the loop up, so they start one at a time.
        self.starts = Shares(1)
        self.calls = Shares(CROWDED_CALLS)
        self._turns = Shares(BUSY_AGENTS)
        self._threads = Shares(THREADS)

    async def yield_loop(self, principal: str) -> None:
        """As `asyncio.sleep(0)`, but a thousand callers do not all come back in the next turn."""
        await self._turns.pass_through(principal)

    async def in_thread(self, principal: str, work: Callable[[], Any]) -> Any:
        """The thread keeps its place until it ends, also if this call is cancelled."""
        await self._threads.take(principal)
        try:
            await self.yield_loop(principal)
            outcome = threads.start(work, "arcp")
        except BaseException:
            self._threads.give_back(principal)
            raise
        outcome.add_done_callback(lambda _: self._threads.give_back(principal))
        try:
            return threads.unpack(*await asyncio.shield(outcome))
        except asyncio.CancelledError:
            outcome.add_done_callback(_close_unwanted)
            raise


def _close_unwanted(outcome: asyncio.Future[tuple[Any, BaseException | None]]) -> None:
    """A lambda may have returned a coroutine, which nobody will await now."""
    value, _ = outcome.result()
    if inspect.iscoroutine(value):
        value.close()


def _room_for_programs() -> int:
    """About a third of the process's open files stay for sockets, the store and the agents."""
    files = (_most_open_files() - _FILES_OF_OUR_OWN) * 7 // 10
    return max(1, min(files // _FILES_FOR_A_PROGRAM, _MOST_PROGRAMS))


def _room_for_proxied() -> int:
    """A connection of a sandbox takes two files, so together they take an eighth."""
    return max(_FEWEST_PROXIED, min(_most_open_files() // 16, _MOST_PROXIED))


def _most_open_files() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if files == resource.RLIM_INFINITY else files
