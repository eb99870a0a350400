"""What a listing tells each caller of a job, and finding one by the end of its id."""

import asyncio
import json
from datetime import datetime

import pytest
from pydantic import BaseModel, SecretStr

import arcp
from arcp.runtime.rules import plan
from arcp.store import listings
from arcp.wire import features
from tests.durable.deployment import question, waiting_for
from tests.support.waiting import soon
from tests.teams.browsing import Browser, Refused
from tests.teams.company import company

__all__ = ["company"]


class Login(BaseModel):
    user: str
    password: SecretStr


async def refund(approvers: list[list[str] | None], ctx: arcp.Context) -> None:
    await ctx.say("One moment.")
    await asyncio.gather(
        *(ctx.ask(f"{index}?", approvers=names) for index, names in enumerate(approvers))
    )


async def log_in(login: Login) -> None:
    pass


async def nap(seconds: float, ctx: arcp.Context) -> None:
    await ctx.sleep(seconds)


async def asking(company, *approvers):
    job = await company.submit(refund, approvers)
    return job, [(await question(job, f"{index}?")).request_id for index in range(len(approvers))]


async def test_an_entry_says_what_its_reader_may_do(company):
    await company.start(refund)
    job, (open_to_all, named) = await asking(company, None, ["approver"])
    expected = {
        "alice": (["log", "input", "cancel"], [open_to_all]),
        "approver": (["input"], [named]),
        "watcher": (["log"], None),
        "inspector": (["log", "input"], None),
        "answerer": ([], [open_to_all]),
        "canceller": (["cancel"], None),
        "operator": (["log", "input", "cancel"], [open_to_all]),
    }
    for name, (may, answerable) in expected.items():
        entry = await (await Browser.open(company, name)).entry(job, previews=True)
        assert (entry["may"], entry.get("answerable")) == (may, answerable), name
        assert entry.get("said") == (True if "log" in may else None), name
        assert entry.get("input_preview") == ('[null,["approver"]]' if "input" in may else None)
    plain = await Browser.open(company, without=[features.TEAMS])
    entry = await plain.entry(job, previews=True)
    assert not entry.keys() & {"may", "answerable", "said", "input_preview"}


async def test_a_listing_of_what_the_caller_may_answer(company):
    await company.start(refund)
    plain, _ = await asking(company, None)
    for_watcher, _ = await asking(company, ["watcher"])
    for_alice, _ = await asking(company, ["alice", "approver"])

    async def found(name, without=(), **filter):
        browser = await Browser.open(company, name, without=without)
        return [entry["job_id"] for entry in await browser.jobs(answerable=True, **filter)]

    assert await found("alice") == [for_alice.id, plain.id]
    assert await found("watcher") == await found("watcher", principal="alice") == [for_watcher.id]
    assert await found("approver") == [for_alice.id]
    assert await found("answerer") == await found("operator") == [plain.id]
    assert await found("inspector") == await found("stranger") == []
    assert await found("alice", status=["running"]) == []
    assert len(await found("alice", without=[features.TEAMS])) == 3


async def test_a_preview_is_masked_as_the_input_is(company):
    await company.start(log_in)
    large = await company.submit(log_in, {"user": "u" * 600, "password": "hunter2"})
    jobs = [await company.submit(log_in, {"user": "é", "password": "hunter2"}) for _ in range(20)]
    for name, password in [("alice", "hunter2"), ("inspector", "*" * 10)]:
        browser = await Browser.open(company, name)
        *small, last = await browser.jobs(previews=True)
        assert (last["job_id"], "input_preview" in last) == (large.id, False)
        shown = [json.loads(entry["input_preview"]) for entry in small]
        assert shown == [{"user": "é", "password": password}] * len(jobs)
        assert "input_preview" not in await browser.entry(jobs[0])


async def test_a_job_that_sleeps_or_is_delayed_says_when_it_wakes(company):
    await company.start(nap, durable=True)
    browser, now = await Browser.open(company), company.clock.now()

    async def wakes_in(job):
        await waiting_for(job, "timer")
        wakes_at = (await browser.entry(job)).get("wakes_at")
        return wakes_at and round(datetime.fromisoformat(wakes_at).timestamp() - now)

    sleeping, delayed = await company.submit(nap, 3600), await company.submit(nap, 1, delay=7200)
    assert (await wakes_in(sleeping), await wakes_in(delayed)) == (3600, 7200)
    company.clock.advance(600)
    await company.unloaded(sleeping)
    assert await wakes_in(sleeping) == 3600
    await soon(sleeping.cancel())
    assert "wakes_at" not in await browser.entry(sleeping)


async def test_the_end_of_an_id_finds_the_newest_job_that_the_caller_may_see(company, monkeypatch):
    monkeypatch.setattr(listings, "_IDS_AT_ONCE", 2)
    await company.start(nap)
    endings = iter(["ABCD1234", *(f"0000000{n}" for n in range(6)), "ABCD1234", "ABCD1234"])
    serials = iter(range(100))
    monkeypatch.setattr(plan, "new_id", lambda _: f"job_{next(serials):018d}{next(endings)}")
    oldest, *others = [await company.submit(nap, 3600) for _ in range(7)]
    brief = await company.submit(nap, 0, ttl=10)
    bobs = await (await company.connect("bob")).submit("nap", 3600)
    await soon(brief.result())

    async def found(name, ending, **options):
        (entry,) = await (await Browser.open(company, name, **options)).jobs(job_id=ending)
        return entry["job_id"]

    assert [await found("alice", job.id[-8:]) for job in others] == [job.id for job in others]
    assert await found("alice", "abcd1234") == brief.id
    assert await found("watcher", "ABCD1234") == bobs.id
    company.clock.advance(11)
    assert await found("alice", "ABCD1234") == oldest.id
    for name, ending in [("stranger", "ABCD1234"), ("alice", "ABCD1235"), ("alice", "BCD1234")]:
        with pytest.raises(Refused, match=f"^JOB_NOT_FOUND: there is no job '{ending}'$"):
            await found(name, ending)
    with pytest.raises(Refused, match="JOB_NOT_FOUND"):
        await found("alice", "ABCD1234", without=[features.TEAMS])
