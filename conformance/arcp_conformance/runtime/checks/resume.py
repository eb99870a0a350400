"""Resuming a session, and the acknowledgements that bear on it."""

import asyncio
import contextlib

from arcp_conformance.check import Failure, Level, Skip, linger, require, same, show
from arcp_conformance.frames import SEQUENCED, Frame
from arcp_conformance.runtime.resuming import by_hello, by_message, resume, resumed, try_resume
from arcp_conformance.runtime.samples import LONG_TICKER
from arcp_conformance.runtime.session import Session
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


async def _replays_and_goes_on(old: Session, new: Session, after: int) -> None:
    await _replays(old, new, after)
    await new.run("echo", {})
    new.require_sequence(after)


@check("resume.replay", Level.MUST, "v1.0 §6.3", "v1.0 §8.3")
async def _(bench: Bench) -> None:
    """A hello with `resume` replays what follows last_event_seq, and numbering goes on"""
    old = await _dropped_after_a_job(bench)
    after = old.sequence[1]
    await _replays_and_goes_on(old, resumed(old, await by_hello(bench, old, after)), after)


@check("resume.message", Level.MUST, "v1.1 §6.3", "v1.1 §8.3")
async def _(bench: Bench) -> None:
    """session.resume replays what follows last_event_seq, and numbering goes on"""
    old = await _dropped_after_a_job(bench)
    after = old.sequence[1]
    await _replays_and_goes_on(old, resumed(old, await by_message(bench, old, after)), after)


@check("resume.running-job", Level.MUST, "v1.0 §6.3", "v1.0 §8.3", "v1.1 §7.7", "v1.1 §8.3")
async def _(bench: Bench) -> None:
    """A running job streams on after a resume, without a gap, and can be cancelled"""
    old = await bench.first_of_several()
    job = await old.submit("ticker", LONG_TICKER)
    await job.logged(2)
    await old.drop()
    after = old.sequence[0]
    new = await resume(bench, old, after)
    again = new.follow(job.accepted)
    await new.settle(0)  # Whatever comes after this is live.
    await again.logged(len(again.logs) + 2)
    await new.cancel(job.id)
    (await again.end()).has("payload.final_status", "cancelled")
    new.require_sequence(after)


@check("resume.no-gap", Level.MUST, "v1.0 §8.3", "v1.0 §14", "v1.1 §6.3", "v1.1 §8.3")
async def _(bench: Bench) -> None:
    """A resume from before what the buffer has let go is refused, never replayed in part"""
    bench.needs_listener()
    old = await bench.session(offers=["ack"])
    await (await old.submit("ticker", {"n": 1100, "delay": 0})).end()
    # A cap may be far higher than that, but an ack frees events as a cap does.
    if "ack" in old.advertised:
        await old.send("session.ack", {"last_processed_seq": old.sequence[len(old.sequence) // 2]})
        await old.settle(0)
    await old.drop()
    after, last = min(old.sequence), max(old.sequence)
    new, answer = await try_resume(bench, old, after)
    if answer.get("payload.code") in ("RESUME_WINDOW_EXPIRED", "INTERNAL_ERROR"):
        return
    if new.id != old.id:
        raise Skip("the runtime does not resume the session: see resume.running-job")
    await new.wire.until(f"a replay up to event_seq {last}", lambda: last in new.sequence)
    lost = sorted(set(old.sequence) - {after, *new.sequence})
    require(
        not lost, "every event in the replay, or a refusal", f"a replay without {show(lost, 40)}"
    )


async def _resumed_and_dropped(bench: Bench, old: Session) -> Session:
    new = await resume(bench, old, after=0)
    await new.drop()
    return new


async def _does_not_resume(bench: Bench, old: Session, token: str, what: str) -> None:
    """The texts leave the answer open: an error, a close and a new session all do."""
    earlier = len(bench.wires)
    with contextlib.suppress(Failure):
        await try_resume(bench, old, after=0, resume_token=token)
    await linger(0.2)
    for wire in bench.wires[earlier:]:
        welcomes = [f for f in wire.of_type("session.welcome") if f.get("session_id") == old.id]
        given = [str(frame) for frame in [*welcomes, *wire.of_type("job.event", "job.result")]]
        require(not given, f"no resume with {what}", given)


def _token(session: Session) -> str:
    return session.welcome.need("payload.resume_token", str)


@check("resume.token-rotates", Level.MUST, "v1.0 §6.3", "v1.1 §6.3")
async def _(bench: Bench) -> None:
    """Each welcome has a new resume token, and an older one stops working"""
    first = await _dropped_after_a_job(bench)
    second = await _resumed_and_dropped(bench, first)
    require(_token(second) != _token(first), "a new resume token", "the old one")
    # A runtime may honour a token until the next is used, in case the welcome was lost.
    third = await _resumed_and_dropped(bench, second)
    await _does_not_resume(bench, third, _token(first), "a spent token")


@check("resume.wrong-token", Level.MUST, "v1.0 §6.3", "v1.0 §14", "v1.1 §7.7")
async def _(bench: Bench) -> None:
    """A wrong resume token gets neither the session nor its events"""
    # The right token goes first, since a runtime that resumes nothing would pass.
    old = await _resumed_and_dropped(bench, await _dropped_after_a_job(bench))
    await _does_not_resume(bench, old, _token(old)[:-8] + "01234567", "a wrong token")


async def _stay_busy(seconds: float, *sessions: Session) -> None:
    """Let time pass with some traffic, since a runtime may end a session that is idle."""
    for _ in range(4):
        await asyncio.sleep(seconds / 4)
        for session in sessions:
            await session.run("ticker", {"n": 1, "delay": 0})


@check("resume.within-window", Level.MUST, "v1.0 §6.2", waits=True)
async def _(bench: Bench) -> None:
    """The resume window counts from the latest message, not from the welcome"""
    old = await bench.first_of_several()
    window = bench.short_timer(old, "resume_window_sec")
    await _stay_busy(0.6 * window, old)
    after = old.sequence[-1]
    await old.run("ticker", _TICKS)
    await old.drop()
    await asyncio.sleep(0.5 * window)
    await _replays(old, await resume(bench, old, after), after)


async def _resume_late(bench: Bench) -> tuple[Session, Session, Frame]:
    """The first session, the last attempt's session, and the answer to that attempt."""
    first = old = await bench.first_of_several()
    window = bench.short_timer(old, "resume_window_sec")
    await old.run("ticker", _TICKS)
    # The window is a least time, so a runtime that goes a little over is not at fault.
    for seconds in (window + 1, 2 * window + 1):
        await old.drop()
        await asyncio.sleep(seconds)
        old, answer = await try_resume(bench, old, after=0)
        if answer.type != "session.welcome" or old.id != first.id:
            break
    return first, old, answer


@check("resume.expired", Level.MUST, "v1.0 §6.3", "v1.1 §6.3", waits=True)
async def _(bench: Bench) -> None:
    """A resume that the buffer no longer covers gets RESUME_WINDOW_EXPIRED"""
    old, new, answer = await _resume_late(bench)
    if answer.type == "session.welcome" and new.id == old.id:
        await _replays(old, new, after=0)
        raise Skip("the runtime keeps its buffer long after the window")
    code = "RESUME_WINDOW_EXPIRED"
    require(answer.get("payload.code") == code, f"the error {code}", str(answer))


@check("resume.expired-closes", Level.MUST, "v1.0 §6.3", waits=True)
async def _(bench: Bench) -> None:
    """A resume after the window gets session.error and a close"""
    _, new, answer = await _resume_late(bench)
    answer.is_a("session.error")
    await new.wire.ends()


async def _acknowledge_some(session: Session) -> int:
    await session.run("ticker", _TICKS)
    await session.send("session.ack", {"last_processed_seq": session.sequence[1]})
    return session.sequence[1]


@check("ack.keeps-the-rest", Level.MUST, "v1.1 §6.5")
async def _(bench: Bench) -> None:
    """An ack frees nothing past last_processed_seq"""
    old = await bench.first_of_several("ack")
    after = await _acknowledge_some(old)
    await old.settle()
    await old.drop()
    await _replays(old, await resume(bench, old, after), after)


@check("ack.outlasts-window", Level.MUST, "v1.1 §6.5", waits=True)
async def _(bench: Bench) -> None:
    """A live session keeps unacknowledged events for longer than the resume window"""
    old, twin = await bench.pair("ack")
    seconds = bench.short_timer(old, "resume_window_sec") + 0.5
    after = await _acknowledge_some(old)
    await _stay_busy(seconds, old, twin)
    await old.drop()
    await twin.drop()
    attempt = await try_resume(bench, old, after)
    if attempt[1].type != "session.welcome":
        # The twin asks for no event, so its refusal cannot be for want of one.
        _, answer = await try_resume(bench, twin, twin.sequence[-1])
        if answer.type != "session.welcome":
            raise Skip("the runtime resumes no session this old: see resume.within-window")
    await _replays(old, resumed(old, attempt), after)
