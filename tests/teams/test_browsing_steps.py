"""A job's steps: those on record, and those that are running."""

import asyncio
import json
import threading
from collections import defaultdict
from contextlib import suppress
from functools import partial

import pytest

import arcp
from arcp.runtime.calls import long_steps
from arcp.runtime.service import browsing
from tests.durable.deployment import forever, waiting_for
from tests.support.waiting import soon, until
from tests.teams.browsing import Browser, Refused
from tests.teams.company import Company, company, small_company

__all__ = ["company", "small_company"]


async def echo(value):
    return value


async def finished(company, agent, input=None):
    job = await company.submit(agent, input)
    await soon(job.result())
    return job


@pytest.fixture
def quickly_long(monkeypatch):
    monkeypatch.setattr(long_steps, "_LONG", 0.02)


async def shows(browser, job, names):
    async def has_them():
        return (await browser.entry(job)).get("running_steps") == names

    await until(has_them)


async def test_steps_are_listed_without_their_data(company):
    failures = [ValueError("a private error")]

    async def flaky():
        if failures:
            raise failures.pop()

    async def work(_: None, ctx: arcp.Context) -> None:
        begun = asyncio.Event()

        async def outer():
            await ctx.step("inner", echo, "a private value")
            await asyncio.sleep(0.01)

        async def hang():
            begun.set()
            await forever()

        await ctx.step("outer", outer)
        await ctx.put_artifact(b"no step")
        await ctx.step("flaky", flaky, retry=arcp.Retry(2, delay=0))
        hanging = asyncio.create_task(ctx.step("hang", hang))
        await begun.wait()
        hanging.cancel()
        await asyncio.wait([hanging])

    await company.start(work, durable=True)
    job = await finished(company, work)
    page = await (await Browser.open(company, "watcher")).steps(job)
    assert page["more"] is False
    assert "private" not in json.dumps(page)
    steps = list({step["id"]: step for step in page["steps"]}.values())
    assert [(step["name"], step["state"], step.get("try")) for step in steps] == [
        ("outer", "succeeded", None),
        ("inner", "succeeded", None),
        ("flaky", "failed", None),
        ("flaky", "succeeded", 2),
        ("hang", "cancelled", None),
    ]
    assert page["steps"][0] == {"id": steps[0]["id"], "name": "outer", "state": "started"}
    assert [step.get("parent") for step in steps] == [None, steps[0]["id"], None, None, None]
    assert steps[0]["took"] >= max(0.005, steps[1]["took"])
    for name, code in [("answerer", "PERMISSION_DENIED"), ("stranger", "JOB_NOT_FOUND")]:
        with pytest.raises(Refused, match=code):
            await (await Browser.open(company, name)).steps(job)


async def test_steps_come_in_bounded_pages(company, monkeypatch):
    async def many(_: None, ctx: arcp.Context) -> None:
        for index in range(12):
            await ctx.step(f"{index}".ljust(300), echo, "x" * (1_500_000 if index == 7 else 1))

    monkeypatch.setattr(browsing, "_MOST_STEPS", 5)
    monkeypatch.setattr(browsing, "_MOST_PASSED", 1_000_000)
    await company.start((many, {"durable": True}), (many, {"name": "plain"}))
    job, browser = await finished(company, many), await Browser.open(company)
    pages = [await browser.steps(job)]
    while pages[-1]["more"]:
        pages.append(await browser.steps(job, after=pages[-1]["after"]))
    assert [len(page["steps"]) for page in pages] == [5, 2, 5]
    names = [step["name"] for page in pages for step in page["steps"]]
    assert names == [f"{index}".ljust(200) for index in range(12)]
    for after in (pages[-1]["after"], 2**63 - 1):
        assert await browser.steps(job, after=after) == {"steps": [], "after": after, "more": False}
    plain = await finished(company, "plain")
    assert await browser.steps(plain) == {"steps": [], "after": 0, "more": False}


async def test_a_step_that_runs_again_is_forgotten_by_its_name(small_company):
    async def fail():
        error = ValueError()
        error.lock = threading.Lock()  # No replay can rebuild this.
        raise error

    async def work(_: None, ctx: arcp.Context) -> None:
        with suppress(ValueError):
            await ctx.step("fail", fail)
        await ctx.receive()

    await small_company.start(work, retries=1)
    job = await small_company.submit(work)
    await waiting_for(job, "message")
    await small_company.restart()
    await soon(job.send("go on"))
    await soon(job.result())
    steps = (await (await Browser.open(small_company)).steps(job))["steps"]
    assert {step["name"] for step in steps} == {"fail"}
    assert "forgotten" in [step["state"] for step in steps]


@pytest.mark.parametrize("durable", [False, True])
async def test_a_listing_names_the_steps_that_run_for_long(company, quickly_long, durable):
    gates, names = defaultdict(asyncio.Event), [f"{index}".ljust(300) for index in range(12)]

    async def wait(name):
        await gates[name].wait()

    async def work(_: None, ctx: arcp.Context) -> None:
        await asyncio.gather(*(ctx.step(name, partial(wait, name)) for name in names))
        await wait("between")
        await ctx.step("last", forever)

    await company.start(work, durable=durable)
    job, browser = await company.submit(work), await Browser.open(company, "watcher")
    shown = [name[:200] for name in names]
    await shows(browser, job, shown[:10])
    assert "running_steps" not in await (await Browser.open(company, "answerer")).entry(job)
    gates[names[0]].set()
    await shows(browser, job, shown[1:11])
    for name in names:
        gates[name].set()
    await shows(browser, job, None)
    gates["between"].set()
    await shows(browser, job, ["last"])
    await soon(job.cancel())
    assert "running_steps" not in await browser.entry(job)
    assert (await company.node.store.jobs.get(job.id)).state.running_steps is None


async def test_short_steps_cause_no_write_and_leave_no_timer(small_company, monkeypatch):
    monkeypatch.setattr(long_steps, "_LONG", 3600)
    commits, timers = [], []

    def armed():
        scheduled = asyncio.get_running_loop()._scheduled
        return [one for one in scheduled if "LongSteps" in repr(one) and not one.cancelled()]

    async def work(_: None, ctx: arcp.Context) -> None:
        for index in range(50):
            await ctx.step("short", echo, index)
            await small_company.node.committed()
            commits.append(small_company.node.commits)
        timers.extend(armed())

    await small_company.start(work)
    await finished(small_company, work)
    assert commits[-1] - commits[0] < 10
    assert (len(timers), armed()) == (1, [])


@pytest.mark.parametrize("crash", [False, True])
async def test_a_new_attempt_shows_no_step_of_the_last(durable_store, stack, quickly_long, crash):
    company, attempts = Company(durable_store, stack), []

    async def work(_: None, ctx: arcp.Context) -> None:
        attempts.append(ctx.attempt)
        await (ctx.step("slow", forever) if len(attempts) == 1 else forever())

    await company.start(work, retries=1)
    job = await company.submit(work)
    await shows(await Browser.open(company), job, ["slow"])
    await company.restart(crash=crash)
    company.node.look_for_freed_jobs()
    await until(lambda: len(attempts) == 2)
    assert "running_steps" not in await (await Browser.open(company)).entry(job)
