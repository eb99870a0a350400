"""One key, one job."""

import asyncio

import pytest

import arcp
from arcp.testing import ManualClock
from arcp.wire import features
from tests.support.waiting import collect, soon


@pytest.fixture
def runs():
    return []


@pytest.fixture
async def served(serve, store, runs):
    async def counted(input, ctx):
        runs.append(input)
        await ctx.spend(1)
        return len(runs)

    return await serve(counted, store=store, clock=ManualClock())


async def test_a_repeat_gets_the_first_acceptance_and_the_end(served, runs):
    asked = {"idempotency_key": "k", "lease_request": {"cost.budget": ["USD:5"]}}
    payloads = []
    for input in ({"a": 1, "b": [2]}, {"b": [2], "a": 1}):
        raw = await served.raw()
        payloads.append(
            (await raw.submit("counted", input, **asked))["payload"] | {"request_id": 0}
        )
        assert (await raw.expect("job.result"))["payload"]["result"] == 1
    assert payloads[0] == payloads[1] and payloads[0]["budget"] == {"USD": 5}
    assert (await raw.submit("counted", {"a": 2}, **asked))["payload"]["code"] == "DUPLICATE_KEY"
    assert len(runs) == 1


async def test_one_key_from_many_sessions_at_once_and_from_another_principal(served, runs):
    sessions = [await served.connect() for _ in range(3)]
    jobs = await asyncio.gather(*(s.submit("counted", idempotency_key="k") for s in sessions * 3))
    assert len({job.id for job in jobs}) == 1
    assert await soon(asyncio.gather(*(job.result() for job in jobs))) == [1] * 9
    async with served.runtime.connect("other") as other:
        assert await other.invoke("counted", idempotency_key="k") == 2


async def test_a_refused_submit_frees_its_key(served):
    session = await served.connect()
    with pytest.raises(arcp.AgentNotAvailable):
        await session.submit("missing", idempotency_key="k")
    assert await session.invoke("counted", idempotency_key="k") == 1


async def test_a_repeat_is_found_although_its_expiry_has_passed(served):
    session, clock = await served.connect(), served.node.clock
    for expiry in ({"expires_in": 5}, {"expires_at": arcp.units.moment(clock.now() + 15)}):
        options = {"idempotency_key": str(expiry), **expiry}
        result = await session.invoke("counted", **options)
        clock.advance(10)
        assert await session.invoke("counted", **options) == result


async def test_a_submit_that_its_own_repeat_has_overtaken_runs_once(served, runs):
    slow, quick = [await served.raw(features=features.ALL) for _ in range(2)]
    asked = {"idempotency_key": "key_1", "minted": True}
    await slow.submit("echo")  # the next is admitted without a read, if it may be
    repeat = await quick.submit("counted", resent=True, **asked)
    await quick.expect("job.result")
    assert (await slow.submit("counted", **asked))["job_id"] == repeat["job_id"]
    assert len(runs) == 1
    assert len(await collect((await served.connect()).jobs())) == 2


async def test_a_repeat_that_races_the_finish_hears_the_end(serve, store):
    go = asyncio.Event()

    async def work(turns):
        await go.wait()
        for _ in range(turns):
            await asyncio.sleep(0)

    served = await serve(work, store=store)
    one, other = await served.raw(), await served.raw()
    for turns in range(10):
        go.clear()
        await one.submit("work", turns, idempotency_key=str(turns))
        go.set()
        await other.submit("work", turns, idempotency_key=str(turns))
        assert (await other.read())["type"] == "job.result"


async def test_a_key_that_is_minted_twice_makes_one_job(serve, sqlite_store):
    raw = await (await serve(store=sqlite_store)).raw(features=features.ALL)
    ids = [
        (await raw.submit("echo", 1, idempotency_key="key_1", minted=True))["job_id"]
        for _ in range(2)
    ]
    assert ids[0] == ids[1]
