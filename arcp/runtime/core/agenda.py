"""How any part of a node asks the scheduler to look at the store."""

from enum import StrEnum

from arcp.clock import Clock
from arcp.runtime.core.alarm import Alarm


class Chore(StrEnum):
    """Jobs in the store that may need this node. Other nodes send these values as hints."""

    QUEUED = "queue"
    DUE = "due"  # Their node has died, or their deadline has passed in the queue.
    WOKEN = "wake"  # They were set aside, and their time has come or has moved.
    SIGNALLED = "signal"
    UNOFFERED = "stranded"  # No node has their agent any more.
    STRANDED = "aside"  # The same, for jobs that are set aside and so wait on.
    TRIALS = "trials"  # They are held back, since one of them may crash the node.


class Agenda:
    """The chores that were asked for since the scheduler's last pass."""

    def __init__(self, clock: Clock) -> None:
        self._alarm = Alarm(clock)
        self._chores: set[Chore] = set()

    def __bool__(self) -> bool:
        return bool(self._chores)

    def add(self, chore: Chore) -> None:
        self._chores.add(chore)
        self._alarm.ring()

    def take(self) -> set[Chore]:
        chores, self._chores = self._chores, set()
        return chores

    async def wait(self, longest: float) -> None:
        await self._alarm.wait(longest)
