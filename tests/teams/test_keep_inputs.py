"""Reading a job's input back."""

import asyncio

import pydantic
import pytest

import arcp
from arcp.store import rows, staging
from arcp.typed.contents import MASK
from arcp.wire.messages import ABSENT
from tests.support.waiting import soon, until
from tests.teams import company as companies
from tests.teams import keeping
from tests.teams.keeping import MIB, count, echo, ended, settled

company, small_company = companies.company, companies.small_company
lasting_company = keeping.lasting_company


class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr


async def log_in(input: list[Login]):
    return len(input)


async def measure(input):
    return len(input)


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_an_input_of_any_size_is_read_back(company, dialect):
    await company.start(measure)
    session = await company.connect(dialect=dialect)
    for input in ("", {"a": ["é\n", 1.5]}, "x" * 511, "y" * 300_000, ["z" * MIB, "é" * 800_000]):
        job = await session.submit("measure", input)
        assert await soon(job.result()) == len(input)
        assert await soon(job.input()) == input
    await settled(company)


async def test_a_small_input_takes_no_row(small_company):
    await small_company.start(echo)
    job = await ended(await small_company.submit(echo))
    assert await soon(job.input()) is None
    assert await count(small_company, "memos") == 0


async def test_an_input_outlasts_a_crash_and_reaches_a_queued_job(lasting_company):
    await lasting_company.start(measure)
    inputs = ["small", "m" * 5000, "l" * (2 * MIB)]
    jobs = [await lasting_company.submit(measure, input, delay=60) for input in inputs]
    await lasting_company.restart(crash=True)
    await settled(lasting_company)
    assert [await soon(job.input()) for job in jobs] == inputs
    lasting_company.clock.advance(61)
    assert [await soon(job.result()) for job in jobs] == list(map(len, inputs))


async def test_with_no_ttl_it_is_readable_while_the_job_lives(company):
    release = asyncio.Event()

    async def wait(input):
        await release.wait()

    await company.start(wait)
    job = await company.submit(wait, "x" * 2000, ttl=0)
    assert await soon(job.input()) == "x" * 2000
    release.set()
    await ended(job)
    with pytest.raises(arcp.JobExpired):
        await soon(job.input())


@pytest.mark.parametrize("logins", [1, 12_000])
async def test_all_but_the_owner_get_it_masked(small_company, logins):
    await small_company.start(log_in)
    input = [{"user": f"u{n}", "password": "hunter2"} for n in range(logins)]
    job = await ended(await small_company.submit(log_in, input))
    assert await soon(job.input()) == input
    theirs = await small_company.handle("inspector", job)
    assert await soon(theirs.input()) == [one | {"password": MASK} for one in input]
    with pytest.raises(arcp.PermissionDenied, match="inspect"):
        await soon((await small_company.handle("watcher", job)).input())


async def test_without_its_agent_the_whole_is_masked(small_company):
    await small_company.start(log_in)
    input = [{"user": "u", "password": "hunter2"}]
    job = await ended(await small_company.submit(log_in, input))
    await small_company.deploy(echo)
    assert await soon((await small_company.handle("inspector", job)).input()) == MASK
    assert await soon(job.input()) == input


async def test_a_job_that_was_stored_without_its_input_says_so(small_company):
    await small_company.start(echo)
    job = await ended(await small_company.submit(echo, 1))
    store = small_company.node.store
    spec = (await store.jobs.get(job.id)).spec
    spec.input = ABSENT
    async with store.database.transaction() as sql:
        await sql.rows("UPDATE arcp_jobs SET spec = ?", rows.encode(spec))
    for ask in (job.input, job.rerun):
        with pytest.raises(arcp.InvalidRequest, match=r"not stored: arcp 0\.1\.0"):
            await soon(ask())


async def test_the_parts_of_a_refused_submit_are_erased(company):
    await company.start(measure, settings={"limits": arcp.Limits(stored_bytes=5 * MIB)})
    with pytest.raises(arcp.InvalidRequest, match="in the past"):
        await company.submit(measure, "x" * 3 * MIB, expires_at="2001-01-01T00:00:00Z")
    assert await count(company, "staged") + await count(company, "jobs") <= 1
    await settled(company)
    assert await count(company, "memos") == 0

    job = await company.submit(measure, "x" * 3 * MIB, idempotency_key="k")
    assert (await company.submit(measure, "x" * 3 * MIB, idempotency_key="k")).id == job.id
    with pytest.raises(arcp.InvalidRequest, match="stored_bytes"):
        await company.submit(measure, "y" * 3 * MIB)
    await settled(company)


async def test_a_crash_between_the_parts_and_the_row_leaves_nothing(lasting_company, monkeypatch):
    add, stored = staging.Stage.add, asyncio.Event()

    async def add_and_stall(*arguments):
        await add(*arguments)
        if not stored.is_set():
            stored.set()
            await asyncio.Event().wait()

    monkeypatch.setattr(staging.Stage, "add", add_and_stall)
    await lasting_company.start(measure)
    submit = asyncio.create_task(lasting_company.submit(measure, "x" * 2 * MIB))
    await until(stored.is_set)
    await lasting_company.node.sweep()
    assert await count(lasting_company, "memos") == 3
    await lasting_company.restart(crash=True)
    job = await soon(submit)
    await settled(lasting_company)
    assert await count(lasting_company, "memos", f"job_id <> '{job.id}'") == 0
    assert await soon(job.input()) == "x" * 2 * MIB
