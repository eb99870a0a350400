"""Listing jobs, and subscribing to them."""

import asyncio
import sys

import msgspec
import pytest

import arcp
from arcp.testing import ManualClock
from tests.support.waiting import collect, soon


@pytest.fixture
def gate():
    return asyncio.Event()


@pytest.fixture
def halves(gate):
    async def halves(input, ctx):
        for number in range(1, 15):
            await ctx.log(str(number))
            if number == 7:
                await gate.wait()
        return "done"

    return halves


def messages(raw):
    return [frame["payload"]["body"]["message"] for frame in raw.of_type("job.event")]


async def start_halfway(raw):
    job_id = (await raw.submit("halves"))["job_id"]
    while messages(raw)[-1:] != ["7"]:
        await raw.read()
    return job_id


@pytest.mark.parametrize(
    ("asked", "start"),
    [({"history": True}, 1), ({"history": True, "from_event_seq": 5}, 5), ({}, 8)],
)
async def test_each_subscriber_gets_one_copy_in_its_own_numbers(
    serve, store, halves, gate, asked, start
):
    served = await serve(halves, store=store)
    submitter, *watchers = [await served.raw() for _ in range(3)]
    await submitter.submit("echo")  # takes the submitter's event_seq 1
    await submitter.expect("job.result")
    job_id = await start_halfway(submitter)
    for watcher in watchers:
        await watcher.send("job.subscribe", {"job_id": job_id} | asked)
        reply = await watcher.read()
        assert (reply["type"], reply["payload"]["current_status"]) == ("job.subscribed", "running")
    gate.set()
    for watcher in watchers:
        await watcher.expect("job.result")
        assert messages(watcher) == [str(number) for number in range(start, 15)]
        numbered = watcher.frames[2:]
        assert [frame["event_seq"] for frame in numbered] == list(range(1, len(numbered) + 1))
        assert {frame["session_id"] for frame in numbered} == {watcher.session_id}


async def test_an_unsubscribed_session_hears_no_more(serve, halves, gate):
    served = await serve(halves)
    submitter, watcher = await served.raw(), await served.raw()
    job_id = await start_halfway(submitter)
    for type in ("job.subscribe", "job.unsubscribe", "session.list_jobs"):
        await watcher.send(type, {"job_id": job_id})
    await watcher.expect("session.jobs")
    gate.set()
    await submitter.expect("job.result")
    await watcher.settle()
    assert watcher.of_type("job.event", "job.result") == []


@pytest.mark.parametrize("history", [True, False])
async def test_a_subscribers_iterator_ends_with_the_job(serve, halves, gate, history):
    served = await serve(halves)
    job_id = await start_halfway(await served.raw())
    session = await served.connect()
    live = await session.subscribe(job_id, history=history)
    gate.set()
    assert len(await collect(live.events())) == (14 if history else 7)
    late = await session.subscribe(job_id, history=history)
    assert len(await collect(late.events())) == (14 if history else 0)
    assert await live.result() == await late.result() == "done"


async def test_ten_jobs_at_once_are_numbered_in_wire_order(serve, store):
    raw = await (await serve(store=store)).raw()
    for _ in range(10):
        await raw.send("job.submit", {"agent": "ticker", "input": {"n": 50, "delay": 0.001}})
    while len(raw.of_type("job.result")) < 10:
        if (await raw.read())["type"] == "job.event" and len(raw.frames) % 20 == 0:
            await raw.send("session.ping", {"nonce": "n"})
    numbered = [frame for frame in raw.frames if "event_seq" in frame]
    assert [frame["event_seq"] for frame in numbered] == list(range(1, 511))
    assert raw.of_type("session.pong") and numbered == raw.of_type("job.event", "job.result")


async def test_a_listing_has_the_latest_event_seq(serve, store, halves):
    raw = await (await serve(halves, store=store)).raw()
    await raw.submit("ticker", {"n": 2})
    await raw.expect("job.result")
    await start_halfway(raw)
    await raw.send("session.list_jobs")
    listed = (await raw.expect("session.jobs"))["payload"]["jobs"]
    assert [job["last_event_seq"] for job in listed] == [10, 3]


async def test_paging_gives_each_job_once_whatever_is_swept(serve, store):
    served = await serve(store=store, clock=ManualClock())
    session = await served.connect()
    jobs = [await session.submit("echo", n) for n in range(9)]
    await soon(asyncio.gather(*jobs))
    database = served.node.store.database
    async with database.transaction() as sql:
        await sql.rows("UPDATE arcp_jobs SET created_at = 1000")
    raw, cursor, seen = await served.raw(), None, []
    while cursor or not seen:
        await raw.send("session.list_jobs", {"limit": 2, "cursor": cursor})
        page = (await raw.read())["payload"]
        seen += [job["job_id"] for job in page["jobs"]]
        cursor = page["next_cursor"]
        await served.node.store.retention.sweep_jobs([seen[-1]], [], 0)
    assert sorted(seen) == sorted(job.id for job in jobs)
    for junk in ("junk", "nan:job_1", "1.0:"):
        await raw.send("session.list_jobs", {"cursor": junk})
        assert (await raw.read())["payload"]["code"] == "INVALID_REQUEST"


async def test_a_listing_filters_and_pages_by_itself(serve, store):
    session = await (await serve(store=store)).connect()
    await soon(asyncio.gather(*(session.invoke("echo", n) for n in range(450))))
    failed = await session.submit("fail")
    await collect(failed.events())
    versioned = await session.submit("versioned@2")
    assert len({job.id for job in await collect(session.jobs())}) == 452
    (info,) = await collect(session.jobs(status="error"))
    assert info.id == failed.id and isinstance(info.error, arcp.InternalError)
    assert info.created_at <= info.started_at <= info.finished_at
    for query in (
        {"agent": "versioned"},
        {"agent": "versioned@2"},
        {"created_after": info.created_at},
    ):
        assert [job.id for job in await collect(session.jobs(**query))] == [versioned.id]
    with pytest.raises(arcp.InvalidRequest, match="finished"):
        await collect(session.jobs(status="finished"))


async def test_a_reported_creation_time_splits_the_listing_exactly(serve, store):
    clock = ManualClock(1_800_000_000.0)
    session = await (await serve(store=store, clock=clock)).connect()
    for number in range(60):
        if number >= 30:  # first a clock that stands still, then one between two microseconds
            clock.advance(0.001_000_24)
        await soon(session.invoke("echo", number))
    listed = await collect(session.jobs())
    assert len({info.created_at for info in listed}) == 60
    for place, info in enumerate(listed):
        assert await collect(session.jobs(created_after=info.created_at)) == listed[:place]


async def test_a_jobs_times_stay_in_order_when_the_clock_is_set_back(serve, halves, gate):
    clock = ManualClock()
    session = await (await serve(halves, clock=clock)).connect()
    early = await session.submit("halves")
    await soon(anext(early.events()))
    clock._now -= 30
    late = await session.submit("halves")
    gate.set()
    await soon(asyncio.gather(early, late))
    for info in (await early.info(), await late.info()):
        assert info.created_at <= info.started_at <= info.finished_at


async def test_a_body_is_encoded_once_however_many_watch(serve, halves, gate):
    served = await serve(halves)
    job_id = await start_halfway(await served.raw())
    sessions = await asyncio.gather(*(served.connect() for _ in range(50)))
    jobs = await asyncio.gather(*(session.subscribe(job_id) for session in sessions))
    await soon(asyncio.gather(*(anext(job.events()) for job in jobs)))
    encoded = []

    def note_calls(frame, event, function):
        if event == "c_call" and "encode" in function.__name__ and function.__self__ is not None:
            encoded.append(type(function.__self__))

    sys.setprofile(note_calls)
    try:
        gate.set()
        await soon(asyncio.gather(*jobs))
    finally:
        sys.setprofile(None)
    assert encoded.count(msgspec.json.Encoder) == 7 + 1  # the later events, and the result


async def test_a_submitter_hears_the_end_of_each_announced_child(serve, store):
    async def child(turns):
        for _ in range(turns):
            await asyncio.sleep(0)

    async def parent(turns, ctx):
        await (await ctx.delegate("child", turns))

    served = await serve(parent, child, store=store)
    raw = await served.raw()
    for turns in range(30):
        await raw.send(
            "job.submit",
            {"agent": "parent", "input": turns, "lease_request": {"agent.delegate": ["*"]}},
        )
        await soon(raw.expect("job.result"))
        await soon(raw.expect("job.result"))
