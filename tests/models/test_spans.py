"""The spans and charges of calls that the providers' own clients make through the gateway."""

import json
from decimal import Decimal

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import arcp
from tests.models.calling import LEASE, charges, chat, site, streamed
from tests.support.upstream import KEY, ToolCall
from tests.support.waiting import soon, until

__all__ = ["site"]

PROMPT = "A private question"
MESSAGES = [{"role": "user", "content": PROMPT}]
GPT, CLAUDE, EMBEDDER = "gpt-4o", "claude-haiku-4-5", "text-embedding-3-small"
LISTED = {GPT: ("2.5", "10", "1.25"), CLAUDE: ("1", "5", "0.1"), EMBEDDER: ("0.02", "0")}


@pytest.fixture
def spans(monkeypatch):
    """Gives a function that waits for a job's span, and returns it with those of its calls."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)

    def ours():
        ended = exporter.get_finished_spans()
        return [one for one in ended if one.instrumentation_scope.name == "arcp"]

    async def finished():
        await until(lambda: any(one.name.startswith("job ") for one in ours()))
        [job] = [one for one in ours() if one.name.startswith("job ")]
        return job, [one for one in ours() if one.kind is trace.SpanKind.CLIENT]

    def parent_of(span):
        ended = exporter.get_finished_spans()
        return next(one for one in ended if one.context.span_id == span.parent.span_id)

    finished.parent_of = parent_of
    return finished


async def call_everything(ctx):
    import anthropic
    import openai

    async with (
        openai.AsyncOpenAI(**ctx.models.openai) as gpt,
        anthropic.AsyncAnthropic(**ctx.models.anthropic) as claude,
    ):
        for create, arguments in [
            (gpt.chat.completions.create, {"model": GPT, "messages": MESSAGES, "top_p": 1}),
            (gpt.responses.create, {"model": GPT, "input": PROMPT}),
            (claude.messages.create, {"model": CLAUDE, "messages": MESSAGES, "max_tokens": 99}),
        ]:
            await create(**arguments)
            async for _ in await create(**arguments, stream=True):
                pass
        await gpt.embeddings.create(model=EMBEDDER, input=PROMPT)


@pytest.mark.parametrize(
    ("log_content", "script"),
    [(False, []), (True, []), (True, [ToolCall("lookup", order=7)])],
    ids=["no content", "text", "tool call"],
)
async def test_each_call_has_a_span_and_its_listed_price(
    site, upstream, spans, log_content, script
):
    import anthropic  # noqa: F401  # Importing in the agent would stall the runtime.
    import openai  # noqa: F401

    async def agent(input, ctx):
        await call_everything(ctx)

    upstream.input_tokens, upstream.cached_tokens, upstream.script = 1000, 300, script
    site.routes = [
        {"pattern": "*", "api": api, "log_content": log_content, **getattr(upstream, api)}
        for api in ("openai", "anthropic")
    ]
    await site.start(agent)
    job = await site.submit(agent, lease={"model.use": ["*"]}, budget="USD:1")
    await soon(job.result())
    parent, calls = await spans()

    assert len(calls) == 7
    for span, sent, charge in zip(calls, upstream.requests, await charges(job), strict=True):
        found, model = span.attributes, sent.json["model"]
        cost = sent.usage.cost(*LISTED[model])
        assert charge == (cost, "usage")
        assert Decimal(found["arcp.cost"].removeprefix("USD:")) == cost
        assert span.name == f"{'embeddings' if model == EMBEDDER else 'chat'} {model}"
        assert span.status.is_unset
        # Anthropic's client has a span of its own, which comes between.
        assert spans.parent_of(spans.parent_of(span) if model == CLAUDE else span) is parent
        assert f"{span.context.span_id:016x}" in sent.headers["traceparent"]
        assert found["gen_ai.provider.name"] == ("anthropic" if model == CLAUDE else "openai")
        assert found.get("gen_ai.response.id") == sent.id
        assert found["gen_ai.usage.input_tokens"] == 1000
        assert found.get("gen_ai.usage.output_tokens", 0) == sent.usage.output
        assert found.get("gen_ai.usage.cache_read.input_tokens", 0) == sent.usage.cached
        assert ("gen_ai.response.time_to_first_chunk" in found) == ("stream" in sent.json)
        assert (PROMPT in span.to_json()) == log_content
        if not log_content or model == EMBEDDER:
            assert "gen_ai.output.messages" not in found
            continue
        [message] = json.loads(found["gen_ai.output.messages"])
        [part] = message["parts"]
        assert part.get("name", part.get("content")) == ("lookup" if script else sent.text)
    assert calls[0].attributes["gen_ai.request.top_p"] == 1.0
    assert calls[4].attributes["gen_ai.request.max_tokens"] == 99


async def test_a_failed_call_s_span_names_only_the_kind_of_error(site, upstream, spans):
    async def agent(input, ctx):
        upstream.fail(429, message=PROMPT)
        with pytest.raises(httpx.HTTPStatusError):
            await chat(ctx)
        upstream.cut()
        with pytest.raises(httpx.TransportError):
            await streamed(ctx)

    await site.start(agent)
    await soon((await site.submit(agent, lease=LEASE)).result())
    _, [refused, cut] = await spans()
    assert (refused.status.is_ok, refused.attributes["error.type"]) == (False, "429")
    assert "arcp.cost" not in refused.attributes
    assert PROMPT not in refused.to_json()
    assert (cut.status.is_ok, cut.attributes["error.type"]) == (False, arcp.InternalError.code)
    assert "arcp.cost" in cut.attributes


async def test_a_span_s_content_has_no_key(site, spans):
    async def agent(input, ctx):
        await chat(ctx, f"{ctx.models.openai['api_key']} and {KEY}")
        keys.append(ctx.models.openai["api_key"])

    keys = [KEY]
    site.routes[0]["log_content"] = True
    await site.start(agent)
    await soon((await site.submit(agent, lease=LEASE)).result())
    _, [span] = await spans()
    assert " and " in span.attributes["gen_ai.input.messages"]
    assert [key in span.to_json() for key in keys] == [False, False]
