"""Pictures of the real console, on a runtime whose agents act out a team's month.

python -m tests.console.screenshot docs            # the manual's pictures
python -m tests.console.screenshot FOLDER --all    # each view, at both widths and in the dark
"""

import asyncio
import random
import sys
import time
from contextlib import asynccontextmanager
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Struct

import arcp
from arcp.testing import ManualClock
from tests.console.chromium import DESKTOP, PHONE, Chromium, page_url
from tests.models.calling import chat
from tests.support.upstream import MockUpstream
from tests.support.waiting import first

DAY = 86400
MONTH = 30


class Release(Struct):
    version: str
    channel: Literal["stable", "beta"] = "stable"


class Claim(Struct):
    order: str
    amount: Annotated[Decimal, Meta(description="In US dollars.")]
    bought_on: date
    receipt: arcp.ArtifactRef
    note: str = ""


class Decision(Struct):
    refund: bool
    reason: str = ""


async def git_log(since: str) -> dict[str, int]:
    await asyncio.sleep(0.12)
    return {"commits": 42, "files": 118}


async def release(request: Release, ctx: arcp.Context) -> str:
    """Build, test and publish a version, once someone approves."""
    await ctx.step("check out", asyncio.sleep, 0.4)
    await ctx.call_tool("git.log", {"since": "v2.3.0"})
    await chat(ctx)
    await ctx.say("There are 42 commits since 2.3.0, and two of them touch the schema. ")
    await ctx.say("Should I run the migration tests too?")
    await ctx.receive()
    for suite in ("unit", "migrations"):
        await (await ctx.delegate("test", suite))
    await ctx.step("build the wheel", asyncio.sleep, 1.2)
    await ctx.log("migration 0042 rewrites a table; expect a short lock", "warn")
    await chat(ctx, "Write the notes.")
    await ctx.say("All 1,284 tests pass, and the wheel is built. Here are the release notes.")
    await ctx.put_artifact("- A change\n" * 300, name="notes.md")
    await ctx.progress(4, 5, units="steps", message="Waiting for approval")
    prompt = f"Publish {request.version} to the {request.channel} channel?"
    return "published" if await ctx.ask(prompt, bool, approvers=["ops", "qa"]) else "held back"


async def test(suite: str) -> None:
    """Run one test suite."""
    await asyncio.sleep(len(suite) / 12)


async def refund(claim: Claim, ctx: arcp.Context) -> Decision:
    """Check a customer's claim, and pay it once someone agrees."""
    prompt = f"Refund {claim.amount} USD for order {claim.order}?"
    return await ctx.ask(prompt, Decision, approvers=["ops"])


async def triage(cost: float, ctx: arcp.Context) -> dict[str, list[str]]:
    """Label a bug report."""
    await ctx.spend(cost)
    ctx.authorize("model.use", "small")
    return {"labels": ["bug", "storage"]}


async def digest(cost: float, ctx: arcp.Context) -> None:
    """Sum up the day's reports."""
    await ctx.spend(cost)


def team_runtime(clock, upstream):
    policy = arcp.Policy(watch="*", quota={"day": "USD:10", "month": "USD:200"})
    runtime = arcp.Runtime(tokens={"ops": "ops", "shop": "shop"}, policy=policy, clock=clock)
    price = arcp.Price(input="2.50", output="10")
    runtime.models("small", api="openai", price=price, **upstream.openai)
    runtime.tool(name="git.log")(git_log)
    runtime.agent(durable=True, version="2")(release)
    runtime.agent(needs={"tool.call": "payments.*", "cost.budget": "USD:1"})(refund)
    for agent in (test, triage, digest):
        runtime.agent(agent)
    runtime.schedule("morning", "digest", 1.4, cron="30 7 * * MON-FRI", principal="ops")
    return runtime


class CatchingUp(ManualClock):
    """It passes the month at once, and then keeps real time."""

    async def run(self):
        while True:
            await asyncio.sleep(0.01)
            self.advance(time.time() - self.now())


async def pass_a_month(clock, sessions):
    chance = random.Random(4)
    for _ in range(MONTH):
        for session in sessions:
            cost = round(chance.uniform(0.2, 3), 2)
            await session.invoke("triage", cost, lease={"model.use": "*"}, ttl=3 * DAY)
        await sessions[1].invoke("digest", round(chance.uniform(0.1, 0.9), 2), ttl=3 * DAY)
        clock.advance(DAY)


async def start_todays_jobs(ops, shop):
    await ops.submit("triage", 3, lease={"model.use": "*"}, budget="USD:1")
    receipt = await shop.put_artifact(bytes(48_000), name="receipt.pdf")
    claim = Claim("A-1742", Decimal("129.90"), date(2026, 12, 14), receipt, "It came broken.")
    await shop.submit("refund", claim, labels={"order": claim.order})
    lease = {"tool.call": "git.*", "model.use": "small", "agent.delegate": "test"}
    job = await ops.submit("release", Release("2.4.0"), lease=lease, budget="USD:5")
    await first(job, arcp.events.Text)
    await job.send("Yes, run both suites.")
    await first(job, arcp.events.InputRequired)
    return job


@asynccontextmanager
async def staged():
    """Yields the console's URL, and the id of a release that waits for its approval."""
    clock = CatchingUp(time.time() - MONTH * DAY)
    with MockUpstream() as upstream:
        upstream.input_tokens, upstream.output_tokens = 18_400, 620
        runtime = team_runtime(clock, upstream)
        async with (
            runtime.serve(port=0) as server,
            runtime.connect("ops") as ops,
            runtime.connect("shop") as shop,
        ):
            await pass_a_month(clock, [ops, shop])
            ticking = asyncio.create_task(clock.run())
            yield page_url(server.url), (await start_todays_jobs(ops, shop)).id
            ticking.cancel()


async def take(chromium, url, views, **options):
    async with chromium.page(device_scale_factor=1.5, **options) as page:
        await page.goto(url)
        await page.get_by_label("Token").fill("ops")
        await page.keyboard.press("Enter")
        await page.locator(".badge").wait_for()
        for path, place in views.items():
            await page.goto(f"{url}#/{place}")
            await asyncio.sleep(1.2)  # A picture has no condition to wait for.
            await page.evaluate("document.activeElement.blur()")
            await page.screenshot(path=path)


async def main(chromium, folder, *flags):
    async with staged() as (url, job_id):
        views = {"console": f"jobs/{job_id}", "console-inbox": "inbox"}
        views["console-spending"] = "spending"
        screens = {"": {"viewport": {"width": 1400, "height": 940}}}
        if "--all" in flags:
            views |= {name: name for name in ("jobs", "agents", "schedules", "nodes")}
            views |= {"new": "new/refund", "events": f"jobs/{job_id}?tab=events"}
            screens = {"": DESKTOP, "-phone": PHONE, "-dark": DESKTOP | {"color_scheme": "dark"}}
        for suffix, options in screens.items():
            paths = {f"{folder}/{name}{suffix}.png": place for name, place in views.items()}
            await take(chromium, url, paths, **options)


if __name__ == "__main__":
    with Chromium() as chromium:
        asyncio.run(main(chromium, *sys.argv[1:]))
