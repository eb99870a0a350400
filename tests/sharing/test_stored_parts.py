"""A large answer, message or input is stored once, and no commit or read takes it whole."""

import asyncio

import pytest

import arcp
from arcp.store import isolation, parts, sqlite
from arcp.store.batch import Batch
from arcp.store.database import Unstorable
from arcp.store.parts import PART_SIZE
from arcp.store.store import Store
from arcp.store.writes import AddPart
from tests.durable.deployment import answer, on_each_store, question, waiting_for
from tests.sharing import accounts
from tests.support.waiting import soon, until

__all__ = ["on_each_store"]

TEXT = "".join(f"{number:0999}é" for number in range(3500))
SIZE = len(TEXT.encode())
UNLOADING = {"unload_after": 0}


async def talks(input, ctx):
    heard = [await ctx.ask("Which?", str), await ctx.receive(str)]
    await ctx.ask("Go on?")
    return heard == [TEXT, TEXT]


async def keeps(input, ctx):
    await ctx.ask("Go on?")
    return input == TEXT


@pytest.fixture
def commits(monkeypatch):
    """The bytes of each."""
    found, commit = [], Store.commit

    async def measured(self, batch, *arguments):
        found.append(isolation.size_of(batch))
        return await commit(self, batch, *arguments)

    monkeypatch.setattr(Store, "commit", measured)
    return found


@pytest.fixture
def reads(monkeypatch):
    """The bytes that each statement has read from SQLite."""
    found, rows = [0], sqlite._Connection.rows

    async def measured(self, *arguments):
        read = await rows(self, *arguments)
        found.append(sum(len(value) for row in read for value in row if isinstance(value, bytes)))
        return read

    monkeypatch.setattr(sqlite._Connection, "rows", measured)
    return found


async def copies(deployment):
    await deployment.node.committed()
    database = deployment.node.store.database
    assert await accounts.uncharged(database) == 0
    return await accounts.charged(database) // SIZE


async def test_an_answer_and_a_message_wake_a_job_and_are_replayed(on_each_store, commits, reads):
    deployment = on_each_store
    await deployment.start(talks, durable=True, settings=UNLOADING)
    job = await deployment.submit(talks)
    await deployment.unloaded(job)
    await answer(job, "Which?", TEXT)
    assert sum(reads) < 2 * SIZE  # Its check takes several passes over the signals.
    await waiting_for(job, "message")
    await deployment.unloaded(job)
    await soon(job.send(TEXT))
    await question(job, "Go on?")
    await deployment.unloaded(job)
    await answer(job, "Go on?", "yes")
    assert await soon(job) is True
    assert max(commits + reads) < 2 * PART_SIZE
    assert await copies(deployment) == 2


async def test_what_a_running_job_has_taken_outlasts_a_crash(deployment, commits):
    await deployment.start(talks, durable=True)
    job = await deployment.submit(talks)
    await soon(job.send(TEXT))
    await answer(job, "Which?", TEXT)
    await deployment.restart(crash=True)
    await answer(job, "Go on?", "yes")
    assert await soon(job) is True
    assert max(commits) < 2 * PART_SIZE


async def test_an_input_is_read_in_parts(on_each_store, reads):
    await on_each_store.start(keeps, durable=True, settings=UNLOADING)
    job = await on_each_store.submit(keeps, TEXT)
    await on_each_store.unloaded(job)
    await answer(job, "Go on?", "yes")
    assert await soon(job) is True
    assert max(reads) < 2 * PART_SIZE
    assert await copies(on_each_store) == 1


async def test_a_repeat_and_what_the_job_has_no_use_for_are_not_stored(deployment):
    settings = {"limits": arcp.Limits(inbox_size=PART_SIZE)}
    await deployment.start(talks, durable=True, settings=settings)
    job = await deployment.submit(talks)
    asked = await question(job, "Which?")
    for _ in range(2):
        await soon(job.answer(asked.request_id, TEXT))
    with pytest.raises(arcp.InvalidRequest, match="no open question"):
        await soon(job.answer(asked.request_id, TEXT[::-1]))
    with pytest.raises(arcp.InvalidRequest, match="inbox_size"):
        await soon(job.send(TEXT))
    assert await copies(deployment) == 1


async def test_a_message_that_a_crash_cuts_short_comes_once(deployment, monkeypatch):
    async def counts(input, ctx):
        return [await ctx.receive(str) == TEXT, await ctx.receive(str)]

    written, commit = [], Store.commit

    async def stall_at_the_second_part(self, batch, *arguments):
        written.extend(batch.writes.get(AddPart, ()))
        if len(written) == 2:
            written.append(None)
            await asyncio.Event().wait()
        return await commit(self, batch, *arguments)

    monkeypatch.setattr(Store, "commit", stall_at_the_second_part)
    await deployment.start(counts, durable=True)
    job = await deployment.submit(counts)
    sending = asyncio.ensure_future(job.send(TEXT))
    await until(lambda: None in written)
    deployment.node.crash_and_restart()
    await soon(sending)
    await soon(job.send("last"))
    assert await soon(job) == [True, "last"]


async def test_a_part_that_cannot_be_stored_refuses_only_its_answer(deployment, monkeypatch):
    def require_no_part(batch, _):
        if batch.writes.get(AddPart):
            raise Unstorable("the store cannot hold a part")

    monkeypatch.setattr(isolation, "require_fit", require_no_part)
    monkeypatch.setattr("arcp.store.store._LARGE_BATCH", PART_SIZE)
    await deployment.start(keeps, durable=True)
    job = await deployment.submit(keeps)
    with pytest.raises(arcp.ARCPError, match="cannot hold"):
        await answer(job, "Go on?", TEXT)
    await answer(job, "Go on?", "yes")
    assert await soon(job) is False


async def test_the_parts_of_a_job_that_has_gone_are_neither_kept_nor_charged(deployment):
    await deployment.start(keeps, durable=True)
    node, value = deployment.node, TEXT.encode()
    reference = parts.new_reference(value)
    batch = Batch()
    for part in parts.cut(value, reference):
        batch.add(AddPart("job_gone", *part))
    await node.store.commit(batch, node.id, 0)
    assert await copies(deployment) == 0
    assert await node.store.jobs.whole("job_gone", reference) is None
