"""Spreading a burst of new jobs that keep a record over several commits.

Such a job goes on by one call after each commit. Begun together, a crowd of them stays together,
and another principal's job waits for all of its work at each of its own commits.
"""

from collections import Counter, deque
from functools import partial

from arcp.runtime.agents.execution import Launch
from arcp.runtime.core.journal import Journal

IN_A_COMMIT = 32


class Launches:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._commit = 0
        self._begun: Counter[str] = Counter()  # Each principal has begun so many since that commit.
        self._waiting: dict[str, deque[Launch]] = {}

    def add(self, principal: str, launch: Launch) -> None:
        if self._commit != self._journal.commits:
            self._commit = self._journal.commits
            self._begun.clear()
        if principal in self._waiting:
            self._waiting[principal].append(launch)
        elif self._begun[principal] < IN_A_COMMIT:
            self._begun[principal] += 1
            launch()
        else:
            self._waiting[principal] = deque([launch])
            self._journal.after(partial(self._go_on, principal))

    def _go_on(self, principal: str) -> None:
        waiting = self._waiting[principal]
        for _ in range(min(IN_A_COMMIT, len(waiting))):
            waiting.popleft()()
        if waiting:
            self._journal.after(partial(self._go_on, principal))
        else:
            del self._waiting[principal]
