"""A store that goes back in time, by a restore or a failover, ends every wait that it cuts off."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import arcp
from arcp.runtime.sessions.handlers import subscriptions
from arcp.store.store import open_store
from arcp.testing import Proxy
from arcp.wire import features
from tests.store.backups import PostgresBackup, SqliteBackup
from tests.support.raw import Raw
from tests.support.waiting import collect, soon

LOST = "has lost events of job"


class Site:
    """One address, behind which runtimes come and go. Its agents log what the test tells them."""

    def __init__(self, store, stack):
        self.store = store
        self.backup = (SqliteBackup if store.startswith("sqlite") else PostgresBackup)(store)
        self.lines = asyncio.Queue()
        self.proxy = None
        self._stack = stack
        self._running = AsyncExitStack()
        stack.push_async_callback(self._running.aclose)

    async def start(self):
        self.runtime = arcp.Runtime(store=self.store, node_timeout=0.3)

        async def dictated(input, ctx):
            while (line := await self.lines.get()) is not None:
                await ctx.log(line)
            return ctx.attempt

        self.runtime.agent(name="once")(dictated)
        self.runtime.agent(name="again", retries=3)(dictated)
        self.url = (await self._running.enter_async_context(self.runtime.serve("127.0.0.1", 0))).url
        if self.proxy is None:
            self.proxy = await self._stack.enter_async_context(Proxy(self.url))
        self.proxy.target = self.url

    async def connect(self, url=None):
        return await self._stack.enter_async_context(arcp.connect(url or self.proxy.url))

    async def dictate(self, job, *lines):
        """Returns once `job` has had them."""
        for line in lines:
            self.lines.put_nowait(line)
        async with asyncio.timeout(20):
            async for event in job.events():
                if getattr(event, "message", None) == lines[-1]:
                    return

    async def stop(self):
        """Callers stay out until `let_in`."""
        self.proxy.refusing = True
        self.proxy.cut()
        await self._running.aclose()

    async def roll_back(self):
        await self.stop()
        await self.backup.restore()
        await self.start()

    def let_in(self):
        self.proxy.refusing = False


@pytest.fixture
async def site(durable_store, stack):
    site = Site(durable_store, stack)
    await site.start()
    return site


def lines(word, count):
    return [f"{word} {number}" for number in range(count)]


async def read_past_a_backup(site, agent, count=20):
    session = await site.connect()
    job = await session.submit(agent)
    await site.dictate(job, "kept")
    await site.backup.take()
    await site.dictate(job, *lines("lost", count))
    await site.roll_back()
    return session, job


async def messages_until_lost(job):
    seen = []
    with pytest.raises(arcp.Unavailable, match=LOST):
        async with asyncio.timeout(20):
            async for event in job.events():
                seen.append(event.message)
    return seen


# With one lost event, the job's end takes that event's very place in the log.
@pytest.mark.parametrize("count", [1, 20])
async def test_a_reader_beyond_the_end_of_the_log_gets_an_error(site, count):
    session, job = await read_past_a_backup(site, "once", count)
    await collect((await (await site.connect(site.url)).subscribe(job.id)).events())
    site.let_in()
    with pytest.raises(arcp.Unavailable, match=LOST) as raised:
        await soon(job.result())
    assert raised.value.job_id == job.id
    with pytest.raises(arcp.InternalError, match="runtime was lost"):
        await soon(await session.subscribe(job.id))


@pytest.mark.parametrize("regrown", [3, 30])
async def test_a_reader_gets_nothing_of_a_log_that_has_grown_again(site, regrown):
    session, job = await read_past_a_backup(site, "again")
    await site.dictate(
        await (await site.connect(site.url)).subscribe(job.id), *lines("other", regrown)
    )
    # This is sent first on the new link, and has the job's frames sent from the start.
    anew = asyncio.create_task(session.subscribe(job.id))
    site.let_in()
    assert await messages_until_lost(job) == ["kept", *lines("lost", 20)]
    site.lines.put_nowait(None)
    assert await soon(await soon(anew)) == 2


async def test_a_reader_that_has_lost_nothing_gets_the_true_end(site):
    session = await site.connect()
    job = await session.submit("again")
    await site.dictate(job, "kept")
    await site.backup.take()
    site.proxy.cut()  # The backup lacks the token of this resume.
    await soon(job.info())
    await site.roll_back()
    site.let_in()
    await site.dictate(job, "later")
    site.lines.put_nowait(None)
    assert await soon(job) == 2


async def test_a_job_that_the_backup_lacks_gets_an_error_though_no_event_is_lost(site):
    session = await site.connect()
    await site.backup.take()
    job = await session.submit("once")
    await site.roll_back()
    site.let_in()
    with pytest.raises(arcp.Unavailable, match="there is no job"):
        await soon(job.result())


async def test_a_subscription_that_the_backup_lacks_is_made_again(site):
    watcher = await site.connect()
    id = (await (await site.connect()).submit("again")).id
    await site.backup.take()
    job = await watcher.subscribe(id)
    await site.roll_back()
    site.let_in()
    site.lines.put_nowait(None)
    assert await soon(job) == 2


async def test_a_submit_whose_answer_and_job_are_lost_is_run(site):
    session = await site.connect()
    await site.backup.take()
    site.proxy.stall()
    submitting = asyncio.create_task(session.submit("once", idempotency_key="k"))
    lost = await (await site.connect(site.url)).submit("once", idempotency_key="k")
    await site.roll_back()
    site.let_in()
    site.lines.put_nowait(None)
    job = await soon(submitting)
    assert job.id != lost.id and await soon(job) == 1


async def test_an_ordinary_resume_keeps_its_session(site):
    session = await site.connect()
    job, id = await session.submit("once"), session._exchange.codec.session_id
    site.proxy.cut()
    await site.dictate(job, "after the cut")
    assert session._exchange.codec.session_id == id


async def test_a_place_beyond_the_log_is_refused_only_to_a_caller_that_was_there(site, stack):
    job = await (await site.connect()).submit("once")
    site.lines.put_nowait(None)
    await soon(job)
    raw = await Raw.open(site.url)
    stack.push_async_callback(raw.close)
    await raw.hello(features=features.ALL)
    await raw.send("job.subscribe", {"job_id": job.id, "after": 9, "reattach": True})
    assert (await raw.expect("session.error"))["payload"]["code"] == "RESUME_WINDOW_EXPIRED"
    await raw.send("job.subscribe", {"job_id": job.id, "after": 9})
    assert (await raw.expect("job.result"))["pos"] == 1


async def test_a_client_sees_the_loss_where_an_older_runtime_does_not(site, monkeypatch):
    async def accept_any(*_):
        pass

    monkeypatch.setattr(subscriptions, "require_same_log", accept_any)
    _, job = await read_past_a_backup(site, "once")
    site.let_in()
    assert len(await messages_until_lost(job)) == 21


async def test_a_session_that_was_sent_more_than_the_log_has_cannot_resume(site):
    job = await (await site.connect()).submit("once")
    await site.dictate(job, "kept")
    await site.dictate(job, "lost")
    await site.stop()
    store = await open_store(site.store)
    async with store.database.transaction() as sql:
        await sql.rows("DELETE FROM arcp_log WHERE last > 1")
    await store.close()
    await site.start()
    site.let_in()
    assert await messages_until_lost(job) == ["kept", "lost"]
