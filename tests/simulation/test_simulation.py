"""A mixed workload, with the link cut at every frame and the runtime crashed at every commit.

The clock is manual and the links are in memory. Each run meets one fault, a step later than the
run before, until a run ends without reaching its fault.
"""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest

import arcp
from arcp.client.channel import Options
from arcp.client.connect import open_session
from arcp.store.sqlite import Sqlite
from arcp.testing import ManualClock, sample_runtime
from arcp.transport import memory
from tests.support.probe import probe
from tests.support.waiting import collect, soon, until


class World:
    def __init__(self, path, seed, fault, step):
        self.fault, self.steps_left = fault, step
        self.starts = Counter()
        self.steps_run = []
        self.links = []
        self.runtime = sample_runtime(store=f"sqlite:///{path}", clock=ManualClock(), max_running=3)
        self.chance = random.Random(seed)
        self.runtime.agent(self.plain)
        self.runtime.agent(retries=1)(self.patient)

    async def plain(self, input, ctx):
        self.starts[input] += 1
        for number in range(2):
            await ctx.log(str(number))
            await self.dawdle()
        await ctx.write("res")
        await self.dawdle()
        await ctx.write("ult")

    async def patient(self, input, ctx):
        await ctx.step("step", self.step)
        child = await ctx.delegate("plain", "child")
        answer = await ctx.ask("Well?")
        await collect(child.events())
        return answer

    async def step(self):
        self.steps_run.append(self.struck)

    async def dawdle(self):
        if self.chance.random() < 0.5 and (node := probe(self.runtime)):
            await node.committed()

    @property
    def struck(self):
        return self.steps_left < 0

    def strikes(self, fault):
        if fault != self.fault:
            return False
        self.steps_left -= 1
        return self.steps_left == -1

    async def dial(self):
        ends = memory.pair()
        for end in ends:
            end.send = self.cutting(end, end.send)
        self.links.append(ends[1])
        self.runtime._host.accept(ends[1])
        return ends[0]

    def cutting(self, end, send):
        def send_until_cut(frames):
            for frame in frames:
                if self.strikes("cut"):
                    end.abort("cut")
                send([frame])

        return send_until_cut

    def crashing(self, transaction):
        @asynccontextmanager
        async def transaction_until_crash(database):
            async with transaction(database) as sql:
                yield sql
                await self.maybe_crash("crash before the commit")
            await self.maybe_crash("crash after the commit")

        return transaction_until_crash

    async def maybe_crash(self, fault):
        node = probe(self.runtime)
        if node is not None and self.links and self.strikes(fault):
            for link in self.links:
                link.abort("crash")
            node.crash_and_restart()
            await asyncio.Event().wait()  # until the dead node's tasks are cancelled

    async def connect(self):
        try:
            return await open_session(Options(dial=self.dial))
        except arcp.Unavailable:  # a first handshake is the caller's to repeat
            await asyncio.sleep(0.01)
            return await self.connect()


async def witness(job):
    """All that a caller sees of a job."""
    seen = await collect(job.events())
    try:
        return job.id, seen, await job.result()
    except arcp.ARCPError as error:
        return job.id, seen, (error.code, error.details.get("cause"))


async def workload(session, watcher):
    async def run(name):
        return await witness(await session.submit("plain", name))

    async def answered():
        job = await session.submit("patient", lease={"agent.delegate": "plain"})
        async for event in job.events():
            if isinstance(event, arcp.events.InputRequired):
                await job.answer(event.request_id, "yes")
        return await witness(job)

    async def cancelled_and_watched():
        job = await session.submit("sleep", {"seconds": 3600})
        watched = await watcher.subscribe(job.id)
        try:
            await job.cancel()
        except arcp.InvalidRequest as error:
            assert error.details["status"] == "error"
        assert await witness(watched) == await witness(job)
        return await witness(job)

    async def artifact():
        assert await session.fetch_artifact(await session.put_artifact(b"data")) == b"data"

    *jobs, _ = await asyncio.gather(
        run("a"), answered(), cancelled_and_watched(), run("b"), artifact()
    )
    return jobs


LOST = ("INTERNAL_ERROR", "runtime_lost")
OUTCOMES = ["result", "yes", ("CANCELLED", None), "result"]


async def simulate(world):
    async with world.runtime._host.entered():
        async with await world.connect() as session, await world.connect() as watcher:
            jobs = await workload(session, watcher)
            await until(lambda: len(session._exchange.table) == len(watcher._exchange.table) == 0)
            fault, world.fault = world.fault, None
        async with await world.connect() as auditor:
            stored = await collect(auditor.jobs())
            assert len(stored) == 5 and all(job.finished_at for job in stored)
            for seen in jobs:  # every committed event, once and in order, and the one outcome
                assert seen == await witness(await auditor.subscribe(seen[0]))
    for (_, _, outcome), expected in zip(jobs, OUTCOMES, strict=True):
        may_be_lost = fault != "cut" and world.struck and expected != "yes"
        assert outcome == expected or (may_be_lost and outcome == LOST)
    assert max(world.starts.values(), default=1) == 1
    assert len(world.steps_run) == 1 or (fault != "cut" and world.steps_run == [False, True])


@pytest.mark.parametrize("fault", ["cut", "crash before the commit", "crash after the commit"])
async def test_one_fault_at_every_step(tmp_path, monkeypatch, request, fault):
    for seed in range(request.config.getoption("simulation_seeds")):
        for step in itertools.count():
            world = World(tmp_path / f"{seed}-{step}.db", seed, fault, step)
            with monkeypatch.context() as patch:
                patch.setattr(Sqlite, "transaction", world.crashing(Sqlite.transaction))
                try:
                    await soon(simulate(world))
                except BaseException as error:
                    error.add_note(f"seed {seed}, {fault} at step {step}")
                    raise
            if not world.struck:
                break
        assert step > 10
