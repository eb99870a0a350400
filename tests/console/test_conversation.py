"""A job's page as a conversation."""

import asyncio

from msgspec import Struct
from playwright.async_api import expect

import arcp
from tests.console.using import MARKUP, Relay, button, expect_error, status
from tests.support.talkers import REDRAFT, redrafting
from tests.support.waiting import soon


class Order(Struct):
    count: int


async def test_text_runs_on_and_the_box_sends_each_message_once(serve, page, visit):
    async def chat(input, ctx):
        await redrafting(input, ctx)
        heard = [await ctx.receive()]
        for piece in ("You ", "said ", heard[0]):
            await ctx.say(piece)
            await ctx.log("a line between two tokens")
        await soon(busy.wait(), 60)
        return [*heard, await ctx.receive(), await ctx.receive(Order)]

    busy = asyncio.Event()
    served, relay = await serve(chat), await Relay().attach(page)
    job = await (await served.connect()).submit("chat", REDRAFT)
    await visit(served.url, f"jobs/{job.id}")
    said, box = page.locator(".said"), page.get_by_label("Message", exact=True)
    await expect(said).to_have_text(["Dear 🦊, yes."])
    await expect(page.locator(".wait")).to_have_text("Waits for a message")
    await box.fill(MARKUP)
    await box.press("Shift+Enter")
    await box.press_sequentially("!\n")
    await expect(said).to_have_text(["Dear 🦊, yes.", f"You said {MARKUP}\n!"])
    await expect(page.locator(".bubble").last).to_contain_text(MARKUP)
    await expect(page.locator(".wait")).to_have_text("")
    await expect(box).to_have_value("")

    relay.lose = "arcp.done"
    await box.press_sequentially("again\n")
    await expect(page.get_by_role("alert")).to_contain_text("It is back: try again")
    await box.press("Enter")
    await expect(page.locator(".bubble").last).to_contain_text("again" + "Sent. The agent has not")
    busy.set()
    count = page.get_by_label("Count")
    await count.press_sequentially("many\n")
    await button(page, "Send").click()
    await expect_error(count, "whole number")
    await count.fill("3")
    await button(page, "Send").click()
    assert await soon(job.result()) == [f"{MARKUP}\n!", "again", {"count": 3}]
    await expect(page.get_by_text("has not taken")).to_have_count(0)
    await expect(page.get_by_role("form", name="Send a message")).to_be_hidden()
    await expect(page.locator(".made")).to_have_count(0)


async def test_what_streams_stays_in_sight_and_keeps_a_selection(serve, page, visit):
    async def teller(how, ctx):
        while piece := await pieces.get():
            await getattr(ctx, how)(piece)

    pieces = asyncio.Queue()
    served = await serve(teller)
    conversation = page.get_by_label("Conversation")
    below = "(one) => one.scrollHeight - one.scrollTop - one.clientHeight"
    for how, selector in [("write", ".result-text"), ("say", ".said")]:
        job = await (await served.connect()).submit("teller", how)
        await visit(served.url, f"jobs/{job.id}")
        text = page.locator(selector)
        for last in ("first", "second"):
            pieces.put_nowait("a line of the story\n" * 300 + last)
            await expect(text).to_contain_text(last)
            await expect(page.locator(f"{selector} > div").last).to_be_in_viewport()
        await page.wait_for_function(f"({below})(document.querySelector('.transcript')) < 2")

        await text.evaluate(
            "(one) => { const end = one.lastChild.firstChild;"
            "getSelection().setBaseAndExtent(end, end.length - 6, end, end.length) }"
        )
        pieces.put_nowait(" and\n" * 100 + "third")
        await expect(text).to_contain_text("third")
        await expect(button(page, "Newest ↓")).to_be_visible()
        assert await page.evaluate("getSelection().toString()") == "second"
        await button(page, "Newest ↓").click()
        assert await conversation.evaluate(below) < 2
        pieces.put_nowait(None)
        await expect(status(page)).to_have_text("Succeeded")


async def test_it_shows_the_input_the_steps_and_each_call_with_its_cost(serve, page, visit):
    async def search(query: str, ctx: arcp.Context) -> list[str]:
        await ctx.spend("0.25")
        return [query.upper()]

    async def flaky():
        if not tries.append(1) and len(tries) == 1:
            raise ConnectionError("private words")
        return "a private value"

    async def research(input, ctx):
        await ctx.step("fetch", flaky, retry=arcp.Retry(attempts=2, delay=0))
        await ctx.call_tool("search", {"query": "foxes"})
        await ctx.step(MARKUP, written.wait)
        await ctx.sleep(7200)

    tries, written, runtime = [], asyncio.Event(), arcp.Runtime()
    runtime.tool(search)
    runtime.agent(durable=True)(research)
    served = await serve(runtime)
    session = await served.connect()
    job = await session.submit("research", {"topic": "foxes"}, lease={"tool.call": "search"})
    await visit(served.url, f"jobs/{job.id}")
    await expect(page.get_by_role("group", name="Input")).to_contain_text("topicfoxes")
    call = page.locator(".line", has_text="search")
    await expect(call).to_contain_text('search query="foxes"0.25 USD')
    await call.locator("summary").click()
    await expect(call.locator("pre")).to_contain_text("FOXES")
    await expect(page.get_by_label("Details")).to_contain_text("Spent0.25 USD")
    steps = page.get_by_role("region", name="Steps")
    await expect(steps.get_by_role("listitem")).to_contain_text(["fetch", "try 2", f"{MARKUP}now"])
    written.set()
    await expect(page.locator(".wait")).to_contain_text("Waits for a timer, until")
    await expect(steps.get_by_role("img", name="Succeeded")).to_have_count(2)
    await expect(steps.get_by_role("img", name="Failed")).to_have_count(1)
    await expect(steps.get_by_role("img", name="Running")).to_have_count(0)


async def test_a_long_conversation_shows_its_end_and_the_rest_on_request(serve, page, visit):
    async def lengthy(input, ctx):
        for number in range(50):
            await ctx.say(f"Turn {number}.")
            ctx.authorize("tool.call", "add")
        for number in range(20):
            await ctx.log(f"line {number}", "warn" if number == 0 else "info")

    served = await serve(lengthy)
    job = await (await served.connect()).submit("lengthy", lease={"tool.call": "add"})
    await soon(job.result())
    await visit(served.url, f"jobs/{job.id}")
    await expect(page.locator(".said")).to_have_count(30)
    await button(page, "13 earlier events · 1 warning or worse in all").click()
    await expect(page.get_by_text("line 0", exact=True)).to_be_visible()
    await button(page, "Show earlier").click()
    await expect(page.locator(".said")).to_have_text([f"Turn {number}." for number in range(50)])
