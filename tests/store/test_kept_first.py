"""`version-1.db.gz`, a small SQLite store that 0.1.0 was released with, still opens whole."""

import asyncio
import json

import pytest

import arcp
from arcp.testing import ManualClock, sample_runtime
from tests.store import kept
from tests.support.waiting import collect, soon

WRITTEN_AT = 1_800_000_000


async def test_the_first_kept_store_opens_whole(serve, sqlite_store):
    kept.restore_sqlite(kept.HOME / "version-1.db.gz", sqlite_store)
    runtime = sample_runtime(store=sqlite_store, clock=ManualClock(WRITTEN_AT + 60), max_running=1)

    @runtime.agent(retries=1)
    async def steps(input, ctx):
        attempt = await ctx.step("attempt", lambda: ctx.attempt)
        name = await ctx.ask("Name?")
        await ctx.status("answered")
        await asyncio.sleep(3600 if ctx.attempt == 1 else 0)
        return [input, attempt, name, str(ctx.budget["USD"])]

    served = await serve(runtime)
    session = await served.connect()
    jobs = {
        info.agent.partition("@")[0]: await session.subscribe(info.id)
        for info in await collect(session.jobs())
    }
    assert await soon(jobs["steps"].result()) == ["input", 1, "Ada", "1.50"]
    assert await soon(jobs["progress"].result()) == {"n": 1}
    assert await jobs["blob"].result() == await session.invoke("blob", {"bytes": 100})
    with pytest.raises(arcp.InternalError, match="always fails"):
        await jobs["fail"].result()
    with pytest.raises(arcp.JobExpired):
        await session.submit("echo", "swept", idempotency_key="swept", ttl=0)
    text = await jobs["echo"].result()
    assert (await session.submit("echo", text, idempotency_key="index")).id == jobs["echo"].id
    index = json.loads(text)
    assert await session.fetch_artifact(index["artifact"]) == b"kept"
    raw = await served.raw(hello=False)
    await raw.send("session.resume", {"resume_token": index["token"], "last_event_seq": 1})
    await raw.expect("job.result")
    assert [frame.get("event_seq") for frame in raw.frames] == [None, 2, 3, 4]
