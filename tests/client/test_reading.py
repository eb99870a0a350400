"""Events and streamed results, as the caller reads them."""

import asyncio
import tempfile
import tracemalloc

import pytest

import arcp
from tests.client.script import entries
from tests.support.waiting import collect, soon


async def test_an_event_handler_may_submit_while_another_jobs_events_go_unread(serve, dialect):
    session = await (await serve()).connect(dialect=dialect)
    unread = await session.submit("ticker", {"n": 4000})
    echoes = []

    async def on_event(event):
        echoes.append(await session.invoke("echo", event.message))

    await soon(session.invoke("ticker", {"n": 3}, on_event=on_event))
    assert echoes == ["tick 0", "tick 1", "tick 2"]
    assert len(await collect(unread.events())) == 4000


@pytest.mark.parametrize("turns", range(4))
async def test_a_read_cancelled_just_as_an_event_arrives_loses_nothing(script, voice, turns):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    events = job.events()
    reading = script.start(anext(events))
    await peer.send(voice.log(job.id, "first"), voice.log(job.id, "second"), voice.result(job.id))
    for _ in range(turns):  # so that the cancel lands before, at and after the event's arrival
        await asyncio.sleep(0)
    reading.cancel()
    await soon(asyncio.wait([reading]))
    read = [] if reading.cancelled() else [reading.result()]
    assert [event.message for event in read + await collect(events)] == ["first", "second"]


async def test_cancelling_one_wait_for_a_result_leaves_the_others(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    given_up, patient = script.start(job.result()), script.start(job.result())
    await script.settle(session, peer)
    given_up.cancel()
    await peer.send(voice.result(job.id, 7))
    assert await soon(patient) == 7


async def _flood(peer, voice, job, count):
    for index in range(count):
        await peer.send(voice.log(job.id, f"{index:<100000}"))
    await peer.send(voice.result(job.id, "done"))


async def test_unread_events_spill_to_disk_and_come_back_in_order(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    tracemalloc.start()
    try:
        await _flood(peer, voice, job, 100)
        await script.settle(session, peer)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 4_000_000  # of 10 MB
    for _ in range(2):
        assert [int(event.message) for event in await collect(job.events())] == list(range(100))
    assert await soon(job) == "done"


async def test_a_disk_that_cannot_take_the_events_fails_that_job_alone(
    script, voice, monkeypatch, tmp_path
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    session, peer = await script.connect()
    job, other = await script.job(session, peer), await script.job(session, peer)
    await _flood(peer, voice, job, 15)
    await peer.send(voice.result(other.id, 1))
    with pytest.raises(arcp.InternalError, match="on disk"):
        await collect(job.events())
    assert await soon(other) == 1
    assert entries(session) == 0


@pytest.mark.parametrize(
    ("chunks", "size", "problem"),
    [
        ([(0, "ab", True), (2, "ef", False)], 4, "chunk 1 is missing"),
        ([(0, "ab", True), (0, "ab", False)], 4, "chunk 1 is missing"),
        ([(0, "!not base64!", False, "base64")], 4, "cannot be decoded"),
        ([(0, "ab", True)], 2, "last chunk is missing"),
        ([], 0, "last chunk is missing"),
        ([(0, "ab", False)], 3, "2 bytes came of 3"),
        ([(0, "ab", False), (1, "cd", False)], 4, "second result"),
    ],
)
async def test_a_broken_stream_raises_and_never_gives_short_data(
    script, voice, chunks, size, problem, tmp_path
):
    session, peer = await script.connect()
    job, other = await script.job(session, peer), await script.job(session, peer)
    await peer.send(*(voice.chunk(job.id, *chunk) for chunk in chunks))
    await peer.send(voice.result(job.id, result_id="res_1", result_size=size))
    await peer.send(voice.result(other.id, 1))
    for read in (job.result, lambda: collect(job.stream()), lambda: job.save(tmp_path / "out")):
        with pytest.raises(arcp.InternalError, match=problem):
            await soon(read())
    assert list(tmp_path.iterdir()) == []
    assert await soon(other) == 1


async def test_a_job_that_fails_part_way_through_its_stream_raises(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    await peer.send(voice.chunk(job.id, 0, "ab", True), voice.error(job.id, "LEASE_EXPIRED"))
    stream = job.stream()
    assert await soon(anext(stream)) == b"ab"
    with pytest.raises(arcp.LeaseExpired):
        await soon(anext(stream))


@pytest.mark.parametrize("declared", [{}, {"result_size": 12}], ids=["undeclared", "declared"])
async def test_assembly_is_capped_but_the_result_can_still_be_streamed(script, voice, declared):
    session, peer = await script.connect(max_result_size=11)
    job = await script.job(session, peer)
    await peer.send(*(voice.chunk(job.id, index, "abcd", index < 2) for index in range(3)))
    await peer.send(voice.result(job.id, result_id="res_1", **declared))
    with pytest.raises(arcp.InternalError, match="max_result_size"):
        await soon(job.result())
    assert b"".join(await collect(job.stream())) == b"abcd" * 3
