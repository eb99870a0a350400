"""Our client on scripts that behave as the Rust SDK's runtime and that of TypeScript 0.1.0 do."""

import pytest

import arcp
from arcp import events
from tests.client.script import Script, entries
from tests.client.voices import ARTIFACT, DATA, URI, Rust, new_id
from tests.support.waiting import collect, soon, until


class TypeScript(Rust):
    """Version 1.0, no numbers, and nacks that name their request in the payload."""

    def frame(self, type, payload, request=None, **envelope):
        frame = super().frame(type, payload, request, **envelope) | {"arcp": "1.0"}
        frame.pop("event_seq", None)
        if type == "nack":
            payload["ack_for"] = frame.pop("correlation_id")
        return frame


async def test_the_dialects_events_arrive_typed(open):
    script, voice, session, peer = await open(Rust)
    job = await script.job(session, peer)
    made = {"artifact_id": ARTIFACT, "uri": URI, "media_type": "a/b", "size": 1}
    sent = {
        "job.started": {"description": "invoking echo"},
        "job.heartbeat": {"sequence": 1, "state": "running"},
        "job.progress": {"current": 1.0, "total": 2.0},
        "metric": {"name": "tokens.used", "value": 3.0, "unit": "tokens", "dims": {"a": 1}},
        "event.emit": {"name": "custom", "data": [1]},
        "artifact.ref": {"artifact": made},
        "stream.chunk": {"sequence": 0, "data": "x"},
        "job.completed": {"result_ref": made},
    }
    await peer.send(*(voice.frame(*frame, job_id=job.id) for frame in sent.items()))
    seen = await collect(job.events())
    ts = seen[0].ts
    assert ts.year == 2030
    assert seen == [
        events.Status("running", "invoking echo", ts=ts),
        events.Progress(1, 2, ts=ts),
        events.Metric("tokens.used", 3, "tokens", {"a": 1}, ts=ts),
        events.Unknown("custom", [1], ts=ts),
        events.ArtifactRef(URI, "a/b", 1, ts=ts),
        events.Unknown("stream.chunk", sent["stream.chunk"], ts=ts),
    ]
    assert await job.result(arcp.ArtifactRef) == arcp.ArtifactRef(URI, None, 1, "a/b")


async def test_a_watched_job_keeps_its_owners_numbers_and_the_highest_is_acknowledged(open):
    script, voice, session, peer = await open(Rust)
    subscribing, request = await script.ask(peer, session.subscribe("job_elsewhere"))
    await peer.send(voice.reply(request))
    # Its history has the owner's acceptance too.
    await peer.send(voice.frame("job.accepted", {"job_id": "job_elsewhere"}, {"id": "msg_owner"}))
    for seq in (40, 47):
        await peer.send(voice.log("job_elsewhere", str(seq)) | {"event_seq": seq})
    await peer.send(voice.result("job_elsewhere") | {"event_seq": 50})
    job = await soon(subscribing)
    assert [event.message for event in await collect(job.events())] == ["40", "47"]
    await until(lambda: {"last_processed_seq": 50} in [frame["payload"] for frame in peer.frames])


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_repeated_key_gets_only_an_acceptance_so_the_client_subscribes(open, allowed):
    script, voice, session, peer = await open(Rust)
    invoking, invoke = await script.ask(peer, session.invoke("echo", idempotency_key="key"))
    await peer.send(voice.reply(invoke, "job_first") | {"idempotency_key": "key"})
    subscribe = await peer.request()
    assert subscribe["payload"] == {"job_id": "job_first", "history": True}
    if allowed:
        await peer.send(voice.reply(subscribe), voice.result("job_first", 1))
        assert await soon(invoking) == 1
    else:
        await peer.send(voice.nack(subscribe, "PERMISSION_DENIED"))
        with pytest.raises(arcp.PermissionDenied):
            await soon(invoking)
    assert entries(session) == 0


async def test_a_finished_job_gives_its_end_also_without_history(open):
    script, voice, session, peer = await open(Rust)
    subscribing, request = await script.ask(peer, session.subscribe("job_done", history=False))
    reply = voice.reply(request)
    reply["payload"]["current_status"] = "completed"
    await peer.send(reply)
    again = await peer.request()
    await peer.send(voice.reply(again), voice.log("job_done", "old"), voice.result("job_done", 1))
    job = await soon(subscribing)
    assert (await soon(job), await collect(job.events())) == (1, [])


async def test_a_job_that_a_dropped_link_has_lost_raises(open):
    script, voice, session, peer = await open(Rust, reconnect=30)
    job = await script.job(session, peer)
    await peer.end(None)
    peer = await script.welcome()
    assert peer.hello["type"] == "session.open"
    await peer.send(voice.nack(await peer.request(), "PERMISSION_DENIED"))
    with pytest.raises(arcp.Unavailable) as raised:
        await soon(job)
    assert raised.value.job_id == job.id


@pytest.mark.parametrize(
    ("reason", "error"),
    [
        ("job is no longer in-flight", arcp.InvalidRequest),
        ("permission denied: not authorized to cancel this job", arcp.PermissionDenied),
        ("no such in-flight job", arcp.JobNotFound),
        ("not_found", arcp.JobNotFound),
        ("already_terminal", arcp.InvalidRequest),
    ],
)
async def test_a_refused_cancel_raises_by_its_reason(open, reason, error):
    script, voice, session, peer = await open(Rust)
    job = await script.job(session, peer)
    cancelling, request = await script.ask(peer, job.cancel())
    await peer.send(voice.frame("cancel.refused", {"target_id": job.id, "reason": reason}, request))
    with pytest.raises(error, match=reason):
        await soon(cancelling)


async def test_a_release_returns_though_it_has_no_reply(open):
    _, _, session, peer = await open(Rust)
    await soon(session.release_artifact(URI))
    assert [frame["type"] for frame in peer.frames[1:]] == ["artifact.release", "ping"]


@pytest.mark.parametrize(
    ("type", "payload", "cause"),
    [
        ("session.challenge", {"challenge": "?"}, "challenge"),
        ("session.unauthenticated", {"code": "UNAUTHENTICATED", "message": "wrong"}, "wrong"),
        ("session.unauthenticated", {"reason": "stale"}, "stale"),
    ],
)
async def test_a_handshake_that_cannot_succeed_fails_at_once(stack, type, payload, cause):
    script = await stack.enter_async_context(Script(Rust()))
    connecting = script.dial()
    peer = await script.greeted()
    await peer.send(script.voice.frame(type, payload, peer.hello))
    with pytest.raises(arcp.Unauthenticated, match=cause):
        await soon(connecting)


async def test_a_value_is_read_under_the_name_that_swift_gives_it(open):
    script, voice, session, peer = await open(TypeScript)
    job = await script.job(session, peer)
    await peer.send(voice.frame("job.completed", {"result": [1]}, job_id=job.id))
    assert await soon(job) == [1]


@pytest.mark.parametrize(
    ("type", "payload", "error"),
    [
        ("tool.result", {"value": 1}, None),
        ("tool.error", {"code": "INTERNAL", "message": "boom"}, arcp.InternalError),
        ("job.cancelled", {"reason": "r", "source": "client"}, arcp.Cancelled),
    ],
)
async def test_typescript_ends_a_job_in_its_own_words(open, type, payload, error):
    script, voice, session, peer = await open(TypeScript)
    job = await script.job(session, peer)
    await peer.send(voice.frame(type, payload, job_id=job.id))
    if error is None:
        assert await soon(job) == 1
    else:
        with pytest.raises(error):
            await soon(job)


async def test_typescript_names_the_refused_request_in_the_payload(open):
    script, voice, session, peer = await open(TypeScript)
    fetching, fetch = await script.ask(peer, session.fetch_artifact(URI))
    submitting, invoke = await script.ask(peer, session.submit("nobody"))
    assert invoke["payload"] == {"tool": "nobody", "arguments": {}}  # it refuses null
    await peer.send(voice.nack(invoke, "UNIMPLEMENTED"), voice.nack(fetch, "NOT_FOUND"))
    with pytest.raises(arcp.AgentNotAvailable):
        await soon(submitting)
    with pytest.raises(arcp.ArtifactNotFound):
        await soon(fetching)


async def test_typescript_has_a_flat_artifact_reference_and_no_budgets(open):
    script, voice, session, peer = await open(TypeScript)
    putting, put = await script.ask(peer, session.put_artifact(DATA))
    id = new_id("art")
    uri = f"arcp://session/{voice.session_id}/artifact/{id}"
    made = {"artifact_id": id, "uri": uri, "media_type": "a/b", "size": len(DATA)}
    await peer.send(voice.frame("artifact.ref", made, put))
    _, fetch = await script.ask(peer, session.fetch_artifact(await soon(putting)))
    assert fetch["payload"] == {"artifact_id": id}
    with pytest.raises(arcp.InvalidRequest, match="does not support"):
        await soon(session.submit("echo", budget="USD:1"))


@pytest.mark.parametrize("manner", ["drops the link", "stays silent"])
async def test_auto_falls_back_to_the_older_dialect(stack, manner, monkeypatch):
    if manner == "stays silent":
        monkeypatch.setattr("arcp.client.channel._PROBE_TIMEOUT", 0.1)
    script = await stack.enter_async_context(Script(Rust()))
    connecting = script.dial(dialect="auto", reconnect=30)
    first = await script.greeted()
    assert first.hello["type"] == "session.hello"
    if manner == "drops the link":
        await first.end(None)
    peer = await script.welcome()
    session = await soon(connecting)
    await first.closed()
    assert (session.dialect, peer.hello["type"]) == ("rfc1", "session.open")
    await peer.end(None)
    assert (await script.welcome()).hello["type"] == "session.open"


async def test_auto_stays_with_v1_where_it_is_answered_even_by_a_refusal(serve):
    served = await serve(tokens={"secret": "alice"})
    assert (await served.connect(token="secret", dialect="auto")).dialect == "v1"
    asked = []
    with pytest.raises(arcp.Unauthenticated):
        await soon(served.connect(token=lambda: asked.append(1) or "wrong", dialect="auto"))
    assert len(asked) == 1


def test_an_unknown_dialect_is_refused_with_the_choices():
    with pytest.raises(arcp.InvalidRequest, match="v1, rfc1, auto"):
        arcp.connect(dialect="v2")
