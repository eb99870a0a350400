"""The real `openai` and `anthropic` clients, on every endpoint, under a lease and a budget."""

from decimal import Decimal

import pytest

import arcp
from arcp import events
from tests.support.waiting import collect, soon

# The providers' list prices, in USD for a million tokens.
PRICES = {
    "gpt-6-luna": {"input": "0.10", "output": "0.50", "cached_input": "0.01"},
    "text-embedding-3-small": {"input": "0.02", "output": "0"},
    "claude-haiku-4-5": {"input": "1", "output": "5", "cached_input": "0.10"},
}
MESSAGES = [{"role": "user", "content": "Why is the sky blue?"}]


class Chat:
    api, model = "openai", "gpt-6-luna"

    def call(self, client, **stream):
        return client.chat.completions.create(model=self.model, messages=MESSAGES, **stream)

    def whole(self, answer):
        return answer.choices[0].message.content

    def piece(self, chunk):
        # This fails on a usage chunk, as does much code that never asked for one.
        return chunk.choices[0].delta.content or ""


class Responses:
    api, model = "openai", "gpt-6-luna"

    def call(self, client, **stream):
        return client.responses.create(model=self.model, input=MESSAGES, **stream)

    def whole(self, answer):
        return answer.output_text

    def piece(self, event):
        return event.delta if event.type == "response.output_text.delta" else ""


class Embeddings:
    api, model = "openai", "text-embedding-3-small"

    def call(self, client):
        return client.embeddings.create(model=self.model, input=["sky", "blue"])

    def whole(self, answer):
        return str([each.embedding for each in answer.data])


class Messages:
    api, model = "anthropic", "claude-haiku-4-5"

    def call(self, client, **stream):
        return client.messages.create(model=self.model, max_tokens=99, messages=MESSAGES, **stream)

    def whole(self, answer):
        return answer.content[0].text

    def piece(self, event):
        return event.delta.text if event.type == "content_block_delta" else ""


def async_agent(endpoint, streamed):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

    Client = {"openai": AsyncOpenAI, "anthropic": AsyncAnthropic}[endpoint.api]

    async def ask(calls: int, ctx: arcp.Context):
        async with Client(**getattr(ctx.models, endpoint.api)) as client:
            return [await once(client) for _ in range(calls)]

    async def once(client):
        if not streamed:
            return endpoint.whole(await endpoint.call(client))
        stream = await endpoint.call(client, stream=True)
        return "".join([endpoint.piece(each) async for each in stream])

    return ask


def blocking_agent(endpoint, streamed):
    from anthropic import Anthropic
    from openai import OpenAI

    Client = {"openai": OpenAI, "anthropic": Anthropic}[endpoint.api]

    def ask(calls: int, ctx: arcp.sync.Context):
        with Client(**getattr(ctx.models, endpoint.api)) as client:
            return [once(client) for _ in range(calls)]

    def once(client):
        if not streamed:
            return endpoint.whole(endpoint.call(client))
        return "".join(map(endpoint.piece, endpoint.call(client, stream=True)))

    return ask


@pytest.mark.parametrize("agent", [async_agent, blocking_agent])
@pytest.mark.parametrize(
    ("endpoint", "streamed"),
    [
        pytest.param(kind(), streamed, id=kind.__name__.lower() + "-streamed" * streamed)
        for kind in (Chat, Responses, Embeddings, Messages)
        for streamed in (False, True)
        if not (streamed and kind is Embeddings)
    ],
)
async def test_a_client_is_held_to_the_lease_and_pays_the_listed_price(
    upstream, stack, monkeypatch, agent, endpoint, streamed
):
    monkeypatch.setenv("no_proxy", "*")
    upstream.input_tokens, upstream.cached_tokens = 30, 10
    runtime = arcp.Runtime()
    runtime.models("*", api=endpoint.api, **getattr(upstream, endpoint.api))
    runtime.agent(agent(endpoint, streamed))
    session = await stack.enter_async_context(runtime.connect())
    lease = {"model.use": [endpoint.model]}

    with pytest.raises(arcp.PermissionDenied, match=endpoint.model):
        await soon(session.invoke("ask", 1, lease={"model.use": ["another"]}))
    with pytest.raises(arcp.BudgetExhausted):
        await soon(session.invoke("ask", 1, lease=lease, budget="USD:0"))
    assert upstream.requests == []

    job = await session.submit("ask", 1, lease=lease, budget="USD:1")
    [answer] = await soon(job.result())
    [request] = upstream.requests
    assert answer == (request.text or "[[1.0, 0.0, 0.5, -0.25], [1.0, 1.0, 0.5, -0.25]]")
    cost = request.usage.cost(**PRICES[endpoint.model])
    assert (await job.info()).budget == {"USD": 1 - cost}
    metrics = [each for each in await collect(job.events()) if isinstance(each, events.Metric)]
    charges = [Decimal(str(each.value)) for each in metrics if each.name == "cost.inference"]
    assert charges == [cost]

    with pytest.raises(arcp.BudgetExhausted):
        await soon(session.invoke("ask", 5, lease=lease, budget={"USD": 2 * cost}))
    assert len(upstream.requests) == 1 + 2
