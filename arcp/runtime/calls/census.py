"""Finding all the tasks that an agent has made, even those that it keeps no hold of."""

import asyncio
import gc
from collections import defaultdict
from collections.abc import Callable
from contextvars import Context
from typing import Any

from arcp.runtime.calls.scope import current_scope

Found = list[asyncio.Task[Any]]

_REST = 20  # After a count, it rests this many times as long as that took.


def tasks_by_attempt() -> defaultdict[object, Found]:
    """The keys are the scopes' `pace`. What a finished step has left running is nobody's."""
    found: defaultdict[object, Found] = defaultdict(list)
    for task in asyncio.all_tasks():
        # Before Python 3.12, a task has no `get_context`.
        for context in gc.get_referents(task):
            if type(context) is Context:
                if (scope := context.get(current_scope)) is not None and not scope.finished:
                    found[scope.pace].append(task)
                break
    return found


class Census:
    """A count visits every task of the loop, so one count serves all who have asked."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._asked: dict[object, Callable[[Found], object]] = {}
        self._rested_at = 0.0

    def ask(self, pace: object, then: Callable[[Found], object]) -> None:
        if not self._asked:
            self._loop.call_later(max(0, self._rested_at - self._loop.time()), self._count)
        self._asked[pace] = then

    def _count(self) -> None:
        began = self._loop.time()
        found = tasks_by_attempt()
        now = self._loop.time()
        self._rested_at = now + _REST * (now - began)
        asked, self._asked = self._asked, {}
        for pace, then in asked.items():
            then(found[pace])
