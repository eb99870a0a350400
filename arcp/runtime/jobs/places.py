"""This node's places under the caps. Each is a row of the store, so that every node counts it."""

from itertools import count

from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hints import Hints
from arcp.store import caps
from arcp.store.writes import FreePlace


class Places:
    """A number is used once, so a place that is freed late is never a job's next one."""

    def __init__(self, basics: Basics, agenda: Agenda, hints: Hints) -> None:
        self._node_id = basics.node_id
        self._database = basics.store.database
        self._journal = basics.journal
        self._agenda = agenda
        self._hints = hints
        self._numbers = count(1)
        self._held: set[int] = set()

    def new(self) -> int:
        self._held.add(number := next(self._numbers))
        return number

    def free(self, number: int) -> None:
        self._held.discard(number)
        self._journal.write(FreePlace(self._node_id, number))
        self._journal.after(self._announce)

    def _announce(self) -> None:
        self._agenda.add(Chore.QUEUED)
        self._hints.chore(Chore.QUEUED)

    async def free_unknown(self) -> None:
        """Those of a claim that got no answer, and has landed since."""
        for number in await caps.places_of(self._database, self._node_id) - self._held:
            self.free(number)
