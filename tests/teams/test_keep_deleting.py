"""Erasing a job that has ended."""

import asyncio

import pytest

import arcp
from arcp.runtime.service import deleting, kept_values
from arcp.store import erasures
from arcp.testing import Proxy
from tests.durable.deployment import DELEGATES, Effects, answer, forever
from tests.support.waiting import TIMEOUT, first, soon, until
from tests.teams import company as companies
from tests.teams import keeping
from tests.teams.company import ids
from tests.teams.keeping import MIB, count, echo, ended, rows_of_jobs, settled

company, small_company = companies.company, companies.small_company
lasting_company = keeping.lasting_company


async def tree(widths: list[int], ctx):
    if not widths:
        return [await ctx.put_artifact(b"leaf", ttl=10**7)]
    children = [await ctx.delegate("tree", widths[1:], lease=DELEGATES) for _ in range(widths[0])]
    return [ref for child in children for ref in await child]


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_nothing_of_it_is_left_but_its_key(company, dialect):
    async def agent(input, ctx):
        await ctx.step("long", lambda: "x" * 5 * MIB)
        await ctx.ask("Go?", bool, approvers=["alice"])
        return await ctx.put_artifact(b"made")

    await company.start(agent, durable=True)
    session = await company.connect(dialect=dialect)
    options = {"labels": {"a": "b"}, "idempotency_key": "once"}
    job = await session.submit("agent", "y" * 1000, **options)
    await answer(job, "Go?", True)
    ref = await soon(job.result(arcp.ArtifactRef))
    await soon(job.delete())
    await soon(job.delete())
    for ask in (job.info, job.input, lambda: company.session.subscribe(job.id)):
        with pytest.raises(arcp.JobExpired):
            await soon(ask())
    with pytest.raises(arcp.ArtifactNotFound):
        await session.fetch_artifact(ref)
    with pytest.raises(arcp.JobExpired):
        await session.submit("agent", "y" * 1000, **options)
    assert await ids(session) == []

    async def is_erased():
        return await rows_of_jobs(company) == {}

    await until(is_erased)
    await settled(company)


async def test_a_live_job_is_refused(small_company):
    async def hold(input):
        await forever()

    await small_company.start(hold)
    job = await small_company.submit(hold)
    with pytest.raises(arcp.InvalidRequest, match="cancel it first"):
        await soon(job.delete())
    await job.cancel()
    await soon(job.delete())
    assert await count(small_company, "jobs") == 0


async def test_descendants_go_and_other_jobs_stay(company, monkeypatch):
    monkeypatch.setattr(erasures, "OWNERS", 3)
    await company.start(tree)
    job = await ended(await company.submit(tree, [7, 2], lease=DELEGATES))
    other = await ended(await company.submit(tree, [], idempotency_key=f"{job.id}/child_mine"))
    await soon(job.delete())
    assert await ids(company.session) == [other.id]
    await settled(company)
    assert await count(company, "artifacts") == 1


async def test_artifacts_that_outlived_an_expired_family_go_too(company):
    await company.start(tree)
    job = await company.submit(tree, [1, 1], lease=DELEGATES, ttl=1)
    (ref,) = await soon(job.result(list[arcp.ArtifactRef]))

    async def is_swept():
        company.clock.advance(1000)
        await company.node.sweep()
        return await count(company, "jobs") <= 1

    await until(is_swept)
    assert await company.session.fetch_artifact(ref) == b"leaf"
    await soon(job.delete())
    await settled(company)
    assert await rows_of_jobs(company) == {}


async def test_a_crash_midway_still_finishes(lasting_company, monkeypatch):
    await lasting_company.start(tree)
    job = await ended(await lasting_company.submit(tree, [2, 2], lease=DELEGATES))
    lasting_company.node.stop_sweeping(monkeypatch)
    retention = lasting_company.node.store.retention
    await retention.erasures.begin(job.id, "alice", lasting_company.clock.now())
    assert await count(lasting_company, "jobs") == 6
    await lasting_company.restart(crash=True)
    await settled(lasting_company)
    assert await rows_of_jobs(lasting_company) == {}


async def test_a_child_that_is_still_ending_goes_at_its_end(small_company, monkeypatch):
    async def parent(input, ctx):
        return (await ctx.delegate("hold")).id

    async def hold(input):
        await forever()

    monkeypatch.setattr(deleting, "_PATIENCE", 0)
    monkeypatch.setattr("arcp.runtime.jobs.orphans.Orphans.cancel", lambda *_: [])
    await small_company.start(parent, hold)
    job = await small_company.submit(parent, lease=DELEGATES)
    child = await small_company.session.subscribe(await soon(job.result()))
    with pytest.raises(arcp.InternalError, match="still ending"):
        await soon(job.delete())
    await child.cancel()
    await settled(small_company)
    assert await rows_of_jobs(small_company) == {}


@pytest.mark.parametrize("durable", [False, True])
async def test_a_live_parent_keeps_its_child_unless_it_cannot_replay(small_company, durable):
    async def parent(other: str, ctx):
        child = await ctx.delegate("echo", 1, budget="USD:1")
        await child
        await ctx.ask(child.id, bool)
        own, child.id = child.id, other
        with pytest.raises(arcp.PermissionDenied, match="only its own children"):
            await child.delete()
        child.id = own
        try:
            await child.delete()
        except arcp.InvalidRequest:
            return "refused"
        return "deleted"

    await small_company.start((parent, {"durable": durable}), echo)
    other = await ended(await small_company.submit(echo))
    job = await small_company.submit(parent, other.id, lease=DELEGATES, budget="USD:2")
    asked = await first(job, arcp.events.InputRequired)
    with pytest.raises(arcp.InvalidRequest, match="may still need its result"):
        await (await small_company.session.subscribe(asked.prompt)).delete()
    await job.answer(asked.request_id, True)
    assert await soon(job.result()) == ("refused" if durable else "deleted")
    assert await count(small_company, "jobs") == 2 + durable


async def test_uploads_stay_and_a_pinned_artifact_waits_for_its_reader(company):
    async def make(input, ctx):
        return await ctx.put_artifact(b"made")

    async def read(ref: arcp.ArtifactRef, ctx):
        await ctx.receive()
        return (await ctx.fetch_artifact(ref)).decode()

    await company.start(make, read)
    upload = await company.session.put_artifact(b"mine")
    maker = await company.submit(make, upload)
    ref = await soon(maker.result(arcp.ArtifactRef))
    reader = await company.submit(read, ref)
    await soon(maker.delete())
    await settled(company)
    await reader.send("go")
    assert await soon(reader.result()) == "made"
    with pytest.raises(arcp.ArtifactNotFound):
        await company.session.fetch_artifact(ref)
    assert await company.session.fetch_artifact(upload) == b"mine"


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_a_session_that_missed_its_end_keeps_its_other_jobs(company, dialect):
    gates = {name: asyncio.Event() for name in ("doomed", "early", "late")}

    async def gated(name):
        await gates[name].wait()
        return name

    await company.start(gated)
    async with (
        Proxy(company._proxy.url) as proxy,
        arcp.connect(proxy.url, token="alice", dialect=dialect) as away,
    ):
        doomed, early, late = [await away.submit("gated", name) for name in gates]
        proxy.stall()
        for job in (doomed, early):
            gates[await (await company.session.subscribe(job.id)).input()].set()
            await ended(await company.session.subscribe(job.id))
        await soon((await company.session.subscribe(doomed.id)).delete())
        assert await count(company, "log", f"job_id = '{doomed.id}'") == 0
        proxy.cut()
        proxy.flow()
        gates["late"].set()
        assert [await soon(job.result()) for job in (early, late)] == ["early", "late"]
        with pytest.raises((arcp.JobExpired, arcp.JobNotFound)):
            await soon(doomed.result())


async def test_its_data_has_left_the_store_when_the_call_returns(company, monkeypatch):
    async def agent(input, ctx):
        await ctx.step("long", lambda: "x" * 9 * MIB)
        return [await ctx.put_artifact(b"x" * size) for size in (5, 9 * MIB)]

    await company.start(agent, durable=True)
    company.node.stop_sweeping(monkeypatch)
    job = await ended(await company.submit(agent))
    await soon(job.delete())
    assert await rows_of_jobs(company) == {}
    with pytest.raises(arcp.JobExpired, match="deleted"):
        await job.info()


async def test_whoever_hears_of_an_end_may_delete_at_once(company):
    async def agent(input, ctx):
        await ctx.receive()

    await company.start(agent, durable=True)
    for _ in range(15):
        job = await company.submit(agent)
        with pytest.raises(arcp.InvalidRequest, match="has ended"):
            async with asyncio.timeout(TIMEOUT):
                while True:
                    await job.send("go")
        await soon(job.delete())


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_a_rerun_and_a_delete_outlast_a_cut_link(company, dialect, monkeypatch):
    done = Effects()

    async def agent(input, ctx):
        return [await ctx.step("once", done.do, "once"), await done.do("each")]

    def cut_after(kind, name):
        method = getattr(kind, name)

        async def cutting(*args):
            result = await method(*args)
            if not done[name]:
                done[name] += 1
                company._proxy.cut()
            return result

        monkeypatch.setattr(kind, name, cutting)

    await company.start(agent, durable=True)
    job = await ended(await (await company.connect(dialect=dialect)).submit("agent"))
    cut_after(kept_values.Copy, "of_job")
    cut_after(erasures.Erasures, "begin")
    again = await soon(job.rerun(keep_steps=True))
    assert await soon(again.result()) == ["once", "each"]
    await soon(job.delete())
    assert await ids(company.session) == [again.id]
    assert done == {"once": 1, "each": 2, "of_job": 1, "begin": 1}
    await settled(company)
