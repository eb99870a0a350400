"""Signing in, the list, reconnecting, and the places that the console is served from."""

import asyncio

from fastapi import FastAPI
from playwright.async_api import expect

import arcp
from arcp.testing import ManualClock, sample_runtime
from tests.hosting.web import under_uvicorn
from tests.support.daemon import require
from tests.support.nginx import Nginx
from tests.support.waiting import first, soon, until


async def test_a_token_shows_its_own_jobs_until_sign_out(serve, page):
    served = await serve(tokens={"a": "alice", "b": "bob"})
    mine = await (await served.connect(token="a")).submit("echo")
    theirs = await (await served.connect(token="b")).submit("ticker")
    await page.goto(served.url.replace("ws", "http", 1) + f"#/jobs/{mine.id}")
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("the token is not valid")
    await page.get_by_label("Token").fill(" a ")
    await page.keyboard.press("Enter")
    await expect(page.locator("main")).to_contain_text(mine.id)

    await page.reload()
    await expect(page.locator(".row .agent")).to_have_text(["echo@1"])
    for job_id, refusal in [(theirs.id, "there is no job"), ("%", "there is no job")]:
        await page.get_by_label("Open a job by its id").fill(job_id)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text(refusal)

    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Token")).to_be_focused()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0
    await until(lambda: served.node.sessions == 2)


async def test_a_page_that_is_not_secure_says_so_before_it_takes_a_token(serve, page):
    served = await serve(tokens={"a": "alice"})
    for notes in (0, 1):
        await page.goto(served.url.replace("ws", "http", 1))
        await expect(page.get_by_label("Token")).to_be_visible()
        await expect(page.get_by_role("note").filter(has_text="unencrypted")).to_have_count(notes)
        await page.add_init_script(
            "Object.defineProperty(window, 'isSecureContext', {value: false})"
        )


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


async def test_the_keyboard_reaches_a_job_and_answers_it(serve, page, visit):
    served = await serve()
    session = await served.connect()
    asking = await session.submit("ask")
    await first(asking, arcp.events.InputRequired)
    await session.invoke("echo")
    await visit(served.url)
    await expect(page.locator(".row")).to_have_count(2)

    async def tab_to(selector):
        for _ in range(20):
            await page.keyboard.press("Tab")
            if await page.evaluate("(one) => document.activeElement.matches(one)", selector):
                return
        raise AssertionError(f"Tab never reaches {selector}")

    await tab_to(".row")
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("form", name="Question")).to_be_visible()
    await tab_to("textarea")
    for key in ("a", "Shift+Enter", "b", "Enter"):
        await page.keyboard.press(key)
    assert await soon(asking.result()) == {"answer": "a\nb"}
    await page.get_by_role("listbox").press("Home")
    await expect(page.get_by_label("Selected event")).to_contain_text('"input_required"')


async def test_the_theme_follows_the_system_until_it_is_switched(serve, page, visit):
    await visit((await serve()).url)
    root, light, dark = page.locator("html"), "rgb(246, 247, 249)", "rgb(13, 15, 20)"
    await expect(root).to_have_css("background-color", light)
    await page.emulate_media(color_scheme="dark")
    await expect(root).to_have_css("background-color", dark)
    await page.get_by_label("Switch theme").click()
    await page.reload()
    await expect(root).to_have_css("background-color", light)


async def test_a_cut_link_loses_and_repeats_no_event(serve, page, visit):
    lines = asyncio.Queue()

    async def relay(input, ctx):
        while line := await lines.get():
            await ctx.log(line)

    served = await serve(relay)
    proxy = await served.proxy()
    job = await (await served.connect()).submit("relay")
    await visit(proxy.url, f"jobs/{job.id}")
    texts, link = page.locator(".event .text"), page.get_by_role("status", name="Connection")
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
    await expect(page.locator(".pill")).to_have_text("Succeeded")
    await expect(texts).to_have_text(["before", "during", "after"])


async def test_a_silent_link_is_noticed(serve, page, visit):
    proxy = await (await serve()).proxy()
    await page.clock.install()
    await visit(proxy.url)
    proxy.stall()
    for _ in range(3):
        await page.clock.fast_forward(15_000)
    await expect(page.locator(".banner")).to_contain_text("Reconnecting")
    proxy.cut()
    await expect(page.locator(".banner")).to_be_hidden()


async def submit_and_see_the_result(page):
    await page.get_by_label("Input").fill('"round trip"')
    await page.get_by_role("button", name="Submit").click()
    await expect(page.get_by_label("Result").locator("pre")).to_have_text("round trip")


async def test_it_works_under_a_proxys_prefix(serve, page, visit):
    require("nginx")
    served = await serve(tokens={"a": "alice"})
    with Nginx([served.url], prefix="/team/agents") as nginx:
        await visit(nginx.url, "new/echo", token="a")
        await submit_and_see_the_result(page)
        await page.close()


async def test_it_works_under_an_asgi_mount(stack, page):
    app = FastAPI()
    sample_runtime().mount(app, "/team/agents")
    address = await stack.enter_async_context(under_uvicorn(app))
    await page.goto(f"http://{address}/team/agents#/new/echo")
    await submit_and_see_the_result(page)
    await page.close()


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
