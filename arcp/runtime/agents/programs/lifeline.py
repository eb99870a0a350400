"""Ending a process group when the runtime dies, even by SIGKILL."""

import os
import signal
import sys

from arcp import forks

_KERNEL_KILLS = sys.platform == "linux"


class Lifeline:
    """A pipe of which only the runtime holds the ends, so that they close when it dies.

    Linux signals the owner of one end when the other closes, and lets us choose SIGKILL. Elsewhere
    the launcher leaves a process in the group that waits on the pipe.
    """

    def __init__(self) -> None:
        reading, writing = os.pipe()
        self._ends = os.fdopen(reading, "rb", 0), forks.withhold(os.fdopen(writing, "wb", 0))
        self.for_watcher = None if _KERNEL_KILLS else reading

    def tie(self, group: int) -> None:
        import fcntl

        forks.withhold(self._ends[0])
        for end in self._ends if _KERNEL_KILLS else ():  # Either may be the first to close.
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        for end in self._ends:
            end.close()
