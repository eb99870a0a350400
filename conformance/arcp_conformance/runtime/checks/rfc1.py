"""The core of the older dialect. Resume and `event_seq` are as the Rust SDK has them."""

import asyncio
import base64
import contextlib

from arcp_conformance.check import Failure, Level, Skip, linger, require, same
from arcp_conformance.frames import parse_time, ulid
from arcp_conformance.runtime.rfc1_session import ENDS
from arcp_conformance.runtime.samples import LONG_TICKER
from arcp_conformance.runtime.target import Bench, check


@check("rfc1.invoke", Level.MUST, "RFC-0001 §6.1", "RFC-0001 §6.3", "RFC-0001 §10.2")
async def _(bench: Bench) -> None:
    """tool.invoke gets job.accepted, the job's events and one end, all correlated"""
    session = await bench.rfc1_session()
    request = await session.invoke("ticker", {"n": 3, "delay": 0})
    (await session.answer(request)).is_a("job.accepted").need("payload.job_id", str)
    same("the value", await session.value(request), {"n": 3})
    await linger(0.3)
    types = [frame.type for frame in session.answers(request)]
    same("the number of log frames", types.count("log"), 3)
    require([type for type in types if type in ENDS] == types[-1:], "one end, at the end", types)
    for frame in session.wire.frames:
        frame.need("arcp", str)
        frame.need("id", str)
        frame.need("payload", dict)
        parse_time(frame.need("timestamp", str))


@check("rfc1.bad-token", Level.MUST, "RFC-0001 §8.1")
async def _(bench: Bench) -> None:
    """A wrong token gets session.rejected or session.unauthenticated"""
    bench.needs_token()
    answer = await (await bench.rfc1_connect()).open(f"wrong-{ulid()}")
    answer.is_a("session.rejected", "session.unauthenticated").need("payload.code", str)


@check("rfc1.before-open", Level.MUST, "RFC-0001 §8.1")
async def _(bench: Bench) -> None:
    """A command before session.accepted is not run"""
    await (await bench.rfc1_session()).needs_agent("echo")
    session = await bench.rfc1_connect()
    await session.invoke("echo", {})
    # An answer or a close shows that the runtime has started, and has read the command.
    with contextlib.suppress(Failure):
        await session.open(bench.token)
    await linger(0.5)
    ran = session.wire.of_type("job.accepted", "job.completed", "tool.result")
    same("what the command led to", [frame.type for frame in ran], [])


@check("rfc1.failure", Level.MUST, "RFC-0001 §6.3", "RFC-0001 §18.1")
async def _(bench: Bench) -> None:
    """A failing, unknown or badly named tool gets a correlated error"""
    session = await bench.rfc1_session()
    for tool in ("fail", "no-such-agent", "Not A Name!"):
        await session.error(await session.invoke(tool, {}))


@check("rfc1.unknown-type", Level.MUST, "RFC-0001 §21.3")
async def _(bench: Bench) -> None:
    """An unknown type gets nack UNIMPLEMENTED, and the session lives"""
    session = await bench.rfc1_session()
    nack = (await session.ask("arcpx.conformance.levitate.v1", {})).is_a("nack")
    nack.has("payload.code", "UNIMPLEMENTED")
    same("the echo", await session.value(await session.invoke("echo", {"a": 1})), {"a": 1})


@check("rfc1.repeated-id", Level.MUST, "RFC-0001 §6.1.1", "RFC-0001 §6.4")
async def _(bench: Bench) -> None:
    """A message sent twice with one id runs once"""
    session = await bench.rfc1_session()
    await session.needs_agent("echo")
    message = session.envelope("tool.invoke", {"tool": "echo", "arguments": {}})
    await session.wire.send(message)
    await session.wire.send(message)
    await session.value(message["id"])
    await session.value(await session.invoke("echo", {}))
    jobs = {f.job_id for f in session.answers(message["id"]) if f.type == "job.accepted"}
    same("the number of jobs", len(jobs), 1)


@check("rfc1.idempotency", Level.SHOULD, "RFC-0001 §6.4")
async def _(bench: Bench) -> None:
    """A repeated idempotency_key leads to the same job"""
    session, key = await bench.rfc1_session(), ulid()
    first = await session.answer(await session.invoke("echo", {}, idempotency_key=key))
    again = await session.answer(await session.invoke("echo", {}, idempotency_key=key))
    same("the job id", again.job_id, first.is_a("job.accepted").job_id)


@check("rfc1.cancel", Level.MUST, "RFC-0001 §10.4")
async def _(bench: Bench) -> None:
    """cancel gets cancel.accepted and job.cancelled; for an unknown job it is refused"""
    session = await bench.rfc1_session()
    request = await session.invoke("ticker", LONG_TICKER)
    job_id = (await session.answer(request)).is_a("job.accepted").job_id
    cancel = {"target": "job", "target_id": job_id, "reason": "conformance check"}
    (await session.ask("cancel", cancel)).is_a("cancel.accepted")
    end = await session.wire.take("the job's end", lambda f: f.type in ENDS and f.job_id == job_id)
    end.is_a("job.cancelled")
    (await session.ask("cancel", cancel | {"target_id": f"job_{ulid()}"})).is_a(
        "cancel.refused", "nack"
    )


@check("rfc1.ping", Level.MUST, "RFC-0001 §6.2")
async def _(bench: Bench) -> None:
    """ping gets pong"""
    (await (await bench.rfc1_session()).ask("ping", {})).is_a("pong")


@check("rfc1.artifacts", Level.MUST, "RFC-0001 §16.2", "RFC-0001 §16.3")
async def _(bench: Bench) -> None:
    """An artifact comes back as it was put; an unknown one gets NOT_FOUND"""
    session = await bench.rfc1_session("artifacts")
    data = base64.b64encode(bytes(range(256))).decode()
    put = await session.ask(
        "artifact.put", {"media_type": "application/octet-stream", "data": data}
    )
    nested = put.is_a("artifact.ref").get("payload.artifact")
    artifact_id = put.need(f"payload.{'artifact.' if nested else ''}artifact_id", str)
    (await session.ask("artifact.fetch", {"artifact_id": artifact_id})).has("payload.data", data)
    missing = await session.ask("artifact.fetch", {"artifact_id": f"art_{ulid()}"})
    missing.has("payload.code", "NOT_FOUND")


@check("rfc1.subscribe", Level.MUST, "RFC-0001 §13.1", "RFC-0001 §13.2")
async def _(bench: Bench) -> None:
    """A subscription delivers the events that match its filter, wrapped in subscribe.event"""
    session = await bench.rfc1_session("subscriptions")
    request = await session.invoke("ticker", LONG_TICKER)
    job_id = (await session.answer(request)).is_a("job.accepted").job_id
    accepted = await session.ask("subscribe", {"filter": {"job_id": [job_id], "types": ["log"]}})
    subscription = accepted.is_a("subscribe.accepted").need("payload.subscription_id", str)
    await session.value(await session.invoke("ticker", {"n": 2, "delay": 0}))
    for _ in range(3):
        event = await session.wire.take_type("subscribe.event")
        event.has("subscription_id", subscription)
        event.has("payload.event.type", "log")
        event.has("payload.event.job_id", job_id)
    await session.send("cancel", {"target": "job", "target_id": job_id})


@check("rfc1.resume", Level.MUST, "RFC-0001 §19")
async def _(bench: Bench) -> None:
    """session.resume replays the session's frames"""
    bench.needs_listener()
    old = await bench.rfc1_session()
    token = old.accepted.get("payload.resume_token")
    if not token:
        raise Skip("the runtime issues no resume token")
    request = await old.invoke("ticker", {"n": 3, "delay": 0})
    await old.value(request)
    old.wire.cut()
    await asyncio.sleep(0.2)
    new = await bench.rfc1_connect()
    await new.send("session.resume", {"resume_token": token, "last_event_seq": 0})
    resumed = await new.wire.take_first("an answer to session.resume")
    resumed.is_a("session.resumed").has("payload.session_id", old.id)
    same("the replayed value", await new.value(request), {"n": 3})
    same("the number of replayed log frames", len(new.wire.of_type("log")), 3)
