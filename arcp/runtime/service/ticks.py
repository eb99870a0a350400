"""Firing one tick, and why it fires once in the cluster.

- A node submits a tick's job only while the schedule's row names that node. It gets there by a
  write that fails if the row has changed since the node saw that the tick was still to do.
- The row moves past the tick, and is free again, in the commit that stores the job. So it never
  matters whether the job or its key is still there, or how another node defines the schedule.
- Another node takes the row over only from one that is no member, and so can commit nothing.
"""

import asyncio
import logging
from enum import Enum, auto

from msgspec import structs

from arcp import deadlines
from arcp.errors import AgentNotAvailable, AgentVersionNotAvailable, ARCPError, InternalError
from arcp.futures import resolve
from arcp.runtime.core.authentication import permissions_of
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.policy import PolicySource
from arcp.runtime.rules.schedules import Schedule, tick_text
from arcp.runtime.service.submission import Submission, Submitter
from arcp.runtime.service.submitting import Submitting
from arcp.store import schedules as stored
from arcp.store.rows import JobRow
from arcp.store.schedules import Progress
from arcp.store.writes import RecordTick
from arcp.values import Credential

logger = logging.getLogger("arcp.runtime")

_POLICY_PATIENCE = 30.0
_LONGEST_PROBLEM = 500
_AT_ONCE = 2  # Schedules that tick together must leave the store's connections to other work.


class Outcome(Enum):
    DONE = auto()  # It has a job, or will never have one.
    ELSEWHERE = auto()  # Another node is at it, and may die.
    REFUSED_FOR_NOW = auto()


class _Recorder(Submitter):
    def __init__(self, journal: Journal, name: str, tick: float) -> None:
        self.refusal: asyncio.Future[ARCPError | None] = asyncio.Future()
        self._journal = journal
        self._name = name
        self._tick = tick

    def entered(self, job: JobRow, *, repeat: bool) -> None:
        self._journal.write(RecordTick(self._tick, self._tick, job.id, self._name, job.id))

    def accepted(self, job: JobRow, credentials: list[Credential]) -> None:
        resolve(self.refusal, None)

    def refused(self, error: ARCPError) -> None:
        resolve(self.refusal, error)


async def caller_of(schedule: Schedule, policy: PolicySource) -> Caller:
    """Its principal, under the policy as it is now."""
    try:
        async with deadlines.timeout(_POLICY_PATIENCE):
            permissions = await permissions_of(policy, schedule.principal, exposed=False)
    except TimeoutError:
        raise InternalError(f"the policy gave no answer in {_POLICY_PATIENCE:g} s") from None
    return Caller(principal=schedule.principal, permissions=permissions)


def may_pass(refusal: ARCPError, *, shared: bool) -> bool:
    """In a cluster, a worker with the agent may yet join."""
    no_agent = isinstance(refusal, AgentNotAvailable | AgentVersionNotAvailable)
    return refusal.retryable or (no_agent and shared)


class Ticks:
    def __init__(self, basics: Basics, submitting: Submitting, slots: Slots) -> None:
        self._node_id = basics.node_id
        self._store = basics.store
        self._journal = basics.journal
        self._policy = basics.settings.policy
        self._submitting = submitting
        self._slots = slots
        self._turn = asyncio.Semaphore(_AT_ONCE)

    async def fire(self, schedule: Schedule, tick: float) -> Outcome:
        """After a `StoreError` it may be called again, whatever has landed."""
        await self._journal.confirm()  # The row must show what became of this node's last try.
        async with self._turn:
            progress = await self._claim(schedule, tick)
        if isinstance(progress, Outcome):
            return progress
        if (refusal := await self._submit(schedule, tick)) is None:
            return Outcome.DONE
        async with self._turn:
            problem = f"{refusal.code}: {refusal.message}"
            for_good = not may_pass(refusal, shared=self._store.shared)
            return await self._give_up(progress, tick, problem, for_good=for_good)

    async def _claim(self, schedule: Schedule, tick: float) -> Progress | Outcome:
        """The row, if it now names this node."""
        progress, node_is_member = await stored.read(self._store.database, schedule.name)
        if progress.done_at >= tick:
            return Outcome.DONE
        if node_is_member and progress.node != self._node_id:
            return Outcome.ELSEWHERE
        if schedule.overlap == "skip" and progress.last_job_id is not None:
            last = await self._store.jobs.get(progress.last_job_id)
            if isinstance(last, JobRow) and not last.ended:
                problem = f"skipped, since its last job, {last.id}, was still {last.status}"
                return await self._give_up(progress, tick, problem, for_good=True)
        progress.node = self._node_id
        if not await stored.replace(self._store.database, progress):
            return Outcome.ELSEWHERE
        progress.version += 1
        return progress

    async def _submit(self, schedule: Schedule, tick: float) -> ARCPError | None:
        try:
            caller = await caller_of(schedule, self._policy)
        except ARCPError as error:
            return error
        if self._slots.draining:  # It may be about to leave, and could then commit nothing.
            return InternalError("the node that had the tick began to shut down")
        recorder = _Recorder(self._journal, schedule.name, tick)
        submission = Submission(caller, schedule.request_at(tick), None, recorder)
        self._submitting.intake(caller).add(submission)
        return await recorder.refusal

    async def _give_up(
        self, before: Progress, tick: float, problem: str, *, for_good: bool
    ) -> Outcome:
        # An operator's policy may say anything, and PostgreSQL's text cannot hold all of that.
        problem = "".join(c if c.isprintable() else " " for c in problem[:_LONGEST_PROBLEM])
        after = structs.replace(before, node=None, last_at=tick, last_problem=problem)
        if for_good:
            after.done_at = tick
        if not await stored.replace(self._store.database, after):
            return Outcome.ELSEWHERE
        if (before.last_at, before.last_problem) != (tick, problem):
            message = "the schedule %s has no job for %s%s: %s"
            logger.warning(
                message, after.name, tick_text(tick), "" if for_good else " yet", problem
            )
        return Outcome.DONE if for_good else Outcome.REFUSED_FOR_NOW
