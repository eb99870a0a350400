"""Sessions outlive their links."""

import asyncio

import pytest
from websockets.exceptions import ConnectionClosed

import arcp
from arcp.testing import ManualClock
from tests.support.raw import SPECIFIED
from tests.support.waiting import collect, first, soon, until


async def resume(served, old, seq, form="hello", token=None):
    """The new connection, and the answer that it got."""
    raw = await served.raw(hello=False)
    asked = {"resume_token": token or old.token, "last_event_seq": seq}
    if form == "hello":
        return raw, await raw.hello(resume=asked | {"session_id": old.session_id})
    await raw.send("session.resume", asked)
    return raw, await raw.welcome()


def numbered(raw):
    return [
        (frame["event_seq"], frame["job_id"], frame["payload"])
        for frame in raw.frames
        if "event_seq" in frame
    ]


@pytest.mark.parametrize("form", ["hello", "session.resume"])
async def test_a_replay_keeps_the_old_numbers_across_jobs_and_subscriptions(serve, store, form):
    served = await serve(store=store)
    elsewhere = await (await served.connect()).submit("ticker", {"n": 20, "delay": 0.001})
    old = await served.raw()
    await old.send("job.subscribe", {"job_id": elsewhere.id, "history": True})
    for _ in range(3):
        await old.send("job.submit", {"agent": "ticker", "input": {"n": 20, "delay": 0.001}})
    for _ in range(4):
        await old.expect("job.result")
    new, welcome = await resume(served, old, 10, form)  # the older connection is still open
    assert welcome["session_id"] == old.session_id and new.token != old.token
    while len(numbered(new)) < 74:
        await new.read()
    assert numbered(new) == numbered(old)[10:]
    with pytest.raises(ConnectionClosed):
        await old.read()
    await new.submit("echo")
    assert (await new.read())["event_seq"] == 85


async def test_a_long_replay_runs_into_the_live_events(serve, store):
    stop = asyncio.Event()

    async def busy(input, ctx):
        for number in range(20_000):
            await ctx.log(str(number))
        while not stop.is_set():
            number += 1
            await ctx.log(str(number))
            await asyncio.sleep(0.001)
        return number

    served = await serve(busy, store=store)
    old = await served.raw()
    await old.submit("busy")
    await old.read()
    await old.close()
    new, _ = await resume(served, old, 0)
    while len(new.frames) < 20_010:
        await new.read()
    stop.set()
    last = (await new.expect("job.result"))["payload"]["result"]
    events = new.of_type("job.event")
    assert [int(event["payload"]["body"]["message"]) for event in events] == list(range(last + 1))
    assert [event["event_seq"] for event in events] == list(range(1, last + 2))


@pytest.mark.parametrize("way", ["session.close", "session.bye", "drop", "silence"])
async def test_a_job_runs_on_and_its_end_is_replayed(serve, way):
    go = asyncio.Event()

    async def work(input):
        await go.wait()
        return "done"

    served = await serve(work, heartbeat=0.05 if way == "silence" else 30)
    old = await served.raw(features=[*SPECIFIED, "x-vendor.arcp.details"])
    await old.submit("work")
    if way == "drop":
        await old.close()
    elif way == "silence":
        assert (await old.expect("session.error"))["payload"]["code"] == "HEARTBEAT_LOST"
    else:
        await old.send(way)
    if way == "session.close":
        assert (await old.read())["type"] == "session.closed"
    await until(lambda: not served.node.sessions)
    go.set()
    await until(lambda: not served.node.jobs)
    new, _ = await resume(served, old, 0)
    assert (await new.expect("job.result"))["payload"]["result"] == "done"


@pytest.mark.parametrize("seq", [3, 99])
async def test_a_resume_outside_what_is_kept_is_refused_and_spends_nothing(serve, store, seq):
    served = await serve(store=store)
    old = await served.raw()
    await old.submit("ticker", {"n": 20})
    await old.expect("job.result")
    await old.send("session.ack", {"last_processed_seq": 9})
    await old.settle()
    refused, answer = await resume(served, old, seq)
    assert answer["payload"]["code"] == "RESUME_WINDOW_EXPIRED"
    with pytest.raises(ConnectionClosed):
        await refused.read()
    new, _ = await resume(served, old, 9)
    assert (await new.read())["event_seq"] == 10


async def test_a_token_works_once_and_only_within_the_window(serve, store):
    clock = ManualClock()
    served = await serve(store=store, clock=clock, resume_window=60)
    first = await served.raw()
    second, _ = await resume(served, first, 0)
    await second.close()
    assert (await resume(served, first, 0))[1]["payload"]["code"] == "RESUME_WINDOW_EXPIRED"
    clock.advance(59)
    third, welcome = await resume(served, second, 0)
    assert welcome["type"] == "session.welcome"
    await third.close()
    await until(lambda: not served.node.sessions)
    await served.node.committed()
    clock.advance(61)
    assert (await resume(served, third, 0))[1]["payload"]["code"] == "RESUME_WINDOW_EXPIRED"


@pytest.mark.parametrize(
    ("acks", "cap", "kept"), [(True, 9, True), (True, 2, False), (False, 9, False)]
)
async def test_unacknowledged_events_outlast_the_window_up_to_a_cap(serve, acks, cap, kept):
    clock = ManualClock()
    limits = arcp.Limits(unacknowledged_spans=cap)
    served = await serve(clock=clock, resume_window=60, ttl=1, limits=limits)
    old = await served.raw(features=["ack"] if acks else [])
    for _ in range(3):
        await old.submit("echo")
        await old.expect("job.result")
    clock.advance(1000)
    await served.node.sweep()
    new, answer = await resume(served, old, 0)
    assert (answer["type"] == "session.welcome") == kept
    if kept:
        assert [(await new.read())["event_seq"] for _ in range(3)] == [1, 2, 3]


async def test_a_long_session_compacts_its_ledger_and_still_resumes(serve, durable_store):
    served = await serve(store=durable_store)
    proxy = await served.proxy()
    session = await served.connect(proxy.url)
    parked = await session.submit("ask")
    (connection,) = served.node.links
    for _ in range(4):
        await asyncio.gather(*(session.invoke("echo") for _ in range(150)))
        await until(lambda: not connection.delivery.ledger.spans)
    stored = await served.node.store.database.rows("SELECT sum(length(data)) FROM arcp_ledger")
    assert stored[0][0] < 60_000  # one round of jobs writes nearly as much
    served.node.crash_and_restart()
    with pytest.raises(arcp.InternalError, match="lost"):
        await soon(parked.result())


async def test_a_client_whose_welcome_was_lost_attaches_again(serve, store):
    served = await serve(store=store, ttl=0)
    proxy = await served.proxy()
    session = await served.connect(proxy.url)
    job = await session.submit("ticker", {"n": 200, "delay": 0.001})
    await anext(job.events())
    proxy.refusing = True
    proxy.cut()
    thief = await served.raw(hello=False)
    exchange = session._exchange
    await until(lambda: not exchange.ready)
    last_seq = session._channel._reader.last_seq
    asked = {"resume_token": exchange.terms.resume_token, "last_event_seq": last_seq}
    assert (await thief.hello(resume=asked))["type"] == "session.welcome"
    await thief.close()
    await until(lambda: not served.node.jobs)
    proxy.refusing = False
    assert [event.message for event in await collect(job.events())] == [
        f"tick {n}" for n in range(200)
    ]
    assert exchange.codec.session_id != thief.session_id


async def test_jobs_are_followed_again_after_a_new_session_lost_its_link_at_once(
    serve, monkeypatch
):
    served = await serve()
    session = await served.connect()
    job = await session.submit("ask")
    asked = await first(job, arcp.events.InputRequired)
    channel, exchange = session._channel, session._exchange
    greet = channel._greet

    async def greet_and_drop(link, *rest):
        await greet(link, *rest)
        monkeypatch.undo()
        link.abort()
        await until(lambda: exchange.link is not link)

    monkeypatch.setattr(channel, "_greet", greet_and_drop)
    exchange.forget_resume_token()
    exchange.link.abort()
    await soon(job.answer(asked.request_id, "yes"))
    await soon(job.result())
