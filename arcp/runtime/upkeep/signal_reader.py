"""Acting on the signals that wait in the store."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from arcp.errors import AgentVersionNotAvailable, InvalidRequest
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import inbox, signals
from arcp.runtime.jobs.job import RUNTIME_LOST, Job
from arcp.runtime.jobs.mailbox import Mailbox
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.rules import lifecycle
from arcp.runtime.rules.offers import Catalogue
from arcp.runtime.upkeep.queue import Queue
from arcp.store.database import StoreError
from arcp.store.rows import AnswerSignal, JobRow, MessageSignal
from arcp.store.signals import OpenSignal, is_full

# A message waits this long for a node that can check its type, and is then taken unchecked.
_CHECK_PATIENCE = 2.0

_WithValue = AnswerSignal | MessageSignal


@dataclass(slots=True)
class _Pass:
    """One walk through all the open signals."""

    after: str = ""
    replied: bool = False
    first_seen: dict[str, float] = field(default_factory=dict)
    # A message of each of these jobs has to wait, and no later one may overtake it.
    held_up: set[str] = field(default_factory=set)
    # For each job, the reference and the value of the first large signal that it has yet to take.
    values: dict[str, tuple[bytes, bytes]] = field(default_factory=dict)


class SignalReader:
    """It claims the jobs that have no owner to act for them, so only the scheduler calls `take`."""

    def __init__(
        self,
        basics: Basics,
        *,
        agenda: Agenda,
        jobs: JobTable,
        mailbox: Mailbox,
        queue: Queue,
        catalogue: Catalogue,
    ) -> None:
        self._basics = basics
        self._node_id = basics.node_id
        self._stored = basics.store.jobs
        self._journal = basics.journal
        self._agenda = agenda
        self._jobs = jobs
        self._mailbox = mailbox
        self._queue = queue
        self._catalogue = catalogue
        self._pass = _Pass()
        self._before = _Pass()

    async def take(self) -> None:
        """Act on one page of them, so that the scheduler's other chores come between two."""
        this, self._pass = self._pass, _Pass()  # After a failure, the pass starts again.
        found = await self._stored.open_signals(self._node_id, this.after)
        now = self._basics.tasks.loop.time()
        this.first_seen |= {one.id: self._before.first_seen.get(one.id, now) for one in found}
        claimed = await self._claim_for(found, this.first_seen, now)
        try:
            replied = await self._act_on(found, this)
        finally:
            for job in claimed:  # Most are only put back, but one may come from a dead node.
                job.interrupt(RUNTIME_LOST, crashed=True)
        if replied:  # Until the replies commit, the next pass would find these signals again.
            await self._journal.committed()
        this.replied |= replied
        if is_full(found):
            this.after, self._pass = found[-1].id, this
            self._agenda.add(Chore.SIGNALLED)
            await asyncio.sleep(0)  # SQLite's reads do not suspend.
            return
        self._before = this
        if this.after and this.replied:  # A job of an earlier page may have become ready since.
            self._agenda.add(Chore.SIGNALLED)

    async def _claim_for(
        self, found: list[OpenSignal], first_seen: dict[str, float], now: float
    ) -> list[Job]:
        """Wake the jobs that must check a value themselves. Returns the others that it claims."""
        to_wake, to_claim = set(), set()
        for one in found:
            if one.job_owner is not None or one.job_ended:
                continue
            if not isinstance(one.signal, _WithValue):
                to_claim.add(one.job_id)
                continue
            row = await self._stored.get(one.job_id)
            if not isinstance(row, JobRow) or not signals.can_take(row, one.signal):
                continue
            checks = lifecycle.is_unloaded(row) and (
                isinstance(one.signal, AnswerSignal) or "message" in (row.state.waiting or ())
            )
            if checks and self._queue.can_run(row):
                to_wake.add(one.job_id)
            elif isinstance(one.signal, MessageSignal):
                patient = now < first_seen[one.id] + _CHECK_PATIENCE
                if not (checks and patient and self._is_offered(row)):
                    to_claim.add(one.job_id)
        if to_wake := to_wake - to_claim:
            await self._queue.wake(list(to_wake))
        if not to_claim:
            return []
        return await self._jobs.adopt(await self._stored.claim(self._node_id, list(to_claim)))

    def _is_offered(self, row: JobRow) -> bool:
        return any(offer.id == row.agent for offer in self._catalogue.offers())

    async def _act_on(self, found: list[OpenSignal], this: _Pass) -> bool:
        replied = False
        accepted: set[tuple[str, str]] = set()  # The store does not have these messages yet.
        for one in found:
            signal = one.signal
            refusal, is_message = None, isinstance(signal, MessageSignal)
            if is_message and one.job_id in this.held_up:
                continue
            try:
                if not await self._act(one, accepted):
                    if is_message:
                        this.held_up.add(one.job_id)
                    if isinstance(signal, _WithValue) and signal.reference and signal.value:
                        this.values.setdefault(one.job_id, (signal.reference, signal.value))
                    continue
            except StoreError:
                raise
            except Exception as error:  # Checking a value runs the user's validators.
                refusal = as_refusal(error)
            self._mailbox.reply(one.job_id, one.id, refusal)
            if (job := self._jobs.get(one.job_id)) is not None:
                job.deferred -= {one.id}
            replied = True
        return replied

    async def _act(self, one: OpenSignal, accepted: set[tuple[str, str]]) -> bool:
        """False if the signal has to wait. Raises if it is refused."""
        signal = one.signal
        if (job := self._jobs.get(one.job_id)) is None:
            return await self._act_on_row(one)
        if isinstance(signal, _WithValue) and signal.reference:
            job.deferred |= {one.id}  # It must not be unloaded while its value is read.
            await self._read_value(one)
        if signals.apply(job, signal):
            return True
        if isinstance(signal, MessageSignal) and job.stored and job.attempt is None:
            key = (job.id, signal.message_id)
            if key in accepted or await signals.is_repeat(self._stored, job.id, signal):
                return True
            if not job.over:
                inbox.accept(job, self._basics, signal)
                job.wake_if_waiting_for("message")
                accepted.add(key)
                return True
        if job.over:  # Once it has left this node, its row can tell what to reply.
            self._journal.after(partial(self._agenda.add, Chore.SIGNALLED))
        job.deferred |= {one.id}
        return False

    async def _read_value(self, one: OpenSignal) -> None:
        """Give the signal its value, if that is in parts. A check takes several passes."""
        signal = one.signal
        if not isinstance(signal, _WithValue) or signal.reference is None:
            return
        reference, value = self._before.values.get(one.job_id, (None, None))
        if reference != signal.reference:
            value = await self._stored.whole(one.job_id, signal.reference)
        if value is None:
            raise InvalidRequest(f"job {one.job_id} has expired")
        signal.value = value

    async def _act_on_row(self, one: OpenSignal) -> bool:
        row = await self._stored.get(one.job_id)
        if not isinstance(row, JobRow):
            return False
        if not signals.can_take(row, one.signal):
            await self._read_value(one)
            await signals.refuse_unless_repeat(self._stored, row, one.signal)
            return True
        is_answer = isinstance(one.signal, AnswerSignal)
        if is_answer and row.wake_at is not None and not self._is_offered(row):
            raise AgentVersionNotAvailable(lifecycle.stranded_message(row), retryable=True)
        return False
