"""The blocking handle on a job."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, overload

from arcp.blocking.portal import Portal
from arcp.client.job import Job as AsyncJob
from arcp.events import Event
from arcp.units import Duration, seconds
from arcp.values import Credential, JobInfo

T = TypeVar("T")


class Job:
    """`arcp.Job`, blocking. Ctrl-C ends a wait and leaves the job running."""

    def __init__(self, portal: Portal, job: AsyncJob) -> None:
        self.id: str = job.id
        self.agent: str = job.agent
        self.lease: dict[str, list[str]] = job.lease
        self.trace_id: str | None = job.trace_id
        self._portal = portal
        self._job = job

    def __repr__(self) -> str:
        return repr(self._job)

    @property
    def credentials(self) -> list[Credential]:
        """As `arcp.Job.credentials`."""
        return self._job.credentials

    @overload
    def result(self, type: None = None, *, timeout: Duration | None = None) -> Any: ...
    @overload
    def result(self, type: type[T], *, timeout: Duration | None = None) -> T: ...
    def result(self, type: Any = None, *, timeout: Duration | None = None) -> Any:
        """Wait for the job to end; raise its `ARCPError` unless it succeeded.

        After `timeout` it raises the built-in `TimeoutError`, and the job runs on.
        """
        if timeout is None:
            return self._portal.call(self._job.result, type)
        limit = seconds(timeout, "timeout", zero=True)

        async def wait() -> Any:
            try:
                async with asyncio.timeout(limit):
                    await self._job._wait_for_end()
            except TimeoutError:
                raise TimeoutError(f"job {self.id} did not end within {limit:g} s") from None
            return await self._job._read_result(type)  # A large one takes turns of the loop.

        return self._portal.call(wait)

    def events(self) -> Iterator[Event]:
        """The job's events from the first, until it ends, however it ends."""
        events = self._job._events()
        return self._portal.iterate(events, ahead=64, weigh=lambda _: len(events.last_body))

    def stream(self) -> Iterator[bytes]:
        """The result's bytes as they come, in constant memory. Raises if the job fails."""
        return self._portal.iterate(self._job.stream(), ahead=16, weigh=len)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `stream()` to `path`, which is left as it was unless the job succeeds."""
        return self._portal.call(self._job.save, path)

    def info(self) -> JobInfo:
        """`arcp.Job.info`, blocking."""
        return self._portal.call(self._job.info)

    @overload
    def input(self, type: None = None) -> Any: ...
    @overload
    def input(self, type: type[T]) -> T: ...
    def input(self, type: Any = None) -> Any:
        """`arcp.Job.input`, blocking."""
        return self._portal.call(self._job.input, type)

    def rerun(self, *, keep_steps: bool = False, idempotency_key: str | None = None) -> "Job":
        """`arcp.Job.rerun`, blocking."""
        rerun = self._job.rerun
        job = self._portal.call(rerun, keep_steps=keep_steps, idempotency_key=idempotency_key)
        return Job(self._portal, job)

    def delete(self) -> None:
        """`arcp.Job.delete`, blocking."""
        self._portal.call(self._job.delete)

    def cancel(self, reason: str = "cancelled by the caller") -> None:
        """`arcp.Job.cancel`, blocking."""
        self._portal.call(self._job.cancel, reason)

    def answer(self, request_id: str, value: Any) -> None:
        """`arcp.Job.answer`, blocking."""
        self._portal.call(self._job.answer, request_id, value)

    def send(self, value: Any) -> None:
        """`arcp.Job.send`, blocking."""
        self._portal.call(self._job.send, value)
