"""Answering: only on purpose, only the question in sight, and with its outcome shown."""

import asyncio
import json
from typing import Annotated

import pytest
from msgspec import Meta, Struct
from playwright.async_api import expect

import arcp
from tests.console.chromium import PHONE
from tests.console.using import (
    MARKUP,
    Relay,
    button,
    download,
    expect_error,
    middle_of,
    questions,
    status,
)
from tests.support.waiting import first, soon, until

TEAM = {name: name for name in ("alice", "carol", "dave", "olga")}


class Verdict(Struct):
    approved: bool
    reason: str
    limit: int = 0


async def twice(input, ctx):
    return [await ctx.ask(prompt, bool) for prompt in ("Pay 5?", "Pay 5,000?")]


async def refund(claim, ctx):
    return await ctx.ask(f"Refund {claim['order']}?", bool, approvers=["carol", "dave"])


def policy(principal):
    others = {"olga": arcp.Policy(watch="*"), "alice": arcp.Policy()}
    return others.get(principal.name, arcp.Policy(agents=[]))


async def asked(session, *request, **options):
    job = await session.submit(*request, **options)
    return job, (await first(job, arcp.events.InputRequired)).request_id


async def test_a_double_click_or_a_held_key_answers_one_question(serve, page, visit):
    served, relay = await serve(twice), await Relay().attach(page)
    job = await (await served.connect()).submit("twice")
    await visit(served.url, f"jobs/{job.id}")
    yes = button(page, "Yes")
    await page.mouse.dblclick(*await middle_of(yes))
    await expect(questions(page)).to_contain_text(["Pay 5,000?"])
    await expect(questions(page)).to_be_focused()

    # However late the second click or the key's repeat comes, it belongs to the first.
    await page.mouse.move(*await middle_of(yes))
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await questions(page).focus()
    await page.keyboard.down("Enter")
    await yes.focus()
    await page.keyboard.down("Enter")
    await page.keyboard.up("Enter")
    await page.keyboard.press("Control+Enter")

    await button(page, "No").click()
    assert await soon(job.result()) == [True, False]
    assert relay.count("arcp.answer") == 2
    told = page.get_by_label("Conversation").locator(".exchange")
    await expect(told).to_contain_text(["Pay 5?Answered by you", "Pay 5,000?Answered by you"])
    await expect(told.locator(".value")).to_have_text(["Yes", "No"])


async def test_a_question_that_has_just_come_or_moved_takes_no_click(serve, page, visit):
    served, relay = await serve(twice), await Relay().attach(page)
    session = await served.connect()
    (older, question), (newer, _) = [await asked(session, "twice") for _ in range(2)]
    # It clicks in the frame after a change, as a finger that was already on its way would.
    await page.add_init_script("""
        window.clickSoon = (one) => requestAnimationFrame(() => setTimeout(() => one.click()));
        new MutationObserver((changes) => changes.flatMap((one) => [...one.addedNodes])
          .filter((one) => one.matches?.(".question"))
          .forEach((one) => clickSoon(one.querySelector("[value=yes]")))
        ).observe(document, { childList: true, subtree: true });
    """)
    await visit(served.url, "inbox")
    await expect(questions(page)).to_have_count(2)
    before = await middle_of(button(questions(page).nth(1), "Yes"))
    await older.answer(question, False)
    await expect(questions(page)).to_contain_text(["Answered", "Pay 5?", "Pay 5,000?"])
    assert await middle_of(button(questions(page).nth(1), "Yes")) >= before

    await expect(button(page, "Dismiss")).to_be_enabled()
    await button(page, "Dismiss").evaluate(
        "(one) => [one.click(), clickSoon(document.querySelector('[value=yes]'))]"
    )
    await expect(questions(page)).to_have_count(2)
    await button(questions(page).nth(1), "No").click()
    assert await soon(older.result()) == [False, False]
    assert relay.count("arcp.answer") == 1
    assert (await newer.info()).questions == [question]


@pytest.mark.parametrize("screen", [PHONE], ids=["phone"])
async def test_a_burst_of_taps_answers_one_question(serve, page, visit):
    served, relay = await serve(twice), await Relay().attach(page)
    job = await (await served.connect()).submit("twice")
    # A timer that the page set before this would run on the real clock, and could not be cleared.
    await page.clock.install()
    await visit(served.url, f"jobs/{job.id}")
    await button(page, "Yes").tap()
    await expect(questions(page)).to_contain_text(["Pay 5,000?"])
    await expect(questions(page)).to_have_count(1)
    # The page's clock moves only between the taps, so a busy machine cannot stretch their gaps.
    await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 60"))
    await page.evaluate("document.dispatchEvent(new Event('jump'))")
    for _ in range(8):
        await page.clock.run_for(400)
        await button(page, "Yes").tap(force=True)
    await page.clock.resume()
    await button(page, "No").tap()
    assert await soon(job.result()) == [True, False]
    assert relay.count("arcp.answer") == 2


async def test_a_colleagues_answer_leaves_its_card_among_a_jobs_others(serve, page, visit):
    async def batch(input, ctx):
        return await asyncio.gather(*(ctx.ask(f"Pay {number}?", bool) for number in range(3)))

    served = await serve(batch)
    job, question = await asked(await served.connect(), "batch")
    await visit(served.url, f"jobs/{job.id}")
    await expect(questions(page)).to_have_count(3)
    await job.answer(question, True)
    await expect(button(page, "Dismiss")).to_be_enabled()
    await expect(questions(page)).to_contain_text(["Answered by", "Pay 1?", "Pay 2?"])


@pytest.mark.parametrize("screen", [PHONE], ids=["phone"])
async def test_a_late_refusal_scrolls_nothing_and_outlasts_a_reload(serve, page, visit):
    served = await serve(refund, tokens=TEAM, policy=policy)
    alice, relay = await served.connect(token="alice"), await Relay().attach(page)
    jobs = [await asked(alice, "refund", {"order": f"\u202e{n}0"}) for n in range(6)]
    relay.hold = "arcp.answer"
    await visit(served.url, "inbox", token="carol")
    await expect(page.locator(".prompt").last).to_have_text("Refund \\u202e50?")
    await expect(page.get_by_role("button", name="No", disabled=False)).to_have_count(6)
    await button(questions(page).last, "No").tap()
    await expect(questions(page).last).to_contain_text("Your answer, No, is being sent")
    await page.locator("main").evaluate("(one) => { one.scrollTop = 0 }")
    place = await questions(page).first.bounding_box()
    await jobs[-1][0].cancel()
    relay.release()
    notice = page.locator(".tray").get_by_role("alert")
    await expect(notice).to_contain_text("no longer open")
    assert await questions(page).first.bounding_box() == place
    await expect(button(page, "Clear closed")).to_be_disabled()
    await page.reload()
    await button(notice, "Dismiss").tap()
    await page.reload()
    await expect(questions(page)).to_have_count(5)
    await expect(notice).to_have_count(0)
    await questions(page).last.get_by_role("link", name="Open job").tap()
    await expect(status(page)).to_have_text("Needs input")
    await page.go_back()
    await expect(questions(page).nth(4)).to_be_in_viewport()


async def test_an_answer_whose_reply_is_lost_is_not_said_to_have_failed(serve, page, visit):
    served, relay = await serve(twice), await Relay().attach(page)
    job = await (await served.connect()).submit("twice")
    relay.hold, relay.lose = "arcp.answer", "arcp.done"
    await visit(served.url, f"jobs/{job.id}")
    await button(page, "Yes").click()
    await visit(served.url, "nodes")
    await expect(page.get_by_role("heading", name="Nodes")).to_be_visible()
    relay.release()
    await expect(page.get_by_role("alert")).to_contain_text("not confirmed, and may have been")
    await page.get_by_role("link", name="Open the job").click()
    await expect(page.get_by_label("Conversation")).to_contain_text("Pay 5?Answered by you")


async def test_a_refused_value_is_remembered_until_a_better_one_is_taken(serve, page, visit):
    async def pay(input, ctx):
        return await ctx.ask("To which account?", Annotated[str, Meta(pattern="^DE")])

    served = await serve(pay)
    job = await (await served.connect()).submit("pay")
    await visit(served.url, "inbox")
    answer, notice = page.get_by_label("Answer", exact=True), page.locator(".tray .callout")
    await answer.fill("FR1")
    await button(page, "Send answer").click()
    await expect_error(answer, "must match the pattern")
    await page.reload()
    await expect(notice).to_contain_text("“To which account?” failed: This must match")
    await expect(answer).to_have_value("FR1")
    await answer.fill("DE1")
    await button(page, "Send answer").click()
    assert await soon(job.result()) == "DE1"
    await expect(notice).to_have_count(0)


async def test_a_refusal_stays_beside_who_answered_first(serve, page, visit):
    served = await serve(refund, tokens=TEAM, policy=policy)
    job, question = await asked(await served.connect(token="alice"), "refund", {"order": "A"})
    relay = await Relay().attach(page)
    relay.hold = "arcp.answer"
    await visit(served.url, f"jobs/{job.id}", token="carol")
    await button(page, "No").click()
    await (await (await served.connect(token="dave")).subscribe(job.id)).answer(question, True)
    await expect(status(page)).to_have_text("Succeeded")
    relay.release()
    await expect(questions(page).get_by_role("alert")).to_contain_text("was not taken")
    looks = relay.count(f'"job_id":"{job.id}"}}')
    await until(lambda: relay.count(f'"job_id":"{job.id}"}}') > looks + 1)
    await expect(questions(page)).to_contain_text("Answered by dave")
    await expect(questions(page).get_by_role("alert")).to_be_visible()
    await expect(page.locator(".tray .callout")).to_have_count(0)
    await page.get_by_role("link", name="Inbox").click()
    await expect(page.get_by_role("alert")).to_contain_text("“Refund A?” failed")
    await button(page, "Dismiss").click()
    await page.go_back()
    await expect(page.get_by_label("Conversation")).to_contain_text("Refund A?Answered by dave")
    await page.get_by_role("link", name="Events").click()
    await expect(page.locator(".event .text")).to_have_text(["Refund A?", "answered by dave"])


async def test_a_refusal_follows_someone_who_has_left_the_page(serve, page, visit):
    served, relay = await serve(twice), await Relay().attach(page)
    job = await (await served.connect()).submit("twice")
    relay.hold = "arcp.answer"
    await visit(served.url, f"jobs/{job.id}")
    await button(page, "Yes").click()
    await page.get_by_role("link", name="Nodes").click()
    await expect(page.get_by_role("heading", name="Nodes")).to_be_visible()
    await job.cancel()
    relay.release()
    await expect(page.get_by_role("alert")).to_contain_text("Your answer to “Pay 5?” failed")
    await page.get_by_role("link", name="Agents").click()
    await button(page.get_by_role("alert"), "Dismiss").click()
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_enter_sends_no_answer_and_a_reload_keeps_it(serve, page, visit):
    async def review(input, ctx):
        return [await ctx.ask("Well?", Verdict), await ctx.ask("Why?")]

    served, relay = await serve(review), await Relay().attach(page)
    job = await (await served.connect()).submit("review")
    await visit(served.url, f"jobs/{job.id}")
    await expect(button(page, "Send answer")).to_be_enabled()
    await page.get_by_label("Approved").select_option("Yes")
    await page.get_by_label("Reason").press_sequentially("one\ntwo")
    await page.get_by_label("Limit").press_sequentially("7\n")
    await page.get_by_label("Approved").press("Enter")
    await page.reload()
    await expect(button(page, "Send answer")).to_be_enabled()
    assert relay.count("arcp.answer") == 0
    await page.get_by_label("Limit").press("Control+Enter")
    await page.get_by_label("Answer", exact=True).press_sequentially("a\nb")
    await button(page, "Send answer").click()
    assert await soon(job.result(tuple[Verdict, str])) == (Verdict(True, "one\ntwo", 7), "a\nb")


async def test_the_inbox_has_what_waits_for_me_with_what_is_to_be_decided(serve, page, visit):
    served = await serve(refund, twice, tokens=TEAM, policy=policy)
    alice = await served.connect(token="alice")
    receipt = await alice.put_artifact(b"paid", name="receipt.txt")
    claim = {"order": MARKUP, "items": [MARKUP], "receipt": receipt}
    job, _ = await asked(alice, "refund", claim, labels={"shop": MARKUP})
    await asked(alice, "twice")
    other, _ = await asked(alice, "refund", {"order": "B"})

    await visit(served.url, token="carol")
    await expect(page).to_have_title("(2) ARCP console")
    await expect(page.locator(".prompt")).to_have_text([f"Refund {MARKUP}?", "Refund B?"])
    card = questions(page).first
    for text in ("your answer or dave's", "refund@1 for alice", f"shop={MARKUP}", f"items{MARKUP}"):
        await expect(card).to_contain_text(text)
    await expect(page.locator(".made")).to_have_count(0)
    file = card.get_by_role("button", name="receipt.txt")
    assert await download(page, file) == ("receipt.txt", b"paid")
    await button(card, "Yes").click()
    assert await soon(job.result()) is True
    await other.cancel()
    await expect(questions(page)).to_contain_text(["Answered by you (carol)", "cancelled"])
    await expect(page).to_have_title("ARCP console")
    await button(page, "Clear closed").click()
    await expect(page.get_by_text("Nothing waits for your answer.")).to_be_visible()

    await visit(served.url, f"jobs/{job.id}")
    await expect(page.get_by_label("Conversation")).to_contain_text("any question for you")
    await expect(page.locator("main .page-header").get_by_role("button")).to_have_count(0)
    await expect(page.get_by_label("Error")).to_be_hidden()


async def test_a_question_for_others_has_no_form(serve, page, visit):
    served = await serve(refund, twice, tokens=TEAM, policy=policy)
    alice = await served.connect(token="alice")
    theirs, _ = await asked(alice, "refund", {"order": "A"})
    own, _ = await asked(alice, "twice")
    await visit(served.url, "inbox", token="alice")
    await expect(page.locator(".prompt")).to_have_text(["Pay 5?"])
    await visit(served.url, f"jobs/{theirs.id}")
    await expect(questions(page)).to_contain_text("Waiting for carol or dave")
    await expect(questions(page).get_by_role("button")).to_have_count(0)

    await button(page, "Signed in as alice").click()
    await button(page, "Sign out").click()
    await visit(served.url, f"jobs/{own.id}", token="olga")
    await expect(questions(page)).to_contain_text("Waiting for alice")
    await expect(page.locator("main").get_by_role("button")).to_have_count(0)
    await visit(served.url, "inbox")
    await expect(page.get_by_text("Nothing waits for your answer.")).to_be_visible()


async def test_a_buried_question_and_text_show_before_the_log_is_read(serve, page, visit):
    async def busy(input, ctx):
        await ctx.say("An early word.")
        answer = asyncio.create_task(ctx.ask("Go on?", bool))
        await until(lambda: asked.is_set())
        for number in range(30_000):
            await ctx.log(f"line {number}")
        logged.set()
        return await answer

    asked, logged = asyncio.Event(), asyncio.Event()
    served, relay = await serve(busy), await Relay().attach(page)
    async with arcp.connect(served.url) as session:
        job = await session.submit("busy")
        await first(job, arcp.events.InputRequired)
    asked.set()
    await soon(logged.wait())
    job = await (await served.connect()).subscribe(job.id, history=False)
    relay.hold = json.dumps({"after": 0, "chunks": False}, separators=(",", ":"))
    await visit(served.url, f"jobs/{job.id}")
    await expect(page.locator(".said")).to_have_text("An early word.")
    await expect(page.get_by_text("line 29999")).to_be_in_viewport()
    await expect(page.get_by_label("Conversation")).to_contain_text("Loading earlier events")
    await button(page, "Yes").click()
    await expect(page.get_by_label("Result")).to_contain_text("true")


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
    await expect(questions(page).locator(".prompt")).to_have_text(["Pay $5000?"])
    await button(page, "No").click()
    assert await soon(job.result()) == [5000, False]
