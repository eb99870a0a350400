"""The order and numbering of events, progress, and streamed results."""

import re

from arcp_conformance.check import Level, Skip, require, same
from arcp_conformance.frames import parse_time
from arcp_conformance.runtime.target import Bench, check


@check("events.order", Level.MUST, "v1.0 §8.1", "v1.0 §8.3")
async def _(bench: Bench) -> None:
    """A job's events are well-formed and come in the order they were produced"""
    job = await (await bench.session()).run("ticker", {"n": 30, "delay": 0})
    for event in job.events("log"):
        parse_time(event.need("payload.ts", str))
        event.need("payload.body.level", str)
    ticks = [int(number) for message in job.logs for number in re.findall(r"\d+", message)[:1]]
    first = 1 if 30 in ticks else 0
    same("the ticks", ticks, list(range(first, first + 30)))


@check("events.sequence", Level.MUST, "v1.0 §8.3", "v1.1 §8.3")
async def _(bench: Bench) -> None:
    """event_seq rises by one across all jobs of a session"""
    session = await bench.session()
    # The jobs have to overlap, or a runtime that numbers and sends in two steps would pass.
    for _ in range(8):
        await session.request("ticker", {"n": 250, "delay": 0})
    for job in [await session.accepted() for _ in range(8)]:
        await job.value()
    session.require_sequence()


@check("events.progress", Level.MUST, "v1.1 §8.2.1")
async def _(bench: Bench) -> None:
    """Progress events carry a non-negative `current`"""
    job = await (await bench.session("progress")).run("progress", {"n": 3})
    require(job.events("progress"), "progress events", "none")
    for event in job.events("progress"):
        current = event.get("payload.body.current")
        require(type(current) in (int, float) and current >= 0, "a `current` of 0 or more", current)


@check("stream.chunks", Level.MUST, "v1.1 §8.4")
async def _(bench: Bench) -> None:
    """Chunks are numbered from 0, add up to the result, and job.result names them"""
    session = await bench.session("result_chunk")
    for size in (600_000, 100):
        job = await session.submit("blob", {"bytes": size})
        if await job.error_code() != "INTERNAL_ERROR":  # §14 lets a runtime cap the size.
            break
    await job.inline_value()
    chunks, end = job.events("result_chunk"), await job.end()
    require(chunks, "result_chunk events", "none")
    for number, chunk in enumerate(chunks):
        chunk.has("payload.body.chunk_seq", number)
        chunk.has("payload.body.result_id", end.need("payload.result_id", str))
        chunk.has("payload.body.more", chunk is not chunks[-1])
    same("the assembled size", len(job.streamed), size)
    if end.get("payload.result_size") is not None:
        end.has("payload.result_size", size)


@check("stream.never-mixed", Level.MUST, "v1.1 §8.4")
async def _(bench: Bench) -> None:
    """An agent that streams and then returns a value does not yield both"""
    job = await (await bench.session("result_chunk")).submit("mixed", {})
    end = await job.end()
    if not job.events("result_chunk"):
        raise Skip("the runtime sent no chunk of the sample agent mixed")
    if end.type == "job.result":
        same("the inline result beside chunks", await job.inline_value(), None)
        end.need("payload.result_id", str)
