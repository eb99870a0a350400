"""A model of the Ruby client on our runtime."""

import asyncio
import json

import pytest

import arcp
from arcp.wire import dialects, v1
from tests.conformance.app import Provisioner
from tests.interop.peers.ruby_client import Failed, RubyClient

LATER = "2099-01-01T00:00:00Z"
BUDGET = {"capabilities": ["cost.spend"], "cost.budget": ["USD:2.5"]}


@pytest.fixture
async def connect(ours, stack):
    async def connect(url=ours.url, **hello):
        client = RubyClient()
        stack.push_async_callback(client.close)
        await client.open(url, **hello)
        return client

    return connect


@pytest.fixture
async def client(connect):
    return await connect()


async def start(client, agent, input=None, **options):
    return (await client.submit(agent, input, **options))["job_id"]


async def run(client, agent, input=None, **options):
    return await client.result(await start(client, agent, input, **options))


async def logs(client, job_id):
    return [one["body"]["message"] for one in await client.events(job_id) if one["kind"] == "log"]


async def test_the_welcome_has_the_version_where_it_looks_and_a_bad_token_fails(connect, client):
    assert client.welcome["runtime_version"] == arcp.__version__
    with pytest.raises(Failed, match="UNAUTHENTICATED"):
        await connect(token="wrong")


@pytest.mark.parametrize("payload", [b'{"client_name":"x"}', b'{"client_name":1}', b"[]"])
def test_a_stranger_with_a_client_name_gets_the_specifications_form(payload):
    hello = b'{"type":"session.hello","id":"1","payload":%b}' % payload
    assert type(dialects.detect(hello)) is v1.RuntimeSide


async def test_each_of_many_submits_gets_its_own_outcome(client):
    async def call(index):
        try:
            if index % 10 == 0:
                return await run(client, "unknown")
            if index % 10 == 1:
                return await run(client, "echo", 1, lease_request={"capabilities": 5})
            job_id = await start(client, "ticker", {"n": index % 4})
            outcome = await client.result(job_id), len(await logs(client, job_id))
            await client.cancel(job_id)
            assert await client.result(job_id) == outcome[0]
        except Failed as failure:
            return str(failure)
        return outcome

    refusals = {0: "AGENT_NOT_AVAILABLE", 1: "INVALID_REQUEST"}
    expected = [refusals.get(index % 10, ({"n": index % 4}, index % 4)) for index in range(100)]
    assert await asyncio.gather(*map(call, range(100))) == expected


async def test_a_large_value_is_inline(client):
    assert len(await run(client, "echo", "x" * 2_000_000)) == 2_000_000


async def test_it_can_read_a_failed_and_a_cancelled_job(client):
    with pytest.raises(Failed, match="INTERNAL_ERROR"):
        await run(client, "fail")
    await client.cancel(job_id := await start(client, "gated", "never"))
    with pytest.raises(Failed, match="CANCELLED"):
        await client.result(job_id)


async def test_it_can_read_chunks_progress_and_a_delegation(client):
    lease = {"capabilities": ["agent.delegate:echo"]}
    for agent, kind in (
        ("blob", "result_chunk"),
        ("progress", "progress"),
        ("delegator", "delegate"),
    ):
        job_id = await start(client, agent, {}, lease_request=lease)
        assert kind in [event["kind"] for event in await client.events(job_id)]
        await client.result(job_id)
    assert [frame["type"] for frame in client.frames].count("job.accepted") == 3


async def test_what_is_too_deep_for_its_parser_costs_only_that_job(serve, connect):
    async def nested(depth, ctx):
        value = json.loads("[" * depth + "]" * depth)
        await ctx.metric("m", 1, dimensions={"deep": value})
        return value

    client = await connect((await serve(nested, tokens={"secret": "alice"})).url)
    job_id = await start(client, "nested", 99)
    assert "a metric event is nested too deeply" in (await logs(client, job_id))[0]
    with pytest.raises(Failed, match="INTERNAL_ERROR"):
        await client.result(job_id)
    assert len(await run(client, "nested", 98)) == 1


async def test_capabilities_grant_a_namespace_or_one_pattern(client):
    capabilities = ["net.fetch", "tool.call:search", "compute.read", "model.use"]
    lease = {"capabilities": capabilities, "model.use": ["gpt-*"], "fs.read": ["/data/**"]}
    allowed = {"net.fetch": "https://a.example/b", "tool.call": "search", "model.use": "gpt-4"}
    allowed["fs.read"] = "/data/a"
    denied = {"fs.write": "/data/a", "tool.call": "erase", "model.use": "other", "fs.read": "/a"}
    tries = [{"namespace": n, "target": t} for n, t in (*allowed.items(), *denied.items())]
    job = await client.submit("probe", {"steps": tries}, lease_request=lease)
    assert await client.result(job["job_id"]) == {
        "outcomes": ["ok"] * 4 + ["PERMISSION_DENIED"] * 4
    }
    granted = ["fs.read:/data/**", "net.fetch", "tool.call:search"]
    assert sorted(job["lease"]["capabilities"]) == granted


async def test_a_lease_carries_its_expiry_and_a_listing_shows_it_with_the_budget(client):
    job = await client.submit("gated", "never", lease_request=BUDGET | {"expires_at": LATER})
    await client.next_event(job["job_id"])
    (listed,) = await client.list_jobs(status="running")
    assert job["lease"]["expires_at"] == listed["lease_expires_at"] == LATER
    assert listed["budget_remaining"] == {"USD": "2.5"}


@pytest.mark.parametrize("most", ["USD:2", "EUR:9"])
async def test_a_budget_over_max_budget_is_refused(client, most):
    with pytest.raises(Failed, match="LEASE_SUBSET_VIOLATION"):
        await run(client, "echo", lease_request=BUDGET, lease_constraints={"max_budget": [most]})
    within = {"max_budget": ["USD:2.5"]}
    assert await run(client, "echo", 1, lease_request=BUDGET, lease_constraints=within) == 1


async def test_a_rotated_credential_is_in_the_fields_of_its_status(serve, connect):
    async def rotating(_, ctx):
        await ctx.rotate_credential(ctx.credentials[0].id)
        await asyncio.Event().wait()

    served = await serve(rotating, credentials=Provisioner(), tokens={"secret": "alice"})
    client = await connect(served.url)
    job = await client.submit("rotating", lease_request={"capabilities": [], "model.use": ["m"]})
    fields, (old,) = (await client.next_event(job["job_id"]))["body"]["fields"], job["credentials"]
    assert fields["id"] == old["id"]
    assert fields["value"] != old["value"]


@pytest.mark.parametrize(
    ("options", "code"), [({}, "JOB_NOT_FOUND"), ({"from_event_seq": -1}, "INVALID_REQUEST")]
)
async def test_a_refused_subscription_ends_its_stream(client, options, code):
    await client.subscribe("job_unknown", **options)
    assert await client.events("job_unknown") == []
    with pytest.raises(Failed, match=code):
        await client.result("job_unknown")


async def test_a_subscription_and_a_repeated_key_find_the_job(connect, client):
    job_id = await start(client, "ticker", {"n": 2}, idempotency_key="key")
    await (observer := await connect()).subscribe(job_id, history=True)
    assert await logs(observer, job_id) == ["tick 0", "tick 1"]
    assert await run(await connect(), "ticker", {"n": 2}, idempotency_key="key") == {"n": 2}


@pytest.mark.parametrize(("seq", "missed"), [(1, ["after"]), (None, ["before", "after"])])
async def test_it_resumes_by_its_own_name_for_the_token(connect, client, seq, missed):
    job_id = await start(client, "gated", "gate")
    await client.next_event(job_id)
    await client.close()
    again = await connect(resume={"token": client.welcome["resume_token"], "last_event_seq": seq})
    await again.subscribe(job_id)
    await run(again, "release", "gate")
    assert (again.session_id, await logs(again, job_id)) == (client.session_id, missed)
