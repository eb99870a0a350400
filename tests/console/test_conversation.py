"""A job's text, and what it waits for."""

from playwright.async_api import expect

import arcp
from tests.support.talkers import REDRAFT, redrafting
from tests.support.waiting import first, soon


async def test_text_runs_on_without_what_was_taken_back(serve, page, visit):
    async def chat(input, ctx):
        await redrafting(input, ctx)
        await ctx.say(await ctx.receive())

    served = await serve(chat)
    job = await (await served.connect()).submit("chat", REDRAFT)
    await visit(served.url, f"jobs/{job.id}")
    said = page.get_by_label("What the agent said")
    await expect(said).to_have_text("Dear 🦊, yes.")
    await expect(page.locator(".facts")).to_contain_text("Waits formessage")
    await job.send("<b>!</b>")
    await expect(said).to_have_text("Dear 🦊, yes.<b>!</b>")
    await expect(page.locator(".facts")).not_to_contain_text("Waits for")


async def test_a_withdrawn_question_gives_way_to_the_new_one(serve, page, visit, tmp_path):
    def paying(amount):
        runtime = arcp.Runtime(store=f"sqlite:///{tmp_path}/jobs.db")

        @runtime.agent(retries=1)
        async def pay(input, ctx):
            return [amount, await ctx.ask(f"Pay ${amount}?", bool)]

        return runtime

    async with paying(5).serve("127.0.0.1", 0) as server, arcp.connect(server.url) as session:
        job = await session.submit("pay")
        await first(job, arcp.events.InputRequired)
    served = await serve(paying(5000))
    job = await (await served.connect()).subscribe(job.id)
    await first(job, arcp.events.Withdrawn)
    await visit(served.url, f"jobs/{job.id}")
    await expect(page.locator(".prompt")).to_have_text(["Pay $5000?"])
    await page.get_by_role("button", name="No", exact=True).click()
    assert await soon(job.result()) == [5000, False]
