"""One job's page: its boxes, its downloads and its buttons."""

import asyncio
import json
import random
from typing import Literal

import pytest
from playwright.async_api import expect

import arcp
from tests.console.using import HUGE, MARKUP, Relay, button, download, status
from tests.support.waiting import collect, first, soon


async def test_a_job_shows_its_progress_budget_lease_and_family(serve, page, visit):
    async def parent(input, ctx):
        await ctx.spend("1.5")
        await ctx.progress(29, 50, units="files", message="nearly")
        await ctx.log("careful", "warn")
        await (await ctx.delegate("delegator", {}, lease={"agent.delegate": ["echo"]}))
        await asyncio.Event().wait()

    served = await serve(parent)
    lease = {"agent.delegate": ["delegator", "echo"], "fs.read": ["/data/**"]}
    session = await served.connect()
    job = await session.submit("parent", lease=lease, budget="usd:6", expires_in=7200)
    await visit(served.url, f"jobs/{job.id}")
    await expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "58")
    await expect(page.get_by_role("region", name="Progress")).to_contain_text("29 of 50 files58%")
    await expect(page.get_by_role("region", name="Budget")).to_contain_text("4.5 USD leftof 6")
    await expect(page.get_by_role("meter")).to_have_attribute("aria-valuenow", "75")
    await expect(page.get_by_label("Lease")).to_contain_text("fs.read/data/**Expiryin 1 h 59 min")
    await page.get_by_role("link", name="Events").click()
    await page.get_by_label("Kind of event").select_option("problem")
    await expect(page.locator(".event .text")).to_have_text(["careful"])

    family = page.get_by_label("Delegation").locator(".agent")
    await expect(family).to_have_text(["parent@1", "delegator@1", "echo@1"])
    await page.locator(".member").last.click()
    await expect(page.get_by_role("heading", level=2)).to_have_text("echo@1")
    await expect(family).to_have_text(["parent@1", "delegator@1", "echo@1"])

    await page.locator(".member").first.click()
    await expect(page.get_by_role("heading", level=2)).to_have_text("parent@1")
    await page.get_by_role("button", name="Cancel…").click()
    await page.get_by_label("Reason").fill("not today")
    await page.get_by_role("button", name="Cancel job").click()
    with pytest.raises(arcp.Cancelled, match="not today"):
        await soon(job.result())
    await expect(page.get_by_label("Error")).to_contain_text("not today")
    await expect(page.get_by_role("button", name="Cancel…")).to_be_hidden()


async def test_results_and_artifacts_download_as_what_they_are(serve, page, visit):
    data, text = random.Random(1).randbytes(1_500_000), "é0123456789\n" * 80_000

    async def maker(input, ctx):
        await ctx.put_artifact(data, name="März report.zip")
        for kind in ("image/svg+xml", "audio/wav", "application/x-yaml", "text/x-python"):
            await ctx.put_artifact(b"", content_type=kind)
        for start in range(0, len(text), 150_000):
            await ctx.write(text[start : start + 150_000])

    async def filer(input, ctx):
        return await ctx.put_artifact("a,b\n", name="table.csv")

    served = await serve(maker, filer)
    session = await served.connect()
    result = page.get_by_label("Result")

    async def result_of(*request, shows):
        job = await session.submit(*request)
        await visit(served.url, f"jobs/{job.id}")
        await expect(page.locator("main")).to_contain_text(job.id)
        await expect(result).to_contain_text(shows)
        name, saved = await download(page, button(result, "Download"))
        return name.replace(job.id, "ID"), saved

    assert await result_of("maker", shows="Only the end is shown.") == ("ID.txt", text.encode())
    named, *unnamed = await page.get_by_label("Files").get_by_role("button").all()
    assert await download(page, named) == ("März report.zip", data)
    endings = [(await download(page, one))[0].rpartition(".")[2] for one in unnamed]
    assert endings == ["svg", "wav", "yaml", "txt"]

    assert await result_of("filer", shows="table.csv") == ("table.csv", b"a,b\n")
    assert await result_of("echo", 'a "b"\n', shows='a "b"') == ("ID.txt", b'a "b"\n')
    _, saved = await result_of("blob", {"bytes": 700_000}, shows="Binary data is not shown.")
    assert saved == await session.invoke("blob", {"bytes": 700_000})
    name, saved = await result_of("echo", {"id": HUGE}, shows=f'"id": {HUGE}')
    assert (name, json.loads(saved)) == ("ID.json", {"id": HUGE})


async def test_children_are_told_apart_and_a_childs_cancel_warns(serve, page, visit):
    async def crawl(site, ctx):
        await asyncio.Event().wait()

    async def spider(input, ctx):
        children = [await ctx.delegate("crawl", {"site": f"site-{n}"}) for n in range(20)]
        await children[3]

    served = await serve(crawl, spider)
    job = await (await served.connect()).submit("spider", lease={"agent.delegate": "crawl"})
    await visit(served.url, f"jobs/{job.id}")
    sites = [f"site: site-{n}" for n in range(20)]
    await expect(page.get_by_label("Delegation").locator(".gist")).to_contain_text(sites)
    await expect(page.locator(".row .gist")).to_contain_text(sites[::-1])
    await page.locator(".member", has_text="site-3").click()
    await expect(page.get_by_role("heading", level=2)).to_have_text("crawl@1")
    await button(page, "Cancel…").click()
    await expect(page.get_by_role("dialog")).to_contain_text("may end too")
    await button(page, "Cancel job").click()
    with pytest.raises(arcp.InternalError, match="cancelled in the console"):
        await soon(job.result())


async def test_run_again_starts_one_job_and_delete_erases_it(serve, page, visit):
    async def ship(order, ctx):
        await ctx.step("pay", paid.append, order)
        return order

    paid, runtime = [], arcp.Runtime()
    runtime.agent(durable=True)(ship)
    served, relay = await serve(runtime), await Relay().attach(page)
    session = await served.connect()
    job = await session.submit("ship", "A-17")
    await visit(served.url, f"jobs/{job.id}")
    dialog = page.get_by_role("dialog")

    relay.lose = "job.accepted"
    await button(page, "Run again…").click()
    await button(dialog, "Run again").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("Not confirmed")
    await button(dialog, "Run again").dblclick()
    await expect(page.get_by_label("Details")).to_contain_text(f"Repeats{job.id[-8:]}")
    await button(page, "Run again…").click()
    await dialog.get_by_label("Keep the steps").check()
    await button(dialog, "Run again").click()
    await expect(page.get_by_label("Conversation")).to_contain_text("takes its value from")
    assert paid == ["A-17"] * 2

    await button(page, "Delete…").click()
    await expect(button(dialog, "Keep it")).to_be_focused()
    await button(dialog, "Delete job").click()
    await expect(page.locator(".row")).to_have_count(2)
    assert page.url.endswith("#/jobs")
    assert len(await collect(session.jobs())) == 2

    await visit(served.url, f"jobs/{job.id}")
    await expect(status(page)).to_have_text("Succeeded")
    await job.delete()
    await expect(page.get_by_role("alert")).to_contain_text("This job cannot be shown")


async def test_a_refused_delete_stays_in_its_dialog(serve, page, visit):
    async def parent(input, ctx):
        await (await ctx.delegate("echo"))
        await asyncio.Event().wait()

    served = await serve(parent)
    job = await (await served.connect()).submit("parent", lease={"agent.delegate": "echo"})
    await visit(served.url, f"jobs/{(await first(job, arcp.events.Delegate)).child_job_id}")
    await button(page, "Delete…").click()
    await button(page, "Delete job").click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("is a child of")


async def test_a_jobs_text_stays_text(serve, page, visit):
    async def talker(input, ctx):
        await ctx.log(MARKUP, MARKUP)
        await ctx.thought(MARKUP)
        await ctx.status(MARKUP, MARKUP)
        await ctx.progress(1, 2, units=MARKUP, message=MARKUP)
        await ctx.metric(MARKUP, 1, MARKUP)
        await ctx.emit(f"x-vendor.{MARKUP}", {"phase": 7})
        await ctx.put_artifact(MARKUP, content_type=MARKUP)
        await ctx.write(MARKUP, content_type="text/html")
        await ctx.ask(MARKUP, Literal[MARKUP])
        raise arcp.InvalidRequest(MARKUP, details={MARKUP: MARKUP})

    talker.__doc__ = MARKUP
    served = await serve(talker, tokens={"a": MARKUP})
    job = await (await served.connect(token="a")).submit("talker", lease={"tool.call": [MARKUP]})
    await visit(served.url, "jobs", token="a")
    for place in (page.locator(".tiles"), page.locator(".row")):
        await expect(place).to_contain_text(MARKUP)
    await expect(page.locator(".made")).to_have_count(0)
    await visit(served.url, f"jobs/{job.id}")
    await (
        page.get_by_role("form", name="Question")
        .get_by_label("Answer", exact=True)
        .select_option(MARKUP)
    )
    await expect(page.locator(".made")).to_have_count(0)
    await page.get_by_role("button", name="Send answer").click()
    for name in ("Error", "Conversation", "Progress", "Lease", "Files", "Result", "Details"):
        await expect(page.get_by_role("region", name=name)).to_contain_text(MARKUP)
    await expect(page.locator(".made")).to_have_count(0)
    await page.get_by_role("link", name="Events").click()
    await expect(page.get_by_label("Timeline")).to_contain_text(MARKUP)
    await expect(page.locator(".made")).to_have_count(0)
    await page.get_by_label("Kind of event").select_option("Vendor events")
    await expect(page.locator(".event .kind")).to_have_text(["vendor"])
    await expect(page.locator(".event .text")).to_have_text([f'x-vendor.{MARKUP} {{"phase":7}}'])

    # Even a later slip in the console's own code could not make markup.
    other = await page.context.new_page()
    await other.goto(page.url)
    with pytest.raises(Exception, match="TrustedHTML"):
        await other.evaluate("(text) => { document.body.innerHTML = text }", MARKUP)
