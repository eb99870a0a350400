"""A durable support agent in LangGraph. Each refund waits for a person's yes.

pip install '.[models]' langchain langchain-openai
export OPENAI_API_KEY=...    # and OPENAI_BASE_URL, for another provider
arcp run support '"Order 7 came broken."' --app examples/support_langgraph.py \\
    --grant-needs --budget USD:0.10
"""

import os
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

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
    model = ChatOpenAI(model="gpt-6-luna", use_responses_api=True, **ctx.models.openai)
    tools = [ctx.guard(lookup), ctx.guard(refund, approve=True, if_declined="A manager said no.")]
    graph = create_agent(model, tools, system_prompt=INSTRUCTIONS)
    state = await graph.ainvoke({"messages": [complaint]})
    return state["messages"][-1].text
