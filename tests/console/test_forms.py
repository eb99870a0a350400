"""Forms: their controls, their errors, and what they keep."""

import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
from msgspec import Meta, Struct
from playwright.async_api import expect

import arcp
from tests.console.using import HUGE, MARKUP, Relay, button, expect_error, questions, status
from tests.support.waiting import collect, soon


class Window(Struct):
    hours: float


class Post(Struct, tag=True):
    street: str


class Pickup(Struct, tag=True):
    shop: int


class Plan(Struct):
    name: Annotated[str, Meta(pattern="^[^0-9]")]
    count: int
    window: Window
    owner: str | None
    tags: list[str]
    delivery: Post | Pickup
    sizes: list[Literal["small", "large"]]
    stops: list[Window]
    fallback: Window | None = None
    urgent: bool = False
    retries: Annotated[int, Meta(le=5)] = 3
    extra: dict[str, int] | None = None


class Booking(Struct):
    day: date
    starts_at: datetime
    alarm: time
    length: timedelta
    price: Decimal


class Payment(Struct):
    confirmed: bool
    note: str = "none"


class Login(pydantic.BaseModel):
    user: str = pydantic.Field(pattern="^[a-z]+$")
    host: str = pydantic.Field(pattern="^[a-z]+$")
    password: pydantic.SecretStr


class Claim(Struct):
    receipt: arcp.ArtifactRef
    photos: list[arcp.ArtifactRef]
    stamp: bytes = b""


class Options(pydantic.BaseModel):
    depth: int = 1
    dry: bool = False


class Settings(pydantic.BaseModel):
    options: Options = Options(depth=5, dry=True)
    colours: list[Literal["red", "green"]] = ["red"]
    retries: int | None = 3
    suffix: str | None = ""
    wall_time: pydantic.NaiveDatetime | None = None
    keys: dict[str, pydantic.SecretStr] = {}


class Refund(pydantic.BaseModel):
    reason: str


class Reject(pydantic.BaseModel):
    reason: str


class Escalate(pydantic.BaseModel):
    reason: str
    level: int = 2


def taking(kind, got):
    async def agent(input: kind):
        got.append(input)

    return agent


async def submit(page):
    await button(page, "Submit").click()
    await expect(status(page)).to_have_text("Succeeded")


async def test_each_type_gets_its_control_and_each_error_its_field(serve, page, visit):
    async def interview(input, ctx):
        return await ctx.ask("The plan?", Plan)

    served = await serve(interview)
    job = await (await served.connect()).submit("interview")
    await visit(served.url, f"jobs/{job.id}")
    form, send = questions(page), button(page, "Send answer")
    field = form.get_by_label
    for label, text in {"Hours": "1,5", "Retries": "6", "Extra": "{"}.items():
        await field(label).fill(text)
    await send.click()
    errors = {"Name": "Fill this in", "Hours": "no commas", "Retries": "at most 5"}
    for label, text in (errors | {"Extra": "not JSON", "Delivery": "Choose one"}).items():
        await expect_error(field(label), text)
    await expect(field("Name")).to_be_focused()

    typed = {"Name": "1é", "Count": str(HUGE), "Hours": "1.5", "Tags": "a\nb\n", "Retries": ""}
    for label, text in (typed | {"Extra": '{"a": "b"}'}).items():
        await field(label).fill(text)
    await field("Urgent").select_option("Yes")
    await field("Delivery").select_option("Pickup")
    await field("Shop").fill("7")
    await field("large").check()
    for hours in ("2", "3"):
        await button(form, "Add").click()
        await page.keyboard.type(hours)
    await button(form, "Remove").first.click()
    await button(form, "Edit as JSON").click()
    await button(form, "Back to the form").click()
    await page.reload()
    for label, refusal, mended in [("Name", "the pattern", "é"), ("Extra", "`int`", '{"a": 1}')]:
        await send.click()
        await expect_error(field(label), refusal)
        await field(label).fill(mended)
    await send.click()

    plan = Plan("é", HUGE, Window(1.5), None, ["a", "b"], Pickup(7), ["large"], [Window(3)])
    plan.urgent, plan.extra = True, {"a": 1}
    assert await soon(job.result(Plan)) == plan
    await expect(form).to_have_count(0)


async def test_what_is_sent_is_what_the_form_shows_after_an_edit_as_json(serve, page, visit):
    served = await serve(taking(Payment, got := []))
    await visit(served.url, "new/agent")
    text = page.get_by_label("Input as JSON")
    await page.get_by_label("Confirmed").select_option("Yes")
    await button(page, "Edit as JSON").click()
    assert json.loads(await text.input_value()) == {"confirmed": True}
    unshowable = {'{"confirmed": fals': "not JSON", '{"confirmed": false, "more": 1}': "more"}
    unshowable |= {'{"confirmed": "no"}': "Confirmed", '{"confirmed": false, "note": ""}': "Note"}
    for typed, why in unshowable.items():
        await text.fill(typed)
        await button(page, "Back to the form").click()
        await expect_error(text, why)
        await expect(text).to_have_value(typed)
    await text.fill('{"confirmed": false}')
    await button(page, "Back to the form").click()
    await expect(page.get_by_label("Confirmed")).to_have_value("false")
    await submit(page)
    assert got == [Payment(False)]


async def test_a_default_is_in_sight_and_can_be_changed_in_part_or_emptied(serve, page, visit):
    served = await serve(taking(Settings, got := []))
    field = page.get_by_label
    await visit(served.url, "new/agent")
    await expect(field("red")).to_be_checked()
    await submit(page)
    await visit(served.url, "new/agent")
    await field("red").uncheck()
    typed = {"Depth": "6", "Retries": "", "Wall time": "2030-01-01T08:00", "Keys": '{"a": "pw7"}'}
    for label, text in typed.items():
        await field(label).fill(text)
    await button(page, "Edit as JSON").click()
    assert "pw7" not in await page.evaluate("JSON.stringify(sessionStorage)")
    await page.reload()
    await field("Keys").fill("{}")
    await submit(page)
    edited = {"colours": [], "retries": None, "wall_time": datetime(2030, 1, 1, 8)}
    assert got == [Settings(), Settings(options=Options(depth=6, dry=True), **edited)]


async def test_a_choice_that_would_arrive_as_another_is_not_sent(serve, page, visit):
    served = await serve(taking(Refund | Reject | Escalate, got := []))
    await visit(served.url, "new/agent")
    for choice in ("Reject", "Escalate"):
        await page.get_by_label("Input").select_option(choice)
        await page.get_by_label("Reason").fill("fraud")
        await button(page, "Submit").click()
        if choice == "Reject":
            await expect_error(page.get_by_label("Input"), "could take this for Refund")
    await expect(status(page)).to_have_text("Succeeded")
    assert got == [Escalate(reason="fraud")]


async def test_json_keeps_every_digit(serve, page, visit):
    served = await serve(taking(tuple[Decimal, int], got := []))
    await visit(served.url, "new/agent")
    await page.get_by_label("Input").fill(f"[12345678901234567.89, {10**18}]")
    await submit(page)
    assert got == [(Decimal("12345678901234567.89"), 10**18)]


async def test_dates_and_times_have_pickers_and_keep_their_zone(serve, page, visit):
    served = await serve(taking(Booking, got := []))
    await visit(served.url, "new/agent")
    field = page.get_by_label
    for label, kind in {"Day": "date", "Starts at": "datetime-local", "Alarm": "time"}.items():
        await expect(field(label)).to_have_attribute("type", kind)
    await field("Day").press_sequentially("02")
    await field("Starts at").fill("2030-03-31T02:30")
    await field("Length").fill("soon")
    await button(page, "Submit").click()
    for label, text in {"Day": "not complete", "Starts at": "skip", "Length": "30 min"}.items():
        await expect_error(field(label), text)
    typed = {"Day": "2030-02-28", "Starts at": "2030-07-01T12:00", "Alarm": "07:30"}
    for label, text in (typed | {"Length": "1.5 h", "Price": "0.10"}).items():
        await field(label).fill(text)
    await button(page, "Edit as JSON").click()
    await button(page, "Back to the form").click()
    await expect(field("Starts at")).to_have_value("2030-07-01T12:00")
    await submit(page)
    start, length = datetime(2030, 7, 1, 10, tzinfo=UTC), timedelta(minutes=90)
    assert got == [Booking(date(2030, 2, 28), start, time(7, 30), length, Decimal("0.10"))]


async def test_files_are_uploaded_and_outlast_a_reload(serve, page, visit):
    async def file(claim: Claim, ctx):
        got.extend([await ctx.fetch_artifact(one) for one in (claim.receipt, *claim.photos)])
        return [claim.receipt.content_type, claim.stamp.decode()]

    def chosen(name, data):
        return {"name": name, "mimeType": "application/pdf", "buffer": data}

    got, large = [], random.Random(2).randbytes(700_000)
    served = await serve(file, limits=arcp.Limits(artifact_size=800_000))
    await visit(served.url, "new/file")
    await page.get_by_label("Receipt", exact=True).set_input_files(chosen("big.pdf", large * 2))
    await button(page, "Submit").click()
    await expect_error(page.get_by_label("Receipt", exact=True), "big.pdf is not uploaded")
    await expect(page.get_by_role("form")).to_contain_text("artifact_size limit")
    await page.get_by_label("Receipt", exact=True).set_input_files(chosen("Köln.pdf", large))
    await expect(page.get_by_role("form")).to_contain_text("Köln.pdf683.6 KiB")
    await page.reload()
    photos = [chosen("a.pdf", b""), chosen("b.pdf", b"no"), chosen("c.pdf", large[::-1])]
    await page.get_by_label("Stamp").set_input_files(chosen("s.pdf", b"ok"))
    await page.get_by_label("Photos").set_input_files(photos)
    await button(page, "Remove b.pdf").click()
    await submit(page)
    assert got == [large, b"", large[::-1]]
    await expect(page.get_by_label("Result")).to_contain_text('"application/pdf", "ok"')
    await expect(page.get_by_role("group", name="Input")).to_contain_text("Köln.pdf")


async def test_typed_text_is_kept_but_a_secret_only_in_memory(serve, page, visit):
    served = await serve(taking(Login, got := []), tokens={"a": "alice"})
    other = await (await served.connect(token="a")).submit("echo")
    await visit(served.url, "new/agent", token="a")
    field = page.get_by_label
    typed = {"User": "A", "Host": "B", "Password": "hunter2", "Budget": "USD:1"}
    for label, text in typed.items():
        await field(label).fill(text)
    await visit(served.url, f"jobs/{other.id}")
    await expect(status(page)).to_have_text("Succeeded")
    await page.go_back()
    await button(page, "Submit").click()
    for label in ("User", "Host"):
        await expect_error(field(label), "should match pattern")
    await expect(field("Password")).to_have_value("hunter2")
    assert "hunter2" not in await page.evaluate("JSON.stringify(sessionStorage)")
    await page.reload()
    for label, text in (typed | {"Password": ""}).items():
        await expect(field(label)).to_have_value(text)
    for label in ("User", "Host", "Password"):
        await field(label).fill("x")
    await submit(page)
    assert got[0].password.get_secret_value() == "x"

    await visit(served.url, "new/agent")
    await expect(field("User")).to_have_value("")
    await field("User").fill("left behind")
    await button(page, "Signed in as alice").click()
    await button(page, "Sign out").click()
    await expect(field("Token")).to_be_focused()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_an_input_that_may_be_left_out_needs_no_typing(serve, page, visit):
    async def nothing(input: None):
        got.append(input)

    async def repeat(times: int = 3):
        got.append(times)

    async def greet(first_name: str | None = "you"):
        got.append(first_name)

    async def untyped(input):
        got.append(input)

    got = []
    served = await serve(nothing, repeat, greet, untyped)
    for name, text in {"nothing": "no input", "repeat": "Times", "greet": "First name"}.items():
        await visit(served.url, f"new/{name}")
        await expect(page.get_by_role("form", name="New job")).to_contain_text(text)
        await submit(page)
    await visit(served.url, "new/untyped")
    await submit(page)
    await visit(served.url, "new/repeat")
    await expect(page.get_by_label("Times")).to_have_attribute("placeholder", "3")
    await page.get_by_label("Times").fill("0")
    await submit(page)
    assert got == [None, 3, "you", None, 0]


async def test_submit_sends_the_lease_as_people_type_it_and_only_once(serve, page, visit):
    served, relay = await serve(), await Relay().attach(page)
    await visit(served.url, "agents")
    await page.get_by_role("link", name="ticker").click()
    field, send = page.get_by_label, button(page, "Submit")
    await field("N optional").fill("4")
    wrong = {"Grants": "fs.read", "Budget": "USD: 1,000", "Labels": "urgent", "Longest run": "x"}
    for label, text in wrong.items():
        await field(label).fill(text)
    await send.click()
    for label in ("Grants", "Budget", "Labels"):
        await expect_error(field(label), f"not “{wrong[label]}”")
    await expect_error(field("Longest run"), "a duration")
    unclear = {"Grants": "tool.call=a, b", "Budget": "5 dollars", "Labels": "a=1, b=2"}
    for label, text in unclear.items():
        await field(label).fill(text)
        await send.click()
        await expect_error(field(label), f"not “{text}”")
    typed = {"Grants": "fs.read = /a b/**\nfs.read=/c", "Budget": "5 usd, credits: 9"}
    for label, text in (typed | {"Labels": "order = " + "x" * 600, "Longest run": "1h30m"}).items():
        await field(label).fill(text)
    await send.click()
    await expect_error(field("Labels"), "512")
    await field("Labels").fill("order = A=17")

    relay.lose = "job.accepted"
    await send.click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await page.reload()
    await submit(page)
    await expect(page.get_by_label("Result")).to_contain_text('"n": 4')
    (info,) = await collect((await served.connect()).jobs())
    assert info.lease == {"fs.read": ["/a b/**", "/c"], "cost.budget": ["USD:5", "credits:9"]}
    assert info.labels == {"order": "A=17"}


async def test_a_link_opens_the_form_and_needs_of_just_that_version(serve, page, visit):
    async def clerk(year: int = 2030):
        pass

    async def later(month: str):
        pass

    runtime = arcp.Runtime()
    runtime.agent(needs={"tool.call": [MARKUP], "cost.budget": ["USD:5", "credits:9"]})(clerk)
    runtime.agent(name="clerk", version="2", needs={"model.use": "gpt-*"})(later)
    served = await serve(runtime)
    for name, why in {"clerc": "no agent named 'clerc'", "clerk@9": "no version 9"}.items():
        await visit(served.url, f"new/{name}")
        await expect(page.get_by_role("alert")).to_contain_text(why)
        await expect(button(page, "Submit")).to_have_count(0)

    needs = page.get_by_role("group", name="What the agent needs")
    grants, budget = page.get_by_label("Grants"), page.get_by_label("Budget")
    await page.get_by_role("combobox", name="Agent").select_option("clerk@2")
    await expect(page.get_by_label("Month")).to_be_visible()
    await grants.fill("tool.call=mine")
    await button(needs, "Grant these").dblclick()
    await expect(grants).to_have_value("tool.call=mine\nmodel.use=gpt-*")

    await visit(served.url, "new/clerk@1")
    await expect(needs).to_contain_text(MARKUP)
    await expect(grants).to_have_value("")
    await budget.fill("$1")
    await button(needs, "Grant these").click()
    await expect(needs).to_contain_text("These are granted below.")
    await submit(page)
    (info,) = await collect((await served.connect()).jobs())
    assert info.agent == "clerk@1"
    assert info.lease == {"tool.call": [MARKUP], "cost.budget": ["USD:1", "credits:9"]}
