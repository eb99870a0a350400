"""A framework's own context reaches a guarded tool, but no prompt, log or record.

The frameworks take seconds to import, so each test imports its own. None calls a provider.
"""

import json
import uuid
from typing import Annotated

import pytest

import arcp
from tests.durable.deployment import failure, warnings
from tests.durable.guarding import desk

__all__ = ["desk"]


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


async def approve_across_an_unload(desk, run):
    """`run(ctx, visit)` gives the framework a value that differs in each replay."""
    visits = []

    async def agent(_, ctx):
        visits.append(str(uuid.uuid4()))
        return await run(ctx, visits[-1])

    await desk.start(agent, durable=True, unload_after=0)
    await desk.question()
    await desk.rest()
    await desk.answer(True)
    assert await desk.result() == f"7 in {visits[1]}"
    assert await desk.prompts() == ["Allow refund(order=7)?"]
    assert await desk.log() == [("refund", {"order": 7}, f"7 in {visits[1]}")]


async def test_pydantic_ai(desk):
    from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def refund(ctx: RunContext[str], order: int, job: arcp.sync.Context) -> str:
        """Refund an order."""
        job.log("refunding")
        return f"{order} in {ctx.deps}"

    async def model(messages, info):
        (tool,) = info.function_tools
        assert tool.description == "Refund an order."
        assert list(tool.parameters_json_schema["properties"]) == ["order"]
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("refund", {"order": 7})])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    async def run(ctx, visit):
        agent = Agent(FunctionModel(model), deps_type=str, tools=[ctx.guard(refund, approve=True)])
        with pytest.raises(arcp.InvalidRequest, match="guard the function first"):
            ctx.guard(*agent.toolsets[0].tools.values())
        return (await agent.run("Refund it.", deps=visit)).output

    await approve_across_an_unload(desk, run)


async def test_openai_agents(desk):
    from agents import RunContextWrapper, function_tool
    from agents.tool_context import ToolContext

    async def refund(ctx: RunContextWrapper[str], order: int) -> str:
        return f"{order} in {ctx.context}"

    async def run(ctx, visit):
        tool, arguments = function_tool(ctx.guard(refund, approve=True)), json.dumps({"order": 7})
        assert list(tool.params_json_schema["properties"]) == ["order"]
        with pytest.raises(arcp.InvalidRequest, match="guard the function first"):
            ctx.guard(tool)
        context = ToolContext(
            visit, tool_name="refund", tool_call_id=visit, tool_arguments=arguments
        )
        return await tool.on_invoke_tool(context, arguments)

    await approve_across_an_unload(desk, run)


async def test_langgraph(desk):
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolCallId
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime

    def refund(
        order: int,
        runtime: ToolRuntime,
        config: RunnableConfig,
        call_id: Annotated[str, InjectedToolCallId],
        state: Annotated[dict, InjectedState],
    ) -> str:
        """Refund an order."""
        assert runtime.tool_call_id == call_id == config["configurable"]["visit"]
        return f"{order} in {state['messages'][0].id}"

    async def run(ctx, visit):
        graph = StateGraph(MessagesState)
        graph.add_node("tools", ToolNode([ctx.guard(refund, approve=True)]))
        graph.set_entry_point("tools")
        calls = [{"name": "refund", "args": {"order": 7}, "id": visit}]
        state = {"messages": [AIMessage("", tool_calls=calls, id=visit)]}
        done = await graph.compile().ainvoke(state, {"configurable": {"visit": visit}})
        return done["messages"][-1].content

    await approve_across_an_unload(desk, run)


@pytest.mark.parametrize("changes", [False, True])
async def test_a_change_to_the_frameworks_state_is_warned_of(desk, changes):
    from agents import RunContextWrapper

    class Cart:
        def __init__(self):
            self.items = []

    def add(ctx: RunContextWrapper[Cart], item: str) -> None:
        ctx.context.items += [item] * changes

    async def agent(_, ctx):
        await ctx.guard(add)(RunContextWrapper(Cart()), "kettle")

    await desk.run(agent, durable=True)
    assert ["changed while add ran" in one for one in await warnings(desk.job)] == [True] * changes


async def test_a_frameworks_result_comes_back_as_its_class_or_is_refused(desk):
    from langgraph.types import Command
    from pydantic_ai import BinaryContent, ToolReturn

    def photo() -> BinaryContent:
        return BinaryContent(b"\xff", media_type="image/png")

    def private() -> ToolReturn | str:
        return ToolReturn("ok", metadata={"margin": 40})

    def undeclared():
        return [Command(goto="end")]

    async def agent(_, ctx):
        assert await ctx.guard(photo)() == photo()
        with pytest.raises(arcp.InvalidRequest, match="declared to return a ToolReturn"):
            ctx.guard(private)
        await ctx.guard(undeclared)()

    await desk.start(agent, durable=True)
    assert "undeclared returned a Command" in (await failure(desk.job)).message
