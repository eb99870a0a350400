"""Jobs above `max_running` wait their turn."""

import asyncio
from dataclasses import dataclass

import pytest

import arcp
from arcp.testing import ManualClock
from tests.cluster.fleet import Fleet
from tests.support.waiting import first, soon, until


async def test_queued_jobs_run_in_order_within_the_limit(serve, store):
    running, started, most = set(), [], 0

    async def work(number: int):
        nonlocal most
        running.add(number)
        started.append(number)
        most = max(most, len(running))
        await asyncio.sleep(0.002)
        running.remove(number)
        return number

    session = await (await serve(work, store=store, max_running=3)).connect()
    results = await soon(asyncio.gather(*(session.invoke("work", n) for n in range(40))))
    assert results == started == list(range(40))
    assert most == 3


async def test_a_queued_job_can_be_cancelled_or_time_out_without_running(serve, store):
    clock = ManualClock()
    served = await serve(store=store, max_running=1, clock=clock)
    session, raw = await served.connect(), await served.raw()
    await session.submit("sleep", {"seconds": 3600})
    await raw.send("job.cancel", job_id=(await raw.submit("echo"))["job_id"])
    assert [(await raw.read())["type"] for _ in range(2)] == ["job.cancelled", "job.error"]
    late = await session.submit("echo", max_runtime=5)
    clock.advance(5)
    with pytest.raises(arcp.Timeout):
        await soon(late.result())
    assert (await late.info()).started_at is None


async def test_a_parked_job_gives_up_its_slot_and_returns_ahead_of_the_queue(serve, store):
    order, go = [], asyncio.Event()

    async def note(name: str, ctx):
        await (ctx.ask("Go?") if name == "parked" else go.wait())
        order.append(name)

    served = await serve(note, store=store, max_running=1)
    session = await served.connect()
    parked = await session.submit("note", "parked")
    question = await first(parked, arcp.events.InputRequired)
    others = [await session.submit("note", name) for name in ("running", "queued")]
    await until(lambda: others[0].id in served.node.jobs)
    await parked.answer(question.request_id, "yes")
    assert order == []
    go.set()
    await soon(asyncio.gather(parked, *others))
    assert order == ["running", "parked", "queued"]


async def test_an_answer_is_checked_and_taken_once(serve, store):
    async def doubler(input, ctx):
        return 2 * await ctx.ask("How many?", int)

    served = await serve(doubler, store=store)
    job = await (await served.connect()).submit("doubler")
    question = await first(job, arcp.events.InputRequired)
    assert (question.prompt, question.schema) == ("How many?", {"type": "integer"})
    elsewhere = await (await served.connect()).subscribe(job.id)
    for id, value, cause in ((question.request_id, "two", "int"), ("ask_0", 2, "no open question")):
        with pytest.raises(arcp.InvalidRequest, match=cause):
            await elsewhere.answer(id, value)
    await elsewhere.answer(question.request_id, 2)
    assert await soon(job.result()) == 4
    await job.answer(question.request_id, 2)  # as a repeat after a reconnect would be
    with pytest.raises(arcp.InvalidRequest, match="ended"):
        await job.answer(question.request_id, 3)


async def test_an_agent_may_catch_its_questions_timeout_and_ask_several_at_once(serve):
    async def patient(input, ctx):
        with pytest.raises(arcp.Timeout):
            await ctx.ask("Quick?", timeout=0.01)
        return await asyncio.gather(ctx.ask("Same?"), ctx.ask("Same?"))

    session = await (await serve(patient, max_running=1)).connect()
    job = await session.submit("patient")

    async def both_open():
        questions = (await job.info()).questions
        return len(questions) == 2 and questions

    for id, value in zip(await until(both_open), "ab", strict=True):
        assert (await job.info()).status == "input_required"
        await job.answer(id, value)
    assert await soon(job.result()) == ["a", "b"]


@dataclass
class Choice:
    name: str

    def __post_init__(self):
        {"red": 1}[self.name]


async def test_an_answer_that_breaks_a_validator_does_not_stop_the_owner(
    serve, stack, postgres_store
):
    async def chooses(input, ctx):
        return (await ctx.ask("Which?", Choice)).name

    fleet = Fleet(serve, stack, postgres_store)
    owner = (await fleet.worker(chooses)).node
    job = await (await (await fleet.gateway()).connect()).submit("chooses")
    question = await first(job, arcp.events.InputRequired)
    with pytest.raises(arcp.ARCPError):
        await soon(job.answer(question.request_id, {"name": "blue"}))
    assert not owner.lost
    await job.answer(question.request_id, {"name": "red"})
    assert await soon(job.result()) == "red"
