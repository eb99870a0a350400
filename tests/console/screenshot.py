"""The README's picture: the real console, on a runtime whose agents act out a release."""

import asyncio
import sys
from contextlib import asynccontextmanager
from typing import Literal

from msgspec import Struct

import arcp
from tests.console.chromium import Chromium, page_url

TOKEN = "screenshot"
runtime = arcp.Runtime(tokens={TOKEN: "ci"})


class Release(Struct):
    version: str
    channel: Literal["stable", "beta"] = "stable"
    dry_run: bool = False


@runtime.tool(name="git.log")
async def git_log(since: str) -> dict[str, int]:
    return {"commits": 42, "files": 118}


@runtime.agent(version="2")
async def release(request: Release, ctx: arcp.Context) -> str:
    """Build, test and publish a version, once someone approves."""
    await ctx.status("planning", f"release {request.version} to {request.channel}")
    await ctx.call_tool("git.log", {"since": "v2.3.0"})
    await ctx.thought("Two commits touch the schema, so the migration tests must run too.")
    await ctx.spend("0.42")
    lease = {"agent.delegate": ["test"]}
    built = await ctx.delegate("build", {"target": "wheel"}, lease=lease, budget="USD:1")
    notes = await ctx.delegate("changelog", {"since": "v2.3.0"}, budget="USD:1")
    await ctx.put_artifact((await notes).encode(), content_type="text/markdown")
    await built
    await ctx.log("1,284 tests passed in 2 suites")
    await ctx.log("migration 0042 rewrites a table; expect a short lock", "warn")
    await ctx.put_artifact(bytes(1_900_000), content_type="application/zip")
    await ctx.progress(4, 5, units="steps", message="Waiting for approval")
    approved = await ctx.ask(f"Publish {request.version} to the {request.channel} channel?", bool)
    return "published" if approved else "held back"


@runtime.agent
async def build(request: dict[str, str], ctx: arcp.Context) -> None:
    """Build a target and run its test suites."""
    for suite in ("unit", "migrations"):
        await (await ctx.delegate("test", suite))


@runtime.agent
async def test(suite: str) -> None:
    """Run one test suite."""
    await asyncio.sleep(len(suite) / 7)


@runtime.agent
async def changelog(request: dict[str, str], ctx: arcp.Context) -> str:
    """Draft release notes from the commits since a tag."""
    await asyncio.sleep(0.9)
    await ctx.spend("0.95")
    return "- A change\n" * 300


@runtime.agent
async def crawl(seconds: float, ctx: arcp.Context) -> None:
    """Fetch pages for a while."""
    await asyncio.sleep(seconds)


@runtime.agent
async def triage(spend: float, ctx: arcp.Context) -> dict[str, list[str]]:
    """Label a bug report."""
    await asyncio.sleep(spend / 2)
    await ctx.spend(spend)
    ctx.authorize("model.use", "small")
    return {"labels": ["bug", "storage"]}


@asynccontextmanager
async def staged():
    """Yields the console's URL, and the id of a release that waits for its approval."""
    async with runtime.serve(port=0) as server, runtime.connect("ci") as session:
        await (await session.submit("crawl", 600)).cancel()
        for spend in (0.1, 0.2, 0.7, 3):
            await session.submit("triage", spend, lease={"model.use": ["*"]}, budget="USD:1")
        await session.submit("crawl", 600)
        await session.submit("triage", 0.4, lease={"model.use": ["*"]}, budget="USD:1")
        await asyncio.sleep(2)
        lease = {
            "fs.read": ["/srv/repo/**"],
            "tool.call": ["git.*"],
            "agent.delegate": ["build", "test", "changelog"],
        }
        job = await session.submit(
            "release", Release("2.4.0"), lease=lease, budget="USD:5", expires_in=3600
        )
        yield page_url(server.url), job.id


async def main(chromium, path):
    options = {"viewport": {"width": 1500, "height": 1010}, "device_scale_factor": 1.5}
    async with chromium.page(**options) as page, staged() as (url, job_id):
        await page.goto(f"{url}#/jobs/{job_id}")
        await page.get_by_label("Token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await page.get_by_role("button", name="Yes").wait_for()
        await page.locator(".badge").wait_for()
        await page.screenshot(path=path)


if __name__ == "__main__":
    with Chromium() as chromium:
        asyncio.run(main(chromium, sys.argv[1]))
