"""What one node began, any other can see and go on with."""

import asyncio

import pytest

import arcp
from arcp import events
from arcp.wire import features
from tests.cluster.fleet import Gate, messages
from tests.support.waiting import collect, first, soon, until


async def test_a_job_is_listed_and_followed_from_another_node(fleet):
    gate = Gate()
    one, other = await fleet.worker(gate.agent), await fleet.gateway()
    here, there = await one.connect(), await other.connect()
    job = await here.submit("held")
    watched = await there.subscribe(job.id)
    await first(watched, events.Log)
    assert [(info.id, info.status) for info in await collect(there.jobs())] == [(job.id, "running")]
    gate.open.set()
    assert messages(await collect(watched.events())) == ["attempt 1", "passed in 1"]
    assert await soon(watched.result()) == 1


async def test_a_long_log_and_a_streamed_result_cross_nodes_whole(fleet):
    worker, gateway = await fleet.worker(), await fleet.gateway()
    session = await gateway.connect()
    job = await session.submit("ticker", {"n": 5000})
    assert messages(await collect(job.events())) == [f"tick {n}" for n in range(5000)]
    size = {"bytes": 3_000_000}
    direct = await (await worker.connect()).invoke("blob", size)
    assert await soon(session.invoke("blob", size)) == direct


async def test_a_job_is_cancelled_from_another_node(fleet):
    gate = Gate()
    one, other = await fleet.worker(gate.agent), await fleet.gateway()
    job = await (await one.connect()).submit("held")
    watched = await (await other.connect()).subscribe(job.id)
    await first(watched, events.Log)
    await watched.cancel("enough")
    with pytest.raises(arcp.Cancelled, match="enough"):
        await soon(job.result())
    await until(lambda: gate.cancelled)


async def test_queued_jobs_that_every_node_races_to_cancel_end_once(fleet):
    gate = Gate()
    await fleet.worker(gate.agent, max_running=1)
    sessions = [await (await fleet.gateway()).connect() for _ in range(2)]
    await sessions[0].submit("held")
    await until(lambda: gate.contexts)
    jobs = [await sessions[n % 2].submit("held") for n in range(20)]
    await soon(asyncio.gather(*(job.cancel() for job in jobs)))
    for job in jobs:
        with pytest.raises(arcp.Cancelled):
            await soon(job.result())
    assert len(gate.contexts) == 1


async def test_a_question_is_answered_from_another_node(fleet):
    one, other = await fleet.worker(), await fleet.gateway()
    job = await (await one.connect()).submit("ask")
    watched = await (await other.connect()).subscribe(job.id)
    question = await first(watched, events.InputRequired)
    with pytest.raises(arcp.InvalidRequest, match="answer"):
        await watched.answer(question.request_id, 7)
    with pytest.raises(arcp.InvalidRequest):
        await watched.answer("ask_\0", "Ada")
    await watched.answer(question.request_id, "Ada")
    assert await soon(job.result()) == {"answer": "Ada"}


async def test_an_artifact_is_fetched_and_released_on_another_node(fleet):
    here, there = [await (await fleet.gateway()).connect() for _ in range(2)]
    data = bytes(range(256)) * 10_000
    ref = await here.put_artifact(data)
    assert await there.fetch_artifact(ref) == data
    await there.release_artifact(ref)
    with pytest.raises(arcp.ArtifactNotFound):
        await here.fetch_artifact(ref)


async def test_keys_that_nodes_race_for_in_opposite_orders_run_once(fleet):
    runs = []

    async def counted(input):
        runs.append(input)
        return input

    sessions = [await (await fleet.worker(counted)).connect() for _ in range(3)]

    async def submit_all(session, numbers):
        jobs = [session.submit("counted", n, idempotency_key=f"key {n}") for n in numbers]
        return {job.id: await job.result() for job in await asyncio.gather(*jobs)}

    orders = range(200), range(199, -1, -1), range(200)
    found = await soon(asyncio.gather(*map(submit_all, sessions, orders)))
    assert found[0] == found[1] == found[2]
    assert sorted(runs) == sorted(found[0].values()) == list(range(200))
    with pytest.raises(arcp.DuplicateKey):
        await sessions[1].submit("counted", "other", idempotency_key="key 0")


async def test_a_key_that_postgres_cannot_hold_spoils_no_other_submit(fleet):
    session = await (await fleet.worker()).connect()
    calls = (session.invoke("echo", 1, idempotency_key=key) for key in ("a\0", "b"))
    bad, good = await soon(asyncio.gather(*calls, return_exceptions=True))
    assert isinstance(bad, arcp.InvalidRequest) and "key" in str(bad)
    assert good == 1


async def test_a_session_resumes_on_another_node_and_fences_its_old_connection(fleet):
    gate = Gate()
    one, other = await fleet.worker(gate.agent), await fleet.gateway()
    old = await one.raw()
    await old.submit("held")
    await old.expect("job.event")
    new = await other.raw(resume={"resume_token": old.token, "last_event_seq": 0})
    assert new.session_id == old.session_id
    gate.open.set()
    await new.expect("job.result")
    assert [frame["event_seq"] for frame in new.of_type("job.event", "job.result")] == [1, 2, 3]
    await soon(old.socket.wait_closed())


async def test_a_node_that_missed_a_resume_sweeps_nothing_that_the_session_needs(
    fleet, monkeypatch
):
    left, taker = await fleet.gateway(), await fleet.worker()
    taker.node.lose_hints_of_resumes(monkeypatch)
    old = await left.raw()
    resume = {"resume_token": old.token, "last_event_seq": 0}
    new = await taker.raw(resume=resume, features=features.ALL)
    taker.node.stop_sweeping(monkeypatch)
    await new.submit("echo", "kept", ttl_sec=0)
    await new.expect("job.result")
    await left.node.sweep()
    again = await taker.raw(resume={"resume_token": new.token, "last_event_seq": 0})
    assert (await again.expect("job.result"))["payload"]["result"] == "kept"


async def test_a_client_that_hops_between_nodes_sees_each_event_once(fleet):
    nodes = [await fleet.worker(), await fleet.gateway(), await fleet.gateway()]
    proxy = await nodes[0].proxy()
    job = await (await nodes[0].connect(proxy.url)).submit("ticker", {"n": 120, "delay": 0.005})
    seen = []
    async with asyncio.timeout(60):
        async for event in job.events():
            seen.append(event.message)
            if len(seen) % 25 == 0:
                proxy.target = nodes[len(seen) // 25 % 3].url
                proxy.cut()
    assert seen == [f"tick {n}" for n in range(120)]


async def test_a_job_expires_on_every_node_and_is_swept_once(fleet, postgres):
    nodes = [await fleet.worker(), await fleet.worker(), await fleet.gateway()]
    sessions = [await node.connect() for node in nodes]
    async with arcp.connect(nodes[0].url) as session:
        jobs = [await session.submit("echo", n, ttl=0) for n in range(30)]
        await soon(asyncio.gather(*jobs))

    async def swept():
        await asyncio.gather(*(one.node.sweep() for one in nodes))
        return not await nodes[0].node.store.database.rows("SELECT id FROM arcp_jobs")

    await until(swept)
    for session in sessions:
        with pytest.raises(arcp.JobExpired):
            await session.subscribe(jobs[0].id)
    assert postgres.sql("SELECT count(*) FROM arcp_tombstones", fleet.store) == "30"
    for session in sessions:
        await session.close()

    async def only_tombstones_are_charged():
        await swept()
        rest = "SELECT sum(bytes) - (SELECT sum(charged) FROM arcp_tombstones) FROM arcp_usage"
        return postgres.sql(rest, fleet.store) == "0"

    await until(only_tombstones_are_charged)


async def test_a_follower_is_told_when_its_job_vanishes(fleet, postgres):
    worker, gateway = await fleet.worker(), await fleet.gateway()
    job = await (await worker.connect()).submit("sleep", {"seconds": 600})
    watched = await (await gateway.connect()).subscribe(job.id)
    postgres.sql("DELETE FROM arcp_jobs", fleet.store)
    with pytest.raises(arcp.JobNotFound):
        await soon(watched.result())


async def test_every_node_lists_the_nodes(fleet):
    worker, gateway = await fleet.worker(max_running=7), await fleet.gateway()
    nodes = {node.id: node for node in await (await gateway.connect()).nodes()}
    assert nodes.keys() == {worker.node.id, gateway.node.id}
    assert "echo@1" in nodes[worker.node.id].agents
    assert nodes[worker.node.id].max_running == 7
    assert not nodes[gateway.node.id].agents


async def test_two_stores_in_one_database_know_nothing_of_each_other(fleet, postgres, serve):
    ours, theirs = await fleet.worker(), await serve(store=postgres.new_store())
    await (await ours.connect()).invoke("echo")
    stranger = await theirs.connect()
    assert await collect(stranger.jobs()) == []
    assert len(await stranger.nodes()) == 1


async def test_a_repeated_submit_hears_of_an_end_that_came_during_its_lookup(
    serve, durable_store, monkeypatch
):
    gate = Gate()
    served = await serve(gate.agent, store=durable_store)
    job = await (await served.connect()).submit("held", idempotency_key="key")
    await first(job, events.Log)
    read = served.node.store.jobs.get

    async def read_then_end(id):
        row = await read(id)
        gate.open.set()
        await job
        return row

    monkeypatch.setattr(served.node.store.jobs, "get", read_then_end)
    repeat = await (await served.connect()).submit("held", idempotency_key="key")
    assert await soon(repeat.result()) == 1


@pytest.mark.parametrize("role", ["watcher", "submitter that asked for history"])
async def test_a_follower_hears_that_its_job_was_deleted(fleet, role):
    await fleet.worker(Gate().agent)
    gateway = await fleet.gateway()
    submitter = await gateway.connect()
    job = await submitter.submit("held")
    await first(job, events.Log)
    follower = await gateway.connect() if role == "watcher" else submitter
    followed = await follower.subscribe(job.id)
    await first(followed, events.Log)
    async with gateway.node.store.database.transaction() as sql:
        await sql.rows("DELETE FROM arcp_log WHERE job_id = ?", job.id)
        await sql.rows("DELETE FROM arcp_jobs WHERE id = ?", job.id)
    with pytest.raises(arcp.JobNotFound, match="deleted before"):
        await soon(followed.result())
