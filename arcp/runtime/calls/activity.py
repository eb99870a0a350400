"""Whether an attempt works or only waits, and what follows from that.

A job that only waits gives its slot back and says what it waits for. A durable one then leaves
memory. A replay in which every task waits can go no further, and so has diverged.
"""

import asyncio
from collections.abc import Callable, Iterable, Set
from threading import Thread
from time import monotonic
from typing import Any, Protocol

from arcp.clock import Timer
from arcp.futures import resolve
from arcp.runtime.calls import sight
from arcp.runtime.calls.call import Call
from arcp.runtime.calls.census import Census, Found
from arcp.runtime.calls.scope import CROWD, Scope, current_scope
from arcp.runtime.calls.sight import Sight
from arcp.runtime.core import holdings
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import SHUT_DOWN, Job
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.rules.recording import WAITS, Entry

_FIRST_LOOK = 0.001
_SLOWEST_LOOK = 0.25
_REST = 10  # After a look, it rests this many times as long as that took.
_UNLOAD_AGAIN = 1.0
_DRAIN_POLL = 0.01
_MOST_SEEN = 1024  # An agent with more calls open than this counts as working.


class Waiting(Protocol):
    """What it needs of the attempt's waits."""

    def skipped(self, start: Entry) -> None: ...

    def came_to_rest(self, *, in_step: bool) -> None: ...

    def will_unload(self) -> None: ...

    def has_due(self) -> bool:
        """Whether some wait is about to end by itself."""

    def wake_at(self) -> float | None:
        """When a job that is unloaded now must run again. `None` if it has to stay."""


class Activity:
    """Nothing tells it when a task stops working, so it looks now and then while one waits."""

    waiting: Waiting
    main: asyncio.Task[Any] | Thread | None = None  # This runs the agent's own code.
    model_calls = 0  # This many are at a provider, whether or not some task still waits for them.

    def __init__(self, job: Job, basics: Basics, slots: Slots, census: Census) -> None:
        self.open: dict[Call, Scope] = {}
        self._job = job
        self._slots = slots
        self._census = census
        self._clock = basics.clock
        self._loop = basics.tasks.loop
        self._unload_after = basics.settings.unload_after
        spec = job.row.spec
        self._durable = spec.durable
        self.is_capped = slots.is_capped(job)
        # A parent that is not durable can end in a drain only if its children do.
        self._hands_over = (
            spec.durable and basics.store.durable and (not spec.parent_id or spec.wakes_parent)
        )
        self._blocked: set[Call] = set()
        self._held = False  # A drain keeps one of its calls from starting.
        self._tasks: set[asyncio.Task[Any]] = set()
        self._threads: set[Thread] = set()
        self._children = 0
        self._awaited: set[object] = set()  # These stand for the live children that it follows.
        self._held_up_by: Entry | None = None
        self._sleeping_until = 0.0
        self._slot_waiters: list[asyncio.Future[None]] = []
        self.idle = False
        self._look_timer: asyncio.Handle | None = None
        self._look_delay = self._least_delay = _FIRST_LOOK
        self._unload_timer: Timer | None = None
        job.on_stop(self._stop)

    # What the scopes tell it

    def opened(self, call: Call, scope: Scope) -> None:
        self.open[call] = scope
        if len(self.open) > CROWD:
            self._job.keep(holdings.CALL)
        if call.thread is not None:
            self._threads.add(call.thread)
        elif call.task is not self.main and call.task is not None:
            self._know([call.task])
        self.stir()
        if call.kind in WAITS and len(self.open) == 1:
            # This look comes before the commit, which then has both the wait and its meaning.
            self._look_in(0)

    def _know(self, tasks: Iterable[asyncio.Task[Any]]) -> None:
        """The agent's own task, which is named after the job, is the attempt's to stop."""
        for task in tasks:
            if task not in self._tasks and task.get_name() != self._job.id:
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    def blocked(self, call: Call) -> None:
        self._blocked.add(call)
        self._look_soon()

    def unblocked(self, call: Call) -> None:
        if call in self._blocked:
            self._blocked.remove(call)
            self.stir()

    def closed(self, call: Call) -> None:
        if len(self.open) > CROWD:
            self._job.keep(-holdings.CALL)
        del self.open[call]
        call.task = None
        self._blocked.discard(call)
        self.stir()

    def skipped(self, start: Entry) -> None:
        self.waiting.skipped(start)

    # The slot

    def has_slot(self) -> bool:
        """A parent needs none while it has children, or they might never get one."""
        if self._job.over or (self._children and self._yields_to_children()):
            return True
        return self._slots.request(self._job, self._granted)

    def _yields_to_children(self) -> bool:
        """Under a cap it must wait for one, or a child would be a way to work uncounted."""
        return bool(self._awaited) or not self.is_capped

    def awaits_child(self, wait: object) -> None:
        """A job under a cap lends its place until `stops_awaiting`."""
        self._awaited.add(wait)
        if len(self._awaited) == 1 and self._children:
            self._yield_slot()

    def stops_awaiting(self, wait: object) -> None:
        self._awaited.discard(wait)
        if not self.idle:
            self.has_slot()

    def _yield_slot(self) -> None:
        self._slots.give_back(self._job)
        self._granted()

    async def slot(self) -> None:
        while not self.has_slot():
            self._slot_waiters.append(self._loop.create_future())
            await self._slot_waiters[-1]

    async def hold_place(self) -> None:
        """Under a cap, come before the agent's code goes on. A woken job replays with no place."""
        if not self.is_capped or self._job.over or self._job.row.state.resuming:
            return
        if self.idle:
            self.stir()
        try:
            await self.slot()
        except asyncio.CancelledError:
            await self.slot()  # The agent may catch its timeout and work on.
            raise

    def _granted(self) -> None:
        self._wake_slot_waiters()
        for scope in set(self.open.values()):
            self._loop.call_soon(scope.proceed)

    def _wake_slot_waiters(self) -> None:
        waiters, self._slot_waiters = self._slot_waiters, []
        for waiter in waiters:
            resolve(waiter)

    def child_began(self) -> None:
        self._children += 1
        if self._children == 1 and self._yields_to_children():
            self._yield_slot()

    def child_ended(self) -> None:
        self._children -= 1
        self.stir()
        self.has_slot()

    async def before_effect(self, call: Call, scope: Scope) -> None:
        """In a drain, a durable job starts nothing new, so that nothing is cut off half done."""
        if not self.has_slot():
            await self.slot()
        if self._slots.draining and self._hands_over and not scope.id:
            self._held, call.live = True, False
            waiter = call.wait()
            self.blocked(call)
            await waiter

    async def before_model_call(self) -> None:
        """As `before_effect`. While a step runs, the call may be that step's, and so goes on."""
        self.stir()
        await self.slot()
        while self._slots.draining and self._hands_over and not (self._in_step() or self._job.over):
            if self.model_calls:
                await asyncio.sleep(_DRAIN_POLL)
            else:
                self._job.interrupt(SHUT_DOWN)

    # Looking

    def works_only_in(self, steps: Set[Scope]) -> bool:
        """Whether all of the agent's known code outside these steps only waits."""

        def is_within(task: asyncio.Task[Any]) -> bool:
            variables = sight.context_of(task)
            return variables is not None and variables.get(current_scope) in steps

        tasks, threads = [*self._tasks], {one for one in self._threads if one.is_alive()}
        if isinstance(self.main, asyncio.Task):
            tasks.append(self.main)
        elif self.main is not None:
            threads.add(self.main)
        seen = Sight(tasks, {call.waiter for call in self._blocked}, excused=is_within)
        accounted_for = {step.owner for step in steps} | {call.thread for call in self._blocked}
        seen.add_threads(threads, accounted_for)
        # A task that no look finds may feed a queue, as in a framework's streamed run.
        return not seen.working and all(map(is_within, filter(_reads_a_queue, seen.tasks)))

    def stir(self) -> None:
        if self.idle:
            self.idle = False
            self._job.note(waiting=None)
            self._cancel_unload()
            self.has_slot()
        self._forget_beside()
        self._look_soon()

    def _forget_beside(self) -> None:
        if self._job.row.state.beside:
            self._job.note(waiting=None, beside=False)

    def _may_be_waiting(self) -> bool:
        return bool(self._blocked or (self._children and self._job.row.spec.recorded))

    def _look_soon(self) -> None:
        due_later = self._look_timer is None or self._look_delay > self._least_delay
        if due_later and self._may_be_waiting():
            self._look_in(self._least_delay)

    def _look_in(self, delay: float) -> None:
        if self._look_timer is not None:
            self._look_timer.cancel()
        self._look_delay = delay
        if not self._job.over:
            loop, look = self._loop, self._look
            self._look_timer = loop.call_later(delay, look) if delay else loop.call_soon(look)

    def _look(self) -> None:
        self._look_timer = None
        if self.idle:  # One of the agent's own timers has fired.
            self.stir()
            return
        if not self._may_be_waiting():
            return
        began, seen = monotonic(), self._see(Found())
        self._least_delay = min(max(_FIRST_LOOK, _REST * (monotonic() - began)), _SLOWEST_LOOK)
        if self.model_calls:
            self._forget_beside()
        elif self._held and (seen.only_waits or self._blocked.issuperset(self.open)):
            self._job.interrupt(SHUT_DOWN)
        elif (scope := self._replaying_scope()) is not None:
            self._help_replay(scope, seen)
        elif seen.only_waits and self._blocked:
            self._rest()
            if due := [timer.when() for timer in seen.timers]:
                self._look_in(max(0, min(due) - self._loop.time()) + 2 * _FIRST_LOOK)
            return
        elif seen.relaying and not seen.working and self._blocked.issuperset(self.open):
            self._job.note(waiting=[*self._waiting_for(), "child"], beside=True, wakes_at=None)
        elif self._blocked.issuperset(self.open) and (
            len(self.open) > _MOST_SEEN or any(call.own for call in self._blocked)
        ):
            # The agent itself waits. A stop need not wait for a heartbeat beside it.
            self._job.note(waiting=self._waiting_for(), beside=True, wakes_at=None)
        else:
            self._forget_beside()
        self._look_in(max(self._least_delay, min(2 * self._look_delay, _SLOWEST_LOOK)))

    def _see(self, found: Found) -> Sight:
        if len(self.open) > _MOST_SEEN:
            # Reading so many tasks would hold the loop up, and so would replaying them.
            unread = Sight((), ())
            unread.working = True
            return unread
        parked = {call.thread for call in self._blocked}
        # A step that a thread runs has a task too, which only waits for that thread.
        calls = [
            call
            for call in self.open
            if call in self._blocked or not call.thread or call.thread not in parked
        ]
        tasks = [
            *found.tasks,
            *self._tasks,
            *(call.task for call in calls if call.task is not None),
        ]
        if isinstance(self.main, asyncio.Task):
            tasks.append(self.main)
        elif self.main is not None:  # The agent's task only waits for its thread.
            tasks = [task for task in tasks if task.get_name() != self._job.id]
            self._threads.add(self.main)
        seen = Sight(tasks, {call.waiter for call in self._blocked})
        seen.timers = seen.timers or found.timers
        # A step that waits for a lock will go on with no call to tell of it.
        seen.working |= seen.unsure and not self._blocked.issuperset(self.open)
        if self._threads:
            self._threads = {thread for thread in self._threads if thread.is_alive()}
            seen.add_threads(self._threads, parked)
        seen.working |= self.model_calls > 0
        seen.working |= self.waiting.has_due() or any(one.busy for one in set(self.open.values()))
        # To rest would withdraw the request of a task that no look has found.
        seen.working |= not all(waiter.done() for waiter in self._slot_waiters)
        return seen

    # A replay that is held up

    def _replaying_scope(self) -> Scope | None:
        return next((self.open[call] for call in self._blocked if self.open[call].replaying), None)

    def _help_replay(self, scope: Scope, seen: Sight) -> None:
        if (entry := scope.awaited()) is None:
            return
        if self._held_up_by is not entry:  # A sleep that is under way may be what leads to it.
            self._held_up_by, self._sleeping_until = entry, seen.sleeping_until
        slept = self._loop.time() > self._sleeping_until + _SLOWEST_LOOK
        if slept and scope.has_waited_too_long_for(entry):
            scope.give_up_on_next()
        elif seen.working:
            return
        elif scope.awaits_a_cancel() and len(seen.timers) == 1:
            sight.fire(seen.timers[0])  # Only this timeout can lead to the cancel on record.
        elif _is_stuck(seen):
            self._census.ask(self, self._giving_up_on(scope, entry))

    def _giving_up_on(self, scope: Scope, entry: Entry) -> Callable[[Found], None]:
        def give_up(found: Found) -> None:
            if not self._job.over and scope.awaited() is entry and _is_stuck(self._see(found)):
                scope.give_up_on_next()

        return give_up

    # Resting

    def _rest(self) -> None:
        self.waiting.came_to_rest(in_step=self._in_step())
        self.idle = True
        waiting = self._waiting_for()
        wakes_at = self.waiting.wake_at() if waiting == ["timer"] else None
        self._job.note(waiting=waiting, beside=False, wakes_at=wakes_at)
        self._job.note_progress()
        self._slots.give_back(self._job)
        if self._durable:
            self._unload_in(self._unload_after)
            if not self._job.over:
                job = self._job
                self._census.rested(job.row.principal, self, job.held, self.unload_if_idle)

    def _waiting_for(self) -> list[str]:
        kinds = {call.kind for call in self._blocked}
        return [what for kind, what in WAITS.items() if kind in kinds]

    def _in_step(self) -> bool:
        return any(scope.id or call not in self._blocked for call, scope in self.open.items())

    def _unload_in(self, delay: float) -> None:
        self._cancel_unload()
        if self._job.over:
            return
        if delay:
            self._unload_timer = self._clock.call_later(delay, self._ask_to_unload)
        else:
            self._ask_to_unload()

    def _ask_to_unload(self) -> None:
        self._census.ask(self, self.unload_if_idle)

    def unload_if_idle(self, found: Found) -> None:
        """`found` must have all of the agent's tasks and timers."""
        if not self._durable or self._job.over:
            return
        self._know(found.tasks)
        if not self.idle:
            return
        seen, wake_at = self._see(found), self.waiting.wake_at()
        if not seen.only_waits:  # A task that the first look missed is at work.
            self.stir()
        elif wake_at is None or not seen.is_self_contained or self._in_step() or self._job.deferred:
            self._unload_in(max(self._unload_after, _UNLOAD_AGAIN))
        else:
            self.waiting.will_unload()
            seen.cancel_guests()
            self._job.set_aside(until=wake_at)

    def _cancel_unload(self) -> None:
        self._census.stirred(self._job.row.principal, self)
        if self._unload_timer is not None:
            self._unload_timer.cancel()
            self._unload_timer = None

    def _stop(self) -> None:
        """A durable agent's tasks all end with its attempt. Any other's calls raise."""
        self._cancel_unload()
        if self._look_timer is not None:
            self._look_timer.cancel()
        if self._durable:
            for task in self._tasks:
                task.cancel()
        for call in self.open:
            call.release()
        self._wake_slot_waiters()


def _reads_a_queue(task: asyncio.Task[Any]) -> bool:
    return any(frame.f_code is asyncio.Queue.get.__code__ for frame in sight.frames_of(task))


def _is_stuck(seen: Sight) -> bool:
    return seen.only_waits and not seen.unsure and not seen.timers
