"""Reading a job's log in pages, forward and backward."""

import json
import random

import msgspec
import pytest

import arcp
from arcp.runtime.service import browsing
from arcp.store import stretches
from arcp.wire import features, teams
from tests.durable.deployment import answer, question
from tests.support.waiting import soon
from tests.teams.browsing import Browser, Refused
from tests.teams.company import company, small_company

__all__ = ["company", "small_company"]

END = 2**53
PHASES = ["status.input_required", "status.input_answered"]


async def mixed(count: int, ctx: arcp.Context) -> None:
    chance = random.Random(count)
    for index in range(count):
        filler = "é" * chance.choice([0, 0, 0, 20, 3000])
        match chance.randrange(5):
            case 0:
                await ctx.log(f'{index}\ne{{"kind":"status",{filler}')
            case 1:
                await ctx.status(chance.choice(["a", "ab"]), filler)
            case 2:
                await ctx.emit("x-vendor.acme.found", {"phase": "a"})
            case 3:
                await ctx.write(f"{index}{filler}")
            case 4:
                await ctx.say(f"{index}")


async def refund(order: str, ctx: arcp.Context) -> str:
    await ctx.log("a line of the log")
    await ctx.ask("Which account?")
    await ctx.ask("Refund?", bool, approvers=["approver"])
    return "refunded"


async def finished(company, agent, input):
    job = await company.submit(agent, input)
    await soon(job.result())
    return job


async def subscribed(company, job):
    """The events and the end, as a subscription gives them."""
    raw = (await Browser.open(company)).raw
    await raw.send("job.subscribe", {"job_id": job.id, "history": True})
    end = await raw.expect("job.result")
    return [[frame["pos"], frame["payload"]] for frame in raw.of_type("job.event")], end


async def pages(browser, job, *, after=0, before=None, **fields):
    """Oldest first. Each must meet the last, and only the final one may cover nothing."""
    found = []
    while True:
        page = await browser.log(job, after=after, before=before, **fields)
        assert all(page["after"] < pos <= page["through"] for pos, _ in page["events"])
        if before is None:
            assert page["after"] == after
            after = page["through"]
        else:
            assert not found or page["through"] == before - 1
            before = page["after"] + 1
        if page["after"] == page["through"]:
            assert page["events"] == []
            assert "end" not in page
            return found if before is None else found[::-1]
        found.append(page)


def events_in(pages):
    return [event for page in pages for event in page["events"]]


def is_of(event, kinds):
    phase = f"status.{event['body']['phase']}" if event["kind"] == "status" else None
    return kinds is None or event["kind"] in kinds or phase in kinds


async def test_pages_in_either_direction_add_up_to_the_log(company, monkeypatch):
    monkeypatch.setattr(stretches, "_PAGE_SIZE", 4096)
    monkeypatch.setattr(browsing, "_MOST_PASSED", 32 * 1024)
    await company.start(mixed)
    job = await finished(company, mixed, 150)
    events, end = await subscribed(company, job)
    browser = await Browser.open(company, frame_size=32 * 1024)
    filters = [
        None,
        [],
        ["log"],
        ["status.a"],
        ["status.a", "status"],
        ["result_chunk", "status.ab"],
    ]
    for kinds in filters:
        wanted = [one for one in events if is_of(one[1], kinds)]
        assert wanted or kinds == []
        for before in (None, END):
            found = await pages(browser, job, before=before, kinds=kinds)
            assert events_in(found) == wanted
            assert [page["end"] for page in found if "end" in page] == [end["payload"]]
            assert found[-1]["through"] == end["pos"]
    sizes = [len(json.dumps(one, ensure_ascii=False).encode()) for one in browser.raw.frames]
    assert 16 * 1024 < max(sizes) < 32 * 1024
    assert events_in(await pages(browser, job, after=7, before=40)) == events[7:39]
    assert events_in(await pages(browser, job, after=133)) == events[133:]
    without_chunks = [one for one in events if one[1]["kind"] != "result_chunk"]
    assert events_in(await pages(browser, job, chunks=False)) == without_chunks
    logs = [one for one in events if one[1]["kind"] == "log"]
    for before in (None, END):
        found = await pages(browser, job, before=before, kinds=["log"], limit=3)
        assert events_in(found) == logs
        assert max(len(page["events"]) for page in found) == 3


async def test_the_edges_of_a_log(company):
    await company.start(refund)
    job = await company.submit(refund, "A-17")
    await question(job, "Which account?")
    browser = await Browser.open(company)
    page = await browser.log(job)
    assert (page["after"], page["through"], "end" in page) == (0, 2, False)
    first, second = page["events"]
    newest = await browser.log(job, before=END, limit=1)
    assert newest == {"events": [second], "after": 1, "through": 2}
    assert await browser.log(job, limit=1) == {"events": [first], "after": 0, "through": 1}
    for fields, at in [
        ({"after": 2}, 2),
        ({"after": 2**63 - 1}, 2**63 - 1),
        ({"before": 0}, 0),
        ({"before": 1}, 0),
        ({"after": 9, "before": END}, 2),
    ]:
        assert await browser.log(job, **fields) == {"events": [], "after": at, "through": at}
    assert (await browser.log(job, after=1, after_ts=first[1]["ts"]))["events"] == [second]
    for after, ts in [(1, "2001-01-01T00:00:00Z"), (3, first[1]["ts"])]:
        with pytest.raises(Refused, match="RESUME_WINDOW_EXPIRED"):
            await browser.log(job, after=after, after_ts=ts)


async def test_an_event_larger_than_a_page_comes_alone(company):
    async def large(_: None, ctx: arcp.Context) -> None:
        for size in (10, 900_000, 10):
            await ctx.log("x" * size)

    await company.start(large)
    job, browser = await finished(company, large, None), await Browser.open(company)
    for before in (None, END):
        found = await pages(browser, job, before=before)
        assert [[pos for pos, _ in page["events"]] for page in found] == [[1], [2], [3]]


async def test_each_caller_reads_what_it_may_see(company):
    await company.start(refund)
    job = await company.submit(refund, "A-17")
    await answer(job, "Which account?", "private")
    await answer(await company.handle("approver", job), "Refund?", True)
    await soon(job.result())

    async def seen_by(name, **fields):
        page = await (await Browser.open(company, name)).log(job, **fields)
        values = [one["body"]["value"] for _, one in page["events"] if "value" in one["body"]]
        return [pos for pos, _ in page["events"]], values, page["end"].get("result")

    assert await seen_by("alice") == ([1, 2, 3, 4, 5], ["private", True], "refunded")
    assert await seen_by("alice", kinds=PHASES[:1]) == ([2, 4], [], "refunded")
    assert await seen_by("watcher", kinds=PHASES) == ([2, 3, 4, 5], [], "refunded")
    assert await seen_by("answerer") == ([2, 3], [], None)
    assert await seen_by("approver", before=END) == ([4, 5], [True], None)
    assert await seen_by("approver", kinds=["log"]) == ([], [], None)
    assert await seen_by("canceller") == ([], [], None)
    with pytest.raises(Refused, match="JOB_NOT_FOUND"):
        await seen_by("stranger")


async def test_a_log_that_has_lost_rows_is_not_passed_off_as_whole(company):
    await company.start(refund)
    job = await company.submit(refund, "A-17")
    await answer(job, "Which account?", "this one")
    await question(job, "Refund?")
    async with company.node.store.database.transaction() as sql:
        await sql.rows("DELETE FROM arcp_log WHERE last <= 2")
    browser = await Browser.open(company)
    for before in (None, END):
        with pytest.raises(Refused, match=r"JOB_NOT_FOUND.*deleted"):
            await browser.log(job, before=before)


async def test_the_older_dialect_carries_the_requests_too(small_company):
    await small_company.start(mixed)
    job, browser = await finished(small_company, mixed, 5), await Browser.open(small_company)
    call = (await small_company.connect(dialect="rfc1"))._exchange.call
    for request, expected in [
        (teams.ReadLog(before=END, limit=2), await browser.log(job, before=END, limit=2)),
        (teams.ListSteps(), await browser.steps(job)),
        (teams.DescribeAgent("mixed"), await browser.agent("mixed")),
    ]:
        reply = await soon(call(request, job.id))
        reply.request_id = None
        assert json.loads(msgspec.json.encode(reply)) == expected


async def test_bad_requests_are_refused_by_their_cause(small_company):
    await small_company.start(mixed)
    job, browser = await finished(small_company, mixed, 5), await Browser.open(small_company)
    for fields, cause in [
        ({"limit": 0}, "limit"),
        ({"after": -1}, "after"),
        ({"kinds": "log"}, "kinds"),
        ({"kinds": ["log"] * 65}, "at most 64 kinds"),
        ({"kinds": ["x" * 2000]}, "field_length"),
        ({"before": 3, "after_ts": "2001-01-01T00:00:00Z"}, "after_ts"),
    ]:
        with pytest.raises(Refused, match=f"INVALID_REQUEST.*{cause}"):
            await browser.log(job, **fields)
    plain = await Browser.open(small_company, without=[features.TEAMS])
    for request in (plain.log(job), plain.steps(job), plain.agent("mixed")):
        with pytest.raises(Refused, match="not negotiated"):
            await request
