"""A child costs its parent the same, however many came before it."""

import asyncio
from decimal import Decimal

import pytest
from msgspec.structs import astuple

from arcp.store import children
from tests.durable.deployment import (
    DELEGATES,
    Effects,
    answer,
    deployment,
    on_each_database,
    waiting_for,
)
from tests.support.waiting import soon, until

__all__ = ["deployment", "on_each_database"]


async def asks(input, ctx):
    return await ctx.ask("Go on?")


@pytest.mark.parametrize("child", ["echo", "asks"])
async def test_a_late_child_costs_the_writes_of_an_early_one(serve, monkeypatch, child):
    written, marks = [0], []

    async def parent(count, ctx):
        for number in range(count):
            marks.append(written[0])
            started = await ctx.delegate(child, number)
            if child == "echo":
                await started

    served = await serve(parent, asks)
    commit = served.node.store.commit

    async def counting(batch, *arguments):
        values = (value for kind in batch.writes.values() for one in kind for value in astuple(one))
        written[0] += sum(len(value) for value in values if isinstance(value, bytes))
        return await commit(batch, *arguments)

    monkeypatch.setattr(served.node.store, "commit", counting)
    job = await (await served.connect()).submit("parent", 120, lease=DELEGATES)
    await soon(job.result())
    assert marks[-1] - marks[-35] < 1.2 * (marks[34] - marks[0])
    assert len(set((await job.info()).children)) == 120


@pytest.mark.parametrize("mode", [{"durable": True}, {"retries": 1}], ids=["durable", "retries"])
async def test_children_that_have_left_the_row_are_found_and_settled_once(
    on_each_database, monkeypatch, mode
):
    monkeypatch.setattr(children, "IN_A_ROW", 2)
    monkeypatch.setattr(children, "_PAGES_IN_A_READ", 2)
    deployment, ran, ids = on_each_database, Effects(), []

    async def spends(number, ctx):
        ids.append(ctx.job_id)
        await ctx.spend(1)
        return await ran.do(number)

    async def parent(input, ctx):
        done = [await (await ctx.delegate("spends", n, budget="USD:3")) for n in range(10)]
        await ctx.ask("Go on?")
        return done

    await deployment.start((spends, {}), (parent, mode))
    job = await deployment.submit(parent, lease=DELEGATES, budget="USD:20")
    await waiting_for(job, "answer")
    await deployment.restart()
    await answer(job, "Go on?", "yes")
    assert await soon(job.result()) == list(range(10))
    info = await job.info()
    assert (info.children, info.budget) == (ids, {"USD": Decimal(10)})
    assert set(ran.values()) == {1}


async def test_an_unloaded_parents_cancel_reaches_children_that_have_left_its_row(
    deployment, monkeypatch
):
    monkeypatch.setattr(children, "IN_A_ROW", 2)

    async def parent(input, ctx):
        await asyncio.gather(*[await ctx.delegate("asks", n) for n in range(7)])

    await deployment.start(asks, parent, durable=True, settings={"unload_after": 0})
    job = await deployment.submit(parent, lease=DELEGATES)
    await deployment.unloaded(job)
    await soon(job.cancel())

    async def cancelled():
        return len([one async for one in deployment.session.jobs(status="cancelled")]) == 8

    await until(cancelled)


async def test_a_child_that_was_refused_is_taken_back_from_its_page(serve, monkeypatch):
    monkeypatch.setattr(children, "IN_A_ROW", 0)
    served = await serve(asks)
    job = await (await served.connect()).submit("asks")
    parent = served.node.jobs[job.id]
    for id in ("job_kept", "job_refused"):
        parent.note_child(id, settled=True)
    parent.forget_child("job_refused")
    await served.node.committed()
    assert (await job.info()).children == ["job_kept"]
