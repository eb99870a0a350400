"""One job's page, and the forms."""

import asyncio
import json
import random
from typing import Literal

import pytest
from msgspec import Struct
from playwright.async_api import expect

import arcp
from tests.support.waiting import collect, soon

HUGE = 2**63 - 1  # not a float


async def download(page, button):
    async with page.expect_download() as started:
        await button.click()
    file = await started.value
    return file.suggested_filename, (await file.path()).read_bytes()


async def test_a_job_shows_its_progress_budget_lease_and_family(serve, page, visit):
    async def parent(input, ctx):
        await ctx.spend("1.5")
        await ctx.progress(3, 4, units="files", message="nearly")
        await ctx.log("careful", "warn")
        await (await ctx.delegate("delegator", {}, lease={"agent.delegate": ["echo"]}))
        await asyncio.Event().wait()

    served = await serve(parent)
    lease = {"agent.delegate": ["delegator", "echo"], "fs.read": ["/data/**"]}
    session = await served.connect()
    job = await session.submit("parent", lease=lease, budget="USD:6", expires_in=7200)
    await visit(served.url, f"jobs/{job.id}")
    await expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "75")
    await expect(page.get_by_role("region", name="Progress")).to_contain_text("3 of 4 files")
    await expect(page.get_by_role("region", name="Budget")).to_contain_text("4.5 USD left")
    await expect(page.get_by_role("meter")).to_have_attribute("aria-valuenow", "75")
    await expect(page.get_by_label("Lease")).to_contain_text("fs.read/data/**Expiryin 1 h 59 min")
    await page.get_by_label("Kind of event").select_option("problem")
    await expect(page.locator(".event .text")).to_have_text(["careful"])

    family = page.get_by_label("Delegation").locator(".agent")
    await expect(family).to_have_text(["parent@1", "delegator@1", "echo@1"])
    await page.locator(".member").last.click()
    await expect(page.get_by_role("heading", level=2)).to_have_text("echo@1")
    await expect(family).to_have_text(["parent@1", "delegator@1", "echo@1"])

    await page.go_back()
    await page.get_by_role("button", name="Cancel…").click()
    await page.get_by_label("Reason").fill("not today")
    await page.get_by_role("button", name="Cancel job").click()
    with pytest.raises(arcp.Cancelled, match="not today"):
        await soon(job.result())
    await expect(page.get_by_label("Error")).to_contain_text("not today")
    await expect(page.get_by_role("button", name="Cancel…")).to_be_hidden()


async def test_results_and_artifacts_download_whole(serve, page, visit):
    data, text = random.Random(1).randbytes(1_500_000), "é0123456789\n" * 50_000

    async def maker(input, ctx):
        await ctx.put_artifact(data, content_type="application/zip")
        for start in range(0, len(text), 150_000):
            await ctx.write(text[start : start + 150_000])
            await ctx.log(f"wrote from {start}")

    served = await serve(maker)
    session = await served.connect()
    made, binary, inline = [
        await session.submit(*request)
        for request in [("maker",), ("blob", {"bytes": 700_000}), ("echo", {"id": HUGE})]
    ]
    result = page.get_by_label("Result")
    button = result.get_by_role("button")

    await visit(served.url, f"jobs/{made.id}")
    await expect(result).to_contain_text("Only the start is shown.")
    assert await download(page, button) == (f"{made.id}.txt", text.encode())
    await expect(page.get_by_label("Timeline")).to_contain_text("5 events")
    name, saved = await download(page, page.get_by_label("Artifacts").get_by_role("button"))
    assert (name.rpartition(".")[2], saved) == ("zip", data)

    await visit(served.url, f"jobs/{binary.id}")
    await expect(result).to_contain_text("Binary data is not shown.")
    assert (await download(page, button))[1] == await binary.result()

    await visit(served.url, f"jobs/{inline.id}")
    await expect(result).to_contain_text(f'"id": {HUGE}')
    assert json.loads((await download(page, button))[1]) == {"id": HUGE}


class Window(Struct):
    hours: float


class Plan(Struct):
    name: str
    count: int
    window: Window
    owner: str | None
    tags: list[str]
    size: Literal["small", "large"] = "small"
    urgent: bool = False
    retries: int = 3
    extra: dict[str, int] | None = None


async def test_each_question_gets_a_form_that_fits_its_schema(serve, page, visit):
    async def interview(input, ctx):
        return [await ctx.ask(f"Question {n}", kind) for n, kind in enumerate([bool, bool, Plan])]

    served = await serve(interview)
    job = await (await served.connect()).submit("interview")
    await visit(served.url, f"jobs/{job.id}")
    form = page.get_by_role("form", name="Question")
    for number, answer in enumerate(["Yes", "No"]):
        await expect(form).to_contain_text(f"Question {number}")
        await form.get_by_role("button", name=answer).click()

    typed = {"name": "é", "count": str(HUGE), "hours": "1.5", "tags": "a\nb\n", "extra": "{"}
    for label, text in typed.items():
        await form.get_by_label(label).fill(text)
    await form.get_by_label("size").select_option(label="large")
    await form.get_by_label("urgent").select_option(label="Yes")
    for extra, refusal in [("{", "extra is not JSON"), ('{"a": "b"}', "$.extra")]:
        await form.get_by_label("extra").fill(extra)
        await form.get_by_role("button", name="Send answer").click()
        await expect(form.get_by_role("alert")).to_contain_text(refusal)
    await form.get_by_label("extra").fill('{"a": 1}')
    await form.get_by_role("button", name="Send answer").click()

    plan = Plan("é", HUGE, Window(1.5), None, ["a", "b"], "large", True, 3, {"a": 1})
    assert await soon(job.result(tuple[bool, bool, Plan])) == (True, False, plan)
    await expect(form).to_be_hidden()


async def test_submit_sends_the_input_and_lease_once(serve, page, visit):
    served = await serve()
    session, proxy = await served.connect(), await served.proxy()
    await visit(proxy.url, "agents")
    await page.get_by_role("link", name="ticker").click()
    form = page.get_by_role("form", name="New job")
    submit = form.get_by_role("button", name="Submit")
    await form.get_by_label("n optional").fill("2")
    await form.get_by_role("button", name="Edit as JSON").click()
    assert json.loads(await form.get_by_label("Input").input_value()) == {"n": 2}
    await form.get_by_label("Input").fill('{"n": 4}')
    await form.get_by_label("Grants").fill("fs.read")
    await submit.click()
    await expect(form.get_by_role("alert")).to_contain_text("a grant looks like")
    await form.get_by_label("Grants").fill("fs.read = /a b/**\nfs.read=/c")
    await form.get_by_label("Budget").fill("USD:5")

    def lose_the_acceptance(socket):
        runtime = socket.connect_to_server()

        def relay(frame):
            if "job.accepted" in frame and not lost:
                lost.append(frame)
                proxy.cut()
            else:
                socket.send(frame)

        runtime.on_message(relay)

    lost = []
    await page.route_web_socket("**/arcp", lose_the_acceptance)
    await submit.click()
    await expect(form.get_by_role("alert")).to_contain_text("cannot be reached")
    await submit.click()
    await expect(page.get_by_label("Result")).to_contain_text('"n": 4')
    (info,) = await collect(session.jobs())
    assert info.lease == {"fs.read": ["/a b/**", "/c"], "cost.budget": ["USD:5"]}


async def test_the_form_fills_in_what_the_chosen_version_needs(serve, page, visit):
    async def clerk(input, ctx):
        return ctx.lease

    markup = '<b class="made">bold</b>'
    runtime = arcp.Runtime()
    runtime.agent(needs={"tool.call": [markup], "cost.budget": ["USD:5", "credits:9"]})(clerk)
    runtime.agent(version="2", needs={"model.use": ["gpt-*"], "cost.budget": "USD:2"})(clerk)
    runtime.agent(version="3")(clerk)
    served = await serve(runtime)
    await visit(served.url, "new/clerk@2")
    agent = page.get_by_role("form", name="New job").get_by_role("combobox")
    needs = page.get_by_role("group", name="What the agent needs")
    grants, budget = page.get_by_label("Grants"), page.get_by_label("Budget")
    await expect(needs).to_contain_text("model.usegpt-*cost.budgetUSD:2")
    await expect(grants).to_have_value("")
    await grants.fill("tool.call=mine")
    await needs.get_by_role("button", name="Grant these").dblclick()
    await expect(grants).to_have_value("tool.call=mine\nmodel.use=gpt-*")
    await expect(budget).to_have_value("USD:2")

    await agent.select_option("clerk@3")
    await expect(needs).to_be_hidden()
    await expect(grants).to_have_value("tool.call=mine")
    await expect(budget).to_have_value("")

    await agent.select_option("clerk")
    await expect(needs).to_contain_text(markup)
    await expect(page.locator(".made")).to_have_count(0)
    await budget.fill("usd:1")
    await needs.get_by_role("button", name="Grant these").click()
    await page.get_by_role("button", name="Submit").click()
    await expect(page.get_by_label("Result")).to_contain_text("credits")
    (info,) = await collect((await served.connect()).jobs())
    assert info.lease == {"tool.call": ["mine", markup], "cost.budget": ["usd:1", "credits:9"]}


async def test_a_jobs_text_stays_text(serve, page, visit):
    markup = '<b class="made">bold</b>'

    async def talker(input, ctx):
        await ctx.log(markup, markup)
        await ctx.thought(markup)
        await ctx.status(markup, markup)
        await ctx.progress(1, 2, units=markup, message=markup)
        await ctx.metric(markup, 1, markup)
        await ctx.emit(f"x-vendor.{markup}", {"phase": 7})
        await ctx.put_artifact(markup, content_type=markup)
        await ctx.write(markup, content_type="text/html")
        await ctx.ask(markup, Literal[markup])
        raise arcp.InvalidRequest(markup, details={markup: markup})

    talker.__doc__ = markup
    served = await serve(talker, tokens={"a": markup})
    job = await (await served.connect(token="a")).submit("talker", lease={"tool.call": [markup]})
    await visit(served.url, "agents", token="a")
    for place in (page.locator(".tiles"), page.locator(".row")):
        await expect(place).to_contain_text(markup)
    await expect(page.locator(".made")).to_have_count(0)
    await visit(served.url, f"jobs/{job.id}")
    await page.get_by_role("form", name="Question").get_by_label("Answer").select_option(markup)
    await expect(page.locator(".made")).to_have_count(0)
    await page.get_by_role("button", name="Send answer").click()
    for name in ("Error", "Timeline", "Progress", "Lease", "Artifacts", "Result"):
        await expect(page.get_by_role("region", name=name)).to_contain_text(markup)
    await expect(page.locator(".made")).to_have_count(0)
    await page.get_by_label("Kind of event").select_option("Vendor events")
    await expect(page.locator(".event .kind")).to_have_text(["vendor"])
    await expect(page.locator(".event .text")).to_have_text([f'x-vendor.{markup} {{"phase":7}}'])

    # Even a later slip in the console's own code could not make markup.
    other = await page.context.new_page()
    await other.goto(page.url)
    with pytest.raises(Exception, match="TrustedHTML"):
        await other.evaluate("(text) => { document.body.innerHTML = text }", markup)
