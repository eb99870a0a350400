"""Models of the TypeScript and Go clients on our runtime. No frame may upset them."""

import asyncio

import pytest

import arcp
from tests.interop.peers.clients import Failed, resume
from tests.interop.peers.frames import now
from tests.support.waiting import until

BUDGET = {"cost.budget": ["USD:5.00"]}


def numbered(client):
    return [(frame["type"], frame["event_seq"]) for frame in client.frames if "event_seq" in frame]


async def test_the_handshake_agrees_on_features_and_lists_versioned_agents(client):
    capabilities = client.welcome["capabilities"]
    assert {"heartbeat", "subscribe", "cost.budget"} <= set(capabilities["features"])
    assert set(capabilities["features"]) <= set(client.features)
    assert {"name": "versioned", "versions": ["1", "2"], "default": "1"} in capabilities["agents"]


async def test_a_bad_token_gets_an_error_that_it_can_read(connect):
    with pytest.raises(Failed, match="UNAUTHENTICATED"):
        await connect(token="wrong")


@pytest.mark.parametrize(
    "value", [{"a": [1, "é", None]}, "x" * 400_000, "x" * 900_000], ids=["small", "large", "huge"]
)
async def test_the_result_is_in_the_field_that_it_reads(client, value):
    assert await client.result(await client.submit("echo", value)) == value


async def test_a_budget_comes_back_as_numbers(client):
    job = await client.submit("echo", 1, lease_request=BUDGET)
    assert (job.reply["budget"], await client.result(job)) == ({"USD": 5}, 1)


@pytest.mark.parametrize(("agent", "count"), [("ticker", 3), ("progress", 4)])
async def test_events_arrive_in_order(client, agent, count):
    job = await client.submit(agent, {"n": 3})
    assert await client.result(job) == {"n": 3}
    assert len(job.events) == count == client.last_seq - 1


async def test_an_unknown_agent_fails_the_submit(client):
    with pytest.raises(Failed, match="AGENT_NOT_AVAILABLE"):
        await client.submit("nobody")


@pytest.mark.parametrize(
    ("agent", "input", "code"),
    [
        ("nobody", 1, "AGENT_NOT_AVAILABLE"),
        ("echo@9", 1, "AGENT_VERSION_NOT_AVAILABLE"),
        ("echo", 1, "DUPLICATE_KEY"),
        ("ticker", {"n": -1}, "INVALID_REQUEST"),
    ],
)
async def test_a_refused_submit_spares_the_jobs_in_flight(client, gate, agent, input, code):
    running = await client.submit("gated", gate, idempotency_key="DUPLICATE_KEY")
    with pytest.raises(Failed, match=code):
        await client.result(await client.submit(agent, input, idempotency_key=code))
    await client.submit("release", gate)
    assert await client.result(running) == "through"


async def test_submits_are_answered_in_their_order(client):
    async def invoke(n):
        try:
            return await client.result(await client.submit("nobody" if n % 5 == 4 else "echo", n))
        except Failed as failure:
            return str(failure)

    expected = ["AGENT_NOT_AVAILABLE" if n % 5 == 4 else n for n in range(20)]
    assert await asyncio.gather(*map(invoke, range(20))) == expected


async def test_a_child_never_answers_a_submit(client):
    async def keep_delegating():
        for _ in range(10):
            job = await client.submit("delegator", {}, lease_request={"agent.delegate": ["echo*"]})
            assert job.reply["agent"].startswith("delegator")
            jobs.append(job)

    jobs = []
    await asyncio.gather(*[keep_delegating() for _ in range(3)])
    assert [await client.result(job) for job in jobs] == [{"outcome": "ok"}] * 30


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("boom"),
        arcp.ARCPError("of its own", code="OUT_OF_CHEESE"),
        arcp.InternalError("for good", retryable=False),
        arcp.InternalError(""),
    ],
    ids=repr,
)
async def test_any_failure_of_an_agent_is_one_that_it_can_read(serve, connect, error):
    async def raiser(input):
        raise error

    client = await connect((await serve(raiser)).url)
    with pytest.raises(Failed, match="INTERNAL_ERROR"):
        await client.result(await client.submit("raiser"))


async def test_a_cancel_is_confirmed_and_ends_the_job(client):
    job = await client.submit("sleep", {"seconds": 600})
    await client.send("job.cancel", {}, job_id=job.job_id)
    with pytest.raises(Failed, match="CANCELLED"):
        await client.result(job)
    assert job.end["final_status"] == "cancelled"
    assert [frame["type"] for frame in client.frames[-2:]] == ["job.cancelled", "job.error"]


async def test_a_streamed_result_comes_in_small_chunks(client):
    job = await client.submit("blob", {"bytes": 3_000_000})
    await client.result(job)
    assert len(job.data()) == job.end["result_size"] == 3_000_000
    assert max(len(chunk["data"]) for chunk in job.chunks()) <= 256 * 1024 * 4 // 3 + 4


@pytest.mark.parametrize("pieces", [("é", b"\xff"), (b"\xff", "é"), (b"\xff",), ("é",)], ids=repr)
async def test_a_streamed_result_keeps_to_one_encoding(serve, connect, pieces):
    async def writer(input, ctx):
        for piece in pieces:
            await ctx.write(piece)

    client = await connect((await serve(writer)).url)
    job = await client.submit("writer")
    await until(lambda: job.end)
    assert len({chunk["encoding"] for chunk in job.chunks()}) == 1


async def test_a_listing_has_the_fields_of_every_sdk(client):
    job = await client.submit("sleep", {"seconds": 600})
    page = await client.request("session.list_jobs", filter={"status": ["pending", "running"]})
    (entry,) = page.reply["jobs"]
    assert (entry["job_id"], entry["submitted_at"]) == (job.job_id, entry["created_at"])


@pytest.mark.parametrize("history", [False, True])
async def test_a_subscription_is_answered_first_and_numbered_in_its_session(
    connect, client, gate, history
):
    job, watcher = await client.submit("gated", gate), await connect()
    await until(job.logs)
    await watcher.result(await watcher.submit("echo"))
    watched = await watcher.request("job.subscribe", job_id=job.job_id, history=history)
    await client.submit("release", gate)
    assert await watcher.result(watched) == "through"
    assert watched.logs() == ["before", "after"][0 if history else 1 :]
    assert watcher.frames[3]["type"] == "job.subscribed"


async def test_a_finished_job_can_be_subscribed_to(connect, client):
    job, watcher = await client.submit("echo", 1), await connect()
    await client.result(job)
    assert await watcher.result(await watcher.request("job.subscribe", job_id=job.job_id)) == 1


@pytest.mark.parametrize("seq", [1, 4], ids=["with a replay", "with nothing to replay"])
async def test_a_resume_replays_what_was_missed(connect, client, seq):
    await client.result(await client.submit("ticker", {"n": 3}))
    await client.drop()
    again = await resume(connect, client, seq)
    await again.result(await again.submit("echo"))
    assert numbered(again) == [*numbered(client)[seq:], ("job.result", 5)]


async def test_a_resume_takes_over_a_running_job_from_an_open_socket(connect, client, gate):
    job = await client.submit("gated", gate)
    await until(job.logs)
    again = await resume(connect, client, 1)
    again.jobs[job.job_id] = job
    await client.closed()
    await again.submit("release", gate)
    assert (await again.result(job), job.logs()) == ("through", ["before", "after"])


@pytest.mark.parametrize("finished", [True, False])
async def test_a_repeated_key_gets_the_end_of_the_first_job(connect, client, gate, finished):
    first, other = await client.submit("gated", gate, idempotency_key="k"), await connect()
    if finished:
        await client.submit("release", gate)
        await client.result(first)
    repeat = await other.submit("gated", gate, idempotency_key="k")
    await client.submit("release", gate)
    assert (repeat.job_id, await other.result(repeat)) == (first.job_id, "through")


async def test_a_ping_is_answered(client):
    pong = await client.request("session.ping", nonce="n1", sent_at=now(9))
    assert pong.reply["ping_nonce"] == "n1"


async def test_the_runtime_pings_and_keeps_a_client_that_answers(serve, connect):
    client = await connect((await serve(heartbeat=1)).url)
    await until(lambda: "session.ping" in [frame["type"] for frame in client.frames])
    assert await client.result(await client.submit("echo", 1)) == 1


async def test_an_ack_has_no_reply(client):
    await client.result(await client.submit("echo"))
    await client.send("session.ack", {"last_processed_seq": 1})
    await client.result(await client.submit("echo"))
    assert len(client.frames) == 5


async def test_its_farewell_closes_the_socket(client):
    await client.send(client.farewell, {})
    await client.closed()
    confirmed = ["session.closed"] if client.farewell == "session.close" else []
    assert [frame["type"] for frame in client.frames[1:]] == confirmed
    assert client.socket.close_code == 1000
