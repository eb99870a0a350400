"""No wait outlives its session."""

import asyncio

import pytest

import arcp
from tests.client.script import JOB_WAITS, ONLY_OURS, REQUESTS, entries
from tests.client.voices import VOICES
from tests.support.waiting import collect, first, soon, until

WAITS = REQUESTS | JOB_WAITS
CASES = [(v, wait) for v in VOICES for wait in WAITS if v != "rust" or wait not in ONLY_OURS]
# A runtime's normal close is final even for a session that would reconnect.
ENDINGS = pytest.mark.parametrize(
    ("code", "reconnect"), [(1000, 30), (None, False)], ids=["closed", "cut"]
)


@ENDINGS
@pytest.mark.parametrize(("voice", "wait"), CASES, indirect=["voice"])
async def test_a_wait_raises_when_the_link_ends(script, wait, code, reconnect):
    session, peer = await script.connect(reconnect=reconnect)
    job = await script.job(session, peer)
    waiting = script.start(WAITS[wait](session, job))
    await (peer.request() if wait in REQUESTS else script.settle(session, peer))
    await peer.end(code)
    with pytest.raises(arcp.Unavailable) as raised:
        await soon(waiting)
    assert type(raised.value) is arcp.Unavailable
    assert ("close code 1000" if code else "dropped") in raised.value.message
    assert entries(session) == 0


@ENDINGS
async def test_the_handshake_raises_when_the_link_ends(script, code, reconnect):
    connecting = script.dial(reconnect=reconnect)
    await (await script.greeted()).end(code)
    with pytest.raises(arcp.Unavailable):
        await soon(connecting)


async def test_a_refused_handshake_raises_its_error_and_frees_the_socket(script, voice):
    connecting = script.dial()
    peer = await script.greeted()
    await peer.send(voice.reject(peer.hello, "UNAUTHENTICATED"))
    with pytest.raises(arcp.Unauthenticated, match="refused"):
        await soon(connecting)
    await peer.closed()


async def test_a_session_closed_message_drains_though_the_socket_stays_open(script, voice):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    await peer.send(voice.frame("session.closed", {"reason": "maintenance"}))
    with pytest.raises(arcp.Unavailable, match="maintenance"):
        await soon(job.result())


async def test_close_ends_every_wait_and_later_calls_fail_at_once(script):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    calls = [call for name, call in WAITS.items() if name not in ONLY_OURS]
    waiting = [script.start(call(session, job)) for call in calls]
    await until(lambda: peer.requests.qsize() == len(calls) - len(JOB_WAITS))
    await soon(session.close())
    later = [script.start(call(session, job)) for call in WAITS.values()]
    outcomes = await soon(asyncio.gather(*waiting, *later, return_exceptions=True))
    assert {type(outcome) for outcome in outcomes} == {arcp.Unavailable}
    assert entries(session) == 0


async def test_unavailable_names_the_job_or_the_key(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    submitting, request = await script.ask(peer, session.submit("echo"))
    await peer.end(None)
    of_job, of_submit = await soon(asyncio.gather(job.result(), submitting, return_exceptions=True))
    assert (of_job.job_id, of_job.retryable) == (job.id, True)
    assert of_submit.details["idempotency_key"] == voice.key(request)


async def test_events_that_came_before_the_end_of_the_link_are_read_first(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    await peer.send(voice.log(job.id, "last words"))
    await peer.end(1000)
    events = job.events()
    assert (await soon(anext(events))).message == "last words"
    with pytest.raises(arcp.Unavailable):
        await soon(anext(events))


async def test_a_real_link_that_is_cut_ends_every_kind_of_wait(serve, dialect):
    served = await serve()
    proxy = await served.proxy()
    session = await served.connect(proxy.url, dialect=dialect, reconnect=False)
    job = await session.submit("ask")
    await first(job, arcp.events.InputRequired)
    proxy.stall()
    waiting = asyncio.gather(
        *(call(session, job) for call in WAITS.values()), return_exceptions=True
    )
    await until(lambda: entries(session) > len(REQUESTS))
    proxy.cut()
    assert {type(outcome) for outcome in await soon(waiting)} == {arcp.Unavailable}
    assert entries(session) == 0


@pytest.mark.parametrize("reconnect", [False, 0.3])
async def test_a_real_runtime_that_shuts_down_ends_the_wait_for_a_job(dialect, reconnect):
    async with arcp.testing.sample_runtime().serve("127.0.0.1", 0) as server:
        session = await arcp.connect(server.url, dialect=dialect, reconnect=reconnect)
        job = await session.submit("ask")
        await first(job, arcp.events.InputRequired)
    async with session:
        with pytest.raises(arcp.ARCPError) as raised:
            await soon(job.result())
        assert (raised.value.retryable, raised.value.job_id) == (True, job.id)
        with pytest.raises(arcp.Unavailable):
            await collect(session.jobs())
        assert entries(session) == 0


@pytest.mark.parametrize("dialect", ["v1", "rfc1", "auto"])
async def test_connect_gives_up_on_a_server_that_accepts_tcp_and_says_nothing(dialect):
    freed = asyncio.Event()

    async def mute(reader, writer):
        await reader.read()
        writer.close()
        freed.set()

    async with await asyncio.start_server(mute, "127.0.0.1", 0) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(arcp.Unavailable, match=r"within 0\.3 s"):
            await soon(arcp.connect(url, dialect=dialect, request_timeout=0.3))
        await soon(freed.wait())


async def test_connect_gives_up_on_a_runtime_that_never_welcomes(script):
    connecting = script.dial(request_timeout=2)
    peer = await script.greeted()
    with pytest.raises(arcp.Unavailable, match="did not answer"):
        await soon(connecting)
    await peer.closed()


async def test_closing_twice_at_once_sends_one_close(script):
    session, peer = await script.connect()
    await soon(asyncio.gather(session.close(), session.close()))
    await soon(session.close())
    await peer.closed()
    assert [frame["type"] for frame in peer.frames].count("session.close") == 1


async def test_a_connect_that_is_cancelled_mid_handshake_frees_the_socket(script):
    connecting = script.dial()
    peer = await script.greeted()
    connecting.cancel()
    await peer.closed()
    await soon(asyncio.wait([connecting]))
    assert connecting.cancelled()


async def test_close_during_the_handshake_of_a_reconnect_leaves_nothing(script):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    await peer.end(None)
    second = await script.greeted()
    await soon(session.close())
    await second.closed()
    assert second.frames == [second.hello]
    with pytest.raises(arcp.Unavailable, match="closed"):
        await soon(job.result())
