"""Each limit refuses at once, by name, and leaves the session usable."""

import asyncio
from datetime import timedelta

import pytest
from websockets.exceptions import ConnectionClosed

import arcp
from arcp.testing import ManualClock
from tests.support.waiting import soon, until


def nested(depth):
    value = 0
    for level in range(depth):
        value = [value] if level % 2 else {"a": value}
    return value


@pytest.mark.parametrize(
    ("limit", "within", "beyond"),
    [
        ({"frame_size": 10_000}, "x" * 9000, "x" * 10_000),
        ({"input_size": 1000}, "x" * 998, "x" * 999),
        ({"depth": 20}, [nested(19), "[" * 50], nested(21)),
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_limits_on_a_submit(serve, limit, within, beyond):
    session = await (await serve(limits=arcp.Limits(**limit))).connect()
    ((name, value),) = limit.items()
    with pytest.raises(arcp.InvalidRequest, match=f"{name} limit of {value}"):
        await soon(session.submit("echo", beyond))
    assert await session.invoke("echo", within) == within


async def test_a_frame_over_the_limit_closes_the_link_and_says_why(serve):
    raw = await (await serve(limits=arcp.Limits(frame_size=1000))).raw()
    with pytest.raises(ConnectionClosed, match=r"1009.*frame_size limit of 1000"):
        await raw.submit("echo", "x" * 1000)


async def test_a_silent_newcomer_is_closed(serve):
    served = await serve(limits=arcp.Limits(handshake_timeout=2))
    reader, writer = await asyncio.open_connection("127.0.0.1", served.url.split(":")[2][:-5])
    raw = await served.raw(hello=False)
    with pytest.raises(ConnectionClosed, match="handshake_timeout"):
        await raw.read()
    assert await soon(reader.read()) == b""
    writer.close()


async def test_sessions_are_capped_for_each_principal(serve):
    served = await serve(tokens={"a": "alice", "b": "bob"}, limits=arcp.Limits(sessions=1))
    first = await served.connect(token="a")
    with pytest.raises(arcp.InvalidRequest, match="sessions limit of 1"):
        await served.connect(token="a")
    await served.connect(token="b")
    await first.close()
    await until(lambda: served.node.sessions == 1)
    await served.connect(token="a")


async def test_queued_jobs_are_capped(serve, store):
    served = await serve(store=store, max_running=1, limits=arcp.Limits(queued_jobs=3))
    session = await served.connect()
    submits = (session.submit("sleep", {"seconds": 3600}) for _ in range(6))
    *jobs, refused, _ = await asyncio.gather(*submits, return_exceptions=True)
    assert "queued_jobs limit of 3" in refused.message and refused.retryable
    await jobs[3].cancel()
    await session.submit("echo")


async def test_stored_bytes_are_capped_until_they_expire(serve, store):
    clock = ManualClock()
    served = await serve(store=store, clock=clock, ttl=1, limits=arcp.Limits(stored_bytes=10_000))
    session = await served.connect()
    await session.put_artifact(bytes(9000))
    for call in (session.put_artifact(bytes(2000)), session.submit("echo", "x" * 2000)):
        with pytest.raises(arcp.InvalidRequest, match="stored_bytes limit of 10000"):
            await call
    clock.advance(2)
    await served.node.sweep()
    await session.put_artifact(bytes(9000))


async def test_what_alone_passes_stored_bytes_is_refused_and_takes_no_room(serve, store):
    served = await serve(store=store, limits=arcp.Limits(stored_bytes=2_000_000))
    session = await served.connect()
    for call in (session.put_artifact(bytes(5_000_000)), session.submit("echo", "x" * 3_000_000)):
        with pytest.raises(arcp.InvalidRequest, match="stored_bytes limit of 2000000") as refusal:
            await call
        assert not refusal.value.retryable
    await served.node.sweep()
    assert (await session.put_artifact(bytes(1_500_000))).size == 1_500_000


async def test_a_job_cannot_log_without_end(serve):
    session = await (await serve(limits=arcp.Limits(stored_bytes=100_000))).connect()
    with pytest.raises(arcp.InternalError, match="stored_bytes"):
        await soon(session.invoke("ticker", {"n": 10**9}))


async def test_an_artifact_is_capped(serve):
    session = await (await serve(limits=arcp.Limits(artifact_size=500_000))).connect()
    with pytest.raises(arcp.InvalidRequest, match="artifact_size limit of 500000"):
        await soon(session.put_artifact(bytes(500_001)))
    assert (await session.put_artifact(bytes(500_000))).size == 500_000


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: arcp.Limits(unacknowledged_spans=0), "unacknowledged_spans"),
        (lambda: arcp.Limits(frame_size="1MB"), "frame_size"),
        (lambda: arcp.Runtime(max_running=0), "max_running"),
        (lambda: arcp.Runtime(heartbeat=0), "heartbeat"),
        (lambda: arcp.Runtime(ttl="10m"), "ttl"),
        (lambda: arcp.Runtime(store="jobs.db"), "sqlite:///"),
    ],
)
def test_a_senseless_setting_is_refused(make, cause):
    with pytest.raises(arcp.InvalidRequest, match=cause):
        make()


@pytest.mark.parametrize("swept", [False, True])
async def test_jobs_in_a_slow_commit_count_against_the_queue(
    serve, sqlite_store, monkeypatch, swept
):
    async def hold(_):
        await asyncio.Event().wait()

    served = await serve(hold, store=sqlite_store, max_running=1, limits=arcp.Limits(queued_jobs=3))
    session, node, disk = await served.connect(), served.node, asyncio.Event()
    await session.submit("hold")
    commit = node.store.commit

    async def slow_commit(*arguments):
        await disk.wait()
        return await commit(*arguments)

    monkeypatch.setattr(node.store, "commit", slow_commit)
    submits = [asyncio.create_task(session.submit("hold")) for _ in range(2)]
    await until(lambda: node.cached_usage("local").queued == 2)
    node.cached_usage("local").read_at -= 10
    if swept:
        node.forget_old_usage()
    (connection,) = node.links
    for _ in range(3):
        submits.append(asyncio.create_task(session.submit("hold")))
        await until(lambda: connection.unanswered_submits == len(submits))
    disk.set()
    ends = await soon(asyncio.gather(*submits, return_exceptions=True))
    assert [type(end) for end in ends] == [arcp.Job] * 3 + [arcp.InvalidRequest] * 2


@pytest.mark.parametrize(
    ("value", "cause"),
    [(0, "positive"), (float("nan"), "positive"), ("5s", "a number"), (timedelta(1), "a number")],
)
def test_a_wrong_limit_is_refused_with_its_cause(value, cause):
    with pytest.raises(arcp.InvalidRequest, match=f"cancel_grace must be {cause}"):
        arcp.Limits(cancel_grace=value)
