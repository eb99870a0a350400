"""Authentication, the handshake, features, heartbeats and closing."""

import asyncio
import contextlib
import math
import re
from itertools import pairwise

from arcp_conformance.check import Level, Skip, linger, require, same
from arcp_conformance.frames import Json, timestamp, ulid
from arcp_conformance.runtime.session import LONG_SLEEP, Session
from arcp_conformance.runtime.target import Bench, check


async def _turned_away(bench: Bench, auth: Json | None, *codes: str) -> None:
    bench.needs_token()
    session = await bench.connect()
    answer = (await session.greet(session.hello(auth=auth))).is_a("session.error")
    require(answer.get("payload.code") in codes, f"the error {' or '.join(codes)}", str(answer))
    await session.wire.ends()


@check("auth.bad-token", Level.MUST, "v1.0 §6.1", "v1.0 §12")
async def _(bench: Bench) -> None:
    """A wrong token gets UNAUTHENTICATED and a close"""
    await _turned_away(bench, {"scheme": "bearer", "token": f"wrong-{ulid()}"}, "UNAUTHENTICATED")


@check("auth.no-token", Level.MUST, "v1.0 §6.1", "v1.0 §12")
async def _(bench: Bench) -> None:
    """A hello without a token gets an error that says so, and a close"""
    await _turned_away(bench, None, "UNAUTHENTICATED", "INVALID_REQUEST")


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
    # What two tokens share is a label or a clock. The slack is for what they share by chance.
    # A clock's high digits may turn over between one pair of them, but not between both.
    shared = max(n for a, b in pairwise(tokens) for n in range(len(a) + 1) if a[:n] == b[:n])
    bits = max(_bits_at_most(token[shared:]) for token in tokens)
    require(bits >= 128 - 24, "128 random bits in a resume token", f"room for only {bits:.0f}")


@check("features.events", Level.MUST, "v1.1 §6.2")
async def _(bench: Bench) -> None:
    """No progress or result_chunk event goes to a client that did not offer the feature"""
    session = await bench.featureless_session()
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
    session = await bench.featureless_session()
    job = await session.submit("sleep", LONG_SLEEP)
    await session.send("session.list_jobs", {})
    await session.send("job.subscribe", {"job_id": job.id})
    await session.request("echo", {})
    wire = session.wire
    await wire.until(
        "a later submit to be answered",
        lambda: len(wire.of_type("job.accepted")) > 1 or wire.ended,
    )
    await linger(0.3)
    served = [frame.type for frame in wire.of_type("session.jobs", "job.subscribed")]
    require(not served, "neither session.jobs nor job.subscribed", served)


@check("heartbeat.pong", Level.MUST, "v1.1 §6.4")
async def _(bench: Bench) -> None:
    """A ping gets a pong with its nonce and no event_seq"""
    session = await bench.session("heartbeat")
    nonce = f"p_{ulid()}"
    await session.send("session.ping", {"nonce": nonce, "sent_at": timestamp()})
    pong = await session.wire.take_type("session.pong")
    pong.has("payload.ping_nonce", nonce)
    pong.has("event_seq", None)
    pong.need("payload.received_at", str)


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
    """A job outlives the loss of its client's heartbeat"""
    session = await bench.first_of_several("heartbeat", "list_jobs")
    interval = bench.short_timer(session, "heartbeat_interval_sec", times=4)
    job = await session.submit("sleep", LONG_SLEEP)
    session.wire.auto_reply = lambda frame: None
    with contextlib.suppress(TimeoutError):  # a runtime need not close a silent connection
        await asyncio.wait_for(session.wire.ends(), 3.5 * interval)
    await session.drop()
    await _still_runs(await bench.resume(session, after=0), job.id)


async def _still_runs(resumed: Session, job_id: str) -> None:
    statuses = [entry["status"] for entry in await resumed.listing() if entry["job_id"] == job_id]
    await resumed.cancel(job_id)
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
    await session.drop()
    await _still_runs(await bench.resume(session, after=0), job.id)


@check("close.bye", Level.MUST, "v1.0 §6.4")
async def _(bench: Bench) -> None:
    """Nothing is sent after session.bye"""
    session = await bench.session()
    await session.send("session.bye", {"reason": "client_shutdown"})
    await linger(0.5)
    same("what follows session.bye", [str(frame) for frame in session.wire.frames[1:]], [])
