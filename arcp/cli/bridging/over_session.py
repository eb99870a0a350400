"""What the MCP tools need of a runtime, from a client's session."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext

from msgspec import Raw

from arcp.cli.calling.needs import Grant
from arcp.cli.display.output import Output
from arcp.client import submission
from arcp.client.invocation import offer
from arcp.client.job import Job
from arcp.client.pending import Feed, PendingTable, Request
from arcp.client.results import Batches
from arcp.client.session import Session
from arcp.client.submission import SubmitOptions
from arcp.errors import ARCPError, Cancelled, InvalidRequest, Unavailable
from arcp.lease import Lease
from arcp.runtime.doors.mcp.jobs import Agent, Log, Record, require_small
from arcp.values import AgentInfo, ArtifactRef, artifact_id
from arcp.wire import features, teams
from arcp.wire import messages as m

_MOST_HANDLES = 64
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 2.0


class OverSession:
    """A desktop client keeps it for days, so a session that is lost for good is replaced."""

    def __init__(
        self,
        session: Session,
        reopen: Callable[[], Awaitable[Session]] | None,
        lease: Lease,
        grants_needs: bool,
        output: Output,
    ) -> None:
        self.is_alone = reopen is None
        self._session = session
        self._reopen = reopen
        self._lease = lease
        self._grants_needs = grants_needs
        self._output = output
        self._opening = asyncio.Lock()
        self._handles: dict[str, Job] = {}
        self._agents: tuple[object, list[Agent]] = (None, [])

    async def aclose(self) -> None:
        await self._session.close()

    async def _live(self) -> Session:
        async with self._opening:
            if self._reopen is not None and self._session._exchange.table.drained is not None:
                lost, self._session, self._handles = self._session, await self._reopen(), {}
                await lost.close()
        return self._session

    async def agents(self) -> Sequence[Agent]:
        session = await self._live()
        if (terms := session._exchange.terms) is not self._agents[0]:  # Each handshake has its own.
            self._agents = terms, [await _agent_of(session, one) for one in session.agents]
        return self._agents[1]

    async def submit(self, agent: str, input: Raw, key: str | None, trace: str | None) -> str:
        session = await self._live()
        grant = Grant(session, agent, self._lease, self._output) if self._grants_needs else None
        if grant:
            grant.announce()
        lease = grant.lease if grant else self._lease
        options = SubmitOptions(lease=lease, idempotency_key=key, trace_id=trace)
        line, feed = (
            await session._lines.with_room(),
            Feed(submitted=True, keeps_events=True, position=0),
        )
        request = submission.start(
            line.exchange, line.tracker, agent, input, options, feed, not lease
        )
        await self._accepted(line.exchange.table, request)
        assert request.feed is not None
        job = self._keep(Job(line.exchange, request.feed, session._max_result_size))
        if grant:
            grant.report(job)
        return job.id

    def withdraw(self, submitting: asyncio.Task[None]) -> None:
        submitting.cancel()

    async def _accepted(self, table: PendingTable, submit: Request) -> None:
        """A cancel drops a submit that has yet to be sent. Any other must still name its job."""
        try:
            await submit.change()
        except asyncio.CancelledError:
            if submit.sent_to is None:
                table.give_up(submit, Cancelled("the call was cancelled"))
                raise
            try:
                await table.wait(submit)
            except (ARCPError, asyncio.CancelledError) as error:
                submit.abandon()  # A reply that comes late still has its job cancelled.
                if table.drained or not isinstance(error, ARCPError) or error.retryable:
                    self._warn("The job of a cancelled call may have started: see `arcp jobs`")
                raise
        await table.wait(submit)

    def _warn(self, message: str) -> None:
        self._output.note((message, "yellow"))

    def _keep(self, job: Job) -> Job:
        """A handle has its job's whole log on disk, so a round trip need not fetch that again."""
        self._handles.pop(job.id, None)
        self._handles[job.id] = job
        if len(self._handles) > _MOST_HANDLES:
            del self._handles[next(iter(self._handles))]
        return job

    async def _handle(self, job_id: str) -> Job:
        session = await self._live()
        return self._keep(self._handles.get(job_id) or await session.subscribe(job_id))

    async def page(self, request: m.ListJobs) -> m.Jobs:
        exchange = (await self._live())._exchange
        exchange.require(features.LIST_JOBS, "listing jobs")
        page: m.Jobs = await exchange.call(request)
        return page

    async def describe(self, job_id: str) -> m.JobSummary:
        if features.DETAILS in (await self._live()).features:
            page = await self.page(m.ListJobs(m.JobFilter(job_id=job_id)))
            assert page.jobs
            return page.jobs[0]
        job = await self._handle(job_id)  # Such a runtime would have to list all its jobs.
        length = (job._feed.position or 0) + (job._feed.outcome is not None)
        return m.JobSummary(job.id, job.agent, "running", log_length=length)

    @asynccontextmanager
    async def follow(self, job_id: str, after: int = 0) -> AsyncIterator[Log]:
        yield _Log((await self._handle(job_id))._feed, after)

    async def answer(self, job_id: str, question_id: str, value: Raw) -> None:
        job = await self._handle(job_id)
        await offer(lambda: job.answer(question_id, value))

    async def send(self, job_id: str, message_id: str, value: Raw) -> None:
        exchange = (await self._live())._exchange
        await offer(lambda: exchange.call(m.Send(message_id, value), job_id))

    async def cancel(self, job_id: str, reason: str) -> None:
        """No client hears of a failure, so it tries for as long as the command runs."""
        pause = _FIRST_PAUSE
        while True:
            try:
                return await (await self._handle(job_id)).cancel(reason)
            except InvalidRequest:  # The job has ended.
                raise
            except (ARCPError, asyncio.CancelledError) as error:
                if isinstance(error, ARCPError) and error.retryable and not self.is_alone:
                    if pause == _FIRST_PAUSE:
                        self._warn(
                            f"{job_id} is not cancelled yet: {error}; trying until this ends"
                        )
                else:
                    self._warn(f"{job_id} may still run: try `arcp cancel {job_id}`")
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def artifact(self, uri: str) -> tuple[bytes, str]:
        session = await self._live()
        session._exchange.require(features.ARTIFACTS, "artifacts")
        fetch = m.FetchArtifact(artifact_id(ArtifactRef(uri)))
        first: m.ArtifactData = await session._exchange.call(fetch)
        require_small(uri, first.size)
        is_whole = len(first.data) == first.size
        return first.data if is_whole else await session.fetch_artifact(uri), first.content_type

    def gathering(self, size: int) -> nullcontext[None]:
        return nullcontext()  # Nobody else is served here.


async def _agent_of(session: Session, info: AgentInfo) -> Agent:
    is_ours = features.TEAMS in session.features
    target = f"{info.name}@{info.versions[0]}" if is_ours and not info.default else info.name
    is_optional = True
    if is_ours and info.input_schema:
        more: teams.AgentDescription = await session._exchange.call(teams.DescribeAgent(target))
        is_optional = bool(more.input_optional)
    return Agent(target, info.description, info.input_schema, info.output_schema, is_optional)


class _Log:
    """It numbers the records that it has, which lack those that the caller may not see."""

    def __init__(self, feed: Feed, after: int) -> None:
        self.position = 0
        self._after = after
        self._feed = feed
        self._batches = Batches(feed)
        self._count = 0

    async def next(self, timeout: float | None) -> Sequence[Record]:
        feed = self._feed
        while not (batch := self._batches.take()):
            if not feed.read(self._count) and (feed.position or 0) > self.position:
                self.position = feed.position or 0
                return []
            try:
                async with asyncio.timeout(timeout):
                    if not await self._batches.wait():
                        return [(self._count + 1, self._end())]
            except TimeoutError:
                return []
        records = list(enumerate(batch, self._count + 1))
        self._count += len(batch)
        self.position = max(self.position, self._count)
        return [record for record in records if record[0] > self._after]

    def _end(self) -> m.JobEnd:
        if isinstance(end := self._feed.outcome, ARCPError):
            raise Unavailable(end.message, code=end.code)
        assert end is not None
        return end
