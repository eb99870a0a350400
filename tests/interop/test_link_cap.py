"""Our client on the TypeScript runtime, which ends a session once its link has carried enough."""

import asyncio
from dataclasses import replace

import pytest

import arcp
from arcp.wire import profiles
from tests.interop.support import logs, only
from tests.support.waiting import collect, soon, until

pytestmark = only("typescript")


@pytest.fixture(autouse=True)
def _small_cap(theirs, monkeypatch):
    profile = profiles.RUNTIMES["typescript"]
    cap = replace(profile.link_cap, frames=80, size=100_000)
    monkeypatch.setitem(profiles.RUNTIMES, "typescript", replace(profile, link_cap=cap))
    theirs.model.max_frames, theirs.model.max_bytes = cap.frames, cap.size


def open_links(model):
    return sum(session.socket is not None for session in model.sessions.values())


@pytest.mark.parametrize(("count", "size"), [(60, 1), (8, 30_000)], ids=["frames", "bytes"])
async def test_calls_go_on_past_the_cap_and_spare_a_running_job(theirs, gate, count, size):
    session = await theirs.connect()
    job, ended = await session.submit("gated", gate), await session.submit("echo")
    for _ in range(count):
        assert await soon(session.invoke("echo", "x" * size)) == "x" * size
    await until(lambda: open_links(theirs.model) == 3)  # the job's, the last and the current
    await theirs.release(gate)
    assert (await logs(job), await job) == (["before", "after"], "through")
    await until(lambda: open_links(theirs.model) == 2)
    with pytest.raises(arcp.JobNotFound):  # though its own link has closed
        await soon(ended.info())
    await soon(session.close())
    await until(lambda: open_links(theirs.model) == 0)


async def test_a_burst_is_spread_over_sessions_and_each_call_runs_once(theirs):
    session = await theirs.connect()
    calls = [session.invoke("echo", n) for n in range(60)]
    assert await soon(asyncio.gather(*calls)) == list(range(60))
    assert len(theirs.model.of_type("job.submit")) == 60


async def test_asking_after_a_job_does_not_use_up_its_link(theirs, gate):
    session = await theirs.connect()
    job = await session.submit("gated", gate)
    for _ in range(90):
        await soon(job.info())
    await soon(job.cancel())
    with pytest.raises(arcp.Cancelled):
        await soon(job.result())


async def test_a_job_that_reaches_the_cap_fails_with_the_cause_and_the_session_goes_on(theirs):
    session = await theirs.connect()
    with pytest.raises(arcp.Unavailable, match=r"cancelled its jobs: .* cap exceeded"):
        await soon(session.invoke("ticker", {"n": 100}))
    assert await soon(session.invoke("echo", 1)) == 1
    assert len(theirs.model.of_type("job.submit")) == 2


async def test_where_no_new_session_can_be_had_the_old_one_serves_on(theirs, caplog):
    session, proxy = await theirs.behind_proxy()
    proxy.refusing = True
    assert [await soon(session.invoke("echo", n)) for n in range(10)] == list(range(10))
    assert caplog.text.count("no new session") == 1
    proxy.refusing = False
    assert [await soon(session.invoke("echo", n)) for n in range(20)] == list(range(20))


async def test_a_close_ends_the_calls_that_wait_for_a_new_session(theirs):
    session, proxy = await theirs.behind_proxy()
    await soon(session.invoke("ticker", {"n": 30}))
    proxy.stall()
    calls = asyncio.gather(session.invoke("echo"), collect(session.jobs()), return_exceptions=True)
    await until(lambda: session._lines._opening is not None)
    closing = asyncio.ensure_future(session.close())
    assert [type(outcome) for outcome in await soon(calls)] == [arcp.Unavailable] * 2
    proxy.cut()
    await soon(closing)


@pytest.mark.parametrize("way", ["subscription", "repeat", "interrupted repeat"])
async def test_a_later_handle_cancels_a_job_of_an_earlier_session(theirs, gate, way):
    session = await theirs.connect()
    job = await session.submit("gated", gate, idempotency_key=gate)
    await soon(session.invoke("ticker", {"n": 30}))
    if way == "subscription":
        await soon((await session.subscribe(job.id)).cancel())
    elif way == "repeat":
        await soon((await session.submit("gated", gate, idempotency_key=gate)).cancel())
    else:
        with pytest.raises(ZeroDivisionError):
            await soon(
                session.invoke("gated", gate, idempotency_key=gate, on_event=lambda _: 1 / 0)
            )
    with pytest.raises(arcp.Cancelled):
        await soon(job.result())


async def test_a_lowered_cap_is_reached_only_once(theirs):
    theirs.model.max_frames = 13
    session = await theirs.connect()
    with pytest.raises(arcp.Unavailable, match="cap exceeded"):
        await soon(session.invoke("ticker", {"n": 20}))
    assert [await soon(session.invoke("echo", n)) for n in range(12)] == list(range(12))


async def test_a_burst_while_the_link_is_down_is_spread_over_sessions_too(theirs):
    session, proxy = await theirs.behind_proxy()
    session._channel._backoff.next_pause = lambda: 0.05
    proxy.cut()
    await until(lambda: not session._exchange.ready)
    calls = [session.invoke("echo", n) for n in range(40)]
    assert await soon(asyncio.gather(*calls)) == list(range(40))
