"""Resuming a session, and the acknowledgements that bear on it."""

import asyncio

from arcp_conformance.check import Level, require, same
from arcp_conformance.frames import SEQUENCED
from arcp_conformance.runtime.session import LONG_TICKER, Session
from arcp_conformance.runtime.target import Bench, check

_TICKS = {"n": 5, "delay": 0}


async def _replays(old: Session, new: Session, after: int) -> None:
    """Everything past `after` comes again, once, in order and with its old number."""

    def past(session: Session, floor: int) -> list[object]:
        return [
            [frame.get("event_seq"), frame.type, frame.get("payload.body.message")]
            for frame in session.wire.of_type(*SEQUENCED)
            if frame.need("event_seq", int) > floor
        ]

    last = max(old.sequence)
    await new.wire.until(f"a replay up to event_seq {last}", lambda: last in new.sequence)
    same("the replay", past(new, 0), past(old, after))


async def _dropped_after_a_job(bench: Bench) -> Session:
    session = await bench.first_of_several()
    await session.run("ticker", _TICKS)
    await session.drop()
    return session


@check("resume.replay", Level.MUST, "v1.0 §6.3", "v1.0 §8.3")
async def _(bench: Bench) -> None:
    """A hello with `resume` replays what follows last_event_seq, and numbering goes on"""
    old = await _dropped_after_a_job(bench)
    new = await bench.resume(old, after=2)
    await _replays(old, new, after=2)
    job = await new.run("echo", {})
    job.frames[0].has("event_seq", max(old.sequence) + 1)


@check("resume.message", Level.MUST, "v1.1 §6.3")
async def _(bench: Bench) -> None:
    """session.resume replays what follows last_event_seq"""
    old = await _dropped_after_a_job(bench)
    new = await bench.connect()
    new.id = old.id
    # The text names two fields and shows no example, so the rest of a hello goes with them.
    payload = new.hello(**old.resume_block(2))
    (await new.greet(payload, "session.resume")).is_a("session.welcome")
    await _replays(old, new, after=2)


@check("resume.running-job", Level.MUST, "v1.0 §6.3", "v1.0 §8.3")
async def _(bench: Bench) -> None:
    """A running job streams on after a resume, without a gap, and can be cancelled"""
    old = await bench.first_of_several()
    job = await old.submit("ticker", LONG_TICKER)
    await job.logged(2)
    await old.drop()
    new = await bench.resume(old, after=0)
    resumed = new.follow(job.accepted)
    await new.run("echo", {})  # whatever comes after this is live
    await resumed.logged(len(resumed.logs) + 2)
    await new.cancel(job.id)
    (await resumed.end()).has("payload.final_status", "cancelled")
    same("event_seq", new.sequence, list(range(1, len(new.sequence) + 1)))


@check("resume.token-rotates", Level.MUST, "v1.0 §6.3", "v1.1 §6.3")
async def _(bench: Bench) -> None:
    """Each welcome has a new resume token, and a spent one is refused"""
    old = await _dropped_after_a_job(bench)
    new = await bench.resume(old, after=0)
    fresh = new.resume_block(0)["resume_token"] != old.resume_block(0)["resume_token"]
    require(fresh, "a new resume token", "the old one")
    await new.drop()
    _, answer = await bench.try_resume(old, after=0)
    answer.is_a("session.error")


@check("resume.wrong-token", Level.MUST, "v1.0 §6.3", "v1.0 §14")
async def _(bench: Bench) -> None:
    """A wrong resume token gets an error and no events"""
    old = await _dropped_after_a_job(bench)
    wrong = old.resume_block(0)["resume_token"][:-8] + "01234567"
    new, answer = await bench.try_resume(old, after=0, resume_token=wrong)
    answer.is_a("session.error")
    same("the replay", new.sequence, [])


@check("resume.within-window", Level.MUST, "v1.0 §6.2", waits=True)
async def _(bench: Bench) -> None:
    """The resume window counts from the latest message, not from the welcome"""
    old = await bench.first_of_several()
    await asyncio.sleep(bench.short_timer(old, "resume_window_sec"))
    await old.run("ticker", _TICKS)
    await old.drop()
    await asyncio.sleep(0.5)
    await _replays(old, await bench.resume(old, after=0), after=0)


@check("resume.expired", Level.MUST, "v1.0 §6.3", "v1.0 §14", "v1.1 §6.3", waits=True)
async def _(bench: Bench) -> None:
    """A resume after the window gets RESUME_WINDOW_EXPIRED and a close"""
    old = await bench.first_of_several()
    window = bench.short_timer(old, "resume_window_sec")
    await old.run("ticker", _TICKS)
    await old.drop()
    # The window is a least time, so a runtime that goes a little over is not at fault.
    for seconds in (window + 1, 2 * window + 1):
        await asyncio.sleep(seconds)
        old, answer = await bench.try_resume(old, after=0)
        if answer.type != "session.welcome":
            break
        await old.drop()
    answer.is_a("session.error").has("payload.code", "RESUME_WINDOW_EXPIRED")
    await old.wire.ends()


async def _keeps_unacknowledged(bench: Bench, old: Session, seconds: float) -> None:
    await old.run("ticker", _TICKS)
    await old.send("session.ack", {"last_processed_seq": 2})
    await old.settle(seconds)
    await old.drop()
    await _replays(old, await bench.resume(old, after=2), after=2)


@check("ack.keeps-the-rest", Level.MUST, "v1.1 §6.5")
async def _(bench: Bench) -> None:
    """An ack frees nothing past last_processed_seq"""
    await _keeps_unacknowledged(bench, await bench.first_of_several("ack"), 0.3)


@check("ack.outlasts-window", Level.MUST, "v1.1 §6.5", waits=True)
async def _(bench: Bench) -> None:
    """A live session keeps unacknowledged events for longer than the resume window"""
    session = await bench.first_of_several("ack")
    window = bench.short_timer(session, "resume_window_sec")
    await _keeps_unacknowledged(bench, session, window + 0.5)
