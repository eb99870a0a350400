"""Signals for a job that is queued, set aside or on another node. They travel as rows."""

import asyncio
from contextlib import suppress
from functools import partial

import msgspec

from arcp.errors import ARCPError, InternalError
from arcp.ids import new_id
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.hints import Hints
from arcp.runtime.core.journal import Journal
from arcp.store import rows
from arcp.store.database import StoreError
from arcp.store.jobs import Jobs
from arcp.store.rows import CancelSignal, Signal
from arcp.store.writes import PostSignal, PostToLiveJob, PostToLiveJobs, ReplyToSignal
from arcp.wire import failures
from arcp.wire.messages import Failure

_PATIENCE = 60.0
_POLL = 0.5


class Mailbox:
    """The sender posts a signal here, and the scheduler of the job's node replies here."""

    def __init__(self, stored: Jobs, journal: Journal, agenda: Agenda, hints: Hints) -> None:
        self._stored = stored
        self._journal = journal
        self._agenda = agenda
        self._hints = hints
        self._replied: dict[str, asyncio.Event] = {}

    def post(self, job_id: str, signal: Signal) -> str:
        id = new_id("sig")
        self._journal.write(PostSignal(job_id, id, rows.encode_signal(signal)))
        self._journal.after(self._posted)
        return id

    def notify(self, job_id: str, signal: Signal) -> None:
        """Like `post`, for news that needs no reply, and that an ended job can do without."""
        self._journal.write(PostToLiveJob(new_id("sig"), rows.encode(signal), job_id))
        self._journal.after(self._posted)

    def cancel_all(self, job_ids: list[str], reason: str) -> None:
        """Like `notify`, at little cost for each job."""
        stem, body = new_id("sig")[:-16], rows.encode(CancelSignal(reason))
        self._journal.write(PostToLiveJobs(stem, body, job_ids))
        self._journal.after(self._posted)

    def _posted(self) -> None:
        self._agenda.add(Chore.SIGNALLED)
        self._hints.chore(Chore.SIGNALLED)

    async def send(self, job_id: str, signal: Signal) -> None:
        """Post `signal`, and wait for the job's owner to act on it or refuse it."""
        id = self.post(job_id, signal)
        replied = self._replied[id] = asyncio.Event()
        try:
            async with asyncio.timeout(_PATIENCE):
                reply = await self._reply_to(job_id, id, replied)
        except TimeoutError:
            raise InternalError(
                f"no node has acted on job {job_id} yet; the request stands"
            ) from None
        finally:
            del self._replied[id]
        if reply:
            raise failures.to_error(msgspec.json.decode(reply, type=Failure))

    async def _reply_to(self, job_id: str, id: str, replied: asyncio.Event) -> bytes:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL):
                    await replied.wait()
            replied.clear()
            with suppress(StoreError):
                if (reply := await self._stored.signal_reply(job_id, id)) is not None:
                    return reply

    def reply(self, job_id: str, id: str, refusal: ARCPError | None) -> None:
        body = rows.encode(failures.to_failure(refusal)) if refusal else b""
        self._journal.write(ReplyToSignal(reply=body, job_id=job_id, signal_id=id))
        self._journal.after(partial(self.heard_reply, id))
        self._journal.after(partial(self._hints.signal_replied, id))

    def heard_reply(self, id: str) -> None:
        if id in self._replied:
            self._replied[id].set()
