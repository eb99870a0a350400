"""The service, for a caller with no link, no frame and no session."""

import asyncio
from contextlib import aclosing

import msgspec
import pytest

import arcp
from arcp.store.rows import AnswerSignal, CancelSignal
from arcp.testing import ManualClock, sample_runtime
from arcp.wire import records
from arcp.wire.messages import JobFilter, PutArtifact, Submit
from tests.rules.values import caller
from tests.support.probe import probe
from tests.support.waiting import collect, soon, until

ALICE, BOB = caller("alice"), caller("bob")


@pytest.fixture
def start(stack):
    """A node that listens nowhere."""

    async def start(*agents, runtime=None, **settings):
        runtime = runtime or sample_runtime(**settings)
        for agent in agents:
            runtime.agent(agent)
        await stack.enter_async_context(runtime._host.entered())
        return probe(runtime)

    return start


async def submit(node, agent, input=None, **fields):
    request = Submit(agent, msgspec.Raw(msgspec.json.encode(input)), **fields)
    return (await soon(node.service.submitting.submit(ALICE, request))).job


async def follow(node, caller, job_id, after=0):
    async with node.desk(caller).follow(job_id, after=after) as feed:
        while not feed.ended:
            for entry in await feed.next():
                yield entry


class Waiting:
    """An agent that logs once and waits for its cancellation."""

    def __init__(self):
        self.cancelled = asyncio.Event()

    async def __call__(self, input, ctx):
        await ctx.log(f"working on {input}")
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()


async def submit_follow_and_cancel(node, agent):
    job = await submit(node, "waiting", "it")
    async with aclosing(follow(node, ALICE, job.id)) as log:
        position, record = await soon(anext(log))
        assert (position, records.read_body(record)["message"]) == (1, "working on it")
        await soon(node.service.control.signal(ALICE, job.id, CancelSignal("enough")))
        ((position, record),) = await collect(log)
    end = records.read_end(record)
    assert (position, end.final_status, end.message) == (2, "cancelled", "enough")
    await soon(agent.cancelled.wait())
    found = await node.service.directory.find(ALICE, job.id)
    assert (found.status, found.session_id) == ("cancelled", None)
    assert not node.links and not node.sessions
    await until(lambda: not node.open_logs and node.all_slots_free)


async def test_a_job_is_submitted_followed_and_cancelled(start, store):
    agent = Waiting()
    await submit_follow_and_cancel(await start(agent, store=store), agent)


async def test_so_is_a_job_that_runs_on_another_node(start, postgres_store):
    agent = Waiting()
    await start(agent, store=postgres_store)
    gateway = await start(runtime=arcp.Runtime(store=postgres_store))
    await submit_follow_and_cancel(gateway, agent)


async def test_a_queued_job_is_cancelled_without_running(start, store):
    node = await start(store=store, max_running=1)
    await submit(node, "sleep", {"seconds": 60})
    queued = await submit(node, "echo")
    await soon(node.service.control.signal(ALICE, queued.id, CancelSignal()))
    ((_, record),) = await collect(follow(node, ALICE, queued.id))
    assert records.read_end(record).final_status == "cancelled"
    assert (await node.service.directory.find(ALICE, queued.id)).state.attempt == 0


async def test_a_question_is_answered(start):
    node = await start()
    job = await submit(node, "ask", "Well?")
    async with aclosing(follow(node, ALICE, job.id)) as log:
        question = records.read_body((await soon(anext(log)))[1])["request_id"]
        await soon(node.service.control.signal(ALICE, job.id, AnswerSignal(question, b'"yes"')))
        *_, (_, record) = await collect(log)
    assert bytes(records.read_end(record).result) == b'{"answer":"yes"}'


@pytest.mark.parametrize(("after", "positions"), [(0, [1, 2, 3, 4]), (2, [3, 4]), (9, [4])])
async def test_a_follow_starts_after_a_position_and_always_gets_the_end(start, after, positions):
    node = await start()
    job = await submit(node, "ticker", {"n": 3})
    await collect(follow(node, ALICE, job.id))
    seen = await collect(follow(node, ALICE, job.id, after=after))
    assert [position for position, _ in seen] == positions


async def test_a_key_gives_its_first_job(start, store):
    node = await start(store=store)
    jobs = await asyncio.gather(*(submit(node, "echo", 1, idempotency_key="k") for _ in range(3)))
    assert len({job.id for job in jobs}) == 1 == node.stats.accepted
    with pytest.raises(arcp.DuplicateKey):
        await submit(node, "echo", 2, idempotency_key="k")


async def test_every_part_checks_its_caller(start):
    node = await start()
    service, job = node.service, await submit(node, "sleep", {"seconds": 60})
    artifact = await service.transfers.put(ALICE, PutArtifact(b"data"))
    limited = caller("bob", policy=arcp.Policy(agents="echo"))
    for refused, error in (
        (service.submitting.submit(limited, Submit("sleep")), arcp.PermissionDenied),
        (service.directory.find(BOB, job.id), arcp.JobNotFound),
        (anext(follow(node, BOB, job.id)), arcp.PermissionDenied),
        (service.control.signal(BOB, job.id, CancelSignal()), arcp.JobNotFound),
    ):
        with pytest.raises(error):
            await soon(refused)
    with pytest.raises(arcp.ArtifactNotFound):
        await service.transfers.find(BOB, artifact.uri.rpartition("/")[2])
    assert await service.directory.search(BOB, JobFilter(), limit=10) == ([], None)


async def test_jobs_are_listed_by_page(start):
    node = await start()
    ids = [(await submit(node, "echo")).id for _ in range(3)]
    search = node.service.directory.search
    first = await search(ALICE, JobFilter(), limit=2)
    second = await search(ALICE, JobFilter(), limit=2, cursor=first.next_cursor)
    assert [job.id for job in first.jobs + second.jobs] == ids[::-1]


async def test_a_reader_hears_that_its_job_was_swept(start):
    async def long(input, ctx):
        for _ in range(3):
            await ctx.log("x" * 200_000)

    node = await start(long, clock=ManualClock(), ttl=1)
    job = await submit(node, "long")
    await until(lambda: not node.jobs)
    async with aclosing(follow(node, ALICE, job.id)) as log:
        await soon(anext(log))
        node.clock.advance(2)
        await node.sweep()
        with pytest.raises(arcp.JobNotFound, match="deleted before"):
            await collect(log)


async def test_no_call_outlasts_its_node(start):
    agent = Waiting()
    node = await start(agent)
    job = await submit(node, "waiting")
    log = follow(node, ALICE, job.id)
    await soon(anext(log))
    reading = asyncio.create_task(collect(log))
    await until(lambda: node.all_have_heard)
    await node.crash()
    for call in (
        reading,
        submit(node, "echo"),
        node.service.control.signal(ALICE, job.id, CancelSignal()),
    ):
        with pytest.raises(arcp.InternalError, match=r"stopped|shutting down"):
            await soon(call)
