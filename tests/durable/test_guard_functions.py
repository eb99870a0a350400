"""What can be guarded, and how a framework sees it."""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
import threading
import typing
from functools import partial

import pytest
from pydantic import Field

import arcp
from tests.durable.guarding import Till, outcome


async def test_it_has_the_functions_name_signature_and_docstring(desk):
    def search(query: str, /, limit: int = 10, *, exact: bool = False) -> list[str]:
        """Find things."""

    async def agent(_, ctx):
        made.append(ctx.guard(search))

    made = []
    await desk.run(agent)
    (guarded,) = made
    assert inspect.iscoroutinefunction(guarded)
    assert (guarded.__name__, guarded.__doc__) == ("search", "Find things.")
    assert inspect.signature(guarded) == inspect.signature(search)
    assert typing.get_type_hints(guarded) == typing.get_type_hints(search)


async def test_each_kind_of_parameter_reaches_the_function(desk):
    def every(a, /, b, ctx, c=3, *rest, d, e: int = Field(5), **more):
        return [a, b, ctx.job_id, c, rest, d, e, more]

    async def agent(_, ctx):
        guarded = ctx.guard(every)
        return await guarded(1, b=2, d=4), await guarded(1, 2, 6, 7, d=4, e=8, self=9)

    assert await desk.run(agent, durable=True) == [
        [1, 2, desk.job.id, 3, [], 4, 5, {}],
        [1, 2, desk.job.id, 6, [7], 4, 8, {"self": 9}],
    ]
    assert [arguments for _, arguments, _ in await desk.log()] == [
        {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5},
        {"a": 1, "b": 2, "c": 6, "rest": [7], "d": 4, "e": 8, "more": {"self": 9}},
    ]


async def test_a_wrong_call_is_a_type_error_before_any_question(desk):
    def pay(dollars: int, ctx, note: str = Field(description="Why"), **more): ...

    async def agent(_, ctx):
        guarded = ctx.guard(pay, approve=True)
        calls = guarded(), guarded(5), guarded(5, "a", "b"), guarded(5, "a", ctx=None)
        return [await outcome(call) for call in calls]

    assert await desk.run(agent) == ["TypeError"] * 4
    assert (await desk.prompts(), await desk.log()) == ([], [])


async def test_a_tool_gets_the_context_of_its_form_and_a_framework_does_not_see_it(desk):
    def plain(job: arcp.sync.Context, n: int) -> bool:
        job.spend(n)
        return threading.current_thread() is not threading.main_thread()

    async def awaited(n: int, job: arcp.Context) -> bool:
        await job.spend(n)
        return True

    async def agent(_, ctx):
        tools = [ctx.guard(plain), ctx.guard(awaited)]
        for tool in tools:
            assert list(inspect.signature(tool).parameters) == ["n"]
            assert typing.get_type_hints(tool) == {"n": int, "return": bool}
        return [await tool(1) for tool in tools], str(ctx.budget["USD"])

    assert await desk.run(agent, budget="USD:5", durable=True) == [[True, True], "3"]


async def test_what_a_partial_has_fixed_is_neither_shown_nor_open_to_a_caller(desk):
    def send(account: str, dollars: int, *, key: str, **more) -> str:
        """Send money."""
        return f"{account} {dollars} {len(key)}"

    async def agent(_, ctx):
        guarded = ctx.guard(partial(send, "ada", key="hunter2"), approve=True)
        assert list(inspect.signature(guarded).parameters) == ["dollars", "more"]
        assert guarded.__doc__ == "Send money."
        return await outcome(guarded(5, key="mine")), await guarded(5)

    await desk.start(agent, durable=True)
    await desk.answer(True)
    assert await desk.result() == ["TypeError", "ada 5 7"]
    assert await desk.prompts() == ["Allow send(dollars=5)?"]
    assert await desk.log() == [("send", {"dollars": 5}, "ada 5 7")]


async def test_methods_objects_and_decorated_functions_go_by_their_names(desk, till):
    class WebSearch:
        async def __call__(self, dollars: int) -> str:
            return "searched"

    async def fetch(dollars: int) -> str:
        return "fetched"

    @functools.wraps(fetch)
    def traced(*args, **kwargs):
        return fetch(*args, **kwargs)

    async def agent(_, ctx):
        for function in (till.pay, WebSearch(), traced):
            guarded = ctx.guard(function)
            assert list(inspect.signature(guarded).parameters) == ["dollars"]
            await guarded(5)

    await desk.run(agent, durable=True, lease={"tool.call": ["pay", "web_search", "fetch"]})
    assert [(name, result) for name, _, result in await desk.log()] == [
        ("pay", "paid 5"),
        ("web_search", "searched"),
        ("fetch", "fetched"),
    ]


@pytest.mark.parametrize("durable", [False, True])
async def test_a_tools_exception_reaches_the_agent_and_its_exit_ends_nothing(desk, durable):
    def fail():
        raise LookupError("no such order")

    def leave():
        sys.exit(2)

    async def agent(_, ctx):
        with pytest.raises(LookupError, match="no such order"):
            await ctx.guard(fail)()
        return await asyncio.create_task(outcome(ctx.guard(leave)()))

    assert await desk.run(agent, durable=durable) == "RuntimeError"
    assert [end for *_, end in await desk.log()] == ["INTERNAL_ERROR"] * 2


async def test_mistakes_are_refused_where_the_guard_is_made(desk, till):
    def stream():
        yield 1

    def connect() -> Till: ...

    async def decide(dollars): ...

    class Decider:
        async def __call__(self, dollars): ...

    mistakes = [
        ("pay", {}, "not a str"),
        (decide(5), {}, "not a coroutine"),
        (lambda: 1, {}, "a lambda has no name"),
        (stream, {}, "is a generator"),
        (connect, {}, "no JSON form"),
        (till.pay, {"approve": "always"}, "approve= of pay"),
        (till.pay, {"approve": None}, "approve= of pay"),
        (till.pay, {"approve": decide}, "plain function"),
        (till.pay, {"approve": Decider()}, "plain function"),
        (till.pay, {"timeout": 30}, "needs approve="),
        (till.pay, {"approve": True, "timeout": -1}, "timeout"),
        (till.pay, {"approve": True, "timeout": "soon"}, "timeout"),
    ]

    async def agent(_, ctx):
        for function, options, _ in mistakes:
            try:
                ctx.guard(function, **options)
                said.append("nothing")
            except arcp.InvalidRequest as error:
                said.append(error.message)

    said = []
    await desk.run(agent, durable=True)
    for message, (*_, expected) in zip(said, mistakes, strict=True):
        assert expected in message


@pytest.mark.parametrize("approve", [False, True])
@pytest.mark.parametrize("durable", [False, True])
async def test_a_tool_does_not_outlive_its_job(desk, till, durable, approve):
    async def agent(_, ctx):
        kept.extend([ctx, ctx.guard(till.pay, approve=approve)])

    kept = []
    await desk.run(agent, durable=durable)
    ctx, made_in_time = kept
    for guarded in (made_in_time, ctx.guard(till.pay, approve=approve)):
        with pytest.raises(arcp.Cancelled, match="has ended"):
            await guarded(5)
    assert till.paid == []


async def test_a_def_agents_tool_does_not_outlive_its_job(desk, till):
    kept = []
    await desk.run(lambda _, ctx: kept.append(ctx.guard(till.pay)))
    with pytest.raises(arcp.Cancelled, match="has ended"):
        await asyncio.to_thread(kept[0], 5)
    assert till.paid == []


async def test_a_call_belongs_to_where_it_is_made_and_not_to_where_its_guard_was(desk, till):
    async def agent(_, ctx):
        pay = await asyncio.to_thread(ctx.guard, till.pay)

        async def twice():
            return [await pay(5), await pay(5)]

        return await ctx.step("twice", twice), await pay(5), await ctx.receive()

    await desk.start(agent, durable=True, unload_after=0)
    await desk.rest()
    await desk.job.send("done")
    assert await desk.result() == [["paid 5"] * 2, "paid 5", "done"]
    assert till.paid == [5] * 3
