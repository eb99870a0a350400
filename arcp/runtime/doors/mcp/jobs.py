"""What the tools need of a runtime. The door has it from its desk, `arcp mcp` from a session."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from msgspec import Raw

from arcp.errors import InvalidRequest
from arcp.wire import messages as m

# The SDK encodes a reply in one call, during which nobody else is served.
LARGEST_VALUE = 4 * 1024 * 1024

Schema = dict[str, Any]
Record = tuple[int, m.JobEvent | m.JobEnd]  # The number is its position.


class Agent(NamedTuple):
    target: str  # A submit names this. It has a version if the caller may not run the default.
    description: str | None
    input_schema: Schema | None
    output_schema: Schema | None
    input_optional: bool


class Log(Protocol):
    """A job's log, as far as the caller may see it."""

    @property
    def position(self) -> int:
        """It has been read up to here."""

    async def next(self, timeout: float | None) -> Sequence[Record]:
        """The next records, or none after `timeout`."""


class Jobs(Protocol):
    """Each call is one known caller's, and raises the service's refusals."""

    is_alone: bool  # No other process can reach the jobs.

    async def agents(self) -> Sequence[Agent]: ...

    async def submit(self, agent: str, input: Raw, key: str | None, trace: str | None) -> str:
        """Returns the job's id."""

    def withdraw(self, submitting: asyncio.Task[None]) -> None:
        """That task's call is cancelled. Unless it submits nothing, it must still get the id."""

    async def page(self, request: m.ListJobs) -> m.Jobs: ...

    async def describe(self, job_id: str) -> m.JobSummary: ...

    def follow(self, job_id: str, after: int = 0) -> AbstractAsyncContextManager[Log]: ...

    async def answer(self, job_id: str, question_id: str, value: Raw) -> None: ...

    async def send(self, job_id: str, message_id: str, value: Raw) -> None: ...

    async def cancel(self, job_id: str, reason: str) -> None: ...

    async def artifact(self, uri: str) -> tuple[bytes, str]:
        """Its data and content type. Call `require_small` before the data is read."""

    def gathering(self, size: int) -> AbstractAsyncContextManager[object]:
        """Hold it around the reading of a value for a reply. Large ones may have to take turns."""


def require_small(uri: str, size: int) -> None:
    if size > LARGEST_VALUE:
        raise InvalidRequest(
            f"{uri} takes {size} bytes, and MCP carries at most {LARGEST_VALUE}; read it with "
            f"`arcp artifact get {uri} -o FILE`"
        )
