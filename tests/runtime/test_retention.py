"""Retention counts from the finish, and never touches live work."""

import asyncio
from contextlib import suppress

import pytest

import arcp
from arcp.testing import ManualClock, sample_runtime
from tests.support.waiting import collect, first, soon, until


@pytest.fixture
def clock():
    return ManualClock()


async def pass_time(served, seconds):
    served.node.clock.advance(seconds)
    await served.node.sweep()


async def count(served, table):
    return (await served.node.store.database.rows(f"SELECT count(*) FROM arcp_{table}"))[0][0]


async def finish_alone(served, agent, input=None, **options):
    """A finished job that no session holds."""
    async with arcp.connect(served.url) as session:
        job = await session.submit(agent, input, **options)
        await soon(job.result())
    await until(lambda: not served.node.sessions)
    await served.node.committed()
    return job


async def test_work_that_outlasts_the_ttl_on_the_real_clock(serve):
    session = await (await serve(ttl=0.3)).connect()
    job = await session.submit("sleep", {"seconds": 0.9})
    assert await soon(job.result()) == {"seconds": 0.9}


@pytest.mark.parametrize("parked", [False, True])
async def test_a_live_job_is_visible_past_its_ttl(serve, store, clock, parked):
    go = asyncio.Event()

    async def work(input, ctx):
        await (ctx.ask("Go?") if parked else go.wait())
        return "done"

    served = await serve(work, store=store, clock=clock, ttl=0.3)
    async with arcp.connect(served.url) as submitter:
        job_id = (await submitter.submit("work")).id
    session = await served.connect()
    status = "input_required" if parked else "running"
    await until(lambda: collect(session.jobs(status=status)))
    for _ in range(3):
        await pass_time(served, 0.3)
        assert [(job.id, job.status) for job in await collect(session.jobs())] == [(job_id, status)]
    job = await session.subscribe(job_id)
    if parked:
        await job.answer((await first(job, arcp.events.InputRequired)).request_id, "yes")
    go.set()
    assert await soon(job.result()) == "done"


@pytest.mark.parametrize("swept", [False, True])
async def test_the_result_stays_for_the_whole_ttl_after_the_finish(serve, store, clock, swept):
    async def work(input):
        clock.advance(0.8)
        return "done"

    served = await serve(work, store=store, clock=clock, ttl=1)
    job = await finish_alone(served, "work")
    await pass_time(served, 0.99)
    async with arcp.connect(served.url) as session:
        assert await (await session.subscribe(job.id)).result() == "done"
    session = await served.connect()
    clock.advance(0.02)
    if swept:
        await until(lambda: swept_away(served))
    with pytest.raises(arcp.JobExpired) as raised:
        await session.subscribe(job.id)
    assert raised.value.details["finished_at"] < raised.value.details["expired_at"]
    assert await collect(session.jobs()) == []
    with pytest.raises(arcp.JobNotFound) as raised:
        await session.subscribe("job_" + "0" * 26)
    assert not isinstance(raised.value, arcp.JobExpired)


async def swept_away(served):
    await pass_time(served, 1)
    return await count(served, "jobs") == await count(served, "log") == 0


async def test_a_reopened_store_keeps_what_remains_of_the_ttl(durable_store, clock):
    async def work(input):
        clock.advance(0.8)
        return "done"

    runtime = sample_runtime(store=durable_store, clock=clock, ttl=1)
    runtime.agent(work)
    async with runtime.connect() as session:
        job = await session.submit("work")
        await soon(job.result())
    clock.advance(0.99)
    async with sample_runtime(store=durable_store, clock=clock, ttl=1000).connect() as session:
        assert await (await session.subscribe(job.id)).result() == "done"
        clock.advance(0.02)
        with pytest.raises(arcp.JobExpired):
            await session.subscribe(job.id)


async def test_a_waiting_caller_gets_the_result_with_no_ttl(serve, store):
    session = await (await serve(store=store, ttl=0)).connect()
    assert len(await soon(session.invoke("blob", {"bytes": 3_000_000}))) == 3_000_000


async def test_a_caller_that_is_away_keeps_its_result(serve, store, clock):
    go = asyncio.Event()

    async def work(input):
        await go.wait()
        return "done"

    served = await serve(work, store=store, clock=clock, ttl=0)
    proxy = await served.proxy()
    job = await (await served.connect(proxy.url)).submit("work")
    proxy.refusing = True
    proxy.cut()
    await until(lambda: not served.node.sessions)
    go.set()
    await until(lambda: not served.node.jobs)
    await pass_time(served, 60)
    proxy.refusing = False
    assert await soon(job.result()) == "done"
    await until(lambda: swept_away(served))  # once it is acknowledged


async def test_artifacts_live_as_long_as_their_job(serve, store, clock):
    async def work(upload, ctx):
        await ctx.put_artifact(b"made")
        await ctx.ask("Go?")
        return (await ctx.fetch_artifact(upload)).decode()

    served = await serve(work, store=store, clock=clock, ttl=1)
    session = await served.connect()
    upload, unused = [await session.put_artifact(b"sent") for _ in range(2)]
    job = await session.submit("work", upload)
    made = await first(job, arcp.events.ArtifactRef)
    question = await first(job, arcp.events.InputRequired)
    await pass_time(served, 100)
    assert await session.fetch_artifact(made) == b"made"
    with pytest.raises(arcp.ArtifactNotFound):
        await session.fetch_artifact(unused)
    await job.answer(question.request_id, "yes")
    assert await soon(job.result()) == "sent"
    await pass_time(served, 0.9)
    assert await session.fetch_artifact(made) == b"made"
    await pass_time(served, 0.2)
    for gone in (made, upload):
        with pytest.raises(arcp.ArtifactNotFound):
            await session.fetch_artifact(gone)
    assert await count(served, "pieces") == 0


async def test_an_artifacts_own_ttl_counts_from_its_jobs_finish(serve, store, clock):
    async def work(_, ctx):
        for ttl in (1, 3600):
            await ctx.put_artifact(b"made", ttl=ttl)
        await ctx.ask("Go?")

    served = await serve(work, store=store, clock=clock, ttl=10)
    session = await served.connect()
    job = await session.submit("work")
    question = await first(job, arcp.events.InputRequired)
    await pass_time(served, 100)
    assert await count(served, "pieces") == 2
    await job.answer(question.request_id, "yes")
    brief, lasting = [one for one in await collect(job.events()) if hasattr(one, "uri")]
    assert await session.fetch_artifact(brief) == b"made"
    await pass_time(served, 2)
    with pytest.raises(arcp.ArtifactNotFound):
        await session.fetch_artifact(brief)
    await pass_time(served, 3597)
    assert await session.fetch_artifact(lasting) == b"made"
    await pass_time(served, 2)
    assert await count(served, "pieces") == 0


@pytest.mark.parametrize("ttl", [0.1, 10_000])
async def test_a_question_ends_by_its_own_deadline(serve, clock, ttl):
    served = await serve(clock=clock, ttl=ttl)
    job = await (await served.connect()).submit("ask")
    await first(job, arcp.events.InputRequired)
    await pass_time(served, 899)
    assert (await job.info()).status == "input_required"
    clock.advance(1)
    with pytest.raises(arcp.Timeout, match="no answer came within 900 s"):
        await soon(job.result())


async def test_an_answer_that_finds_its_job_swept_does_not_cost_the_result(serve):
    async def impatient(_, ctx):
        with suppress(arcp.Timeout):
            await ctx.ask("Go?", timeout=0.01)
        return "went on"

    served = await serve(impatient)
    session, refused = await served.connect(), asyncio.Event()

    async def late(_):
        await until(lambda: count(served, "tombstones"))
        asyncio.current_task().add_done_callback(lambda _: refused.set())
        return "yes"

    call = session.invoke("impatient", ttl=0, on_input=late, on_event=lambda _: refused.wait())
    assert await soon(call) == "went on"


async def test_a_tombstone_answers_its_owner_alone_and_keeps_the_key(serve, store, clock):
    served = await serve(store=store, clock=clock, ttl=1)
    job = await finish_alone(served, "echo", 1, idempotency_key="once")
    await until(lambda: swept_away(served))
    session = await served.connect()
    with pytest.raises(arcp.JobExpired):
        await session.submit("echo", 1, idempotency_key="once")
    with pytest.raises(arcp.DuplicateKey):
        await session.submit("echo", 2, idempotency_key="once")
    async with served.runtime.connect("stranger") as stranger:
        with pytest.raises(arcp.JobNotFound) as raised:
            await stranger.subscribe(job.id)
    assert not isinstance(raised.value, arcp.JobExpired)
    await pass_time(served, 7 * 86400)
    assert await session.invoke("echo", 2, idempotency_key="once") == 2


async def test_only_capped_tombstones_remain_with_no_request_to_prompt_it(serve, store, clock):
    served = await serve(store=store, clock=clock, ttl=1, limits=arcp.Limits(tombstones=100))
    async with arcp.connect(served.url) as session:
        jobs = await asyncio.gather(
            *(session.submit("echo", n, idempotency_key=str(n)) for n in range(1000))
        )
        await session.put_artifact(b"x")
    for job in jobs[:20]:
        raw = await served.raw()
        await raw.send("job.subscribe", {"job_id": job.id})
        await raw.expect("job.result")
        await raw.close()
    node = served.node
    await until(lambda: not node.sessions and not node.jobs)
    tables = ("jobs", "log", "marks", "memos", "watchers", "sessions", "ledger", "artifacts")

    async def only_tombstones():
        clock.advance(100)
        return [await count(served, name) for name in ("tombstones", *tables)] == [100] + [0] * 8

    await until(only_tombstones)
    ((charged,),) = await node.store.database.rows("SELECT sum(charged) FROM arcp_tombstones")
    assert await node.store.jobs.usage("local") == (charged, 0)
    await pass_time(served, 7 * 86400)
    assert await node.store.jobs.usage("local") == (0, 0)
    assert not node.open_logs and not node.links and not node.keys_in_use


@pytest.mark.parametrize("role", ["submitter", "watcher"])
@pytest.mark.parametrize("state", ["behind", "unacknowledged", "unacknowledged and away"])
async def test_a_session_holds_what_it_has_not_got(serve, role, state):
    clock, go = ManualClock(), asyncio.Event()

    async def work(input):
        await go.wait()

    served = await serve(work, clock=clock, ttl=0)
    node, raw = served.node, await served.raw()
    if role == "submitter":
        job_id = (await raw.submit("work"))["job_id"]
    else:
        async with arcp.connect(served.url) as submitter:
            job_id = (await submitter.submit("work")).id
        await raw.send("job.subscribe", {"job_id": job_id})
        await raw.expect("job.subscribed")
    if state == "behind":
        node.link_of(raw.session_id).delivery.pause(job_id)
    go.set()
    await until(lambda: not node.jobs)
    if state.endswith("away"):
        await raw.close()
        await until(lambda: not node.sessions)
    await pass_time(served, 5)
    assert await count(served, "jobs") == 1


async def test_a_child_is_kept_while_its_parent_lives(serve):
    clock = ManualClock()

    async def parent(input, ctx):
        await (await ctx.delegate("echo", 1))
        await ctx.ask("Go?")

    served = await serve(parent, clock=clock, ttl=1)
    job = await (await served.connect()).submit("parent", lease={"agent.delegate": "*"})
    await first(job, arcp.events.InputRequired)
    for connection in served.node.links:  # as if all of it were acknowledged
        connection.delivery.acknowledge(connection.delivery.ledger.seq)
    await pass_time(served, 5)
    assert await count(served, "jobs") == 2


async def test_a_childs_artifact_lasts_while_its_parent_lives(serve):
    clock = ManualClock()

    async def child(input, ctx):
        return await ctx.put_artifact(b"made")

    async def parent(input, ctx):
        made = await (await ctx.delegate("child"))
        clock.advance(2)
        return (await ctx.fetch_artifact(made)).decode()

    session = await (await serve(parent, child, clock=clock, ttl=1)).connect()
    assert await soon(session.invoke("parent", lease={"agent.delegate": "*"})) == "made"
