"""One agent with guarded tools in the harness, and the person who approves its calls."""

from typing import Any

import pytest

import arcp
from arcp import events
from arcp.testing import Harness
from tests.durable.deployment import events_of
from tests.support.waiting import soon

ANY_TOOL = {"tool.call": ["*"]}


class Desk:
    def __init__(self, harness):
        self.harness = harness
        self.job = None

    async def start(self, agent, *, lease=ANY_TOOL, budget=None, unload_after=60, **options):
        self._options = options
        self.session = await self.harness.connect(self._code(agent), unload_after=unload_after)
        self.job = await self.session.submit("agent", lease=lease, budget=budget)

    async def run(self, agent, **options):
        await self.start(agent, **options)
        return await self.result()

    def _code(self, agent):
        runtime = arcp.Runtime()
        runtime.agent(name="agent", **self._options)(agent)
        return runtime

    async def rest(self):
        """Wait until a durable job only waits, and is unloaded if that is due."""
        await soon(self.harness.advance(0))

    async def crash(self, agent=None):
        """With an `agent`, that code comes up."""
        await self.job.info()  # The reply comes after what the job has written.
        code = () if agent is None else (self._code(agent),)
        await soon(self.harness.restart(*code, crash=True))

    async def question(self, number=1):
        """A job with `retries` repeats an open question after a crash, which does not count."""

        async def find():
            asked = {}
            async for event in self.job.events():
                if isinstance(event, events.InputRequired):
                    asked[event.request_id] = event
                    if len(asked) == number:
                        return event
            raise AssertionError(f"it asked {asked}, and gave {await self.job.result()!r}")

        return await soon(find())

    async def answer(self, yes, number=1):
        await soon(self.job.answer((await self.question(number)).request_id, yes))

    async def result(self):
        return await soon(self.job.result())

    async def prompts(self):
        asked = await events_of(self.job, events.InputRequired)
        return list({one.request_id: one.prompt for one in asked}.values())

    async def log(self):
        """Each call's tool and arguments, with its result or the code of its error."""
        ends = {
            one.call_id: one.error["code"] if one.error else one.result
            for one in await events_of(self.job, events.ToolResult)
        }
        calls = await events_of(self.job, events.ToolCall)
        return [(one.tool, one.args, ends.get(one.call_id)) for one in calls]


@pytest.fixture
async def desk():
    async with Harness() as harness:
        yield Desk(harness)


class Till:
    """Its tools note each real run."""

    def __init__(self):
        self.paid = []

    def pay(self, dollars: int) -> str:
        self.paid.append(dollars)
        return f"paid {dollars}"

    def take(self, value: Any) -> None:
        self.paid.append(value)


@pytest.fixture
def till():
    return Till()


async def outcome(call):
    """The value, or the name of the exception."""
    try:
        return await call
    except Exception as error:
        return type(error).__name__
