"""The list, the search, and links that survive a reload."""

import asyncio

from playwright.async_api import expect

import arcp
from arcp.testing import ManualClock
from tests.console.using import MARKUP, button, find


async def test_the_list_is_live_and_its_filters_are_in_the_link(serve, page, visit):
    served = await serve()
    session = await served.connect()
    await visit(served.url)
    await expect(page.get_by_text("No jobs yet.")).to_be_visible()
    agents = page.locator(".row .agent")
    await session.submit("fail")
    await session.submit("sleep", {"seconds": 600})
    asking = await session.submit("ask")
    await expect(agents).to_have_text(["ask@1", "sleep@1", "fail@1"])
    await expect(page).to_have_title("(1) ARCP console")

    await page.get_by_role("button", name="Failed").click()
    await expect(agents).to_have_text(["fail@1"])
    await page.get_by_role("button", name="Active").click()
    await expect(agents).to_have_text(["ask@1", "sleep@1"])
    await page.get_by_label("Filter by agent").select_option("ask")
    await page.locator(".row", has_text="ask@1").click()
    await page.reload()
    assert page.url.endswith(f"#/jobs/{asking.id}?status=active&agent=ask")
    await expect(agents).to_have_text(["ask@1"])
    await asking.cancel()
    await expect(page.get_by_text("No jobs match these filters.")).to_be_visible()


async def test_the_time_filter_and_expiry_go_by_the_runtimes_clock(serve, page, visit):
    clock = ManualClock()
    served = await serve(clock=clock)
    session = await served.connect()
    await session.invoke("echo", ttl=86400)
    expiring = await session.submit("ticker", ttl=1)
    await expiring.result()
    clock.advance(7200)
    await session.invoke("versioned")
    await visit(served.url, f"jobs/{expiring.id}")
    await expect(page.get_by_role("alert")).to_contain_text("its ttl ran out")
    await expect(page.locator(".row")).to_contain_text(["versioned@1", "2 h ago"])
    await page.get_by_label("Filter by time").select_option("3600")
    await expect(page.locator(".row .agent")).to_have_text(["versioned@1"])


async def test_labels_owners_roots_and_short_ids_find_jobs(serve, page, visit):
    served = await serve(tokens={"a": "alice", "r": "research"}, policy=arcp.Policy(watch="*"))
    alice, research = [await served.connect(token=token) for token in "ar"]
    odd = f"{MARKUP} &=?#%/"
    job = await alice.submit("echo", labels={"order": odd, "team": "a"})
    await alice.invoke("ticker", labels={"team": "a"})
    await research.invoke("delegator", {}, lease={"agent.delegate": "echo"})
    await visit(served.url, token="a")
    agents = page.locator(".row .agent")

    await find(page, "research")
    await expect(agents).to_have_text(["echo@1", "delegator@1"])
    await page.get_by_label("Root jobs only").check()
    await page.reload()
    await expect(agents).to_have_text(["delegator@1"])
    await find(page, "team = a")
    await expect(agents).to_have_text(["ticker@1", "echo@1"])
    await page.get_by_label("Filter by label").fill(f"order={odd}")
    await page.keyboard.press("Enter")
    await page.reload()
    await expect(agents).to_have_text(["echo@1"])
    short = await page.locator(".row .id").inner_text()
    await button(page, f"Remove the filter order={odd}").click()
    await expect(agents).to_have_text(["ticker@1", "echo@1"])

    for text in (f" {short.lower()} ", f"http://elsewhere/#/jobs/{job.id}?tab=events", job.id):
        await visit(served.url, "nodes")
        await find(page, text)
        await expect(page.locator("main")).to_contain_text(job.id)
    await visit(served.url, f"jobs/{short}")
    await page.wait_for_url(f"**/{job.id}")
    await page.get_by_label("Details").get_by_role("link", name="order=").click()
    await expect(agents).to_have_text(["echo@1"])
    await find(page, "0000000Z")
    await expect(page.get_by_role("alert")).to_contain_text("no job '0000000Z'")


async def test_a_page_of_the_list_and_a_search_of_events_survive_a_reload(serve, page, visit):
    async def careful(input, ctx):
        for level in ("info", "warn", "error"):
            await ctx.log(f"line {len(level)}{level[0]}", level)

    served = await serve(careful)
    session = await served.connect()
    await session.invoke("careful")
    await asyncio.gather(*(session.invoke("echo") for _ in range(200)))
    await visit(served.url)
    for number in (1, 2):
        await expect(page.locator("footer")).to_contain_text(f"Page {number}")
        await button(page, "Older").click()
    await page.locator(".row", has_text="careful").click()
    await page.get_by_role("link", name="Events").click()
    await page.get_by_label("Search events").press_sequentially("WARN")
    await page.wait_for_url("**find=WARN")
    await page.reload()
    await expect(page.locator(".event .text")).to_have_text(["line 4w"])
    await expect(page.locator(".row .agent")).to_have_text(["careful@1"])
    await button(page, "Newer").click()
    await expect(page.locator("footer")).to_contain_text("Page 2")
    await expect(page.locator(".row")).to_have_count(100)


async def test_a_link_that_makes_no_sense_says_so_and_shows_nothing(serve, page, visit):
    served = await serve()
    session = await served.connect()
    await session.submit("sleep", {"seconds": 600})
    await session.invoke("echo")
    await visit(served.url, "jobs?status=running")
    await expect(page.locator(".row .agent")).to_have_text(["sleep@1"])
    wrong = {
        "jobs?status=runing": "“runing”",
        "jobs?state=failed": "“state”",
        "jobs?since=yesterday": "“yesterday”",
        "jobs?label=urgent": "“urgent”",
        "jobs?cursor=7": "not a cursor",
        "spending?period=week": "“week”",
        "spending?by=team": "“team”",
        "job/7": "no view named “job”",
    }
    for place, why in wrong.items():
        await visit(served.url, place)
        await expect(page.get_by_role("alert")).to_contain_text(why)
        await expect(page.locator(".row, .chart")).to_have_count(0)
