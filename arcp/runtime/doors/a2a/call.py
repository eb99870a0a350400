"""One request to one agent."""

from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field

from arcp.errors import ARCPError
from arcp.runtime.doors.a2a.bodies import Content
from arcp.runtime.doors.visit import Visit
from arcp.runtime.rules import access
from arcp.store.rows import JobRow


@dataclass
class Call:
    visit: Visit
    agent: str  # It is spelled as in the path, with or without a version.
    content: Content = field(default_factory=Content)
    refusal: ARCPError | None = None  # The SDK was given it as an A2A error.
    cleanups: AsyncExitStack = field(default_factory=AsyncExitStack)

    def __post_init__(self) -> None:
        self.desk = self.visit.desk
        self.caller = self.desk.caller
        self.service = self.desk.service
        self.url = f"{self.visit.root_url}a2a/{self.agent}"

    async def job(self, task_id: str) -> JobRow:
        """The row as it is now. Another agent's job is not found."""
        async with self.desk.turn_to_read():
            job = await self.service.directory.find(self.caller, task_id)
        if self.agent not in (job.agent, job.agent.partition("@")[0]):
            raise access.no_such_job(task_id)
        return job


current: ContextVar[Call] = ContextVar("arcp.a2a.call")
