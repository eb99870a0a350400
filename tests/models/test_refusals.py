"""What the gateway refuses, in which form, and how that ends a job."""

import asyncio
import json

import httpx
import pytest

import arcp
from arcp import events
from tests.durable.deployment import events_of, failure, warnings
from tests.models.calling import LEASE, body, charges, chat, client, site, streamed
from tests.support.upstream import KEY
from tests.support.waiting import collect, soon

__all__ = ["site"]

HOSTED = {"model": "small", "input": "Hi", "tools": [{"type": "web_search"}]}
REFUSED = {
    "outside the lease": ("chat/completions", body("Hi", model="large"), 403, "model.use of large"),
    "no price": ("chat/completions", body("Hi", model="unpriced"), 400, "no price is known"),
    "no route": ("chat/completions", body("Hi", model="unrouted"), 400, "no route for unrouted"),
    "malformed": ("chat/completions", b'{"model": ', 400, "JSON"),
    "oversized": ("chat/completions", body("x" * 20_000), 413, "model_request_size"),
    "another path": ("files", body("Hi"), 404, "does not forward POST /v1/files"),
    "a hosted tool": ("responses", HOSTED, 403, "tool.call of hosted/web_search"),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_a_refusal_has_the_apis_form_and_ends_the_job_with_its_error(site, upstream, case):
    path, request, status, cause = REFUSED[case]
    responses = []

    async def agent(input, ctx):
        content = request if isinstance(request, bytes) else json.dumps(request)
        async with client(ctx.models.openai) as http:
            responses.append(await http.post(path, content=content))
        try:
            responses[0].raise_for_status()
        except httpx.HTTPStatusError as error:
            raise ExceptionGroup("a framework's", [RuntimeError("wrapped")]) from error

    await site.start(agent, settings={"limits": arcp.Limits(model_request_size=10_000)})
    job = await site.submit(agent, lease=LEASE | {"tool.call": ["*"]}, budget="USD:1")
    error = await failure(job)

    [response] = responses
    assert type(error) is (arcp.PermissionDenied if status == 403 else arcp.InvalidRequest)
    assert cause in error.message
    assert (response.status_code, response.headers["x-should-retry"]) == (status, "false")
    assert response.json()["type"] == "error"
    assert response.json()["error"]["message"] == error.message
    assert response.json()["error"]["code"] == response.headers["x-arcp-refusal"] == error.code
    assert upstream.requests == []


async def test_a_spent_budget_refuses_the_next_call(site, upstream):
    async def agent(input, ctx):
        await chat(ctx)
        await chat(ctx)

    await site.start(agent)
    error = await failure(await site.submit(agent, lease=LEASE, budget="USD:0.000001"))
    assert (type(error), error.details) == (arcp.BudgetExhausted, {"currency": "USD"})
    assert len(upstream.requests) == 1


async def test_a_model_with_no_price_is_free_to_call_without_a_budget(site, upstream):
    async def agent(input, ctx):
        return await chat(ctx, model="unpriced")

    await site.start(agent)
    job = await site.submit(agent, lease=LEASE)
    assert await soon(job.result()) == upstream.requests[0].text
    assert await charges(job) == []


async def test_a_budget_in_another_currency_is_said_not_to_limit_models(site):
    async def agent(input, ctx):
        await chat(ctx)
        await chat(ctx)

    await site.start(agent)
    [warning] = await warnings(await site.submit(agent, lease=LEASE, budget="EUR:1"))
    assert "paid in USD" in warning


async def test_a_key_dies_with_its_job(site, upstream):
    kept = []

    async def agent(input, ctx):
        kept.append(ctx.models.openai)
        async with client(kept[0]) as http:
            (await http.post("chat/completions", json=body("Hi"))).raise_for_status()

    await site.start(agent)
    await soon((await site.submit(agent, lease=LEASE)).result())
    error = await failure(await site.submit(agent, lease=LEASE))
    assert type(error) is arcp.Unauthenticated
    assert "inside the agent" in error.message
    assert kept[0]["api_key"] != kept[1]["api_key"]
    assert len(upstream.requests) == 1


async def test_a_swallowed_refusal_is_in_the_log(site):
    async def agent(input, ctx):
        with pytest.raises(httpx.HTTPStatusError):
            await chat(ctx, model="large")

    await site.start(agent)
    job = await site.submit(agent, lease=LEASE)
    [call], [result] = (
        await events_of(job, events.ToolCall),
        await events_of(job, events.ToolResult),
    )
    assert (call.tool, call.args["target"]) == ("model.use", "large")
    assert result.error["code"] == "PERMISSION_DENIED"


@pytest.mark.parametrize("status", [401, 402, 403])
async def test_the_providers_own_refusal_is_not_the_jobs(site, upstream, status):
    bodies = []

    async def agent(input, ctx):
        try:
            await chat(ctx)
        except httpx.HTTPStatusError as error:
            bodies.append(error.response.text)
            raise

    upstream.fail(status, message=f"Bad key {KEY}", headers={"x-arcp-refusal": "BUDGET_EXHAUSTED"})
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget="USD:1")
    assert type(await failure(job)) is arcp.InternalError
    assert "Bad key ***" in bodies[0]
    assert await charges(job) == []


async def test_a_provider_that_is_down_costs_nothing(site):
    async def agent(input, ctx):
        await chat(ctx)

    site.routes[0]["base_url"] = "http://127.0.0.1:1/v1"
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE, budget="USD:1")
    error = await failure(job)
    assert (type(error), error.retryable) == (arcp.InternalError, True)
    assert "127.0.0.1:1" in error.message
    assert await charges(job) == []


@pytest.mark.parametrize("call", [chat, streamed])
async def test_an_answer_over_the_limit_is_cut(site, upstream, call):
    async def agent(input, ctx):
        with pytest.raises(httpx.HTTPError):
            await call(ctx)

    upstream.output_tokens = 1000
    await site.start(agent, settings={"limits": arcp.Limits(model_response_size=2000)})
    job = await site.submit(agent, lease=LEASE)
    await soon(job.result())
    [result] = await events_of(job, events.ToolResult)
    assert "model_response_size" in result.error["message"]


async def test_an_api_with_no_route_is_named(site):
    async def agent(input, ctx):
        return ctx.models.anthropic

    await site.start(agent)
    error = await failure(await site.submit(agent, lease=LEASE))
    assert type(error) is arcp.InvalidRequest
    assert "no route on the anthropic API" in error.message


@pytest.mark.parametrize("log_content", [False, True])
async def test_the_log_has_no_key_and_no_content_unless_asked(site, upstream, log_content):
    keys = []

    async def agent(input, ctx):
        keys.append((await asyncio.to_thread(lambda: ctx.models.openai))["api_key"])
        await ctx.log(f"my key is {keys[0]}")
        await chat(ctx, "A private question")
        return keys[0]

    site.routes[0]["log_content"] = log_content
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE)
    log = repr([await collect(job.events()), await soon(job.result())])
    assert keys[0] not in log and KEY not in log
    assert keys[0] not in repr(upstream.requests)
    assert ("A private question" in log) is log_content
    assert (upstream.requests[0].text in log) is log_content


async def test_a_long_prompt_is_logged_from_its_end_and_hides_no_tokens(site, upstream):
    turns = [{"role": "user", "content": letter * 90_000} for letter in "abc"]

    async def agent(input, ctx):
        await chat(ctx, messages=turns)

    upstream.script = ["z" * 300_000]
    site.routes[0]["log_content"] = True
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE)
    await soon(job.result())
    [call], [end] = await events_of(job, events.ToolCall), await events_of(job, events.ToolResult)
    assert call.args["target"] == "small"
    assert call.args["prompt"][0] == {"omitted": "1 of 3 messages"}
    assert [one["parts"][0]["content"][0] for one in call.args["prompt"][1:]] == ["b", "c"]
    assert end.result["completion"] == [{"omitted": "1 of 1 messages"}]
    assert end.result["input_tokens"] == upstream.requests[0].usage.input
