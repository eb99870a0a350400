"""Each call of a modelled client gets its own outcome, whatever becomes of its others."""

import asyncio
import itertools
import json
from dataclasses import replace
from functools import partial

import pytest

import arcp
from arcp.runtime.agents import output
from arcp.runtime.sessions.compat import open_calls, probe
from arcp.store.database import StoreError
from arcp.wire import profiles
from tests.interop.peers.clients import Failed, GoClient, TypeScriptClient, resume
from tests.support.waiting import until

LARGE = ["é" * 600_000]


@pytest.fixture
def model():
    return TypeScriptClient


@pytest.fixture(autouse=True)
def _time_to_answer_pings(monkeypatch):
    monkeypatch.setattr(probe, "_PATIENCE", 20)


class Provisioner:
    """It holds an agent's submits back until its `gate` opens."""

    def __init__(self, agent, **credential):
        self.agent, self.credential = agent, credential
        self.gate, self.asked = asyncio.Event(), 0

    async def issue(self, request):
        if not request.agent.startswith(self.agent):
            return None
        self.asked += 1
        await self.gate.wait()
        usual = {"scheme": "bearer", "value": "a secret value", "endpoint": "https://llm.test"}
        return arcp.Credential(id=request.id, **usual | self.credential)

    async def revoke(self, id):
        pass


def begin(client, agent, input=None, **more):
    return client.begin("job.submit", agent=agent, input=input, **more)


def submit_before(client, types, number):
    """It submits just before it reads that frame of those types. The call is put in the list."""
    calls, count = [], itertools.count(1)

    async def before_frame(frame):
        if frame["type"] in types and next(count) == number:
            calls.append(await begin(client, "echo", "crossing"))

    client.before_frame = before_frame
    return calls


def errors(client):
    return [frame for frame in client.frames if frame["type"] == "job.error"]


# Refused submits


async def test_a_submit_after_a_refusal_does_not_get_an_earlier_ones_job(serve, connect):
    slow = Provisioner("echo")
    client = await connect((await serve(credentials=slow)).url)
    crossing = submit_before(client, ("job.error", "session.error"), 1)
    with pytest.raises(Failed, match="AGENT_NOT_AVAILABLE"):
        await client.submit("nobody")
    last = await begin(client, "echo", "last")
    slow.gate.set()
    assert [await client.outcome(last), await client.outcome(crossing[0])] == ["last", "crossing"]


async def test_an_unreadable_submit_is_refused_in_its_turn(serve, connect):
    slow = Provisioner("echo")
    client = await connect((await serve(credentials=slow)).url)
    calls = [await begin(client, "echo", n, max_runtime_sec="x" if n % 2 else 9) for n in range(5)]
    await until(lambda: slow.asked)
    slow.gate.set()
    expected = [0, "INVALID_REQUEST", 2, "INVALID_REQUEST", 4]
    assert [await client.outcome(call) for call in calls] == expected


async def test_a_failing_store_refuses_only_the_submit(ours, client, gate, monkeypatch):
    async def fail(*arguments):
        raise StoreError("the disk is away")

    running = await client.submit("gated", gate)
    await until(running.logs)
    with monkeypatch.context() as patch:
        patch.setattr(ours.node.store, "commit", fail)
        for _ in range(2):  # The first meets the failure, and the second finds it known.
            assert await client.invoke("echo") == "INTERNAL_ERROR"
    await until(lambda: ours.node.store_failure is None)
    await client.invoke("release", gate)
    assert await client.outcome(running) == "through"


async def test_a_draining_runtime_refuses_only_the_submit(ours, client):
    running = await client.submit("sleep", {"seconds": 600})
    ours.node.begin_drain()
    with pytest.raises(Failed, match="INTERNAL_ERROR"):
        await client.submit("echo")
    await client.send("job.cancel", {}, job_id=running.job_id)
    assert await client.outcome(running) == "CANCELLED"


async def test_a_key_that_another_node_takes_keeps_the_order(serve, connect, postgres_store):
    slow, settings = Provisioner("echo"), {"store": postgres_store, "secret_key": "k" * 32}
    client = await connect((await serve(credentials=slow, **settings)).url)
    other = await connect((await serve(**settings)).url)
    keyed = await begin(client, "echo", 1, idempotency_key="k")
    later = await begin(client, "ticker", {"n": 0})
    await until(lambda: slow.asked)
    assert await other.invoke("echo", 1, idempotency_key="k") == 1
    slow.gate.set()
    assert [await client.outcome(keyed), await client.outcome(later)] == [
        "INTERNAL_ERROR",
        {"n": 0},
    ]
    assert await client.invoke("echo", 1, idempotency_key="k") == 1


# Acceptances


async def test_a_repeat_does_not_answer_the_submit_that_has_its_jobs_trace(client):
    trace = "a" * 32
    await client.invoke("echo", 1, idempotency_key="k", trace_id=trace)
    repeat = await begin(client, "echo", 1, idempotency_key="k")
    traced = await begin(client, "echo", 2, trace_id=trace)
    assert [await client.outcome(repeat), await client.outcome(traced)] == [1, 2]


async def test_a_malformed_trace_is_not_sent_back(client):
    assert await client.invoke("echo", 1, trace_id="Z" * 32) == 1


@pytest.mark.parametrize(
    ("credential", "expiries"),
    [
        ({"scheme": "basic"}, []),
        ({"constraints": {"expires_at": "2040-01-01T01:00:00+01:00"}}, ["2040-01-01T00:00:00Z"]),
    ],
    ids=["scheme", "time"],
)
async def test_an_unusual_credential_does_not_spoil_it(serve, connect, credential, expiries):
    (unusual := Provisioner("echo", **credential)).gate.set()
    job = await (await connect((await serve(credentials=unusual)).url)).submit("echo")
    given = job.reply.get("credentials", ())
    assert [one["constraints"]["expires_at"] for one in given] == expiries


async def test_a_repeat_ends_the_handle_that_it_displaces_and_gets_every_chunk(client, gate):
    first = await client.submit("halves", gate, idempotency_key="k")
    await until(first.chunks)
    repeat = await client.submit("halves", gate, idempotency_key="k")
    assert await client.outcome(first) == "DUPLICATE_KEY"
    await client.invoke("release", gate)
    await client.result(repeat)
    assert (repeat.job_id, repeat.data()) == (first.job_id, b"ab")


async def test_go_is_refused_a_job_that_it_has_had(connect):
    client, other = await connect(kind=GoClient), await connect(kind=GoClient)
    for session in (client, other):
        assert await session.invoke("echo", 1, idempotency_key="k") == 1
        assert await session.invoke("echo", 1, idempotency_key="k") == "DUPLICATE_KEY"


@pytest.mark.parametrize("model", [GoClient])
async def test_go_gets_every_chunk_for_a_repeat_after_a_resume(connect, client, gate):
    await until((await client.submit("halves", gate, idempotency_key="k")).chunks)
    again = await resume(connect, client, client.last_seq)
    repeat = await again.submit("halves", gate, idempotency_key="k")
    await again.invoke("release", gate)
    await again.result(repeat)
    assert repeat.data() == b"ab"


async def test_go_gets_a_quick_jobs_end_apart_from_its_acceptance(connect, monkeypatch):
    usual = profiles.CLIENTS["go"]
    monkeypatch.setitem(profiles.CLIENTS, "go", replace(usual, end_delay=50 * usual.end_delay))
    client, began = await connect(kind=GoClient), asyncio.get_running_loop().time()
    assert await client.invoke("echo", 1) == 1
    assert asyncio.get_running_loop().time() - began >= 0.09


# Other refusals


async def test_a_refused_cancel_spares_the_other_jobs(connect, client, gate):
    running, ended = await client.submit("gated", gate), await client.submit("echo")
    foreign = await (await connect()).submit("gated", gate)
    await client.result(ended)
    for job_id in (ended.job_id, foreign.job_id, "job_unknown", None):
        await client.send("job.cancel", {}, job_id=job_id)
    await client.request("session.list_jobs")
    await client.invoke("release", gate)
    assert await client.outcome(running) == "through"


async def test_a_refused_subscription_or_listing_spares_the_other_jobs(client, gate):
    running = await client.submit("gated", gate)
    watched = await client.request("job.subscribe", job_id="job_unknown")
    assert watched.reply["current_status"] == "error"
    assert await client.outcome(watched) == "JOB_NOT_FOUND"
    assert (await client.request("session.list_jobs", cursor="nonsense")).reply["jobs"] == []
    await client.invoke("release", gate)
    assert await client.outcome(running) == "through"


async def test_refused_listings_do_not_fill_the_log(client, gate, caplog):
    await client.submit("gated", gate)
    for _ in range(3):
        await client.request("session.list_jobs", cursor="nonsense")
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert sum("empty page" in message for message in warnings) == 1


async def test_a_failing_store_never_reads_as_an_empty_listing(ours, client, gate, monkeypatch):
    async def fail(*arguments):
        raise StoreError("the disk is away")

    await client.submit("gated", gate)
    monkeypatch.setattr(type(ours.node.store.jobs.listings), "page", fail)
    with pytest.raises(Failed, match="INTERNAL_ERROR"):
        await client.request("session.list_jobs")
    assert await client.invoke("echo", 1) == 1


@pytest.mark.parametrize(("ping", "outcome"), [(2, "crossing"), (3, "JOB_NOT_FOUND")])
async def test_a_submit_that_crosses_a_nack_never_answers_the_next(ours, client, ping, outcome):
    crossing = submit_before(client, ("session.ping",), ping)
    refused = await client.begin("job.subscribe", job_id="job_unknown")
    assert await client.outcome(refused) == "JOB_NOT_FOUND"
    assert await client.invoke("echo", "next") == "next"
    assert await client.outcome(crossing[0]) == outcome
    assert ours.node.stats.accepted == 1 + (outcome == "crossing")


async def test_a_crossing_submit_is_noticed_in_a_paused_client(connect, monkeypatch):
    monkeypatch.setattr(probe, "_PATIENCE", 0)
    client = await connect(kind=TypeScriptClient)
    crossing = submit_before(client, ("session.ping",), 3)
    refused = await client.begin("job.subscribe", job_id="job_unknown")
    assert await client.outcome(refused) == "JOB_NOT_FOUND"
    assert await client.outcome(crossing[0]) == "JOB_NOT_FOUND"
    assert await client.invoke("echo", "next") == "next"
    assert len((await client.request("session.list_jobs")).reply["jobs"]) == 1


async def test_no_ping_is_sent_without_heartbeat(connect):
    client = TypeScriptClient()
    client.features = ["subscribe"]
    await connect(kind=lambda: client)
    with pytest.raises(Failed, match="JOB_NOT_FOUND"):
        await client.request("job.subscribe", job_id="job_unknown")
    assert [frame["type"] for frame in client.frames] == ["session.welcome", "session.error"]


async def test_a_client_that_answers_no_ping_is_refused_all_the_same(ours, monkeypatch):
    monkeypatch.setattr(probe, "_PATIENCE", 0.01)
    client = TypeScriptClient()
    await client.open(ours.url)
    await client.hello()
    call = await client.begin("job.subscribe", job_id="job_unknown")
    client.send = lambda *_: asyncio.sleep(0)
    assert await client.outcome(call) == "JOB_NOT_FOUND"
    await client.drop()


# Errors of jobs that it has no handle on


@pytest.mark.parametrize(
    ("ping", "outcomes", "named"),
    [(0, [], True), (2, ["crossing"], False), (3, ["PERMISSION_DENIED"], True)],
    ids=["quiet", "busy", "crossing"],
)
async def test_a_watched_jobs_error_never_shifts_the_submits(
    connect, client, gate, ping, outcomes, named
):
    owner = await connect()
    job = await owner.submit("doomed", gate)
    watched = await client.request("job.subscribe", job_id=job.job_id)
    crossing = submit_before(client, ("session.ping",), ping)
    await owner.invoke("release", gate)
    assert await client.outcome(watched) == "PERMISSION_DENIED"
    assert await client.invoke("echo", "next") == "next"
    assert [await client.outcome(call) for call in crossing] == outcomes
    assert ("job_id" in errors(client)[0]) == named


async def test_a_watchers_first_submit_that_crosses_an_error_does_not_run(ours, connect, client):
    owner, crossing = await connect(), []
    for gate in "ab":
        job = await owner.submit("doomed", gate)
        watched = await client.request("job.subscribe", job_id=job.job_id)
        if gate == "b":
            crossing = submit_before(client, ("session.ping", "job.error"), 1)
        await owner.invoke("release", gate)
        assert await client.outcome(watched) == "PERMISSION_DENIED"
    assert await client.outcome(crossing[0]) == "PERMISSION_DENIED"
    assert await client.invoke("echo", "next") == "next"
    assert ours.node.stats.accepted == 5


async def test_a_replayed_error_does_not_answer_the_first_submit_after_a_resume(connect, client):
    assert await client.invoke("fail") == "INTERNAL_ERROR"
    failed = errors(client)[0]["job_id"]
    eager = TypeScriptClient()
    crossing = submit_before(eager, ("session.ping", "job.error"), 1)
    await resume(partial(connect, kind=lambda: eager), client, 0)
    (error,) = await until(lambda: errors(eager))
    assert await eager.outcome(crossing[0]) == "crossing"
    assert error["payload"]["details"]["job_id"] == failed


async def test_only_so_much_waits_behind_an_error(connect, client, gate, monkeypatch):
    monkeypatch.setattr(open_calls, "_MOST_HELD", 1000)
    owner, pinged = await connect(), asyncio.Event()
    own = await client.submit("gated", "own")
    await client.request("job.subscribe", job_id=(await owner.submit("doomed", gate)).job_id)
    ticker = await owner.submit("ticker", {"n": 10**6, "delay": 0.001})
    await client.request("job.subscribe", job_id=ticker.job_id)

    async def stay_silent(*_):
        pinged.set()

    client.send = stay_silent
    await owner.invoke("release", gate)
    await until(lambda: errors(client), 10)
    assert (pinged.is_set(), own.end) == (True, None)


async def test_a_job_that_is_deleted_unread_fails_alone(ours, client, gate, monkeypatch):
    async def nothing(*arguments):
        return []

    running, ended = await client.submit("gated", gate), await client.submit("echo")
    await client.result(ended)
    await until(running.logs)
    with monkeypatch.context() as patch:
        patch.setattr(type(ours.node.store.jobs), "read", nothing)
        watched = await client.request("job.subscribe", job_id=ended.job_id)
        assert await client.outcome(watched) == "JOB_NOT_FOUND"
    await client.invoke("release", gate)
    assert await client.outcome(running) == "through"


# The link's end


async def test_its_calls_end_when_the_runtime_stops(connect):
    async with arcp.testing.sample_runtime().serve(port=0) as server:
        client = await connect(server.url)
        job = await client.submit("sleep", {"seconds": 600})
    assert await client.outcome(job) == "INTERNAL_ERROR"
    assert "shutting down" in job.end["message"]


# Large results


async def test_a_large_value_is_inline_for_each_reader_that_can_take_it(connect, client):
    job = await client.submit("large", 1_200_000, idempotency_key="k")
    assert (await client.result(job), job.chunks()) == (LARGE, [])
    assert await (await connect()).invoke("large", 1_200_000, idempotency_key="k") == LARGE
    watcher, go = await connect(), await connect(kind=GoClient)
    assert await watcher.result(await watcher.request("job.subscribe", job_id=job.job_id)) == LARGE
    streamed = await go.submit("large", 1_200_000, idempotency_key="k")
    await go.result(streamed)
    assert json.loads(streamed.data()) == LARGE
    again = await resume(connect, client, client.last_seq - 1)
    await until(lambda: again.last_seq == client.last_seq)
    assert again.frames[-1]["payload"] == job.end


async def test_a_value_in_many_chunks_is_joined_in_order(client, monkeypatch):
    monkeypatch.setattr(output, "_TEXT_PIECE", 10_001)
    value = list(range(200_000))
    assert await client.invoke("echo", value) == value


@pytest.mark.parametrize("model", [TypeScriptClient, GoClient], ids=["typescript", "go"])
@pytest.mark.parametrize(("agent", "input"), [("large", 1_200_000), ("blob", {"bytes": 3})])
async def test_a_result_that_stays_streamed_says_so(client, monkeypatch, agent, input):
    monkeypatch.setattr(output, "_LARGEST_JOINABLE", 1_100_000)
    job = await client.submit(agent, input)
    assert await client.result(job) is None
    assert f"{len(job.data())} bytes, is in the result_chunk events" in job.end["summary"]
