"""The envelope, and frames that are not what they should be."""

from arcp_conformance.check import Failure, Level, Skip, linger, require, same
from arcp_conformance.frames import require_envelopes
from arcp_conformance.runtime.target import Bench, check


@check("envelope.fields", Level.MUST, "v1.0 §4", "v1.0 §4.1", "v1.0 §4.2", "v1.0 §5.1", "v1.0 §5.2")
async def _(bench: Bench) -> None:
    """Each frame is one JSON text with the required fields"""
    session = await bench.session()
    await session.run("ticker", {"n": 2, "delay": 0})
    await (await session.submit("fail", {})).end()
    require_envelopes(session.wire.frames, session.welcome.need("session_id", str))


@check("envelope.events", Level.MUST, "v1.0 §8.1", "v1.1 §5", "v1.1 §8.1")
async def _(bench: Bench) -> None:
    """An event names its session and its job, and has a number, a kind and a body"""
    session = await bench.session()
    job = await session.run("ticker", {"n": 2, "delay": 0})
    events = session.wire.of_type("job.event")
    require(events, "the job's events", "none")
    for event in events:
        event.has("session_id", session.id)
        event.has("job_id", job.id)
        event.need("event_seq", int)
        event.need("payload.kind", str)
        event.need("payload.body", dict)


@check("envelope.text", Level.MUST, "v1.0 §4.2", "v1.0 §5.2")
async def _(bench: Bench) -> None:
    """Line breaks and non-ASCII text make the round trip"""
    session = await bench.session()
    sent = {"text": "naïve\r\nline\u2028日本語 😀", "large": 2**53 - 1}
    same("the echo", await (await session.submit("echo", sent)).value(), sent)


@check("envelope.version", Level.MUST, "v1.0 §5.1")
async def _(bench: Bench) -> None:
    """A runtime that welcomes in version "1" keeps to it"""
    session = await bench.connect(features=())
    session.version = "1"
    try:
        answer = await session.greet(session.hello(capabilities={"encodings": ["json"]}))
        answer.is_a("session.welcome").has("arcp", "1")
    except Failure:
        raise Skip('the runtime does not welcome in version "1"') from None
    await session.run("echo", {})
    for frame in session.wire.frames:
        frame.has("arcp", "1")


@check("envelope.unknown-fields", Level.MUST, "v1.0 §5.1", "v1.1 §5")
async def _(bench: Bench) -> None:
    """Unknown top-level fields are ignored"""
    session = await bench.connect()
    (await session.greet(session.hello(), x_future=[1])).is_a("session.welcome")
    job = await session.submit("echo", {"a": 1}, envelope={"x_future": {"b": 2}})
    same("the echo", await job.value(), {"a": 1})


@check("input.bad-payload", Level.MUST, "v1.0 §12", "v1.1 §12")
async def _(bench: Bench) -> None:
    """A payload that breaks the schema gets INVALID_REQUEST"""
    for payload in ({"input": 1}, {"agent": 7, "input": 1}):
        session = await bench.session()  # The texts let a runtime close after a refusal.
        await session.send("job.submit", payload)
        await session.refused("INVALID_REQUEST")


@check("input.not-json", Level.ROBUST)
async def _(bench: Bench) -> None:
    """A frame that is no JSON object gets INVALID_REQUEST, and the session lives"""
    session = await bench.session()
    for text in ('{"type": "job.sub', "null", "[]"):
        await session.wire.send(text)
        await session.refused("INVALID_REQUEST")
    await session.run("echo", {})


@check("input.unknown-type", Level.ROBUST)
async def _(bench: Bench) -> None:
    """An unknown type or a second hello gets INVALID_REQUEST, and the session lives"""
    session = await bench.session()
    for type, payload in (("job.levitate", {}), ("session.hello", session.hello())):
        await session.send(type, payload)
        await session.refused("INVALID_REQUEST")
    await session.run("echo", {})


@check("input.before-hello", Level.ROBUST)
async def _(bench: Bench) -> None:
    """A submit before the hello is refused, never run"""
    session = await bench.connect()
    await session.send("job.submit", {"agent": "echo", "input": {}})
    wire = session.wire
    await wire.until("session.error or a close", lambda: wire.frames or wire.ended)
    await linger(0.2)
    for frame in wire.frames:
        require(frame.type == "session.error", "session.error only", str(frame))
