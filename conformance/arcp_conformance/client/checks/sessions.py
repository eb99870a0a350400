"""What the client sends, and what it has to put up with."""

import math
from typing import Any

from arcp_conformance.check import Level, Skip, linger, require, same
from arcp_conformance.client.script import Script
from arcp_conformance.client.target import TOKEN, Stage, check
from arcp_conformance.frames import Frame, require_envelopes, timestamp, ulid


@check("client.hello", Level.MUST, "v1.0 §6.1", "v1.0 §6.2", "v1.1 §6.1", "v1.1 §6.2")
async def _(stage: Stage) -> None:
    """The hello names the client and carries the bearer token"""
    hello = (await stage.session()).hello
    hello.need("payload.client.name", str)
    hello.need("payload.client.version", str)
    hello.has("payload.auth.scheme", "bearer")
    carried = hello.get("payload.auth.token") == TOKEN
    require(carried, "the caller's token in payload.auth.token", "another, or none")


@check("client.envelope", Level.MUST, "v1.0 §4", "v1.0 §4.1", "v1.0 §4.2", "v1.0 §5.1", "v1.0 §5.2")
async def _(stage: Stage) -> None:
    """Each frame is one JSON text with the required fields"""
    script, input = await stage.session(), {"text": "naïve\r\nline\u2028日本語 😀"}
    submitting, submit = await stage.submit(script, input)
    submit.has("payload.input", input)
    await script.accept(submit)
    await submitting.value()
    require_envelopes(script.wire.frames, script.id)


@check("client.submit", Level.MUST, "v1.0 §7.1", "v1.1 §7.1")
async def _(stage: Stage) -> None:
    """job.submit carries the session, the agent, the input and the lease that was asked for"""
    script, lease = await stage.session(), {"fs.read": ["/data/**"]}
    _, submit = await stage.submit(script, {"a": 1}, lease=lease)
    submit.has("session_id", script.id)
    submit.has("payload.agent", "echo")
    submit.has("payload.input", {"a": 1})
    submit.has("payload.lease_request", lease)


@check("client.plain-frames", Level.MUST, "v1.1 §6.2", "v1.1 §7.1")
async def _(stage: Stage) -> None:
    """The fields that the specification names are enough"""
    await stage.round_trip(await stage.session(plain=True))


@check("client.unknown-fields", Level.MUST, "v1.0 §5.1", "v1.1 §5")
async def _(stage: Stage) -> None:
    """Unknown top-level fields are ignored"""
    await stage.round_trip(await stage.session(extra_fields={"x_future": {"a": [1]}}))


@check("client.features", Level.MUST, "v1.1 §6.2")
async def _(stage: Stage) -> None:
    """Listing, subscribing and acks are not used when the runtime lacks them"""
    script = await stage.session(features=())
    await stage.round_trip(script)
    await stage.call("list")
    await stage.call("subscribe", job_id=f"job_{ulid()}")
    await linger(0.5)
    await stage.round_trip(script)
    used = script.wire.of_type("session.list_jobs", "job.subscribe", "session.ack", "session.ping")
    same("the frames outside the negotiated features", [frame.type for frame in used], [])


async def _submit_without_features(stage: Stage, **arguments: Any) -> Frame:
    """What is sent to a runtime without features: an empty frame, if the client refuses."""
    script = await stage.session(features=())
    submitting = await stage.call("submit", input={}, **arguments)
    submit = await stage.effect(submitting, script.wire.take_type("job.submit"), may_raise=True)
    await stage.leave()
    return submit or Frame("")


@check("client.lease-features", Level.MUST, "v1.1 §6.2")
async def _(stage: Stage) -> None:
    """Neither cost.budget nor model.use is asked of a runtime that lacks the feature"""
    for feature, pattern in (("cost.budget", "USD:1.00"), ("model.use", "tier-fast/*")):
        submit = await _submit_without_features(stage, agent="echo", lease={feature: [pattern]})
        lease = submit.get("payload.lease_request") or {}
        require(feature not in lease, f"no {feature} in the lease request", lease)


@check("client.version-feature", Level.MUST, "v1.1 §6.2", "v1.1 §7.5")
async def _(stage: Stage) -> None:
    """No version is asked of a runtime that lacks agent_versions and has not listed it"""
    agent = (await _submit_without_features(stage, agent="echo@2")).get("payload.agent")
    require("@" not in (agent or ""), "no version in the agent's name", agent)


@check("client.pong", Level.MUST, "v1.1 §6.4")
async def _(stage: Stage) -> None:
    """A ping gets a pong with its nonce, within the heartbeat interval"""
    script = await stage.session("heartbeat", heartbeat=math.ceil(stage.driver.patience))
    nonce = f"p_{ulid()}"
    await script.send("session.ping", {"nonce": nonce, "sent_at": timestamp()})
    pong = await script.wire.take_type("session.pong")
    pong.has("payload.ping_nonce", nonce)
    pong.need("payload.received_at", str)


@check("client.close", Level.MUST, "v1.1 §6.7")
async def _(stage: Stage) -> None:
    """Closing sends session.close"""
    script = await stage.session()
    if script.only_v1_0:
        raise Skip("the client speaks v1.0, which has no session.close")
    await stage.call("close")
    (await script.wire.take_type("session.close", "session.bye")).is_a("session.close")
    await script.send("session.closed", {})


@check("client.bye", Level.MUST, "v1.0 §6.4")
async def _(stage: Stage) -> None:
    """Nothing is sent after session.bye, whichever side said it"""
    script = await stage.session()
    await stage.call("close")
    wire = script.wire
    await wire.until("a close", lambda: wire.of_type("session.close", "session.bye") or wire.ended)
    if wire.of_type("session.close"):
        await script.send("session.closed", {})
    await stage.catch_up()
    await stage.leave()
    types = [frame.type for frame in wire.frames]
    if "session.bye" in types:
        same("what follows the client's session.bye", types[types.index("session.bye") + 1 :], [])

    script = await stage.session()
    await stage.catch_up()  # what it sends of its own accord after a welcome does not count
    before = len(script.wire.frames)
    await script.send("session.bye", {"reason": "shutdown"})
    await stage.catch_up()
    await stage.call("submit", agent="echo", input={})
    await stage.catch_up()
    later = [frame.type for frame in script.wire.frames[before:]]
    same("what follows the runtime's session.bye", later, [])


@check("client.bad-token", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A refused hello raises UNAUTHENTICATED, even if the runtime leaves the connection open"""
    connecting, wire, hello = await stage.dial()
    await Script(wire).refuse(hello, "UNAUTHENTICATED")
    await connecting.raises("UNAUTHENTICATED")


@check("client.unknown-type", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A message of an unknown type does not cost a running job"""
    script = await stage.session()
    job_id = await stage.job(script)
    await script.send("x-vendor.weather", {"sky": "blue"})
    await script.succeed(job_id, {"a": 1})
    same("the result", await stage.result(job_id), {"a": 1})


@check("client.bad-frames", Level.ROBUST)
async def _(stage: Stage) -> None:
    """After a frame that is no JSON object, a wait ends with its result or an error"""
    for text in ('{"type": "job.eve', "[]"):
        script = await stage.session()
        job_id = await stage.job(script)
        await script.wire.send(text)
        await script.succeed(job_id, {"a": 1})
        # The frame may have been an event, so giving up is as sound as reading on.
        reply = await (await stage.call("result", job_id=job_id)).outcome()
        if reply.get("error") is None:
            same("the result", reply.get("value"), {"a": 1})
        await stage.leave()
