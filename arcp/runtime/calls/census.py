"""Finding all the tasks and timers that an agent has made, even those that it keeps no hold of."""

import asyncio
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field
from time import thread_time
from typing import Any, NamedTuple

from arcp.runtime.calls import sight
from arcp.runtime.calls.scope import current_scope
from arcp.runtime.calls.strays import current_origin
from arcp.runtime.core.tasks import Tasks

_REST = 20  # After a count, it rests this many times as long as that took.
_LONGEST_REST = 0.1
_LEAST_REST = 4  # Even past that time, it rests this many times as long as the count took.
MOST_IDLE = 16 * 1024**2  # Past this many bytes of jobs that only wait, some are unloaded early.


@dataclass(slots=True)
class Found:
    tasks: list[asyncio.Task[Any]] = field(default_factory=list)
    timers: list[asyncio.TimerHandle] = field(default_factory=list)


class _Idle(NamedTuple):
    size: int
    unload: Callable[[Found], object]


def by_attempt(tasks: Tasks) -> defaultdict[object, Found]:
    """The keys are the scopes' `pace`, and the tasks' origins.

    What a finished step has left running has no pace.
    """
    found: defaultdict[object, Found] = defaultdict(Found)
    for task in tasks.foreign():  # An attempt knows its agent's own task already.
        if (context := sight.context_of(task)) is not None:
            for key in (_pace_in(context), context.get(current_origin)):
                if key is not None:
                    found[key].tasks.append(task)
    for timer in sight.timers_of(asyncio.get_running_loop()):
        if (pace := _pace_in(sight.context_of(timer))) is not None and not _is_ours(timer):
            found[pace].timers.append(timer)
    return found


def _pace_in(context: Context | None) -> object:
    scope = None if context is None else context.get(current_scope)
    return None if scope is None or scope.finished else scope.pace


def _is_ours(timer: Any) -> bool:
    callback, _ = sight.callback_of(timer)
    module = getattr(getattr(callback, "func", callback), "__module__", None)
    return str(module).startswith("arcp.")


class Census:
    """A count visits every task of the loop, so one count serves all who have asked."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._loop = tasks.loop
        self._asked: dict[object, Callable[[Found], object]] = {}
        self._rested_at = 0.0
        self._idle: dict[str, OrderedDict[object, _Idle]] = {}  # The keys are principals.
        self._idle_bytes: Counter[str] = Counter()
        self._all_idle_bytes = 0

    def rested(
        self, principal: str, pace: object, size: int, unload: Callable[[Found], object]
    ) -> None:
        """A durable job has come to rest. Whoever holds most makes room, with its oldest jobs."""
        self.stirred(principal, pace)
        self._idle.setdefault(principal, OrderedDict())[pace] = _Idle(size, unload)
        self._idle_bytes[principal] += size
        self._all_idle_bytes += size
        while self._all_idle_bytes > MOST_IDLE:
            heaviest = max(self._idle, key=self._idle_bytes.__getitem__)
            oldest, idle = next(iter(self._idle[heaviest].items()))
            if oldest is pace:  # However large, one job is not replayed at each of its waits.
                return
            self.stirred(heaviest, oldest)
            self.ask(oldest, idle.unload)

    def stirred(self, principal: str, pace: object) -> None:
        jobs = self._idle.get(principal)
        if jobs is not None and (idle := jobs.pop(pace, None)) is not None:
            self._idle_bytes[principal] -= idle.size
            self._all_idle_bytes -= idle.size
            if not jobs:
                del self._idle[principal], self._idle_bytes[principal]

    def ask(self, pace: object, then: Callable[[Found], object]) -> None:
        if not self._asked:
            self._loop.call_later(max(0, self._rested_at - self._loop.time()), self._count)
        self._asked[pace] = then

    def _count(self) -> None:
        began = thread_time()
        found = by_attempt(self._tasks)
        took = thread_time() - began
        self._rested_at = self._loop.time() + max(
            _LEAST_REST * took, min(_REST * took, _LONGEST_REST)
        )
        asked, self._asked = self._asked, {}
        for pace, then in asked.items():
            then(found[pace])
