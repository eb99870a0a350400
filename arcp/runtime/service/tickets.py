"""Taking a principal's new jobs that keep a record no faster than they can begin.

Such a job goes on by one call after each commit. Accepted together, a crowd of them stays together
and fills the slots. Another principal's job then has to queue, and waits for all of the crowd's
work at each of its own commits.
"""

import asyncio

from arcp.runtime.core.basics import Basics

IN_A_COMMIT = 32


class Tickets(asyncio.Semaphore):
    """All of one principal's sessions share these. A submit holds one until it is answered."""

    def __init__(self, basics: Basics) -> None:
        # In memory a commit costs next to nothing, so smaller ones lose little.
        super().__init__(IN_A_COMMIT if basics.store.durable else IN_A_COMMIT // 2)
        self._journal = basics.journal

    def give_back_after_commit(self, count: int) -> None:
        def give_back(_: object = None) -> None:
            for _ in range(count):
                self.release()

        if self._journal.failure is not None:  # Refusals must not wait for the next try.
            give_back()
        elif count:
            self._journal.reply(give_back)
