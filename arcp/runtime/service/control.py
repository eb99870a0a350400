"""Cancelling a job (§7.4), answering its questions and sending it messages, wherever it runs."""

import asyncio
import io

from msgspec import Raw

from arcp.errors import InvalidRequest
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.jobs import inbox, memos, signals
from arcp.runtime.jobs.mailbox import Mailbox
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.rules import access, approvers, identity, lifecycle
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.directory import Directory
from arcp.store.parts import PART_SIZE
from arcp.store.rows import AnswerSignal, CancelSignal, JobRow, MessageSignal, Signal
from arcp.store.writes import AddMemo
from arcp.values import NO_REASON
from arcp.wire.messages import NULL

_LONGEST_REASON = 1024
_LONGEST_ID = 256  # It becomes part of a key in the store.
_SHORT_ANSWER = 1024  # It is taken even past `stored_bytes`, so that its job can still end.


class Control:
    """A session calls `apply_here` and `forward`, so that it can reply before the job's end."""

    def __init__(
        self,
        basics: Basics,
        *,
        directory: Directory,
        jobs: JobTable,
        mailbox: Mailbox,
        quotas: Quotas,
    ) -> None:
        self._journal = basics.journal
        self._stored = basics.store.jobs
        self._limits = basics.settings.limits
        self._clock = basics.clock
        self._tasks = basics.tasks
        self._directory = directory
        self._jobs = jobs
        self._mailbox = mailbox
        self._quotas = quotas

    async def signal(self, caller: Caller, job_id: str, signal: Signal) -> None:
        """Both of those, for any other caller. It returns once the signal's effect is stored."""
        await self._tasks.for_caller(self._signal(caller, job_id, signal))

    async def _signal(self, caller: Caller, job_id: str, signal: Signal) -> None:
        if await self.apply_here(caller, job_id, signal):
            await self._journal.confirm(about=job_id)
        else:
            await self.forward(job_id, signal)

    async def destination(self, job: JobRow, key: str) -> str | None:
        """What `fix_destination` has stored."""
        found = await self._stored.memo(job.id, memos.DESTINATION + key)
        return None if found is None else found.decode()

    async def fix_destination(self, job: JobRow, key: str, question_id: str) -> str:
        """For a message that names no question, so that its retry cannot answer the next one.

        The first to be stored under `key` stands, and is returned. An empty id means the inbox.
        A door may keep other short facts about its messages in the same way.
        """
        name, data = memos.DESTINATION + key, question_id.encode()
        self._journal.require_store()
        await self._quotas.take(job.principal, size=len(name) + len(data))
        self._journal.write(AddMemo(job.id, name, data))
        self._journal.charge(job.principal, len(data))
        await self._tasks.for_caller(self._journal.confirm(about=job.id))
        stored = await self.destination(job, key)
        return question_id if stored is None else stored

    async def has_answer(self, job: JobRow, question_id: str, by: Caller) -> bool:
        giver = await self._stored.memo(job.id, approvers.ANSWERED_BY + question_id)
        return giver is not None and giver.decode() == by.name

    async def has_message(self, job: JobRow, message_id: str) -> bool:
        return await signals.is_repeat(self._stored, job.id, MessageSignal(message_id, b""))

    async def apply_here(
        self, caller: Caller, job_id: str | None, signal: Signal, *, submitted: bool = False
    ) -> bool:
        """Check the caller, and act on the signal in the next commit. False if it needs `forward`.

        `submitted` says that the caller's session has taken the job over as its submitter.
        """
        self._journal.require_store()
        job = self._jobs.get(job_id or "")
        row = job.row if job else await self._directory.find(caller, job_id, followed=True)
        access.require_control(caller, row, signal, submitted=submitted)
        if not access.owns(caller, row):  # An owner may see its job through, whatever its token.
            identity.require_current(caller.principal, self._clock.now())
        _sign(caller, row, signal)
        if not row.ended:
            await self._require_room(row, signal)
            if isinstance(signal, AnswerSignal | MessageSignal) and len(signal.value) > PART_SIZE:
                if await self._is_repeat(row, signal):
                    return True
                signal.reference = await memos.store_in_parts(row, self._journal, signal.value)
            job = job and self._jobs.get(row.id)  # It may have left this node meanwhile.
        if row.ended:
            if row.id in self._jobs:  # Nobody may hear of an end that has yet to commit.
                await self._journal.confirm()
            await signals.refuse_unless_repeat(self._stored, row, signal)
            return True
        while job is not None and not signals.apply(job, signal):
            if job.attempt is None or (reading := job.attempt.reading()) is None:
                return False
            await asyncio.wait([reading])
            self._journal.require_store()
        return job is not None

    async def _require_room(self, row: JobRow, signal: Signal) -> None:
        if isinstance(signal, MessageSignal) or (
            isinstance(signal, AnswerSignal) and len(signal.value) > _SHORT_ANSWER
        ):
            try:
                await self._quotas.take(row.principal, size=len(signal.value))
            except InvalidRequest:
                if not await signals.is_repeat(self._stored, row.id, signal):
                    raise

    async def _is_repeat(self, row: JobRow, signal: AnswerSignal | MessageSignal) -> bool:
        """Raises what the row already tells, so that a large value is not stored in vain."""
        await self._journal.confirm()  # The first may not have committed yet.
        if not signals.can_take(row, signal):
            await self._journal.confirm()  # It may have ended in that wait.
            await signals.refuse_unless_repeat(self._stored, row, signal)
            return True
        if isinstance(signal, MessageSignal):
            if await signals.is_repeat(self._stored, row.id, signal):
                return True
            inbox.require_room(row, self._limits, len(signal.value))
        return False

    async def forward(self, job_id: str, signal: Signal) -> None:
        """Have the job's node act on a signal that `apply_here` has allowed."""
        await self._mailbox.send(job_id, signal)


def reason_of(given: str | None) -> str:
    return (given or NO_REASON)[:_LONGEST_REASON]


def check_message_id(id: str) -> None:
    if len(id) > _LONGEST_ID:
        raise InvalidRequest(f"a message_id takes at most {_LONGEST_ID} characters")


async def copied(value: Raw) -> bytes:
    """Take the value out of its frame. Filling a large one's new memory takes several turns."""
    view = memoryview(value or NULL)
    if len(view) <= PART_SIZE:
        return bytes(view)
    copy = io.BytesIO()
    for start in range(0, len(view), PART_SIZE):
        copy.write(view[start : start + PART_SIZE])
        await asyncio.sleep(0)
    return copy.getvalue()


def _sign(caller: Caller, job: JobRow, signal: Signal) -> None:
    """Say who sends it. The job checks an answer again, against the question as it then is."""
    if isinstance(signal, CancelSignal):
        signal.by = caller.name
    elif isinstance(signal, AnswerSignal):
        signal.by, signal.only_if_named = caller.name, not access.answers_for_owner(caller, job)
        # A deploy may have changed the approvers, which shows only once the job is woken.
        wakes = access.owns(caller, job) and lifecycle.is_unloaded(job)
        if signals.can_take(job, signal) and not wakes:
            approvers.require_entitled(job, signal)
