"""What the client sends, and what it has to put up with."""

from arcp_conformance.check import Level, linger, require, same
from arcp_conformance.client.script import Script
from arcp_conformance.client.target import TOKEN, Stage, check
from arcp_conformance.frames import require_envelopes, timestamp, ulid


@check("client.hello", Level.MUST, "v1.0 §6.1", "v1.0 §6.2")
async def _(stage: Stage) -> None:
    """The hello names the client and carries the bearer token"""
    hello = (await stage.session()).hello
    hello.need("payload.client.name", str)
    hello.need("payload.client.version", str)
    hello.has("payload.auth", {"scheme": "bearer", "token": TOKEN})


@check("client.envelope", Level.MUST, "v1.0 §4", "v1.0 §4.1", "v1.0 §4.2", "v1.0 §5.1", "v1.0 §5.2")
async def _(stage: Stage) -> None:
    """Each frame is one JSON text with the required fields"""
    script, input = await stage.session(), {"text": "naïve\r\nline\u2028日本語 😀"}
    submitting, submit = await stage.submit(script, input)
    submit.has("payload.agent", "echo")
    submit.has("payload.input", input)
    await script.accept(submit)
    await submitting.value()
    require_envelopes(script.wire.frames, script.id)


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


@check("client.lease-features", Level.MUST, "v1.1 §6.2")
async def _(stage: Stage) -> None:
    """A budget is not sent to a runtime that lacks cost.budget"""
    script = await stage.session(features=())
    budget = {"cost.budget": ["USD:1.00"]}
    submitting = await stage.call("submit", agent="echo", input={}, lease=budget)
    submit = await stage.effect(submitting, script.wire.take_type("job.submit"), may_raise=True)
    lease = submit and submit.get("payload.lease_request")
    require("cost.budget" not in (lease or {}), "no cost.budget in the lease request", lease)


@check("client.pong", Level.MUST, "v1.1 §6.4")
async def _(stage: Stage) -> None:
    """A ping gets a pong with its nonce"""
    script, nonce = await stage.session("heartbeat"), f"p_{ulid()}"
    await script.send("session.ping", {"nonce": nonce, "sent_at": timestamp()})
    pong = await script.wire.take_type("session.pong")
    pong.has("payload.ping_nonce", nonce)
    pong.need("payload.received_at", str)


@check("client.close", Level.MUST, "v1.0 §6.4", "v1.1 §6.7")
async def _(stage: Stage) -> None:
    """Closing sends session.close or session.bye, and nothing after session.bye"""
    script = await stage.session()
    closing = await stage.call("close")
    if (await script.wire.take_type("session.close", "session.bye")).type == "session.close":
        await script.send("session.closed", {})
    await linger(0.3)
    await script.wire.close()
    await closing.outcome()
    types = [frame.type for frame in script.wire.frames]
    if "session.bye" in types:
        same("what follows session.bye", types[types.index("session.bye") + 1 :], [])


@check("client.bye", Level.MUST, "v1.0 §6.4")
async def _(stage: Stage) -> None:
    """Nothing is sent after the runtime's session.bye"""
    script = await stage.session()
    await script.send("session.bye", {"reason": "shutdown"})
    await linger(0.5)
    same("what follows session.bye", [frame.type for frame in script.wire.frames[1:]], [])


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
        await script.wire.close()
        await (await stage.call("close")).outcome()
