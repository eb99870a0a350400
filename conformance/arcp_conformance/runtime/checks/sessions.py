"""Authentication, the handshake, features, heartbeats and closing."""

import asyncio
import contextlib
import math
import re
import time
from itertools import pairwise

from arcp_conformance.check import Level, Skip, linger, require, same
from arcp_conformance.frames import SEQUENCED, Frame, Json, timestamp, ulid
from arcp_conformance.runtime.resuming import resume
from arcp_conformance.runtime.samples import LONG_SLEEP, LONG_TICKER
from arcp_conformance.runtime.session import Job, Session
from arcp_conformance.runtime.target import Bench, check

_UUID = re.compile(
    r"([a-z]+_)?[0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
)


def _wrong_token() -> Json:
    return {"scheme": "bearer", "token": f"wrong-{ulid()}"}


async def _greet_with(bench: Bench, auth: Json | None) -> tuple[Session, Frame]:
    bench.needs_token()
    session = await bench.connect()
    return session, await session.greet(session.hello(auth=auth))


async def _turned_away(bench: Bench, auth: Json | None, *codes: str) -> None:
    _, answer = await _greet_with(bench, auth)
    require(answer.get("payload.code") in codes, f"the error {' or '.join(codes)}", str(answer))


@check("auth.bad-token", Level.MUST, "v1.0 §6.1", "v1.0 §12", "v1.1 §6.1", "v1.1 §12")
async def _(bench: Bench) -> None:
    """A wrong token gets UNAUTHENTICATED"""
    await _turned_away(bench, _wrong_token(), "UNAUTHENTICATED")


@check("auth.no-token", Level.MUST, "v1.0 §6.1", "v1.0 §12", "v1.1 §6.1", "v1.1 §12")
async def _(bench: Bench) -> None:
    """A hello without a token gets an error that says so"""
    await _turned_away(bench, None, "UNAUTHENTICATED", "INVALID_REQUEST")


@check("auth.closes", Level.MUST, "v1.0 §6.1")
async def _(bench: Bench) -> None:
    """A wrong or missing token gets session.error and a close"""
    for auth in (_wrong_token(), None):
        session, answer = await _greet_with(bench, auth)
        answer.is_a("session.error")
        await session.wire.ends()


@check("welcome.fields", Level.MUST, "v1.0 §6.2", "v1.1 §6.2")
async def _(bench: Bench) -> None:
    """The welcome names the runtime, the resume token and the resume window"""
    welcome = (await bench.session()).welcome
    for name in ("runtime.name", "runtime.version", "resume_token"):
        require(welcome.need(f"payload.{name}", str), f"a {name}", "an empty string")
    welcome.need("payload.resume_window_sec", int)
    welcome.need("payload.capabilities", dict)


def _bits_at_most(text: str) -> float:
    symbols = re.sub(r"[-_=]", "", text)
    if re.fullmatch(r"[0-9a-f]*|[0-9A-F]*", symbols):
        return len(symbols) * 4
    if re.fullmatch(r"[0-9a-z]*|[0-9A-Z]*", symbols):
        return len(symbols) * math.log2(36)
    return len(text) * 6


@check("welcome.token-entropy", Level.MUST, "v1.0 §14")
async def _(bench: Bench) -> None:
    """Resume tokens have room for 128 random bits"""
    sessions = [*await bench.pair(), await bench.session()]
    tokens = [session.welcome.need("payload.resume_token", str) for session in sessions]
    uuids = all(_UUID.fullmatch(token) for token in tokens)
    # What two tokens share is a label or a clock. The slack is for what they share by chance.
    # A clock's high digits may turn over between one pair of them, but not between both.
    shared = max(n for a, b in pairwise(tokens) for n in range(len(a) + 1) if a[:n] == b[:n])
    bits = max(_bits_at_most(token[shared:]) for token in tokens)
    require(bits >= 128 - 24, "128 random bits in a resume token", f"room for only {bits:.0f}")
    require(not uuids, "128 random bits in a resume token", "a UUID, which has at most 122")


@check("features.events", Level.MUST, "v1.1 §6.2")
async def _(bench: Bench) -> None:
    """No progress or result_chunk event goes to a client that did not offer the feature"""
    session = await bench.session_with_only()
    for agent, input, kind in (
        ("progress", {"n": 2}, "progress"),
        ("blob", {"bytes": 100}, "result_chunk"),
    ):
        job = await session.submit(agent, input)
        await job.end()
        require(not job.events(kind), f"no {kind} event", f"{len(job.events(kind))} of them")


@check("features.requests", Level.MUST, "v1.1 §6.2")
async def _(bench: Bench) -> None:
    """A request for a feature that was not negotiated is not served"""
    session = await bench.session_with_only()
    job = await session.submit("sleep", LONG_SLEEP)
    await session.send("session.list_jobs", {})
    await session.send("job.subscribe", {"job_id": job.id})
    await session.settle()
    served = [frame.type for frame in session.wire.of_type("session.jobs", "job.subscribed")]
    require(not served, "neither session.jobs nor job.subscribed", served)


@check("features.pings", Level.MUST, "v1.1 §6.2", waits=True)
async def _(bench: Bench) -> None:
    """No ping goes to a client that did not offer heartbeat"""
    interval = bench.short_timer(await bench.session("heartbeat"), "heartbeat_interval_sec", 2)
    session = await bench.session_with_only()
    await linger(1.5 * interval)
    same("the number of pings", len(session.wire.of_type("session.ping")), 0)


@check("heartbeat.pong", Level.MUST, "v1.1 §6.4")
async def _(bench: Bench) -> None:
    """A ping gets a pong within the interval, with its nonce and no event_seq"""
    session = await bench.session("heartbeat")
    interval = session.welcome.get("payload.heartbeat_interval_sec") or math.inf
    for _ in range(5):  # One late pong may be the fault of this machine.
        nonce, sent = f"p_{ulid()}", time.monotonic()
        await session.send("session.ping", {"nonce": nonce, "sent_at": timestamp()})
        pong = await session.wire.take_type("session.pong")
        pong.has("payload.ping_nonce", nonce)
        pong.has("event_seq", None)
        pong.need("payload.received_at", str)
        if (took := time.monotonic() - sent) <= interval:
            break
    require(took <= interval, f"a pong within {interval:g} s", f"one after {took:.1f} s")


@check("heartbeat.idle", Level.SHOULD, "v1.1 §6.4", waits=True)
async def _(bench: Bench) -> None:
    """An idle runtime sends pings"""
    session = await bench.session("heartbeat")
    bench.short_timer(session, "heartbeat_interval_sec", times=3)
    ping = await session.wire.take_type("session.ping")
    ping.need("payload.nonce", str)
    ping.need("payload.sent_at", str)


@check("heartbeat.loss", Level.MUST, "v1.1 §6.4", waits=True)
async def _(bench: Bench) -> None:
    """A job and its session outlive the loss of the client's heartbeat"""
    session = await bench.first_of_several("heartbeat", "list_jobs")
    interval = bench.short_timer(session, "heartbeat_interval_sec", times=4)
    job = await session.submit("sleep", LONG_SLEEP)
    session.wire.auto_reply = lambda frame: None
    with contextlib.suppress(TimeoutError):  # a runtime need not close a silent connection
        await asyncio.wait_for(session.wire.ends(), 3.5 * interval)
    await _runs_on_after_a_drop(bench, session, job)


async def _runs_on_after_a_drop(bench: Bench, old: Session, job: Job) -> None:
    await old.drop()
    new = await resume(bench, old, after=max(old.sequence, default=0))
    again = new.follow(job.accepted)
    await new.settle(0)
    ends = [str(end) for end in job.terminals + again.terminals]
    require(not ends, "the job to run on", ends)
    statuses = [entry["status"] for entry in await new.listing() if entry["job_id"] == job.id]
    require(statuses in (["running"], ["pending"]), "the job to be listed as running", statuses)


@check("close.acknowledged", Level.MUST, "v1.1 §6.7")
async def _(bench: Bench) -> None:
    """session.close gets session.closed"""
    session = await bench.session()
    await session.send("session.close", {"reason": "conformance check"})
    (await session.reply("session.closed")).is_a("session.closed")


@check("close.keeps-jobs", Level.MUST, "v1.1 §6.7")
async def _(bench: Bench) -> None:
    """After session.close a job runs on, and the session can be resumed"""
    session = await bench.first_of_several("list_jobs")
    job = await session.submit("sleep", LONG_SLEEP)
    await session.send("session.close", {"reason": "conformance check"})
    if (await session.reply("session.closed")).type != "session.closed":
        raise Skip("the runtime does not take session.close: see close.acknowledged")
    await _runs_on_after_a_drop(bench, session, job)


@check("close.bye", Level.MUST, "v1.0 §6.4")
async def _(bench: Bench) -> None:
    """session.bye gets no answer, and a running job's events stop"""
    session = await bench.session()
    wire = session.wire
    job = await session.submit("ticker", LONG_TICKER | {"n": 80})
    await job.logged(1)
    before = len(wire.frames)
    await session.send("session.bye", {"reason": "client_shutdown"})
    # Some events are on their way already, so wait until they stop.
    heard = 0
    while heard < len(wire.frames) and not wire.ended and not job.terminals:
        heard = len(wire.frames)
        await linger(0.5)
        answers = [frame for frame in wire.frames[before:] if frame.type not in SEQUENCED]
        if any(f.type == "session.closed" or f.get("payload.code") for f in answers):
            raise Skip("the runtime does not take session.bye, which v1.1 has replaced")
        same("the answer to session.bye", [str(frame) for frame in answers], [])
    require(len(job.logs) < 80, "no events after session.bye", "all the rest of the job's")
