"""Signing in, the keyboard, a phone, and the places that the console is served from."""

import pytest
import trustme
from fastapi import FastAPI
from playwright.async_api import expect

import arcp
from arcp.testing import sample_runtime
from tests.console.chromium import DESKTOP, PHONE
from tests.console.using import button, download, questions, status
from tests.hosting.web import under_uvicorn
from tests.support.daemon import require
from tests.support.nginx import Nginx
from tests.support.waiting import first, soon, until

VIEWS = ("Inbox", "Agents", "Spending", "Schedules", "Nodes")


async def reviewer(report: arcp.ArtifactRef, ctx):
    await ctx.say("A word that is long: " + "long" * 60)
    await ctx.spend("0.5")
    assert await ctx.ask("File it?", bool)
    return await ctx.put_artifact((await ctx.fetch_artifact(report)).upper(), name="filed.txt")


def office():
    runtime = arcp.Runtime(tokens={"a": "alice"})
    runtime.agent(reviewer)
    runtime.agent(name="idle")(lambda input: None)
    runtime.schedule("yearly", "idle", cron="@yearly", principal="alice")
    return runtime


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
    for job_id in (theirs.id, theirs.id[-8:], "%"):
        await page.evaluate("(id) => { location.hash = `/jobs/${id}` }", job_id)
        await expect(page.get_by_role("alert")).to_contain_text(f"There is no job '{job_id}'")

    await button(page, "Signed in as alice").click()
    await button(page, "Sign out").click()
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


async def test_the_keyboard_reaches_a_question_at_once_and_keeps_its_place(serve, page, visit):
    served = await serve()
    session = await served.connect()
    asking = await session.submit("ask")
    await first(asking, arcp.events.InputRequired)
    await session.invoke("echo")
    await visit(served.url)
    await expect(page.locator(".row")).to_have_count(2)

    async def tab_to(selector, most):
        for _ in range(most):
            await page.keyboard.press("Tab")
            if await page.evaluate("(one) => document.activeElement.matches(one)", selector):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    await tab_to(".row", 11)
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Answer", exact=True)).to_be_focused()
    await page.keyboard.press("Shift+Tab")
    await page.keyboard.press("/")
    await expect(page.get_by_label("Find a job")).to_be_focused()
    await page.get_by_role("button", name="Skip to").press("Enter")
    await tab_to("textarea", 1)
    await page.keyboard.type("yes")
    await expect(button(page, "Send answer")).to_be_enabled()
    await tab_to("button", 1)
    await page.keyboard.press("Enter")
    assert await soon(asking.result()) == {"answer": "yes"}
    await expect(questions(page)).to_have_count(0)
    await expect(page.locator("main > .page")).to_be_focused()
    await page.get_by_role("link", name="Events").press("Enter")
    await expect(page.locator(".event")).to_have_count(2)
    await page.get_by_role("listbox").press("Home")
    await expect(page.get_by_label("Selected event")).to_contain_text('"input_required"')


async def test_the_theme_follows_the_system_until_it_is_switched(serve, page, visit):
    await visit((await serve()).url)
    root, light, dark = page.locator("html"), "rgb(246, 247, 249)", "rgb(13, 15, 20)"
    await expect(root).to_have_css("background-color", light)
    await page.emulate_media(color_scheme="dark")
    await expect(root).to_have_css("background-color", dark)
    await page.get_by_label("Signed in as").click()
    await button(page, "Switch theme").click()
    await page.reload()
    await expect(root).to_have_css("background-color", light)


async def do_a_days_work(page):
    """From the form of `reviewer` through every view, none of which may be too wide."""

    async def expect_it_to_fit():
        wide = "[document.body, ...document.querySelectorAll('main, .list, .transcript')]"
        assert await page.evaluate(f"{wide}.every((one) => one.scrollWidth <= one.clientWidth)")

    report = {"name": "report.txt", "mimeType": "text/plain", "buffer": b"all is well"}
    await page.get_by_label("Report").set_input_files(report)
    await expect_it_to_fit()
    await button(page, "Submit").click()
    await expect(button(page, "Yes")).to_be_in_viewport()
    await expect(page.locator(".said")).to_be_in_viewport()
    await expect_it_to_fit()
    shown = ("File it?", "reviewer", "0.5 USD in 1 job", "yearly", "Ready")
    for view, text in zip(VIEWS, shown, strict=True):
        await page.get_by_role("navigation", name="Views").get_by_text(view).click()
        await page.reload()
        await expect(page.locator("main")).to_contain_text(text)
        await expect_it_to_fit()
    await page.get_by_role("link", name="Inbox").click()
    await button(page, "Yes").click()
    await page.get_by_role("link", name="Jobs").click()
    await expect_it_to_fit()
    await page.locator(".row").click()
    await expect(status(page)).to_have_text("Succeeded")
    assert await download(page, button(page, "Download")) == ("filed.txt", b"ALL IS WELL")


@pytest.mark.parametrize("screen", [PHONE], ids=["phone"])
async def test_a_phone_has_one_row_of_header_and_every_view(serve, page, visit):
    await visit((await serve(office())).url, "new/reviewer", token="a")
    assert (await page.locator(".bar").bounding_box())["height"] < 60
    await expect(page.get_by_label("Signed in as")).to_have_text("alice")
    await do_a_days_work(page)


@pytest.mark.parametrize("screen", [DESKTOP | {"ignore_https_errors": True}], ids=["desktop"])
async def test_it_works_behind_nginx_with_tls_and_a_prefix(serve, page, visit, tmp_path):
    require("nginx")
    pem = tmp_path / "pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("websocket", lambda socket: addresses.append(socket.url))
    with Nginx([(await serve(office())).url], certificate=pem, prefix="/team/agents") as nginx:
        await visit(nginx.url, "new/reviewer", token="a")
        await do_a_days_work(page)
        await page.close()
    root = f"127.0.0.1:{nginx.port}/team/agents/"
    assert {one[: one.index(root)] for one in addresses} == {"https://", "wss://"}


async def test_it_works_under_an_asgi_mount(stack, page):
    app = FastAPI()
    sample_runtime().mount(app, "/team/agents")
    address = await stack.enter_async_context(under_uvicorn(app))
    await page.goto(f"http://{address}/team/agents#/new/echo")
    await page.get_by_label("Input").fill('"round trip"')
    await button(page, "Submit").click()
    await expect(page.get_by_label("Result")).to_contain_text("round trip")
    await page.close()
