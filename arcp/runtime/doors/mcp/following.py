"""One request's part in a job: following it to its end, or to where it needs the caller."""

import asyncio
import time
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from arcp import events
from arcp.errors import ARCPError
from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors.mcp import asking, results
from arcp.runtime.doors.mcp.asking import Asking, Unanswered, Wish
from arcp.runtime.doors.mcp.descendants import Descendants
from arcp.runtime.doors.mcp.jobs import Jobs, Log
from arcp.runtime.doors.mcp.progress import Progress
from arcp.runtime.doors.mcp.story import Story
from arcp.wire import messages as m

# No event says that a job waits for a message. So it is looked up soon after its log has gone
# quiet, and then less and less often.
_SOONEST = 0.05
_LATEST = 4.0
_STREAMS_AFTER = 10.0  # The SDK makes a stream of a reply that takes 15 seconds.
_SMALL_RESULT = 64 * 1024  # Even with each character escaped and given twice, it fits an event.
_FORMS_AT_ONCE = 8
_PROMPTS_AT_ONCE = 256 * 1024
_MOST_TRIES = 10  # A program may give the same misfit for ever.
_LEFT_TO_A_PARENT = 0.5  # It may answer its child's question itself.
_OF_WISHES = (events.InputRequired, events.Answered, events.Withdrawn, events.Received)


class Following:
    def __init__(
        self,
        context: ServerRequestContext[Any],
        jobs: Jobs,
        job_id: str,
        told: int | None,
        replies: dict[str, types.ElicitResult],
    ) -> None:
        """`told` and `replies` come with the later requests of a round trip."""
        self.story = Story(job_id)
        self._context = context
        self._jobs = jobs
        self._told = told
        self._began = time.monotonic()
        self._replies = replies
        self._refusals: dict[str, str | None] = {}
        self._progress = Progress(context, self.story, told or 0)
        self._asking = Asking(jobs, context.protocol_version, context.session.client_capabilities)
        self._forms: dict[str, asyncio.Task[None]] = {}
        self._stopped: asyncio.Future[types.InputRequiredResult | None]
        self._awaited: set[str] = set()
        self._descendants = Descendants(jobs, asking.descendants_in(replies))
        self._found_at: dict[str, float] = {}

    async def run(self) -> types.InputRequiredResult | None:
        """Returns nothing once the story has its end."""
        if self._told is None:
            await self._progress.note(f"Started {results.JOB_SCHEME}{self.story.job_id}")
        self._stopped = asyncio.get_running_loop().create_future()
        following = ProtectedTask(self._follow())
        try:
            done, _ = await asyncio.wait([following, self._stopped], return_when="FIRST_COMPLETED")
            return (following if following in done else self._stopped).result()
        finally:
            tasks = [following, *self._forms.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if not self._stopped.cancel():
                self._stopped.exception()

    async def _follow(self) -> types.InputRequiredResult | None:
        delay, looked_at = _SOONEST, time.monotonic()
        async with self._jobs.follow(self.story.job_id) as log:
            while True:
                before = log.position
                is_due = await self._read(log, delay) or log.position == before
                delay = min(2 * delay, _LATEST) if log.position == before else _SOONEST
                if self.story.end is None and (is_due or time.monotonic() > looked_at + _LATEST):
                    if (needed := await self._look(log)) is not None:
                        return needed
                    looked_at = time.monotonic()
                if self.story.end is not None:
                    return self._round_trip([]) if self._needs_a_plain_reply() else None

    def _needs_a_plain_reply(self) -> bool:
        """Clients bound the size of an event. The next request has no news, and so gets JSON."""
        context, story = self._context, self.story
        if context.request is None or context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return False
        is_a_stream = self._progress.has_sent or time.monotonic() > self._began + _STREAMS_AFTER
        is_large = story.result_size + story.said.length > _SMALL_RESULT
        return is_a_stream and is_large and self._told != story.position

    async def _read(self, log: Log, timeout: float) -> bool:
        """Returns whether what the job waits for may have changed."""
        news = self.story.take(await log.next(timeout))
        await self._progress.tell(news)
        return any(isinstance(event, _OF_WISHES) for _, event in news)

    async def _look(self, log: Log) -> types.InputRequiredResult | None:
        # A form that ends after this may have been answered later than the row was read.
        self._forms = {key: task for key, task in self._forms.items() if not task.done()}
        try:
            job = await self._jobs.describe(self.story.job_id)
            theirs = await self._descendants.wishes(job)
        except ARCPError:  # If the error lasts, the log will raise it too.
            return None
        while self.story.end is None and log.position < (job.log_length or 0):
            await self._read(log, _SOONEST)
        if self.story.end is not None:
            return None
        wishes = asking.wishes(self.story, job) + theirs
        if self._replies:
            await self._give_replies(wishes)
            return await self._look(log)
        mine = await self._own(wishes, job)
        if self._context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return self._round_trip(mine) if mine else None
        self._show(mine)
        return None

    async def _own(self, wishes: list[Wish], job: m.JobSummary) -> list[Wish]:
        """Those to put to the caller now. It is told whom the others wait for."""
        mine: list[Wish] = []
        room = _PROMPTS_AT_ONCE
        now = time.monotonic()
        self._found_at = {wish.key: self._found_at.get(wish.key, now) for wish in wishes}
        for wish in wishes:
            if wish.of_descendant and now < self._found_at[wish.key] + _LEFT_TO_A_PARENT:
                continue
            names = " or ".join(wish.approvers or ["the job's owner"])[:200]
            if wish.is_for_caller:
                if len(mine) < _FORMS_AT_ONCE and room > 0:
                    mine.append(wish)
                    room -= len(wish.prompt)
            elif self._jobs.is_alone:
                raise Unanswered.of(wish, f"only {names} may answer")
            else:
                await self._note_once(wish.key, f"Waiting for {names} to answer: {wish.prompt}")
        if job.status == "input_required" and not job.questions:  # The caller may not see them.
            await self._note_once("", "Waiting for others to answer")
        return mine

    async def _note_once(self, key: str, message: str) -> None:
        if key not in self._awaited:
            self._awaited.add(key)
            await self._progress.note(message)

    # At 2026-07-28 the forms are a result, and their replies come with the next request.

    def _round_trip(self, wishes: list[Wish]) -> types.InputRequiredResult:
        requests: types.InputRequests = {
            one.key: types.ElicitRequest(
                params=self._asking.request(one, self._refusals.get(one.key))
            )
            for one in wishes
        }
        return types.InputRequiredResult(
            input_requests=requests or None,
            request_state=f"{self.story.job_id}:{self.story.position}",
            _meta={results.JOB_ID: self.story.job_id},
        )

    async def _give_replies(self, wishes: list[Wish]) -> None:
        """One that ends the call does not cost the others. Those for closed forms are dropped."""
        replies, self._replies, errors = self._replies, {}, []
        for wish in wishes:
            if wish.key in replies:
                try:
                    self._refusals[wish.key] = await self._asking.give(wish, replies[wish.key])
                except ARCPError as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    # Before that, each form is a request to the client.

    def _show(self, wishes: list[Wish]) -> None:
        for key in self._forms.keys() - {wish.key for wish in wishes}:
            if not self._forms[key].cancelling():
                self._forms[key].cancel()  # The SDK has the client close the form.
        for wish in wishes:
            if wish.key not in self._forms:
                self._forms[wish.key] = ProtectedTask(self._ask(wish))
                self._forms[wish.key].add_done_callback(self._stop_at_an_error)

    def _stop_at_an_error(self, form: asyncio.Task[None]) -> None:
        if not form.cancelled() and (error := form.exception()) and not self._stopped.done():
            self._stopped.set_exception(error)

    async def _ask(self, wish: Wish) -> None:
        context, refusal = self._context, None
        for _ in range(_MOST_TRIES):
            form = self._asking.request(wish, refusal)
            try:
                reply = await context.session.elicit_form(
                    form.message, form.requested_schema, context.request_id
                )
            except (MCPError, ValidationError) as error:
                raise Unanswered.of(wish, f"the client's form failed: {error!s:.200}") from None
            if (refusal := await self._asking.give(wish, reply)) is None:
                return
        raise Unanswered.of(wish, f"no answer was taken: {refusal}")
