import hmac
import ssl
import subprocess
import sys
import time
from datetime import datetime

import pytest
import trustme

import arcp
from arcp import Principal, events
from arcp.ids import new_id
from arcp.testing import ManualClock, sample_runtime
from arcp.wire import features
from tests.support.raw import Raw
from tests.support.waiting import collect, first, soon

TOKENS = {"alice-token": "alice", "bob-token": "bob"}


@pytest.mark.parametrize(
    "auth",
    [
        None,
        {"scheme": "none"},
        {"scheme": "none", "token": "alice-token"},
        *({"scheme": "bearer", "token": one} for one in ("", " ", "alice", "alice-token ", "é")),
    ],
    ids=ascii,
)
async def test_a_hello_without_a_known_token_is_refused(serve, auth):
    raw = await (await serve(tokens=TOKENS)).raw(hello=False)
    assert (await raw.hello(auth=auth))["payload"]["code"] == "UNAUTHENTICATED"
    await soon(raw.socket.wait_closed())


@pytest.mark.parametrize("token", ["alice-token", "x"])
async def test_every_token_is_compared_in_full_whichever_is_offered(serve, monkeypatch, token):
    sizes, compare = [], hmac.compare_digest
    monkeypatch.setattr(
        hmac, "compare_digest", lambda a, b: sizes.append((len(a), len(b))) or compare(a, b)
    )
    await (await (await serve(tokens=TOKENS)).raw(hello=False)).hello(token)
    assert sizes == [(32, 32)] * len(TOKENS)


async def test_a_callable_is_asked_about_what_is_no_static_token(stage):
    async def auth(token):
        return Principal("carol", {"team": "red"}) if token == "carol-token" else None

    def policy(principal):
        return arcp.Policy(lease={"tool.call": [principal.claims.get("team", "none")]})

    stage = await stage(tokens=TOKENS, auth=auth, policy=policy, token="carol-token")
    held = await stage.start(lease={"tool.call": ["*"]})
    assert (held.ctx.principal, held.ctx.lease) == ("carol", {"tool.call": ["red"]})
    await stage.served.connect(token="bob-token")
    with pytest.raises(arcp.Unauthenticated):
        await stage.served.connect(token="other")


async def forgets_to_await(token):
    return forgets_to_await(token)


BROKEN = {
    "raises": {}.__getitem__,
    "true": lambda token: True,
    "text": lambda token: "invalid token",
    "an error": lambda token: arcp.Unauthenticated("no"),
    "a generator": lambda token: (yield Principal("alice")),
    "a coroutine": forgets_to_await,
}


@pytest.mark.parametrize("auth", BROKEN.values(), ids=BROKEN)
async def test_a_broken_callable_lets_nobody_in_and_logs_no_token(serve, auth, caplog):
    with pytest.raises(arcp.InternalError):
        await (await serve(auth=auth)).connect(token="private-token", reconnect=False)
    assert "the auth callable failed" in caplog.text and "private-token" not in caplog.text


async def test_an_expired_token_submits_nothing_more_but_its_jobs_go_on(stage):
    clock = ManualClock()
    tokens = {"token": Principal("alice", expires_at=clock.now() + 60)}
    stage = await stage(tokens=tokens, clock=clock, token="token")
    held, raw = (
        await stage.start(lease={"agent.delegate": ["*"]}),
        await stage.served.raw(token="token"),
    )
    clock.advance(60)
    for attempt in (stage.session.submit("echo"), stage.served.connect(token="token")):
        with pytest.raises(arcp.Unauthenticated, match="expired"):
            await attempt
    resumer = await stage.served.raw(hello=False)
    await resumer.send("session.resume", {"resume_token": raw.token, "last_event_seq": 0})
    assert (await resumer.welcome())["payload"]["code"] == "UNAUTHENTICATED"
    held.end(await soon(await held.ctx.delegate("echo", 1)))
    assert await soon(held.job) == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda: Principal(""),
        lambda: Principal("two\nlines"),
        lambda: Principal("a", expires_at=float("nan")),
        lambda: Principal("a", expires_at="2999-01-01"),
        lambda: Principal("a", expires_at=datetime.fromtimestamp(time.time())),
        lambda: arcp.Runtime(tokens={" ": "alice"}),
        lambda: arcp.Runtime(tokens={"Bearer ": "alice"}),
        lambda: arcp.Runtime(tokens={"same\n": "alice", "same": "bob"}),
        lambda: arcp.Runtime(tokens=["secret"]),
        lambda: arcp.Runtime(auth="secret"),
        lambda: arcp.Runtime(tokens={None: "alice"}),
    ],
)
def test_an_identity_that_cannot_be_checked_is_refused(build):
    with pytest.raises(arcp.InvalidRequest):
        build()


async def test_no_operation_reaches_another_principals_work(serve, store):
    async def keeper(_, ctx):
        await ctx.put_artifact(b"private")
        return await ctx.ask("private?")

    async def fetcher(uri, ctx):
        return await ctx.fetch_artifact(uri)

    served = await serve(keeper, fetcher, store=store, tokens=TOKENS, max_running=1)
    alice, bob = [await served.connect(token=token) for token in TOKENS]
    parked = await alice.submit("keeper", idempotency_key="shared")
    question = await first(parked, events.InputRequired)
    made = await first(parked, events.ArtifactRef)
    uploaded = await alice.put_artifact(b"private")
    finished = await alice.submit("echo", "private")
    await soon(finished)

    async def refused(attempt, error):
        with pytest.raises(error):
            await soon(attempt)

    for ref in (made.uri, uploaded.uri):
        await refused(bob.fetch_artifact(ref), arcp.ArtifactNotFound)
        await refused(bob.release_artifact(ref), arcp.ArtifactNotFound)
        await refused(bob.invoke("fetcher", ref), arcp.ArtifactNotFound)
    assert await soon(bob.invoke("echo", "his", idempotency_key="shared")) == "his"

    running, queued = [await alice.submit("sleep", {"seconds": 600}) for _ in range(2)]
    raw = await served.raw(token="bob-token", features=features.ALL)

    async def refusal(kind, payload, job_id):
        await raw.send(kind, payload | {"filter": {"job_id": job_id}}, job_id=job_id)
        error = (await raw.read())["payload"]
        return error["code"], error["message"].replace(job_id, ""), error.get("details")

    for job in (parked, finished, running, queued):
        for kind, payload in [
            ("job.subscribe", {"job_id": job.id, "history": True}),
            ("job.subscribe", {"job_id": job.id, "reattach": True, "submitter": True}),
        ]:
            assert (await refusal(kind, payload, job.id))[0] == "PERMISSION_DENIED"
        for kind, payload in [
            ("session.list_jobs", {}),
            ("job.cancel", {}),
            (features.VENDOR + "answer", {"question_id": question.request_id, "value": "his"}),
            (features.VENDOR + "send", {"message_id": "1", "value": "his"}),
        ]:
            never_used = await refusal(kind, payload, new_id("job"))
            assert await refusal(kind, payload, job.id) == never_used
            assert never_used[0] == "JOB_NOT_FOUND"
    assert {job.principal for job in await collect(bob.jobs())} == {"bob"}

    theirs, resumer = await served.raw(token="alice-token"), await served.raw(hello=False)
    resume = {"session_id": theirs.session_id, "resume_token": theirs.token, "last_event_seq": 0}
    assert (await resumer.hello("bob-token", resume=resume))["payload"]["code"] == "UNAUTHENTICATED"
    await theirs.settle()

    statuses = [(await job.info()).status for job in (parked, finished, running, queued)]
    assert statuses == ["input_required", "success", "running", "pending"]
    assert [await alice.fetch_artifact(ref) for ref in (made, uploaded)] == [b"private"] * 2


@pytest.mark.parametrize("ended", [False, True], ids=["followed", "replayed"])
async def test_a_resume_does_not_go_on_watching_what_the_policy_now_hides(serve, ended):
    watched = ["alice"]
    served = await serve(tokens=TOKENS, policy=lambda _: arcp.Policy(watch=watched))
    job = await (await served.connect(token="alice-token")).submit("sleep", {"seconds": 600})
    bob = await served.raw(token="bob-token")
    await bob.send("job.subscribe", {"job_id": job.id})
    await bob.expect("job.subscribed")
    if ended:
        await job.cancel()
        await bob.expect("job.error")
    bob = await served.raw(
        token="bob-token", resume={"resume_token": bob.token, "last_event_seq": 0}
    )
    watched.clear()
    again = await served.raw(hello=False)
    await again.send("session.resume", {"resume_token": bob.token, "last_event_seq": 0})
    assert (await again.read())["payload"].get("code") == "RESUME_WINDOW_EXPIRED"


async def test_a_stranger_cannot_tell_that_a_session_holds_an_expired_job(serve):
    clock = ManualClock()
    served = await serve(tokens=TOKENS, clock=clock, ttl=10)
    alice, bob = [await served.raw(token=token, features=features.ALL) for token in TOKENS]
    job_id = (await alice.submit("echo"))["job_id"]
    await alice.expect("job.result")
    clock.advance(10)
    for raw, code in [(alice, None), (bob, "JOB_NOT_FOUND")]:
        await raw.send("job.subscribe", {"job_id": job_id, "reattach": True})
        assert (await raw.read())["payload"].get("code") == code


@pytest.mark.parametrize("control", [False, True])
async def test_a_subscriber_cancels_only_if_it_negotiated_control(serve, control):
    served = await serve()
    job = await (await served.connect()).submit("sleep", {"seconds": 600})
    raw = await served.raw(**{"features": features.ALL} if control else {})
    await raw.send("job.subscribe", {"job_id": job.id})
    await raw.expect("job.subscribed")
    await raw.send("job.cancel", job_id=job.id)
    reply = await raw.expect("job.cancelled", "session.error")
    assert reply["payload"].get("code") == (None if control else "PERMISSION_DENIED")
    assert (await job.info()).status == ("cancelled" if control else "running")


def test_one_id_says_nothing_of_the_next():
    tails = [new_id("job")[-16:] for _ in range(2000)]
    assert all(len({tail[place] for tail in tails}) == 32 for place in range(16))


def test_a_forked_process_draws_ids_of_its_own():
    program = """
import os
from arcp.ids import new_trace_id
new_trace_id()
child = os.fork()
os.write(1, f"{new_trace_id()} ".encode())
if child:
    os.waitpid(child, 0)
"""
    drawn = subprocess.check_output([sys.executable, "-c", program], timeout=60).split()
    assert len(set(drawn)) == 2


@pytest.fixture
async def secure(stack):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    runtime = sample_runtime(tokens=TOKENS)
    server = await stack.enter_async_context(runtime.serve("127.0.0.1", 0, context))
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)
    return server.url, trusting


async def test_a_session_over_tls_carries_large_results(secure):
    url, trusting = secure
    assert url.startswith("wss://")
    async with arcp.connect(url, token="alice-token", ssl=trusting) as session:
        assert len(await soon(session.invoke("blob", {"bytes": 3_000_000}))) == 3_000_000


@pytest.mark.parametrize("fault", ["unknown authority", "another name", "no TLS"])
async def test_no_session_opens_unless_the_certificate_is_verified(secure, fault):
    url, trusting = secure
    wrong_url, context, cause = {
        "unknown authority": (url, None, "certificate"),
        "another name": (url.replace("127.0.0.1", "localhost"), trusting, "certificate"),
        "no TLS": (url.replace("wss", "ws"), None, "127.0.0.1"),
    }[fault]
    with pytest.raises(arcp.Unavailable, match=cause):
        await soon(arcp.connect(wrong_url, token="alice-token", ssl=context))
    async with arcp.connect(url, token="alice-token", ssl=trusting) as session:
        assert await soon(session.invoke("echo", 1)) == 1


ALICE = {"tokens": {"first": "alice"}}
BY_CALLABLE = {"auth": lambda token: arcp.Principal("alice")}


@pytest.mark.parametrize(
    ("before", "after", "welcome"),
    [
        (ALICE, ALICE, True),
        (ALICE, {"tokens": {"second": "alice", "first": "alice"}}, True),
        (ALICE, {"tokens": {"other": "bob"}}, False),
        (ALICE, {"tokens": {"second": "alice"}}, False),
        (ALICE, {"tokens": {"first": "bob"}}, False),
        (ALICE, BY_CALLABLE, False),
        (ALICE, {}, False),
        (BY_CALLABLE, BY_CALLABLE, True),
        (BY_CALLABLE, ALICE, False),
        ({}, {"tokens": {"first": "local"}}, False),
        ({}, BY_CALLABLE, False),
    ],
)
async def test_a_resume_without_a_hello_needs_its_token_to_be_valid_still(
    serve, sqlite_store, before, after, welcome
):
    async with arcp.Runtime(store=sqlite_store, **before).serve("127.0.0.1", 0) as server:
        raw = await Raw.open(server.url)
        await raw.hello(token="first")
        await raw.close()
    served = await serve(store=sqlite_store, **after)
    for _ in range(2 if welcome else 1):  # the proof follows the rotating resume token
        asked = {"resume_token": raw.token, "last_event_seq": 0}
        raw = await served.raw(hello=False)
        await raw.send("session.resume", asked)
        answer = await raw.welcome()
        assert answer["payload"].get("code") == (None if welcome else "UNAUTHENTICATED")
