"""Our client on the official Python runtime, live, and on models of the TypeScript and Go ones."""

import asyncio

import pytest

import arcp
from arcp import events
from arcp.cli.program import execute
from tests.interop.support import logs, only
from tests.support.waiting import collect, first, soon, until

TICKS = ["tick 0", "tick 1", "tick 2"]


@pytest.fixture
async def session(theirs):
    return await theirs.connect()


async def test_the_handshake_gives_agents_and_the_features_of_both(theirs, session):
    assert "echo" in [agent.name for agent in session.agents]
    assert {"subscribe", "cost.budget"} <= session.features
    assert not any(name.startswith("x-vendor.") for name in session.features)
    assert session._exchange.terms.profile.name == theirs.name


async def test_a_bad_token_is_refused_and_the_socket_closed(theirs):
    with pytest.raises(arcp.Unauthenticated):
        await soon(theirs.connect(token="wrong"))


async def test_a_url_without_a_path_means_the_usual_one(theirs):
    session = await theirs.connect(theirs.url.removesuffix("/arcp"))
    assert await soon(session.invoke("echo", 1)) == 1


@only("python", "go")
async def test_another_path_fails_at_once(theirs):
    with pytest.raises(arcp.ARCPError, match=r"404|1008"):
        await soon(theirs.connect(theirs.url + "/other"))


@pytest.mark.parametrize("value", [{"a": [1, "é", None]}, None, 0, ""], ids=repr)
async def test_a_result_is_read_from_either_field(session, value):
    assert await soon(session.invoke("echo", value)) == value


async def test_every_option_travels_in_a_form_that_it_takes(session):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    job = await session.submit(
        "echo",
        1,
        lease={"fs.read": ["/data/**"]},
        budget="USD:5",
        expires_in=600,
        max_runtime=60.5,
        idempotency_key=arcp.ids.new_id("key"),
        trace_id=f"00-{trace.upper()}-00f067aa0ba902b7-01",
    )
    assert (await soon(job.result()), job.trace_id) == (1, trace)
    assert job.lease == {"fs.read": ["/data/**"], "cost.budget": ["USD:5"]}


async def test_an_extension_fails_at_once_and_says_so(session):
    for call in (session.put_artifact(b"x"), session.submit("echo", ttl=5), session.nodes()):
        with pytest.raises(arcp.InvalidRequest, match="does not support"):
            await call


async def test_events_arrive_in_order(session):
    job = await session.submit("ticker", {"n": 3})
    assert (await logs(job), await job) == (TICKS, {"n": 3})


async def test_each_refusal_reaches_its_own_caller(theirs, session, gate):
    running = await session.submit("gated", gate, idempotency_key=gate)
    kinds = {
        "nobody": arcp.AgentNotAvailable,
        "echo@9": arcp.AgentVersionNotAvailable,
        "key": arcp.DuplicateKey,
        "subscribe": arcp.JobNotFound,
    }

    async def call(n):
        match plan[n]:
            case "key":
                return await session.invoke("echo", n, idempotency_key=gate)
            case "subscribe":
                return await session.subscribe(f"job_{n:026d}")
        return await session.invoke(plan[n], n)

    plan = [step for name in kinds for step in (name, "echo")] * 3
    outcomes = await soon(asyncio.gather(*map(call, range(len(plan))), return_exceptions=True))
    found = [type(one) if isinstance(one, Exception) else one for one in outcomes]
    assert found == [kinds.get(name, n) for n, name in enumerate(plan)]
    await theirs.release(gate)
    assert await soon(running.result()) == "through"


async def test_an_agents_error_is_the_jobs(session):
    with pytest.raises(arcp.InternalError) as caught:
        await soon(session.invoke("fail"))
    assert caught.value.retryable
    assert caught.value.job_id


async def test_a_job_past_its_limit_times_out(session):
    with pytest.raises(arcp.Timeout):
        await soon(session.invoke("sleep", {"seconds": 600}, max_runtime=1))


async def test_a_cancel_ends_the_job_in_whichever_form(session, gate):
    job = await session.submit("gated", gate)
    await first(job, events.Log)
    await soon(job.cancel())
    with pytest.raises(arcp.Cancelled):
        await soon(job.result())
    await soon(job.cancel())
    assert await soon(session.invoke("echo", 1)) == 1


async def test_a_cancel_that_comes_too_late_fails_alone(session):
    job = await session.submit("echo", 1)
    for _ in ("it may cross the job's end", "it follows the end"):
        late, other = job.cancel(), session.invoke("echo", 2)
        refusal, value = await soon(asyncio.gather(late, other, return_exceptions=True))
        assert isinstance(refusal, arcp.InvalidRequest)
        assert (value, await job) == (2, 1)


@only("typescript", "go")
async def test_a_refused_cancel_does_not_end_the_job(theirs, session, gate):
    job = await session.submit("gated", gate)
    watched = await (await theirs.connect()).subscribe(job.id)
    with pytest.raises(arcp.PermissionDenied):
        await soon(watched.cancel())
    await theirs.release(gate)
    assert await soon(watched.result()) == "through"


async def test_a_streamed_result_may_end_in_another_encoding(session):
    assert await soon(session.invoke("blob", {"bytes": 200_000})) == b"\xff" * 200_000


async def test_a_listing_needs_few_fields(session):
    job = await session.submit("sleep", {"seconds": 600})
    listed = {info.id: info for info in await collect(session.jobs(status=["pending", "running"]))}
    assert listed[job.id].created_at is not None
    assert (await soon(job.info())).agent == "sleep"


@pytest.mark.parametrize("history", [False, True])
async def test_a_subscription_runs_beside_the_sessions_own_jobs(theirs, session, gate, history):
    job, watcher = await session.submit("gated", gate), await theirs.connect()
    await first(job, events.Log)
    await until(lambda: session._channel._reader._acked)  # an ack must not delete the history
    await soon(watcher.invoke("ticker", {"n": 3}))
    handles = await soon(
        asyncio.gather(*[watcher.subscribe(job.id, history=history) for _ in "12"])
    )
    await soon(watcher.invoke("release", gate))
    for watched in handles:
        assert await logs(watched) == ["before", "after"][0 if history else 1 :]
        assert await watched == "through"
    assert await soon(watcher.invoke("echo", 1)) == 1


async def test_a_finished_job_is_found_only_where_it_is_kept(theirs, session):
    job, watcher = await session.submit("echo", 1), await theirs.connect()
    await soon(job.result())
    if theirs.name == "python":
        assert await soon(await watcher.subscribe(job.id)) == 1
    with pytest.raises(arcp.JobNotFound):
        await soon(await watcher.subscribe(job.id, history=False))


@pytest.mark.parametrize("same_session", [True, False])
async def test_a_repeated_key_follows_the_running_job(theirs, session, gate, same_session):
    job = await session.submit("gated", gate, idempotency_key=gate)
    await first(job, events.Log)
    await asyncio.sleep(0.002)  # one runtime's clock has only milliseconds
    other = session if same_session else await theirs.connect()
    repeat = await other.submit("gated", gate, idempotency_key=gate)
    await first(repeat, events.Log)
    await theirs.release(gate)
    assert (repeat.id, await soon(repeat.result())) == (job.id, "through")
    assert await logs(repeat) == await logs(job) == ["before", "after"]


async def test_a_repeated_key_of_a_finished_job_gives_its_result_or_says_why_not(theirs, gate):
    session = await theirs.connect(request_timeout=4)
    await soon(session.invoke("echo", 1, idempotency_key=gate))
    repeat = soon(session.invoke("echo", 1, idempotency_key=gate))
    if theirs.name == "python":
        assert await repeat == 1
    else:
        with pytest.raises(arcp.JobNotFound, match="will not send the job's end"):
            await repeat


@only("go")
async def test_a_new_key_is_not_taken_for_a_repeat_however_silent_its_job(theirs, gate):
    session = await theirs.connect(request_timeout=2)
    job = await session.submit("gated", gate, idempotency_key=gate)
    await until(lambda: len(theirs.model.of_type("session.list_jobs")) > 1)
    await theirs.release(gate)
    assert await logs(job) == ["before", "after"]
    assert not theirs.model.of_type("job.subscribe")


@only("typescript", "go")
async def test_pings_are_answered(theirs, session):
    (peer,) = theirs.model.sessions.values()
    theirs.model.send(peer, "session.ping", {"nonce": "n1", "sent_at": theirs.model.now()})
    (pong,) = await until(lambda: theirs.model.of_type("session.pong"))
    assert pong["payload"]["ping_nonce"] == "n1"


async def test_acks_spare_the_recent_history_where_they_would_delete_it(theirs, session):
    job = await session.submit("ticker", {"n": 1100})
    await soon(job.result())
    await until(lambda: session._channel._reader._acked > 1100)
    assert await soon(session.invoke("echo", 1)) == 1
    if theirs.model is None:
        assert len(await logs(await (await theirs.connect()).subscribe(job.id))) == 999
    else:
        acked = {"typescript": 1102, "go": 101}[theirs.name]
        acks = [frame["payload"] for frame in theirs.model.of_type("session.ack")]
        assert {"last_processed_seq": acked} in acks


async def test_closing_says_so_in_a_form_that_it_knows_and_leaves_the_job(theirs, session, gate):
    job = await session.submit("gated", gate)
    await first(job, events.Log)
    await soon(session.close())
    if theirs.model is not None:
        known = {"typescript": "session.bye", "go": "session.close"}[theirs.name]
        assert (await until(lambda: theirs.model.of_type(known)))[0]["payload"]["reason"]
    watched = await (await theirs.connect(request_timeout=2)).subscribe(job.id)
    await theirs.release(gate)
    if theirs.name == "typescript":  # it sends nobody the frames of a job whose submitter has left
        with pytest.raises(arcp.Unavailable, match="no longer running"):
            await soon(watched.result())
    else:
        assert await soon(watched.result()) == "through"


async def test_a_frame_over_a_mebibyte_is_never_sent(session):
    with pytest.raises(arcp.InvalidRequest, match="1048576"):
        await session.invoke("echo", "x" * 2**20)
    assert len(await soon(session.invoke("echo", "x" * 1_000_000))) == 1_000_000


@pytest.mark.parametrize(
    ("theirs", "agent", "options", "said"),
    [
        ("python", "echo", {"max_runtime": 86401}, "at most 86400"),
        ("python", "echo", {"idempotency_key": "k" * 257}, "1 to 256"),
        ("python", "two words", {}, "agent names like"),
        ("typescript", "Echo", {}, "agent names like"),
    ],
    indirect=["theirs"],
)
async def test_a_request_beyond_its_limits_is_invalid_and_not_worth_a_retry(
    session, agent, options, said
):
    with pytest.raises(arcp.InvalidRequest, match=said) as caught:
        await soon(session.submit(agent, **options))
    assert not caught.value.retryable
    assert await soon(session.invoke("echo", 1, max_runtime=86400)) == 1


@only("go")
async def test_a_history_has_each_event_once_however_many_have_watched(theirs, session, gate):
    job = await session.submit("stepper", gate)
    handles = []
    for history in (False, True, True):
        handles.append(await (await theirs.connect()).subscribe(job.id, history=history))
        await theirs.release(gate)
    assert [await logs(watched) for watched in handles] == [TICKS[1:], TICKS, TICKS]


@only("typescript")
async def test_the_command_prints_a_running_jobs_events(theirs, session, gate, capfd):
    job = await session.submit("gated", gate)
    await first(job, events.Log)
    arguments = ["logs", job.id, "--url", theirs.url, "--token", "secret"]
    assert await soon(asyncio.to_thread(execute, arguments)) == 0
    assert "before" in capfd.readouterr().out
