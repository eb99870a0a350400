"""What calls are charged, also when they are cut, and how they share a budget."""

import asyncio
from decimal import Decimal

import httpx
import pytest

import arcp
from arcp import events
from tests.durable.deployment import events_of, failure, forever, warnings
from tests.models.calling import (
    LEASE,
    PRICE,
    billed,
    body,
    charges,
    chat,
    client,
    site,
    streamed,
    streaming,
)
from tests.support.waiting import soon

__all__ = ["site"]


@pytest.mark.parametrize("call", [chat, streamed])
async def test_the_budget_has_fallen_by_the_time_the_answer_ends(site, upstream, call):
    async def agent(input, ctx):
        await call(ctx)
        return str(ctx.budget["USD"])

    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget="USD:1")
    assert Decimal(await soon(job.result())) == 1 - upstream.requests[0].usage.cost(**PRICE)
    assert await charges(job) == billed(upstream)


@pytest.mark.parametrize("limit", [{}, {"max_tokens": 100}, {"max_tokens": 5000}], ids=str)
async def test_fifty_streams_overspend_by_at_most_one_call(site, upstream, limit):
    async def agent(input, ctx):
        calls = [streamed(ctx, f"Question {n:02}", **limit) for n in range(50)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        return [getattr(one, "response", None) and one.response.status_code for one in outcomes]

    upstream.output_tokens, budget = 100, Decimal("0.02")
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget=f"USD:{budget}")
    statuses = await soon(job.result())

    costs = [cost for cost, _ in billed(upstream)]
    assert budget <= sum(costs) < budget + max(costs)
    assert (statuses.count(None), statuses.count(402)) == (len(costs), 50 - len(costs))
    assert ["wait for each other" in one for one in await warnings(job)] == [True]
    assert await charges(job) == billed(upstream)


async def test_calls_that_the_budget_covers_run_side_by_side(site, upstream):
    async def agent(input, ctx):
        await asyncio.gather(*(streamed(ctx, str(n), max_tokens=100) for n in range(50)))

    upstream.hold("stream")
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget="USD:1")
    await upstream.holding(50)
    upstream.release()
    await soon(job.result())
    assert await warnings(job) == []


async def test_a_stream_that_nobody_reads_holds_no_other_call_up(site, upstream):
    async def agent(input, ctx):
        async with streaming(ctx):
            return await chat(ctx)

    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget="USD:0.01")
    assert await soon(job.result()) == upstream.requests[1].text


async def test_a_client_that_leaves_stops_the_stream_and_pays_an_estimate(site, upstream):
    async def agent(input, ctx):
        async with streaming(ctx) as pieces:
            await anext(pieces)
            await pieces.aclose()
        await upstream.abandoned()

    upstream.hold("stream")
    await site.start(agent)
    [(cost, basis)] = await charges(await site.submit(agent, lease=LEASE))
    assert cost > 0 and basis == "estimate"


@pytest.mark.parametrize(("call", "at"), [(chat, "head"), (streamed, "stream")])
async def test_a_cancel_stops_the_call_and_charges_it_before_the_end(site, upstream, call, at):
    async def agent(input, ctx):
        await call(ctx)

    upstream.hold(at)
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget="USD:1")
    await upstream.holding()
    await soon(job.cancel())
    await upstream.abandoned()
    [(cost, basis)] = await charges(job)
    assert cost > 0 and basis == "estimate"
    [result] = await events_of(job, events.ToolResult)
    assert result.error["code"] == "CANCELLED"


async def test_a_cancel_ends_the_calls_of_threads_that_wait_for_money(site, upstream):
    statuses = []

    def call(arguments):
        with client(arguments, httpx.Client) as http:
            statuses.append(http.post("chat/completions", json=body("Hi")).status_code)

    async def agent(input, ctx):
        await asyncio.gather(*(asyncio.to_thread(call, ctx.models.openai) for _ in range(2)))

    upstream.hold()
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget="USD:0.01")
    await upstream.holding()
    await soon(job.cancel())
    await asyncio.to_thread(upstream.wait, lambda: len(statuses) == 2)
    assert statuses == [401, 401]
    assert len(upstream.requests) == 1


async def test_a_stream_that_the_provider_cuts_is_an_error_and_is_charged(site, upstream):
    async def agent(input, ctx):
        with pytest.raises(httpx.RemoteProtocolError):
            await streamed(ctx)

    upstream.cut()
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE)
    await soon(job.result())
    assert [basis for _, basis in await charges(job)] == ["estimate"]


@pytest.mark.parametrize("durable", [False, True])
async def test_a_call_that_a_crash_cuts_is_charged_once(site, upstream, durable):
    async def agent(input, ctx):
        await streamed(ctx)
        return str(ctx.budget["USD"])

    upstream.hold("stream", times=1)
    await site.start(agent, durable=durable)
    job = await site.submit(agent, lease=LEASE, budget="USD:1")
    await upstream.holding()
    await site.restart(crash=True)

    (estimate, basis), *rest = await charges(job)
    assert 0 < estimate < Decimal("0.02") and basis == "estimate"
    assert rest == billed(upstream)[1:]
    if durable:
        assert Decimal(await soon(job.result())) == 1 - estimate - rest[0][0]
    else:
        assert (await failure(job)).details["cause"] == "runtime_lost"


async def test_a_childs_calls_come_out_of_its_parents_budget(site, upstream):
    async def child(input, ctx):
        await chat(ctx)
        await streamed(ctx)

    async def parent(input, ctx):
        await (await ctx.delegate("child", lease=LEASE, budget="USD:0.5"))
        return str(ctx.budget["USD"])

    await site.start(parent, child)
    job = await site.submit(parent, lease=LEASE | {"agent.delegate": ["*"]}, budget="USD:1")
    assert Decimal(await soon(job.result())) == 1 - sum(cost for cost, _ in billed(upstream))


async def test_a_child_that_was_given_no_budget_can_call_only_a_free_model(site, upstream):
    async def child(input, ctx):
        await chat(ctx, model="small-and-free")
        await chat(ctx)

    async def parent(input, ctx):
        await (await ctx.delegate("child", lease=LEASE))

    free = {"pattern": "small-and-free", "price": arcp.Price(input=0, output=0)}
    site.routes.insert(0, site.routes[0] | free)
    await site.start(parent, child)
    job = await site.submit(parent, lease=LEASE | {"agent.delegate": ["*"]}, budget="USD:1")
    error = await failure(job)
    assert type(error) is arcp.BudgetExhausted and "pass budget= to" in error.message
    assert [one.json["model"] for one in upstream.requests] == ["small-and-free"]


@pytest.mark.parametrize("durable", [False, True])
async def test_an_sdk_that_times_out_and_tries_again_pays_once(site, upstream, durable):
    import httpx2
    from openai import AsyncOpenAI

    async def release_at_the_repeat(request):
        if request.headers["x-stainless-retry-count"] == "1":
            request.extensions["timeout"]["read"] = 20
            upstream.release()

    async def agent(input, ctx):
        http = httpx2.AsyncClient(event_hooks={"request": [release_at_the_repeat]})
        async with AsyncOpenAI(**ctx.models.openai, timeout=0.5, http_client=http) as model:
            messages = [{"role": "user", "content": "Hi"}]
            reply = await model.chat.completions.create(model="small", messages=messages)
        return reply.choices[0].message.content

    upstream.hold()
    await site.start(agent, durable=durable)
    job = await site.submit(agent, lease=LEASE)
    assert await soon(job.result()) == upstream.requests[0].text
    assert await charges(job) == billed(upstream)
    assert len(upstream.requests) == 1


async def test_an_sdks_call_that_is_cancelled_stops_at_once(site, upstream):
    from openai import AsyncOpenAI

    async def agent(input, ctx):
        async with AsyncOpenAI(**ctx.models.openai) as model:
            call = asyncio.create_task(model.embeddings.create(model="small", input="Hi"))
            await upstream.holding()
            call.cancel()
            await forever()

    upstream.hold()
    await site.start(agent)
    await site.submit(agent, lease=LEASE)
    await soon(upstream.abandoned(), timeout=8)  # A call that timed out would be kept for 10 s.
    assert len(upstream.requests) == 1


async def test_a_call_that_outlives_its_agent_is_cut_and_charged(site, upstream):
    tasks = []

    async def agent(input, ctx):
        tasks.append(asyncio.create_task(chat(ctx)))
        await upstream.holding()

    upstream.hold()
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE)
    assert [basis for _, basis in await charges(job)] == ["estimate"]
    await upstream.abandoned()
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        await soon(tasks[0])
