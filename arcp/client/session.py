"""The calls that a program makes."""

import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from datetime import date, datetime
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, overload

from arcp import pieces, typed
from arcp.client import artifacts, listing, submission, subscription, usage
from arcp.client.artifacts import OnProgress
from arcp.client.channel import Channel
from arcp.client.exchange import Exchange
from arcp.client.invocation import OnEvent, OnInput, run_callbacks
from arcp.client.job import Job
from arcp.client.pending import Feed
from arcp.client.submission import SubmitOptions
from arcp.client.succession import Succession
from arcp.labels import checked as checked_labels
from arcp.units import Duration, seconds, utc_text
from arcp.values import (
    AgentInfo,
    ArtifactRef,
    JobInfo,
    NodeInfo,
    QuotaInfo,
    ScheduleInfo,
    Usage,
    artifact_id,
    artifact_ref,
)
from arcp.wire import features
from arcp.wire import messages as m

T = TypeVar("T")


class Session:
    """A conversation with one runtime, from `arcp.connect`. Any number of tasks may share it.

    Every call ends with its value or an `ARCPError`; once the session is gone, `Unavailable`.
    """

    def __init__(
        self,
        lines: Succession,
        max_result_size: int,
        on_close: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._lines = lines
        self._max_result_size = max_result_size
        self._on_close = on_close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _channel(self) -> Channel:
        return self._lines.current.channel

    @property
    def _exchange(self) -> Exchange:
        return self._lines.current.exchange

    @property
    def agents(self) -> list[AgentInfo]:
        """The agents that this principal may run, as of the latest handshake."""
        return list(self._exchange.terms.agents)

    @property
    def features(self) -> frozenset[str]:
        """The features that both sides have."""
        return self._exchange.terms.features

    @property
    def principal(self) -> str | None:
        """The name by which the runtime knows this caller, or `None` if it does not tell."""
        return self._exchange.terms.principal

    @property
    def dialect(self) -> str:
        """The one that is spoken: `"v1"` or `"rfc1"`."""
        return self._exchange.dialect.name

    async def close(self) -> None:
        """End the session. Its jobs run on; waits on them raise `Unavailable`."""
        on_close, self._on_close = self._on_close, None
        try:
            await self._lines.close()
        finally:
            if on_close is not None:
                await on_close()

    async def submit(self, agent: str, input: Any = None, **options: Unpack[SubmitOptions]) -> Job:
        """Start a job of `agent` (`name` or `name@version`) and return once it is accepted.

        `lease` and `budget` say what it may do. Three clocks apply. `expires_in`, `expires_at`
        and `max_runtime` limit the run, from acceptance. A question from the agent has its own
        deadline. `ttl` is how long the result is kept from the finish, and never ends a job.
        A repeat with the same `idempotency_key` returns the first job. `trace_id` joins the job to
        a trace. Of this principal's queued jobs, one with a higher `priority` starts first.

        `labels` are texts by which `jobs` finds it. With `start_at` or `delay` it is `pending`
        until then, and `expires_in` and `max_runtime` count from that time.
        """
        feed = Feed(submitted=True, keeps_events=True, position=0)
        line = self._lines.current
        if line.reader.wear is not None:
            line = await self._lines.with_room()
        request = submission.start(line.exchange, line.tracker, agent, input, options, feed)
        await line.exchange.table.wait(request)
        assert request.feed is not None  # It may be another now, which an earlier handle has too.
        return Job(line.exchange, request.feed, self._max_result_size)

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

        `on_event` sees each event; `on_input` returns the answer to each question, unless that
        is for other approvers. Either may be async. If one raises, the job is cancelled and the
        exception passes on.
        """
        if result_type is not None:
            typed.decoder(result_type)  # No job is to run for a result that could not be read.
        has_callbacks = on_event is not None or on_input is not None
        feed = Feed(submitted=True, keeps_events=has_callbacks, position=0)
        line = self._lines.current
        if line.reader.wear is not None:
            line = await self._lines.with_room()
        request = submission.start(line.exchange, line.tracker, agent, input, options, feed)
        try:
            await line.exchange.table.wait(request)
            assert request.feed is not None
            job = Job(line.exchange, request.feed, self._max_result_size)
            if has_callbacks:
                await run_callbacks(job, on_event, on_input)
            return await job.result(result_type)
        except BaseException:
            line.exchange.abandon(request)
            raise

    async def subscribe(self, job_id: str, *, history: bool = True) -> Job:
        """A handle on a job, running or finished. Without `history`, events start from now."""
        line = await self._lines.with_room()
        feed = await subscription.subscribe(
            line.exchange, line.attribution, job_id, history=history
        )
        return Job(line.exchange, feed, self._max_result_size)

    def jobs(
        self,
        *,
        status: str | Iterable[str] | None = None,
        agent: str | None = None,
        created_after: datetime | str | None = None,
        labels: Mapping[str, str] | None = None,
        principal: str | None = None,
        roots: bool = False,
    ) -> AsyncGenerator[JobInfo, None]:
        """The jobs that this principal may see, newest first, fetched a page at a time.

        A job must have all of `labels`. `principal` is its owner, and `roots` leaves out children.
        """
        statuses = [status] if isinstance(status, str) else list(status or ()) or None
        after = None if created_after is None else utc_text(created_after, "created_after")
        wanted = m.JobFilter(statuses, agent, after, principal=principal, roots=bool(roots))
        wanted.labels = None if labels is None else checked_labels(labels) or None
        return listing.jobs(self._exchange, wanted)

    async def usage(
        self,
        *,
        since: date | str | None = None,
        until: date | str | None = None,
        by: str | Iterable[str] = ("principal", "agent"),
        principal: str | None = None,
    ) -> list[Usage]:
        """What this principal, and those whose jobs it may watch, have spent. It outlasts `ttl`.

        It counts whole days in UTC, from `since` up to but not including `until`. `by` is any of
        `"principal"`, `"agent"`, `"day"` and `"month"`.
        """
        return await usage.rows(self._exchange, since, until, by, principal)

    async def quotas(self) -> list[QuotaInfo]:
        """This principal's quotas, with what it has spent of each."""
        return await usage.quotas(self._exchange)

    async def schedules(self) -> list[ScheduleInfo]:
        """The schedules of this principal, and of those whose jobs it may watch."""
        return await listing.schedules(self._exchange)

    async def nodes(self) -> list[NodeInfo]:
        """The processes that make up the runtime."""
        return await listing.nodes(self._exchange)

    async def put_artifact(
        self,
        data: pieces.Source,
        *,
        content_type: str | None = None,
        ttl: Duration | None = None,
        name: str | None = None,
        on_progress: OnProgress = None,
    ) -> ArtifactRef:
        """Store bytes, text, a `Path`'s content or an async iterable of bytes.

        It is kept for `ttl`, and for as long as a live job's input refers to it. `name` is a plain
        file name for its readers, by default a `Path`'s own. `on_progress` gets the bytes moved so
        far and the total, if known.
        """
        keep = None if ttl is None else seconds(ttl, "ttl")
        return await artifacts.put(self._exchange, data, content_type, keep, name, on_progress)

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
