"""The page stays small however much the runtime holds. `scripts/benchmark console` times it."""

import asyncio
from functools import partial

from playwright.async_api import expect

import arcp
from tests.console.chromium import page_url
from tests.console.using import status
from tests.support.waiting import first, soon, until


async def test_ten_thousand_jobs_and_a_hundred_thousand_events(serve, chromium):
    served = await serve()
    session = await served.connect()
    for _ in range(20):
        await soon(asyncio.gather(*(session.invoke("echo") for _ in range(500))), 60)
    job = await session.submit("ticker", {"n": 100_000})
    await soon(job.result(), 60)
    async with chromium.tab(f"{page_url(served.url)}#/jobs/{job.id}") as tab:
        for view, text in {"": "99,992 earlier events", "?tab=events": "100,000 events"}.items():
            await until(lambda: tab.evaluate("Boolean(document.querySelector('.row'))"))
            await tab.evaluate(f"location.hash += '{view}'")
            shows = (
                f"['{text}', 'tick 99999'].every((one) => document.body.innerText.includes(one))"
            )
            await until(partial(tab.evaluate, shows), 60)
            assert await tab.evaluate("document.querySelectorAll('*').length") < 2500


async def test_a_long_log_is_read_whole_behind_its_newest_events(serve, page, visit):
    async def lengthy(input, ctx):
        await ctx.put_artifact("early")
        for number in range(2500):
            await ctx.log(f"line {number}")
        await ctx.ask("Go on?", bool)

    served = await serve(lengthy)
    job = await (await served.connect()).submit("lengthy")
    await first(job, arcp.events.InputRequired)
    await visit(served.url, f"jobs/{job.id}?tab=events")
    texts = page.locator(".event .text")
    await expect(page.locator(".stage")).to_contain_text("2,502 events")
    await expect(texts.last).to_have_text("Go on?")
    await expect(page.get_by_label("Files")).to_contain_text("5 B")
    assert await texts.count() < 60
    await page.get_by_role("listbox").press("Home")
    await expect(texts.nth(1)).to_have_text("line 0")
    await page.get_by_label("Search events").fill("LINE 149")
    await expect(texts).to_have_text(["line 149", *(f"line 149{n}" for n in range(10))])
    await page.get_by_role("button", name="Yes").click()
    await expect(status(page)).to_have_text("Succeeded")


async def test_the_oldest_events_give_way_when_they_are_too_large_to_keep(serve, chromium):
    async def wordy(input, ctx):
        for number in range(80):
            await ctx.log(f"{number} ".ljust(900_000, "x"))

    served = await serve(wordy)
    job = await (await served.connect()).submit("wordy")
    async with chromium.tab(f"{page_url(served.url)}#/jobs/{job.id}?tab=events") as tab:
        timeline = "document.querySelector('.stage')?.textContent"
        await until(lambda: tab.evaluate(f"{timeline}.includes('last 64 of 80 events')"), 60)
        await tab.evaluate("document.querySelector('.events').scrollTop = 0")
        oldest = "document.querySelector('.event .text').textContent"
        await until(lambda: tab.evaluate(f"{oldest}.startsWith('16 x')"))
