"""The store file that is kept of each version: `python -m tests.store.kept` makes this one's."""

import asyncio
import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import arcp
from arcp.store import schema
from arcp.testing import ManualClock, sample_runtime
from tests.support.raw import Raw
from tests.support.waiting import collect, first, soon

HOME = Path(__file__).parent
START = 1_800_000_000


def runtime_on(path, now):
    runtime = sample_runtime(store=f"sqlite:///{path}", clock=ManualClock(now), max_running=1)

    @runtime.agent(retries=1)
    async def steps(input, ctx):
        attempt = await ctx.step("attempt", lambda: ctx.attempt)
        name = await ctx.ask("Name?")
        await ctx.status("answered")
        await asyncio.sleep(3600 if ctx.attempt == 1 else 0)
        return [input, attempt, name, str(ctx.budget["USD"])]

    return runtime


async def fill(path):
    runtime = runtime_on(path, START)
    async with runtime.serve("127.0.0.1", 0) as server:
        node = runtime._host.node
        async with runtime.connect() as session:
            await session.invoke("echo", "swept", idempotency_key="swept", ttl=0)
        await node.journal.committed()
        await node.sweeper.sweep()
        raw = await Raw.open(server.url)
        await raw.hello()
        await raw.submit("ticker", {"n": 3})
        await raw.expect("job.result")
        async with runtime.connect() as session:
            artifact = await session.put_artifact("kept")
            index = {"artifact": artifact.uri, "token": raw.token}
            await session.invoke("echo", json.dumps(index), idempotency_key="index")
            await session.invoke("blob", {"bytes": 100})
            await collect((await session.submit("fail")).events())
            running = await session.submit("steps", "input", budget="USD:1.50")
            await running.answer(
                (await first(running, arcp.events.InputRequired)).request_id, "Ada"
            )
            await first(running, arcp.events.Status)
            await session.submit("progress", {"n": 1})
        await raw.close()
        await node.halt()


async def check(path):
    runtime = runtime_on(path, START + 60)
    async with runtime.serve("127.0.0.1", 0) as server, runtime.connect() as session:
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
        raw = await Raw.open(server.url)
        await raw.send("session.resume", {"resume_token": index["token"], "last_event_seq": 1})
        await raw.expect("job.result")
        await raw.close()
        assert [frame.get("event_seq") for frame in raw.frames] == [None, 2, 3, 4]


def main():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "jobs.db")
        asyncio.run(fill(path))
        with closing(sqlite3.connect(path)) as connection, connection:
            report = "CAST(json_set(CAST(report AS TEXT), '$.host', 'host') AS BLOB)"
            connection.execute(f"UPDATE arcp_nodes SET report = {report}")
            connection.commit()
            connection.execute("VACUUM")
        target = HOME / f"version-{len(schema.MIGRATIONS)}.db.gz"
        with target.open("xb") as file:  # a released one is never replaced
            file.write(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
