"""`full_disk.py DIRECTORY [--limit-files]` fills stores in several ways, and requires recovery.

It is a program, so that a test can give it a disk of `DISK` bytes, or limit the size of its files.
"""

import asyncio
import resource
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest

import arcp
from arcp.testing import ManualClock, sample_runtime
from tests.support.serving import Served
from tests.support.waiting import soon, until

DISK = 12 * 1024**2
PIECE = "x" * 256 * 1024
TTL = 3600


async def give(input):
    return PIECE


async def pour(count, ctx):
    for _ in range(count):
        await ctx.write(PIECE)


async def keep(count, ctx):
    await ctx.step("make", lambda: PIECE * count)


class Machine:
    def __init__(self, stack, directory, *, durable):
        self.directory = directory
        self._stack = stack
        self._store = f"sqlite:///{directory}/store.db" if durable else "memory"
        self._clock = ManualClock()

    async def start(self):
        runtime = sample_runtime(store=self._store, clock=self._clock, ttl=TTL)
        runtime.agent(give)
        runtime.agent(pour)
        runtime.agent(durable=True)(keep)
        server = await self._stack.enter_async_context(runtime.serve("127.0.0.1", 0))
        self.served = Served(runtime, server.url, self._stack)

    async def crash(self):
        await self.served.node.crash()
        await self._stack.aclose()

    async def fill(self, most=100):
        """Returns how many results were stored. Its session acknowledges none."""
        node, raw, stored = self.served.node, await self.served.raw(), 0
        while stored < most and not node.store_failure:
            await raw.send("job.submit", {"agent": "give"})
            result = asyncio.create_task(raw.expect("job.result"))
            await until(lambda result=result: result.done() or node.store_failure)
            result.cancel()
            stored += isinstance((await asyncio.gather(result, return_exceptions=True))[0], dict)
        return stored

    def fill_as_another_program(self, leaving=0):
        with open(self.directory / "other", "wb", buffering=0) as file:
            with suppress(OSError):
                for _ in range(DISK // 4096):
                    file.write(bytes(4096))
            file.truncate(file.tell() - leaving)

    async def pass_time(self):
        self._clock.advance(TTL)
        with suppress(arcp.InternalError):
            await self.served.node.sweep()

    async def expire(self):
        node = self.served.node

        async def recovered():
            await self.pass_time()
            left = await node.store.database.rows("SELECT 1 FROM arcp_log LIMIT 1")
            return not (left or node.store_failure)

        await until(recovered)
        await self.require_service()

    async def require_service(self):
        async with arcp.connect(self.served.url) as session:
            assert await soon(session.invoke("echo", PIECE)) == PIECE

    async def require_refusal(self, agent, size):
        async with arcp.connect(self.served.url) as session:
            with pytest.raises(arcp.InternalError, match="cannot hold") as caught:
                await soon(session.invoke(agent, size // len(PIECE)))
        assert not caught.value.retryable and not self.served.node.store_failure


async def a_session_holds_every_job_and_stays(machine):
    assert await machine.fill() > 10 and machine.served.node.store_failure
    await machine.expire()


async def it_restarts_and_has_as_much_room_as_before(machine):
    stored = await machine.fill()
    await machine.crash()
    await machine.start()
    await machine.expire()
    await machine.crash()
    await machine.start()
    assert await machine.fill() >= stored - 3


async def a_result_outgrows_the_disk(machine):
    await machine.require_refusal("pour", 2 * DISK)
    await machine.require_service()


async def results_outgrow_the_disk_together(machine):
    async with arcp.connect(machine.served.url) as session:
        submits = [session.submit("pour", DISK // 3 // len(PIECE)) for _ in range(3)]
        jobs = await soon(asyncio.gather(*submits))
        outcomes = asyncio.gather(*(job.result() for job in jobs), return_exceptions=True)
        await until(lambda: outcomes.done() or machine.pass_time())
    await machine.expire()


async def another_program_fills_the_disk_before_a_restart(machine):
    await machine.fill(most=12)
    await machine.crash()
    machine.fill_as_another_program()
    await machine.start()
    await machine.expire()


async def another_program_leaves_no_room_for_a_step(machine):
    machine.fill_as_another_program(leaving=DISK // 3)
    await machine.require_refusal("keep", DISK * 3 // 8)
    await machine.require_service()


async def main(parent, *, real_disk):
    cases = [(a_session_holds_every_job_and_stays, durable) for durable in (True, False)]
    cases += [(a_result_outgrows_the_disk, True)]
    cases += [(it_restarts_and_has_as_much_room_as_before, True)]
    if real_disk:
        cases += [(results_outgrow_the_disk_together, True)]
        cases += [(another_program_fills_the_disk_before_a_restart, True)]
        cases += [(another_program_leaves_no_room_for_a_step, True)]
    for case, durable in cases:
        print(case.__name__, "on SQLite" if durable else "in memory", flush=True)
        with tempfile.TemporaryDirectory(dir=parent) as directory:
            async with AsyncExitStack() as stack:
                machine = Machine(stack, Path(directory), durable=durable)
                await machine.start()
                await case(machine)
                await machine.crash()


if __name__ == "__main__":
    if limited := "--limit-files" in sys.argv:
        resource.setrlimit(resource.RLIMIT_FSIZE, (DISK, DISK))
    asyncio.run(main(sys.argv[1], real_disk=not limited))
