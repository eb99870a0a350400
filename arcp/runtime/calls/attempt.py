"""One run of a job's agent: its task, its slot, and its grace when it is told to stop."""

import asyncio
import logging
import traceback
from collections.abc import Coroutine, Mapping
from threading import Thread
from typing import Any

from arcp.clock import Timer
from arcp.runtime.calls import sight, strays
from arcp.runtime.calls.calls import Calls
from arcp.runtime.calls.census import Census, Found
from arcp.runtime.calls.past import Past
from arcp.runtime.calls.scope import current_scope
from arcp.runtime.calls.strays import Origin, Strays
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.slots import Slots
from arcp.store.rows import AnswerSignal, MessageSignal

logger = logging.getLogger("arcp.runtime")


class Attempt:
    """Making one takes a slot and counts against the job's retries. `launch` starts its agent."""

    _thread: Thread | None = None
    _calls: Calls | None = None
    _strays: tuple[Origin, Strays] | None = None  # These are cancelled once the agent has stopped.

    def __init__(
        self, job: Job, past: Past | None, basics: Basics, slots: Slots, census: Census
    ) -> None:
        self.job = job
        self.streamed = None if past is None else past.streamed
        self._past = past
        self.launched = False
        self.task: asyncio.Task[None] | None = None
        self._basics = basics
        self._slots = slots
        self._census = census
        self._returned = False
        self._grace: Timer | None = None
        job.begin(self)
        # A job that a signal wakes may find no slot. It needs one only to get past its replay.
        if slots.free > 0 or not job.row.state.resuming:
            slots.take(job)

    @property
    def calls(self) -> Calls:
        """Most jobs record nothing and wait for nothing, so this is made at its first use."""
        if self._calls is None:
            past, self._past = self._past or Past(), None
            self._calls = Calls(self.job, past, self._basics, self._slots, self._census)
            self.runs_in(self._thread or self.task)
        return self._calls

    def runs_in(self, runner: asyncio.Task[None] | Thread | None) -> None:
        """The task, or for a plain function the thread, that runs the agent's own code."""
        if isinstance(runner, Thread):
            self._thread = runner
        if self._calls is not None:
            self._calls.root.owner = self._calls.activity.main = runner

    @property
    def may_lack_place(self) -> bool:
        """Only a call can give a place up."""
        return self._calls is not None and self._calls.activity.is_capped

    def enter_scope(self) -> None:
        """Call it in the agent's task, so that each task that it makes is known for its own."""
        current_scope.set(self.calls.root)

    def is_current(self) -> bool:
        """Whether the agent's own task is running."""
        return self.job.is_on_its_loop() and asyncio.current_task() is self.task

    def may_exit(self) -> bool:
        """Whether a call may raise `SystemExit`. From another task, that would stop the loop."""
        return self.is_current() and not self.job.row.spec.durable

    def answer(self, answer: AnswerSignal) -> bool:
        """Whether the attempt has taken this answer, now or earlier. Raises for a wrong type."""
        return self.calls.questions.answer(answer)

    def take_message(self, message: MessageSignal) -> bool:
        return self.calls.receiving.take(message)

    def reading(self) -> asyncio.Future[None] | None:
        return None if self._calls is None else self._calls.readings.changed

    def unload_if_idle(self, found: Mapping[object, Found]) -> None:
        if self._calls is not None:
            self._calls.activity.unload_if_idle(found.get(self._calls.activity) or Found())

    def launch(self, work: Coroutine[Any, Any, None]) -> None:
        self.launched = True
        self.job.enforce_deadline()
        self.task = self._basics.tasks.start_agent(work, self.job.id)
        if self._calls is not None:
            self.runs_in(self.task)

    def agent_returned(self) -> None:
        """The agent has returned or raised, so the task that ends the job needs no cancelling."""
        self._returned = True

    def agent_raised(self, error: BaseException) -> None:
        """It may have just started a task to report that, so its tasks get their grace."""
        if self.task is None or (origin := self._disown(self.task)) is None:
            return
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        left, basics, census = Strays(origin, frames), self._basics, self._census

        def begin_grace(found: Found) -> None:
            if found.tasks:
                grace = basics.settings.limits.cancel_grace
                basics.clock.call_later(grace, lambda: left.cancel(found.tasks))

        census.ask(origin, begin_grace)

    def task_ending(self) -> None:
        self._basics.tasks.forget_agent(self.task)
        if self._calls is not None:
            self._calls.dismantle()

    def stop(self) -> None:
        """The slot stays the agent's until it has stopped, or its grace has run out."""
        task, basics = self.task, self._basics
        ends_itself = self._returned and task is asyncio.current_task(basics.tasks.loop)
        if task is None or task.done() or ends_itself:
            self._slots.give_back(self.job)
            return
        self._note_strays(task)
        task.cancel()
        self._grace = basics.clock.call_later(basics.settings.limits.cancel_grace, self._abandon)
        task.add_done_callback(self._release)

    def _note_strays(self, task: asyncio.Task[None]) -> None:
        if not self.is_current() and (origin := self._disown(task)) is not None:
            self._strays = origin, Strays(origin, strays.frames_of(task), sight.shielded_for(task))

    def _disown(self, task: asyncio.Task[None]) -> Origin | None:
        job = self.job
        is_unloaded = job.over and job.row.spec.durable and not job.row.ended
        return None if is_unloaded else strays.disown(task)  # An unload cancels all its tasks.

    def _release(self, task: asyncio.Task[None]) -> None:
        if self._grace is not None:
            self._grace.cancel()
        self.task = None  # A cancelled task keeps its frames, which refer back to this.
        self._basics.tasks.forget_agent(task)
        self._slots.give_back(self.job)
        if self._strays is not None:
            (origin, left), self._strays = self._strays, None
            self._census.ask(origin, lambda found: left.cancel(found.tasks))

    def _abandon(self) -> None:
        task, self.task = self.task, None
        assert task is not None
        logger.warning(
            "job %s: its agent ignored cancellation and is abandoned",
            self.job.id,
            extra={"job_id": self.job.id},
        )
        task.cancel()
        self._release(task)
