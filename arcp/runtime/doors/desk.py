"""The service as one known caller sees it from a door."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager

import msgspec
from msgspec import Raw

from arcp import events
from arcp.errors import InvalidRequest
from arcp.runtime.doors.feed import Feed
from arcp.runtime.doors.turns import Turns
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.offers import Offer
from arcp.runtime.service import control
from arcp.runtime.service.service import Service
from arcp.runtime.sessions.roster import Roster
from arcp.store.rows import AnswerSignal, ArtifactRow, CancelSignal, JobRow, MessageSignal
from arcp.wire import bodies, records, teams
from arcp.wire import messages as m

_QUESTION = f"status.{records.INPUT_REQUIRED}"


class Desk:
    """It adds what a session would: the principal's share of the loop and its room in memory.

    It may outlast the request that it came with, but not its node: then each call raises a
    retryable error. For the rest, call `service` with `caller`.
    """

    def __init__(
        self,
        caller: Caller,
        service: Service,
        *,
        roster: Roster,
        turns: Turns,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        self.caller = caller
        self.service = service
        self.share, self.room = turns.share, turns.room
        self._roster = roster
        self._turns = turns
        self._on_wait = on_wait

    def offers(self) -> dict[str, Offer]:
        """Each agent that the caller may run, under the name that a submit would give."""
        descriptions, caller = self.service.descriptions, self.caller
        names = [
            one.name if one.default else f"{one.name}@{one.versions[0]}"
            for one in descriptions.listed(caller)
        ]
        return {name: descriptions.offer(caller, name) for name in names}

    async def submit(self, request: m.Submit, trace: str | None = None) -> JobRow:
        """Returns once the job is stored. A door is given none of the job's credentials."""
        with self._holding(len(request.input)):
            return (await self.service.submitting.submit(self.caller, request, trace)).job

    async def describe(self, job_id: str) -> m.JobSummary:
        request = m.ListJobs(m.JobFilter(job_id=job_id))
        page = await self.service.summaries.page(self.caller, request)
        assert page.jobs
        return page.jobs[0]

    async def open_questions(self, job: m.JobSummary) -> AsyncIterator[events.InputRequired]:
        """Those of `job` that the caller may see, newest first."""
        left, before = set(job.questions or ()), (job.log_length or 0) + 1
        while left and before > 1:
            request = teams.ReadLog(before=before, kinds=[_QUESTION], limit=len(left))
            page = await self.service.browsing.read_log(self.caller, job.job_id, request)
            before = (page.after or 0) + 1
            for _, found in reversed(page.events or ()):
                event = bodies.to_event(msgspec.json.decode(found, type=m.JobEvent))
                if isinstance(event, events.InputRequired) and event.request_id in left:
                    left.remove(event.request_id)
                    yield event

    @asynccontextmanager
    async def follow(self, job_id: str, *, after: int = 0) -> AsyncIterator[Feed]:
        """The job's log after that position. Leaving it does nothing to the job."""
        async with self.service.following.tail(self.caller, job_id, after=after) as tail:
            feed = Feed(tail, self._turns, self._on_wait)
            try:
                with self._roster.listening(feed):
                    yield feed
            finally:
                feed.release()

    async def until_sent_away(self) -> None:
        """For a stream that follows no job. It returns when the node stops."""
        idler = _Idler()
        with self._roster.listening(idler):
            await idler.sent_away.wait()

    def turn_to_read(self) -> AbstractAsyncContextManager[None]:
        """Hold it around one read of the store, and never while waiting for the caller."""
        return self._turns.reading()

    async def download(self, artifact: ArtifactRow, offset: int = 0) -> AsyncIterator[bytes]:
        while offset < artifact.size:
            async with self.turn_to_read():
                piece = await self.service.transfers.read(artifact, offset)
            offset += len(piece)
            yield piece

    async def cancel(self, job_id: str, reason: str | None = None) -> None:
        """A job that is cancelled already is no mistake, since this may be a retry."""
        signal = CancelSignal(control.reason_of(reason))
        try:
            await self.service.control.signal(self.caller, job_id, signal)
        except InvalidRequest as error:
            if error.details.get("status") != "cancelled":
                raise

    async def answer(self, job_id: str, question_id: str, value: Raw) -> None:
        with self._holding(len(value)):
            signal = AnswerSignal(question_id, await control.copied(value))
            await self.service.control.signal(self.caller, job_id, signal)

    async def send(self, job_id: str, message_id: str, value: Raw) -> None:
        """The job takes each `message_id` once."""
        control.check_message_id(message_id)
        with self._holding(len(value)):
            signal = MessageSignal(message_id, await control.copied(value))
            await self.service.control.signal(self.caller, job_id, signal)

    @contextmanager
    def _holding(self, size: int) -> Iterator[None]:
        self.room.charge(held := _Unanswered(), size)
        try:
            yield
        finally:
            self.room.charge(held, 0)


class _Idler:
    caught_up = True

    def __init__(self) -> None:
        self.sent_away = asyncio.Event()

    def send_away(self, reason: str) -> None:
        self.sent_away.set()


class _Unanswered:
    """A request that waits for the runtime, and so is never dropped as stalled."""

    def progress(self) -> None:
        return None

    def turn_away(self, reason: str) -> None:
        pass
