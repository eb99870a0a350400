"""A user's program. It is checked, not run: an unneeded `type: ignore` is an error too."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import assert_type

import httpx
from fastapi import FastAPI
from pydantic import BaseModel

import arcp


class Request(BaseModel):
    root: str


@dataclass
class Report:
    files: int


runtime = arcp.Runtime(store="sqlite:///jobs.db", tokens={"secret": "alice"}, ttl=timedelta(days=1))


def count(root: str) -> int:
    return len(root)


@runtime.agent(version="2")
async def survey(request: Request, ctx: arcp.Context) -> Report:
    assert_type(await ctx.ask("Name?"), str)
    assert_type(await ctx.ask("Sure?", bool), bool)
    assert_type(await ctx.fs.read_text(Path("a")), str)
    assert_type(await ctx.http.get("https://example.com"), httpx.Response)
    child = await ctx.delegate("echo", budget="USD:1", lease={"fs.read": ["/a/**"]})
    assert_type(await child.result(Report), Report)
    await ctx.progress("half")  # type: ignore[arg-type]
    return Report(assert_type(await ctx.step("count", count, request.root), int))


@runtime.agent
def blocking(request: Request, ctx: arcp.sync.Context) -> Iterator[str]:
    assert_type(ctx.ask("Which?", Report), Report)
    assert_type(ctx.step("count", count, request.root), int)
    assert_type(ctx.http.get("https://example.com"), httpx.Response)
    assert_type(ctx.delegate("echo").result(list[int]), list[int])
    yield ctx.fs.read_text("a")


@runtime.agent(durable=True, retries=5)
async def support(order: str, ctx: arcp.Context) -> None:
    retry = arcp.Retry(5, delay=timedelta(seconds=2), on=(OSError, ValueError))
    assert_type(await ctx.step("count", count, order, key=order, retry=retry), int)
    assert_type(await ctx.step("load", lambda: {"files": 1}, type=Report), Report)
    assert_type(await ctx.receive(), str)
    assert_type(await ctx.receive(Report, timeout=timedelta(days=3)), Report)
    assert_type(await ctx.ask("Sure?", bool, key=order), bool)
    assert_type(await ctx.changed("audit"), bool)
    await (await ctx.delegate("echo", key=1)).send("hello")
    await ctx.sleep(timedelta(hours=1))
    await ctx.say(1)  # type: ignore[arg-type]
    await ctx.step("count", count, order, retry=3)  # type: ignore[call-overload]


@runtime.agent(durable=True)
def blocking_support(order: str, ctx: arcp.sync.Context) -> None:
    assert_type(ctx.step("count", count, order, key=order, retry=arcp.Retry(2)), int)
    assert_type(ctx.step("load", lambda: {"files": 1}, type=Report), Report)
    assert_type(ctx.receive(), str)
    assert_type(ctx.receive(Report, timeout=0), Report)
    assert_type(ctx.changed("audit"), bool)
    ctx.sleep(timedelta(hours=1))
    ctx.say("done")


def argv(request: Request) -> list[str | Path]:
    return ["ls", Path(request.root)]


runtime.command("ls", argv, env={"LANG": "C"})
runtime.command("head", ["head", "-n", 3])
runtime.command("cat", lambda path: ["cat", "--", path])
runtime.mount(FastAPI())
FastAPI().mount("/arcp", runtime.asgi())


async def asynchronous() -> None:
    async with runtime.serve(port=0) as server, arcp.connect(server.url) as session:
        assert_type(await session.invoke("survey", result_type=Report, budget="USD:5"), Report)
        job = assert_type(await session.submit("survey", expires_in=600), arcp.Job)
        async for event in job.events():
            if isinstance(event, arcp.events.Progress):
                assert_type(event.total, int | float | None)
            elif isinstance(event, arcp.events.Text):
                assert_type(event.text, str)
            elif isinstance(event, arcp.events.Rewind):
                assert_type(event.keep, int)
        await job.send(Report(1))
        if (await job.info()).waiting_for == "mesage":  # type: ignore[comparison-overlap]
            return
        assert_type(await job.result(dict[str, Report]), dict[str, Report])
        assert_type([info async for info in session.jobs()], list[arcp.JobInfo])
        assert_type(await session.put_artifact(Path("a")), arcp.ArtifactRef)
        await session.submit("survey", buget="USD:5")  # type: ignore[call-arg]
    await survey("no request", None)  # type: ignore[arg-type]


def synchronous(pieces: AsyncIterator[bytes]) -> None:
    with arcp.sync.connect(token=lambda: "secret") as session, open("a", "rb") as file:
        assert_type(session.invoke("survey", result_type=Report, on_event=print), Report)
        job = assert_type(session.submit("survey"), arcp.sync.Job)
        assert_type(job.result(Report, timeout=5), Report)
        assert_type(job.stream(), Iterator[bytes])
        job.send(Report(1))
        assert_type(session.put_artifact(file), arcp.ArtifactRef)
        assert_type(session.put_artifact(pieces), arcp.ArtifactRef)
        session.submit("survey", buget="USD:5")  # type: ignore[call-arg]
    try:
        job.cancel()
    except arcp.ARCPError as error:
        assert_type(error.retryable, bool)
    arcp.no_such_name  # type: ignore[attr-defined]  # noqa: B018


def testing(arcp_harness: arcp.testing.SyncHarness) -> None:
    job = arcp_harness.connect(runtime).submit("survey")
    assert_type(arcp_harness.wait_for(job, arcp.events.InputRequired).prompt, str)
    arcp_harness.restart(crash=True)
    arcp_harness.restart(runtime, grace=timedelta(seconds=1))
