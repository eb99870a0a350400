"""The real frameworks and the examples, in `arcp serve` processes that are killed and replaced.

A process takes seconds to import them, so one test takes all the agents through one story.
"""

import asyncio
import os
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import arcp
from arcp import events
from tests.cluster.processes import NodeProcess
from tests.support.serving import ROOT
from tests.support.upstream import ToolCall
from tests.support.waiting import collect, soon, until

# Each agent of the app, with the endpoint that it calls.
AGENTS = {
    "pydantic-ai-example": "/v1/responses",
    "pydantic_ai_chat": "/v1/chat/completions",
    "pydantic_ai_anthropic": "/v1/messages",
    "openai-agents-example": "/v1/responses",
    "openai_agents_chat_streamed": "/v1/chat/completions",
    "langgraph-example": "/v1/responses",
    "langgraph_chat_streamed": "/v1/chat/completions",
    "langgraph_anthropic": "/v1/messages",
    "openai": "/v1/chat/completions",
    "openai_blocking": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "anthropic_blocking": "/v1/messages",
}
# The providers' list prices, in USD for a million tokens.
PRICES = {
    "gpt-6-luna": {"input": "0.10", "output": "0.50", "cached_input": "0.01"},
    "gpt-4o-mini": {"input": "0.15", "output": "0.60", "cached_input": "0.075"},
    "claude-haiku-4-5": {"input": "1", "output": "5", "cached_input": "0.10"},
}
TOOLS = {"tool.call": ["lookup", "refund"]}
LEASE = {"model.use": list(PRICES), **TOOLS}
EDIT = " Apologise first."


def order_in(request):
    if request.earlier:
        return order_in(request.earlier)
    return int(re.search(rb"Order (\d+)", request.body)[1])


def two_refunds(request):
    order = order_in(request)
    turns = [
        ToolCall("lookup", order=order),
        ToolCall("refund", order=order, dollars=40),
        ToolCall("refund", order=order, dollars=5),
        None,
    ]
    return turns[len(request.tool_results)]


class Shop:
    def __init__(self, directory, upstream, stack):
        self.upstream = upstream
        self._directory = directory
        self._stack = stack
        self._log = stack.enter_context((directory / "log").open("a"))

    async def open(self, *, unload_after, edit=""):
        env = {name: "" for name in os.environ if name.lower().endswith("_proxy")} | {
            "PYTHONPATH": str(ROOT),
            "UPSTREAM": self.upstream.origin,
            "UNLOAD_AFTER": str(unload_after),
            "EDIT": edit,
            # A client that went round the gateway would still stay on this machine.
            "OPENAI_BASE_URL": self.upstream.openai["base_url"],
            "ANTHROPIC_BASE_URL": self.upstream.anthropic["base_url"],
            "OPENAI_API_KEY": self.upstream.key,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "LANGCHAIN_TRACING_V2": "false",
        }
        app, store = "tests.models.support_app:runtime", "sqlite:///jobs.db"
        self.node = NodeProcess(app, store, env=env, cwd=self._directory, stderr=self._log)
        self._stack.push_async_callback(self.node.kill)
        await self.node.start()
        self.session = await arcp.connect(self.node.url, reconnect=False)
        self._stack.push_async_callback(self.session.close)

    def lines(self, name):
        file = self._directory / name
        return file.read_text().splitlines() if file.exists() else []

    def is_unloaded(self, job_id):
        with closing(sqlite3.connect(self._directory / "jobs.db")) as database:
            query = "SELECT node IS NULL AND wake_at IS NOT NULL FROM arcp_jobs WHERE id = ?"
            return database.execute(query, [job_id]).fetchone()[0]


class Customer:
    """One agent's part in the story. Its order number tells its requests from the others'."""

    def __init__(self, shop, agent, order):
        self.shop, self.agent, self.order = shop, agent, order

    @property
    def requests(self):
        return [each for each in self.shop.upstream.requests if order_in(each) == self.order]

    @property
    def tools_run(self):
        runs = map(str.split, self.shop.lines("RUNS"))
        return Counter(tool for tool, order in runs if int(order) == self.order)

    def complain(self, **terms):
        return self.shop.session.submit(self.agent, f"Order {self.order} came broken.", **terms)

    async def question(self, number):
        self.job = await self.shop.session.subscribe(self.job_id)
        asked = []
        async for event in self.job.events():
            if isinstance(event, events.InputRequired):
                asked.append(event)
                if len(asked) == number:
                    return event
        raise AssertionError(f"it asked {asked}, and gave {await self.job.result()!r}")

    async def is_refused(self):
        with pytest.raises(arcp.PermissionDenied, match="|".join(PRICES)):
            await (await self.complain(lease={"model.use": ["another"], **TOOLS})).result()
        with pytest.raises(arcp.BudgetExhausted):
            await (await self.complain(lease=LEASE, budget="USD:0")).result()
        assert self.requests == []

    async def tells_the_model_of_a_no(self):
        self.job_id = (await self.complain(lease=LEASE)).id
        for number in (1, 2):
            question = await self.question(number)
            await self.job.answer(question.request_id, False)
        await self.job.result()
        assert self.requests[-1].body.count(b"A manager said no.") == 2
        assert self.tools_run == {"lookup": 1}

    async def reaches_the_first_approval(self):
        self.job_id = (await self.complain(lease=LEASE, budget="USD:1")).id
        prompt = (await self.question(1)).prompt
        assert all(part in prompt for part in ("refund", str(self.order), "40"))
        assert [each.path for each in self.requests] == [AGENTS[self.agent]] * 2
        assert self.tools_run == {"lookup": 1}
        assert not self.shop.is_unloaded(self.job_id)

    async def is_unloaded_at_the_second_approval(self):
        question = await self.question(1)
        await self.job.answer(question.request_id, True)
        await self.question(2)
        await until(lambda: self.shop.is_unloaded(self.job_id))
        assert [len(each.tool_results) for each in self.requests] == [0, 1, 2]
        assert self.tools_run == {"lookup": 1, "refund": 1}

    async def finishes_with_the_edited_prompt(self):
        question = await self.question(2)
        await self.job.answer(question.request_id, True)
        assert await self.job.result() == self.requests[-1].text
        *before, last = self.requests
        assert [EDIT.encode() in each.body for each in before] == [False] * 3
        # Anthropic's tool runner keeps its prompt in a thread at the provider.
        assert EDIT.encode() in last.body or last.earlier is before[-1]
        assert self.tools_run == {"lookup": 1, "refund": 2}

        seen = await collect(self.job.events())
        assert sum(isinstance(each, events.InputRequired) for each in seen) == 2
        calls = [each.tool for each in seen if isinstance(each, events.ToolCall)]
        assert calls[::2] == ["model.use"] * 4
        assert calls[1::2] == ["lookup", "refund", "refund"]
        # Only the last process warns, of the records that it took although the prompt differs.
        warned = [isinstance(each, events.Log) and each.level == "warn" for each in seen]
        assert any(warned)
        assert not any(warned[: seen.index(question)])

        cost = sum(each.usage.cost(**PRICES[each.json["model"]]) for each in self.requests)
        assert (await self.job.info()).budget == {"USD": 1 - cost}


async def everyone(customers, act):
    """It reports every agent that fails, by name."""

    async def one(customer):
        try:
            await soon(act(customer), 60)
        except (Exception, pytest.fail.Exception) as failure:
            raise AssertionError(f"{customer.agent}: {act.__name__}") from failure

    outcomes = await asyncio.gather(*map(one, customers), return_exceptions=True)
    if failures := [outcome for outcome in outcomes if outcome]:
        raise ExceptionGroup("agents failed", failures)


@pytest.mark.timeout(300)
async def test_each_framework_is_bound_and_pays_once_across_a_kill_an_unload_and_a_deploy(
    tmp_path, upstream, stack
):
    upstream.script, upstream.cached_tokens = two_refunds, 10
    shop = Shop(tmp_path, upstream, stack)
    customers = [Customer(shop, agent, order) for order, agent in enumerate(AGENTS, 100)]

    await shop.open(unload_after=3600)
    await everyone(customers, Customer.is_refused)
    examples = [agent for agent in AGENTS if agent.endswith("-example")]
    unlucky = [Customer(shop, agent, order) for order, agent in enumerate(examples, 200)]
    await everyone(unlucky, Customer.tells_the_model_of_a_no)
    await everyone(customers, Customer.reaches_the_first_approval)
    await shop.node.kill()

    await shop.open(unload_after=0.05)
    await everyone(customers, Customer.is_unloaded_at_the_second_approval)
    assert await shop.node.terminate() == 0

    await shop.open(unload_after=3600, edit=EDIT)
    await everyone(customers, Customer.finishes_with_the_edited_prompt)
    assert not any(upstream.key in line for line in shop.lines("log"))
