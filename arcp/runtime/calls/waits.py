"""Calls that wait: questions, messages, sleeps and children's ends, each with its own deadline."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from arcp.clock import Timer
from arcp.errors import Timeout
from arcp.runtime.calls.activity import Activity
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.echo import Echo
from arcp.runtime.calls.recorder import Recorder
from arcp.runtime.calls.scope import Scope
from arcp.runtime.core.basics import Basics
from arcp.runtime.rules.lifecycle import NEVER
from arcp.runtime.rules.recording import ERROR, SLEEP, VALUE, Entry


@dataclass(slots=True, eq=False)
class Wait:
    scope: Scope
    call: Call
    timeout: float | None = None
    type: Any = None
    schema: str | None = None
    resumed: Entry | None = None  # An earlier attempt began the wait with this entry.
    deadline: float | None = None
    timer: Timer | None = None
    on_close: Callable[["Wait"], object] | None = None
    reading: asyncio.Future[Any] | None = None  # It has the value of a large answer or message.
    put_off: asyncio.Future[None] | None = None  # A message that came in time is being read.


class Waits:
    """A deadline is stored once. What fell due while the job was away ends earliest first."""

    def __init__(self, recorder: Recorder, activity: Activity, echo: Echo, basics: Basics) -> None:
        self.open: dict[Wait, None] = {}
        self._recorder = recorder
        self._job = recorder.job
        self._activity = activity
        self._echo = echo
        self._clock = basics.clock
        self._loop = basics.tasks.loop
        self._due: list[tuple[float, Callable[[], object]]] = []
        self._job.on_stop(self._cancel_timers)

    async def wait(self, wait: Wait, begin: Callable[[Wait], object] | None = None) -> Entry:
        """Its outcome, now or from an earlier attempt. `begin` is called if it really waits."""
        scope, call = wait.scope, wait.call
        scope.open(call)
        try:
            if (entry := await scope.recall(call)) is None:
                self._begin(wait, begin)
                entry = await scope.outcome(call)
            else:
                self._echo.recalled(entry)
        finally:
            self._close(wait)
            scope.close(call)
            if not call.handed and call.own and not self._job.over:
                await self._activity.slot()  # Its task is about to work again.
            elif not call.handed:  # Before Python 3.12, `wait_for` calls from a task of its own.
                await self._activity.hold_place()
        return entry

    def _begin(self, wait: Wait, begin: Callable[[Wait], object] | None) -> None:
        scope, call = wait.scope, wait.call
        call.wait()
        self._job.note_resumed()
        if call.recalled is not None:
            scope.settle(call, VALUE, call.recalled)
            return
        start = self._recorder.past.starts.get(call.id)
        wait.resumed = start or wait.resumed
        if wait.resumed is not None:
            wait.deadline = wait.resumed.deadline
        elif wait.timeout is not None:
            wait.deadline = self._clock.now() + wait.timeout
        if start is None:
            scope.start(call, deadline=wait.deadline, schema=wait.schema)
        self.open[wait] = None
        self._activity.blocked(call)
        if begin is not None:
            begin(wait)
        if wait.deadline is not None and wait in self.open and not self._job.over:
            if (left := wait.deadline - self._clock.now()) > 0:
                wait.timer = self._clock.call_later(left, partial(self._expire, wait))
            else:
                self.in_order(wait, wait.deadline, partial(self._expire, wait))

    def in_order(self, wait: Wait, due_at: float, action: Callable[[], object]) -> None:
        """Do what is due already, once the waits that resume in this turn can all be compared."""
        if not self._due:
            self._loop.call_soon(self._do_due)
        self._due.append((due_at, action))
        wait.scope.overdue |= wait.resumed is not None

    def _do_due(self) -> None:
        due, self._due = self._due, []
        for _, action in sorted(due, key=lambda one: one[0]):
            if not self._job.over:
                action()
        for scope in {wait.scope for wait in self.open if wait.scope.overdue}:
            scope.proceed()

    def _expire(self, wait: Wait) -> None:
        if wait.put_off is not None:
            wait.put_off.add_done_callback(lambda _: self._expire(wait))
        elif not self._job.over:
            self.settle(wait, b"", what=VALUE if wait.call.kind == SLEEP else ERROR)

    def settle(self, wait: Wait, data: bytes, *, what: str = VALUE, **fields: Any) -> None:
        if wait in self.open:
            wait.scope.settle(wait.call, what, data, **fields)
            self._close(wait)

    def _close(self, wait: Wait) -> None:
        self.open.pop(wait, None)
        if wait.timer is not None:
            wait.timer.cancel()
        on_close, wait.on_close = wait.on_close, None
        if on_close is not None:
            on_close(wait)

    def _cancel_timers(self) -> None:
        for wait in self.open:
            if wait.timer is not None:
                wait.timer.cancel()

    @property
    def has_due(self) -> bool:
        return bool(self._due)

    @property
    def first_deadline(self) -> float:
        deadlines = [wait.deadline for wait in self.open if wait.deadline is not None]
        return min(deadlines, default=NEVER)

    async def until_done(self, wait: Wait, task: asyncio.Task[Any], done_at: float) -> None:
        """`done_at` places a task that is done already among the deadlines that have passed."""

        def settle(_: object = None) -> None:
            if not task.cancelled():
                self.settle(wait, b"")

        def begin(_: Wait) -> None:
            if task.done():
                self.in_order(wait, done_at, settle)
            else:
                task.add_done_callback(settle)
                wait.on_close = lambda _: task.remove_done_callback(settle)

        await self.wait(wait, begin)


def timed_out(what: str, timeout: float | None, **details: str) -> Timeout:
    within = "in time" if timeout is None else f"within {timeout:g} s"
    return Timeout(f"no {what} came {within}", details=details)
