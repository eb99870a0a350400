"""A guarded tool runs only under the lease, and only after a yes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

import arcp
from arcp import events
from tests.durable.deployment import events_of, failure
from tests.durable.guarding import outcome
from tests.support.waiting import soon, until

each_kind_of_agent = pytest.mark.parametrize(
    "options", [{}, {"retries": 1}, {"durable": True}], ids=["plain", "retries", "durable"]
)


@each_kind_of_agent
async def test_a_yes_runs_the_tool_and_a_no_does_not(desk, till, options):
    async def agent(_, ctx):
        pay = ctx.guard(till.pay, approve=True)
        with pytest.raises(arcp.PermissionDenied) as raised:
            await pay(500)
        return raised.value.details, await pay(dollars=5)

    await desk.start(agent, **options)
    await desk.answer(False)
    question = await desk.question(2)
    with pytest.raises(arcp.InvalidRequest):
        await soon(desk.job.answer(question.request_id, "no"))
    assert till.paid == []
    await desk.answer(True, 2)
    declined = {"namespace": "tool.call", "target": "pay", "cause": "declined"}
    assert await desk.result() == [declined, "paid 5"]
    assert till.paid == [5]
    assert await desk.prompts() == ["Allow pay(dollars=500)?", "Allow pay(dollars=5)?"]
    assert await desk.log() == [
        ("pay", {"dollars": 500}, "PERMISSION_DENIED"),
        ("pay", {"dollars": 5}, "paid 5"),
    ]


@pytest.mark.parametrize("approve", [False, True])
@pytest.mark.parametrize(
    ("terms", "code"),
    [
        ({"lease": {"tool.call": ["lookup"]}}, "PERMISSION_DENIED"),
        ({"budget": "USD:0"}, "BUDGET_EXHAUSTED"),
    ],
)
async def test_nobody_is_asked_about_what_the_lease_refuses(desk, till, approve, terms, code):
    async def agent(_, ctx):
        await ctx.guard(till.pay, approve=approve)(5)

    await desk.start(agent, durable=True, **terms)
    assert (await failure(desk.job)).code == code
    assert (till.paid, await desk.prompts()) == ([], [])
    assert await desk.log() == [("pay", {"dollars": 5}, code)]


async def test_a_budget_that_runs_out_while_the_question_is_open_overrules_the_yes(desk, till):
    async def agent(_, ctx):
        paying = asyncio.create_task(outcome(ctx.guard(till.pay, approve=True)(5)))
        await ctx.spend(await ctx.receive(int))
        return await paying

    await desk.start(agent, budget="USD:1", durable=True)
    await desk.question()
    await desk.job.send(1)
    await desk.harness.wait_for(desk.job, events.Metric)
    await desk.answer(True)
    assert (await desk.result(), till.paid) == ("BudgetExhausted", [])


@each_kind_of_agent
async def test_no_answer_in_time_is_a_timeout(desk, till, options):
    async def agent(_, ctx):
        ended = await outcome(ctx.guard(till.pay, approve=True, timeout=30)(5))
        return ended, await ctx.ask("Go on?", bool)

    await desk.start(agent, unload_after=0, **options)
    question = await desk.question()
    await desk.harness.advance(30)
    await desk.question(2)
    with pytest.raises(arcp.InvalidRequest):
        await soon(desk.job.answer(question.request_id, True))
    await desk.answer(True, 2)
    assert (await desk.result(), till.paid) == (["Timeout", True], [])
    assert await desk.log() == [("pay", {"dollars": 5}, "TIMEOUT")]


@each_kind_of_agent
async def test_a_function_chooses_the_calls_that_need_an_approval(desk, till, options):
    async def agent(_, ctx):
        pay = ctx.guard(till.pay, approve=lambda dollars: dollars > 20)
        return [await outcome(pay(dollars)) for dollars in (5, 40, 20)]

    await desk.start(agent, **options)
    await desk.answer(False)
    assert await desk.result() == ["paid 5", "PermissionDenied", "paid 20"]
    assert await desk.prompts() == ["Allow pay(dollars=40)?"]


async def test_that_function_gets_variadic_arguments_as_the_tool_does(desk):
    def remove(root, /, *paths, depth=1, **flags): ...

    def is_risky(root, /, *paths, depth, **flags):
        seen.append((root, paths, depth, flags))
        return flags.get("force", False)

    async def agent(_, ctx):
        guarded = ctx.guard(remove, approve=is_risky)
        return await guarded("a"), await outcome(guarded("a", "b", "c", force=True))

    seen = []
    await desk.start(agent)
    await desk.answer(False)
    assert await desk.result() == [None, "PermissionDenied"]
    assert seen == [("a", (), 1, {}), ("a", ("b", "c"), 1, {"force": True})]


async def test_a_function_that_raises_refuses_the_call_and_a_replay_agrees(desk, till):
    limits = {}

    async def agent(_, ctx):
        pay = ctx.guard(till.pay, approve=lambda dollars: dollars > limits["pay"])
        return await outcome(pay(5)), await ctx.ask("Go on?", bool)

    await desk.start(agent, durable=True)
    await desk.question()
    limits["pay"] = 20
    await desk.crash()
    await desk.answer(True)
    assert (await desk.result(), till.paid) == (["KeyError", True], [])
    assert await desk.log() == [("pay", {"dollars": 5}, "INTERNAL_ERROR")]


@pytest.mark.parametrize("unload_after", [0, 60])
async def test_a_job_that_is_cancelled_while_it_waits_never_runs_the_tool(desk, till, unload_after):
    async def agent(_, ctx):
        await ctx.guard(till.pay, approve=True)(5)

    await desk.start(agent, durable=True, unload_after=unload_after)
    await desk.question()
    await desk.rest()
    await soon(desk.job.cancel())
    with pytest.raises(arcp.ARCPError):
        await desk.answer(True)
    assert isinstance(await failure(desk.job), arcp.Cancelled)
    assert (till.paid, await desk.log()) == ([], [])


async def test_a_cancelled_call_withdraws_its_question_and_an_equal_one_asks_anew(desk, till):
    async def agent(_, ctx):
        pay = ctx.guard(till.pay, approve=True)
        paying = asyncio.create_task(pay(5))
        await ctx.receive()
        paying.cancel()
        await asyncio.wait([paying])
        return await pay(5)

    await desk.start(agent, durable=True, unload_after=0)
    await desk.question()
    await desk.job.send("stop")
    await desk.question(2)
    with pytest.raises(arcp.InvalidRequest):
        await desk.answer(True)
    await desk.answer(True, 2)
    assert (await desk.result(), till.paid) == ("paid 5", [5])
    (withdrawn,) = await events_of(desk.job, events.Withdrawn)
    assert withdrawn.request_id == (await desk.question()).request_id


async def test_in_a_def_agent_a_plain_tool_blocks_and_runs_in_its_callers_thread(desk):
    def whose(ctx) -> int:
        ctx.log("looking")
        return threading.get_ident()

    def agent(_, ctx):
        guarded = ctx.guard(whose, approve=True)
        with pytest.raises(arcp.PermissionDenied):
            guarded()
        return guarded() == threading.get_ident()

    await desk.start(agent, durable=True, unload_after=0)
    await desk.answer(False)
    await desk.answer(True, 2)
    assert await desk.result() is True


async def test_in_a_def_agent_an_async_tool_runs_on_its_callers_loop(desk):
    async def whose() -> int:
        return id(asyncio.get_running_loop())

    def agent(_, ctx):
        async def main():
            return await ctx.guard(whose, approve=True)() == id(asyncio.get_running_loop())

        return asyncio.run(main())

    await desk.start(agent, durable=True, unload_after=0)
    await desk.answer(True)
    assert await desk.result() is True


async def test_equal_calls_from_a_pools_threads_each_need_their_own_yes(desk, till):
    def agent(_, ctx):
        pay = ctx.guard(till.pay, approve=True)
        with ThreadPoolExecutor(2) as pool:
            calls = [pool.submit(pay, 5) for _ in range(2)]
            return sorted(str(call.exception() or call.result()) for call in calls)

    await desk.start(agent, durable=True, unload_after=0)
    await desk.answer(True, 2)
    await until(lambda: till.paid)
    await desk.rest()
    await desk.answer(False, 1)
    assert await desk.result() == ["paid 5", "the approver declined this call of pay"]
    assert till.paid == [5]


@each_kind_of_agent
async def test_if_declined_stands_for_a_no_and_a_timeout_but_not_for_the_tools_errors(
    desk, till, options
):
    def forbidden() -> str:
        raise arcp.PermissionDenied("of its own")

    async def agent(_, ctx):
        terms = {"approve": True, "timeout": 60, "if_declined": "No."}
        pay = ctx.guard(till.pay, **terms)
        return [await pay(1), await pay(2), await outcome(ctx.guard(forbidden, **terms)())]

    await desk.start(agent, unload_after=0, **options)
    await desk.answer(False)
    await desk.question(2)
    await soon(desk.harness.advance(60))
    await desk.answer(True, 3)
    assert await desk.result() == ["No.", "No.", "PermissionDenied"]
    assert [end for *_, end in await desk.log()][:2] == ["PERMISSION_DENIED", "TIMEOUT"]


@each_kind_of_agent
async def test_a_no_does_not_cut_a_parallel_call_that_had_a_yes(desk, options):
    ledger, bank_is_up = [], asyncio.Event()

    async def transfer(dollars: int) -> None:
        ledger.append(-dollars)
        await bank_is_up.wait()
        ledger.append(dollars)

    async def agent(_, ctx):
        tool = ctx.guard(transfer, approve=True)
        await asyncio.gather(tool(1), tool(2))

    await desk.start(agent, **options)
    await desk.answer(True, 1)
    await until(lambda: ledger)
    await desk.answer(False, 2)
    calls = (one async for one in desk.job.events() if isinstance(one, events.ToolCall))
    async with aclosing(calls):
        await soon(anext(calls))
        await soon(anext(calls))
    assert (await desk.job.info()).status == "running"
    bank_is_up.set()
    assert (await failure(desk.job)).details["cause"] == "declined"
    assert ledger == [-1, 1]


@each_kind_of_agent
async def test_a_no_does_not_wait_for_the_approved_tool_that_it_is_in(desk, till, options):
    async def agent(_, ctx):
        async def errand() -> str:
            return await outcome(ctx.guard(till.pay, approve=True)(5))

        return await ctx.guard(errand, approve=True)()

    await desk.start(agent, **options)
    await desk.answer(True, 1)
    await desk.answer(False, 2)
    assert await desk.result() == "PermissionDenied"
