"""Acting on the cancels and answers that wait in the store."""

from functools import partial

from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import signals
from arcp.runtime.jobs.mailbox import Mailbox
from arcp.runtime.jobs.table import JobTable
from arcp.store.database import StoreError
from arcp.store.jobs import OpenSignal
from arcp.store.rows import CancelSignal, JobRow, Signal


class SignalReader:
    """It claims the queued jobs that are cancelled, so only the scheduler calls `take`."""

    def __init__(self, basics: Basics, *, agenda: Agenda, jobs: JobTable, mailbox: Mailbox) -> None:
        self._node_id = basics.node_id
        self._stored = basics.store.jobs
        self._journal = basics.journal
        self._agenda = agenda
        self._jobs = jobs
        self._mailbox = mailbox

    async def take(self) -> None:
        found = await self._stored.open_signals(self._node_id)
        # A cancel takes a job out of the queue. An answer waits for it to run.
        queued = [one.job_id for one in found if one.job_owner is None and _cancels_live_job(one)]
        if queued:
            await self._jobs.adopt(await self._stored.claim(self._node_id, queued))
        replied = False
        # Those that need no read go first, so that a failed read leaves no claimed job behind.
        for one in sorted(found, key=lambda one: one.job_id not in self._jobs):
            if one.job_id not in self._jobs and _cancels_live_job(one):
                continue  # Another node took the job first.
            try:
                if not await self._act(one.job_id, one.signal):
                    continue
                self._mailbox.reply(one.job_id, one.id, None)
            except StoreError:
                raise
            except Exception as error:  # Checking an answer runs the user's validators.
                self._mailbox.reply(one.job_id, one.id, as_refusal(error))
            replied = True
        if replied:  # Until the replies commit, the next pass would find these signals again.
            await self._journal.committed()

    async def _act(self, job_id: str, signal: Signal) -> bool:
        """False if the signal has to wait. Raises if it is refused."""
        if (job := self._jobs.get(job_id)) is not None:
            if job.over:  # Once it has left this node, its row can tell what to reply.
                self._journal.after(partial(self._agenda.add, Chore.SIGNALLED))
            return signals.apply(job, signal)
        row = await self._stored.get(job_id)
        if not isinstance(row, JobRow) or signals.can_take(row, signal):
            return False
        await signals.refuse_unless_repeat(self._stored, row, signal)
        return True


def _cancels_live_job(found: OpenSignal) -> bool:
    return isinstance(found.signal, CancelSignal) and not found.job_ended
