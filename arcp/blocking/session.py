"""The blocking session."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, overload

from arcp.blocking.background import background
from arcp.blocking.job import Job
from arcp.blocking.portal import Portal, in_caller, told_to_caller
from arcp.blocking.sources import Source, as_async
from arcp.client.artifacts import OnProgress
from arcp.client.invocation import OnEvent, OnInput
from arcp.client.session import Session as AsyncSession
from arcp.client.submission import SubmitOptions
from arcp.units import Duration
from arcp.values import AgentInfo, ArtifactRef, JobInfo, NodeInfo, QuotaInfo, ScheduleInfo, Usage

T = TypeVar("T")


class Session:
    """`arcp.Session`, blocking. Any number of threads may share it.

    Callbacks run in the thread that made the call, and may use the session.
    """

    def __init__(self, portal: Portal, session: AsyncSession) -> None:
        self._portal = portal
        self._session = session
        background.close_at_exit(session.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def agents(self) -> list[AgentInfo]:
        """As `arcp.Session.agents`."""
        return self._session.agents

    @property
    def features(self) -> frozenset[str]:
        """As `arcp.Session.features`."""
        return self._session.features

    @property
    def principal(self) -> str | None:
        """As `arcp.Session.principal`."""
        return self._session.principal

    @property
    def dialect(self) -> str:
        """As `arcp.Session.dialect`."""
        return self._session.dialect

    def close(self) -> None:
        """End the session. Its jobs run on; waits on them raise `Unavailable`."""
        if not self._portal.inherited:
            self._portal.call(self._session.close)
            background.closed(self._session.close)

    def submit(self, agent: str, input: Any = None, **options: Unpack[SubmitOptions]) -> Job:
        """Start a job of `agent` (`name` or `name@version`) and return once it is accepted."""
        return Job(self._portal, self._portal.call(self._session.submit, agent, input, **options))

    @overload
    def invoke(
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
    def invoke(
        self,
        agent: str,
        input: Any = None,
        *,
        result_type: None = None,
        on_event: OnEvent = None,
        on_input: OnInput = None,
        **options: Unpack[SubmitOptions],
    ) -> Any: ...
    def invoke(
        self,
        agent: str,
        input: Any = None,
        *,
        result_type: Any = None,
        on_event: OnEvent = None,
        on_input: OnInput = None,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        """Submit a job and return its result. Ctrl-C, or a callback that raises, cancels the job.

        `on_event` sees each event; `on_input` returns the answer to each question.
        """
        return self._portal.call(
            lambda: self._session.invoke(
                agent,
                input,
                result_type=result_type,
                on_event=None if on_event is None else in_caller(on_event),
                on_input=None if on_input is None else in_caller(on_input),
                **options,
            )
        )

    def subscribe(self, job_id: str, *, history: bool = True) -> Job:
        """A handle on a job, running or finished. Without `history`, events start from now."""
        job = self._portal.call(self._session.subscribe, job_id, history=history)
        return Job(self._portal, job)

    def jobs(
        self,
        *,
        status: str | Iterable[str] | None = None,
        agent: str | None = None,
        created_after: datetime | str | None = None,
        labels: Mapping[str, str] | None = None,
        principal: str | None = None,
        roots: bool = False,
    ) -> Iterator[JobInfo]:
        """The jobs that this principal may see, fetched a page at a time."""
        listed = self._session.jobs(
            status=status,
            agent=agent,
            created_after=created_after,
            labels=labels,
            principal=principal,
            roots=roots,
        )
        return self._portal.iterate(listed, ahead=100)

    def usage(
        self,
        *,
        since: date | str | None = None,
        until: date | str | None = None,
        by: str | Iterable[str] = ("principal", "agent"),
        principal: str | None = None,
    ) -> list[Usage]:
        """`arcp.Session.usage`, blocking."""
        usage = self._session.usage
        return self._portal.call(usage, since=since, until=until, by=by, principal=principal)

    def quotas(self) -> list[QuotaInfo]:
        """`arcp.Session.quotas`, blocking."""
        return self._portal.call(self._session.quotas)

    def schedules(self) -> list[ScheduleInfo]:
        """`arcp.Session.schedules`, blocking."""
        return self._portal.call(self._session.schedules)

    def nodes(self) -> list[NodeInfo]:
        """`arcp.Session.nodes`, blocking."""
        return self._portal.call(self._session.nodes)

    def put_artifact(
        self,
        data: Source,
        *,
        content_type: str | None = None,
        ttl: Duration | None = None,
        name: str | None = None,
        on_progress: OnProgress = None,
    ) -> ArtifactRef:
        """Store bytes, text, a `Path`'s content, an open file or an iterable of bytes."""
        return self._portal.call(
            self._session.put_artifact,
            as_async(data),
            content_type=content_type,
            ttl=ttl,
            name=name,
            on_progress=_progress(on_progress),
        )

    def fetch_artifact(self, ref: object) -> bytes:
        """`arcp.Session.fetch_artifact`, blocking."""
        return self._portal.call(self._session.fetch_artifact, ref)

    def save_artifact(
        self, ref: object, path: str | os.PathLike[str], *, on_progress: OnProgress = None
    ) -> Path:
        """`arcp.Session.save_artifact`, blocking."""
        save = self._session.save_artifact
        return self._portal.call(save, ref, path, on_progress=_progress(on_progress))

    def release_artifact(self, ref: object) -> None:
        """`arcp.Session.release_artifact`, blocking."""
        self._portal.call(self._session.release_artifact, ref)


def _progress(callback: OnProgress) -> Callable[..., None] | None:
    return None if callback is None else told_to_caller(callback)
