"""What the tests of hooks share."""

import asyncio

from arcp.store.hook_calls import HookCalls
from arcp.testing import sample_runtime
from tests.support.waiting import until


class Heard:
    """Hooks that note each call, and fail while they are `broken`."""

    def __init__(self, *, broken=False):
        self.broken = broken
        self.tries = 0
        self.ends = []
        self.questions = []

    def on(self, runtime, name="heard"):
        runtime.on("end", name=name)(self._end)
        runtime.on("question", name=name)(self._question)
        return runtime

    def runtime(self, *agents, **settings):
        runtime = self.on(sample_runtime(**settings))
        for agent in agents:
            runtime.agent(agent)
        return runtime

    async def _end(self, job):
        self._try()
        self.ends.append(job)

    async def _question(self, job, question):
        self._try()
        self.questions.append((job, question))

    def _try(self):
        self.tries += 1
        if self.broken:
            raise ConnectionError("the receiver is down")

    @property
    def ended(self):
        return sorted(job.id for job in self.ends)

    async def end_of(self, job):
        id = getattr(job, "id", job)
        (info,) = await until(lambda: [one for one in self.ends if one.id == id])
        return info


async def owed(served):
    return await HookCalls(served.node.store.database).count()


async def paid(served):
    """Wait until no call is owed, so that none can come later."""

    async def nothing_is_owed():
        await served.node.committed()
        return not await owed(served)

    await until(nothing_is_owed)


async def failures(served, count):
    """Wait until the store has that many failures on record."""

    async def are_stored():
        rows = await served.node.store.database.rows("SELECT failures FROM arcp_hook_calls")
        return sum(row[0] for row in rows) == count

    await until(are_stored)


async def forever(input=None):
    await asyncio.Event().wait()
