"""One job that crashes its node does not use up the retries of the others."""

import asyncio

import pytest

from arcp.runtime.upkeep import trials
from tests.durable.deployment import failure
from tests.support.waiting import soon, until


@pytest.mark.parametrize("options", [{"retries": 2}, {"retries": 3}, {"durable": True}], ids=str)
@pytest.mark.parametrize("place", [0, 5, 8])
async def test_only_the_guilty_job_runs_out(deployment, monkeypatch, options, place):
    monkeypatch.setattr(trials, "_SHORTEST", 0.1)
    gate, all_in, crashing = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def work(guilty, ctx):
        await all_in.wait()
        if guilty:
            crashing.set()
        await gate.wait()

    await deployment.start(work, **options)
    jobs = [await deployment.submit(work, index == place) for index in range(9)]
    guilty = jobs.pop(place)
    all_in.set()
    for _ in range(options.get("retries", 3) + 1):
        await soon(crashing.wait())
        await deployment.stop(crash=True)
        crashing.clear()
        await deployment.resume()
    assert (await failure(guilty)).details == {"cause": "runtime_lost"}
    gate.set()
    assert await soon(asyncio.gather(*jobs)) == [None] * 8


async def test_a_suspect_goes_ahead_of_the_queue(deployment):
    began, gate = [], asyncio.Event()

    async def work(name, ctx):
        began.append(name)
        await gate.wait()

    await deployment.start(work, retries=3, settings={"max_running": 1})
    jobs = [await deployment.submit(work, name) for name in ("suspect", *"abcdef")]
    for count in (1, 2):
        await until(lambda count=count: len(began) == count)
        await deployment.restart(crash=True)
    gate.set()
    await soon(asyncio.gather(*jobs))
    assert "suspect" in began[2:4]
