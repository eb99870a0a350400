"""Writes that the store cannot take, large commits, a full disk, and agents that block."""

import asyncio
import resource
import time
from contextlib import suppress

import arcp
from benchmarks.neighbours.load import MIB, Scene, load

_EVERY_STORE = ("memory", "sqlite", "postgresql")
_BLOCK = 5.0
_NODE_TIMEOUT = 2.0

# Writes


def writers(runtime: arcp.Runtime) -> None:
    @runtime.agent(durable=True)
    async def step(size: int, ctx: arcp.Context) -> int:
        return len(await ctx.step("make", lambda: "x" * size))

    @runtime.agent(durable=True)
    async def pages(count: int, ctx: arcp.Context) -> int:
        return len(await ctx.step("make", lambda: ["x" * 65536] * count))

    @runtime.agent(durable=True)
    async def measure(text: str) -> int:
        return len(text)

    @runtime.agent
    async def shout(count: int, ctx: arcp.Context) -> None:
        for _ in range(count):
            await ctx.log("x" * (MIB // 2))

    @runtime.agent
    async def greet_and_shout(count: int, ctx: arcp.Context) -> None:
        await ctx.log("begun")
        await shout(count, ctx)

    @runtime.agent
    async def recite(size: int) -> str:
        return "x" * size

    @runtime.agent
    async def stream(count: int, ctx: arcp.Context) -> None:
        for _ in range(count):
            await ctx.write(bytes(MIB // 4))


def writers_with_files_of_12_mib(runtime: arcp.Runtime) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (12 * MIB, 12 * MIB))
    writers(runtime)


async def _require_failure(session: arcp.Session, size: int) -> None:
    try:
        await session.invoke("step", size)
    except arcp.InternalError as error:
        assert "cannot hold" in error.message and not error.retryable, error
    else:
        raise AssertionError("the step was stored")


@load(agents=writers_with_files_of_12_mib, stores=("memory", "sqlite"))
async def unstorable_steps(scene: Scene) -> None:
    """20 steps of 16 MiB in a row, on a store whose file may take 12 MiB."""
    scene.accepted = 16 * MIB  # One step's value is in memory at a time.
    async with scene.connect() as session:
        for _ in range(20):
            await _require_failure(session, 16 * MIB)
        assert await session.invoke("step", 1) == 1


@load(agents=writers_with_files_of_12_mib, stores=("memory", "sqlite"), fills_disk=True, ttl=1)
async def result_larger_than_the_disk(scene: Scene) -> None:
    """A job streams 100 MiB into a store of 12 MiB, and then another does."""
    async with scene.connect() as session:
        for _ in range(2):
            try:
                await session.invoke("stream", 400)
            except arcp.InternalError as error:
                assert "cannot hold" in error.message and not error.retryable, error
            else:
                raise AssertionError("the result was stored")


@load(agents=writers, stores=("postgresql",))
async def steps_against_a_constraint(scene: Scene) -> None:
    """The database refuses the steps of 50 jobs, in commits with those of 950 others."""
    import asyncpg

    database = await asyncpg.connect(scene.store)
    await database.execute("ALTER TABLE arcp_calls ADD CHECK (length(data) < 1000)")
    await database.close()
    async with scene.connect() as session:
        for _ in range(5):
            good = [session.invoke("step", 1) for _ in range(190)]
            await asyncio.gather(*good, *(_require_failure(session, 2000) for _ in range(10)))


@load(agents=writers, stores=_EVERY_STORE)
async def large_steps(scene: Scene) -> None:
    """Four steps of 32 MiB at once, and then one of 256 MiB."""
    scene.accepted = (4 * 32 + 256) * MIB
    async with scene.connect() as session:
        await asyncio.gather(*(session.invoke("pages", 512) for _ in range(4)))
        assert await session.invoke("pages", 4096) == 4096


@load(agents=writers, stores=_EVERY_STORE)
async def many_large_steps(scene: Scene) -> None:
    """200 jobs at once each record a step of 896 KiB."""
    scene.accepted = 175 * MIB
    async with scene.connect() as session:
        await asyncio.gather(*(session.invoke("pages", 14) for _ in range(200)))


@load(agents=writers, stores=_EVERY_STORE)
async def large_stored_inputs(scene: Scene) -> None:
    """Four sessions at once each submit a durable job with an input of 30 MiB."""
    text, scene.accepted = "x" * 30 * MIB, 120 * MIB

    async def submit() -> None:
        async with scene.connect() as session:
            assert await session.invoke("measure", text) == len(text)

    await asyncio.gather(*(submit() for _ in range(4)))


@load(agents=writers, stores=_EVERY_STORE)
async def many_large_events(scene: Scene) -> None:
    """200 jobs at once each emit three events of 512 KiB."""
    scene.decoded = 200 * MIB  # Each job has one event in hand, as text and as JSON.
    async with scene.connect() as session:
        await asyncio.gather(*(session.invoke("shout", 3) for _ in range(200)))


@load(agents=writers, stores=_EVERY_STORE)
async def large_events_after_small(scene: Scene) -> None:
    """200 jobs at once each emit a small event, and then three of 512 KiB."""
    scene.decoded = 200 * MIB
    async with scene.connect() as session:
        await asyncio.gather(*(session.invoke("greet_and_shout", 3) for _ in range(200)))


@load(agents=writers, stores=_EVERY_STORE)
async def many_large_results(scene: Scene) -> None:
    """200 jobs at once each return 512 KiB."""
    scene.decoded = 200 * MIB
    async with scene.connect() as session:
        await asyncio.gather(*(session.invoke("recite", MIB // 2) for _ in range(200)))


@load(agents=writers_with_files_of_12_mib, stores=("memory", "sqlite"), fills_disk=True, ttl=2)
async def full_disk(scene: Scene) -> None:
    """Results of 1 MiB fill a store of 12 MiB three times, and each time expire."""
    log = scene.directory / "errors.log"
    async with scene.connect() as session:
        while log.read_text().count("the store has recovered") < 3:
            with suppress(arcp.InternalError):
                await session.invoke("stream", 3)
        await asyncio.sleep(4)
        assert await session.invoke("echo", 1) == 1
    assert "is full" in log.read_text()


# Agents that block


def blockers(runtime: arcp.Runtime) -> None:
    @runtime.agent
    async def doze(seconds: float) -> str:
        time.sleep(seconds)
        return "awake"

    @runtime.agent
    def doze_in_a_thread(seconds: float) -> str:
        time.sleep(seconds)
        return "awake"

    @runtime.agent
    def spin_in_a_thread(seconds: float) -> str:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            sum(range(1000))
        return "awake"


@load(agents=blockers, stores=("sqlite", "postgresql"), node_timeout=_NODE_TIMEOUT)
async def blocked_loop(scene: Scene) -> None:
    """An `async def` agent sleeps for 5 s. On PostgreSQL another node watches, with 2 s to wait."""
    shared = scene.store.startswith("postgres")
    other = arcp.Runtime(store=scene.store if shared else None, node_timeout=_NODE_TIMEOUT)
    async with other.connect() as watcher, scene.connect(reconnect=False) as session:
        before = {node.id for node in await watcher.nodes()}
        job = await session.submit("doze", _BLOCK)
        assert await job.result() == "awake"
        assert {node.id for node in await watcher.nodes()} == before and len(before) == 1 + shared
    log = (scene.directory / "errors.log").read_text()
    assert "agent doze@" in log and f"{job.id} has blocked the event loop" in log, log
    scene.notes.append("An echo waits out the block, which uses no CPU: see its wall time.")


@load(agents=blockers, stores=("sqlite", "postgresql"), node_timeout=_NODE_TIMEOUT)
async def blocking_plain_agents(scene: Scene) -> None:
    """20 `def` agents sleep for 5 s, and one computes for as long."""
    async with scene.connect(reconnect=False) as session:
        agents = ["doze_in_a_thread"] * 20 + ["spin_in_a_thread"]
        results = await asyncio.gather(*(session.invoke(agent, _BLOCK) for agent in agents))
    assert set(results) == {"awake"}
    assert "blocked the event loop" not in (scene.directory / "errors.log").read_text()
