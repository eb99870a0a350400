"""One run of a job's agent: its task, its slot, and its grace when it is told to stop."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from arcp.clock import Timer
from arcp.runtime.core.agenda import Agenda
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.questions import Questions
from arcp.runtime.jobs.replay import Memos
from arcp.runtime.jobs.slots import Slots
from arcp.store.rows import AnswerSignal

logger = logging.getLogger("arcp.runtime")


class Attempt:
    """Making one takes a slot and counts against the job's retries. `launch` starts its agent."""

    def __init__(
        self, job: Job, recorded: dict[str, bytes], basics: Basics, slots: Slots, agenda: Agenda
    ) -> None:
        self.job = job
        self.launched = False
        self.task: asyncio.Task[None] | None = None
        self._recorded = recorded
        self._basics = basics
        self._slots = slots
        self._agenda = agenda
        self._returned = False
        self._grace: Timer | None = None
        self._memos: Memos | None = None
        self._questions: Questions | None = None
        job.begin(self)
        slots.take(job)

    # Most jobs record nothing and ask nothing, so these two are made at their first use.

    @property
    def memos(self) -> Memos:
        if self._memos is None:
            self._memos = Memos(self.job, self._recorded, self._basics.journal)
        return self._memos

    @property
    def questions(self) -> Questions:
        if self._questions is None:
            self._questions = Questions(
                self.job,
                self.memos,
                slots=self._slots,
                agenda=self._agenda,
                journal=self._basics.journal,
                clock=self._basics.clock,
            )
        return self._questions

    def answer(self, answer: AnswerSignal) -> bool:
        """Whether the attempt has taken this answer, now or earlier. Raises for a wrong type."""
        return self.questions.answer(answer)

    def launch(self, work: Coroutine[Any, Any, None]) -> None:
        self.launched = True
        self.job.enforce_deadline()
        self.task = self._basics.tasks.start_agent(work, self.job.id)

    def agent_returned(self) -> None:
        """The agent has returned or raised, so the task that ends the job needs no cancelling."""
        self._returned = True

    def task_ending(self) -> None:
        self._basics.tasks.forget_agent(self.task)

    def stop(self) -> None:
        """The slot stays the agent's until it has stopped, or its grace has run out."""
        task, basics = self.task, self._basics
        ends_itself = self._returned and task is asyncio.current_task(basics.tasks.loop)
        if task is None or task.done() or ends_itself:
            self._slots.give_back(self.job)
            return
        task.cancel()
        self._grace = basics.clock.call_later(basics.settings.limits.cancel_grace, self._abandon)
        task.add_done_callback(self._release)

    def _release(self, task: asyncio.Task[None]) -> None:
        if self._grace is not None:
            self._grace.cancel()
        self._basics.tasks.forget_agent(task)
        self._slots.give_back(self.job)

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
