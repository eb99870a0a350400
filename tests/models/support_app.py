"""One support agent in each SDK and framework, on each API that it has, for real processes.

The first three are the examples themselves. A deploy's edit comes in `EDIT`.
"""

import functools
import json
import os
from importlib import import_module
from pathlib import Path
from unittest import mock

import arcp
from tests.support.heap import importing

with importing():
    import agents
    import pydantic_ai
    from anthropic import Anthropic, AsyncAnthropic, beta_async_tool, beta_tool
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI
    from openai import AsyncOpenAI, OpenAI
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider


def example(name):
    """Each takes the key out of the environment."""
    with mock.patch.dict(os.environ):
        return import_module(f"examples.support_{name}")


EXAMPLES = {name: example(name) for name in ("pydantic_ai", "openai_agents", "langgraph")}
support_pydantic_ai = EXAMPLES["pydantic_ai"]
GPT, CLAUDE = "gpt-4o-mini", "claude-haiku-4-5"
INSTRUCTIONS = support_pydantic_ai.INSTRUCTIONS + os.environ["EDIT"]
NEEDS = {"model.use": ["*"], "tool.call": ["lookup", "refund"]}

runtime = arcp.Runtime(unload_after=float(os.environ["UNLOAD_AFTER"]))
origin, key = os.environ["UPSTREAM"], os.environ.pop("OPENAI_API_KEY")
runtime.models("gpt-*", api="openai", base_url=f"{origin}/v1", api_key=key)
runtime.models("claude-*", api="anthropic", base_url=origin, api_key=key)
support = runtime.agent(durable=True, needs=NEEDS)


def noted(tool):
    """It notes each real run in a file that the runtime knows nothing of."""

    @functools.wraps(tool)
    def run(*args, **kwargs):
        with Path("RUNS").open("a") as runs:
            runs.write(f"{tool.__name__} {args[0] if args else kwargs['order']}\n")
        return tool(*args, **kwargs)

    return run


lookup, refund = noted(support_pydantic_ai.lookup), noted(support_pydantic_ai.refund)

for name, module in EXAMPLES.items():
    module.INSTRUCTIONS = INSTRUCTIONS
    module.lookup, module.refund = noted(module.lookup), noted(module.refund)
    support_of = runtime.agent(name=f"{name.replace('_', '-')}-example", durable=True, needs=NEEDS)
    support_of(module.support)


def guarded(ctx):
    return [ctx.guard(lookup), ctx.guard(refund, approve=True)]


async def run_pydantic_ai(model, complaint, ctx):
    async with pydantic_ai.Agent(model, instructions=INSTRUCTIONS, tools=guarded(ctx)) as agent:
        return (await agent.run(complaint)).output


@support
async def pydantic_ai_chat(complaint: str, ctx: arcp.Context) -> str:
    model = OpenAIChatModel(GPT, provider=OpenAIProvider(**ctx.models.openai))
    return await run_pydantic_ai(model, complaint, ctx)


@support
async def pydantic_ai_anthropic(complaint: str, ctx: arcp.Context) -> str:
    model = AnthropicModel(CLAUDE, provider=AnthropicProvider(**ctx.models.anthropic))
    return await run_pydantic_ai(model, complaint, ctx)


@support
async def openai_agents_chat_streamed(complaint: str, ctx: arcp.Context) -> str:
    provider = agents.OpenAIProvider(**ctx.models.openai, use_responses=False)
    tools = [agents.function_tool(tool) for tool in guarded(ctx)]
    agent = agents.Agent("Support", model=GPT, instructions=INSTRUCTIONS, tools=tools)
    config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
    run = agents.Runner.run_streamed(agent, complaint, run_config=config)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def run_langgraph(model, complaint, ctx):
    graph = create_agent(model, guarded(ctx), system_prompt=INSTRUCTIONS)
    return (await graph.ainvoke({"messages": [complaint]}))["messages"][-1].text


@support
async def langgraph_chat_streamed(complaint: str, ctx: arcp.Context) -> str:
    model = ChatOpenAI(model=GPT, streaming=True, **ctx.models.openai)
    return await run_langgraph(model, complaint, ctx)


@support
async def langgraph_anthropic(complaint: str, ctx: arcp.Context) -> str:
    return await run_langgraph(ChatAnthropic(model=CLAUDE, **ctx.models.anthropic), complaint, ctx)


def opening(complaint):
    return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": complaint}]


@support
async def openai(complaint: str, ctx: arcp.Context) -> str:
    tools, messages = {tool.__name__: tool for tool in guarded(ctx)}, opening(complaint)
    async with AsyncOpenAI(**ctx.models.openai) as client:
        while True:
            answer = await client.chat.completions.create(model=GPT, messages=messages)
            messages.append(message := answer.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                result = await tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


@support
def openai_blocking(complaint: str, ctx: arcp.sync.Context) -> str:
    tools, messages = {tool.__name__: tool for tool in guarded(ctx)}, opening(complaint)
    with OpenAI(**ctx.models.openai) as client:
        while True:
            answer = client.chat.completions.create(model=GPT, messages=messages)
            messages.append(message := answer.choices[0].message)
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                result = tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def tool_runner(client, tools, complaint, **options):
    messages = [{"role": "user", "content": complaint}]
    return client.beta.messages.tool_runner(
        model=CLAUDE,
        max_tokens=1024,
        system=INSTRUCTIONS,
        tools=tools,
        messages=messages,
        **options,
    )


@support
async def anthropic(complaint: str, ctx: arcp.Context) -> str:
    async with AsyncAnthropic(**ctx.models.anthropic) as client:
        runner = tool_runner(client, [beta_async_tool(tool) for tool in guarded(ctx)], complaint)
        return (await runner.until_done()).content[0].text


@support
def anthropic_blocking(complaint: str, ctx: arcp.sync.Context) -> str:
    with Anthropic(**ctx.models.anthropic) as client:
        tools = [beta_tool(tool) for tool in guarded(ctx)]
        runner = tool_runner(client, tools, complaint, thread=False)
        return runner.until_done().content[0].text
