"""Our client across a dropped link to runtimes that lose jobs there."""

import asyncio

import pytest

import arcp
from arcp import events
from arcp.client.compat import ordering
from tests.interop.support import logs, only
from tests.support.waiting import collect, first, soon, until

TICKS = ["tick 0", "tick 1", "tick 2"]


async def logged(job, message):
    async def wait():
        async for event in job.events():
            if event.kind == "log" and event.message == message:
                return

    await soon(wait())


async def cut_and_return(session, proxy):
    """Returns once the session is back and has attached to its jobs again."""
    link = session._exchange.link
    proxy.cut()
    await until(lambda: session._exchange.ready and session._exchange.link is not link)
    for _ in ("a ping", "then a subscription"):
        await soon(session.invoke("echo"))


@pytest.mark.parametrize(
    ("theirs", "role"),
    [
        (name, role)
        for name in ("python", "typescript", "go")
        for role in ("submitter", "observer", "observer from now")
        if (name, role) != ("typescript", "submitter")  # it sends nobody that job's frames
    ],
    indirect=["theirs"],
)
async def test_a_running_job_is_followed_across_drops_with_each_event_once(theirs, gate, role):
    session, proxy = await theirs.behind_proxy()
    owner = session if role == "submitter" else await theirs.connect()
    job = await owner.submit("stepper", gate)
    await logged(job, "tick 0")
    if role != "submitter":
        job = await session.subscribe(job.id, history=role == "observer")
    for tick in TICKS[1:]:
        await cut_and_return(session, proxy)
        await theirs.release(gate)
        await logged(job, tick)
    await cut_and_return(session, proxy)
    await theirs.release(gate)
    assert await soon(job.result()) == "through"
    assert await logs(job) == TICKS[role == "observer from now" :]


async def test_what_was_sent_into_a_dead_link_is_replayed(theirs, gate):
    session, proxy = await theirs.behind_proxy()
    job = await session.submit("gated", gate)
    await first(job, events.Log)
    watched = await (await theirs.connect()).subscribe(job.id)
    proxy.stall()
    await theirs.release(gate)
    await soon(watched.result())
    proxy.cut()
    assert (await logs(job), await job) == (["before", "after"], "through")


@only("typescript")
async def test_a_resume_with_nothing_to_replay_is_tried_again_one_frame_back(theirs):
    session, proxy = await theirs.behind_proxy()
    await soon(session.invoke("echo"))
    await cut_and_return(session, proxy)
    hellos = [frame["payload"] for frame in theirs.model.of_type("session.hello")]
    assert [hello["resume"]["last_event_seq"] for hello in hellos[1:]] == [2, 1]


@only("go")
@pytest.mark.parametrize("history", ["whole", "trimmed"])
async def test_a_refused_resume_is_made_up_for_by_a_subscription(theirs, gate, history):
    session, proxy = await theirs.behind_proxy()
    job = await session.submit("stepper", gate)
    await logged(job, "tick 0")
    proxy.stall()
    await theirs.release(gate)
    owner = theirs.model.jobs[job.id].owner
    owner.token = "forgotten"
    if history == "trimmed":
        del owner.log[:-1]
    await cut_and_return(session, proxy)
    for _ in range(2):
        await theirs.release(gate)
    assert (await logs(job), await job) == (TICKS, "through")


@only("python", "typescript")
async def test_a_job_that_ends_while_the_link_is_down_is_reported_lost(theirs, gate):
    session, proxy = await theirs.behind_proxy()
    job, watcher = await session.submit("gated", gate, idempotency_key=gate), await theirs.connect()

    async def ended():
        return job.id not in [info.id async for info in watcher.jobs(status="running")]

    await first(job, events.Log)
    proxy.refusing = True
    proxy.cut()
    await until(lambda: not session._exchange.ready)
    await theirs.release(gate)
    await until(ended)
    proxy.refusing = False
    with pytest.raises(arcp.Unavailable, match="will not send the job's end") as caught:
        await soon(job.result())
    assert caught.value.job_id == job.id
    if theirs.name == "python":
        assert await soon(session.invoke("gated", gate, idempotency_key=gate)) == "through"
    assert await soon(session.invoke("echo", 1)) == 1


@only("typescript", "go")
async def test_a_job_whose_frames_stop_is_given_up_once_it_has_ended(theirs, gate):
    session, proxy = await theirs.behind_proxy(request_timeout=2)
    job = await session.submit("gated", gate)
    for _ in range(2):
        await cut_and_return(session, proxy)
    waiting = asyncio.ensure_future(job.result())
    await until(lambda: len(theirs.model.of_type("session.list_jobs")) > 1)
    assert not waiting.done()
    if theirs.name == "go":  # the other does this by itself
        theirs.model.publish = lambda *frame: None
    theirs.model.gates[gate].release()
    with pytest.raises(arcp.Unavailable, match="no longer running"):
        await soon(waiting)
    assert [event.kind for event in job._feed.read(0)].count("log") == 1


@only("typescript")
async def test_without_subscriptions_a_job_that_a_resume_loses_is_given_up(theirs, gate):
    theirs.model.features = ["heartbeat"]
    session, proxy = await theirs.behind_proxy(request_timeout=2)
    job = await session.submit("gated", gate)
    proxy.cut()
    with pytest.raises(arcp.Unavailable, match="no subscriptions"):
        await soon(job.result())


@only("typescript")
async def test_a_history_that_always_breaks_the_link_is_not_asked_for_without_end(theirs, gate):
    def overflow(session, job, reply, history):
        theirs.model.replay(session, job, history)
        theirs.model.hang_up(session, 1011)

    session, proxy = await theirs.behind_proxy()
    job = await session.subscribe((await (await theirs.connect()).submit("gated", gate)).id)
    await first(job, events.Log)
    theirs.model.subscribe = overflow
    proxy.cut()
    with pytest.raises(arcp.Unavailable, match="each time"):
        await soon(job.result())


async def test_a_subscription_that_a_drop_interrupts_is_made_once(theirs, gate):
    job = await (await theirs.connect()).submit("gated", gate)
    session, proxy = await theirs.behind_proxy()
    proxy.stall()
    asking = asyncio.ensure_future(session.subscribe(job.id))
    await until(lambda: any(session._exchange.table.unanswered()))
    proxy.cut()
    watched = await soon(asking)
    await theirs.release(gate)
    assert await logs(watched) == ["before", "after"]


async def test_an_unanswered_submit_is_not_sent_again(theirs):
    session, proxy = await theirs.behind_proxy()
    proxy.stall()
    call = asyncio.ensure_future(session.invoke("echo"))
    await until(lambda: any(session._exchange.table.unanswered()))
    proxy.cut()
    with pytest.raises(arcp.Unavailable, match="may or may not") as caught:
        await soon(call)
    assert caught.value.details["idempotency_key"]


@only("typescript")
async def test_a_request_whose_reply_was_lost_is_asked_again_under_a_new_id(theirs):
    session, proxy = await theirs.behind_proxy()
    model = theirs.model

    def lose_the_reply(*request):
        del model.on_session_list_jobs
        proxy.cut()

    model.on_session_list_jobs = lose_the_reply
    assert await collect(session.jobs()) == []


@only("typescript", "go")
@pytest.mark.parametrize("code", [None, 1009])
async def test_a_close_for_a_passing_fault_does_not_end_the_session(theirs, code):
    session = await theirs.connect()
    (peer,) = theirs.model.sessions.values()
    theirs.model.hang_up(peer, code)
    await until(lambda: len(theirs.model.of_type("session.hello")) > 1)
    assert await soon(session.invoke("echo", 1)) == 1


@only("typescript")
async def test_a_refusal_that_a_resume_replays_answers_no_new_submit(theirs):
    session, proxy = await theirs.behind_proxy()
    model, refuse = theirs.model, theirs.model.refuse

    def refuse_unheard(*refusal):
        proxy.refusing = True
        proxy.cut()
        refuse(*refusal)

    model.refuse = refuse_unheard
    lost = asyncio.ensure_future(session.invoke("nobody"))
    await until(lambda: not session._exchange.ready)
    calls = asyncio.gather(*[session.invoke("echo", n) for n in range(2)])
    proxy.refusing = False
    assert await soon(calls) == [0, 1]
    with pytest.raises(arcp.Unavailable):
        await soon(lost)


@only("typescript")
async def test_a_job_that_a_drop_strands_is_given_up_though_it_is_listed(theirs, gate):
    session, proxy = await theirs.behind_proxy()
    job = await session.submit("gated", gate)
    session._exchange.request_timeout = 1
    theirs.model.heartbeat = 0.33
    proxy.cut()
    with pytest.raises(arcp.Unavailable, match="may still be running"):
        await soon(job.result())
    assert job.id in theirs.model.jobs


@only("go")
async def test_frames_that_swap_places_are_put_in_order_on_the_same_link(theirs, gate):
    session = await theirs.connect(reconnect=False)
    model, held = theirs.model, []
    job = await session.submit("stepper", gate)
    await first(job, events.Log)
    model.write = lambda *frame: held.append(frame)
    for _ in TICKS:
        model.gates[gate].release()
    await until(lambda: len(held) == 3)
    del model.write
    for index in (2, 1, 1, 0):  # a frame can come both live and in a resume's replay
        model.write(*held[index])
    assert (await logs(job), await job) == (TICKS, "through")


@only("go")
async def test_a_gap_that_no_resume_can_fill_is_passed_over(theirs, gate, monkeypatch, caplog):
    monkeypatch.setattr(ordering, "GRACE", 0.02)
    session = await theirs.connect()
    job = await session.submit("gated", gate)
    await first(job, events.Log)
    theirs.model.jobs[job.id].owner.seq += 1  # as a rotation does while the link is down
    await theirs.release(gate)
    assert (await logs(job), await job) == (["before", "after"], "through")
    assert "never sent its events 2 to 2" in caplog.text


@only("go")
async def test_a_history_that_a_drop_interrupts_is_asked_for_again(theirs, gate):
    job = await (await theirs.connect()).submit("gated", gate)
    session, proxy = await theirs.behind_proxy()
    theirs.model.on_session_ping = lambda *ping: None
    watched = await session.subscribe(job.id)
    await until(lambda: theirs.model.of_type("session.ping") and session._channel._reader.last_seq)
    del theirs.model.on_session_ping
    await cut_and_return(session, proxy)
    await theirs.release(gate)
    assert await logs(watched) == ["before", "after"]


@only("go")
async def test_many_gaps_cost_one_wait(theirs, gate, monkeypatch):
    monkeypatch.setattr(ordering, "GRACE", 0.1)
    session = await theirs.connect()
    job = await session.submit("gated", gate)
    await first(job, events.Log)
    running = theirs.model.jobs[job.id]
    for _ in range(600):
        running.owner.seq += 1
        theirs.model.emit(running, "thought", {"text": "on"})
    theirs.model.gates[gate].release()
    assert await soon(job.result()) == "through"


@only("typescript")
@pytest.mark.parametrize("refused", ["cancel", "key"])
async def test_a_refusal_that_a_resume_replays_does_not_end_the_job_it_names(theirs, gate, refused):
    owned = await (await theirs.connect()).submit("gated", gate, idempotency_key=gate)
    session, proxy = await theirs.behind_proxy()
    job, model = await session.subscribe(owned.id), theirs.model

    def refuse_unheard(*refusal):
        del model.refuse
        proxy.cut()
        model.refuse(*refusal)

    model.refuse = refuse_unheard
    call = job.cancel() if refused == "cancel" else session.submit("echo", idempotency_key=gate)
    with pytest.raises(arcp.PermissionDenied if refused == "cancel" else arcp.Unavailable):
        await soon(call)
    await cut_and_return(session, proxy)
    await theirs.release(gate)
    assert await soon(job.result()) == "through"


async def test_a_key_that_is_repeated_while_the_link_is_down_follows_its_job(theirs, gate):
    await first(
        await (await theirs.connect()).submit("gated", gate, idempotency_key=gate), events.Log
    )
    session, proxy = await theirs.behind_proxy()
    proxy.refusing = True
    proxy.cut()
    await until(lambda: not session._exchange.ready)
    repeat = asyncio.ensure_future(session.submit("gated", gate, idempotency_key=gate))
    await until(lambda: len(session._exchange.table))
    proxy.refusing = False
    job = await soon(repeat)
    await logged(job, "before")
    await theirs.release(gate)
    assert await soon(job.result()) == "through"
