"""The model gateway from inside a sandbox."""

import sys
from decimal import Decimal

import pytest

import arcp
from arcp import events
from tests.support.daemon import require
from tests.support.upstream import KEY, MockUpstream
from tests.support.waiting import collect, soon

LEASE = {"model.use": ["small"]}
# Clients go through the proxy for loopback only if the lease names some of it.
WAYS = {"direct": LEASE, "proxied": LEASE | {"net.fetch": ["http://localhost:1/**"]}}
REQUEST = """
import os
request = {"model": "small", "max_tokens": 20, "messages": [{"role": "user", "content": "Hi"}]}
print("direct" if os.environ["no_proxy"] else "proxied")
"""
SDKS = {
    "openai": """
import openai
create = openai.OpenAI().chat.completions.create
print(create(**request).choices[0].message.content)
chunks = create(**request, stream=True)
print("".join(one.delta.content or "" for chunk in chunks for one in chunk.choices), flush=True)
create(**request)
""",
    "anthropic": """
import anthropic
messages = anthropic.Anthropic().messages
print(messages.create(**request).content[0].text)
with messages.stream(**request) as stream:
    print(stream.get_final_text(), flush=True)
messages.create(**request)
""",
}


@pytest.fixture
def upstream(bubblewrap):
    with MockUpstream() as upstream:
        yield upstream


def routed(upstream, api="openai"):
    runtime = arcp.Runtime()
    runtime.models("*", api=api, price=arcp.Price(input=1, output=4), **getattr(upstream, api))
    return runtime


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("api", SDKS)
async def test_a_real_client_is_answered_until_the_budget_is_spent(upstream, api, way):
    runtime, upstream.input_tokens = routed(upstream, api), 600_000
    runtime.command("ask", [sys.executable, "-c", REQUEST + SDKS[api]], sandbox=True)
    async with runtime.connect() as session:
        job, printed = await session.submit("ask", lease=WAYS[way], budget="USD:1"), b""

        async def read():
            nonlocal printed
            async for piece in job.stream():
                printed += piece

        with pytest.raises(arcp.BudgetExhausted) as caught:
            await soon(read(), 90)
        seen = await collect(job.events())
    whole, streamed = upstream.requests
    assert printed.decode().splitlines() == [way, whole.text, streamed.text]
    assert streamed.json["stream"] and "402" in caught.value.details["stderr"][-1]
    costs = [
        Decimal(str(one.value)) for one in seen if getattr(one, "name", "") == "cost.inference"
    ]
    assert costs == [one.usage.cost(input=1, output=4) for one in upstream.requests]
    assert "net.fetch" not in [one.tool for one in seen if isinstance(one, events.ToolCall)]


async def test_a_program_never_has_the_real_key_and_its_own_is_masked(upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    runtime = routed(upstream)

    @runtime.agent
    async def it(_, ctx):
        done = await ctx.run(["sh", "-c", "echo $OPENAI_API_KEY; echo $OPENAI_API_KEY >&2"])
        assert done.stdout == done.stderr == "[credential]\n"
        backwards = (await ctx.run(["sh", "-c", "env | rev"])).stdout[::-1]
        assert ctx.models.openai["api_key"] in backwards and KEY not in backwards

    require("rev")
    async with runtime.connect() as session:
        await soon(session.invoke("it", lease=LEASE))


@pytest.mark.parametrize(("lease", "statuses"), [(LEASE, "200 200 "), ({}, "000 403 ")])
async def test_only_a_lease_on_models_opens_the_gateway(upstream, lease, statuses):
    require("curl")
    runtime, access = routed(upstream), {}
    script = """for bypassed in '*' ''; do
        curl -s -o /dev/null -w '%{http_code} ' --noproxy "$bypassed" $base_url/chat/completions \
            -H "Authorization: Bearer $api_key" -d '{"model": "small", "messages": []}'
    done"""

    @runtime.agent
    async def lender(_, ctx):
        access.update(ctx.models.openai)
        return await session.invoke("borrower", lease=lease)

    @runtime.agent
    async def borrower(_, ctx):
        return (await ctx.run(["sh", "-c", script], env=access)).stdout

    async with runtime.connect() as session:
        assert await soon(session.invoke("lender", lease=LEASE)) == statuses
    assert len(upstream.requests) == statuses.count("200")
