"""Our client on a model of the Ruby runtime."""

import asyncio
from decimal import Decimal

import pytest

import arcp
from arcp import events
from tests.interop.conftest import Theirs
from tests.interop.peers.ruby_runtime import RubyRuntime
from tests.interop.support import logs
from tests.support.waiting import collect, first, soon, until


@pytest.fixture
async def model(stack):
    return await stack.enter_async_context(RubyRuntime().serve())


@pytest.fixture
def theirs(model, stack):
    return Theirs("ruby", model.url, model, stack)


@pytest.fixture
async def session(theirs):
    return await theirs.connect()


async def resubscribed(model, count=1):
    await until(lambda: len(model.of_type("job.subscribe")) >= count)


async def test_each_hello_proposes_a_session_of_its_own(theirs, model, session):
    with pytest.raises(arcp.Unauthenticated):
        await soon(theirs.connect(token="wrong"))
    assert len({hello["session_id"] for hello in model.of_type("session.hello")}) == 2
    assert "echo" in [agent.name for agent in session.agents]


async def test_each_of_many_submits_gets_its_own_outcome(session):
    async def call(index):
        agent = ("unknown", "fail", "echo", "late", "late")[index % 5]
        try:
            job = await session.submit(agent, index)
            return await job, await logs(job)
        except arcp.ARCPError as error:
            return error.code

    errors = {0: "AGENT_NOT_AVAILABLE", 1: "INTERNAL_ERROR"}
    expected = [errors.get(n % 5, (n, [str(n)] if n % 5 > 2 else [])) for n in range(100)]
    assert await soon(asyncio.gather(*map(call, range(100)))) == expected


async def test_a_cancel_names_its_job_in_the_payload(session):
    job = await session.submit("gated", ["never"])
    await soon(job.cancel())
    with pytest.raises(arcp.Cancelled):
        await soon(job.result())


async def test_a_refused_cancel_is_not_the_end_of_its_job_even_if_it_is_late(model, session):
    job = await session.submit("gated", ["gate"])
    (link,) = model.jobs[job.id].links
    refusal = {"code": "PERMISSION_DENIED", "final_status": "error", "reply_to": "given up"}
    link.send("job.error", refusal, job_id=job.id)
    model.release("gate")
    assert await soon(job.result()) == ["gate"]


@pytest.mark.parametrize("words", [["a", "b"], []], ids=["two", "none"])
async def test_a_stream_is_whole_by_its_size_where_no_chunk_is_marked_last(session, words):
    job = await session.submit("words", {"words": words, "size": len(words)})
    assert (
        await soon(job.result()) == "".join(words) == b"".join(await collect(job.stream())).decode()
    )
    with pytest.raises(arcp.InternalError, match="bytes came of 3"):
        await soon(session.invoke("words", {"words": words, "size": 3}))


async def test_a_lease_travels_as_capabilities_and_is_no_wider(session):
    lease = {"fs.read": ["**"], "tool.call": ["search"], "model.use": ["gpt-*"]}
    for capability in ("fs.read", "tool.call:search"):
        job = await session.submit("authorize", capability, lease=lease)
        assert (job.lease, await soon(job.result())) == (lease, capability)
    with pytest.raises(arcp.PermissionDenied):
        await soon(session.invoke("authorize", "tool.call", lease=lease))


async def test_an_option_alone_asks_for_no_lease(session):
    assert await soon(session.invoke("authorize", "any", max_runtime=5)) == "any"


async def test_a_listing_has_the_whole_budget_and_the_expiry(session):
    job = await session.submit("gated", ["never"], budget=["USD:1", "USD:1.5"], expires_in=60)
    info = await soon(job.info())
    assert (info.status, info.budget) == ("running", {"USD": Decimal("2.5")})
    assert info.expires_at is not None


async def test_a_subscriber_takes_events_with_another_sessions_numbers(theirs, model, session):
    observer = await theirs.connect()
    await soon(session.invoke("ticker", 6))
    await soon(observer.invoke("ticker", 7))
    job = await session.submit("gated", ["a", "b"])
    watched = await observer.subscribe(job.id)
    model.release("a")
    model.release("b")
    assert await logs(watched) == ["a", "b"]
    with pytest.raises(arcp.PermissionDenied):
        await soon(observer.subscribe(job.id))
    # Event 8 of the other session was not this session's next.
    assert observer._channel._reader.last_seq == 7


async def test_a_new_key_and_its_repeat_both_follow_the_job(theirs, model, session):
    job = await session.submit("gated", ["a"], idempotency_key="key")
    again = await (await theirs.connect()).submit("gated", ["a"], idempotency_key="key")
    quiet = await session.submit("late", 1, idempotency_key="other")
    await first(again, events.Log)
    model.release("a")
    assert (await logs(again), await soon(again.result())) == (["a"], ["a"])
    assert (await logs(job), await logs(quiet)) == (["a"], ["1"])


@pytest.mark.parametrize("link", ["closed", "half open", "expired"])
async def test_a_running_job_has_each_event_once_across_a_drop(theirs, model, link, caplog):
    session, proxy = await theirs.behind_proxy()
    await soon(session.invoke("ticker", 2))
    job = await session.submit("gated", ["a", "b", "c"])
    model.holds_closes = link == "half open"
    if link == "expired":
        model.forget_sessions()
        model.jobs[job.id].log.clear()  # Events leave a job's history with age.
    proxy.cut()
    model.release("a")
    await resubscribed(model)
    model.release("b")
    model.release("c")
    assert await logs(job) == ["a", "b", "c"]
    assert await logs(await session.submit("ticker", 1)) == ["tick 0"]
    assert "may have lost events" not in caplog.text
    ids = [hello["session_id"] for hello in model.of_type("session.hello")]
    assert (ids[0] == ids[-1]) == (link != "expired")


async def test_a_job_that_ends_while_the_link_is_down_has_its_result(theirs, model):
    session, proxy = await theirs.behind_proxy()
    job = await session.submit("gated", ["a", "b"])
    proxy.cut()
    model.release("a")
    model.release("b")
    assert (await logs(job), await soon(job.result())) == (["a", "b"], ["a", "b"])


async def test_a_cancel_while_the_link_is_down_is_answered(theirs):
    session, proxy = await theirs.behind_proxy()
    job = await session.submit("gated", ["never"])
    proxy.cut()
    await soon(job.cancel())
    with pytest.raises(arcp.Cancelled):
        await soon(job.result())


async def test_a_job_that_the_old_links_close_takes_away_has_its_result(theirs, model):
    session, proxy = await theirs.behind_proxy(request_timeout=1)
    await session.submit("gated", ["never"])
    model.holds_closes = True
    proxy.cut()
    await resubscribed(model)
    job = await session.submit("gated", ["a"])
    model.notice_closes()
    model.release("a")
    assert await soon(job.result()) == ["a"]


async def test_a_job_that_ends_just_after_the_resume_has_its_result(theirs, model):
    def finish():
        model.after_resume = lambda: None
        model.release("b")
        model.release("c")

    session, proxy = await theirs.behind_proxy()
    job = await session.submit("gated", ["a", "b", "c"])
    model.after_resume = finish
    proxy.cut()
    model.release("a")
    assert (await logs(job), await soon(job.result())) == (["a", "b", "c"], ["a", "b", "c"])
    assert len(model.of_type("session.hello")) == 3


async def test_a_job_that_no_resume_brings_is_sought_only_once(theirs, model):
    session, proxy = await theirs.behind_proxy()
    job = await session.submit("gated", ["never"])
    model.jobs[job.id].status = "success"
    proxy.cut()
    with pytest.raises(arcp.Unavailable, match="will not send"):
        await soon(job.result())
    assert len(model.of_type("session.hello")) == 3
