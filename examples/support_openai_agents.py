"""A durable support agent in the OpenAI Agents SDK. Each refund waits for a person's yes.

pip install '.[models]' openai-agents
export OPENAI_API_KEY=...    # and OPENAI_BASE_URL, for another provider
arcp run support '"Order 7 came broken."' --app examples/support_openai_agents.py \\
    --grant-needs --budget USD:0.10
"""

import os
from pathlib import Path

from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool

import arcp

runtime = arcp.Runtime()
runtime.models(
    "gpt-*",
    api="openai",
    base_url=os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    api_key=os.environ.pop("OPENAI_API_KEY"),  # Now no client can go round the gateway with it.
)

INSTRUCTIONS = "You work for a shop. Look an order up before you refund it."


def lookup(order: int) -> str:
    """Say what an order was for, and what it cost."""
    return {7: "a kettle, $40", 8: "a teapot, $25"}.get(order, "no such order")


def refund(order: int, dollars: int) -> str:
    """Pay a customer back."""
    with Path("REFUNDS").open("a") as ledger:
        ledger.write(f"{order} {dollars}\n")
    return "refunded"


@runtime.agent(durable=True, needs={"model.use": ["gpt-*"], "tool.call": ["lookup", "refund"]})
async def support(complaint: str, ctx: arcp.Context) -> str:
    """Answer a customer's complaint."""
    guarded = [ctx.guard(lookup), ctx.guard(refund, approve=True, if_declined="A manager said no.")]
    tools = [function_tool(tool) for tool in guarded]
    agent = Agent("Support", model="gpt-6-luna", instructions=INSTRUCTIONS, tools=tools)
    # The SDK would send its traces, with the prompts, straight to OpenAI.
    config = RunConfig(model_provider=OpenAIProvider(**ctx.models.openai), tracing_disabled=True)
    return (await Runner.run(agent, complaint, run_config=config)).final_output
