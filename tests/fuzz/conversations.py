"""Short conversations of our client with our runtime, in which one frame can be spoiled."""

import asyncio
import json
from contextlib import suppress

import arcp
from arcp.client.channel import Options
from arcp.client.connect import open_session
from arcp.transport import memory
from arcp.wire import messages as m
from arcp.wire import teams

TOKEN = "secret"
_PATIENCE = 0.03  # A spoiled frame may never get its answer.
_HOLE = "\0hole"


def runtime():
    made = arcp.Runtime(tokens={TOKEN: "caller"}, ttl=1, resume_window=1, input_timeout=1)

    @made.agent
    async def echo(input):
        return input

    @made.agent
    async def talk(input, ctx):
        await ctx.log("a line")
        await ctx.progress(1, 2)
        await ctx.say("some text")
        yield str(await ctx.ask("How many?", int)).encode()

    @made.agent
    async def listen(input, ctx):
        return await ctx.receive(timeout=1)

    @made.agent(retries=1)
    async def step(input, ctx):
        await ctx.status("stepping")
        await ctx.step("once", asyncio.sleep, 0)

    return made


async def submit(session):
    job = await session.submit(
        "echo@1",
        {"a": [1]},
        lease={"tool.call": ["a*"], "net.fetch": ["https://example.com/**"]},
        budget="USD:1",
        expires_in=60,
        max_runtime=60,
        ttl=1,
        priority=1,
        trace_id="1" * 32,
    )
    await job
    await job.info()


async def converse(session):
    await session.invoke("talk", on_event=repr, on_input=lambda _: 1)


async def send_and_watch(session):
    job = await session.submit("listen")
    watched = await session.subscribe(job.id)
    await job.send("a message")
    await watched


async def list_and_cancel(session):
    job = await session.submit("listen")
    async for _ in session.jobs(status=["running"], agent="listen"):
        break
    await session.nodes()
    await job.cancel("a reason")
    await job


async def move_an_artifact(session):
    ref = await session.put_artifact(b"data", content_type="text/plain", ttl=1, name="a.txt")
    await session.fetch_artifact(ref)
    await session.release_artifact(ref)


async def browse(session):
    job, call = await session.submit("step"), session._exchange.call
    await job
    await call(teams.ReadLog(1, 9, kinds=["status.stepping"], chunks=False, limit=2), job.id)
    await call(teams.ListSteps(1), job.id)
    await call(teams.DescribeAgent("step@1"))
    await call(m.ListJobs(m.JobFilter(job_id=job.id[-8:], answerable=True), previews=True))


CONVERSATIONS = (submit, converse, send_and_watch, list_and_cancel, move_an_artifact, browse)


def spoiled(frame, place, text):
    """The frame with `text` for the value at its `place`. With no text, that value goes."""
    document = json.loads(frame)
    places = list(_places(document))
    holder, key = places[place % len(places)]
    if text:
        holder[key] = _HOLE
    else:
        del holder[key]
    return json.dumps(document).encode().replace(json.dumps(_HOLE).encode(), text)


def _places(holder):
    for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)


async def hold(served, dialect, conversation, change, patience=_PATIENCE):
    """Run it with each frame, either way, passed through `change`."""

    async def dial():
        ours, theirs = memory.pair()
        for end in (ours, theirs):
            end.send = lambda frames, send=end.send: send([change(bytes(one)) for one in frames])
        served._host.accept(theirs)
        return ours

    async def nothing():
        pass

    session = None
    try:
        async with asyncio.timeout(patience):
            session = await open_session(Options(dial=dial, dialect=dialect, token=TOKEN), nothing)
            await conversation(session)
    except (arcp.ARCPError, TimeoutError):
        pass
    finally:
        if session is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(session.close(), patience)
