"""Spending, schedules and nodes."""

from datetime import UTC, datetime

from playwright.async_api import expect

import arcp
from arcp.testing import ManualClock, sample_runtime
from tests.console.using import MARKUP, status

NOON = datetime(2030, 3, 30, 12, tzinfo=UTC).timestamp()
DAY = 86400


async def test_spending_shows_by_day_agent_and_principal_beside_the_quota(serve, page, visit):
    async def translate(cost, ctx):
        await ctx.spend(*cost)

    async def summarize(cost, ctx):
        await ctx.spend(*cost)

    clock, policy = ManualClock(NOON), arcp.Policy(watch="*", quota={"day": "USD:0.5"})
    tokens = {"a": "alice", "b": MARKUP}
    served = await serve(translate, summarize, clock=clock, policy=policy, tokens=tokens)
    alice, other = [await served.connect(token=token) for token in tokens]
    await other.invoke("translate", ["0.4"])
    clock.advance(2 * DAY)
    await alice.invoke("translate", ["0.1"])
    await alice.invoke("summarize", ["0.2"])
    await other.invoke("summarize", ["7", "credits"])
    await visit(served.url, "spending", token="a")

    def rows(name):
        return page.get_by_role("region", name=name).locator("tbody tr")

    await expect(page.locator("main")).to_contain_text("0.7 USD, 7 credits in 4 jobs")
    await expect(rows("By agent")).to_have_text(["translate20.5", "summarize20.2"])
    await expect(rows("By principal")).to_have_text([f"{MARKUP}20.4", "alice20.3"])
    await expect(page.get_by_role("region", name="Quota")).to_contain_text("0.3 USD todayof 0.5")
    await expect(page.get_by_role("meter", name="quota")).to_have_attribute("aria-valuenow", "60")
    bars = page.locator(".bar-of-day")
    await expect(bars).to_have_count(30)
    await bars.last.hover()
    readout = page.locator(".readout")
    await expect(readout).to_have_text("Apr 1: 0.3 USD · translate 0.1 · summarize 0.2")
    heights = [(await one.bounding_box())["height"] for one in await bars.locator("div").all()]
    assert [round(height / heights[1]) for height in heights] == [4, 1, 2]

    await page.get_by_label("Split the bars").select_option("By principal")
    await page.get_by_label("Period").select_option("Last month")
    await page.reload()
    await expect(bars).to_have_count(31)
    await bars.last.focus()
    await page.keyboard.press("ArrowLeft")
    await expect(readout).to_have_text(f"Mar 30: 0.4 USD · {MARKUP} 0.4")
    await visit(served.url, "spending?period=month&currency=credits")
    await expect(rows("By agent")).to_have_text(["summarize27", "translate10"])
    await rows("By principal").get_by_role("link", name="alice").click()
    await expect(page.locator("main")).to_contain_text("0.3 USD in 2 jobs")
    await expect(page.locator(".made")).to_have_count(0)


async def test_a_schedule_shows_its_last_run_and_its_next(serve, page, visit):
    clock = ManualClock(NOON)
    runtime = sample_runtime(clock=clock, tokens={"a": "alice"})
    runtime.schedule("nightly", "echo", cron="0 3 * * *", timezone="Asia/Tokyo", principal="alice")
    served = await serve(runtime)
    await visit(served.url, "schedules", token="a")
    tile = page.get_by_role("article", name="nightly")
    for text in ("0 3 * * * Asia/Tokyo", "Next runMar 30, 2030, 7:00:00", "Last runNever"):
        await expect(tile).to_contain_text(text)
    clock.advance(6 * 3600)
    for text in ("Next runMar 31, 2030, 8:00:00", "Last runMar 30, 2030, 7:00:00", "Succeeded"):
        await expect(tile).to_contain_text(text)
    await tile.get_by_role("link", name="Succeeded").click()
    await expect(status(page)).to_have_text("Succeeded")
    await (await served.connect(token="a")).invoke("ticker")
    await page.go_back()
    await tile.get_by_role("link", name="All runs").click()
    await expect(page.locator(".row .agent")).to_have_text(["echo@1"])


async def test_every_node_shows_its_load_and_draining(serve, postgres_store, page, visit):
    worker = await serve(store=postgres_store, max_running=4)
    gateway = await serve(arcp.Runtime(store=postgres_store))
    await (await gateway.connect()).submit("sleep", {"seconds": 600})
    await visit(gateway.url, "nodes")
    await expect(page.get_by_text("2 nodes, running 1 job")).to_be_visible()
    tiles = page.get_by_role("article")
    await expect(tiles.filter(has_text=gateway.node.id)).to_contain_text("A gateway")
    tile = tiles.filter(has_text=worker.node.id)
    for text in ("1 of 4", "sleep@1", "Ready"):
        await expect(tile).to_contain_text(text)
    await expect(tile.get_by_role("meter")).to_have_attribute("aria-valuenow", "25")
    await worker.runtime.drain(0)
    await expect(tile).to_contain_text("Draining")
