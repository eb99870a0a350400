"""The calls that a program makes."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, overload

from arcp import pieces
from arcp.client import artifacts, listing, submission
from arcp.client.artifacts import OnProgress
from arcp.client.channel import Channel
from arcp.client.feed import Feed
from arcp.client.foreign import ForeignWatch
from arcp.client.invocation import OnEvent, OnInput, attend
from arcp.client.job import Job
from arcp.client.pending import Request
from arcp.client.submission import SubmitOptions
from arcp.errors import ARCPError, Cancelled
from arcp.units import Duration, seconds, utc_text
from arcp.values import AgentInfo, ArtifactRef, JobInfo, NodeInfo, artifact_id, artifact_ref
from arcp.wire import features
from arcp.wire import messages as m

T = TypeVar("T")


class Session:
    """A conversation with one runtime, from `arcp.connect`. Any number of tasks may share it.

    Every call ends with its value or an `ARCPError`; once the session is gone, `Unavailable`.
    """

    def __init__(self, channel: Channel, on_close: Callable[[], Awaitable[None]] | None) -> None:
        self._channel = channel
        self._exchange = channel.exchange
        self._on_close = on_close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def agents(self) -> list[AgentInfo]:
        """The agents that this principal may run, as of the latest handshake."""
        return list(self._exchange.terms.agents)

    @property
    def features(self) -> frozenset[str]:
        """The features that both sides have."""
        return self._exchange.terms.features

    @property
    def dialect(self) -> str:
        """The one that is spoken: `"v1"` or `"rfc1"`."""
        return self._channel.dialect.name

    async def close(self) -> None:
        """End the session. Its jobs run on; waits on them raise `Unavailable`."""
        on_close, self._on_close = self._on_close, None
        try:
            await self._channel.close()
        finally:
            if on_close is not None:
                await on_close()

    async def submit(self, agent: str, input: Any = None, **options: Unpack[SubmitOptions]) -> Job:
        """Start a job of `agent` (`name` or `name@version`) and return once it is accepted.

        `lease` and `budget` say what it may do. Three clocks apply. `expires_in`, `expires_at`
        and `max_runtime` limit the run, from acceptance. A question from the agent has its own
        deadline. `ttl` is how long the result is kept from the finish, and never ends a job.
        A repeat with the same `idempotency_key` returns the first job.
        """
        request = self._start_submit(agent, input, options, keeps_events=True)
        await self._exchange.table.wait(request)
        return Job(self._channel, request.feed)

    @overload
    async def invoke(
        self,
        agent: str,
        input: Any = None,
        *,
        result_type: type[T],
        on_event: OnEvent = None,
        on_input: OnInput = None,
        **options: Unpack[SubmitOptions],
    ) -> T: ...
    @overload
    async def invoke(
        self,
        agent: str,
        input: Any = None,
        *,
        result_type: None = None,
        on_event: OnEvent = None,
        on_input: OnInput = None,
        **options: Unpack[SubmitOptions],
    ) -> Any: ...
    async def invoke(
        self,
        agent: str,
        input: Any = None,
        *,
        result_type: Any = None,
        on_event: OnEvent = None,
        on_input: OnInput = None,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        """Submit a job and return its result. Cancelling the call cancels the job.

        `on_event` sees each event; `on_input` returns the answer to each question. Either may be
        async. If one raises, the job is cancelled and the exception passes on.
        """
        attended = on_event is not None or on_input is not None
        request = self._start_submit(agent, input, options, keeps_events=attended)
        try:
            await self._exchange.table.wait(request)
            job = Job(self._channel, request.feed)
            if attended:
                await attend(job, on_event, on_input)
            return await job.result(result_type)
        except BaseException:
            self._exchange.abandon(request)
            raise

    def _start_submit(
        self, agent: str, input: Any, options: SubmitOptions, *, keeps_events: bool
    ) -> Request:
        request = submission.build(self._exchange, agent, input, options)
        request.feed = Feed(submitted=True, keeps_events=keeps_events, position=0)
        self._exchange.start(request)
        return request

    async def subscribe(self, job_id: str, *, history: bool = True) -> Job:
        """A handle on a job, running or finished. Without `history`, events start from now."""
        exchange = self._exchange
        exchange.require(features.SUBSCRIBE, "subscriptions")
        known = exchange.table.get(job_id)
        if isinstance(known, ForeignWatch):
            # A second subscription's frames could not be told apart.
            return await self._share(known.feeds[0], job_id, history)
        feed = Feed(submitted=False, keeps_events=True, position=0 if history else None)
        request = exchange.new_request(m.Subscribe(job_id, history, 0 if history else None), job_id)
        request.feed = feed
        exchange.watch(job_id, feed)  # first: some runtimes send the history before the reply
        exchange.start(request)
        try:
            feed.opening = await exchange.table.wait(request)
        except BaseException as error:
            refused = isinstance(error, ARCPError) and request.id not in exchange.unanswered
            exchange.unwatch(job_id, feed, Cancelled("the subscription was given up"))
            if not refused and exchange.table.get(job_id) is None:
                exchange.reader.unwatched.append(job_id)
                exchange.notify(m.Unsubscribe(job_id))
            raise
        return Job(self._channel, feed)

    async def _share(self, feed: Feed, job_id: str, history: bool) -> Job:
        feed.keeps_events = True
        while feed.opening is None:
            asking = [e for e in self._exchange.table if isinstance(e, Request) and e.feed is feed]
            if asking:
                await asyncio.wait([asking[0].outcome])
            elif feed.outcome is None:
                await asyncio.sleep(0)  # the first caller has its reply, and runs next
            else:
                return await self.subscribe(job_id, history=history)
        return Job(self._channel, feed)

    def jobs(
        self,
        *,
        status: str | Iterable[str] | None = None,
        agent: str | None = None,
        created_after: datetime | str | None = None,
    ) -> AsyncGenerator[JobInfo, None]:
        """The jobs that this principal may see, fetched a page at a time."""
        statuses = [status] if isinstance(status, str) else list(status or ()) or None
        after = None if created_after is None else utc_text(created_after, "created_after")
        return listing.jobs(self._exchange, m.JobFilter(statuses, agent, after))

    async def nodes(self) -> list[NodeInfo]:
        """The processes that make up the runtime."""
        return await listing.nodes(self._exchange)

    async def put_artifact(
        self,
        data: pieces.Source,
        *,
        content_type: str | None = None,
        ttl: Duration | None = None,
        on_progress: OnProgress = None,
    ) -> ArtifactRef:
        """Store bytes, text, a `Path`'s content or an async iterable of bytes.

        It is kept for `ttl`, and for as long as a live job's input refers to it. `on_progress`
        gets the bytes moved so far and the total, if known.
        """
        keep = None if ttl is None else seconds(ttl, "ttl")
        return await artifacts.put(self._exchange, data, content_type, keep, on_progress)

    async def fetch_artifact(self, ref: object) -> bytes:
        """An artifact's bytes, checked against their hash. `ref` may also be a URI."""
        async with aclosing(artifacts.fetch(self._exchange, artifact_ref(ref), None)) as blocks:
            return b"".join([block async for block in blocks])

    async def save_artifact(
        self, ref: object, path: str | os.PathLike[str], *, on_progress: OnProgress = None
    ) -> Path:
        """Stream an artifact to `path`, which appears only once its hash has been checked."""
        blocks = artifacts.fetch(self._exchange, artifact_ref(ref), on_progress)
        return await pieces.save(blocks, path)

    async def release_artifact(self, ref: object) -> None:
        """Drop an artifact, once no live job's input refers to it."""
        self._exchange.require(features.ARTIFACTS, "artifacts")
        await self._exchange.call(m.ReleaseArtifact(artifact_id(artifact_ref(ref))))
