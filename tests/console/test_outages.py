"""What the console says while the runtime is away, and once it is back."""

import asyncio
import shutil
from urllib.parse import urlsplit

from playwright.async_api import expect

import arcp
from tests.console.using import button, connection, status
from tests.support.waiting import first


async def test_a_cut_link_loses_and_repeats_no_event(serve, page, visit):
    lines = asyncio.Queue()

    async def relay(input, ctx):
        while line := await lines.get():
            await ctx.log(line)

    served = await serve(relay)
    proxy = await served.proxy()
    job = await (await served.connect()).submit("relay")
    await visit(proxy.url, f"jobs/{job.id}?tab=events")
    texts, link = page.locator(".event .text"), connection(page)
    lines.put_nowait("before")
    await expect(texts).to_have_text(["before"])
    proxy.refusing = True
    proxy.cut()
    await expect(link).to_have_text("Reconnecting")
    lines.put_nowait("during")
    proxy.refusing = False
    await expect(link).to_have_text("Live")
    lines.put_nowait("after")
    lines.put_nowait(None)
    await expect(status(page)).to_have_text("Succeeded")
    await expect(texts).to_have_text(["before", "during", "after"])


async def test_a_silent_link_is_noticed(serve, page, visit):
    proxy = await (await serve()).proxy()
    await page.clock.install()
    await visit(proxy.url)
    proxy.stall()
    await expect(connection(page)).to_have_text("Waiting")
    await expect(page.locator(".banner")).to_contain_text("slow to answer")
    for _ in range(3):
        await page.clock.fast_forward(15_000)
    await expect(page.locator(".banner")).to_contain_text("Reconnecting")
    proxy.cut()
    await expect(page.locator(".banner")).to_be_hidden()


async def test_nothing_passes_for_current_while_it_is_down_and_all_recovers(page, visit):
    def offering(name):
        runtime = arcp.Runtime()
        runtime.agent(name=name)(lambda input: None)
        return runtime

    async with offering("old").serve("127.0.0.1", 0) as server:
        async with arcp.connect(server.url) as session:
            await session.invoke("old")
        await visit(server.url, "nodes")
        await expect(page.get_by_role("article")).to_contain_text("Ready")
        others = {place: await page.context.new_page() for place in ("jobs", "agents", "new/old")}
        for place, other in others.items():
            await other.goto(page.url.replace("nodes", place))
            await expect(other.locator("main")).to_contain_text("old")
        jobs, agents, form = others.values()
        await expect(jobs.locator(".row")).to_have_count(1)
        await form.get_by_label("Input").fill("7")

    await expect(page.get_by_role("article")).to_contain_text("Unknown")
    await expect(page.locator(".banner")).to_contain_text("What you see is from before")
    await button(jobs, "Failed").click()
    await expect(jobs.get_by_text("This list will show once the runtime answers.")).to_be_visible()
    await expect(jobs.locator(".row")).to_have_count(0)
    await button(form, "Submit").click()
    await expect(form.get_by_role("alert")).to_contain_text("Not confirmed")
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.locator("main")).to_contain_text("Waiting for the runtime")
    await expect(page.locator("main")).not_to_contain_text("Nothing waits")

    runtime = offering("new")
    runtime.agent(name="old")(lambda input: input)
    async with runtime.serve("127.0.0.1", urlsplit(server.url).port):
        await expect(page.get_by_text("Nothing waits for your answer.")).to_be_visible()
        await expect(jobs.get_by_text("No jobs match these filters.")).to_be_visible()
        await expect(agents.locator(".tile .agent")).to_have_text(["new@1", "old@1"])
        await expect(form.get_by_role("alert")).to_contain_text("It is back")
        await button(form, "Submit").click()
        await expect(form.get_by_label("Result")).to_contain_text("7")


async def test_a_log_that_was_restored_and_grew_again_is_read_anew(page, visit, tmp_path):
    def started(port):
        runtime = arcp.Runtime(store=f"sqlite:///{tmp_path}/store/jobs.db")

        @runtime.agent(durable=True)
        async def parrot(input, ctx):
            await ctx.say("Hello.")
            while True:
                await ctx.say(await ctx.receive())

        return runtime.serve("127.0.0.1", port)

    async def tell(url, text):
        async with arcp.connect(url) as session:
            handle = await session.subscribe(job.id, history=False)
            await handle.send(text)
            await first(handle, arcp.events.Text)

    (tmp_path / "store").mkdir()
    async with started(0) as server, arcp.connect(server.url) as session:
        await first(job := await session.submit("parrot"), arcp.events.Text)
    port = urlsplit(server.url).port
    shutil.copytree(tmp_path / "store", tmp_path / "backup")
    async with started(port):
        await visit(server.url, f"jobs/{job.id}")
        await tell(server.url, "lost")
        await expect(page.locator(".said")).to_have_text(["Hello.", "lost"])
    shutil.rmtree(tmp_path / "store")
    shutil.copytree(tmp_path / "backup", tmp_path / "store")
    async with started(0) as elsewhere:
        for text in ("one", "two"):
            await tell(elsewhere.url, text)
    async with started(port):
        await expect(page.locator(".said")).to_have_text(["Hello.", "one", "two"])
